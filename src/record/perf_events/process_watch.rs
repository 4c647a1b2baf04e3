//! What has to be read from `/proc` while a process is still there: its command line and its size.

use std::collections::{BTreeMap, BTreeSet};

use super::decode::{OwnedRecord, RecordBody};
use crate::model::SECOND;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::rss::RssTracker;
use crate::record::records::{RecordStamp, SamplerRecord, TaskId};

const SIZE_INTERVAL: u64 = SECOND / 100;
/// How long `exec` may take to set up a command line.
const MAX_EXEC_NS: u64 = SECOND;

/// Follows processes by the kernel's records of them.
#[derive(Default)]
pub struct ProcessWatch {
    alive: BTreeSet<u32>,
    /// The processes that were found to be gone after the last pass. Their children may show up in
    /// the next.
    just_ended: BTreeSet<u32>,
    /// By process, the time of its latest `exec`, until its command line is known.
    execs: BTreeMap<u32, u64>,
    /// By pid, command lines that are valid only if no further `exec` turns out to have come before
    /// they were read.
    unconfirmed: BTreeMap<u32, CommandLineRead>,
    sizes: RssTracker,
    /// The time at which sizes are next read.
    next_sizing: u64,
}

/// A command line from `/proc`, with the times of its `exec` and of our reading it.
struct CommandLineRead {
    exec_at: u64,
    read_at: u64,
    words: Vec<u8>,
}

impl ProcessWatch {
    /// Whether a command line is awaited, and so the next call should come soon.
    pub fn is_waiting(&self) -> bool {
        !self.execs.is_empty()
    }

    /// The processes that are running, and some that have just ended.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.alive.union(&self.just_ended).copied()
    }

    /// Starts to watch a process that was running already.
    pub fn adopt(&mut self, pid: u32, records: &mut Vec<OwnedRecord>) {
        self.alive.insert(pid);
        records.extend(procfs::command_line(pid).map(|words| command(pid, 0, words)));
    }

    /// Follows `records`, which are one pass over the buffers in time order, and adds command lines
    /// and sizes to them.
    pub fn follow(&mut self, records: &mut Vec<OwnedRecord>) {
        let mut commands = Vec::new();
        for owned in records.iter_mut() {
            let RecordStamp { task, time, .. } = owned.stamp;
            match &owned.body {
                RecordBody::Plain(SamplerRecord::Start { .. }) => drop(self.alive.insert(task.pid)),
                RecordBody::Name { is_exec: true, .. } => {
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
                // The kernel's copy of the arguments was taken at the `exec`, so it wins over one
                // from `/proc`.
                RecordBody::Command(_) => {
                    let exec_at = self
                        .unconfirmed
                        .remove(&task.pid)
                        .map(|reading| reading.exec_at);
                    match self.execs.remove(&task.pid).or(exec_at) {
                        Some(exec_at) => owned.stamp.time = exec_at,
                        None => owned.body = RecordBody::Nothing,
                    }
                }
                _ => {}
            }
        }
        let confirmed = std::mem::take(&mut self.unconfirmed).into_iter();
        commands
            .extend(confirmed.map(|(pid, reading)| command(pid, reading.exec_at, reading.words)));
        records.append(&mut commands);
        self.read_commands();
        self.read_sizes(records);
    }

    fn read_commands(&mut self) {
        self.execs.retain(|&pid, &mut exec_at| {
            let Some(words) = procfs::command_line(pid) else {
                return now().saturating_sub(exec_at) < MAX_EXEC_NS;
            };
            self.unconfirmed.insert(
                pid,
                CommandLineRead {
                    exec_at,
                    read_at: now(),
                    words,
                },
            );
            false
        });
    }

    fn read_sizes(&mut self, records: &mut Vec<OwnedRecord>) {
        let time = now();
        self.just_ended.clear();
        if time < self.next_sizing {
            return;
        }
        let sizes = self.sizes.sweep(self.alive.iter().copied());
        let read_at = now();
        records.extend(sizes.into_iter().map(|(pid, size)| OwnedRecord {
            stamp: RecordStamp::new(TaskId::main(pid), read_at),
            body: RecordBody::Plain(SamplerRecord::Resident(size)),
        }));
        self.alive.retain(|&pid| {
            let is_there = procfs::path(TaskId::main(pid), "").exists();
            self.just_ended.extend((!is_there).then_some(pid));
            is_there
        });
        // However many processes there are, this takes about a hundredth of our time.
        self.next_sizing = time + SIZE_INTERVAL.max(SECOND / 500 * self.alive.len() as u64);
    }
}

fn command(pid: u32, time: u64, words: Vec<u8>) -> OwnedRecord {
    OwnedRecord {
        stamp: RecordStamp::new(TaskId::main(pid), time),
        body: RecordBody::Command(words),
    }
}
