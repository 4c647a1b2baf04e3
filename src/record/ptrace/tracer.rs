//! Stops threads with ptrace, each for one sample, in such a way that neither side can be left
//! waiting for the other.
//!
//! A thread is seized, read and detached at once, so its signals reach it as usual. No stop signal
//! is ever sent, so if we die, the kernel resumes whatever we held. These things can go wrong in
//! between:
//!
//! - A seized thread that is killed stays a zombie until we reap it, and its process can neither
//!   exit nor `exec` until then. So a thread is forgotten only once it is detached or reaped.
//! - Seizing waits for an `exec` in the same process, which may itself be waiting for us to reap.
//!   So a second thread of ours reaps too.
//! - A seized thread that calls `exec` takes the id of its process, and must be detached under
//!   that.
//! - The recorder is stopped. A [`StopGuard`] keeps both of our threads running.
//! - A running thread is in a call such as `epoll_wait` or `write` when it stops. `repair` makes up
//!   for that.

use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, gettid};

use super::guard::StopGuard;
#[cfg(target_arch = "x86_64")]
use super::repair::finish_call;
use super::transfer::Transfer;
use crate::record::linux::procfs::TaskStat;
use crate::record::linux::registers::UserRegisters;
use crate::record::linux::{procfs, registers};
use crate::record::records::TaskId;

const REAPING_INTERVAL: Duration = Duration::from_millis(10);

/// A thread that has been asked to stop.
struct SeizedThread {
    task: TaskId,
    since: Instant,
    /// What is left of a call that its stop has cut short.
    transfer: Option<Transfer>,
}

impl SeizedThread {
    fn state(&self) -> WaitState {
        // Without the second flag, our command would be taken for a thread that this one still
        // traces.
        wait_state(self.task.tid, libc::WNOWAIT | libc::__WNOTHREAD)
    }
}

/// Stops threads and detaches from them again. [`trace`] provides one.
pub struct Tracer<'a> {
    held: Vec<SeizedThread>,
    reaper: &'a Reaper,
    guard: Option<u32>,
}

/// A thread that has stopped.
pub struct StoppedThread {
    pub task: TaskId,
    pub registers: UserRegisters,
    /// The number of the system call that it is on its way out of, if any.
    pub call: Option<libc::c_long>,
}

/// What the tracing thread shares with the thread that reaps seized threads that have died.
struct Reaper {
    seized: Mutex<BTreeSet<u32>>,
    /// The command that we started. Its exit status is left for whoever waits for it.
    command: Option<u32>,
}

/// Runs `work` with a tracer, and then detaches from every thread. `command` is the pid of a child
/// that must not be reaped here.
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
    // Tracing and reaping each get a new thread, so that the main thread is not guarded and still
    // obeys SIGSTOP.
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
            tracer.detach_all();
            result
        });
        scope.spawn(move || {
            announce_reaper.send(gettid()).ok();
            while finished.recv_timeout(REAPING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // With the lock held, none of these can be let go and seized again, to stop just as
                // it is reaped.
                for &tid in reaper.seized().iter() {
                    if wait_state(tid, libc::WNOWAIT) == WaitState::Dead {
                        reaper.reap(tid);
                    }
                }
            }
        });
        let guard = StopGuard::over(&Vec::from_iter(announced.iter().take(2)));
        start.send(guard.as_ref().map(StopGuard::pid)).ok();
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
            wait_state(tid, 0);
        }
    }
}

/// What has become of a thread that was asked to stop.
#[derive(PartialEq, Eq)]
pub enum WaitState {
    Running,
    /// With the signal that it was about to get, if that is what stopped it.
    Stopped(i32),
    Dead,
    /// We trace no thread of that id.
    Gone,
}

/// Asks `waitid` for the state of a seized thread, without blocking. Without `WNOWAIT` among
/// `flags`, a dead thread is reaped.
pub fn wait_state(tid: u32, flags: i32) -> WaitState {
    let flags = flags | libc::WEXITED | libc::WNOHANG | libc::__WALL;
    // SAFETY: a `siginfo_t` may be all zeros, `waitid` only writes to it, and it always fills in
    // the fields read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(libc::P_PID, tid, &raw mut info, flags) != 0 {
            return WaitState::Gone;
        }
        match info.si_code {
            _ if info.si_pid() == 0 => WaitState::Running,
            // Above the signal is the kind of ptrace event, of which a plain signal has none.
            libc::CLD_TRAPPED => WaitState::Stopped(if info.si_status() >> 8 == 0 {
                info.si_status()
            } else {
                0
            }),
            _ => WaitState::Dead,
        }
    }
}

fn thread(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

fn is_stopped_in_exec(tid: u32) -> bool {
    let info = ptrace::getsiginfo(thread(tid));
    info.is_ok_and(|info| info.si_code >> 8 == libc::PTRACE_EVENT_EXEC)
}

/// False for a thread that has ended, and for one of io_uring's, which never leaves the kernel.
fn runs_program_code(task: TaskId) -> bool {
    TaskStat::of(task).is_some_and(|status| !status.has_ended() && !status.name.starts_with("iou-"))
}

#[cfg(not(target_arch = "x86_64"))]
fn finish_call(_: TaskId, _: &mut Option<Transfer>) -> bool {
    true
}

impl Tracer<'_> {
    /// The pid of the [`StopGuard`], which is a child of ours but no part of the program.
    pub fn guard(&self) -> Option<u32> {
        self.guard
    }

    /// Whether `task` has been asked to stop, and has not been detached yet.
    pub fn holds(&self, task: TaskId) -> bool {
        self.held.iter().any(|held| held.task == task)
    }

    /// Whether any thread that has been asked to stop still runs.
    pub fn awaits_stop(&self) -> bool {
        self.held
            .iter()
            .any(|held| held.state() == WaitState::Running)
    }

    /// The threads that have stopped. They stay so until they are [collected](Self::collect).
    pub fn stopped(&self) -> impl Iterator<Item = TaskId> {
        let is_stopped = |held: &&SeizedThread| matches!(held.state(), WaitState::Stopped(_));
        self.held.iter().filter(is_stopped).map(|held| held.task)
    }

    /// Throws away the signals that the stopped threads would get as soon as they went on. None of
    /// them runs any code meanwhile.
    pub fn discard_signals(&mut self) {
        const MAX_STEPS: u32 = 1000;
        for held in &self.held {
            let thread = thread(held.task.tid);
            for _ in 0..MAX_STEPS {
                // A thread takes a signal by stopping for it. Going on without that signal, it
                // finds the interrupt before it leaves the kernel.
                let step = match held.state() {
                    WaitState::Stopped(0) if !procfs::has_signal_to_take(held.task) => break,
                    WaitState::Stopped(0) => ptrace::cont(thread, None),
                    WaitState::Stopped(_) => {
                        ptrace::interrupt(thread).and_then(|()| ptrace::cont(thread, None))
                    }
                    WaitState::Running => {
                        std::thread::sleep(Duration::from_micros(50));
                        continue;
                    }
                    WaitState::Dead | WaitState::Gone => break,
                };
                if step.is_err() {
                    break;
                }
            }
        }
    }

    /// How long to wait before the next [`collect`](Self::collect), or `None` if no thread is yet
    /// to stop. The delay grows, since a thread in an uninterruptible sleep may take any time.
    pub fn poll_delay(&self) -> Option<Duration> {
        let youngest = self.held.iter().map(|held| held.since).max()?;
        Some((youngest.elapsed() / 8).max(Duration::from_micros(50)))
    }

    /// Sleeps for `longest`, or until a transfer can go on.
    pub fn sleep(&self, longest: Duration) {
        let transfers = self.held.iter().filter_map(|held| held.transfer.as_ref());
        nix::poll::ppoll(
            &mut transfers.map(Transfer::readiness).collect::<Vec<_>>(),
            Some(longest.into()),
            None,
        )
        .ok();
    }

    pub fn ask_to_stop(&mut self, task: TaskId) -> nix::Result<()> {
        ptrace::seize(thread(task.tid), ptrace::Options::empty())?;
        // If this fails the thread has died or changed its id, which `collect` finds out.
        ptrace::interrupt(thread(task.tid)).ok();
        self.hold(task);
        Ok(())
    }

    /// Asks every thread of process `pid` to stop, and waits up to `timeout` for that. Fails with a
    /// thread that may not be traced.
    pub fn stop_process(&mut self, pid: u32, timeout: Duration) -> Result<(), TaskId> {
        let deadline = Instant::now() + timeout;
        // A thread can start another until it has stopped, so they are listed until none is new.
        let mut has_new = true;
        while std::mem::take(&mut has_new) {
            for task in procfs::threads(pid) {
                if self.holds(task) {
                    continue;
                }
                match self.ask_to_stop(task) {
                    Ok(()) => has_new = true,
                    Err(_) if runs_program_code(task) => return Err(task),
                    Err(_) => {}
                }
            }
            while self.awaits_stop() && Instant::now() < deadline {
                std::thread::sleep(self.poll_delay().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Seizes process `pid`, which has one thread, has `release` let it go on to an `exec`, and
    /// stops it at the first instruction of its new program. Returns false if it may not be traced,
    /// or has ended.
    pub fn hold_after_exec(&mut self, pid: u32, release: impl FnOnce()) -> bool {
        if ptrace::seize(thread(pid), ptrace::Options::PTRACE_O_TRACEEXEC).is_err() {
            return false;
        }
        self.hold(TaskId::main(pid));
        release();
        let mut has_started = false;
        loop {
            let resumed = match wait_state(pid, libc::WNOWAIT) {
                WaitState::Running => {
                    std::thread::sleep(self.poll_delay().unwrap_or_default());
                    continue;
                }
                WaitState::Dead | WaitState::Gone => return false,
                // It is still inside the call, whose result would be written over ours.
                WaitState::Stopped(0) if is_stopped_in_exec(pid) => {
                    has_started = true;
                    ptrace::interrupt(thread(pid)).and_then(|()| ptrace::cont(thread(pid), None))
                }
                WaitState::Stopped(0) if has_started => return true,
                WaitState::Stopped(signal) => {
                    ptrace::cont(thread(pid), Signal::try_from(signal).ok())
                }
            };
            if resumed.is_err() {
                return false;
            }
        }
    }

    /// Repairs the calls of the threads that have stopped now, and not only as they are let go.
    pub fn repair_calls(&mut self) {
        for held in &mut self.held {
            if held.state() == WaitState::Stopped(0) {
                finish_call(held.task, &mut held.transfer);
            }
        }
    }

    /// Gives the threads that are yet to stop a moment to do so, since one of them may have a call
    /// to repair.
    pub fn detach_all(&mut self) {
        const MAX_WAIT: Duration = Duration::from_millis(200);
        let started = Instant::now();
        while let Some(sleep) = self.poll_delay().filter(|_| started.elapsed() < MAX_WAIT) {
            self.sleep(sleep.min(MAX_WAIT));
            self.collect(drop);
        }
    }

    fn hold(&mut self, task: TaskId) {
        self.reaper.seized().insert(task.tid);
        self.held.retain(|held| held.task != task);
        self.held.push(SeizedThread {
            task,
            since: Instant::now(),
            transfer: None,
        });
    }

    /// Calls `on_stop` with each thread that has stopped, and then detaches from it.
    pub fn collect(&mut self, mut on_stop: impl FnMut(StoppedThread)) {
        let mut renamed = Vec::new();
        let reaper = self.reaper;
        self.held.retain_mut(|held| {
            let task = held.task;
            let done_before = held.transfer.as_ref().map(|transfer| transfer.done);
            let is_done = match held.state() {
                WaitState::Running => false,
                WaitState::Stopped(0) if !finish_call(task, &mut held.transfer) => {
                    if held.transfer.as_ref().map(|transfer| transfer.done) != done_before {
                        held.since = Instant::now();
                    }
                    false
                }
                WaitState::Stopped(signal) => {
                    if let Ok((registers, call)) = registers::read(thread(task.tid)) {
                        on_stop(StoppedThread {
                            task,
                            registers,
                            call,
                        });
                    }
                    // SAFETY: this request reads no memory: its last argument is the signal to
                    // deliver.
                    unsafe {
                        libc::ptrace(libc::PTRACE_DETACH, task.tid, 0usize, signal as usize) == 0
                    }
                }
                WaitState::Dead => {
                    reaper.reap(task.tid);
                    true
                }
                WaitState::Gone => {
                    renamed.push(TaskId::main(task.pid));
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
