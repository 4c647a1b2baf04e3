//! The processed form: tables as objects of columns. Later versions have moved more and more of them from each thread
//! to `shared`.

use serde_json::value::RawValue;

use super::parts::{Identity, Library, Profile, Sample, WeightType, table};
use crate::diagnostics::Result;
use crate::input::formats::json::table::entry;
use crate::input::formats::text::hex;
use crate::input::shared::call_tree::CallTree;
use crate::model::{Catalog, Declaration, Frame, FrameId, ModuleId, NamedFrame, StrId};

pub const VERSIONS: std::ops::RangeInclusive<u32> = 24..=70;

/// A column of indexes or other numbers, in which null or -1 means none.
#[derive(Default, serde::Deserialize)]
struct Column(Vec<Option<i64>>);

impl Column {
    fn get(&self, row: usize) -> Option<usize> {
        (*self.0.get(row)?)?.try_into().ok()
    }

    fn number(&self, row: usize) -> u32 {
        self.get(row)
            .and_then(|number| number.try_into().ok())
            .unwrap_or(0)
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StackTable {
    frame: Vec<usize>,
    prefix: Column,
    /// From version 66: how many rows earlier the caller is, or 0.
    prefix_offset: Vec<usize>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FrameTable {
    func: Vec<usize>,
    address: Column,
    inline_depth: Column,
    line: Column,
    /// From version 70.
    lib: Column,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FunctionTable {
    name: Vec<usize>,
    resource: Column,
    file_name: Column,
    /// From version 58, in place of the file's name.
    source: Column,
    line_number: Column,
    column_number: Column,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct ResourceTable {
    lib: Column,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct SourceTable {
    filename: Column,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SampleTable {
    stack: Column,
    time: Vec<f64>,
    time_deltas: Vec<f64>,
    weight: Option<Vec<f64>>,
    weight_type: WeightType,
}

/// A thread, or `shared`.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tables {
    name: String,
    process_name: Option<String>,
    pid: Option<Box<RawValue>>,
    tid: Option<Box<RawValue>>,
    samples: SampleTable,
    libs: Option<Vec<Library>>,
    string_array: Option<Vec<String>>,
    sources: SourceTable,
    stack_table: Option<StackTable>,
    frame_table: FrameTable,
    func_table: FunctionTable,
    resource_table: ResourceTable,
}

/// What frames refer to.
#[derive(Clone, Copy)]
struct Context<'a> {
    strings: &'a [StrId],
    modules: &'a [ModuleId],
    sources: &'a SourceTable,
}

impl Tables {
    fn strings(&self, catalog: &mut Catalog) -> Option<Vec<StrId>> {
        Some(
            self.string_array
                .as_ref()?
                .iter()
                .map(|text| catalog.frame_strings.intern(text))
                .collect(),
        )
    }

    fn frame(&self, catalog: &mut Catalog, context: Context<'_>, row: usize) -> Result<FrameId> {
        let Self {
            frame_table: frames,
            func_table: functions,
            ..
        } = self;
        let function = frames.func[row];
        let name = *entry(
            "string",
            context.strings,
            *entry("function", &functions.name, function)?,
        )?;
        let library = frames.lib.get(row).or_else(|| {
            self.resource_table
                .lib
                .get(functions.resource.get(function)?)
        });
        let module = library
            .map(|library| entry("library", context.modules, library).copied())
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
            context
                .sources
                .filename
                .get(functions.source.get(function)?)
        });
        let file = file.map_or(Ok(StrId::default()), |file| {
            entry("string", context.strings, file).copied()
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
            line: Some(frames.line.number(row))
                .filter(|&line| line > 0)
                .unwrap_or(declared.line),
            address: address.unwrap_or(0),
            inlined: frames.inline_depth.number(row) > 0,
            declared: if declared.line > 0 {
                declared
            } else {
                Declaration::default()
            },
        })))
    }

    /// The stacks, if these tables have them.
    fn calls(&self, catalog: &mut Catalog, context: Context<'_>) -> Result<Option<CallTree>> {
        let Some(stacks) = &self.stack_table else {
            return Ok(None);
        };
        let frames = (0..self.frame_table.func.len()).map(|row| self.frame(catalog, context, row));
        let frames: Vec<_> = frames.collect::<Result<_>>()?;
        let mut tree = CallTree::default();
        for (row, &frame) in stacks.frame.iter().enumerate() {
            let by_offset = stacks
                .prefix_offset
                .get(row)
                .filter(|&&offset| offset > 0)
                .map(|offset| row.wrapping_sub(*offset));
            tree.push(
                Some(*entry("frame", &frames, frame)?),
                by_offset.or(stacks.prefix.get(row)),
            );
        }
        Ok(Some(tree))
    }

    fn add_samples(
        self,
        catalog: &mut Catalog,
        calls: &mut CallTree,
        samples: &mut Vec<Sample>,
    ) -> Result<()> {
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
        let mut time = 0.0;
        for row in 0..own.stack.0.len() {
            time = match own.time_deltas.get(row) {
                Some(delta) => time + delta,
                None => *entry("the time of sample", &own.time, row)?,
            };
            let weight = own.weight.as_ref().map_or(Ok(&1.0), |weights| {
                entry("the weight of sample", weights, row)
            })?;
            if let Some(call) = own.stack.get(row) {
                let stack = calls.stack(catalog, call)?;
                samples.push(Sample {
                    time,
                    thread,
                    stack,
                    weight: *weight,
                    weight_type: own.weight_type,
                });
            }
        }
        Ok(())
    }
}

fn modules(catalog: &mut Catalog, libraries: &[Library]) -> Vec<ModuleId> {
    libraries
        .iter()
        .map(|library| library.module(catalog))
        .collect()
}

pub fn add_samples(
    catalog: &mut Catalog,
    profile: &Profile,
    samples: &mut Vec<Sample>,
) -> Result<()> {
    let shared: Tables = table("shared", profile.shared.as_deref())?;
    let shared_modules = modules(
        catalog,
        &table::<Vec<Library>>("libs", profile.libraries.as_deref())?,
    );
    let shared_strings = shared.strings(catalog).unwrap_or_default();
    let context = Context {
        strings: &shared_strings,
        modules: &shared_modules,
        sources: &shared.sources,
    };
    let mut shared_calls = shared.calls(catalog, context)?.unwrap_or_default();
    for (number, raw) in profile.threads.iter().enumerate() {
        let place = format!("threads[{number}]");
        let thread: Tables = table(&place, Some(raw))?;
        let strings = thread.strings(catalog);
        let modules = thread
            .libs
            .as_ref()
            .map(|libraries| modules(catalog, libraries));
        let context = Context {
            strings: strings.as_deref().unwrap_or(context.strings),
            modules: modules.as_deref().unwrap_or(context.modules),
            ..context
        };
        let mut calls = thread
            .calls(catalog, context)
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
