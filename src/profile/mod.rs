//! Weights on named stacks, and the shapes that reports take from them: trees, tables and differences.

mod builder;
mod diff;
mod export;
mod facet;
mod folded;
mod functions;
mod groups;
mod grow;
mod growth;
mod health;
mod label;
mod marking;
mod merger;
mod outline;
mod paths;
mod pattern;
mod plain;
mod rewrite;
mod strip;
mod tables;
mod top;
mod tree;

use std::sync::Arc;

pub(crate) use builder::Builder;
pub(crate) use diff::{Change, Comparison, Delta, gcd};
pub(crate) use facet::{Facet, FacetValue};
pub(crate) use folded::Order;
pub(crate) use groups::Grouping;
pub(crate) use growth::Growth;
pub(crate) use health::{Health, Unnamed};
pub(crate) use label::{Key, Labels};
pub(crate) use marking::Purpose;
pub(crate) use merger::Merger;
pub(crate) use outline::{Outline, SMALL_SHARE};
pub(crate) use pattern::{Pattern, parse_suppressions};
pub(crate) use rewrite::Rewrite;
pub(crate) use strip::listed_symbols;
pub(crate) use tables::{Function, Group, Tables, ThreadInfo};
pub use top::FunctionWeight;
pub(crate) use top::{Relation, Sum};
pub(crate) use tree::{Collapse, Shape};
pub use tree::{Orientation, ProfNode, Tree};

use crate::analysis::{HeapFacts, HeapRow, HeapUse};
use crate::model::{Error, Result, StrId, TimeRange, Unit, Warning, Weight, prefetch};

/// Events that are alike, or one event, on a named stack.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sample {
    /// Indexes into the [`Tables`].
    pub stack: u32,
    pub group: u32,
    pub thread: u32,
    pub cpu: u32,
    /// The name of the event or span.
    pub name: StrId,
    /// Whether the weight is the length of a span that starts at `time`.
    pub is_span: bool,
    pub hits: u64,
    pub weight: u64,
    pub time: u64,
}

/// One weight's values, without the tables that they refer to.
#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// The one kind of event counted, where the input has several that do not add up.
    pub event: Option<String>,
    pub samples: Vec<Sample>,
    /// For heap weights, one for each sample.
    pub heap: Vec<HeapRow>,
    pub heap_facts: HeapFacts,
}

/// What a [`Query`](crate::Query) found: a weight for each call stack.
#[derive(Debug, Clone)]
pub struct Profile {
    pub(crate) tables: Arc<Tables>,
    pub(crate) series: Series,
    /// The stretch of time that it covers, if the input has times.
    pub(crate) extent: Option<TimeRange>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) why_empty: Option<String>,
}

impl Profile {
    /// What was counted.
    pub fn weight(&self) -> &Weight {
        &self.series.weight
    }

    /// The unit of every weight in the profile.
    pub fn unit(&self) -> &Unit {
        &self.series.unit
    }

    /// The sum of all weights.
    pub fn total(&self) -> u64 {
        self.series.samples.iter().map(|sample| sample.weight).sum()
    }

    /// The number of events, spans or blocks behind the total.
    pub fn hits(&self) -> u64 {
        self.series.samples.iter().map(|sample| sample.hits).sum()
    }

    /// What makes the profile incomplete or may mislead, and notes on the choices made. Show these to the user.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// If nothing was counted, why not, and what the input does hold.
    pub fn why_empty(&self) -> Option<&str> {
        self.why_empty.as_deref()
    }

    /// The indexes of the samples that count for something.
    pub(crate) fn counted(&self) -> Vec<u32> {
        (0..).zip(&self.series.samples).filter(|(_, sample)| sample.counts()).map(|(index, _)| index).collect()
    }

    pub(crate) fn sample(&self, index: u32) -> &Sample {
        &self.series.samples[index as usize]
    }

    /// A sample's functions, innermost first.
    pub(crate) fn stack_of(&self, index: u32) -> &[u32] {
        self.tables.stack(self.sample(index).stack)
    }

    /// Says that the stacks of `samples` will be read in that order. To be called before each.
    #[inline]
    pub(crate) fn expect(&self, samples: &[u32]) {
        let sample = |ahead: usize| self.series.samples.get(*samples.get(ahead)? as usize);
        prefetch(sample(16));
        prefetch(sample(16).map(|sample| &sample.stack));
        sample(6).into_iter().for_each(|sample| self.tables.stacks.expect(sample.stack as usize));
    }

    /// The samples of each group, heaviest group first. Without grouping there is one, which has no name.
    pub(crate) fn groups(&self) -> Vec<(&Group, Vec<u32>)> {
        let mut groups: Vec<_> = self.tables.groups.iter().map(|group| (group, Vec::new())).collect();
        self.counted().into_iter().for_each(|index| groups[self.sample(index).group as usize].1.push(index));
        groups.retain(|group| !group.1.is_empty());
        groups.sort_by_cached_key(|group| std::cmp::Reverse(self.sum(&group.1)));
        groups
    }

    pub(crate) fn sum(&self, samples: &[u32]) -> Sum {
        samples.iter().fold(Sum::default(), |sum, &index| sum.plus(self.sample(index)))
    }

    /// What became of the allocations in `samples`.
    pub(crate) fn heap_use(&self, samples: &[u32]) -> HeapUse {
        samples.iter().fold(HeapUse::default(), |sum, &index| sum.plus(&self.series.heap[index as usize].used))
    }

    /// A heap profile under each weight that its input can tell and that adds up over time. Any other, as it is.
    pub(crate) fn by_each_weight(self) -> Vec<Self> {
        use Weight::{Allocations, Leaked, Peak, Requested, Temporary, Wasted};
        if self.series.heap.is_empty() {
            return vec![self];
        }
        let weighed = |weight: Weight| {
            let reweigh = |(sample, row): (&Sample, &HeapRow)| {
                let (hits, weight) = row.used.weigh(&weight);
                Some((Sample { hits, weight, ..*sample }, *row)).filter(|pair| pair.0.counts())
            };
            let (samples, heap) = self.series.samples.iter().zip(&self.series.heap).filter_map(reweigh).unzip();
            let series = Series {
                samples,
                heap,
                heap_facts: self.series.heap_facts.clone(),
                ..Series::new(weight.clone(), Unit::of_heap(&weight))
            };
            Self {
                tables: self.tables.clone(),
                series,
                extent: self.extent,
                warnings: self.warnings.clone(),
                why_empty: None,
            }
        };
        let weights = [Requested, Leaked, Wasted, Peak, Allocations, Temporary]
            .into_iter()
            .filter(|weight| self.series.heap_facts.can_tell(weight));
        weights
            .map(weighed)
            .filter(|profile| !profile.series.is_empty() && profile.series.check_sums().is_ok())
            .collect()
    }

    pub(crate) fn heap_totals(&self) -> HeapUse {
        self.series.heap.iter().fold(HeapUse::default(), |sum, row| sum.plus(&row.used))
    }
}

impl Sample {
    pub fn counts(&self) -> bool {
        self.hits > 0 || self.weight > 0
    }
}

impl Series {
    pub fn new(weight: Weight, unit: Unit) -> Self {
        let (samples, heap, heap_facts) = Default::default();
        Self { weight, unit, sampled: false, event: None, samples, heap, heap_facts }
    }

    pub fn is_empty(&self) -> bool {
        !self.samples.iter().any(Sample::counts)
    }

    /// Makes sure that no later sum can overflow, whichever samples it takes.
    pub fn check_sums(&self) -> Result<()> {
        let mut sums = self.samples.iter().map(|sample| (sample.hits, sample.weight));
        let fits = sums.try_fold((0u64, 0u64), |sum, one| Some((sum.0.checked_add(one.0)?, sum.1.checked_add(one.1)?)));
        fits.map(drop).ok_or_else(|| Error::input("the weights add up to more than 64 bits can hold"))
    }

    /// Appends the samples of another input, whose ids are already those of the same tables.
    pub fn append(&mut self, mut other: Self) -> Result<()> {
        if other.samples.is_empty() {
            return Ok(());
        }
        if self.samples.is_empty() {
            *self = other;
            return Ok(());
        }
        if self.unit.measure != other.unit.measure {
            let ours = self.unit.name();
            let theirs = other.unit.name();
            return Err(Error::usage(format!(
                "one input counts {ours} and another {theirs}; give a weight that both have, such as --weight samples"
            )));
        }
        let decimals = self.unit.decimals.max(other.unit.decimals);
        self.rescale(decimals)?;
        other.rescale(decimals)?;
        self.sampled |= other.sampled;
        self.samples.append(&mut other.samples);
        self.heap.append(&mut other.heap);
        self.heap_facts.merge(&other.heap_facts);
        Ok(())
    }

    fn rescale(&mut self, decimals: u32) -> Result<()> {
        let factor = 10u64.pow(decimals - std::mem::replace(&mut self.unit.decimals, decimals));
        for sample in self.samples.iter_mut().filter(|_| factor > 1) {
            let scaled = sample.weight.checked_mul(factor);
            sample.weight = scaled.ok_or_else(|| Error::input("the weights need more than 64 bits to add exactly"))?;
        }
        Ok(())
    }
}
