//! `trace convert`: what we write reads back, and has the same totals.

use crate::fixtures::ONE_OF_EACH_FORMAT;
use crate::support::{NAMES, Scratch, has, trace};

#[test]
fn formats_that_we_also_read_survive_a_round_trip() {
    let scratch = Scratch::new();
    for source in [
        "samples/perf.data",
        "--weight wait samples/sched.trace",
        "--weight leaked samples/heaptrack.zst",
        "-g thread --since 50% samples/cpu.trace",
        "tests/data/text/plain.folded",
        "--weight wall samples/waits.data",
        "tests/data/spans/clang.json.gz",
    ] {
        let expected = trace(&format!("flame {source}")).stacks();
        for file in [
            "a.pb.gz",
            "a.gprof2dot.json",
            "a.txt",
            "a.folded",
            "a.speedscope.json",
            "a.trace.json",
        ]
        .map(|name| scratch.word(name))
        {
            trace(&format!("convert {source} -o {file}")).ok();
            assert_eq!(
                trace(&format!("flame {file}")).stacks(),
                expected,
                "{source} as {file}"
            );
        }
    }
}

#[test]
fn script_text_keeps_threads_times_and_inlining() {
    let scratch = Scratch::new();
    trace(&format!(
        "convert samples/perf.data -o {}",
        scratch.word("a.txt")
    ))
    .ok();
    let view = |file: &str| {
        trace(&format!(
            "flame -g thread --no-inline --since +2s --until +3s {file}"
        ))
        .stacks()
    };
    assert_eq!(view(&scratch.word("a.txt")), view("samples/perf.data"));
}

#[test]
fn every_input_converts_to_json_with_its_total() {
    for path in ONE_OF_EACH_FORMAT {
        let total = trace(&format!("flame {NAMES} {path}")).through("");
        let file = trace(&format!("convert --format speedscope {NAMES} {path}")).json();
        let weights = file["profiles"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|profile| profile["weights"].as_array().unwrap());
        assert!(
            (weights.map(|weight| weight.as_f64().unwrap()).sum::<f64>() - total).abs() < 1e-6,
            "{path}"
        );
    }
}

#[test]
fn a_chrome_trace_has_spans_and_samples() {
    let file = trace("convert --format chrome samples/waits.data").json();
    let length = |category: &str, name: &str| -> f64 {
        let events = file["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["cat"] == category && event["name"] == name);
        events
            .map(|event| event["dur"].as_f64().unwrap() * 1000.0)
            .sum()
    };
    assert!(
        (length("span", "blocked") - trace("flame --weight wait samples/waits.data").through(""))
            .abs()
            < 1.0
    );
    assert!(
        (length("sample", "compact") - trace("flame samples/waits.data").through(";compact;"))
            .abs()
            < 1.0
    );
}

#[test]
fn a_chrome_trace_counts_from_an_origin_and_reads_back_with_its_true_times() {
    const SOURCE: &str = "--until +40ms tests/data/java/epoch.jfr.gz";
    let scratch = Scratch::new();
    let export = trace(&format!("convert --format chrome {SOURCE}"));
    let fresh = scratch.write("a.trace.json", &export.out);
    let events = export.json()["traceEvents"].take();
    assert_eq!(events[0]["args"]["series"]["origin_seconds"], 1_798_707_175);
    assert_eq!(events[1]["ts"], 566_893.927);

    let column = |file: &str, index: usize| -> Vec<String> {
        let listed = trace(&format!("list --format csv {file}")).ok().out;
        listed
            .lines()
            .skip(1)
            .map(|line| line.split(',').nth(index).unwrap().to_owned())
            .collect()
    };
    let (thread, time) = (0, 3);
    assert_eq!(column(SOURCE, time)[0], "1798707175566893927");
    let [first, second] =
        ["1-epoch", "2"].map(|version| format!("tests/data/spans/export-{version}.trace.json"));
    for file in [&first, &second, &fresh] {
        assert_eq!(column(file, time), column(SOURCE, time), "{file}");
        assert_eq!(
            trace(&format!("flame --strict {file}")).stacks(),
            trace(&format!("flame {SOURCE}")).stacks()
        );
    }
    for file in [&second, &fresh] {
        assert_eq!(column(file, thread), column(SOURCE, thread), "{file}");
    }
}

#[test]
fn threads_of_equal_tid_stay_apart() {
    const SOURCE: &str = "tests/data/spans/same-tid.json";
    let scratch = Scratch::new();
    for file in ["a.trace.json", "a.pb.gz", "a.txt"].map(|name| scratch.word(name)) {
        trace(&format!("convert {SOURCE} -o {file}")).ok();
        let expected = "main (100/1);request 1000000\nmain (200/1);serve 900000\n";
        assert_eq!(
            trace(&format!("flame -g thread {file}")).ok().out,
            expected,
            "{file}"
        );
    }
    let profiles =
        trace(&format!("convert --format speedscope {SOURCE}")).json()["profiles"].take();
    assert_eq!(
        [&profiles[0]["name"], &profiles[1]["name"]],
        ["main (100/1)", "main (200/1)"]
    );
}

#[test]
fn graphviz_draws_awkward_names_as_text() {
    let scratch = Scratch::new();
    let input = scratch.write("in.folded", "main;say \"\\N\" & <b> 3\nmain 1\n");
    trace(&format!("convert {input} -o {}", scratch.word("out.dot"))).ok();
    assert!(
        String::from_utf8(scratch.read("out.dot"))
            .unwrap()
            .contains("[label=\"3 (75.00%)\"")
    );
    if has("dot") {
        let drawn = std::process::Command::new("dot")
            .arg("-Tplain")
            .arg(scratch.path("out.dot"))
            .output()
            .unwrap();
        assert!(
            drawn.status.success()
                && String::from_utf8_lossy(&drawn.stdout)
                    .matches("\nnode ")
                    .count()
                    == 2
        );
    }
}

#[test]
fn files_merge_and_can_be_told_apart() {
    let both = trace(&format!(
        "flame {NAMES} --weight samples -g file tests/data/perf/before.data tests/data/perf/after.data"
    ));
    assert_eq!(
        (both.through("before.data;"), both.through("after.data;")),
        (481.0, 676.0)
    );
    trace("flame samples/perf.data samples/heaptrack.zst").fails(2, "--weight samples");
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_has_a_row_for_each_event() {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let scratch = Scratch::new();
    trace(&format!(
        "convert samples/perf.data -o {}",
        scratch.word("out.parquet")
    ))
    .ok();
    let events = SerializedFileReader::new(
        std::fs::File::open(scratch.path("out.parquet/events.parquet")).unwrap(),
    )
    .unwrap();
    assert_eq!(
        events.metadata().file_metadata().num_rows() as f64,
        trace("flame --weight samples samples/perf.data").through("")
    );
}

#[test]
fn touched_bytes_are_exported_under_the_name_of_their_unit() {
    let text = "app 1 1.000001: 4096 touched:\n\t10 fill (/bin/app)\n\n";
    crate::support::fed("convert --weight touched --format perf-script", text).shows("4096 bytes:");
}

#[test]
fn a_heap_is_exported_to_perf_script_with_a_sample_for_each_size() {
    let log = "v 10400 3\ns 1 x\ni 10 1\nt 1 0\na 10 1\na 20 1\n+ 0\n+ 1\n+ 1\n";
    let run = crate::support::fed("convert --format perf-script", log.as_bytes()).ok();
    let weights =
        (run.out.lines()).filter_map(|line| line.split_once(" requested:")?.0.rsplit(' ').next());
    assert_eq!(Vec::from_iter(weights), ["16", "64"]);
}
