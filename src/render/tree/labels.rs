//! The labels of a tree's frames, whole or shortened.

use std::borrow::Cow;

use crate::model::Map;
use crate::profile::{ProfNode, Tree};
use crate::render::abbreviations::Abbreviations;
use crate::render::text::Paint;

/// The most columns of a shortened label, which leaves room for the branches and the figures.
const MAX_LABEL_WIDTH: usize = 90;

/// The default gives every label whole.
#[derive(Default)]
pub struct TreeLabels(Option<Abbreviations>);

impl TreeLabels {
    /// Labels without template arguments and parameters, except where those are needed to tell two
    /// functions in `trees` apart.
    pub fn short<'t>(trees: impl IntoIterator<Item = &'t Tree<'t>>) -> Self {
        let mut labels = Map::default();
        for step in trees
            .into_iter()
            .flat_map(Tree::walk)
            .flat_map(|node| node.steps())
        {
            if let Some(row) = step.row() {
                labels.entry(row).or_insert_with(|| step.label());
            }
        }
        let mut labels = Vec::from_iter(labels);
        labels.sort_unstable();
        Self(Some(Abbreviations::of_all(labels, MAX_LABEL_WIDTH)))
    }

    /// The labels of a node's frames: its own, and then those of the chain of frames that was
    /// collapsed into it. The root starts with "All".
    pub fn of<'a>(&'a self, node: ProfNode<'a>) -> impl Iterator<Item = Cow<'a, str>> {
        let steps = node.steps().map(|step| match (&self.0, step.row()) {
            (Some(short), Some(row)) => short.get(row, step.label()).into(),
            _ => step.label().into(),
        });
        let root = (node.depth() == 0).then_some(Cow::Borrowed("All"));
        root.into_iter().chain(steps)
    }

    /// A node's labels, one on each line, styled by its `share` in percent.
    pub fn painted(&self, node: ProfNode<'_>, paint: Paint, share: f64) -> String {
        self.of(node)
            .map(|label| paint.name(share, &label))
            .collect::<Vec<_>>()
            .join("\n ")
    }
}
