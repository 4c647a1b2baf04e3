//! The lock contention report: each lock that threads waited for, with the stacks that waited and
//! the stacks that released it.

use std::cmp::Reverse;

use crate::analysis::{TimeDetail, WaitDetail, WeightSum};
use crate::diagnostics::{AnalysisNotice, Result};
use crate::model::{DeadlockWait, Lock, LockId, Map, Weight};
use crate::profile::build::assemble::{ProfileWithOrigins, SampleOrigin, analyse_each, profile_of};
use crate::profile::build::wait_stacks::SplitWaitStack;
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::frames::wait_reasons::WaitReason;
use crate::profile::{EntryId, EntryTable, Profile, View};
use crate::recording::{RecordedInput, Recording};
use crate::reports::annotate::lines::with_positions;

/// The locks that threads waited for in a recording.
pub(crate) struct LockReport {
    /// Mutexes come first. Locks of one kind are ordered by descending wait time.
    pub locks: Vec<LockWaits>,
    /// In each, every thread waits for the next, and the last for the first.
    pub deadlocks: Vec<Vec<StuckThread>>,
    /// The profile of the waits, which holds the frames' names and the warnings.
    pub profile: Profile,
}

/// One thread of a deadlock.
pub(crate) struct StuckThread {
    pub tid: u64,
    pub name: String,
    /// The name of the lock that it waits for. `None` if it waits for the next thread to end.
    pub wants: Option<String>,
    /// Where it waits, if waits were recorded.
    pub stack: Option<LockStack>,
}

/// All the waits for one lock. Times are in nanoseconds.
pub(crate) struct LockWaits {
    /// Its symbol if it is a global, else its address, else where it is taken.
    pub name: String,
    pub symbol: Option<String>,
    pub address: Option<u64>,
    pub pid: Option<u32>,
    pub cause: WaitReason,
    /// The total wait time and the number of waits.
    pub sum: WeightSum,
    pub longest: u64,
    /// How many waits were still going on at the end of the recording.
    pub unended: u64,
    /// The stacks that waited, by descending wait time.
    pub waiters: Vec<LockStack>,
    /// The stacks that ended the waits, by descending wait time.
    pub releasers: Vec<LockStack>,
}

/// One stack that waited for a lock, or that ended waits for it.
#[derive(Clone)]
pub(crate) struct LockStack {
    /// The frames, innermost first.
    pub frames: Vec<EntryId>,
    /// The index in `frames` of the innermost frame of the user's own code.
    pub own: Option<usize>,
    /// For a releaser, the marker frame that names the waking thread.
    pub woken_by: Option<EntryId>,
    pub sum: WeightSum,
}

/// Identifies a lock: by its address if that was recorded, and otherwise by where it is taken.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LockKey {
    Known {
        source: usize,
        pid: Option<u32>,
        address: u64,
    },
    TakenAt {
        cause: WaitReason,
        frame: Option<EntryId>,
    },
}

/// Accumulates the waits for one lock.
#[derive(Default)]
struct LockCounter {
    sum: WeightSum,
    longest: u64,
    unended: u64,
    /// The first lock seen among those that have this key.
    lock: LockId,
    causes: std::collections::BTreeMap<WaitReason, u64>,
    waiters: LockStacks,
    releasers: LockStacks,
}

/// The distinct stacks that waited for a lock or released it, in order of first appearance.
#[derive(Default)]
struct LockStacks {
    all: Vec<LockStack>,
    /// The index in `all` of each stack. Frames inside the user's innermost one are not in the key.
    indexes: Map<(Vec<EntryId>, Option<EntryId>), usize>,
}

/// By source, thread id and lock, the wait that a deadlock has kept the thread in. That is the one
/// that never ended or, if the program was killed, the longest. A join has no lock.
type LastWaits = Map<(usize, u64, Option<LockId>), ((bool, u64), Option<LockStack>)>;

/// The part of a stack that is worth seeing: the user's code, and the one function that it called.
#[derive(Clone, Copy)]
struct TrimmedStack<'p> {
    frames: &'p [EntryId],
    own: Option<usize>,
}

impl<'p> TrimmedStack<'p> {
    fn of(
        frames: &'p [EntryId],
        entries: &EntryTable,
        classifier: &mut StackClassifier<'_>,
    ) -> Self {
        let functions = frames
            .iter()
            .map(|&id| entries.frame(id).map(|frame| frame.function));
        let Some(own) = classifier.innermost_user_frame(functions.clone()) else {
            return Self { frames, own: None };
        };
        let outer = classifier
            .innermost_user_frame(functions.rev())
            .unwrap_or(0);
        let inner = own.saturating_sub(1);
        Self {
            frames: &frames[inner..frames.len() - outer],
            own: Some(own - inner),
        }
    }

    fn with_sum(self, woken_by: Option<EntryId>, sum: WeightSum) -> LockStack {
        LockStack {
            frames: self.frames.to_vec(),
            own: self.own,
            woken_by,
            sum,
        }
    }
}

impl LockStacks {
    fn add(&mut self, stack: TrimmedStack<'_>, woken_by: Option<EntryId>, sum: WeightSum) {
        let key = (stack.frames[stack.own.unwrap_or(0)..].to_vec(), woken_by);
        let index = *self.indexes.entry(key).or_insert(self.all.len());
        match self.all.get_mut(index) {
            Some(known) => known.sum += sum,
            None => self.all.push(stack.with_sum(woken_by, sum)),
        }
    }

    fn sorted(mut self) -> Vec<LockStack> {
        self.all.sort_by_key(|stack| Reverse(stack.sum));
        self.all
    }
}

impl LockReport {
    /// Adapts `view` to what [`LockReport::new`] needs.
    pub(crate) fn view(view: View) -> View {
        let mut view = with_positions(&view.weight(Weight::Lock));
        view.events.detail.waits = WaitDetail {
            wakers: true,
            locks: true,
            reasons: false,
        };
        view.events.detail.times = TimeDetail::Summed;
        view.events.detail.threads = true;
        view
    }

    /// Groups the recording's waits by lock. `view` must come from [`LockReport::view`].
    pub(crate) fn new(recording: &Recording, view: &View) -> Result<Self> {
        let results = analyse_each(recording, view)?;
        let ProfileWithOrigins {
            mut profile,
            origins,
            ..
        } = profile_of(recording, view, &results)?;
        let entries = &profile.tables.entries;
        let mut classifier = StackClassifier::new(recording);
        let mut keys = Vec::new();
        let mut last_waits = LastWaits::default();
        let mut counters: Map<LockKey, LockCounter> = Map::default();
        for (sample, &SampleOrigin { source, wait }) in profile.series.samples.iter().zip(&origins)
        {
            let stack = profile.tables.stack(sample.stack);
            let halves = SplitWaitStack::of(entries, &stack);
            let cause = halves.wait_reason.unwrap_or(WaitReason::Futex);
            let waiter = TrimmedStack::of(halves.waiter, entries, &mut classifier);
            let used = wait.key.lock.map(|used| used.lock);
            let key =
                match used.map(|lock| recording.sources[source].catalog.locks.all[lock.index()]) {
                    Some(Lock { pid, address, .. }) => {
                        // glibc waits for a condition variable on two adjacent futex words in turn.
                        let has_two_words = halves
                            .waiter
                            .iter()
                            .any(|&frame| entries.name(frame).contains("pthread_cond"));
                        let is_pair = has_two_words && cause == WaitReason::Condition;
                        LockKey::Known {
                            source,
                            pid,
                            address: if is_pair { address & !7 } else { address },
                        }
                    }
                    None => LockKey::TakenAt {
                        cause,
                        frame: waiter.own.map(|at| waiter.frames[at]),
                    },
                };
            let counter = counters.entry(key).or_insert_with(|| {
                keys.push(key);
                LockCounter {
                    lock: used.unwrap_or_default(),
                    ..LockCounter::default()
                }
            });
            counter.sum += sample.sum();
            counter.longest = counter.longest.max(wait.longest);
            counter.unended += if wait.key.is_unended { sample.hits } else { 0 };
            *counter.causes.entry(cause).or_default() += sample.weight;
            counter.waiters.add(waiter, None, sample.sum());
            if !recording.sources[source].catalog.locks.deadlocks.is_empty() {
                let lock = used.filter(|_| cause != WaitReason::Join);
                let thread = profile.tables[sample.thread].id;
                let rank = (wait.key.is_unended, wait.longest);
                let best = last_waits.entry((source, thread, lock)).or_default();
                if rank >= best.0 {
                    *best = (rank, Some(waiter.with_sum(None, sample.sum())));
                }
            }
            if wait.key.waker.is_some() {
                counter.releasers.add(
                    TrimmedStack::of(halves.waker, entries, &mut classifier),
                    halves.woken_by,
                    sample.sum(),
                );
            }
        }
        let described = keys.iter().filter_map(|key| {
            Some(describe_lock(
                recording,
                &profile,
                *key,
                counters.remove(key)?,
            ))
        });
        let mut locks: Vec<_> = described.collect();
        locks.sort_by_key(|lock| (report_order(lock.cause), Reverse(lock.sum)));
        if !locks.is_empty() && locks.iter().all(|lock| lock.address.is_none()) {
            profile
                .warnings
                .push(AnalysisNotice::NoLockAddresses.into());
        }
        // A deadlock is known only to hold at the end of the recording.
        let slice = &view.events.filter.slice;
        let deadlocks = match slice.until.is_none() && slice.period.is_none() {
            true => deadlocks(recording, &last_waits),
            false => Vec::new(),
        };
        Ok(LockReport {
            locks,
            deadlocks,
            profile,
        })
    }

    /// Describes a stack in one line: its thread, its position in the user's code, and the nearest
    /// callers.
    pub fn describe_stack(&self, stack: &LockStack) -> String {
        const MAX_CALLERS: usize = 3;
        const WAKERS_WITHOUT_THREADS: [&str; 3] = ["a timer", "an interrupt", "something outside"];
        let mut parts = Vec::from_iter(self.waker_of(stack).map(|waker| {
            // A thread may be called `wait` or `main`, which would read as a function.
            let is_thread = !WAKERS_WITHOUT_THREADS
                .iter()
                .any(|start| waker.starts_with(start));
            format!("by {}{waker}", if is_thread { "thread " } else { "" })
        }));
        if let Some((&own, callers)) = stack.own.and_then(|own| stack.frames[own..].split_first()) {
            parts.push(format!("in {}", self.profile.label_with_line(own)));
            parts.extend(
                callers
                    .iter()
                    .take(MAX_CALLERS)
                    .map(|&caller| format!("<- {}", self.profile.label_with_module(caller))),
            );
        }
        if parts.is_empty() {
            "with no backtrace".to_owned()
        } else {
            parts.join(" ")
        }
    }

    /// The module of a frame's function, if that is known.
    pub fn module_of(&self, frame: EntryId) -> Option<&str> {
        Some(self.profile.describe(frame).module).filter(|module| !module.is_empty())
    }

    /// The name of the thread that released the lock, if `stack` is a releaser.
    pub fn waker_of(&self, stack: &LockStack) -> Option<&str> {
        self.profile
            .name(stack.woken_by?)
            .strip_prefix("[woken by ")?
            .strip_suffix(']')
    }
}

/// The deadlocks that the recorder found, with each thread's stack from `last_waits`.
fn deadlocks(recording: &Recording, last_waits: &LastWaits) -> Vec<Vec<StuckThread>> {
    let mut all = Vec::new();
    for (index, source) in recording.sources.iter().enumerate() {
        let catalog = &source.catalog;
        let stuck = |wait: &DeadlockWait| {
            let tid = catalog[wait.thread].id;
            let last_wait = last_waits.get(&(index, tid, wait.lock));
            StuckThread {
                tid,
                name: catalog.thread_name(wait.thread).to_owned(),
                wants: wait.lock.map(|lock| lock_name(source, lock)),
                stack: last_wait.and_then(|(_, stack)| stack.clone()),
            }
        };
        let cycles = catalog.locks.deadlocks.iter();
        all.extend(cycles.map(|cycle| cycle.iter().map(stuck).collect()));
    }
    all
}

/// A lock's symbol if it is a global, and otherwise its address.
fn lock_name(source: &RecordedInput, lock: LockId) -> String {
    let address = source.catalog.locks.all[lock.index()].address;
    let symbol = source.lock_names[lock.index()].clone();
    symbol.unwrap_or_else(|| format!("{address:#x}"))
}

fn describe_lock(
    recording: &Recording,
    profile: &Profile,
    key: LockKey,
    counter: LockCounter,
) -> LockWaits {
    let main_reason = counter
        .causes
        .iter()
        .max_by_key(|&(&cause, &weight)| (cause != WaitReason::Futex, weight));
    let mut lock = LockWaits {
        name: String::new(),
        symbol: None,
        address: None,
        pid: None,
        cause: main_reason.map_or(WaitReason::Futex, |(&cause, _)| cause),
        sum: counter.sum,
        longest: counter.longest,
        unended: counter.unended,
        waiters: counter.waiters.sorted(),
        releasers: counter.releasers.sorted(),
    };
    match key {
        LockKey::Known { source, .. } => {
            let source = &recording.sources[source];
            let known = source.catalog.locks.all[counter.lock.index()];
            lock.symbol = source.lock_names[counter.lock.index()].clone();
            lock.name = lock_name(source, counter.lock);
            lock.address = Some(known.address);
            lock.pid = known.pid;
        }
        LockKey::TakenAt { frame, .. } => {
            lock.name = format!(
                "[taken in {}]",
                frame.map_or("unknown code", |frame| profile.label(frame))
            );
        }
    }
    lock
}

/// The order of the kinds of lock in the report. Waiting for a mutex is lost time, while a thread
/// that waits on a condition variable usually has nothing to do.
fn report_order(cause: WaitReason) -> u8 {
    match cause {
        WaitReason::Mutex => 0,
        WaitReason::Futex => 1,
        WaitReason::Condition => 2,
        _ => 3,
    }
}
