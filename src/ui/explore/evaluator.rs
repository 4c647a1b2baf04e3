//! Evaluates the explorer's selections, and the extra data that some panes and menus need.

use std::rc::Rc;
use std::sync::Arc;

use super::position::Selection;
use super::timeline::{Anchoring, TimelineStrip};
use super::view_data::{CauseRow, RowWeights, SourceListing, ViewData};
use crate::diagnostics::Result;
use crate::model::{Map, ThreadKey, TimeRange};
use crate::profile::{EntryId, Granularity, Prefetch, Profile, SampleRow, View, ViewCache};
use crate::recording::Recording;
use crate::reports::annotate::lines::{FunctionLines, with_positions};
use crate::reports::annotate::{Annotator, Brevity};
use crate::reports::choices;
use crate::reports::choices::WeightChoice;
use crate::reports::top::FunctionWeight;

/// How many selections keep their data. Each may take as much memory as the recording's stacks.
const MAX_RECENT: usize = 6;

/// A thread and its weight. If it was renamed, it has the last of its names.
pub struct ThreadWeight {
    pub id: String,
    pub name: String,
    pub weight: u64,
}

/// Evaluates selections, and keeps the latest results so that going back is instant.
pub struct Evaluator {
    views: ViewCache,
    /// The weights that the recording has, in any thread and at any time.
    pub choices: Vec<WeightChoice>,
    /// All of the recording's time, if it has times.
    extent: Option<TimeRange>,
    anchoring: Anchoring,
    /// The data of the latest selections, the most recent first.
    recent: Vec<Rc<ViewData>>,
}

/// An [`Evaluator`] that shares its data with nobody, and so can be sent to another thread.
pub struct DetachedEvaluator {
    views: ViewCache,
    choices: Vec<WeightChoice>,
    extent: Option<TimeRange>,
    anchoring: Anchoring,
    recent: Vec<ViewData>,
}

impl DetachedEvaluator {
    pub fn attach(self) -> Evaluator {
        Evaluator {
            views: self.views,
            choices: self.choices,
            extent: self.extent,
            anchoring: self.anchoring,
            recent: self.recent.into_iter().map(Rc::new).collect(),
        }
    }
}

impl Evaluator {
    /// Starts from `first`, whose profile is given, and prepares in the background for the views
    /// that keys lead to.
    pub fn new(recording: Arc<Recording>, first: &Selection, profile: Profile) -> Result<Self> {
        let anchoring = match recording.sources.len() {
            1 => Anchoring::Start,
            _ => Anchoring::Clock,
        };
        let mut evaluator = Self::empty(recording, first, &profile, anchoring)?;
        // The first timeline is filled in the background, so that it does not wait for the cache.
        let timeline = evaluator.timeline(first, TimelineStrip::fill_later);
        evaluator.plan(first, profile.hits()).spawn();
        let data = ViewData::new(first.clone(), profile, timeline);
        evaluator.recent.push(Rc::new(data));
        Ok(evaluator)
    }

    /// An evaluator for one load of a recording that is followed. It starts no thread, which could
    /// keep the load in memory after the next has come, and leaves the prefetching to the caller.
    pub fn of_followed(
        recording: Arc<Recording>,
        first: &Selection,
        profile: Profile,
    ) -> Result<(Self, Prefetch)> {
        let mut evaluator = Self::empty(recording, first, &profile, Anchoring::Growing)?;
        let prefetch = evaluator.plan(first, profile.hits());
        let timeline = evaluator.timeline(first, TimelineStrip::fill_now);
        let data = ViewData::new(first.clone(), profile, timeline);
        evaluator.recent.push(Rc::new(data));
        Ok((evaluator, prefetch))
    }

    /// An evaluator that has nothing cached. `profile` is that of `first`.
    fn empty(
        recording: Arc<Recording>,
        first: &Selection,
        profile: &Profile,
        anchoring: Anchoring,
    ) -> Result<Self> {
        let whole = first.of_all_times_and_threads();
        let extent = if first.slice().is_whole() {
            profile.extent
        } else {
            recording.view(&whole)?.extent
        };
        let has_times = recording
            .sources
            .iter()
            .all(|source| source.catalog.has_times);
        Ok(Self {
            choices: choices::available(&recording, &whole),
            views: ViewCache::new(recording),
            extent: extent.filter(|extent| has_times && extent.length() > 1),
            anchoring,
            recent: Vec::new(),
        })
    }

    /// Data that is still in use elsewhere is left behind.
    pub fn detach(self) -> DetachedEvaluator {
        DetachedEvaluator {
            views: self.views,
            choices: self.choices,
            extent: self.extent,
            anchoring: self.anchoring,
            recent: self.recent.into_iter().filter_map(Rc::into_inner).collect(),
        }
    }

    pub fn extent(&self) -> Option<TimeRange> {
        self.extent
    }

    /// Has the views that keys lead to from `first` cached.
    fn plan(&mut self, first: &Selection, sample_count: u64) -> Prefetch {
        let likely_views = self.likely_views(first.of_all_times_and_threads());
        self.views.plan(likely_views, sample_count)
    }

    /// `base` under its own weight and under each other, with and without the source pane's lines.
    fn likely_views(&self, base: View) -> Vec<View> {
        let base = base.wakers(false).critical(false);
        let chosen = || self.choices.iter().map(|choice| choice.applied_to(&base));
        let mut views = vec![base.clone(), with_positions(&base)];
        views.extend(chosen());
        views.extend(chosen().map(|view| with_positions(&view)));
        views
    }

    /// The data of `selection`, which is evaluated unless it is among the recent ones.
    pub fn data(&mut self, selection: &Selection) -> Result<Rc<ViewData>> {
        let data = match self
            .recent
            .iter()
            .position(|data| data.selection == *selection)
        {
            Some(index) => self.recent.remove(index),
            None => Rc::new(ViewData::new(
                selection.clone(),
                self.views.view(&selection.resolved())?,
                self.timeline(selection, TimelineStrip::fill_later),
            )),
        };
        self.recent.insert(0, data.clone());
        self.recent.truncate(MAX_RECENT);
        Ok(data)
    }

    /// The timeline for `selection`, which is shared with a recent one if that has the same.
    /// `fill` finds its heights if the cache does not have them.
    fn timeline(
        &self,
        selection: &Selection,
        fill: fn(&TimelineStrip, Arc<Recording>, View),
    ) -> Option<Arc<TimelineStrip>> {
        let selection = TimelineStrip::selection(selection);
        let mut recent = self.recent.iter();
        if let Some(known) =
            recent.find(|known| TimelineStrip::selection(&known.selection) == selection)
        {
            return known.timeline.clone();
        }
        let recording = self.views.recording();
        let timeline = TimelineStrip::new(self.extent?, self.anchoring);
        let view = selection.resolved();
        match self.views.samples(&view) {
            Some((_, samples)) => timeline.fill(samples),
            None => fill(&timeline, Arc::clone(recording), view),
        }
        Some(Arc::new(timeline))
    }

    /// The threads that have weight in `selection`, whichever of them it picks, heaviest first.
    pub fn threads(&self, selection: &Selection) -> Result<Vec<ThreadWeight>> {
        let mut view = selection.clone().with_threads(Vec::new()).resolved();
        view.events.detail.threads = true;
        if let Some((profile, samples)) = self.views.samples(&view) {
            return Ok(self.by_thread(profile, samples));
        }
        let profile = self.views.view(&view)?;
        Ok(self.by_thread(&profile, profile.series.samples.iter()))
    }

    /// Adds up the weight of `samples` for each thread that has any, heaviest first.
    fn by_thread<'p>(
        &self,
        profile: &Profile,
        samples: impl Iterator<Item = &'p SampleRow>,
    ) -> Vec<ThreadWeight> {
        let mut weights = vec![0; profile.tables.threads.len()];
        samples.for_each(|sample| weights[sample.thread.index()] += sample.weight);
        let mut by_id: Map<ThreadKey, ThreadWeight> = Map::default();
        for (thread, weight) in profile.tables.threads.iter().zip(weights) {
            let new = || ThreadWeight {
                id: thread.id_text(),
                name: String::new(),
                weight: 0,
            };
            by_id.entry(thread.key()).or_insert_with(new).weight += weight;
        }
        let recording = self.views.recording();
        let shared_tids = recording.shared_tids();
        for catalog in recording.sources.iter().map(|source| &source.catalog) {
            for thread in catalog.threads.iter() {
                by_id
                    .entry(shared_tids.key(*thread))
                    .and_modify(|known| known.name = catalog.strings[thread.name].to_owned());
            }
        }
        let is_real = |thread: &ThreadWeight| {
            thread.weight > 0 && (thread.id != "0" || !thread.name.is_empty())
        };
        let mut threads: Vec<_> = by_id.into_values().filter(is_real).collect();
        threads.sort_by(|a, b| b.weight.cmp(&a.weight).then_with(|| a.id.cmp(&b.id)));
        threads
    }

    /// The rows of the pane of causes, heaviest first. They are computed once for each selection.
    pub fn causes<'f>(&self, data: &'f ViewData) -> &'f Result<Vec<CauseRow>> {
        data.causes.get_or_init(|| {
            let view = data
                .selection
                .resolved()
                .weight(data.profile.weight().clone());
            let profile = self.views.view(&view.by(Granularity::Cause))?;
            let function_of =
                |profile: &Profile, row| Some(profile.tables.entries.frame(row)?.function);
            let rows = data.functions.iter().filter_map(|row| row.function);
            let rows: Map<_, _> = rows
                .filter_map(|row| Some((function_of(&data.profile, row)?, row)))
                .collect();
            let cause = |row: FunctionWeight<'_>| {
                let function = function_of(&profile, row.row)
                    .and_then(|function| rows.get(&function).copied());
                let weights = RowWeights {
                    function,
                    own: row.self_weight(),
                    total: row.total_weight(),
                };
                CauseRow {
                    label: row.label().to_owned(),
                    weights,
                }
            };
            Ok(profile.functions().into_iter().map(cause).collect())
        })
    }

    /// The annotated source of a function, with or without its instructions, or the message of a
    /// failure.
    pub fn listing(
        &self,
        data: &ViewData,
        annotator: &mut Annotator<'_>,
        function: EntryId,
        with_instructions: bool,
    ) -> Result<Arc<SourceListing>, String> {
        if let Some(known) = data.listings.borrow().get(&(function, with_instructions)) {
            return Ok(known.clone());
        }
        let places = data
            .with_places
            .get_or_init(|| self.views.view(&with_positions(&data.selection.resolved())));
        let places = places.as_ref().map_err(|error| error.message_with_hint())?;
        let mut annotation =
            annotator.annotate(FunctionLines::new(&data.profile, function, places));
        if with_instructions {
            annotator
                .add_instructions(&mut annotation, !data.selection.view.frame_format.no_inline);
        }
        let listing = Arc::new(SourceListing {
            rows: annotation.rows(Brevity::Whole),
            annotation,
        });
        data.listings
            .borrow_mut()
            .insert((function, with_instructions), listing.clone());
        Ok(listing)
    }
}
