//! What every pass over an input reports, whichever analysis it ran: the time that it covered, its
//! warnings, and why it may have found nothing.

use std::cmp::Reverse;

use super::EventSelector;
use crate::diagnostics::{EmptyReason, ReadingNotice, ReportNotice, SumsNotice, Warning};
use crate::model::sums::step_around;
use crate::model::{Catalog, KindId, NO_CPU, TimeRange};

/// The facts about one pass over an input that outlive its selector.
#[derive(Debug, Clone)]
pub struct RunReport {
    /// The part of the input's time that the slice covers, if it has times.
    pub extent: Option<TimeRange>,
    pub warnings: Vec<Warning>,
    /// Set if the user's filter is enough to explain an empty result.
    filter_problem: Option<EmptyReason>,
    /// A note on each thread, process and CPU of the filter that this input does not have.
    unmatched: Vec<ReportNotice>,
    /// The name of each kind of event in the input with its count, the most frequent first.
    events: Vec<(String, u64)>,
}

impl RunReport {
    pub fn new(catalog: &Catalog, selector: &EventSelector<'_>) -> Self {
        let mut warnings = catalog.warnings.clone();
        if let Some(complete_from) = catalog
            .complete_from
            .filter(|&complete| selector.range.start < complete)
        {
            warnings.push(ReadingNotice::WrappedRing { complete_from }.into());
        }
        warnings.extend(notices_on_sums(catalog, selector).map(Warning::from));
        let counted = catalog
            .kinds
            .iter()
            .zip(&selector.counts)
            .filter(|(_, count)| **count > 0);
        let mut events: Vec<_> = counted
            .map(|(kind, &count)| (kind.name.clone(), count))
            .collect();
        events.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        Self {
            extent: (catalog.has_times && selector.first.is_some()).then(|| selector.extent()),
            warnings,
            filter_problem: filter_problem(catalog, selector),
            unmatched: selector.unmatched(catalog),
            events,
        }
    }

    /// A note on each thread, process and CPU of the filter that none of the inputs has.
    pub fn unmatched_filters<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Vec<Warning> {
        let mut runs = runs.into_iter();
        let mut notes = runs.next().map_or(Vec::new(), |run| run.unmatched.clone());
        runs.for_each(|run| notes.retain(|note| run.unmatched.contains(note)));
        notes.into_iter().map(Warning::from).collect()
    }

    /// Says why the input called `name` gave nothing. The reason is the user's filter if that is to
    /// blame, and `otherwise` if it is not.
    pub fn explain_emptiness(&self, name: &str, otherwise: &EmptyReason) -> String {
        self.filter_problem
            .as_ref()
            .unwrap_or(otherwise)
            .explain(name, &self.events)
    }
}

/// What the summed past of a recording means for the slice that was asked for.
fn notices_on_sums(
    catalog: &Catalog,
    selector: &EventSelector<'_>,
) -> impl Iterator<Item = SumsNotice> {
    let (steps, asked, range) = (&catalog.summed_steps, selector.asked_range, selector.range);
    let first = selector.first.unwrap_or(0);
    let until = catalog.summed_until().saturating_sub(first);
    let touched = steps.iter().filter(|step| asked.clip(**step).is_some());
    let widest = touched.map(TimeRange::length).max();
    let edge = |asked: u64, time: u64| {
        let step = step_around(steps, asked)?;
        Some((step.length(), time.saturating_sub(first)))
    };
    let (start, end) = (edge(asked.start, range.start), edge(asked.end, range.end));
    let on_time = widest.map(|widest| match selector.skips_sums {
        Some(what) => SumsNotice::OnlyWholeEvents { what, until },
        None if start.or(end).is_some() => SumsNotice::RoundedEdges { start, end },
        None => SumsNotice::Summed { until, widest },
    });
    let merges = catalog.merges;
    let has_sums = widest.is_some() && selector.skips_sums.is_none();
    let others = [
        (
            has_sums && selector.filter.slower_than.is_some(),
            SumsNotice::OnlyLongestSpans { until },
        ),
        // The live blocks of any slice may come from the past.
        (
            merges.stacks && selector.skips_sums.is_none(),
            SumsNotice::MergedStacks,
        ),
        (
            merges.sizes && selector.counts_heap,
            SumsNotice::MergedSizes,
        ),
        (merges.threads && has_sums, SumsNotice::MergedThreads),
        (merges.causes && has_sums, SumsNotice::MergedCauses),
    ];
    let others = others
        .into_iter()
        .filter_map(|(is_so, notice)| is_so.then_some(notice));
    on_time.into_iter().chain(others)
}

/// The first part of the filter that excluded every event, if any part did.
fn filter_problem(catalog: &Catalog, selector: &EventSelector<'_>) -> Option<EmptyReason> {
    let filter = selector.filter;
    let range = selector.range;
    let first = selector.first?;
    let has_event = |name: &str| {
        let is_span = ["blocked", "preempted"].contains(&name)
            || catalog
                .closable_spans
                .iter()
                .any(|&span| &catalog.strings[span] == name);
        let mut counts = (0..).map(KindId).zip(&selector.counts);
        is_span || counts.any(|(kind, &count)| count > 0 && selector.wants_kind(kind))
    };
    Some(match &filter.event {
        Some(name) if !has_event(name) => EmptyReason::NoSuchEvent(name.clone()),
        _ if range.end <= first || range.start > selector.end || range.length() == 0 => {
            EmptyReason::OutsideSlice {
                first,
                last: selector.last,
            }
        }
        _ if filter.condition.is_some() && !selector.saw_condition_field => {
            EmptyReason::NoSuchFields
        }
        _ if !selector.saw_selected_thread => {
            let names = catalog
                .threads
                .iter()
                .map(|thread| catalog.strings[thread.name].to_owned());
            let mut threads: Vec<_> = names.filter(|name| !name.is_empty()).collect();
            threads.sort_unstable();
            threads.dedup();
            EmptyReason::NoSuchThreadOrCpu {
                lacks_cpus: selector.latest_cpu == NO_CPU && !filter.cpus.is_empty(),
                threads,
            }
        }
        _ if filter.slower_than.is_some() && selector.saw_span => EmptyReason::NothingSlowEnough,
        _ => return None,
    })
}
