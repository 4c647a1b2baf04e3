//! From bytes to events: open, decompress, recognise the format by content, and read.
//!
//! A new format is a module with a [`Format`], and a line in [`recognition`].

mod foreign;
pub(crate) mod formats;
mod io;
mod recognition;
pub(crate) mod shared;
mod unwind;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

pub(crate) use formats::text::FOLDED;
pub(crate) use io::origin::{Origin, Progress};
use io::source::ByteWindow;
#[cfg(target_os = "linux")]
pub(crate) use shared::binary::c_string;
pub(crate) use unwind::*;

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Conventions, Sink};

/// A kind of file that we can read.
pub(crate) struct Format {
    pub name: &'static str,
    pub conventions: &'static Conventions,
    recognise: fn(head: &[u8]) -> bool,
    read: fn(ReadContext<'_>) -> Result<()>,
}

/// The names of the formats that `trace record` writes, the last two through gdb.
pub(crate) const RECORDER_FORMATS: [&str; 3] = [
    formats::perf::FORMAT.name,
    formats::json::GPROF2DOT.name,
    formats::pprof::FORMAT.name,
];

/// All that a reader works with.
struct ReadContext<'a> {
    source: &'a mut ByteWindow,
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    unwinder: &'a dyn Unwind,
    path: Option<&'a Path>,
    /// The file itself, if `source` is its very bytes and it can be read at any offset.
    file: Option<Arc<File>>,
    progress: &'a Arc<Progress>,
}

/// An input whose format is known.
pub(crate) struct Input {
    pub format: &'static Format,
    origin: Origin,
    source: ByteWindow,
    file: Option<Arc<File>>,
    progress: Arc<Progress>,
    pack: Option<Arc<crate::model::PackedFiles>>,
}

impl Input {
    pub fn open(origin: &Origin, progress: &Arc<Progress>) -> Result<Self> {
        let open = || {
            let (source, mut file) = origin.open(progress)?;
            let (mut source, mut was_wrapped) = io::decompress::unwrap(source)?;
            let mut packed = None;
            if io::pack::is_pack(source.peek(io::pack::HEAD_BYTES)) {
                let supply = file
                    .as_ref()
                    .map_or(io::pack::Supply::Pipe(progress), io::pack::Supply::File);
                let unpacked = io::pack::unpack(&mut source, supply, &origin.name())?;
                (source, file) = unpacked.recording.open(progress)?;
                (source, was_wrapped) = io::decompress::unwrap(source)?;
                packed = Some(unpacked.files);
            }
            let format = recognition::recognise(&mut source)?;
            Ok(Self {
                format,
                origin: origin.clone(),
                source,
                file: file.filter(|_| !was_wrapped),
                progress: progress.clone(),
                pack: packed,
            })
        };
        open().map_err(|error: Error| error.within(&origin.name()))
    }

    /// Pushes every event into `sink`, and returns the tables that they refer to.
    pub fn read(mut self, unwinder: &dyn Unwind, sink: &mut dyn Sink) -> Result<Catalog> {
        let mut catalog = Catalog::new(self.format.conventions);
        catalog.host.pack = self.pack;
        let source = &mut self.source;
        let path = self.origin.path();
        let file = self.file;
        let progress = &self.progress;
        (self.format.read)(ReadContext {
            source,
            catalog: &mut catalog,
            sink,
            unwinder,
            path,
            file,
            progress,
        })
        .map_err(|error| error.within(&self.origin.name()))?;
        if let Some(damage) = self.source.damage() {
            catalog.cut(damage);
        }
        Ok(catalog)
    }
}

/// The name of the format that `origin` is in, if it is one that we read. Only its start is looked at.
pub(crate) fn format_of(origin: &Origin) -> Option<&'static str> {
    let (mut source, _) = io::decompress::unwrap(origin.open(&Arc::default()).ok()?.0).ok()?;
    if io::pack::is_pack(source.peek(io::pack::HEAD_BYTES)) {
        return Some("a pack");
    }
    recognition::recognise(&mut source)
        .ok()
        .map(|format| format.name)
}

/// A small text file that a user wrote, in whatever encoding it was saved.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let (source, _) = Origin::Path(path.to_owned()).open(&Arc::default())?;
    let bytes = io::decompress::unwrap(source)?.0.whole()?;
    recognition::check_line_endings(&bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Standard input as UTF-8, whatever encoding it is in.
pub(crate) fn stdin_text() -> Result<impl std::io::Read> {
    Ok(io::decompress::unwrap(Origin::Stdin.open(&Arc::default())?.0)?.0)
}
