//! Increments of a made-up recording whose past changes, as that of a recording of fixed size does.

use std::collections::BTreeMap;

use super::RowKey;
use super::ids::hash_fields;
use super::increment::{Checkpoint, RowNames, Snapshot, StoredRow};
use crate::diagnostics::Warning;
use crate::model::random::SeededRandom;
use crate::model::{SECOND, StrId, TimeRange};
use crate::profile::{ProfileStackId, ProfileThreadId, SampleRow};

const EVENTS: [&str; 2] = ["cpu", "blocked"];
const STACKS: [&str; 7] = [
    "main;parse;read",
    "main;parse;copy",
    "main;draw",
    "idle",
    "main;parse;[merged callees]",
    "main;[merged callees]",
    "[merged callees]",
];
/// The id of the thread that ended threads are merged into.
const MERGED_THREAD: u32 = 9;

/// Thread 1 is called `main`, and all others `worker`.
struct Names;

impl RowNames for Names {
    fn event(&self, row: &SampleRow) -> &str {
        EVENTS[row.name.index()]
    }

    fn key(&self, row: &SampleRow) -> RowKey {
        let stack = STACKS[row.stack.index()];
        RowKey {
            event: self.event(row).to_owned(),
            thread_id: row.thread.0.into(),
            thread_name: if row.thread.0 == 1 { "main" } else { "worker" }.to_owned(),
            stack_id: hash_fields(&[stack.as_bytes()]),
            stack: stack.into(),
        }
    }
}

fn stack_id(stack: &str) -> ProfileStackId {
    ProfileStackId(STACKS.iter().position(|&one| one == stack).unwrap() as u32)
}

/// `hits` samples, each of weight 10.
fn samples(second: u64, thread: u32, stack: &str, hits: u64) -> SampleRow {
    SampleRow {
        time: second * SECOND,
        thread: ProfileThreadId(thread),
        stack: stack_id(stack),
        hits,
        weight: hits * 10,
        ..SampleRow::default()
    }
}

fn wait(start: u64, end: u64) -> SampleRow {
    SampleRow {
        name: StrId(1),
        is_span: true,
        weight: (end - start) * SECOND,
        ..samples(start, 1, "idle", 1)
    }
}

/// The thread, the stack and the hits of each row.
fn described(rows: &[SampleRow]) -> Vec<(u32, &'static str, u64)> {
    let describe = |row: &SampleRow| (row.thread.0, STACKS[row.stack.index()], row.hits);
    rows.iter().map(describe).collect()
}

struct Folder {
    rows: Vec<SampleRow>,
    checkpoint: Checkpoint,
    warnings: Vec<String>,
    /// The times from which its rows were asked for.
    reads: Vec<u64>,
}

impl Folder {
    fn new() -> Self {
        Self {
            rows: Vec::new(),
            checkpoint: Checkpoint {
                recording_id: 1,
                host: String::new(),
                start: 0,
                weight: "wall".into(),
                events: Vec::new(),
                until: 0,
                totals: BTreeMap::new(),
            },
            warnings: Vec::new(),
            reads: Vec::new(),
        }
    }

    /// Appends a recording whose steps have these `edges`, and returns the new rows. Times are in
    /// seconds.
    fn append(&mut self, rows: &[SampleRow], edges: &[u64], settled: u64) -> Vec<SampleRow> {
        let steps = Vec::from_iter(edges.windows(2).map(|pair| TimeRange {
            start: pair[0] * SECOND,
            end: pair[1] * SECOND,
        }));
        let snapshot = Snapshot {
            name: "made-up",
            rows,
            steps: &steps,
            settled: settled * SECOND,
            names: &Names,
        };
        let stored = |since, take: &mut dyn FnMut(StoredRow)| {
            self.reads.push(since / SECOND);
            for row in &self.rows {
                take(StoredRow {
                    key: Names.key(row),
                    time: row.time,
                    is_span: row.is_span,
                    sum: row.sum(),
                });
            }
            Ok(())
        };
        let increment = snapshot.increment(self.checkpoint.clone(), stored).unwrap();
        let warnings = increment.notices.into_iter().map(Warning::from);
        self.warnings
            .extend(warnings.map(|warning| warning.message().to_owned()));
        // A run without rows writes no file, and so no checkpoint.
        if !increment.rows.is_empty() {
            self.checkpoint = increment.checkpoint;
        }
        self.rows.extend(&increment.rows);
        increment.rows
    }
}

#[test]
fn whole_events_are_appended_once_without_reading_the_folder() {
    let rows = [1, 5, 9].map(|second| samples(second, 1, "idle", second));
    let mut folder = Folder::new();
    assert_eq!(described(&folder.append(&rows, &[], 5)), [(1, "idle", 1)]);
    assert!(folder.append(&rows, &[], 5).is_empty());
    assert_eq!(folder.append(&rows, &[], 10).len(), 2);
    assert!(folder.append(&rows[..2], &[], 6).is_empty());
    assert!(folder.reads.is_empty() && folder.warnings.is_empty());
}

#[test]
fn a_step_across_the_checkpoint_gives_only_what_is_new() {
    let mut folder = Folder::new();
    let first = [
        samples(5, 1, "idle", 7),
        samples(12, 1, "main;draw", 2),
        samples(13, 1, "idle", 1),
    ];
    folder.append(&first, &[], 15);
    let later = [
        samples(0, 1, "idle", 7),
        samples(19, 1, "idle", 1),
        samples(10, 1, "main;draw", 5),
        samples(21, 1, "idle", 4),
    ];
    assert_eq!(
        described(&folder.append(&later, &[0, 10, 20], 30)),
        [(1, "main;draw", 3), (1, "idle", 4)]
    );
    assert_eq!(folder.reads, [10]);
    assert_eq!(folder.warnings, [""; 0]);
}

#[test]
fn exported_rows_are_found_under_merged_stacks_and_threads() {
    let mut folder = Folder::new();
    let first = [
        samples(1, 1, "main;draw", 1),
        samples(2, 1, "main;parse;read", 3),
        samples(3, 2, "main;parse;copy", 2),
        samples(3, 3, "idle", 4),
    ];
    folder.append(&first, &[], 5);
    let later = [
        samples(0, 1, "main;parse;read", 1),
        samples(0, 1, "main;parse;[merged callees]", 8),
        samples(0, 1, "main;[merged callees]", 1),
        samples(0, MERGED_THREAD, "main;[merged callees]", 2),
        samples(0, MERGED_THREAD, "idle", 9),
    ];
    assert_eq!(
        described(&folder.append(&later, &[0, 10], 10)),
        [
            (1, "main;parse;[merged callees]", 6),
            (MERGED_THREAD, "idle", 5)
        ]
    );
    assert_eq!(folder.warnings, [""; 0]);
}

#[test]
fn an_open_wait_is_appended_in_pieces_and_counts_once() {
    let mut folder = Folder::new();
    for (end, settled) in [(7, 5), (12, 10), (14, 20)] {
        folder.append(&[wait(1, end)], &[], settled);
    }
    let piece = |row: &SampleRow| (row.time / SECOND, row.weight / SECOND, row.hits);
    let pieces = Vec::from_iter(folder.rows.iter().map(piece));
    assert_eq!(pieces, [(1, 4, 1), (5, 5, 0), (10, 4, 0)]);
}

#[test]
fn a_sum_of_waits_that_outlasts_its_step_is_not_counted_again() {
    let mut folder = Folder::new();
    folder.append(&[wait(0, 8), wait(0, 8), wait(1, 9)], &[], 10);
    let summed = SampleRow {
        hits: 3,
        ..wait(0, 24)
    };
    assert!(folder.append(&[summed], &[0, 10], 15).is_empty());
    let added = folder.append(&[summed, wait(16, 30)], &[0, 10], 30);
    assert_eq!(
        Vec::from_iter(added.iter().map(SampleRow::sum)),
        [wait(16, 30).sum()]
    );
    assert_eq!(folder.warnings, [""; 0]);
}

#[test]
fn events_that_arrive_late_are_not_lost() {
    let mut folder = Folder::new();
    let mut rows = vec![samples(1, 1, "idle", 1), samples(19, 1, "idle", 1)];
    folder.append(&rows, &[], 20);
    rows.push(samples(19, 2, "main;draw", 1));
    assert_eq!(
        described(&folder.append(&rows, &[], 20)),
        [(2, "main;draw", 1)]
    );
    rows.push(wait(3, 25));
    let added = folder.append(&rows, &[], 30);
    assert_eq!(described(&added), [(1, "idle", 1), (1, "idle", 0)]);
    assert_eq!(added[0].weight + added[1].weight, 22 * SECOND);
    assert_eq!(folder.reads, [18, 0]);
}

#[test]
fn rows_that_cannot_be_matched_leave_the_total_exact_with_a_warning() {
    let mut folder = Folder::new();
    folder.append(&[samples(1, 1, "idle", 3)], &[], 5);
    folder.rows.clear();
    let later = [samples(0, 1, "idle", 4), samples(1, 1, "main;draw", 2)];
    let added = folder.append(&later, &[0, 10], 10);
    assert_eq!(described(&added), [(1, "idle", 1), (1, "main;draw", 2)]);
    assert!(folder.warnings[0].contains("stacks are an estimate"));
}

#[test]
fn a_past_that_has_shrunk_gets_a_warning() {
    let mut folder = Folder::new();
    folder.append(&[wait(1, 9)], &[], 7);
    folder.append(&[wait(1, 4)], &[], 12);
    assert!(folder.warnings[0].contains("exported more of blocked"));
}

#[test]
fn an_event_that_gets_its_full_name_keeps_its_total() {
    let with = |events: [&str; 2]| Checkpoint {
        events: events.map(String::from).into(),
        totals: [(events[0].into(), [1, 10]), ("blocked".into(), [2, 20])].into(),
        ..Folder::new().checkpoint
    };
    let (unfinished, finished) = (with(["cycles", "faults"]), with(["cycles:u", "faults"]));
    assert_eq!(unfinished.updated(&finished), finished);
    let reordered = with(["faults", "cycles"]);
    assert_eq!(unfinished.updated(&reordered).totals, unfinished.totals);
}

/// Sums the rows before the last of `edges` by step, at some time in it.
fn sum_steps(rows: &mut Vec<SampleRow>, edges: &[u64], random: &mut SeededRandom) {
    let mut sums = BTreeMap::new();
    rows.retain(|row| {
        let step = edges.partition_point(|edge| edge * SECOND <= row.time);
        if step < edges.len() {
            let key = (step, row.thread.0, row.stack.index());
            *sums.entry(key).or_insert(0) += row.hits;
        }
        step == edges.len()
    });
    for ((step, thread, stack), hits) in sums {
        let second = edges[step - 1] + random.below(edges[step] - edges[step - 1]);
        rows.push(samples(second, thread, STACKS[stack], hits));
    }
}

/// Cuts the innermost frame off a row's stack, or merges its thread.
fn coarsen(row: &mut SampleRow, random: &mut SeededRandom) {
    const SHORTER: [u32; 7] = [4, 4, 5, 6, 5, 6, 6];
    match random.below(8) {
        0 => row.stack = ProfileStackId(SHORTER[row.stack.index()]),
        1 if row.thread.0 != 1 => row.thread = ProfileThreadId(MERGED_THREAD),
        _ => {}
    }
}

#[test]
fn any_history_of_summing_and_appending_keeps_the_totals() {
    let by_stack = |rows: &[SampleRow], is_coarse: bool| {
        let mut sums = BTreeMap::new();
        for row in rows {
            let key = (!is_coarse).then_some((row.thread.0, row.stack.0));
            *sums.entry(key).or_default() += row.sum();
        }
        sums as BTreeMap<_, crate::analysis::WeightSum>
    };
    let mut straddles = 0;
    for seed in 1..=300 {
        let random = &mut SeededRandom(seed);
        let is_coarse = seed % 2 == 0;
        let (mut truth, mut edges) = (Vec::new(), vec![0]);
        let mut recording: Vec<SampleRow> = Vec::new();
        let mut folder = Folder::new();
        for now in 1..60 {
            for _ in 0..random.below(4) {
                let (thread, stack) = (1 + random.below(3) as u32, random.below(4) as usize);
                truth.push(samples(now, thread, STACKS[stack], 1));
                recording.extend(truth.last());
            }
            if random.below(3) == 0 {
                edges.push(now);
                if edges.len() > 4 {
                    edges.remove(1 + random.below(edges.len() as u64 - 2) as usize);
                }
                if is_coarse {
                    let summed = recording.iter_mut().filter(|row| row.time < now * SECOND);
                    summed.for_each(|row| coarsen(row, random));
                }
                sum_steps(&mut recording, &edges, random);
            }
            if random.below(6) == 0 {
                folder.append(&recording, &edges, now.saturating_sub(2));
            }
        }
        folder.append(&recording, &edges, 60);
        assert_eq!(
            by_stack(&folder.rows, is_coarse),
            by_stack(&truth, is_coarse),
            "seed {seed}"
        );
        assert!(is_coarse || folder.warnings.is_empty(), "seed {seed}");
        straddles += folder.reads.len();
    }
    assert!(straddles > 300, "{straddles}");
}
