//! pprof's protobuf, compressed with gzip as its readers expect.

use std::io::Write;

use prost::Message;

use crate::model::pprof::{self, Label, Line, Location, Mapping, ValueType};
use crate::model::{Error, Interner, Map, Result, Slices, StrId, Strings, Unit, Weight};
use crate::profile::{Function, Profile};

/// The name and unit of each column. The last is the weight.
fn columns(profile: &Profile) -> Vec<(String, &str)> {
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
    let is_physical = [Unit::NANOSECONDS, Unit::BYTES].contains(unit);
    let name = match profile.weight() {
        Weight::Period if *unit == Unit::NANOSECONDS => "cpu".to_owned(),
        Weight::Period | Weight::Samples => unit.name().to_owned(),
        // The name of a pprof file's own column stays, since only one column is written.
        weight => weight.to_string(),
    };
    let own = (name, if is_physical { unit.name() } else { "count" });
    columns.into_iter().map(|(name, unit)| (name.to_owned(), unit)).chain([own]).collect()
}

pub fn write(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let tables = &profile.tables;
    let columns = columns(profile);
    let mut strings: Strings = tables.strings.clone();
    let mut text = |text: &str| i64::from(strings.intern(text).0);
    let mut file = pprof::Profile::default();
    file.sample_type = columns.iter().map(|(name, unit)| ValueType { name: text(name), unit: text(unit) }).collect();
    file.default_sample_type = file.sample_type[columns.len() - 1].name;
    file.duration_nanos = profile.extent.map_or(0, |extent| extent.length().try_into().unwrap_or(0));
    let [thread_key, tid_key] = ["thread", "tid"].map(&mut text);

    // A location is a function with those that are inlined into it there.
    let mut locations = Slices::default();
    let mut location_ids = |stack: u32| -> Vec<u64> {
        let places = tables.stack(stack).split_inclusive(|&function| !tables.functions[function as usize].inlined);
        places.map(|place| u64::from(locations.intern(place)) + 1).collect()
    };
    let mut places = Map::default();
    for (index, sample) in profile.series.samples.iter().enumerate() {
        let place = *places.entry((sample.stack, sample.thread)).or_insert_with(|| {
            let thread = tables.threads[sample.thread as usize];
            let name = Label { key: thread_key, text: thread.name.0.into(), number: 0 };
            let label = [name, Label { key: tid_key, text: 0, number: thread.id as i64 }]
                .into_iter()
                .filter(|label| label.text != 0 || label.number != 0);
            file.sample.push(pprof::Sample {
                location_id: location_ids(sample.stack),
                value: vec![0; columns.len()],
                label: label.collect(),
            });
            file.sample.len() - 1
        });
        let used = profile.series.heap.get(index).map(|row| row.used).unwrap_or_default();
        for (at, (sum, (name, _))) in file.sample[place].value.iter_mut().zip(&columns).enumerate() {
            let value = match name.as_str() {
                _ if at + 1 == columns.len() => sample.weight,
                "alloc_objects" => used.allocations,
                "alloc_space" => used.requested,
                "inuse_objects" => used.leaked_blocks,
                "inuse_space" => used.leaked,
                _ => sample.hits,
            };
            *sum = sum
                .checked_add_unsigned(value)
                .ok_or_else(|| Error::input("a weight is more than pprof's 63 bits can hold"))?;
        }
    }
    describe_locations(&mut file, profile, &locations);
    file.string_table = (0..strings.len() as u32).map(|id| strings[StrId(id)].into()).collect();
    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&file.encode_to_vec())?;
    packed.finish()?;
    Ok(())
}

fn describe_locations(file: &mut pprof::Profile, profile: &Profile, locations: &Slices<u32>) {
    let mut functions = Interner::default();
    let mut modules = Interner::default();
    for index in 0..locations.len() {
        let frames: Vec<&Function> =
            locations.get(index).iter().map(|&function| &profile.tables.functions[function as usize]).collect();
        let line = |frame: &&Function| Line {
            function_id: u64::from(functions.intern((frame.label, frame.file))) + 1,
            line: frame.line.into(),
        };
        let line = frames.iter().map(line).collect();
        let outer = frames[frames.len() - 1];
        file.location.push(Location {
            id: index as u64 + 1,
            mapping_id: u64::from(modules.intern(outer.module)) + 1,
            address: outer.address,
            line,
        });
    }
    // Without a system name, pprof does not shorten a name as it would a mangled one.
    let function = |(id, (name, file)): (u64, &(StrId, StrId))| pprof::Function {
        id,
        name: name.0.into(),
        system_name: 0,
        filename: file.0.into(),
    };
    file.function = (1..).zip(functions.iter()).map(function).collect();
    let mapping = |(id, path): (u64, &StrId)| Mapping {
        id,
        memory_limit: u64::MAX,
        filename: path.0.into(),
        has_functions: true,
        ..Mapping::default()
    };
    file.mapping = (1..).zip(modules.iter()).map(mapping).collect();
}
