//! Lists the weights that a recording has data for, which the explorer and the HTML page let the
//! user choose between.

use std::borrow::Cow;

use rayon::prelude::*;

use crate::analysis::{Aggregate, AnalysisRequest, AnalysisResult, WeightSum};
use crate::model::{EventKind, Unit, Weight};
use crate::profile::View;
use crate::recording::Recording;

/// A weight that the user can choose. It also names an event if the recording has several kinds
/// that cannot be added together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WeightChoice {
    pub weight: Weight,
    pub event: Option<String>,
}

impl WeightChoice {
    /// See [`Weight::label`] for `is_scanned`.
    pub fn label(&self, is_scanned: bool) -> String {
        let weight = self.weight.label(is_scanned);
        match (&self.event, &self.weight) {
            (Some(event), Weight::Period) => event.clone(),
            (Some(event), _) => format!("{event} {weight}"),
            (None, _) => weight.to_owned(),
        }
    }

    /// A copy of `view` with this choice applied, and without options that only suit other weights.
    pub fn applied_to(&self, view: &View) -> View {
        let mut view = view.clone().weight(self.weight.clone());
        view.events.filter.event = self.event.clone().or(view.events.filter.event);
        if !self.weight.is_heap() {
            view.events.heap.model = None;
            view.rules.suppressions.clear();
        }
        view.events.heap.born_in_slice &= self.weight.is_heap();
        view
    }
}

/// The total of a choice. Choices with equal totals are duplicates, and only the first is listed.
#[derive(PartialEq)]
struct ChoiceTotal {
    sum: WeightSum,
    unit: Unit,
}

/// The choices that have something to show among the events that `view` selects.
#[cfg_attr(
    not(feature = "explore"),
    allow(dead_code, reason = "only the explorer calls this")
)]
pub(crate) fn available(recording: &Recording, view: &View) -> Vec<WeightChoice> {
    let of_heap = view
        .clone()
        .wakers(false)
        .critical(false)
        .weight(Weight::Requested);
    let results = match recording.offers(&Weight::Requested) {
        true => results_with_rows(recording, &of_heap.request()),
        false => Vec::new(),
    };
    available_given_heap(recording, view, &results)
}

/// Each choice that has something to show, for a caller that has run the heap analysis already.
/// `heap` is its result on each source, under any weight of the heap.
pub(crate) fn available_given_heap(
    recording: &Recording,
    view: &View,
    heap: &[Cow<'_, AnalysisResult>],
) -> Vec<WeightChoice> {
    let view = &view.clone().wakers(false).critical(false);
    let offered = Weight::ALL.iter().filter(|weight| recording.offers(weight));
    let mut weights: Vec<_> = offered.cloned().collect();
    let default_weight = recording
        .sources
        .first()
        .map(|source| &source.catalog.conventions.default_weight);
    weights.sort_by_key(|weight| Some(weight) != default_weight);
    let (of_heap, of_events): (Vec<_>, Vec<_>) = weights.into_iter().partition(Weight::is_heap);
    let mut candidates = Vec::new();
    for event in event_names(recording, view) {
        let counts = of_events.iter().filter(|weight| weight.counts_events());
        candidates.extend(counts.map(|weight| WeightChoice {
            weight: weight.clone(),
            event: event.clone(),
        }));
    }
    let others = of_events
        .into_iter()
        .filter(|weight| !weight.counts_events());
    candidates.extend(others.map(|weight| WeightChoice {
        weight,
        event: None,
    }));
    let totals: Vec<_> = candidates
        .par_iter()
        .map(|choice| total_of(recording, choice, view))
        .collect();
    // A choice whose total equals that of an earlier one is dropped, unless it names another event.
    let is_new = |index: usize| {
        let is_like = |earlier: usize| {
            totals[earlier] == totals[index]
                && (candidates[index].event.is_none()
                    || candidates[earlier].event == candidates[index].event)
        };
        totals[index].is_some() && !(0..index).any(is_like)
    };
    let mut choices: Vec<_> = (0..candidates.len())
        .filter(|&at| is_new(at))
        .map(|at| candidates[at].clone())
        .collect();
    choices.extend(heap_choices(of_heap, heap));
    choices
}

/// The result of `request` on each source that supports it and gives any rows.
fn results_with_rows<'p>(
    recording: &'p Recording,
    request: &AnalysisRequest,
) -> Vec<Cow<'p, AnalysisResult>> {
    let results = recording
        .sources
        .iter()
        .filter_map(|source| recording.analyse(source, request).ok());
    let has_rows = |result: &AnalysisResult| {
        result
            .aggregate
            .weighted_rows()
            .is_some_and(|weighted| !weighted.rows.is_empty())
    };
    results.filter(|result| has_rows(result)).collect()
}

/// The total of `choice`, or `None` if it is zero or adds nothing to another weight.
fn total_of(recording: &Recording, choice: &WeightChoice, view: &View) -> Option<ChoiceTotal> {
    let results = results_with_rows(recording, &choice.applied_to(view).request());
    let weighted = || {
        results
            .iter()
            .filter_map(|result| result.aggregate.weighted_rows())
    };
    let rows = || weighted().flat_map(|weighted| &weighted.rows);
    let unit = weighted().next()?.unit.clone();
    let counts_columns = recording
        .sources
        .iter()
        .any(|source| source.catalog.kinds.iter().any(|kind| kind.is_column));
    // Without waits, wall time only repeats CPU time. An input with columns of values has no
    // samples to count.
    let is_redundant = (choice.weight == Weight::Wall && !rows().any(|row| row.is_span))
        || (choice.weight == Weight::Samples && counts_columns);
    let add = |sum: WeightSum, row: &crate::analysis::StackRow| WeightSum {
        weight: sum.weight.saturating_add(row.weight),
        hits: sum.hits.saturating_add(row.hits),
    };
    let sum = rows().fold(WeightSum::default(), add);
    (sum.weight > 0 && !is_redundant).then_some(ChoiceTotal { sum, unit })
}

/// Those of the heap's `weights` that are worth offering in some source.
fn heap_choices(weights: Vec<Weight>, results: &[Cow<'_, AnalysisResult>]) -> Vec<WeightChoice> {
    let is_worth = |result: &AnalysisResult, weight: &Weight| {
        matches!(
            &result.aggregate,
            Aggregate::Heap(heap) if heap.facts.is_worth_offering(weight, &heap.heap_rows)
        )
    };
    let offered = weights
        .into_iter()
        .filter(|weight| results.iter().any(|result| is_worth(result, weight)));
    offered
        .map(|weight| WeightChoice {
            weight,
            event: None,
        })
        .collect()
}

/// The choice that the explorer and the page open on, if it is not what other commands count by
/// default. That is the heap of a recording that is mainly one. Or it is OSv's `sampler_tick` events,
/// which are its CPU samples, if `view` would otherwise add them to other tracepoints.
pub(crate) fn opening_choice(recording: &Recording, view: &View) -> Option<WeightChoice> {
    let conventions = recording.sources.first()?.catalog.conventions;
    let weight = view.request().weight_for(conventions);
    if conventions.is_mainly_heap && weight.is_heap() {
        return Some(WeightChoice {
            weight,
            event: None,
        });
    }
    let counts_events = weight.counts_events() && !view.critical_path;
    Some(WeightChoice {
        weight,
        event: Some(ticks_among_tracepoints(recording, view).filter(|_| counts_events)?),
    })
}

/// The name of the sampler's ticks, if every input has them, some has other events too, and `view`
/// picks no event.
fn ticks_among_tracepoints(recording: &Recording, view: &View) -> Option<String> {
    let kinds = || recording.sources.iter().map(|source| &source.catalog.kinds);
    let ticks: Vec<_> = kinds()
        .map(|kinds| kinds.iter().find(|kind| kind.from_timer))
        .collect::<Option<_>>()?;
    let is_mixed =
        kinds().flatten().any(|kind| !kind.from_timer) && !view.events.filter.selects_calls();
    ticks
        .first()
        .filter(|_| is_mixed)
        .map(|kind| kind.name.clone())
}

/// The names of the kinds of event that cannot be added together, or one `None` if there is no
/// choice to make.
fn event_names(recording: &Recording, view: &View) -> Vec<Option<String>> {
    if let Some(ticks) = ticks_among_tracepoints(recording, view) {
        return vec![Some(ticks)];
    }
    let mut kinds: Vec<&EventKind> = Vec::new();
    for catalog in recording
        .sources
        .iter()
        .map(|source| &source.catalog)
        .filter(|catalog| !catalog.kinds_add_up)
    {
        for kind in catalog
            .kinds
            .iter()
            .filter(|kind| view.events.filter.selects_kind(kind))
        {
            if !kinds.iter().any(|known| known.family() == kind.family()) {
                kinds.push(kind);
            }
        }
    }
    if kinds.len() < 2 {
        vec![None]
    } else {
        kinds
            .into_iter()
            .map(|kind| Some(kind.name.clone()))
            .collect()
    }
}
