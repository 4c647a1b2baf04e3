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
    /// pass reads `origin` again.
    unread: Option<Input>,
    /// The tables that the latest pass filled.
    pub catalog: Catalog,
}

impl<'a> FileEvents<'a> {
    /// Opens an input and recognises its format. If it is to be read `twice`, a pipe is first
    /// copied to a temporary file. Every pass sees a file as it is now, whatever is later appended
    /// to it or renamed over it.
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
        }
        .pinned();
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use super::*;
    use crate::model::{Event, Needs};
    use crate::symbols::SymbolOptions;

    /// Collects the time of each event.
    struct Times(Vec<u64>);

    impl Sink for Times {
        fn needs(&self) -> Needs {
            Needs {
                stacks: true,
                heap: false,
            }
        }

        fn event(&mut self, _: &Catalog, event: &Event<'_>) -> Result<()> {
            self.0.push(event.time);
            Ok(())
        }
    }

    /// The times of the events in a pass over `path` before `change`, and in one after it.
    fn two_passes(path: &Path, change: impl FnOnce()) -> [Vec<u64>; 2] {
        let locator = Locator::new(SymbolOptions::default()).unwrap();
        let progress = Arc::default();
        let origin = Origin::Path(path.to_owned());
        let mut events = FileEvents::open(&origin, &locator, &progress, false).unwrap();
        let mut pass = || {
            let mut times = Times(Vec::new());
            events.read_into(&mut times).unwrap();
            times.0
        };
        let first = pass();
        change();
        [first, pass()]
    }

    /// A perf.data as it is while it is written, and a text with a sample on each line.
    fn growing_files() -> [Vec<u8>; 2] {
        let mut perf = std::fs::read("tests/data/perf/fp.data").unwrap();
        let [start, size] =
            [40, 48].map(|at| u64::from_le_bytes(*perf[at..].first_chunk().unwrap()) as usize);
        perf.truncate(start + size);
        perf[48..56].fill(0);
        let lines = (0..10).map(|index| format!("main;work{index} 1\n"));
        [perf, lines.collect::<String>().into_bytes()]
    }

    #[test]
    fn a_second_pass_leaves_out_what_was_appended() {
        for bytes in growing_files() {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let path = file.path().to_owned();
            let (early, late) = bytes.split_at(bytes.len() / 2);
            file.write_all(early).unwrap();
            let [first, second] = two_passes(&path, || file.write_all(late).unwrap());
            assert!(!first.is_empty());
            assert_eq!(first, second);
            assert!(two_passes(&path, || {})[0].len() > first.len());
        }
    }

    #[test]
    fn a_second_pass_reads_the_file_that_was_replaced() {
        for bytes in growing_files() {
            let folder = tempfile::tempdir().unwrap();
            let [path, draft] = ["data", "draft"].map(|name| folder.path().join(name));
            std::fs::write(&path, &bytes).unwrap();
            std::fs::write(&draft, &bytes[..bytes.len() / 2]).unwrap();
            let [first, second] = two_passes(&path, || std::fs::rename(&draft, &path).unwrap());
            assert_eq!(first, second);
            assert!(two_passes(&path, || {})[0].len() < first.len());
        }
    }
}
