//! Finds out which processes are killed, and whether by the OOM killer, without any privileges.
//!
//! Only its parent is told how a process ended. But `/proc` shows the status while the process
//! frees its memory and while it is a zombie, and since Linux 6.15 a pidfd keeps it for good.
//!
//! Only the kernel's log names the OOM killer's victims. But each cgroup counts them, and the count
//! rises just before the signal is sent. So each rise is matched with one process that ends then.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};

use super::cgroup::{self, MemoryCgroup};
use super::procfs::TaskStat;
use super::target::pidfd_open;
use crate::model::{Attachment, AttachmentKind, OomCounter, ProcessEnding, SECOND};

const SIGKILL: u32 = libc::SIGKILL as u32;
/// How long a process may go on looking alive once the OOM killer has chosen it.
const MAX_KILL_DELAY: u64 = SECOND;
/// A process can be moved to another cgroup, so that is looked up again this often, and as it
/// grows.
const CGROUP_INTERVAL: u64 = SECOND;

#[derive(Default)]
struct WatchedProcess {
    name: String,
    handle: Option<OwnedFd>,
    /// When it was last seen before it began to exit.
    alive_at: u64,
    most_resident: u64,
    cgroup: Option<MemoryCgroup>,
    /// The time and the size from which its cgroup is to be looked up again.
    next_lookup: (u64, u64),
    /// The status that `wait` gives its parent, once that is known.
    status: Option<u32>,
    /// Whether it has ended. It is kept for as long as it is a zombie.
    is_over: bool,
}

/// One count of OOM kills.
#[derive(Default)]
struct KillCounter {
    /// `None` if it cannot be read.
    count: Option<u64>,
    /// When it was found to have risen, for each kill that no process has been matched with.
    unmatched: Vec<u64>,
}

impl KillCounter {
    fn update(&mut self, count: Option<u64>, time: u64) {
        const MAX_UNMATCHED: usize = 1024;
        let rise = count
            .zip(self.count)
            .map_or(0, |(new, old)| new.saturating_sub(old));
        self.count = count;
        self.unmatched
            .extend(std::iter::repeat_n(time, MAX_UNMATCHED.min(rise as usize)));
        self.unmatched
            .drain(..self.unmatched.len().saturating_sub(MAX_UNMATCHED));
    }

    /// Takes a kill that may be that of a process which was alive at `alive_at`.
    fn take(&mut self, alive_at: u64) -> bool {
        let is_recent = |time: &mut u64| *time + MAX_KILL_DELAY >= alive_at;
        self.unmatched.pop_if(is_recent).is_some()
    }
}

/// Follows processes from one reading of their `stat` to the next.
pub struct EndingWatch {
    processes: BTreeMap<u32, WatchedProcess>,
    /// The processes that have ended since the last round.
    ended: Vec<(u32, WatchedProcess)>,
    cgroups: BTreeMap<MemoryCgroup, KillCounter>,
    machine: KillCounter,
    mounts: String,
    /// The samplers need most of the descriptors.
    max_handles: usize,
}

impl EndingWatch {
    pub fn new() -> Self {
        let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let mut watch = Self {
            processes: BTreeMap::new(),
            ended: Vec::new(),
            cgroups: BTreeMap::new(),
            machine: KillCounter::default(),
            mounts: cgroup::mounts(),
            max_handles: (open_files / 8) as usize,
        };
        watch.read_counters(0);
        watch
    }

    /// Takes what a process's `stat` says at `time`. It has none once it has been reaped.
    pub fn look(&mut self, pid: u32, stat: Option<&TaskStat>, time: u64) {
        let Some(stat) = stat else {
            let process = self.processes.remove(&pid).filter(|one| !one.is_over);
            return self.ended.extend(process.map(|one| (pid, one)));
        };
        let has_room = self.processes.len() < self.max_handles;
        let process = self.processes.entry(pid).or_insert_with(|| WatchedProcess {
            handle: has_room.then(|| pidfd_open(pid)).flatten(),
            alive_at: time,
            ..WatchedProcess::default()
        });
        if process.is_over {
            return;
        }
        process.name.clone_from(&stat.name);
        process.most_resident = process.most_resident.max(stat.resident_bytes);
        // The status shows as 0 to those who may not trace the process.
        process.status = Some(stat.exit_status).filter(|&status| stat.is_exiting && status != 0);
        if stat.has_ended() && stat.threads <= 1 {
            let zombie = WatchedProcess {
                is_over: true,
                ..WatchedProcess::default()
            };
            // A zombie that may not be traced tells its status to its pidfd once it is reaped.
            if process.status.is_some() || process.handle.is_none() {
                self.ended.push((pid, std::mem::replace(process, zombie)));
            }
        } else if !stat.is_exiting || stat.has_ended() {
            process.alive_at = time;
            let (next_time, next_size) = process.next_lookup;
            if !stat.is_exiting && (time >= next_time || stat.resident_bytes > next_size) {
                process.next_lookup = (time + CGROUP_INTERVAL, stat.resident_bytes / 8 * 9);
                process.cgroup = MemoryCgroup::of(pid, &self.mounts);
            }
        }
    }

    /// The endings of the processes that were killed, among those that were [looked](Self::look) at
    /// since the last call.
    pub fn end_round(&mut self, time: u64) -> Vec<Attachment> {
        self.read_counters(time);
        let mut ended = std::mem::take(&mut self.ended);
        for (_, process) in &mut ended {
            let kept = process.handle.as_ref().and_then(status_after_reaping);
            process.status = kept.or(process.status);
        }
        // The OOM killer picks the largest.
        ended.sort_by_key(|(_, one)| (one.status.is_none(), Reverse(one.most_resident)));
        let attach = |(pid, process)| {
            let ending = self.ending_of(process)?;
            Some(Attachment {
                pid,
                ..Attachment::json(AttachmentKind::Ending, time, &ending)
            })
        };
        ended.into_iter().filter_map(attach).collect()
    }

    fn read_counters(&mut self, time: u64) {
        let ended = self.ended.iter().map(|(_, process)| process);
        let mut known = std::mem::take(&mut self.cgroups);
        for cgroup in self
            .processes
            .values()
            .chain(ended)
            .flat_map(|one| &one.cgroup)
        {
            if !self.cgroups.contains_key(cgroup) {
                let mut counter = known.remove(cgroup).unwrap_or_default();
                counter.update(cgroup.oom_kills(), time);
                self.cgroups.insert(cgroup.clone(), counter);
            }
        }
        let of_machine = cgroup::counter("/proc/vmstat".as_ref(), "oom_kill");
        self.machine.update(of_machine, time);
    }

    fn ending_of(&mut self, process: WatchedProcess) -> Option<ProcessEnding> {
        const SIGNAL_BITS: u32 = 0x7f;
        let signal = process.status.map(|status| status & SIGNAL_BITS);
        let is_larger = |other: &WatchedProcess| {
            other.cgroup == process.cgroup && other.most_resident > process.most_resident
        };
        let cgroup = process.cgroup.as_ref();
        let counter = cgroup.and_then(|cgroup| self.cgroups.get_mut(cgroup));
        let oom_kill = match (signal, counter.filter(|one| one.count.is_some())) {
            (None, _) if self.processes.values().any(is_larger) => None,
            (None | Some(SIGKILL), Some(counter)) => {
                counter.take(process.alive_at).then_some(OomCounter::Cgroup)
            }
            (Some(SIGKILL), None) => self
                .machine
                .take(process.alive_at)
                .then_some(OomCounter::Machine),
            _ => None,
        };
        (signal > Some(0) || oom_kill.is_some()).then(|| ProcessEnding {
            signal,
            oom_kill,
            limit_bytes: cgroup
                .filter(|_| oom_kill == Some(OomCounter::Cgroup))
                .and_then(MemoryCgroup::reached_limit),
            resident_bytes: process.most_resident,
            name: process.name,
        })
    }
}

/// The wait status of the process of a pidfd, once that has been reaped. It needs Linux 6.15.
fn status_after_reaping(handle: &OwnedFd) -> Option<u32> {
    /// The first version of `struct pidfd_info`.
    #[repr(C)]
    #[derive(Default)]
    struct PidfdInfo {
        mask: u64,
        cgroup_id: u64,
        ids: [u32; 11],
        exit_code: u32,
    }
    const INFO_EXIT: u64 = 1 << 3;
    let request = libc::_IOWR::<PidfdInfo>(0xff, 11);
    let mut info = PidfdInfo {
        mask: INFO_EXIT,
        ..PidfdInfo::default()
    };
    // SAFETY: the request has the size of `info`, and the kernel writes no more than that.
    let result = unsafe { libc::ioctl(handle.as_raw_fd(), request, &raw mut info) };
    (result == 0 && info.mask & INFO_EXIT != 0).then_some(info.exit_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kill_explains_one_ending_and_only_one_of_its_own_time() {
        let mut counter = KillCounter::default();
        counter.update(Some(7), SECOND);
        assert!(!counter.take(0), "those kills were before the recording");
        counter.update(Some(8), 2 * SECOND);
        assert!(!counter.take(5 * SECOND), "it was alive long after");
        assert!(counter.take(2 * SECOND));
        assert!(!counter.take(2 * SECOND));
    }
}
