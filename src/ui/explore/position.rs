//! Where the user is: what is counted, which pane shows it, and what is picked there.

use super::calls::PathHash;
use crate::diagnostics::Result;
use crate::model::{Set, TimeSlice, Weight};
use crate::profile::{EntryId, Pattern, View};
use crate::reports::choices::WeightChoice;
use crate::ui::command_line::CommandLine;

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

    /// The table that says the most of a weight. The function that was running when a wait began is always the same.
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

/// The part of a view that keys change. Threads and patterns are as their flags take them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selection {
    /// `None` leaves it to the command line.
    pub choice: Option<WeightChoice>,
    pub slice: TimeSlice,
    pub threads: Vec<String>,
    pub focus: Vec<String>,
    pub ignore: Vec<String>,
    pub hide: Vec<String>,
    pub mine: bool,
    pub collapse_recursion: bool,
    pub wakers: bool,
    pub critical: bool,
}

impl Selection {
    /// What the command line selects. Those flags are taken out of `typed`.
    pub fn first(view: &View, typed: &mut CommandLine) -> Self {
        typed.remove(&[
            "since",
            "until",
            "period",
            "mine",
            "collapse-recursion",
            "wakers",
            "critical",
        ]);
        Self {
            choice: None,
            slice: view.events.filter.slice,
            threads: typed.take("thread"),
            focus: typed.take("focus"),
            ignore: typed.take("ignore"),
            hide: typed.take("hide"),
            mine: view.rules.mine,
            collapse_recursion: view.rules.collapse_recursion,
            wakers: view.events.detail.linking.wakers,
            critical: view.critical_path,
        }
    }

    pub fn of(&self, base: &View) -> Result<View> {
        let patterns = |texts: &[String]| {
            texts
                .iter()
                .map(|text| text.parse())
                .collect::<Result<Vec<Pattern>>>()
        };
        let mut view = self
            .choice
            .as_ref()
            .map_or_else(|| base.clone(), |choice| choice.of(base));
        view.events.filter.slice = self.slice;
        view.events.filter.threads = self.threads.clone();
        view.rules.focus = patterns(&self.focus)?;
        view.rules.ignore = patterns(&self.ignore)?;
        view.rules.hide = patterns(&self.hide)?;
        Ok(view
            .mine(self.mine)
            .collapse_recursion(self.collapse_recursion)
            .wakers(self.wakers)
            .critical(self.critical))
    }

    /// Adds the flags that select this.
    pub fn spell(&self, line: &mut CommandLine) {
        if let Some(choice) = &self.choice {
            line.set_choice(choice);
        }
        line.add_slice(self.slice);
        let lists = [
            ("thread", &self.threads),
            ("focus", &self.focus),
            ("ignore", &self.ignore),
            ("hide", &self.hide),
        ];
        for (name, values) in lists {
            values.iter().for_each(|value| line.add(name, value));
        }
        line.switch("mine", self.mine);
        line.switch("collapse-recursion", self.collapse_recursion);
        line.switch("wakers", self.wakers);
        line.switch("critical", self.critical);
    }
}

#[derive(Debug, Clone)]
pub struct Position {
    pub selection: Selection,
    pub pane: Pane,
    /// In the tree and the flame graph, the functions that were running come first.
    pub is_reversed: bool,
    pub sorts_by_total: bool,
    pub shows_instructions: bool,
    pub search: String,
    /// What the callers and source panes are about, and where the table's cursor goes if it has none.
    pub function: Option<EntryId>,
    /// From the root of the tree or the flame graph to the cursor.
    pub path: Vec<EntryId>,
    /// From the root to the flame graph's widest frame.
    pub zoom: Vec<EntryId>,
    /// The tree's open nodes. `None` until it is first shown.
    pub open: Option<Set<PathHash>>,
    /// An index into the items. `None` if it is to be found anew.
    pub cursor: Option<usize>,
    /// The first item or level in sight, and how far text is scrolled sideways.
    pub top: usize,
    pub shift: usize,
}

impl Position {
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
            shift: 0,
        }
    }

    pub fn start_over(&mut self) {
        self.cursor = None;
        self.top = 0;
        self.shift = 0;
    }
}
