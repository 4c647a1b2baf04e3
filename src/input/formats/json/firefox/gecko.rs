//! Gecko's own form: tables as rows with a schema, in which a frame is a string.

use serde_json::value::RawValue;

use super::parts::{Identity, Library, Profile, Sample, WeightType, table};
use crate::diagnostics::{Error, Result};
use crate::input::formats::json::table::entry;
use crate::input::formats::text::hex;
use crate::input::shared::call_tree::CallTree;
use crate::model::{AddressSpace, Catalog, Declaration, Frame, Map, Mapping, NamedFrame};

pub const VERSIONS: std::ops::RangeInclusive<u32> = 5..=36;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Table {
    /// By name, where a column is in each row.
    schema: std::collections::BTreeMap<String, usize>,
    data: Vec<Vec<Cell>>,
}

/// A number. The columns that hold anything else are not needed, and so take no memory.
struct Cell(Option<f64>);

impl<'de> serde::Deserialize<'de> for Cell {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            <&RawValue>::deserialize(deserializer)?.get().parse().ok(),
        ))
    }
}

impl Table {
    /// By row. A row may end before its last columns.
    fn column(&self, name: &str) -> impl Iterator<Item = Option<f64>> {
        let column = self.schema.get(name).copied();
        self.data.iter().map(move |row| row.get(column?)?.0)
    }

    fn indexes(&self, name: &str) -> impl Iterator<Item = Option<usize>> {
        self.column(name)
            .map(|number| number.map(|number| number as usize))
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    name: String,
    process_name: Option<String>,
    pid: Option<Box<RawValue>>,
    tid: Option<Box<RawValue>>,
    samples: Table,
    stack_table: Table,
    frame_table: Table,
    string_table: Vec<String>,
}

/// `text` without the `:12` at its end, and that number.
fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((rest, digits.parse().ok()?))
}

/// The function of a script, as `name (url:line:column)` or without its name, and with the script's id after it in
/// later versions.
fn script_frame(catalog: &mut Catalog, location: &str) -> Option<NamedFrame> {
    let location = location
        .strip_suffix(']')
        .and_then(|rest| rest.rsplit_once('['))
        .map_or(location, |(rest, _)| rest);
    let (name, place) = match location.strip_suffix(')') {
        Some(open) => open.rsplit_once(" (")?,
        None => (
            "(anonymous)",
            Some(location).filter(|location| location.contains("://"))?,
        ),
    };
    let (rest, last) = split_number(place)?;
    let (url, line, column) =
        split_number(rest).map_or((rest, last, 0), |(url, line)| (url, line, last));
    // A module comes after the loaders that it went through.
    let file = catalog
        .frame_strings
        .intern(url.rsplit(" -> ").next().unwrap_or(url));
    let declared = Declaration { file, line, column };
    Some(NamedFrame {
        name: catalog.frame_strings.intern(name),
        file,
        line,
        declared,
        ..NamedFrame::default()
    })
}

/// What a string stands for as a frame.
#[derive(Clone, Copy)]
enum Location {
    Address(u64),
    Named(NamedFrame),
}

impl Location {
    fn parse(catalog: &mut Catalog, text: &str) -> Self {
        if let Some(address) = hex(text.as_bytes()).filter(|_| text.starts_with("0x")) {
            return Self::Address(address);
        }
        let label = |catalog: &mut Catalog| NamedFrame {
            name: catalog.frame_strings.intern(text),
            ..NamedFrame::default()
        };
        Self::Named(script_frame(catalog, text).unwrap_or_else(|| label(catalog)))
    }
}

impl Thread {
    fn add_samples(
        self,
        catalog: &mut Catalog,
        space: &AddressSpace,
        samples: &mut Vec<Sample>,
    ) -> Result<()> {
        let mut locations = Map::default();
        let mut frames = Vec::new();
        for (string, line) in self
            .frame_table
            .indexes("location")
            .zip(self.frame_table.column("line"))
        {
            let string = string.ok_or_else(|| Error::input("a frame has no location"))?;
            let text = entry("string", &self.string_table, string)?;
            frames.push(
                match *locations
                    .entry(string)
                    .or_insert_with(|| Location::parse(catalog, text))
                {
                    Location::Named(named) => Location::Named(NamedFrame {
                        line: line.map_or(named.line, |line| line as u32),
                        ..named
                    }),
                    address => address,
                },
            );
        }
        let frame = |catalog: &mut Catalog, location, is_return| match location {
            Location::Address(address) => catalog.frame(space.frame(address, is_return)),
            Location::Named(named) => catalog.frame(Frame::Named(named)),
        };
        let mut calls = CallTree::default();
        let mut innermost = Vec::new();
        for (index, caller) in self
            .stack_table
            .indexes("frame")
            .zip(self.stack_table.indexes("prefix"))
        {
            let location = *entry(
                "frame",
                &frames,
                index.ok_or_else(|| Error::input("a stack has no frame"))?,
            )?;
            calls.push(Some(frame(catalog, location, true)), caller);
            innermost.push(location);
        }
        let Self {
            name,
            process_name,
            pid,
            tid,
            samples: own,
            ..
        } = self;
        let thread = Identity {
            name,
            process_name,
            pid,
            tid,
        }
        .thread(catalog);
        for (call, time) in own.indexes("stack").zip(own.column("time")) {
            let Some(call) = call else { continue };
            let running = frame(catalog, *entry("stack", &innermost, call)?, false);
            let stack = calls.stack_with(catalog, call, &[running])?;
            samples.push(Sample {
                time: time.unwrap_or(0.0),
                thread,
                stack,
                weight: 1.0,
                weight_type: WeightType::Samples,
            });
        }
        Ok(())
    }
}

pub fn add_samples(
    catalog: &mut Catalog,
    profile: &Profile,
    samples: &mut Vec<Sample>,
) -> Result<()> {
    let mut space = AddressSpace::default();
    for library in table::<Vec<Library>>("libs", profile.libraries.as_deref())? {
        space.map(Mapping {
            start: library.start,
            end: library.end,
            offset: library.offset,
            module: library.module(catalog),
        });
    }
    for (number, raw) in profile.threads.iter().enumerate() {
        let place = format!("threads[{number}]");
        table::<Thread>(&place, Some(raw))?
            .add_samples(catalog, &space, samples)
            .map_err(|error| error.within(&place))?;
    }
    Ok(())
}
