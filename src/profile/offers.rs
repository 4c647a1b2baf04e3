//! Every profile that a recording can give, for a page that lets its reader choose.

use std::sync::Arc;

use super::{Profile, Sample, Series, View};
use crate::analysis::{Binning, HeapRow};
use crate::model::{Kind, Result, Unit, Weight};
use crate::recording::Recording;

impl Recording {
    /// `view` under each weight that has something to show, or else one profile that says why none has.
    pub(crate) fn view_each_weight(&self, view: &View) -> Result<Vec<Profile>> {
        use Weight::{Duration, Idle, Lock, OffCpu, Wait, Wall};
        let is_offered = |weight: &Weight| self.sources.iter().any(|source| source.catalog.conventions.offers(weight));
        let mut of_events = view.clone();
        of_events.events.heap.model = None;
        of_events.rules.suppressions.clear();
        let mut profiles = Vec::new();
        if is_offered(&Weight::Period) && !view.events.filter.picks_spans() {
            for event in self.separate_events(view) {
                let mut of_one = of_events.clone().weight(Weight::Period);
                of_one.events.filter.event = event.clone().or(of_one.events.filter.event);
                let mut profile = self.view(&of_one)?;
                profile.series.event = event;
                profiles.push(profile);
            }
        }
        let mut time_off_cpu = 0;
        for weight in [Duration, Wait, OffCpu, Lock, Idle, Wall].into_iter().filter(is_offered) {
            if of_events.events.check(&weight).is_err() || (weight == Wall && time_off_cpu == 0) {
                continue;
            }
            let profile = self.view(&of_events.clone().weight(weight.clone()))?;
            // Each of these three takes in the one before, and is shown only if it adds to that.
            let is_nested = matches!(weight, Wait | OffCpu | Wall);
            if !is_nested || std::mem::replace(&mut time_off_cpu, profile.total()) < profile.total() {
                profiles.push(profile);
            }
        }
        let has_heap = self.sources.iter().any(|source| !source.catalog.sites.is_empty() || source.catalog.has_frees);
        if has_heap && is_offered(&Weight::Requested) && !view.events.filter.picks_spans() {
            let mut of_heap = view.clone().weight(Weight::Requested);
            of_heap.events.heap.binning = Some(Binning::Round);
            profiles.push(self.view(&of_heap)?);
        } else if view.events.heap.model.is_some() || !view.rules.suppressions.is_empty() {
            // This refuses them.
            self.view(&view.clone().weight(Weight::Samples))?;
        }
        if profiles.iter().all(|profile| profile.why_empty.is_some()) {
            return Ok(vec![self.view(view)?]);
        }
        profiles.retain(|profile| profile.why_empty.is_none());
        Ok(profiles.into_iter().flat_map(Profile::by_each_weight).collect())
    }

    /// `view`, and then the calls and waits that it picks, unless it names its weight.
    pub(crate) fn view_with_spans(&self, view: &View) -> Result<Vec<Profile>> {
        let mut profiles = vec![self.view(view)?];
        if view.events.weight.is_none() && !profiles[0].weight().is_timed() {
            for weight in [Weight::Duration, Weight::OffCpu] {
                let is_offered = self.sources.iter().any(|source| source.catalog.conventions.offers(&weight));
                if is_offered && view.events.check(&weight).is_ok() {
                    profiles.push(self.view(&view.clone().weight(weight))?);
                }
            }
        }
        if profiles.iter().any(|profile| profile.why_empty.is_none()) {
            profiles.retain(|profile| profile.why_empty.is_none());
        }
        Ok(profiles)
    }

    /// The names of the kinds of event that cannot be added together, or one `None` if there is no choice to make.
    fn separate_events(&self, view: &View) -> Vec<Option<String>> {
        let mut kinds: Vec<&Kind> = Vec::new();
        for catalog in self.sources.iter().map(|source| &source.catalog).filter(|catalog| !catalog.kinds_add_up) {
            for kind in catalog.kinds.iter().filter(|kind| view.events.filter.picks_kind(kind)) {
                if !kinds.iter().any(|known| known.family() == kind.family()) {
                    kinds.push(kind);
                }
            }
        }
        if kinds.len() < 2 { vec![None] } else { kinds.into_iter().map(|kind| Some(kind.name.clone())).collect() }
    }
}

impl Profile {
    /// A heap profile under each weight that its input can tell and that adds up over time. Any other, as it is.
    fn by_each_weight(self) -> Vec<Self> {
        use Weight::{Allocations, Leaked, Peak, Requested, Temporary, Wasted};
        if self.series.heap.is_empty() {
            return vec![self];
        }
        let weighed = |weight: Weight| {
            let reweigh = |(sample, row): (&Sample, &HeapRow)| {
                let sum = row.used.weigh(&weight);
                Some((Sample { hits: sum.hits, weight: sum.weight, ..*sample }, *row)).filter(|pair| pair.0.counts())
            };
            let (samples, heap) = self.series.samples.iter().zip(self.series.heap.iter()).filter_map(reweigh).unzip();
            let series = Series {
                samples,
                heap: Arc::new(heap),
                heap_facts: self.series.heap_facts.clone(),
                ..Series::new(weight.clone(), Unit::of_heap(&weight))
            };
            Self { extent: self.extent, warnings: self.warnings.clone(), ..Self::new(self.tables.clone(), series) }
        };
        let weights = [Requested, Leaked, Wasted, Peak, Allocations, Temporary];
        let profiles = weights.into_iter().filter(|weight| self.series.heap_facts.can_tell(weight)).map(weighed);
        profiles.filter(|profile| !profile.series.is_empty() && profile.series.check_sums().is_ok()).collect()
    }
}
