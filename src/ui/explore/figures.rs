//! The figures of one selection, each worked out when it is first shown.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;

use super::names::Abbreviations;
use super::position::Selection;
use super::timeline::Timeline;
use crate::diagnostics::Result;
use crate::model::Map;
use crate::profile::build::narrowing::LazyTree;
use crate::profile::{EntryId, Matcher, Orientation, Pattern, Profile};
use crate::reports::annotate::{Annotation, ListingRow};
use crate::reports::top::{FunctionWeight, Relation};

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

/// A row of the table by cause.
#[derive(Clone)]
pub struct Cause {
    pub label: String,
    /// With the function that it blames.
    pub weighed: Weighed,
}

pub struct Listing {
    pub annotation: Annotation,
    pub rows: Vec<ListingRow>,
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
    /// Callers first, then callees first.
    calls: [OnceCell<RefCell<LazyTree>>; 2],
    neighbours: RefCell<Map<EntryId, Rc<Neighbours>>>,
    pub causes: OnceCell<Result<Vec<Cause>>>,
    /// The same view with places, for source.
    pub with_places: OnceCell<Result<Profile>>,
    /// By function, and by whether it has instructions.
    pub listings: RefCell<Map<(EntryId, bool), Rc<Listing>>>,
    abbreviations: RefCell<Map<usize, Rc<Abbreviations>>>,
}

impl Figures {
    pub fn new(selection: Selection, profile: Profile, timeline: Option<Rc<Timeline>>) -> Self {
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
            profile,
            calls: Default::default(),
            neighbours: RefCell::default(),
            causes: OnceCell::new(),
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
        self.index(function)
            .map_or("", |_| self.profile.label(function))
    }

    pub fn place(&self, function: EntryId) -> &str {
        self.index(function).map_or("", |index| &self.places[index])
    }

    pub fn calls(&self, is_reversed: bool) -> RefMut<'_, LazyTree> {
        let new = || {
            RefCell::new(LazyTree::new(
                &self.profile,
                Orientation::callers_first_if(!is_reversed),
            ))
        };
        self.calls[usize::from(is_reversed)]
            .get_or_init(new)
            .borrow_mut()
    }

    pub fn neighbours(&self, function: EntryId) -> Rc<Neighbours> {
        let profile = &self.profile;
        let work_out = || {
            let samples = profile.passing_through(profile.counted(), |row| row == function);
            let table = |relation| {
                let mut rows: Vec<_> = profile
                    .table(&samples, relation)
                    .iter()
                    .map(|row| weighed(profile, row))
                    .collect();
                rows.sort_by_key(|row| std::cmp::Reverse(row.total));
                rows
            };
            let rows = [function];
            let (callers, callees) = rayon::join(
                || table(Relation::Calling(&rows)),
                || table(Relation::CalledBy(&rows)),
            );
            Rc::new(Neighbours { callers, callees })
        };
        self.neighbours
            .borrow_mut()
            .entry(function)
            .or_insert_with(work_out)
            .clone()
    }

    /// The labels, each cut to `width` and still unlike the others.
    pub fn abbreviations(&self, width: usize) -> Rc<Abbreviations> {
        let labels = self
            .functions
            .iter()
            .filter_map(|row| row.function)
            .map(|row| (row, self.profile.label(row)));
        let work_out = || Rc::new(Abbreviations::new(labels, width));
        self.abbreviations
            .borrow_mut()
            .entry(width)
            .or_insert_with(work_out)
            .clone()
    }

    /// By entry, whether its label has `search` in it, in any case.
    pub fn matches(&self, search: &str) -> Vec<bool> {
        let search = search.to_lowercase();
        let mut matches = vec![false; self.indexes.len()];
        for function in self
            .functions
            .iter()
            .filter_map(|row| row.function)
            .filter(|_| !search.is_empty())
        {
            matches[function.index()] = self
                .profile
                .label(function)
                .to_lowercase()
                .contains(&search);
        }
        matches
    }

    /// A pattern for this function and no other: its label, if that is part of no other's.
    pub fn pattern(&self, function: EntryId) -> Result<Pattern> {
        let label = self.label(function);
        let entries = &self.profile.tables.entries;
        let matcher = Matcher {
            code: &self.profile.tables.code,
            entries,
        };
        let is_its_alone = label.parse().is_ok_and(|pattern| {
            let patterns = [pattern];
            entries
                .ids()
                .all(|id| matcher.matches_any(id, &patterns) == (entries.facts(id).row == function))
        });
        if is_its_alone {
            label.parse()
        } else {
            format!("/^{}$/", regex_lite::escape(label)).parse()
        }
    }
}

fn weighed(profile: &Profile, row: &FunctionWeight<'_>) -> Weighed {
    let function = Some(row.row).filter(|row| row.index() < profile.tables.entries.len());
    Weighed {
        function,
        own: row.self_weight(),
        total: row.total_weight(),
    }
}

fn place(row: &FunctionWeight<'_>) -> String {
    let declared = row.file().map(|file| {
        row.line()
            .map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
    });
    row.module()
        .map(str::to_owned)
        .into_iter()
        .chain(declared)
        .collect::<Vec<_>>()
        .join("  ")
}
