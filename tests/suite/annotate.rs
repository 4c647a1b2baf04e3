//! `trace annotate`.

mod own_code;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::{NAMES, Run, Scratch, fed, has, trace};

fn items<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    report[key].as_array().unwrap().iter()
}

fn number(item: &Value, key: &str) -> u64 {
    item[key].as_u64().unwrap()
}

/// Annotates `f`, from a recording in which each of `lines` of `file` has this many samples.
fn annotate_lines(file: &str, lines: &[(u32, u32)], flags: &str) -> Run {
    let folded: String = lines
        .iter()
        .map(|(line, count)| format!("f ({file}:{line}) {count}\n"))
        .collect();
    fed(&format!("annotate f - {flags}"), folded)
}

fn set_time(path: &std::path::Path, time: SystemTime) {
    std::fs::File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn a_split_of_three_to_one_is_found_through_an_inlined_function() {
    let scratch = Scratch::new();
    let mut cc = std::process::Command::new("cc");
    cc.args(["-O0", "-g", "-o"])
        .arg(scratch.path("lines"))
        .arg(crate::support::root().join("tests/programs/lines.c"));
    assert!(cc.status().unwrap().success());
    let data = scratch.word("perf.data");
    let program = scratch.word("lines");
    let recorder = crate::support::command(&format!("record -o {data} -- {program} -"));
    crate::record::live::LiveRecording::start(&scratch, recorder)
        .wait_for_samples_in("main;work", crate::support::SAMPLES_FOR_A_RATIO)
        .close_input()
        .ok();

    let report = trace(&format!(
        "annotate work {data} --weight samples --format json"
    ))
    .json();
    let line = |mark: &str| {
        items(&report, "lines")
            .find(|line| line["text"].as_str().unwrap().contains(mark))
            .unwrap()
    };
    let [three, one] = ["/* three */", "/* one */"].map(|mark| number(line(mark), "total") as f64);
    crate::support::assert_three_to_one(three, one, "the lines of `work`");
    assert_eq!(line("/* three */")["callees"][0]["label"], "churn");
    assert_eq!(line("/* three */")["callees"][0]["is_inlined"], true);
    assert!(number(line("/* three */"), "inlined") > number(line("/* three */"), "self"));
    trace(&format!("annotate work {data}")).shows("└ inlines churn");

    let flat = trace(&format!(
        "annotate work {data} --weight samples --no-inline --format json"
    ))
    .json();
    assert_eq!(flat["functions"][0]["inlined"], 0);
    assert_eq!(
        flat["functions"][0]["total"],
        report["functions"][0]["total"]
    );

    let copies = trace(&format!("annotate churn {data} --asm --all")).shows("/* inside */");
    copies
        .shows("inlined into work")
        .shows("inlined into other");
    trace(&format!("annotate main {data} --asm --all"))
        .shows("<work>")
        .shows("<rand@plt>");
}

#[test]
fn lines_add_up_to_the_figures_of_top() {
    for choice in [
        "samples/perf.data",
        "samples/perf.data --since 50% --thread store --hide merge_runs",
        "samples/waits.data --weight wait",
        "samples/heaptrack.zst --weight leaked",
        "samples/tracefile --weight requested",
        &format!("tests/data/perf/fp.data {NAMES}"),
        &format!("tests/data/perf/fp.data {NAMES} --no-inline --collapse-recursion"),
        &format!("tests/data/perf/fp.data {NAMES} --mine --short-names"),
        "tests/data/other/cpu.pb.gz",
        "tests/data/other/work.cpuprofile",
        "tests/data/text/plain.folded",
    ] {
        let top = trace(&format!("top {choice} --top 12 --format json")).json();
        let labels = items(&top, "rows").map(|row| row["label"].as_str().unwrap());
        let flags: String = labels
            .map(|label| format!(" '--function={label}'"))
            .collect();
        let report = trace(&format!("annotate {flags} {choice} --format json")).json();
        assert_eq!(report["total"], top["total"]);
        for row in items(&top, "rows") {
            let function = items(&report, "functions")
                .find(|function| function["label"] == row["label"])
                .unwrap();
            assert_eq!(
                [&function["self"], &function["total"]],
                [&row["self"], &row["total"]],
                "{choice}: {row}"
            );
            let lines = || items(&report, "lines").filter(|line| line["function"] == row["label"]);
            let sum = |key: &str| lines().map(|line| number(line, key)).sum::<u64>();
            assert_eq!(sum("self"), number(row, "self"), "{choice}: {row}");
            // A function that calls itself from two lines has some stacks on both.
            assert!(sum("total") >= number(row, "total"), "{choice}: {row}");
            assert!(
                lines().all(|line| number(line, "total") <= number(row, "total")),
                "{choice}: {row}"
            );
        }
    }
}

#[test]
fn each_instruction_weighs_what_perf_script_says() {
    if !has("perf") {
        return;
    }
    let mut perf = std::process::Command::new("perf");
    perf.args(["script", "-f", "-G", "-F", "period,ip", "-i"])
        .arg(crate::support::root().join("samples/perf.data"));
    let mut expected = BTreeMap::new();
    for line in Run::from(perf.output().unwrap()).ok().out.lines() {
        let [period, address] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        *expected
            .entry(u64::from_str_radix(address, 16).unwrap())
            .or_default() += period.parse::<u64>().unwrap();
    }
    let report =
        trace("annotate samples/perf.data --asm --no-inline --top 99 --format json").json();
    let sampled = items(&report, "instructions").filter(|one| number(one, "self") > 0);
    let found: BTreeMap<_, _> = sampled
        .map(|one| (number(one, "address"), number(one, "self")))
        .collect();
    assert!(found.len() > 20);
    assert_eq!(found, expected);
}

#[test]
fn instructions_have_named_calls_and_marked_jumps_in_every_format() {
    let run = trace("annotate parse_record samples/perf.data --asm").ok();
    run.shows("call 0x40105e <parse_value>")
        .shows("↑ jg 0x4010b8")
        .shows("4010b8    >  mov")
        .shows("└ inlines checksum demo.c:31");
    let at_offset = |binary: &str, offset: &str| {
        let reply =
            format!(r#"{{"id":1,"ok":true,"supported":1,"samples":5,"top":[["{offset}",5]]}}"#);
        fed(
            &format!("annotate - --asm --all --no-inline -e tests/data/symbols/{binary}"),
            reply,
        )
        .ok()
    };
    at_offset("pe-dwarf/sym.exe", "0x1045").shows("100.0%  140001045     ↓ jle 0x140001055");
    at_offset("pe-dwarf/sym.exe", "0x1081").shows("call 0x140001000 <geo::scale(int)>");
    at_offset("pe-pdb/sym.exe", "0x1081")
        .shows("call 0x140001020 <plain_c")
        .shows("100.0%  140001081");
    // A leaf has no entry in the unwinding tables.
    at_offset("pe-pdb/sym.exe", "0x1000")
        .shows("100.0%  140001000")
        .shows("ret");
    at_offset("macho-arm64/sym", "0x38c").shows("100.0%  10000038c     ↓ b.lt 0x100000398");
    at_offset("macho-arm64/sym", "0x3ec").shows("bl 0x100000338 <geo::scale(int)>");

    let report = trace("annotate samples/cpu.trace --asm -n 1 --format json")
        .says("cannot be shown")
        .json();
    let own: u64 = items(&report, "instructions")
        .map(|one| number(one, "self"))
        .sum();
    assert_eq!(own, number(&report["functions"][0], "self"));
    trace("annotate samples/cpu.trace --asm --strict").fails(1, "--strict");
}

#[test]
fn a_function_is_told_from_a_file_and_may_be_named_in_part() {
    let hottest = trace("annotate samples/perf.data --format json").json();
    let labels: Vec<_> = items(&hottest, "functions")
        .map(|function| &function["label"])
        .collect();
    assert_eq!(labels, ["read_token", "merge_runs", "compress_block"]);
    let folded = "main;app::Parser<int>::step(char) 3\nmain;src 2\nmain;sort.isra.0 1\n";
    fed("annotate step -", folded).shows("app::Parser<int>::step(char): 3 samples");
    fed("annotate Parser::step -", folded).shows("3 samples");
    fed("annotate sort -", folded).shows("sort.isra.0: 1 sample");
    fed("annotate src", folded).shows("src: 2 samples");
    fed("annotate pars -", folded)
        .ok()
        .says("these are alike: app::Parser<int>::step(char)");
    trace("annotate missing.data").fails(1, "missing.data");
    trace("annotate samples/perf.data --context 1 --format json").fails(2, "--context");
    trace("annotate samples/perf.data -A").fails(2, "--asm");
    trace("annotate samples/perf.data --source missing").fails(1, "missing");
}

#[test]
fn sources_are_found_by_path_map_and_folder_and_weights_stand_without_them() {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.path("tree/app")).unwrap();
    scratch.write("tree/app/a.py", "\u{feff}def f():\r\n\tbusy('\x1b[2J')\r\n");
    scratch.write("tree/a.py", "def f():\n    another()\n");
    let tree = scratch.path("tree").display().to_string();
    let run = annotate_lines(&format!("{tree}/app/a.py"), &[(2, 7)], "")
        .shows("100.0%     2      busy('\\x1b[2J')\n");
    assert_eq!(run.shows("1  def f():").err, "");
    annotate_lines("/build/app/a.py", &[(2, 7)], &format!("--source '{tree}'")).shows("busy(");
    annotate_lines(
        "/build/x/../a.py",
        &[(2, 7)],
        &format!("--source-map '/build/={tree}/app'"),
    )
    .shows("busy(");
    annotate_lines(
        "/builder/a.py",
        &[(2, 7)],
        &format!("--source-map '/build={tree}'"),
    )
    .says("was not found");
    let report = annotate_lines("/build/a.py", &[(2, 7)], "--format json --strict")
        .says("--source-map")
        .json();
    let line = &report["lines"][0];
    assert_eq!(
        [&line["file"], &line["line"], &line["self"], &line["text"]],
        [&"/build/a.py".into(), &2.into(), &7.into(), &Value::Null]
    );
    let flags = format!("--source '{tree}' -o '{tree}/a.py'");
    annotate_lines("/build/a.py", &[(2, 7)], &flags).fails(2, "is an input");
    annotate_lines(&format!("{tree}/a.py"), &[(90, 7)], "--strict").fails(1, "has no line 90");
}

#[test]
#[cfg(unix)]
fn only_regular_files_of_a_sane_size_are_read() {
    let scratch = Scratch::new();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(scratch.path("fifo.py"))
            .status()
            .unwrap()
            .success()
    );
    std::fs::File::create(scratch.path("huge.py"))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    let run = |name: &str| {
        annotate_lines(scratch.path(name).to_str().unwrap(), &[(2, 7)], "")
            .ok()
            .shows("100.0%")
    };
    run("fifo.py").says("not a regular file");
    run("huge.py").says("larger than");
}

#[test]
#[cfg(unix)]
fn the_standard_library_of_rust_comes_from_the_toolchain_of_the_same_commit() {
    let scratch = Scratch::new();
    let library = "toolchains/stable/lib/rustlib/src/rust/library/core/src";
    std::fs::create_dir_all(scratch.path(library)).unwrap();
    std::fs::create_dir_all(scratch.path("toolchains/stable/bin")).unwrap();
    scratch.write(&format!("{library}/ptr.rs"), "pub fn read() {}\n");
    scratch.script("toolchains/stable/bin/rustc", "echo commit-hash: abc123");
    let run = |commit: &str| {
        let folded = scratch.write(
            "in.folded",
            format!("f (/rustc/{commit}/library/core/src/ptr.rs:1) 3\n"),
        );
        Run::from(
            crate::support::command(&format!("annotate {folded}"))
                .env("RUSTUP_HOME", scratch.path(""))
                .output()
                .unwrap(),
        )
    };
    run("abc123").shows("pub fn read() {}");
    run("def456").says("rust-src");
}

#[test]
fn a_source_that_is_newer_than_its_binary_gets_a_warning() {
    let scratch = Scratch::new();
    for name in ["demo", "demo.c", "perf.data"] {
        scratch.write(name, crate::support::read(&format!("samples/{name}")));
    }
    let line = format!(
        "annotate read_token {} --strict -e {}",
        scratch.word("perf.data"),
        scratch.word("demo")
    );
    set_time(
        &scratch.path("demo.c"),
        SystemTime::now() - Duration::from_secs(600),
    );
    trace(&line).ok().shows("WORK(4)");
    set_time(
        &scratch.path("demo.c"),
        SystemTime::now() + Duration::from_secs(600),
    );
    trace(&line)
        .fails(1, "demo.c is newer than")
        .shows("WORK(4)");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_checksum_counts_for_more_than_a_time() {
    if !has("clang") {
        return;
    }
    let scratch = Scratch::new();
    let source = "void _start(void) {\n    for (;;) {}\n}\n";
    scratch.write("spin.c", source);
    let mut clang = std::process::Command::new("clang");
    clang
        .args(["-gdwarf-5", "-nostdlib", "-static", "-o", "spin", "spin.c"])
        .current_dir(scratch.path(""));
    assert!(clang.status().unwrap().success());
    let reply = r#"{"id":1,"ok":true,"supported":1,"samples":5,"top":[["0x1004",5]]}"#;
    let with = |text: &str, time: SystemTime| {
        scratch.write("spin.c", text);
        set_time(&scratch.path("spin.c"), time);
        fed(
            &format!("annotate - --strict -e {}", scratch.word("spin")),
            reply,
        )
        .shows("_start")
    };
    let later = SystemTime::now() + Duration::from_secs(600);
    with(source, later).ok();
    with(&source.replace('\n', "\r\n"), later).ok();
    with(&format!("\n{source}"), SystemTime::UNIX_EPOCH).fails(1, "going by its checksum");
}

#[test]
fn an_older_source_that_is_not_the_compiled_text_gets_a_warning() {
    let scratch = Scratch::new();
    let program = scratch.write("demo", crate::support::read("samples/demo"));
    let source = crate::support::read_text("samples/demo.c");
    let with = |text: &str, line: &str| {
        scratch.write("demo.c", text);
        set_time(&scratch.path("demo.c"), SystemTime::UNIX_EPOCH);
        trace(&format!("{line} samples/perf.data -e {program}"))
    };
    for line in [
        "annotate read_token --strict",
        "report --sources --strict -o -",
    ] {
        with(&source, line).ok();
        with(&source.replace('\n', "\r\n"), line).ok();
        with(
            &format!("// One.\n// Two.\n// Three.\n// Four.\n// Five.\n{source}"),
            line,
        )
        .fails(1, "differs from the text");
        with(&"int unrelated_variable;\n".repeat(500), line).fails(1, "differs from the text");
    }
    with(
        &"int unrelated_variable;\n".repeat(500),
        &format!(
            "pack --sources --source {} -o {}",
            scratch.word(""),
            scratch.word("run.tar")
        ),
    )
    .ok();
    trace(&format!("annotate read_token {}", scratch.word("run.tar")))
        .says("differs from the text");
}

#[test]
fn weight_on_a_blank_line_shows_that_a_source_has_changed() {
    let scratch = Scratch::new();
    scratch.write("a.py", "def f():\n\n    work()\n");
    let file = scratch.path("a.py").display().to_string();
    annotate_lines(&file, &[(3, 7)], "--strict").ok();
    annotate_lines(&file, &[(2, 7)], "--strict").fails(1, "has weight and is blank");
}

#[test]
fn a_long_function_shows_its_hot_regions() {
    let scratch = Scratch::new();
    let body: String = (2..=300)
        .map(|line| format!("    step_{line}()\n"))
        .collect();
    scratch.write("long.py", format!("def f():\n{body}"));
    let file = scratch.path("long.py").display().to_string();
    let weights = [(2, 1), (100, 600), (200, 1), (290, 400)];
    let run = annotate_lines(&file, &weights, "")
        .shows("step_97()")
        .shows("step_293()")
        .shows("1 with little weight");
    assert!(
        !run.out.contains("step_96()") && !run.out.contains("step_200()"),
        "{}",
        run.out
    );
    annotate_lines(&file, &weights, "--context 4").shows("step_96()");
    annotate_lines(&file, &weights, "--all")
        .shows("step_200()")
        .shows("step_150()");
    annotate_lines(&file, &weights, "--format csv").shows(",200,1,1,    step_200()");
}
