//! An event source that reads its input again each time that the events are asked for.

use std::sync::Arc;

use crate::analysis::EventSource;
use crate::diagnostics::{Result, SymbolNotice, Warning};
use crate::input::{Input, InputFormat, Origin, ReadProgress};
use crate::model::{Catalog, Conventions, Sink};
use crate::snapshot::CoreSnapshots;
use crate::symbols::Locator;
use crate::unwind::Unwinder;

/// The events of one input file, with their stacks unwound as they are read.
pub struct FileEvents<'a> {
    locator: &'a Locator,
    origin: Origin,
    progress: &'a Arc<ReadProgress>,
    pub format: &'static InputFormat,
    /// The input as it was opened to recognise its format. The first pass takes it, and any later
    /// pass opens the file again.
    unread: Option<Input>,
    /// The tables that the latest pass filled.
    pub catalog: Catalog,
}

impl<'a> FileEvents<'a> {
    /// Opens an input and recognises its format. If it is to be read `twice`, a pipe is first
    /// copied to a temporary file.
    pub fn open(
        origin: &Origin,
        locator: &'a Locator,
        progress: &'a Arc<ReadProgress>,
        twice: bool,
    ) -> Result<Self> {
        let origin = if twice {
            origin.rereadable()?
        } else {
            origin.clone()
        };
        let input = Input::open(&origin, progress)?;
        let format = input.format;
        Ok(Self {
            locator,
            origin,
            progress,
            format,
            unread: Some(input),
            catalog: Catalog::new(format.conventions),
        })
    }

    /// A note for each binary that the user gave and that matches no module of the input.
    pub fn unused_binaries(&self) -> Vec<Warning> {
        let unused = self.locator.unused(&self.catalog.modules).into_iter();
        unused
            .map(|path| {
                SymbolNotice::UnusedBinary {
                    path: path.to_owned(),
                }
                .into()
            })
            .collect()
    }
}

impl EventSource for FileEvents<'_> {
    fn conventions(&self) -> &'static Conventions {
        self.format.conventions
    }

    fn read_into(&mut self, sink: &mut dyn Sink) -> Result<&Catalog> {
        // Free the last pass's tables first, so that two sets are never in memory at once.
        self.catalog = Catalog::new(self.format.conventions);
        let input = match self.unread.take() {
            Some(input) => input,
            None => Input::open(&self.origin, self.progress)?,
        };
        let (locator, path) = (self.locator, self.origin.path());
        let cores = CoreSnapshots { locator, path };
        self.catalog = input.read(&Unwinder::new(locator, path), &cores, sink)?;
        Ok(&self.catalog)
    }
}
