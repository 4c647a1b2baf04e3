//! Reads the raw form that Firefox's engine, Gecko, writes. A table is a list of rows with a schema
//! that names the columns, and a frame is a string:
//!
//! ```text
//! "stackTable": {"schema": {"prefix": 0, "frame": 1}, "data": [[null, 0], [0, 1]]}
//! ```

use serde_json::value::RawValue;

use super::common::{
    FirefoxLibrary, FirefoxProfile, FirefoxSample, FirefoxThreadInfo, WeightType, parse_table,
};
use crate::diagnostics::{Error, Result};
use crate::input::formats::json::table::table_entry;
use crate::input::shared::call_tree::CallTree;
use crate::input::shared::text::hex;
use crate::model::{AddressSpace, Catalog, Declaration, Frame, Map, Mapping, NamedFrame};

/// The known values of `meta.version`.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 5..=36;

/// A table whose rows are arrays.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct GeckoTable {
    /// The index of each column in a row, by the column's name.
    schema: std::collections::BTreeMap<String, usize>,
    data: Vec<Vec<GeckoCell>>,
}

/// One value in a row, if it is a number. No column that holds anything else is needed, so such
/// values are not kept.
struct GeckoCell(Option<f64>);

impl<'de> serde::Deserialize<'de> for GeckoCell {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            <&RawValue>::deserialize(deserializer)?.get().parse().ok(),
        ))
    }
}

impl GeckoTable {
    /// The value of the named column in each row. A row may end before its last columns.
    fn column(&self, name: &str) -> impl Iterator<Item = Option<f64>> {
        let column = self.schema.get(name).copied();
        self.data.iter().map(move |row| row.get(column?)?.0)
    }

    /// The values of a column that holds indexes into another table.
    fn indexes(&self, name: &str) -> impl Iterator<Item = Option<usize>> {
        self.column(name)
            .map(|number| number.map(|number| number as usize))
    }
}

/// One thread, with its own tables.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeckoThread {
    name: String,
    process_name: Option<String>,
    pid: Option<Box<RawValue>>,
    tid: Option<Box<RawValue>>,
    samples: GeckoTable,
    stack_table: GeckoTable,
    frame_table: GeckoTable,
    string_table: Vec<String>,
}

/// `text` without the `:12` at its end, and that number.
fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((rest, digits.parse().ok()?))
}

/// Parses the frame of a script's function: `name (url:line:column)`, or the same without a name.
/// Later versions add the script's id in brackets. Returns `None` for any other text.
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
    // The URL of a module comes after those of the loaders that it went through.
    let file = catalog
        .frame_strings
        .intern(url.rsplit(" -> ").next().unwrap_or(url));
    let declared = Declaration { file, line, column };
    Some(NamedFrame {
        name: catalog.frame_strings.intern(name),
        file,
        declared,
        ..NamedFrame::default()
    })
}

/// A frame's `location` string, parsed: a native address, or a script's function or a label.
#[derive(Clone, Copy)]
enum GeckoLocation {
    Address(u64),
    Named(NamedFrame),
}

impl GeckoLocation {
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

impl GeckoThread {
    fn add_samples(
        self,
        catalog: &mut Catalog,
        space: &AddressSpace,
        samples: &mut Vec<FirefoxSample>,
    ) -> Result<()> {
        let mut locations = Map::default();
        let mut frames = Vec::new();
        for (string, line) in self
            .frame_table
            .indexes("location")
            .zip(self.frame_table.column("line"))
        {
            let string = string.ok_or_else(|| Error::input("a frame has no location"))?;
            let text = table_entry("string", &self.string_table, string)?;
            frames.push(
                match *locations
                    .entry(string)
                    .or_insert_with(|| GeckoLocation::parse(catalog, text))
                {
                    GeckoLocation::Named(named) => GeckoLocation::Named(NamedFrame {
                        line: line.map_or(0, |line| line as u32),
                        ..named
                    }),
                    address => address,
                },
            );
        }
        let frame = |catalog: &mut Catalog, location, is_return| match location {
            GeckoLocation::Address(address) => catalog.frame(space.frame(address, is_return)),
            GeckoLocation::Named(named) => catalog.frame(Frame::Named(named)),
        };
        let mut calls = CallTree::default();
        // The tree holds frames as callers, whose addresses are return addresses. The innermost
        // frame of a sample is not one, so it is made again from its location.
        let mut innermost = Vec::new();
        for (index, caller) in self
            .stack_table
            .indexes("frame")
            .zip(self.stack_table.indexes("prefix"))
        {
            let location = *table_entry(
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
            samples: sample_table,
            ..
        } = self;
        let thread = FirefoxThreadInfo {
            name,
            process_name,
            pid,
            tid,
        }
        .thread(catalog);
        for (call, time) in sample_table
            .indexes("stack")
            .zip(sample_table.column("time"))
        {
            let Some(call) = call else { continue };
            let running = frame(catalog, *table_entry("stack", &innermost, call)?, false);
            let stack = calls.stack_with(catalog, call, &[running])?;
            samples.push(FirefoxSample {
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

/// Appends the samples of every thread of one process.
pub fn add_samples(
    catalog: &mut Catalog,
    profile: &FirefoxProfile,
    samples: &mut Vec<FirefoxSample>,
) -> Result<()> {
    let mut space = AddressSpace::default();
    for library in parse_table::<Vec<FirefoxLibrary>>("libs", profile.libraries.as_deref())? {
        space.map(Mapping {
            start: library.start,
            end: library.end,
            offset: library.offset,
            module: library.module(catalog),
        });
    }
    for (number, raw) in profile.threads.iter().enumerate() {
        let place = format!("threads[{number}]");
        parse_table::<GeckoThread>(&place, Some(raw))?
            .add_samples(catalog, &space, samples)
            .map_err(|error| error.within(&place))?;
    }
    Ok(())
}
