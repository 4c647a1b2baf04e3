//! gprof2dot's JSON: a list of functions, and events whose call chains index it.

use serde_json::value::RawValue;

use super::keys::{has_key, has_top_key};
use super::table::entry;
use super::whole::{parse, text};
use crate::diagnostics::{Error, Result};
use crate::input::shared::expansion;
use crate::input::shared::sums::{Sums, billionths};
use crate::input::{Format, ReadContext};
use crate::model::{
    Addressing, Catalog, Conventions, EventKind, Frame, FrameId, Map, Module, NamedFrame, StackId,
    Unit,
};

pub const FORMAT: Format = Format {
    name: "gprof2dot JSON",
    recognise: |head| {
        let has_events = has_top_key(head, "events", "[");
        has_top_key(head, "functions", "[") && (has_events || has_key(head, "name", "\""))
            || (has_events && has_key(head, "callchain", "["))
    },
    read,
    conventions: &Conventions::COSTS,
};

#[derive(serde::Deserialize)]
struct Profile<'a> {
    functions: Vec<Function>,
    #[serde(borrow)]
    events: Vec<Sample<'a>>,
    /// Not gprof2dot's, which ignores it: the unit of the costs.
    unit: Option<String>,
}

#[derive(serde::Deserialize)]
struct Function {
    name: String,
    module: Option<String>,
}

#[derive(serde::Deserialize)]
struct Sample<'a> {
    /// Innermost first.
    callchain: Vec<usize>,
    #[serde(borrow)]
    cost: Vec<&'a RawValue>,
}

impl Sample<'_> {
    /// `frames` are by function.
    fn stack(&self, catalog: &mut Catalog, frames: &[FrameId]) -> Result<StackId> {
        let frame = |&index: &usize| entry("function", frames, index).copied();
        catalog.stack(
            &self
                .callchain
                .iter()
                .map(frame)
                .collect::<Result<Vec<_>>>()?,
        )
    }

    /// In billionths.
    fn cost(&self) -> Result<u128> {
        let cost = self
            .cost
            .first()
            .and_then(|cost| billionths(cost.get().as_bytes()));
        cost.ok_or_else(|| Error::input("its cost is missing, negative or not a number"))
    }
}

impl Function {
    /// dmdprof puts `LINE:COLUMN` in the name and the file in the module, or a negative line and a function.
    fn position(&self) -> Option<i64> {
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
    let profile: Profile<'_> = parse(&text)?;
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
        let (label, module, file, line) = match function.position() {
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
    let mut sums = Sums::default();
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
