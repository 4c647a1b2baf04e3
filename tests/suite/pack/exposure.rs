//! Who may read a pack, and how much room opening one takes.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{archive, entries};
use crate::support::{Run, Scratch, TRACE, command, fed, read, trace};

fn set_mode(scratch: &Scratch, name: &str, mode: u32) {
    std::fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
}

fn mode(scratch: &Scratch, name: &str) -> u32 {
    scratch.path(name).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_pack_is_no_more_readable_than_its_recording_or_its_sources() {
    let scratch = Scratch::new();
    let recording = scratch.write("perf.data", read("samples/perf.data"));
    scratch.write("demo.c", read("samples/demo.c"));
    let pack = |flags: &str| {
        trace(&format!(
            "pack {recording} -e samples/demo {flags} -o {}",
            scratch.word("run.tar")
        ))
        .ok()
    };
    set_mode(&scratch, "perf.data", 0o400);
    pack("");
    assert_eq!(mode(&scratch, "run.tar"), 0o600);

    for (of_recording, of_source, expected) in [
        (0o644, 0o644, 0o644),
        (0o640, 0o644, 0o640),
        (0o644, 0o600, 0o600),
    ] {
        set_mode(&scratch, "run.tar", 0o666);
        set_mode(&scratch, "perf.data", of_recording);
        set_mode(&scratch, "demo.c", of_source);
        pack(&format!("--sources --source {}", scratch.word("")));
        assert_eq!(mode(&scratch, "run.tar"), expected);
    }

    set_mode(&scratch, "perf.data", 0o600);
    let redirected = File::create(scratch.path("redirected")).unwrap();
    set_mode(&scratch, "redirected", 0o644);
    Run::from(
        command(&format!("pack {recording}"))
            .stdout(redirected)
            .output()
            .unwrap(),
    )
    .ok();
    assert_eq!(mode(&scratch, "redirected"), 0o600);

    let from_input = format!("pack - -o {}", scratch.word("run.tar"));
    set_mode(&scratch, "run.tar", 0o644);
    Run::from(
        command(&from_input)
            .stdin(File::open(scratch.path("perf.data")).unwrap())
            .output()
            .unwrap(),
    )
    .ok();
    assert_eq!(mode(&scratch, "run.tar"), 0o600);
}

#[test]
fn the_listing_tells_of_command_lines_and_of_stack_memory() {
    assert!(
        !trace("pack samples/perf.data")
            .ok()
            .says("command lines")
            .err
            .contains("environment")
    );
    trace("pack tests/data/perf/dwarf.data")
        .ok()
        .says("command lines")
        .says("environment variables");
}

/// The first pack's files, as `change` leaves them.
fn repacked(change: impl FnOnce(&mut Vec<(String, Vec<u8>)>)) -> Vec<u8> {
    let mut files = entries(&read("tests/data/perf/version-1.tar.zst"));
    change(&mut files);
    let files: Vec<_> = files
        .iter()
        .map(|(name, bytes)| (name.as_str(), &bytes[..]))
        .collect();
    zstd::encode_all(&archive(&files)[..], 1).unwrap()
}

#[test]
fn a_large_file_in_a_pack_takes_room_only_if_it_is_used() {
    let scratch = Scratch::new();
    let expected = trace("flame -L samples/perf.data").out;
    let unused = repacked(|files| {
        files.insert(1, ("root/usr/lib/unused.so".to_owned(), vec![7; 100 << 20]))
    });
    scratch.write("unused.tar.zst", &unused);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -f 8192; exec "$0" flame -L "$1""#, TRACE])
        .arg(scratch.path("unused.tar.zst"));
    assert_eq!(Run::from(limited.output().unwrap()).ok().out, expected);
    fed("flame", &unused).fails(1, "past the limit for a pipe");

    let used = repacked(|files| {
        files
            .iter_mut()
            .find(|file| file.0.ends_with("demo"))
            .unwrap()
            .1
            .resize(40 << 20, 0)
    });
    assert_eq!(
        trace(&format!("flame -L {}", scratch.write("used.tar.zst", used)))
            .ok()
            .out,
        expected
    );
}

#[test]
fn a_name_of_any_length_is_not_read_into_memory() {
    let manifest = entries(&read("tests/data/perf/version-1.tar.zst")).remove(0);
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in [manifest, ("a".repeat(1 << 20), Vec::new())] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    fed("flame", builder.into_inner().unwrap()).fails(1, "over the limit of 64 KiB");
}
