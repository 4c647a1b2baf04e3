//! Where reports go, and what happens when that fails.

use std::process::Stdio;

use crate::fixtures::ONE_OF_EACH_FORMAT;
use crate::support::{Run, Scratch, command, fed, read, root, trace};

const AWKWARD: &str = "=cmd,\"x\";\x1b[2J</script><img src=x>\u{9b} 1\n";

#[test]
fn names_stay_text_in_every_format() {
    for line in [
        "prof",
        "top",
        "top --format csv",
        "flame --format svg",
        "convert --format dot",
        "summary",
        "report",
    ] {
        let out = fed(line, AWKWARD).ok().out;
        assert!(!out.contains(['\x1b', '\u{9b}']), "{line}");
        assert!(
            !line.contains("svg") && line != "report" || !out.contains("<img"),
            "{line}"
        );
    }
    fed("top --format csv", AWKWARD).shows("\"'=cmd,\"\"x\"\"\"");
    assert_eq!(fed("flame", AWKWARD).ok().out, AWKWARD);
}

#[test]
fn a_huge_name_of_an_event_is_only_a_wide_column() {
    let sample = |event: &str| format!("app 1 [000] 1.0: 1 {event}:\n\t10 work+0x0 (/app)\n\n");
    let text = sample(&"e".repeat(70_000)) + &sample("cycles");
    fed("top --side-by-side", text).ok().shows("work");
}

#[test]
fn colour_is_for_terminals_or_on_request() {
    assert!(!trace("prof samples/perf.data").ok().out.contains('\x1b'));
    trace("prof --color always samples/perf.data").shows("\x1b[31;1m");
}

#[test]
fn a_file_is_replaced_only_on_success() {
    let scratch = Scratch::new();
    let out = scratch.write("out.txt", "old");
    fed(&format!("list -o {out}"), "nonsense").fails(1, "not a format");
    fed(&format!("flame --strict -o {out}"), "a;b 1\nbad\n").fails(1, "--strict");
    trace(&format!("flame {out} -o {out}")).fails(2, "is an input");
    assert_eq!(
        (scratch.read("out.txt"), scratch.names().len()),
        (b"old".to_vec(), 1)
    );
    trace(&format!(
        "flame samples/perf.data -o {}",
        scratch.word("missing/out.svg")
    ))
    .fails(1, "missing/out.svg");
    trace(&format!(
        "top samples/perf.data -o {}",
        scratch.word("out.svg")
    ))
    .fails(2, "does not write svg");
    trace(&format!(
        "top samples/perf.data -o {}",
        scratch.word("out.json")
    ))
    .ok();
    assert!(scratch.read("out.json").starts_with(b"{"));
}

#[test]
fn no_output_replaces_a_file_that_is_read() {
    let scratch = Scratch::new();
    let input = scratch.write("in.data", read("samples/perf.data"));
    let program = scratch.write("demo", read("samples/demo"));
    let kallsyms = scratch.write("kallsyms", "ffffffff81000000 T _text\n");
    let trace_file = scratch.write("cpu.trace", read("samples/cpu.trace"));
    let symbols = scratch.write("cpu.trace.symbols", read("samples/cpu.trace.symbols"));
    for name in [
        "flame",
        "top",
        "list",
        "summary",
        "convert --format folded",
        "report",
    ] {
        let stdin = std::fs::File::open(scratch.path("in.data")).unwrap();
        let piped = command(&format!("{name} -o {input}"))
            .stdin(stdin)
            .output()
            .unwrap();
        Run::from(piped).fails(2, "is standard input");
        trace(&format!("{name} {input} -e {program} -o {program}")).fails(2, "is a program");
        trace(&format!("{name} {input} -o {program}")).fails(2, "is a program");
        trace(&format!(
            "{name} {input} --kallsyms {kallsyms} -o {kallsyms}"
        ))
        .fails(2, "is an input");
        trace(&format!("{name} {trace_file} -o {symbols}")).fails(2, "is an input");
    }
    let suppressions = scratch.write("known", "leak:x\n");
    trace(&format!(
        "flame samples/heaptrack.zst --suppress {suppressions} -o {suppressions}"
    ))
    .fails(2, "is an input");
    assert!(scratch.read("in.data") == read("samples/perf.data"));
    assert!(scratch.read("demo") == read("samples/demo"));
}

#[test]
fn no_output_replaces_a_program_or_a_source() {
    let scratch = Scratch::new();
    let program = scratch.write("demo", read("samples/demo"));
    trace(&format!("symbolize -e {program} 0x401110 -o {program}")).fails(2, "is a program");
    trace(&format!("compare true true -o {program}")).fails(2, "is a program");
    trace(&format!("extract {program}")).fails(2, "is a program");
    assert!(scratch.read("demo") == read("samples/demo"));

    let text = scratch.write("in.txt", "0x401110\n");
    let addresses = std::fs::File::open(scratch.path("in.txt")).unwrap();
    let piped = command(&format!("symbolize -e {program} -o {text}"))
        .stdin(addresses)
        .output()
        .unwrap();
    Run::from(piped).fails(2, "is standard input");
    let compared = command("compare 'cat in.txt' true -o in.txt")
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    Run::from(compared).fails(2, "is an input");

    let source = scratch.write("demo.c", read("samples/demo.c"));
    trace(&format!(
        "overview samples/perf.data --source {} -o {source}",
        scratch.word("")
    ))
    .fails(2, "is an input");
    trace(&format!(
        "pack samples/perf.data --sources --source {} -o {source}",
        scratch.word("")
    ))
    .fails(2, "is an input");
    trace(&format!("report samples/perf.data -o {source}")).fails(2, "is source code");
    trace(&format!("record -o {source} -- true")).fails(2, "is source code");
    trace(&format!(
        "record -o {} -- true",
        scratch.write("osv", read("samples/tracefile"))
    ))
    .fails(2, "holds a recording");
    assert!(scratch.read("demo.c") == read("samples/demo.c"));
}

#[test]
fn an_old_file_never_passes_for_an_empty_report() {
    let scratch = Scratch::new();
    for (name, file) in [
        ("flame", "a.svg"),
        ("report", "a.html"),
        ("convert", "a.pb.gz"),
    ] {
        let line = format!(
            "{name} --focus nothing samples/perf.data -o {}",
            scratch.word(file)
        );
        trace(&line).ok().says("was not written");
        scratch.write(file, "old");
        trace(&line).fails(1, "still the old file");
    }
    trace(&format!(
        "flame --focus nothing samples/perf.data -o {}",
        scratch.write("a.folded", "old")
    ))
    .ok();
    assert_eq!(scratch.read("a.folded"), b"");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let mut child = command("list -b samples/sched.trace")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    assert_eq!(Run::from(child.wait_with_output().unwrap()).ok().err, "");
}

#[test]
fn an_unreadable_input_is_named() {
    trace("flame no-such-file").fails(1, "no-such-file: ");
    trace("flame src").fails(1, "src: is a folder");
    trace("flame").fails(1, "no recording was given");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    for line in [
        "flame",
        "flame --format svg",
        "list",
        "report",
        "convert --format pprof",
    ] {
        trace(&format!("{line} samples/perf.data -o /dev/full"))
            .fails(1, "cannot write /dev/full: No space left");
    }
}

#[cfg(unix)]
#[test]
fn a_recorded_path_that_is_a_fifo_or_a_device_is_not_read() {
    let scratch = Scratch::new();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(scratch.path("fifo"))
            .status()
            .unwrap()
            .success()
    );
    let maps = format!(
        "1000-2000 r-xp 0 0:0 0 {}\n2000-3000 r-xp 0 0:0 0 /dev/zero",
        scratch.path("fifo").display()
    );
    let profile = serde_json::json!({"maps": maps, "samples": [[0x1010, 0x2010]]}).to_string();
    assert_eq!(
        fed("flame", profile).ok().says("not a regular file").out,
        "[zero];[fifo] 1\n"
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_no_half_written_file() {
    let scratch = Scratch::new();
    let mut child = command(&format!("list - -o {}", scratch.write("out.txt", "old")))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    while scratch.names().len() < 2 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    // A shell's background job ignores SIGINT, and SIGTERM is handled the same way.
    let _input = child.stdin.take();
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert!(!child.wait().unwrap().success());
    assert_eq!(
        (scratch.read("out.txt"), scratch.names().len()),
        (b"old".to_vec(), 1)
    );
}

#[test]
fn every_command_has_an_example_a_man_page_and_completions() {
    let scratch = Scratch::new();
    let help = trace("--help").ok().out;
    trace(&format!("man --dir {}", scratch.word("man"))).ok();
    let completions = trace("completions bash").ok().out;
    let names: Vec<_> = help
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| name.starts_with(char::is_lowercase) && *name != "trace")
        .collect();
    assert!(names.len() > 25 && names[..4] == ["record", "overview", "explore", "top"]);
    for name in names {
        trace(&format!("{name} --help"))
            .shows("Example")
            .shows(&format!("  trace {name}"));
        assert!(
            scratch.path(&format!("man/trace-{name}.1")).is_file() && completions.contains(name),
            "{name}"
        );
    }
}

#[test]
fn each_commands_help_starts_with_its_line_in_the_list() {
    let list = trace("--help").ok().out;
    let commands = list
        .split("Start here")
        .nth(1)
        .unwrap()
        .split("\nOptions")
        .next()
        .unwrap();
    for (name, purpose) in commands
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split_once(' '))
    {
        assert_eq!(
            trace(&format!("{name} -h")).ok().out.lines().next(),
            Some(purpose.trim())
        );
    }
}

#[test]
fn no_output_replaces_a_recording_of_another_format() {
    let scratch = Scratch::new();
    for fixture in ONE_OF_EACH_FORMAT
        .iter()
        .copied()
        .chain(["tests/data/perf/version-1.tar.zst"])
    {
        let bytes = std::fs::read(root().join(fixture)).unwrap();
        let old = scratch.write("old", &bytes);
        fed(&format!("top -o {old}"), "a;b 1\n").fails(2, "holds a recording");
        assert!(scratch.read("old") == bytes, "{fixture}");
    }
    let old = scratch.write("old", read("samples/perf.data"));
    for line in [
        "flame",
        "flame --focus nothing",
        "list",
        "summary",
        "report",
        "convert --format pprof",
        "pack",
    ] {
        trace(&format!("{line} samples/perf.data -o {old}"))
            .fails(2, "holds a recording (perf.data)");
    }
    trace(&format!("compare false false -o {old}")).fails(2, "holds a recording");
    trace(&format!("extract {old}")).fails(2, "holds a recording");
    trace(&format!("download -u http://127.0.0.1:1 {old}")).fails(2, "holds a recording");
    assert!(scratch.read("old") == read("samples/perf.data") && scratch.names() == ["old"]);
}

#[test]
fn an_output_replaces_any_report_and_an_export_of_its_own_format() {
    let scratch = Scratch::new();
    let out = scratch.word("out");
    for line in [
        "summary",
        "summary --timed",
        "top",
        "prof",
        "list",
        "overview",
        "top --format csv",
        "top",
    ] {
        trace(&format!("{line} samples/perf.data -o {out}")).ok();
    }
    let formats = [
        "pprof",
        "speedscope",
        "chrome",
        "gprof2dot",
        "perf-script",
        "folded",
    ];
    for line in formats
        .map(|format| format!("convert --format {format}"))
        .into_iter()
        .chain(["pack".to_owned()])
    {
        std::fs::remove_file(scratch.path("out")).unwrap();
        for input in ["samples/perf.data", "samples/waits.data"] {
            trace(&format!("{line} {input} -o {out}")).ok();
        }
    }
    let folded = scratch.write("stacks", "a;b 1\n");
    trace(&format!(
        "flame --focus nothing samples/perf.data -o {folded}"
    ))
    .ok();
    assert!(scratch.read("stacks").is_empty());
}
