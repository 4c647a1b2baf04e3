//! Who holds the memory. The test program leaks 52,734 bytes in 146 blocks, and glibc one more
//! block of 320.

use crate::support::{NAMES, Scratch, fed, read, trace};

#[track_caller]
fn assert_totals(flags: &str, expected: &[(&str, u64)]) {
    let report = trace(&format!("memory --format json {NAMES} {flags}")).json();
    for (name, value) in expected {
        assert_eq!(report["totals"][name], *value, "{name} of {flags}");
    }
}

#[test]
fn every_reader_finds_the_known_totals() {
    let known = [
        ("allocations", 1184),
        ("requested_bytes", 4_425_190),
        ("leaked_bytes", 53_054),
        ("leaked_blocks", 147),
        ("peak_bytes", 4_320_062),
    ];
    assert_totals("samples/heaptrack.zst", &known);
    // heaptrack_print says 1,010: it also counts the very first block, which is freed at exit.
    assert_totals("samples/heaptrack.zst", &[("temporary_allocations", 1009)]);
    assert_totals("tests/data/heap/heaptrack.raw.zst", &known);
    assert_totals(
        "tests/data/heap/mtrace.log.gz",
        &[("leaked_bytes", 52_734), ("leaked_blocks", 146)],
    );
    assert_totals(
        "tests/data/heap/gperftools.heap",
        &[("leaked_bytes", 53_054)],
    );
    assert_totals(
        "tests/data/heap/jemalloc.heap",
        &[("leaked_bytes", 136_944)],
    );
    assert_totals(
        "tests/data/perf/kmem.data.zst",
        &[
            ("allocations", 556),
            ("wasted_bytes", 19_165),
            ("leaked_allocated_bytes", 19_248),
        ],
    );
    assert_totals(
        "samples/tracefile",
        &[
            ("allocations", 728),
            ("wasted_bytes", 315_141),
            ("leaked_bytes", 3_511_762),
            ("peak_bytes", 7_731_186),
        ],
    );
}

#[test]
fn a_leak_is_headed_by_the_code_that_asked() {
    for path in ["samples/heaptrack.zst", "tests/data/heap/heaptrack.raw.zst"] {
        trace(&format!("flame {NAMES} --weight leaked {path}"))
            .shows("main;leak_half;xmalloc 25000\n");
    }
    trace("flame --weight leaked --hide xmalloc samples/heaptrack.zst")
        .shows("main;leak_half 25000\n");
    trace(&format!(
        "flame {NAMES} --weight leaked tests/data/heap/jemalloc.heap"
    ))
    .shows("leak_calloc 12288\n");
}

#[test]
fn the_allocators_own_records_are_not_charged_to_its_caller() {
    assert_eq!(
        trace("flame --weight leaked samples/tracefile").through("leak_huge()"),
        3_145_728.0
    );
}

#[test]
fn a_wrapped_ring_does_not_invent_leaks() {
    trace("memory --leaks tests/data/osv/wrapped.trace.zst").says("wrapped");
    let report = trace("memory --format json tests/data/osv/wrapped.trace.zst").json();
    assert!(report["totals"]["leaked_blocks"].as_u64().unwrap() < 5);
}

#[test]
fn a_cut_log_says_that_its_leaks_are_overstated() {
    let text = read("samples/heaptrack.zst");
    let line_end = text[..text.len() - 200]
        .iter()
        .rposition(|&byte| byte == b'\n')
        .unwrap();
    for end in [line_end + 1, line_end - 1] {
        fed("memory", &text[..end]).ok().says("overstated");
    }
}

#[test]
fn suppressed_bytes_are_shown_apart() {
    let scratch = Scratch::new();
    let file = scratch.write("suppressions", "# known\r\nleak:^leak_h*f$\r\n");
    assert_totals(
        &format!("--suppress {file} samples/heaptrack.zst"),
        &[("leaked_bytes", 28_054), ("suppressed_bytes", 25_000)],
    );
    trace(&format!(
        "memory --leaks --suppress {file} samples/heaptrack.zst"
    ))
    .shows("suppressed   24.41 KiB");
    trace(&format!(
        "memory --suppress {} samples/heaptrack.zst",
        scratch.write("bad", "leak:a\nrace:b\n")
    ))
    .fails(1, "line 2");
}

#[test]
fn waste_without_given_sizes_needs_a_model_and_says_so() {
    assert!(
        trace("memory --format json samples/heaptrack.zst").json()["totals"]["wasted_bytes"]
            .is_null()
    );
    trace("memory --group-by alloc_len samples/heaptrack.zst")
        .says("--allocator")
        .shows("1000 allocated");
    trace("memory --waste --allocator jemalloc -g alloc_len samples/heaptrack.zst")
        .shows("by a model of jemalloc")
        .shows("1024 allocated");
}

#[test]
fn sampled_heap_profiles_are_scaled_back_up() {
    let profile = "heap_v2/1000\n  t*: 1: 1000 [0: 0]\n@ 0x11\n  t*: 1: 1000 [0: 0]\n  t0: 1: 1000 [0: 0]\n\nMAPPED_LIBRARIES:\n";
    // A block as large as the interval is sampled with the chance 1 - 1/e.
    assert_eq!(
        fed("flame", profile).ok().says("estimates").out,
        "[unknown] 1582\n"
    );
}

#[test]
fn gos_text_profile_is_scaled_and_named() {
    let profile = "heap profile: 1: 1000 [1: 1000] @ heap/2000\n1: 1000 [1: 1000] @ 0x11\n#\t0x10\tmain.grow+0x1f\t/a.go:3\n\n# runtime.MemStats\n";
    assert_eq!(fed("flame --strict", profile).ok().out, "main.grow 1582\n");
}

#[test]
fn mtrace_addresses_may_be_absolute_or_offsets() {
    let log = "= Start\n@ demo:[0x401111] + 0x10 0x1\n@ demo:[0x1111] + 0x20 0x2\n";
    assert_eq!(fed("flame -e samples/demo", log).ok().out, "validate 3\n");
}

/// A heaptrack log of 8 seconds: `cache` fills at the start, `leak` grows all along, and `churn`
/// comes and goes.
fn growing_heap() -> String {
    let head = "v 10400 3\ns 4 /app\ns 5 cache\ns 4 leak\ns 5 churn\ni 1 1 2\ni 2 1 3\ni 3 1 4\nt 1 0\nt 2 0\nt 3 0\na 1000 1\na 10 2\na 100 3\n+ 0\n+ 0\n";
    let ticks = (1..=80).map(|tick| {
        format!(
            "c {:x}\n+ 1\n{}\n",
            tick * 100,
            if tick % 2 == 1 { "+ 2" } else { "- 2" }
        )
    });
    format!("{head}{}# strings: 4\n", ticks.collect::<String>())
}

#[test]
fn weights_follow_a_slice() {
    let weigh = |weight| {
        fed(
            &format!("flame --weight {weight} --since 2s --until 3.15s"),
            growing_heap(),
        )
        .ok()
        .out
    };
    assert_eq!(weigh("leaked"), "leak 192\n");
    assert_eq!(weigh("live"), "cache 8192\nchurn 256\nleak 496\n");
    assert_eq!(weigh("live --born-in-slice"), "churn 256\nleak 192\n");
    assert_eq!(weigh("allocations"), "churn 6\nleak 12\n");
}

#[test]
fn the_timeline_tells_a_leak_from_a_cache() {
    let report = fed("memory --timeline --format json", growing_heap()).json();
    let growing = report["timeline"]["sites"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|site| site["keeps_growing"] == true);
    assert_eq!(
        growing
            .map(|site| site["stack"][0].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["leak"]
    );
    fed("memory --timeline", growing_heap())
        .shows("Live bytes over time")
        .shows("█");
}

#[test]
fn a_budget_names_its_offenders() {
    trace("memory --leaks --fail-above 50KiB samples/heaptrack.zst").fails(3, "from xmalloc");
    trace("memory --leaks --fail-above 1MiB samples/heaptrack.zst").ok();
    trace("memory --leaks --fail-above 1MiB samples/perf.data").fails(1, "cannot be checked");
    trace("memory --fail-above 3ms samples/heaptrack.zst").fails(2, "the weight is in bytes");
}

#[test]
fn calls_before_damage_are_kept_whatever_follows_it() {
    let mut log = b"v 10400 3\na 10 0\n+ 0\nt zz\n".to_vec();
    log.resize(65 << 20, 0);
    let report = fed("memory --format json", log)
        .says("damaged at line 4")
        .json();
    assert_eq!(report["totals"]["requested_bytes"], 16);
}

/// A heaptrack log in which each stack, outermost first and of `module!function` frames, leaks 100
/// bytes.
fn heaptrack_log(stacks: &[&str]) -> String {
    let mut log = "v 10400 3\n".to_owned();
    let mut nodes = 0;
    for (site, stack) in stacks.iter().enumerate() {
        let mut caller = 0;
        for (module, function) in stack.split(';').map(|frame| frame.split_once('!').unwrap()) {
            nodes += 1;
            log += &format!(
                "s {:x} {module}\ns {:x} {function}\n",
                module.len(),
                function.len()
            );
            log += &format!(
                "i {nodes:x} {:x} {:x}\nt {nodes:x} {caller:x}\n",
                nodes * 2 - 1,
                nodes * 2
            );
            caller = nodes;
        }
        log += &format!("a 64 {caller:x}\n+ {site:x}\n");
    }
    log + "# strings: 0\n"
}

#[test]
fn only_the_innermost_frames_of_an_allocators_library_are_stripped() {
    let log = heaptrack_log(&[
        "app!main;libheaptrack_preload.so!dlopen;ld.so!dl_open_worker;plugin.so!init",
        "app!main;libjemalloc.so.2!pthread_create;libc.so.6!allocate_stack;libjemalloc.so.2!imalloc",
    ]);
    let expected = "main;dlopen;dl_open_worker;init 100\nmain;pthread_create;allocate_stack 100\n";
    assert_eq!(fed("flame --weight leaked", log).ok().out, expected);
}

#[test]
fn heaptracks_built_in_suppressions_apply() {
    let log = heaptrack_log(&["app!main;libc.so.6!tzset_internal", "app!main;app!leak"]);
    assert_eq!(
        fed("flame --weight leaked", &log)
            .ok()
            .says("suppression")
            .out,
        "main;leak 100\n"
    );
    assert_eq!(fed("flame --weight live", &log).through(""), 200.0);
}

#[test]
fn a_suppression_file_is_read_however_it_was_saved() {
    let log = heaptrack_log(&["app!main;app!cache", "app!main;app!leak"]);
    let scratch = Scratch::new();
    let run = |bytes: &[u8]| {
        fed(
            &format!(
                "flame --weight leaked --suppress {}",
                scratch.write("rules", bytes)
            ),
            &log,
        )
    };
    let utf16: Vec<_> = "\u{feff}leak:cache\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        &b"\xef\xbb\xbfleak:cache"[..],
        b"# caf\xe9\r\n leak:cache \r\n",
        &utf16,
    ] {
        assert_eq!(run(bytes).ok().out, "main;leak 100\n");
    }
    run(b"# ours\rleak:cache\r").fails(1, "carriage return");
}

#[test]
fn a_symbolised_heap_profile_needs_no_binary() {
    let text = "--- symbol\nbinary=/gone\n0x0000000000000100 prof_backtrace\n0x00000000000001ff malloc\n\
                0x00000000000002ff List::operator----grow\n0x00000000000003ff main\n---\n--- heap\nheap_v2/1\n\
                @ 0x100 0x200 0x300 0x400\n  t*: 3: 96 [0: 0]\n\nMAPPED_LIBRARIES:\n";
    assert_eq!(
        fed("flame --strict", text).ok().out,
        "main;List::operator--;grow 96\n"
    );
    assert_eq!(
        fed("flame --no-inline", text).ok().out,
        "main;List::operator-- 96\n"
    );
}

#[test]
fn a_memory_map_may_have_either_heading_and_short_lines() {
    let rows = "heap profile: 1: 64 [2: 128] @ heapprofile\n1: 64 [2: 128] @ 0x401111\n";
    for map in [
        "MAPPED_LIBRARIES:\n00400000-00402000 r-xp 00000000 08:01 0 /opt/demo/demo\n",
        "--- Memory map: ---\n\tsource=/opt/demo\n  00400000-00402000: $source/demo\n",
    ] {
        assert_eq!(
            fed("flame --strict -e samples/demo", format!("{rows}{map}"))
                .ok()
                .out,
            "validate 128\n"
        );
    }
}

#[test]
fn sums_past_64_bits_are_refused_under_every_weight() {
    let log = |blocks: u32| {
        (1..=blocks).fold("= Start\n".to_owned(), |log, block| {
            log + &format!("@ [0x10] + {block:#x} {:#x}\n", 1u64 << 62)
        })
    };
    for line in [
        "memory",
        "memory --leaks",
        "top --weight allocations",
        "flame --weight peak",
        "overview",
    ] {
        fed(line, log(4)).fails(1, "64 bits");
    }
    assert_eq!(
        fed("memory --format json", log(3)).json()["totals"]["leaked_bytes"],
        3u64 << 62
    );
    let scratch = Scratch::new();
    let file = scratch.write("log", log(3));
    trace(&format!("memory --weight allocations {file} {file}")).fails(1, "64 bits");
}
