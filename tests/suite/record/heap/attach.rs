//! `--heap --pid`: hooks in a process that is running already.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdout, Command, Stdio};

use super::super::live::{LiveRecording, Started, wait_until};
use super::super::machine::{PTRACE, may_attach, may_unshare, samplers};
use super::super::{folded, not_seen};
use super::{allocators, build, build_as, record, recorder_with};
use crate::support::{Run, Scratch, has, trace};

/// A run of `attached.c`.
struct Server {
    process: Started,
    answers: BufReader<ChildStdout>,
    pid: u32,
}

impl Server {
    fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut server = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            pid: child.id(),
            process: Started(child),
        };
        server.ask('?');
        server
    }

    fn built(scratch: &Scratch, compiler: &str, flags: &[&str]) -> Command {
        build(scratch, compiler, "attached.c", flags);
        Command::new(scratch.path("program"))
    }

    fn tell(&mut self, order: char) {
        write!(self.process.0.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    #[track_caller]
    fn ask(&mut self, order: char) -> String {
        self.tell(order);
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "{}", self.process.end("the server"));
        answer
    }

    fn attach<'a>(&self, scratch: &'a Scratch, flags: &str) -> LiveRecording<'a> {
        let recorder = recorder_with(scratch, &format!("{flags} --pid {}", self.pid), "");
        LiveRecording::start(scratch, recorder).wait_for_message("hooked")
    }

    /// Records it while it grows and loses memory.
    fn record_growth(&mut self, scratch: &Scratch, flags: &str) -> Run {
        let recording = self.attach(scratch, flags);
        self.ask('g');
        self.ask('l');
        let run = recording.detach().ok();
        let allocations = folded(scratch, "--weight allocations");
        let counts = ["main;grow", "main;lose"].map(|stack| allocations.through(stack));
        assert_eq!(counts, [100.0, 10.0], "{flags}: {}", run.err);
        run
    }

    fn count_in_proc(&self, name: &str) -> usize {
        let path = format!("/proc/{}/{name}", self.pid);
        match std::fs::read_to_string(&path) {
            Ok(text) => text.lines().count(),
            Err(_) => std::fs::read_dir(path).unwrap().count(),
        }
    }
}

#[test]
fn new_blocks_have_stacks_and_the_old_ones_that_hold_them_join_the_scan() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    let code = server.ask('c');
    for (round, sampler) in (1..).zip(samplers()) {
        server
            .record_growth(&scratch, &format!("--heap {sampler}"))
            .says("hooked glibc in program");
        assert_eq!(not_seen(&scratch), [""; 0], "{sampler}");
        let leaked = folded(&scratch, "--weight leaked");
        // The last block's address may be left on the stack.
        assert!(
            (4500.0..=5000.0).contains(&leaked.through("lose")),
            "{sampler}"
        );
        assert_eq!(leaked.through("grow"), 0.0, "{sampler}");
        let held = folded(&scratch, "--weight retained").through("oldest");
        assert_eq!(held, (101 + 100 * round) as f64 * 1000.0, "{sampler}");
        assert_eq!(server.ask('c'), code);
    }
}

#[test]
fn every_allocator_and_way_of_linking_is_hooked() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let try_with = |command| {
        let mut server = Server::start(command);
        server.record_growth(&scratch, "--heap");
        assert!(folded(&scratch, "--weight live").through("churn") <= 5000.0);
        server.ask('?');
    };
    for allocator in allocators().split_off(1) {
        let mut command = Server::built(&scratch, "cc", &[]);
        command.env("LD_PRELOAD", allocator);
        try_with(command);
    }
    try_with(Server::built(&scratch, "cc", &["-static"]));
    if has("musl-gcc") {
        try_with(Server::built(&scratch, "musl-gcc", &[]));
        try_with(Server::built(&scratch, "musl-gcc", &["-static"]));
    }
    for flags in super::linked::archives() {
        try_with(Server::built(&scratch, "cc", &flags));
    }
}

#[test]
fn the_process_runs_on_whichever_step_the_recorder_is_killed_at() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    build_as(&scratch, "dying.so", "cc", "dying.c", &["-shared", "-fPIC"]);
    let killer = scratch.path("dying.so").display().to_string();
    let (code, descriptors) = (server.ask('c'), server.count_in_proc("fd"));
    let flags = format!(
        "--heap-sample 64KiB --sampler ptrace -d 1ms --pid {}",
        server.pid
    );
    // The library is loaded in the first pass, and is there already in the second.
    for pass in ["loading", "reusing"] {
        let survived = (1..).find(|step| {
            let mut recorder = recorder_with(&scratch, &flags, &killer);
            let run = recorder.env("DIE_AT", step.to_string()).output().unwrap();
            server.ask('?');
            assert_eq!(server.count_in_proc("fd"), descriptors, "{pass}: {step}");
            run.status.signal().is_none() && Run::from(run).ok().status.is_some()
        });
        assert!(survived > Some(50), "{pass}: {survived:?}");
        assert_eq!(server.ask('c'), code, "{pass}");
    }
    let mappings = server.count_in_proc("maps");
    server.record_growth(&scratch, "--heap");
    assert!(server.count_in_proc("maps") <= mappings);
}

#[test]
fn forks_from_before_and_from_during_the_recording_are_recorded_and_unhooked() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    for sampler in samplers() {
        let mut server = Server::start(Server::built(&scratch, "cc", &[]));
        let before = server.ask('f');
        let recording = server.attach(&scratch, &format!("--heap {sampler}"));
        let during = server.ask('f');
        recording
            .detach()
            .says(&format!("program ({})", before.trim()));
        let allocations = folded(
            &scratch,
            &format!("--weight allocations --pid {}", during.trim()),
        );
        assert_eq!(allocations.through("in_fork"), 7.0, "{sampler}");
        // The earlier fork has made no call since it was hooked.
        let held = folded(&scratch, "--weight reachable -g process");
        for fork in [&before, &during] {
            let name = format!("program ({});", fork.trim());
            assert!(held.through(&name) >= 300.0, "{sampler}: {}", held.out);
        }
        for fork in [before, during] {
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", fork.trim())).unwrap();
            assert!(
                maps.contains("libtrace-heap") && !maps.contains("heap-ring"),
                "{maps}"
            );
        }
    }
}

#[test]
fn a_fork_from_before_the_ring_is_first_read_has_its_parents_names() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    server.ask('q');
    // A full pipe holds the recorder up as it says that the hooks are in.
    let (mut messages, mut full) = std::io::pipe().unwrap();
    // SAFETY: the call takes no pointer.
    let room = unsafe { libc::fcntl(full.as_raw_fd(), libc::F_GETPIPE_SZ) };
    full.write_all(&vec![b' '; room as usize]).unwrap();
    let flags = format!("--heap {PTRACE} --pid {}", server.pid);
    let mut recorder = Started(
        recorder_with(&scratch, &flags, "")
            .stderr(full)
            .spawn()
            .unwrap(),
    );
    wait_until("the notice", || {
        let call = std::fs::read_to_string(format!("/proc/{}/syscall", recorder.0.id()));
        call.unwrap().starts_with("1 0x2 ")
    });
    server.ask('g');
    server.ask('f');
    recorder.signal("TERM");
    let mut printed = String::new();
    messages.read_to_string(&mut printed).unwrap();
    assert!(recorder.end("the recorder").success(), "{printed}");
    let allocations = folded(&scratch, "--weight allocations");
    let counts = ["main;grow", "main;in_fork"].map(|stack| allocations.through(stack));
    assert_eq!(counts, [100.0, 7.0], "{}", printed.trim());
}

#[test]
fn a_server_does_not_wait_for_a_scan_of_a_fork_that_ends() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    let recording = server.attach(&scratch, "--heap");
    server.ask('e');
    recording.detach().ok().says("would have had to wait");
    assert_eq!(
        folded(&scratch, "--weight allocations").through("in_fork"),
        7.0
    );
}

#[test]
fn a_fork_that_runs_a_brief_program_is_not_said_to_have_been_killed() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    for sampler in samplers() {
        let recording = server.attach(&scratch, &format!("--heap {sampler}"));
        // Polling sees few of these while they run.
        (0..20).for_each(|_| drop(server.ask('t')));
        let run = recording.detach().ok();
        let said = Vec::from_iter(run.err.split_whitespace()).join(" ");
        assert!(said.contains("`exec`"), "{sampler}: {said}");
        assert!(!said.contains("a signal kills it"), "{sampler}: {said}");
    }
}

#[test]
fn a_snapshot_leaves_shared_the_pages_that_a_fork_shares() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    (0..40).for_each(|_| drop(server.ask('g')));
    let fork = server.ask('f');
    let (fork, file) = (fork.trim(), scratch.word("perf.data"));
    trace(&format!("snapshot --pid {fork} -o {file}")).ok();
    let sizes = std::fs::read_to_string(format!("/proc/{fork}/smaps_rollup")).unwrap();
    let shared = sizes
        .lines()
        .find_map(|line| line.strip_prefix("Shared_Dirty:"));
    let kibibytes: u64 = shared
        .unwrap()
        .trim_matches([' ', 'k', 'B'])
        .parse()
        .unwrap();
    assert!(kibibytes > 3500, "{sizes}");
}

#[test]
fn a_process_that_exits_meanwhile_is_scanned_and_keeps_its_status() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    let recording = server.attach(&scratch, "--heap");
    server.ask('l');
    server.tell('x');
    recording.close_input().ok();
    assert!(server.process.end("the server").success());
    assert_eq!(not_seen(&scratch), [""; 0]);
    assert!(folded(&scratch, "--weight leaked").through("lose") >= 4500.0);
}

#[test]
fn there_is_room_for_hooks_beside_a_heap_of_gigabytes() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    server.ask('m');
    server.record_growth(&scratch, "--heap --no-scan");
    let mappings = server.count_in_proc("maps");
    server.record_growth(&scratch, "--heap --no-scan");
    assert_eq!(server.count_in_proc("maps"), mappings);
}

#[test]
fn a_second_mapping_of_some_code_is_not_taken_for_a_loaded_binary() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    server.ask('r');
    server.record_growth(&scratch, "--heap");
}

#[test]
fn a_blocked_write_is_not_cut_short() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    server.ask('b');
    wait_until("the write", || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid)).unwrap();
        let mut calls =
            threads.flat_map(|task| std::fs::read_to_string(task?.path().join("syscall")));
        calls.any(|call| call.starts_with("1 ") && call.contains(" 0x100000 "))
    });
    let (pid, file) = (server.pid, scratch.word("perf.data"));
    record(&scratch, &format!("--heap --pid {pid}")).fails(1, "could cut short");
    trace(&format!("snapshot --pid {pid} -o {file}")).fails(1, "could cut short");
    server.ask('?');
}

#[test]
fn a_stopped_process_stays_stopped() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    let stat = format!("/proc/{}/stat", server.pid);
    let is_stopped = || std::fs::read_to_string(&stat).unwrap().contains(") T ");
    server.process.signal("STOP");
    wait_until("the stop", is_stopped);
    record(&scratch, &format!("--heap -d 10ms --pid {}", server.pid)).says("hooked");
    wait_until("the stop again", is_stopped);
    server.process.signal("CONT");
    server.ask('?');
}

#[test]
fn a_process_in_a_container_needs_no_path_to_the_recorders_files() {
    if !may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch, "cc", "attached.c", &["-static"]);
    let mut command = Command::new("unshare");
    command.args(["--pid", "--mount", "--net", "--kill-child", "--root"]);
    command.arg(scratch.path("")).arg("/program");
    let mut server = Server::start(command);
    let children = format!("/proc/{0}/task/{0}/children", server.pid);
    server.pid = std::fs::read_to_string(children)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    server.record_growth(&scratch, "--heap");
}

#[test]
fn what_cannot_be_made_safe_is_refused_and_left_as_it_is() {
    if !may_attach() {
        return;
    }
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let mut server = Server::start(Server::built(&scratch, "cc", &[]));
    let flags = format!("--heap -d 10ms --pid {}", server.pid);
    let first = server.attach(&other, "--heap");
    record(&scratch, &flags).fails(1, "another `trace record` has hooked it");
    server.ask('g');
    first.detach().ok();
    assert_eq!(
        folded(&other, "--weight allocations").through("grow"),
        100.0
    );

    let mut server = Server::start(Command::new(scratch.path("program")));
    server.ask('s');
    let mappings = server.count_in_proc("maps");
    record(&scratch, &format!("--heap --pid {}", server.pid))
        .fails(1, "seccomp filter")
        .says("trace snapshot --pid");
    assert_eq!(server.count_in_proc("maps"), mappings);
    assert!(!scratch.path("perf.data").exists());
}
