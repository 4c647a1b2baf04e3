//! Turns bytes into events: opens an input, decompresses it, recognises its format by its content,
//! and reads it.
//!
//! To add a format, write a module under [`formats`] that defines an [`InputFormat`], and list that
//! in [`recognition`].

mod foreign;
pub(crate) mod formats;
mod io;
mod recognition;
pub(crate) mod shared;
mod unwind;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use formats::core::CoreAnalysis;
pub(crate) use formats::text::FOLDED;
pub(crate) use io::origin::{Origin, ReadProgress};
pub(crate) use io::read_ahead::ReadAhead;
use io::source::ByteWindow;
#[cfg(target_os = "linux")]
pub(crate) use shared::binary::c_string;
pub(crate) use unwind::*;

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Conventions, Sink};

/// The least that a format's `recognise` is shown of an input. A shorter head is the whole input.
const HEAD_BYTES: usize = 128 << 10;

/// A file format that we can read.
pub(crate) struct InputFormat {
    /// The name that messages and reports give it.
    pub name: &'static str,
    /// How its events are to be weighed and its stacks shown.
    pub conventions: &'static Conventions,
    /// Whether an input that starts with `head`, after decompression, is in this format.
    recognise: fn(head: &[u8]) -> bool,
    /// Reads the input from its start, and sends its events to the sink.
    read: fn(ReadContext<'_>) -> Result<()>,
}

/// The names of the formats that `trace snapshot` and `trace record` write. The last two are for
/// samples through gdb.
pub(crate) const RECORDER_FORMATS: [&str; 4] = [
    formats::perf::SNAPSHOT_FORMAT.name,
    formats::perf::FORMAT.name,
    formats::json::GPROF2DOT.name,
    formats::pprof::FORMAT.name,
];

/// Everything that a format's reader is given.
struct ReadContext<'a> {
    /// The decompressed input, with nothing consumed yet.
    source: &'a mut ByteWindow,
    /// The tables of stacks, threads and strings that the reader fills and its events refer to.
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    unwinder: &'a dyn Unwind,
    cores: &'a dyn CoreAnalysis,
    /// The input's path, if it has one, for finding the files beside it.
    path: Option<&'a Path>,
    /// The file behind `source`, if it is not compressed and can be read at any offset.
    file: Option<Arc<File>>,
    /// How much of `file` belongs to the input, if the file may have grown since it was opened.
    pinned_length: Option<u64>,
    progress: &'a Arc<ReadProgress>,
}

/// An open input whose format has been recognised.
pub(crate) struct Input {
    pub format: &'static InputFormat,
    origin: Origin,
    source: ByteWindow,
    /// The file behind `source`, if it is not compressed and can be read at any offset.
    file: Option<Arc<File>>,
    progress: Arc<ReadProgress>,
    /// The binaries and other files that came with the recording, if the input is a pack.
    pack: Option<Arc<crate::model::PackedFiles>>,
}

impl Input {
    /// Opens `origin` and recognises its format. If it is a pack, the recording inside is opened.
    pub fn open(origin: &Origin, progress: &Arc<ReadProgress>) -> Result<Self> {
        let open = || {
            let (source, mut file) = origin.open(progress)?;
            let (mut source, mut was_compressed) = io::decompress::decode(source)?;
            let mut packed = None;
            if io::pack::is_pack(source.peek(io::pack::HEAD_BYTES)) {
                let supply = file.as_ref().map_or(
                    io::pack::PackSupply::Pipe(progress),
                    io::pack::PackSupply::File,
                );
                let unpacked = io::pack::unpack(&mut source, supply, &origin.name())?;
                (source, file) = unpacked.recording.open(progress)?;
                (source, was_compressed) = io::decompress::decode(source)?;
                packed = Some(unpacked.files);
            }
            let format = recognition::recognise(&mut source)?;
            Ok(Self {
                format,
                origin: origin.clone(),
                source,
                file: file.filter(|_| !was_compressed),
                progress: progress.clone(),
                pack: packed,
            })
        };
        open().map_err(|error: Error| error.within(&origin.name()))
    }

    /// Pushes every event into `sink`, and returns the tables that they refer to.
    pub fn read(
        mut self,
        unwinder: &dyn Unwind,
        cores: &dyn CoreAnalysis,
        sink: &mut dyn Sink,
    ) -> Result<Catalog> {
        let mut catalog = Catalog::new(self.format.conventions);
        let is_own_file = self.file.is_some() && self.pack.is_none();
        let pinned_length = self.origin.pinned_length().filter(|_| is_own_file);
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
            cores,
            path,
            file,
            pinned_length,
            progress,
        })
        .map_err(|error| error.within(&self.origin.name()))?;
        if let Some(damage) = self.source.damage() {
            catalog.mark_truncated(damage);
        }
        Ok(catalog)
    }
}

/// The name of the format that `origin` is in, if it is one that we read. Only the start of the
/// input is examined.
pub(crate) fn format_of(origin: &Origin) -> Option<&'static str> {
    let (mut source, _) = io::decompress::decode(origin.open(&Arc::default()).ok()?.0).ok()?;
    if io::pack::is_pack(source.peek(io::pack::HEAD_BYTES)) {
        return Some("a pack");
    }
    recognition::recognise(&mut source)
        .ok()
        .map(|format| format.name)
}

/// Reads a small text file that a user wrote. It may be UTF-8, or UTF-16 with a byte order mark,
/// and may be compressed. Invalid bytes become U+FFFD.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let (source, _) = Origin::Path(path.to_owned()).open(&Arc::default())?;
    let bytes = io::decompress::decode(source)?.0.whole()?;
    recognition::check_encoding(&bytes)?;
    recognition::check_line_endings(&bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Standard input as a stream of text, decompressed and decoded as for [`read_text`].
pub(crate) fn stdin_text() -> Result<impl std::io::Read> {
    let (mut source, _) = io::decompress::decode(Origin::Stdin.open(&Arc::default())?.0)?;
    recognition::check_encoding(source.peek(8))?;
    Ok(source)
}
