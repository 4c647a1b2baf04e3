//! Divides the stacks of one node of a lazy tree among its children.

use super::grow::{
    PathReader, PendingNode, SampleCursor, TreeBuilder, TreeNode, TreeSource, ending_weight,
};
use super::options::{Orientation, TreeOptions};
use crate::model::{Map, StackBundle, StackBundles};
use crate::profile::{EntryId, Profile};

/// How many bundles ahead of the one in hand a frame is prefetched.
const PREFETCH_DISTANCE: usize = 16;

/// A node as it comes from a split.
pub struct Branch {
    pub function: EntryId,
    pub total: u64,
    /// The weight of the stacks that end here.
    pub own: u64,
    pub has_children: bool,
    pub unsplit: UnsplitId,
}

/// The stacks of a node that has not been split, as an index into its [`Splitter`]'s list.
#[derive(Clone, Copy)]
pub struct UnsplitId(usize);

/// Splits the nodes of one tree. Each call must be given the profile that it was made from.
pub enum Splitter {
    /// Stacks share their callers, so from that end whole bundles of them move at once.
    CallersFirst(StackBundles, Vec<Vec<StackBundle>>),
    CalleesFirst(Box<SampleSplitter>),
}

/// Splits nodes one sample at a time.
pub struct SampleSplitter {
    reader: PathReader,
    items: Vec<SampleCursor>,
    builder: TreeBuilder,
    unsplit: Vec<PendingNode>,
}

fn callees_first() -> TreeOptions<'static> {
    TreeOptions {
        orientation: Orientation::CalleesFirst,
        ..TreeOptions::default()
    }
}

impl Splitter {
    pub const ROOT: UnsplitId = UnsplitId(0);

    pub fn new(profile: &Profile, orientation: Orientation) -> Self {
        if orientation == Orientation::CalleesFirst {
            let (reader, items) =
                PathReader::new(profile, &profile.nonzero_samples(), &callees_first());
            return Self::CalleesFirst(Box::new(SampleSplitter {
                builder: TreeBuilder::new(&reader, TreeNode::root(&items)),
                unsplit: vec![PendingNode::default()],
                reader,
                items,
            }));
        }
        let samples = profile
            .series
            .samples
            .iter()
            .filter(|sample| sample.is_nonzero());
        let weighted = samples.map(|sample| (sample.stack, sample.weight));
        let bundles = StackBundles::new(&profile.tables.stacks, weighted);
        let mut root = Vec::new();
        bundles.divide(bundles.all(), &mut root);
        Self::CallersFirst(bundles, vec![root])
    }

    /// The children of a node, in no particular order. A node must be split only once.
    pub fn split(&mut self, profile: &Profile, node: UnsplitId) -> Vec<Branch> {
        match self {
            Self::CallersFirst(bundles, unsplit) => split_bundles(profile, bundles, unsplit, node),
            Self::CalleesFirst(splitter) => splitter.split(profile, node),
        }
    }
}

fn split_bundles(
    profile: &Profile,
    bundles: &StackBundles,
    unsplit: &mut Vec<Vec<StackBundle>>,
    node: UnsplitId,
) -> Vec<Branch> {
    let stacks = &profile.tables.stacks;
    let members = std::mem::take(&mut unsplit[node.0]);
    let mut branches = Vec::new();
    let mut indexes = Map::default();
    for (at, &(mut bundle)) in members.iter().enumerate() {
        if let Some(later) = members.get(at + PREFETCH_DISTANCE) {
            later.prefetch(stacks);
        }
        let function = profile.tables.row(bundle.advance(stacks));
        let index = *indexes.entry(function).or_insert_with(|| {
            branches.push(Branch {
                function,
                total: 0,
                own: 0,
                has_children: false,
                unsplit: UnsplitId(unsplit.len()),
            });
            unsplit.push(Vec::new());
            branches.len() - 1
        });
        let branch = &mut branches[index];
        let unread = &mut unsplit[branch.unsplit.0];
        branch.total += bundle.weight;
        branch.own += bundles.divide(bundle, unread);
        branch.has_children = !unread.is_empty();
    }
    branches
}

impl SampleSplitter {
    fn split(&mut self, profile: &Profile, node: UnsplitId) -> Vec<Branch> {
        let source = TreeSource {
            tables: &profile.tables,
            options: &callees_first(),
            reader: &self.reader,
        };
        let range_of = |node: &TreeNode| node.samples.start as usize..node.samples.end as usize;
        let parent = self.unsplit[node.0];
        let items = &mut self.items[range_of(&self.builder.nodes[parent.index])];
        self.builder.expand(source, parent, items);
        let branch = |child: PendingNode| {
            let node = &self.builder.nodes[child.index];
            let (own, has_children) = ending_weight(&self.items[range_of(node)]);
            self.unsplit.push(child);
            Branch {
                // This tree has no facets, so every key is a row.
                function: EntryId(child.key.unwrap_or_default()),
                total: node.sum.weight,
                own,
                has_children,
                unsplit: UnsplitId(self.unsplit.len() - 1),
            }
        };
        self.builder.pending.drain(..).map(branch).collect()
    }
}
