//! Follows the names of threads and the mappings of processes through the records that are folded.
//! Those that are still there are written again before the recent records, as perf itself writes
//! them for a process that it attaches to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rangemap::RangeMap;

use crate::input::c_string;
use crate::input::formats::perf::{LittleEndianCursor, PerfRecord, record, records};
use crate::model::SECOND;
use crate::record::linux::procfs::{self, TaskStat};
use crate::record::records::{RecordStamp, TaskId};
use crate::record::writer::encode;

/// A thread is still sampled for this long after its exit, as the kernel tears it down.
const TEARDOWN: u64 = SECOND / 10;
/// The bytes that end a record other than a sample, and where its time is among them.
const STAMP_BYTES: usize = 32;
const TIME_IN_STAMP: usize = 8;

/// The record of a mapping, and its number among all of those.
type MappingRecord = (u64, Arc<[u8]>);

#[derive(Default)]
struct LiveProcess {
    /// A fork shares these with its parent until either changes them.
    mappings: Arc<RangeMap<u64, MappingRecord>>,
    threads: BTreeMap<u32, LiveThread>,
}

#[derive(Default)]
struct LiveThread {
    name: String,
    /// A time by which it had ended.
    ended_by: Option<u64>,
}

#[derive(Default)]
pub struct LiveProcesses {
    /// The records of the kernel's own mappings.
    kernel: Vec<u8>,
    by_pid: BTreeMap<u32, LiveProcess>,
    mappings_seen: u64,
}

impl LiveProcesses {
    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn has_thread(&self, task: TaskId) -> bool {
        let process = self.by_pid.get(&task.pid);
        process.is_some_and(|process| process.threads.contains_key(&task.tid))
    }

    /// Takes the next records, as the writer encoded them.
    pub fn follow(&mut self, mut bytes: &[u8]) {
        let all = bytes;
        let mut start = 0;
        for one in records(&mut bytes) {
            let end = start + 8 + one.body.len();
            if one.kind != record::SAMPLE {
                self.apply(&one, &all[start..end]);
            }
            start = end;
        }
    }

    fn apply(&mut self, one: &PerfRecord<'_>, whole: &[u8]) -> Option<()> {
        let mut words = LittleEndianCursor(one.body);
        let pid = words.u32()?;
        match one.kind {
            record::MMAP => self.kernel.extend(whole),
            record::MMAP2 => {
                let (_tid, start, length) = (words.u32()?, words.u64()?, words.u64()?);
                let range =
                    Some(start..start.saturating_add(length)).filter(|it| !it.is_empty())?;
                self.mappings_seen += 1;
                let mappings = &mut self.by_pid.entry(pid).or_default().mappings;
                Arc::make_mut(mappings).insert(range, (self.mappings_seen, whole.into()));
            }
            record::COMM => {
                let process = self.by_pid.entry(pid).or_default();
                if encode::is_exec(one.misc) {
                    *process = LiveProcess::default();
                }
                let thread = process.threads.entry(words.u32()?).or_default();
                *thread = LiveThread {
                    name: c_string(words.0).into_owned(),
                    ended_by: None,
                };
            }
            record::FORK => {
                let (parent_pid, tid, parent_tid) = (words.u32()?, words.u32()?, words.u32()?);
                let parent = self.by_pid.get(&parent_pid);
                let name =
                    parent.and_then(|parent| Some(parent.threads.get(&parent_tid)?.name.clone()));
                if pid != parent_pid {
                    let mappings = parent
                        .map(|parent| parent.mappings.clone())
                        .unwrap_or_default();
                    self.by_pid.insert(
                        pid,
                        LiveProcess {
                            mappings,
                            ..LiveProcess::default()
                        },
                    );
                }
                let threads = &mut self.by_pid.entry(pid).or_default().threads;
                threads.insert(
                    tid,
                    LiveThread {
                        name: name.unwrap_or_default(),
                        ended_by: None,
                    },
                );
            }
            record::EXIT => {
                let (_, tid, _, time) = (words.u32()?, words.u32()?, words.u32()?, words.u64()?);
                self.by_pid.get_mut(&pid)?.threads.get_mut(&tid)?.ended_by = Some(time);
            }
            _ => {}
        }
        Some(())
    }

    /// Forgets what had ended before `until`. Not every sampler sees every exit, so the rest are
    /// looked for in `/proc`, at the time `now`.
    pub fn forget_ended(&mut self, until: u64, now: u64) {
        self.by_pid.retain(|&pid, process| {
            process.threads.retain(|&tid, thread| {
                if thread.ended_by.is_none() && TaskStat::of(TaskId { pid, tid }).is_none() {
                    thread.ended_by = Some(now);
                }
                thread.ended_by.is_none_or(|time| time + TEARDOWN >= until)
            });
            !process.threads.is_empty() || procfs::is_running(pid)
        });
    }

    /// The records that set all of this up, at the time 0.
    pub fn records(&self) -> Vec<u8> {
        let mut out = self.kernel.clone();
        let mut first_with = BTreeMap::new();
        for (&pid, process) in &self.by_pid {
            let main = TaskId::main(pid);
            let first = *first_with
                .entry(Arc::as_ptr(&process.mappings))
                .or_insert(main);
            if first != main {
                encode::start_or_end(&mut out, record::FORK, RecordStamp::new(main, 0), first);
            }
            for (&tid, thread) in process.threads.iter().filter(|(_, it)| !it.name.is_empty()) {
                encode::name(
                    &mut out,
                    RecordStamp::new(TaskId { pid, tid }, 0),
                    &thread.name,
                    false,
                );
            }
            let own = process.mappings.iter().filter(|_| first == main);
            // In their first order, each covers those that it did before.
            for (_, bytes) in BTreeSet::from_iter(own.map(|(_, record)| record)) {
                let (start, stamp) = (out.len(), out.len() + bytes.len() - STAMP_BYTES);
                out.extend(&**bytes);
                for at in [start + 8, start + 12, stamp, stamp + 4] {
                    out[at..][..4].copy_from_slice(&pid.to_ne_bytes());
                }
                out[stamp + TIME_IN_STAMP..][..8].fill(0);
            }
        }
        out
    }
}
