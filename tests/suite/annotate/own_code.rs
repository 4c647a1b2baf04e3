//! `annotate` starts from the user's own code, and agrees with the overview.

use serde_json::Value;

use crate::support::{Scratch, fed};

/// Most of the time is in a library, under line 2 of `copy`, which line 7 calls. `main` has more
/// self weight in line 6, but more with libraries in line 8.
fn stacks(scratch: &Scratch) -> String {
    scratch.write(
        "app.c",
        "void copy(void) {\n  duplicate(row);\n}\n\n\
         int main(void) {\n  spin;\n  copy();\n  compare(rows);\n}\n",
    );
    let app = scratch.path("app.c").display().to_string();
    format!(
        "main ({app}:7);copy ({app}:2);duplicate (/usr/include/rows.h:90) 70\n\
         main ({app}:8);compare (/usr/include/rows.h:40) 20\n\
         main ({app}:6) 10\n"
    )
}

fn first_function(flags: &str, stacks: &str) -> (Value, Value) {
    let report = fed(&format!("annotate --format json {flags} -"), stacks).json();
    (
        report["functions"][0]["name"].clone(),
        report["own_code"].clone(),
    )
}

#[test]
fn libraries_are_charged_to_their_callers_unless_the_user_chooses() {
    let scratch = Scratch::new();
    let stacks = stacks(&scratch);
    fed("annotate -", &stacks)
        .shows("--all-code")
        .shows("\ncopy: 70 samples (70.00% of all), 70 samples in its own code and libraries\n")
        .shows("100.0% is called from main at app.c:7  copy();\n");
    assert_eq!(first_function("", &stacks), ("copy".into(), true.into()));
    for flags in [
        "--all-code",
        "--hide compare",
        "--only-in rows.h",
        "duplicate",
    ] {
        let wanted = ("duplicate".into(), false.into());
        assert_eq!(first_function(flags, &stacks), wanted, "{flags}");
    }
    fed("annotate --all-code --mine -", &stacks).fails(2, "cannot be used with");
}

#[test]
fn all_code_is_shown_where_the_users_own_is_on_few_stacks() {
    let scratch = Scratch::new();
    let stacks = stacks(&scratch) + "collect (/usr/include/gc.h:5) 100\n";
    assert_eq!(
        first_function("", &stacks),
        ("collect".into(), false.into())
    );
}

#[test]
fn a_named_function_has_the_hot_line_of_the_overview() {
    let scratch = Scratch::new();
    let stacks = stacks(&scratch);
    let overview = fed("overview --format json -", &stacks).json();
    let main = &overview["topics"][0]["findings"][1];
    assert_eq!(
        (&main["label"], &main["lines"][0]["line"]),
        (&"main".into(), &8.into())
    );
    fed("annotate main -", &stacks)
        .shows("10 samples in its own code\n")
        .shows("with the libraries that it calls, is app.c:8: 20 samples (20.00% of all)\n")
        .shows("└ calls compare");
}
