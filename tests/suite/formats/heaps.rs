//! massif, xtree, DHAT and V8's heap profiles. valgrind's are of `tests/programs/spike.c`.

use serde_json::json;

use crate::support::{fed, read_text, trace};

const MASSIF: &str = "tests/data/heap/massif.out";
const DHAT: &str = "tests/data/heap/dhat.json";

#[test]
fn both_of_valgrinds_tools_have_the_programs_peak_and_leak() {
    for path in [MASSIF, DHAT] {
        assert_eq!(
            trace(&format!("flame --strict --weight peak {path}"))
                .ok()
                .out,
            "main;leak;grab 3000\nmain;spike;grab 65536\n"
        );
        assert_eq!(
            trace(&format!("flame --weight leaked {path}")).ok().out,
            "main;leak;grab 3000\n"
        );
        trace(&format!("top --by line --weight peak {path}")).shows("heap.c:9");
    }
}

#[test]
fn each_tells_only_the_totals_that_it_has() {
    let totals = |path| {
        let totals = &trace(&format!("memory --format json {path}")).json()["totals"];
        json!(
            [
                "allocations",
                "requested_bytes",
                "peak_bytes",
                "leaked_bytes",
                "leaked_blocks"
            ]
            .map(|key| &totals[key])
        )
    };
    assert_eq!(totals(DHAT), json!([54, 170_936, 68_536, 3000, 3]));
    assert_eq!(totals(MASSIF), json!([null, null, 68_536, 3000, null]));
    assert_eq!(
        totals("tests/data/heap/work.heapprofile.gz"),
        json!([null, null, null, 92_640, null])
    );
    assert_eq!(
        trace(&format!("flame --weight written {DHAT}")).through("churn"),
        102_400.0
    );
}

#[test]
fn massifs_snapshots_are_a_timeline_that_can_be_sliced() {
    let report = trace(&format!("memory --timeline --format json {MASSIF}")).json();
    let levels: Vec<_> = report["timeline"]["live_bytes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bytes| bytes.as_u64().unwrap())
        .collect();
    assert_eq!(
        (levels.first(), levels.iter().max()),
        (Some(&3000), Some(&68_536))
    );
    assert_eq!(
        trace(&format!("flame --since 50% {MASSIF}")).ok().out,
        "main;churn;grab 2048\nmain;leak;grab 3000\n"
    );
}

#[test]
fn what_massif_does_not_place_is_still_counted() {
    let start = "desc: (none)\ncmd: a\ntime_unit: ms\nsnapshot=0\ntime=5\nmem_heap_B=100\n";
    let tree = "heap_tree=peak\nn2: 100 (heap allocation functions)\n n1: 90 0x1: ??? (in /lib/libz.so)\n  \
                n0: 70 0x2: main (a.c:1)\n n0: 10 in 3 places, all below massif's threshold (1.00%)\n";
    let expected = "[below the threshold] 10\n[libz.so] 20\nmain;[libz.so] 70\n";
    assert_eq!(fed("flame", format!("{start}{tree}")).ok().out, expected);
    assert_eq!(
        fed("flame", format!("{start}heap_tree=empty\n"))
            .ok()
            .says("--detailed-freq")
            .out,
        "[unknown] 100\n"
    );
    assert_eq!(
        fed("flame", format!("{start}{tree}{start}{}", &tree[..80]))
            .ok()
            .says("truncated")
            .out,
        expected
    );
}

#[test]
fn dhat_may_count_something_else_and_must_be_of_a_known_version() {
    let text = r#"{"dhatFileVersion":2,"mode":"rust-ad-hoc","bklt":false,"bsu":"units","pps":[{"tb":9,"tbk":2,"fs":[1,2]}],
                   "ftbl":["[root]","0x10: a::inner (src/a.rs:3:9)","0x10: a::main (src/a.rs:8:5)"]}"#;
    assert_eq!(fed("flame", text).ok().out, "a::main;a::inner 9\n");
    assert_eq!(
        fed("flame --no-inline --weight samples", text).ok().out,
        "a::main 2\n"
    );
    fed(
        "flame",
        read_text(DHAT).replace("Version\":2", "Version\":3"),
    )
    .fails(1, "version 3");
}

#[test]
fn the_trees_of_an_xtree_report_are_measures_of_one_moment() {
    let totals = |path| {
        let totals = &trace(&format!("memory --strict --format json {path}")).json()["totals"];
        json!(
            [
                "allocations",
                "requested_bytes",
                "peak_bytes",
                "live_bytes",
                "leaked_blocks"
            ]
            .map(|key| &totals[key])
        )
    };
    let [full, allocs] = [
        "tests/data/heap/xtree-full.ms",
        "tests/data/heap/xtree-allocs.ms",
    ];
    assert_eq!(totals(full), json!([54, 170_936, null, 3000, 3]));
    assert_eq!(totals(allocs), json!([null, null, null, 3000, 3]));
    for weight in ["requested", "allocations", "live"] {
        let [ours, dhats] =
            [full, DHAT].map(|path| trace(&format!("flame --weight {weight} {path}")).stacks());
        assert_eq!(ours, dhats, "{weight}");
    }
    assert_eq!(
        trace(&format!("flame {allocs}")).ok().out,
        "main;leak;grab 3000\n"
    );
    assert_eq!(
        trace(&format!("flame --weight freed {full}")).ok().out,
        "main;churn 102400\nmain;spike 65536\n"
    );
    assert_eq!(
        trace(&format!("flame --weight samples -t freed {full}"))
            .ok()
            .out,
        "main;churn 50\nmain;spike 1\n"
    );

    let text = read_text(full);
    let cut = fed(
        "flame --weight live",
        &text[..text.find("snapshot=4").unwrap()],
    );
    assert_eq!(
        cut.ok().says("4 of valgrind's 2 or 6 trees").out,
        "main;leak;grab 3000\n"
    );
    fed("flame", text.replace("totBk :", "other :")).fails(1, "measures 'other'");
}

const HEAPTRACK_HEADER: &str = "desc: heaptrack\ncmd: ./a\ntime_unit: s\n";

/// A snapshot as `heaptrack_print --print-massif` writes it. Its root says that it has `callers`,
/// which `tree` lists.
fn heaptrack_snapshot(number: u32, time: &str, bytes: u32, tree: Option<(u32, &str)>) -> String {
    let tree = tree.map_or("empty\n".to_owned(), |(callers, tree)| {
        format!("detailed\nn{callers}: {bytes} (heap allocation functions) malloc/new/new[], --alloc-fns, etc.\n{tree}")
    });
    format!(
        "#-----------\nsnapshot={number}\n#-----------\ntime={time}\nmem_heap_B={bytes}\nmem_heap_extra_B=0\n\
         mem_stacks_B=0\nheap_tree={tree}"
    )
}

#[test]
fn massif_from_heaptrack_has_times_in_seconds_and_its_header_at_either_end() {
    // Callers that hold nothing are counted, but not listed.
    let first = " n2: 60 0x1: inflate (/lib/libz.so.1)\n  n0: 60 0x2: main (a.c:1)\n n0: 40 0x3: load(int) (???)\n";
    let snapshots = [
        heaptrack_snapshot(0, "0.25", 100, Some((3, first))),
        heaptrack_snapshot(1, "2", 300, None),
        heaptrack_snapshot(2, "2.501", 30, Some((1, " n0: 30 0x4: later (a.c:2)\n"))),
        heaptrack_snapshot(3, "1e+06", 7, Some((2, " n0: 7 0x5: last (a.c:3)\n"))),
    ]
    .concat();
    for text in [
        format!("{HEAPTRACK_HEADER}{snapshots}"),
        format!("{snapshots}{HEAPTRACK_HEADER}"),
    ] {
        let peak = fed("flame --strict", &text)
            .ok()
            .says("largest snapshot, of 300 bytes");
        assert_eq!(peak.out, "load(int) 40\nmain;inflate 60\n");
        assert!(!peak.err.contains("clock"), "{}", peak.err);
        assert_eq!(
            fed("flame --weight live --until +2.250s", &text).ok().out,
            peak.out
        );
        assert_eq!(
            fed("flame --weight live --until +2.252s", &text).ok().out,
            "later 30\n"
        );
        let late = |flags| {
            fed(&format!("flame --since +999999s {flags}"), &text)
                .ok()
                .out
        };
        assert_eq!(late(""), "later 30\n");
        assert_eq!(late("--born-in-slice"), "last 7\n");
    }
}

#[test]
fn massif_from_heaptrack_without_stacks_still_has_its_sizes() {
    // The trees of heaptrack 1.4 and 1.5 are all like this.
    let tree = Some((1, " n0: 0 in 2 places, all below massif's threshold (1)\n"));
    let snapshots = [
        (0, "0.01", 50, tree),
        (1, "0.02", 90, None),
        (2, "0.03", 20, tree),
    ]
    .map(|(number, time, bytes, tree)| heaptrack_snapshot(number, time, bytes, tree))
    .concat();
    let text = format!("{snapshots}{HEAPTRACK_HEADER}");
    assert_eq!(
        fed("flame", &text)
            .ok()
            .says("the recording that heaptrack_print made it from")
            .out,
        "[unknown] 90\n"
    );
    assert_eq!(fed("flame --weight live", &text).ok().out, "[unknown] 20\n");
    assert_eq!(
        fed("flame", snapshots)
            .ok()
            .says("before any time_unit")
            .out,
        "[unknown] 90\n"
    );
}
