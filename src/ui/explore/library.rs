//! One recording, and the figures that have been taken from it, kept for going back.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use super::figures::{Cause, Figures, Listing, Weighed};
use super::position::Selection;
use super::timeline::Timeline;
use crate::diagnostics::Result;
use crate::model::{Map, ThreadKey, TimeRange, TimeSlice};
use crate::profile::build::narrowing::AllSamples;
use crate::profile::{EntryId, Granularity, Profile, SampleRow, View};
use crate::recording::Recording;
use crate::reports::annotate::{Annotator, Brevity};
use crate::reports::choices::WeightChoice;
use crate::reports::top::FunctionWeight;

/// Each may be as large as the recording's stacks.
const MOST_KEPT: usize = 6;
/// Beyond this many samples in all, the time that stores of them save is not worth their memory.
const MOST_STORED: u64 = 8_000_000;

/// A thread, under the last of its names.
pub struct ThreadWeight {
    pub id: String,
    pub name: String,
    pub weight: u64,
}

/// The samples under one choice of weight. They are gathered in the background, or by whoever needs them first.
struct Store {
    choice: Option<WeightChoice>,
    has_places: bool,
    view: View,
    samples: OnceLock<Option<AllSamples>>,
}

impl Store {
    fn samples(&self, recording: &Recording) -> Option<&AllSamples> {
        self.samples
            .get_or_init(|| recording.all_samples(&self.view))
            .as_ref()
    }
}

pub struct Library<'a> {
    recording: &'a Arc<Recording>,
    base: View,
    /// What can be counted, in any thread and at any time.
    pub choices: Vec<WeightChoice>,
    /// All of the recording's time, if it has times.
    extent: Option<TimeRange>,
    stores: Arc<Vec<Store>>,
    /// The latest first.
    kept: Vec<Rc<Figures>>,
}

impl<'a> Library<'a> {
    /// Starts with the figures of `first`, which differs from `base` in its choice at most.
    pub fn new(recording: &'a Arc<Recording>, base: View, first: &Selection) -> Result<Self> {
        let profile = recording.view(
            &first
                .choice
                .as_ref()
                .map_or_else(|| base.clone(), |choice| choice.of(&base)),
        )?;
        let mut wide = base.clone();
        wide.events.filter.slice = TimeSlice::default();
        wide.events.filter.threads.clear();
        let choices = recording.choices(&wide);
        let extent = if first.slice.is_whole() {
            profile.extent
        } else {
            recording.view(&wide)?.extent
        };
        let has_times = recording
            .sources
            .iter()
            .all(|source| source.catalog.has_times);
        let extent = extent.filter(|extent| has_times && extent.length() > 1);
        let store = |choice: Option<&WeightChoice>, has_places: bool| {
            let view = choice.map_or_else(|| base.clone(), |choice| choice.of(&base));
            let view = if has_places { view.with_places() } else { view };
            Store {
                choice: choice.cloned(),
                has_places,
                view,
                samples: OnceLock::new(),
            }
        };
        let mut stores = vec![store(None, false), store(None, true)];
        for has_places in [false, true] {
            stores.extend(choices.iter().map(|choice| store(Some(choice), has_places)));
        }
        stores.truncate((MOST_STORED / profile.hits().max(1)) as usize);
        let mut library = Self {
            recording,
            base,
            choices,
            extent,
            stores: Arc::new(stores),
            kept: Vec::new(),
        };
        let timeline = library.timeline(first)?;
        library
            .kept
            .push(Rc::new(Figures::new(first.clone(), profile, timeline)));
        library.fill_stores();
        Ok(library)
    }

    fn fill_stores(&self) {
        let recording = Arc::clone(self.recording);
        let stores = Arc::clone(&self.stores);
        std::thread::spawn(move || {
            stores
                .iter()
                .for_each(|store| _ = store.samples(&recording))
        });
    }

    fn stored(&self, selection: &Selection, has_places: bool) -> Option<&AllSamples> {
        if selection.critical || selection.wakers {
            return None;
        }
        let store = self
            .stores
            .iter()
            .find(|store| store.choice == selection.choice && store.has_places == has_places);
        store?.samples(self.recording)
    }

    fn profile(&self, selection: &Selection, has_places: bool) -> Result<Profile> {
        let view = selection.of(&self.base)?;
        let view = if has_places { view.with_places() } else { view };
        let quickly = self
            .stored(selection, has_places)
            .and_then(|samples| samples.view(&view));
        quickly.map_or_else(|| self.recording.view(&view), Ok)
    }

    pub fn figures(&mut self, selection: &Selection) -> Result<Rc<Figures>> {
        let figures = match self
            .kept
            .iter()
            .position(|figures| figures.selection == *selection)
        {
            Some(index) => self.kept.remove(index),
            None => Rc::new(Figures::new(
                selection.clone(),
                self.profile(selection, false)?,
                self.timeline(selection)?,
            )),
        };
        self.kept.insert(0, figures.clone());
        self.kept.truncate(MOST_KEPT);
        Ok(figures)
    }

    fn timeline(&self, selection: &Selection) -> Result<Option<Rc<Timeline>>> {
        let selection = Timeline::selection(selection);
        if let Some(known) = self
            .kept
            .iter()
            .find(|figures| Timeline::selection(&figures.selection) == selection)
        {
            return Ok(known.timeline.clone());
        }
        let Some(extent) = self.extent else {
            return Ok(None);
        };
        let view = selection.of(&self.base)?;
        let timeline = Timeline::new(extent, self.recording.sources.len() == 1);
        match self
            .stored(&selection, false)
            .and_then(|all| all.picked(&view))
        {
            Some(picked) => timeline.fill(picked),
            None => timeline.fill_later(Arc::clone(self.recording), view.clone()),
        }
        Ok(Some(Rc::new(timeline)))
    }

    /// The threads that have weight in `selection`, whichever it picks, heaviest first.
    pub fn threads(&self, selection: &Selection) -> Result<Vec<ThreadWeight>> {
        let mut view = Selection {
            threads: Vec::new(),
            ..selection.clone()
        }
        .of(&self.base)?;
        view.events.detail.threads = true;
        if let Some(all) = self.stored(selection, false)
            && let Some(picked) = all.picked(&view)
        {
            return Ok(self.by_thread(all.profile(), picked));
        }
        let profile = self.recording.view(&view)?;
        Ok(self.by_thread(&profile, profile.series.samples.iter()))
    }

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
        let shared_tids = self.recording.shared_tids();
        for catalog in self.recording.sources.iter().map(|source| &source.catalog) {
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

    /// What the waits were for, heaviest first.
    pub fn causes<'f>(&self, figures: &'f Figures) -> &'f Result<Vec<Cause>> {
        figures.causes.get_or_init(|| {
            let view = figures
                .selection
                .of(&self.base)?
                .weight(figures.profile.weight().clone());
            let profile = self.recording.view(&view.by(Granularity::Cause))?;
            let function_of =
                |profile: &Profile, row| Some(profile.tables.entries.frame(row)?.function);
            let rows = figures.functions.iter().filter_map(|row| row.function);
            let rows: Map<_, _> = rows
                .filter_map(|row| Some((function_of(&figures.profile, row)?, row)))
                .collect();
            let cause = |row: FunctionWeight<'_>| {
                let function = function_of(&profile, row.row)
                    .and_then(|function| rows.get(&function).copied());
                let weighed = Weighed {
                    function,
                    own: row.self_weight(),
                    total: row.total_weight(),
                };
                Cause {
                    label: row.label().to_owned(),
                    weighed,
                }
            };
            Ok(profile.functions().into_iter().map(cause).collect())
        })
    }

    /// The source of a function, with or without its instructions.
    pub fn listing(
        &self,
        figures: &Figures,
        annotator: &mut Annotator<'_>,
        function: EntryId,
        with_instructions: bool,
    ) -> Result<Rc<Listing>, String> {
        if let Some(known) = figures
            .listings
            .borrow()
            .get(&(function, with_instructions))
        {
            return Ok(known.clone());
        }
        let places = figures
            .with_places
            .get_or_init(|| self.profile(&figures.selection, true));
        let places = places.as_ref().map_err(ToString::to_string)?;
        let mut annotation = annotator.annotate(figures.profile.lines_of(function, places));
        if with_instructions {
            annotator.add_instructions(&mut annotation, !self.base.frame_format.no_inline);
        }
        let listing = Rc::new(Listing {
            rows: annotation.rows(Brevity::Whole),
            annotation,
        });
        figures
            .listings
            .borrow_mut()
            .insert((function, with_instructions), listing.clone());
        Ok(listing)
    }
}
