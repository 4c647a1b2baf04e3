//! Builds a whole tree on any number of threads.
//!
//! Siblings own separate ranges of the samples, so each can grow by itself. A thread keeps the
//! largest child of a node, and hands any other large one over as a *subtree*. At the end each
//! subtree is grafted onto the node that it grew from. What is handed over depends only on the
//! numbers of samples, so the tree is the same with any number of threads.

use std::sync::{Mutex, PoisonError};

use rayon::Scope;

use super::grow::{PendingNode, SampleCursor, TreeBuilder, TreeNode, TreeSource};
use crate::model::Map;

/// With fewer samples than this, handing a node over costs more than it saves.
const MIN_SUBTREE_SAMPLES: usize = 256;
/// Each subtree needs a table of all the keys, so there are at most this many.
const MAX_SUBTREES: usize = 256;

/// The nodes that one thread has made from one root, which is the first.
#[derive(Default)]
pub struct Subtree {
    pub nodes: Vec<TreeNode>,
    pub steps: Vec<u32>,
    /// The indexes of the nodes that are the roots of further subtrees.
    handed_over: Vec<usize>,
}

/// What the threads share.
struct SharedWork<'a> {
    source: TreeSource<'a>,
    min_subtree_samples: usize,
    /// The subtrees that were handed over and are complete, by the [`identity`] of their roots.
    done: Mutex<Map<(u32, u32), Subtree>>,
}

/// A key that no other node of the tree has, since the nodes of one depth share no sample.
fn identity(node: &TreeNode) -> (u32, u32) {
    (node.depth, node.samples.start)
}

/// Builds the tree of `items`, and reorders them so that each node has a range.
pub fn build(source: TreeSource<'_>, items: &mut [SampleCursor]) -> Subtree {
    let work = SharedWork {
        source,
        min_subtree_samples: MIN_SUBTREE_SAMPLES.max(items.len().div_ceil(MAX_SUBTREES)),
        done: Mutex::default(),
    };
    let root = TreeNode::root(items);
    let mut tree =
        rayon::in_place_scope(|scope| work.grow(scope, root, PendingNode::default(), items));
    let mut done = (work.done.into_inner()).unwrap_or_else(PoisonError::into_inner);
    while let Some(index) = tree.handed_over.pop() {
        if let Some(subtree) = done.remove(&identity(&tree.nodes[index])) {
            tree.graft(index, subtree);
        }
    }
    tree
}

impl SharedWork<'_> {
    /// Expands `root`, whose samples are `items`, and all below it that is not handed over.
    fn grow<'s>(
        &'s self,
        scope: &Scope<'s>,
        root: TreeNode,
        mut pending: PendingNode,
        items: &'s mut [SampleCursor],
    ) -> Subtree {
        let source = self.source;
        let mut builder = TreeBuilder::new(source.reader, root);
        let mut handed_over = Vec::new();
        pending.index = 0;
        // Depth first, so that a node's samples are still in the cache when its children are split.
        let mut waiting = vec![(pending, items)];
        while let Some((parent, mut items)) = waiting.pop() {
            builder.expand(source, parent, items);
            let (nodes, children) = (&builder.nodes, &mut builder.pending);
            children.retain(|child| {
                nodes[child.index].sum.weight >= source.options.min_expanded_weight
                    || !child
                        .key
                        .is_some_and(|key| source.reader.paths.is_frame(key))
            });
            let samples_of = |node: &PendingNode| nodes[node.index].samples.clone();
            children.sort_unstable_by_key(|child| samples_of(child).start);
            let largest = children.iter().max_by_key(|child| samples_of(child).len());
            let largest = largest.map(|child| child.index);
            let mut start = samples_of(&parent).start;
            for child in children.drain(..) {
                let samples = samples_of(&child);
                let own;
                (own, items) =
                    items[(samples.start - start) as usize..].split_at_mut(samples.len());
                start = samples.end;
                if own.len() < self.min_subtree_samples || Some(child.index) == largest {
                    waiting.push((child, own));
                    continue;
                }
                handed_over.push(child.index);
                let root = nodes[child.index].clone();
                scope.spawn(move |scope| {
                    let subtree = self.grow(scope, root, child, own);
                    let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
                    done.insert(identity(&subtree.nodes[0]), subtree);
                });
            }
        }
        Subtree {
            nodes: builder.nodes,
            steps: builder.steps,
            handed_over,
        }
    }
}

impl Subtree {
    /// Puts the root of `other` in place of the node at `index`, and appends the rest.
    fn graft(&mut self, index: usize, other: Self) {
        let node_shift = self.nodes.len() as u32 - 1;
        let step_shift = self.steps.len() as u32;
        let mut moved = other.nodes.into_iter().map(|node| TreeNode {
            steps: node.steps.start + step_shift..node.steps.end + step_shift,
            children: node.children.start + node_shift..node.children.end + node_shift,
            ..node
        });
        self.nodes[index] = moved.next().unwrap_or_default();
        self.nodes.extend(moved);
        self.steps.extend(other.steps);
        let handed_over = other.handed_over.iter();
        self.handed_over
            .extend(handed_over.map(|index| index + node_shift as usize));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Write;

    use crate::model::random::SeededRandom;
    use crate::profile::query::Query;
    use crate::profile::tree::{Collapse, Orientation, Tree, TreeOptions};

    #[test]
    fn a_tree_of_many_subtrees_has_the_weight_and_the_samples_of_every_path() {
        let mut random = SeededRandom(1);
        let mut folded = String::new();
        let mut expected: BTreeMap<String, u64> = BTreeMap::new();
        for leaf in 0..40_000 {
            // The `via` frames make chains to collapse, at the roots of subtrees too.
            let [a, b, c] = [2, 2, 3].map(|count| random.below(count));
            let stack = format!("a{a};via;b{b};via;c{c};leaf{leaf}");
            let weight = 1 + random.below(9);
            writeln!(folded, "{stack} {weight}").unwrap();
            for (end, _) in format!("{stack};").match_indices(';') {
                *expected.entry(stack[..end].to_owned()).or_default() += weight;
            }
        }
        let profile = Query::bytes("folded", folded.into_bytes()).run().unwrap();
        for collapse in [Collapse::Never, Collapse::Equal] {
            let options = TreeOptions {
                orientation: Orientation::CallersFirst,
                collapse,
                ..TreeOptions::default()
            };
            let tree = Tree::new(&profile, profile.nonzero_samples(), &options);
            let mut found = BTreeMap::new();
            let mut waiting = vec![(tree.root(), Vec::new())];
            while let Some((node, mut path)) = waiting.pop() {
                assert_eq!(profile.sum(node.samples()).weight, node.weight());
                for step in node.steps() {
                    path.push(step.name());
                    assert_eq!(found.insert(path.join(";"), node.weight()), None);
                }
                for child in node.children() {
                    assert!(child.index() > node.index());
                    waiting.push((child, path.clone()));
                }
            }
            assert!(found == expected, "{collapse:?}");
        }
    }
}
