//! The largest leaks as a flat list, each under the user's own line.

use std::cmp::Reverse;

use crate::analysis::{HeapRow, HeapUsage};
use crate::model::{Interner, Map};
use crate::profile::frames::provenance::AllocatingCode;
use crate::profile::{EntryId, EntryTable, Profile};

const MAX_LEAKS: usize = 10;
const MAX_CALLERS: usize = 3;

/// The largest leaks.
pub(crate) struct LeakList {
    /// Those that a scan found come first. Within each kind, the largest does.
    pub leaks: Vec<Leak>,
    /// The number of further leaks, and their bytes.
    pub omitted: u64,
    pub omitted_bytes: u64,
}

/// What one line leaks when it is reached from one caller. Without the caller, all the leaks that
/// pass through a constructor would be one.
pub(crate) struct Leak {
    pub place: CodePlace,
    /// The callers that all the leaking stacks share, innermost first.
    pub callers: Vec<CodePlace>,
    /// The figures of the leaked blocks, which were either all scanned or none was. `allocations`
    /// counts the other blocks from there too.
    pub usage: HeapUsage,
}

/// A function, and a line of it if that is known.
pub(crate) struct CodePlace {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Leak {
    /// Whether a scan found its blocks to be lost. Otherwise they were only never freed.
    pub fn is_lost(&self) -> bool {
        self.usage.lost_blocks > 0
    }
}

/// A leak that is being added up.
struct LeakSum {
    usage: HeapUsage,
    /// The user's own frame, and the callers that its stacks have shared so far.
    frames: Vec<EntryId>,
}

impl LeakList {
    /// `profile` must have a weight of the heap, and keep the position of each frame.
    pub fn of(profile: &Profile) -> Self {
        let own = OwnFrames::new(profile);
        let mut origins = Interner::default();
        let mut allocations = Vec::new();
        let mut leaks: Map<(u32, bool), LeakSum> = Map::default();
        for (index, HeapRow { usage, .. }) in (0..).zip(profile.series.heap.iter()) {
            let mut lines = own.frames(index).map(|entry| own.lines[entry.index()]);
            let origin = origins.intern([lines.next(), lines.next()]);
            allocations.resize(origins.len(), 0);
            allocations[origin as usize] += usage.allocations;
            if usage.leaked_blocks == 0 && usage.leaked == 0 {
                continue;
            }
            let sum = leaks
                .entry((origin, usage.lost_blocks > 0))
                .or_insert_with(|| LeakSum {
                    usage: HeapUsage::default(),
                    frames: own.frames(index).take(1 + MAX_CALLERS).collect(),
                });
            sum.usage = sum.usage.plus(&usage);
            let pairs = sum.frames.iter().zip(own.frames(index));
            let shared = pairs
                .take_while(|(a, b)| own.lines[a.index()] == own.lines[b.index()])
                .count();
            sum.frames.truncate(shared);
        }
        // The head of a large structure is small itself, but is the line to mend.
        let mut leaks = Vec::from_iter(leaks);
        leaks.sort_unstable_by_key(|&((origin, is_lost), LeakSum { usage, .. })| {
            (
                !is_lost,
                Reverse(usage.leaked.saturating_add(usage.lost_behind)),
                origin,
            )
        });
        let omitted = leaks.split_off(leaks.len().min(MAX_LEAKS));
        leaks.sort_by_key(|((_, is_lost), sum)| (!is_lost, Reverse(sum.usage.leaked)));
        let describe = |((origin, _), sum): ((u32, bool), LeakSum)| {
            let mut places = sum
                .frames
                .iter()
                .map(|&entry| CodePlace::of(profile, entry));
            Leak {
                place: places
                    .next()
                    .unwrap_or_else(|| CodePlace::of(profile, EntryTable::UNKNOWN)),
                callers: places.collect(),
                usage: HeapUsage {
                    allocations: allocations[origin as usize],
                    ..sum.usage
                },
            }
        };
        Self {
            leaks: leaks.into_iter().map(describe).collect(),
            omitted: omitted.len() as u64,
            omitted_bytes: omitted.iter().map(|(_, sum)| sum.usage.leaked).sum(),
        }
    }
}

impl CodePlace {
    fn of(profile: &Profile, entry: EntryId) -> Self {
        let position = profile.position_of(entry);
        Self {
            function: profile.label_with_module(entry).into_owned(),
            file: position.map(|position| position.file.to_owned()),
            line: position.map(|position| position.line),
        }
    }
}

/// Picks from stacks the frames that say what a block is for.
struct OwnFrames<'p> {
    profile: &'p Profile,
    /// Indexed by entry.
    kinds: Vec<AllocatingCode>,
    /// For each entry, a number that those of one line of one function share.
    lines: Vec<u32>,
}

impl<'p> OwnFrames<'p> {
    fn new(profile: &'p Profile) -> Self {
        let tables = &profile.tables;
        let mut by_function = Map::default();
        let kind = |entry| match tables.entries.frame(entry).map(|frame| frame.function) {
            Some(function) => *by_function
                .entry(function)
                .or_insert_with(|| AllocatingCode::of(&tables.code, function)),
            None => AllocatingCode::Runtime,
        };
        let mut lines = Interner::default();
        let line = |entry| {
            let position = tables
                .entries
                .frame(entry)
                .map(|frame| (frame.file, frame.line));
            lines.intern((tables.entries.info(entry).function_key, position))
        };
        Self {
            profile,
            kinds: tables.entries.ids().map(kind).collect(),
            lines: tables.entries.ids().map(line).collect(),
        }
    }

    /// The frames of a sample that are of the most telling kind that it has, innermost first.
    fn frames(&self, sample: u32) -> impl Iterator<Item = EntryId> {
        let frames = self.profile.rows_of(sample);
        let kinds = frames.clone().map(|entry| self.kinds[entry.index()]);
        let best = AllocatingCode::best(kinds.map(|kind| (kind, kind)));
        frames.filter(move |entry| Some(self.kinds[entry.index()]) == best)
    }
}
