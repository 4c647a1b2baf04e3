//! The rows of an export that is queried together with those of other hosts.
//!
//! `ids.rs` names frames and stacks by their content, and `programs.rs` finds each event's build.
//! `increment.rs` works out which rows a folder still lacks, with `subtract.rs` for the times of
//! which it has a part.

mod ids;
mod increment;
mod programs;
mod subtract;
#[cfg(test)]
mod tests;

pub(crate) use ids::{ContentIds, stable_address};
pub(crate) use increment::{Checkpoint, Increment, SETTLING_TIME, StoredRow};
pub(crate) use subtract::RowKey;

use increment::{RowNames, Snapshot};

use crate::diagnostics::{Error, Result};
use crate::input::formats::perf;
use crate::model::{AttachmentKind, Module, TimeRange, Weight};
use crate::profile::build::assemble::{ProfileWithOrigins, analyse_each, profile_of};
use crate::profile::{Profile, SampleRow, View};
use crate::recording::{RecordedInput, Recording};
use crate::reports::call_graph::settle_stacks;

/// A profile that remembers which input each sample is from.
pub(crate) struct FleetProfile {
    /// It has no samples: those are in `inputs`.
    pub profile: Profile,
    pub inputs: Vec<FleetInput>,
}

/// One input, with its samples.
pub(crate) struct FleetInput {
    pub name: String,
    /// The name that was recorded, or empty.
    pub host: String,
    pub is_unfinished: bool,
    pub samples: Vec<SampleRow>,
    /// Whether each sample has a time of its own. A heap's are sums over the whole input.
    pub has_times: bool,
    extent: Option<TimeRange>,
    epoch_offset: Option<u64>,
    /// When an input without a clock says that it began, in nanoseconds since 1970.
    stated_start: Option<u64>,
    /// When the recording began on its own clock, if that tells it from other recordings.
    start: Option<u64>,
    summed_steps: Vec<TimeRange>,
    events: Vec<String>,
}

/// The rows that are written for one input.
pub(crate) struct InputRows<'a> {
    pub input: &'a FleetInput,
    pub host: &'a str,
    pub rows: &'a [SampleRow],
    /// How far the folder has the input once these rows are in it, if a later run can go on there.
    pub checkpoint: Option<&'a Checkpoint>,
}

impl FleetProfile {
    /// `view` must keep the time of each event.
    pub fn new(recording: &Recording, view: &View) -> Result<Self> {
        let results = analyse_each(recording, view)?;
        let ProfileWithOrigins {
            mut profile,
            sample_ends,
            ..
        } = profile_of(recording, view, &results)?;
        if i64::try_from(profile.total().max(profile.hits())).is_err() {
            return Err(Error::input(
                "the weights add up to more than the 63 bits that a Parquet column holds",
            ));
        }
        // Settling drops the samples that count nothing, so the others are counted first.
        let mut start = 0;
        let counts = Vec::from_iter(sample_ends.into_iter().map(|end| {
            let own = &profile.series.samples[std::mem::replace(&mut start, end)..end];
            own.iter().filter(|sample| sample.is_nonzero()).count()
        }));
        settle_stacks(&mut profile)?;
        let samples = std::mem::take(&mut profile.series.samples);
        let mut samples = samples.into_iter().filter(SampleRow::is_nonzero);
        let is_heap = profile.weight().is_heap();
        let sources = recording.sources.iter().zip(&results).zip(counts);
        let inputs = sources.map(|((source, result), count)| {
            let own = samples.by_ref().take(count).collect();
            FleetInput::new(source, result.run.extent, is_heap, own)
        });
        Ok(Self {
            inputs: inputs.collect(),
            profile,
        })
    }
}

impl FleetInput {
    fn new(
        source: &RecordedInput,
        extent: Option<TimeRange>,
        is_heap: bool,
        mut samples: Vec<SampleRow>,
    ) -> Self {
        let catalog = &source.catalog;
        let has_times = extent.is_some() && !is_heap;
        let end = extent.map_or(0, |extent| extent.end);
        for sample in &mut samples {
            // Only a sum of waits can reach past the end, and it is not a span of time.
            sample.is_span &= has_times && sample.time.saturating_add(sample.weight) <= end;
            sample.time = if has_times { sample.time } else { 0 };
        }
        let mut attachments = catalog.host.attachments().iter();
        let subject = attachments.find(|one| one.kind == AttachmentKind::Subject);
        Self {
            name: source.name.clone(),
            host: catalog.host.name.clone(),
            is_unfinished: catalog.is_truncated,
            samples,
            has_times,
            extent,
            epoch_offset: catalog.host.epoch_offset,
            stated_start: (catalog.stated_time.map(|time| time.start)).filter(|&start| start > 0),
            // The clocks of other formats may start at 0 in every recording.
            start: (extent.filter(|_| source.format == perf::FORMAT.name))
                .map(|extent| subject.map_or(extent.start, |subject| subject.time)),
            summed_steps: catalog.summed_steps.clone(),
            events: catalog.kinds.iter().map(|kind| kind.name.clone()).collect(),
        }
    }

    /// The checkpoint of a folder that has nothing of this input, or `None` if a later run could
    /// not recognise the input.
    pub fn first_checkpoint(&self, profile: &Profile) -> Option<Checkpoint> {
        let start = self.start?;
        Some(Checkpoint {
            recording_id: ids::hash_fields(&[self.host.as_bytes(), &start.to_le_bytes()]),
            host: self.host.clone(),
            start,
            weight: profile.weight().to_string(),
            events: self.events.clone(),
            until: 0,
            totals: Default::default(),
        })
    }

    /// The checkpoint of a folder that has all of this input.
    pub fn whole_checkpoint(&self, profile: &Profile) -> Option<Checkpoint> {
        let mut checkpoint = self.first_checkpoint(profile)?;
        checkpoint.until = self.end();
        let event = |row: &SampleRow| &profile.tables.strings[row.name];
        checkpoint.add(increment::totals(&self.samples, event));
        Some(checkpoint)
    }

    /// The rows that a folder at `checkpoint` lacks. `is_growing` says that the input is still
    /// being written. `stored` is given a time, and passes on at least the folder's rows from then
    /// on.
    pub fn increment(
        &self,
        ids: &ContentIds<'_>,
        profile: &Profile,
        checkpoint: Checkpoint,
        is_growing: bool,
        stored: impl FnMut(u64, &mut dyn FnMut(StoredRow)) -> Result<()>,
    ) -> Result<Increment> {
        let unsettled = if is_growing { SETTLING_TIME } else { 0 };
        let snapshot = Snapshot {
            name: &self.name,
            rows: &self.samples,
            steps: &self.summed_steps,
            settled: self.end().saturating_sub(unsettled),
            names: &ProfileNames { profile, ids },
        };
        // Until the first moments have settled, an earlier event may still change `start`.
        if self.start.is_none_or(|start| snapshot.settled <= start) {
            return Ok(Increment::nothing(checkpoint));
        }
        snapshot.increment(checkpoint, stored)
    }

    /// The time just after its last event.
    fn end(&self) -> u64 {
        let ends = self.samples.iter().map(|row| row.time.saturating_add(1));
        ends.fold(self.extent.map_or(0, |extent| extent.end), u64::max)
    }

    /// The time of `row` in nanoseconds since 1970, if known. A row without a time of its own has
    /// that at which the input ends or, failing a clock, at which the input says that it began.
    pub fn wall_time(&self, row: &SampleRow) -> Option<u64> {
        let own = match self.has_times {
            true => Some(row.time),
            false => self.extent.map(|extent| extent.end),
        };
        let by_clock = own.zip(self.epoch_offset);
        (by_clock.and_then(|(time, offset)| time.checked_add(offset))).or(self.stated_start)
    }
}

/// The program of each row of `inputs`, in their order.
pub(crate) fn programs<'p>(
    profile: &Profile,
    ids: &ContentIds<'p>,
    inputs: &[InputRows<'_>],
) -> Vec<Option<&'p Module>> {
    let of_stacks = programs::of_stacks(profile, &ids.frames);
    let of_input =
        |one: &InputRows<'_>| programs::of_rows(profile, &of_stacks, &one.input.samples, one.rows);
    inputs.iter().flat_map(of_input).collect()
}

/// Whether a view counts all events of its kind. Under any other, an event may stop counting as the
/// recording grows, or as the recorder merges stacks and threads.
pub(crate) fn keeps_all_events(view: &View) -> bool {
    let filter = &view.events.filter;
    filter.slice.is_whole()
        && !filter.selects_threads_or_cpus()
        && !filter.selects_spans()
        && filter.condition.is_none()
        && !view.critical_path
        && !view.rules.filters_stacks()
}

/// Whether a view leaves out the events that a recorder has summed.
pub(crate) fn needs_whole_events(view: &View) -> bool {
    view.events.label.is_some() || view.events.weight == Some(Weight::Latency)
}

struct ProfileNames<'a> {
    profile: &'a Profile,
    ids: &'a ContentIds<'a>,
}

impl RowNames for ProfileNames<'_> {
    fn event(&self, row: &SampleRow) -> &str {
        &self.profile.tables.strings[row.name]
    }

    fn key(&self, row: &SampleRow) -> RowKey {
        let tables = &self.profile.tables;
        let thread = tables[row.thread];
        RowKey {
            event: self.event(row).to_owned(),
            thread_id: thread.id,
            thread_name: tables.strings[thread.name].to_owned(),
            stack_id: self.ids.stack_id(row.stack),
            stack: self.ids.folded(row.stack).into(),
        }
    }
}
