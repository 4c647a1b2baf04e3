//! Inputs that are large in one way: below the limits they work, and above them they are refused.

#[cfg(target_os = "linux")]
mod address_space;

use crate::formats::Pprof;
use crate::support::{fed, gzip};

#[test]
fn a_very_deep_stack_works_in_every_view() {
    // A line for each depth keeps the tree from collapsing into one node.
    let stack = |depth| {
        (0..depth)
            .map(|level| format!("f{level}"))
            .collect::<Vec<_>>()
            .join(";")
    };
    let text = format!("{} 1\n{} 1\n", stack(50_000), stack(49_999));
    for line in [
        "prof",
        "prof --min-weight 0",
        "prof -r --format json",
        "top",
        "flame",
        "report",
        "convert --format pprof",
        "convert --format chrome",
    ] {
        assert!(!fed(line, &text).ok().bytes.is_empty(), "{line}");
    }
    let every_depth: String = (1..=1500)
        .map(|depth| format!("{} 1\n", "f;".repeat(depth)))
        .collect();
    assert_eq!(
        fed("prof -r --min-weight 0", every_depth)
            .ok()
            .out
            .lines()
            .count(),
        1500 + 1
    );
}

#[test]
fn ten_thousand_threads_each_get_a_section() {
    let text: String = (1..=10_000)
        .map(|tid| format!("t {tid} 1.0: 1 cycles: \n\t1 f{tid} (/a)\n\n"))
        .collect();
    for line in ["prof -g thread", "top -g thread"] {
        assert_eq!(
            fed(line, &text).ok().out.matches("=== Thread").count(),
            10_000
        );
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    fed("flame", format!("{} 1\n", "f;".repeat((1 << 20) + 1))).fails(1, "deeper than the limit");
    fed(
        "flame",
        (0..5).fold(b"a 1\n".to_vec(), |bytes, _| gzip(&bytes)),
    )
    .fails(1, "more than 4 layers");
    fed(
        "flame",
        format!("{{\"functions\":[],\"events\":{}", "[".repeat(100_000)),
    )
    .fails(1, "JSON");
    fed("flame", "a 18446744073709551615\nb 1\n").fails(1, "64 bits");
    let sample = |tid: u32| format!("a {tid} 1.0: {} cpu-clock: \n\t1 f (/a)\n\n", u64::MAX / 2);
    for tids in [[1, 1, 1], [1, 2, 3]] {
        fed("processes", tids.map(sample).concat()).fails(1, "64 bits");
    }
    let endless_line = [gzip(b"= Start\n"), gzip(&vec![b'x'; 1 << 20]).repeat(70)].concat();
    fed("flame", endless_line).fails(1, "limit of 64 MiB");
}

#[test]
fn a_declared_count_is_never_trusted() {
    fed("list", [&[3, 0, 0, 0][..], &[0xff; 8]].concat()).fails(1, "truncated at offset 12");
    let header = [
        u64::from_le_bytes(*b"PERFILE2"),
        104,
        144,
        104,
        u64::MAX / 2,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    fed("list", header.map(u64::to_le_bytes).as_flattened()).fails(1, "does not fit");
}

#[test]
fn a_line_just_past_the_limit_is_refused() {
    let line = [gzip(&vec![b'x'; 1 << 20]).repeat(64), gzip(b" 1\n")].concat();
    for start in ["= Start\n", &"a;b 1\n".repeat(30_000)] {
        fed("flame", [gzip(start.as_bytes()), line.clone()].concat()).fails(1, "limit of 64 MiB");
    }
}

#[test]
fn what_is_shared_is_worked_on_once_and_counts_against_a_limit() {
    let deep = || vec![vec![1; 1000], vec![1]];
    let equal = vec![(vec![1; 100], [1, 1]); 5000];
    let file = Pprof {
        names: &["f"],
        locations: deep(),
        samples: equal,
        ..Pprof::default()
    };
    assert_eq!(
        fed("top --format json", file.encode()).json()["total"],
        5000
    );

    let distinct = (0..258)
        .map(|extra| ([vec![1; 1000], vec![2; extra]].concat(), [1, 1]))
        .collect();
    fed(
        "top",
        Pprof {
            samples: distinct,
            ..file
        }
        .encode(),
    )
    .fails(1, "frames for an input of");

    let name = "f".repeat(1 << 20);
    let file = Pprof {
        names: &[&name],
        locations: deep(),
        samples: vec![(vec![1; 100], [1, 1])],
        ..Pprof::default()
    };
    fed("flame", file.encode()).fails(1, "longest names");

    let node = |id: u32| {
        format!(
            r#"{{"id":{id},"callFrame":{{}},"hitCount":1,"children":[{}]}},"#,
            id + 1
        )
    };
    let chain = format!(
        r#"{{"nodes":[{}{{"id":30000,"callFrame":{{}}}}]}}"#,
        (1..30_000).map(node).collect::<String>()
    );
    fed("flame", chain).fails(1, "limit of");
}

#[test]
fn an_abbreviated_folder_counts_each_time_that_it_is_spelt_out() {
    let profile = |mappings: usize| {
        let lines: String = (0..mappings)
            .map(|number| format!("1-2 $build/lib{number}\n"))
            .collect();
        let maps = format!("build=/{}\n{lines}", "a".repeat(4000));
        serde_json::json!({"maps": maps, "samples": [[1]]}).to_string()
    };
    assert_eq!(fed("flame", profile(3)).ok().out, "[lib2] 1\n");
    fed("flame", profile(10_000)).fails(1, "mappings' paths come to more than the limit");
}

#[test]
fn a_massif_stack_counts_each_time_that_it_is_listed() {
    let start = "desc: (none)\ntime_unit: ms\nsnapshot=0\nmem_heap_B=9\nheap_tree=peak\n";
    let text = format!(
        "{start}{}n20000: 0 f\n{}",
        "n1: 0 f\n".repeat(20_000),
        "n0: 1 f\n".repeat(20_000)
    );
    fed("flame", text).fails(1, "frames for an input of");
}

#[test]
fn a_bpftrace_key_may_have_any_number_of_stacks_and_signs() {
    let stacks = format!("@[\n main\n,\n{}]: 1\n", " el0\n,\n".repeat(100_000));
    assert_eq!(
        fed("flame", stacks).ok().out,
        format!("main{} 1\n", ";el0".repeat(100_000))
    );
    let signs = format!("@[\n f{}a.c:1\n]: 1\n", "@".repeat(1 << 20));
    assert_eq!(fed("flame", signs).ok().out, "f 1\n");
}

#[test]
fn a_long_name_of_a_span_is_not_looked_up_again_under_each_caller() {
    let mut frames = vec![serde_json::json!({"name": "f".repeat(1 << 20)})];
    let mut edges = Vec::new();
    for caller in 1..5000 {
        frames.push(serde_json::json!({"name": format!("caller{caller}")}));
        let edge = |side, frame, at| serde_json::json!({"type": side, "frame": frame, "at": at});
        edges.extend([edge("O", caller, caller), edge("O", 0, caller)]);
        edges.extend([edge("C", 0, caller + 1), edge("C", caller, caller + 1)]);
    }
    let file = serde_json::json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "shared": {"frames": frames},
        "profiles": [{"type": "evented", "unit": "seconds", "events": edges}],
    });
    fed("top", file.to_string()).fails(1, "longest names");
}
