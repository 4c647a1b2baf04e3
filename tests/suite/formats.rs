//! The neighbours' formats, against their own tools' answers.

use crate::support::{NAMES, fed, read, read_text, stacks, trace};

#[test]
fn every_column_of_a_pprof_file_is_a_weight() {
    let cpu = trace("flame --weight samples tests/data/other/cpu.pb.gz");
    assert_eq!((cpu.through(""), cpu.through("main.fib")), (137.0, 76.0));
    assert_eq!(
        trace("flame --weight inuse_space tests/data/other/heap.pb.gz").through("main.leakBuffers"),
        4_195_936.0
    );
    assert_eq!(trace("memory --format json tests/data/other/heap.pb.gz").json()["totals"]["leaked_bytes"], 4_207_968);
}

#[test]
fn raw_addresses_are_placed_by_their_maps() {
    assert_eq!(
        trace(&format!("flame {NAMES} --weight samples tests/data/other/cpu.prof")).through("Hidden::run"),
        11.0
    );
    assert_eq!(trace(&format!("flame {NAMES} tests/data/other/addresses.json")).through("main;child_work"), 41.0);
}

#[test]
fn a_v8_profile_folds_as_its_tree_does() {
    assert_eq!(
        trace("flame tests/data/other/work.cpuprofile").stacks(),
        stacks(&read_text("tests/data/other/work.folded"))
    );
}

#[test]
fn source_positions_get_readable_labels() {
    assert_eq!(trace("flame --weight samples tests/data/other/dmdprof.json.gz").through("std/meta.d:120:13"), 281.0);
    assert_eq!(trace("top --format json tests/data/other/dmdprof.json.gz").json()["total"], 4.545);
}

#[test]
fn a_histogram_accounts_for_every_sample() {
    let reply = r#"{"ok":true,"supported":1,"samples":20,"unbinned":3,"top":[["0x7FFF00000000",6],["0x0",2]]}"#;
    assert_eq!(
        fed("flame -e tests/data/other/sym.exe", reply).ok().out,
        "[below the cut] 9\n[outside the image] 8\n[unbinned] 3\n"
    );
}

#[test]
fn malformed_input_gives_the_position_and_the_cause() {
    let node = |id, child| format!(r#"{{"id":{id},"callFrame":{{"functionName":"f"}},"children":[{child}]}}"#);
    for (input, cause) in [
        ("just some words\n".into(), "tried perf.data, OSv trace"),
        ("{\"functions\": [\n{\"name\": }".into(), "line 2 column 10"),
        (r#"{"functions":[],"events":[{"callchain":[4],"cost":[1]}]}"#.into(), "events[0]: function 4 is out of range"),
        (format!(r#"{{"nodes":[{},{}],"samples":[1]}}"#, node(1, 2), node(2, 1)).into_bytes(), "cycle"),
        (format!(r#"{{"nodes":[{}],"samples":[1]}}"#, node(1, 9)).into_bytes(), "node 9 is out of range"),
        (read("tests/data/other/cpu.pb.gz")[..1001].to_vec(), "offset"),
        (Vec::new(), "empty"),
    ] {
        fed("flame -", input).fails(1, cause).says("standard input: ");
    }
}

#[cfg(unix)]
#[test]
fn another_file_at_the_recorded_path_gives_no_names() {
    let path = crate::support::root().join("samples/demo");
    let profile = |inode: u64| {
        serde_json::json!({"maps": format!("401000-402000 r-xp 1000 0:0 {inode} {}", path.display()), "samples": [[0x401110]]}).to_string()
    };
    let inode = std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap());
    assert_eq!(fed("flame", profile(inode)).ok().out, "validate 1\n");
    assert_eq!(fed("flame", profile(inode + 1)).says("not the file that was recorded").out, "[demo] 1\n");
}
