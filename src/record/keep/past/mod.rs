//! Thins the sums of a recording's past until they fit, and encodes them.
//!
//! No total ever changes. What is given up is detail, of whichever kind takes much of the room, in
//! this order:
//!
//! 1. The steps of time get wider, down to [`FAIR_RESOLUTION`] (`steps`).
//! 2. The smallest threads merge by name, those that have ended first (`threads`).
//! 3. The rarest sizes of a stack's blocks are pooled.
//! 4. The shortest waits lose their locks and wakers.
//! 5. The steps get wider again, down to [`MIN_RESOLUTION`], if that keeps every stack.
//! 6. The smallest stacks merge into their callers. This comes first if they alone do not fit.
//!
//! `scores` says what is small, `choices` picks what to merge, and `merge` applies that everywhere.
//! `readings` thins the kernel's counters and the resident sizes.

mod choices;
mod encode;
mod endings;
mod merge;
mod readings;
mod scans;
mod scores;
mod steps;
mod threads;
mod tree;

use choices::Reduction;
pub use encode::compress;
use scores::Scores;
use tree::StackTree;

use super::processes::LiveProcesses;
use crate::diagnostics::Result;
use crate::model::sums::Sums;
use crate::model::{Attachment, AttachmentKind, Catalog, CounterReading, Set, ThreadId, limits};
use crate::record::records::EventSpec;

/// How many steps there are for each doubling of age: at most, and at least while there is other
/// detail to give up, and at least.
pub const MAX_RESOLUTION: u64 = 32;
const FAIR_RESOLUTION: u64 = 8;
const MIN_RESOLUTION: u64 = 2;

/// How large the past may be.
#[derive(Clone, Copy)]
pub struct Budget {
    bytes: u64,
    /// This bounds the recorder's memory and the time of a report, since entries compress well.
    entries: u64,
}

impl Budget {
    /// The budget of `bytes`, in a file with this much `room`.
    pub fn new(room: u64, bytes: u64) -> Self {
        Self {
            bytes: bytes.min(limits::MAX_SUMMED_BYTES as u64 / 2),
            entries: (room / 160).clamp(300_000, limits::MAX_SUMMED_ENTRIES as u64 / 4),
        }
    }
}

/// All that is known of the time before the recent records. Its scans and accounts are in the
/// catalog.
pub struct Past<'a> {
    catalog: Catalog,
    sums: Sums,
    counters: Vec<CounterReading>,
    /// The readings of resident sizes, in time order.
    sizes: Vec<Attachment>,
    /// All other attachments.
    attachments: Vec<Attachment>,
    /// The threads of the catalog that have been merged into others.
    merged_threads: Set<ThreadId>,
    tree: StackTree,
    processes: &'a LiveProcesses,
    /// The index and the description of the event that carries the heap's packets.
    heap: Option<&'a (usize, EventSpec)>,
}

impl<'a> Past<'a> {
    pub fn new(
        mut catalog: Catalog,
        sums: Sums,
        mut attachments: Vec<Attachment>,
        processes: &'a LiveProcesses,
        heap: Option<&'a (usize, EventSpec)>,
    ) -> Self {
        scans::forget_old_snapshots(&mut catalog);
        endings::thin(&mut attachments);
        let mut counters = Vec::new();
        attachments.retain(|one| {
            let reading = CounterReading::from_attachment(one);
            let is_other = reading.is_none() && one.kind != AttachmentKind::Gaps;
            counters.extend(reading);
            is_other
        });
        let mut sizes =
            Vec::from_iter(attachments.extract_if(.., |one| one.kind == AttachmentKind::Resident));
        sizes.sort_by_key(|one| one.time);
        let is_gaps = |one: &mut Attachment| one.kind == AttachmentKind::GapsSoFar;
        let latest_gaps = attachments.extract_if(.., is_gaps).last();
        // Only the last command line of a process is ever read.
        attachments.dedup_by(|later, earlier| {
            let is_replaced = [later.kind, earlier.kind] == [AttachmentKind::CommandLine; 2]
                && later.pid == earlier.pid;
            is_replaced
                .then(|| std::mem::swap(later, earlier))
                .is_some()
        });
        attachments.extend(latest_gaps);
        Self {
            catalog,
            sums,
            counters,
            sizes,
            attachments,
            merged_threads: Set::default(),
            tree: StackTree::default(),
            processes,
            heap,
        }
    }

    /// The records of a past that is within `budget`, or `None` if there is no more to give up.
    /// `resolution` is changed to what the next fold should use.
    pub fn fit(
        mut self,
        budget: Budget,
        now: u64,
        resolution: &mut u64,
    ) -> Result<Option<Vec<u8>>> {
        self.widen_steps(now, *resolution, budget.entries);
        // Once it has to shrink, it leaves room to grow for a while.
        let mut allowed = 1.0;
        loop {
            let scores = Scores::of(&mut self);
            let mut fullness = scores.entries as f64 / budget.entries as f64;
            let mut records = None;
            if fullness <= allowed {
                let bytes = records.insert(self.encode()).len();
                fullness = fullness.max(bytes as f64 / budget.bytes as f64);
            }
            if fullness <= allowed {
                if fullness < 0.25 {
                    *resolution = MAX_RESOLUTION.min(*resolution * 2);
                }
                return Ok(records);
            }
            allowed = 0.8;
            let is_mostly_steps = scores.repeated_in_steps * 2 > scores.entries;
            let should_widen = |least| is_mostly_steps && *resolution > least;
            let room = allowed / fullness;
            let reduction = |least| Reduction { least, room };
            let has_merged = if scores.of_stacks as f64 > scores.entries as f64 * room.max(0.5) {
                // The stacks alone do not fit, so to give up anything else first would be in vain.
                self.merge_stacks(&scores, room)?
            } else {
                !should_widen(FAIR_RESOLUTION)
                    && (self.merge_details(&scores, reduction(scores.entries / 8))?
                        || (self.sums.merges.stacks || !should_widen(MIN_RESOLUTION))
                            && self.merge_stacks(&scores, room)?)
            };
            if has_merged {
                continue;
            }
            if *resolution > MIN_RESOLUTION {
                *resolution /= 2;
                self.widen_steps(now, *resolution, budget.entries);
            } else if !self.merge_details(&scores, reduction(0))? {
                return Ok(records.filter(|_| fullness <= 1.0));
            }
        }
    }
}
