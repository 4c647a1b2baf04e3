//! The public methods of [`Recording`], and those of [`Profile`] that give a report.
//!
//! Each is one call into a layer above its type's own, which is why it cannot stand beside the
//! type.

use std::io::{self, Write};

use crate::diagnostics::Result;
use crate::profile::{Profile, Section, View, evaluate};
use crate::recording::Recording;
use crate::reports::folded;
use crate::reports::heap::figures::{self, HeapFigures};
use crate::reports::summary::Summary;
use crate::reports::top::{self, FunctionWeight, Relation};

impl Profile {
    /// Every function, by descending self weight.
    pub fn functions(&self) -> Vec<FunctionWeight<'_>> {
        top::all_functions(self)
    }

    /// Writes folded stacks, the text that flame graph tools read. Each distinct stack gets a line
    /// with its functions from the outermost inwards, separated by `;`, then a space and its
    /// weight. A `;` in a name becomes `:`.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        folded::write(self, out)
    }

    /// The totals of the profile's allocations, or `None` unless it has a heap weight.
    pub fn heap_totals(&self) -> Option<HeapFigures> {
        figures::totals(self)
    }
}

impl<'p> Section<'p> {
    /// As [`Profile::functions`], for this section.
    pub fn functions(&self) -> Vec<FunctionWeight<'p>> {
        top::functions(self.profile, &self.samples, Relation::All)
    }
}

impl Recording {
    /// The weight of each call stack that `view` selects. This does no I/O.
    ///
    /// # Errors
    ///
    /// If the view does not fit the inputs, or the recording was loaded for another view only.
    pub fn view(&self, view: &View) -> Result<Profile> {
        evaluate(self, view)
    }

    /// Counts the events that `view` selects, whatever their weight.
    ///
    /// # Errors
    ///
    /// If the view filters stacks or frames, does not fit the inputs, or is not the one that the
    /// recording was loaded for.
    pub fn summary(&self, view: &View) -> Result<Summary> {
        Summary::new(self, view)
    }
}
