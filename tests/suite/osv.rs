//! OSv traces, against the layouts of `trace.py`.

#[cfg(unix)]
mod extract;
mod generated;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod names;
mod ranges;
mod sampler;
mod schedule;

use crate::support::{Scratch, command, fed, gzip, has, read, read_text, root, trace};

/// Two runs of `plant.so`, which waits 1 s for a lock, spins for 2 s and then reads a file. The
/// second also traces `malloc`, and one of its rings wrapped.
const PLANT: &str = "tests/data/osv/plant.trace.zst";
pub const WRAPPED: &str = "tests/data/osv/plant-wrapped.trace.zst";

#[test]
fn reports_have_the_layouts_of_trace_py() {
    for line in [
        "prof -S --max-levels 2 samples/cpu.trace",
        "summary --timed samples/cpu.trace",
        "prof-lock -S -g thread samples/sched.trace",
        "prof-idle -S samples/sched.trace",
        "prof-timed -S -t vfs_open tests/data/osv/vfs.trace",
        "wakeup-latency --since 0.770628 --until 0.831745 samples/sched.trace",
        "cpu-load --since 0.770628 --until 0.831745 samples/sched.trace",
        "list tests/data/osv/types.trace",
        "list-timed tests/data/osv/nested.trace",
        "memory-analyzer -g allocator -S samples/tracefile",
    ] {
        let name = line.split(' ').next().unwrap();
        assert_eq!(
            trace(line).ok().out,
            read_text(&format!("tests/data/osv/expected/{name}.txt")),
            "{line}"
        );
    }
}

#[test]
fn the_three_promised_commands_work_beside_a_tracefile() {
    let run = |line| {
        crate::support::Run::from(
            command(line)
                .current_dir(root().join("samples"))
                .output()
                .unwrap(),
        )
        .ok()
    };
    run("prof --caller-oriented").shows(") All");
    run("memory --group-by alloc_len").shows("4096 allocated");
    assert!(run("flame").through("leak_small()") > 0.0);
}

#[test]
fn a_pipe_and_compression_change_nothing() {
    let plain = read("tests/data/osv/net.trace");
    let expected = trace("list tests/data/osv/net.trace").ok().out;
    for bytes in [
        gzip(&plain),
        zstd::encode_all(&plain[..], 1).unwrap(),
        plain,
    ] {
        assert_eq!(fed("list", bytes).ok().out, expected);
    }
}

#[test]
fn both_byte_orders_of_a_dump_agree() {
    let little = trace("list -b tests/data/osv/little-endian.dump").shows("lowest");
    assert_eq!(
        trace("list -b tests/data/osv/big-endian.dump").ok().out,
        little.out
    );
}

#[test]
fn a_converted_dump_lists_as_the_dump_does() {
    let scratch = Scratch::new();
    trace(&format!(
        "convert-dump -f tests/data/osv/net.dump.zst {}",
        scratch.word("out")
    ))
    .ok()
    .shows("Converting dump");
    let expected = trace("list -b -x tests/data/osv/net.dump.zst")
        .shows("tcp_state")
        .out;
    assert_eq!(
        trace(&format!("list -b -x {}", scratch.word("out")))
            .ok()
            .out,
        expected
    );
}

#[test]
fn a_cut_trace_keeps_its_whole_events() {
    let whole = trace("list samples/sched.trace").ok().out;
    let cut = fed("list", &read("samples/sched.trace")[..100_001])
        .ok()
        .says("truncated inside the event at offset");
    assert!(cut.out.lines().count() > 500 && whole.starts_with(&cut.out));
}

#[test]
fn an_empty_report_says_what_the_trace_holds() {
    let run = trace("prof -t sampler_tik samples/cpu.trace")
        .ok()
        .says("no event called 'sampler_tik'")
        .says("sampler_tick (3275)");
    assert_eq!(run.out, "");
    trace("prof-wait samples/cpu.trace")
        .ok()
        .says("--trace=sched_wait");
    trace("cpu-load samples/cpu.trace")
        .ok()
        .says("--trace=sched_load");
    trace("cpu-load --cpus 64 samples/sched.trace")
        .ok()
        .says("fewer CPUs than --cpus");
}

#[test]
fn missing_sources_of_names_are_named() {
    trace("prof -e missing.elf samples/cpu.trace").fails(1, "missing.elf");
    trace("prof -S tests/data/osv/types.trace").fails(1, "types.trace.symbols");
}

#[test]
fn a_group_that_is_pruned_away_keeps_its_heading() {
    assert!(
        trace("prof -S -g thread --min-hits 5 samples/cpu.trace")
            .ok()
            .out
            .ends_with("===\n\n")
    );
}

#[test]
fn packets_are_decoded_as_tcpdump_decodes_them() {
    let ours = trace("list --tcpdump --format json tests/data/osv/net.trace").json();
    let is_packet = |event: &&serde_json::Value| {
        ["net_packet_in", "net_packet_out"].contains(&event["name"].as_str().unwrap())
    };
    let ours: Vec<_> = ours["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_packet)
        .map(|event| event["text"].as_str().unwrap())
        .collect();
    assert!(ours.iter().any(|text| text.contains("Flags [S.]")));
    trace("list -t tcp_state --tcpdump tests/data/osv/net.trace").shows("CLOSED -> LISTEN");
    if !has("tcpdump") {
        return;
    }
    let scratch = Scratch::new();
    trace(&format!(
        "pcap-dump tests/data/osv/net.trace -o {}",
        scratch.word("net.pcap")
    ))
    .ok();
    let pcap = std::fs::File::open(scratch.path("net.pcap")).unwrap();
    let theirs = std::process::Command::new("tcpdump")
        .args(["-nn", "-t", "-S", "-r", "-"])
        .stdin(pcap)
        .output()
        .unwrap();
    let theirs = String::from_utf8(theirs.stdout).unwrap();
    assert_eq!(theirs.lines().count(), ours.len());
    // tcpdump goes on to decode some protocols above TCP and UDP, and some beside IP.
    for (theirs, ours) in theirs
        .lines()
        .zip(ours)
        .filter(|(_, ours)| !ours.contains("UDP") && !ours.starts_with("ethertype"))
    {
        assert!(theirs.starts_with(ours), "{theirs}\n{ours}");
    }
    assert_eq!(
        trace("tcpdump tests/data/osv/net.trace")
            .ok()
            .out
            .lines()
            .count(),
        theirs.lines().count()
    );
}

#[test]
fn a_missing_tcpdump_gets_the_cure() {
    let run: crate::support::Run = command("tcpdump tests/data/osv/net.trace")
        .env("PATH", "")
        .output()
        .unwrap()
        .into();
    run.fails(1, "trace list --tcpdump");
}
