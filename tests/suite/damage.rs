//! Every format, cut and corrupted: an error or a report, never a panic or a hang.

mod cuts;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use trace::{Query, Weight};

use crate::fixtures::{ONE_OF_EACH_FORMAT, recordings};
use crate::support::{NAMES, Scratch, fed, read, root, seeded, trace};

/// Damage to the start of a file is the most telling, and reading only that much keeps this quick.
const KEPT_BYTES: usize = 60_000;

/// A few patches to write over a file. Each has a position, whether to keep that within the start
/// of the file, where its tables are, and the bytes to write.
fn damage() -> impl Strategy<Value = Vec<(Index, bool, Vec<u8>)>> {
    let extremes = select(vec![
        vec![0xff; 8],
        vec![0; 8],
        vec![0xff, 0xff, 0xff, 0x7f],
        b"99999999999999999999".to_vec(),
        b"\n".to_vec(),
    ]);
    vec(
        (
            any::<Index>(),
            any::<bool>(),
            prop_oneof![extremes, vec(any::<u8>(), 1..3)],
        ),
        1..5,
    )
}

fn damaged(whole: &[u8], damage: &[(Index, bool, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for (place, is_early, patch) in damage {
        let at = place.index(bytes.len().min(if *is_early { 600 } else { usize::MAX }));
        bytes[at..]
            .iter_mut()
            .zip(patch)
            .for_each(|(byte, new)| *byte = *new);
    }
    bytes
}

/// Every recording that is one file, as opposed to a folder.
fn recording_files() -> Vec<String> {
    let mut paths = recordings();
    paths.retain(|path| root().join(path).is_file());
    paths
}

/// The first [`KEPT_BYTES`] of a file, or all of one that cannot be read without its end.
fn start_of(path: &str) -> Vec<u8> {
    let bytes = read(path);
    // These have their tables at the end, or are read whole.
    let needs_end =
        bytes.starts_with(b"PERFILE2") || bytes.starts_with(b"{") || bytes.starts_with(b"FLR");
    bytes[..if needs_end {
        bytes.len()
    } else {
        bytes.len().min(KEPT_BYTES)
    }]
        .to_vec()
}

fn query(bytes: &[u8]) -> Query {
    Query::bytes("damaged", bytes).symfs(root().join("tests/programs"))
}

#[test]
fn a_corrupt_file_gives_an_error_that_names_it_or_a_profile() {
    let weights = vec![Weight::Period, Weight::Wall, Weight::Duration, Weight::Peak];
    for path in recording_files() {
        let whole = start_of(&path);
        let outcome = seeded(24).run(&(damage(), select(weights.clone())), |(damage, weight)| {
            match query(&damaged(&whole, &damage)).weight(weight).run() {
                Ok(profile) => prop_assert_eq!(
                    profile.tree(Default::default()).root().weight(),
                    profile.total()
                ),
                Err(error) => prop_assert!(error.to_string().starts_with("damaged: "), "{}", error),
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{path}: {failure}"));
    }
}

#[test]
fn no_command_crashes_on_a_corrupt_file() {
    let commands = vec![
        "list -b --tcpdump",
        "summary --timed",
        "report",
        "memory --timeline",
        "convert --format chrome",
        "list-timed",
        "flame --format svg",
    ];
    for path in ONE_OF_EACH_FORMAT {
        let whole = start_of(path);
        let outcome = seeded(7).run(&(damage(), select(commands.clone())), |(damage, line)| {
            let run = fed(&format!("{line} {NAMES} -"), damaged(&whole, &damage));
            prop_assert!(matches!(run.status, Some(0..=2)), "{}", run.err);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{path}: {failure}"));
    }
}

#[test]
fn a_corrupt_binary_gives_an_error_or_an_answer() {
    let scratch = Scratch::new();
    for (path, address) in [
        ("samples/demo", "401050"),
        ("tests/data/symbols/macho-arm64/sym", "100000400"),
        ("tests/data/symbols/pe-dwarf/sym.exe", "140001027"),
    ] {
        let whole = read(path);
        let outcome = seeded(30).run(&damage(), |damage| {
            let run = trace(&format!(
                "symbolize -e {} {address}",
                scratch.write("binary", damaged(&whole, &damage))
            ));
            prop_assert!(matches!(run.status, Some(0 | 1)), "{}", run.err);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{path}: {failure}"));
    }
}

#[test]
fn no_report_on_holdups_crashes_on_a_corrupt_schedule() {
    for path in [
        "samples/sched.trace",
        "samples/waits.data",
        "tests/data/text/switches.txt.gz",
        "tests/data/text/ftrace.txt.gz",
    ] {
        let whole = start_of(path);
        let outcome = seeded(6).run(&damage(), |damage| {
            for line in ["critical-path", "locks", "processes"] {
                let run = fed(&format!("{line} {NAMES} -"), damaged(&whole, &damage));
                prop_assert!(matches!(run.status, Some(0..=2)), "{line}: {}", run.err);
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{path}: {failure}"));
    }
}
