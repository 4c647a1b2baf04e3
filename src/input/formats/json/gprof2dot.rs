//! Reads gprof2dot's JSON: a list of functions, and events whose call chains index that list.
//!
//! ```text
//! {"functions": [{"name": "main"}, {"name": "work", "module": "demo"}],
//!  "events": [{"callchain": [1, 0], "cost": [0.25]}]}
//! ```

use serde_json::value::RawValue;

use super::keys::{has_key, has_top_key};
use super::table::table_entry;
use super::whole::{parse, text};
use crate::diagnostics::{Error, Result};
use crate::input::shared::expansion;
use crate::input::shared::sums::{StackSums, billionths};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Addressing, Catalog, Conventions, EventKind, Frame, FrameId, Map, Module, NamedFrame, StackId,
    Unit,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "gprof2dot JSON",
    recognise: |head| {
        let has_events = has_top_key(head, "events", "[");
        has_top_key(head, "functions", "[") && (has_events || has_key(head, "name", "\""))
            || (has_events && has_key(head, "callchain", "["))
    },
    read,
    conventions: &Conventions::COSTS,
};

/// The top-level object of the file.
#[derive(serde::Deserialize)]
struct Gprof2dotFile<'a> {
    functions: Vec<Gprof2dotFunction>,
    #[serde(borrow)]
    events: Vec<Gprof2dotEvent<'a>>,
    /// The unit of the costs. This is an extension, which gprof2dot itself ignores.
    unit: Option<String>,
}

/// An entry of `functions`.
#[derive(serde::Deserialize)]
struct Gprof2dotFunction {
    name: String,
    module: Option<String>,
}

/// An entry of `events`: a stack and its cost.
#[derive(serde::Deserialize)]
struct Gprof2dotEvent<'a> {
    /// Indexes into the functions, innermost first.
    callchain: Vec<usize>,
    #[serde(borrow)]
    cost: Vec<&'a RawValue>,
}

impl Gprof2dotEvent<'_> {
    /// The event's stack. `frames` has the frame of each function.
    fn stack(&self, catalog: &mut Catalog, frames: &[FrameId]) -> Result<StackId> {
        let frame = |&index: &usize| table_entry("function", frames, index).copied();
        catalog.stack(
            &self
                .callchain
                .iter()
                .map(frame)
                .collect::<Result<Vec<_>>>()?,
        )
    }

    /// The event's first cost, in billionths of the unit.
    fn cost(&self) -> Result<u128> {
        let cost = self
            .cost
            .first()
            .and_then(|cost| billionths(cost.get().as_bytes()));
        cost.ok_or_else(|| Error::input("its cost is missing, negative or not a number"))
    }
}

impl Gprof2dotFunction {
    /// The line number, if dmdprof wrote this function. It puts `LINE:COLUMN` in the name and the
    /// file in the module, or else a negative line in the name and a function in the module.
    fn dmdprof_line(&self) -> Option<i64> {
        let (line, column) = self
            .name
            .split_once(':')
            .filter(|_| self.module.is_some())?;
        column.parse::<i64>().ok().and(line.parse().ok())
    }
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let text = text(source)?;
    let profile: Gprof2dotFile<'_> = parse(&text)?;
    // For each name: the first module that has it, and whether any other does.
    let mut modules_of = Map::default();
    for function in &profile.functions {
        let (first, has_others) = modules_of
            .entry(&function.name)
            .or_insert((&function.module, false));
        *has_others |= **first != function.module;
    }
    let mut frames = Vec::new();
    for function in &profile.functions {
        let name = &function.name;
        let module = function.module.as_deref().unwrap_or_default();
        let (label, module, file, line) = match function.dmdprof_line() {
            Some(line @ 1..) => (format!("{module}:{name}"), "", module, line as u32),
            Some(_) => (module.to_owned(), "", "", 0),
            // A name alone need not be unique.
            None if modules_of[name].1 && !module.is_empty() => {
                (format!("{module}:{name}"), module, "", 0)
            }
            None => (name.clone(), module, "", 0),
        };
        let name = catalog.frame_strings.intern(&label);
        let file = catalog.frame_strings.intern(file);
        let module = catalog.module(Module::new(module, Addressing::Opaque));
        frames.push(catalog.frame(Frame::Named(NamedFrame {
            name,
            module,
            file,
            line,
            ..NamedFrame::default()
        })));
    }
    let mut sums = StackSums::default();
    for (number, sample) in profile.events.iter().enumerate() {
        let in_event = |error: Error| error.within(&format!("events[{number}]"));
        let stack = sample.stack(catalog, &frames).map_err(in_event)?;
        sums.add(stack, sample.cost().map_err(in_event)?);
    }
    expansion::check(catalog, source.offset())?;
    sums.send(
        catalog,
        sink,
        EventKind::sampled(
            "cost",
            Unit::named(profile.unit.as_deref().unwrap_or("cost")),
        ),
    )
}
