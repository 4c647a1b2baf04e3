//! What particular programs write in Chrome traces: PyTorch, clang, V8 and DevTools.

use super::chrome::events;
use crate::support::{fed, trace};

#[test]
fn pytorchs_session_marker_is_not_work() {
    // PyTorch's own table has `aten::mm` first, with 58% of 87.379 ms.
    let top = trace("top --format json tests/data/spans/torch.json.gz").json();
    assert_eq!(
        (&top["rows"][0]["name"], &top["total"]),
        (&"aten::mm".into(), &87_378_696.into())
    );
    // Older versions put the marker in another process. A span that only shares its category is
    // work.
    let marker = r#"{"ph":"X","cat":"Trace","ts":0,"dur":9,"pid":"Traces","name":"P (0)","args":{"Op count":0}}"#;
    let work = r#"{"ph":"X","cat":"Trace","ts":0,"dur":2,"pid":1,"name":"work"}"#;
    assert_eq!(
        fed("flame", events(&[marker, work])).ok().out,
        "work 2000\n"
    );
}

/// A span as Kineto prints it, with `name` between quotes as it is.
fn kineto_span(name: &str, time: u64) -> String {
    format!(
        "{{\n  \"ph\": \"X\", \"cat\": \"python_function\", \"name\": \"{name}\", \"pid\": 7, \"tid\": 7,\n  \
         \"ts\": {time}, \"dur\": 1, \"args\": {{\"Call stack\": \"C:\\Users\\me.py\"}}\n}}"
    )
}

#[test]
fn pytorchs_unescaped_names_are_read_as_they_were_printed() {
    for name in [
        r"demo\models\__init__.py(12): load",
        r"demo\new\users\table.py(3): f",
        r"torch\nn\functional.py(1): relu",
        r"C:\folder\",
        "two\nlines",
        "config.py(0): \u{1}\u{1f}\t",
        r#"<dynamo {"device": "cpu", "n": 1}>"#,
    ] {
        let spans = [kineto_span(name, 0), kineto_span("after", 5)].join(",");
        let text = format!(
            r#"{{"host": "a\b\c", "traceEvents": [{spans}], "traceName": "C:\Users\x.json" }}"#
        );
        let top = fed("top --strict --format json", &text).json();
        let mut names: Vec<_> = top["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["name"].as_str().unwrap())
            .collect();
        names.retain(|&name| name != "after");
        assert_eq!((names, &top["total"]), (vec![name], &2000.into()));
    }
}

#[test]
fn unescaped_names_may_lie_across_the_windows_in_which_they_are_read() {
    let spans: Vec<_> = (0..6000)
        .map(|time| kineto_span(r"é\models\u.py", time))
        .collect();
    assert_eq!(
        fed("flame --strict", format!("[{}]", spans.join(",")))
            .ok()
            .out,
        "é\\models\\u.py 6000000\n"
    );
}

#[test]
fn damage_is_not_taken_for_an_unescaped_name() {
    let zeroed = format!(
        r#"{{"ph":"X","name":"b{}c","ts":2,"dur":1}}"#,
        "\0".repeat(512)
    );
    for damaged in [
        r#"{"ph":"X","name":"b,"cat":"c","ts":2,"dur":1}"#,
        r#"{"ph":"X","name":"b"#,
        &zeroed,
    ] {
        let run = fed("flame", events(&["X 0 1 a", damaged, "X 4 1 d"]))
            .ok()
            .says("malformed JSON at offset");
        assert_eq!(run.out, "a 1000\n");
    }
}

#[test]
fn clangs_asynchronous_headers_are_time_of_its_thread() {
    let flame = |flags: &str| {
        trace(&format!(
            "flame --strict {flags} tests/data/spans/clang20.json.gz"
        ))
    };
    // wrap.h, which includes heavy.h, takes 1,613,294 us, and light.h 53,994.
    assert_eq!(flame("--where 'detail ~ wrap.h'").through(""), 1_613_294e3);
    let all = flame("");
    let totals = ["", "Frontend;Source", "Frontend;Source;Source"].map(|path| all.through(path));
    assert_eq!(
        (totals, &*all.err),
        ([1_977_068e3, 1_667_288e3, 1_613_180e3], "")
    );
}

#[test]
fn clangs_headers_keep_their_length_where_declarations_cross_them() {
    let header = |file: &str, start: u64, end: u64| {
        let common = r#""cat":"Source","name":"Source","id":0,"pid":1,"tid":2"#;
        format!(
            r#"{{"ph":"b","ts":{start},{common},"args":{{"detail":"{file}"}}}},{{"ph":"e","ts":{end},{common}}}"#
        )
    };
    let [inner, outer, next] = [
        header("inner", 10, 20),
        header("outer", 10, 50),
        header("next", 52, 90),
    ];
    let text = events(&[
        &inner,
        &outer,
        "X 35 20 class",
        "X 30 30 declaration",
        &next,
        "X 0 100 all",
    ]);
    let run = fed("flame", &text).ok();
    let expected = "all 22000\nall;Source 48000\nall;Source;Source 10000\n\
                    all;Source;declaration 5000\nall;Source;declaration;class 15000\n";
    assert_eq!((&*run.out, &*run.err), (expected, ""));
    for (file, length) in [("inner", 10e3), ("outer", 40e3), ("next", 38e3)] {
        assert_eq!(
            fed(&format!("flame --where 'detail ~ {file}'"), &text).through(""),
            length
        );
    }
}

/// A profile of thread 2 that is in the function `name` for `count` samples of 10 us. V8's clock is
/// 5 s ahead.
fn profile(name: &str, source: &str, start: u64, count: usize) -> String {
    let event = |kind: &str, time: u64, data: String| {
        format!(
            r#"{{"ph":"P","name":"{kind}","id":"{name}","pid":1,"tid":2,"ts":{time},"args":{{"data":{{{data}}}}}}}"#
        )
    };
    let (end, skew) = (start + 10 * count as u64, 5_000_000);
    let nodes = format!(r#""nodes":[{{"id":1,"callFrame":{{"functionName":"{name}"}}}}]"#);
    let deltas = [vec![0], vec![10; count - 1]].concat();
    [
        event(
            "Profile",
            start,
            format!(r#""startTime":{},"source":"{source}""#, start + skew),
        ),
        event(
            "ProfileChunk",
            end,
            format!(
                r#""cpuProfile":{{{nodes},"samples":{:?}}},"timeDeltas":{deltas:?}"#,
                vec![1; count]
            ),
        ),
        event("ProfileChunk", end, format!(r#""endTime":{}"#, end + skew)),
    ]
    .join(",")
}

#[test]
fn a_cpu_profile_is_placed_by_the_time_of_its_event() {
    let text = events(&[&profile("f", "Internal", 100, 4), "X 0 200 task"]);
    assert_eq!(
        fed("flame --since 100us --until 115us", &text).ok().out,
        "f 20000\n"
    );
    assert_eq!(fed("flame", &text).ok().out, "f 40000\n");
}

#[test]
fn two_cpu_profiles_of_one_thread_count_each_moment_once() {
    let both = |first: String, second: String| fed("flame", events(&[&first, &second])).ok();
    let same_time = both(profile("b", "", 100, 4), profile("a", "", 100, 4));
    assert_eq!(same_time.says("leaves out 4 samples").out, "b 40000\n");
    // As in DevTools, the trace's own profile is preferred. The other one still counts before and
    // after it.
    let inside = both(
        profile("console", "Inspector", 100, 10),
        profile("own", "Internal", 125, 2),
    );
    assert_eq!(inside.out, "console 75000\nown 20000\n");
    let in_turn = both(profile("a", "", 100, 4), profile("b", "", 140, 2));
    assert_eq!((&*in_turn.out, &*in_turn.err), ("a 40000\nb 20000\n", ""));
    let two_threads = both(
        profile("a", "", 100, 4),
        profile("b", "", 100, 4).replace(r#""tid":2"#, r#""tid":3"#),
    );
    assert_eq!(two_threads.out, "a 40000\nb 40000\n");
}

#[test]
fn an_old_cpuprofile_may_have_a_timestamp_for_the_end_of_its_last_sample() {
    let node =
        |id, name| format!(r#"{{"functionName":"{name}","hitCount":1,"id":{id},"children":[]}}"#);
    let text = format!(
        r#"{{"head":{{"functionName":"(root)","hitCount":0,"id":1,"children":[{},{}]}},"startTime":7,"endTime":7,
            "samples":[2,3],"timestamps":[7000100,7000300,7000800]}}"#,
        node(2, "a"),
        node(3, "b")
    );
    assert_eq!(
        fed("flame --weight period", &text).ok().out,
        "a 200000\nb 500000\n"
    );
    assert_eq!(fed("flame --since +100us", &text).ok().out, "b 1\n");
}
