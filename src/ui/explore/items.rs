//! The rows of the panes that are lists, and where the cursor goes in each.

use std::rc::Rc;

use super::Explorer;
use super::calls::Sightings;
use super::figures::{Cause, Listing, Weighed};
use super::position::Pane;
use crate::model::Set;
use crate::profile::build::narrowing::{LazyNodeId, LazyTree, PathHash};
use crate::profile::{EntryId, Profile};
use crate::reports::annotate::{ListingRow, RowKind};

/// The tree starts open along its heaviest way, while that has one part in this many of the weight.
const OPEN_PARTS: u64 = 10;

pub enum Item {
    /// With what to call it, if it is no function.
    Function(Weighed, &'static str),
    /// The function that the callers pane is about.
    Subject(Weighed),
    Node(TreeRow),
    Cause(Cause),
    Remark(String),
    /// One of a listing's rows.
    Code(Rc<Listing>, usize),
}

pub struct TreeRow {
    pub id: LazyNodeId,
    pub weighed: Weighed,
    /// Only a node with siblings is indented, or a long chain of calls would run off the screen.
    pub indent: usize,
    /// `None` if it has no children.
    pub is_open: Option<bool>,
}

impl Item {
    pub fn function(&self) -> Option<EntryId> {
        match self {
            Self::Function(weighed, _)
            | Self::Subject(weighed)
            | Self::Node(TreeRow { weighed, .. }) => weighed.function,
            Self::Cause(cause) => cause.weighed.function,
            Self::Code(..) | Self::Remark(_) => None,
        }
    }

    pub fn row(&self) -> Option<&ListingRow> {
        if let Self::Code(listing, index) = self {
            listing.rows.get(*index)
        } else {
            None
        }
    }
}

impl Explorer<'_> {
    pub(super) fn list_items(&mut self) {
        self.items = Vec::new();
        if self.figures.functions.is_empty() {
            return;
        }
        let found = match self.position.pane {
            Pane::Table => self.list_table(),
            Pane::Tree => self.list_tree(),
            Pane::Flame => return self.settle_flame(),
            Pane::Callers => self.list_callers(),
            Pane::Source => self.list_source(),
            Pane::Causes => self.list_causes(),
        };
        let cursor = found.or(self.position.cursor).unwrap_or(0);
        self.position.cursor = self.items.len().checked_sub(1).map(|last| cursor.min(last));
    }

    /// These return where the cursor belongs, if that is not where it was.
    fn list_table(&mut self) -> Option<usize> {
        let mut rows = self.figures.functions.clone();
        if !self.position.search.is_empty() {
            let matches = self.figures.matches(&self.position.search);
            rows.retain(|row| {
                row.function
                    .is_some_and(|function| matches[function.index()])
            });
        }
        if self.position.sorts_by_total {
            rows.sort_by_key(|row| std::cmp::Reverse(row.total));
        }
        let found = rows
            .iter()
            .position(|row| row.function == self.position.function);
        self.items = rows
            .into_iter()
            .map(|row| Item::Function(row, ""))
            .collect();
        found
    }

    fn list_causes(&mut self) -> Option<usize> {
        let search = self.position.search.to_lowercase();
        let is_found = |cause: &&Cause| cause.label.to_lowercase().contains(&search);
        self.items = match self.library.causes(&self.figures) {
            Ok(causes) => causes
                .iter()
                .filter(is_found)
                .cloned()
                .map(Item::Cause)
                .collect(),
            Err(error) => vec![Item::Remark(error.to_string())],
        };
        None
    }

    fn list_tree(&mut self) -> Option<usize> {
        let profile = &self.figures.profile;
        let mut calls = self.figures.calls(self.position.is_reversed);
        let is_reversed = self.position.is_reversed;
        let open = self.position.open.get_or_insert_with(|| match is_reversed {
            true => Set::default(),
            false => heaviest_way(&mut calls, profile),
        });
        let picked = calls.find(profile, &self.position.path);
        let above = std::iter::successors(calls.node(picked).parent, |&id| calls.node(id).parent);
        open.extend(above.map(|id| calls.node(id).hash));
        let mut found = None;
        let mut waiting: Vec<_> = calls
            .children(profile, LazyTree::ROOT)
            .into_iter()
            .rev()
            .map(|id| (id, 0))
            .collect();
        while let Some((id, indent)) = waiting.pop() {
            let node = calls.node(id).clone();
            let is_open = node.has_children.then(|| open.contains(&node.hash));
            if is_open == Some(true) {
                let children = calls.children(profile, id);
                let has_siblings = node
                    .parent
                    .is_some_and(|parent| calls.child_count(parent) > 1);
                let indent = indent + usize::from(children.len() > 1 || has_siblings);
                waiting.extend(children.into_iter().rev().map(|child| (child, indent)));
            }
            found = found.or((id == picked).then_some(self.items.len()));
            let weighed = Weighed {
                function: Some(node.function),
                own: node.own,
                total: node.total,
            };
            self.items.push(Item::Node(TreeRow {
                id,
                weighed,
                indent,
                is_open,
            }));
        }
        found.or(Some(0))
    }

    /// The function that the pane is about. Without one, that is the heaviest.
    fn subject(&mut self) -> Option<(EntryId, Weighed)> {
        let function = *self
            .position
            .function
            .get_or_insert(self.figures.functions[0].function?);
        let weighed = self.figures.weighed(function);
        if weighed.is_none() {
            self.items.push(Item::Remark(
                "This function has no weight here. Esc goes back.".to_owned(),
            ));
        }
        Some((function, weighed?))
    }

    fn list_callers(&mut self) -> Option<usize> {
        let (function, weighed) = self.subject()?;
        let neighbours = self.figures.neighbours(function);
        self.items.push(Item::Remark("Called by".to_owned()));
        self.items.extend(
            neighbours
                .callers
                .iter()
                .map(|&row| Item::Function(row, "[root]")),
        );
        self.items.push(Item::Remark(String::new()));
        self.items.push(Item::Subject(weighed));
        self.items.push(Item::Remark(String::new()));
        self.items.push(Item::Remark("Calls".to_owned()));
        self.items.extend(
            neighbours
                .callees
                .iter()
                .map(|&row| Item::Function(row, "[self]")),
        );
        self.position.cursor.is_none().then_some(1)
    }

    fn list_source(&mut self) -> Option<usize> {
        let (function, _) = self.subject()?;
        let with_instructions = self.position.shows_instructions;
        match self.library.listing(
            &self.figures,
            &mut self.annotator,
            function,
            with_instructions,
        ) {
            Ok(listing) => self
                .items
                .extend((0..listing.rows.len()).map(|index| Item::Code(listing.clone(), index))),
            Err(failure) => self.items.push(Item::Remark(failure)),
        }
        self.hot_rows()
            .first()
            .copied()
            .filter(|_| self.position.cursor.is_none())
    }

    pub(super) fn listing(&self) -> Option<&Listing> {
        if let Item::Code(listing, _) = self.items.first()? {
            Some(listing)
        } else {
            None
        }
    }

    /// The lines with weight, or the instructions if those are shown, heaviest first.
    pub(super) fn hot_rows(&self) -> Vec<usize> {
        let Some(Listing { annotation, rows }) = self.listing() else {
            return Vec::new();
        };
        let kind = if annotation.instructions.is_empty() {
            RowKind::Source
        } else {
            RowKind::Instruction
        };
        let mut hot: Vec<_> = (0..rows.len())
            .filter(|&at| rows[at].kind == kind && rows[at].total > 0)
            .collect();
        hot.sort_by_key(|&index| std::cmp::Reverse(rows[index].total));
        hot
    }

    /// Puts the cursor on an item, and notes what that is, so that it is found again under another selection.
    pub(super) fn point_at(&mut self, index: usize) {
        let Some(last) = self.items.len().checked_sub(1) else {
            return;
        };
        let index = index.min(last);
        self.position.cursor = Some(index);
        match (&self.items[index], self.position.pane) {
            (Item::Node(row), _) => {
                self.position.path = self.figures.calls(self.position.is_reversed).path(row.id)
            }
            (item, Pane::Table) => self.position.function = item.function(),
            _ => {}
        }
    }

    /// The heaviest way to a function in the tree.
    pub(super) fn way_to(&self, function: EntryId, is_reversed: bool) -> Vec<EntryId> {
        let profile = &self.figures.profile;
        let is_wanted: Vec<_> = profile
            .tables
            .entries
            .ids()
            .map(|id| id == function)
            .collect();
        Sightings::of(profile, is_reversed, &is_wanted)
            .paths
            .into_iter()
            .next()
            .unwrap_or_default()
    }

    /// Opens or closes the node under the cursor. A chain of only children opens at once.
    pub(super) fn set_open(&mut self, id: LazyNodeId, is_open: bool) {
        let mut calls = self.figures.calls(self.position.is_reversed);
        let open = self.position.open.get_or_insert_default();
        self.position.path = calls.path(id);
        self.is_stale = true;
        if !is_open {
            open.remove(&calls.node(id).hash);
            return;
        }
        let mut next = Some(id);
        while let Some(id) = next {
            open.insert(calls.node(id).hash);
            next = if let [only] = calls.children(&self.figures.profile, id)[..] {
                Some(only)
            } else {
                None
            };
        }
    }
}

fn heaviest_way(calls: &mut LazyTree, profile: &Profile) -> Set<PathHash> {
    let least = calls.node(LazyTree::ROOT).total / OPEN_PARTS;
    let mut open = Set::default();
    let mut id = LazyTree::ROOT;
    while let Some(&child) = calls
        .children(profile, id)
        .first()
        .filter(|&&child| calls.node(child).total >= least)
    {
        open.insert(calls.node(child).hash);
        id = child;
    }
    open
}
