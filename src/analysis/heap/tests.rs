//! Compares the heap analysis with a plain replay that keeps every block.

use std::collections::BTreeMap;

use super::HeapAggregator;
use super::weights::{HeapOptions, aggregate_heap};
use crate::analysis::testing::{Random, TestInput};
use crate::analysis::{Binning, Driver, EventFilter, HeapUsage, HeapWeights, SizeDetail};
use crate::model::{
    AllocationLayer, AllocationSite, EventKind, HeapCall, HeapLog, Lifetime, Meaning, SamplingRate,
    SiteId, StackId, Thread, TimeBound, TimeRange, TimeSlice, Weight,
};

/// The size of the blocks of each site.
const SIZES: [u64; 4] = [8, 24, 100, 1000];

const WHOLE: TimeRange = TimeRange { start: 0, end: 40 };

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
/// each call up to its end. Unless `born_in_slice`, earlier blocks are live too.
fn replay(
    calls: &[LoggedCall],
    slice: TimeRange,
    born_in_slice: bool,
) -> ([BlockCounts; 4], Vec<(u64, u64)>) {
    let mut sites = [BlockCounts::default(); 4];
    let (mut born_at, mut levels) = (BTreeMap::new(), Vec::new());
    let (mut newest, mut peak) = (0, 0);
    for call in calls {
        let site = &mut sites[call.site];
        let born = *born_at.entry(call.address).or_insert(call.time);
        let is_new = u64::from(slice.contains(born));
        let is_live = u64::from(call.time < slice.end && (born >= slice.start || !born_in_slice));
        if call.is_free {
            site.temporary += is_new * u64::from(call.address == newest);
            site.leaked -= is_new;
            site.live -= is_live;
        } else {
            newest = call.address;
            site.allocations += is_new;
            site.leaked += is_new;
            site.live += is_live;
        }
        let bytes = sites
            .iter()
            .zip(SIZES)
            .map(|(site, size)| site.live * size)
            .sum();
        if bytes > peak || call.time < slice.start {
            peak = bytes;
            sites.iter_mut().for_each(|site| site.peak = site.live);
        }
        if call.time < slice.end {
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

fn analyze(input: &mut TestInput, slice: TimeRange, options: HeapOptions) -> HeapWeights {
    let slice = TimeSlice {
        since: Some(TimeBound::At(slice.start)),
        until: Some(TimeBound::At(slice.end)),
        period: None,
    };
    let filter = EventFilter {
        slice,
        ..EventFilter::default()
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
        for (slice, born_in_slice) in [(WHOLE, false), (part, false), (part, true)] {
            let (expected, levels) = replay(&calls, slice, born_in_slice);
            let binnings = [None, Some(Binning::AtMost(5)), Some(Binning::History(5))];
            let splits = binnings.map(|binning| (binning, false));
            for (binning, by_lifetime) in splits.into_iter().chain([(None, true)]) {
                let options = HeapOptions {
                    binning,
                    born_in_slice,
                    by_lifetime,
                    sizes: SizeDetail::Exact,
                    ..HeapOptions::default()
                };
                let heap = analyze(&mut input, slice, options);
                let case = format!("seed {seed}, {slice:?}, {options:?}");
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
                    if slice.contains(time) {
                        *highest = bytes.max(previous).max(*highest);
                    }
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

/// A log of two stacks with 40 sizes each, in a process that ends half way and starts again. The
/// heap grows and shrinks by turns, so that sites lose all their blocks and then get more.
fn input_of_many_sizes(random: &mut Random, has_addresses: bool) -> TestInput {
    let mut input = TestInput::new();
    let thread = input.catalog.thread(Thread {
        pid: Some(1),
        ..Thread::default()
    });
    let site = |number: u64| AllocationSite {
        stack: StackId((number % 2) as u32),
        thread,
        requested: number / 2,
        allocated: Some((number / 2).next_multiple_of(4)),
        copied: number % 3,
        ..AllocationSite::default()
    };
    let sites = Vec::from_iter((0..80).map(|number| input.catalog.site(site(number))));
    let mut live = Vec::new();
    for index in 0..1200 {
        let frees_in_ten = [4, 7][index as usize / 150 % 2];
        let meaning = if index == 650 && !has_addresses {
            live.clear();
            Meaning::ProcessEnd
        } else if !live.is_empty() && random.below(10) < frees_in_ten {
            match live.swap_remove(random.below(live.len() as u64) as usize) {
                (_, Some(address)) => Meaning::Free(address),
                (site, None) => Meaning::FreeFromSite(site, Lifetime::reaching(index as usize % 2)),
            }
        } else {
            let site = sites[random.below(80) as usize];
            let address = has_addresses.then_some(0x1000 + index);
            live.push((site, address));
            let layer = AllocationLayer::Both;
            Meaning::Alloc {
                site,
                address,
                layer,
            }
        };
        input.push(index / 30, thread.0.into(), meaning);
    }
    input
}

/// Gives the same number for the sizes that a view adds up.
type SizeClass = fn(u64) -> u64;

/// All that a report can show of `heap`, added up by stack, bin and `class` of size, and by whether
/// the rows have the weight.
fn visible_sums(heap: &HeapWeights, class: SizeClass) -> BTreeMap<String, String> {
    let group = |index: usize| {
        let stack = heap.weighted.rows[index].stack;
        format!("{stack:?} {}", class(heap.heap_rows.row(index).size))
    };
    let mut usages = BTreeMap::<_, HeapUsage>::new();
    let mut numbers = BTreeMap::<_, i64>::new();
    let mut add = |key, usage: &HeapUsage| {
        let sum = usages.entry(key).or_default();
        *sum = sum.plus(usage);
    };
    let has_row_for_site = heap.facts.bins.is_none() || heap.facts.history.rows > 0;
    let mut order = Vec::new();
    for (index, (row, figures)) in heap
        .weighted
        .rows
        .iter()
        .zip(heap.heap_rows.iter())
        .enumerate()
    {
        let has_weight = figures.usage.has_any(&Weight::Leaked);
        let key = format!("{} {} {has_weight}", group(index), row.time);
        add(key.clone(), &figures.usage);
        if has_row_for_site {
            *numbers.entry(format!("sites {key}")).or_default() +=
                1 + i64::from(figures.merged_sites);
            order.extend((!order.contains(&key)).then_some(key));
        } else {
            *numbers.entry(format!("growth {key}")).or_default() += figures.growth;
        }
    }
    let history = &heap.facts.history;
    for cohort in &history.cohorts {
        let key = format!("cohort {} {}", group(cohort.row as usize), cohort.bin);
        add(key, &cohort.usage());
    }
    for change in history.changes().filter(|change| change.bytes != 0) {
        let key = format!("change {} {}", group(change.row as usize), change.bin);
        *numbers.entry(key).or_default() += change.bytes;
    }
    let usages = usages
        .into_iter()
        .map(|(key, sum)| (key, format!("{sum:?}")));
    let numbers = numbers.into_iter().map(|(key, sum)| (key, sum.to_string()));
    let whole = format!("{order:?} {:?}", heap.facts.timeline);
    usages
        .chain(numbers)
        .chain([(String::new(), whole)])
        .collect()
}

#[test]
fn retired_and_merged_sizes_add_up_to_those_that_are_kept_apart() {
    let details: [(_, SizeClass); 2] = [
        (SizeDetail::Summed, |_| 0),
        (SizeDetail::PowersOfTwo, u64::next_power_of_two),
    ];
    for seed in 0..20 {
        let mut random = Random(seed);
        let mut input = input_of_many_sizes(&mut random, seed % 2 == 0);
        let part = TimeRange {
            start: random.below(15),
            end: 25 + random.below(15),
        };
        for (slice, born_in_slice) in [(WHOLE, false), (part, false), (part, true)] {
            for binning in [None, Some(Binning::AtMost(5)), Some(Binning::History(5))] {
                let mut options = HeapOptions {
                    binning,
                    born_in_slice,
                    sizes: SizeDetail::Exact,
                    ..HeapOptions::default()
                };
                let exact = analyze(&mut input, slice, options);
                for (sizes, class) in details {
                    options.sizes = sizes;
                    let merged = analyze(&mut input, slice, options);
                    let case = format!("seed {seed}, {slice:?}, {options:?}");
                    assert!(merged.heap_rows.len() < exact.heap_rows.len(), "{case}");
                    assert_eq!(
                        visible_sums(&merged, class),
                        visible_sums(&exact, class),
                        "{case}"
                    );
                }
            }
        }
    }
}

#[test]
fn cells_do_not_follow_the_number_of_sizes() {
    let mut input = TestInput::new();
    // One site has more blocks than retired counts can hold.
    for requested in (1..=5000).chain([7000; 70_000]).chain(5001..=5100) {
        let site = input.catalog.site(AllocationSite {
            requested,
            ..AllocationSite::default()
        });
        let (address, layer) = (None, AllocationLayer::Both);
        input.push(
            1,
            1,
            Meaning::Alloc {
                site,
                address,
                layer,
            },
        );
        input.push(1, 1, Meaning::FreeFromSite(site, Lifetime::UNKNOWN));
    }
    let filter = EventFilter::default();
    let mut aggregator = HeapAggregator::new(HeapOptions::default(), None);
    let (catalog, mut selector) = Driver::new(&mut input, &filter)
        .run(&mut aggregator)
        .unwrap();
    assert!(aggregator.cells.len() < 10, "{}", aggregator.cells.len());
    let result = aggregator.finish(catalog, &mut selector, &Weight::Requested);
    assert_eq!(result.heap_rows.len(), 1);
    let row = result.heap_rows.row(0);
    let usage = row.usage;
    assert_eq!((usage.allocations, usage.temporary), (75_100, 75_100));
    assert_eq!(usage.requested, 5100 * 5101 / 2 + 7000 * 70_000);
    assert_eq!((usage.peak, row.merged_sites), (7000, 5100));
}

/// The estimate of the peak and its interval, for blocks of 2,000 bytes that are sampled once in
/// 200,000. The heap is a queue. In each of the `phases`, that many blocks pass through it, and it
/// grows or shrinks to that many.
fn sampled_peak(seed: u64, phases: &[(u64, usize)]) -> [u64; 3] {
    let (mut input, mut random) = (TestInput::new(), Random(seed));
    input.catalog.sampling = Some(SamplingRate {
        name: "space".into(),
        unit: "bytes".into(),
        period: 200_000,
    });
    let site = input.catalog.site(AllocationSite {
        requested: 2000,
        ..AllocationSite::default()
    });
    let mut queue = std::collections::VecDeque::new();
    for &(count, length) in phases {
        for _ in 0..count {
            while queue.len() >= length {
                if queue.pop_front() == Some(true) {
                    input.push(1, 1, Meaning::FreeFromSite(site, Default::default()));
                }
            }
            queue.push_back(random.below(1005) < 10);
            if queue.back() == Some(&true) {
                let layer = AllocationLayer::Both;
                input.push(
                    1,
                    1,
                    Meaning::Alloc {
                        site,
                        address: None,
                        layer,
                    },
                );
            }
        }
    }
    let heap = analyze(&mut input, WHOLE, HeapOptions::default());
    let estimate = heap.heap_rows.iter().map(|row| row.usage.peak).sum::<u64>();
    let margins = heap.facts.peak_margins.unwrap();
    [
        estimate.saturating_sub(margins.below),
        estimate,
        estimate + margins.above,
    ]
}

#[test]
fn the_peak_of_a_sampled_heap_is_not_its_highest_estimate() {
    let sawtooth = [(3000, 3000), (1, 1)].repeat(40);
    let shapes: [(&str, &[(u64, usize)]); 5] = [
        ("small and steady", &[(150_000, 400)]),
        ("steady", &[(150_000, 4000)]),
        ("growing", &[(5000, 5000)]),
        ("sawtooth", &sawtooth),
        ("one spike", &[(60_000, 400), (6000, 6000), (60_000, 400)]),
    ];
    for (shape, phases) in shapes {
        let truth = 2000 * phases.iter().map(|phase| phase.1).max().unwrap() as u64;
        let runs = Vec::from_iter((0..40).map(|seed| sampled_peak(seed, phases)));
        let holds = |[least, _, most]: &&[u64; 3]| (*least..=*most).contains(&truth);
        assert!(runs.iter().filter(holds).count() >= 37, "{shape}: {runs:?}");
        let mean = runs.iter().map(|run| run[1]).sum::<u64>() / 40;
        assert!(
            mean.abs_diff(truth) < truth / 8,
            "{shape}: {mean}, not {truth}"
        );
    }
}
