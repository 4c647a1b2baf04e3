//! Weights by stack from samples and spans, for every weight that is not about the heap.

pub(crate) mod aggregator;
mod parallelism;
mod ticks;

pub(crate) use aggregator::EventAggregator;

use super::{Aggregate, AnalysisResult, Driver, RunReport};
use crate::diagnostics::Result;

/// Plays the events of an input through `aggregator`. For `prefers_ticks`, see
/// [`EventOptions`](super::EventOptions::prefers_ticks).
pub fn weigh_events(
    driver: Driver<'_>,
    mut aggregator: EventAggregator,
    prefers_ticks: bool,
) -> Result<AnalysisResult> {
    let (catalog, mut selector) = driver.run(&mut aggregator)?;
    let (mut weighted, lacking) = aggregator.finish(catalog, &mut selector)?;
    weighted.settle_ticks(catalog, &selector, prefers_ticks);
    Ok(AnalysisResult {
        aggregate: Aggregate::Events(weighted),
        run: RunReport::new(catalog, &selector),
        lacking,
    })
}
