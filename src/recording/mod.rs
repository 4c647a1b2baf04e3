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

use crate::analysis::{Aggregate, EventOptions, Statistics, StatisticsRequest};
use crate::diagnostics::{Error, Result, Warning, WhyUnnamed};
use crate::model::{Catalog, Code, LocationId, Map, SharedTids, StackId, Stacks, SymbolId};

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
    Answer(Box<Aggregate>),
    Census(Box<Statistics>),
}

impl Kept {
    /// Every mention of a stack.
    fn visit_stacks(&mut self, mut visit: impl FnMut(&mut StackId) -> Result<()>) -> Result<()> {
        match self {
            Self::Events(log) => log.renumber_stacks(visit),
            Self::Answer(answer) => answer.visit_stacks(visit),
            Self::Census(census) => census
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

    /// The weights of one of this recording's sources.
    pub(crate) fn aggregate<'a>(
        &self,
        source: &'a Source,
        question: &EventOptions,
    ) -> Result<Cow<'a, Aggregate>> {
        match (&source.kept, &self.retain.wanted) {
            (Kept::Events(log), _) => question
                .answer(&mut Replay::new(log, &source.catalog))
                .map(Cow::Owned),
            (Kept::Answer(answer), Wanted::Weights(asked)) if asked == question => {
                Ok(Cow::Borrowed(answer))
            }
            _ => Err(not_retained()),
        }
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
            (Kept::Census(census), Wanted::Census(asked)) if asked == question => {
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
