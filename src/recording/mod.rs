//! [`load`] reads inputs once into an immutable [`Recording`]. All the I/O, unwinding and
//! symbolization happens here, so that a view of the recording needs none.
//!
//! # From a recorded frame to a function
//!
//! A reader gives each stack as a list of *frames*. A frame is what the input had: usually an
//! address in a module, and in some formats only a name. Loading looks up each distinct frame once,
//! which makes it a *location*. As in pprof, a location has a list of *lines*, innermost first: one
//! for each function that was inlined there, and one for the function that holds them. Each line
//! names a *symbol*, and each symbol belongs to a *function*. A function has several symbols if it
//! is generic, or was compiled in several tiers.
//!
//! ```text
//! frame        location     line          symbol      function
//! app+0x1234   app+0x1234   util.h:7      sum<int>    sum        inlined
//!                           parse.c:40    parse       parse
//! app+0x1260   app+0x1260   parse.c:44    parse       parse
//! ```
//!
//! [`Code`] holds the locations, lines, symbols and functions of all inputs together, and the
//! recording's stacks are lists of locations. A view later reduces locations to *entries*, which
//! [`crate::profile`] explains.
//!
//! # What is kept of the events
//!
//! Each input becomes one [`RecordedInput`], and [`Retain`] chooses what that keeps. It may be
//! every event, in a log that any analysis can replay. Or it may be only the sums that one view
//! needs, so that memory follows the number of distinct stacks and not the length of the input.

mod call_totals;
mod event_log;
mod file_events;
mod inputs;
#[cfg(all(test, feature = "cli", target_os = "linux"))]
mod kept_tests;
pub(crate) mod load;
mod merge;
mod pool;
mod retain;

use std::any::Any;
use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use event_log::{EventLog, EventReplay};
pub(crate) use file_events::FileEvents;
pub use inputs::Inputs;
pub use load::load;
pub(crate) use load::load_each;
pub use retain::Retain;
pub(crate) use retain::RetentionMode;

use crate::analysis::{AnalysisRequest, AnalysisResult, InputStatistics, StatisticsRequest};
use crate::diagnostics::{Error, Result, Warning, WhyUnnamed};
use crate::model::{Catalog, Code, LocationId, Map, SharedTids, StackId, Stacks, SymbolId, Weight};

/// The contents of some inputs, with their addresses symbolized. [`load`] makes one, and
/// [`view`](Self::view) makes profiles of it, as often as you like, from any thread, and with no
/// I/O.
#[derive(Debug)]
pub struct Recording {
    pub(crate) code: Arc<Code>,
    /// The stacks of all sources, each innermost first.
    pub(crate) stacks: Stacks<LocationId>,
    pub(crate) sources: Vec<RecordedInput>,
    pub(crate) retain: Retain,
    /// Whether addresses were symbolized at all.
    pub(crate) is_symbolized: bool,
    pub(crate) cache: DerivedCache,
}

/// One input of a recording.
#[derive(Debug)]
pub(crate) struct RecordedInput {
    pub name: String,
    pub format: &'static str,
    /// Its kinds of event, its threads and its metadata. Its frames and stacks have been moved to
    /// the recording's tables.
    pub catalog: Catalog,
    /// The warnings from loading it, which hold for every view.
    pub warnings: Vec<Warning>,
    /// The modules in which it has frames without symbols.
    pub unnamed: Vec<UnnamedModule>,
    /// For each placeholder symbol that stands for such frames, the index of its module in
    /// `unnamed`.
    pub unnamed_symbols: Map<SymbolId, usize>,
    /// For each lock, the name of the global variable that it is, if it is one.
    pub lock_names: Vec<Option<String>>,
    /// Whether its weights have been moved to an earlier source, to save memory.
    pub is_pooled: bool,
    retained: RetainedData,
}

/// A module that has frames without symbols.
#[derive(Debug, Clone)]
pub(crate) struct UnnamedModule {
    /// What to call it in a warning.
    pub label: String,
    pub why: WhyUnnamed,
}

/// What was kept of an input's events, as [`Retain`] asked.
#[derive(Debug)]
enum RetainedData {
    Events(EventLog),
    Result(Box<AnalysisResult>),
    Statistics(Box<InputStatistics>),
}

impl RetainedData {
    /// Calls `visit` on every stack id that is stored, so that it can be read or renumbered.
    fn visit_stacks(&mut self, mut visit: impl FnMut(&mut StackId) -> Result<()>) -> Result<()> {
        match self {
            Self::Events(log) => log.renumber_stacks(visit),
            Self::Result(result) => result.aggregate.visit_stacks(visit),
            Self::Statistics(statistics) => statistics
                .rows
                .iter_mut()
                .try_for_each(|row| visit(&mut row.stack)),
        }
    }
}

impl Recording {
    /// Finds the thread ids that occur in more than one process.
    pub(crate) fn shared_tids(&self) -> SharedTids {
        SharedTids::among(self.sources.iter().map(|source| &source.catalog))
    }

    /// Runs `request` on the events of one source, or gives the result that was kept in their
    /// place.
    pub(crate) fn analyse<'a>(
        &self,
        source: &'a RecordedInput,
        request: &AnalysisRequest,
    ) -> Result<Cow<'a, AnalysisResult>> {
        match (&source.retained, &self.retain.wanted) {
            (RetainedData::Events(log), _) => request
                .run(&mut EventReplay::new(log, &source.catalog))
                .map(Cow::Owned),
            (RetainedData::Result(result), RetentionMode::Result(asked)) if asked == request => {
                Ok(Cow::Borrowed(result))
            }
            _ => Err(not_retained()),
        }
    }

    /// Whether the format of any source can give `weight`.
    pub(crate) fn offers(&self, weight: &Weight) -> bool {
        self.sources
            .iter()
            .any(|source| source.catalog.conventions.offers(weight))
    }

    /// Counts what one source holds, for a summary, or gives the counts that were kept.
    pub(crate) fn statistics<'a>(
        &self,
        source: &'a RecordedInput,
        request: &StatisticsRequest,
    ) -> Result<Cow<'a, InputStatistics>> {
        match (&source.retained, &self.retain.wanted) {
            (RetainedData::Events(log), _) => request
                .run(&mut EventReplay::new(log, &source.catalog))
                .map(Cow::Owned),
            (RetainedData::Statistics(statistics), RetentionMode::Statistics(asked))
                if asked == request =>
            {
                Ok(Cow::Borrowed(statistics))
            }
            _ => Err(not_retained()),
        }
    }
}

/// The error for a view that needs something that the recording did not keep.
pub(crate) fn not_retained() -> Error {
    Error::usage(
        "the recording was loaded for another view; load it with Retain::everything() \
         to ask it anything",
    )
}

/// The latest few values that were derived from a recording and are slow to derive again, such as
/// its stacks in one frame format. It never changes a result. The values are `Any` because their
/// types belong to a higher layer.
#[derive(Debug, Default)]
pub(crate) struct DerivedCache(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl DerivedCache {
    /// The limit is low because each value may be as large as the recording's stacks.
    const MAX_CACHED: usize = 3;

    /// Returns the cached value that `is_wanted` accepts, or else makes one and caches it.
    pub fn get_or_make<T: Any + Send + Sync>(
        &self,
        is_wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let retained = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = retained()
            .iter()
            .filter_map(|value| value.clone().downcast().ok())
            .find(|value| is_wanted(value));
        if let Some(known) = known {
            return Ok(known);
        }
        let new = Arc::new(make()?);
        let mut retained = retained();
        retained.insert(0, new.clone());
        retained.truncate(Self::MAX_CACHED);
        Ok(new)
    }
}
