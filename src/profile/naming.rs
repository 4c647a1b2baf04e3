//! Turns recorded stacks into stacks of entries, without the tracer's and the allocator's frames: each distinct one once.

use std::sync::Arc;

use rayon::prelude::*;

use super::entries::{Entries, EntryId};
use super::health::WalkCheck;
use super::spelling::Spelling;
use super::strip::{self, Marks, Treatment};
use super::tables::NamedStackId;
use crate::model::{Code, LocationId, Result, StackId, StackQueue, Stacks, limits};
use crate::recording::Recording;

/// This many entries are copied for each location, however many it has, since a branch on the number costs more.
const STRIDE: usize = 3;
/// Stacks are named in parts of this size, and parts in windows of this many, on all cores.
const PART: usize = 512;
const WINDOW: usize = 16;

/// What became of a recorded stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fate {
    /// `None` if it was not wanted, or has nothing to show.
    pub stack: Option<NamedStackId>,
    pub has_frames: bool,
    /// If it was walked by frame pointer, that walk looks broken.
    pub is_short_walk: bool,
}

/// The stacks of a recording under one spelling. Views that differ in anything else share these.
#[derive(Debug)]
pub struct NamedStacks {
    pub treatments: Vec<Treatment>,
    pub entries: Arc<Entries>,
    pub stacks: Arc<Stacks<EntryId>>,
    /// By named stack, whether it may have a frame without a name.
    pub may_lack_names: Vec<bool>,
    /// By treatment, and then by recorded stack.
    fates: Vec<Vec<Fate>>,
}

impl NamedStacks {
    /// Names each stack that `is_wanted` under each of `treatments`, which it gets as an index.
    pub fn new(
        recording: &Recording,
        spelling: Spelling,
        treatments: &[Treatment],
        is_wanted: impl Fn(usize, StackId) -> bool + Sync,
    ) -> Result<Self> {
        let mut entries = Entries::new(spelling);
        let mut table = Table::default();
        let mut fates = Vec::new();
        for (index, &treatment) in treatments.iter().enumerate() {
            let namer = StackNamer::new(recording, &mut entries, treatment);
            table.fates = vec![Fate::default(); recording.stacks.len()];
            namer.name_all(&|stack| is_wanted(index, stack), &mut table)?;
            fates.push(std::mem::take(&mut table.fates));
        }
        table.stacks.seal();
        Ok(Self {
            treatments: treatments.to_vec(),
            entries: Arc::new(entries),
            stacks: Arc::new(table.stacks),
            may_lack_names: table.may_lack_names,
            fates,
        })
    }

    /// Stacks that were made from others, and so have no fates of their own.
    pub fn made_of(entries: Arc<Entries>, stacks: Arc<Stacks<EntryId>>, may_lack_names: Vec<bool>) -> Self {
        Self { treatments: Vec::new(), entries, stacks, may_lack_names, fates: Vec::new() }
    }

    /// By recorded stack, its fate under the treatment with this index.
    pub fn fates(&self, treatment: usize) -> &[Fate] {
        &self.fates[treatment]
    }
}

#[derive(Default)]
struct Table {
    stacks: Stacks<EntryId>,
    may_lack_names: Vec<bool>,
    fates: Vec<Fate>,
}

/// Some stacks, named and on their way into the table.
#[derive(Default)]
struct Part {
    queue: StackQueue<EntryId>,
    /// One for each recorded stack. Those that are to have a named one are in the queue, in the same order.
    outcomes: Vec<Named>,
}

struct Named {
    recorded: StackId,
    fate: Fate,
    is_queued: bool,
    may_lack_names: bool,
}

impl Table {
    fn add(&mut self, mut part: Part) -> Result<()> {
        let mut numbers = self.stacks.intern_all(&mut part.queue).into_iter();
        self.may_lack_names.resize(self.stacks.len(), false);
        for Named { recorded, fate, is_queued, may_lack_names } in part.outcomes {
            let stack = if is_queued { numbers.next().map(NamedStackId) } else { None };
            self.fates[recorded.index()] = Fate { stack, ..fate };
            if let Some(stack) = stack {
                self.may_lack_names[stack.index()] |= may_lack_names;
            }
        }
        limits::check_total_frames(self.stacks.total_frames())
    }
}

/// What a location comes to.
#[derive(Clone, Copy)]
struct Slot {
    /// Innermost first. If it has more than fit, the first is where they start in [`StackNamer::long`].
    entries: [EntryId; STRIDE],
    count: u16,
    /// Of all its entries.
    marks: Marks,
}

struct StackNamer<'a> {
    recording: &'a Recording,
    treatment: Treatment,
    /// By location.
    slots: Vec<Slot>,
    long: Vec<EntryId>,
    /// By entry.
    marks: Vec<Marks>,
    walk_check: WalkCheck,
}

impl<'a> StackNamer<'a> {
    fn new(recording: &'a Recording, entries: &mut Entries, treatment: Treatment) -> Self {
        let code: &Code = &recording.code;
        let spelling = entries.spelling;
        let mut marks = Vec::new();
        let mut slots = Vec::with_capacity(code.locations.len());
        let mut long = Vec::new();
        for location in &code.locations {
            let start = long.len();
            let lines = treatment.shown_lines(code, location, spelling).take(u16::MAX.into());
            long.extend(lines.map(|line| entries.of_line(code, location, line)));
            let new = (marks.len()..entries.len()).map(|index| EntryId(index as u32));
            marks.extend(new.map(|id| strip::marks_of(code, entries, id, treatment)));
            let own = &long[start..];
            let mut slot = Slot {
                entries: [EntryId(start as u32); STRIDE],
                count: own.len() as u16,
                marks: own.iter().fold(0, |all, id: &EntryId| all | marks[id.index()]),
            };
            if own.len() <= STRIDE {
                slot.entries[..own.len()].copy_from_slice(own);
                long.truncate(start);
            }
            slots.push(slot);
        }
        Self { recording, treatment, slots, long, marks, walk_check: WalkCheck::new(code) }
    }

    /// Hands the parts to `table` in order, while the next ones are being named.
    fn name_all(&self, is_wanted: &(impl Fn(StackId) -> bool + Sync), table: &mut Table) -> Result<()> {
        let parts: Vec<_> = (0..self.recording.stacks.len().div_ceil(PART)).collect();
        if parts.len() <= WINDOW / 2 {
            return parts.into_iter().try_for_each(|part| table.add(self.name_part(part, is_wanted)));
        }
        // Being on one of the pool's threads saves a handover for each window.
        rayon::scope(|_| {
            let mut ready = Vec::new();
            for window in parts.chunks(WINDOW).chain([&[][..]]) {
                let (outcome, next) = rayon::join(
                    || ready.into_iter().try_for_each(|part| table.add(part)),
                    || window.par_iter().with_max_len(1).map(|&part| self.name_part(part, is_wanted)).collect(),
                );
                outcome?;
                ready = next;
            }
            Ok(())
        })
    }

    fn name_part(&self, number: usize, is_wanted: &impl Fn(StackId) -> bool) -> Part {
        let stacks = &self.recording.stacks;
        let mut part = Part::default();
        let mut gathered = Vec::new();
        let mut buffer = Vec::new();
        let mut stripped = Vec::new();
        let all = (number * PART..stacks.len()).take(PART).map(|stack| StackId(stack as u32));
        for recorded in all.filter(|&stack| is_wanted(stack)) {
            stacks.expect_next(recorded);
            let locations = stacks.gather(recorded, &mut gathered);
            let (mut shown, marks) =
                self.expand(self.treatment.without_first(&self.recording.code, locations), &mut buffer);
            if self.treatment.may_strip(marks) {
                shown.clone_into(&mut stripped);
                self.treatment.strip(&mut stripped, &self.marks);
                shown = &stripped;
            }
            let shown = if shown.is_empty() { self.treatment.in_place_of_no_frames() } else { Some(shown) };
            shown.inspect(|shown| part.queue.push(shown));
            let fate = Fate {
                stack: None,
                has_frames: !locations.is_empty(),
                is_short_walk: self.walk_check.is_short(locations),
            };
            let may_lack_names = marks & strip::UNNAMED != 0;
            part.outcomes.push(Named { recorded, fate, is_queued: shown.is_some(), may_lack_names });
        }
        part
    }

    /// The entries at `locations`, put together in `buffer`, and all their marks.
    #[inline]
    fn expand<'b>(&self, locations: &[LocationId], buffer: &'b mut Vec<EntryId>) -> (&'b [EntryId], Marks) {
        buffer.resize(buffer.len().max(locations.len() * STRIDE), EntryId::default());
        let mut end = 0;
        let mut marks = 0;
        for (index, location) in locations.iter().enumerate() {
            let slot = &self.slots[location.index()];
            let count = usize::from(slot.count);
            if count <= STRIDE {
                buffer[end..end + STRIDE].copy_from_slice(&slot.entries);
            } else {
                let needed = end + count + (locations.len() - index) * STRIDE;
                buffer.resize(buffer.len().max(needed), EntryId::default());
                buffer[end..end + count].copy_from_slice(&self.long[slot.entries[0].index()..][..count]);
            }
            end += count;
            marks |= slot.marks;
        }
        (&buffer[..end], marks)
    }
}
