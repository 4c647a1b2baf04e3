//! Decides which of a thread's samples stand for CPU time.
//!
//! Windows does not say whether a suspended thread was running, preempted or blocked. It does say how much CPU time the
//! thread has used, and the thread's place says what it was likely doing. So a sample is kept if the thread's CPU time
//! can pay for it, and the likeliest places are paid first. The samples then add up to that time.

const MILLISECOND: i64 = 1_000_000;
/// How far samples may be ahead of a clock that moves in steps.
const OVERDRAFT: i64 = 16 * MILLISECOND;
/// So much time without a sample to show for it is no accident: the thread spins on waits that return at once.
const SPINNING: i64 = 24 * MILLISECOND;
/// Time older than this says nothing of what the thread does now.
const MOST_SAVED: i64 = 40 * MILLISECOND;
/// What a blocked thread spends on being suspended: as a rule, and at the most.
const COST_OF_A_LOOK: i64 = MILLISECOND / 20;
const MOST_COST_OF_A_LOOK: i64 = MILLISECOND / 4;
/// The gain in CPU time that shows that a thread has woken.
const STIRRING: i64 = MILLISECOND / 5;
/// For how long a thread is looked at in every round after a sign of life. Looking only when its clock has just moved
/// would miss the start of each burst of work.
const ATTENTION: u64 = 250 * MILLISECOND as u64;

/// What a thread was in when it was suspended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// The program's own code, or a library's.
    Code,
    /// A system call that may work or may block, such as a read.
    SystemCall,
    /// A system call that is there to block.
    Wait,
}

/// All times are nanoseconds.
pub struct Ledger {
    /// The thread's CPU time when it was last looked at.
    used: u64,
    /// CPU time that no sample stands for yet.
    balance: i64,
    attention_ends: u64,
    /// Since its CPU time last moved.
    looks: i64,
}

impl Ledger {
    pub fn new(used: u64, now: u64) -> Self {
        Self {
            used,
            balance: 0,
            attention_ends: now + ATTENTION,
            looks: 0,
        }
    }

    /// Takes the thread's CPU time so far, and says whether it is worth suspending.
    pub fn is_worth_a_look(&mut self, used: u64, now: u64) -> bool {
        let gain = used.saturating_sub(self.used) as i64;
        if gain >= STIRRING + self.looks * MOST_COST_OF_A_LOOK {
            self.attention_ends = now + ATTENTION;
        }
        if now >= self.attention_ends {
            self.looks = 0;
            return false;
        }
        self.looks = if gain > 0 { 1 } else { self.looks + 1 };
        self.used = self.used.max(used);
        self.balance += gain;
        true
    }

    /// The CPU time, if any, that a sample stands for, `interval` after the round before.
    pub fn charge(&mut self, activity: Activity, interval: u64, now: u64) -> Option<u64> {
        let reserve = match activity {
            Activity::Code => -OVERDRAFT,
            Activity::SystemCall => 0,
            Activity::Wait => SPINNING,
        };
        self.balance -= match activity {
            Activity::Wait if self.balance > SPINNING / 2 => MOST_COST_OF_A_LOOK,
            Activity::Wait | Activity::SystemCall if self.balance > 0 => COST_OF_A_LOOK,
            _ => 0,
        };
        let affordable = (self.balance - reserve).clamp(0, interval as i64) as u64;
        // Whole samples or none, so that counting them gives the same shares as weighing them.
        let period = Some(affordable)
            .filter(|&period| period > 0 && period >= (interval / 2).min(OVERDRAFT as u64));
        self.balance = (self.balance - period.unwrap_or(0) as i64).min(MOST_SAVED);
        if activity == Activity::Code && period.is_some() {
            self.attention_ends = now + ATTENTION;
        }
        period
    }
}
