//! Picks the sizes, the causes of waits and the stacks that are to be merged.

use std::cmp::Reverse;

use super::Past;
use super::merge::Merger;
use super::scores::{Score, Scores};
use crate::diagnostics::Result;
use crate::model::sums::{MERGED_CALLEES, SitePart, WaitCause};
use crate::model::{Map, SiteId};

/// Pooling fewer sites than this would save nothing, since a pool has several parts.
const MIN_POOLED_SITES: usize = 4;

/// How much of some kind of detail to merge.
#[derive(Clone, Copy)]
pub struct Reduction {
    /// A kind that has no more entries than this is left alone.
    pub least: u64,
    /// The share of the past's entries for which there is room.
    pub room: f64,
}

/// The first of `candidates`: those with half of their entries, or more if room is short.
pub fn first_part<T>(candidates: Vec<(T, Score)>, Reduction { least, room }: Reduction) -> Vec<T> {
    let all: u64 = candidates.iter().map(|(_, score)| score.entries).sum();
    let kept = (all as f64 * (room / 2.0).min(0.5)) as u64;
    let mut left = if all > least { all - kept } else { 0 };
    let chosen = candidates.into_iter().take_while(|(_, score)| {
        let is_wanted = left > 0;
        left = left.saturating_sub(score.entries);
        is_wanted
    });
    chosen.map(|(one, _)| one).collect()
}

fn smallest<T: Ord>(mut candidates: Vec<(T, Score)>, reduction: Reduction) -> Vec<T> {
    candidates.sort_unstable_by(|a, b| a.1.share.total_cmp(&b.1.share).then(a.0.cmp(&b.0)));
    first_part(candidates, reduction)
}

impl Past<'_> {
    /// Merges some threads, sizes or causes, of the first of those that has enough entries.
    /// Returns whether any has.
    pub(super) fn merge_details(&mut self, scores: &Scores, reduction: Reduction) -> Result<bool> {
        let mut merger = Merger::default();
        if self.choose_threads(scores, reduction, &mut merger) {
            self.sums.merges.threads = true;
        } else if let sites = smallest(self.poolable_sites(scores), reduction)
            && !sites.is_empty()
        {
            merger.pooled.extend(sites);
        } else {
            let with_causes = scores
                .spans
                .iter()
                .filter(|(key, _)| key.cause != WaitCause::default());
            let keys = smallest(
                with_causes.map(|(&key, &score)| (key, score)).collect(),
                reduction,
            );
            if keys.is_empty() {
                return Ok(false);
            }
            merger.without_cause.extend(keys);
            self.sums.merges.causes = true;
        }
        self.merge(merger, &scores.live);
        Ok(true)
    }

    /// The whole sites of those stacks that have many sizes, or that have a pool already.
    fn poolable_sites(&self, scores: &Scores) -> Vec<(SiteId, Score)> {
        let pool_of = |site: SiteId| self.catalog.sites.get(site).in_pool(SitePart::Count);
        let mut members = Map::<_, usize>::default();
        for &site in scores.sites.keys() {
            let is_whole = self.catalog.sites.get(site).part.is_whole();
            *members.entry(pool_of(site)).or_default() +=
                if is_whole { 1 } else { MIN_POOLED_SITES };
        }
        let is_poolable = |site: SiteId| {
            self.catalog.sites.get(site).part.is_whole()
                && members[&pool_of(site)] >= MIN_POOLED_SITES
        };
        let sites = scores.sites.iter().filter(|&(&site, _)| is_poolable(site));
        sites.map(|(&site, &score)| (site, score)).collect()
    }

    /// Merges the smallest stacks into their callers, so that at most the share `kept` of the
    /// tree's nodes stay. Returns false if there are none left.
    pub(super) fn merge_stacks(&mut self, scores: &Scores, kept: f64) -> Result<bool> {
        let marker = self.catalog.named_frame(MERGED_CALLEES);
        let used = (0..)
            .zip(&scores.nodes)
            .skip(1)
            .filter_map(|(node, share)| Some((node, (*share)?)));
        let mut nodes = Vec::from_iter(used.filter(|&(node, _)| self.tree.link(node).1 != marker));
        if nodes.is_empty() {
            return Ok(false);
        }
        // No node has a larger share than its caller, or a lower number, so callers come first.
        let count = (nodes.len() as f64 * kept.clamp(0.01, 0.8)) as usize;
        nodes.select_nth_unstable_by_key(count, |&(node, share): &(u32, f64)| {
            (Reverse(share.to_bits()), node)
        });
        nodes.truncate(count);
        let mut is_kept = vec![false; scores.nodes.len()];
        nodes
            .iter()
            .for_each(|&(node, _)| is_kept[node as usize] = true);
        let (mut merger, mut merged_into) = (Merger::default(), Map::default());
        for &stack in scores.stacks.keys() {
            let own = self.tree.node_of(&self.catalog, stack);
            let mut node = own;
            while node > 0 && !is_kept[node as usize] {
                node = self.tree.link(node).0;
            }
            if node == own || self.tree.link(own) == (node, marker) {
                continue;
            }
            if !merged_into.contains_key(&node) {
                let frames = Vec::from_iter([marker].into_iter().chain(self.tree.frames(node)));
                merged_into.insert(node, self.catalog.stack(&frames)?);
            }
            merger.stacks.insert(stack, merged_into[&node]);
        }
        self.sums.merges.stacks = true;
        self.merge(merger, &scores.live);
        Ok(true)
    }
}
