//! What is reported of a file that was cut short must be a true part of what the whole file holds.

use std::collections::BTreeMap;

use proptest::strategy::{Strategy, ValueTree};
use trace::{Inputs, Retain, View, Warning, Weight};

use super::recording_files;
use crate::support::{fed, read, root, seeded, stacks};

/// The name under which the library is given each part.
const NAME: &str = "damaged";

/// Recordings that are larger than this are slow to read, and so are cut in fewer places.
const LARGE_BYTES: usize = 600_000;

/// The kinds of warning by which a reader says that the end of a file is missing or may be.
const CUT_WARNINGS: [&str; 4] = ["cut_short", "no_memory_map", "unended_line", "bad_lines"];

/// Formats in which a record is a stack and its count. A count that lost digits is still a count,
/// so a cut may go unnoticed.
const STACKS_WITH_COUNTS: [&str; 3] = ["folded stacks", "bpftrace stacks", "DTrace stacks"];

/// Formats with a line for each frame. Part of a name is still a name, and part of a stack is still
/// a stack, so a cut may go unnoticed, and the last sample may be wrong.
const STACKS_IN_LINES: [&str; 2] = ["perf script text", "ftrace text"];

/// What the library reports of some bytes.
struct Reading {
    format: &'static str,
    events: u64,
    /// The number of samples with each stack, of all types of event together.
    stacks: BTreeMap<Vec<String>, u64>,
    warnings: Vec<Warning>,
}

impl Reading {
    fn of(bytes: &[u8]) -> trace::Result<Self> {
        // No binary is found there, so names come from the recording alone.
        let inputs = Inputs::bytes(NAME, bytes).symfs(root().join("tests/programs"));
        let recording = trace::load(&inputs, Retain::everything())?;
        let summary = recording.summary(&View::new())?;
        let mut reading = Self {
            format: summary.formats()[0],
            events: summary.events(),
            stacks: BTreeMap::new(),
            warnings: summary.warnings().to_vec(),
        };
        for (event, _) in summary.event_counts() {
            let profile = recording.view(&View::new().weight(Weight::Samples).event(event))?;
            let mut folded = Vec::new();
            profile.write_folded(&mut folded).unwrap();
            for (stack, samples) in stacks(str::from_utf8(&folded).unwrap()) {
                let frames = stack.split(';').map(str::to_owned).collect();
                *reading.stacks.entry(frames).or_default() += samples as u64;
            }
        }
        Ok(reading)
    }

    fn samples(&self) -> u64 {
        self.stacks.values().sum()
    }

    fn says_it_was_cut(&self) -> bool {
        let mut kinds = self.warnings.iter().map(Warning::kind);
        kinds.any(|kind| CUT_WARNINGS.contains(&kind))
    }

    /// The number of samples that cannot be paired with a sample of `whole` with the same stack.
    fn samples_not_in(&self, whole: &Self) -> u64 {
        // A span is written when it ends, after its callees, so a cut takes away callers.
        let may_lack_callers = self.format == "Chrome trace";
        // The tables that name a frame or its module may be at the end of the file.
        let is_unnamed = |frame: &str| frame.starts_with('[');
        let is_same = |part: &[String], whole: &[String]| {
            (part.len() == whole.len() || (may_lack_callers && part.len() < whole.len()))
                && (part.iter().rev().zip(whole.iter().rev()))
                    .all(|(part, whole)| part == whole || is_unnamed(part))
        };
        let excess = |(stack, &samples): (&Vec<String>, &u64)| {
            if whole.stacks.get(stack).is_some_and(|&most| samples <= most) {
                return 0;
            }
            let matches = whole
                .stacks
                .iter()
                .filter(|(other, _)| is_same(stack, other));
            samples.saturating_sub(matches.map(|(_, samples)| samples).sum())
        };
        self.stacks.iter().map(excess).sum()
    }
}

/// The lengths to cut a file to, in order: some at random, and one that lacks only two bytes.
fn cut_lengths(whole: &[u8]) -> Vec<usize> {
    let count = if whole.len() > LARGE_BYTES { 1 } else { 8 };
    let lengths = proptest::collection::vec(1..whole.len(), count);
    let mut lengths = lengths.new_tree(&mut seeded(1)).unwrap().current();
    lengths.push(whole.len() - 2);
    lengths.sort();
    lengths
}

/// Cuts one recording to each of `lengths`, which are in order, and returns what is wrong.
fn faults_of_cuts(bytes: &[u8], lengths: Vec<usize>) -> Vec<String> {
    let whole = Reading::of(bytes).unwrap();
    let mut faults = Vec::new();
    // The events and the samples of the previous cut, which is shorter.
    let mut previous = (0, 0);
    for length in lengths {
        let mut check = |holds: bool, fault: String| {
            if !holds {
                faults.push(format!(
                    "{} cut at {length} of {}: {fault}",
                    whole.format,
                    bytes.len()
                ));
            }
        };
        let part = match Reading::of(&bytes[..length]) {
            Ok(part) => part,
            Err(error) => {
                check(
                    error.to_string().starts_with(&format!("{NAME}: ")),
                    format!("no file is named in: {error}"),
                );
                check(
                    previous == (0, 0),
                    format!("a shorter part could be read, but: {error}"),
                );
                continue;
            }
        };
        for warning in part
            .warnings
            .iter()
            .filter(|warning| CUT_WARNINGS.contains(&warning.kind()))
        {
            let message = warning.message();
            check(
                message.starts_with(&format!("{NAME}: ")),
                format!("no file is named in: {message}"),
            );
        }

        let counts = (part.events, part.samples());
        let most = (whole.events, whole.samples());
        check(
            counts.0 <= most.0 && counts.1 <= most.1,
            format!("it has {counts:?}, and the whole only {most:?}"),
        );
        check(
            counts.0 >= previous.0 && counts.1 >= previous.1,
            format!("it has {counts:?}, and a shorter part {previous:?}"),
        );
        previous = counts;
        if length == bytes.len() - 2 {
            let has_all_but_one_record = match whole.format {
                _ if STACKS_WITH_COUNTS.contains(&whole.format) => {
                    part.stacks.len() + 1 >= whole.stacks.len()
                }
                // Its one record is the whole tree.
                "valgrind xtree" => true,
                _ => part.events + 1 >= whole.events,
            };
            check(
                has_all_but_one_record,
                format!("two bytes cost it more than one record: {counts:?} of {most:?}"),
            );
        }

        let invented = part.samples_not_in(&whole);
        let may_end_in_a_partial_stack = STACKS_IN_LINES.contains(&whole.format);
        check(
            invented <= u64::from(may_end_in_a_partial_stack),
            format!("{invented} samples have stacks that the whole lacks"),
        );

        // A cut between two records leaves a valid file, though one byte less would not.
        let is_between_records = || {
            bytes[length - 1] == b'\n'
                || Reading::of(&bytes[..length - 1]).is_ok_and(|shorter| shorter.says_it_was_cut())
        };
        let may_go_unnoticed =
            may_end_in_a_partial_stack || STACKS_WITH_COUNTS.contains(&whole.format);
        check(
            counts == most || part.says_it_was_cut() || may_go_unnoticed || is_between_records(),
            format!("it has {counts:?} of {most:?}, and no warning"),
        );
    }
    faults
}

#[test]
fn a_cut_file_gives_an_error_or_a_true_part_of_the_whole() {
    let mut faults = Vec::new();
    for path in recording_files() {
        let bytes = read(&path);
        let mut lengths = cut_lengths(&bytes);
        // A file has two columns of counts only if every line has. After a cut inside a line it is
        // read as having one, and the first count becomes a part of a name.
        if path.ends_with("two-column.folded") {
            for length in &mut lengths {
                *length = memchr::memrchr(b'\n', &bytes[..*length]).unwrap() + 1;
            }
        }
        faults.extend(
            faults_of_cuts(&bytes, lengths)
                .iter()
                .map(|fault| format!("{path}: {fault}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The lines of `text` that have their line ending.
fn whole_lines(text: &[u8]) -> impl Iterator<Item = &str> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.filter_map(|line| str::from_utf8(line.strip_suffix(b"\n")?).ok())
}

/// Counts the samples that lie wholly within the start of a perf.data file.
fn whole_perf_samples(part: &[u8]) -> usize {
    const SAMPLE: u64 = 9;
    let number = |at: usize, size: usize| {
        let bytes = part.get(at..at + size)?.iter().rev();
        Some(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    // The header has the offset and the size of the data. Each record has its type and its size.
    let (Some(start), Some(size)) = (number(40, 8), number(48, 8)) else {
        return 0;
    };
    let end = part.len().min((start + size) as usize);
    let mut at = start as usize;
    let mut samples = 0;
    while let Some(size) = number(at + 6, 2).filter(|&size| size > 0 && at + size as usize <= end) {
        samples += usize::from(number(at, 4) == Some(SAMPLE));
        at += size as usize;
    }
    samples
}

/// Asserts that each cut of a file keeps exactly the samples that `count` finds before the cut.
#[track_caller]
fn assert_whole_records_are_kept(path: &str, flags: &str, count: impl Fn(&[u8]) -> usize) {
    let whole = read(path);
    for length in cut_lengths(&whole) {
        let part = &whole[..length];
        let kept = fed(&format!("flame -x --weight samples {flags}"), part).through("");
        assert_eq!(kept, count(part) as f64, "{path} cut at {length}");
    }
}

/// These formats are simple enough for the test to count their records without our readers.
#[test]
fn every_whole_record_before_a_cut_is_kept() {
    for path in [
        "samples/perf.data",
        "tests/data/perf/fp.data",
        "tests/data/perf/dwarf.data",
    ] {
        assert_whole_records_are_kept(path, "", whole_perf_samples);
    }
    for path in ["samples/heaptrack.zst", "tests/data/heap/heaptrack.raw.zst"] {
        assert_whole_records_are_kept(path, "--event malloc", |part| {
            whole_lines(part)
                .filter(|line| line.starts_with("+ "))
                .count()
        });
    }
    // In `perf script`'s text, an empty line ends each sample. The sample that the cut falls in is
    // kept if what is left of it can be parsed.
    let whole = read("tests/data/text/default.txt.gz");
    for length in cut_lengths(&whole) {
        let end = memchr::memmem::rfind(&whole[..length], b"\n\n").unwrap() + 2;
        let samples = whole_lines(&whole[..end])
            .filter(|line| line.is_empty())
            .count() as f64;
        let kept = |length: usize| fed("flame -x --weight samples", &whole[..length]).through("");
        assert_eq!(kept(end), samples, "cut at {end}");
        assert!(
            (samples..=samples + 1.0).contains(&kept(length)),
            "cut at {length}"
        );
    }
}
