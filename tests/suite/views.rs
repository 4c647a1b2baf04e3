//! Trees, tables, flame graphs and their filters, on stacks that are small enough to add up by eye.

mod folding;

use crate::support::{fed, trace};

const STACKS: &str = "main;walk;walk;visit 1\nmain;walk;walk 2\nmain;parse;read 4\nmain;read 3\n";

fn rows(flags: &str) -> String {
    let report = fed(&format!("top --format json {flags}"), STACKS).json();
    let row = |row: &serde_json::Value| {
        format!(
            "{}={}/{} ",
            row["name"].as_str().unwrap(),
            row["self"],
            row["total"]
        )
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_recursive_function_counts_once_in_each_stack() {
    assert_eq!(rows(""), "read=7/7 walk=2/3 visit=1/1 main=0/10 parse=0/4 ");
    assert_eq!(rows("--sort total --top 2"), "main=0/10 read=7/7 ");
}

#[test]
fn callees_and_callers_are_direct() {
    assert_eq!(rows("--under main"), "parse=0/4 read=3/3 walk=0/3 ");
    fed("top --under main", "main 2\nmain;work 1\n").shows("[self]");
    fed("top --callers main", "main 2\nmain;work 1\n").shows("[root]");
    assert_eq!(rows("--callers read"), "parse=4/4 main=3/3 ");
    fed("top --under mian", STACKS).says("no function is called 'mian'");
}

#[test]
fn filters_pick_stacks_and_frames() {
    let folded = |flags: &str| fed(&format!("flame {flags}"), STACKS).ok().out;
    assert_eq!(folded("--focus /^re.d$/ --ignore pars"), "main;read 3\n");
    assert_eq!(
        folded("--hide walk --hide parse"),
        "main 2\nmain;read 7\nmain;visit 1\n"
    );
    assert_eq!(
        folded("--function walk"),
        "walk;walk 2\nwalk;walk;visit 1\n"
    );
    assert_eq!(
        folded("--reverse --max-levels 1"),
        "read 7\nvisit 1\nwalk 2\n"
    );
    fed("flame --focus /(/", STACKS).fails(2, "not a regular expression");
}

#[test]
fn chains_collapse_in_text_but_not_in_json() {
    let expected = "(100.00%, #10) All\n main\n |-- (40.00%, #4) parse\n |    read\n |   \n |-- (30.00%, #3) walk\n |    walk\n |   \n \\-- (30.00%, #3) read\n";
    assert_eq!(fed("prof -r --min-hits 2", STACKS).ok().out, expected);
    let nodes = fed("prof -r --format json", STACKS).json()["nodes"].take();
    assert_eq!(
        (&nodes[3]["name"], &nodes[3]["parent"], &nodes[3]["weight"]),
        (&"read".into(), &2.into(), &4.into())
    );
}

#[test]
fn rows_can_be_lines_files_modules_and_threads() {
    for (flags, row) in [
        ("--by line", "read_token /opt/demo/demo.c:"),
        ("--by file", " /opt/demo/demo.c\n"),
        ("--by module", " demo\n"),
        ("--by address", " 0x"),
    ] {
        trace(&format!("top {flags} samples/perf.data")).shows(row);
    }
    trace("top --by file tests/data/text/plain.folded")
        .ok()
        .says("names no source files");
    trace("top -L --callers read_token samples/perf.data").shows("parse_value:");
    assert_eq!(
        trace("top --busiest 1 samples/perf.data")
            .shows("=== Thread parser")
            .out
            .matches("=== Thread")
            .count(),
        1
    );
}

#[test]
fn time_in_system_libraries_goes_to_the_two_nearest_callers() {
    let text = "a 1 1.0: 3 cycles: \n\t1 memcpy (/usr/lib/libc.so.6)\n\t2 fwrite (/usr/lib/libc.so.6)\n\t3 save (/a)\n\t4 run (/a)\n\t5 main (/a)\n\n\
                a 1 2.0: 1 cycles: \n\t5 main (/a)\n";
    assert_eq!(
        fed("top --libc --format csv", text).ok().out,
        "name,self,total,self_percent,total_percent\nsave <- run,3,3,75.00,75.00\n"
    );
}

#[test]
fn slices_count_from_either_end_even_on_a_pipe() {
    let text: String = (0..10)
        .map(|second| format!("a 1 1{second}.0: 1 cycles: \n\t1 f{second} (/a)\n\n"))
        .collect();
    let names = |flags: &str| {
        fed(&format!("flame {flags}"), &text)
            .ok()
            .out
            .replace(" 1\n", "")
    };
    assert_eq!(names("--since 12 --until 14s"), "f2f3");
    assert_eq!(names("--since +1s --period 1500ms"), "f1f2");
    assert_eq!(names("--since -1500ms"), "f8f9");
    assert_eq!(names("--until 25%"), "f0f1f2");
    fed("flame --since 99", &text)
        .ok()
        .says("they run from 10.000000000 to 19.000000000");
    fed("flame --period 1s", &text).fails(2, "add --since or --until for --period");
    fed("flame --since +1s", STACKS).fails(2, "has no times");
}

#[test]
fn a_flame_chart_keeps_the_order_of_time() {
    let text: String = ["b", "b", "a", "b"]
        .iter()
        .enumerate()
        .map(|(at, name)| format!("x 1 {at}.0: 1 cycles: \n\t1 {name} (/a)\n\n"))
        .collect();
    assert_eq!(fed("flame --flame-chart", text).ok().out, "b 2\na 1\nb 1\n");
}

#[test]
fn the_svg_has_its_title_and_whole_frames() {
    let svg = fed(
        "flame --format svg --title 'a <b>'",
        "thread 1;f 2\nthread 1::x 1\nthread 1 4\n#hash;f 1\n",
    )
    .shows("a &lt;b&gt;");
    svg.shows("thread 1\u{200b} (6 samples, 75.00%)")
        .shows("#hash (1 samples");
}

#[test]
fn many_inputs_add_up_whether_or_not_they_are_kept_apart() {
    let pair = "samples/perf.data samples/cpu.trace ";
    let run = trace(&format!("flame --weight samples {}", pair.repeat(20))).ok();
    assert!(!run.err.contains("no "), "{}", run.err);
    let mut twenty_times = trace(&format!("flame --weight samples {pair}")).stacks();
    twenty_times.values_mut().for_each(|weight| *weight *= 20.0);
    assert_eq!(run.stacks(), twenty_times);
    let by_file = trace(&format!(
        "flame --weight samples -g file {}",
        pair.repeat(20)
    ));
    assert_eq!(
        by_file.through("cpu.trace;"),
        20.0 * trace("flame samples/cpu.trace").through("")
    );
}
