//! Finds threads that wait for each other in a cycle, without stopping any.
//!
//! `/proc` shows the futex that a thread sleeps on, and glibc's locks hold the id of their owner.
//! A wait with a timeout ends by itself, so it is no part of a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::procfs;
use super::registers::read_mapped;
use super::system_call::SystemCall;
use crate::model::DeadlockedThread;
use crate::record::records::TaskId;

/// Each thread waits for the next, and the last for the first.
pub type Cycle = Vec<DeadlockedThread>;

/// Whom a thread waits for, by the id that its own pid namespace gives them.
#[derive(Debug, PartialEq, Eq)]
enum Awaited {
    OwnerOfLock(u32),
    EndOf(u32),
}

/// Keeps the cycles that last, over repeated checks.
#[derive(Default)]
pub struct DeadlockTracker {
    known: Vec<KnownCycle>,
    /// The threads that have got out of a wait for a mutex that they held themselves. Some programs
    /// park a thread like that, for another thread to unlock.
    parked: BTreeSet<u32>,
}

struct KnownCycle {
    cycle: Cycle,
    since: Instant,
    /// How long it had lasted when it was last seen.
    lasted: Duration,
    /// How often its first thread had run when it was found.
    run_count: Option<u64>,
}

fn task_of(&DeadlockedThread { pid, tid, .. }: &DeadlockedThread) -> TaskId {
    TaskId { pid, tid }
}

impl DeadlockTracker {
    /// Replaces the cycles of running processes by those that `threads` have now. A process that
    /// has ended keeps its cycles, since a hung program is usually killed.
    pub fn check(&mut self, threads: &[TaskId]) {
        /// The threads of a cycle are not read at one moment, so it must be seen again after this.
        const CONFIRMATION: Duration = Duration::from_millis(10);
        let mut found = find(threads);
        let is_new = |cycle: &Cycle| self.known.iter().all(|known| known.cycle != *cycle);
        if found.iter().any(is_new) {
            std::thread::sleep(CONFIRMATION);
            let again = find(threads);
            found.retain(|cycle| again.contains(cycle));
        }
        self.known.retain_mut(|known| {
            let position = found.iter().position(|cycle| *cycle == known.cycle);
            let is_there = position.map(|at| found.remove(at)).is_some();
            if known.cycle.iter().map(task_of).any(procfs::is_dying) {
                return true;
            }
            let first = task_of(&known.cycle[0]);
            // A thread that has been woken may still be waiting for a CPU.
            let has_got_out = || !is_there || procfs::run_count(first) != known.run_count;
            if known.cycle.len() == 1 && has_got_out() {
                self.parked.insert(first.tid);
            }
            known.lasted = known.since.elapsed();
            is_there
        });
        self.known.extend(found.into_iter().map(|cycle| KnownCycle {
            run_count: procfs::run_count(task_of(&cycle[0])),
            since: Instant::now(),
            lasted: Duration::ZERO,
            cycle,
        }));
    }

    pub fn finish(self) -> Vec<Cycle> {
        /// A thread that has waited for itself for less than this may only be parked.
        const MIN_SELF_WAIT: Duration = Duration::from_millis(500);
        let is_deadlock = |known: &KnownCycle| match known.cycle[..] {
            [only] => known.lasted >= MIN_SELF_WAIT && !self.parked.contains(&only.tid),
            _ => true,
        };
        let deadlocks = self.known.into_iter().filter(is_deadlock);
        deadlocks.map(|known| known.cycle).collect()
    }
}

/// The cycles among `threads`. Each starts with its lowest thread id.
fn find(threads: &[TaskId]) -> Vec<Cycle> {
    let edges = threads.iter().filter_map(|&task| {
        let (waiter, owner) = edge_from(task)?;
        Some((task.tid, (waiter, owner)))
    });
    cycles(&edges.collect())
}

/// The cycles in `edges`, which has each waiting thread by its id, with the id that it waits for.
fn cycles(edges: &BTreeMap<u32, (DeadlockedThread, u32)>) -> Vec<Cycle> {
    let mut visited = BTreeSet::new();
    let mut all = Vec::new();
    for &first in edges.keys() {
        let mut path: Cycle = Vec::new();
        let mut tid = first;
        while let Some(&(waiter, next)) = edges.get(&tid).filter(|_| visited.insert(tid)) {
            path.push(waiter);
            tid = next;
        }
        if let Some(start) = path.iter().position(|waiter| waiter.tid == tid) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&at| cycle[at].tid);
            cycle.rotate_left(lowest.unwrap_or(0));
            all.push(cycle);
        }
    }
    all
}

/// What `task` waits on, and our id for the one thread that can end that wait.
fn edge_from(task: TaskId) -> Option<(DeadlockedThread, u32)> {
    let call = SystemCall::of(task).filter(|call| call.number == libc::SYS_futex)?;
    let &[address, operation, value, 0, ..] = &call.arguments[..] else {
        return None;
    };
    let words_at = |address| {
        let bytes = read_mapped(task, address, 4 * LOCK_WORDS);
        let words = bytes.as_chunks().0.iter().copied();
        Vec::from_iter(words.map(u32::from_ne_bytes))
    };
    let (lock, owner) = match awaited(address, operation as i32, value as u32, words_at)? {
        Awaited::OwnerOfLock(owner) => (Some(address), owner),
        Awaited::EndOf(thread) => (None, thread),
    };
    let is_in_our_namespace = procfs::namespace_pid(task.pid).is_none_or(|own| own == task.pid);
    let owner = match is_in_our_namespace {
        true => owner,
        false => procfs::find_namespaced_tid(task.pid, owner)?,
    };
    let TaskId { pid, tid } = task;
    Some((DeadlockedThread { pid, tid, lock }, owner))
}

/// The 32-bit words that are read of a lock.
const LOCK_WORDS: usize = 7;

/// Tells from the arguments of `futex`, and from the memory that `words_at` reads, whom the caller
/// waits for. The layouts are glibc's on 64-bit machines. Every field that has a known value is
/// checked, since other runtimes wait in the same ways on words of their own.
fn awaited(
    address: u64,
    operation: i32,
    value: u32,
    words_at: impl Fn(u64) -> Vec<u32>,
) -> Option<Awaited> {
    const LOCK_PI2: i32 = 13;
    const HAS_WAITERS: u32 = 1 << 31;
    const TID_BITS: u32 = (1 << 30) - 1;
    /// A mutex's type and its flags all lie below this.
    const KINDS: u32 = 1 << 10;
    /// The bits of an rwlock's count of readers that say that a writer has it.
    const WRITE_LOCKED: u32 = 3;
    let is_shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
    let owner = match (operation & libc::FUTEX_CMD_MASK, &words_at(address)[..]) {
        (libc::FUTEX_LOCK_PI | LOCK_PI2, &[word, ..]) => word & TID_BITS,
        // A mutex starts with its futex, a count of recursions, its owner, its users and its kind.
        (libc::FUTEX_WAIT, &[2, _, owner, 1..=u32::MAX, 0..KINDS, ..]) if value == 2 => owner,
        // A robust one has its owner in the futex too.
        (
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET,
            &[word, _, owner, 1..=u32::MAX, 0..KINDS, ..],
        ) if word == value && word == HAS_WAITERS | owner => owner,
        // The kernel clears the id of a thread that ends, and wakes that word as a shared one.
        (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, &[word, ..])
            if is_shared && word == value && word > 3 =>
        {
            return Some(Awaited::EndOf(word));
        }
        // An rwlock starts with its readers and its writers. Then come a futex for each, two words
        // of padding, and the writer that has it.
        (libc::FUTEX_WAIT_BITSET, _) => match words_at((address & !7).checked_sub(8)?)[..] {
            [readers, _, 1 | 3, 1 | 3, 0, 0, writer] if readers & WRITE_LOCKED == WRITE_LOCKED => {
                writer
            }
            _ => return None,
        },
        _ => return None,
    };
    (owner != 0).then_some(Awaited::OwnerOfLock(owner))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles_of(edges: &[(u32, u32)]) -> Vec<Vec<u32>> {
        let edge = |&(tid, next)| {
            let lock = None;
            (tid, (DeadlockedThread { pid: 1, tid, lock }, next))
        };
        let tids = |cycle: Cycle| cycle.iter().map(|waiter| waiter.tid).collect();
        let found = cycles(&edges.iter().map(edge).collect());
        found.into_iter().map(tids).collect()
    }

    #[test]
    fn a_thread_that_waits_behind_a_cycle_is_not_in_it() {
        let edges = [(1, 9), (9, 4), (4, 9), (5, 4), (6, 7), (8, 8)];
        assert_eq!(cycles_of(&edges), [vec![4, 9], vec![8]]);
    }

    #[test]
    fn a_word_that_only_looks_like_a_contended_mutex_has_no_owner() {
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        let of = |words: [u32; 7]| awaited(0x1000, wait, 2, |_| words.to_vec());
        assert_eq!(of([2, 0, 77, 1, 0, 0, 0]), Some(Awaited::OwnerOfLock(77)));
        assert_eq!(of([2, 0, 77, 0, 0, 0, 0]), None);
        assert_eq!(of([2, 0, 77, 1, 0x7ffe_1234, 0, 0]), None);
        assert_eq!(of([0, 0, 77, 1, 0, 0, 0]), None);
    }
}
