//! Decides when the resident memory of a process is worth a new account.
//!
//! An account takes time in proportion to the heap, during which a busy program waits for the
//! recorder. So one is taken only when much has changed, and when the last is long enough ago. The
//! exception is a gap between resident and live memory that is clearly the widest so far.
//!
//! None is taken while the live bytes are falling. The gap is widest where a fall ends, and a fall
//! that ends in the process's exit is only its teardown.

use crate::model::SECOND;

/// A fall is over once the live bytes rise, or have not fallen for this long.
const FALL_TIMEOUT: u64 = SECOND / 20;
/// A change of less than this many bytes is not worth an account.
const MIN_CHANGE: u64 = 256 << 10;

/// The size of a process at one look, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapLevels {
    /// Its resident anonymous memory.
    pub resident: u64,
    /// Its live blocks with their headers, and its own mappings.
    pub used: u64,
}

impl HeapLevels {
    fn apparent_gap(self) -> i128 {
        i128::from(self.resident) - i128::from(self.used)
    }
}

/// How much a process needs a new account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It has changed by this many bytes.
    Changed(u64),
    /// It has changed by this many bytes, and is larger than at any account.
    Grown(u64),
    /// It has a gap of this many bytes, which is clearly wider than any before.
    WidestGap(u64),
}

impl Urgency {
    /// The recorder waits this many times the CPU time of the last account before it takes this one.
    pub fn wait_factor(self) -> u64 {
        match self {
            Self::Changed(_) => 48,
            Self::Grown(_) => 16,
            Self::WidestGap(_) => 1,
        }
    }
}

/// What is remembered of one process between looks.
#[derive(Default)]
pub struct AccountPacer {
    /// When it was first looked at.
    since: Option<u64>,
    at_last_look: HeapLevels,
    /// When its live bytes last fell, unless they have risen since.
    fell_at: Option<u64>,
    /// What was in use before that fall began.
    fell_from: u64,
    at_last_account: HeapLevels,
    last_account_time: u64,
    /// The most resident memory, and the widest gap, at any of its accounts.
    highest: u64,
    widest: u64,
    /// The apparent gap at the last account, less the free memory that it found. Stacks make this
    /// positive, and blocks that were never touched make it negative.
    bias: i128,
}

impl AccountPacer {
    /// Notes the levels at `time`, and says whether an account is wanted.
    pub fn look(&mut self, time: u64, levels: HeapLevels) -> Option<Urgency> {
        let age = time.saturating_sub(*self.since.get_or_insert(time));
        let before = std::mem::replace(&mut self.at_last_look, levels).used;
        if levels.used.abs_diff(before) > levels.resident / 4096 {
            if !self.is_falling(time) {
                self.fell_from = before;
            }
            self.fell_at = (levels.used < before).then_some(time);
        }
        let change = u64::max(
            levels.resident.abs_diff(self.at_last_account.resident),
            levels.used.abs_diff(self.at_last_account.used),
        );
        let least_change = MIN_CHANGE.max(levels.resident / 64);
        if self.is_falling(time) || change < least_change {
            return None;
        }
        let gap = u64::try_from(levels.apparent_gap() - self.bias).unwrap_or(0);
        if gap > (self.widest + self.widest / 8).max(levels.resident / 8) + MIN_CHANGE {
            return Some(Urgency::WidestGap(gap));
        }
        if levels.resident > self.highest + least_change {
            return Some(Urgency::Grown(change));
        }
        // Accounts of a heap that only goes up and down come ever more rarely, to bound the file.
        let is_record = gap > self.widest + least_change;
        let is_due = time.saturating_sub(self.last_account_time) > age / 32;
        (is_record || is_due).then_some(Urgency::Changed(change))
    }

    /// Whether a process that ends at `time` has just freed enough to change its account.
    pub fn is_teardown(&self, time: u64) -> bool {
        let HeapLevels { resident, used } = self.at_last_look;
        self.is_falling(time) && self.fell_from.saturating_sub(used) > MIN_CHANGE.max(resident / 32)
    }

    fn is_falling(&self, time: u64) -> bool {
        self.fell_at
            .is_some_and(|fell_at| time < fell_at + FALL_TIMEOUT)
    }

    /// Notes that an account was taken at the levels of the last look.
    pub fn note_account(&mut self, time: u64) {
        self.at_last_account = self.at_last_look;
        self.last_account_time = time;
        self.highest = self.highest.max(self.at_last_look.resident);
    }

    /// Notes the `gap` that an account found, at these `levels`.
    pub fn note_gap(&mut self, levels: HeapLevels, gap: u64) {
        self.widest = self.widest.max(gap);
        self.bias = levels.apparent_gap() - i128::from(gap);
    }

    /// Notes that the last account could not be used, so that another is wanted.
    pub fn forget_account(&mut self) {
        self.at_last_account = HeapLevels::default();
    }

    pub fn has_account(&self) -> bool {
        self.last_account_time != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks, 10 ms apart, at which accounts are wanted of these resident and used mebibytes.
    /// Another `untouched` are in use and not resident.
    fn accounts(untouched: u64, sizes: impl Iterator<Item = (u64, u64)>) -> Vec<(usize, Urgency)> {
        let mut pacer = AccountPacer::default();
        let account_at = |(look, (resident, used)): (usize, (u64, u64))| {
            let time = (1 + look as u64) * SECOND / 100;
            let levels = HeapLevels {
                resident: resident << 20,
                used: (used + untouched) << 20,
            };
            let urgency = pacer.look(time, levels)?;
            pacer.note_account(time);
            pacer.note_gap(levels, (resident - used) << 20);
            Some((look, urgency))
        };
        sizes.enumerate().filter_map(account_at).collect()
    }

    #[test]
    fn the_widest_gap_is_taken_at_the_end_of_a_fall_whatever_is_untouched() {
        let used = [100, 100, 70, 40, 10, 10, 10, 10, 10, 10, 10, 10];
        for untouched in [0, 200] {
            let taken = accounts(untouched, used.into_iter().map(|used| (100, used)));
            assert_eq!(taken[1..], [(9, Urgency::WidestGap(90 << 20))]);
        }
    }

    #[test]
    fn an_hour_of_ups_and_downs_takes_a_few_hundred_accounts() {
        let count = accounts(0, (0..360_000).map(|look| (100, 50 + look % 10 * 5))).len();
        assert!((100..500).contains(&count), "{count}");
    }
}
