//! When and how a profile's samples were taken, which exports keep.

use crate::model::{Catalog, SamplingRate, TimeRange};

/// The start, the duration and the sampling rate of the run that was recorded.
#[derive(Debug, Clone, Default)]
pub struct RunInfo {
    /// When it started, in nanoseconds since 1970, if an input says.
    pub started: Option<u64>,
    /// How long it lasted, in nanoseconds. 0 when unknown.
    pub duration: u64,
    /// The sampling rate of the first input that states one.
    pub sampling: Option<SamplingRate>,
    /// Whether a scan for pointers covered every process of every input.
    pub is_wholly_scanned: bool,
}

impl RunInfo {
    /// Combines several inputs, each given with the range of its time that the profile covers. An
    /// input without event times contributes the start and duration that its header states.
    pub fn of<'a>(inputs: impl Iterator<Item = (&'a Catalog, Option<TimeRange>)>) -> Self {
        let mut run = Self {
            is_wholly_scanned: true,
            ..Self::default()
        };
        let mut shown: Option<TimeRange> = None;
        for (catalog, extent) in inputs {
            let stated = catalog.stated_time.filter(|_| extent.is_none());
            let by_clock = extent
                .zip(catalog.host.epoch_offset)
                .map(|(extent, offset)| extent.start.saturating_add(offset));
            let started = by_clock
                .or(stated.map(|time| time.start))
                .filter(|&time| time > 0);
            run.started = run.started.into_iter().chain(started).min();
            run.duration = run
                .duration
                .saturating_add(stated.map_or(0, |time| time.length()));
            run.is_wholly_scanned &= catalog.is_wholly_scanned();
            run.sampling = run.sampling.or_else(|| catalog.sampling.clone());
            shown = shown.into_iter().chain(extent).reduce(TimeRange::hull);
        }
        run.duration = run
            .duration
            .saturating_add(shown.map_or(0, |time| time.length()));
        run
    }
}
