//! Kinds of event. A reader declares each kind once, and its events refer to it by id.

use std::sync::Arc;

use super::{Decode, EventName, FieldValue};
use crate::model::Unit;

/// A kind of event: a tracepoint, a counter, or a column of values in a profile.
#[derive(Debug, Clone, Default)]
pub struct EventKind {
    pub name: String,
    /// The unit of its events' periods.
    pub unit: Unit,
    /// Decodes its events' payloads. `None` if they have no fields.
    pub decoder: Option<Arc<dyn Decode>>,
    /// Its events are a statistical sample rather than a complete log.
    pub sampled: bool,
    /// Samples per second, if the rate was fixed and its periods are not times.
    pub frequency: Option<u64>,
    /// Its stacks begin inside the timer interrupt that took them.
    pub from_timer: bool,
    /// It is a column of sums, as in a pprof file. Asking for a weight of the same name selects it.
    pub is_column: bool,
    /// Its events are bookkeeping: they inform analyses, but are neither counted nor listed.
    pub side_band: bool,
}

impl EventKind {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// A kind whose events are statistical samples with periods in `unit`.
    pub fn sampled(name: impl Into<String>, unit: Unit) -> Self {
        Self {
            unit,
            sampled: true,
            ..Self::new(name)
        }
    }

    /// A kind whose events inform analyses, but are neither counted nor listed.
    pub fn side_band(name: &str) -> Self {
        Self {
            side_band: true,
            ..Self::new(name)
        }
    }

    /// The kind of the events of a snapshot, each of which is the blocks of one type and size.
    pub fn of_found_blocks() -> Self {
        Self {
            unit: Unit::BYTES,
            ..Self::new("block")
        }
    }

    /// Whether a user who asks for the event `wanted` means this kind.
    pub fn matches_name(&self, wanted: &str) -> bool {
        EventName::parse(&self.name).matches_name(wanted)
    }

    /// Whether it is one of the kernel's timers, whose samples are of CPU time.
    pub fn is_cpu_timer(&self) -> bool {
        self.sampled && (self.matches_name("cpu-clock") || self.matches_name("task-clock"))
    }

    /// Its name without the type of core. On a hybrid processor one event is recorded as several
    /// kinds, and they have this in common.
    pub fn family(&self) -> &str {
        EventName::parse(&self.name).family()
    }

    /// Formats an event's payload as a listing shows it.
    pub fn describe(&self, payload: &[u8]) -> String {
        self.decoder
            .as_ref()
            .map(|decoder| decoder.describe(payload))
            .unwrap_or_default()
    }

    /// Decodes an event's payload into named fields.
    pub fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        self.decoder
            .as_ref()
            .map(|decoder| decoder.fields(payload))
            .unwrap_or_default()
    }
}
