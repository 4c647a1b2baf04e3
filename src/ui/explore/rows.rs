//! The rows of the panes that are lists, and where the cursor goes in each.

use std::sync::Arc;

use super::Explorer;
use super::position::Pane;
use super::search::MatchingPaths;
use super::view_data::{CauseRow, RowWeights, SourceListing};
use crate::model::Set;
use crate::profile::{EntryId, LazyNodeId, LazyTree, PathHash, Profile};
use crate::reports::annotate::{AnnotationRow, AnnotationRowKind};

/// The tree starts open along its heaviest path, as far as that has at least the total divided by
/// this.
const OPEN_SHARE_DIVISOR: u64 = 10;

/// One line of a pane that is a list.
pub enum PaneRow {
    /// A row of a table, with the text to show if it stands for no function.
    Function(RowWeights, &'static str),
    /// The function that the callers pane is about.
    Subject(RowWeights),
    Node(TreeRow),
    Cause(CauseRow),
    /// A heading, a blank line or a message.
    Remark(String),
    /// The row of a source listing that has this index.
    Code(Arc<SourceListing>, usize),
}

/// A node of the call tree that is in view.
pub struct TreeRow {
    pub id: LazyNodeId,
    pub weights: RowWeights,
    /// Its level of indentation. Only branching adds a level, or a long chain of calls would run
    /// off the screen.
    pub indent: usize,
    /// `None` if it has no children.
    pub is_open: Option<bool>,
}

impl PaneRow {
    pub fn function(&self) -> Option<EntryId> {
        match self {
            Self::Function(weights, _)
            | Self::Subject(weights)
            | Self::Node(TreeRow { weights, .. }) => weights.function,
            Self::Cause(cause) => cause.weights.function,
            Self::Code(..) | Self::Remark(_) => None,
        }
    }

    pub fn row(&self) -> Option<&AnnotationRow> {
        if let Self::Code(listing, index) = self {
            listing.rows.get(*index)
        } else {
            None
        }
    }
}

impl Explorer {
    /// Lists the rows of the current pane and places the cursor. Each `list_` method returns where
    /// the cursor belongs, or `None` to leave it where it was.
    pub(super) fn rebuild_rows(&mut self) {
        self.pane_rows = Vec::new();
        if self.data.functions.is_empty() {
            return;
        }
        let found = match self.position.pane {
            Pane::Table => self.list_table(),
            Pane::Tree => self.list_tree(),
            Pane::Flame => return self.clamp_flame_cursor(),
            Pane::Callers => self.list_callers(),
            Pane::Source => self.list_source(),
            Pane::Causes => self.list_causes(),
        };
        let cursor = found.or(self.position.cursor).unwrap_or(0);
        self.position.cursor = self
            .pane_rows
            .len()
            .checked_sub(1)
            .map(|last| cursor.min(last));
    }

    /// Lists the functions that match the search.
    fn list_table(&mut self) -> Option<usize> {
        let mut rows = self.data.functions.clone();
        if !self.position.search.is_empty() {
            let matches = self.data.matches(&self.position.search);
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
        self.pane_rows = rows
            .into_iter()
            .map(|row| PaneRow::Function(row, ""))
            .collect();
        found
    }

    fn list_causes(&mut self) -> Option<usize> {
        let search = self.position.search.to_lowercase();
        let is_found = |cause: &&CauseRow| cause.label.to_lowercase().contains(&search);
        self.pane_rows = match self.evaluator.causes(&self.data) {
            Ok(causes) => causes
                .iter()
                .filter(is_found)
                .cloned()
                .map(PaneRow::Cause)
                .collect(),
            Err(error) => vec![PaneRow::Remark(error.message_with_hint())],
        };
        None
    }

    fn list_tree(&mut self) -> Option<usize> {
        let profile = &self.data.profile;
        let mut tree = self.data.tree(self.position.is_reversed);
        let is_reversed = self.position.is_reversed;
        let open = self.position.open.get_or_insert_with(|| match is_reversed {
            true => Set::default(),
            false => heaviest_path(&mut tree, profile),
        });
        let picked = tree.find(profile, &self.position.path);
        let above = std::iter::successors(tree.node(picked).parent, |&id| tree.node(id).parent);
        open.extend(above.map(|id| tree.node(id).hash));
        let mut found = None;
        let mut waiting: Vec<_> = tree
            .children(profile, LazyTree::ROOT)
            .into_iter()
            .rev()
            .map(|id| (id, 0))
            .collect();
        while let Some((id, indent)) = waiting.pop() {
            let node = tree.node(id).clone();
            let is_open = node.has_children.then(|| open.contains(&node.hash));
            if is_open == Some(true) {
                let children = tree.children(profile, id);
                let has_siblings = node
                    .parent
                    .is_some_and(|parent| tree.child_count(parent) > 1);
                let indent = indent + usize::from(children.len() > 1 || has_siblings);
                waiting.extend(children.into_iter().rev().map(|child| (child, indent)));
            }
            found = found.or((id == picked).then_some(self.pane_rows.len()));
            let weights = RowWeights {
                function: Some(node.function),
                own: node.own,
                total: node.total,
            };
            self.pane_rows.push(PaneRow::Node(TreeRow {
                id,
                weights,
                indent,
                is_open,
            }));
        }
        found.or(Some(0))
    }

    /// The function that the pane is about. Without one, that is the heaviest.
    fn subject(&mut self) -> Option<(EntryId, RowWeights)> {
        let function = *self
            .position
            .function
            .get_or_insert(self.data.functions[0].function?);
        let weights = self.data.weights(function);
        if weights.is_none() {
            self.pane_rows.push(PaneRow::Remark(
                "This function has no weight here. Esc goes back.".to_owned(),
            ));
        }
        Some((function, weights?))
    }

    fn list_callers(&mut self) -> Option<usize> {
        let (function, weights) = self.subject()?;
        let neighbours = self.data.neighbours(function);
        self.pane_rows.push(PaneRow::Remark("Called by".to_owned()));
        self.pane_rows.extend(
            neighbours
                .callers
                .iter()
                .map(|&row| PaneRow::Function(row, "[root]")),
        );
        self.pane_rows.push(PaneRow::Remark(String::new()));
        self.pane_rows.push(PaneRow::Subject(weights));
        self.pane_rows.push(PaneRow::Remark(String::new()));
        self.pane_rows.push(PaneRow::Remark("Calls".to_owned()));
        self.pane_rows.extend(
            neighbours
                .callees
                .iter()
                .map(|&row| PaneRow::Function(row, "[self]")),
        );
        self.position.cursor.is_none().then_some(1)
    }

    fn list_source(&mut self) -> Option<usize> {
        let (function, _) = self.subject()?;
        let with_instructions = self.position.shows_instructions;
        let listing = self.annotator.with_dependent_mut(|_, annotator| {
            self.evaluator
                .listing(&self.data, annotator, function, with_instructions)
        });
        match listing {
            Ok(listing) => self
                .pane_rows
                .extend((0..listing.rows.len()).map(|index| PaneRow::Code(listing.clone(), index))),
            Err(failure) => self.pane_rows.push(PaneRow::Remark(failure)),
        }
        self.hot_rows()
            .first()
            .copied()
            .filter(|_| self.position.cursor.is_none())
    }

    /// The source listing that is shown, if the pane has one.
    pub(super) fn listing(&self) -> Option<&SourceListing> {
        if let PaneRow::Code(listing, _) = self.pane_rows.first()? {
            Some(listing)
        } else {
            None
        }
    }

    /// The indexes of the source lines that have weight, or of the instructions if those are shown,
    /// heaviest first.
    pub(super) fn hot_rows(&self) -> Vec<usize> {
        let Some(SourceListing { annotation, rows }) = self.listing() else {
            return Vec::new();
        };
        let kind = if annotation.instructions.is_empty() {
            AnnotationRowKind::Source
        } else {
            AnnotationRowKind::Instruction
        };
        let mut hot: Vec<_> = (0..rows.len())
            .filter(|&at| rows[at].kind == kind && rows[at].total > 0)
            .collect();
        hot.sort_by_key(|&index| std::cmp::Reverse(rows[index].total));
        hot
    }

    /// Puts the cursor on a row, and remembers its function or path, so that it is found again
    /// under another selection.
    pub(super) fn point_at(&mut self, index: usize) {
        let Some(last) = self.pane_rows.len().checked_sub(1) else {
            return;
        };
        let index = index.min(last);
        self.position.cursor = Some(index);
        match (&self.pane_rows[index], self.position.pane) {
            (PaneRow::Node(row), _) => {
                self.position.path = self.data.tree(self.position.is_reversed).path(row.id)
            }
            (item, Pane::Table) => self.position.function = item.function(),
            _ => {}
        }
    }

    /// The heaviest path from the root of the tree to a function.
    pub(super) fn heaviest_path_to(&self, function: EntryId, is_reversed: bool) -> Vec<EntryId> {
        let profile = &self.data.profile;
        let is_wanted: Vec<_> = profile
            .tables
            .entries
            .ids()
            .map(|id| id == function)
            .collect();
        MatchingPaths::of(profile, is_reversed, &is_wanted)
            .paths
            .into_iter()
            .next()
            .unwrap_or_default()
    }

    /// Opens or closes the node under the cursor. A chain of only children opens at once.
    pub(super) fn set_open(&mut self, id: LazyNodeId, is_open: bool) {
        let mut tree = self.data.tree(self.position.is_reversed);
        let open = self.position.open.get_or_insert_default();
        self.position.path = tree.path(id);
        self.is_stale = true;
        if !is_open {
            open.remove(&tree.node(id).hash);
            return;
        }
        let mut next = Some(id);
        while let Some(id) = next {
            open.insert(tree.node(id).hash);
            next = if let [only] = tree.children(&self.data.profile, id)[..] {
                Some(only)
            } else {
                None
            };
        }
    }
}

/// The nodes that are open when the tree is first shown.
fn heaviest_path(tree: &mut LazyTree, profile: &Profile) -> Set<PathHash> {
    let least = tree.node(LazyTree::ROOT).total / OPEN_SHARE_DIVISOR;
    let mut open = Set::default();
    let mut id = LazyTree::ROOT;
    while let Some(&child) = tree
        .children(profile, id)
        .first()
        .filter(|&&child| tree.node(child).total >= least)
    {
        open.insert(tree.node(child).hash);
        id = child;
    }
    open
}
