//! Stops threads with ptrace, each for one look, in such a way that neither side can be left waiting for the other.
//!
//! A thread is seized, looked at and let go at once, so its signals reach it as usual. No stop signal is ever sent, so if
//! we die, the kernel resumes whatever we held. These things can go wrong in between:
//!
//! - A seized thread that is killed stays a zombie until we reap it, and its process can neither exit nor `exec` until
//!   then. So a thread is forgotten only once it is let go or reaped.
//! - Seizing waits for an `exec` in the same process, which may itself be waiting for us to reap. So a second thread of
//!   ours reaps too.
//! - A seized thread that calls `exec` takes the id of its process, and must be let go under that.
//! - The recorder is stopped. A [`Guard`] keeps both of our threads running.
//! - A running thread is in a call such as `epoll_wait` or `write` when it stops. `repair` makes up for that.

use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::{Pid, gettid};

use super::guard::Guard;
#[cfg(target_arch = "x86_64")]
use super::repair::finish_call;
use super::transfer::Transfer;
use crate::record::linux::registers;
use crate::record::linux::registers::Registers;
use crate::record::records::Task;

const REAPING_INTERVAL: Duration = Duration::from_millis(10);

/// A thread that has been asked to stop.
struct Held {
    task: Task,
    since: Instant,
    /// What is left of a call that its stop has cut short.
    transfer: Option<Transfer>,
}

pub struct Tracer<'a> {
    held: Vec<Held>,
    reaper: &'a Reaper,
    guard: Option<u32>,
}

/// A thread that has stopped.
pub struct Stop {
    pub task: Task,
    pub registers: Registers,
    /// Whether it is on its way out of a system call.
    pub is_in_call: bool,
}

struct Reaper {
    seized: Mutex<BTreeSet<u32>>,
    /// The command that we started. Its exit status is left for whoever waits for it.
    command: Option<u32>,
}

/// Runs `work` with a tracer, and then lets go of everything.
pub fn trace<T: Send>(command: Option<u32>, work: impl FnOnce(&mut Tracer<'_>) -> T + Send) -> T {
    let reaper = Reaper {
        seized: Mutex::default(),
        command,
    };
    let reaper = &reaper;
    let (working, finished) = channel::<()>();
    let (announce, announced) = channel();
    let (start, started) = channel();
    let announce_reaper = announce.clone();
    // Both are threads of their own, so that the main one still obeys a stop.
    std::thread::scope(|scope| {
        // The kernel lets go of whatever a thread is still tracing when that thread ends.
        let thread = scope.spawn(move || {
            let _working = working;
            announce.send(gettid()).ok();
            let mut tracer = Tracer {
                held: Vec::new(),
                reaper,
                guard: started.recv().ok().flatten(),
            };
            let result = work(&mut tracer);
            tracer.let_go();
            result
        });
        scope.spawn(move || {
            announce_reaper.send(gettid()).ok();
            while finished.recv_timeout(REAPING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // With the lock held, none of these can be let go and seized again, to stop just as it is reaped.
                for &tid in reaper.seized().iter() {
                    if progress(tid, libc::WNOWAIT) == Progress::Dead {
                        reaper.reap(tid);
                    }
                }
            }
        });
        let guard = Guard::over(&Vec::from_iter(announced.iter().take(2)));
        start.send(guard.as_ref().map(Guard::pid)).ok();
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Reaper {
    fn seized(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.seized.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reap(&self, tid: u32) {
        if Some(tid) != self.command {
            progress(tid, 0);
        }
    }
}

/// What has become of a thread that was asked to stop.
#[derive(PartialEq, Eq)]
enum Progress {
    Running,
    /// With the signal that it was about to get, if that is what stopped it.
    Stopped(i32),
    Dead,
    /// We trace no thread of that id.
    Gone,
}

fn progress(tid: u32, flags: i32) -> Progress {
    let flags = flags | libc::WEXITED | libc::WNOHANG | libc::__WALL;
    // SAFETY: a `siginfo_t` may be all zeros, `waitid` only writes to it, and it always fills in the fields read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(libc::P_PID, tid, &raw mut info, flags) != 0 {
            return Progress::Gone;
        }
        match info.si_code {
            _ if info.si_pid() == 0 => Progress::Running,
            // Above the signal is the kind of ptrace event, of which a plain signal has none.
            libc::CLD_TRAPPED => Progress::Stopped(if info.si_status() >> 8 == 0 {
                info.si_status()
            } else {
                0
            }),
            _ => Progress::Dead,
        }
    }
}

fn thread(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

#[cfg(not(target_arch = "x86_64"))]
fn finish_call(_: Task, _: &mut Option<Transfer>) -> bool {
    true
}

impl Tracer<'_> {
    /// The pid of the [`Guard`], which is a child of ours but no part of the program.
    pub fn guard(&self) -> Option<u32> {
        self.guard
    }

    pub fn holds(&self, task: Task) -> bool {
        self.held.iter().any(|held| held.task == task)
    }

    /// How long to leave it before the next [`collect`](Self::collect), if any thread is yet to stop. One in an
    /// uninterruptible sleep may take any time.
    pub fn patience(&self) -> Option<Duration> {
        let youngest = self.held.iter().map(|held| held.since).max()?;
        Some((youngest.elapsed() / 8).max(Duration::from_micros(50)))
    }

    /// Sleeps for `longest`, or until a transfer can go on.
    pub fn nap(&self, longest: Duration) {
        let transfers = self.held.iter().filter_map(|held| held.transfer.as_ref());
        nix::poll::ppoll(
            &mut transfers.map(Transfer::readiness).collect::<Vec<_>>(),
            Some(longest.into()),
            None,
        )
        .ok();
    }

    pub fn ask_to_stop(&mut self, task: Task) -> nix::Result<()> {
        ptrace::seize(thread(task.tid), ptrace::Options::empty())?;
        // If this fails the thread has died or changed its id, which `collect` finds out.
        ptrace::interrupt(thread(task.tid)).ok();
        self.hold(task);
        Ok(())
    }

    /// Gives the threads that are yet to stop a moment to do so, since one of them may have a call to repair.
    fn let_go(&mut self) {
        const LONGEST: Duration = Duration::from_millis(200);
        let started = Instant::now();
        while let Some(nap) = self.patience().filter(|_| started.elapsed() < LONGEST) {
            self.nap(nap.min(LONGEST));
            self.collect(drop);
        }
    }

    fn hold(&mut self, task: Task) {
        self.reaper.seized().insert(task.tid);
        self.held.retain(|held| held.task != task);
        self.held.push(Held {
            task,
            since: Instant::now(),
            transfer: None,
        });
    }

    /// Shows `look` each thread that has stopped, and lets go of it.
    pub fn collect(&mut self, mut look: impl FnMut(Stop)) {
        let mut renamed = Vec::new();
        let reaper = self.reaper;
        self.held.retain_mut(|held| {
            let task = held.task;
            let done_before = held.transfer.as_ref().map(|transfer| transfer.done);
            // Without the second flag, our command would be taken for a thread that this one still traces.
            let is_done = match progress(task.tid, libc::WNOWAIT | libc::__WNOTHREAD) {
                Progress::Running => false,
                Progress::Stopped(0) if !finish_call(task, &mut held.transfer) => {
                    if held.transfer.as_ref().map(|transfer| transfer.done) != done_before {
                        held.since = Instant::now();
                    }
                    false
                }
                Progress::Stopped(signal) => {
                    if let Ok((registers, is_in_call)) = registers::read(thread(task.tid)) {
                        look(Stop {
                            task,
                            registers,
                            is_in_call,
                        });
                    }
                    // SAFETY: this request reads no memory: its last argument is the signal to deliver.
                    unsafe {
                        libc::ptrace(libc::PTRACE_DETACH, task.tid, 0usize, signal as usize) == 0
                    }
                }
                Progress::Dead => {
                    reaper.reap(task.tid);
                    true
                }
                Progress::Gone => {
                    renamed.push(Task::main(task.pid));
                    true
                }
            };
            if is_done {
                reaper.seized().remove(&task.tid);
            }
            !is_done
        });
        for task in renamed {
            // This works only on a thread that we trace.
            if ptrace::interrupt(thread(task.tid)).is_ok() {
                self.hold(task);
            }
        }
    }
}
