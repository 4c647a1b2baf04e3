//! Polls the resident size of processes, counts a page once however many have it, and reports only
//! significant changes.
//!
//! `/proc/PID/status` is cheap to read, but counts a shared page for each process. `smaps_rollup`
//! divides it among them, but walks the page tables. So `status` is read in every sweep, and is
//! corrected by what `smaps_rollup` said when it was last worth its cost.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::clock::now;
use super::procfs::{self, TaskStat};
use super::pss::{self, Shares};
use crate::record::records::{ResidentSize, TaskId};

/// Reading `smaps_rollup` takes at most one part in this many of the time.
const COST_DIVISOR: u64 = 50;
/// How long a sweep waits for `smaps_rollup`. A later sweep takes the result of a slower reading.
const MAX_WAIT: Duration = Duration::from_millis(2);

/// Follows the sizes of a set of processes.
#[derive(Default)]
pub struct RssTracker {
    processes: BTreeMap<u32, TrackedProcess>,
    /// Whether a process has come or gone, and so has changed the shares of the others.
    has_new_sharers: bool,
    /// The reading of `smaps_rollup` that another thread is making.
    measuring: Option<Receiver<Measurement>>,
    next_measurement: u64,
}

#[derive(Default)]
struct TrackedProcess {
    /// Whether it has not called `exec` since its fork, and so may share anonymous pages.
    is_fork: bool,
    /// What `status` said in the latest sweep.
    status: ResidentSize,
    shares: Option<Shares>,
    reported: ResidentSize,
}

/// The shares of all processes, by pid, and the nanoseconds that it took to read them.
type Measurement = (Vec<(u32, Shares)>, u64);

impl RssTracker {
    /// The sizes of those of `pids` that have changed by over a 256th since they were last
    /// returned. A process that has ended has the size 0, once. The sizes add up only as of one
    /// moment.
    pub fn sweep(&mut self, pids: impl IntoIterator<Item = u32>) -> Vec<(u32, ResidentSize)> {
        let mut gone = std::mem::take(&mut self.processes);
        for (pid, status) in pids
            .into_iter()
            .filter_map(|pid| Some((pid, procfs::resident(pid)?)))
        {
            let may_be_fork = gone.get(&pid).is_none_or(|known| known.is_fork);
            let is_fork = match may_be_fork.then(|| TaskStat::of(TaskId::main(pid))) {
                // It has just ended.
                Some(None) => continue,
                task => task.flatten().is_some_and(|task| task.is_fork),
            };
            let mut process = gone.remove(&pid).unwrap_or_default();
            if std::mem::replace(&mut process.is_fork, is_fork) != is_fork {
                process.shares = None;
                self.has_new_sharers = true;
            }
            process.status = status;
            self.processes.insert(pid, process);
        }
        self.has_new_sharers |= !gone.is_empty();
        if self.measure_if_due() {
            // A process that ended meanwhile has raised the shares that were read after it.
            let count = gone.len();
            gone.extend(
                self.processes
                    .extract_if(.., |&pid, _| procfs::resident(pid).is_none()),
            );
            self.has_new_sharers |= gone.len() > count;
        }

        let has_forks = self.processes.values().any(|process| process.is_fork);
        let ended = gone.into_iter().filter(|(_, one)| one.reported.total() > 0);
        let mut changes: Vec<_> = ended
            .map(|(pid, _)| (pid, ResidentSize::default()))
            .collect();
        for (&pid, process) in &mut self.processes {
            let size = process.size(has_forks);
            if size.distance(process.reported) > size.total() / 256 {
                process.reported = size;
                changes.push((pid, size));
            }
        }
        changes
    }

    /// Returns whether there are new shares.
    fn measure_if_due(&mut self) -> bool {
        let mut wait = Duration::ZERO;
        let is_stale = || self.has_new_sharers || self.processes.values().any(|one| one.is_stale());
        if self.measuring.is_none() && now() >= self.next_measurement && is_stale() {
            let pids = Vec::from_iter(self.processes.keys().copied());
            let (sender, receiver) = channel();
            let thread = std::thread::Builder::new().spawn(move || sender.send(measure(&pids)));
            self.measuring = thread.ok().map(|_| receiver);
            self.has_new_sharers = false;
            wait = MAX_WAIT;
        }
        let result = self.measuring.as_ref().map(|one| one.recv_timeout(wait));
        let Some(Ok((all_shares, cost))) = result else {
            return false;
        };
        self.measuring = None;
        self.next_measurement = now() + cost * COST_DIVISOR;
        for (pid, shares) in all_shares {
            self.processes
                .entry(pid)
                .and_modify(|process| process.shares = Some(shares));
        }
        true
    }
}

fn measure(pids: &[u32]) -> Measurement {
    let start = now();
    let all_shares = pids.iter().filter_map(|&pid| Some((pid, shares_of(pid)?)));
    (all_shares.collect(), now() - start)
}

/// The shares of a process, unless it has ended.
fn shares_of(pid: u32) -> Option<Shares> {
    let status = procfs::resident(pid)?;
    let in_full = Shares {
        status,
        proportional: status,
        of_others: 0,
        of_recorder: 0,
    };
    // The pages of a `vfork` child count in its parent alone.
    if procfs::has_parents_memory(pid) {
        return Some(Shares {
            proportional: ResidentSize::default(),
            of_others: status.anonymous,
            ..in_full
        });
    }
    // The first thread may have ended, and then shows no memory.
    let mut tasks = procfs::threads(pid).into_iter().take(2);
    let shares = tasks.find_map(|task| Shares::read(task, &pss::mappings(task)));
    // They cannot be read if the process is another user's, or is not dumpable.
    Some(shares.unwrap_or(in_full))
}

impl TrackedProcess {
    /// Whether `smaps_rollup` could now say something that `status` does not.
    fn is_stale(&self) -> bool {
        /// Below this, the recorder's own pages are a noticeable part of a process's growth.
        const SMALL_BYTES: u64 = 64 << 20;
        let Some(Shares {
            status, of_others, ..
        }) = self.shares
        else {
            return true;
        };
        let total = self.status.total();
        let change = match total < SMALL_BYTES {
            true => status.distance(self.status),
            false => {
                status.files.abs_diff(self.status.files)
                    + status.shared.abs_diff(self.status.shared)
            }
        };
        // A write to a page that a fork shares changes the shares, but no process's `status`.
        change.max(of_others) > total / 128
    }

    /// Its proportional size. Without any forks, no anonymous page is shared.
    fn size(&self, has_forks: bool) -> ResidentSize {
        let mut size = match self.shares {
            Some(shares) => {
                let not_own = shares.of_recorder + if has_forks { shares.of_others } else { 0 };
                ResidentSize {
                    anonymous: self.status.anonymous.saturating_sub(not_own),
                    ..shares.proportional
                }
            }
            // Its parent's size still has all that the two share.
            None if self.is_fork => return ResidentSize::default(),
            None => ResidentSize {
                shared: 0,
                ..self.status
            },
        };
        size.peak = size.total() + self.status.peak.saturating_sub(self.status.total());
        size
    }
}
