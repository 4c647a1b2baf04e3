//! Computes every series that a recording can give, so that the HTML page can switch between
//! weights without the recording.

use std::sync::Arc;

use crate::analysis::{Binning, SizeDetail, SlowerThan, TimeDetail};
use crate::diagnostics::{ReportNotice, Result, Warning};
use crate::model::{Map, RecorderFamily, ThreadKey, TimeRange, Unit, Weight};
use crate::profile::build::assemble::analyse_each;
use crate::profile::build::heap_views::HeapViews;
use crate::profile::frames::entries::WaitMarker;
use crate::profile::{Granularity, Profile, View, keep_shared_filter_notes};
use crate::recording::Recording;
use crate::reports::choices::{self, WeightChoice};

/// The data that the HTML page is made from.
#[derive(Default)]
pub struct ReportData {
    /// The series that the reader can choose between. The page opens on the first.
    pub series: Vec<PageSeries>,
    pub spans: Vec<TimedSpan>,
    pub span_names: Vec<String>,
    /// The most recent name of each thread.
    pub thread_names: Map<ThreadKey, String>,
    /// Whether thread ids are addresses, as they are in OSv.
    pub ids_are_addresses: bool,
    /// Whether the series keep line numbers, so that the page can show both lines and functions.
    pub has_lines: bool,
    pub extent: Option<TimeRange>,
    /// Whether spans are filtered by a percentile, which depends on the selected range and threads.
    pub picks_spans_by_rank: bool,
}

/// One weight, with the time and the thread of each sample.
#[derive(Clone)]
pub struct PageSeries {
    pub choice: WeightChoice,
    pub has_wakers: bool,
    pub profile: Arc<Profile>,
    pub values: SeriesValues,
    pub unit: Unit,
    pub warnings: Vec<Warning>,
    pub why_empty: Option<String>,
    /// Whether the weight of a time range is the sum of its samples. A peak, for one, is not.
    pub follows_time: bool,
    /// Whether the weight of some threads is the sum of their samples.
    pub follows_threads: bool,
}

/// Which values of a profile's samples a series shows. One profile can serve several series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeriesValues {
    Weight,
    Hits,
    Heap,
}

/// A call or a wait on the page's timeline. Its times are in nanoseconds.
pub struct TimedSpan {
    pub time: u64,
    pub length: u64,
    pub thread: ThreadKey,
    /// An index into `ReportData::span_names`.
    pub name: u32,
}

impl PageSeries {
    /// A series of the profile's own weights.
    pub fn of(choice: WeightChoice, profile: Arc<Profile>) -> Self {
        Self {
            choice,
            has_wakers: false,
            values: SeriesValues::Weight,
            unit: profile.unit().clone(),
            warnings: profile.warnings.clone(),
            why_empty: profile.why_empty.clone(),
            follows_time: false,
            follows_threads: false,
            profile,
        }
    }

    /// The value of the sample with this index.
    pub fn weight(&self, sample: usize) -> u64 {
        let series = &self.profile.series;
        match self.values {
            SeriesValues::Weight => series.samples[sample].weight,
            SeriesValues::Hits => series.samples[sample].hits,
            SeriesValues::Heap if self.why_empty.is_some() => 0,
            SeriesValues::Heap => {
                series
                    .heap
                    .row(sample)
                    .usage
                    .sum_for(&self.choice.weight)
                    .weight
            }
        }
    }
}

/// Builds the series of one view, sharing profiles between them where it can.
struct SeriesBuilder<'a> {
    recording: &'a Recording,
    /// The user's view, with the thread and line detail that the page needs.
    view: View,
    /// The view behind all the heap's series.
    heap_view: View,
    /// The result of `heap_view` for each source. One pass over the events serves every heap
    /// weight.
    heap: HeapViews<'a>,
    all_series: Vec<PageSeries>,
}

impl ReportData {
    /// Evaluates `view` under each weight that has something to show, starting with its own.
    pub(crate) fn new(recording: &Recording, view: &View) -> Result<Self> {
        let has_lines = view.frame_format.is_name_only();
        let mut detailed = if has_lines {
            view.clone().by(Granularity::Line)
        } else {
            view.clone()
        }
        .wakers(false);
        detailed.events.detail.threads = true;
        let mut heap_view = detailed.clone().weight(Weight::Requested);
        // Several inputs cannot be binned, since each would have different bins.
        heap_view.events.heap.binning =
            (recording.sources.len() == 1).then_some(Binning::RoundHistory);
        heap_view.events.heap.sizes = SizeDetail::PowersOfTwo;
        let request = view.request();
        let own_weights = || {
            recording
                .sources
                .iter()
                .map(|source| request.weight_for(source.catalog.conventions))
        };
        // The page refuses what the command line would.
        own_weights().try_for_each(|weight| request.check(&weight))?;
        let opens_on_heap = own_weights().all(|weight| weight.is_heap());
        let has_heap = recording.offers(&Weight::Requested);
        let is_heap_possible =
            !view.critical_path && heap_view.request().check(&Weight::Requested).is_ok();
        let heap = if opens_on_heap || has_heap && is_heap_possible {
            HeapViews::new(recording, &heap_view)?
        } else {
            HeapViews::default()
        };
        let of_events = if opens_on_heap {
            Vec::new()
        } else {
            analyse_each(recording, view)?
        };
        let own = if opens_on_heap {
            &heap.results
        } else {
            &of_events
        };
        let asked = view.events.weight.clone().filter(Weight::is_heap);
        let own_rows = || {
            own.iter()
                .filter_map(|result| result.aggregate.weighted_rows())
        };
        // An analysis may settle on another weight than it was asked for, as in a heap snapshot.
        let settled = own_rows().next().map(|weighted| weighted.weight.clone());
        let weight = asked
            .or(settled)
            .or(own_weights().next())
            .unwrap_or(Weight::Samples);
        let has_own =
            view.events.weight.is_some() || own_rows().any(|weighted| !weighted.rows.is_empty());
        let extent = own
            .iter()
            .filter_map(|result| result.run.extent)
            .reduce(TimeRange::hull);
        drop(of_events);
        let mut choices = if view.critical_path {
            Vec::new()
        } else {
            choices::available_given_heap(recording, view, &heap.results)
        };
        let is_own = |choice: &WeightChoice| match weight.event_name() {
            Some(name) => choice.weight == Weight::Period && choice.event.as_deref() == Some(name),
            None => choice.weight == weight,
        };
        match choices.iter().position(is_own) {
            Some(index) => choices[..=index].rotate_right(1),
            None if has_own || choices.is_empty() => {
                choices.insert(
                    0,
                    choices::opening_choice(recording, view).unwrap_or(WeightChoice {
                        weight,
                        event: None,
                    }),
                );
            }
            None => {}
        }
        let mut builder = SeriesBuilder {
            recording,
            view: detailed,
            heap_view,
            heap,
            all_series: Vec::new(),
        };
        let opens_on_wakers = view.events.detail.waits.wakers;
        for (index, choice) in choices.iter().enumerate() {
            builder.add(choice, index == 0 && opens_on_wakers)?;
        }
        let shown = builder
            .all_series
            .iter_mut()
            .filter(|series| series.why_empty.is_none());
        Warning::keep_shared_filter_notes(shown.map(|series| &mut series.warnings).collect());
        let threads = recording
            .sources
            .iter()
            .flat_map(|source| source.catalog.threads.iter().zip(std::iter::repeat(source)));
        let shared_tids = recording.shared_tids();
        let mut data = ReportData {
            series: builder.all_series,
            thread_names: threads
                .map(|(one, source)| {
                    (
                        shared_tids.key(*one),
                        source.catalog.strings[one.name].to_owned(),
                    )
                })
                .collect(),
            ids_are_addresses: recording
                .sources
                .iter()
                .all(|source| source.catalog.conventions.recorder == RecorderFamily::Osv),
            has_lines,
            extent,
            picks_spans_by_rank: picks_by_rank(view),
            ..ReportData::default()
        };
        add_spans(recording, view, &mut data);
        Ok(data)
    }
}

/// Adds the calls and waits to `data`. They are the spans that a timed summary measures.
fn add_spans(recording: &Recording, view: &View, data: &mut ReportData) {
    let shared_tids = recording.shared_tids();
    let mut names = crate::model::Interner::default();
    let mut timed = View::new();
    timed.events.filter = view.events.filter.clone();
    timed.events.detail.times = TimeDetail::Exact;
    timed.events.detail.whole_spans = true;
    let mut off_cpu = timed.clone().weight(Weight::OffCpu);
    off_cpu.events.filter.pairs.clear();
    // If the view names an event, its durations already include the time between context
    // switches.
    let switches = timed
        .events
        .filter
        .event
        .is_none()
        .then_some((off_cpu, true));
    for (view, only_switches) in [(timed.weight(Weight::Duration), false)]
        .into_iter()
        .chain(switches)
    {
        for source in recording
            .sources
            .iter()
            .filter(|source| source.catalog.conventions.offers(&Weight::Duration))
        {
            let result = recording.analyse(source, &view.request());
            let Some(weighted) = result
                .as_ref()
                .ok()
                .and_then(|result| result.aggregate.weighted_rows())
            else {
                continue;
            };
            let catalog = &source.catalog;
            for row in weighted
                .rows
                .iter()
                .filter(|row| row.is_span && (row.switch.is_some() || !only_switches))
            {
                let own_name = Some(&catalog.strings[row.name]).filter(|name| !name.is_empty());
                let name = row
                    .switch
                    .map(|class| class.off_cpu_name())
                    .or(own_name)
                    .unwrap_or(&catalog[row.kind].name);
                let thread = shared_tids.key(catalog[row.thread]);
                data.spans.push(TimedSpan {
                    time: row.time,
                    length: row.weight,
                    thread,
                    name: names.intern(name),
                });
            }
        }
    }
    data.spans.sort_by_key(|span| span.time);
    data.span_names = names.iter().map(|&name| name.to_owned()).collect();
}

/// The profile of `view`, followed by profiles of the calls and waits that it selects, unless
/// the view names a weight. Empty profiles are dropped unless all are empty.
pub(crate) fn profiles_with_spans(recording: &Recording, view: &View) -> Result<Vec<Profile>> {
    let mut profiles = vec![recording.view(view)?];
    if view.events.weight.is_none() && !profiles[0].weight().is_timed() {
        for weight in [Weight::Duration, Weight::OffCpu] {
            let is_offered = recording.offers(&weight);
            if is_offered && view.check_weight(&weight).is_ok() {
                profiles.push(recording.view(&view.clone().weight(weight))?);
            }
        }
    }
    if profiles.iter().any(|profile| profile.why_empty.is_none()) {
        profiles.retain(|profile| profile.why_empty.is_none());
    }
    keep_shared_filter_notes(&mut profiles);
    Ok(profiles)
}

fn picks_by_rank(view: &View) -> bool {
    matches!(
        view.events.filter.slower_than,
        Some(SlowerThan::Percentile(_))
    )
}

impl SeriesBuilder<'_> {
    /// Adds the series for `choice`. A weight that counts waits may get a second one with wakers,
    /// which comes first if `needs_wakers`.
    fn add(&mut self, choice: &WeightChoice, needs_wakers: bool) -> Result<()> {
        if choice.weight.is_heap() {
            return self.add_heap(choice);
        }
        let has_same_events = |series: &&PageSeries| {
            series.choice.weight == Weight::Period && series.choice.event == choice.event
        };
        let periods = self
            .all_series
            .iter()
            .find(has_same_events)
            .filter(|series| !series.unit.is_fractional_count());
        if let Some(periods) = periods.filter(|_| choice.weight == Weight::Samples) {
            let series = PageSeries {
                choice: choice.clone(),
                values: SeriesValues::Hits,
                unit: Unit::SAMPLES,
                ..periods.clone()
            };
            self.all_series.push(series);
            return Ok(());
        }
        let plain = self.of_events(choice, false)?;
        let woken = choice
            .weight
            .counts_waits()
            .then(|| self.of_events(choice, true))
            .transpose()?;
        let mut all_series = vec![plain];
        all_series.extend(woken.filter(|series| needs_wakers || knows_wakers(&series.profile)));
        if needs_wakers {
            all_series.reverse();
        }
        self.all_series.extend(all_series);
        Ok(())
    }

    fn of_events(&self, choice: &WeightChoice, has_wakers: bool) -> Result<PageSeries> {
        let mut view = choice.applied_to(&self.view).wakers(has_wakers);
        // Several inputs cannot be binned, since each would have different bins.
        let may_bin = self.recording.sources.len() == 1 && !has_wakers;
        view.events.detail.times = if may_bin {
            TimeDetail::Binned
        } else {
            TimeDetail::Exact
        };
        let is_sum = !view.critical_path && !picks_by_rank(&view);
        Ok(PageSeries {
            has_wakers,
            follows_time: is_sum,
            follows_threads: is_sum,
            ..PageSeries::of(choice.clone(), Arc::new(self.recording.view(&view)?))
        })
    }

    fn add_heap(&mut self, choice: &WeightChoice) -> Result<()> {
        let weight = &choice.weight;
        // Its rows and its stacks are not those of the other weights.
        if *weight == Weight::Retained {
            let series = PageSeries::of(choice.clone(), Arc::new(self.heap_profile(weight)?));
            self.all_series.push(PageSeries {
                follows_threads: true,
                ..series
            });
            return Ok(());
        }
        let known = self
            .all_series
            .iter()
            .find(|series| series.values == SeriesValues::Heap)
            .map(|series| series.profile.clone());
        let profile = known.map_or_else(|| self.heap_profile(weight).map(Arc::new), Ok)?;
        let facts = &profile.series.heap_facts;
        let is_sum_over_time = facts.adds_up_over_time(weight);
        let mut series = PageSeries {
            values: SeriesValues::Heap,
            unit: weight.fixed_unit().unwrap_or(Unit::BYTES),
            follows_time: self.heap_view.events.heap.binning.is_some() && is_sum_over_time,
            follows_threads: *weight != Weight::Peak,
            ..PageSeries::of(choice.clone(), profile.clone())
        };
        // The shared profile's warnings were made for its own weight. They do not carry over to or
        // from leaks, to a weight whose total is zero, or from a profile that was empty.
        let is_nothing = profile
            .series
            .heap
            .iter()
            .all(|heap| heap.usage.sum_for(weight).weight == 0);
        let is_special =
            *weight == Weight::Leaked || *profile.weight() == Weight::Leaked || is_nothing;
        if profile.weight() != weight && (is_special || profile.why_empty.is_some()) {
            let own = self.heap_profile(weight)?;
            series.warnings = own.warnings;
            series.why_empty = own.why_empty;
        }
        series
            .warnings
            .extend((!facts.has_calls && !facts.is_walked).then(|| ReportNotice::MeanSizes.into()));
        self.all_series.push(series);
        Ok(())
    }

    /// The profile of one heap weight, reusing the analysis results if there are any.
    fn heap_profile(&self, weight: &Weight) -> Result<Profile> {
        let view = self.heap_view.clone().weight(weight.clone());
        self.heap.evaluate(self.recording, &view)
    }
}

/// Whether any wait in `profile` has a known waker.
fn knows_wakers(profile: &Profile) -> bool {
    let entries = &profile.tables.entries;
    entries.ids().any(|id| {
        entries.info(id).marker == Some(WaitMarker::Waker) && entries.name(id).starts_with("[woken")
    })
}
