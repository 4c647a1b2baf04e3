//! The process that is being recorded, and what ends a recording.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use super::procfs::{self, is_running};
use crate::model::{Error, Result};

/// What to record.
#[derive(Debug, Clone)]
pub enum Subject {
    Command(Launch),
    Process(u32),
}

/// A command, and how to run it.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    /// A program and its arguments.
    pub words: Vec<OsString>,
    /// What it gets beyond our own environment.
    pub environment: Vec<Variable>,
    /// It gets no input, and its output is thrown away. Otherwise it has our standard streams.
    pub is_quiet: bool,
}

#[derive(Debug, Clone)]
pub struct Variable {
    pub name: &'static str,
    pub value: OsString,
}

/// The signal that asked for the recording to end, if any has.
pub fn interruption() -> Option<Signal> {
    Signal::try_from(crate::signals::interruption()?).ok()
}

impl Launch {
    /// The file that will run, as a shell would find it.
    pub fn program(&self) -> Option<std::path::PathBuf> {
        let name = self.words.first()?;
        if name.as_encoded_bytes().contains(&b'/') {
            return Some(name.into());
        }
        std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    fn spawn(&self) -> Result<Child> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command.envs(self.environment.iter().map(|variable| (variable.name, &variable.value)));
        if self.is_quiet {
            command.stdin(Stdio::null()).stdout(Stdio::null());
        }
        // If whoever started us ignored this signal, the kernel would throw the command's exit status away.
        // SAFETY: no handler is set.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.ok();
        command.spawn().map_err(|error| {
            Error::input(format!("cannot run {}: {error}; check its path and its permissions", self.words[0].display()))
        })
    }
}

impl Subject {
    /// The running process that has this id, or a thread with this id.
    pub fn with_id(id: u32) -> Result<Self> {
        let pid = procfs::process_of(id).unwrap_or(id);
        if !is_running(pid) {
            return Err(Error::input(format!("no process {id} is running; `ps -e` lists those that are")));
        }
        Ok(Self::Process(pid))
    }

    /// The one running process that is called `name`.
    pub fn named(name: &str) -> Result<Self> {
        // Linux keeps the first 15 bytes of a name, even if they end inside a letter.
        let kept = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(15)]);
        let mut pids = procfs::processes_where(|status| status.name == kept && !status.has_ended());
        pids.retain(|&pid| pid != std::process::id());
        match pids[..] {
            [pid] => Ok(Self::Process(pid)),
            [] => Err(Error::input(format!("no process called {name} is running; `ps -e` lists those that are"))),
            _ => {
                let ids: Vec<_> = pids.iter().map(u32::to_string).collect();
                Err(Error::usage(format!("several processes are called {name}; give one of {}", ids.join(", "))))
            }
        }
    }

    /// Starts the command, or takes hold of the process.
    pub fn start(&self, duration: Option<Duration>) -> Result<Target> {
        let started = Instant::now();
        let mut child = None;
        let pid = match self {
            Self::Process(pid) => *pid,
            Self::Command(launch) => child.insert(launch.spawn()?).id(),
        };
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        Ok(Target { pid, child, handle: handle_on(pid), started, deadline, was_ended: false, passed_on: None })
    }
}

/// A descriptor that becomes readable when the process ends. Linux has had them since 5.3.
fn handle_on(pid: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

pub struct Target {
    pub pid: u32,
    pub started: Instant,
    child: Option<Child>,
    handle: Option<OwnedFd>,
    deadline: Option<Instant>,
    was_ended: bool,
    /// The last interruption that the command was given.
    passed_on: Option<Signal>,
}

impl Target {
    pub fn is_our_command(&self) -> bool {
        self.child.is_some()
    }

    /// What to poll for the end of the process.
    pub fn handle(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(AsFd::as_fd)
    }

    /// How much longer the recording may go on, up to `most`. `None` once it should end.
    pub fn time_left(&self, most: Duration) -> Option<Duration> {
        let left = self.deadline.map_or(Some(most), |deadline| deadline.checked_duration_since(Instant::now()));
        left.map(|left| left.min(most)).filter(|_| interruption().is_none() && is_running(self.pid))
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while is_running(self.pid) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        !is_running(self.pid)
    }

    fn signal(&self, signal: Signal) -> bool {
        kill(Pid::from_raw(self.pid as i32), signal).is_ok()
    }

    /// Asks a command that we started to end, if it has not. Any other process is left alone.
    pub fn ask_to_end(&mut self) {
        if !self.is_our_command() {
            return;
        }
        if interruption().is_some() {
            self.pass_on_interruption();
        } else if is_running(self.pid) {
            self.was_ended = self.signal(Signal::SIGTERM);
        }
    }

    /// Gives the command the signal that we got, unless it has had that one from us.
    fn pass_on_interruption(&mut self) {
        let Some(caught) = interruption().filter(|&caught| Some(caught) != self.passed_on) else { return };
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
        let Some(mut child) = self.child.take() else { return 0 };
        if self.was_ended && !self.ends_within(Duration::from_secs(5)) {
            self.signal(Signal::SIGKILL);
        }
        while !self.ends_within(Duration::from_millis(20)) {
            self.pass_on_interruption();
        }
        let status = child.wait().ok().filter(|_| !self.was_ended);
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(0) as u8
    }
}
