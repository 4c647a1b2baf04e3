//! The scan at the end of `trace record --heap --pid`, which joins new blocks to older ones.

use std::process::Command;

use serde_json::json;

use super::super::live::LiveRecording;
use super::super::machine::{may_attach, samplers};
use super::snapshot::{Running, held_by, running_program};
use super::{MIB, allocators, memory, recorder_with};
use crate::support::{Run, Scratch, trace};

/// Records until some new sessions have been seen. Returns how many thousands were added meanwhile.
fn record_growth(scratch: &Scratch, running: &mut Running, sampler: &str) -> (Run, u64) {
    let flags = format!("--heap {sampler} --pid {}", running.pid);
    let mut rounds = 0;
    let recording = LiveRecording::start(scratch, recorder_with(scratch, &flags, ""))
        .wait_for_report("flame --weight live", |report| {
            running.grow();
            rounds += 1;
            report.out.contains("add_sessions")
        });
    (recording.detach().ok(), rounds)
}

#[test]
fn older_blocks_join_the_scan_and_the_account_but_are_no_allocations() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&["-fno-inline"]);
    for sampler in samplers() {
        let mut running = Running::of(&scratch, "threads fragments lose");
        let (run, rounds) = record_growth(&scratch, &mut running, sampler);
        run.says("Allocated while recording")
            .says("from before the recording");
        let file = scratch.word("perf.data");
        let report = memory(&scratch, "--weight live --min-weight 0");
        let totals = &report["totals"];
        assert_eq!(totals["leaked_bytes"], running.lost, "{sampler}");
        assert_eq!(totals["unscanned_bytes"], 0);
        assert_eq!(report["not_seen"], json!([]));
        assert_eq!(held_by("kept", &file), running.kept);
        // A found block may have 16 bytes more than were asked for.
        let sessions = (1 + rounds) * 1000 * 1000;
        assert!((sessions..sessions / 1000 * 1016).contains(&held_by("sessions", &file)));

        let new = trace(&format!("flame --weight live {file}")).through("add_sessions");
        assert_eq!(totals["requested_bytes"].as_f64(), Some(new));
        let account = &report["resident"]["at_widest_gap"];
        let bytes = |part: &str| account[part].as_u64().unwrap();
        assert!(bytes("live_bytes") > running.kept, "{account}");
        assert!(
            bytes("unexplained_bytes") + bytes("undivided_bytes") < MIB,
            "{account}"
        );
        assert!(totals["pinned_bytes"].as_u64() > Some(0));
        running.grow();
    }
}

#[test]
fn with_another_allocator_no_block_is_called_lost() {
    if !may_attach() {
        return;
    }
    let scratch = running_program(&["-fno-inline"]);
    for allocator in allocators().into_iter().filter(|it| !it.is_empty()) {
        let mut program = Command::new(scratch.path("program"));
        let mut running = Running::start(program.env("LD_PRELOAD", &allocator));
        let (run, _) = record_growth(&scratch, &mut running, "");
        assert!(!run.err.contains("Leaked"), "{}", run.err);
        let report = memory(&scratch, "");
        assert_eq!(
            report["not_seen"][0]["cause"], "older_blocks",
            "{allocator}: {report}"
        );
        assert_eq!(report["resident"]["at_widest_gap"]["returnable_bytes"], 0);
    }
}
