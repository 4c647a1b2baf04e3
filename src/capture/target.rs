//! The process that is being recorded, and what ends a recording.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::{Error, Result};

/// What to record.
#[derive(Debug, Clone)]
pub enum Subject {
    /// A program and its arguments.
    Command(Vec<OsString>),
    Process(u32),
}

/// The signal that asked for the recording to end, if any has.
pub fn interruption() -> Option<Signal> {
    Signal::try_from(crate::signals::interruption()?).ok()
}

/// What `/proc/PID/task/TID/stat` says.
pub struct Status {
    pub name: String,
    pub state: char,
    pub parent: u32,
    threads: u32,
}

impl Status {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let text = std::fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let field = |index| rest.split(' ').nth(index)?.parse().ok();
        Some(Self { name: name.to_owned(), state: rest.chars().next()?, parent: field(1)?, threads: field(17)? })
    }
}

/// The numbers among the names in a folder of `/proc`.
pub fn ids_in(folder: &str) -> Vec<u32> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

fn is_running(pid: u32) -> bool {
    Status::of(pid, pid).is_some_and(|status| !matches!(status.state, 'Z' | 'X') || status.threads > 1)
}

impl Subject {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Process(pid) if !is_running(*pid) => {
                Err(Error::input(format!("no process {pid} is running; `ps -e` lists those that are")))
            }
            _ => Ok(()),
        }
    }

    /// Starts the command, with our own standard streams, or takes hold of the process.
    pub fn start(&self, duration: Option<Duration>) -> Result<Target> {
        let (pid, child) = match self {
            Self::Process(pid) => (*pid, None),
            Self::Command(words) => {
                let cannot_run = |error| {
                    Error::input(format!(
                        "cannot run {}: {error}; check its path and its permissions",
                        words[0].display()
                    ))
                };
                let child = Command::new(&words[0]).args(&words[1..]).spawn().map_err(cannot_run)?;
                (child.id(), Some(child))
            }
        };
        Ok(Target { pid, child, deadline: duration.and_then(|duration| Instant::now().checked_add(duration)) })
    }
}

pub struct Target {
    pub pid: u32,
    child: Option<Child>,
    deadline: Option<Instant>,
}

impl Target {
    /// How much longer the recording may go on, up to `most`. `None` once it should end.
    pub fn time_left(&self, most: Duration) -> Option<Duration> {
        let left = self.deadline.map_or(Some(most), |deadline| deadline.checked_duration_since(Instant::now()));
        left.map(|left| left.min(most)).filter(|_| interruption().is_none() && is_running(self.pid))
    }

    fn ends_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while is_running(self.pid) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        !is_running(self.pid)
    }

    /// Waits for a command that we started, and returns the status to exit with. Any other process is left alone.
    ///
    /// A command that outlives `--duration` is ended, which is no failure of its own.
    pub fn finish(mut self) -> u8 {
        let Some(mut child) = self.child.take() else { return 0 };
        let signal = |signal| kill(Pid::from_raw(self.pid as i32), signal).is_ok();
        let mut was_ended = false;
        match interruption() {
            // A terminal has sent Ctrl-C to the command too, but `kill` has not.
            Some(caught) => drop(self.ends_within(Duration::from_millis(200)) || signal(caught)),
            None if is_running(self.pid) => {
                was_ended = signal(Signal::SIGTERM);
                if !self.ends_within(Duration::from_secs(5)) {
                    signal(Signal::SIGKILL);
                }
            }
            None => {}
        }
        let status = child.wait().ok().filter(|_| !was_ended);
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(0) as u8
    }
}
