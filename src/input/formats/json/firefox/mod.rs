//! The Firefox Profiler's JSON: the processed form, which samply writes and the profiler saves, and Gecko's own.

mod gecko;
mod parts;
mod processed;

use parts::{Profile, Sample, WeightType};

use super::keys::{has_key, has_top_key};
use super::stream::Stream;
use crate::diagnostics::{Error, Result};
use crate::input::shared::expansion;
use crate::input::{Format, ReadContext};
use crate::model::{Catalog, Conventions, Event, EventKind, Sink, Unit};

pub const FORMAT: Format = Format {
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

/// Processes lie inside their parents no deeper than this.
const MOST_LEVELS: usize = 8;

/// Adds the profile that `stream` is at, after those inside it.
fn parse(stream: &mut Stream<'_>, profiles: &mut Vec<Profile>, level: usize) -> Result<()> {
    if level > MOST_LEVELS {
        return Err(Error::input(format!(
            "its processes nest deeper than the limit of {MOST_LEVELS}"
        )));
    }
    let mut profile = Profile::default();
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "meta" => profile.meta = stream.value()?,
            "libs" => profile.libraries = stream.value()?,
            "shared" => profile.shared = stream.value()?,
            "threads" => profile.threads = stream.list(Stream::value)?,
            "profile" => parse(stream, profiles, level + 1)?,
            "processes" => drop(stream.list(|stream| parse(stream, profiles, level + 1))?),
            _ => stream.skip_value()?,
        }
    }
    profiles.push(profile);
    Ok(())
}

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
        "a {form} Firefox profile of version {version}; versions {oldest} to {newest} are known{advice}"
    )))
}

/// The samples of all the profiles, on the clock of the one that started first.
fn samples(catalog: &mut Catalog, profiles: &[Profile]) -> Result<Vec<Sample>> {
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

fn send(catalog: &mut Catalog, sink: &mut dyn Sink, samples: &[Sample]) -> Result<()> {
    catalog.has_times = true;
    let counted = catalog.declare(EventKind::sampled("samples", Unit::SAMPLES));
    let timed = catalog.declare(EventKind::sampled("time", Unit::NANOSECONDS));
    let sized = catalog.declare(EventKind::sampled("bytes", Unit::BYTES));
    for &Sample {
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
            WeightType::Samples => (counted, weight.round() as u64),
            WeightType::TracingMs => (timed, (weight * 1e6).round() as u64),
            WeightType::Bytes => (sized, weight.round() as u64),
        };
        let count = if kind == counted { period } else { 1 };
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
    let mut stream = Stream::new(source);
    let mut profiles = Vec::new();
    parse(&mut stream, &mut profiles, 0)?;
    stream.expect_end()?;
    let samples = samples(catalog, &profiles)?;
    send(catalog, sink, &samples)?;
    expansion::check(catalog, source.offset())
}
