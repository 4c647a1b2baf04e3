//! The Firefox Profiler's JSON: the processed form, which samply writes and the profiler saves, and Gecko's own.

mod gecko;
mod processed;

use serde_json::value::RawValue;

use super::stream::Stream;
use super::{has_key, has_top_key};
use crate::input::text::hex;
use crate::input::{Format, Reading, expansion};
use crate::model::{
    Addressing, Catalog, Conventions, Error, Event, Kind, Module, ModuleId, Result, Sink, StackId, Thread, ThreadId,
    Unit,
};

pub const FORMAT: Format = Format {
    name: "Firefox profile",
    recognise: |head| {
        let is_bare = has_top_key(head, "meta", "{") && has_key(head, "interval", "") && has_key(head, "version", "");
        let starts_with_libraries = has_top_key(head, "libs", "[") && has_key(head, "breakpadId", "\"");
        // The developer tools once saved it inside a recording of their own.
        is_bare || starts_with_libraries || (has_top_key(head, "profile", "{") && has_key(head, "stackTable", "{"))
    },
    read,
    conventions: &Conventions::COSTS,
};

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    version: u32,
    preprocessed_profile_version: Option<u32>,
    /// In milliseconds since 1970.
    start_time: f64,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Library {
    name: String,
    path: String,
    code_id: Option<String>,
    /// Where it was mapped, in Gecko's form.
    start: u64,
    end: u64,
    offset: u64,
}

impl Library {
    /// The module, in which addresses count from where its image starts.
    fn module(&self, catalog: &mut Catalog) -> ModuleId {
        let path = if self.path.is_empty() { &self.name } else { &self.path };
        // On Windows this is a time and a size, rather than the id of a build.
        let digits = self.code_id.as_deref().filter(|digits| digits.len() >= 32).unwrap_or_default();
        let build_id: Option<_> = digits.as_bytes().chunks(2).map(|pair| hex(pair).map(|byte| byte as u8)).collect();
        catalog.module(Module { build_id: build_id.unwrap_or_default(), ..Module::new(path, Addressing::ImageOffset) })
    }
}

/// What both forms say of a thread beside its tables.
struct Identity {
    name: String,
    process_name: Option<String>,
    /// Numbers or strings. samply tells the uses of one id apart as `12.1`.
    pid: serde_json::Value,
    tid: serde_json::Value,
}

impl Identity {
    fn thread(&self, catalog: &mut Catalog) -> ThreadId {
        let number = |id: &serde_json::Value| id.as_u64().or_else(|| id.as_str()?.split('.').next()?.parse().ok());
        let pid = number(&self.pid).and_then(|pid| pid.try_into().ok());
        if let Some((pid, name)) = pid.zip(self.process_name.as_ref()) {
            catalog.process_names.insert(pid, catalog.strings.intern(name));
        }
        let name = catalog.strings.intern(&self.name);
        let id = number(&self.tid).unwrap_or(catalog.threads.len() as u64);
        catalog.thread(Thread { id, pid, name })
    }
}

/// What a sample's weight counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WeightType {
    #[default]
    Samples,
    TracingMs,
    Bytes,
}

struct Sample {
    /// In milliseconds.
    time: f64,
    thread: ThreadId,
    stack: StackId,
    weight: f64,
    weight_type: WeightType,
}

/// One process, or all of them in the processed form. Its tables stay text until the version says how to read them.
#[derive(Default)]
struct Profile {
    meta: Option<Meta>,
    libraries: Option<Box<RawValue>>,
    shared: Option<Box<RawValue>>,
    threads: Vec<Box<RawValue>>,
}

/// Processes lie inside their parents no deeper than this.
const MOST_LEVELS: usize = 8;

/// Adds the profile that `stream` is at, after those inside it.
fn parse(stream: &mut Stream<'_>, profiles: &mut Vec<Profile>, level: usize) -> Result<()> {
    if level > MOST_LEVELS {
        return Err(Error::input(format!("its processes nest deeper than the limit of {MOST_LEVELS}")));
    }
    let mut profile = Profile::default();
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "meta" => profile.meta = stream.value()?,
            "libs" => profile.libraries = stream.value()?,
            "shared" => profile.shared = stream.value()?,
            "threads" => stream.each_element(|stream| stream.value().map(|thread| profile.threads.push(thread)))?,
            "profile" => parse(stream, profiles, level + 1)?,
            "processes" => stream.each_element(|stream| parse(stream, profiles, level + 1))?,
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
    let advice =
        if version < *known.start() { "; open it in the Firefox Profiler, and download it from there" } else { "" };
    let (oldest, newest) = known.into_inner();
    Err(Error::input(format!(
        "a {form} Firefox profile of version {version}; versions {oldest} to {newest} are known{advice}"
    )))
}

/// The samples of all the profiles, on the clock of the one that started first.
fn samples(catalog: &mut Catalog, profiles: &[Profile]) -> Result<Vec<Sample>> {
    let metas = || profiles.iter().filter_map(|profile| Some((profile, profile.meta.as_ref()?)));
    let first_start =
        metas().map(|(_, meta)| meta.start_time).reduce(f64::min).ok_or_else(|| Error::input("it has no `meta`"))?;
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
        samples[known..].iter_mut().for_each(|sample| sample.time += meta.start_time - first_start);
    }
    samples.sort_by(|a, b| a.time.total_cmp(&b.time));
    Ok(samples)
}

fn send(catalog: &mut Catalog, sink: &mut dyn Sink, samples: &[Sample]) -> Result<()> {
    catalog.has_times = true;
    let counted = catalog.declare(Kind::sampled("samples", Unit::SAMPLES));
    let timed = catalog.declare(Kind::sampled("time", Unit::NANOSECONDS));
    let sized = catalog.declare(Kind::sampled("bytes", Unit::BYTES));
    for &Sample { time, thread, stack, weight, weight_type } in samples {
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
        sink.event(catalog, &Event { time, thread, count, period, ..Event::new(kind, stack) })?;
    }
    Ok(())
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let mut stream = Stream::new(source);
    let mut profiles = Vec::new();
    parse(&mut stream, &mut profiles, 0)?;
    stream.expect_end()?;
    let samples = samples(catalog, &profiles)?;
    send(catalog, sink, &samples)?;
    expansion::check(catalog, source.offset())
}

/// A table that may be absent.
fn table<T: Default + serde::de::DeserializeOwned>(name: &str, raw: Option<&RawValue>) -> Result<T> {
    raw.map_or(Ok(T::default()), |raw| super::parse(raw.get()).map_err(|error| error.within(name)))
}

/// An entry of a table, which another refers to.
fn entry<'a, T>(name: &str, table: &'a [T], index: usize) -> Result<&'a T> {
    table
        .get(index)
        .ok_or_else(|| Error::input(format!("{name} {index} is out of range, as there are {}", table.len())))
}
