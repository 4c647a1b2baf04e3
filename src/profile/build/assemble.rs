//! Drives the building of a profile, and turns each input's aggregate rows into samples and
//! warnings. The [parent module](super) lists the steps.

use std::borrow::Cow;
use std::sync::Arc;

use super::critical;
use super::merger::SampleMerger;
use super::source_weights::SourceWeights;
use super::suppression::Suppressor;
use super::view_stacks::ViewStacks;
use crate::analysis::{
    Aggregate, AnalysisResult, AttributedWait, HeapFacts, HeapWeights, RunReport, StackRow,
    TimeDetail, WeightSum,
};
use crate::diagnostics::{
    AnalysisNotice, EmptyReason, Error, MissingData, ReportNotice, Result, Warning,
};
use crate::model::{EventName, NO_CPU, SharedTids, StrId, TimeRange, Weight, beside_in_pool};
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::groups::{Grouper, label_groups};
use crate::profile::{
    Grouping, Profile, ProfileTables, RunInfo, SampleRow, Series, StripPolicy, View,
};
use crate::recording::{Recording, not_retained};

/// Below this many aggregate rows, checking the stacks on a second thread costs more than it saves.
const MIN_ROWS_FOR_THREAD: usize = 1 << 14;

/// Evaluates `view`. Every profile of a recording comes from here.
pub fn evaluate(recording: &Recording, view: &View) -> Result<Profile> {
    Ok(profile_of(recording, view, &analyse_each(recording, view)?)?.profile)
}

/// The result of the view's request on each source, in their order.
pub fn analyse_each<'r>(
    recording: &'r Recording,
    view: &View,
) -> Result<Vec<Cow<'r, AnalysisResult>>> {
    view.events.filter.slice.check()?;
    if view.needs_debug_data() && !recording.retain.debug_data {
        return Err(not_retained());
    }
    if view.critical_path && recording.sources.len() > 1 {
        return Err(Error::usage(
            "threads can be followed through one recording only; give one file",
        ));
    }
    let request = view.request();
    let analyse = |source| {
        recording
            .analyse(source, &request)
            .map_err(|error| error.within(&source.name))
    };
    recording.sources.iter().map(analyse).collect()
}

/// Makes a profile of `results`, which has one for each source.
pub fn profile_of(
    recording: &Recording,
    view: &View,
    results: &[Cow<'_, AnalysisResult>],
) -> Result<ProfileWithOrigins> {
    Ok(profile_with_stacks(recording, view, results, None)?.0)
}

/// Like [`profile_of`], but it also returns the view's stacks. They are made unless they are
/// `known` from a profile that differs only in its weight of the heap.
pub(super) fn profile_with_stacks(
    recording: &Recording,
    view: &View,
    results: &[Cow<'_, AnalysisResult>],
    known: Option<Arc<ViewStacks>>,
) -> Result<(ProfileWithOrigins, Arc<ViewStacks>)> {
    let has_heap = results
        .iter()
        .any(|result| matches!(result.aggregate, Aggregate::Heap(_)));
    if !view.rules.suppressions.is_empty() && !has_heap {
        let error =
            "suppressions leave out leaks, so they need a weight of the heap, such as leaked";
        return Err(
            Error::usage(error).with_hint("give one with --weight, or leave out --suppress")
        );
    }
    let (sources, policies) = weights_of_sources(recording, view, results);
    let view_stacks = match known {
        Some(known) => known,
        None => Arc::new(ViewStacks::new(recording, view, &sources, &policies)?),
    };
    let mut builder = ProfileBuilder::new(recording, view, &view_stacks, &sources)?;
    let mut origins = Vec::new();
    let mut sample_ends = Vec::new();
    for weights in &sources {
        builder.add(weights)?;
        sample_ends.push(builder.merger.len());
        if view.events.detail.waits.locks {
            origins.extend(
                view_stacks
                    .kept_rows(weights)
                    .map(|(row, ..)| SampleOrigin {
                        source: weights.index,
                        wait: weights.weighted.waits[row],
                    }),
            );
        }
    }
    let made = ProfileWithOrigins {
        profile: builder.finish(&sources)?,
        origins,
        sample_ends,
    };
    Ok((made, view_stacks))
}

/// The rows of each of `results`, and the policies by which their stacks are stripped.
pub(super) fn weights_of_sources<'a>(
    recording: &'a Recording,
    view: &View,
    results: &'a [Cow<'_, AnalysisResult>],
) -> (Vec<SourceWeights<'a>>, Vec<StripPolicy>) {
    let strips = recording.is_symbolized && !view.rules.no_strip;
    let mut policies = Vec::new();
    let mut sources = Vec::new();
    for (index, (source, result)) in recording.sources.iter().zip(results).enumerate() {
        let weigh_path = |schedule: &_| {
            critical::weigh(schedule, source, view, &mut StackClassifier::new(recording))
        };
        sources.push(SourceWeights::new(
            index,
            source,
            result,
            weigh_path,
            strips,
            &mut policies,
        ));
    }
    (sources, policies)
}

/// A profile, with what some reports need to know about where each sample came from.
pub(crate) struct ProfileWithOrigins {
    pub profile: Profile,
    /// The origin of each sample in a view of locks. Empty in any other view.
    pub origins: Vec<SampleOrigin>,
    /// Where the samples of each source end. This holds only in a view that keeps times, since any
    /// other merges the samples of different sources.
    #[cfg_attr(
        not(feature = "parquet"),
        allow(dead_code, reason = "only Parquet tells sources apart")
    )]
    pub sample_ends: Vec<usize>,
}

/// The source that a sample comes from, and the lock and the waker of its wait.
pub(crate) struct SampleOrigin {
    pub source: usize,
    pub wait: AttributedWait,
}

/// Collects the samples and the warnings of a profile, one input at a time.
struct ProfileBuilder<'a> {
    recording: &'a Recording,
    view: &'a View,
    view_stacks: &'a ViewStacks,
    shared_tids: SharedTids,
    tables: ProfileTables,
    series: Series,
    merger: SampleMerger,
    warnings: Vec<Warning>,
    /// An explanation for each input that gave no weight.
    empty_reasons: Vec<String>,
    /// The name of the first sampled event, so that an input that sampled another gets a warning.
    sampled_event: Option<&'a str>,
}

impl<'a> ProfileBuilder<'a> {
    /// The weight and the unit come from the inputs that contribute rows. It fails if their units
    /// cannot be added.
    fn new(
        recording: &'a Recording,
        view: &'a View,
        view_stacks: &'a ViewStacks,
        sources: &[SourceWeights<'_>],
    ) -> Result<Self> {
        let contributing: Vec<_> = sources
            .iter()
            .filter(|weights| view_stacks.kept_rows(weights).next().is_some())
            .collect();
        let first = contributing.first().copied().unwrap_or(&sources[0]);
        let heap_facts = |weights: &SourceWeights<'_>| {
            weights
                .heap
                .map_or_else(HeapFacts::default, |heap| heap.facts.clone())
        };
        let mut series = Series::new(first.weighted.weight.clone(), first.weighted.unit.clone());
        series.heap_facts = heap_facts(first);
        series.sampled = first.weighted.sampled;
        for later in contributing.iter().skip(1) {
            series.unit = series.unit.common_unit(&later.weighted.unit)?;
            series.heap_facts.merge(&heap_facts(later));
            series.sampled |= later.weighted.sampled;
        }
        let detail = view.events.detail;
        let merges =
            detail.times == TimeDetail::Summed && !detail.waits.locks && first.heap.is_none();
        let max_samples = sources
            .iter()
            .map(|weights| weights.rows().len())
            .max()
            .unwrap_or(0);
        Ok(Self {
            recording,
            view,
            view_stacks,
            shared_tids: recording.shared_tids(),
            tables: ProfileTables::new(
                recording.code.clone(),
                view_stacks.entries.clone(),
                view_stacks.stacks.clone(),
            ),
            series,
            merger: SampleMerger::new(merges, max_samples),
            warnings: Vec::new(),
            empty_reasons: Vec::new(),
            sampled_event: None,
        })
    }

    /// Adds the samples and the warnings of one input.
    fn add(&mut self, weights: &SourceWeights<'a>) -> Result<()> {
        let source = weights.source;
        let mut warnings = [
            &weights.result.run.warnings[..],
            &source.warnings,
            &weights.weighted.warnings,
        ]
        .concat();
        let is_heap_call =
            |row: &StackRow| matches!(source.catalog[row.kind].name.as_str(), "malloc" | "free");
        self.series.counts_heap_calls |=
            source.catalog.has_frees && weights.rows().first().is_some_and(is_heap_call);
        let first_heap_row = self.series.heap.len();
        if let Some(heap) = weights.heap {
            warnings.extend(self.add_heap_rows(weights, heap));
        }
        let Self {
            view_stacks,
            recording,
            ..
        } = *self;
        let check = || view_stacks.check_stacks(recording, weights);
        let (stack_warnings, has_weight) = if weights.rows().len() < MIN_ROWS_FOR_THREAD {
            (check(), self.add_samples(weights, first_heap_row))
        } else {
            beside_in_pool(check, || self.add_samples(weights, first_heap_row))
        };
        let has_weight = has_weight?;
        warnings.extend(stack_warnings);
        let lacks_wakers = || {
            weights
                .weighted
                .waits
                .iter()
                .all(|linked| linked.key.waker.is_none())
        };
        if self.view.events.detail.waits.wakers
            && !self.view.critical_path
            && has_weight
            && !source.catalog.has_all_wakeups()
            && lacks_wakers()
        {
            // A report on locks is whole without the wakers that polling cannot give.
            let is_optional =
                self.view.events.detail.waits.locks && source.catalog.has_polled_waits;
            let recorder = source.catalog.conventions.recorder;
            warnings.push(match is_optional {
                true => AnalysisNotice::NoReleasers.into(),
                false => AnalysisNotice::NoWakeups { recorder }.into(),
            });
        }
        if let Some(key) = self.view.events.label.clone().filter(|_| {
            weights
                .weighted
                .labels
                .as_ref()
                .is_some_and(|values| values.len() <= 1)
        }) {
            warnings.push(AnalysisNotice::NoSuchLabel { key }.into());
        }
        if self.view.grouping == Grouping::Cpu
            && self
                .view_stacks
                .kept_rows(weights)
                .any(|(_, row, _)| row.cpu == NO_CPU)
        {
            warnings.push(AnalysisNotice::NoCpus.into());
        }
        self.warnings.extend(
            warnings
                .into_iter()
                .map(|warning| warning.within(&source.name)),
        );
        if has_weight {
            self.note_mixed_events(weights);
        } else if !source.is_pooled {
            self.empty_reasons.push(
                weights
                    .result
                    .run
                    .explain_emptiness(&source.name, &self.why_empty(weights)),
            );
        }
        Ok(())
    }

    /// Adds a sample for each aggregate row that is kept, and returns whether any has hits or
    /// weight. This input's heap rows start at `first_heap_row` in the series.
    fn add_samples(&mut self, weights: &SourceWeights<'_>, first_heap_row: usize) -> Result<bool> {
        let source = weights.source;
        let catalog = &source.catalog;
        let tables = &mut self.tables;
        let mut grouper =
            Grouper::new(catalog, &self.shared_tids, self.view.grouping, &source.name);
        let kind_names: Vec<_> = catalog
            .kinds
            .iter()
            .map(|kind| tables.strings.intern(&kind.name))
            .collect();
        let labelled = self
            .view
            .events
            .label
            .as_deref()
            .zip(weights.weighted.labels.as_ref());
        let by_label = labelled.map(|(key, values)| label_groups(tables, key, values));
        let factor = weights.weighted.unit.factor_to(&self.series.unit);
        let can_tell = weights
            .heap
            .is_some_and(|heap| heap.facts.supports(&weights.weighted.weight));
        let mut heap_rows = first_heap_row..self.series.heap.len();
        let mut has_weight = false;
        for (_, row, stack) in self.view_stacks.kept_rows(weights) {
            let sum = match heap_rows.next() {
                Some(index) if can_tell => (self.series.heap)
                    .with(index, |heap| heap.usage.sum_for(&weights.weighted.weight)),
                Some(_) => WeightSum::default(),
                None => WeightSum {
                    weight: crate::profile::rescale_weight(row.weight, factor)?,
                    hits: row.hits,
                },
            };
            let name = match row.switch {
                Some(class) => tables.strings.intern(class.off_cpu_name()),
                None if row.name == StrId::default() => kind_names[row.kind.index()],
                None => tables.strings.intern(&catalog.strings[row.name]),
            };
            let sample = SampleRow {
                stack,
                group: by_label.as_ref().map_or_else(
                    || grouper.group(tables, row),
                    |groups| groups[row.label.index()],
                ),
                thread: grouper.thread(tables, row.thread),
                cpu: row.cpu,
                name,
                is_span: row.is_span,
                hits: sum.hits,
                weight: sum.weight,
                time: row.time,
            };
            has_weight |= sample.is_nonzero();
            self.merger.push(sample);
        }
        Ok(has_weight)
    }

    /// Adds the heap's counters for each aggregate row that is kept. Returns a note on the leaks
    /// that were suppressed.
    fn add_heap_rows(
        &mut self,
        weights: &SourceWeights<'_>,
        heap: &HeapWeights,
    ) -> Option<Warning> {
        let catalog = &weights.source.catalog;
        let own = &heap.heap_rows;
        let suppressor = Suppressor::new(self.recording, self.view, catalog);
        let matches = |index: usize| suppressor.matches(weights.rows()[index].stack);
        // Blocks that are lost only because their structure's head is go with that.
        let is_suppressed = |index: usize| {
            let usage = own.row(index).usage;
            let matches_heads = || {
                let heads = heap.links.heads.get(&(index as u32));
                let matches_head =
                    |head: &Option<u32>| head.is_some_and(|head| matches(head as usize));
                usage.indirectly_lost == usage.leaked
                    && heads.is_some_and(|heads| heads.iter().all(matches_head))
            };
            matches(index) || matches_heads()
        };
        let mut bytes = 0u64;
        self.series.heap.extend_from(
            own,
            self.view_stacks.kept_rows(weights).map(|(index, ..)| index),
            |allocator| self.tables.strings.intern(&catalog.strings[allocator]),
            |index| {
                let has_leaks = own.with(index, |row| row.usage.has_any(&Weight::Leaked));
                (has_leaks && is_suppressed(index)).then(|| {
                    let mut row = own.row(index);
                    row.usage.suppress();
                    bytes = bytes.saturating_add(row.usage.suppressed);
                    row
                })
            },
        );
        suppressor.notice(bytes, &self.series.weight)
    }

    /// Warns if this input sampled another event than the first did, such as cycles and cpu-clock.
    fn note_mixed_events(&mut self, weights: &SourceWeights<'a>) {
        let Some((_, row, _)) = self
            .view_stacks
            .kept_rows(weights)
            .next()
            .filter(|_| weights.weighted.sampled)
        else {
            return;
        };
        let theirs = &weights.source.catalog[row.kind].name;
        let ours = *self.sampled_event.get_or_insert(theirs);
        self.series.sampled_event = Some(ours.to_owned());
        if EventName::parse(ours).bare != EventName::parse(theirs).bare {
            self.warnings.push(
                AnalysisNotice::MixedEvents {
                    ours: ours.to_owned(),
                    theirs: theirs.clone(),
                }
                .into(),
            );
        }
    }

    /// Why an input gave no weight: the filters, missing stacks, or a reason from the analysis.
    fn why_empty(&self, weights: &SourceWeights<'_>) -> EmptyReason {
        let has_stacks = || {
            self.view_stacks
                .outcomes(weights)
                .map(|outcome| outcome.stack.is_some())
        };
        if self.view_stacks.is_filtered && has_stacks().any(|has_stack| has_stack) {
            EmptyReason::NoStackPasses
        } else if !self.view.events.detail.waits.locks && has_stacks().any(|has_stack| !has_stack) {
            EmptyReason::Lacks(
                MissingData::Backtraces,
                weights.source.catalog.conventions.recorder,
            )
        } else {
            weights.result.empty_reason.clone()
        }
    }

    fn finish(self, sources: &[SourceWeights<'_>]) -> Result<Profile> {
        let Self {
            tables,
            mut series,
            merger,
            mut warnings,
            view_stacks,
            empty_reasons,
            ..
        } = self;
        series.samples = merger.finish();
        series.check_sums()?;
        let mut why_empty = None;
        if series.is_empty() {
            why_empty = Some(empty_reasons.join("\n"));
        } else {
            warnings.extend(
                empty_reasons
                    .into_iter()
                    .map(|reason| ReportNotice::Empty { reason }.into()),
            );
            // An empty profile needs none of these, since it says which filter is to blame.
            let runs = sources.iter().map(|weights| &weights.result.run);
            warnings.extend(RunReport::unmatched_filters(runs));
            warnings.extend(view_stacks.unmatched.iter().cloned());
        }
        let mut seen_messages = crate::model::Set::default();
        warnings.retain(|warning| seen_messages.insert(warning.message().to_owned()));
        let extent = sources
            .iter()
            .filter_map(|weights| weights.extent)
            .reduce(TimeRange::hull);
        let run = RunInfo::of(
            sources
                .iter()
                .map(|weights| (&weights.source.catalog, weights.extent)),
        );
        Ok(Profile {
            extent,
            run,
            warnings,
            why_empty,
            ..Profile::new(tables, series)
        })
    }
}
