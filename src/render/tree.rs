//! Call trees: drawn in `trace.py`'s layout, or listed flat as JSON and CSV.

use std::fmt;
use std::io::Write;

use termtree::GlyphPalette;

use super::text::{Paint, clean, csv_field, percent, quantity};
use super::{kinds_of, object, streamed, write_json};
use crate::diagnostics::Result;
use crate::model::{Measure, Unit, Weight};
use crate::profile::{Group, ProfNode, Profile, Tree};

const BRANCHES: GlyphPalette = GlyphPalette {
    middle_item: " |",
    last_item: " \\",
    item_indent: "-- ",
    middle_skip: " |",
    last_skip: "  ",
    skip_indent: "   ",
};
const SPACER: GlyphPalette = GlyphPalette {
    item_indent: "   ",
    ..BRANCHES
};

/// A node's text, made only as it is printed. Without a node it is the blank line between siblings.
struct Label<'a>(Option<ProfNode<'a>>, &'a dyn Fn(ProfNode<'a>) -> String);

impl fmt::Display for Label<'_> {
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
    // The drawings from the root down to the latest node, each not yet attached to its parent.
    let mut open: Vec<termtree::Tree<Label<'a>>> = Vec::new();
    let close_to = |open: &mut Vec<termtree::Tree<Label<'a>>>, depth: usize| {
        while open.len() > depth.max(1) {
            let (Some(child), Some(parent)) = (open.pop(), open.last_mut()) else {
                break;
            };
            if !parent.leaves.is_empty() {
                parent.push(termtree::Tree::new(Label(None, label)).with_glyphs(SPACER));
            }
            parent.push(child);
        }
    };
    for node in tree.walk() {
        close_to(&mut open, node.depth());
        open.push(
            termtree::Tree::new(Label(Some(node), label))
                .with_multiline(true)
                .with_glyphs(BRANCHES),
        );
    }
    close_to(&mut open, 1);
    let written = open.iter().try_for_each(|root| write!(out, "{root}"));
    // Dropping a drawing whole would recurse as deep as the tree.
    while let Some(mut drawing) = open.pop() {
        open.append(&mut drawing.leaves);
    }
    Ok(written?)
}

/// A node's names: its own and then those that collapsed into it.
pub fn names<'a>(node: ProfNode<'a>) -> impl Iterator<Item = &'a str> {
    (node.depth() == 0)
        .then_some("All")
        .into_iter()
        .chain(node.steps().map(|step| step.name()))
}

/// The same, as people read them.
pub fn labels<'a>(node: ProfNode<'a>) -> impl Iterator<Item = &'a str> {
    (node.depth() == 0)
        .then_some("All")
        .into_iter()
        .chain(node.steps().map(|step| step.label()))
}

/// A node's labels, one on each line, coloured by its `share`.
pub fn chain(node: ProfNode<'_>, paint: Paint, share: f64) -> String {
    labels(node)
        .map(|label| paint.name(share, label))
        .collect::<Vec<_>>()
        .join("\n ")
}

/// `WEIGHT (SHARE%, #HITS` for a node, with the bracket left open, and the share as a number.
pub fn figures(profile: &Profile, node: ProfNode<'_>, root: ProfNode<'_>) -> (String, f64) {
    let is_hits = *profile.unit() == Unit::SAMPLES
        || matches!(profile.weight(), Weight::Allocations | Weight::Temporary);
    let share = if root.weight() == 0 {
        percent(node.hits(), root.hits())
    } else {
        percent(node.weight(), root.weight())
    };
    let shows_weight = !is_hits && (root.weight() > 0 || profile.unit().measure == Measure::Bytes);
    let weight = if shows_weight {
        quantity(node.weight(), profile.unit()) + " "
    } else {
        String::new()
    };
    (format!("{weight}({share:.2}%, #{}", node.hits()), share)
}

/// A group with its tree, unless the whole of that was pruned.
pub type GroupTree<'p> = (&'p Group, Option<Tree<'p>>);

pub fn write_text(out: &mut dyn Write, trees: &[GroupTree<'_>], paint: Paint) -> Result<()> {
    for (group, tree) in trees {
        if !group.title.is_empty() {
            writeln!(
                out,
                "\n{}\n",
                paint.bold(format_args!("=== {} ===", clean(&group.title)))
            )?;
        }
        let Some(tree) = tree else { continue };
        draw(out, tree, &|node| {
            let (figures, share) = figures(tree.profile(), node, tree.root());
            format!(
                "{} {}",
                paint.heat(share, figures + ")"),
                chain(node, paint, share)
            )
        })?;
    }
    Ok(())
}

/// Every node with its number and its parent's, counting from `first`. A parent comes before its children.
pub fn numbered<'t>(
    tree: &'t Tree<'t>,
    first: usize,
) -> impl Iterator<Item = (usize, Option<usize>, ProfNode<'t>)> {
    let mut path = Vec::new();
    (first..).zip(tree.walk()).map(move |(id, node)| {
        path.truncate(node.depth());
        let parent = path.last().copied();
        path.push(id);
        (id, parent, node)
    })
}

fn all_numbered<'t>(
    trees: &'t [GroupTree<'t>],
) -> impl Iterator<Item = (&'t Group, (usize, Option<usize>, ProfNode<'t>))> {
    let trees = trees
        .iter()
        .filter_map(|(group, tree)| Some((*group, tree.as_ref()?)));
    let firsts = trees.clone().scan(0, |next, (_, tree)| {
        Some(std::mem::replace(next, *next + tree.walk().count()))
    });
    trees
        .zip(firsts)
        .flat_map(|((group, tree), first)| numbered(tree, first).map(move |node| (group, node)))
}

/// Nodes are a flat list, because readers of JSON recurse on nesting.
pub fn write_json_nodes(
    out: &mut dyn Write,
    profile: &Profile,
    trees: &[GroupTree<'_>],
) -> Result<()> {
    let unit = profile.unit();
    let nodes = all_numbered(trees).map(|(group, (id, parent, node))| {
        let group = Some(&group.frame).filter(|frame| !frame.is_empty());
        object! {
            id: id,
            parent: parent,
            depth: node.depth(),
            group: group,
            name: node.name(),
            label: node.label(),
            weight: unit.amount(node.weight()),
            hits: node.hits(),
        }
    });
    let report = object! {
        weight: profile.weight().to_string(),
        unit: unit.name(),
        total: unit.amount(profile.total()),
        hits: profile.hits(),
        nodes: streamed(nodes),
        warnings: profile.warnings(),
        warning_kinds: kinds_of(profile.warnings()),
    };
    write_json(out, &report)
}

pub fn write_csv(out: &mut dyn Write, profile: &Profile, trees: &[GroupTree<'_>]) -> Result<()> {
    writeln!(out, "id,parent,depth,group,name,weight,hits")?;
    for (group, (id, parent, node)) in all_numbered(trees) {
        let parent = parent.map(|id| id.to_string()).unwrap_or_default();
        let weight = profile.unit().amount(node.weight());
        let group = csv_field(&group.frame);
        let name = csv_field(node.name());
        writeln!(
            out,
            "{id},{parent},{},{group},{name},{weight},{}",
            node.depth(),
            node.hits()
        )?;
    }
    Ok(())
}
