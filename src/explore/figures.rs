//! The figures of each selection, worked out when they are first shown and kept for going back.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use super::calls::Calls;
use super::names::Abbreviations;
use super::position::Selection;
use super::timeline::Timeline;
use crate::annotate::{Annotation, Annotator, Brevity, Row};
use crate::model::{Map, Result, Slice};
use crate::profile::choices::Choice;
use crate::profile::{EntryId, FunctionWeight, Matcher, Orientation, Profile, Relation, View};
use crate::recording::Recording;

/// Each may be as large as the recording's stacks.
const MOST_KEPT: usize = 6;

/// A row of a table.
#[derive(Debug, Clone, Copy)]
pub struct Weighed {
    /// `None` for what is no function: `[self]` and `[root]`.
    pub function: Option<EntryId>,
    pub own: u64,
    pub total: u64,
}

/// The direct callers and callees of a function, each by falling total.
pub struct Neighbours {
    pub callers: Vec<Weighed>,
    pub callees: Vec<Weighed>,
}

pub struct Listing {
    pub annotation: Annotation,
    pub rows: Vec<Row>,
}

/// A thread, under the last of its names.
pub struct ThreadWeight {
    pub id: String,
    pub name: String,
    pub weight: u64,
}

pub struct Figures {
    pub selection: Selection,
    pub profile: Profile,
    pub total: u64,
    /// By falling self weight.
    pub functions: Vec<Weighed>,
    /// By entry, its index in `functions`.
    indexes: Vec<Option<u32>>,
    /// Each function's module and declaration, in the same order.
    places: Vec<String>,
    pub timeline: Option<Rc<Timeline>>,
    view: View,
    /// Callers first, then callees first.
    calls: [OnceCell<RefCell<Calls>>; 2],
    neighbours: RefCell<Map<EntryId, Rc<Neighbours>>>,
    with_places: OnceCell<Result<Profile>>,
    /// By function, and by whether it has instructions.
    listings: RefCell<Map<(EntryId, bool), Rc<Listing>>>,
    abbreviations: RefCell<Map<usize, Rc<Abbreviations>>>,
}

/// One recording, and the figures that have been taken from it.
pub struct Library<'a> {
    recording: &'a Arc<Recording>,
    base: View,
    /// The latest first.
    kept: Vec<Rc<Figures>>,
}

impl<'a> Library<'a> {
    pub fn new(recording: &'a Arc<Recording>, base: View) -> Self {
        Self { recording, base, kept: Vec::new() }
    }

    pub fn figures(&mut self, selection: &Selection) -> Result<Rc<Figures>> {
        let figures = match self.kept.iter().position(|figures| figures.selection == *selection) {
            Some(index) => self.kept.remove(index),
            None => Rc::new(self.work_out(selection)?),
        };
        self.kept.insert(0, figures.clone());
        self.kept.truncate(MOST_KEPT);
        Ok(figures)
    }

    fn work_out(&self, selection: &Selection) -> Result<Figures> {
        let view = selection.of(&self.base)?;
        let recording = &**self.recording;
        let on_timeline = Timeline::selection(selection);
        let known = self.kept.iter().find(|figures| Timeline::selection(&figures.selection) == on_timeline);
        let whole = on_timeline.of(&self.base)?;
        let is_known = known.is_some();
        let (profile, timeline) =
            rayon::join(|| recording.view(&view), || if is_known { None } else { Timeline::new(recording, whole) });
        let timeline = known.map_or(timeline.map(Rc::new), |known| known.timeline.clone());
        Ok(Figures::new(selection.clone(), view, profile?, timeline))
    }

    /// What can be counted, in any thread and at any time.
    pub fn choices(&self) -> Vec<Choice> {
        let mut view = self.base.clone();
        view.events.filter.slice = Slice::default();
        view.events.filter.threads.clear();
        self.recording.choices(&view)
    }

    /// Has the recording name its stacks with their places in the background, for when source is first shown.
    pub fn prepare_places(&self, selection: &Selection) {
        let recording = Arc::clone(self.recording);
        if let Ok(view) = selection.of(&self.base) {
            std::thread::spawn(move || recording.view(&view.with_places()).map(drop));
        }
    }

    /// The threads that have weight in `selection`, whichever it picks, heaviest first.
    pub fn threads(&self, selection: &Selection) -> Result<Vec<ThreadWeight>> {
        let mut view = Selection { threads: Vec::new(), ..selection.clone() }.of(&self.base)?;
        view.events.detail.threads = true;
        let profile = self.recording.view(&view)?;
        let mut weights = vec![0; profile.tables.threads.len()];
        profile.series.samples.iter().for_each(|sample| weights[sample.thread.index()] += sample.weight);
        let mut by_id: Map<u64, ThreadWeight> = Map::default();
        for (thread, weight) in profile.tables.threads.iter().zip(weights) {
            let new = || ThreadWeight { id: thread.id_text(), name: String::new(), weight: 0 };
            by_id.entry(thread.id).or_insert_with(new).weight += weight;
        }
        for catalog in self.recording.sources.iter().map(|source| &source.catalog) {
            for thread in catalog.threads.iter() {
                by_id.entry(thread.id).and_modify(|known| known.name = catalog.strings[thread.name].to_owned());
            }
        }
        let is_real = |thread: &ThreadWeight| thread.weight > 0 && (thread.id != "0" || !thread.name.is_empty());
        let mut threads: Vec<_> = by_id.into_values().filter(is_real).collect();
        threads.sort_by(|a, b| b.weight.cmp(&a.weight).then_with(|| a.id.cmp(&b.id)));
        Ok(threads)
    }

    /// The source of a function, with or without its instructions.
    pub fn listing(
        &self,
        figures: &Figures,
        annotator: &mut Annotator<'_>,
        function: EntryId,
        with_instructions: bool,
    ) -> Result<Rc<Listing>, String> {
        if let Some(known) = figures.listings.borrow().get(&(function, with_instructions)) {
            return Ok(known.clone());
        }
        let places = figures.with_places.get_or_init(|| self.recording.view(&figures.view.with_places()));
        let places = places.as_ref().map_err(ToString::to_string)?;
        let mut annotation = annotator.annotate(figures.profile.lines_of(function, places));
        if with_instructions {
            annotator.add_instructions(&mut annotation, !self.base.spelling.no_inline);
        }
        let listing = Rc::new(Listing { rows: annotation.rows(Brevity::Whole), annotation });
        figures.listings.borrow_mut().insert((function, with_instructions), listing.clone());
        Ok(listing)
    }
}

impl Figures {
    fn new(selection: Selection, view: View, profile: Profile, timeline: Option<Rc<Timeline>>) -> Self {
        let table = profile.functions();
        let mut indexes = vec![None; profile.tables.entries.len()];
        for (index, function) in (0..).zip(&table) {
            indexes[function.row.index()] = Some(index);
        }
        Self {
            selection,
            total: profile.total(),
            functions: table.iter().map(|row| weighed(&profile, row)).collect(),
            indexes,
            places: table.iter().map(place).collect(),
            timeline,
            view,
            profile,
            calls: Default::default(),
            neighbours: RefCell::default(),
            with_places: OnceCell::new(),
            listings: RefCell::default(),
            abbreviations: RefCell::default(),
        }
    }

    fn index(&self, function: EntryId) -> Option<usize> {
        Some((*self.indexes.get(function.index())?)? as usize)
    }

    /// `None` if it has no weight here.
    pub fn weighed(&self, function: EntryId) -> Option<Weighed> {
        self.index(function).map(|index| self.functions[index])
    }

    /// Empty if it has no weight here, as is its place.
    pub fn label(&self, function: EntryId) -> &str {
        self.index(function).map_or("", |_| self.profile.label(function))
    }

    pub fn place(&self, function: EntryId) -> &str {
        self.index(function).map_or("", |index| &self.places[index])
    }

    pub fn calls(&self, is_reversed: bool) -> RefMut<'_, Calls> {
        let new = || RefCell::new(Calls::new(&self.profile, Orientation::callers_first_if(!is_reversed)));
        self.calls[usize::from(is_reversed)].get_or_init(new).borrow_mut()
    }

    pub fn neighbours(&self, function: EntryId) -> Rc<Neighbours> {
        let profile = &self.profile;
        let work_out = || {
            let passes_through = |&sample: &u32| profile.stack_of(sample).contains(&function);
            let samples: Vec<u32> = profile.counted().into_iter().filter(passes_through).collect();
            let table = |relation| {
                let mut rows: Vec<_> =
                    profile.table(&samples, relation).iter().map(|row| weighed(profile, row)).collect();
                rows.sort_by_key(|row| std::cmp::Reverse(row.total));
                rows
            };
            let rows = [function];
            Rc::new(Neighbours { callers: table(Relation::Calling(&rows)), callees: table(Relation::CalledBy(&rows)) })
        };
        self.neighbours.borrow_mut().entry(function).or_insert_with(work_out).clone()
    }

    /// The labels, each cut to `width` and still unlike the others.
    pub fn abbreviations(&self, width: usize) -> Rc<Abbreviations> {
        let labels = self.functions.iter().filter_map(|row| row.function).map(|row| (row, self.profile.label(row)));
        let work_out = || Rc::new(Abbreviations::new(labels, width));
        self.abbreviations.borrow_mut().entry(width).or_insert_with(work_out).clone()
    }

    /// By entry, whether its label has `search` in it, in any case.
    pub fn matches(&self, search: &str) -> Vec<bool> {
        let search = search.to_lowercase();
        let mut matches = vec![false; self.indexes.len()];
        for function in self.functions.iter().filter_map(|row| row.function).filter(|_| !search.is_empty()) {
            matches[function.index()] = self.profile.label(function).to_lowercase().contains(&search);
        }
        matches
    }

    /// A pattern for this function and no other: its label, if that is part of no other's.
    pub fn pattern(&self, function: EntryId) -> String {
        let label = self.label(function);
        let entries = &self.profile.tables.entries;
        let matcher = Matcher { code: &self.profile.tables.code, entries };
        let is_its_alone = label.parse().is_ok_and(|pattern| {
            let patterns = [pattern];
            entries.ids().all(|id| matcher.matches_any(id, &patterns) == (entries.facts(id).row == function))
        });
        if is_its_alone { label.to_owned() } else { format!("/^{}$/", regex_lite::escape(label)) }
    }
}

fn weighed(profile: &Profile, row: &FunctionWeight<'_>) -> Weighed {
    let function = Some(row.row).filter(|row| row.index() < profile.tables.entries.len());
    Weighed { function, own: row.self_weight(), total: row.total_weight() }
}

fn place(row: &FunctionWeight<'_>) -> String {
    let declared = row.file().map(|file| row.line().map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")));
    row.module().map(str::to_owned).into_iter().chain(declared).collect::<Vec<_>>().join("  ")
}
