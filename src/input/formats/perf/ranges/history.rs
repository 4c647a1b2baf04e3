//! What the threads and the mappings of the recorded machine were at each time, so that samples can
//! be resolved in any order.
//!
//! Nothing is noted of a process before its first sample. Most mappings are made before that, so
//! few copies of address spaces are kept.

use std::ops::Range;
use std::rc::Rc;

use super::Position;
use crate::input::formats::perf::events::EventBuilder;
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::{LittleEndianCursor, PerfRecord};
use crate::input::formats::perf::machine::{
    MISC_FORK_IS_SYNTHESIZED, MachineState, VersionedSpace,
};
use crate::model::{AddressSpace, Map, Mapping, Set, ThreadId};

/// The values that something has had, each with the position from which it held.
struct Timeline<T>(Vec<(Position, T)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Timeline<T> {
    /// The value at `position`. `times` is narrowed to times at which that value surely holds.
    fn at(&self, position: Position, times: &mut Range<u64>) -> Option<&T> {
        let next = self.0.partition_point(|(from, _)| *from <= position);
        if let Some((until, _)) = self.0.get(next) {
            times.end = times.end.min(until.time);
        }
        let (from, value) = self.0[..next].last()?;
        times.start = times.start.max(from.time.saturating_add(1));
        Some(value)
    }
}

impl Timeline<VersionedSpace> {
    fn note(&mut self, position: Position, space: &VersionedSpace) {
        if (self.0.last()).is_none_or(|(_, last)| last.version != space.version) {
            self.0.push((position, space.clone()));
        }
    }
}

impl Timeline<ThreadId> {
    fn note(&mut self, position: Position, thread: ThreadId) {
        if self.0.last().is_none_or(|&(_, last)| last != thread) {
            self.0.push((position, thread));
        }
    }
}

/// The past of the kernel, and of each process and thread that has plain samples.
#[derive(Default)]
pub(super) struct MachineHistory {
    kernel: Timeline<VersionedSpace>,
    processes: Map<u32, Timeline<VersionedSpace>>,
    threads: Map<u32, Timeline<ThreadId>>,
    /// The space of code whose mappings are not known, such as a guest's.
    foreign: VersionedSpace,
}

/// What a sample needs to know of its thread, and for how long that holds.
#[derive(Clone)]
pub(super) struct ThreadMoment<'a> {
    pub pid: u32,
    pub tid: u32,
    pub times: Range<u64>,
    pub thread: ThreadId,
    /// The address spaces, indexed by `ChainContext`.
    pub spaces: [&'a VersionedSpace; 3],
}

/// The process and the thread that a record changes, if it changes the machine.
fn changed_by(record: &PerfRecord<'_>) -> Option<(u32, u32)> {
    let mut words = LittleEndianCursor(record.body);
    let pid = words.u32()?;
    if record.kind == record::FORK {
        let _parent_pid = words.u32()?;
    }
    Some((pid, words.u32()?)).filter(|_| MachineState::is_changed_by(record.kind))
}

impl MachineHistory {
    /// Notes that the thread with these ids has a plain sample at `position`, and may have more.
    pub fn note_sample(
        &mut self,
        machine: &MachineState,
        (pid, tid): (u32, u32),
        thread: ThreadId,
        position: Position,
    ) {
        self.kernel.note(position, machine.space(None));
        let process = self.processes.entry(pid).or_default();
        process.note(position, machine.space(Some(pid)));
        self.threads.entry(tid).or_default().note(position, thread);
    }

    /// Notes what `record` has changed, once `builder` has taken it.
    pub fn note_record(
        &mut self,
        builder: &mut EventBuilder<'_>,
        record: &PerfRecord<'_>,
        position: Position,
    ) {
        let Some((pid, tid)) = changed_by(record).filter(|_| !self.threads.is_empty()) else {
            return;
        };
        self.kernel.note(position, builder.machine().space(None));
        if let Some(process) = self.processes.get_mut(&pid) {
            process.note(position, builder.machine().space(Some(pid)));
        }
        if matches!(record.kind, record::COMM | record::FORK)
            && let Some(thread) = self.threads.get_mut(&tid)
        {
            thread.note(position, builder.thread(pid, tid));
        }
    }

    /// The thread with these ids, as it was at `position`.
    pub fn at(&self, pid: u32, tid: u32, position: Position) -> ThreadMoment<'_> {
        let mut times = 0..u64::MAX;
        let kernel = self.kernel.at(position, &mut times);
        let process = self.processes.get(&pid);
        let user = process.and_then(|process| process.at(position, &mut times));
        let thread = self.threads.get(&tid);
        let thread = thread.and_then(|thread| thread.at(position, &mut times));
        ThreadMoment {
            pid,
            tid,
            times,
            thread: thread.copied().unwrap_or_default(),
            spaces: [kernel, user, None].map(|space| space.unwrap_or(&self.foreign)),
        }
    }
}

/// Works out beforehand about how many mappings a [`MachineHistory`] would copy. A process that
/// keeps mapping new addresses as it runs needs a number that grows with the square of its mappings.
#[derive(Default)]
pub(super) struct SnapshotBudget {
    /// The mappings of each process, and under `None` those of the kernel.
    spaces: Map<Option<u32>, Rc<AddressSpace<()>>>,
    sampled: Set<Option<u32>>,
    copied: usize,
}

impl SnapshotBudget {
    /// This many mappings take about 50 MB.
    const MAX_COPIED: usize = 1 << 20;

    pub fn note_sample(&mut self, pid: u32) {
        for owner in [None, Some(pid)] {
            if self.sampled.insert(owner) {
                self.copied += self.spaces.get(&owner).map_or(0, |space| space.len());
            }
        }
    }

    /// Returns `None` if the record changes no mappings.
    pub fn note_record(&mut self, record: &PerfRecord<'_>) -> Option<()> {
        let (pid, _) = changed_by(record)?;
        let mut words = LittleEndianCursor(record.body);
        let (owner, start, length) = match record.kind {
            record::COMM => return None,
            record::FORK if record.misc & MISC_FORK_IS_SYNTHESIZED != 0 => return None,
            record::FORK => {
                let parent = LittleEndianCursor(&record.body[4..]).u32();
                let inherited = self.spaces.get(&parent).cloned().unwrap_or_default();
                self.spaces.insert(Some(pid), inherited);
                return Some(());
            }
            record::KSYMBOL => (None, words.u64()?, words.u32()?.into()),
            _ => {
                let _ids = words.u64()?;
                let owner = Some(pid).filter(|_| !record.is_in_kernel());
                (owner, words.u64()?, words.u64()?)
            }
        };
        let space = self.spaces.entry(owner).or_default();
        if self.sampled.contains(&owner) || Rc::strong_count(space) > 1 {
            self.copied += space.len();
        }
        Rc::make_mut(space).map(Mapping {
            start,
            end: start.saturating_add(length),
            offset: 0,
            module: (),
        });
        Some(())
    }

    pub fn is_kept(&self) -> bool {
        self.copied <= Self::MAX_COPIED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a sampled process stays within the budget if it maps each of `ranges` in turn.
    fn is_kept(ranges: impl Iterator<Item = (u64, u64)>) -> bool {
        let mut budget = SnapshotBudget::default();
        budget.note_sample(5);
        for (start, length) in ranges {
            let header = u64::from(record::MMAP) | 2 << 32 | 32 << 48;
            let bytes = [header, 5 << 32 | 5, start, length].map(u64::to_le_bytes);
            budget.note_record(&PerfRecord::new(bytes.as_flattened()));
        }
        budget.is_kept()
    }

    #[test]
    fn the_pieces_that_a_mapping_leaves_of_others_count_and_what_it_covers_does_not() {
        let pages = || (1..4000).rev().map(|page| page << 12);
        assert!(is_kept(pages().map(|_| (1 << 30, 1 << 12))));
        assert!(is_kept(pages().rev().map(|length| (1 << 30, length))));
        assert!(!is_kept(pages().map(|start| (start, 1 << 12))));
        assert!(!is_kept(pages().map(|length| (1 << 30, length))));
    }
}
