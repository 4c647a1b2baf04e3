//! The largest leaks as a flat list, each under the user's own line.

use std::cmp::Reverse;

use crate::analysis::HeapUsage;
use crate::model::{Interner, Map};
use crate::profile::frames::provenance::AllocatingCode;
use crate::profile::{EntryId, Profile};

const MAX_LEAKS: usize = 10;
const MAX_CALLERS: usize = 3;

/// The leaks of the lines that have the most.
pub(crate) struct LeakList {
    /// Those that a scan found come first. Within each kind, the largest does.
    pub leaks: Vec<Leak>,
    /// The number of further lines that leak, and their bytes.
    pub omitted_lines: u64,
    pub omitted_bytes: u64,
}

/// What one line leaks.
pub(crate) struct Leak {
    pub place: CodePlace,
    /// The callers on the stack that leaks most, innermost first.
    pub callers: Vec<CodePlace>,
    /// All the allocations of the line. Those that leaked were either all scanned, or none was.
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

/// The leaks of one line, of one kind.
#[derive(Default)]
struct LineLeaks {
    usage: HeapUsage,
    /// The bytes and the index of the sample that leaks most.
    heaviest: (u64, Reverse<u32>),
}

impl LeakList {
    /// `profile` must have a weight of the heap, and keep the position of each frame.
    pub fn of(profile: &Profile) -> Self {
        let owners = OwnFrames::new(profile);
        let mut lines = Interner::default();
        let mut allocations = Vec::new();
        let mut leaks: Map<(u32, bool), LineLeaks> = Map::default();
        for (index, row) in (0..).zip(profile.series.heap.iter()) {
            let entries = &profile.tables.entries;
            let owner = owners.of(index).map(|(_, entry)| {
                let position = entries.frame(entry).map(|frame| (frame.file, frame.line));
                (entries.info(entry).function_key, position)
            });
            let line = lines.intern(owner);
            allocations.resize(lines.len(), 0);
            allocations[line as usize] += row.usage.allocations;
            if row.usage.leaked_blocks > 0 || row.usage.leaked > 0 {
                let sum = leaks
                    .entry((line, row.usage.lost_blocks > 0))
                    .or_insert(LineLeaks {
                        heaviest: (0, Reverse(index)),
                        ..LineLeaks::default()
                    });
                sum.usage = sum.usage.plus(&row.usage);
                sum.heaviest = sum.heaviest.max((row.usage.leaked, Reverse(index)));
            }
        }
        // The head of a large structure is small itself, but is the line to mend.
        let mut leaks = Vec::from_iter(leaks);
        leaks.sort_unstable_by_key(|&((line, is_lost), LineLeaks { usage, .. })| {
            (
                !is_lost,
                Reverse(usage.leaked.saturating_add(usage.lost_behind)),
                line,
            )
        });
        let omitted = leaks.split_off(leaks.len().min(MAX_LEAKS));
        leaks.sort_by_key(|((_, is_lost), sum)| (!is_lost, Reverse(sum.usage.leaked)));
        let describe = |((line, _), sum): ((u32, bool), LineLeaks)| {
            let (_, Reverse(sample)) = sum.heaviest;
            let mut places = owners
                .with_callers(sample)
                .map(|entry| CodePlace::of(profile, entry));
            Leak {
                place: places
                    .next()
                    .unwrap_or_else(|| CodePlace::of(profile, EntryId::default())),
                callers: places.take(MAX_CALLERS).collect(),
                usage: HeapUsage {
                    allocations: allocations[line as usize],
                    ..sum.usage
                },
            }
        };
        Self {
            leaks: leaks.into_iter().map(describe).collect(),
            omitted_lines: omitted.len() as u64,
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
        Self {
            profile,
            kinds: tables.entries.ids().map(kind).collect(),
        }
    }

    /// The frame by which the blocks of a sample are known, with its depth.
    fn of(&self, sample: u32) -> Option<(usize, EntryId)> {
        let frames = self.profile.rows_of(sample).enumerate();
        AllocatingCode::best(
            frames.map(|(depth, entry)| (self.kinds[entry.index()], (depth, entry))),
        )
    }

    /// That frame, and then those of its callers that are no less telling.
    fn with_callers(&self, sample: u32) -> impl Iterator<Item = EntryId> {
        let (depth, own) = self.of(sample).unwrap_or_default();
        let worst = self.kinds[own.index()].max(AllocatingCode::Library);
        let frames = self.profile.rows_of(sample).skip(depth);
        frames.filter(move |entry| self.kinds[entry.index()] <= worst)
    }
}
