//! The sections after the data, which describe the events, the machine, its binaries and its
//! processes.

use std::collections::BTreeMap;

use super::bytes::PutFields;
use super::encode;
use super::encode::{ATTR_BYTES, CLOCK_MONOTONIC, MISC_KERNEL, MISC_USER};
use crate::input::formats::perf::feature::{
    ARCH, BUILD_ID, CLOCK_DATA, EVENT_DESC, HOST_NAME, OS_RELEASE, TRACING_DATA,
};
use crate::record::records::{EventSpec, MmapRecord, RecordingHost};

/// The bytes of each feature section, by its bit in the header.
pub type FeatureSections = BTreeMap<u64, Vec<u8>>;

const COMMAND_LINE: u64 = 11;

/// The sections that are known before the first record. `attrs` are the encoded attributes of
/// `kinds`.
pub fn opening(kinds: &[EventSpec], attrs: &[Vec<u8>], host: &RecordingHost) -> FeatureSections {
    let mut sections = FeatureSections::new();
    sections
        .entry(HOST_NAME)
        .or_default()
        .put_counted(&host.name);
    sections
        .entry(OS_RELEASE)
        .or_default()
        .put_counted(&host.release);
    sections
        .entry(ARCH)
        .or_default()
        .put_counted(std::env::consts::ARCH);

    let command = sections.entry(COMMAND_LINE).or_default();
    command.put_u32(host.command.len() as u32);
    host.command
        .iter()
        .for_each(|word| command.put_counted(word));

    let events = sections.entry(EVENT_DESC).or_default();
    events.put_u32(kinds.len() as u32);
    events.put_u32(ATTR_BYTES as u32);
    for (index, (kind, attr)) in kinds.iter().zip(attrs).enumerate() {
        events.extend(attr);
        events.put_u32(1);
        events.put_counted(&kind.name);
        events.put_u64(encode::id_of(index));
    }

    if let Some(moment) = host.clock {
        const VERSION: u32 = 1;
        let clock = sections.entry(CLOCK_DATA).or_default();
        clock.put_u32(VERSION);
        clock.put_u32(CLOCK_MONOTONIC);
        clock.put_words(&[moment.since_1970, moment.monotonic]);
    }
    if kinds.iter().any(|kind| kind.format.is_some()) {
        sections.insert(TRACING_DATA, tracing_data(kinds));
    }
    sections
}

/// The tracepoints' formats, in the container that perf shares with trace-cmd.
fn tracing_data(kinds: &[EventSpec]) -> Vec<u8> {
    // This describes the pages of ftrace's own buffer, which perf.data has none of. Readers want it
    // all the same.
    const HEADER_PAGE: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
        \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
        \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
        \tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n";
    let put_file = |out: &mut Vec<u8>, text: &str| {
        out.put_u64(text.len() as u64);
        out.extend(text.as_bytes());
    };
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for kind in kinds {
        if let Some((format, (group, _))) = kind.format.as_deref().zip(kind.name.split_once(':')) {
            groups.entry(group).or_default().push(format);
        }
    }
    let mut out = b"\x17\x08Dtracing0.6\0".to_vec();
    out.extend([
        u8::from(cfg!(target_endian = "big")),
        size_of::<usize>() as u8,
    ]);
    out.put_u32(4096);
    out.extend(b"header_page\0");
    put_file(&mut out, HEADER_PAGE);
    out.extend(b"header_event\0");
    put_file(&mut out, "");
    // None of ftrace's own events.
    out.put_u32(0);
    out.put_u32(groups.len() as u32);
    for (group, formats) in groups {
        out.extend(group.as_bytes());
        out.push(0);
        out.put_u32(formats.len() as u32);
        formats.iter().for_each(|format| put_file(&mut out, format));
    }
    // No kernel symbols, printk formats or saved names.
    out.put_u32(0);
    out.put_u32(0);
    out.put_u64(0);
    out
}

/// The build id of each path that was mapped. A path that stood for several builds keeps the last;
/// each mapping has its own as well.
#[derive(Default)]
pub struct BuildIds(BTreeMap<String, BuildId>);

/// A build id, and the `misc` bits that say whether it is the kernel's or a program's.
struct BuildId {
    bytes: Vec<u8>,
    misc: u16,
}

impl BuildIds {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add_user(&mut self, mapping: &MmapRecord<'_>) {
        self.add(mapping.path, mapping, MISC_USER);
    }

    pub fn add_kernel(&mut self, mapping: &MmapRecord<'_>) {
        // The kernel's mapping has the name of a symbol after its own.
        self.add(
            mapping.path.split_inclusive(']').next().unwrap_or_default(),
            mapping,
            MISC_KERNEL,
        );
    }

    fn add(&mut self, path: &str, mapping: &MmapRecord<'_>, misc: u16) {
        if !mapping.build_id.is_empty() {
            self.0.insert(
                path.to_owned(),
                BuildId {
                    bytes: encode::truncated_build_id(mapping).to_vec(),
                    misc,
                },
            );
        }
    }

    pub fn add_to(&self, sections: &mut FeatureSections) {
        const HAS_SIZE: u16 = 1 << 15;
        let out = sections.entry(BUILD_ID).or_default();
        for (path, id) in &self.0 {
            let mut field = [0; 24];
            field[..id.bytes.len()].copy_from_slice(&id.bytes);
            field[20] = id.bytes.len() as u8;
            out.put_record(0, id.misc | HAS_SIZE, |out| {
                out.put_u32(u32::MAX);
                out.extend(field);
                out.put_padded(path);
            });
        }
    }
}
