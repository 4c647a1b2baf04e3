//! Evaluates many views of a heap from one pass over its events.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::assemble::{analyse_each, evaluate, profile_with_stacks, weights_of_sources};
use super::view_stacks::ViewStacks;
use crate::analysis::{Aggregate, AnalysisResult};
use crate::diagnostics::Result;
use crate::model::Weight;
use crate::profile::{Profile, View};
use crate::recording::Recording;

/// The analysis of each source's heap, which serves every weight of the heap. The default has none.
#[derive(Default)]
pub struct HeapViews<'r> {
    pub results: Vec<Cow<'r, AnalysisResult>>,
    /// The stacks of each view so far. They do not depend on its weight, so that is left out.
    stacks: Mutex<Vec<(View, Arc<ViewStacks>)>>,
}

impl<'r> HeapViews<'r> {
    /// Analyses the events that `view` selects. It must have a weight of the heap.
    pub fn new(recording: &'r Recording, view: &View) -> Result<Self> {
        Ok(Self {
            results: analyse_each(recording, view)?,
            stacks: Mutex::default(),
        })
    }

    /// The rows of all the sources together.
    pub fn row_count(&self) -> usize {
        let each = self
            .results
            .iter()
            .filter_map(|one| one.aggregate.weighted_rows());
        each.map(|weighted| weighted.rows.len()).sum()
    }

    /// Whether every source counts its allocations. One that does not has another default weight.
    pub fn has_totals(&self) -> bool {
        (self.results.iter())
            .all(|one| matches!(&one.aggregate, Aggregate::Heap(heap) if heap.facts.has_totals))
    }

    /// Evaluates `view`. If it counts a weight of the heap, that takes no pass over the events, so
    /// it must select the same ones as the view that was analysed.
    pub fn evaluate(&self, recording: &Recording, view: &View) -> Result<Profile> {
        let weight = view.events.weight.as_ref();
        let Some(weight) = weight.filter(|it| it.is_heap() && !self.results.is_empty()) else {
            return evaluate(recording, view);
        };
        let results = self.results.iter().zip(&recording.sources);
        let results = Vec::from_iter(results.map(|(result, source)| match &result.aggregate {
            Aggregate::Heap(heap) if heap.weighted.weight != *weight => {
                Cow::Owned(heap.reweigh(weight, &source.catalog, &result.run))
            }
            _ => Cow::Borrowed(&**result),
        }));
        let known = self.known_stacks(view);
        let is_new = known.is_none();
        let (made, stacks) = profile_with_stacks(recording, view, &results, known)?;
        if is_new {
            self.lock_stacks().push((key_of(view), stacks));
        }
        Ok(made.profile)
    }

    /// Makes the stacks of `view`, so that threads which then evaluate it under different weights
    /// do not each make them.
    pub fn prepare(&self, recording: &Recording, view: &View) -> Result<()> {
        if self.known_stacks(view).is_none() {
            let (sources, policies) = weights_of_sources(recording, view, &self.results);
            let stacks = ViewStacks::new(recording, view, &sources, &policies)?;
            self.lock_stacks().push((key_of(view), Arc::new(stacks)));
        }
        Ok(())
    }

    fn lock_stacks(&self) -> MutexGuard<'_, Vec<(View, Arc<ViewStacks>)>> {
        self.stacks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn known_stacks(&self, view: &View) -> Option<Arc<ViewStacks>> {
        let (key, known) = (key_of(view), self.lock_stacks());
        let found = known.iter().find(|(view, _)| *view == key);
        found.map(|(_, stacks)| stacks.clone())
    }
}

/// `view` without its weight, unless that puts chains of holders in the place of the stacks.
fn key_of(view: &View) -> View {
    let mut key = view.clone();
    key.events.weight.take_if(|it| *it != Weight::Retained);
    key
}

#[cfg(test)]
#[cfg(feature = "zstd")]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::analysis::WeightSum;
    use crate::profile::{FrameLimit, Orientation};
    use crate::recording::{Inputs, Retain, load};

    const LOG: &str = "samples/heaptrack.zst";

    /// The weight and hits of each distinct stack, by the names of its frames.
    fn folded(profile: &Profile) -> BTreeMap<Vec<&str>, WeightSum> {
        let mut stacks = BTreeMap::<_, WeightSum>::new();
        for index in profile.nonzero_samples() {
            let names = profile.rows_of(index).map(|row| profile.name(row));
            *stacks.entry(names.collect()).or_default() += profile.sample(index).sum();
        }
        assert!(!stacks.is_empty());
        stacks
    }

    fn read_for(view: &View) -> Profile {
        let recording = load(&Inputs::file(LOG), Retain::only(view)).unwrap();
        evaluate(&recording, view).unwrap()
    }

    #[test]
    fn views_that_share_their_stacks_equal_those_that_are_read_alone() {
        let recording = load(&Inputs::file(LOG), Retain::everything()).unwrap();
        let heaps = HeapViews::new(&recording, &View::new().weight(Weight::Requested)).unwrap();
        let hiding = |pattern: &str| View::new().hide(pattern.parse().unwrap());
        for view in [View::new(), hiding("main"), hiding("/./"), hiding("/e/")] {
            for weight in [Weight::Allocations, Weight::Peak, Weight::Leaked] {
                let mut view = view.clone().weight(weight);
                let shared = heaps.evaluate(&recording, &view).unwrap();
                // A limit on depth has each stack rewritten as a whole.
                view.rules.max_frames = Some(FrameLimit {
                    count: usize::MAX,
                    direction: Orientation::CalleesFirst,
                });
                assert_eq!(folded(&shared), folded(&read_for(&view)), "{view:?}");
            }
        }
        assert_eq!(heaps.lock_stacks().len(), 4);
    }

    #[test]
    fn calls_that_are_replayed_as_totals_count_as_they_do_one_by_one() {
        let recording = load(&Inputs::file(LOG), Retain::everything()).unwrap();
        for weight in [Weight::Samples, Weight::Period] {
            let view = View::new().weight(weight).event("malloc");
            let (replayed, read) = (evaluate(&recording, &view).unwrap(), read_for(&view));
            assert_eq!(folded(&replayed), folded(&read));
            assert_eq!(replayed.extent, read.extent);
        }
        let read = load(&Inputs::file(LOG), Retain::summary(&View::new())).unwrap();
        let [replayed, read] = [recording, read].map(|one| one.summary(&View::new()).unwrap());
        assert!(replayed.event_counts().eq(read.event_counts()));
        assert!(replayed.thread_counts().eq(read.thread_counts()));
        assert_eq!(replayed.time(), read.time());
    }
}
