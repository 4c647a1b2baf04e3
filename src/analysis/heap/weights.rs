//! Runs the heap analysis, and puts one of the heap's weights on its rows.

use std::sync::Arc;

use super::packed_rows::HeapRows;
use super::reachability::RowLinks;
use super::usage::{HeapFacts, HeapRow, HeapUsage};
use super::{HeapAggregator, HeapResult};
use crate::analysis::{Bins, Driver, RunReport, WeightedRows};
use crate::diagnostics::{AnalysisNotice, EmptyReason, MissingData, Result, Warning};
use crate::model::{AllocationLayer, AllocatorModel, Catalog, Unit, Weight};

/// The options of a view that only the heap analysis reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HeapOptions {
    /// Count allocations by default, whatever the input's own weight is.
    pub counts_heap_by_default: bool,
    /// Count allocations by default if the input is mainly a log of them, and the filter picks no
    /// event.
    pub prefers_heap: bool,
    /// Take OSv's allocations from the allocators below `malloc`, as `trace.py` does.
    pub from_allocators: bool,
    /// The allocator whose size classes stand in for usable sizes that were not recorded.
    pub model: Option<AllocatorModel>,
    /// Follow the live bytes through time, in these bins.
    pub binning: Option<Binning>,
    /// Leave the blocks from before the time slice out of `live` and `peak`.
    pub born_in_slice: bool,
    /// Give the blocks of each lifetime rows of their own. It cannot be combined with bins.
    pub by_lifetime: bool,
    pub sizes: SizeDetail,
}

/// Which sizes of blocks have rows of their own. One stack can have millions of sizes, so a view
/// asks only for those that it shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SizeDetail {
    #[default]
    Summed,
    /// Those that round up to different powers of two.
    PowersOfTwo,
    /// Each site has its own rows.
    Exact,
}

impl HeapOptions {
    pub(super) fn keeps_history(&self) -> bool {
        matches!(
            self.binning,
            Some(Binning::History(_) | Binning::RoundHistory)
        )
    }
}

/// How to divide a heap's time into bins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binning {
    /// A row for each site in each of at most this many bins.
    AtMost(u64),
    /// One row for each site, and a [history](super::history) in at most this many bins.
    History(u64),
    /// One row for each site, and a history in bins of a round width, as fine as the size of the
    /// input allows.
    RoundHistory,
}

/// One input's heap, with a row for the sites that its [`SizeDetail`] does not tell apart. Under
/// the weight `retained`, those are followed by a row for each holder of each.
#[derive(Debug, Clone)]
pub struct HeapWeights {
    /// The rows under the weight that was asked for.
    pub weighted: WeightedRows,
    /// For each of those rows, its figures under every weight of the heap.
    pub heap_rows: Arc<HeapRows>,
    /// The figures of the sites, as they are under every other weight.
    site_rows: Arc<HeapRows>,
    pub links: Arc<RowLinks>,
    pub facts: HeapFacts,
    /// The layer that logged the allocations, which decides how many frames are stripped from their
    /// stacks.
    pub layer: AllocationLayer,
    /// The model that was asked for. `facts` has it only if it was needed.
    asked_model: Option<AllocatorModel>,
}

/// Matches the frees of an input with its allocations. `is_default` says that the user did not
/// choose `weight`, so that another may replace it for a snapshot that cannot give it.
pub fn aggregate_heap(
    mut driver: Driver<'_>,
    mut weight: Weight,
    is_default: bool,
    options: HeapOptions,
) -> Result<(HeapWeights, &Catalog, RunReport)> {
    let bins = options
        .binning
        .map(|binning| bins_for(binning, &mut driver));
    let bins = bins.transpose()?;
    let layer = match options.from_allocators {
        true => AllocationLayer::Allocator,
        false => AllocationLayer::Caller,
    };
    let mut aggregator = HeapAggregator::new(options, bins);
    let (catalog, mut selector) = driver.run(&mut aggregator)?;
    let HeapResult {
        rows,
        heap_rows,
        links,
        facts,
        warnings,
    } = aggregator.finish(catalog, &mut selector, &weight);
    if (is_default || bins.is_some()) && weight == Weight::Requested && !facts.has_totals {
        weight = if facts.has_peaks {
            Weight::Peak
        } else {
            Weight::Live
        };
    }
    let mut heap = HeapWeights {
        weighted: WeightedRows {
            sampled: rows.iter().any(|row| catalog[row.kind].sampled),
            rows,
            warnings,
            ..WeightedRows::empty(weight.clone(), Unit::BYTES)
        },
        heap_rows: Arc::default(),
        site_rows: Arc::new(heap_rows),
        links: Arc::new(links),
        facts,
        layer,
        asked_model: options.model,
    };
    heap.set_weight(weight);
    Ok((heap, catalog, RunReport::new(catalog, &selector)))
}

/// Chooses the bins. That takes a preview of the input, since they depend on its length.
fn bins_for(binning: Binning, driver: &mut Driver<'_>) -> Result<Bins> {
    /// Each site may have a cohort in each bin, and each cohort takes time and memory.
    const MAX_COHORTS: u64 = 500_000;
    let preview = driver.preview()?;
    Ok(match binning {
        Binning::AtMost(count) | Binning::History(count) => Bins::at_most(count, preview.extent),
        Binning::RoundHistory => {
            let max_bins = match preview.events <= MAX_COHORTS {
                true => u64::MAX,
                false => MAX_COHORTS / preview.sites.max(1) as u64,
            };
            Bins::round_to(max_bins.clamp(100, 2000), preview.extent)
        }
    })
}

impl HeapWeights {
    /// A copy of this heap whose rows count `weight`.
    pub fn with_weight(&self, weight: &Weight) -> Self {
        let old_note = self.note_on_sizes();
        let mut heap = self.clone();
        heap.weighted
            .warnings
            .retain(|warning| Some(warning) != old_note.as_ref());
        heap.set_weight(weight.clone());
        heap
    }

    fn set_weight(&mut self, weight: Weight) {
        self.weighted.rows.truncate(self.site_rows.len());
        self.heap_rows = self.site_rows.clone();
        if weight == Weight::Retained {
            self.add_holder_rows();
        }
        for (index, row) in self.weighted.rows.iter_mut().enumerate() {
            row.weight = (self.heap_rows).with(index, |site| site.usage.sum_for(&weight).weight);
        }
        self.weighted.unit = weight.fixed_unit().unwrap_or(Unit::BYTES);
        self.weighted.weight = weight;
        self.weighted.warnings.extend(self.note_on_sizes());
    }

    /// Moves the reachable blocks of each site to rows of their own, one for each holder.
    fn add_holder_rows(&mut self) {
        let heap_rows = Arc::make_mut(&mut self.heap_rows);
        for held in &self.links.held {
            heap_rows.change(held.row as usize, |HeapRow { usage, .. }| {
                (usage.reachable_blocks, usage.reachable) = (0, 0);
            });
            let site = heap_rows.row(held.row as usize);
            let row = HeapRow {
                merged_sites: held.sites - 1,
                usage: HeapUsage {
                    reachable_blocks: site.blocks(held.count),
                    reachable: held.bytes,
                    ..HeapUsage::default()
                },
                growth: 0,
                in_history: None,
                holder: Some(held.holder),
                ..site
            };
            heap_rows.push(&row);
            self.weighted
                .rows
                .push(self.weighted.rows[held.row as usize]);
        }
    }

    /// What to tell the user if the weight of every row turns out to be zero.
    pub fn empty_reason(&self, catalog: &Catalog) -> EmptyReason {
        let recorder = catalog.conventions.recorder;
        match self.heap_rows.is_empty() {
            true => EmptyReason::Lacks(MissingData::Allocations, recorder),
            false => self.facts.empty_reason(&self.weighted.weight, recorder),
        }
    }

    /// Says where the usable sizes of blocks came from, if that is not what a reader would assume.
    fn note_on_sizes(&self) -> Option<Warning> {
        let facts = &self.facts;
        let notice = match (facts.model, self.asked_model) {
            _ if self.heap_rows.is_empty() => return None,
            (Some(model), _) => AnalysisNotice::ModelledSizes {
                allocator: model.name(),
            },
            (None, Some(_)) if facts.has_usable_sizes => AnalysisNotice::SizesAreKnown,
            (None, Some(_)) => AnalysisNotice::SnapshotHasNoSizes,
            _ if self.weighted.weight == Weight::Allocated && !facts.has_usable_sizes => {
                AnalysisNotice::OnlySizesAskedFor
            }
            _ => return None,
        };
        Some(notice.into())
    }
}
