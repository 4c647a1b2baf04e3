//! Folds the oldest records of a recording into its past, and writes the file that has the result.

use std::fs::File;
use std::io::{Cursor, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fold::PastFolder;
use super::past::{Budget, MAX_RESOLUTION, Past};
use super::piece::Piece;
use super::processes::LiveProcesses;
use super::symbols;
use crate::analysis::EventFilter;
use crate::diagnostics::{Error, Result};
use crate::input::formats::perf::read_records;
use crate::model::sums::PastLosses;
use crate::model::{Attachment, Catalog, Sink, StacksOnly};
use crate::record::linux::clock::now;
use crate::record::records::EventSpec;
use crate::record::writer::{DataFile, FileHead};
use crate::symbols::{Locator, SymbolOptions};
use crate::unwind::Unwinder;

/// What one rewrite leaves to the next.
pub struct Carried {
    /// The records that stand for all that has been folded.
    records: Arc<[u8]>,
    processes: LiveProcesses,
    /// How many steps there are for each doubling of age.
    resolution: u64,
}

impl Default for Carried {
    fn default() -> Self {
        Self {
            records: Arc::default(),
            processes: LiveProcesses::default(),
            resolution: MAX_RESOLUTION,
        }
    }
}

impl Carried {
    pub fn len(&self) -> u64 {
        self.records.len() as u64
    }
}

/// A file that is to take the recording's name. It is removed if this is dropped before.
pub struct Draft {
    /// Empty once it has been published.
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// Starts a file with the permissions of the one that it is `like`, or else a private one. Its
    /// name is always the same, so that recorders that are killed leave at most one behind.
    pub fn create(
        target: &Path,
        like: Option<&File>,
        head: &FileHead,
    ) -> Result<(Self, DataFile<Arc<File>>)> {
        let path = target.with_added_extension("rewriting");
        std::fs::remove_file(&path).ok();
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        let draft = Self {
            path,
            target: target.to_owned(),
        };
        if let Some(like) = like {
            file.set_permissions(like.metadata()?.permissions())?;
        }
        // The lock tells readers that the recording goes on. There is none on some file systems.
        file.try_lock().ok();
        Ok((draft, DataFile::create(Arc::new(file), head)?))
    }

    /// Gives `file` the name in such a way that one of the two files has it whole, whenever the
    /// machine fails.
    pub fn publish(mut self, file: &File) -> std::io::Result<()> {
        file.sync_data()?;
        std::fs::rename(&self.path, &self.target)?;
        self.path.clear();
        // A folder that may be written need not be readable.
        if let Some(Ok(folder)) = self.target.parent().map(File::open) {
            folder.sync_all().ok();
        }
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

/// The work of one rewrite, which needs nothing else and so runs on a thread of its own.
pub struct Rewrite {
    pub path: PathBuf,
    pub head: Arc<FileHead>,
    pub heap: Option<(usize, EventSpec)>,
    /// The file that has the name now.
    pub file: Arc<File>,
    pub carried: Carried,
    /// The pieces to fold, and those that stay whole.
    pub old: Vec<Piece>,
    pub recent: Vec<Piece>,
    pub attachments: Vec<Attachment>,
    /// The room for the past and the pieces together.
    pub room: u64,
}

pub struct Rewritten {
    pub draft: Draft,
    pub file: DataFile<Arc<File>>,
    pub carried: Carried,
    /// The recent pieces that are in the new file, and those for which it had no room.
    pub copied: Vec<Piece>,
    pub left_over: Vec<Piece>,
}

/// Reads some bytes and then those of some pieces, one piece at a time.
struct PieceReader {
    file: Arc<File>,
    current: Cursor<Arc<[u8]>>,
    pieces: std::vec::IntoIter<Piece>,
}

impl Read for PieceReader {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let count = self.current.read(into)?;
            if count > 0 || into.is_empty() {
                return Ok(count);
            }
            let Some(piece) = self.pieces.next() else {
                return Ok(0);
            };
            self.current = Cursor::new(piece.read(&self.file)?);
        }
    }
}

impl Rewrite {
    pub fn run(mut self) -> Result<Rewritten> {
        self.carried.records = self.fold()?.into();
        let (draft, mut file) = Draft::create(&self.path, Some(&self.file), &self.head)?;
        file.append(&self.carried.records)?;
        let mut used = self.carried.len();
        let fitting = self.recent.iter().take_while(|piece| {
            used += piece.load.bytes;
            used <= self.room
        });
        let left_over = self.recent.split_off(fitting.count());
        for piece in &mut self.recent {
            piece.move_to(&self.file, &mut file)?;
        }
        // Little is then left to flush while records wait.
        file.file().sync_data()?;
        Ok(Rewritten {
            draft,
            file,
            carried: self.carried,
            copied: self.recent,
            left_over,
        })
    }

    /// Reads the past so far and then `pieces` into `sink`.
    fn read(&self, pieces: Vec<Piece>, sink: &mut dyn Sink) -> Result<(Catalog, PastLosses)> {
        let records = Cursor::new(self.head.copies().to_vec()).chain(PieceReader {
            file: self.file.clone(),
            current: Cursor::new(self.carried.records.clone()),
            pieces: pieces.into_iter(),
        });
        let locator = Locator::new(SymbolOptions::default())?;
        let (catalog, losses) =
            read_records(&self.file, records, &Unwinder::new(&locator, None), sink)?;
        if catalog.is_truncated {
            let cause = "it cannot be read back, as if something else had written to it";
            return Err(Error::output(std::io::Error::other(cause)));
        }
        Ok((catalog, losses))
    }

    /// The records that stand for the past so far and the old pieces.
    fn fold(&mut self) -> Result<Vec<u8>> {
        let (filter, time) = (EventFilter::default(), now());
        let mut folder = PastFolder::new(&filter, time, self.carried.resolution);
        let (mut catalog, losses) = self.read(self.old.clone(), &mut folder)?;
        for piece in &self.old {
            self.carried.processes.follow(&piece.read(&self.file)?);
        }
        let mut sums = folder.finish(&catalog);
        sums.losses = losses;
        let until = sums.steps.last().map_or(0, |step| step.time.end);
        let processes = &mut self.carried.processes;
        processes.forget_ended(until, time);
        let mappings = processes.records();

        catalog.host.attach(std::mem::take(&mut self.attachments));
        let mut attachments = catalog.host.take_attachments();
        symbols::fit(&mut attachments, self.room / 5, || {
            let all = [&self.old[..], &self.recent].concat();
            Ok(self.read(all, &mut StacksOnly)?.0)
        })?;
        let budget = Budget::new(
            self.room,
            (self.room / 2).saturating_sub(mappings.len() as u64),
        );
        let Carried {
            processes,
            resolution,
            ..
        } = &mut self.carried;
        let past = Past::new(catalog, sums, attachments, processes, self.heap.as_ref());
        let records = past.fit(budget, time, resolution)?.ok_or_else(|| {
            Error::output(std::io::Error::other(format!(
                "--keep is too small for the threads and mappings of {}",
                crate::diagnostics::counted(processes.len() as u64, "running program")
            )))
        })?;
        Ok([records, mappings].concat())
    }
}
