//! Other tools' formats. Each takes a profile whose stacks have been [settled](Profile::settle_stacks).

pub(crate) mod chrome;
pub(crate) mod dot;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
pub(crate) mod pprof;
pub(crate) mod script;

use std::io::Write;

use super::{object, streamed, write_json};
use crate::diagnostics::Result;
use crate::model::{Measure, ThreadKey};
use crate::profile::{Profile, ThreadInfo};

fn thread_title(profile: &Profile, thread: ThreadInfo) -> String {
    let has_id = thread.key() != ThreadKey::default();
    match &profile.tables.strings[thread.name] {
        "" if has_id => format!("[unknown] ({})", thread.id_text()),
        name if has_id => format!("{name} ({})", thread.id_text()),
        "" => "all threads".to_owned(),
        name => name.to_owned(),
    }
}

/// By entry.
fn names(profile: &Profile) -> impl Iterator<Item = &str> {
    let entries = &profile.tables.entries;
    entries.ids().map(|entry| entries.name(entry))
}

/// One sampled profile for each thread, in time order.
pub fn write_speedscope(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let unit = profile.unit();
    let unit_name = if matches!(unit.measure, Measure::Nanoseconds | Measure::Bytes) {
        unit.name()
    } else {
        "none"
    };
    let mut threads = profile.by_thread();
    threads.sort_by_key(|(_, samples)| std::cmp::Reverse(profile.sum(samples)));
    let profiles = threads.iter().map(|(thread, samples)| {
        let runs = || samples.chunk_by(|&a, &b| profile.sample(a).stack == profile.sample(b).stack);
        object! {
            r#type: "sampled",
            name: thread_title(profile, *thread),
            unit: unit_name,
            startValue: 0,
            endValue: unit.amount(profile.sum(samples).weight),
            samples: streamed(runs().map(|run| streamed(profile.spelt_stack_of(run[0]).into_iter().rev().map(|entry| entry.0)))),
            weights: streamed(runs().map(|run| unit.amount(profile.sum(run).weight))),
        }
    });
    #[derive(serde::Serialize)]
    struct File<S, P> {
        #[serde(rename = "$schema")]
        schema: &'static str,
        exporter: &'static str,
        shared: S,
        profiles: P,
    }
    let schema = "https://www.speedscope.app/file-format-schema.json";
    let exporter = concat!("trace@", env!("CARGO_PKG_VERSION"));
    let shared = object! { frames: streamed(names(profile).map(|name| object! { name: name })) };
    write_json(
        out,
        &File {
            schema,
            exporter,
            shared,
            profiles: streamed(profiles),
        },
    )
}

/// One event for each distinct stack. gprof2dot ignores the `unit`, which is for reading the file back.
pub fn write_gprof2dot(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let weighed = profile.stack_weights().filter(|&(_, weight)| weight > 0);
    let events = weighed.map(|(stack, weight)| {
        let entries = profile.tables.stacks.frames(stack).map(|entry| entry.0);
        object! { callchain: streamed(entries), cost: [profile.unit().amount(weight)] }
    });
    let functions = streamed(names(profile).map(|name| object! { name: name }));
    write_json(
        out,
        &object! { version: 0, unit: profile.unit().name(), functions: functions, events: streamed(events) },
    )
}
