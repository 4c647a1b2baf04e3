//! Inputs, read once: all the I/O, unwinding and naming ends in an immutable [`Recording`].

mod inputs;
pub(crate) mod load;
mod log;
mod merge;
mod pool;
mod reading;
mod retain;

use std::any::Any;
use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

pub use inputs::Inputs;
pub use load::load;
pub(crate) use load::load_each;
use log::{EventLog, Replay};
pub(crate) use reading::FileEvents;
pub use retain::Retain;
pub(crate) use retain::Wanted;

use crate::analysis::{AnalysisResult, Request, Statistics, StatisticsRequest};
use crate::diagnostics::{Error, Result, Warning, WhyUnnamed};
use crate::model::{Catalog, Code, LocationId, Map, SharedTids, StackId, Stacks, SymbolId, Weight};

/// What some inputs hold, with every address named. [`load`] makes one, and [`view`](Self::view) asks it questions,
/// as often as you like, from any thread, and with no I/O.
#[derive(Debug)]
pub struct Recording {
    pub(crate) code: Arc<Code>,
    /// Of all sources, each innermost first.
    pub(crate) stacks: Stacks<LocationId>,
    pub(crate) sources: Vec<Source>,
    pub(crate) retain: Retain,
    /// Whether addresses were looked up at all.
    pub(crate) has_names: bool,
    pub(crate) memo: Memo,
}

/// One input of a recording.
#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    pub format: &'static str,
    /// Its kinds, threads and facts. Its frames and stacks have become the recording's.
    pub catalog: Catalog,
    /// Those that hold for every view.
    pub warnings: Vec<Warning>,
    pub unnamed: Vec<UnnamedModule>,
    /// By each symbol that stands for code without a name, which of `unnamed` it is in.
    pub unnamed_symbols: Map<SymbolId, usize>,
    /// By lock, the name of the global that it is, if it is one.
    pub lock_names: Vec<Option<String>>,
    /// Its weights have been added to an earlier source's.
    pub is_pooled: bool,
    kept: Kept,
}

/// A module that has frames without names.
#[derive(Debug, Clone)]
pub(crate) struct UnnamedModule {
    /// What to call it in a warning.
    pub label: String,
    pub why: WhyUnnamed,
}

/// What is left of an input's events.
#[derive(Debug)]
enum Kept {
    Events(EventLog),
    Result(Box<AnalysisResult>),
    Statistics(Box<Statistics>),
}

impl Kept {
    /// Every mention of a stack.
    fn visit_stacks(&mut self, mut visit: impl FnMut(&mut StackId) -> Result<()>) -> Result<()> {
        match self {
            Self::Events(log) => log.renumber_stacks(visit),
            Self::Result(result) => result.aggregate.visit_stacks(visit),
            Self::Statistics(census) => census
                .rows
                .iter_mut()
                .try_for_each(|row| visit(&mut row.stack)),
        }
    }
}

impl Recording {
    pub(crate) fn shared_tids(&self) -> SharedTids {
        SharedTids::among(self.sources.iter().map(|source| &source.catalog))
    }

    /// Runs `request` on the events of one source, or gives the result that was kept in their place.
    pub(crate) fn analyse<'a>(
        &self,
        source: &'a Source,
        request: &Request,
    ) -> Result<Cow<'a, AnalysisResult>> {
        match (&source.kept, &self.retain.wanted) {
            (Kept::Events(log), _) => request
                .run(&mut Replay::new(log, &source.catalog))
                .map(Cow::Owned),
            (Kept::Result(result), Wanted::Result(asked)) if asked == request => {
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

    /// What one of this recording's sources holds.
    pub(crate) fn statistics<'a>(
        &self,
        source: &'a Source,
        question: &StatisticsRequest,
    ) -> Result<Cow<'a, Statistics>> {
        match (&source.kept, &self.retain.wanted) {
            (Kept::Events(log), _) => question
                .answer(&mut Replay::new(log, &source.catalog))
                .map(Cow::Owned),
            (Kept::Statistics(census), Wanted::Statistics(asked)) if asked == question => {
                Ok(Cow::Borrowed(census))
            }
            _ => Err(not_retained()),
        }
    }
}

pub(crate) fn not_retained() -> Error {
    Error::usage(
        "the recording was loaded for another view; load it with Retain::everything() to ask it anything",
    )
}

/// What later stages have worked out from a recording and may need again. It never changes an answer.
#[derive(Debug, Default)]
pub(crate) struct Memo(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Memo {
    /// Each may be as large as the recording's stacks.
    const MOST_KEPT: usize = 3;

    /// The value that `is_wanted` picks, or else a new one.
    pub fn get_or_make<T: Any + Send + Sync>(
        &self,
        is_wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept()
            .iter()
            .filter_map(|value| value.clone().downcast().ok())
            .find(|value| is_wanted(value));
        if let Some(known) = known {
            return Ok(known);
        }
        let new = Arc::new(make()?);
        let mut kept = kept();
        kept.insert(0, new.clone());
        kept.truncate(Self::MOST_KEPT);
        Ok(new)
    }
}
