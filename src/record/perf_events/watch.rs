//! What has to be read from `/proc` while a process is still there: its command line and its size.

use std::collections::{BTreeMap, BTreeSet};

use super::decode::{Seen, What};
use crate::model::SECOND;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::sizes::Sizes;
use crate::record::records::{Record, Stamp, Task};

const SIZE_INTERVAL: u64 = SECOND / 100;
/// How long `exec` may take to set up a command line.
const LONGEST_EXEC: u64 = SECOND;

/// Follows processes by the kernel's records of them.
#[derive(Default)]
pub struct Watch {
    alive: BTreeSet<u32>,
    /// Those that were found to be gone after the last pass, and whose children may be in the next.
    just_ended: BTreeSet<u32>,
    /// By process, the time of its latest `exec`, until its command line is known.
    execs: BTreeMap<u32, u64>,
    /// Command lines that hold only if no further `exec` turns out to have come before they were read.
    unconfirmed: BTreeMap<u32, Reading>,
    sizes: Sizes,
    next_sizing: u64,
}

struct Reading {
    exec_at: u64,
    read_at: u64,
    words: Vec<u8>,
}

impl Watch {
    /// Whether a command line is awaited, and so the next call should come soon.
    pub fn is_waiting(&self) -> bool {
        !self.execs.is_empty()
    }

    /// Those that run, and some that have lately ended.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.alive.union(&self.just_ended).copied()
    }

    /// Starts on a process that was running already.
    pub fn adopt(&mut self, pid: u32, seen: &mut Vec<Seen>) {
        self.alive.insert(pid);
        seen.extend(procfs::command_line(pid).map(|words| command(pid, 0, words)));
    }

    /// Takes note of `seen`, the records of one pass over the buffers in time order, and adds to them.
    pub fn follow(&mut self, seen: &mut Vec<Seen>) {
        let mut commands = Vec::new();
        for one in seen.iter_mut() {
            let Stamp { task, time, .. } = one.stamp;
            match &one.what {
                What::Plain(Record::Start { .. }) => drop(self.alive.insert(task.pid)),
                What::Name { is_exec: true, .. } => {
                    self.alive.insert(task.pid);
                    self.execs.insert(task.pid, time);
                    let earlier = self
                        .unconfirmed
                        .remove(&task.pid)
                        .filter(|reading| reading.read_at < time);
                    commands.extend(
                        earlier.map(|reading| command(task.pid, reading.exec_at, reading.words)),
                    );
                }
                // The kernel's own copy of the arguments, which cannot be too late.
                What::Command(_) => {
                    let exec_at = self
                        .unconfirmed
                        .remove(&task.pid)
                        .map(|reading| reading.exec_at);
                    match self.execs.remove(&task.pid).or(exec_at) {
                        Some(exec_at) => one.stamp.time = exec_at,
                        None => one.what = What::Nothing,
                    }
                }
                _ => {}
            }
        }
        let confirmed = std::mem::take(&mut self.unconfirmed).into_iter();
        commands
            .extend(confirmed.map(|(pid, reading)| command(pid, reading.exec_at, reading.words)));
        seen.append(&mut commands);
        self.read_commands();
        self.read_sizes(seen);
    }

    fn read_commands(&mut self) {
        self.execs.retain(|&pid, &mut exec_at| {
            let Some(words) = procfs::command_line(pid) else {
                return now().saturating_sub(exec_at) < LONGEST_EXEC;
            };
            self.unconfirmed.insert(
                pid,
                Reading {
                    exec_at,
                    read_at: now(),
                    words,
                },
            );
            false
        });
    }

    fn read_sizes(&mut self, seen: &mut Vec<Seen>) {
        let time = now();
        self.just_ended.clear();
        if time < self.next_sizing {
            return;
        }
        self.alive.retain(|&pid| {
            let size = self.sizes.if_changed(pid);
            let stamp = Stamp::new(Task::main(pid), now());
            seen.extend(size.map(|size| Seen {
                stamp,
                what: What::Plain(Record::Resident(size)),
            }));
            let is_there = procfs::path(stamp.task, "").exists();
            self.just_ended.extend((!is_there).then_some(pid));
            is_there
        });
        // However many processes there are, this takes about a hundredth of our time.
        self.next_sizing = time + SIZE_INTERVAL.max(SECOND / 500 * self.alive.len() as u64);
    }
}

fn command(pid: u32, time: u64, words: Vec<u8>) -> Seen {
    Seen {
        stamp: Stamp::new(Task::main(pid), time),
        what: What::Command(words),
    }
}
