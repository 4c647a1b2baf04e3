//! Thins the recorder's readings to a few in each step. Those from after the last step stay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Past;
use super::steps::combine;
use crate::analysis::{ResidentLog, TimeAccount};
use crate::model::{
    Attachment, CounterReading, PageAccount, ResidentPart, SummedTimes, ThreadCounters, TimeRange,
};

const ALL_TIME: TimeRange = TimeRange {
    start: 0,
    end: u64::MAX,
};

/// Adds up the counters that each thread has in `threads`.
pub fn combine_threads(threads: impl Iterator<Item = ThreadCounters>) -> Vec<ThreadCounters> {
    let mut keyed = Vec::from_iter(threads.map(|one| ((one.pid, one.tid), one)));
    combine(&mut keyed, |one, other| ThreadCounters {
        on_cpu: one.on_cpu + other.on_cpu,
        runnable: one.runnable + other.runnable,
        ticks: one.ticks.plus(other.ticks),
        ..*one
    });
    keyed.into_iter().map(|(_, one)| one).collect()
}

/// One reading in the place of all of `readings` but the first.
fn sum_of(readings: &[CounterReading]) -> Option<CounterReading> {
    let (last, account) = (
        readings.last()?,
        TimeAccount::new(readings, ALL_TIME, None)?,
    );
    Some(CounterReading {
        threads: combine_threads(
            readings[1..]
                .iter()
                .flat_map(|one| one.threads.iter().copied()),
        ),
        summed: Some(SummedTimes {
            waiting: account.waiting,
            runnable: account.runnable,
        }),
        ..*last
    })
}

/// Keeps of `items`, which are in time order, only what was in force at each of `moments`, and all
/// from `until` on. An item that is kept gets the moment's time. An empty one says that its process
/// has ended, and is left out if the process was.
fn as_of_moments<T>(
    items: Vec<T>,
    (moments, until): (&BTreeSet<u64>, u64),
    parts: impl Fn(&mut T) -> (u32, &mut u64, bool),
) -> Vec<T> {
    let (mut kept, mut known) = (Vec::new(), BTreeSet::new());
    let mut items = items.into_iter().peekable();
    for &moment in moments.range(..until) {
        let mut latest = BTreeMap::new();
        while let Some(mut item) = items.next_if_map(|mut item| {
            if *parts(&mut item).1 <= moment {
                Ok(item)
            } else {
                Err(item)
            }
        }) {
            latest.insert(parts(&mut item).0, item);
        }
        for (pid, mut item) in latest {
            let (_, time, is_empty) = parts(&mut item);
            *time = moment;
            if !is_empty {
                known.insert(pid);
            }
            kept.extend((!is_empty || known.remove(&pid)).then_some(item));
        }
    }
    kept.extend(items);
    kept
}

impl Past<'_> {
    /// Leaves at most `most_pins` pins in all.
    pub(super) fn thin_readings(&mut self, most_pins: usize) {
        self.sum_counters();
        self.thin_sizes();
        let accounts = &mut self.catalog.accounts;
        let mut widest_first = Vec::from_iter(accounts.iter_mut());
        widest_first.sort_by_key(|account| Reverse(account.parts.free()));
        let mut pins = 0;
        for account in widest_first {
            if pins > most_pins {
                account.pins = Vec::new();
            }
            pins += account.pins.len();
        }
    }

    /// Leaves the first reading of the counters, and one for each step.
    fn sum_counters(&mut self) {
        let readings = std::mem::take(&mut self.counters);
        self.counters.extend(readings.first().cloned());
        let mut done = self.counters.len();
        for step in &self.sums.steps {
            let end = readings
                .partition_point(|one| one.time <= step.time.end)
                .max(done);
            match (end > done + 1)
                .then(|| sum_of(&readings[done - 1..end]))
                .flatten()
            {
                Some(sum) => self.counters.push(sum),
                None => self.counters.extend_from_slice(&readings[done..end]),
            }
            done = end;
        }
        self.counters.extend_from_slice(&readings[done..]);
    }

    /// Keeps the sizes and the accounts of the moments in each step that a report may pick: where
    /// the most was resident, live or free, and the last.
    fn thin_sizes(&mut self) {
        let log = ResidentLog::of_all(&self.sizes, &self.catalog.accounts);
        let all = Vec::from_iter(log.moments());
        let (mut of_sizes, mut of_accounts) = (BTreeSet::new(), BTreeSet::new());
        let account_times = BTreeSet::from_iter(self.catalog.accounts.iter().map(|one| one.time));
        let mut rest = &all[..];
        for step in &self.sums.steps {
            let own = rest
                .split_off(..rest.partition_point(|one| one.time < step.time.end))
                .unwrap_or_default();
            let accounted = || own.iter().filter(|one| account_times.contains(&one.time));
            let picked = [
                accounted().max_by_key(|one| (one.held_free, one.counted[ResidentPart::Undivided])),
                accounted().max_by_key(|one| (one.teardowns == 0, one.counted.total())),
                accounted().next_back(),
            ];
            of_accounts.extend(picked.into_iter().flatten().map(|one| one.time));
            let picked = [
                own.iter().max_by_key(|one| one.read.total()),
                own.iter().max_by_key(|one| one.read[ResidentPart::Live]),
                own.last(),
            ];
            of_sizes.extend(picked.into_iter().flatten().map(|one| one.time));
        }
        of_sizes.extend(&of_accounts);
        of_sizes.extend(log.time_of_kernel_peak());
        let until = self.sums.steps.last().map_or(0, |last| last.time.end);
        self.sizes = as_of_moments(
            std::mem::take(&mut self.sizes),
            (&of_sizes, until),
            |one: &mut Attachment| {
                (
                    one.pid,
                    &mut one.time,
                    one.bytes.iter().all(|&byte| byte == 0),
                )
            },
        );
        let accounts = std::mem::take(&mut self.catalog.accounts);
        self.catalog.accounts =
            as_of_moments(accounts, (&of_accounts, until), |one: &mut PageAccount| {
                (one.pid, &mut one.time, one.parts.total() == 0)
            });
    }
}
