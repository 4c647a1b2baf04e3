//! Makes a kind of event from what perf.data says of it.

use std::sync::Arc;

use super::layout::attr::EventAttr;
use super::layout::tracepoint::TracepointFormat;
use crate::input::shared::linux::period_unit;
use crate::model::{EventKind, Unit};

/// The kind of the event that has `attr` and `name`. A tracepoint also has a `layout`.
pub fn event_kind(
    attr: &EventAttr,
    name: String,
    layout: Option<&Arc<TracepointFormat>>,
) -> EventKind {
    let sampled = attr.is_frequency || attr.rate > 1;
    let unit = Some(period_unit(&name))
        .filter(|unit| sampled || attr.reads_counters() || *unit == Unit::NANOSECONDS);
    let frequency = (attr.is_frequency
        && unit.as_ref().is_some_and(|unit| unit.name() == "cycles"))
    .then_some(attr.rate);
    EventKind {
        unit: unit.unwrap_or_default(),
        sampled,
        frequency,
        decoder: layout.map(|layout| layout.clone() as _),
        ..EventKind::new(name)
    }
}
