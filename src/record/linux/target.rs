//! The processes that are being recorded, and what ends a recording.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::cgroup::{self, MemoryCgroup};
use super::monitor::{Monitor, MonitorFeed};
use super::procfs::is_running;
use super::{clock, inherited, procfs};
use crate::diagnostics::{Error, Gap, ProcessName, RecordNotice, Result};
use crate::model::RecordedSubject;
use crate::record::heap::SnapshotRequests;
use crate::record::{DAEMON_GRACE_PERIOD, Notify};

/// What to record: a command to start, or running processes. Their descendants are recorded too.
#[derive(Debug, Clone)]
pub enum TargetSpec {
    Command(CommandSpec),
    Processes(Vec<u32>),
}

/// A command, and how to run it.
#[derive(Debug, Clone, Default)]
pub struct CommandSpec {
    /// A program and its arguments.
    pub words: Vec<OsString>,
    /// The variables that it gets on top of our own environment.
    pub environment: Vec<EnvVariable>,
    /// Whether it gets no input and its output is thrown away. Otherwise it has our standard
    /// streams.
    pub is_quiet: bool,
}

/// Pipes that make a command wait just before its `exec`. It writes its pid to `announce`, and goes
/// on once `released` has a byte or has come to its end.
pub struct StartGate {
    pub announce: PipeWriter,
    pub released: PipeReader,
    /// The other end of `released`. The command closes its copy, so that it goes on if we die.
    pub release: RawFd,
}

#[derive(Debug, Clone)]
pub struct EnvVariable {
    pub name: &'static str,
    pub value: OsString,
}

/// When a recording ends, unless it is interrupted.
#[derive(Debug, Clone, Copy)]
pub struct StopCondition {
    pub duration: Option<Duration>,
    /// Whether it goes on after its subject has ended, for as long as any descendant runs.
    pub follows_daemons: bool,
}

/// The signal that asked for the recording to end, if any has.
pub fn interruption() -> Option<Signal> {
    Signal::try_from(crate::platform::signals::interruption()?).ok()
}

impl CommandSpec {
    /// The file that will run, as a shell would find it.
    pub fn program(&self) -> Option<std::path::PathBuf> {
        let name = self.words.first()?;
        if name.as_encoded_bytes().contains(&b'/') {
            return Some(name.into());
        }
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
    }

    fn spawn(&self, gate: Option<StartGate>) -> Result<Child> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command.envs(
            self.environment
                .iter()
                .map(|variable| (variable.name, &variable.value)),
        );
        if self.is_quiet {
            command.stdin(Stdio::null()).stdout(Stdio::null());
        }
        if let Some(mut gate) = gate {
            // SAFETY: the closure only makes system calls, and nothing else in the child uses the
            // descriptor that it closes.
            unsafe {
                command.pre_exec(move || {
                    libc::close(gate.release);
                    if gate
                        .announce
                        .write_all(&std::process::id().to_ne_bytes())
                        .is_ok()
                    {
                        gate.released.read_exact(&mut [0]).ok();
                    }
                    Ok(())
                });
            }
        }
        inherited::restore_in_child(&mut command, self.is_quiet);
        // If whoever started us ignored this signal, the kernel would throw the command's exit
        // status away.
        // SAFETY: no handler is set.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.ok();
        command.spawn().map_err(|error| {
            Error::input(format!("cannot run {}", self.words[0].display()))
                .caused_by(error)
                .with_hint("check its path and its permissions")
        })
    }
}

/// Whether the pidfd `handle` has yet to report the end of its process.
fn is_quiet(handle: &OwnedFd) -> bool {
    let mut watched = [PollFd::new(handle.as_fd(), PollFlags::POLLIN)];
    poll(&mut watched, PollTimeout::ZERO) == Ok(0)
}

/// The running process that has this id, or a thread with this id.
pub fn process_with_id(id: u32) -> Result<u32> {
    let pid = procfs::process_of(id).unwrap_or(id);
    if !is_running(pid) {
        return Err(Error::input(format!(
            "no process {id} is running; `ps -e` lists those that are"
        )));
    }
    Ok(pid)
}

/// The running processes that are called `name`, of which there is at least one.
pub fn processes_named(name: &str) -> Result<Vec<u32>> {
    // Linux keeps the first 15 bytes of a name, even if they end inside a letter.
    let kept = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(15)]);
    let mut pids = procfs::processes_where(|status| status.name == kept);
    pids.retain(|&pid| pid != std::process::id() && is_running(pid));
    if pids.is_empty() {
        return Err(Error::input(format!(
            "no process called {name} is running; `ps -e` lists those that are"
        )));
    }
    Ok(pids)
}

impl TargetSpec {
    /// What a recording says of its subject.
    pub fn describe(&self) -> RecordedSubject {
        let mut subject = RecordedSubject {
            cpus: std::thread::available_parallelism().map_or(0, |count| count.get() as u32),
            is_root: nix::unistd::geteuid().is_root(),
            counts_runnable: procfs::has_scheduler_statistics(),
            ..RecordedSubject::default()
        };
        let member = match self {
            Self::Processes(pids) => pids[0],
            Self::Command(_) => std::process::id(),
        };
        let own_cgroup = MemoryCgroup::of(member, &cgroup::mounts());
        subject.memory_limit_bytes = own_cgroup.and_then(|one| one.limit());
        match self {
            Self::Processes(pids) => subject.pids.clone_from(pids),
            Self::Command(launch) => {
                let words = launch.words.iter();
                subject.command = words.map(|word| word.display().to_string()).collect();
            }
        }
        subject
    }

    /// Starts the command, or opens handles on the running processes.
    ///
    /// With `adopts_orphans`, a descendant of the command whose parent ends becomes our child, and
    /// not init's. Without perf events there is no other way to find a daemon.
    pub fn start(
        &self,
        until: StopCondition,
        adopts_orphans: bool,
        gate: Option<StartGate>,
    ) -> Result<Target> {
        let (started, started_at) = (Instant::now(), clock::now());
        let mut child = None;
        let mut earlier_children = None;
        let roots = match self {
            Self::Processes(pids) => pids.clone(),
            Self::Command(launch) => {
                let adopts = prctl::set_child_subreaper(adopts_orphans).is_ok() && adopts_orphans;
                earlier_children = adopts.then(procfs::own_children);
                vec![child.insert(launch.spawn(gate)?).id()]
            }
        };
        Ok(Target {
            running: roots.iter().map(|&pid| (pid, pidfd_open(pid))).collect(),
            roots,
            child,
            earlier_children,
            started,
            started_at,
            monitor: None,
            deadline: until
                .duration
                .and_then(|duration| Instant::now().checked_add(duration)),
            follows_daemons: until.follows_daemons,
            after_roots: None,
            was_ended: false,
            passed_on: None,
            snapshot_requests: None,
        })
    }
}

/// A descriptor that becomes readable when the process ends. Linux has had them since 5.3.
pub fn pidfd_open(pid: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// The processes that are being recorded. It decides when the recording ends, and then ends a
/// command that we started.
pub struct Target {
    /// The command, or the processes that were asked for.
    pub roots: Vec<u32>,
    /// The roots that have not ended, each with its [pidfd](pidfd_open).
    running: Vec<(u32, Option<OwnedFd>)>,
    child: Option<Child>,
    /// If we adopt orphans, the children that we had before the command.
    earlier_children: Option<Vec<u32>>,
    started: Instant,
    /// The same moment on the clock of the records.
    pub started_at: u64,
    monitor: Option<Monitor>,
    deadline: Option<Instant>,
    follows_daemons: bool,
    /// `None` while any root runs.
    after_roots: Option<AfterRootsEnded>,
    /// Whether we ended the command ourselves, so that its exit status means nothing.
    was_ended: bool,
    /// The last interruption that the command was given.
    passed_on: Option<Signal>,
    /// Where a signal that asks for a snapshot is passed on to, if this recording can take one.
    pub snapshot_requests: Option<Arc<SnapshotRequests>>,
}

/// The state of the descendants once the roots have ended.
struct AfterRootsEnded {
    since: Instant,
    /// The descendants that were still running at the last check.
    running: Vec<ProcessName>,
    /// If none was running, all the processes that were known at that check.
    ended: Option<BTreeSet<u32>>,
    /// Whether the user has been told that daemons are being followed.
    is_announced: bool,
}

impl Target {
    /// The pid of the command, if we started one.
    pub fn command(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// Starts to watch the processes' CPU time and locks, until the recording should end.
    pub fn monitor(&mut self) -> MonitorFeed {
        let started_at = self.command().map(|_| self.started_at);
        let (monitor, feed) = Monitor::start(&self.roots, started_at);
        self.monitor = Some(monitor);
        feed
    }

    /// What to poll for the ends of the roots.
    pub fn handles(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.running
            .iter()
            .filter_map(|(_, handle)| handle.as_ref().map(AsFd::as_fd))
    }

    /// Whether only descendants are left.
    pub fn have_roots_ended(&self) -> bool {
        self.after_roots.is_some()
    }

    /// How long the roots ran while they were recorded.
    pub fn elapsed(&self) -> Duration {
        self.after_roots
            .as_ref()
            .map_or_else(Instant::now, |after_roots| after_roots.since)
            - self.started
    }

    /// The running orphans that we have adopted. Those that have ended are reaped, as init would
    /// do.
    pub fn orphans(&self) -> Vec<u32> {
        let Some(earlier_children) = &self.earlier_children else {
            return Vec::new();
        };
        loop {
            let is_orphan =
                |pid: &u32| !earlier_children.contains(pid) && Some(*pid) != self.command();
            let orphans = procfs::own_children().into_iter().filter(is_orphan);
            let (running, ended): (Vec<_>, Vec<_>) = orphans.partition(|&pid| is_running(pid));
            let reap = |&pid: &u32| waitpid(Pid::from_raw(pid as i32), Some(WaitPidFlag::WNOHANG));
            // One that has ended since we listed them may have left us children of its own.
            if ended
                .iter()
                .map(reap)
                .filter(|outcome| outcome.is_ok_and(|status| status != WaitStatus::StillAlive))
                .count()
                == 0
            {
                return running;
            }
        }
    }

    /// How much longer the recording may go on, up to `most`, or `None` once it should end.
    ///
    /// `family` lists the processes that the sampler knows of. Once the [roots have
    /// ended](Self::have_roots_ended), the sampler must look for new processes between calls.
    pub fn time_left(
        &mut self,
        most: Duration,
        family: impl Iterator<Item = u32>,
        notify: Notify<'_>,
    ) -> Option<Duration> {
        if crate::platform::signals::take_snapshot_request() {
            match &self.snapshot_requests {
                Some(requests) => requests.ask(),
                None => notify(RecordNotice::SnapshotNeedsScans),
            }
        }
        self.report_snapshots(notify);
        let left = self.check_end(most, family, notify);
        // The sampler may take a while to catch up, and that is not the program's time.
        self.monitor.take_if(|_| left.is_none());
        left
    }

    /// Tells of the snapshots that have been taken, or have failed, since the last call.
    pub fn report_snapshots(&self, notify: Notify<'_>) {
        let requests = self.snapshot_requests.iter();
        requests.flat_map(|all| all.take_notices()).for_each(notify);
    }

    fn check_end(
        &mut self,
        most: Duration,
        family: impl Iterator<Item = u32>,
        notify: Notify<'_>,
    ) -> Option<Duration> {
        let left = self.deadline.map_or(Some(most), |deadline| {
            deadline.checked_duration_since(Instant::now())
        });
        let left = left.filter(|_| interruption().is_none())?.min(most);
        // This comes up to thousands of times a second, and a handle is far quicker to ask.
        self.running
            .retain(|(pid, handle)| handle.as_ref().is_some_and(is_quiet) || is_running(*pid));
        if !self.running.is_empty() {
            return Some(left);
        }
        let after_roots = self.after_roots.get_or_insert_with(|| AfterRootsEnded {
            since: Instant::now(),
            ended: None,
            running: Vec::new(),
            is_announced: false,
        });
        let family: BTreeSet<u32> = family.collect();
        after_roots.running = family
            .iter()
            .filter(|&&pid| is_running(pid))
            .map(|&pid| procfs::name_of(pid))
            .collect();
        let ended_before = after_roots.ended.take();
        if after_roots.running.is_empty() {
            // A process may fork just before it ends, so the sampler must have looked once more
            // since each was found dead.
            let is_over = ended_before.is_some_and(|before| family.is_subset(&before));
            after_roots.ended = Some(family);
            return (!is_over).then_some(Duration::ZERO);
        }
        if after_roots.since.elapsed() < DAEMON_GRACE_PERIOD {
            return Some(left);
        }
        if self.follows_daemons && !std::mem::replace(&mut after_roots.is_announced, true) {
            notify(RecordNotice::FollowingDescendants {
                processes: after_roots.running.clone(),
            });
        }
        self.follows_daemons.then_some(left)
    }

    /// Reports the daemons that still run as the recording ends. They are a gap in it, unless they
    /// were being followed and the user chose when to stop.
    pub fn report_daemons(&self, notify: Notify<'_>) -> Option<Gap> {
        let processes = self
            .after_roots
            .as_ref()
            .map(|after_roots| after_roots.running.clone())
            .filter(|all| !all.is_empty())?;
        if self.follows_daemons {
            notify(RecordNotice::LeftRunning { processes });
            return None;
        }
        Some(Gap::StillRunning { processes })
    }

    /// Whether the command ends within `time`.
    pub fn ends_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        let is_alive = || self.command().is_some_and(is_running);
        while is_alive() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
            // The command may be waiting for one of these to be gone.
            self.orphans();
        }
        !is_alive()
    }

    fn signal(&self, signal: Signal) -> bool {
        self.command()
            .is_some_and(|pid| is_running(pid) && kill(Pid::from_raw(pid as i32), signal).is_ok())
    }

    /// Asks a command that we started to end, if it has not. Any other process is left alone.
    pub fn ask_to_end(&mut self) {
        if interruption().is_some() {
            self.pass_on_interruption();
        } else {
            self.was_ended = self.signal(Signal::SIGTERM);
        }
    }

    /// Gives the command the signal that we got, unless it has had that one from us.
    fn pass_on_interruption(&mut self) {
        let Some(caught) = interruption().filter(|&caught| Some(caught) != self.passed_on) else {
            return;
        };
        self.passed_on = Some(caught);
        // A terminal has sent Ctrl-C to the command too, but `kill` has not.
        if !self.ends_within(Duration::from_millis(200)) {
            self.signal(caught);
        }
    }

    /// Waits for a command that we started, and returns the status to exit with.
    ///
    /// A command that outlived `--duration` was ended, which is no failure of its own.
    pub fn finish(mut self) -> u8 {
        loop {
            if self.was_ended && !self.ends_within(Duration::from_secs(5)) {
                self.signal(Signal::SIGKILL);
            }
            if self.ends_within(Duration::from_millis(20)) {
                break;
            }
            // The deadline is still ahead if the recorder has failed.
            if interruption().is_some()
                || self
                    .deadline
                    .is_some_and(|deadline| Instant::now() >= deadline && !self.was_ended)
            {
                self.ask_to_end();
            }
        }
        let status = self
            .child
            .as_mut()
            .and_then(|child| child.wait().ok())
            .filter(|_| !self.was_ended);
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .unwrap_or(0) as u8
    }
}
