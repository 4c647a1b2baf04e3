//! The recordings in the repository, for the tests that go through all of them.
//!
//! They are found by listing the folders, so a new one is tested without being named anywhere.

use std::collections::BTreeSet;

use trace::{Inputs, Retain, View};

use crate::support::root;

/// One recording in each format, and in each variant that has a reader of its own. This is for
/// tests that start several processes for each input, and would take too long on [`recordings`].
pub const ONE_OF_EACH_FORMAT: &[&str] = &[
    "samples/tracefile",
    "samples/sched.trace",
    "samples/perf.data",
    "samples/waits.data",
    "samples/heaptrack.zst",
    "tests/data/osv/net.trace",
    "tests/data/osv/types.trace",
    "tests/data/osv/little-endian.dump",
    "tests/data/osv/big-endian.dump",
    "tests/data/perf/fp.data",
    "tests/data/perf/dwarf.data",
    "tests/data/perf/pipe-zstd.data",
    "tests/data/perf/pipe-tracepoint.data",
    "tests/data/perf/group-read.data",
    "tests/data/perf/kmem.data.zst",
    "tests/data/record/snapshot-4.data",
    "tests/data/record/core.gz",
    "tests/data/text/pid-srcline.txt.gz",
    "tests/data/text/switches.txt.gz",
    "tests/data/text/raw-syscalls.txt.gz",
    "tests/data/text/plain.folded",
    "tests/data/text/bpftrace.txt",
    "tests/data/text/dtrace.txt",
    "tests/data/heap/heaptrack.raw.zst",
    "tests/data/heap/mtrace.log.gz",
    "tests/data/heap/jemalloc.heap",
    "tests/data/heap/gperftools.heap",
    "tests/data/other/cpu.pb.gz",
    "tests/data/other/heap.pb.gz",
    "tests/data/other/cpu.prof",
    "tests/data/other/work.cpuprofile",
    "tests/data/other/dmdprof.json.gz",
    "tests/data/other/addresses.json",
    "tests/data/other/reply.json",
    "tests/data/spans/clang.json.gz",
    "tests/data/spans/clang.speedscope.json",
    "tests/data/java/work.jfr.gz",
    "tests/data/text/ftrace.txt.gz",
    "tests/data/other/samply.json.gz",
    "tests/data/heap/massif.out",
    "tests/data/heap/xtree-full.ms",
    "tests/data/go/goroutine.txt",
    "tests/data/go/block.txt",
    "tests/data/heap/dhat.json",
    "tests/data/heap/work.heapprofile.gz",
];

/// Files that `trace` can open, but that are not recordings by themselves.
const LOOKALIKES: [&str; 1] = [
    // Some of its lines end in a number, as folded stacks do.
    "tests/data/perf/kallsyms",
];

/// Whether a path is one of the binaries, sources, symbol files and expected reports that are kept
/// beside the recordings.
fn is_companion(path: &str) -> bool {
    const FOLDERS: [&str; 6] = [
        "tests/data/osv/expected/",
        "tests/data/parquet/",
        "tests/data/perf/aarch64/",
        "tests/data/perf/symfs/",
        "tests/data/record/tmp/",
        "tests/data/symbols/",
    ];
    const ENDINGS: [&str; 10] = [
        ".c",
        ".dll",
        ".exe",
        ".java",
        ".map",
        ".md",
        ".pdb",
        ".symbols",
        "/demo",
        "/mix-rebuilt",
    ];
    FOLDERS.iter().any(|folder| path.starts_with(folder))
        || ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// Everything in `samples` and `tests/data`, sorted, as paths from the root of the repository.
fn data_files() -> Vec<String> {
    let mut pending = vec!["samples".to_owned(), "tests/data".to_owned()];
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        // `perf record --threads` writes one recording as a folder.
        if !root().join(&path).is_dir() || path.ends_with(".data") {
            files.push(path);
            continue;
        }
        for entry in root().join(&path).read_dir().unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if !name.starts_with('.') {
                pending.push(format!("{path}/{name}"));
            }
        }
    }
    files.sort();
    files
}

/// Every recording. A new file counts as one unless [`is_companion`] says otherwise.
pub fn recordings() -> Vec<String> {
    let mut files = data_files();
    files.retain(|path| !is_companion(path) && !LOOKALIKES.contains(&path.as_str()));
    files
}

/// The names of the formats that a file is read as, or an error if it is no recording.
fn formats_of(path: &str) -> Result<Vec<&'static str>, trace::Error> {
    // No binary is found there, which saves reading the debug data of this machine's libraries.
    let inputs = Inputs::file(root().join(path)).symfs(root().join("tests/programs"));
    let recording = trace::load(&inputs, Retain::everything())?;
    Ok(recording.summary(&View::new())?.formats().to_vec())
}

#[test]
fn no_recording_is_taken_for_a_companion_file() {
    let mut mistaken = data_files();
    mistaken.retain(|path| is_companion(path) && formats_of(path).is_ok());
    assert_eq!(mistaken, [""; 0]);
}

#[test]
fn the_short_list_has_every_format_that_any_recording_has() {
    let mut listed = BTreeSet::new();
    let mut all = BTreeSet::new();
    for path in recordings() {
        let formats = formats_of(&path).unwrap_or_else(|error| {
            panic!("{error}; if it is not meant to be a recording, add it to `is_companion`")
        });
        if ONE_OF_EACH_FORMAT.contains(&path.as_str()) {
            listed.extend(formats.iter().copied());
        }
        all.extend(formats);
    }
    assert_eq!(listed, all);
}
