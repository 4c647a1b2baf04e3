//! Where the user is: what is counted, which pane shows it, and what is picked there.

use std::mem::take;

use crate::model::{Set, TimeSlice, Weight};
use crate::profile::{EntryId, PathHash, View};
use crate::reports::choices::WeightChoice;

/// One of the explorer's tabs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Table,
    Tree,
    Flame,
    Callers,
    Source,
    Causes,
}

impl Pane {
    pub const ALL: [Self; 6] = [
        Self::Table,
        Self::Tree,
        Self::Flame,
        Self::Callers,
        Self::Source,
        Self::Causes,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Table => "Table",
            Self::Tree => "Tree",
            Self::Flame => "Flame",
            Self::Callers => "Callers",
            Self::Source => "Source",
            Self::Causes => "Causes",
        }
    }

    /// The pane to open on for a weight. For waits that is the causes, since the function that was
    /// running when a wait began is always the same one, in the scheduler.
    pub fn first_for(weight: &Weight) -> Self {
        if weight.counts_waits() && *weight != Weight::Wall {
            Self::Causes
        } else {
            Self::Table
        }
    }
}

/// Which way the cursor moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
    Left,
    Right,
}

/// What the explorer shows: a view, which keys edit, and the weight chosen for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Selection {
    /// The command line's view, with the filters that keys have changed since.
    pub view: View,
    /// The weight picked in the explorer, or `None` for that of `view`. It is kept apart because
    /// applying it drops the options of other weights, which a later choice may need again.
    pub choice: Option<WeightChoice>,
}

impl Selection {
    /// The view to evaluate, which has the chosen weight.
    pub fn resolved(&self) -> View {
        match &self.choice {
            Some(choice) => choice.applied_to(&self.view),
            None => self.view.clone(),
        }
    }

    /// Removes from the view all the filters that keys can change, and returns a view of those.
    pub fn take_filters(&mut self) -> View {
        let (wakers, critical) = (self.shows_wakers(), self.is_critical_path());
        self.set_wakers(false);
        self.set_critical_path(false);
        let mut taken = View::new().wakers(wakers).critical(critical);
        let View { events, rules, .. } = &mut self.view;
        taken.events.filter.slice = take(&mut events.filter.slice);
        taken.events.filter.threads = take(&mut events.filter.threads);
        taken.rules.focus = take(&mut rules.focus);
        taken.rules.ignore = take(&mut rules.ignore);
        taken.rules.hide = take(&mut rules.hide);
        taken.rules.mine = take(&mut rules.mine);
        taken.rules.collapse_recursion = take(&mut rules.collapse_recursion);
        taken
    }

    pub fn slice(&self) -> TimeSlice {
        self.view.events.filter.slice
    }

    pub fn set_slice(&mut self, slice: TimeSlice) {
        self.view.events.filter.slice = slice;
    }

    pub fn with_slice(mut self, slice: TimeSlice) -> Self {
        self.set_slice(slice);
        self
    }

    /// The ids or names of the chosen threads. An empty list means all of them.
    pub fn threads(&self) -> &[String] {
        &self.view.events.filter.threads
    }

    pub fn with_threads(mut self, threads: Vec<String>) -> Self {
        self.view.events.filter.threads = threads;
        self
    }

    /// The view without its slice and its choice of threads.
    pub fn of_all_times_and_threads(&self) -> View {
        let whole = self.clone().with_slice(TimeSlice::default());
        whole.with_threads(Vec::new()).view
    }

    pub fn shows_wakers(&self) -> bool {
        self.view.events.detail.waits.wakers
    }

    pub fn set_wakers(&mut self, shown: bool) {
        self.view = take(&mut self.view).wakers(shown);
    }

    pub fn is_critical_path(&self) -> bool {
        self.view.critical_path
    }

    pub fn set_critical_path(&mut self, chosen: bool) {
        self.view = take(&mut self.view).critical(chosen);
    }
}

/// All the state that going back restores: the selection, the pane, and the cursor in it.
#[derive(Debug, Clone)]
pub struct Navigation {
    pub selection: Selection,
    pub pane: Pane,
    /// Whether the tree and the flame graph start from the functions that were running.
    pub is_reversed: bool,
    pub sorts_by_total: bool,
    pub shows_instructions: bool,
    pub search: String,
    /// The function that the callers and source panes are about. The table's cursor goes to it too.
    pub function: Option<EntryId>,
    /// The functions from the root of the tree or the flame graph to the cursor.
    pub path: Vec<EntryId>,
    /// The functions from the root to the frame that the flame graph is zoomed to.
    pub zoom: Vec<EntryId>,
    /// The tree's open nodes. `None` until it is first shown.
    pub open: Option<Set<PathHash>>,
    /// An index into the pane's rows. `None` has the pane choose where the cursor goes.
    pub cursor: Option<usize>,
    /// The first row, or the first level of the flame graph, that is in sight.
    pub top: usize,
    /// How many columns the source is scrolled sideways.
    pub scroll_x: usize,
}

impl Navigation {
    pub fn new(selection: Selection, pane: Pane) -> Self {
        Self {
            selection,
            pane,
            is_reversed: false,
            sorts_by_total: false,
            shows_instructions: false,
            search: String::new(),
            function: None,
            path: Vec::new(),
            zoom: Vec::new(),
            open: None,
            cursor: None,
            top: 0,
            scroll_x: 0,
        }
    }

    pub fn reset_cursor(&mut self) {
        self.cursor = None;
        self.top = 0;
        self.scroll_x = 0;
    }
}
