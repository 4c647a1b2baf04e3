//! Maps the library into a process without the loader, and fills in what it would have found out
//! as it started.
//!
//! One range of addresses has the library, its table of threads and the ring. The library stays for
//! good, since a thread may be in it at any time. A later recorder finds it and uses it again.

use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, RelocationFlags, elf};
use syscalls::x86_64::Sysno;

use super::object::{PAGE, Segment};
use super::refusal::Refusal;
use super::remote::RemoteThread;
use super::stopped::StoppedProcess;
use super::unwind_index::UnwindIndex;
use crate::model::base_name;
use crate::record::heap::library::PreloadLibrary;
use crate::record::heap::protocol::HeapRing;
use crate::record::heap::protocol::functions::Action;
use crate::record::heap::protocol::state::{LibraryState, PROCESS_FUNCTIONS, thread_table};
use crate::record::heap::shared_ring::SharedRing;

const RING_BYTES: u64 = (size_of::<HeapRing>() as u64).next_multiple_of(PAGE);
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

/// Where things are in the library, from its first address.
struct LibraryLayout {
    segments: Vec<Segment>,
    /// Each place that is to hold an address in the library, and that address.
    relocations: Vec<(u64, u64)>,
    unwind_index: u64,
    state: u64,
    /// Its `ProcessState`, which starts with the writer's id.
    process: Range<u64>,
    unwind_caches: Range<u64>,
    hooks: u64,
    exports: [u64; PROCESS_FUNCTIONS.len()],
    bytes: u64,
}

static LAYOUT: LazyLock<LibraryLayout> =
    LazyLock::new(|| LibraryLayout::read().expect("build.rs has built the library"));

impl LibraryLayout {
    fn read() -> Option<Self> {
        let file = ElfFile64::<Endianness>::parse(PreloadLibrary::bytes()).ok()?;
        let symbol = |name: &str| {
            let symbol = file.symbol_by_name(name)?;
            Some(symbol.address()..symbol.address() + symbol.size())
        };
        // The other relocations are for what only a preloaded library uses, and stay 0.
        let relative = RelocationFlags::Elf {
            r_type: elf::R_X86_64_RELATIVE,
        };
        let relocations = file
            .dynamic_relocations()?
            .filter(|(_, one)| one.flags() == relative);
        let UnwindIndex::Loaded(unwind_index) = UnwindIndex::of(&file) else {
            return None;
        };
        let segments = Segment::all(&file);
        Some(Self {
            relocations: relocations
                .map(|(at, one)| (at, one.addend() as u64))
                .collect(),
            unwind_index,
            state: symbol("trace_heap_state")?.start,
            process: symbol("trace_heap_process")?,
            unwind_caches: symbol("trace_heap_caches")?,
            hooks: symbol("trace_heap_hooks")?.start,
            exports: PROCESS_FUNCTIONS.map(|name| symbol(name).map_or(0, |range| range.start)),
            bytes: segments.last()?.addresses.end.next_multiple_of(PAGE),
            segments,
        })
    }
}

/// The library in one process.
#[derive(Debug, Clone, Copy)]
pub struct LibraryImage {
    base: u64,
}

fn map(
    remote: &mut RemoteThread<'_>,
    range: Range<u64>,
    protection: i32,
    flags: i32,
    file: Option<(u64, u64)>,
) -> Result<u64, Refusal> {
    let flags = flags | file.map_or(MAP_ANONYMOUS | MAP_NORESERVE, |_| 0);
    let (descriptor, offset) = file.unwrap_or((u64::MAX, 0));
    let length = range.end - range.start;
    let arguments = [
        range.start,
        length,
        protection as u64,
        flags as u64,
        descriptor,
        offset,
    ];
    remote.call(Sysno::mmap, &arguments)
}

/// Maps anonymous code at `range`, which is free.
pub fn map_code(remote: &mut RemoteThread<'_>, range: Range<u64>) -> Result<(), Refusal> {
    let flags = MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
    let address = map(remote, range.clone(), PROT_READ | PROT_EXEC, flags, None)?;
    (address == range.start)
        .then_some(())
        .ok_or(Refusal::NoRoom)
}

impl LibraryImage {
    /// The library, preloaded or not, that keeps its writer's id at this address.
    pub fn with_writer_at(address: u64) -> Self {
        Self {
            base: address.wrapping_sub(LAYOUT.process.start),
        }
    }

    /// The copy of this very `library` that a recorder has injected before, if that got as far as
    /// to finish.
    pub fn find(process: &StoppedProcess, library: &PreloadLibrary) -> Option<Self> {
        let name = library.path().file_name()?.to_str()?;
        let copies =
            process.survey.mappings.iter().filter(|mapping| {
                mapping.offset == 0 && base_name(&mapping.path).starts_with(name)
            });
        copies
            .map(|mapping| Self {
                base: mapping.range.start,
            })
            .find(|image| {
                process.read(image.field(offset_of!(LibraryState, threads)))
                    == Some(image.threads())
            })
    }

    /// Maps the library if there is no `earlier` copy, and `ring` in any case. The library's caches
    /// are empty afterwards, and it records nothing until it is [started](Self::start).
    pub fn map(
        earlier: Option<Self>,
        process: &StoppedProcess,
        remote: &mut RemoteThread<'_>,
        (library, file): (&PreloadLibrary, &File),
        ring: &SharedRing,
    ) -> Result<Self, Refusal> {
        let all = LAYOUT.bytes + thread_table::BYTES as u64 + RING_BYTES;
        let image = match earlier {
            Some(image) => image,
            None => Self {
                base: map(remote, 0..all, READ_WRITE, MAP_PRIVATE, None)?,
            },
        };
        let mut fill = || {
            image.mute(process)?;
            let files = [
                (ring.as_fd(), &*ring.path()),
                (file.as_fd(), library.path()),
            ];
            let [ring, file] = remote.share(files, image.threads())?;
            if earlier.is_none() {
                image.map_segments(process, remote, file)?;
            }
            image.clear(remote)?;
            let flags = MAP_SHARED | MAP_FIXED;
            map(
                remote,
                image.ring_range(),
                READ_WRITE,
                flags,
                Some((ring, 0)),
            )?;
            remote.call(
                Sysno::madvise,
                &[image.ring(), RING_BYTES, libc::MADV_DONTDUMP as u64],
            )
        };
        let filled = fill();
        if filled.is_err() && earlier.is_none() {
            remote.call(Sysno::munmap, &[image.base, all]).ok();
        }
        filled.map(|_| image)
    }

    fn map_segments(
        self,
        process: &StoppedProcess,
        remote: &mut RemoteThread<'_>,
        file: u64,
    ) -> Result<(), Refusal> {
        for segment in &LAYOUT.segments {
            let Range { start, end } = segment.offsets;
            let address = self.base + segment.addresses.start;
            let data_end = address + (end - start);
            let pages = address - address % PAGE..data_end.next_multiple_of(PAGE);
            let is_writable = segment.flags.contains(elf::PF_W);
            let protection = match (segment.is_code(), is_writable) {
                (true, _) => PROT_READ | PROT_EXEC,
                (false, true) => READ_WRITE,
                (false, false) => PROT_READ,
            };
            let source = Some((file, start - start % PAGE));
            map(
                remote,
                pages.clone(),
                protection,
                MAP_PRIVATE | MAP_FIXED,
                source,
            )?;
            if is_writable {
                process.write(data_end, &vec![0; (pages.end - data_end) as usize])?;
            }
        }
        for &(place, target) in &LAYOUT.relocations {
            process.write_words(self.base + place, &[self.base + target])?;
        }
        Ok(())
    }

    /// Replaces the library's caches and its table of threads with new pages of zeros. Unlike
    /// `MADV_DONTNEED`, that works on locked memory too.
    fn clear(self, remote: &mut RemoteThread<'_>) -> Result<(), Refusal> {
        let loaded = |range: &Range<u64>| self.base + range.start..self.base + range.end;
        let process = loaded(&LAYOUT.process);
        for range in [
            process.clone(),
            loaded(&LAYOUT.unwind_caches),
            self.threads()..self.ring(),
        ] {
            map(remote, range, READ_WRITE, MAP_PRIVATE | MAP_FIXED, None)?;
        }
        let advice = libc::MADV_WIPEONFORK as u64;
        remote.call(
            Sysno::madvise,
            &[process.start, process.end - process.start, advice],
        )?;
        Ok(())
    }

    /// Gives back all the memory but for the library's code and a few pages.
    pub fn release(self, remote: &mut RemoteThread<'_>) -> Result<(), Refusal> {
        self.clear(remote)?;
        map(
            remote,
            self.ring_range(),
            READ_WRITE,
            MAP_PRIVATE | MAP_FIXED,
            None,
        )
        .map(drop)
    }

    /// Tells the library about its process, which writes to the ring as `writer` from then on.
    pub fn start(
        self,
        process: &StoppedProcess,
        state: &LibraryState,
        writer: u64,
    ) -> Result<(), Refusal> {
        // SAFETY: the structure has only numbers of one size, so no padding, and nothing shares it.
        let bytes = unsafe {
            std::slice::from_raw_parts(std::ptr::from_ref(state).cast(), size_of_val(state))
        };
        process.write_words(self.writer_address(), &[writer])?;
        // The address of the ring comes first in it, and must be written last.
        process.write(self.field(8), &bytes[8..])?;
        process.write_words(self.ring_pointer(), &[self.ring()])
    }

    /// Makes the hooks pass calls on without recording them.
    pub fn mute(self, process: &StoppedProcess) -> Result<(), Refusal> {
        process.write_words(self.ring_pointer(), &[0])
    }

    /// Where the library keeps the address of the ring.
    pub fn ring_pointer(self) -> u64 {
        self.field(offset_of!(LibraryState, ring))
    }

    fn field(self, offset: usize) -> u64 {
        self.base + LAYOUT.state + offset as u64
    }

    /// The library's entry for [`LibraryState::objects`].
    pub fn as_object(self) -> [u64; 4] {
        [
            self.base,
            self.threads(),
            self.base + LAYOUT.unwind_index,
            0,
        ]
    }

    pub fn hook(self, action: Action) -> u64 {
        let entry = LAYOUT.hooks + 8 * action as u64;
        let relocation = LAYOUT
            .relocations
            .iter()
            .find(|&&(place, _)| place == entry);
        self.base + relocation.expect("each hook has an address").1
    }

    /// The library's function for one of [`PROCESS_FUNCTIONS`].
    pub fn export(self, index: usize) -> u64 {
        self.base + LAYOUT.exports[index]
    }

    pub fn writer_address(self) -> u64 {
        self.base + LAYOUT.process.start
    }

    /// The addresses of the library itself.
    pub fn code(self) -> Range<u64> {
        self.base..self.threads()
    }

    // The rest are of an injected library alone.

    pub fn threads(self) -> u64 {
        self.base + LAYOUT.bytes
    }

    pub fn ring(self) -> u64 {
        self.threads() + thread_table::BYTES as u64
    }

    fn ring_range(self) -> Range<u64> {
        self.ring()..self.ring() + RING_BYTES
    }

    pub fn range(self) -> Range<u64> {
        self.base..self.ring_range().end
    }
}
