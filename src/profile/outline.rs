//! A profile cut down to what a page can carry: a call tree of bounded size, and for each stack its node in that.

use super::{Collapse, EntryId, Orientation, Profile, Shape, Sum};

/// With more frames than this in all its stacks, a profile's smallest branches are cut.
const FRAMES_KEPT_WHOLE: usize = 500_000;
/// A branch is small if it has less than this share of the weight.
pub const SMALL_SHARE: f64 = 0.00005;

pub struct Outline {
    /// Each node before its children, as its depth and its function. The root comes first.
    pub nodes: Vec<(u32, EntryId)>,
    /// By stack, the node at which it ends.
    pub ends: Vec<u32>,
    /// The weight of the stacks that lost frames. They keep their outer part and their innermost function.
    pub elided_weight: u64,
}

impl Outline {
    /// The function of the root, and of the node that stands for the frames that were cut.
    pub const ROOT: EntryId = EntryId(u32::MAX);
    pub const ELIDED: EntryId = EntryId(u32::MAX - 1);

    pub fn of(profile: &Profile) -> Self {
        let profile = &profile.summed_by_stack();
        let samples = profile.counted();
        let is_large = samples.iter().map(|&index| profile.stack_of(index).len()).sum::<usize>() > FRAMES_KEPT_WHOLE;
        let least = if is_large { (profile.total() as f64 * SMALL_SHARE) as u64 + 1 } else { 0 };
        let keep = &|sum: Sum, _, _| sum.weight >= least;
        let mut outline = Self { nodes: Vec::new(), ends: vec![0; profile.tables.stack_count()], elided_weight: 0 };
        let tree = profile.tree_of(
            samples,
            &Shape { orientation: Orientation::CallersFirst, collapse: Collapse::Equal, keep, ..Shape::default() },
        );
        outline.nodes.push((0, Self::ROOT));
        let mut rest = Vec::new();
        for node in tree.walk() {
            let steps = node.positions();
            let guide = node.samples().first().map_or(&[][..], |&index| profile.stack_of(index));
            outline
                .nodes
                .extend(steps.clone().map(|position| (position + 1, guide[guide.len() - 1 - position as usize])));
            rest.clear();
            rest.extend(node.own_samples().map(|index| {
                let stack = profile.stack_of(index);
                // How much of the stack lies below this node: nothing, one frame or more.
                ((stack.len() - steps.end as usize).min(2), stack.first().copied().unwrap_or_default(), index)
            }));
            rest.sort_unstable();
            outline.add_rest(profile, steps.end, &rest);
        }
        outline
    }

    /// Adds the samples that end at the latest node, whose depth is `depth`, or go on to branches that were cut.
    fn add_rest(&mut self, profile: &Profile, depth: u32, rest: &[(usize, EntryId, u32)]) {
        let own = self.nodes.len() as u32 - 1;
        let mut has_elision = false;
        for alike in rest.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (below, innermost, _) = alike[0];
            if below > 1 {
                if !std::mem::replace(&mut has_elision, true) {
                    self.nodes.push((depth + 1, Self::ELIDED));
                }
                self.elided_weight += alike.iter().map(|sample| profile.sample(sample.2).weight).sum::<u64>();
            }
            if below > 0 {
                self.nodes.push((depth + below as u32, innermost));
            }
            let node = if below == 0 { own } else { self.nodes.len() as u32 - 1 };
            alike.iter().for_each(|sample| self.ends[profile.sample(sample.2).stack.index()] = node);
        }
    }
}
