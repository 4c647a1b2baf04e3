//! Decides which of a thread's samples stand for CPU time.
//!
//! Windows does not say whether a suspended thread was running, preempted or blocked. It does say
//! how much CPU time the thread has used, and the program counter says what it was probably doing.
//! So that time is treated as a budget: a sample is kept if the budget can pay for it, and samples
//! in ordinary code are paid for more readily than those in system calls. The samples then add up
//! to the CPU time.

const MILLISECOND: i64 = 1_000_000;
/// How far samples may run ahead of the thread's CPU clock, which may move in steps.
const MAX_OVERDRAFT: i64 = 16 * MILLISECOND;
/// This much CPU time without a sample to show for it means that the thread spins on waits that
/// return at once.
const SPIN_THRESHOLD: i64 = 24 * MILLISECOND;
/// The most unspent time that is carried forward. Older time says nothing of what the thread does
/// now.
const MAX_BALANCE: i64 = 40 * MILLISECOND;
/// The CPU time that a blocked thread usually spends on being suspended.
const SUSPEND_COST: i64 = MILLISECOND / 20;
/// The most CPU time that a blocked thread spends on being suspended.
const MAX_SUSPEND_COST: i64 = MILLISECOND / 4;
/// The gain in CPU time that shows that a thread has woken.
const WAKE_THRESHOLD: i64 = MILLISECOND / 5;
/// For how long a thread is suspended in every round after it has shown activity. Doing so only
/// when its clock has just moved would miss the start of each burst of work.
const ACTIVE_WINDOW: u64 = 250 * MILLISECOND as u64;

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

/// One thread's CPU time that has yet to be assigned to samples. All times are nanoseconds.
pub struct CpuBudget {
    /// The thread's CPU time when it was last suspended.
    used: u64,
    /// CPU time that no sample stands for yet.
    balance: i64,
    /// The time until which the thread counts as active.
    active_until: u64,
    /// How often it has been suspended since its CPU time last moved.
    suspensions: i64,
}

impl CpuBudget {
    pub fn new(used: u64, now: u64) -> Self {
        Self {
            used,
            balance: 0,
            active_until: now + ACTIVE_WINDOW,
            suspensions: 0,
        }
    }

    /// Takes the thread's CPU time so far, and says whether it is worth suspending.
    pub fn should_suspend(&mut self, used: u64, now: u64) -> bool {
        let gain = used.saturating_sub(self.used) as i64;
        if gain >= WAKE_THRESHOLD + self.suspensions * MAX_SUSPEND_COST {
            self.active_until = now + ACTIVE_WINDOW;
        }
        if now >= self.active_until {
            self.suspensions = 0;
            return false;
        }
        self.suspensions = if gain > 0 { 1 } else { self.suspensions + 1 };
        self.used = self.used.max(used);
        self.balance += gain;
        true
    }

    /// Charges a sample to the budget, and returns the CPU time that it stands for, if any.
    /// `interval` is the time since the round before.
    pub fn charge(&mut self, activity: Activity, interval: u64, now: u64) -> Option<u64> {
        let reserve = match activity {
            Activity::Code => -MAX_OVERDRAFT,
            Activity::SystemCall => 0,
            Activity::Wait => SPIN_THRESHOLD,
        };
        self.balance -= match activity {
            Activity::Wait if self.balance > SPIN_THRESHOLD / 2 => MAX_SUSPEND_COST,
            Activity::Wait | Activity::SystemCall if self.balance > 0 => SUSPEND_COST,
            _ => 0,
        };
        let affordable = (self.balance - reserve).clamp(0, interval as i64) as u64;
        // Whole samples or none, so that counting them gives the same shares as weighing them.
        let period = Some(affordable)
            .filter(|&period| period > 0 && period >= (interval / 2).min(MAX_OVERDRAFT as u64));
        self.balance = (self.balance - period.unwrap_or(0) as i64).min(MAX_BALANCE);
        if activity == Activity::Code && period.is_some() {
            self.active_until = now + ACTIVE_WINDOW;
        }
        period
    }
}
