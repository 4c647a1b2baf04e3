//! Recordings that go on until they hold what a test needs.
//!
//! How many samples a second of recording gives depends on how busy the machine is. So a test
//! starts a program that runs until it is told to stop, reads the recorder's unfinished file until
//! that has enough, and only then ends the recording and judges it.

use std::fs::File;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Run, Scratch, trace};

/// How long to wait before taking something for a hang. No passing test depends on it.
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

/// Polls `is_done` until it is true, and fails the test if that never happens.
#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG_TIMEOUT;
    loop {
        let start = Instant::now();
        if is_done() {
            return;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        // A slow check must leave some CPU time for the processes that it is waiting for.
        std::thread::sleep(start.elapsed().max(Duration::from_millis(10)));
    }
}

/// A process that is killed at the end of the test.
pub struct Started(pub Child);

impl Started {
    /// Sends it the signal called `name`, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -{name} {}", self.0.id())]);
        assert!(kill.status().unwrap().success());
    }

    /// Waits for it to end, but not for ever.
    #[track_caller]
    pub fn end(&mut self, what: &str) -> ExitStatus {
        wait_until(&format!("the end of {what}"), || {
            self.0.try_wait().unwrap().is_some()
        });
        self.0.wait().unwrap()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// A running `trace record` whose output is the `perf.data` of a scratch folder.
pub struct LiveRecording<'a> {
    scratch: &'a Scratch,
    recorder: Started,
    /// Holds what the recorder prints, in the files `out` and `err`.
    logs: Scratch,
}

impl<'a> LiveRecording<'a> {
    pub fn start(scratch: &'a Scratch, mut recorder: Command) -> Self {
        let logs = Scratch::new();
        recorder
            .stdin(Stdio::piped())
            .stdout(File::create(logs.path("out")).unwrap())
            .stderr(File::create(logs.path("err")).unwrap());
        Self {
            scratch,
            recorder: Started(recorder.spawn().unwrap()),
            logs,
        }
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&[self.logs.read("out"), self.logs.read("err")].concat()).into()
    }

    /// Waits until `is_done`, and fails at once if the recorder ends first.
    #[track_caller]
    fn wait(mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Self {
        wait_until(what, || {
            if let Some(status) = self.recorder.0.try_wait().unwrap() {
                panic!(
                    "the recorder ended ({status}) before {what}: {}",
                    self.printed()
                );
            }
            is_done(&self)
        });
        self
    }

    /// The name that the recording has until it is complete, once that file exists.
    pub fn unfinished_name(&self) -> Option<String> {
        let mut names = self.scratch.names().into_iter();
        names.find(|name| name.starts_with("perf.data.unfinished-"))
    }

    /// Waits until the recorder has printed `text`.
    #[track_caller]
    pub fn wait_for_message(self, text: &str) -> Self {
        self.wait(text, |live| live.printed().contains(text))
    }

    /// Waits until the unfinished file contains `bytes`.
    #[track_caller]
    pub fn wait_for_bytes(self, bytes: &[u8]) -> Self {
        self.wait(&bytes.escape_ascii().to_string(), |live| {
            live.unfinished_name().is_some_and(|name| {
                memchr::memmem::find(&live.scratch.read(&name), bytes).is_some()
            })
        })
    }

    /// Runs `trace COMMAND` on the unfinished file until its report `is_enough`.
    #[track_caller]
    pub fn wait_for_report(self, command: &str, mut is_enough: impl FnMut(Run) -> bool) -> Self {
        self.wait(&format!("enough in `trace {command}`"), |live| {
            live.unfinished_name().is_some_and(|name| {
                // The report fails while the file does not have its header yet.
                let report = trace(&format!("{command} {}", live.scratch.word(&name)));
                report.status == Some(0) && is_enough(report)
            })
        })
    }

    /// Waits for at least `count` samples.
    #[track_caller]
    pub fn wait_for_samples(self, count: f64) -> Self {
        self.wait_for_report("flame -x --weight samples", |stacks| {
            stacks.through("") >= count
        })
    }

    /// Waits for at least `count` samples whose stacks contain `text`.
    #[track_caller]
    pub fn wait_for_samples_in(self, text: &str, count: f64) -> Self {
        // Symbolizing is the slow part of a report, so it is put off until it may be worth it.
        self.wait_for_samples(count)
            .wait_for_report("flame --weight samples", |stacks| {
                stacks.through(text) >= count
            })
    }

    /// Waits until the recorder has read a resident size of at least `bytes`.
    #[track_caller]
    pub fn wait_for_resident_size(self, bytes: u64) -> Self {
        self.wait_for_report("memory -x --format json", |report| {
            report.json()["resident"]["bytes"].as_u64() >= Some(bytes)
        })
    }

    /// Gives the recorded command a line of input.
    pub fn send_line(mut self) -> Self {
        let input = self.recorder.0.stdin.as_mut().unwrap();
        std::io::Write::write_all(input, b"\n").unwrap();
        self
    }

    /// Asks for a snapshot, and waits until the recorder has taken `count` in all.
    #[track_caller]
    pub fn snapshot(self, count: usize) -> Self {
        self.signal("USR2").wait("a snapshot", |live| {
            let printed = live.printed();
            assert!(!printed.contains("could not take"), "{printed}");
            printed.matches("took a snapshot").count() >= count
        })
    }

    /// Runs `meanwhile` while the recorder is alive but does no work, as if it were waiting for a
    /// CPU or a disk. All its threads are stopped but the one that makes the heartbeat.
    pub fn hold_workers(self, meanwhile: impl FnOnce(Self) -> Self) -> Self {
        let ptrace = |request, tid: i32| {
            // SAFETY: none of these requests takes a pointer.
            unsafe { libc::ptrace(request, tid, 0usize, 0usize) == 0 }
        };
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.recorder.0.id())).unwrap();
        let held: Vec<i32> = tasks
            .map(|task| task.unwrap().path())
            .filter(|task| {
                std::fs::read(task.join("comm")).is_ok_and(|name| name != b"heartbeat\n")
            })
            .map(|task| task.file_name().unwrap().to_str().unwrap().parse().unwrap())
            // A thread may have ended since it was listed.
            .filter(|&tid| ptrace(libc::PTRACE_SEIZE, tid))
            .collect();
        assert!(!held.is_empty());
        for &tid in &held {
            ptrace(libc::PTRACE_INTERRUPT, tid);
            // SAFETY: the status is not asked for.
            unsafe { libc::waitpid(tid, std::ptr::null_mut(), libc::__WALL) };
        }
        let live = meanwhile(self);
        for tid in held {
            ptrace(libc::PTRACE_DETACH, tid);
        }
        live
    }

    /// Sends the recorder the signal called `name`.
    pub fn signal(self, name: &str) -> Self {
        self.recorder.signal(name);
        self
    }

    /// Closes the standard input of the recorded command, and waits for the recorder to end. The
    /// programs in `tests/programs` that are given `-` go on until then.
    #[track_caller]
    pub fn close_input(mut self) -> Run {
        drop(self.recorder.0.stdin.take());
        let status = self.recorder.end("the recorder");
        Run::from(Output {
            status,
            stdout: self.logs.read("out"),
            stderr: self.logs.read("err"),
        })
    }

    /// Ends the recording of a process that was attached to with `--pid`.
    #[track_caller]
    pub fn detach(self) -> Run {
        self.recorder.signal("TERM");
        self.close_input()
    }
}
