//! Writes pprof's protobuf format, compressed with gzip as its readers expect.

use std::io::Write;

use prost::Message;

use crate::diagnostics::{Error, Result};
use crate::model::pprof::{PprofLabel, PprofLine, PprofLocation, PprofMapping, PprofValueType};
use crate::model::{Interner, Map, SliceInterner, StrId, Strings, Unit, Weight, pprof};
use crate::profile::{EntryId, Profile, ProfileStackId};
use crate::reports::call_graph::{ExportedFrame, exported_frames};
use crate::symbols::formats::build_id;

/// The name and unit of each of a sample's values. The last is the profile's weight.
fn sample_types(profile: &Profile) -> Vec<(String, &str)> {
    let unit = profile.unit();
    let facts = &profile.series.heap_facts;
    let mut columns = Vec::new();
    if facts.has_totals {
        columns.extend([("alloc_objects", "count"), ("alloc_space", "bytes")]);
    }
    if facts.has_frees {
        columns.extend([("inuse_objects", "count"), ("inuse_space", "bytes")]);
    }
    if unit.measure != Unit::SAMPLES.measure {
        columns.push(("samples", "count"));
    }
    let is_pprof_unit = [Unit::NANOSECONDS, Unit::BYTES].contains(unit);
    let weight = profile.weight();
    let name = if *weight == Weight::Period && *unit == Unit::NANOSECONDS {
        "cpu".to_owned()
    } else if matches!(weight, Weight::Period | Weight::Samples) {
        unit.name().to_owned()
    } else {
        // A column of a pprof input keeps its name too, since its other columns are not written.
        weight.to_string()
    };
    let weight_type = (name, if is_pprof_unit { unit.name() } else { "count" });
    columns
        .into_iter()
        .map(|(name, unit)| (name.to_owned(), unit))
        .chain([weight_type])
        .collect()
}

pub fn write(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let tables = &profile.tables;
    let columns = sample_types(profile);
    let mut strings: Strings = tables.strings.clone();
    let mut text = |text: &str| i64::from(strings.intern(text).0);
    let mut file = pprof::PprofProfile::default();
    file.sample_type = columns
        .iter()
        .map(|(name, unit)| PprofValueType {
            name: text(name),
            unit: text(unit),
        })
        .collect();
    file.default_sample_type = file.sample_type[columns.len() - 1].name;
    let [thread_key, tid_key] = ["thread", "tid"].map(&mut text);
    let pid_key = tables
        .threads
        .iter()
        .any(|thread| thread.is_id_shared)
        .then(|| text("pid"));
    add_times_and_period(&mut file, profile, &mut strings);
    let frames = exported_frames(profile);

    // In pprof, a location is one real frame together with the frames that are inlined into it.
    // Ids start at 1, since 0 means none.
    let mut locations = SliceInterner::default();
    let mut location_ids = |stack: ProfileStackId| -> Vec<u64> {
        let stack = tables.stacks.to_vec(stack);
        stack
            .split_inclusive(|entry| !frames[entry.index()].is_inlined)
            .map(|location| u64::from(locations.intern(location)) + 1)
            .collect()
    };
    // Samples with the same stack and thread are summed. This has the index of each such sum.
    let mut sample_indices = Map::default();
    for (index, sample) in profile.series.samples.iter().enumerate() {
        let sample_index = *sample_indices
            .entry((sample.stack, sample.thread))
            .or_insert_with(|| {
                let thread = tables[sample.thread];
                let name = PprofLabel {
                    key: thread_key,
                    text: thread.name.0.into(),
                    number: 0,
                };
                let pid = pid_key.zip(thread.pid).map(|(key, pid)| PprofLabel {
                    key,
                    text: 0,
                    number: pid.into(),
                });
                let label = [
                    name,
                    PprofLabel {
                        key: tid_key,
                        text: 0,
                        number: thread.id as i64,
                    },
                ]
                .into_iter()
                .chain(pid)
                .filter(|label| label.text != 0 || label.number != 0);
                file.sample.push(pprof::PprofSample {
                    location_id: location_ids(sample.stack),
                    value: vec![0; columns.len()],
                    label: label.collect(),
                });
                file.sample.len() - 1
            });
        let used = profile
            .series
            .heap
            .get(index)
            .map(|row| row.usage)
            .unwrap_or_default();
        for (at, (sum, (name, _))) in file.sample[sample_index]
            .value
            .iter_mut()
            .zip(&columns)
            .enumerate()
        {
            let value = match name.as_str() {
                _ if at + 1 == columns.len() => sample.weight,
                "alloc_objects" => used.allocations,
                "alloc_space" => used.requested,
                "inuse_objects" => used.leaked_blocks + used.reachable_blocks,
                "inuse_space" => used.leaked + used.reachable,
                _ => sample.hits,
            };
            *sum = sum
                .checked_add_unsigned(value)
                .ok_or_else(|| Error::input("a weight is more than pprof's 63 bits can hold"))?;
        }
    }
    add_locations(&mut file, &frames, &locations, &mut strings);
    file.string_table = (0..strings.len() as u32)
        .map(|id| strings[StrId(id)].into())
        .collect();
    let mut gzip = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    gzip.write_all(&file.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

/// Fills in when the recording began, how long it took, and its sampling period.
fn add_times_and_period(file: &mut pprof::PprofProfile, profile: &Profile, strings: &mut Strings) {
    let run = &profile.run;
    let signed = |number: u64| i64::try_from(number).unwrap_or(0);
    file.time_nanos = run.started.map_or(0, signed);
    file.duration_nanos = signed(run.duration);
    let mut text = |text: &str| i64::from(strings.intern(text).0);
    // pprof merges only profiles with the same kind of period, so there is always one.
    let weight_type = file.sample_type.last().copied();
    let stated = run.sampling.as_ref().map(|stated| PprofValueType {
        name: text(&stated.name),
        unit: text(&stated.unit),
    });
    file.period_type = stated.or(weight_type);
    file.period = match &run.sampling {
        Some(stated) => signed(stated.period),
        None if *profile.weight() == Weight::Period => {
            signed(profile.total() / profile.hits().max(1))
        }
        None => 0,
    };
}

/// What tells one entry of pprof's function table from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PprofFunctionKey {
    name: StrId,
    file: StrId,
    start_line: u32,
}

/// What tells one entry of pprof's table of mappings, or binaries, from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PprofMappingKey {
    path: StrId,
    build_id: StrId,
}

/// Fills in the tables of locations, functions and mappings. Each of `locations` lists its frames
/// from the innermost, as indices into `frames`.
fn add_locations(
    file: &mut pprof::PprofProfile,
    frames: &[ExportedFrame<'_>],
    locations: &SliceInterner<EntryId>,
    strings: &mut Strings,
) {
    let mut functions = Interner::default();
    let mut mappings = Interner::default();
    for index in 0..locations.len() {
        let mut location = PprofLocation {
            id: index as u64 + 1,
            ..PprofLocation::default()
        };
        for frame in locations
            .get(index)
            .iter()
            .map(|entry| &frames[entry.index()])
        {
            // pprof has one file for a function and its lines, so the line of a declaration in
            // another file cannot be given.
            let start_line = if frame.file == frame.declared_file {
                frame.declared_line
            } else {
                0
            };
            let function = PprofFunctionKey {
                name: strings.intern(frame.name),
                file: strings.intern(frame.file),
                start_line,
            };
            location.line.push(PprofLine {
                function_id: u64::from(functions.intern(function)) + 1,
                line: frame.line.into(),
            });
        }
        if let Some(outer) = locations
            .get(index)
            .last()
            .map(|entry| &frames[entry.index()])
        {
            let build_id = outer
                .module
                .map(|module| build_id::hex(&module.build_id))
                .unwrap_or_default();
            let mapping = PprofMappingKey {
                path: strings.intern(outer.module_path()),
                build_id: strings.intern(&build_id),
            };
            location.mapping_id = u64::from(mappings.intern(mapping)) + 1;
            location.address = outer.address;
        }
        file.location.push(location);
    }
    // Without a system name, pprof does not shorten a name as it would a mangled one.
    let function = |(id, key): (u64, &PprofFunctionKey)| pprof::PprofFunction {
        id,
        name: key.name.0.into(),
        system_name: 0,
        filename: key.file.0.into(),
        start_line: key.start_line.into(),
    };
    file.function = (1..).zip(functions.iter()).map(function).collect();
    let mapping = |(id, key): (u64, &PprofMappingKey)| PprofMapping {
        id,
        memory_limit: u64::MAX,
        filename: key.path.0.into(),
        build_id: key.build_id.0.into(),
        has_functions: true,
        ..PprofMapping::default()
    };
    file.mapping = (1..).zip(mappings.iter()).map(mapping).collect();
}
