//! [`Query`]: loads some inputs and evaluates one view of them, in one step.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Profile, View};
use crate::diagnostics::Result;
use crate::model::{TimeBound, Weight};
use crate::profile::evaluate;
use crate::recording::{Inputs, Retain, load};

/// Some [`Inputs`] and one [`View`] of them. To ask more than once, [`load`] a
/// [`Recording`](crate::Recording).
///
/// Start with [`Query::file`] or [`Query::bytes`], narrow it down, and [`run`](Query::run) it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(crate) inputs: Inputs,
    pub(crate) view: View,
}

impl Query {
    /// Asks any `view` of any `inputs`. The other methods are shorthands for the usual ones.
    ///
    /// ```
    /// use trace::{Inputs, Query, View};
    ///
    /// let view = View::new().focus("parse_record".parse()?);
    /// let profile = Query::new(Inputs::file("samples/perf.data"), view).run()?;
    /// assert_eq!(profile.hits(), 591);
    /// # Ok::<(), trace::Error>(())
    /// ```
    pub fn new(inputs: Inputs, view: View) -> Self {
        Self { inputs, view }
    }

    /// Reads the recording at `path`. Its format is recognised by content, and it may be
    /// compressed.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self {
            inputs: Inputs::file(path),
            view: View::new(),
        }
    }

    /// Reads a recording that is in memory. Messages call it `name`.
    pub fn bytes(name: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self {
            inputs: Inputs::bytes(name, bytes),
            view: View::new(),
        }
    }

    /// Also reads the recording at `path`, and adds it to the others.
    pub fn and_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            inputs: self.inputs.and_file(path),
            ..self
        }
    }

    /// Counts `weight` rather than the input's default.
    pub fn weight(self, weight: Weight) -> Self {
        Self {
            view: self.view.weight(weight),
            ..self
        }
    }

    /// Leaves out what happened before `start`.
    pub fn since(self, start: TimeBound) -> Self {
        Self {
            view: self.view.since(start),
            ..self
        }
    }

    /// Leaves out what happened at or after `end`.
    pub fn until(self, end: TimeBound) -> Self {
        Self {
            view: self.view.until(end),
            ..self
        }
    }

    /// Counts only the tracepoint or perf event called `name`.
    pub fn event(self, name: &str) -> Self {
        Self {
            view: self.view.event(name),
            ..self
        }
    }

    /// Counts only the thread with this id or name. Each call adds a thread.
    pub fn thread(self, id_or_name: &str) -> Self {
        Self {
            view: self.view.thread(id_or_name),
            ..self
        }
    }

    /// Takes symbols from the binary at `path`, in preference to any that the recording points to.
    /// Each call adds a binary.
    pub fn executable(self, path: impl Into<PathBuf>) -> Self {
        Self {
            inputs: self.inputs.executable(path),
            ..self
        }
    }

    /// Looks for the recorded binaries under `root`, and nowhere else on this machine.
    pub fn symfs(self, root: impl Into<PathBuf>) -> Self {
        Self {
            inputs: self.inputs.symfs(root),
            ..self
        }
    }

    /// Takes the Linux kernel's symbols from this copy of `/proc/kallsyms`.
    pub fn kallsyms(self, path: impl Into<PathBuf>) -> Self {
        Self {
            inputs: self.inputs.kallsyms(path),
            ..self
        }
    }

    /// Whether inlined calls get frames of their own, as they do by default.
    pub fn inlined_frames(self, shown: bool) -> Self {
        Self {
            view: self.view.inlined_frames(shown),
            ..self
        }
    }

    /// Reads the recordings, in memory that follows their distinct stacks.
    ///
    /// # Errors
    ///
    /// If a recording or a binary that was asked for cannot be read at all, or the view does
    /// not fit the input. Damage part of the way through a recording is not an error: see
    /// [`Profile::warnings`].
    pub fn run(&self) -> Result<Profile> {
        evaluate(
            &load(&self.inputs, Retain::exactly(&self.view))?,
            &self.view,
        )
    }
}
