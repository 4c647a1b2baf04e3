//! The build-id cache, as `trace record` fills it and as reports and `trace cache` find it.

use crate::support::{Run, Scratch, command};

fn run(scratch: &Scratch, cap: &str, line: &str) -> Run {
    let mut command = command(line);
    command
        .current_dir(scratch.path(""))
        .env("PERF_BUILDID_DIR", scratch.path("cache"))
        .env("TRACE_CACHE_MIB", cap);
    command.output().unwrap().into()
}

/// Builds `app`, of about `kib` KiB, which spins in `function`, and puts its debug data in a file
/// beside it.
fn build(scratch: &Scratch, function: &str, kib: u32) {
    let spin = "for (volatile long turn = 0; turn < 60000000; turn++);";
    scratch.write(
        "app.c",
        format!(
            "char bulk[{kib} << 10] = {{1}};\nvoid {function}(void) {{ {spin} }}\nint main(void) {{ {function}(); }}"
        ),
    );
    let script =
        "cc -g -Wl,--build-id -o app app.c && objcopy --only-keep-debug app app.debug && strip app";
    let built = std::process::Command::new("sh")
        .args(["-c", script])
        .current_dir(scratch.path(""))
        .status();
    assert!(built.unwrap().success());
}

#[test]
fn recordings_outlive_their_binaries_until_the_cache_is_cleared() {
    let scratch = Scratch::new();
    let foreign = scratch.path("cache/.build-id/ab/cdef");
    std::fs::create_dir_all(&foreign).unwrap();
    std::fs::write(foreign.join("elf"), "perf's own").unwrap();
    build(&scratch, "old_spin", 1);
    run(&scratch, "999", "record -o old.data -- ./app").ok();
    build(&scratch, "new_spin", 1);
    run(&scratch, "999", "record -o new.data -- ./app").ok();
    run(&scratch, "999", "diff old.data new.data")
        .shows("old_spin")
        .shows("new_spin");
    run(&scratch, "999", "flame -L old.data").shows("old_spin:2");
    assert_eq!(
        run(&scratch, "999", "cache").out.matches("/app\n").count(),
        2
    );

    run(&scratch, "999", "cache --clear").ok().shows("Removed");
    run(&scratch, "999", "cache").shows("0 builds");
    run(&scratch, "999", "flame old.data").says("another build");
    assert!(foreign.join("elf").is_file());
    run(&scratch, "lots", "cache").fails(2, "TRACE_CACHE_MIB");
}

#[test]
fn the_builds_recorded_longest_ago_make_room() {
    let scratch = Scratch::new();
    for function in ["old_spin", "new_spin"] {
        build(&scratch, function, 40 << 10);
        run(
            &scratch,
            "75",
            &format!("record -o {function}.data -- ./app"),
        )
        .ok();
    }
    std::fs::remove_file(scratch.path("app")).unwrap();
    assert!(run(&scratch, "75", "flame new_spin.data").through("new_spin") > 0.0);
    assert_eq!(
        run(&scratch, "75", "flame old_spin.data").through("old_spin"),
        0.0
    );
}
