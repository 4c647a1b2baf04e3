//! Reads the processed form, in which a table is an object with an array for each column. Later
//! versions have moved more and more tables from each thread to `shared`.

use serde_json::value::RawValue;

use super::common::{
    FirefoxLibrary, FirefoxProfile, FirefoxSample, FirefoxThreadInfo, WeightType, parse_table,
};
use crate::diagnostics::Result;
use crate::input::formats::json::table::table_entry;
use crate::input::shared::call_tree::CallTree;
use crate::input::shared::text::hex;
use crate::model::{Catalog, Declaration, Frame, FrameId, ModuleId, NamedFrame, StrId};

/// The known values of `meta.preprocessedProfileVersion`.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 24..=70;

/// A column of indexes or other numbers, in which null or -1 means none.
#[derive(Default, serde::Deserialize)]
struct IndexColumn(Vec<Option<i64>>);

impl IndexColumn {
    fn get(&self, row: usize) -> Option<usize> {
        (*self.0.get(row)?)?.try_into().ok()
    }

    /// The value in `row` as a line number or the like, or 0 if there is none.
    fn number(&self, row: usize) -> u32 {
        self.get(row)
            .and_then(|number| number.try_into().ok())
            .unwrap_or(0)
    }
}

/// Each row is a stack: a frame, and the stack of its caller.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirefoxStackTable {
    frame: Vec<usize>,
    prefix: IndexColumn,
    /// From version 66: how many rows earlier the caller is, or 0.
    prefix_offset: Vec<usize>,
}

/// Each row is a frame: a function, and a position in it.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirefoxFrameTable {
    func: Vec<usize>,
    address: IndexColumn,
    inline_depth: IndexColumn,
    line: IndexColumn,
    /// The index of the frame's library, from version 70. Before that, its function's resource has
    /// it.
    lib: IndexColumn,
}

/// Each row is a function. Names are indexes into the strings.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirefoxFunctionTable {
    name: Vec<usize>,
    resource: IndexColumn,
    file_name: IndexColumn,
    /// From version 58, in place of the file's name.
    source: IndexColumn,
    line_number: IndexColumn,
    column_number: IndexColumn,
}

/// Each row is something that functions come from, such as a library.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct FirefoxResourceTable {
    lib: IndexColumn,
}

/// Each row is a source file.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct FirefoxSourceTable {
    filename: IndexColumn,
}

/// Each row is a sample. Times are in milliseconds, given either outright or as deltas.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirefoxSampleTable {
    stack: IndexColumn,
    time: Vec<f64>,
    time_deltas: Vec<f64>,
    weight: Option<Vec<f64>>,
    weight_type: WeightType,
}

/// The tables of one thread, or those in `shared`. Which of the two has a table depends on the
/// version.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirefoxTables {
    name: String,
    process_name: Option<String>,
    pid: Option<Box<RawValue>>,
    tid: Option<Box<RawValue>>,
    samples: FirefoxSampleTable,
    libs: Option<Vec<FirefoxLibrary>>,
    string_array: Option<Vec<String>>,
    sources: FirefoxSourceTable,
    stack_table: Option<FirefoxStackTable>,
    frame_table: FirefoxFrameTable,
    func_table: FirefoxFunctionTable,
    resource_table: FirefoxResourceTable,
}

/// The lists that frames index, each taken from the thread or else from `shared`.
#[derive(Clone, Copy)]
struct FrameLookups<'a> {
    strings: &'a [StrId],
    modules: &'a [ModuleId],
    sources: &'a FirefoxSourceTable,
}

impl FirefoxTables {
    /// Interns the strings, if these tables have their own.
    fn strings(&self, catalog: &mut Catalog) -> Option<Vec<StrId>> {
        Some(
            self.string_array
                .as_ref()?
                .iter()
                .map(|text| catalog.frame_strings.intern(text))
                .collect(),
        )
    }

    /// The frame in one row of the frame table.
    fn frame(
        &self,
        catalog: &mut Catalog,
        lookups: FrameLookups<'_>,
        row: usize,
    ) -> Result<FrameId> {
        let Self {
            frame_table: frames,
            func_table: functions,
            ..
        } = self;
        let function = frames.func[row];
        let name = *table_entry(
            "string",
            lookups.strings,
            *table_entry("function", &functions.name, function)?,
        )?;
        let library = frames.lib.get(row).or_else(|| {
            self.resource_table
                .lib
                .get(functions.resource.get(function)?)
        });
        let module = library
            .map(|library| table_entry("library", lookups.modules, library).copied())
            .transpose()?;
        let address = frames.address.get(row).map(|address| address as u64);
        // Until a profile has been symbolicated, a function is called by its address.
        let text = &catalog.frame_strings[name];
        if text.starts_with("0x") && hex(text.as_bytes()).is_some() {
            return Ok(catalog.frame(module.zip(address).map_or(
                Frame::UNKNOWN,
                |(module, address)| Frame::Address { module, address },
            )));
        }
        let file = functions.file_name.get(function).or_else(|| {
            lookups
                .sources
                .filename
                .get(functions.source.get(function)?)
        });
        let file = file.map_or(Ok(StrId::default()), |file| {
            table_entry("string", lookups.strings, file).copied()
        })?;
        let declared = Declaration {
            file,
            line: functions.line_number.number(function),
            column: functions.column_number.number(function),
        };
        Ok(catalog.frame(Frame::Named(NamedFrame {
            name,
            module: module.unwrap_or_default(),
            file,
            line: frames.line.number(row),
            address: address.unwrap_or(0),
            inlined: frames.inline_depth.number(row) > 0,
            declared: if declared.line > 0 {
                declared
            } else {
                Declaration::default()
            },
        })))
    }

    /// The stack table as a tree, if these tables have one.
    fn calls(&self, catalog: &mut Catalog, lookups: FrameLookups<'_>) -> Result<Option<CallTree>> {
        let Some(stacks) = &self.stack_table else {
            return Ok(None);
        };
        let frames = (0..self.frame_table.func.len()).map(|row| self.frame(catalog, lookups, row));
        let frames: Vec<_> = frames.collect::<Result<_>>()?;
        let mut tree = CallTree::default();
        for (row, &frame) in stacks.frame.iter().enumerate() {
            let by_offset = stacks
                .prefix_offset
                .get(row)
                .filter(|&&offset| offset > 0)
                .map(|offset| row.wrapping_sub(*offset));
            tree.push(
                Some(*table_entry("frame", &frames, frame)?),
                by_offset.or(stacks.prefix.get(row)),
            );
        }
        Ok(Some(tree))
    }

    fn add_samples(
        self,
        catalog: &mut Catalog,
        calls: &mut CallTree,
        samples: &mut Vec<FirefoxSample>,
    ) -> Result<()> {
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
        let mut time = 0.0;
        for row in 0..sample_table.stack.0.len() {
            time = match sample_table.time_deltas.get(row) {
                Some(delta) => time + delta,
                None => *table_entry("the time of sample", &sample_table.time, row)?,
            };
            let weight = sample_table.weight.as_ref().map_or(Ok(&1.0), |weights| {
                table_entry("the weight of sample", weights, row)
            })?;
            if let Some(call) = sample_table.stack.get(row) {
                let stack = calls.stack(catalog, call)?;
                samples.push(FirefoxSample {
                    time,
                    thread,
                    stack,
                    weight: *weight,
                    weight_type: sample_table.weight_type,
                });
            }
        }
        Ok(())
    }
}

fn modules(catalog: &mut Catalog, libraries: &[FirefoxLibrary]) -> Vec<ModuleId> {
    libraries
        .iter()
        .map(|library| library.module(catalog))
        .collect()
}

/// Appends the samples of every thread.
pub fn add_samples(
    catalog: &mut Catalog,
    profile: &FirefoxProfile,
    samples: &mut Vec<FirefoxSample>,
) -> Result<()> {
    let shared: FirefoxTables = parse_table("shared", profile.shared.as_deref())?;
    let shared_modules = modules(
        catalog,
        &parse_table::<Vec<FirefoxLibrary>>("libs", profile.libraries.as_deref())?,
    );
    let shared_strings = shared.strings(catalog).unwrap_or_default();
    let lookups = FrameLookups {
        strings: &shared_strings,
        modules: &shared_modules,
        sources: &shared.sources,
    };
    let mut shared_calls = shared.calls(catalog, lookups)?.unwrap_or_default();
    for (number, raw) in profile.threads.iter().enumerate() {
        let place = format!("threads[{number}]");
        let thread: FirefoxTables = parse_table(&place, Some(raw))?;
        let strings = thread.strings(catalog);
        let modules = thread
            .libs
            .as_ref()
            .map(|libraries| modules(catalog, libraries));
        let lookups = FrameLookups {
            strings: strings.as_deref().unwrap_or(lookups.strings),
            modules: modules.as_deref().unwrap_or(lookups.modules),
            ..lookups
        };
        let mut calls = thread
            .calls(catalog, lookups)
            .map_err(|error| error.within(&place))?;
        thread
            .add_samples(
                catalog,
                calls.as_mut().unwrap_or(&mut shared_calls),
                samples,
            )
            .map_err(|error| error.within(&place))?;
    }
    Ok(())
}
