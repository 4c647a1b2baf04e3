//! Finds how large the recorded processes were in a slice of time, and what their resident memory
//! consisted of: at its peak, and when the allocator held the most free memory.
//!
//! The recorder stores two things. *Readings* are frequent, and give a process's size and its live
//! bytes. *Accounts* are rarer, and divide its anonymous memory page by page.

pub(crate) mod moments;

use std::collections::BTreeMap;

use moments::{Moment, ResidentLog, word_at};

use crate::analysis::Bins;
use crate::model::{
    AllocatorModel, Catalog, PageAccount, PinningBlocks, ResidentPart, ResidentParts, Set,
    SnapshotSource, TimeRange,
};

/// The resident memory of some processes together, in which a page counts once.
#[derive(Debug, Clone)]
pub struct ResidentMemory {
    /// The highest reading, divided as far as a reading can be.
    pub peak: ResidentParts,
    pub detail: ReadingDetail,
    /// The most that any one process ever had, by the kernel's own count, which cannot miss a peak
    /// between two readings. It is 0 for a slice in which that did not rise.
    pub kernel_peak_bytes: u64,
    /// The best division that there is of a moment at or near the peak.
    pub at_peak: ResidentAccount,
    /// The account with the most free memory, if there is any account.
    pub at_widest_gap: Option<ResidentAccount>,
    /// The free memory at the widest gap, unless a teardown freed it.
    held_free: u64,
    /// What would give free memory back at the widest gap, the largest amount first.
    pub advice: Vec<AllocatorAdvice>,
    /// For each bin of time, the most that was resident in it.
    pub timeline: Vec<u64>,
}

/// What the readings of an input have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadingDetail {
    /// The resident size alone, as heaptrack stores it.
    Total,
    /// Anonymous memory, files and shared memory.
    Kinds,
    /// Also the live blocks and the program's own mappings.
    Heap,
    /// The same, but the recording began while the process ran. Its older blocks are in no reading.
    LateHeap,
    /// One reading of every part, in which a shared page counts in full.
    Snapshot(SnapshotSource),
}

/// All the resident memory at one moment, in parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ResidentAccount {
    /// Nanoseconds since the input's first event.
    pub offset: u64,
    pub parts: ResidentParts,
}

/// A setting or a call that would give back about this many bytes.
#[derive(Debug, Clone, Copy)]
pub struct AllocatorAdvice {
    pub remedy: Remedy,
    pub bytes: u64,
}

/// What an [`AllocatorAdvice`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// One of glibc's arenas would do the work of several.
    OneArena,
    /// This allocator has whole free pages that it has not given back.
    Release(AllocatorModel),
    /// glibc keeps free memory at the tops of its threads' arenas.
    TrimArenaTops,
}

impl Moment {
    /// Its accounts, with what only the readings have.
    fn parts(&self) -> ResidentParts {
        let mut parts = self.counted;
        for part in [ResidentPart::Files, ResidentPart::Shared] {
            parts[part] = self.read[part];
        }
        // A large remainder is that of processes without a fresh account.
        let rest = self.read.anonymous().saturating_sub(self.counted.total());
        let part = match rest > self.read.total() / 32 {
            true => ResidentPart::Undivided,
            false => ResidentPart::Unexplained,
        };
        parts[part] = parts[part].saturating_add(rest);
        parts
    }

    /// Its readings, with the parts of its last accounts that seldom change.
    fn parts_by_readings(&self) -> ResidentParts {
        let mut parts = self.read;
        for part in [ResidentPart::Stacks, ResidentPart::Variables] {
            parts[part] = self.counted[part].min(parts[ResidentPart::Undivided]);
            parts[ResidentPart::Undivided] -= parts[part];
        }
        parts
    }
}

/// The moment whose accounts have the most free memory.
fn widest_gap(log: &ResidentLog<'_>) -> Option<Moment> {
    let accounted = log.moments().filter(|one| one.accounted_at.is_some());
    // The accounts of a sampled heap have no free memory, but only what the blocks leave.
    accounted.max_by_key(|one| (one.held_free, one.counted[ResidentPart::Undivided]))
}

/// The blocks that pin free memory at the widest gap in `range`, or `None` if no account has them.
pub fn pins(
    catalog: &Catalog,
    range: TimeRange,
    pids: Option<&Set<u32>>,
) -> Option<Vec<PinningBlocks>> {
    let log = ResidentLog::new(catalog, range, pids);
    let accounts = log.accounts_at(widest_gap(&log)?.time);
    // A recording of fixed size has room for the pins of only its widest gaps.
    let has_lost_pins = |account: &&PageAccount| {
        account.time < catalog.summed_until()
            && account.parts[ResidentPart::Pinned] > 0
            && account.pins.is_empty()
    };
    let is_divided = accounts.iter().any(|account| account.parts.free() > 0)
        && !accounts.iter().all(has_lost_pins);
    is_divided.then(|| accounts.iter().flat_map(|one| &one.pins).copied().collect())
}

impl ResidentMemory {
    /// The resident memory within `range`, if the input has readings of it. `first` is the time of
    /// the input's first event.
    pub fn of(
        catalog: &Catalog,
        range: TimeRange,
        pids: Option<&Set<u32>>,
        first: u64,
        bins: Option<Bins>,
    ) -> Option<Self> {
        let log = ResidentLog::new(catalog, range, pids);
        let highest = log.moments().max_by_key(|one| one.read.total())?;
        let peak = Some(highest.read.total()).filter(|&bytes| bytes > 0)?;
        let account = |time: u64, parts| ResidentAccount {
            offset: time.saturating_sub(first),
            parts,
        };
        let accounted = |one: &Moment| Some(account(one.accounted_at?, one.parts()));
        // An allocator seldom gives memory back, so a process stays at its peak for long. The
        // moment with the most live bytes is the one that shows why it got there.
        let is_near_peak = |parts: &ResidentParts| parts.total() >= peak - peak / 32;
        let in_use = |parts: &ResidentParts| parts.sum(&[ResidentPart::Live, ResidentPart::Mapped]);
        let from_accounts = log
            .moments()
            .filter(|one| one.teardowns == 0 && is_near_peak(&one.read))
            .filter(|one| one.read.anonymous().abs_diff(one.counted.total()) <= peak / 32)
            .filter_map(|one| Some((one, accounted(&one)?)))
            .max_by_key(|(one, _)| in_use(&one.read));
        let near = log.moments().filter(|one| is_near_peak(&one.read));
        let fullest = near.max_by_key(|one| in_use(&one.read)).unwrap_or(highest);
        // A snapshot has one moment, whose account is the best there is even if it leaves a rest.
        let only = Some(&highest).filter(|_| catalog.conventions.snapshot.is_some());
        let at_peak = only
            .and_then(|one| Some((*one, accounted(one)?)))
            .or(from_accounts)
            .filter(|(one, _)| in_use(&one.read) >= in_use(&fullest.read).saturating_sub(peak / 8))
            .map_or_else(
                || account(fullest.time.max(range.start), fullest.parts_by_readings()),
                |(_, account)| account,
            );
        let widest = widest_gap(&log);
        let has_word = |index| log.readings.iter().any(|one| word_at(one, index).is_some());
        let kernel_peak = |until: u64| {
            let earlier = log.readings.iter().filter(|one| one.time < until);
            earlier.filter_map(|one| word_at(one, 3)).max().unwrap_or(0)
        };
        Some(Self {
            peak: highest.read,
            detail: match (has_word(5), has_word(1)) {
                _ if let Some(source) = catalog.conventions.snapshot => {
                    ReadingDetail::Snapshot(source)
                }
                (true, _) if catalog.host.subject().is_some_and(|it| !it.pids.is_empty()) => {
                    ReadingDetail::LateHeap
                }
                (true, _) => ReadingDetail::Heap,
                (_, true) => ReadingDetail::Kinds,
                _ => ReadingDetail::Total,
            },
            kernel_peak_bytes: Some(kernel_peak(u64::MAX))
                .filter(|&bytes| bytes > kernel_peak(range.start))
                .unwrap_or(0),
            at_peak,
            at_widest_gap: widest.as_ref().and_then(accounted),
            held_free: widest.map_or(0, |widest| widest.held_free),
            advice: widest.map_or(Vec::new(), |one| advice(&log.accounts_at(one.time), peak)),
            timeline: bins.map_or(Vec::new(), |bins| timeline(&log, bins)),
        })
    }

    pub fn is_of_heap(&self) -> bool {
        !matches!(self.detail, ReadingDetail::Total | ReadingDetail::Kinds)
    }

    /// Whether the account at the widest gap is the last one, and the only one with the blocks that
    /// are older than the recording.
    pub fn has_walk_at_end(&self) -> bool {
        self.detail == ReadingDetail::LateHeap && self.held_free > 0
    }

    /// Whether the widest gap has enough more free memory than the peak to be shown beside it.
    pub fn has_wider_gap(&self) -> bool {
        let more = self.held_free.saturating_sub(self.at_peak.parts.free());
        more > self.peak.total() / 32 || (more > 0 && self.has_walk_at_end())
    }

    /// The account to show where there is room for one: that of the widest gap, if its free memory
    /// is worth a look, and that moment is not a small matter beside the peak.
    pub fn main_account(&self) -> &ResidentAccount {
        let peak = self.peak.total();
        let is_wide = |account: &&ResidentAccount| {
            self.has_walk_at_end()
                || self.held_free >= notable_bytes(peak)
                    && (account.parts.total() >= peak / 2 || self.held_free >= peak / 4)
        };
        self.at_widest_gap
            .as_ref()
            .filter(is_wide)
            .unwrap_or(&self.at_peak)
    }
}

/// The least free memory that is worth a word, in processes of this size.
pub fn notable_bytes(peak: u64) -> u64 {
    (peak / 10).max(4 << 20)
}

fn advice(accounts: &[&PageAccount], peak: u64) -> Vec<AllocatorAdvice> {
    let mut amounts = BTreeMap::<Remedy, u64>::new();
    for account in accounts.iter().filter(|account| !account.is_teardown) {
        let remedies = [
            (Some(Remedy::OneArena), account.arena_excess),
            (
                account.allocator.map(Remedy::Release),
                account.parts[ResidentPart::Returnable],
            ),
            (
                Some(Remedy::TrimArenaTops),
                account.parts[ResidentPart::Cached],
            ),
        ];
        for (remedy, bytes) in remedies {
            if let Some(sum) = remedy.map(|remedy| amounts.entry(remedy).or_default()) {
                *sum = sum.saturating_add(bytes);
            }
        }
    }
    // The advice on the arenas' tops names the same setting, and is then about more.
    if amounts.get(&Remedy::OneArena) < amounts.get(&Remedy::TrimArenaTops) {
        amounts.remove(&Remedy::OneArena);
    }
    let notable = amounts
        .into_iter()
        .filter(|&(_, bytes)| bytes >= notable_bytes(peak));
    let mut advice: Vec<_> = notable
        .map(|(remedy, bytes)| AllocatorAdvice { remedy, bytes })
        .collect();
    advice.sort_by_key(|one| std::cmp::Reverse(one.bytes));
    advice
}

fn timeline(log: &ResidentLog<'_>, bins: Bins) -> Vec<u64> {
    let (mut highest, mut level) = (Vec::new(), 0);
    for moment in log.moments() {
        let bin = bins.index(moment.time);
        highest.resize(bin + 1, level);
        level = moment.read.total();
        highest[bin] = level.max(highest[bin]);
    }
    highest.resize(bins.count, level);
    highest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::testing::TestInput;
    use crate::model::{Attachment, AttachmentKind};

    const MIB: u64 = 1 << 20;

    /// Adds a reading of 100 MiB at `time`, and its account. What is not live or pinned is
    /// returnable.
    fn add(catalog: &mut Catalog, time: u64, [live, pinned]: [u64; 2], is_teardown: bool) {
        let words = [100, 0, 0, 100, live, 0].map(|size| (size * MIB).to_le_bytes());
        catalog.host.attach(vec![Attachment {
            pid: 1,
            time,
            kind: AttachmentKind::Resident,
            bytes: words.concat(),
        }]);
        let mut parts = ResidentParts::default();
        parts[ResidentPart::Live] = live * MIB;
        parts[ResidentPart::Pinned] = pinned * MIB;
        parts[ResidentPart::Returnable] = (100 - live - pinned) * MIB;
        catalog.accounts.push(PageAccount {
            pid: 1,
            time,
            parts,
            is_teardown,
            allocator: Some(AllocatorModel::Glibc),
            ..PageAccount::default()
        });
    }

    #[test]
    fn what_a_program_frees_on_its_way_out_is_no_gap() {
        let mut catalog = TestInput::new().catalog;
        add(&mut catalog, 10, [98, 1], false);
        add(&mut catalog, 20, [60, 38], false);
        add(&mut catalog, 30, [0, 1], true);
        let within = |start, end| {
            let resident =
                ResidentMemory::of(&catalog, TimeRange { start, end }, None, 0, None).unwrap();
            assert!(resident.advice.is_empty());
            [
                resident.at_peak.offset,
                resident.at_widest_gap.unwrap().offset,
            ]
        };
        assert_eq!(within(0, 40), [10, 20]);
        assert_eq!(within(12, 18), [10, 10]);
        assert_eq!(within(25, 40), [20, 20]);
    }
}
