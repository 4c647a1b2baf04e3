//! Measures how much each stack, thread, site and kind of wait matters, and how much room it takes.
//!
//! A score is a sum of shares: of a step's samples, of its waiting, of its allocations and their
//! bytes, and of the bytes that are live at the end. Every step counts alike, however short, so
//! something that began only lately is not crowded out by the sums of weeks.

use super::Past;
use crate::input::formats::perf::sums::pools::live_blocks;
use crate::model::sums::{SpanKey, SummedStep};
use crate::model::{Catalog, Map, Set, SiteId, StackId, ThreadId};
use crate::record::keep::fold::blocks::level_bytes;

/// How many steps the live heap counts as.
const WEIGHT_OF_LIVE: f64 = 16.0;

/// So many nodes of the tree of stacks take about the memory and the time of one sum.
const NODES_PER_ENTRY: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Score {
    pub share: f64,
    /// How many entries of the past have it.
    pub entries: u64,
}

#[derive(Default)]
pub struct Scores {
    /// How many entries the past has, in its steps and in its tables.
    pub entries: u64,
    /// Those of them whose key is in another step too.
    pub repeated_in_steps: u64,
    /// Those of them that are the nodes and the frames of stacks.
    pub of_stacks: u64,
    pub stacks: Map<StackId, f64>,
    pub threads: Map<ThreadId, Score>,
    pub sites: Map<SiteId, Score>,
    pub spans: Map<SpanKey, Score>,
    /// Indexed by `SiteId`.
    pub live: Vec<u64>,
    /// For each node of the tree that is in use, the share of the stacks through it.
    pub nodes: Vec<Option<f64>>,
}

impl Score {
    pub fn add(&mut self, other: Self) {
        self.share += other.share;
        self.entries += other.entries;
    }

    fn of_entry(share: f64) -> Self {
        Self { share, entries: 1 }
    }
}

fn share(part: u64, whole: f64) -> f64 {
    part as f64 / whole.max(1.0)
}

impl Scores {
    pub fn of(past: &mut Past<'_>) -> Self {
        let (catalog, sums) = (&past.catalog, &past.sums);
        let mut scores = Self {
            live: live_blocks(sums, catalog.sites.len()),
            ..Self::default()
        };
        let mut samples = Map::<_, Score>::default();
        for step in &sums.steps {
            let mut periods = vec![0.0; catalog.kinds.len()];
            for (key, sum) in &step.samples {
                periods[key.kind.index()] += sum.period as f64;
            }
            for (key, sum) in &step.samples {
                let score = Score::of_entry(share(sum.period, periods[key.kind.index()]));
                samples.entry(*key).or_default().add(score);
            }
            let waiting = step
                .spans
                .iter()
                .map(|(_, sum)| sum.nanoseconds as f64)
                .sum();
            for (key, sum) in &step.spans {
                let score = Score::of_entry(share(sum.nanoseconds, waiting));
                scores.spans.entry(*key).or_default().add(score);
            }
            scores.add_blocks(catalog, step);
        }
        let in_steps: usize = sums.steps.iter().map(SummedStep::entries).sum();
        scores.repeated_in_steps =
            (in_steps - samples.len() - scores.spans.len() - scores.sites.len()) as u64;
        for span in &sums.whole_spans {
            let step =
                &sums.steps[crate::record::keep::fold::grid::index_of(&sums.steps, span.time.end)];
            let score =
                Score::of_entry(share(span.time.length(), step.time.length() as f64).min(1.0));
            scores.spans.entry(span.key).or_default().add(score);
        }
        let bytes =
            |site: SiteId| scores.live[site.index()].saturating_mul(level_bytes(catalog, site));
        let all_live = scores.sites.keys().map(|&site| bytes(site) as f64).sum();
        let of_live = Vec::from_iter(
            scores
                .sites
                .keys()
                .map(|&site| (site, WEIGHT_OF_LIVE * share(bytes(site), all_live))),
        );
        let interim = catalog.interim_scans.iter().flat_map(|one| &one.found);
        let found = sums
            .found
            .iter()
            .chain(interim)
            .map(|&(site, _)| (site, 0.0));
        for (site, share) in of_live.into_iter().chain(found) {
            scores
                .sites
                .entry(site)
                .or_default()
                .add(Score::of_entry(share));
        }

        let mut owners = Vec::from_iter(
            samples
                .iter()
                .map(|(key, score)| (key.stack, key.thread, *score)),
        );
        for (key, &score) in &scores.spans {
            let wakers = key.cause.waker.into_iter().chain(key.cause.holder);
            owners.extend(wakers.map(|waker| (waker.stack, waker.thread, score)));
            owners.push((key.start.stack, key.start.thread, score));
        }
        owners.extend(scores.sites.iter().map(|(&site, &score)| {
            (
                catalog.sites.get(site).stack,
                catalog.sites.get(site).thread,
                score,
            )
        }));
        // An open wait may turn out to be the longest of all.
        owners.extend(
            sums.open_events
                .iter()
                .map(|event| (event.stack, event.thread, Score::of_entry(1.0))),
        );
        let keys = owners.len();
        for (stack, thread, score) in owners {
            *scores.stacks.entry(stack).or_default() += score.share;
            scores.threads.entry(thread).or_default().add(score);
        }
        for stack in past.catalog.holder_stacks() {
            scores.stacks.entry(*stack).or_default();
        }
        let tables = scores.add_nodes(past) / NODES_PER_ENTRY;
        scores.of_stacks = tables as u64;
        let of_readings = past
            .counters
            .iter()
            .map(|one| 1 + one.threads.len())
            .sum::<usize>()
            + past.sizes.len();
        scores.repeated_in_steps += of_readings as u64;
        scores.entries = (in_steps
            + past.sums.whole_spans.len()
            + keys
            + tables
            + of_readings
            + past.other_entries()) as u64;
        scores
    }

    fn add_blocks(&mut self, catalog: &Catalog, step: &SummedStep) {
        let measures = Vec::from_iter(step.blocks.iter().map(|(site, sum)| {
            let (about, count) = (&catalog.sites.get(*site), sum.allocations());
            let scale = catalog.scale_of(about);
            [
                scale.blocks(count),
                scale.bytes(count, about.requested),
                scale.bytes(sum.to_peak.added, about.requested),
            ]
        }));
        let totals = [0, 1, 2].map(|at| measures.iter().map(|one| one[at] as f64).sum());
        for ((site, _), own) in step.blocks.iter().zip(measures) {
            let shares = own
                .into_iter()
                .zip(totals)
                .map(|(part, whole)| share(part, whole));
            self.sites
                .entry(*site)
                .or_default()
                .add(Score::of_entry(shares.sum()));
        }
    }

    /// Fills `nodes`, and returns how many nodes and frames are in use.
    fn add_nodes(&mut self, past: &mut Past<'_>) -> usize {
        let mut stacks = Vec::from_iter(self.stacks.iter().map(|(&stack, &share)| (stack, share)));
        stacks.sort_unstable_by_key(|&(stack, _)| stack);
        for (stack, share) in stacks {
            let node = past.tree.node_of(&past.catalog, stack);
            self.nodes.resize(past.tree.len(), None);
            *self.nodes[node as usize].get_or_insert(0.0) += share;
        }
        let mut frames = Set::default();
        let mut used = 0;
        for node in (1..self.nodes.len()).rev() {
            if let Some(share) = self.nodes[node] {
                let (caller, frame) = past.tree.link(node as u32);
                *self.nodes[caller as usize].get_or_insert(0.0) += share;
                frames.insert(frame);
                used += 1;
            }
        }
        used + frames.len()
    }
}

impl Past<'_> {
    /// The entries of its threads, their command lines, its scans and its accounts.
    fn other_entries(&self) -> usize {
        let catalog = &self.catalog;
        let interim = catalog.interim_scans.iter().map(|one| &one.scan);
        let scans = catalog.scan.iter().chain(interim);
        let of_scan: usize = scans
            .map(|scan| scan.holders.len() + scan.blocks.len())
            .sum();
        let of_accounts: usize = catalog.accounts.iter().map(|one| 4 + one.pins.len()).sum();
        let of_commands: u64 = self
            .attachments
            .iter()
            .map(super::threads::entries_of_command)
            .sum();
        catalog.threads.len() - self.merged_threads.len()
            + of_scan
            + of_accounts
            + of_commands as usize
    }
}
