//! Reads the Firefox Profiler's JSON.
//!
//! A sample is an index into a table of stacks. Each stack is a frame and the index of its caller's
//! stack, which the format calls its prefix:
//!
//! ```text
//! {"meta": {"interval": 1, "version": 24, "preprocessedProfileVersion": 49}, "libs": [...],
//!  "threads": [{"samples": {"stack": [1], "time": [0.5]},
//!               "stackTable": {"frame": [0, 1], "prefix": [null, 0]}, ...}]}
//! ```
//!
//! There are two forms. `processed` reads the one above, which samply writes and the profiler
//! saves. `gecko` reads the raw form that Firefox itself writes. `common` has the types that they
//! share.

mod common;
mod gecko;
mod processed;

use common::{FirefoxProfile, FirefoxSample, WeightType};

use super::keys::{has_key, has_top_key};
use super::stream::JsonStream;
use crate::diagnostics::{Error, Result};
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, Event, EventKind, Sink, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "Firefox profile",
    recognise: |head| {
        let is_bare = has_top_key(head, "meta", "{")
            && has_key(head, "interval", "")
            && has_key(head, "version", "");
        let starts_with_libraries =
            has_top_key(head, "libs", "[") && has_key(head, "breakpadId", "\"");
        // The developer tools once saved it inside a recording of their own.
        is_bare
            || starts_with_libraries
            || (has_top_key(head, "profile", "{") && has_key(head, "stackTable", "{"))
    },
    read,
    conventions: &Conventions::COSTS,
};

/// How deeply processes may be nested inside their parents. It bounds the recursion.
const MAX_PROCESS_NESTING: usize = 8;

/// Adds the profile that `stream` is at, after those inside it.
fn parse(
    stream: &mut JsonStream<'_>,
    profiles: &mut Vec<FirefoxProfile>,
    level: usize,
) -> Result<()> {
    if level > MAX_PROCESS_NESTING {
        return Err(Error::input(format!(
            "its processes nest deeper than the limit of {MAX_PROCESS_NESTING}"
        )));
    }
    let mut profile = FirefoxProfile::default();
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "meta" => profile.meta = stream.value()?,
            "libs" => profile.libraries = stream.value()?,
            "shared" => profile.shared = stream.value()?,
            "threads" => profile.threads = stream.list(JsonStream::value)?,
            "profile" => parse(stream, profiles, level + 1)?,
            "processes" => drop(stream.list(|stream| parse(stream, profiles, level + 1))?),
            _ => stream.skip_value()?,
        }
    }
    profiles.push(profile);
    Ok(())
}

/// Fails unless `version` is `known`. `form` is "processed" or "raw", for the message.
fn check_version(form: &str, version: u32, known: std::ops::RangeInclusive<u32>) -> Result<()> {
    if known.contains(&version) {
        return Ok(());
    }
    let advice = if version < *known.start() {
        "; open it in the Firefox Profiler, and download it from there"
    } else {
        ""
    };
    let (oldest, newest) = known.into_inner();
    Err(Error::input(format!(
        "a {form} Firefox profile of version {version}; \
         versions {oldest} to {newest} are known{advice}"
    )))
}

/// The samples of all the profiles, on the clock of the one that started first.
fn samples(catalog: &mut Catalog, profiles: &[FirefoxProfile]) -> Result<Vec<FirefoxSample>> {
    let metas = || {
        profiles
            .iter()
            .filter_map(|profile| Some((profile, profile.meta.as_ref()?)))
    };
    let first_start = metas()
        .map(|(_, meta)| meta.start_time)
        .reduce(f64::min)
        .ok_or_else(|| Error::input("it has no `meta`"))?;
    catalog.host.epoch_offset = Some((first_start * 1e6) as u64).filter(|&offset| offset > 0);
    let mut samples = Vec::new();
    for (profile, meta) in metas() {
        let known = samples.len();
        match meta.preprocessed_profile_version {
            Some(version) => {
                check_version("processed", version, processed::VERSIONS)?;
                processed::add_samples(catalog, profile, &mut samples)?;
            }
            None => {
                check_version("raw", meta.version, gecko::VERSIONS)?;
                gecko::add_samples(catalog, profile, &mut samples)?;
            }
        }
        samples[known..]
            .iter_mut()
            .for_each(|sample| sample.time += meta.start_time - first_start);
    }
    samples.sort_by(|a, b| a.time.total_cmp(&b.time));
    Ok(samples)
}

fn send(catalog: &mut Catalog, sink: &mut dyn Sink, samples: &[FirefoxSample]) -> Result<()> {
    catalog.has_times = true;
    let samples_kind = catalog.declare_kind(EventKind::sampled("samples", Unit::SAMPLES));
    let time_kind = catalog.declare_kind(EventKind::sampled("time", Unit::NANOSECONDS));
    let bytes_kind = catalog.declare_kind(EventKind::sampled("bytes", Unit::BYTES));
    for &FirefoxSample {
        time,
        thread,
        stack,
        weight,
        weight_type,
    } in samples
    {
        if weight < 0.0 {
            return Err(Error::input(
                "it has negative weights, as a comparison does; give both profiles to `trace diff`",
            ));
        }
        let (kind, period) = match weight_type {
            WeightType::Samples => (samples_kind, weight.round() as u64),
            WeightType::TracingMs => (time_kind, (weight * 1e6).round() as u64),
            WeightType::Bytes => (bytes_kind, weight.round() as u64),
        };
        let count = if kind == samples_kind { period } else { 1 };
        let time = (time * 1e6).round() as u64;
        sink.event(
            catalog,
            &Event {
                time,
                thread,
                count,
                period,
                ..Event::new(kind, stack)
            },
        )?;
    }
    Ok(())
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut stream = JsonStream::new(source);
    let mut profiles = Vec::new();
    parse(&mut stream, &mut profiles, 0)?;
    stream.expect_end()?;
    let samples = samples(catalog, &profiles)?;
    send(catalog, sink, &samples)?;
    expansion::check(catalog, source.offset())
}
