//! The overview's lines on the processes that were killed, and their JSON.

use serde::Serialize;

use super::json::object;
use super::memory::sparkline;
use super::text::{Paint, bytes, duration, escape_controls};
use crate::diagnostics::counted;
use crate::model::{OomCounter, ProcessEnding};
use crate::reports::overview::{KilledProcess, Overview, ProcessGrowth};

/// The text names at most this many processes, and counts the others.
const MAX_NAMED: usize = 3;

/// What is known of how a process ended, to follow its name.
fn cause(ending: &ProcessEnding) -> String {
    let limit = ending.limit_bytes.map_or(String::new(), |limit| {
        format!(" at its cgroup's limit of {}", bytes(limit))
    });
    match (ending.signal_name(), ending.oom_kill) {
        (Some(_), Some(OomCounter::Cgroup)) => format!("was killed by the OOM killer{limit}"),
        (Some(signal), Some(OomCounter::Machine)) => {
            format!("was killed by {signal}, just as the OOM killer struck on this machine")
        }
        (Some(signal), None) => format!("was killed by {signal}"),
        (None, _) => format!("ended just as the OOM killer struck{limit}"),
    }
}

fn message(KilledProcess { pid, ending, .. }: &KilledProcess) -> String {
    format!("{} ({pid}) {}", ending.name, cause(ending))
}

fn chart_line(growth: &ProcessGrowth) -> String {
    let length = growth.step.saturating_mul(growth.resident.len() as u64);
    format!(
        "  {}  resident memory over {}, up to {}",
        sparkline(&growth.resident),
        duration(length),
        bytes(growth.peak())
    )
}

/// The section, after a blank line. Endings such as by Ctrl-C or a closed pipe are only in JSON.
pub fn lines(overview: &Overview, paint: Paint) -> Vec<String> {
    let mut lines = Vec::new();
    let grave = Vec::from_iter(
        overview
            .killed
            .iter()
            .filter(|one| !one.ending.is_routine()),
    );
    for (rank, killed) in grave.iter().take(MAX_NAMED).enumerate() {
        let growth = overview
            .growth
            .as_ref()
            .filter(|one| rank == 0 && one.is_killed);
        let size = match killed.ending.resident_bytes {
            size @ 1.. if growth.is_none() => format!(", with up to {} resident", bytes(size)),
            _ => String::new(),
        };
        let text = paint.bold(escape_controls(&message(killed)));
        lines.push(format!(
            "{text}, {} into the recording{size}",
            duration(killed.offset)
        ));
        lines.extend(growth.map(chart_line));
    }
    if let others @ 1.. = grave.len().saturating_sub(MAX_NAMED) {
        let others = counted(others as u64, "more kill");
        lines.push(format!("  and {others}, which --format json lists"));
    }
    if let Some(growth) = overview.growth.as_ref().filter(|one| !one.is_killed) {
        let limit = growth.limit.map_or(String::new(), |limit| {
            format!(", under its cgroup's limit of {}", bytes(limit))
        });
        let text = format!(
            "{} ({}) was running where the recording stops",
            growth.name, growth.pid
        );
        lines.extend([
            paint.bold(escape_controls(&text)) + &limit,
            chart_line(growth),
        ]);
    }
    if !lines.is_empty() {
        lines.insert(0, String::new());
    }
    lines
}

pub fn json(killed: &KilledProcess) -> impl Serialize {
    let ending = &killed.ending;
    object! {
        pid: killed.pid,
        name: &ending.name,
        offset_ns: killed.offset,
        signal: ending.signal_name(),
        oom_kill: ending.oom_kill,
        limit_bytes: ending.limit_bytes,
        resident_bytes: ending.resident_bytes,
        message: message(killed),
    }
}

pub fn growth_json(growth: &ProcessGrowth) -> impl Serialize {
    object! {
        pid: growth.pid,
        name: &growth.name,
        is_killed: growth.is_killed,
        limit_bytes: growth.limit,
        offset_ns: growth.offset,
        step_ns: growth.step,
        resident_bytes: &growth.resident,
    }
}
