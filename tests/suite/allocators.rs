//! The models of size classes, against `malloc_usable_size` in the real allocators.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

use crate::support::{Scratch, available, fed};

#[track_caller]
fn assert_model_matches(model: &str, preload: &str) {
    let scratch = Scratch::new();
    scratch.compile("usable");
    let output = std::process::Command::new(scratch.path("usable"))
        .env("LD_PRELOAD", preload)
        .output()
        .unwrap();
    // The dynamic loader complains of a library that it cannot preload, and goes on without it.
    if !available(output.stderr.is_empty(), preload) {
        return;
    }
    let text = String::from_utf8(output.stdout).unwrap();
    let sizes: Vec<(u64, u64)> = text
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()))
        .collect();
    assert!(sizes.len() > 100);
    let calls = sizes
        .iter()
        .enumerate()
        .map(|(at, (asked, _))| format!("@ app:({asked}+0)[0x1] + {:#x} {asked:#x}\n", at + 1));
    let modelled = fed(
        &format!("flame --weight allocated --allocator {model}"),
        format!("= Start\n{}", calls.collect::<String>()),
    )
    .stacks();
    for (asked, given) in sizes {
        assert_eq!(
            modelled[&asked.to_string()],
            given as f64,
            "{model} for {asked} bytes"
        );
    }
}

#[test]
fn glibc() {
    assert_model_matches("glibc", "");
}

#[test]
fn jemalloc() {
    assert_model_matches("jemalloc", "libjemalloc.so.2");
}

#[test]
fn tcmalloc() {
    assert_model_matches("tcmalloc", "libtcmalloc_minimal.so.4");
}

#[test]
fn mimalloc() {
    assert_model_matches("mimalloc", "libmimalloc.so.2");
}
