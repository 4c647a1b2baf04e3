//! Works out which rows of a recording a folder still lacks.
//!
//! A [`Checkpoint`] has the time up to which the recording was exported, and the total of each
//! event so far. Whatever is later is new. But the recording's past can change too:
//!
//! - The recorder sums old events into steps, and one step may then span the checkpoint. Its rows
//!   mix what was exported with what was not.
//! - Some events arrive late, such as a wait that is only written when it ends.
//!
//! Both show as a recording that has more up to the end of that step than the checkpoint's totals.
//! The difference is exactly what is owed. Only its stacks remain to be found, by subtracting the
//! folder's own rows.
//!
//! ```text
//!              checkpoint v                 v settled
//! recording    | step | step  |  whole events  |
//! folder       ===========
//! written                 owed|---- new ----|
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::subtract::{RowKey, Unexported};
use crate::analysis::WeightSum;
use crate::diagnostics::{ReportNotice, Result};
use crate::model::{Map, SECOND, TimeRange};
use crate::profile::SampleRow;

/// How long records may take to reach a file that is being written, with a margin. Until they do, a
/// wait that has ended looks as if it went on.
pub(crate) const SETTLING_TIME: u64 = 2 * SECOND;

/// How much of one recording has been exported under one weight. It is stored as JSON with the rows
/// that it describes, so the names of its fields must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub recording_id: i64,
    /// The name that was recorded. perf writes it only when it finishes, so it may be empty at
    /// first.
    pub host: String,
    /// When the recording began, on its own clock.
    pub start: u64,
    pub weight: String,
    /// The names of the recording's kinds of event, in its order.
    pub events: Vec<String>,
    /// All exported rows end by this time.
    pub until: u64,
    /// The hits and the weight of each event, over all runs so far.
    pub totals: BTreeMap<String, [u64; 2]>,
}

impl Checkpoint {
    pub fn is_of_same_recording(&self, other: &Self) -> bool {
        self.start == other.start
            && self.weight == other.weight
            && (self.host == other.host || self.host.is_empty() || other.host.is_empty())
    }

    /// This checkpoint in the terms of `now`, which is of a later state of the same recording.
    pub fn updated(&self, now: &Self) -> Self {
        let renamed = |(event, total): (&String, &_)| (self.later_name(event, now).into(), *total);
        Self {
            host: self.host.clone().max(now.host.clone()),
            events: now.events.clone(),
            totals: self.totals.iter().map(renamed).collect(),
            ..self.clone()
        }
    }

    /// What one of its events is called `now`. perf names its events only when it finishes, so the
    /// `cycles` of an unfinished file may become `cycles:u`.
    pub fn later_name<'a>(&self, event: &'a str, now: &'a Self) -> &'a str {
        let mut pairs = self.events.iter().zip(&now.events);
        let renamed = pairs.find(|&(old, new)| {
            old == event && !now.events.contains(old) && !self.events.contains(new)
        });
        renamed.map_or(event, |(_, new)| new)
    }

    fn total(&self, event: &str) -> WeightSum {
        let [hits, weight] = self.totals.get(event).copied().unwrap_or_default();
        WeightSum { weight, hits }
    }

    pub(super) fn add(&mut self, totals: Totals<'_>) {
        for (event, sum) in totals {
            let [hits, weight] = self.totals.entry(event.to_owned()).or_default();
            *hits = hits.saturating_add(sum.hits);
            *weight = weight.saturating_add(sum.weight);
        }
    }
}

/// A row that the folder has.
pub(crate) struct StoredRow {
    pub key: RowKey,
    pub time: u64,
    pub is_span: bool,
    pub sum: WeightSum,
}

/// What one run adds to a folder for one recording.
pub(crate) struct Increment {
    pub rows: Vec<SampleRow>,
    pub checkpoint: Checkpoint,
    pub notices: Vec<ReportNotice>,
}

impl Increment {
    pub(super) fn nothing(checkpoint: Checkpoint) -> Self {
        Self {
            rows: Vec::new(),
            checkpoint,
            notices: Vec::new(),
        }
    }
}

/// Says what the ids in a row stand for.
pub(super) trait RowNames {
    fn event(&self, row: &SampleRow) -> &str;
    fn key(&self, row: &SampleRow) -> RowKey;
}

/// A recording as one run has read it.
pub(super) struct Snapshot<'a> {
    pub name: &'a str,
    pub rows: &'a [SampleRow],
    pub steps: &'a [TimeRange],
    /// Rows from this time on are left for a later run.
    pub settled: u64,
    pub names: &'a dyn RowNames,
}

/// A sum for each name of an event.
pub(super) type Totals<'a> = BTreeMap<&'a str, WeightSum>;

impl<'a> Snapshot<'a> {
    /// See [`FleetInput::increment`](super::FleetInput::increment).
    pub fn increment(
        &self,
        mut checkpoint: Checkpoint,
        stored: impl FnMut(u64, &mut dyn FnMut(StoredRow)) -> Result<()>,
    ) -> Result<Increment> {
        let until = self.step_around(self.settled).end;
        // Another run has read a later state of the file.
        if until < checkpoint.until {
            return Ok(Increment::nothing(checkpoint));
        }
        let new_from = self.step_around(checkpoint.until).end;
        let mut owed = self.totals(&self.between(0, new_from));
        let mut excess = Totals::new();
        for (event, sum) in &mut owed {
            take(sum, excess.entry(event).or_insert(checkpoint.total(event)));
        }
        owed.retain(|_, sum| *sum != WeightSum::default());
        let mut notices = Vec::new();
        let mut rows = self.owed_rows(&owed, checkpoint.until, stored, &mut notices)?;
        rows.extend(self.new_rows(new_from, until, &mut excess));
        for (event, _) in excess
            .iter()
            .filter(|(_, sum)| **sum != WeightSum::default())
        {
            let (input, event) = (self.name.to_owned(), (*event).to_owned());
            notices.push(ReportNotice::ExportedTooMuch { input, event });
        }
        checkpoint.until = until;
        checkpoint.add(self.totals(&rows));
        Ok(Increment {
            rows,
            checkpoint,
            notices,
        })
    }

    /// The rows from `start` up to `end`. A sum of waits can be longer than its step, and so reach
    /// past `start` with time that has been exported. The folder's `excess` comes out of those.
    fn new_rows(&self, start: u64, end: u64, excess: &mut Totals<'a>) -> Vec<SampleRow> {
        let summed_until = self.steps.last().map_or(0, |step| step.end);
        let new_part = |row: &SampleRow| {
            let mut rest = part_of(row, start, u64::MAX)?;
            if row.time < summed_until.min(start) {
                take_from_row(&mut rest, excess.entry(self.names.event(row)).or_default());
            }
            part_of(&rest, start, end).filter(SampleRow::is_nonzero)
        };
        self.rows.iter().filter_map(new_part).collect()
    }

    /// Finds rows that add up to `owed`, among those that begin before the end of the step around
    /// `exported_until`.
    fn owed_rows(
        &self,
        owed: &Totals<'_>,
        exported_until: u64,
        mut stored: impl FnMut(u64, &mut dyn FnMut(StoredRow)) -> Result<()>,
        notices: &mut Vec<ReportNotice>,
    ) -> Result<Vec<SampleRow>> {
        if owed.is_empty() {
            return Ok(Vec::new());
        }
        let end = self.step_around(exported_until).end;
        // A folder may hold weeks, so all of it is read only if its last part does not explain
        // what is owed.
        let recent = self.step_around(exported_until.saturating_sub(SETTLING_TIME));
        let mut rows = Vec::new();
        for start in [recent.start, 0] {
            rows = self.between(start, end);
            rows.retain(|row| owed.contains_key(self.names.event(row)));
            if !self.covers(&rows, owed) {
                continue;
            }
            let mut exported: Map<RowKey, WeightSum> = Map::default();
            stored(start, &mut |row| {
                if let Some((_, sum)) = clip(row.time, row.is_span, row.sum, start, end) {
                    let total = exported.entry(row.key).or_default();
                    total.hits = total.hits.saturating_add(sum.hits);
                    total.weight = total.weight.saturating_add(sum.weight);
                }
            })?;
            rows = Unexported::new(rows, self.names).without(exported);
            if self.covers(&rows, owed) {
                break;
            }
        }
        let mut surplus = self.totals(&rows);
        for (event, sum) in &mut surplus {
            take(sum, &mut { owed[event] });
            if *sum != WeightSum::default() {
                let (input, event) = (self.name.to_owned(), (*event).to_owned());
                notices.push(ReportNotice::StacksUnmatched { input, event });
            }
        }
        for row in &mut rows {
            take_from_row(row, surplus.entry(self.names.event(row)).or_default());
        }
        rows.retain(SampleRow::is_nonzero);
        Ok(rows)
    }

    /// The summed step that `time` is strictly inside, or else the empty range at `time`.
    fn step_around(&self, time: u64) -> TimeRange {
        let mut steps = self.steps.iter().copied();
        let step = steps.find(|step| step.start < time && time < step.end);
        step.unwrap_or(TimeRange {
            start: time,
            end: time,
        })
    }

    /// The rows from `start` up to `end`, with spans clipped to that.
    fn between(&self, start: u64, end: u64) -> Vec<SampleRow> {
        let rows = self.rows.iter();
        rows.filter_map(|row| part_of(row, start, end)).collect()
    }

    fn totals(&self, rows: &[SampleRow]) -> Totals<'a> {
        totals(rows, |row| self.names.event(row))
    }

    fn covers(&self, rows: &[SampleRow], owed: &Totals<'_>) -> bool {
        let totals = self.totals(rows);
        owed.iter()
            .all(|(event, &owed)| totals.get(event).is_some_and(|sum| sum.reaches(owed)))
    }
}

pub(super) fn totals<'a>(rows: &[SampleRow], event: impl Fn(&SampleRow) -> &'a str) -> Totals<'a> {
    let mut totals = Totals::new();
    for row in rows {
        *totals.entry(event(row)).or_default() += row.sum();
    }
    totals
}

fn part_of(row: &SampleRow, start: u64, end: u64) -> Option<SampleRow> {
    let (time, WeightSum { weight, hits }) = clip(row.time, row.is_span, row.sum(), start, end)?;
    Some(SampleRow {
        time,
        weight,
        hits,
        ..*row
    })
}

/// The time and the sum of the part of a row from `start` up to `end`. A span's hits stay with the
/// part in which it begins, so that it counts once however often it is cut.
fn clip(
    time: u64,
    is_span: bool,
    sum: WeightSum,
    start: u64,
    end: u64,
) -> Option<(u64, WeightSum)> {
    let range = TimeRange { start, end };
    if !is_span {
        return range.contains(time).then_some((time, sum));
    }
    let part = range.clip(TimeRange {
        start: time,
        end: time.saturating_add(sum.weight),
    })?;
    let hits = if part.start == time { sum.hits } else { 0 };
    let weight = part.length();
    Some((part.start, WeightSum { weight, hits }))
}

/// Reduces both sums by as much as they have in common.
pub(super) fn take(sum: &mut WeightSum, debt: &mut WeightSum) {
    let (hits, weight) = (sum.hits.min(debt.hits), sum.weight.min(debt.weight));
    for one in [sum, debt] {
        one.hits -= hits;
        one.weight -= weight;
    }
}

/// As [`take`]. A span loses its beginning.
pub(super) fn take_from_row(row: &mut SampleRow, debt: &mut WeightSum) {
    let mut sum = row.sum();
    take(&mut sum, debt);
    if row.is_span {
        row.time += row.weight - sum.weight;
    }
    (row.hits, row.weight) = (sum.hits, sum.weight);
}
