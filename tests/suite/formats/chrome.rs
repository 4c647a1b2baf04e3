//! Chrome's trace events.

use proptest::prelude::*;

use crate::support::{fed, seeded, trace};

const CLANG: &str = "tests/data/spans/clang.json.gz";

/// A trace of events such as `X 0 10 name`: the phase, the time and any duration in microseconds,
/// and the name. An event may also be given as JSON.
pub fn events(events: &[&str]) -> String {
    let json = |event: &&str| match event.split(' ').collect::<Vec<_>>()[..] {
        _ if event.starts_with('{') => (*event).to_owned(),
        [ph, ts, dur, name] => {
            format!(r#"{{"ph":"{ph}","ts":{ts},"dur":{dur},"name":"{name}","pid":1,"tid":2}}"#)
        }
        [ph, ts, name] => {
            format!(r#"{{"ph":"{ph}","ts":{ts},"name":"{name}","pid":1,"tid":2,"id":7}}"#)
        }
        _ => panic!("{event} is no event"),
    };
    format!(
        "[{}]",
        events.iter().map(json).collect::<Vec<_>>().join(",\n")
    )
}

#[test]
fn clangs_spans_add_up_to_its_own_totals() {
    for weight in ["period", "duration"] {
        let run = trace(&format!("flame --strict --weight {weight} {CLANG}"));
        let totals = ["", "ExecuteCompiler", ";Frontend", ";Source", ";Backend"]
            .map(|name| run.through(name));
        // clang rounds its total for the one `Backend` span down to 24,858, and the span itself to
        // 24,859.
        assert_eq!(totals, [85_610e3, 85_610e3, 51_887e3, 37_940e3, 24_859e3]);
    }
    assert_eq!(
        trace(&format!("flame --where 'detail ~ /stdlib.h' {CLANG}")).through(""),
        35_914e3
    );
    assert_eq!(
        trace(&format!("flame -t Source {CLANG}")).through(""),
        37_940e3
    );
    assert_eq!(
        trace(&format!("flame --slower-than 40ms {CLANG}")).ok().out,
        "ExecuteCompiler 38218000\nExecuteCompiler;Frontend 47392000\n"
    );
    trace(&format!("list-timed {CLANG}")).shows("detail=/usr/include/stdlib.h");
}

#[test]
fn spans_nest_whatever_their_order_and_phase() {
    let list = [
        "B 0 a",
        "X 1 4 b",
        "X 1 2.5 c",
        "B 6 d",
        "i 7 mark",
        "E 8 d",
        "E 10 a",
        "X 10 1 e",
    ];
    let outcome = seeded(10).run(&Just(list.to_vec()).prop_shuffle(), |list| {
        prop_assert_eq!(
            fed("flame --strict", events(&list)).out,
            "a 4000\na;b 1500\na;b;c 2500\na;d 2000\ne 1000\n"
        );
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(
        fed("flame -t instant", events(&list)).ok().out,
        "a;d;mark 1\n"
    );
    assert_eq!(
        fed("flame --since 3us --until 7us", events(&list)).ok().out,
        "a 1000\na;b 1500\na;b;c 500\na;d 1000\n"
    );
    assert_eq!(
        fed("flame --since -2us", events(&list)).ok().out,
        "a 1000\ne 1000\n"
    );
}

#[test]
fn of_spans_with_equal_times_the_outer_is_where_the_writer_puts_outer_ones() {
    assert_eq!(
        fed("flame", events(&["X 0 9 a", "X 1 2 b", "X 1 2 c"])).through("a;b;c"),
        2000.0
    );
    assert_eq!(
        fed(
            "flame",
            events(&["X 1 1 d", "X 0 3 e", "X 5 2 c", "X 5 2 b"])
        )
        .through("b;c"),
        2000.0
    );
}

#[test]
fn spans_that_do_not_nest_or_pair_are_told_of() {
    assert_eq!(
        fed("flame", events(&["X 0 10 a", "X 5 10 b"]))
            .ok()
            .says("ended after it")
            .out,
        "a 5000\nb 10000\n"
    );
    let run = fed("flame", events(&["E 1 lost", "B 2 open", "X 3 1 b"])).ok();
    assert_eq!(
        run.says("1 span never ended").says("1 end had no").out,
        "open 1000\nopen;b 1000\n"
    );
    fed("flame --strict", events(&["X 0 1 a", "X -5 1 b"])).fails(1, "1 event had no valid time");
}

#[test]
fn asynchronous_spans_are_not_added_to_a_threads_time() {
    let text = events(&["X 0 3 work", "b 1 fetch", "e 9 fetch"]);
    assert_eq!(
        fed("flame", &text).ok().says("async (1)").out,
        "work 3000\n"
    );
    assert_eq!(fed("flame -t async", &text).ok().out, "fetch 8000\n");
}

#[test]
fn an_asynchronous_span_may_end_in_another_process() {
    let edge = |phase: &str, time: u32, pid: u32, id: &str| {
        format!(r#"{{"ph":"{phase}","name":"call","ts":{time},"pid":{pid},"tid":1,{id}}}"#)
    };
    let by_process = |edges: &[String]| {
        fed(
            "flame -t async -g process",
            events(&[&edges.join(","), "X 99 1 last"]),
        )
        .ok()
        .out
        .replace("[unknown] ", "")
    };
    let [plain, global, local] = [
        r#""id":"0x1""#,
        r#""id2":{"global":"0x1"}"#,
        r#""id2": {"local": "0x1"}"#,
    ];
    for (begin, end, id) in [("b", "e", plain), ("b", "e", global), ("S", "F", plain)] {
        assert_eq!(
            by_process(&[edge(begin, 0, 1, id), edge(end, 7, 2, id)]),
            "(1);call 7000\n"
        );
    }
    assert_eq!(
        by_process(&[edge("b", 0, 1, local), edge("e", 7, 2, local)]),
        "(1);call 100000\n"
    );
    assert_eq!(
        by_process(&[
            edge("b", 0, 1, plain),
            edge("e", 7, 1, r#""id":"0x1","scope":"x""#)
        ]),
        "(1);call 100000\n"
    );
    // Processes that happen to use the same id each end their own span.
    let edges = [
        edge("b", 0, 1, plain),
        edge("b", 1, 2, plain),
        edge("e", 3, 1, plain),
        edge("e", 9, 2, plain),
    ];
    assert_eq!(by_process(&edges), "(1);call 3000\n(2);call 8000\n");
}

#[test]
fn a_thread_is_a_pid_and_a_tid_together() {
    let text = crate::support::read_text("tests/data/spans/same-tid.json");
    for tid in [0, 1] {
        let text = text.replace(r#""tid":1"#, &format!(r#""tid":{tid}"#));
        let expected = format!("main (100/{tid});request 1000000\nmain (200/{tid});serve 900000\n");
        assert_eq!(fed("flame -g thread", &text).ok().out, expected);
        fed("summary", &text).shows(&format!("main (200/{tid})"));
        assert_eq!(
            fed(&format!("flame --thread 200/{tid}"), &text).ok().out,
            "serve 900000\n"
        );
    }
    let threads = &fed("summary --format json", &text).json()["threads"];
    assert_eq!([&threads[0]["pid"], &threads[1]["pid"]], [100, 200]);
    // An id that no other process has needs no pid beside it.
    assert_eq!(
        fed("flame -g thread", events(&["X 0 1 a"])).ok().out,
        "[unknown] (2);a 1000\n"
    );
}

#[test]
fn an_event_may_carry_its_own_stack() {
    let list = events(&[
        r#"{"ph":"X","name":"load","ts":0,"dur":10,"pid":1,"tid":2,"sf":2}"#,
        "X 1 3 inside",
        r#"{"ph":"B","name":"save","ts":20,"pid":1,"tid":2,"stack":["main","save"]}"#,
        "E 25 save",
        r#"{"ph":"X","name":"unlisted","ts":30,"dur":1,"pid":1,"tid":2,"sf":9}"#,
        r#"{"ph":"i","name":"mark","ts":2,"pid":1,"tid":2,"sf":"1"}"#,
        r#"{"ph":"b","name":"fetch","ts":3,"pid":1,"tid":2,"id":7,"stack":["main","get"]}"#,
        "e 9 fetch",
        r#"{"ph":"P","name":"tick","ts":4,"pid":1,"tid":2,"stack":["main","spin"]}"#,
    ]);
    let text = format!(
        r#"{{"traceEvents":{list},"samples":[{{"ts":6,"pid":1,"tid":2,"stack":["main"]}}],
            "stackFrames":{{"1":{{"name":"main"}},"2":{{"name":"read","parent":"1"}}}}}}"#
    );
    let flame = |flags: &str| fed(&format!("flame --strict {flags}"), &text).ok().out;
    assert_eq!(
        flame("-t span"),
        "main;read;load 7000\nmain;read;load;inside 3000\nmain;save 5000\nunlisted 1000\n"
    );
    assert_eq!(flame("-t instant"), "main;mark 1\n");
    assert_eq!(flame("-t async"), "main;get;fetch 6000\n");
    assert_eq!(flame("-t cpu --weight samples"), "main 1\nmain;spin 1\n");
}

#[test]
fn an_array_may_lack_its_end_and_what_precedes_a_cut_is_kept() {
    let whole = events(&["X 0 1 a", "X 2 1 b"]);
    let open = whole.trim_end_matches(']');
    for text in [
        open.to_owned(),
        format!("{open},\n"),
        format!("{open},]"),
        format!(r#"{{"traceEvents":{whole}}}"#),
    ] {
        assert_eq!(fed("flame --strict", text).ok().out, "a 1000\nb 1000\n");
    }
    assert_eq!(
        fed("flame", &open[..open.len() - 9])
            .ok()
            .says("truncated")
            .out,
        "a 1000\n"
    );
    assert_eq!(
        fed("flame", format!("{whole}{whole}"))
            .ok()
            .says("more text follows")
            .out,
        "a 1000\nb 1000\n"
    );
}

#[test]
fn threads_and_processes_have_names_and_may_have_strings_for_ids() {
    let text = events(&[
        r#"{"ph":"X","ts":"0","dur":2,"name":"a\u00e9","pid":1,"tid":1}"#,
        r#"{"ph":"X","ts":1,"dur":3,"name":"b","pid":2,"tid":1}"#,
        r#"{"ph":"X","ts":1,"dur":4,"name":"c","pid":"GPU","tid":"stream"}"#,
        r#"{"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{"name":"main"}}"#,
        r#"{"ph":"M","name":"process_name","pid":2,"args":{"name":"renderer"}}"#,
    ]);
    assert_eq!(
        fed("flame -g thread-name", &text).ok().out,
        "[unknown];b 3000\nmain;aé 2000\nstream;c 4000\n"
    );
    assert_eq!(
        fed("flame -g process --pid renderer", &text).ok().out,
        "renderer (2);b 3000\n"
    );
}

#[test]
fn a_cpu_profile_comes_in_chunks_from_another_thread() {
    let node = |id, name, parent| {
        format!(r#"{{"id":{id},"callFrame":{{"functionName":"{name}","url":"a.js"}}{parent}}}"#)
    };
    let chunk = |nodes: &[String], samples, deltas| {
        let data = format!(
            r#"{{"cpuProfile":{{"nodes":[{}],"samples":{samples}}},"timeDeltas":{deltas},"lines":[4,9]}}"#,
            nodes.join(",")
        );
        format!(
            r#"{{"ph":"P","name":"ProfileChunk","id":"0x1","pid":1,"tid":9,"args":{{"data":{data}}}}}"#
        )
    };
    let start = r#"{"ph":"P","name":"Profile","id":"0x1","pid":1,"tid":2,"args":{"data":{"startTime":100}}}"#;
    let first = chunk(
        &[node(1, "(root)", ""), node(2, "main", r#","parent":1"#)],
        "[2]",
        "[5]",
    );
    let second = chunk(&[node(3, "leaf", r#","parent":2"#)], "[3,2]", "[10,30]");
    let text = events(&[start, &first, &second, "X 100 50 task"]);
    assert_eq!(
        fed("flame --thread 2", &text).ok().out,
        "main 10000\nmain;leaf 30000\n"
    );
    assert_eq!(
        fed("flame --weight samples", &text).ok().out,
        "main 2\nmain;leaf 1\n"
    );
    assert_eq!(
        fed("flame --weight duration", &text).ok().out,
        "task 50000\n"
    );
    fed("top --by line --weight samples", &text).shows("a.js:9");
    fed("flame", events(&[start, &second]))
        .ok()
        .says("are not in it")
        .shows("[unknown];leaf");
}

#[test]
fn listed_samples_have_the_stacks_of_their_frames() {
    let text = r#"{"traceEvents":[],"samples":[{"ts":"1","tid":"1","sf":2},{"ts":"4","tid":"1","sf":1}],
                   "stackFrames":{"1":{"name":"main"},"2":{"name":"leaf","parent":1}}}"#;
    assert_eq!(
        fed("flame --weight samples", text).ok().out,
        "main 1\nmain;leaf 1\n"
    );
    fed(
        "flame",
        text.replace(r#""main"}"#, r#""main","parent":"2"}"#),
    )
    .fails(1, "cycle");
}

#[test]
fn values_may_lie_across_the_windows_in_which_it_is_read() {
    let span =
        |at| format!(r#"{{"ph":"X","name":"é€","ts":{at}.25,"dur":0.5,"args":{{"n":-1.5e+3}}}},"#);
    let text = format!("[{}", (0..15_000).map(span).collect::<String>());
    assert_eq!(fed("flame --strict", text).ok().out, "é€ 7500000\n");
}

#[test]
fn the_first_version_of_our_own_export_reads_back_and_a_later_one_is_refused() {
    let text = crate::support::read_text("tests/data/spans/export-1.trace.json");
    assert_eq!(
        fed("flame", &text).stacks(),
        trace("flame --weight samples --until +20ms samples/perf.data").stacks()
    );
    fed("flame", text.replace(r#""version":1"#, r#""version":3"#)).fails(1, "version 3");
}

#[test]
fn a_cpu_profile_that_lacks_its_first_or_last_chunks_gains_no_time() {
    let nodes =
        r#"[{"id":1,"callFrame":{"functionName":"a"}},{"id":2,"callFrame":{"functionName":"b"}}]"#;
    let samples =
        format!(r#"{{"cpuProfile":{{"nodes":{nodes},"samples":[1,1,2]}},"timeDeltas":[5,10,20]}}"#);
    let chunk = |time: u64, data: &str| {
        format!(
            r#"{{"ph":"P","name":"ProfileChunk","id":"0x1","pid":1,"tid":9,"ts":{time},"args":{{"data":{data}}}}}"#
        )
    };
    let ending_at = |end: u64| {
        events(&[
            &chunk(7_000_040, &samples),
            &chunk(end, &format!(r#"{{"endTime":{end}}}"#)),
        ])
    };
    assert_eq!(
        fed("flame --since 7s", ending_at(7_000_043)).ok().out,
        "a 30000\nb 3000\n"
    );
    assert_eq!(
        fed("flame", ending_at(9_000_000)).ok().out,
        "a 30000\nb 20000\n"
    );
}

#[test]
fn a_span_without_a_name_is_not_taken_for_code_without_symbols() {
    let run = fed(
        "flame",
        events(&[r#"{"ph":"X","ts":0,"dur":4,"pid":1,"tid":2}"#]),
    )
    .ok();
    assert_eq!(run.out, "(unnamed) 4000\n");
    assert_eq!(run.err, "");
}

#[test]
fn the_tracks_of_an_export_share_a_weight_whatever_their_decimals_and_however_many_there_are() {
    let track = |tid: u32, weight: &str, decimals: u32| {
        let series =
            format!(r#"{{"version":1,"weight":"{weight}","unit":"cost","decimals":{decimals}}}"#);
        format!(
            r#"{{"ph":"M","name":"thread_name","tid":{tid},"args":{{"name":"","series":{series}}}}}"#
        )
    };
    let slice = |tid: u32| {
        format!(r#"{{"ph":"X","name":"f","ts":0,"dur":1,"tid":{tid},"args":{{"own":1.5}}}}"#)
    };
    let mut all = vec![track(1, "cost", 1), track(2, "cost", 2), slice(1), slice(2)];
    all.extend((3..30_000).map(|tid| track(tid, &format!("unused{tid}"), 0)));
    assert_eq!(
        fed("flame", format!("[{}]", all.join(","))).ok().out,
        "f 3\n"
    );
}
