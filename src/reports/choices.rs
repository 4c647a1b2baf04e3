//! What a recording can count, for the explorer and the page, whose readers choose.

use rayon::prelude::*;

use crate::analysis::counter::Sum;
use crate::analysis::{Aggregate, EventOptions};
use crate::model::{EventKind, Unit, Weight};
use crate::profile::View;
use crate::recording::Recording;

/// A weight, and the one kind of event that it counts if there are several which do not add up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WeightChoice {
    pub weight: Weight,
    pub event: Option<String>,
}

impl WeightChoice {
    pub fn label(&self) -> String {
        match (&self.event, &self.weight) {
            (Some(event), Weight::Period) => event.clone(),
            (Some(event), weight) => format!("{event} {weight}"),
            (None, weight) => weight.to_string(),
        }
    }

    /// Whether it counts waits, which have causes and wakers.
    pub fn counts_waits(weight: &Weight) -> bool {
        matches!(
            weight,
            Weight::Wait | Weight::OffCpu | Weight::Wall | Weight::Lock
        )
    }

    /// `view` with this choice, and without the options that only another weight can honour.
    pub fn of(&self, view: &View) -> View {
        let mut view = view.clone().weight(self.weight.clone());
        view.events.filter.event = self.event.clone().or(view.events.filter.event);
        if !self.weight.is_heap() {
            view.events.heap.model = None;
            view.rules.suppressions.clear();
        }
        view
    }
}

/// What a choice comes to. Two that come to the same are one.
#[derive(PartialEq)]
struct Outcome {
    sum: Sum,
    unit: Unit,
}

impl Recording {
    /// Each choice that has something to show among the events that `view` picks.
    #[cfg_attr(
        not(feature = "explore"),
        allow(dead_code, reason = "the page has looked at the heap already")
    )]
    pub(crate) fn choices(&self, view: &View) -> Vec<WeightChoice> {
        let of_heap = view
            .clone()
            .wakers(false)
            .critical(false)
            .weight(Weight::Requested);
        let has_heap = self
            .sources
            .iter()
            .any(|source| source.catalog.conventions.offers(&Weight::Requested));
        let heap = if has_heap {
            self.answers(&of_heap.event_options())
        } else {
            Vec::new()
        };
        self.choices_given(view, &heap.iter().collect::<Vec<_>>())
    }

    /// The same, from the `heap` of each source, whatever its weight.
    pub(crate) fn choices_given(&self, view: &View, heap: &[&Aggregate]) -> Vec<WeightChoice> {
        let view = &view.clone().wakers(false).critical(false);
        let is_offered = |weight: &Weight| {
            self.sources
                .iter()
                .any(|source| source.catalog.conventions.offers(weight))
        };
        let mut weights: Vec<_> = Weight::NAMED
            .into_iter()
            .map(|named| named.1)
            .filter(is_offered)
            .collect();
        let own = self
            .sources
            .first()
            .map(|source| &source.catalog.conventions.default_weight);
        weights.sort_by_key(|weight| Some(weight) != own);
        let (of_heap, of_events): (Vec<_>, Vec<_>) = weights.into_iter().partition(Weight::is_heap);
        let mut candidates = Vec::new();
        for event in self.event_names(view) {
            let counts = of_events
                .iter()
                .filter(|weight| matches!(weight, Weight::Period | Weight::Samples));
            candidates.extend(counts.map(|weight| WeightChoice {
                weight: weight.clone(),
                event: event.clone(),
            }));
        }
        let others = of_events
            .into_iter()
            .filter(|weight| !matches!(weight, Weight::Period | Weight::Samples));
        candidates.extend(others.map(|weight| WeightChoice {
            weight,
            event: None,
        }));
        let outcomes: Vec<_> = candidates
            .par_iter()
            .map(|choice| self.outcome(choice, view))
            .collect();
        let is_new = |index: usize| {
            let is_like = |earlier: usize| {
                outcomes[earlier] == outcomes[index]
                    && (candidates[index].event.is_none()
                        || candidates[earlier].event == candidates[index].event)
            };
            outcomes[index].is_some() && !(0..index).any(is_like)
        };
        let mut choices: Vec<_> = (0..candidates.len())
            .filter(|&at| is_new(at))
            .map(|at| candidates[at].clone())
            .collect();
        choices.extend(Self::heap_choices(of_heap, heap));
        choices
    }

    fn answers(&self, question: &EventOptions) -> Vec<Aggregate> {
        let answers = self
            .sources
            .iter()
            .filter_map(|source| self.aggregate(source, question).ok());
        answers
            .map(std::borrow::Cow::into_owned)
            .filter(|answer| !answer.weighed.rows.is_empty())
            .collect()
    }

    fn outcome(&self, choice: &WeightChoice, view: &View) -> Option<Outcome> {
        let answers = self.answers(&choice.of(view).event_options());
        let rows = || answers.iter().flat_map(|answer| &answer.weighed.rows);
        let unit = answers.first()?.weighed.unit.clone();
        let counts_columns = self
            .sources
            .iter()
            .any(|source| source.catalog.kinds.iter().any(|kind| kind.is_column));
        // Without waits, wall time is CPU time under another name. A column has no samples to count.
        let is_idle = match choice.weight {
            Weight::Wall => !rows().any(|row| row.is_span),
            Weight::Samples => counts_columns,
            _ => false,
        };
        let add = |sum: Sum, row: &crate::analysis::Row| Sum {
            weight: sum.weight.saturating_add(row.weight),
            hits: sum.hits.saturating_add(row.hits),
        };
        let sum = rows().fold(Sum::default(), add);
        (sum.weight > 0 && !is_idle).then_some(Outcome { sum, unit })
    }

    /// One look at the heap tells of all its weights. No leaks are worth showing too, unlike no waste.
    fn heap_choices(weights: Vec<Weight>, answers: &[&Aggregate]) -> Vec<WeightChoice> {
        let has_something = |answer: &Aggregate, weight: &Weight| match weight {
            _ if answer.heap_rows.is_empty() || !answer.heap_facts.can_tell(weight) => false,
            Weight::Allocated => answer.heap_facts.has_given_sizes,
            Weight::Leaked | Weight::Live => true,
            _ => answer
                .heap_rows
                .iter()
                .any(|row| row.used.weigh(weight).weight > 0),
        };
        let offered = weights
            .into_iter()
            .filter(|weight| answers.iter().any(|answer| has_something(answer, weight)));
        offered
            .map(|weight| WeightChoice {
                weight,
                event: None,
            })
            .collect()
    }

    /// The choice to open on, if `view` would add a sampler's ticks to other tracepoints: those ticks alone.
    pub(crate) fn choice_of_ticks(&self, view: &View) -> Option<WeightChoice> {
        let question = view.event_options();
        let weight = question.weight_for(self.sources.first()?.catalog.conventions);
        let counts_events =
            matches!(weight, Weight::Samples | Weight::Period) && !question.schedule;
        Some(WeightChoice {
            weight,
            event: Some(
                self.ticks_among_tracepoints(view)
                    .filter(|_| counts_events)?,
            ),
        })
    }

    /// The name of the sampler's ticks, if every input has them, some has other events too, and `view` picks no event.
    fn ticks_among_tracepoints(&self, view: &View) -> Option<String> {
        let kinds = || self.sources.iter().map(|source| &source.catalog.kinds);
        let ticks: Vec<_> = kinds()
            .map(|kinds| kinds.iter().find(|kind| kind.from_timer))
            .collect::<Option<_>>()?;
        let is_mixed =
            kinds().flatten().any(|kind| !kind.from_timer) && !view.events.filter.picks_calls();
        ticks
            .first()
            .filter(|_| is_mixed)
            .map(|kind| kind.name.clone())
    }

    /// The names of the kinds of event that cannot be added together, or one `None` if there is no choice to make.
    fn event_names(&self, view: &View) -> Vec<Option<String>> {
        if let Some(ticks) = self.ticks_among_tracepoints(view) {
            return vec![Some(ticks)];
        }
        let mut kinds: Vec<&EventKind> = Vec::new();
        for catalog in self
            .sources
            .iter()
            .map(|source| &source.catalog)
            .filter(|catalog| !catalog.kinds_add_up)
        {
            for kind in catalog
                .kinds
                .iter()
                .filter(|kind| view.events.filter.picks_kind(kind))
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
}
