//! Parses what a recording says about itself: its events, its machine and its binaries. In a file
//! this lies before and after the data. In a pipe it comes as records.

use std::fs::File;
use std::sync::Arc;

use nom::bytes::complete::take;
use nom::multi::length_data;
use nom::number::complete::{le_u32, le_u64};
use nom::{IResult, Parser};

use super::attr::{EventAttr, EventAttrs};
use super::tracepoint::{TracepointFormat, layouts};
use super::words::{LittleEndianCursor, PerfRecord, numbers};
use super::{attachments, record};
use crate::diagnostics::{Error, Result};
use crate::input::ReadProgress;
use crate::input::io::origin::file_source;
use crate::input::shared::binary::c_string;
use crate::input::shared::linux::KERNEL;
use crate::model::{Attachment, Map, limits};

/// The optional sections after the data, by their bit in the header's bitmap of features.
pub(crate) mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOST_NAME: u64 = 3;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const EVENT_DESC: u64 = 12;
    pub const DIR_FORMAT: u64 = 24;
    pub const CLOCK_DATA: u64 = 29;
    /// The section that `trace record` adds. Its bit is far from those of perf and of simpleperf.
    pub const ATTACHMENTS: u64 = 250;
}

const FILE_HEADER_BYTES: u64 = 104;

/// All that is known of a recording apart from its data.
#[derive(Default)]
pub struct PerfHeader {
    pub attrs: EventAttrs,
    pub data_offset: u64,
    /// The size of the data in bytes. It is `None` if the recorder did not live to write it.
    pub data_size: Option<u64>,
    /// Whether more records are in other files beside this one, from `perf record --threads`.
    pub is_folder: bool,
    pub host_name: String,
    pub arch: String,
    pub release: String,
    /// What to add to the recording's times to get nanoseconds since 1970.
    pub epoch_offset: Option<u64>,
    /// The build id of each binary, by its path.
    pub build_ids: Map<String, Vec<u8>>,
    /// The format of each tracepoint, by its id.
    pub layouts: Map<u64, Arc<TracepointFormat>>,
    pub attachments: Vec<Attachment>,
    pub has_unreadable_attachments: bool,
    /// Says what is missing around the data, if the file is truncated or unfinished.
    pub damage: Option<String>,
}

/// Parses a string as perf stores it: a 32-bit length, and that many bytes padded with zeros.
fn string(input: &[u8]) -> IResult<&[u8], String> {
    length_data(le_u32)
        .map(|bytes| c_string(bytes).into_owned())
        .parse(input)
}

/// Takes the whole records off the start of `bytes`.
#[inline(always)]
pub fn records<'a>(bytes: &mut &'a [u8]) -> impl Iterator<Item = PerfRecord<'a>> {
    std::iter::from_fn(move || {
        let (_, _, size) = PerfRecord::header(bytes).filter(|header| header.2 >= 8)?;
        bytes.split_off(..size).map(PerfRecord::new)
    })
}

/// Whether `trace record` has its lock on `file`.
pub fn is_being_recorded(file: &File) -> bool {
    let outcome = file.try_lock_shared();
    if outcome.is_ok() {
        file.unlock().ok();
    }
    matches!(outcome, Err(std::fs::TryLockError::WouldBlock))
}

fn is_kernel_module(path: &str) -> bool {
    [".ko", ".ko.gz", ".ko.xz", ".ko.zst"]
        .iter()
        .any(|ending| path.ends_with(ending))
        || path.starts_with("bpf_")
}

impl PerfHeader {
    /// Reads the header of a file that is not in the layout for pipes, and its feature sections.
    pub fn read(file: &Arc<File>, progress: &Arc<ReadProgress>) -> Result<Self> {
        let length = file.metadata().map_err(Error::input_from)?.len();
        let section = |offset: u64, size: u64| {
            let fits = offset.checked_add(size).is_some_and(|end| end <= length)
                && size <= limits::MAX_WHOLE_FILE_BYTES as u64;
            let mut bytes = vec![0; if fits { size as usize } else { return None }];
            (file_source(file, offset, progress).fill(&mut bytes) == bytes.len()).then_some(bytes)
        };
        let cut = |what| {
            Error::input(format!(
                "truncated or damaged: {what} does not fit in its {length} bytes"
            ))
        };
        let fixed = section(0, FILE_HEADER_BYTES).ok_or_else(|| cut("the header"))?;
        let word = |index| numbers(&fixed).nth(index).unwrap_or(0);
        let [attr_size, attrs_offset, attrs_size, data_offset, data_size] =
            [2, 3, 4, 5, 6].map(word);
        if !(80..=4096).contains(&attr_size) || attrs_size < attr_size {
            return Err(Error::input(format!(
                "the header is damaged: it has {attrs_size} bytes of events, each of {attr_size} \
                 bytes"
            )));
        }
        let mut header = Self {
            data_offset,
            data_size: Some(data_size).filter(|&size| size > 0),
            ..Self::default()
        };
        let mut unread = length;
        let mut tables_end = attrs_offset.saturating_add(attrs_size);
        for entry in section(attrs_offset, attrs_size)
            .ok_or_else(|| cut("the table of events"))?
            .chunks_exact(attr_size as usize)
        {
            let (attr, place) = entry.split_at(entry.len() - 16);
            let [offset, size] = [0, 1].map(|index| numbers(place).nth(index).unwrap_or(0));
            // Lists that overlap could make us read the file once for each event.
            unread = unread
                .checked_sub(size)
                .ok_or_else(|| cut("the events' ids"))?;
            header.attrs.add(
                EventAttr::parse(attr),
                &section(offset, size).ok_or_else(|| cut("an event's ids"))?,
            );
            tables_end = tables_end.max(offset + size);
        }
        let features: Vec<_> = (0..256)
            .filter(|bit| word(9 + *bit as usize / 64) >> (bit % 64) & 1 == 1)
            .collect();
        header.is_folder = features.contains(&feature::DIR_FORMAT);
        if data_size == 0 {
            header.damage = Some(match is_being_recorded(file) {
                true => format!(
                    "unfinished: it is still being recorded, and has reached offset {length}"
                ),
                false => format!(
                    "unfinished: the recorder stopped at offset {length} without completing the file"
                ),
            });
            return Ok(header);
        }
        let read_feature = |index: u64| {
            let place = section(
                data_offset
                    .saturating_add(data_size)
                    .saturating_add(16 * index),
                16,
            )?;
            let mut place = LittleEndianCursor(&place);
            section(place.u64()?, place.u64()?)
        };
        let mut is_whole = true;
        for (index, &feature) in (0..).zip(&features) {
            match read_feature(index) {
                Some(bytes) => header.take_feature(feature, &bytes),
                None => is_whole = false,
            }
        }
        if !is_whole {
            // `trace record` leaves copies of the sections between the table of events and the
            // data.
            let copies = data_offset
                .checked_sub(tables_end)
                .and_then(|size| section(tables_end, size));
            let mut rest = copies.as_deref().unwrap_or_default();
            records(&mut rest).for_each(|record| header.take_record(&record));
            // The attachments may follow those copies. They start with a version that does not
            // parse as a record, so the loop above stops there.
            attachments::decode(rest, &mut header.attachments);
            header.damage = Some(format!(
                "truncated at offset {length}, after the samples, so event names and build ids \
                 may be missing"
            ));
        }
        Ok(header)
    }

    /// Takes one of the records that stand for the header in a pipe.
    pub fn take_record(&mut self, record: &PerfRecord<'_>) {
        let mut words = LittleEndianCursor(record.body);
        match record.kind {
            record::HEADER_ATTR => self.attrs.add_record(record.body),
            record::HEADER_BUILD_ID => self.take_build_id(record),
            // In the files of old versions of perf, such a record has another body.
            record::ATTACHMENT if record.misc == attachments::MARK => {
                self.take_feature(feature::ATTACHMENTS, record.body)
            }
            record::HEADER_FEATURE => words
                .u64()
                .into_iter()
                .for_each(|feature| self.take_feature(feature, words.0)),
            record::HEADER_TRACING_DATA => {
                // The record is 12 or 16 bytes long, as perf's versions pad it, and the data
                // follows.
                let start = record
                    .body
                    .iter()
                    .take(16)
                    .enumerate()
                    .skip(4)
                    .find(|(_, byte)| **byte == 0x17);
                self.take_feature(
                    feature::TRACING_DATA,
                    &record.body[start.map_or(0, |(at, _)| at)..],
                );
            }
            record::EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (Some(NAME), Some(index)) = (
                    words.u64(),
                    words.u64().and_then(|id| self.attrs.index_of(id)),
                ) {
                    self.attrs.all[index].name = Some(c_string(words.0).into_owned());
                }
            }
            _ => {}
        }
    }

    /// Takes the contents of one feature section. Those of no use here are ignored.
    fn take_feature(&mut self, feature: u64, mut bytes: &[u8]) {
        let text = || string(bytes).map(|(_, text)| text).unwrap_or_default();
        match feature {
            feature::HOST_NAME => self.host_name = text(),
            feature::OS_RELEASE => self.release = text(),
            feature::ARCH => self.arch = text(),
            feature::CLOCK_DATA => {
                // A version and the clock's id, and then one moment as the time of day and as that
                // clock had it.
                let mut moments = numbers(bytes).skip(1);
                self.epoch_offset = moments
                    .next()
                    .zip(moments.next())
                    .and_then(|(day, own)| day.checked_sub(own));
            }
            feature::TRACING_DATA => self.layouts.extend(
                layouts(bytes)
                    .into_iter()
                    .map(|layout| (layout.id, Arc::new(layout))),
            ),
            feature::ATTACHMENTS => {
                self.has_unreadable_attachments |=
                    attachments::decode(bytes, &mut self.attachments).is_none();
            }
            feature::EVENT_DESC => drop(self.take_names(bytes)),
            feature::BUILD_ID => records(&mut bytes).for_each(|record| self.take_build_id(&record)),
            _ => {}
        }
    }

    /// Gives the events their names, from the `EVENT_DESC` section.
    fn take_names<'a>(&mut self, input: &'a [u8]) -> IResult<&'a [u8], ()> {
        let (mut rest, (count, attr_size)) = (le_u32, le_u32).parse(input)?;
        for position in 0..count as usize {
            let (after, (_, id_count, name)) = (take(attr_size), le_u32, string).parse(rest)?;
            let (after, ids) = take(id_count as usize * 8).parse(after)?;
            let first_id: IResult<_, _> = le_u64(ids);
            let index = first_id
                .ok()
                .and_then(|(_, id)| self.attrs.index_of(id))
                .unwrap_or(position);
            self.attrs
                .all
                .get_mut(index)
                .into_iter()
                .for_each(|attr| attr.name = Some(name.clone()));
            rest = after;
        }
        Ok((rest, ()))
    }

    fn take_build_id(&mut self, record: &PerfRecord<'_>) {
        const HAS_SIZE: u16 = 1 << 15;
        if let Some((id, path)) = record
            .body
            .get(4..)
            .and_then(|rest| rest.split_at_checked(24))
        {
            let size = if record.misc & HAS_SIZE == 0 {
                20
            } else {
                usize::from(id[20]).min(20)
            };
            let path = c_string(path);
            // perf lists the kernel under the path of its image, if it found one. So any path in
            // the kernel that is not a module's stands for the kernel itself.
            let is_kernel =
                record.is_in_kernel() && !path.starts_with('[') && !is_kernel_module(&path);
            self.build_ids.insert(
                if is_kernel {
                    KERNEL.to_owned()
                } else {
                    path.into_owned()
                },
                id[..size].to_vec(),
            );
        }
    }
}
