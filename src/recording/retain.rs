//! How much of its inputs a recording keeps.

use crate::analysis::{AnalysisRequest, StatisticsRequest};

/// How much [`load`](crate::load) keeps.
///
/// [`Retain::everything`] lets a recording answer any view, and takes memory for each event.
/// [`Retain::only`] and [`Retain::summary`] keep the sums for one view, so memory follows the
/// number of distinct stacks however long the inputs are. A view gives the same result either way.
#[derive(Debug, Clone)]
pub struct Retain {
    pub(crate) wanted: RetentionMode,
    /// Whether lines and inlined functions are looked up.
    pub(crate) debug_data: bool,
    /// Whether the addresses within a function are kept apart.
    pub(crate) addresses: bool,
    /// Whether events keep their fields, such as a tracepoint's arguments.
    pub(crate) fields: bool,
    /// Whether the inputs' weights may be added up while loading, as no view will tell them apart.
    pub(crate) pools_inputs: bool,
}

/// What a recording keeps of each input's events.
#[derive(Debug, Clone)]
pub(crate) enum RetentionMode {
    /// Every event.
    Events,
    /// Only the result of this request.
    Result(AnalysisRequest),
    /// Only the counts that a summary shows.
    Statistics(StatisticsRequest),
}

impl Retain {
    /// Every event, with lines and inlined functions.
    pub fn everything() -> Self {
        Self {
            wanted: RetentionMode::Events,
            debug_data: true,
            addresses: true,
            fields: true,
            pools_inputs: false,
        }
    }
}
