//! Writes perf.data: a header, the events' descriptions, records, and sections about the machine and its binaries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::input::maps::MapsLine;
use crate::input::perf::{Record, feature, record};
use crate::model::Result;

/// The size that has every field we set, and that perf has read since Linux 4.8.
pub const ATTR_BYTES: usize = 112;
const HEADER_BYTES: u64 = 104;
/// Where a sample has its thread id: after the header, the identifier, the address and the process id.
const SAMPLE_TID_AT: usize = 28;
/// Where an MMAP2 record's body has its protection and its path.
const PROTECTION_AT: usize = 56;
const PATH_AT: usize = 64;

/// An event, with the ids of its instances.
pub struct Declared {
    pub name: &'static str,
    pub attr: perf_event_attr,
    pub ids: Vec<u64>,
}

impl Declared {
    fn attr_bytes(&self) -> &[u8] {
        // SAFETY: the structure is plain numbers without padding, starts as all zeros, and is longer than this.
        unsafe { std::slice::from_raw_parts((&raw const self.attr).cast(), ATTR_BYTES) }
    }
}

pub fn words(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_ne_bytes()).collect()
}

pub fn pair([first, second]: [u32; 2]) -> Vec<u8> {
    [first.to_ne_bytes(), second.to_ne_bytes()].concat()
}

/// `text` with at least one zero after it, in a multiple of eight bytes.
fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat(0)).take((text.len() + 1).next_multiple_of(8)).collect()
}

fn counted(text: &str) -> Vec<u8> {
    [&(padded(text).len() as u32).to_ne_bytes()[..], &padded(text)].concat()
}

pub fn new_record(kind: u32, misc: u32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&kind.to_ne_bytes()[..], &(misc as u16).to_ne_bytes(), &(body.len() as u16 + 8).to_ne_bytes(), &body].concat()
}

fn each_record(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..Record::header(bytes)?.2.max(8)))
}

fn sampled_thread(record: &[u8]) -> Option<u32> {
    let tid = record.get(SAMPLE_TID_AT..)?.first_chunk().filter(|_| Record::new(record).kind == record::SAMPLE)?;
    Some(u32::from_ne_bytes(*tid))
}

pub struct Writer<'a> {
    file: &'a File,
    out: BufWriter<&'a File>,
    declared: Vec<Declared>,
    data_start: u64,
    data_end: u64,
    /// The files that were mapped, and by thread the number of timer samples.
    paths: BTreeSet<String>,
    samples: BTreeMap<u32, u64>,
}

impl<'a> Writer<'a> {
    /// Until it is finished the file says that it has no data, which readers know as a recorder that was killed.
    pub fn new(file: &'a File, declared: Vec<Declared>) -> Result<Self> {
        let mut table = Vec::new();
        let mut ids_at = HEADER_BYTES + (declared.len() * (ATTR_BYTES + 16)) as u64;
        for one in &declared {
            table.extend([one.attr_bytes(), &words(&[ids_at, 8 * one.ids.len() as u64])].concat());
            ids_at += 8 * one.ids.len() as u64;
        }
        table.extend(declared.iter().flat_map(|one| words(&one.ids)));
        let out = BufWriter::with_capacity(1 << 16, file);
        let paths = BTreeSet::new();
        let samples = BTreeMap::new();
        let mut writer = Self { file, out, declared, data_start: ids_at, data_end: ids_at, paths, samples };
        writer.out.write_all(&[writer.header(0), table].concat())?;
        Ok(writer)
    }

    fn header(&self, features: u64) -> Vec<u8> {
        let entry = ATTR_BYTES as u64 + 16;
        let magic = u64::from_le_bytes(*b"PERFILE2");
        let sections =
            [HEADER_BYTES, entry * self.declared.len() as u64, self.data_start, self.data_end - self.data_start, 0, 0];
        [words(&[magic, HEADER_BYTES, entry]), words(&sections), words(&[features, 0, 0, 0])].concat()
    }

    pub fn records(&mut self, bytes: &[u8]) -> Result<()> {
        for one in each_record(bytes) {
            let Record { kind, body, .. } = Record::new(one);
            let is_timer = || {
                body.first_chunk().is_some_and(|&id| {
                    self.declared.len() == 1 || self.declared[0].ids.contains(&u64::from_ne_bytes(id))
                })
            };
            if let Some(thread) = sampled_thread(one).filter(|_| is_timer()) {
                *self.samples.entry(thread).or_default() += 1;
            } else if let (record::MMAP2, Some(path)) = (kind, body.get(PATH_AT..))
                && i32::from(body[PROTECTION_AT]) & libc::PROT_EXEC != 0
            {
                self.paths.insert(crate::input::c_string(path).into_owned());
            }
        }
        self.data_end += bytes.len() as u64;
        Ok(self.out.write_all(bytes)?)
    }

    /// Writes what one pass over all the buffers found, and marks its end, which lets readers sort as they go.
    pub fn round(&mut self, records: &[u8]) -> Result<()> {
        if !records.is_empty() {
            self.records(records)?;
            self.records(&new_record(record::FINISHED_ROUND, 0, &[]))?;
        }
        Ok(self.out.flush()?)
    }

    /// A record of our own making, with the ids and the time that must trail it.
    fn made_up(&mut self, (kind, misc): (u32, u32), thread: [u32; 2], time: u64, body: &[u8]) -> Result<()> {
        self.records(&new_record(
            kind,
            misc,
            &[&pair(thread), body, &pair(thread), &words(&[time, 0, self.declared[0].ids[0]])],
        ))
    }

    /// `thread` is a process id and a thread id.
    pub fn name_thread(&mut self, thread: [u32; 2], time: u64, name: &str) -> Result<()> {
        self.made_up((record::COMM, 0), thread, time, &padded(name))
    }

    pub fn map_kernel(&mut self, start: u64) -> Result<()> {
        let body = [words(&[start, u64::MAX - start, start]), padded("[kernel.kallsyms]_stext")].concat();
        self.made_up((record::MMAP, sys::PERF_RECORD_MISC_KERNEL), [u32::MAX, 0], 0, &body)
    }

    /// Records the code and the files that a process has mapped, unless that is in `known`, the text of its maps from the last call.
    pub fn map_process(&mut self, pid: u32, time: u64, known: &mut String) -> Result<()> {
        let text =
            String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default()).into_owned();
        let old: BTreeSet<_> = known.lines().collect();
        for line in text
            .lines()
            .filter(|line| !old.contains(line))
            .filter_map(MapsLine::parse)
            .filter(|line| line.is_code || line.path.starts_with('/'))
        {
            let place = words(&[line.start, line.end - line.start, line.offset, 0, line.inode, 0]);
            let access = [libc::PROT_READ | (libc::PROT_EXEC * i32::from(line.is_code)), libc::MAP_PRIVATE];
            let body = [
                place,
                pair(access.map(|bits| bits as u32)),
                padded(if line.path.is_empty() { "//anon" } else { line.path }),
            ]
            .concat();
            self.made_up((record::MMAP2, sys::PERF_RECORD_MISC_USER), [pid, pid], time, &body)?;
        }
        *known = text;
        Ok(())
    }

    /// Removes the samples and switches of all but the `count` threads that ran most, moving the rest up in place.
    fn keep_busiest(&mut self, count: usize) -> Result<()> {
        let mut threads: Vec<_> =
            self.samples.iter().map(|(&thread, &samples)| (std::cmp::Reverse(samples), thread)).collect();
        threads.sort_unstable();
        let kept: BTreeSet<_> = threads.iter().take(count).map(|thread| thread.1).collect();
        let mut from = self.data_start;
        let mut to = self.data_start;
        let mut block = Vec::new();
        while from < self.data_end {
            block.resize((self.data_end - from).min(1 << 20) as usize, 0);
            self.file.read_exact_at(&mut block, from)?;
            let switched = |one: &[u8]| {
                Some(u32::from_ne_bytes(*one.get(12..)?.first_chunk()?))
                    .filter(|_| Record::new(one).kind == record::SWITCH)
            };
            let whole = each_record(&block).inspect(|one| from += one.len() as u64);
            let wanted: Vec<_> = whole
                .filter(|one| sampled_thread(one).or(switched(one)).is_none_or(|thread| kept.contains(&thread)))
                .collect();
            self.file.write_all_at(&wanted.concat(), to)?;
            to += wanted.iter().map(|one| one.len() as u64).sum::<u64>();
        }
        self.data_end = to;
        Ok(self.file.set_len(to)?)
    }

    fn build_ids(&self) -> Vec<u8> {
        const HAS_SIZE: u32 = 1 << 15;
        let entry = |path: &String| {
            let mut id = crate::symbols::build_id_of(path.as_ref()).filter(|id| (1..=20).contains(&id.len()))?;
            let size = id.len() as u8;
            id.resize(24, 0);
            id[20] = size;
            Some(new_record(0, sys::PERF_RECORD_MISC_USER | HAS_SIZE, &[&u32::MAX.to_ne_bytes(), &id, &padded(path)]))
        };
        self.paths.iter().filter(|path| path.starts_with('/')).filter_map(entry).flatten().collect()
    }

    pub fn finish(mut self, busiest: Option<usize>) -> Result<()> {
        self.records(&new_record(record::FINISHED_ROUND, 0, &[]))?;
        self.out.flush()?;
        busiest.map_or(Ok(()), |count| self.keep_busiest(count))?;
        let describe = |one: &Declared| {
            [one.attr_bytes(), &(one.ids.len() as u32).to_ne_bytes(), &counted(one.name), &words(&one.ids)].concat()
        };
        let names = pair([self.declared.len() as u32, ATTR_BYTES as u32])
            .into_iter()
            .chain(self.declared.iter().flat_map(describe));
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let sections = [
            (feature::BUILD_ID, self.build_ids()),
            (feature::OS_RELEASE, counted(release.trim())),
            (feature::ARCH, counted(std::env::consts::ARCH)),
            (feature::EVENT_DESC, names.collect()),
        ];
        let mut tail = Vec::new();
        let mut at = self.data_end + 16 * sections.len() as u64;
        for (_, bytes) in &sections {
            tail.extend(words(&[at, bytes.len() as u64]));
            at += bytes.len() as u64;
        }
        tail.extend(sections.iter().flat_map(|(_, bytes)| bytes));
        self.file.write_all_at(&tail, self.data_end)?;
        Ok(self.file.write_all_at(&self.header(sections.iter().map(|(bit, _)| 1 << bit).sum()), 0)?)
    }
}
