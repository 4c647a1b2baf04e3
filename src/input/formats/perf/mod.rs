//! perf.data: as a file, as a pipe, and as the folder that `perf record --threads` writes.
//!
//! One thread reads records and numbers their call chains (`stream`, `scan`), while another puts them in time order and
//! turns them into events (`order`, `session`).

mod address_cache;
mod attachments;
mod attr;
mod chains;
mod chunk;
mod copies;
mod cuts;
mod deferred;
mod header;
pub(crate) mod heap_calls;
mod jit;
mod machine;
mod mappings;
mod markers;
mod numbering;
mod order;
mod scan;
mod session;
mod stacks;
mod stitch;
mod stream;
mod tracepoint;
mod words;

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{channel, sync_channel};

pub(crate) use attachments::{MARK as ATTACHMENT_MARK, encode_attachments};
use header::Header;
pub(crate) use header::feature;
use order::Sorter;
use scan::Link;
use session::Session;
use stream::Stream;
pub(crate) use words::Words;

use crate::diagnostics::{Error, Result};
use crate::input::io::origin::{file_source, spool};
use crate::input::io::source::ByteWindow;
use crate::input::{Format, Progress, ReadContext};
use crate::model::{Catalog, Conventions, PackedFiles, beside};

pub const FORMAT: Format = Format {
    name: "perf.data",
    recognise: |head| {
        [b"PERFILE2", b"2ELIFREP", b"PERFFILE"]
            .iter()
            .any(|magic| head.starts_with(*magic))
    },
    read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// The types of record, as `linux/perf_event.h` and perf's `event.h` number them.
pub(crate) mod record {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    /// From here on, records are perf's own and have no sample id.
    pub const HEADER_ATTR: u32 = 64;
    /// perf's obsolete `HEADER_EVENT_TYPE`, which it passes over. `trace record` puts attachments in it.
    pub const ATTACHMENT: u32 = 65;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        unwinder,
        path,
        file,
        progress,
    }: ReadContext<'_>,
) -> Result<()> {
    let (header, file) = match source.peek(16) {
        [b'2', ..] => {
            return Err(Error::input(
                "recorded on a big-endian machine; read `perf script` text from there instead",
            ));
        }
        [_, _, _, _, b'F', ..] => {
            return Err(Error::input(
                "in the layout from before perf 3.3; read `perf script` text instead",
            ));
        }
        [_, _, _, _, _, _, _, _, 16, 0, 0, 0, 0, 0, 0, 0, ..] => {
            source.consume(16);
            (Header::default(), None)
        }
        _ => {
            // The names of events and the build ids come after the data, so a stream has to be kept.
            let file = file.map_or_else(|| spool(source), Ok)?;
            (Header::read(&file, progress)?, Some(file))
        }
    };
    let mut sources = Vec::from_iter(
        file.iter()
            .map(|file| file_source(file, header.data_offset, progress)),
    );
    let mut names = Vec::new();
    if header.is_folder {
        for name in (0..).map(|index| format!("data.{index}")) {
            let Some(source) = part_of_folder(&name, path, catalog, progress)? else {
                break;
            };
            sources.push(source);
            names.push(name);
        }
    }
    let mut sources = sources.iter_mut();
    let mut streams = vec![match sources.next() {
        Some(data) => Stream::new(data, String::new(), header.data_offset, header.data_size),
        None => Stream::new(source, String::new(), 16, None),
    }];
    streams[0].is_rereadable = file.is_some();
    streams.extend(
        sources
            .zip(names)
            .map(|(source, name)| Stream::new(source, format!(" of {name}"), 0, None)),
    );
    let attrs = header.attrs.clone();
    let damage = header.damage.clone();
    let wants_stacks = sink.needs().stacks;
    let mut session = Session::new(catalog, sink, unwinder, header, file.as_deref());
    // The reader may be about a round ahead.
    let (full, received) = sync_channel(32);
    let (give_back, spent) = channel();
    let read = move || scan::scan(streams, attrs, wants_stacks, Link { full, spent });
    let (cuts, outcome) = beside(read, || {
        let mut sorter = Sorter::new(give_back);
        for chunk in received {
            session.add_chains(&chunk.new_chains)?;
            sorter.add(chunk, |batch| session.take(batch))?;
        }
        sorter.finish(|batch| session.take(batch))
    });
    let cuts = outcome.and(cuts)?;
    session.finish()?;
    match (cuts.is_empty(), damage) {
        (true, Some(damage)) => catalog.cut(damage),
        _ => cuts.into_iter().for_each(|cut| catalog.cut(cut)),
    }
    Ok(())
}

/// One of the files that `perf record --threads` writes beside the one at `path`, if it is there.
fn part_of_folder(
    name: &str,
    path: Option<&Path>,
    catalog: &Catalog,
    progress: &Arc<Progress>,
) -> Result<Option<ByteWindow>> {
    struct Packed(Arc<PackedFiles>, String);
    impl AsRef<[u8]> for Packed {
        fn as_ref(&self) -> &[u8] {
            self.0.get(&self.1).unwrap_or_default()
        }
    }
    if let Some(pack) = &catalog.host.pack {
        let key = PackedFiles::key(PackedFiles::RECORDING, name);
        return match (pack.index.contains_key(&key), pack.get(&key)) {
            (false, _) => Ok(None),
            (true, Some(_)) => Ok(Some(ByteWindow::new(std::io::Cursor::new(Packed(
                pack.clone(),
                key,
            ))))),
            (true, None) => Err(Error::input(format!(
                "{name} could not be copied out of the pack"
            ))),
        };
    }
    let folder = path.and_then(|path| {
        if path.is_dir() {
            Some(path)
        } else {
            path.parent()
        }
    });
    let folder = folder.ok_or_else(|| {
        Error::input("its samples are in the other files of its folder; give the folder")
    })?;
    if !folder.join(name).is_file() {
        return Ok(None);
    }
    let file = std::fs::File::open(folder.join(name))
        .map_err(|error| Error::input(format!("{name}: {error}")))?;
    progress.total.fetch_add(
        file.metadata().map_or(0, |about| about.len()),
        std::sync::atomic::Ordering::Relaxed,
    );
    Ok(Some(file_source(&file.into(), 0, progress)))
}
