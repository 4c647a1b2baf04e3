//! Call trees, drawn in the layout of OSv's `trace.py`, or listed flat as JSON and CSV.

mod labels;
mod outline;

use std::fmt;
use std::io::Write;

pub use labels::TreeLabels;
use outline::OutlineDrawing;
use termtree::GlyphPalette;

use super::envelope::JsonEnvelope;
use super::table::{Columns, Table, known_text};
use super::text::{Paint, decimal_duration, escape_controls, percent, quantity};
use super::text_table::write_group_title;
use crate::diagnostics::Result;
use crate::model::{Unit, UnitKind};
use crate::profile::{ProfNode, Profile, ProfileGroup, Tree, WeightSum};
use crate::reports::tree_outline::has_osv_layout;

/// The ASCII branches that `trace.py` draws.
const BRANCHES: GlyphPalette = GlyphPalette {
    middle_item: " |",
    last_item: " \\",
    item_indent: "-- ",
    middle_skip: " |",
    last_skip: "  ",
    skip_indent: "   ",
};
/// The glyphs of the blank line between two siblings, which has no branch of its own.
const SPACER: GlyphPalette = GlyphPalette {
    item_indent: "   ",
    ..BRANCHES
};

/// A node, and the function that makes its text when it is printed, so that the text of a whole
/// tree is never in memory. Without a node it is the blank line between siblings.
struct LazyNodeText<'a>(Option<ProfNode<'a>>, &'a dyn Fn(ProfNode<'a>) -> String);

impl fmt::Display for LazyNodeText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |node| f.write_str(&self.1(node)))
    }
}

/// Draws `tree` with the text that `label` gives for each node, which may have several lines.
pub fn draw<'a>(
    out: &mut dyn Write,
    tree: &'a Tree<'a>,
    label: &'a dyn Fn(ProfNode<'a>) -> String,
) -> Result<()> {
    // The subtrees from the root down to the latest node. Each is attached to its parent only once
    // it is complete.
    let mut open: Vec<termtree::Tree<LazyNodeText<'a>>> = Vec::new();
    let close_to = |open: &mut Vec<termtree::Tree<LazyNodeText<'a>>>, depth: usize| {
        while open.len() > depth.max(1) {
            let (Some(child), Some(parent)) = (open.pop(), open.last_mut()) else {
                break;
            };
            if !parent.leaves.is_empty() {
                parent.push(termtree::Tree::new(LazyNodeText(None, label)).with_glyphs(SPACER));
            }
            parent.push(child);
        }
    };
    for node in tree.walk() {
        close_to(&mut open, node.depth());
        open.push(
            termtree::Tree::new(LazyNodeText(Some(node), label))
                .with_multiline(true)
                .with_glyphs(BRANCHES),
        );
    }
    close_to(&mut open, 1);
    let written = open.iter().try_for_each(|root| write!(out, "{root}"));
    // Dropping a `termtree::Tree` whole would recurse as deep as the tree is.
    while let Some(mut subtree) = open.pop() {
        open.append(&mut subtree.leaves);
    }
    Ok(written?)
}

/// The names of a node's frames: its own, and then those of the chain of frames that was collapsed
/// into it. The root starts with "All".
pub fn frame_names<'a>(node: ProfNode<'a>) -> impl Iterator<Item = &'a str> {
    (node.depth() == 0)
        .then_some("All")
        .into_iter()
        .chain(node.steps().map(|step| step.name()))
}

/// A node's `WEIGHT (SHARE%, #HITS)` as text, and its share of `root` in percent.
pub fn node_figures(profile: &Profile, node: ProfNode<'_>, root: ProfNode<'_>) -> (String, f64) {
    let (weight, hits) = (node.weight(), node.hits());
    sum_figures(profile, WeightSum { weight, hits }, root)
}

/// The figures of one or more nodes. The weight is left out where it would only repeat the hits.
fn sum_figures(profile: &Profile, sum: WeightSum, root: ProfNode<'_>) -> (String, f64) {
    let unit = profile.unit();
    let weight_is_hits = *unit == Unit::SAMPLES || profile.weight().counts_allocations();
    let share = if root.weight() == 0 {
        percent(sum.hits, root.hits())
    } else {
        percent(sum.weight, root.weight())
    };
    let shows_weight = !weight_is_hits && (root.weight() > 0 || unit.measure == UnitKind::Bytes);
    let weight = if !shows_weight {
        String::new()
    } else if *unit == Unit::NANOSECONDS && has_osv_layout(profile) {
        // `trace.py` has `m` for minutes.
        decimal_duration(sum.weight).replace(" min", " m") + " "
    } else {
        quantity(sum.weight, unit) + " "
    };
    (format!("{weight}({share:.2}%, #{})", sum.hits), share)
}

/// Gives the styled text that goes before a node's labels, and the node's share in percent.
pub type NodeFigures<'a> = &'a dyn Fn(ProfNode<'_>, Paint) -> (String, f64);

/// How much of a tree its text shows.
pub struct TreeStyle {
    pub labels: TreeLabels,
    /// Whether small nodes are folded, so that the tree fits a few screens.
    pub folds: bool,
}

impl TreeStyle {
    pub fn draw<'a>(
        &'a self,
        out: &mut dyn Write,
        tree: &'a Tree<'a>,
        figures: NodeFigures<'a>,
        paint: Paint,
    ) -> Result<()> {
        let labels = &self.labels;
        if self.folds {
            return OutlineDrawing {
                tree,
                labels,
                figures,
                paint,
            }
            .write(out);
        }
        draw(out, tree, &|node| {
            let (figures, share) = figures(node, paint);
            format!("{figures} {}", labels.painted(node, paint, share))
        })
    }
}

/// A group of a profile with its tree, which is `None` if all of it was pruned.
pub type GroupTree<'p> = (&'p ProfileGroup, Option<Tree<'p>>);

pub fn write_text(
    out: &mut dyn Write,
    trees: &[GroupTree<'_>],
    style: &TreeStyle,
    paint: Paint,
) -> Result<()> {
    for (group, tree) in trees {
        if !group.title.is_empty() {
            write_group_title(out, escape_controls(&group.title), paint)?;
            writeln!(out)?;
        }
        let Some(tree) = tree else { continue };
        let figures = |node: ProfNode<'_>, paint: Paint| {
            let (figures, share) = node_figures(tree.profile(), node, tree.root());
            (paint.heat(share, figures), share)
        };
        style.draw(out, tree, &figures, paint)?;
    }
    Ok(())
}

/// A node of a tree that is listed flat, with the numbers that link it to its parent.
#[derive(Clone, Copy)]
pub(super) struct NumberedNode<'t> {
    pub id: usize,
    pub parent: Option<usize>,
    pub node: ProfNode<'t>,
}

/// Numbers the nodes of `tree`, starting from `first_id`. A parent comes before its children.
pub(super) fn numbered_nodes<'t>(
    tree: &'t Tree<'t>,
    first_id: usize,
) -> impl Iterator<Item = NumberedNode<'t>> {
    let mut ancestors = Vec::new();
    (first_id..).zip(tree.walk()).map(move |(id, node)| {
        ancestors.truncate(node.depth());
        let parent = ancestors.last().copied();
        ancestors.push(id);
        NumberedNode { id, parent, node }
    })
}

/// The nodes of every group's tree, numbered in one sequence so that their ids are unique.
fn node_rows<'t>(
    trees: &'t [GroupTree<'t>],
) -> impl Iterator<Item = (NumberedNode<'t>, &'t ProfileGroup)> {
    let trees = trees
        .iter()
        .filter_map(|(group, tree)| Some((*group, tree.as_ref()?)));
    let first_ids = trees.clone().scan(0, |next, (_, tree)| {
        Some(std::mem::replace(next, *next + tree.walk().count()))
    });
    trees.zip(first_ids).flat_map(|((group, tree), first_id)| {
        numbered_nodes(tree, first_id).map(move |node| (node, group))
    })
}

fn node_columns(columns: &mut Columns<(NumberedNode<'_>, &ProfileGroup)>, unit: &Unit) {
    columns.both("id", |(row, _)| row.id);
    columns.both("parent", |(row, _)| row.parent);
    columns.both("depth", |(row, _)| row.node.depth());
    columns.both("group", |(_, group)| known_text(&group.frame));
    columns.both("name", |(row, _)| row.node.name());
    columns.json("label", |(row, _)| row.node.label());
    columns.both("weight", |(row, _)| unit.amount(row.node.weight()));
    columns.both("hits", |(row, _)| row.node.hits());
}

/// Writes the nodes as a flat list. JSON parsers recurse on nesting, and a call tree can be deeper
/// than they allow.
pub fn write_json(out: &mut dyn Write, profile: &Profile, trees: &[GroupTree<'_>]) -> Result<()> {
    let unit = profile.unit();
    let nodes = Table::new(|columns| node_columns(columns, unit));
    JsonEnvelope::open(out)?
        .weight_and_unit(profile)?
        .field("total", unit.amount(profile.total()))?
        .field("hits", profile.hits())?
        .table("nodes", &nodes, node_rows(trees))?
        .finish(profile.warnings())
}

pub fn write_csv(out: &mut dyn Write, profile: &Profile, trees: &[GroupTree<'_>]) -> Result<()> {
    Table::new(|columns| node_columns(columns, profile.unit())).write_csv(out, node_rows(trees))
}
