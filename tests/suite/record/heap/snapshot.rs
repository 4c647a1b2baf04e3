//! `trace snapshot`, on running programs whose live blocks are known.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::super::live::wait_until;
use super::super::machine::{has_root, may_attach, may_unshare};
use super::{MIB, allocators, build, build_as, memory, recorder_with, total};
use crate::support::{Run, Scratch, TRACE, has, trace};

/// A program that has said that it is ready, and that ends when this is dropped.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
    pub pid: u32,
    /// The usable bytes of the blocks in `kept`, and of those that it has lost.
    pub kept: u64,
    pub lost: u64,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut running = Self {
            output: BufReader::new(child.stdout.take().unwrap()),
            pid: child.id(),
            child,
            kept: 0,
            lost: 0,
        };
        running.read_report();
        running
    }

    pub fn of(scratch: &Scratch, scenes: &str) -> Self {
        Self::start(Command::new(scratch.path("program")).args(scenes.split_whitespace()))
    }

    fn read_report(&mut self) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        let numbers = line.split_whitespace().map(|word| word.parse().unwrap());
        let [pid @ .., _, kept, lost] = &Vec::<u64>::from_iter(numbers)[..] else {
            panic!("the program printed {line:?}");
        };
        (self.kept, self.lost) = (*kept, *lost);
        self.pid = pid.first().map_or(self.pid, |&pid| pid as u32);
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Has it add 1000 sessions, which also shows that it still runs.
    pub fn grow(&mut self) {
        self.send("");
        self.read_report();
    }

    pub fn snapshot(&self, scratch: &Scratch, name: &str) -> Run {
        trace(&format!(
            "snapshot --pid {} -o {}",
            self.pid,
            scratch.word(name)
        ))
    }

    /// Asserts that `file` has exactly its blocks.
    #[track_caller]
    pub fn assert_is_in(&self, file: &str) {
        let report = trace(&format!("memory --format json --min-weight 0 {file}")).json();
        assert_eq!(report["warnings"], json!([]));
        assert_eq!(report["totals"]["leaked_bytes"], self.lost);
        assert_eq!(held_by("kept", file), self.kept);
    }

    fn state(&self) -> char {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::kill(self.pid as i32, signal) }, 0);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        if std::thread::panicking() {
            self.child.kill().ok();
        }
        self.child.wait().ok();
    }
}

pub fn running_program(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    build(
        &scratch,
        "cc",
        "running.c",
        &[&["-g", "-fno-builtin"], flags].concat(),
    );
    scratch
}

/// The bytes that the variable `root` holds alone.
pub fn held_by(root: &str, file: &str) -> u64 {
    let stacks = trace(&format!("flame --weight retained {file}")).stacks();
    let own = stacks
        .iter()
        .filter(|(chain, _)| chain.split(';').next() == Some(root));
    own.map(|(_, &bytes)| bytes as u64).sum()
}

fn overview(scratch: &Scratch) -> Value {
    trace(&format!(
        "overview --format json {}",
        scratch.word("perf.data")
    ))
    .json()
}

#[test]
fn every_live_block_is_found_and_no_free_one() {
    if !may_attach() {
        return;
    }
    for flags in [&[][..], &["-static-pie"]] {
        let scratch = running_program(flags);
        for scenes in [
            "churn threads mapped lose",
            "sbrk churn lose",
            "churn lookalike lose",
            "sbrk blocked churn mapped lose",
        ] {
            let mut running = Running::of(&scratch, scenes);
            running
                .snapshot(&scratch, "perf.data")
                .ok()
                .says("stopped for");
            running.assert_is_in(&scratch.word("perf.data"));
            running.grow();
        }
    }
}

#[test]
fn a_stripped_static_program_needs_no_symbols() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&["-static", "-s"]);
    let running = Running::of(&scratch, "churn mapped lose");
    running.snapshot(&scratch, "perf.data").ok();
    // Its heap has low addresses, so a constant may happen to point into a block. That can change
    // what is lost, but not what is live.
    let report = memory(&scratch, "--min-weight 0");
    assert_eq!(report["warnings"], json!([]));
    let live = report["totals"]["live_bytes"].as_u64().unwrap();
    let known = running.kept + running.lost + 1000 * 1000;
    assert!((known..known + 20_000).contains(&live), "{live} {known}");
}

#[test]
fn the_caches_of_a_parents_other_threads_are_free_in_its_fork() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let running = Running::of(&scratch, "threads fork");
    running.snapshot(&scratch, "perf.data").ok();
    assert_eq!(held_by("kept", &scratch.word("perf.data")), running.kept);
    // The fork cannot reach the thread-local block of any of those threads.
    assert!(total(&scratch, "", "leaked_bytes") <= 4 * 7016);
}

#[test]
fn it_finds_the_same_live_blocks_as_a_log_of_every_call() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let flags = format!(
        "--heap -- {} churn threads mapped lose",
        scratch.word("program")
    );
    let mut running = Running::start(recorder_with(&scratch, &flags, "").stderr(Stdio::null()));
    let recorder = running.pid;
    let children = std::fs::read_dir(format!("/proc/{recorder}/task")).unwrap();
    let children =
        children.map(|task| std::fs::read_to_string(task.unwrap().path().join("children")));
    let children = String::from_iter(children.flatten());
    let is_program =
        |pid: &&str| std::fs::read(format!("/proc/{pid}/comm")).unwrap() == b"program\n";
    running.pid = children
        .split_whitespace()
        .find(is_program)
        .unwrap()
        .parse()
        .unwrap();
    running.snapshot(&scratch, "walked.data").ok();
    running.assert_is_in(&scratch.word("walked.data"));
    drop(running);

    let by_size = |name: &str| {
        let flags = "--format json --weight live --min-weight 0 --group-by alloc_len --sort size";
        let report = trace(&format!("memory {flags} {}", scratch.word(name))).json();
        let nodes = report["nodes"].as_array().unwrap().iter();
        Vec::from_iter(nodes.map(|node| (node["name"].clone(), node["hits"].clone())))
    };
    let logged = by_size("perf.data");
    assert!(logged.len() > 1000);
    assert_eq!(by_size("walked.data"), logged);
}

#[test]
fn threads_that_are_always_in_the_allocator_are_let_out_of_it_first() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let mut running = Running::of(&scratch, "busy");
    for _ in 0..5 {
        running.snapshot(&scratch, "perf.data").ok();
        let report = memory(&scratch, "--min-weight 0");
        assert_eq!(report["warnings"], json!([]));
        assert_eq!(report["totals"]["leaked_bytes"], 0);
    }
    running.grow();
}

#[test]
fn cpp_objects_are_named_by_rtti_or_else_by_symbols() {
    if !may_attach() || !has("c++") {
        return;
    }
    let scratch = Scratch::new();
    for flags in [&["-s"][..], &["-fno-rtti"], &["-no-pie"]] {
        build(&scratch, "c++", "types.cc", flags);
        Running::of(&scratch, "")
            .snapshot(&scratch, "perf.data")
            .ok();
        let file = scratch.word("perf.data");
        let live = trace(&format!("flame --weight live {file}")).stacks();
        let types = [
            "shop::Book",
            "shop::Box<shop::Book>",
            "(anonymous namespace)::Local",
        ];
        assert_eq!(
            types.map(|name| live[name]),
            [1001.0 * 104.0, 1000.0 * 24.0, 200.0 * 56.0],
            "{flags:?}"
        );
    }
}

#[test]
fn a_diff_starts_with_the_holder_that_grew() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let mut running = Running::of(&scratch, "lose");
    running.snapshot(&scratch, "before.data").ok();
    running.grow();
    running.snapshot(&scratch, "after.data").ok();
    let files = ["before.data", "after.data"].map(|name| scratch.word(name));
    let table = trace(&format!("diff {}", files.join(" "))).ok().out;
    let mut rows = table.lines().skip_while(|line| !line.starts_with("self"));
    let first = rows.nth(1).unwrap();
    assert!(
        first.ends_with("sessions") && first.contains("+976.56 KiB"),
        "{table}"
    );
}

#[test]
fn the_first_screen_claims_only_what_a_snapshot_shows_and_the_file_has_no_contents() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let running = Running::of(&scratch, "fragments");
    let advice = format!("trace record --heap --pid {}", running.pid);
    running.snapshot(&scratch, "perf.data").ok().says(&advice);
    let found = overview(&scratch);
    let topics = found["topics"].as_array().unwrap().iter();
    assert_eq!(
        json!(Vec::from_iter(topics.map(|it| &it["kind"]))),
        json!(["holders", "leaks", "live", "pinned"])
    );
    assert!(found["pause_ns"].as_u64() > Some(0));
    let account = &found["resident"]["at_peak"];
    let bytes = |part: &str| account[part].as_u64().unwrap();
    assert!(
        bytes("pinned_bytes") + bytes("returnable_bytes") > 27 * MIB,
        "{account}"
    );
    assert!(
        bytes("unexplained_bytes") + bytes("undivided_bytes") < MIB / 4,
        "{account}"
    );
    let file = scratch.word("perf.data");
    let pinned = trace(&format!("flame --weight pinned {file}"));
    assert!(pinned.through("200-byte block") > 26.0 * MIB as f64);
    trace(&format!("top --weight peak {file}")).says("live at one moment");
    trace(&format!("top --since +1s {file}")).fails(2, "no times");
    trace(&format!("memory --leaks --fail-above 0 {file}")).ok();

    let contents = scratch.read("perf.data");
    assert!(!contents.windows(8).any(|bytes| bytes == b"a secret"));
    let mode = scratch
        .path("perf.data")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn memory_that_cannot_be_walked_is_a_gap_and_passes_no_budget() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    for allocator in allocators() {
        let mut program = Command::new(scratch.path("program"));
        let running = Running::start(program.arg("own").env("LD_PRELOAD", &allocator));
        let known = ["jemalloc", "tcmalloc", "mimalloc"]
            .into_iter()
            .find(|it| allocator.contains(it));
        let said = running
            .snapshot(&scratch, "perf.data")
            .ok()
            .says(known.unwrap_or("maps memory"));
        assert!(!said.err.contains("Leaked"), "{}", said.err);
        let mapped = &overview(&scratch)["resident"]["at_peak"]["mapped_bytes"];
        assert!(mapped.as_u64() > Some(16 * MIB), "{allocator}: {mapped}");
        let file = scratch.word("perf.data");
        trace(&format!("memory --leaks --fail-above 1MiB {file}")).fails(4, "could not tell");
    }
}

#[test]
fn a_corrupt_heap_is_reported_and_the_rest_of_it_is_walked() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let running = Running::of(&scratch, "overflow");
    running
        .snapshot(&scratch, "perf.data")
        .ok()
        .says("is corrupt");
    assert_eq!(total(&scratch, "", "leaked_bytes"), 0);
    assert!(total(&scratch, "", "live_bytes") > 995_000);
}

#[test]
fn a_stopped_process_stays_so_and_a_running_one_outlives_a_killed_snapshot() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&[]);
    let mut running = Running::of(&scratch, "threads");
    running.signal(libc::SIGSTOP);
    wait_until("the stop", || running.state() == 'T');
    running.snapshot(&scratch, "perf.data").ok();
    running.assert_is_in(&scratch.word("perf.data"));
    wait_until("the stop again", || running.state() != 'R');
    assert_eq!(running.state(), 'T');
    running.signal(libc::SIGCONT);
    running.grow();

    let line = format!(
        "snapshot --pid {} -o {}",
        running.pid,
        scratch.word("perf.data")
    );
    let mut snapshot = crate::support::command(&line)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while running.state() != 't' && snapshot.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    snapshot.kill().unwrap();
    snapshot.wait().unwrap();
    running.grow();
    // The file is the earlier one, or a whole new one.
    running.assert_is_in(&scratch.word("perf.data"));
}

#[test]
fn a_process_in_a_container_is_read_through_its_own_root() {
    if !may_attach() || !may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    build_as(&scratch, "built", "cc", "running.c", &["-fno-builtin"]);
    std::fs::create_dir(scratch.path("inside")).unwrap();
    let script =
        "mount -t tmpfs none inside && cp built inside/program && exec inside/program threads lose";
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
        "sh",
        "-c",
        script,
    ]);
    let mut running = Running::start(unshare.current_dir(scratch.path("")));
    let children = format!("/proc/{0}/task/{0}/children", running.pid);
    running.pid = std::fs::read_to_string(children)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    running.snapshot(&scratch, "perf.data").ok();
    running.assert_is_in(&scratch.word("perf.data"));
}

#[test]
fn an_ordinary_user_reads_their_own_process_and_is_told_why_not_anothers() {
    if !may_attach() || !has_root() || !has("setpriv") {
        return;
    }
    let scratch = running_program(&[]);
    std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    let copied = Command::new("cp")
        .arg(TRACE)
        .arg(scratch.path("trace"))
        .status();
    assert!(copied.unwrap().success());
    let as_nobody = |line: &str| {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        command.args(line.split(' ')).current_dir(scratch.path(""));
        command
    };
    let snapshot = |running: &Running| {
        let line = format!(
            "./trace snapshot --no-cache --pid {} -o perf.data",
            running.pid
        );
        Run::from(as_nobody(&line).output().unwrap())
    };
    let own = Running::start(&mut as_nobody("./program churn lose"));
    snapshot(&own).ok();
    snapshot(&Running::of(&scratch, "")).fails(1, "no permission to read the memory of program");
    own.assert_is_in(&scratch.word("perf.data"));
}
