//! The part of a call tree that is worth reading: its large nodes, and how much the small ones
//! weigh together.

use crate::analysis::WeightSum;
use crate::profile::{ProfNode, Profile, Tree};

/// The shares of the root's weight, in thousandths, under which nodes are folded. The later ones
/// are for trees that the first leaves too long.
const FOLDING_SHARES: [u64; 4] = [5, 10, 20, 50];

/// The weight under which a node is folded in every outline of a tree that weighs `total`. What is
/// below such a node need not be built.
pub(crate) fn least_shown_weight(total: u64) -> u64 {
    share_of(total, FOLDING_SHARES[0])
}

fn share_of(total: u64, thousandths: u64) -> u64 {
    (u128::from(total) * u128::from(thousandths)).div_ceil(1000) as u64
}

/// Whether the profile is of an OSv trace. Scripts read those trees as `trace.py` prints them.
pub(crate) fn has_osv_layout(profile: &Profile) -> bool {
    let mut threads = profile.tables.threads.iter();
    threads.any(|thread| thread.is_address)
}

/// Some nodes that were folded, each with all that is below it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remainder {
    pub nodes: u64,
    pub sum: WeightSum,
}

impl Remainder {
    fn add(&mut self, node: ProfNode<'_>) {
        self.nodes += 1;
        self.sum.weight += node.weight();
        self.sum.hits += node.hits();
    }
}

pub(crate) enum OutlineItem<'t> {
    /// A node and, in a dense outline, the nodes below it that have nearly all of its weight.
    Chain(Vec<ProfNode<'t>>),
    /// The small children of the row above, which together weigh enough to be shown.
    Folded(Remainder),
}

pub(crate) struct OutlineRow<'t> {
    pub depth: usize,
    /// Whether no sibling follows it.
    pub is_last: bool,
    pub item: OutlineItem<'t>,
}

pub(crate) struct Outline<'t> {
    /// Each row comes before its children.
    pub rows: Vec<OutlineRow<'t>>,
    /// All that was folded, whether or not it has a row.
    pub folded: Remainder,
    /// The share of the root's weight, in thousandths, under which nodes were folded.
    pub thousandths: u64,
    /// Whether it is meant to take as few lines as it can.
    pub is_dense: bool,
    /// Whether some function that is shown calls itself, which spreads its callees over many nodes.
    pub has_recursion: bool,
}

impl<'t> Outline<'t> {
    /// The outlines of `tree`, from the fullest to the briefest. Each is made when it is asked for.
    pub fn each(tree: &'t Tree<'t>) -> impl Iterator<Item = Self> {
        let dense = FOLDING_SHARES.map(|thousandths| (thousandths, true));
        std::iter::once((FOLDING_SHARES[0], false))
            .chain(dense)
            .map(|(thousandths, is_dense)| Self::new(tree, thousandths, is_dense))
    }

    fn new(tree: &'t Tree<'t>, thousandths: u64, is_dense: bool) -> Self {
        let floor = share_of(tree.root().weight(), thousandths);
        let mut rows = Vec::new();
        let mut folded = Remainder::default();
        let mut has_recursion = false;
        let mut waiting = vec![OutlineRow {
            depth: 0,
            is_last: true,
            item: OutlineItem::Chain(vec![tree.root()]),
        }];
        while let Some(mut row) = waiting.pop() {
            if let OutlineItem::Chain(chain) = &mut row.item {
                let head = chain[0];
                let mut small = Remainder::default();
                let large = loop {
                    let mut large = Vec::new();
                    let parent = chain[chain.len() - 1];
                    for child in parent.children() {
                        // A group, such as a size of blocks, was asked for and is always shown.
                        if child.weight() >= floor || child.facet().is_some() {
                            large.push(child);
                        } else {
                            small.add(child);
                            folded.add(child);
                        }
                    }
                    let calling = parent.steps().last().and_then(|step| step.row());
                    let is_called_again = |node: &ProfNode<'_>| {
                        node.steps().next().and_then(|step| step.row()) == calling
                    };
                    has_recursion |= calling.is_some() && large.iter().any(is_called_again);
                    match large[..] {
                        [only] if is_dense && continues(head, only, floor) => chain.push(only),
                        _ => break large,
                    }
                };
                let chains = large.into_iter().map(|node| OutlineItem::Chain(vec![node]));
                let is_worth_a_row = small.nodes > 0 && small.sum.weight >= floor;
                let children = chains.chain(is_worth_a_row.then_some(OutlineItem::Folded(small)));
                waiting.extend(children.rev().enumerate().map(|(index, item)| OutlineRow {
                    depth: row.depth + 1,
                    is_last: index == 0,
                    item,
                }));
            }
            rows.push(row);
        }
        Self {
            rows,
            folded,
            thousandths,
            is_dense,
            has_recursion,
        }
    }
}

/// Whether `node` can share a row with `head`, which is above it. The difference between them must
/// be too small to be shown, and that bounds the depth of an outline however deep the stacks are.
fn continues(head: ProfNode<'_>, node: ProfNode<'_>, floor: u64) -> bool {
    head.facet().is_none() && node.facet().is_none() && head.weight() - node.weight() < floor
}
