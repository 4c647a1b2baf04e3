//! massif, DHAT and V8's heap profiles. valgrind's two are of `tests/programs/spike.c`.

use serde_json::json;

use crate::support::{fed, read_text, trace};

const MASSIF: &str = "tests/data/heap/massif.out";
const DHAT: &str = "tests/data/heap/dhat.json";

#[test]
fn both_of_valgrinds_tools_have_the_programs_peak_and_leak() {
    for path in [MASSIF, DHAT] {
        assert_eq!(
            trace(&format!("flame --strict --weight peak {path}")).ok().out,
            "main;leak;grab 3000\nmain;spike;grab 65536\n"
        );
        assert_eq!(trace(&format!("flame --weight leaked {path}")).ok().out, "main;leak;grab 3000\n");
        trace(&format!("top --by line --weight peak {path}")).shows("heap.c:9");
    }
}

#[test]
fn each_tells_only_the_totals_that_it_has() {
    let totals = |path| {
        let totals = &trace(&format!("memory --format json {path}")).json()["totals"];
        json!(["allocations", "requested_bytes", "peak_bytes", "leaked_bytes", "leaked_blocks"].map(|key| &totals[key]))
    };
    assert_eq!(totals(DHAT), json!([54, 170_936, 68_536, 3000, 3]));
    assert_eq!(totals(MASSIF), json!([null, null, 68_536, 3000, null]));
    assert_eq!(totals("tests/data/heap/work.heapprofile.gz"), json!([null, null, null, 92_640, null]));
    assert_eq!(trace(&format!("flame --weight written {DHAT}")).through("churn"), 102_400.0);
}

#[test]
fn massifs_snapshots_are_a_timeline_that_can_be_sliced() {
    let report = trace(&format!("memory --timeline --format json {MASSIF}")).json();
    let levels: Vec<_> =
        report["timeline"]["live_bytes"].as_array().unwrap().iter().map(|bytes| bytes.as_u64().unwrap()).collect();
    assert_eq!((levels.first(), levels.iter().max()), (Some(&3000), Some(&68_536)));
    assert_eq!(trace(&format!("flame --since 50% {MASSIF}")).ok().out, "main;churn;grab 2048\nmain;leak;grab 3000\n");
}

#[test]
fn what_massif_does_not_place_is_still_counted() {
    let start = "desc: (none)\ncmd: a\ntime_unit: ms\nsnapshot=0\ntime=5\nmem_heap_B=100\n";
    let tree = "heap_tree=peak\nn2: 100 (heap allocation functions)\n n1: 90 0x1: ??? (in /lib/libz.so)\n  \
                n0: 70 0x2: main (a.c:1)\n n0: 10 in 3 places, all below massif's threshold (1.00%)\n";
    let expected = "[below the threshold] 10\n[libz.so] 20\nmain;[libz.so] 70\n";
    assert_eq!(fed("flame", format!("{start}{tree}")).ok().out, expected);
    assert_eq!(fed("flame", format!("{start}heap_tree=empty\n")).ok().says("--detailed-freq").out, "[unknown] 100\n");
    assert_eq!(fed("flame", format!("{start}{tree}{start}{}", &tree[..80])).ok().says("truncated").out, expected);
}

#[test]
fn dhat_may_count_something_else_and_must_be_of_a_known_version() {
    let text = r#"{"dhatFileVersion":2,"mode":"rust-ad-hoc","bklt":false,"bsu":"units","pps":[{"tb":9,"tbk":2,"fs":[1,2]}],
                   "ftbl":["[root]","0x10: a::inner (src/a.rs:3:9)","0x10: a::main (src/a.rs:8:5)"]}"#;
    assert_eq!(fed("flame", text).ok().out, "a::main;a::inner 9\n");
    assert_eq!(fed("flame --no-inline --weight samples", text).ok().out, "a::main 2\n");
    fed("flame", read_text(DHAT).replace("Version\":2", "Version\":3")).fails(1, "version 3");
}
