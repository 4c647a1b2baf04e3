//! Reads perf.data: as a file, as a pipe, and as the folder that `perf record --threads` writes.
//!
//! A view that only adds samples up has them read by [`ranges`], on any number of threads. Any other
//! needs them in time order, and they pass through a pipeline of two threads:
//!
//! ```text
//! scanning thread   scan::stream      cuts the data into whole records, and decompresses them
//!                   scan              finds each record's time
//!                   scan::numbering   gives equal call chains the same number
//!       |
//!       |  chunk      one block's records; emptied chunks go back to be filled again
//!       v
//! calling thread    order             puts the records in time order
//!                   events            turns each record into events, with the help of
//!                     machine         the threads and mappings at that time
//!                     stacks          call chains and stack copies, as stacks of frames
//!                     kinds           a kind of event for each of perf's attributes
//!                     findings        the gaps, deadlocks and polled waits of `trace record`
//!                     heap_calls      the allocations that `trace record --heap` packs
//!                     sums            the summed past of `trace record --keep`
//! ```
//!
//! The first thread does all that does not depend on the order of records, while their bytes are in
//! its cache. The rest has to wait for the sort, because what an address means depends on the
//! mappings at the time of its sample. Both threads parse with `layout`, which describes the
//! structures in the file.

mod chunk;
mod events;
mod findings;
mod heap_accounts;
pub(crate) mod heap_calls;
pub mod heap_numbers;
pub(crate) mod heap_scan;
mod kinds;
mod layout;
mod machine;
mod order;
mod ranges;
mod scan;
mod stacks;
pub(crate) mod sums;
mod tail;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{channel, sync_channel};

use events::EventBuilder;
use heap_calls::is_first_event;
pub(crate) use layout::attachments::{MARK as ATTACHMENT_MARK, encode_attachments};
use layout::header::PerfHeader;
pub(crate) use layout::header::feature;
pub(crate) use layout::record;
pub(crate) use layout::words::LittleEndianCursor;
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) use layout::{header::is_being_recorded, header::records, words::PerfRecord};
use order::RecordSorter;
use ranges::Skim;
use scan::ChunkChannels;
use scan::stream::RecordStream;

use crate::diagnostics::{Error, Result};
use crate::input::io::origin::{file_part, file_source, spool};
use crate::input::io::ranges::length_of;
use crate::input::io::source::ByteWindow;
use crate::input::{InputFormat, ReadContext, ReadProgress, Unwind};
use crate::model::sums::PastLosses;
use crate::model::{Catalog, Conventions, PackedFiles, Sink, beside};

pub const FORMAT: InputFormat = InputFormat {
    name: "perf.data",
    recognise: |head| {
        [b"PERFILE2", b"2ELIFREP", b"PERFFILE"]
            .iter()
            .any(|magic| head.starts_with(*magic))
    },
    read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// The same format, where the first event is the one that carries the calls to an allocator.
pub const HEAP_FORMAT: InputFormat = InputFormat {
    recognise: |head| head.starts_with(b"PERFILE2") && is_first_event(head, heap_calls::EVENT),
    conventions: &Conventions::LINUX_HEAP_EVENTS,
    ..FORMAT
};

/// The same format, as `trace snapshot` writes it.
pub const SNAPSHOT_FORMAT: InputFormat = InputFormat {
    name: "heap snapshot",
    recognise: |head| {
        head.starts_with(b"PERFILE2") && is_first_event(head, heap_calls::SNAPSHOT_EVENT)
    },
    conventions: &Conventions::SNAPSHOT,
    ..FORMAT
};

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        unwinder,
        path,
        file,
        pinned_length,
        progress,
        ..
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
            (PerfHeader::default(), None)
        }
        _ => {
            // The names of events and the build ids come after the data, so a file that arrives on
            // a pipe is copied to a temporary one.
            let file = file.map_or_else(|| spool(source), Ok)?;
            (PerfHeader::read(&file, progress)?, Some(file))
        }
    };
    let whole =
        (file.as_deref()).and_then(|file| Some((file, whole_data(file, &header, pinned_length)?)));
    if let Some((file, data)) = whole.clone()
        && sink.summing().is_some()
        && !unwinder.stitches()
        && let Some(skim) = Skim::new(file, data, &header.attrs)
    {
        let damage = header.damage.clone();
        let mut builder = EventBuilder::new(catalog, sink, unwinder, header, Some(file));
        ranges::read(skim, file, &mut builder, progress)?;
        builder.finish()?;
        damage
            .into_iter()
            .for_each(|damage| catalog.mark_truncated(damage));
        return Ok(());
    }
    let mut sources = Vec::from_iter(
        file.iter()
            .map(|file| file_part(file, header.data_offset, pinned_length, progress)),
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
        Some(data) => RecordStream::new(data, String::new(), header.data_offset, header.data_size),
        None => RecordStream::new(source, String::new(), 16, None),
    }];
    streams[0].is_rereadable = file.is_some();
    streams[0].is_unfinished = file.is_some() && header.data_size.is_none();
    streams.extend(
        sources
            .zip(names)
            .map(|(source, name)| RecordStream::new(source, format!(" of {name}"), 0, None)),
    );
    let trusts_rounds =
        whole.is_none_or(|(file, data)| !tail::is_synthesized(file, &data, &header.attrs));
    read_streams(
        streams,
        trusts_rounds,
        header,
        file.as_deref(),
        (catalog, unwinder, sink),
    )?;
    Ok(())
}

/// Where the records are, in a file that holds all of them.
fn whole_data(
    file: &std::fs::File,
    header: &PerfHeader,
    pinned_length: Option<u64>,
) -> Option<Range<u64>> {
    let size = header.data_size.filter(|_| !header.is_folder)?;
    let length = length_of(file, pinned_length)?;
    let end = header.data_offset.checked_add(size)?;
    (end <= length).then_some(header.data_offset..end)
}

/// Reads `records` as if they were the data of `file`, which `trace record` is writing. Returns
/// the tables of their events, and what they say was lost.
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) fn read_records(
    file: &Arc<std::fs::File>,
    records: impl std::io::Read + Send + 'static,
    unwinder: &dyn Unwind,
    sink: &mut dyn Sink,
) -> Result<(Catalog, PastLosses)> {
    let mut header = PerfHeader::read(file, &Arc::default())?;
    header.damage = None;
    let mut catalog = Catalog::new(FORMAT.conventions);
    let mut source = ByteWindow::new(records);
    let streams = vec![RecordStream::new(&mut source, String::new(), 0, None)];
    let losses = read_streams(streams, true, header, None, (&mut catalog, unwinder, sink))?;
    Ok((catalog, losses))
}

/// Sends the events of all `streams`. `file` is given if stack copies can be read from it again.
/// Without `trusts_rounds`, `FINISHED_ROUND` records are ignored, since older records may follow.
fn read_streams(
    streams: Vec<RecordStream<'_>>,
    trusts_rounds: bool,
    header: PerfHeader,
    file: Option<&std::fs::File>,
    (catalog, unwinder, sink): (&mut Catalog, &dyn Unwind, &mut dyn Sink),
) -> Result<PastLosses> {
    let attrs = header.attrs.clone();
    let damage = header.damage.clone();
    let wants_stacks = sink.needs().stacks;
    let mut builder = EventBuilder::new(catalog, sink, unwinder, header, file);
    // The channel's capacity lets the scanning thread get about one round ahead.
    let (full, received) = sync_channel(32);
    let (give_back, spent) = channel();
    let read = move || scan::scan(streams, attrs, wants_stacks, ChunkChannels { full, spent });
    let (cuts, outcome) = beside(read, || {
        let mut sorter = RecordSorter::new(give_back);
        for mut chunk in received {
            if !trusts_rounds {
                chunk.safe_time = None;
            }
            builder.add_chains(&chunk.new_chains)?;
            sorter.add(chunk, |batch| builder.take(batch))?;
        }
        sorter.finish(|batch| builder.take(batch))
    });
    let cuts = outcome.and(cuts)?;
    let losses = builder.finish()?;
    match (cuts.is_empty(), damage) {
        (true, Some(damage)) => catalog.mark_truncated(damage),
        _ => cuts.into_iter().for_each(|cut| catalog.mark_truncated(cut)),
    }
    Ok(losses)
}

/// Opens `name`, one of the files that `perf record --threads` writes beside the one at `path`. It
/// is taken from the pack if there is one. Returns `None` if there is no such file.
fn part_of_folder(
    name: &str,
    path: Option<&Path>,
    catalog: &Catalog,
    progress: &Arc<ReadProgress>,
) -> Result<Option<ByteWindow>> {
    /// Lets a cursor read the member of a pack that has this key.
    struct PackMemberBytes(Arc<PackedFiles>, String);
    impl AsRef<[u8]> for PackMemberBytes {
        fn as_ref(&self) -> &[u8] {
            self.0.get(&self.1).unwrap_or_default()
        }
    }
    if let Some(pack) = &catalog.host.pack {
        let key = PackedFiles::key(PackedFiles::RECORDING, name);
        return match (pack.index.contains_key(&key), pack.get(&key)) {
            (false, _) => Ok(None),
            (true, Some(_)) => Ok(Some(ByteWindow::new(std::io::Cursor::new(
                PackMemberBytes(pack.clone(), key),
            )))),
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
        .map_err(|error| Error::input(name).caused_by(error))?;
    progress.total.fetch_add(
        file.metadata().map_or(0, |about| about.len()),
        std::sync::atomic::Ordering::Relaxed,
    );
    Ok(Some(file_source(&file.into(), 0, progress)))
}
