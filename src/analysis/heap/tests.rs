//! Compares the heap analysis with a plain replay that keeps every block.

use super::weights::{HeapOptions, aggregate_heap};
use crate::analysis::testing::{Random, TestInput};
use crate::analysis::{Binning, Driver, EventFilter, HeapWeights};
use crate::model::{
    AllocationLayer, AllocationSite, EventKind, HeapCall, HeapLog, Meaning, SiteId, TimeBound,
    TimeRange, TimeSlice, Weight,
};

/// The size of the blocks of each site.
const SIZES: [u64; 4] = [8, 24, 100, 1000];

/// An allocation or a free. No address is used twice.
#[derive(Clone, Copy)]
struct LoggedCall {
    time: u64,
    site: usize,
    address: u64,
    is_free: bool,
}

/// The numbers of blocks of one site.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct BlockCounts {
    allocations: u64,
    temporary: u64,
    leaked: u64,
    live: u64,
    peak: u64,
}

/// Ten calls at each time from 0 to 39. In a log without addresses, a free is of its site's newest
/// block.
fn random_calls(random: &mut Random, has_addresses: bool) -> Vec<LoggedCall> {
    let mut live: [Vec<u64>; 4] = Default::default();
    let call = |index: u64| {
        let site = random.below(4) as usize;
        let blocks = &mut live[site];
        let is_free = !blocks.is_empty() && random.below(2) == 0;
        let address = match is_free {
            true if has_addresses => blocks.remove(random.below(blocks.len() as u64) as usize),
            true => blocks.pop().unwrap(),
            false => {
                blocks.push(0x1000 + index);
                0x1000 + index
            }
        };
        LoggedCall {
            time: index / 10,
            site,
            address,
            is_free,
        }
    };
    (0..400).map(call).collect()
}

/// What became of the blocks that were allocated in `slice`, and the time and the live bytes after
/// each call in it.
fn replay(calls: &[LoggedCall], slice: TimeRange) -> ([BlockCounts; 4], Vec<(u64, u64)>) {
    let mut sites = [BlockCounts::default(); 4];
    let (mut counted, mut levels) = (Vec::new(), Vec::new());
    let (mut newest, mut peak) = (0, 0);
    for call in calls {
        let site = &mut sites[call.site];
        if !call.is_free {
            newest = call.address;
            if slice.contains(call.time) {
                counted.push(call.address);
                site.allocations += 1;
                site.leaked += 1;
                site.live += 1;
            }
        } else if counted.contains(&call.address) {
            site.temporary += u64::from(call.address == newest);
            site.leaked -= 1;
            site.live -= u64::from(call.time < slice.end);
        }
        let bytes = sites
            .iter()
            .zip(SIZES)
            .map(|(site, size)| site.live * size)
            .sum();
        if bytes > peak {
            peak = bytes;
            sites.iter_mut().for_each(|site| site.peak = site.live);
        }
        if slice.contains(call.time) {
            levels.push((call.time, bytes));
        }
    }
    (sites, levels)
}

/// Calls with addresses go in as events. Those without go in runs, and so through the ledger.
fn input_of(calls: &[LoggedCall], has_addresses: bool) -> TestInput {
    let mut input = TestInput::new();
    for requested in SIZES {
        input.catalog.site(AllocationSite {
            requested,
            ..AllocationSite::default()
        });
    }
    let site = |call: &LoggedCall| SiteId(call.site as u32);
    if has_addresses {
        for call in calls {
            let meaning = match call.is_free {
                true => Meaning::Free(call.address),
                false => Meaning::Alloc {
                    site: site(call),
                    address: Some(call.address),
                    layer: AllocationLayer::Both,
                },
            };
            input.push(call.time, 1, meaning);
        }
        return input;
    }
    let [allocation, free] =
        ["malloc", "free"].map(|name| input.catalog.declare_kind(EventKind::new(name)));
    for run in calls.chunk_by(|a, b| a.time == b.time) {
        let log = HeapLog {
            allocation,
            free,
            time: run[0].time,
        };
        let run = run
            .iter()
            .map(|call| HeapCall::new(site(call), call.is_free));
        input.heap_calls.push((log, run.collect()));
    }
    input
}

fn analyze(input: &mut TestInput, slice: TimeRange, binning: Option<Binning>) -> HeapWeights {
    let slice = TimeSlice {
        since: Some(TimeBound::At(slice.start)),
        until: Some(TimeBound::At(slice.end)),
        period: None,
    };
    let filter = EventFilter {
        slice,
        ..EventFilter::default()
    };
    let options = HeapOptions {
        binning,
        ..HeapOptions::default()
    };
    let driver = Driver::new(input, &filter);
    aggregate_heap(driver, Weight::Leaked, false, options)
        .unwrap()
        .0
}

/// Adds up the rows of each site, and checks that their bytes agree with their blocks.
fn block_counts(heap: &HeapWeights) -> [BlockCounts; 4] {
    let mut sites = [BlockCounts::default(); 4];
    for row in heap.heap_rows.iter() {
        let usage = row.usage;
        let blocks = [
            usage.allocations,
            usage.leaked_blocks,
            usage.live_blocks,
            usage.peak_blocks,
        ];
        let bytes = [usage.requested, usage.leaked, usage.live, usage.peak];
        assert_eq!(bytes, blocks.map(|blocks| blocks * row.size));
        let site = &mut sites[SIZES.iter().position(|&size| size == row.size).unwrap()];
        site.allocations += usage.allocations;
        site.temporary += usage.temporary;
        site.leaked += usage.leaked_blocks;
        site.live += usage.live_blocks;
        site.peak += usage.peak_blocks;
    }
    sites
}

fn check_against_replay(has_addresses: bool) {
    for seed in 0..40 {
        let mut random = Random(seed);
        let calls = random_calls(&mut random, has_addresses);
        let mut input = input_of(&calls, has_addresses);
        let part = TimeRange {
            start: random.below(20),
            end: 20 + random.below(20),
        };
        for slice in [TimeRange { start: 0, end: 40 }, part] {
            let (expected, levels) = replay(&calls, slice);
            for binning in [None, Some(Binning::AtMost(5)), Some(Binning::History(5))] {
                let heap = analyze(&mut input, slice, binning);
                let case = format!("seed {seed}, {slice:?}, {binning:?}");
                assert_eq!(block_counts(&heap), expected, "{case}");
                assert!(heap.weighted.warnings.is_empty(), "{case}");
                let Some(bins) = heap.facts.bins else {
                    continue;
                };
                // A bin starts at the level at which the one before it ended.
                let mut timeline = vec![0; bins.count];
                let mut previous = 0;
                for &(time, bytes) in &levels {
                    let highest = &mut timeline[bins.index(time)];
                    *highest = bytes.max(previous).max(*highest);
                    previous = bytes;
                }
                assert_eq!(heap.facts.timeline, timeline, "{case}");
            }
        }
    }
}

#[test]
fn a_log_with_addresses_agrees_with_a_plain_replay() {
    check_against_replay(true);
}

#[test]
fn a_log_without_addresses_agrees_with_a_plain_replay() {
    check_against_replay(false);
}
