//! Each lock that threads waited for, with who waited and who let go of it.

use std::cmp::Reverse;

use super::assemble::{Assembled, Origin};
use super::clues::Cause;
use super::insight::Insight;
use super::joins::Halves;
use super::{EntryId, Profile, Sum, View};
use crate::analysis::{Linking, Times};
use crate::model::{AnalysisNotice, LockId, Map, Result, Weight};
use crate::recording::Recording;

pub(crate) struct LockReport {
    /// Mutexes first, and within a kind by falling wait.
    pub locks: Vec<LockWaits>,
    /// It has the frames' names, and the warnings.
    pub profile: Profile,
}

pub(crate) struct LockWaits {
    /// Its symbol if it is a global, else its address, else where it is taken.
    pub name: String,
    pub symbol: Option<String>,
    pub address: Option<u64>,
    pub pid: Option<u32>,
    pub cause: Cause,
    pub sum: Sum,
    pub longest: u64,
    /// Both by falling wait.
    pub waiters: Vec<Party>,
    pub releasers: Vec<Party>,
}

/// One stack that waited for a lock, or that ended waits for it.
#[derive(Clone)]
pub(crate) struct Party {
    /// Innermost first.
    pub frames: Vec<EntryId>,
    /// Where the user's own code begins in them.
    pub own: Option<usize>,
    /// For a releaser, the frame that says who it was.
    pub woken_by: Option<EntryId>,
    pub sum: Sum,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Known { source: usize, lock: LockId },
    TakenAt { cause: Cause, frame: Option<EntryId> },
}

#[derive(Default)]
struct Tally<'p> {
    sum: Sum,
    longest: u64,
    causes: std::collections::BTreeMap<Cause, u64>,
    waiters: Parties<'p>,
    releasers: Parties<'p>,
}

/// In order of first appearance.
#[derive(Default)]
struct Parties<'p> {
    all: Vec<Party>,
    places: Map<(&'p [EntryId], Option<EntryId>), usize>,
}

impl<'p> Parties<'p> {
    fn add(&mut self, frames: &'p [EntryId], woken_by: Option<EntryId>, own: Option<usize>, sum: Sum) {
        // What the user's code called is worth seeing, but not the many ways on from there into the kernel.
        let inner = own.map_or(0, |own| own.saturating_sub(1));
        let frames = &frames[inner..];
        let own = own.map(|own| own - inner);
        let place = *self.places.entry((&frames[own.unwrap_or(0)..], woken_by)).or_insert(self.all.len());
        if place == self.all.len() {
            self.all.push(Party { frames: frames.to_vec(), own, woken_by, sum: Sum::default() });
        }
        self.all[place].sum += sum;
    }

    fn sorted(mut self) -> Vec<Party> {
        self.all.sort_by_key(|party| Reverse(party.sum));
        self.all
    }
}

impl View {
    /// The view that [`Recording::locks`] takes.
    pub(crate) fn for_locks(self) -> Self {
        let mut view = self.weight(Weight::Lock).with_places();
        view.events.detail.linking = Linking { wakers: true, locks: true, causes: false };
        view.events.detail.times = Times::Summed;
        view
    }
}

impl Recording {
    pub(crate) fn locks(&self, view: &View) -> Result<LockReport> {
        let answers = self.answer_each(view)?;
        let Assembled { mut profile, origins } = self.profile_of(view, &answers)?;
        let entries = &profile.tables.entries;
        let mut insight = Insight::new(self);
        let mut own_frame = |frames: &[EntryId]| {
            insight.own_frame(frames.iter().map(|&id| entries.frame(id).map(|frame| frame.function)))
        };
        let mut keys = Vec::new();
        let mut tallies: Map<Key, Tally<'_>> = Map::default();
        for (sample, &Origin { source, row }) in profile.series.samples.iter().zip(&origins) {
            let linked = answers[source].weighed.links[row];
            let halves = Halves::of(entries, profile.tables.stack(sample.stack));
            let cause = halves.cause.unwrap_or(Cause::Futex);
            let own = own_frame(halves.waiter);
            let key = match linked.link.lock {
                Some(used) => Key::Known { source, lock: used.lock },
                None => Key::TakenAt { cause, frame: own.map(|at| halves.waiter[at]) },
            };
            let tally = tallies.entry(key).or_insert_with(|| {
                keys.push(key);
                Tally::default()
            });
            tally.sum += sample.sum();
            tally.longest = tally.longest.max(linked.longest);
            *tally.causes.entry(cause).or_default() += sample.weight;
            tally.waiters.add(halves.waiter, None, own, sample.sum());
            if linked.link.waker.is_some() {
                tally.releasers.add(halves.waker, halves.woken_by, own_frame(halves.waker), sample.sum());
            }
        }
        let described = keys.iter().filter_map(|key| Some(self.describe_lock(&profile, *key, tallies.remove(key)?)));
        let mut locks: Vec<_> = described.collect();
        locks.sort_by_key(|lock| (place_in_report(lock.cause), Reverse(lock.sum)));
        drop(tallies);
        if !locks.is_empty() && locks.iter().all(|lock| lock.address.is_none()) {
            profile.warnings.push(AnalysisNotice::NoLockAddresses.into());
        }
        Ok(LockReport { locks, profile })
    }

    fn describe_lock(&self, profile: &Profile, key: Key, tally: Tally<'_>) -> LockWaits {
        let telling = tally.causes.iter().max_by_key(|&(&cause, &weight)| (cause != Cause::Futex, weight));
        let mut lock = LockWaits {
            name: String::new(),
            symbol: None,
            address: None,
            pid: None,
            cause: telling.map_or(Cause::Futex, |(&cause, _)| cause),
            sum: tally.sum,
            longest: tally.longest,
            waiters: tally.waiters.sorted(),
            releasers: tally.releasers.sorted(),
        };
        match key {
            Key::Known { source, lock: id } => {
                let source = &self.sources[source];
                let known = source.catalog.locks.all[id.index()];
                lock.symbol = source.lock_names[id.index()].clone();
                lock.name = lock.symbol.clone().unwrap_or_else(|| format!("{:#x}", known.address));
                lock.address = Some(known.address);
                lock.pid = known.pid;
            }
            Key::TakenAt { frame, .. } => {
                lock.name = format!("[taken in {}]", frame.map_or("unknown code", |frame| profile.label(frame)));
            }
        }
        lock
    }
}

/// Time on a mutex is lost, while time on a condition is as a rule a thread with nothing to do.
fn place_in_report(cause: Cause) -> u8 {
    match cause {
        Cause::Mutex => 0,
        Cause::Futex => 1,
        Cause::Condition => 2,
        _ => 3,
    }
}
