//! From bytes to events: open, decompress, recognise the format by content, and read.
//!
//! A new format is a module with a [`Format`], and a line in [`FORMATS`].

mod ahead;
mod binary;
mod gperftools;
mod heap;
mod json;
mod linux;
pub(crate) mod maps;
mod origin;
pub(crate) mod osv;
pub(crate) mod perf;
mod pprof;
mod relay;
mod source;
mod sums;
mod text;
mod unwind;
mod unwrap;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

#[cfg(target_os = "linux")]
pub(crate) use binary::c_string;
pub(crate) use origin::{Origin, Progress};
use source::Source;
pub(crate) use unwind::{Cpu, Unwind, UserState};

use crate::model::{Catalog, Conventions, Error, Result, Sink};

/// Tried in order: formats with a magic number first, and the loosest text last.
const FORMATS: &[Format] = &[
    perf::FORMAT,
    osv::V3,
    osv::DUMP,
    gperftools::FORMAT,
    heap::HEAPTRACK,
    heap::MTRACE,
    heap::JEMALLOC,
    heap::GPERFTOOLS,
    json::V8,
    json::GPROF2DOT,
    json::ADDRESSES,
    json::HOST_PROFILE,
    pprof::FORMAT,
    text::BPFTRACE,
    text::DTRACE,
    text::PERF_SCRIPT,
    text::FOLDED,
];

/// How much of an input a format may look at to recognise it.
const HEAD_BYTES: usize = 128 << 10;

/// A kind of file that we can read.
pub(crate) struct Format {
    pub name: &'static str,
    pub conventions: &'static Conventions,
    recognise: fn(head: &[u8]) -> bool,
    read: fn(Reading<'_>) -> Result<()>,
}

/// All that a reader works with.
struct Reading<'a> {
    source: &'a mut Source,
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
    source: Source,
    file: Option<Arc<File>>,
    progress: Arc<Progress>,
}

impl Input {
    pub fn open(origin: &Origin, progress: &Arc<Progress>) -> Result<Self> {
        let open = || {
            let (source, file) = origin.open(progress)?;
            let (mut source, was_wrapped) = unwrap::unwrap(source)?;
            let format = recognise(&mut source)?;
            Ok(Self {
                format,
                origin: origin.clone(),
                source,
                file: file.filter(|_| !was_wrapped),
                progress: progress.clone(),
            })
        };
        open().map_err(|error: Error| error.within(&origin.name()))
    }

    /// Pushes every event into `sink`, and returns the tables that they refer to.
    pub fn read(mut self, unwinder: &dyn Unwind, sink: &mut dyn Sink) -> Result<Catalog> {
        let mut catalog = Catalog::new(self.format.conventions);
        let source = &mut self.source;
        let path = self.origin.path();
        let file = self.file;
        let progress = &self.progress;
        (self.format.read)(Reading { source, catalog: &mut catalog, sink, unwinder, path, file, progress })
            .map_err(|error| error.within(&self.origin.name()))?;
        if let Some(damage) = self.source.damage() {
            catalog.cut(damage);
        }
        Ok(catalog)
    }
}

fn recognise(source: &mut Source) -> Result<&'static Format> {
    let mut wanted = HEAD_BYTES;
    loop {
        let head = source.peek(wanted);
        if ends_lines_with_cr(head) {
            return Err(Error::input("its lines end in a carriage return alone; convert them with `tr '\\r' '\\n'`"));
        }
        if let Some(format) = FORMATS.iter().find(|format| (format.recognise)(head)) {
            return Ok(format);
        }
        // Text may start with a long header, or with one very deep stack.
        if head.len() >= wanted && wanted < crate::model::limits::LINE_BYTES && !head.contains(&0) {
            wanted *= 8;
            continue;
        }
        let what = match head {
            _ if head.trim_ascii().is_empty() => "the input is empty".to_owned(),
            [0x7f, b'E', b'L', b'F', ..] => "this is an ELF binary, not a recording; give binaries with -e".to_owned(),
            [1 | 2 | 4..=9, 0, 0, 0, ..] => {
                format!("this looks like an OSv trace of version {}; only 3 is known", head[0])
            }
            _ if json::is_object(head)
                && head.len() < wanted
                && let Err(error) = json::parse::<serde::de::IgnoredAny>(&String::from_utf8_lossy(head)) =>
            {
                error.to_string()
            }
            _ => {
                let names: Vec<_> = FORMATS.iter().map(|format| format.name).collect();
                format!("not a format that trace reads; tried {}", names.join(", "))
            }
        };
        return Err(Error::input(source.damage().map_or(what, str::to_owned)));
    }
}

/// Such text would pass for one long line, and so for one folded stack. JSON has no lines to lose.
fn ends_lines_with_cr(head: &[u8]) -> bool {
    memchr::memchr2(b'\n', 0, head).is_none() && head.trim_ascii().contains(&b'\r') && !json::is_object(head)
}

/// A small text file that a user wrote, in whatever encoding it was saved.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let (source, _) = Origin::Path(path.to_owned()).open(&Arc::default())?;
    Ok(String::from_utf8_lossy(&unwrap::unwrap(source)?.0.whole()?).into_owned())
}

/// Standard input as UTF-8, whatever encoding it is in.
pub(crate) fn stdin_text() -> Result<impl std::io::Read> {
    Ok(unwrap::unwrap(Origin::Stdin.open(&Arc::default())?.0)?.0)
}
