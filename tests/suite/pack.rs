//! Recordings that are read without their binaries: from packs, from the cache, and from symbol
//! servers.

#[cfg(target_os = "linux")]
mod cache;
#[cfg(feature = "download")]
mod debuginfod;
#[cfg(unix)]
mod exposure;

use std::io::Read;

use crate::fixtures::ONE_OF_EACH_FORMAT;
use crate::support::{NAMES, Run, Scratch, command, fed, read, trace};

/// Runs in `scratch`, where no relative path leads to the repository.
fn elsewhere(scratch: &Scratch, line: &str) -> Run {
    command(line)
        .current_dir(scratch.path(""))
        .output()
        .unwrap()
        .into()
}

fn entries(archive: &[u8]) -> Vec<(String, Vec<u8>)> {
    let whole = |mut entry: tar::Entry<'_, &[u8]>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().to_str().unwrap().to_owned(), bytes)
    };
    tar::Archive::new(archive)
        .entries()
        .unwrap()
        .map(Result::unwrap)
        .map(whole)
        .collect()
}

/// An archive of files whose names are taken as they are.
fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        builder.append(&header, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn a_pack_of_any_recording_gives_the_same_stacks_and_lines() {
    let scratch = Scratch::new();
    let more = [
        "tests/data/perf/threads-dir.data",
        "tests/data/perf/jit.data",
        "tests/data/perf/buildid-mmap.data",
    ];
    for path in ONE_OF_EACH_FORMAT.iter().copied().chain(more) {
        let names = if path.starts_with("samples") || path.ends_with("dwarf.data") {
            "-e samples/demo"
        } else {
            NAMES
        };
        trace(&format!(
            "pack {names} {path} -o {}",
            scratch.word("run.tar")
        ))
        .ok()
        .says("recording");
        let expected = trace(&format!("flame -L {names} {path}")).ok().out;
        assert_eq!(
            elsewhere(&scratch, "flame -L run.tar").ok().out,
            expected,
            "{path}"
        );
    }
}

#[test]
fn debug_data_is_packed_wherever_it_is_kept() {
    for case in ["elf-debuglink/sym", "elf-split-dwp/sym", "pe-pdb/sym.exe"] {
        let scratch = Scratch::new();
        let binary = format!("tests/data/symbols/{case}");
        // One sample at every fourth byte of the file, as gperftools writes them.
        let samples = (0x10_0000..0x10_0000 + read(&binary).len() as u64)
            .step_by(4)
            .flat_map(|address| [1, 1, address]);
        let words = [0, 3, 0, 1000, 0]
            .into_iter()
            .chain(samples)
            .chain([0, 1, 0]);
        let maps = format!(
            "100000-200000 r-xp 00000000 00:00 0 {}\n",
            crate::support::root().join(&binary).display()
        );
        let profile = scratch.write(
            "cpu.prof",
            words
                .flat_map(u64::to_le_bytes)
                .chain(maps.bytes())
                .collect::<Vec<_>>(),
        );
        trace(&format!("pack {profile} -o {}", scratch.word("run.tar.gz")))
            .ok()
            .says("debug data");
        let expected = trace(&format!("flame -L {profile}")).shows("level1").out;
        assert_eq!(
            elsewhere(&scratch, "flame -L run.tar.gz").out,
            expected,
            "{case}"
        );
    }
}

#[test]
fn every_command_reads_a_pack_from_a_file_or_a_pipe() {
    let scratch = Scratch::new();
    let packed = trace(&format!("pack {NAMES} tests/data/perf/fp.data"))
        .ok()
        .bytes;
    scratch.write("run.tar.zst", &packed);
    for line in [
        "top",
        "prof --since -100ms",
        "list",
        "convert --format perf-script",
    ] {
        let expected = trace(&format!("{line} {NAMES} tests/data/perf/fp.data"))
            .ok()
            .out;
        assert_eq!(
            elsewhere(&scratch, &format!("{line} run.tar.zst")).ok().out,
            expected,
            "{line}"
        );
        assert_eq!(fed(line, &packed).ok().out, expected, "{line}");
    }
    elsewhere(&scratch, "diff run.tar.zst run.tar.zst").ok();
    elsewhere(&scratch, "pack run.tar.zst -o again.tar").fails(1, "a pack already");
}

#[test]
fn it_says_what_it_holds_and_holds_sources_only_if_asked() {
    let scratch = Scratch::new();
    let pack = |flags: &str| {
        trace(&format!(
            "pack samples/perf.data {flags} -o {}",
            scratch.word("run.tar")
        ))
    };
    let has_source = || {
        entries(&scratch.read("run.tar"))
            .iter()
            .any(|entry| entry.1 == read("samples/demo.c"))
    };
    pack("").ok().says("samples/perf.data").says("samples/demo");
    assert!(!has_source());
    pack("--sources --source samples")
        .ok()
        .says("samples/demo.c");
    assert!(has_source());
    elsewhere(&scratch, "annotate validate run.tar").shows("WORK(5)");
    pack("--source samples").fails(2, "--sources");
    pack("-L").fails(2, "-L");
}

#[test]
fn only_the_sampled_kernel_symbols_are_packed() {
    let scratch = Scratch::new();
    let all = [
        b"ffffffff00000000 T never_sampled\n".to_vec(),
        read("tests/data/perf/kallsyms"),
    ]
    .concat();
    let line = format!(
        "pack --kallsyms {} tests/data/perf/fp.data -o {}",
        scratch.write("kallsyms", all),
        scratch.word("run.tar")
    );
    trace(&line).ok().says("the pack lacks the binary of [mix]");
    let (_, packed) = entries(&scratch.read("run.tar"))
        .into_iter()
        .find(|entry| entry.0 == "root/proc/kallsyms")
        .unwrap();
    assert!(!String::from_utf8(packed).unwrap().contains("never_sampled"));
}

#[test]
fn a_pack_of_the_first_version_still_opens() {
    assert_eq!(
        trace("flame -L tests/data/perf/version-1.tar.zst").ok().out,
        trace("flame -L samples/perf.data").out
    );
}

#[test]
fn a_damaged_or_later_pack_is_refused() {
    let whole = read("tests/data/perf/version-1.tar.zst");
    for length in [512, 1024, 4000, whole.len() - 5000, whole.len() - 1024] {
        fed("flame", &whole[..length]).fails(1, "truncated or damaged");
    }
    let manifest = |version, recording| {
        format!(
            r#"{{"version":{version},"recording":"{recording}","executables":["../../samples/demo"],"replaced":[]}}"#
        )
    };
    let with = |manifest: String, name| {
        archive(&[
            ("trace-pack.json", manifest.as_bytes()),
            (name, &read("samples/perf.data")),
        ])
    };
    fed("flame", with(manifest(2, "a"), "a")).fails(1, "version 2");
    fed("flame", with(manifest(1, "samples/perf.data"), "a")).fails(1, "lacks its recording");
    for name in ["../a", "/tmp/a"] {
        fed("flame", with(manifest(1, name), name)).fails(1, "no plain file inside it");
    }
    // What it lacks is not looked for outside.
    assert_eq!(
        fed("flame", with(manifest(1, "a"), "a"))
            .says("was not found")
            .through("validate"),
        0.0
    );
}
