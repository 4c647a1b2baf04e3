//! Writes the same made-up events whole and within a fixed size, and compares what analyses make of
//! the two files in every slice that begins and ends between steps.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::FileEvents;
use crate::analysis::{Aggregate, AnalysisRequest, EventFilter, EventOptions, HeapUsage};
use crate::input::Origin;
use crate::model::random::SeededRandom;
use crate::model::sums::Merges;
use crate::model::{Catalog, Frame, Lifetime, SECOND, StackId, TimeBound, TimeSlice, Weight};
use crate::record::heap::heap_event;
use crate::record::heap::packets::{PacketEncoder, PacketSite};
use crate::record::keep::SizeLimit;
use crate::record::linux::clock::now;
use crate::record::records::{
    ContextSwitch, EventSpec, MmapRecord, RecordStamp, RecordingHost, SampleRecord, SamplerRecord,
    StackFormat, TaskId,
};
use crate::record::writer::{PerfDataWriter, RecordingLayout, RecordingOutput};
use crate::symbols::{Locator, SymbolOptions};

const SIZE: u64 = 256 << 10;
const BURSTS: u64 = 4;

/// How many different stacks and sizes the allocations have.
#[derive(Clone, Copy)]
struct Variety {
    stacks: u64,
    sizes: u64,
}

/// A made-up program of three processes at a time, each of which ends now and then.
struct Program<'a> {
    writer: PerfDataWriter<'a>,
    packets: PacketEncoder,
    random: SeededRandom,
    start: u64,
    time: u64,
    pids: [u32; 3],
    is_asleep: [bool; 3],
    /// For each process, its sites by stack and size, and the site of each of its live blocks.
    sites: [BTreeMap<(u64, u64), u32>; 3],
    live: [Vec<u32>; 3],
}

impl Program<'_> {
    fn flush(&mut self) {
        for packet in self.packets.take() {
            self.writer.note_work(packet.work);
            let sample = SampleRecord {
                payload: &packet.bytes,
                ..SampleRecord::default()
            };
            let stamp = RecordStamp::new(TaskId::main(1), packet.time);
            self.writer
                .write(stamp, &SamplerRecord::Sample(sample))
                .unwrap();
        }
        if self.writer.is_segment_full() {
            self.writer.end_segment().unwrap();
            self.packets.end_segment();
        }
    }

    /// Gives a process its name and its code.
    fn start(&mut self, process: usize) {
        self.flush();
        let stamp = RecordStamp::new(
            TaskId::main(self.pids[process]),
            self.packets.pass(self.time),
        );
        let code = MmapRecord {
            length: 1000,
            is_code: true,
            path: "/program",
            ..MmapRecord::default()
        };
        let name = SamplerRecord::Name {
            name: "program",
            is_exec: true,
        };
        for record in [name, SamplerRecord::Map(code)] {
            self.writer.write(stamp, &record).unwrap();
        }
    }

    fn act(&mut self, variety: Variety) {
        self.time += 10_000 + self.random.below(40_000);
        let process = self.random.below(3) as usize;
        let task = TaskId::main(self.pids[process]);
        let choice = self.random.below(10_000);
        if choice < 200 {
            self.flush();
            return self.sample_or_switch(
                process,
                RecordStamp {
                    task,
                    time: self.time,
                    cpu: 0,
                },
            );
        }
        self.packets.enter(task, self.time);
        // The heap rises and falls in waves, so that its peak is nowhere special.
        let is_rising = (self.time - self.start) / 700_000_000 % 3 != 2;
        let live = &mut self.live[process];
        if choice == 200 && process > 0 {
            self.packets.end_process();
            (self.sites[process], *live) = Default::default();
            self.pids[process] += 3;
            self.is_asleep[process] = false;
            self.start(process);
        } else if choice < if is_rising { 4500 } else { 6000 } && !live.is_empty() {
            let site = live.swap_remove(
                live.len()
                    - 1
                    - self.random.below(live.len() as u64) as usize * (choice as usize % 2),
            );
            self.packets
                .free(site, Lifetime::reaching(choice as usize % 3), true, false);
        } else {
            let (path, size) = (
                self.random.below(variety.stacks),
                1 + self.random.below(variety.sizes),
            );
            let site = *self.sites[process].entry((path, size)).or_insert_with(|| {
                let frames = Vec::from_iter(
                    (0..8).map(|level| 100 + 10 * level + (path >> (3 * level) & 7)),
                );
                let stack = self.packets.add_stack(&frames, false);
                self.packets.add_site(PacketSite {
                    stack,
                    requested: size * 10,
                    usable: (size * 10).next_multiple_of(16),
                    ..PacketSite::default()
                })
            });
            self.packets.allocate(site);
            live.push(site);
        }
    }

    fn sample_or_switch(&mut self, process: usize, stamp: RecordStamp) {
        let user = [500 + self.random.below(4), 600];
        let was_asleep = self.is_asleep[process];
        self.is_asleep[process] = !was_asleep && self.random.below(3) == 0;
        let record = match (was_asleep, self.is_asleep[process]) {
            (true, _) => SamplerRecord::Switch(ContextSwitch::In),
            (_, true) => SamplerRecord::Switch(ContextSwitch::Blocked),
            _ => SamplerRecord::Sample(SampleRecord {
                kind: 1,
                period: 1 + self.random.below(1000),
                user: &user,
                ..SampleRecord::default()
            }),
        };
        self.writer.write(stamp, &record).unwrap();
    }
}

fn layout() -> RecordingLayout {
    RecordingLayout {
        kinds: vec![
            heap_event(),
            EventSpec::timer("cpu-clock", 999, StackFormat::Unwound),
        ],
        has_switches: true,
        host: RecordingHost::default(),
    }
}

/// Records the program of `seed`, from the time `start` on, into `path`. A file of fixed size is
/// rewritten after each burst.
fn record(path: &Path, (seed, start): (u64, u64), variety: Variety, is_limited: bool) {
    let file = (!is_limited).then(|| std::fs::File::create_new(path).unwrap());
    let limit = || {
        RecordingOutput::Limited(SizeLimit {
            path: path.to_owned(),
            bytes: SIZE,
        })
    };
    let mut program = Program {
        writer: PerfDataWriter::new(
            file.as_ref().map_or_else(limit, RecordingOutput::File),
            layout(),
        )
        .unwrap(),
        packets: PacketEncoder::new(0),
        random: SeededRandom(seed),
        start,
        time: start,
        // No process that really runs has these.
        pids: [4_190_000, 4_190_001, 4_190_002],
        is_asleep: [false; 3],
        sites: Default::default(),
        live: Default::default(),
    };
    if is_limited {
        program.packets.use_segments();
    }
    (0..3).for_each(|process| program.start(process));
    for _ in 0..BURSTS {
        // An open file keeps its inode from being used again.
        let before = std::fs::File::open(path).ok();
        (0..60_000).for_each(|_| program.act(variety));
        while let Some(before) = before.as_ref().filter(|_| is_limited)
            && before.metadata().unwrap().ino() == path.metadata().unwrap().ino()
        {
            program.writer.end_round().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
    program.flush();
    program.writer.finish(None).unwrap();
}

fn addresses(catalog: &Catalog, stack: StackId) -> Vec<u64> {
    let address = |frame| match catalog[frame] {
        Frame::Address { address, .. } => address,
        Frame::Named(_) => 0,
    };
    catalog.stacks.frames(stack).map(address).collect()
}

/// The figures of each stack under `weight`, without those that are all 0, and the file's catalog.
fn figures(
    path: &Path,
    weight: Weight,
    slice: TimeSlice,
) -> (BTreeMap<Vec<u64>, [u64; 10]>, Catalog) {
    let (locator, progress) = (
        Locator::new(SymbolOptions::default()).unwrap(),
        Arc::default(),
    );
    let mut events =
        FileEvents::open(&Origin::Path(path.to_owned()), &locator, &progress, false).unwrap();
    let request = AnalysisRequest::Weights(EventOptions {
        filter: EventFilter {
            slice,
            event: (weight == Weight::Period).then(|| "cpu-clock".to_owned()),
            ..EventFilter::default()
        },
        weight: Some(weight),
        ..EventOptions::default()
    });
    let of_heap = |it: &HeapUsage| {
        [
            it.allocations,
            it.requested,
            it.allocated,
            it.temporary,
            it.leaked,
            it.leaked_blocks,
            it.live,
            it.live_blocks,
            it.peak,
            it.peak_blocks,
        ]
    };
    let rows: Vec<_> = match request.run(&mut events).unwrap().aggregate {
        Aggregate::Heap(heap) => (heap.weighted.rows.iter().zip(heap.heap_rows.iter()))
            .map(|(row, site)| (row.stack, of_heap(&site.usage)))
            .collect(),
        Aggregate::Events(weighted) => weighted
            .rows
            .iter()
            .map(|row| (row.stack, [row.weight, 0, 0, 0, 0, 0, 0, 0, 0, 0]))
            .collect(),
        Aggregate::Schedule(_) => unreachable!(),
    };
    let mut sums = BTreeMap::<_, [u64; 10]>::new();
    for (stack, own) in rows.into_iter().filter(|(_, own)| *own != [0; 10]) {
        let sum = sums.entry(addresses(&events.catalog, stack)).or_default();
        *sum = std::array::from_fn(|at| sum[at] + own[at]);
    }
    (sums, events.catalog)
}

/// Records one program both ways, and gives `check` each weight's figures from both files in
/// several slices, with whether the slice starts with the recording. Returns what was merged.
fn compare(
    seed: u64,
    variety: Variety,
    check: impl Fn([BTreeMap<Vec<u64>, [u64; 10]>; 2], bool),
) -> Merges {
    let folder = tempfile::tempdir().unwrap();
    let [whole, kept] = ["whole", "kept"].map(|name| folder.path().join(name));
    // Steps are as wide as the real clock says that they are old.
    let start = now() - 8 * SECOND;
    record(&whole, (seed, start), variety, false);
    record(&kept, (seed, start), variety, true);
    assert!(whole.metadata().unwrap().len() > 2 * SIZE && kept.metadata().unwrap().len() <= SIZE);
    let (_, catalog) = figures(&kept, Weight::Period, TimeSlice::default());
    let mut edges = Vec::from_iter(catalog.summed_steps.iter().map(|step| step.end));
    // The last step ends where the recorder happened to be, which may be between events of one
    // time.
    edges.pop();
    let mut random = SeededRandom(seed);
    let mut edge = || Some(edges[random.below(edges.len() as u64) as usize]);
    let mut slices = vec![[None, None], [edge(), None], [None, edge()]];
    slices.extend(
        (0..3)
            .map(|_| [edge(), edge()])
            .filter(|[a, b]| a != b)
            .map(|[a, b]| [a.min(b), a.max(b)]),
    );
    for [since, until] in slices {
        let slice = TimeSlice {
            since: since.map(TimeBound::At),
            until: until.map(TimeBound::At),
            period: None,
        };
        for weight in [Weight::Live, Weight::Period, Weight::Wait] {
            check(
                [&whole, &kept].map(|path| figures(path, weight.clone(), slice).0),
                since.is_none() && until.is_none(),
            );
        }
    }
    catalog.merges
}

/// Asserts that figures are equal. A block that is freed just after the edge of a slice, or just
/// after it was pooled, may or may not count as temporary.
#[track_caller]
fn assert_same(mut kept: [u64; 10], whole: [u64; 10], doubtful_blocks: u64) {
    const TEMPORARY: usize = 3;
    assert!(
        kept[TEMPORARY].abs_diff(whole[TEMPORARY]) <= doubtful_blocks,
        "{kept:?} {whole:?}"
    );
    kept[TEMPORARY] = whole[TEMPORARY];
    assert_eq!(kept, whole);
}

#[test]
fn every_figure_of_every_stack_is_exact_between_steps() {
    for seed in 0..2 {
        let merges = compare(
            seed,
            Variety {
                stacks: 5,
                sizes: 4,
            },
            |[whole, kept], is_whole_run| {
                assert!(!whole.is_empty() && whole.keys().eq(kept.keys()));
                assert!(whole.keys().all(|stack| !stack.contains(&0)));
                for (kept, whole) in kept.into_values().zip(whole.into_values()) {
                    assert_same(kept, whole, if is_whole_run { 0 } else { 1 });
                }
            },
        );
        assert_eq!(merges, Merges::default());
    }
}

#[test]
fn totals_and_live_blocks_stay_exact_when_stacks_and_sizes_are_merged() {
    let variety = Variety {
        stacks: 1 << 24,
        sizes: 1000,
    };
    let merges = compare(7, variety, |both, is_whole_run| {
        let [whole, kept] = both.map(|stacks| {
            let mut total: [u64; 10] =
                std::array::from_fn(|at| stacks.values().map(|own| own[at]).sum());
            // Which blocks of a pool were freed is not known, so neither is when the rest were
            // born.
            if !is_whole_run {
                total[4..6].fill(0);
            }
            total
        });
        assert_same(kept, whole, 2 + BURSTS);
    });
    assert!(merges.stacks && merges.sizes);
}

#[test]
fn a_sampled_heap_may_have_its_first_packet_after_the_past() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    let limit = SizeLimit {
        path: path.clone(),
        bytes: SIZE,
    };
    let mut writer = PerfDataWriter::new(RecordingOutput::Limited(limit), layout()).unwrap();
    let stamp = RecordStamp::new(TaskId::main(1), now());
    // Symbols are stored only by a rewrite, which writes a past before all records.
    writer
        .write(stamp, &SamplerRecord::JitMap(b"10 10 generated\n"))
        .unwrap();
    let mut packets = PacketEncoder::new(1);
    packets.use_segments();
    packets.enter(stamp.task, stamp.time);
    let stack = packets.add_stack(&[], false);
    let site = packets.add_site(PacketSite {
        stack,
        requested: 1000,
        ..PacketSite::default()
    });
    packets.allocate(site);
    for packet in packets.take() {
        let sample = SampleRecord {
            payload: &packet.bytes,
            ..SampleRecord::default()
        };
        writer.write(stamp, &SamplerRecord::Sample(sample)).unwrap();
    }
    writer.finish(None).unwrap();
    let (stacks, catalog) = figures(&path, Weight::Live, TimeSlice::default());
    assert_eq!(
        (
            stacks[&vec![]][1],
            catalog.heap_interval(),
            catalog.is_truncated
        ),
        (1000, 1, false)
    );
}
