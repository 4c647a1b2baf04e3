//! A row means one function: namesakes stay apart, and the spellings of one function stay together.

use serde_json::json;

use crate::support::{Scratch, fed, gzip, trace};

/// The label and the self weight of each row that has any.
fn own_weights(table: &serde_json::Value) -> Vec<(String, u64)> {
    let rows = table["rows"].as_array().unwrap().iter();
    let rows = rows.map(|row| {
        (
            row["label"].as_str().unwrap().to_owned(),
            row["self"].as_u64().unwrap(),
        )
    });
    rows.filter(|(_, weight)| *weight > 0).collect()
}

const TWO_LIBRARIES: &str = "a 1 1.0: 3 cycles: \n\t1 init (/lib/liba.so)\n\t9 main (/a)\n\n\
                             a 1 2.0: 1 cycles: \n\t1 init (/lib/libb.so)\n\t9 main (/a)\n";

#[test]
fn namesakes_are_apart_wherever_people_read_them() {
    for line in [
        "top",
        "prof",
        "prof -r",
        "flame --labels",
        "flame --format svg",
    ] {
        fed(line, TWO_LIBRARIES)
            .shows("init [liba.so]")
            .shows("init [libb.so]");
    }
    let first = fed("top --format json", TWO_LIBRARIES).json()["rows"][0].take();
    assert_eq!(
        [&first["name"], &first["label"], &first["module"]],
        ["init", "init [liba.so]", "liba.so"]
    );
    assert_eq!(fed("flame", TWO_LIBRARIES).ok().out, "main;init 4\n");
    assert_eq!(
        fed("flame --labels --merge-names", TWO_LIBRARIES).ok().out,
        "main;init 4\n"
    );
    assert_eq!(
        fed("flame --focus 'init [libb.so]'", TWO_LIBRARIES)
            .ok()
            .out,
        "main;init 1\n"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn lambdas_inlined_methods_and_stripped_code_are_functions_of_their_own() {
    if !crate::support::has("c++") {
        return;
    }
    let scratch = Scratch::new();
    let build = |compiler: &str, flags: &[&str], source: &str, name: &str| {
        let mut command = std::process::Command::new(compiler);
        command.arg("-O1").arg("-o").arg(scratch.path(name));
        command
            .arg(crate::support::root().join("tests/programs").join(source))
            .args(flags);
        assert!(command.status().unwrap().success());
        scratch.word(name)
    };
    let program = build("c++", &["-g", "-ldl"], "namesakes.cc", "namesakes");
    let first = build("cc", &["-g", "-shared", "-fPIC"], "plugin.c", "liba.so");
    let second = build("cc", &["-g", "-shared", "-fPIC"], "plugin.c", "libb.so");
    let stripped = build("cc", &["-s", "-shared", "-fPIC"], "plugin.c", "libbare.so");
    let recording = scratch.word("perf.data");
    trace(&format!(
        "record -o {recording} -- {program} {first} {second} {stripped}"
    ))
    .ok();

    let rows = own_weights(&trace(&format!("top --top 0 --format json {recording}")).json());
    let labels: Vec<_> = rows.iter().map(|(label, _)| label.as_str()).collect();
    let lambdas = [
        "operator() [namesakes.cc:22]",
        "operator() [namesakes.cc:23]",
    ];
    for label in [
        "Reader::step",
        "Writer::step",
        "add [liba.so]",
        "add [libb.so]",
    ]
    .into_iter()
    .chain(lambdas)
    {
        assert!(labels.contains(&label), "{label} is not in {labels:?}");
    }
    assert!(
        labels
            .iter()
            .filter(|label| label.starts_with("[libbare.so+0x"))
            .count()
            >= 2,
        "{labels:?}"
    );
}

#[test]
fn a_name_with_a_place_is_a_function_a_file_and_a_line() {
    let spy = "run (app.py:12);parse (reader.py:3) 5\nrun (app.py:12);parse (reader.py:8) 7\nrun (app.py:15) 4\n";
    assert_eq!(
        own_weights(&fed("top --format json", spy).json()),
        [("parse".into(), 12), ("run".into(), 4)]
    );
    let files = own_weights(&fed("top --by file --format json", spy).json());
    assert_eq!(files, [("reader.py".into(), 12), ("app.py".into(), 4)]);
    assert_eq!(fed("flame --function parse", spy).through(""), 12.0);
    assert_eq!(
        fed("top --by line --format json", spy).json()["rows"][0]["line"],
        8
    );
}

#[test]
fn the_tiers_of_a_compiled_function_are_one_function() {
    let tiers = "JS:~hot /app.js:10:3 1\nJS:*hot /app.js:10:3 8\nJS:*hot /app.js:50:1 2\n";
    let rows = own_weights(&fed("top --format json", tiers).json());
    assert_eq!(
        rows,
        [("hot [app.js:10]".into(), 9), ("hot [app.js:50]".into(), 2)]
    );
}

#[test]
fn the_lines_of_a_v8_profile_are_those_that_were_running() {
    let frame =
        |name, line| json!({"functionName": name, "url": "file:///a.js", "lineNumber": line});
    let ticks = json!([{"line": 12, "ticks": 3}, {"line": 14, "ticks": 1}]);
    let profile = json!({
        "nodes": [
            {"id": 1, "callFrame": frame("(root)", -1), "children": [2]},
            {"id": 2, "callFrame": frame("hot", 9), "hitCount": 4, "positionTicks": ticks},
        ],
        "startTime": 0, "endTime": 5000, "samples": [2, 2, 2, 2], "timeDeltas": [1000, 1000, 1000, 1000],
    });
    let table = fed(
        "top --by line --weight samples --format json",
        profile.to_string(),
    )
    .json();
    let rows = table["rows"].as_array().unwrap().iter();
    let lines: Vec<_> = rows
        .map(|row| [row["line"].as_u64().unwrap(), row["self"].as_u64().unwrap()])
        .collect();
    assert_eq!(lines, [[12, 3], [14, 1]]);
}

#[test]
fn an_address_in_a_table_is_one_that_symbolize_takes() {
    let table =
        trace("top --by address --top 5 --no-inline --format json samples/perf.data").json();
    for row in table["rows"].as_array().unwrap() {
        let (address, function) = row["label"].as_str().unwrap().split_once(' ').unwrap();
        trace(&format!("symbolize -e samples/demo {address}")).shows(&format!("\n{function}\n"));
    }
}

#[test]
fn a_function_whose_line_moved_is_paired_across_builds() {
    let scratch = Scratch::new();
    let before = scratch.write(
        "before",
        "JS:*step /a.js:10:1 500\nJS:*step /b.js:10:1 100\n",
    );
    let after = scratch.write(
        "after",
        gzip(b"JS:*step /a.js:14:1 900\nJS:*step /b.js:17:1 100\n"),
    );
    let report = trace(&format!("diff --format json {before} {after}")).json();
    let rows = report["rows"].as_array().unwrap().iter();
    let sides = |row: &serde_json::Value| {
        ["before", "after"].map(|side| row["self"][side].as_u64().unwrap())
    };
    assert_eq!(
        rows.map(sides).collect::<Vec<_>>(),
        [[500, 900], [100, 100]]
    );
}

#[test]
fn a_pprof_export_keeps_build_ids_its_time_and_its_period() {
    /// The few fields of pprof's `Profile` and `Mapping` that are looked at.
    #[derive(Clone, PartialEq, prost::Message)]
    struct Profile {
        #[prost(message, repeated, tag = "3")]
        mappings: Vec<Mapping>,
        #[prost(string, repeated, tag = "6")]
        strings: Vec<String>,
        #[prost(int64, tag = "9")]
        time_nanos: i64,
        #[prost(bytes = "vec", tag = "11")]
        period_type: Vec<u8>,
        #[prost(int64, tag = "12")]
        period: i64,
    }
    #[derive(Clone, PartialEq, prost::Message)]
    struct Mapping {
        #[prost(uint64, tag = "6")]
        build_id: u64,
    }
    let decode = |bytes: &[u8]| <Profile as prost::Message>::decode(bytes).unwrap();
    let exported = |path: &str| {
        let packed = trace(&format!("convert --format pprof {path}")).ok().bytes;
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(&packed[..]), &mut bytes)
            .unwrap();
        decode(&bytes)
    };
    let original = decode(&crate::support::read("tests/data/other/cpu.pb.gz"));
    let copy = exported("tests/data/other/cpu.pb.gz");
    assert!(original.time_nanos > 0 && !copy.period_type.is_empty());
    assert_eq!(
        [copy.time_nanos, copy.period],
        [original.time_nanos, original.period]
    );
    let from_perf = exported("samples/perf.data");
    let build_ids = from_perf
        .mappings
        .iter()
        .map(|mapping| from_perf.strings[mapping.build_id as usize].len());
    assert_eq!(build_ids.max(), Some(40));
}
