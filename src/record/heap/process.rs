//! One program in one process, as its entries in the ring tell of it.

use std::sync::atomic::Ordering;

use super::books::Books;
use super::packets::Packets;
use super::protocol;
use super::protocol::{Ring, SLOTS, Slot, Writer, kind};
use super::ring_reader::Entry;
use super::unexplained::Footprint;
use crate::diagnostics::Result;
use crate::model::Map;
use crate::record::linux::procfs;
use crate::record::observer::Observer;
use crate::record::records::{Resident, Stamp, Task};

const PAGE: u64 = 4096;
const RING_BYTES: u64 = size_of::<Ring>() as u64;
const SLOTS_AT: u64 = std::mem::offset_of!(Ring, slots) as u64;

pub struct Process {
    pub pid: u32,
    pub writer: Writer,
    pub heritage: Heritage,
    pub books: Books,
    /// Our id for each thread, by the one that the process has for it.
    pub threads: Map<u32, u32>,
    /// Stacks whose frames are arriving, by thread and hash. A signal's handler can send one in the middle of another.
    arriving: Map<(u32, u64), ArrivingStack>,
    /// A bit for each page of the ring that it has written to.
    ring_pages: [u64; RING_BYTES.div_ceil(64 * PAGE) as usize],
}

/// What a forked child has in common with its parent.
#[derive(Clone, Default)]
pub struct Heritage {
    /// An address in the library's code, and that of the ring. They are unknown only if the program's start was dropped.
    pub library: Option<u64>,
    pub ring: Option<u64>,
    pub anchor: Anchor,
    pub footprint: Footprint,
}

/// A process whose ids are known, from which the ordinals of later ones in its pid namespace can be reckoned.
#[derive(Clone, Copy, Default)]
pub struct Anchor {
    /// Our id for it, and the one that it has for itself.
    pub pid: u32,
    pub own_pid: u32,
    /// Its place among all the threads and processes that have started.
    pub ordinal: u32,
}

struct ArrivingStack {
    count: usize,
    is_cut: bool,
    frames: Vec<u64>,
}

impl Process {
    pub fn new(pid: u32, writer: Writer, heritage: Heritage, interval: u64) -> Self {
        let books = Books::new(interval);
        Self {
            pid,
            writer,
            heritage,
            books,
            threads: Map::default(),
            arriving: Map::default(),
            ring_pages: [0; _],
        }
    }

    /// What a child that it forks now starts from.
    pub fn bequest(&self) -> Heritage {
        let known = self
            .books
            .heap_bound()
            .saturating_add(self.books.share(false).mappings);
        Heritage {
            footprint: self.heritage.footprint.forked(known),
            ..self.heritage
        }
    }

    /// Asks the kernel what is resident, as the process or the recording is about to end.
    pub fn take_last_look(&mut self) {
        let mappings = procfs::anonymous_memory(self.pid);
        let (mut all, mut least, mut most) = (0, 0, 0);
        for (range, resident) in &mappings {
            // The kernel joins neighbouring mappings, so only a part of one may be the program's own.
            let own = self.books.private_bytes_in(range);
            all += resident;
            least += resident.saturating_sub(range.end - range.start - own);
            most += own.min(*resident);
        }
        if !mappings.is_empty() {
            self.heritage.footprint.note_anonymous(all - most);
            self.heritage.footprint.mapped_and_resident = Some(least..=most);
        }
    }

    pub fn is_in_ring(&self, address: u64) -> bool {
        self.heritage
            .ring
            .is_some_and(|ring| address.wrapping_sub(ring) < RING_BYTES)
    }

    /// `size` without the pages of the ring, which are ours and not the program's.
    pub fn own_size(&self, size: Resident) -> Resident {
        let written: u64 = self
            .ring_pages
            .iter()
            .map(|bits| u64::from(bits.count_ones()))
            .sum();
        let ring = size
            .shared
            .min(written * PAGE + SLOTS_AT.next_multiple_of(PAGE));
        Resident {
            shared: size.shared - ring,
            peak: size.peak.saturating_sub(ring),
            ..size
        }
    }

    /// Takes an entry that is a call, or a part of a stack. `task` made it.
    #[inline(always)]
    pub fn read(
        &mut self,
        ring: &Ring,
        entry: &Entry,
        task: Task,
        packets: &mut Packets,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let page = (SLOTS_AT + entry.position % SLOTS * size_of::<Slot>() as u64) / PAGE;
        self.ring_pages[page as usize / 64] |= 1 << (page % 64);
        let address = entry.words[0];
        let mut has_ended_block = false;
        match entry.tag.kind {
            kind::ALLOCATE => has_ended_block = self.books.allocate(entry, packets),
            kind::FREE => has_ended_block = self.books.free(address, packets),
            kind::MAP => self.books.map(entry, packets),
            kind::UNMAP => self.books.forget_range(entry, packets),
            kind::MOVE => self.books.begin_move(entry, packets),
            kind::REMAP => self.books.end_move(entry, packets),
            _ => self.read_stack(entry, task, packets, observer)?,
        }
        if has_ended_block && self.books.is_sampled() {
            self.unmark(ring, address);
        }
        Ok(())
    }

    /// Tells the library that a sampled block is live no longer.
    pub fn unmark(&self, ring: &Ring, address: u64) {
        ring.mark(self.writer, address)
            .fetch_sub(1, Ordering::Relaxed);
    }

    fn read_stack(
        &mut self,
        entry: &Entry,
        task: Task,
        packets: &mut Packets,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let [hash, rest @ ..] = entry.words;
        let key = (entry.tag.tid, hash);
        if entry.tag.kind == kind::STACK {
            let count = rest[0].min(protocol::MOST_FRAMES as u64) as usize;
            self.arriving.insert(
                key,
                ArrivingStack {
                    count,
                    is_cut: rest[1] != 0,
                    frames: Vec::new(),
                },
            );
        }
        let Some(stack) = self.arriving.get_mut(&key) else {
            return Ok(());
        };
        if entry.tag.kind == kind::FRAMES {
            stack.frames.extend(rest);
        }
        let Some(frames) = stack.frames.get(..stack.count) else {
            return Ok(());
        };
        if !self.books.has_stack(hash) {
            // Any mapping that this turns up must come before the packet.
            observer.see_stack(Stamp::new(task, packets.start()), frames)?;
            self.books.add_stack(hash, frames, stack.is_cut, packets);
        }
        self.arriving.remove(&key);
        Ok(())
    }
}
