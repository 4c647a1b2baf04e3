//! The neighbours' formats, against their own tools' answers.

mod chrome;
mod chrome_producers;
mod ftrace;
mod go;
mod heaps;
mod jfr;
#[cfg(target_os = "linux")]
mod json_memory;
mod profilers;

use crate::support::{NAMES, fed, read, read_text, stacks, trace};

#[test]
fn every_column_of_a_pprof_file_is_a_weight() {
    let cpu = trace("flame --weight samples tests/data/other/cpu.pb.gz");
    assert_eq!((cpu.through(""), cpu.through("main.fib")), (137.0, 76.0));
    assert_eq!(
        trace("flame --weight inuse_space tests/data/other/heap.pb.gz").through("main.leakBuffers"),
        4_195_936.0
    );
    assert_eq!(
        trace("memory --format json tests/data/other/heap.pb.gz").json()["totals"]["leaked_bytes"],
        4_207_968
    );
}

#[test]
fn raw_addresses_are_placed_by_their_maps() {
    assert_eq!(
        trace(&format!(
            "flame {NAMES} --weight samples tests/data/other/cpu.prof"
        ))
        .through("Hidden::run"),
        11.0
    );
    assert_eq!(
        trace(&format!("flame {NAMES} tests/data/other/addresses.json")).through("main;child_work"),
        41.0
    );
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
    assert_eq!(
        trace("flame --weight samples tests/data/other/dmdprof.json.gz")
            .through("std/meta.d:120:13"),
        281.0
    );
    assert_eq!(
        trace("top --format json tests/data/other/dmdprof.json.gz").json()["total"],
        4.545
    );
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
    let node = |id, child| {
        format!(r#"{{"id":{id},"callFrame":{{"functionName":"f"}},"children":[{child}]}}"#)
    };
    for (input, cause) in [
        (
            "just some words\n".into(),
            "perf.data, core file, OSv trace",
        ),
        ("{\"functions\": [\n{\"name\": }".into(), "line 2 column 10"),
        (
            r#"{"functions":[],"events":[{"callchain":[4],"cost":[1]}]}"#.into(),
            "events[0]: function 4 is out of range",
        ),
        (
            format!(
                r#"{{"nodes":[{},{}],"samples":[1]}}"#,
                node(1, 2),
                node(2, 1)
            )
            .into_bytes(),
            "cycle",
        ),
        (
            format!(r#"{{"nodes":[{}],"samples":[1]}}"#, node(1, 9)).into_bytes(),
            "node 9 is out of range",
        ),
        (
            read("tests/data/other/cpu.pb.gz")[..1001].to_vec(),
            "offset",
        ),
        (Vec::new(), "empty"),
    ] {
        fed("flame -", input)
            .fails(1, cause)
            .says("standard input: ");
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
    assert_eq!(
        fed("flame", profile(inode + 1))
            .says("not the file that was recorded")
            .out,
        "[demo] 1\n"
    );
}

/// A pprof file. Function N has the name `names[N - 1]`, and location N the functions `locations[N
/// - 1]`, innermost first.
#[derive(Default)]
pub struct Pprof<'a> {
    pub names: &'a [&'a str],
    pub locations: Vec<Vec<u64>>,
    /// Locations, innermost first, and a value for each of `alloc_space` and `inuse_space`.
    pub samples: Vec<(Vec<u64>, [i64; 2])>,
    pub drop_and_keep: [&'a str; 2],
}

impl Pprof<'_> {
    pub fn encode(&self) -> Vec<u8> {
        use prost::encoding::{bytes, int64, uint64};
        let numbers = |fields: &[u64]| {
            let mut message = Vec::new();
            (1..)
                .zip(fields)
                .for_each(|(tag, number)| uint64::encode(tag, number, &mut message));
            message
        };
        let mut file = Vec::new();
        bytes::encode_repeated(1, &[numbers(&[1, 3]), numbers(&[2, 3])], &mut file);
        for (locations, values) in &self.samples {
            let mut sample = Vec::new();
            uint64::encode_packed(1, locations, &mut sample);
            int64::encode_packed(2, values, &mut sample);
            bytes::encode(2, &sample, &mut file);
        }
        for (id, functions) in (1..).zip(&self.locations) {
            let mut location = numbers(&[id]);
            (1..)
                .zip(functions)
                .for_each(|(line, &id)| bytes::encode(4, &numbers(&[id, line]), &mut location));
            bytes::encode(4, &location, &mut file);
        }
        let fixed = [
            "",
            "alloc_space",
            "inuse_space",
            "bytes",
            self.drop_and_keep[0],
            self.drop_and_keep[1],
        ];
        (1..=self.names.len() as u64)
            .for_each(|id| bytes::encode(5, &numbers(&[id, id + 5]), &mut file));
        fixed
            .iter()
            .chain(self.names)
            .for_each(|text| bytes::encode(6, &text.as_bytes().to_vec(), &mut file));
        uint64::encode(7, &4, &mut file);
        uint64::encode(8, &5, &mut file);
        file
    }
}

#[test]
fn pprof_drops_the_frames_that_its_writer_marked() {
    let file = Pprof {
        names: &[
            "main",
            "hook_enter(int)",
            "inner",
            "hook_user",
            "unhook",
            "work",
        ],
        locations: vec![vec![1], vec![2], vec![3], vec![4], vec![5], vec![3, 2, 6]],
        samples: [
            vec![3, 2, 1],
            vec![4, 1],
            vec![5, 1],
            vec![3, 6, 1],
            vec![3, 2],
        ]
        .map(|stack| (stack, [1, 1]))
        .into(),
        drop_and_keep: ["hook_[a-z]+", "hook_user"],
    };
    let expected =
        "hook_enter(int);inner 1\nmain 1\nmain;hook_user 1\nmain;unhook 1\nmain;work 1\n";
    assert_eq!(fed("flame", file.encode()).ok().out, expected);
    fed(
        "flame",
        Pprof {
            drop_and_keep: ["(", ""],
            ..file
        }
        .encode(),
    )
    .ok()
    .says("drop_frames");
}

#[test]
fn a_location_whose_mapping_is_not_in_the_pprof_file_has_none() {
    assert_eq!(
        trace("flame --strict tests/data/other/no-mapping.pb")
            .ok()
            .out,
        "work 5\n"
    );
}

#[test]
fn what_shrank_in_a_pprof_difference_is_a_column_of_its_own() {
    let samples = vec![(vec![1], [8, 5]), (vec![2], [2, -7])];
    let file = Pprof {
        names: &["fill", "drain"],
        locations: vec![vec![1], vec![2]],
        samples,
        ..Pprof::default()
    }
    .encode();
    assert_eq!(
        fed("flame --strict --weight alloc_space", &file).ok().out,
        "drain 2\nfill 8\n"
    );
    assert_eq!(
        fed("flame", &file)
            .ok()
            .says("--weight inuse_space_decrease")
            .out,
        "fill 5\n"
    );
    assert_eq!(
        fed("flame --weight inuse_space_decrease", &file).ok().out,
        "drain 7\n"
    );
}

#[test]
fn gperftools_signal_frame_is_dropped_but_not_a_caller_that_all_samples_share() {
    let map = "00400000-00402000 r-xp 00000000 08:01 0 /app\n00500000-00502000 r-xp 00000000 08:01 0 /libc.so.6\n\
               00600000-00602000 r-xp 00000000 08:01 0 /main\n";
    let folded = |addresses: &[u64]| {
        let words = [
            &[0, 3, 0, 1000, 0, 2, addresses.len() as u64],
            addresses,
            &[0, 1, 0],
        ]
        .concat();
        let bytes: Vec<_> = words
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .chain(map.bytes())
            .collect();
        fed("flame -x --weight samples", bytes).ok().out
    };
    for addresses in [
        &[0x400010, 0x400900, 0x400010, 0x600010][..],
        &[0x400010, 0x500020, 0x500900, 0x400010, 0x600010],
        &[0x400010, 0x500900, 0x600010],
        &[0x400010, 0x600010],
    ] {
        assert_eq!(folded(addresses), "[main];[app] 2\n", "{addresses:x?}");
    }
}

#[test]
fn v8s_older_layout_is_read_however_deep() {
    let node = |id| {
        format!(
            r#"{{"functionName":"f","url":"a.js","lineNumber":3,"hitCount":0,"id":{id},"children":["#
        )
    };
    let tree = (2..=300).map(node).collect::<String>() + &"]}".repeat(299);
    let text = format!(
        r#"{{"head":{{"functionName":"(root)","children":[{tree}],"hitCount":0,"id":1}},"startTime":1,"endTime":1.005,
            "samples":[2,300,300],"timestamps":[1001000,1002000,1004000]}}"#
    );
    assert_eq!(
        fed("flame", &text).ok().out,
        format!("f 1\n{}f 2\n", "f;".repeat(298))
    );
    assert!((fed("flame --weight period", &text).through("") - 4e6).abs() < 2.0);
    // This layout counts the line of a declaration from 1.
    let function = &fed("top --format json", &text).json()["rows"][0];
    assert!(
        function["file"] == "a.js" && function["line"] == 3,
        "{function}"
    );
}

#[test]
fn only_the_trailer_ends_a_gperftools_profile() {
    let file = |records: &[u64]| -> Vec<u8> {
        [&[0, 3, 0, 1000, 0], records]
            .concat()
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .collect()
    };
    let with_empty_record = file(&[2, 1, 0x10, 0, 1, 0x20, 3, 1, 0x30, 0, 1, 0]);
    assert_eq!(
        fed("flame --weight samples", with_empty_record).through(""),
        5.0
    );
    let zeroed = file(&[2, 1, 0x10, 0, 0, 0, 0]);
    assert_eq!(
        fed("flame --weight samples", zeroed)
            .says("truncated or damaged")
            .through(""),
        2.0
    );
}
