//! Parquet exports that are queried together: their ids, their columns, and `--append`.
//! `bench/fleet.py` runs the manual's query in the engines themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use crate::support::{NAMES, Run, Scratch, Stacks, command, read, root, trace};

const FP: &str = "tests/data/perf/fp.data";

/// Each column's value as text. Nulls are left out.
type Row = BTreeMap<String, String>;

fn files(folder: &Path, table: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(table));
    let sorted = BTreeSet::from_iter(own.map(|entry| entry.path()));
    sorted.into_iter().collect()
}

/// The rows of a table in all parts of a folder.
fn rows(folder: &Path, table: &str) -> Vec<Row> {
    let cell = |(name, field): (String, Field)| match field {
        Field::Null => None,
        Field::Str(text) => Some((name, text)),
        Field::TimestampMicros(time) => Some((name, time.to_string())),
        other => Some((name, other.to_string())),
    };
    let readers = files(folder, table).into_iter();
    readers
        .flat_map(|path| SerializedFileReader::new(File::open(path).unwrap()).unwrap())
        .map(|row| Row::from_iter(row.unwrap().into_columns().into_iter().filter_map(cell)))
        .collect()
}

fn distinct(folder: &Path, table: &str, column: &str) -> BTreeSet<String> {
    let rows = rows(folder, table).into_iter();
    rows.filter_map(|mut row| row.remove(column)).collect()
}

fn total(folder: &Path, column: &str) -> u64 {
    let events = rows(folder, "events").into_iter();
    events.map(|row| row[column].parse::<u64>().unwrap()).sum()
}

/// What the manual's query gives.
fn stacks(folder: &Path) -> Stacks {
    let texts = rows(folder, "folded").into_iter();
    let texts = BTreeMap::from_iter(texts.map(|row| (row["stack_id"].clone(), row)));
    let mut stacks = Stacks::new();
    for event in rows(folder, "events") {
        let stack = texts[&event["stack_id"]]["stack"].clone();
        *stacks.entry(stack).or_default() += event["weight"].parse::<f64>().unwrap();
    }
    stacks
}

fn convert(arguments: &str, folder: &Path) -> Run {
    let folder = folder.display();
    trace(&format!(
        "convert --format parquet {arguments} -o '{folder}'"
    ))
}

/// Copies `bytes` to `live.data`, as a recorder that last wrote `age` seconds ago. A negative age
/// keeps the file fresh however slow the test is.
fn grow(scratch: &Scratch, bytes: &[u8], age: i64) -> String {
    let word = scratch.write("live.data", bytes);
    let (now, shift) = (SystemTime::now(), Duration::from_secs(age.unsigned_abs()));
    let file = File::options().write(true).open(scratch.path("live.data"));
    let time = if age < 0 { now + shift } else { now - shift };
    file.unwrap().set_modified(time).unwrap();
    word
}

#[test]
fn ids_do_not_depend_on_the_other_inputs_or_their_order() {
    let scratch = Scratch::new();
    let [alone, first, last] = ["alone", "first", "last"].map(|name| scratch.path(name));
    let other = "tests/data/perf/before.data";
    convert(&format!("{NAMES} {FP}"), &alone).ok();
    convert(&format!("{NAMES} {FP} {other}"), &first).ok();
    let line = format!("convert --format parquet {NAMES} {other} {FP}");
    let mut serial = command(&line);
    serial.arg("-o").arg(&last).env("RAYON_NUM_THREADS", "1");
    Run::from(serial.output().unwrap()).ok();
    for table in ["frames", "stacks", "folded"] {
        let both = rows(&first, table);
        assert_eq!(both, rows(&last, table), "{table}");
        assert!(rows(&alone, table).iter().all(|row| both.contains(row)));
    }
    let frames = distinct(&first, "frames", "frame_id");
    assert_eq!(frames.len(), rows(&first, "frames").len());
    assert_eq!(frames, distinct(&first, "stacks", "frame_id"));
    let expected = trace(&format!("flame {NAMES} {FP} {other}")).stacks();
    assert_eq!(stacks(&first), expected);
}

#[test]
fn every_weight_and_grouping_has_the_stacks_of_its_flame_graph() {
    let scratch = Scratch::new();
    for source in [
        "-g thread --since 50% samples/cpu.trace",
        "--weight wall samples/waits.data",
        "--weight leaked samples/heaptrack.zst samples/heaptrack.zst",
        "--weight retained tests/data/record/snapshot-4.data",
        "tests/data/spans/clang.json.gz",
        "tests/data/other/cpu.pb.gz",
    ] {
        convert(source, &scratch.path("out")).ok();
        let expected = trace(&format!("flame {source}")).stacks();
        assert_eq!(stacks(&scratch.path("out")), expected, "{source}");
    }
}

#[test]
fn each_input_keeps_its_own_host_build_and_time() {
    let scratch = Scratch::new();
    let inputs = [
        "tests/data/text/plain.folded",
        FP,
        "tests/data/java/epoch.jfr.gz",
        "tests/data/record/0.1.data",
    ];
    let facts = |arguments: &str| {
        convert(
            &format!("--weight samples {NAMES} {arguments}"),
            &scratch.path("out"),
        )
        .ok();
        let own = |row: Row| ["host", "build_id", "time"].map(|name| row.get(name).cloned());
        Vec::from_iter(rows(&scratch.path("out"), "events").into_iter().map(own))
    };
    let apart = inputs.map(facts);
    assert_eq!(facts(&inputs.join(" ")), apart.concat());
    let [folded, perf, java, _] = apart;
    assert_eq!(folded[0], [None, None, None]);
    assert!(perf[0][0].is_some() && perf.iter().any(|row| row[1].is_some()));
    assert_eq!(java[0][2].as_deref(), Some("1798707175566893"));
    let named = facts(&format!("--host web-1 {}", inputs.join(" ")));
    assert!(named.iter().all(|row| row[0].as_deref() == Some("web-1")));
}

#[test]
fn a_growing_recording_is_appended_exactly_once() {
    for (path, flags) in [
        ("samples/perf.data", ""),
        ("samples/waits.data", "--weight samples"),
        // The kernel's names are at the end of the file.
        ("tests/data/record/gaps-1.data", "--hide-in kallsyms"),
        ("tests/data/record/deadlock-1.data", "--weight wall"),
        ("tests/data/record/resident-3.data", "--weight requested"),
    ] {
        for age in [-600, 600] {
            let scratch = Scratch::new();
            let [parts, whole] = ["parts", "whole"].map(|name| scratch.path(name));
            let bytes = read(path);
            // Without binaries, a frame has the same name whether or not the file has its end.
            let flags = format!("--symfs tests/programs {flags}");
            for tenths in [5, 6, 8, 10] {
                let live = grow(&scratch, &bytes[..bytes.len() * tenths / 10], age);
                convert(&format!("--append {flags} {live}"), &parts).ok();
            }
            let count = files(&parts, "events").len();
            assert!(count > 1 || age < 0, "{path}");
            convert(&format!("--append {flags} {path}"), &parts)
                .ok()
                .says("nothing new");
            assert_eq!(files(&parts, "events").len(), count);
            convert(&format!("{flags} {path}"), &whole).ok();
            for column in ["hits", "weight"] {
                assert_eq!(total(&parts, column), total(&whole, column), "{path} {age}");
            }
            assert_eq!(stacks(&parts), stacks(&whole), "{path} {age}");
            assert_eq!(distinct(&parts, "events", "recording_id").len(), 1);
        }
    }
}

#[test]
fn the_end_of_an_unfinished_file_waits_until_the_recorder_has_gone() {
    let scratch = Scratch::new();
    let folder = scratch.path("out");
    let bytes = read("samples/perf.data");
    let cut = &bytes[..bytes.len() * 8 / 10];
    let live = grow(&scratch, cut, -600);
    let weight = |slice| trace(&format!("flame {slice} {live}")).through("") as u64;
    convert(&format!("--append {live}"), &folder)
        .ok()
        .says("last 2 s are left");
    assert_eq!(total(&folder, "weight"), weight("--until -1999999999ns"));
    grow(&scratch, cut, 600);
    convert(&format!("--append {live}"), &folder).ok();
    assert_eq!(total(&folder, "weight"), weight(""));
    assert_eq!(files(&folder, "events").len(), 2);
}

#[test]
fn a_restarted_recorder_and_a_plain_export_are_continued() {
    let scratch = Scratch::new();
    let folder = scratch.path("out");
    let [before, after] = ["before", "after"].map(|name| format!("tests/data/perf/{name}.data"));
    let live = scratch.write("live.data", read(&after));
    convert(&format!("{NAMES} {live}"), &folder).ok();
    // After a reboot, the new recording may have the earlier times.
    scratch.write("live.data", read(&before));
    convert(&format!("--append {NAMES} {live}"), &folder).ok();
    convert(&format!("--append {NAMES} {before} {after}"), &folder)
        .ok()
        .says("nothing new");
    let expected = trace(&format!("flame {NAMES} {before} {after}")).stacks();
    assert_eq!(stacks(&folder), expected);
    convert(&format!("{NAMES} {live}"), &folder).fails(2, "has appended parts");
    assert_eq!(stacks(&folder), expected);
}

#[test]
fn runs_that_overlap_or_were_killed_count_nothing_twice() {
    let scratch = Scratch::new();
    let folder = scratch.path("out.parquet");
    let expected = trace(&format!("flame {NAMES} {FP}")).stacks();
    let line = format!("convert --append {NAMES} {FP} -o '{}'", folder.display());
    let start = || command(&line).stderr(Stdio::null()).spawn().unwrap();
    std::fs::create_dir(&folder).unwrap();
    let lock = File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    let mut runs = [(); 4].map(|()| start());
    std::thread::sleep(Duration::from_secs(1));
    assert!(files(&folder, "events").is_empty());
    runs[0].kill().unwrap();
    lock.unlock().unwrap();
    let succeeded = runs.map(|mut run| run.wait().unwrap().success());
    assert_eq!(succeeded, [false, true, true, true]);
    assert_eq!(stacks(&folder), expected);
    // This is what a run leaves if it is killed just before its last rename.
    std::fs::rename(&files(&folder, "events")[0], folder.join(".trace-draft")).unwrap();
    trace(&line).ok();
    assert_eq!(stacks(&folder), expected);
}

#[test]
fn what_cannot_be_appended_is_refused_and_writes_nothing() {
    let scratch = Scratch::new();
    let folder = scratch.path("out");
    for (arguments, why) in [
        ("--weight live tests/data/record/scan-2.data", "is a level"),
        ("--weight peak tests/data/record/scan-2.data", "is a level"),
        ("--weight leaked samples/heaptrack.zst", "is a level"),
        ("tests/data/record/snapshot-4.data", "is a level"),
        ("--since 50% samples/perf.data", "filter in the query"),
        ("--focus main samples/perf.data", "filter in the query"),
        ("--weight latency samples/perf.data", "a recorder sums"),
        ("samples/cpu.trace", "cpu.trace: --append takes only"),
        ("samples/perf.data samples/perf.data", "the same recording"),
    ] {
        convert(&format!("--append {arguments}"), &folder).fails(2, why);
        assert!(!folder.exists(), "{arguments}");
    }
    for flag in ["--append", "--host a"] {
        trace(&format!("convert --format pprof {flag} {FP}")).fails(2, "only for Parquet");
    }
    convert(&format!("--since 50% {FP}"), &folder).ok();
    convert(&format!("--append {FP}"), &folder).fails(1, "events.parquet: it is an export of");
    let huge = scratch.write("huge.folded", "main;work 9223372036854775808\n");
    convert(&huge, &folder).fails(1, "63 bits");
}

/// A copy of the stored export of one version of the layout.
fn stored(scratch: &Scratch, version: u32) -> PathBuf {
    let folder = scratch.path(&version.to_string());
    std::fs::create_dir_all(&folder).unwrap();
    for file in files(&root().join(format!("tests/data/parquet/{version}")), "") {
        std::fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    folder
}

#[test]
fn stored_layouts_keep_their_columns_and_ids() {
    let scratch = Scratch::new();
    let [first, second] = [1, 2].map(|version| stored(&scratch, version));
    let today = scratch.path("today");
    let live = grow(&scratch, &read(FP)[..30_000], 600);
    convert(&format!("--append {NAMES} {live}"), &today).ok();
    for table in ["frames", "stacks", "folded", "events"] {
        let [old, new] = [&second, &today].map(|folder| rows(folder, table));
        assert_eq!(old.len(), new.len(), "{table}");
        for (old, mut new) in old.into_iter().zip(new) {
            new.retain(|column, _| old.contains_key(column));
            assert_eq!(old, new, "{table}");
        }
    }
    convert(&format!("--append {NAMES} {FP}"), &second).ok();
    let whole = trace(&format!("flame {NAMES} {FP}")).through("");
    assert_eq!(total(&second, "weight") as f64, whole);

    convert(&format!("--append {FP}"), &first).fails(1, "layout has version 1");
    let columns = |folder: &Path, table: &str| {
        let reader = SerializedFileReader::new(File::open(&files(folder, table)[0]).unwrap());
        let schema = reader
            .unwrap()
            .metadata()
            .file_metadata()
            .schema_descr_ptr();
        schema.root_schema().get_fields().to_vec()
    };
    for table in ["frames", "stacks", "events"] {
        assert!(columns(&today, table).starts_with(&columns(&first, table)));
    }
}

#[test]
fn a_damaged_part_is_named_and_never_causes_a_panic() {
    let scratch = Scratch::new();
    let folder = scratch.path("out");
    let bytes = read("tests/data/record/resident-3.data");
    // A heap is appended by subtraction, which reads the rows as well as the metadata.
    let append = |bytes: &[u8]| {
        let live = grow(&scratch, bytes, 600);
        let flags = "--append --weight requested --symfs tests/programs";
        convert(&format!("{flags} {live}"), &folder)
    };
    append(&bytes[..bytes.len() / 2]).ok();
    let part = files(&folder, "events").remove(0);
    let good = std::fs::read(&part).unwrap();
    std::fs::write(&part, &good[..good.len() / 2]).unwrap();
    append(&bytes).fails(1, "events-00000001.parquet");
    for at in (0..good.len()).step_by(good.len() / 60) {
        let mut damaged = good.clone();
        damaged[at] ^= 0x55;
        std::fs::write(&part, damaged).unwrap();
        let run = append(&bytes);
        assert!(matches!(run.status, Some(0 | 1)), "{at}: {}", run.err);
        std::fs::remove_file(folder.join("events-00000002.parquet")).ok();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn one_build_has_the_same_ids_wherever_it_is_installed_and_loaded() {
    let scratch = Scratch::new();
    let source = "int main(void) { for (volatile long i = 0; i < 100000000; i++); }";
    let source = scratch.write("spin.c", source);
    let script = format!("cc -g {source} -o a && cp a b");
    let mut shell = std::process::Command::new("sh");
    let built = shell.args(["-c", &script]).current_dir(scratch.path(""));
    assert!(built.status().unwrap().success());
    let [first, second] = ["a", "b"].map(|name| {
        let (data, folder) = (scratch.word("perf.data"), scratch.path(&name.repeat(2)));
        trace(&format!("record -o {data} -- {}", scratch.word(name))).ok();
        convert(&data, &folder).ok();
        assert!(distinct(&folder, "events", "program").contains(name));
        let stacks = rows(&folder, "folded").into_iter();
        let in_main = stacks.filter(|row| row["stack"].ends_with("main"));
        BTreeSet::from_iter(in_main.map(|row| row["stack_id"].clone()))
    });
    assert!(!first.is_disjoint(&second), "{first:?} {second:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_recording_of_fixed_size_is_appended_exactly_once() {
    let scratch = Scratch::new();
    let (program, live) = (scratch.compile("branching"), scratch.word("live.data"));
    let line = format!("record --off-cpu --keep 256KiB -o {live} -- {program}");
    let mut recorder = command(&line);
    recorder.stdin(Stdio::piped()).stderr(Stdio::null());
    let mut recorder = recorder.spawn().unwrap();
    let [parts, whole] = ["parts", "whole"].map(|name| scratch.path(name));
    let flags = format!("--weight wall --symfs tests/programs {live}");
    let deadline = std::time::Instant::now() + Duration::from_secs(120);
    let mut parts_after_merging = 0;
    while parts_after_merging < 3 {
        assert!(std::time::Instant::now() < deadline, "nothing was merged");
        std::thread::sleep(Duration::from_millis(500));
        // The first moments of the file may not even say which events it has.
        if trace(&format!("top {flags}")).status != Some(0) {
            continue;
        }
        let run = convert(&format!("--append {flags}"), &parts).ok();
        let has_merged = ["[merged callees]", "merged by name"].map(|note| run.err.contains(note));
        parts_after_merging +=
            u32::from(has_merged == [true; 2] && !run.err.contains("nothing new"));
    }
    // Waiting closes the program's standard input, which ends it.
    assert!(recorder.wait().unwrap().success());
    convert(&format!("--append {flags}"), &parts).ok();
    convert(&flags, &whole).ok();
    let by_event = |folder: &Path| {
        let mut totals = BTreeMap::<_, u64>::new();
        for row in rows(folder, "events") {
            for column in ["hits", "weight"] {
                let total = totals.entry((row["event"].clone(), column)).or_default();
                *total += row[column].parse::<u64>().unwrap();
            }
        }
        totals
    };
    assert_eq!(by_event(&parts), by_event(&whole));
    assert_eq!(distinct(&parts, "events", "recording_id").len(), 1);
}
