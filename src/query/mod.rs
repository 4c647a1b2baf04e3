//! A question about some recordings, and the runs that answer it: this is where the layers are joined.

mod explain;
mod listing;
mod measure;
mod pass;
mod summary;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use listing::{Entry, Listed};
pub(crate) use measure::Plan;
pub(crate) use summary::Summary;

use crate::analysis::{AllocatorModel, Filter, Times};
use crate::input::{Origin, Progress};
use crate::model::{Result, TimeBound, Weight};
use crate::profile::{Profile, Rewrite};
use crate::symbols::NameOptions;

/// Which recordings to read, which of their events to count, and by what weight.
///
/// Start with [`Query::file`] or [`Query::bytes`], narrow it down, and [`run`](Query::run) it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(crate) origins: Vec<Origin>,
    pub(crate) filter: Filter,
    pub(crate) weight: Option<Weight>,
    pub(crate) names: NameOptions,
    pub(crate) rewrite: Rewrite,
    pub(crate) heap: HeapOptions,
    pub(crate) times: Times,
    /// Keep threads apart even where the grouping does not.
    pub(crate) by_thread: bool,
    pub(crate) progress: Arc<Progress>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HeapOptions {
    /// Count allocations whatever the input's own weight is.
    pub always: bool,
    /// Take OSv's allocations from the allocators below `malloc`, as `trace.py` does.
    pub from_allocators: bool,
    pub model: Option<AllocatorModel>,
    /// Follow live bytes through this many bins of time.
    pub bins: Option<u64>,
}

impl Query {
    pub(crate) fn of(origins: Vec<Origin>) -> Self {
        let (filter, weight, names, rewrite, heap, times, by_thread, progress) = Default::default();
        Self { origins, filter, weight, names, rewrite, heap, times, by_thread, progress }
    }

    /// Reads the recording at `path`. Its format is recognised by content, and it may be compressed.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::of(vec![Origin::Path(path.into())])
    }

    /// Reads a recording that is in memory. Messages call it `name`.
    pub fn bytes(name: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::of(vec![Origin::Bytes(name.to_owned(), bytes.into())])
    }

    /// Also reads the recording at `path`, and adds it to the others.
    pub fn and_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.origins.push(Origin::Path(path.into()));
        self
    }

    /// Counts `weight` rather than the input's own.
    pub fn weight(mut self, weight: Weight) -> Self {
        self.weight = Some(weight);
        self
    }

    /// Leaves out what happened before `start`.
    pub fn since(mut self, start: TimeBound) -> Self {
        self.filter.slice.since = Some(start);
        self
    }

    /// Leaves out what happened at or after `end`.
    pub fn until(mut self, end: TimeBound) -> Self {
        self.filter.slice.until = Some(end);
        self
    }

    /// Counts only the tracepoint or perf event called `name`.
    pub fn event(mut self, name: &str) -> Self {
        self.filter.event = Some(name.to_owned());
        self
    }

    /// Counts only the thread with this id or name. Each call adds a thread.
    pub fn thread(mut self, id_or_name: &str) -> Self {
        self.filter.threads.push(id_or_name.to_owned());
        self
    }

    /// Takes names from the binary at `path`, before any that the recording points to. Each call adds a binary.
    pub fn executable(mut self, path: impl Into<PathBuf>) -> Self {
        self.names.executables.push(path.into());
        self
    }

    /// Looks for the recorded binaries under `root`, and nowhere else on this machine.
    pub fn symfs(mut self, root: impl Into<PathBuf>) -> Self {
        self.names.symfs = Some(root.into());
        self
    }

    /// Takes the Linux kernel's names from this copy of `/proc/kallsyms`.
    pub fn kallsyms(mut self, path: impl Into<PathBuf>) -> Self {
        self.names.kallsyms = Some(path.into());
        self
    }

    /// Whether inlined calls get frames of their own, as they do by default.
    pub fn inlined_frames(mut self, shown: bool) -> Self {
        self.names.no_inline = !shown;
        self
    }

    /// Reads the recordings.
    ///
    /// # Errors
    ///
    /// If a recording or a binary that was asked for cannot be read at all, or the question does not fit the input.
    /// Damage part of the way through a recording is not an error: see [`Profile::warnings`].
    pub fn run(&self) -> Result<Profile> {
        Ok(self.measure(Plan::One)?.swap_remove(0))
    }
}
