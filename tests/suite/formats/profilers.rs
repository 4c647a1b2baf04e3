//! The files of speedscope and of the Firefox Profiler.

use crate::support::{fed, trace};

fn speedscope(profiles: &str) -> String {
    let frames = r#"[{"name":"main"},{"name":"leaf","file":"a.py","line":7}]"#;
    format!(r#"{{"profiles":[{profiles}],"shared":{{"frames":{frames}}}}}"#)
}

#[test]
fn speedscopes_samples_are_in_their_units() {
    let sampled = |unit| {
        format!(
            r#"{{"type":"sampled","name":"{unit}","unit":"{unit}","samples":[[0,1],[0]],"weights":[1.5,2]}}"#
        )
    };
    assert_eq!(
        fed("flame", speedscope(&sampled("none"))).ok().out,
        "main 2\nmain;leaf 1.5\n"
    );
    assert_eq!(
        fed("top --format json", speedscope(&sampled("bytes"))).json()["unit"],
        "bytes"
    );
    let both = speedscope(&[sampled("seconds"), sampled("microseconds")].join(","));
    assert_eq!(
        fed("flame", &both).ok().out,
        "main 2000002000\nmain;leaf 1500001500\n"
    );
    assert_eq!(
        fed("flame --thread microseconds", &both).through(""),
        3500.0
    );
    fed("top --by line", &both).shows("a.py:7");
    fed("flame", speedscope(&sampled("furlongs"))).fails(1, "furlongs");
    fed(
        "flame",
        speedscope(&sampled("none").replace("[0]]", "[5]]")),
    )
    .fails(1, "frame 5 is out of range");
}

#[test]
fn speedscopes_events_nest() {
    let evented = |unit, edges: &[(char, u32, u32)]| {
        let edges: Vec<_> = edges
            .iter()
            .map(|(side, frame, at)| format!(r#"{{"type":"{side}","frame":{frame},"at":{at}}}"#))
            .collect();
        speedscope(&format!(
            r#"{{"type":"evented","unit":"{unit}","events":[{}]}}"#,
            edges.join(",")
        ))
    };
    let edges = [('O', 0, 0), ('O', 1, 2), ('C', 1, 5), ('C', 0, 9)];
    assert_eq!(
        fed("flame", evented("none", &edges)).ok().out,
        "main 6\nmain;leaf 3\n"
    );
    assert_eq!(
        fed("flame --until 3ms", evented("milliseconds", &edges))
            .ok()
            .out,
        "main 2000000\nmain;leaf 1000000\n"
    );
    fed("flame", evented("none", &edges[..3])).fails(1, "never closed");
    fed("flame", evented("none", &[edges[0], edges[1], edges[3]])).fails(1, "not the innermost");
}

#[test]
fn samplys_addresses_are_named_from_the_binary() {
    let view = |file| {
        trace(&format!(
            "flame --strict --weight samples -g thread-name --since +1s {file}"
        ))
        .stacks()
    };
    assert_eq!(
        view("-e samples/demo tests/data/other/samply.json.gz"),
        view("samples/perf.data")
    );
}

#[test]
fn the_firefox_profilers_tables_may_be_shared() {
    let text = r#"{"meta":{"version":36,"preprocessedProfileVersion":70,"interval":1},"libs":[{"name":"libxul.so"}],
        "shared":{"stringArray":["main","leaf","a.js","0x10"],"sources":{"filename":[2]},
            "stackTable":{"frame":[0,1,2],"prefixOffset":[0,1,2]},
            "frameTable":{"func":[0,1,2],"address":[-1,-1,16],"line":[null,12,null],"lib":[-1,-1,0]},
            "funcTable":{"name":[0,1,3],"source":[null,0,null]}},
        "threads":[{"name":"Main","pid":"4","tid":5,"processName":"Tab",
            "samples":{"stack":[1,null,2],"timeDeltas":[1,1,1],"weight":[3,1,1],"weightType":"samples"}}]}"#;
    assert_eq!(
        fed("flame -g process", text).ok().out,
        "Tab (4);main;[libxul.so] 1\nTab (4);main;leaf 3\n"
    );
    assert_eq!(
        fed(
            "flame --until 2ms",
            text.replace(r#":"samples""#, r#":"tracing-ms""#)
        )
        .ok()
        .out,
        "main;leaf 3000000\n"
    );
    fed("top --by line", text).shows("a.js:12");
    fed("flame", text.replace(":70", ":99")).fails(1, "version 99");
}

#[test]
fn geckos_own_form_has_its_processes_inside() {
    let process = |start, more| {
        format!(
            r#"{{"meta":{{"version":30,"interval":1,"startTime":{start}}},"libs":[{{"name":"libxul.so","start":4096,"end":8192}}],
            "threads":[{{"name":"Main","stringTable":["0x1100","run (https://a/b.js:3:9)[7]"],
                "frameTable":{{"schema":{{"location":0,"line":1}},"data":[[0],[1,5]]}},
                "stackTable":{{"schema":{{"prefix":0,"frame":1}},"data":[[null,0],[0,1]]}},
                "samples":{{"schema":{{"stack":0,"time":1}},"data":[[1,1.5]]}}}}],"processes":[{more}]}}"#
        )
    };
    let text = process(1000, process(3000, String::new()));
    assert_eq!(fed("flame", &text).ok().out, "[libxul.so];run 2\n");
    assert_eq!(
        fed("flame --since +2s", &text).ok().out,
        "[libxul.so];run 1\n"
    );
    fed("top --by line", &text).shows("b.js:5");
}
