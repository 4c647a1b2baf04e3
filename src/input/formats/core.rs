//! Reads an ELF core file, as the kernel or gdb's `gcore` writes it: its segments of memory, and
//! the notes on its threads and mapped files.
//!
//! Making a snapshot of that takes the process's binaries, which `input` does not open. So the
//! reader is given a [`CoreAnalysis`] that does.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};

use crate::diagnostics::{Error, Result};
use crate::input::io::origin::{read_again, spool};
use crate::input::shared::binary::c_string;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, Sink};

pub const FORMAT: InputFormat = InputFormat {
    name: "core file",
    // The type is a 16-bit number in either byte order.
    recognise: |head| {
        head.starts_with(&elf::ELFMAG) && matches!(head.get(16..18), Some([4, 0] | [0, 4]))
    },
    read,
    conventions: &Conventions::CORE,
};

const PAGE: u64 = 4096;
/// The kernel gives a process higher addresses only on request. Its own `[vsyscall]` is up there.
const ADDRESS_LIMIT: u64 = 1 << 47;

/// Turns a core into the events and the tables of a snapshot.
pub trait CoreAnalysis {
    fn analyse(&self, core: &CoreFile, catalog: &mut Catalog, sink: &mut dyn Sink) -> Result<()>;
}

/// A process as it was when it was dumped.
pub struct CoreFile {
    file: Arc<File>,
    /// In order of address. No two overlap.
    pub segments: Vec<CoreSegment>,
    pub notes: CoreNotes,
}

/// One mapping of the process.
pub struct CoreSegment {
    pub addresses: Range<u64>,
    /// Where its first bytes are in the file. Those beyond were not dumped.
    pub stored: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_code: bool,
}

/// What the notes of a core say.
#[derive(Default)]
pub struct CoreNotes {
    pub pid: u32,
    pub name: String,
    /// The start of its command line.
    pub command: String,
    pub threads: Vec<CoreThread>,
    pub files: Vec<CoreMappedFile>,
    /// An address in the main thread's stack.
    pub in_main_stack: u64,
}

pub struct CoreThread {
    /// The kernel's `user_regs_struct`.
    pub registers: [u64; 27],
    /// The XMM registers.
    pub vector_registers: Vec<u64>,
}

pub struct CoreMappedFile {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: String,
}

fn read(context: ReadContext<'_>) -> Result<()> {
    check_processor(context.source.peek(20))?;
    let file = context.file.map_or_else(|| spool(context.source), Ok)?;
    // A stream that could not be decompressed to its end is the cause of all else that is missing.
    let core = CoreFile::parse(file)
        .map_err(|error| context.source.damage().map_or(error, Error::input))?;
    context.cores.analyse(&core, context.catalog, context.sink)
}

fn check_processor(head: &[u8]) -> Result<()> {
    let processor = match (head.get(4..6), head.get(18..20)) {
        (Some([2, 1]), Some([62, 0])) | (_, None) => return Ok(()),
        (Some([1, _]), _) => "a 32-bit processor",
        (_, Some([183, 0])) => "AArch64",
        (_, Some([243, 0])) => "RISC-V",
        _ => "another processor",
    };
    Err(Error::input(format!(
        "this core is of a process for {processor}, and only those of x86-64 can be read"
    )))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn is_whole_pages(range: &Range<u64>) -> bool {
    (range.start | range.end).is_multiple_of(PAGE)
        && !range.is_empty()
        && range.end <= ADDRESS_LIMIT
}

impl CoreFile {
    fn parse(file: Arc<File>) -> Result<Self> {
        let length = file.metadata().map_err(Error::input_from)?.len();
        let damaged = |what: &str, error: object::Error| {
            Error::input(format!("the core's {what} are cut short or damaged")).caused_by(error)
        };
        let (endian, data) = (LittleEndian, &ReadCache::new(&*file));
        let headers = elf::FileHeader64::<LittleEndian>::parse(data)
            .and_then(|header| header.program_headers(endian, data))
            .map_err(|error| damaged("headers", error))?;
        let stored = |header: &elf::ProgramHeader64<LittleEndian>| {
            let (offset, size) = header.file_range(endian);
            offset..offset.saturating_add(size)
        };
        let parts = || headers.iter().map(stored).filter(|part| !part.is_empty());
        // A missing stack or library would make the blocks that it holds look lost.
        if let Some(needed) = parts()
            .map(|part| part.end)
            .max()
            .filter(|&end| end > length)
        {
            return Err(Error::input(format!(
                "the core is cut short: it has {length} of its {needed} bytes, so roots or blocks \
                 would be missed; `ulimit -c`, a full disk or systemd-coredump's limits may have \
                 cut it"
            )));
        }
        if parts().fold(0, |sum: u64, part| {
            sum.saturating_add(part.end - part.start)
        }) > length
        {
            return Err(Error::input(
                "the core is damaged: its segments overlap in the file",
            ));
        }
        let (mut segments, mut notes) = (Vec::new(), CoreNotes::default());
        for header in headers {
            let found = header.notes(endian, data);
            for note in found
                .map_err(|error| damaged("notes", error))?
                .into_iter()
                .flatten()
            {
                let note = note.map_err(|error| damaged("notes", error))?;
                if note.name() == elf::ELF_NOTE_CORE {
                    notes.add(note.n_type(endian), note.desc());
                }
            }
            let (start, size) = (header.p_vaddr(endian), header.p_memsz(endian));
            let (addresses, stored) = (start..start.saturating_add(size), stored(header));
            if header.p_type(endian) == elf::PT_LOAD && is_whole_pages(&addresses) {
                let stored_bytes = (stored.end - stored.start).min(size) / PAGE * PAGE;
                let flags = header.p_flags(endian);
                segments.push(CoreSegment {
                    addresses,
                    stored: stored.start..stored.start + stored_bytes,
                    is_readable: flags.contains(elf::PF_R),
                    is_writable: flags.contains(elf::PF_W),
                    is_code: flags.contains(elf::PF_X),
                });
            }
        }
        segments.sort_by_key(|segment| segment.addresses.start);
        if let Some([_, next]) = segments
            .array_windows()
            .find(|[a, b]| a.addresses.end > b.addresses.start)
        {
            return Err(Error::input(format!(
                "the core is damaged: two segments have the address {:#x}",
                next.addresses.start
            )));
        }
        if notes.threads.is_empty() || notes.files.is_empty() {
            return Err(Error::input(
                "the core has no notes on the threads and the mapped files of a Linux process",
            ));
        }
        notes.files.sort_by_key(|file| file.addresses.start);
        notes
            .files
            .dedup_by(|next, kept| next.addresses.start < kept.addresses.end);
        Ok(Self {
            file,
            segments,
            notes,
        })
    }

    /// Fills `into` with the bytes at `offset` in the file, which a segment has.
    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        read_again(&self.file, offset, into)
    }
}

impl CoreNotes {
    /// Takes one note. The offsets are those of the kernel's `elf_prstatus`, `elf_prpsinfo` and
    /// `user_i387_struct`. A note that is too short is passed over.
    fn add(&mut self, kind: elf::NoteType, bytes: &[u8]) -> Option<()> {
        const AT_RANDOM: u64 = 25;
        match kind {
            elf::NT_PRSTATUS => self.threads.push(CoreThread {
                registers: Vec::from_iter(words(bytes.get(112..328)?))
                    .try_into()
                    .ok()?,
                vector_registers: Vec::new(),
            }),
            elf::NT_PRFPREG => {
                self.threads.last_mut()?.vector_registers = words(bytes.get(160..416)?).collect();
            }
            elf::NT_PRPSINFO => {
                self.pid = u32::from_le_bytes(*bytes.get(24..)?.first_chunk()?);
                self.name = c_string(bytes.get(40..56)?).into_owned();
                self.command = c_string(bytes.get(56..136)?).trim_end().to_owned();
            }
            elf::NT_AUXV => {
                let entries = Vec::from_iter(words(bytes));
                let mut entries = entries.as_chunks().0.iter();
                self.in_main_stack = entries.find(|[key, _]| *key == AT_RANDOM)?[1];
            }
            // A count and the unit of offsets, three words for each mapping, and then the paths.
            elf::NT_FILE => {
                let mut header = words(bytes);
                let (count, unit) = (usize::try_from(header.next()?).ok()?, header.next()?);
                let (table, paths) = bytes[16..].split_at_checked(count.checked_mul(24)?)?;
                let table = Vec::from_iter(words(table));
                let entries = table
                    .as_chunks()
                    .0
                    .iter()
                    .zip(paths.split(|&byte| byte == 0));
                let files = entries.map(|(&[start, end, offset], path)| CoreMappedFile {
                    addresses: start..end,
                    offset: offset.saturating_mul(unit),
                    path: String::from_utf8_lossy(path).into_owned(),
                });
                self.files
                    .extend(files.filter(|file| is_whole_pages(&file.addresses)));
            }
            _ => {}
        }
        Some(())
    }
}
