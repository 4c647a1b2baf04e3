//! Turns recorded stacks of locations into stacks of entries, without the tracer's and the
//! allocator's frames. Addresses were looked up when the recording was loaded, so this does no I/O.
//!
//! There are far fewer locations than stacks, so each location is first mapped to its entries in a
//! small table. Callers that many stacks share are converted once, and stay shared.

use std::sync::Arc;

use super::stack_quality::{FramePointerCheck, RecentSteps};
use crate::diagnostics::Result;
use crate::model::{
    Callers, Deduplication, LocationId, StackId, StackPart, StackQueue, StackSummaries, Stacks,
};
use crate::profile::frames::entries::{EntryId, EntryTable};
use crate::profile::frames::format::FrameFormat;
use crate::profile::frames::strip;
use crate::profile::frames::strip::{FrameFlags, StackPurpose, StripPolicy};
use crate::profile::tables::{ProfileStackId, StackTable};
use crate::recording::Recording;

/// The result of symbolizing one recorded stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackOutcome {
    /// The stack of entries, or `None` if it was not wanted or has nothing to show.
    pub stack: Option<ProfileStackId>,
    /// Whether it had any frames as recorded.
    pub has_frames: bool,
    /// Whether it looks like a broken walk. That means something only if it was walked by frame
    /// pointer.
    pub is_short_walk: bool,
}

/// The stacks of a recording in one frame format, before any filter. Views with the same format and
/// strip policies can share them.
#[derive(Debug)]
pub struct SymbolizedStacks {
    pub policies: Vec<StripPolicy>,
    pub entries: Arc<EntryTable>,
    pub stacks: Arc<StackTable>,
    /// The result for each recorded stack, indexed by policy and then by [`StackId`].
    outcomes: Vec<Vec<StackOutcome>>,
}

impl SymbolizedStacks {
    /// Symbolizes stacks once under each of `policies`. `is_wanted` gets the index of a policy and
    /// a stack, and says whether that pair is needed.
    pub fn new(
        recording: &Recording,
        format: FrameFormat,
        policies: &[StripPolicy],
        is_wanted: impl Fn(usize, StackId) -> bool,
    ) -> Result<Self> {
        let mut entries = EntryTable::new(format);
        let mut stacks = StackTable::default();
        let mut outcomes = Vec::new();
        for (index, &policy) in policies.iter().enumerate() {
            let location_table = LocationTable::new(recording, &mut entries, policy);
            if index == 0 && location_table.deduplication == Deduplication::New {
                stacks.reserve_for(std::slice::from_ref(&recording.stacks));
            }
            let wanted = recording
                .stacks
                .ids()
                .filter(|&stack| is_wanted(index, stack));
            outcomes.push(
                StackSymbolizer::new(recording, &location_table, &mut stacks)
                    .symbolize_all(wanted)?,
            );
        }
        stacks.seal();
        Ok(Self {
            policies: policies.to_vec(),
            entries: Arc::new(entries),
            stacks: Arc::new(stacks),
            outcomes,
        })
    }

    /// Wraps stacks that were derived from other symbolized stacks, and so have no outcomes.
    pub fn from_tables(entries: EntryTable, stacks: StackTable) -> Self {
        Self {
            policies: Vec::new(),
            entries: Arc::new(entries),
            stacks: Arc::new(stacks),
            outcomes: Vec::new(),
        }
    }

    /// The result for each recorded stack under the policy with this index.
    pub fn outcomes(&self, policy: usize) -> &[StackOutcome] {
        &self.outcomes[policy]
    }
}

/// Stacks that are made for each aggregate row of a view, where rows on one recorded stack can
/// differ.
pub struct RowStacks {
    pub symbolized: SymbolizedStacks,
    /// The stack of each aggregate row, indexed by source and then by row.
    pub outcomes: Vec<Vec<StackOutcome>>,
}

/// The entries that one location becomes. It has more than one if calls were inlined there.
#[derive(Clone, Copy)]
struct LocationEntries {
    /// The id of its entry if `count` is 1, and otherwise where its entries start in
    /// [`LocationTable::inline_chains`].
    first: u32,
    count: u16,
    /// The union of the flags of its entries.
    flags: FrameFlags,
}

/// Maps every location to its entries, under one strip policy.
struct LocationTable {
    policy: StripPolicy,
    /// The entries of each location, indexed by [`LocationId`].
    by_location: Vec<LocationEntries>,
    /// The entries of the locations that have several, each chain innermost first.
    inline_chains: Vec<EntryId>,
    /// The flags of each entry, indexed by [`EntryId`].
    flags: Vec<FrameFlags>,
    walk_check: FramePointerCheck,
    /// Whether to look for an equal stack before storing one. That pays only if different locations
    /// can become the same entry.
    deduplication: Deduplication,
}

impl LocationTable {
    fn new(recording: &Recording, entries: &mut EntryTable, policy: StripPolicy) -> Self {
        let code = &*recording.code;
        let format = entries.format;
        let mut flags = Vec::new();
        let mut by_location = Vec::with_capacity(code.locations.len());
        let mut inline_chains = Vec::new();
        let mut may_coincide = false;
        for location in &code.locations {
            let start = inline_chains.len();
            let known_entries = entries.len();
            let lines = policy
                .shown_lines(code, location, format)
                .take(u16::MAX.into());
            inline_chains.extend(lines.map(|line| entries.entry_for_line(code, location, line)));
            may_coincide |= entries.len() == known_entries;
            let new = (flags.len()..entries.len()).map(|index| EntryId(index as u32));
            flags.extend(new.map(|id| strip::flags_of(code, entries, id, policy)));
            let own = &inline_chains[start..];
            let mut mapped = LocationEntries {
                first: start as u32,
                count: own.len() as u16,
                flags: own
                    .iter()
                    .fold(0, |all, id: &EntryId| all | flags[id.index()]),
            };
            if let &[only] = own {
                mapped.first = only.0;
                inline_chains.pop();
            }
            by_location.push(mapped);
        }
        // A heap's rows are never merged, so equal stacks would gain it nothing.
        let is_worth_merging = may_coincide
            && policy.purpose == StackPurpose::Events
            && !are_mostly_reduced(&recording.stacks, &by_location, entries.len());
        let deduplication = if is_worth_merging {
            Deduplication::MaybeKnown
        } else {
            Deduplication::New
        };
        Self {
            policy,
            by_location,
            inline_chains,
            flags,
            walk_check: FramePointerCheck::new(code),
            deduplication,
        }
    }

    /// Appends the entries of `locations` to `entries`, and returns the union of their flags.
    #[inline]
    fn expand(&self, locations: &[LocationId], entries: &mut Vec<EntryId>) -> FrameFlags {
        let mut flags = 0;
        for location in locations {
            let mapped = self.by_location[location.index()];
            flags |= mapped.flags;
            if mapped.count == 1 {
                entries.push(EntryId(mapped.first));
            } else {
                entries.extend_from_slice(
                    &self.inline_chains[mapped.first as usize..][..mapped.count.into()],
                );
            }
        }
        flags
    }
}

/// Whether many `stacks` mostly end at one location for each entry, as they do when a reader has
/// reduced addresses to functions. Few of them then become equal. It goes by a sample of them.
fn are_mostly_reduced(
    stacks: &Stacks<LocationId>,
    by_location: &[LocationEntries],
    entries: usize,
) -> bool {
    /// With fewer stacks than this, looking for equal ones costs next to nothing.
    const MIN_STACKS: usize = 1 << 14;
    const SAMPLED_STACKS: usize = 1024;
    if stacks.len() < MIN_STACKS {
        return false;
    }
    let sampled = stacks.ids().step_by(stacks.len() / SAMPLED_STACKS);
    let mut latest = vec![None; entries];
    let (mut same, mut others) = (0, 0);
    for leaf in sampled.filter_map(|stack| stacks.frames(stack).next()) {
        let mapped = by_location[leaf.index()];
        match mapped.count {
            1 => match latest[mapped.first as usize].replace(leaf) {
                Some(earlier) if earlier == leaf => same += 1,
                Some(_) => others += 1,
                None => {}
            },
            _ => others += 1,
        }
    }
    same > 2 * others
}

/// What is cached for a chain of recorded callers that stacks may share.
#[derive(Clone, Copy, Default)]
struct SymbolizedCallers {
    /// The chain as entries. It is left empty if it has frames that may be stripped.
    symbolized: Callers,
    /// The union of the flags of its frames.
    flags: FrameFlags,
    walk: RecentSteps,
}

/// Converts recorded stacks under one strip policy, and adds them to a table.
struct StackSymbolizer<'a> {
    recording: &'a Recording,
    location_table: &'a LocationTable,
    table: &'a mut StackTable,
    outer: StackSummaries<'a, LocationId, StackId, SymbolizedCallers>,
    /// The result for each recorded stack, indexed by [`StackId`].
    outcomes: Vec<StackOutcome>,
    /// Stacks that wait to be looked up in `table` as one batch.
    queue: StackQueue<EntryId>,
    /// The recorded stack that each one in `queue` came from.
    queued: Vec<StackId>,
    /// A buffer for the frames that a stack does not share.
    own_entries: Vec<EntryId>,
    /// A buffer for the frames of shared callers.
    outer_entries: Vec<EntryId>,
}

impl<'a> StackSymbolizer<'a> {
    fn new(
        recording: &'a Recording,
        location_table: &'a LocationTable,
        table: &'a mut StackTable,
    ) -> Self {
        Self {
            recording,
            location_table,
            table,
            outer: StackSummaries::new(&recording.stacks),
            outcomes: vec![StackOutcome::default(); recording.stacks.len()],
            queue: StackQueue::default(),
            queued: Vec::new(),
            own_entries: Vec::new(),
            outer_entries: Vec::new(),
        }
    }

    fn symbolize_all(mut self, wanted: impl Iterator<Item = StackId>) -> Result<Vec<StackOutcome>> {
        for stack in wanted {
            self.symbolize(stack)?;
            if self.queue.is_full() {
                self.flush_queue()?;
            }
        }
        self.flush_queue()?;
        Ok(self.outcomes)
    }

    #[inline]
    fn symbolize(&mut self, recorded: StackId) -> Result<()> {
        let Self {
            recording,
            location_table,
            ..
        } = *self;
        self.outer.prefetch_after(recorded);
        let own = recording.stacks.own_part(recorded);
        let outer = self.outer(own.callers)?;
        let mut outcome = StackOutcome {
            stack: None,
            has_frames: !own.frames.is_empty() || own.callers.depth() > 0,
            is_short_walk: location_table
                .walk_check
                .extend_inwards(outer.walk, own.frames)
                .is_short(),
        };
        self.own_entries.clear();
        let flags = location_table.expand(
            location_table
                .policy
                .without_unnamed_leaf(&recording.code, own.frames),
            &mut self.own_entries,
        );
        let callers = if location_table.policy.may_strip(flags | outer.flags) {
            self.strip(own.callers)?
        } else {
            outer.symbolized
        };
        let is_empty = self.own_entries.is_empty() && callers.depth() == 0;
        let shown = if is_empty {
            location_table.policy.empty_stack_placeholder()
        } else {
            Some(&self.own_entries[..])
        };
        match (shown, location_table.deduplication) {
            (None, _) => {}
            (Some(frames), Deduplication::New) => {
                outcome.stack = Some(
                    self.table
                        .insert(StackPart { frames, callers }, Deduplication::New)?,
                )
            }
            (Some(frames), Deduplication::MaybeKnown) => {
                self.queue.push(StackPart { frames, callers });
                self.queued.push(recorded);
            }
        }
        self.outcomes[recorded.index()] = outcome;
        Ok(())
    }

    /// Symbolizes a chain of callers, or finds it in the cache.
    #[inline]
    fn outer(&mut self, callers: Callers) -> Result<SymbolizedCallers> {
        let Self {
            location_table,
            table,
            outer_entries: entries,
            ..
        } = self;
        self.outer.of_callers(callers, |outer, locations| {
            entries.clear();
            let flags = outer.flags | location_table.expand(locations, entries);
            let mut symbolized = Callers::default();
            if !location_table.policy.may_strip(flags) {
                symbolized = table.insert_callers(
                    StackPart {
                        frames: entries,
                        callers: outer.symbolized,
                    },
                    location_table.deduplication,
                )?;
            }
            Ok(SymbolizedCallers {
                symbolized,
                flags,
                walk: location_table
                    .walk_check
                    .extend_inwards(outer.walk, locations),
            })
        })
    }

    /// Strips the stack whose innermost frames are in `own_entries`. As many of its `callers` as
    /// stripping may change are first appended to that buffer. Returns the remaining callers.
    fn strip(&mut self, mut callers: Callers) -> Result<Callers> {
        let policy = self.location_table.policy;
        let mut outer = self.outer(callers)?;
        while callers.depth() > 0 && (policy.strips_tracer() || policy.may_strip(outer.flags)) {
            let part = self.recording.stacks.part_of(callers);
            self.location_table
                .expand(part.frames, &mut self.own_entries);
            callers = part.callers;
            outer = self.outer(callers)?;
        }
        policy.strip(&mut self.own_entries, &self.location_table.flags);
        Ok(outer.symbolized)
    }

    fn flush_queue(&mut self) -> Result<()> {
        let symbolized = self.table.insert_all(&mut self.queue)?;
        for (recorded, symbolized) in self.queued.drain(..).zip(symbolized) {
            self.outcomes[recorded.index()].stack = Some(symbolized);
        }
        Ok(())
    }
}
