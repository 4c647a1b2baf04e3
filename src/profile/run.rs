//! When and how a profile's samples were taken, which exports keep.

use crate::model::{Catalog, SamplingRate, TimeRange};

#[derive(Debug, Clone, Default)]
pub struct RunInfo {
    /// In nanoseconds since 1970, if an input says.
    pub started: Option<u64>,
    /// In nanoseconds. 0 when unknown.
    pub duration: u64,
    pub sampling: Option<SamplingRate>,
}

impl RunInfo {
    /// Of some inputs, each with the part of its time that is shown.
    pub fn of<'a>(inputs: impl Iterator<Item = (&'a Catalog, Option<TimeRange>)>) -> Self {
        let mut run = Self::default();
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
            run.sampling = run.sampling.or_else(|| catalog.sampling.clone());
            shown = shown.into_iter().chain(extent).reduce(TimeRange::hull);
        }
        run.duration = run
            .duration
            .saturating_add(shown.map_or(0, |time| time.length()));
        run
    }
}
