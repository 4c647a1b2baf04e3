//! Writes a profile in other tools' formats. speedscope's and gprof2dot's are short enough to be
//! here, and each of the others has a module.
//!
//! [`settle_stacks`](crate::reports::call_graph::settle_stacks) must have been called on a profile
//! before it is exported.

pub(crate) mod chrome;
pub(crate) mod dot;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
pub(crate) mod pprof;
pub(crate) mod script;

use std::io::Write;

use super::json::{self, object, streamed};
use crate::diagnostics::Result;
use crate::model::{ThreadKey, UnitKind};
use crate::profile::{Profile, ThreadInfo};
use crate::reports::call_graph::{samples_by_thread, stack_weights};

/// A thread's name and id, as the title of its track in a viewer.
fn thread_title(profile: &Profile, thread: ThreadInfo) -> String {
    let has_id = thread.key() != ThreadKey::default();
    match &profile.tables.strings[thread.name] {
        "" if has_id => format!("[unknown] ({})", thread.id_text()),
        name if has_id => format!("{name} ({})", thread.id_text()),
        "" => "all threads".to_owned(),
        name => name.to_owned(),
    }
}

/// The name of each of the profile's frames, in the order of their ids, which the exported stacks
/// refer to.
fn frame_names(profile: &Profile) -> impl Iterator<Item = &str> {
    let entries = &profile.tables.entries;
    entries.ids().map(|entry| entries.name(entry))
}

/// Writes speedscope's JSON, with one sampled profile for each thread and its samples in time
/// order. The heaviest thread comes first.
pub fn write_speedscope(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let unit = profile.unit();
    let unit_name = if matches!(unit.measure, UnitKind::Nanoseconds | UnitKind::Bytes) {
        unit.name()
    } else {
        "none"
    };
    let mut threads = samples_by_thread(profile);
    threads.sort_by_key(|(_, samples)| std::cmp::Reverse(profile.sum(samples)));
    let profiles = threads.iter().map(|(thread, samples)| {
        // Neighbouring samples that have the same stack are written as one.
        let runs = || samples.chunk_by(|&a, &b| profile.sample(a).stack == profile.sample(b).stack);
        let stacks = runs().map(|run| {
            let frames = profile.entries_of(run[0]).into_iter().rev();
            streamed(frames.map(|entry| entry.0))
        });
        object! {
            r#type: "sampled",
            name: thread_title(profile, *thread),
            unit: unit_name,
            startValue: 0,
            endValue: unit.amount(profile.sum(samples).weight),
            samples: streamed(stacks),
            weights: streamed(runs().map(|run| unit.amount(profile.sum(run).weight))),
        }
    });
    #[derive(serde::Serialize)]
    struct SpeedscopeFile<S, P> {
        #[serde(rename = "$schema")]
        schema: &'static str,
        exporter: &'static str,
        shared: S,
        profiles: P,
    }
    let schema = "https://www.speedscope.app/file-format-schema.json";
    let exporter = concat!("trace@", env!("CARGO_PKG_VERSION"));
    let shared =
        object! { frames: streamed(frame_names(profile).map(|name| object! { name: name })) };
    json::write_line(
        out,
        &SpeedscopeFile {
            schema,
            exporter,
            shared,
            profiles: streamed(profiles),
        },
    )
}

/// Writes gprof2dot's JSON, with one event for each distinct stack. gprof2dot ignores the `unit`,
/// which is there so that `trace` can read the file back.
pub fn write_gprof2dot(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let stacks = stack_weights(profile).filter(|&(_, weight)| weight > 0);
    let events = stacks.map(|(stack, weight)| {
        let entries = profile.tables.stacks.frames(stack).map(|entry| entry.0);
        object! { callchain: streamed(entries), cost: [profile.unit().amount(weight)] }
    });
    let functions = streamed(frame_names(profile).map(|name| object! { name: name }));
    json::write_line(
        out,
        &object! {
            version: 0,
            unit: profile.unit().name(),
            functions: functions,
            events: streamed(events),
        },
    )
}
