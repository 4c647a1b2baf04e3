//! Turns recorded stacks into stacks of entries, without the tracer's and the allocator's frames. Callers that many
//! stacks share are named once, and stay shared.

use std::sync::Arc;

use super::health::{RecentSteps, WalkCheck};
use crate::diagnostics::Result;
use crate::model::{
    Callers, Code, Deduplication, LocationId, StackId, StackPart, StackQueue, StackSummaries,
};
use crate::profile::frames::entries::{Entries, EntryId};
use crate::profile::frames::format::FrameFormat;
use crate::profile::frames::strip;
use crate::profile::frames::strip::{FrameFlags, StackPurpose, StripPolicy};
use crate::profile::tables::{NamedStackId, StackTable};
use crate::recording::Recording;

/// What became of a recorded stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackOutcome {
    /// `None` if it was not wanted, or has nothing to show.
    pub stack: Option<NamedStackId>,
    pub has_frames: bool,
    /// If it was walked by frame pointer, that walk looks broken.
    pub is_short_walk: bool,
}

/// The stacks of a recording under one spelling. Views that differ in anything else share these.
#[derive(Debug)]
pub struct SymbolizedStacks {
    pub treatments: Vec<StripPolicy>,
    pub entries: Arc<Entries>,
    pub stacks: Arc<StackTable>,
    /// By treatment, and then by recorded stack.
    fates: Vec<Vec<StackOutcome>>,
}

impl SymbolizedStacks {
    /// Names each stack that `is_wanted` under each of `treatments`, which it gets as an index.
    pub fn new(
        recording: &Recording,
        spelling: FrameFormat,
        treatments: &[StripPolicy],
        is_wanted: impl Fn(usize, StackId) -> bool,
    ) -> Result<Self> {
        let mut entries = Entries::new(spelling);
        let mut stacks = StackTable::default();
        let mut fates = Vec::new();
        for (index, &treatment) in treatments.iter().enumerate() {
            let slots = Slots::new(&recording.code, &mut entries, treatment);
            let wanted = recording
                .stacks
                .ids()
                .filter(|&stack| is_wanted(index, stack));
            fates.push(StackNamer::new(recording, &slots, &mut stacks).name_all(wanted)?);
        }
        stacks.seal();
        Ok(Self {
            treatments: treatments.to_vec(),
            entries: Arc::new(entries),
            stacks: Arc::new(stacks),
            fates,
        })
    }

    /// Stacks that were made from others, and so have no fates of their own.
    pub fn made_of(entries: Entries, stacks: StackTable) -> Self {
        Self {
            treatments: Vec::new(),
            entries: Arc::new(entries),
            stacks: Arc::new(stacks),
            fates: Vec::new(),
        }
    }

    /// By recorded stack, its fate under the treatment with this index.
    pub fn fates(&self, treatment: usize) -> &[StackOutcome] {
        &self.fates[treatment]
    }
}

/// What a location comes to.
#[derive(Clone, Copy)]
struct Slot {
    /// Its one entry, or else where its entries start in [`Slots::long`].
    first: u32,
    count: u16,
    /// Of all its entries.
    marks: FrameFlags,
}

/// What all locations come to under one treatment.
struct Slots {
    treatment: StripPolicy,
    /// By location.
    slots: Vec<Slot>,
    /// Innermost first.
    long: Vec<EntryId>,
    /// By entry.
    marks: Vec<FrameFlags>,
    walk_check: WalkCheck,
    /// Whether stacks that differ as recorded are worth comparing once they are named.
    novelty: Deduplication,
}

impl Slots {
    fn new(code: &Code, entries: &mut Entries, treatment: StripPolicy) -> Self {
        let spelling = entries.spelling;
        let mut marks = Vec::new();
        let mut slots = Vec::with_capacity(code.locations.len());
        let mut long = Vec::new();
        let mut may_coincide = false;
        for location in &code.locations {
            let start = long.len();
            let known_entries = entries.len();
            let lines = treatment
                .shown_lines(code, location, spelling)
                .take(u16::MAX.into());
            long.extend(lines.map(|line| entries.of_line(code, location, line)));
            may_coincide |= entries.len() == known_entries;
            let new = (marks.len()..entries.len()).map(|index| EntryId(index as u32));
            marks.extend(new.map(|id| strip::marks_of(code, entries, id, treatment)));
            let own = &long[start..];
            let mut slot = Slot {
                first: start as u32,
                count: own.len() as u16,
                marks: own
                    .iter()
                    .fold(0, |all, id: &EntryId| all | marks[id.index()]),
            };
            if let &[only] = own {
                slot.first = only.0;
                long.pop();
            }
            slots.push(slot);
        }
        // The rows of a heap stay apart whatever their stacks are.
        let is_worth_merging = may_coincide && treatment.purpose == StackPurpose::Events;
        let novelty = if is_worth_merging {
            Deduplication::MaybeKnown
        } else {
            Deduplication::New
        };
        Self {
            treatment,
            slots,
            long,
            marks,
            walk_check: WalkCheck::new(code),
            novelty,
        }
    }

    /// Appends the entries at `locations`, and returns all their marks.
    #[inline]
    fn expand(&self, locations: &[LocationId], entries: &mut Vec<EntryId>) -> FrameFlags {
        let mut marks = 0;
        for location in locations {
            let slot = self.slots[location.index()];
            marks |= slot.marks;
            if slot.count == 1 {
                entries.push(EntryId(slot.first));
            } else {
                entries.extend_from_slice(&self.long[slot.first as usize..][..slot.count.into()]);
            }
        }
        marks
    }
}

/// What some recorded callers come to.
#[derive(Clone, Copy, Default)]
struct Outer {
    /// Not made if they have frames that may be stripped.
    named: Callers,
    marks: FrameFlags,
    walk: RecentSteps,
}

struct StackNamer<'a> {
    recording: &'a Recording,
    slots: &'a Slots,
    table: &'a mut StackTable,
    outer: StackSummaries<'a, LocationId, StackId, Outer>,
    /// By recorded stack.
    fates: Vec<StackOutcome>,
    queue: StackQueue<EntryId>,
    /// What the stacks in the queue were recorded as.
    queued: Vec<StackId>,
    /// Buffers that are used again and again.
    own_entries: Vec<EntryId>,
    outer_entries: Vec<EntryId>,
}

impl<'a> StackNamer<'a> {
    fn new(recording: &'a Recording, slots: &'a Slots, table: &'a mut StackTable) -> Self {
        Self {
            recording,
            slots,
            table,
            outer: StackSummaries::new(&recording.stacks),
            fates: vec![StackOutcome::default(); recording.stacks.len()],
            queue: StackQueue::default(),
            queued: Vec::new(),
            own_entries: Vec::new(),
            outer_entries: Vec::new(),
        }
    }

    fn name_all(mut self, wanted: impl Iterator<Item = StackId>) -> Result<Vec<StackOutcome>> {
        for stack in wanted {
            self.name(stack)?;
            if self.queue.is_full() {
                self.empty_queue()?;
            }
        }
        self.empty_queue()?;
        Ok(self.fates)
    }

    #[inline]
    fn name(&mut self, recorded: StackId) -> Result<()> {
        let Self {
            recording, slots, ..
        } = *self;
        self.outer.prefetch_after(recorded);
        let own = recording.stacks.own_part(recorded);
        let outer = self.outer(own.callers)?;
        let mut fate = StackOutcome {
            stack: None,
            has_frames: !own.frames.is_empty() || own.callers.depth() > 0,
            is_short_walk: slots.walk_check.inside(outer.walk, own.frames).is_short(),
        };
        self.own_entries.clear();
        let marks = slots.expand(
            slots.treatment.without_first(&recording.code, own.frames),
            &mut self.own_entries,
        );
        let callers = if slots.treatment.may_strip(marks | outer.marks) {
            self.strip(own.callers)?
        } else {
            outer.named
        };
        let is_empty = self.own_entries.is_empty() && callers.depth() == 0;
        let shown = if is_empty {
            slots.treatment.in_place_of_no_frames()
        } else {
            Some(&self.own_entries[..])
        };
        match (shown, slots.novelty) {
            (None, _) => {}
            (Some(frames), Deduplication::New) => {
                fate.stack = Some(
                    self.table
                        .insert(StackPart { frames, callers }, Deduplication::New)?,
                )
            }
            (Some(frames), Deduplication::MaybeKnown) => {
                self.queue.push(StackPart { frames, callers });
                self.queued.push(recorded);
            }
        }
        self.fates[recorded.index()] = fate;
        Ok(())
    }

    #[inline]
    fn outer(&mut self, callers: Callers) -> Result<Outer> {
        let Self {
            slots,
            table,
            outer_entries: entries,
            ..
        } = self;
        self.outer.of_callers(callers, |outer, locations| {
            entries.clear();
            let marks = outer.marks | slots.expand(locations, entries);
            let mut named = Callers::default();
            if !slots.treatment.may_strip(marks) {
                named = table.insert_callers(
                    StackPart {
                        frames: entries,
                        callers: outer.named,
                    },
                    slots.novelty,
                )?;
            }
            Ok(Outer {
                named,
                marks,
                walk: slots.walk_check.inside(outer.walk, locations),
            })
        })
    }

    /// Adds to the stack's own entries those of its `callers` that stripping must see, and strips them. Returns the rest.
    fn strip(&mut self, mut callers: Callers) -> Result<Callers> {
        let treatment = self.slots.treatment;
        let mut outer = self.outer(callers)?;
        while callers.depth() > 0 && (treatment.strips_tracer() || treatment.may_strip(outer.marks))
        {
            let part = self.recording.stacks.part_of(callers);
            self.slots.expand(part.frames, &mut self.own_entries);
            callers = part.callers;
            outer = self.outer(callers)?;
        }
        treatment.strip(&mut self.own_entries, &self.slots.marks);
        Ok(outer.named)
    }

    fn empty_queue(&mut self) -> Result<()> {
        let named = self.table.insert_all(&mut self.queue)?;
        for (recorded, named) in self.queued.drain(..).zip(named) {
            self.fates[recorded.index()].stack = Some(named);
        }
        Ok(())
    }
}
