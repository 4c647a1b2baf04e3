//! The profile of one selection, and the tables and trees that are derived from it when they are
//! first shown.

use std::cell::{OnceCell, RefCell, RefMut};
use std::sync::Arc;

use super::position::Selection;
use super::timeline::TimelineStrip;
use crate::diagnostics::Result;
use crate::model::Map;
use crate::profile::{
    EntryId, Fingerprint, FunctionMatcher, LazyTree, Orientation, Pattern, Profile,
};
use crate::render::abbreviations::Abbreviations;
use crate::reports::annotate::{Annotation, AnnotationRow};
use crate::reports::top;
use crate::reports::top::{FunctionWeight, Relation};

/// The function and the weights in one row of a pane.
#[derive(Debug, Clone, Copy)]
pub struct RowWeights {
    /// `None` for the rows `[self]` and `[root]`, which stand for no function.
    pub function: Option<EntryId>,
    pub own: u64,
    pub total: u64,
}

/// The direct callers and callees of a function, each by falling total.
pub struct Neighbours {
    pub callers: Vec<RowWeights>,
    pub callees: Vec<RowWeights>,
}

/// A row of the pane of causes, which says what some waits were for.
#[derive(Clone)]
pub struct CauseRow {
    pub label: String,
    /// Its weights, and the function that the waits are charged to.
    pub weights: RowWeights,
}

/// The annotated source of one function, and the rows that it is shown as.
pub struct SourceListing {
    pub annotation: Annotation,
    pub rows: Vec<AnnotationRow>,
}

/// All that the panes show of one selection.
pub struct ViewData {
    pub selection: Selection,
    pub profile: Profile,
    pub total: u64,
    /// Every function that has weight, by falling self weight.
    pub functions: Vec<RowWeights>,
    /// The index in `functions` of each row of the profile, indexed by [`EntryId`].
    indexes: Vec<Option<u32>>,
    /// The module and source position of each of `functions`, as text.
    declarations: Vec<String>,
    pub timeline: Option<Arc<TimelineStrip>>,
    /// The call tree with callers first, and the one with callees first.
    tree: [OnceCell<RefCell<LazyTree>>; 2],
    neighbours: RefCell<Map<EntryId, Arc<Neighbours>>>,
    pub causes: OnceCell<Result<Vec<CauseRow>>>,
    /// The profile of the same view with the file, line and address of each frame, for the source
    /// pane.
    pub with_places: OnceCell<Result<Profile>>,
    /// The listings made so far, by function and by whether they have instructions.
    pub listings: RefCell<Map<(EntryId, bool), Arc<SourceListing>>>,
    /// The shortened labels made so far, by width.
    abbreviations: RefCell<Map<usize, Arc<Abbreviations>>>,
}

impl ViewData {
    pub fn new(
        selection: Selection,
        profile: Profile,
        timeline: Option<Arc<TimelineStrip>>,
    ) -> Self {
        let table = profile.functions();
        let mut indexes = vec![None; profile.tables.entries.len()];
        for (index, function) in (0..).zip(&table) {
            indexes[function.row.index()] = Some(index);
        }
        Self {
            selection,
            total: profile.total(),
            functions: table.iter().map(|row| weights(&profile, row)).collect(),
            indexes,
            declarations: table.iter().map(declaration).collect(),
            timeline,
            profile,
            tree: Default::default(),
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

    /// The weights of a function, or `None` if it has none in this selection.
    pub fn weights(&self, function: EntryId) -> Option<RowWeights> {
        self.index(function).map(|index| self.functions[index])
    }

    /// The label of a function, which is empty if it has no weight in this selection.
    pub fn label(&self, function: EntryId) -> &str {
        self.index(function)
            .map_or("", |_| self.profile.label(function))
    }

    /// The module and source position of a function, which are empty if it has no weight in this
    /// selection.
    pub fn declaration(&self, function: EntryId) -> &str {
        self.index(function)
            .map_or("", |index| &self.declarations[index])
    }

    /// What identifies a function in any load of the recording. `None` for a marker that only
    /// another selection has.
    pub fn fingerprint(&self, function: EntryId) -> Option<Fingerprint> {
        (function.index() < self.indexes.len()).then(|| self.profile.tables.fingerprint(function))
    }

    pub fn tree(&self, is_reversed: bool) -> RefMut<'_, LazyTree> {
        let new = || {
            RefCell::new(LazyTree::new(
                &self.profile,
                Orientation::callers_first_if(!is_reversed),
            ))
        };
        self.tree[usize::from(is_reversed)]
            .get_or_init(new)
            .borrow_mut()
    }

    pub fn neighbours(&self, function: EntryId) -> Arc<Neighbours> {
        let profile = &self.profile;
        let compute = || {
            let samples = profile.passing_through(profile.nonzero_samples(), |row| row == function);
            let table = |relation| {
                let mut rows: Vec<_> = top::functions(profile, &samples, relation)
                    .iter()
                    .map(|row| weights(profile, row))
                    .collect();
                rows.sort_by_key(|row| std::cmp::Reverse(row.total));
                rows
            };
            let rows = [function];
            let (callers, callees) = rayon::join(
                || table(Relation::Calling(&rows)),
                || table(Relation::CalledBy(&rows)),
            );
            Arc::new(Neighbours { callers, callees })
        };
        self.neighbours
            .borrow_mut()
            .entry(function)
            .or_insert_with(compute)
            .clone()
    }

    /// The labels, each cut to `width` and still unlike the others.
    pub fn abbreviations(&self, width: usize) -> Arc<Abbreviations> {
        let labels = self
            .functions
            .iter()
            .filter_map(|row| row.function)
            .map(|row| (row, self.profile.label(row)));
        let compute = || Arc::new(Abbreviations::new(labels, width));
        self.abbreviations
            .borrow_mut()
            .entry(width)
            .or_insert_with(compute)
            .clone()
    }

    /// Whether each function's label contains `search`, ignoring case, indexed by [`EntryId`].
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

    /// A pattern that matches this function and no other. That is its label if no other function
    /// matches that, and otherwise an anchored regular expression.
    pub fn pattern(&self, function: EntryId) -> Result<Pattern> {
        let label = self.label(function);
        let entries = &self.profile.tables.entries;
        let matcher = FunctionMatcher {
            code: &self.profile.tables.code,
            entries,
        };
        let is_its_alone = label.parse().is_ok_and(|pattern| {
            let patterns = [pattern];
            entries
                .ids()
                .all(|id| matcher.matches_any(id, &patterns) == (entries.info(id).row == function))
        });
        if is_its_alone {
            label.parse()
        } else {
            format!("/^{}$/", regex_lite::escape(label)).parse()
        }
    }
}

fn weights(profile: &Profile, row: &FunctionWeight<'_>) -> RowWeights {
    let function = Some(row.row).filter(|row| row.index() < profile.tables.entries.len());
    RowWeights {
        function,
        own: row.self_weight(),
        total: row.total_weight(),
    }
}

fn declaration(row: &FunctionWeight<'_>) -> String {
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
