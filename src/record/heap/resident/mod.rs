//! Sets the recorded processes' resident memory against their heaps, as the recording goes on.
//!
//! Each reading of a process's size is stored with its live bytes. Now and then, as [`pacing`]
//! decides, and at its end, its pages are [divided](ResidentPages) into an
//! account. [`unexplained`] finds the allocators that no hook sees.

mod pacing;
pub mod unexplained;

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

pub use pacing::AccountPacer;
use pacing::{HeapLevels, Urgency};

use super::HeapCollector;
use super::live_allocations::KnownSite;
use crate::diagnostics::Result;
use crate::model::{Map, PageAccount, PinningBlocks, ResidentPart, SECOND, SiteId};
use crate::record::linux::clock::{now, thread_time};
use crate::record::linux::procfs;
use crate::record::linux::pss::{self, Shares};
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, ResidentSize, SamplerRecord, TaskId};
use crate::record::snapshot::{self, ProcessReader};
use crate::snapshot::{Block, BlockOrigin, HeapLayout, MemoryOwner, ResidentPages};

/// The nanoseconds between looks at the live bytes of the processes.
const LOOK_INTERVAL: u64 = SECOND / 100;

/// The state of the readings and the accounts of all processes.
#[derive(Default)]
pub struct ResidentWatch {
    /// By pid, the latest size of each process, and the live bytes that were stored with it.
    sizes: Map<u32, (ResidentSize, u64)>,
    next_look: u64,
    /// When the last account was finished, and the nanoseconds of CPU time that it took.
    finished_at: u64,
    cost: u64,
    pending: Option<PendingAccount>,
}

/// Pages that have been read, and that wait for the log to reach their time.
pub struct PendingAccount {
    /// The writer number of their process.
    number: u32,
    pub time: u64,
    pub pages: ResidentPages,
    shares: Shares,
}

impl ResidentWatch {
    /// The latest size of the process `pid`, or 0 if it has none yet.
    pub fn bytes_of(&self, pid: u32) -> u64 {
        self.sizes.get(&pid).map_or(0, |(size, _)| size.total())
    }

    /// The time at which the log must pause for [`HeapCollector::finish_account`].
    pub fn awaited_time(&self) -> Option<u64> {
        self.pending.as_ref().map(|pending| pending.time)
    }
}

impl HeapCollector {
    /// Stores a reading of a process's size, with the part of it that its heap accounts for.
    pub(super) fn take_size(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
        size: ResidentSize,
    ) -> Result<()> {
        let pid = stamp.task.pid;
        let number = self.writer_numbers.get(&pid);
        let process = number.and_then(|number| self.processes.get_mut(number));
        let sees_faults = self.fault_event.is_some();
        let residency = process.map(|process| {
            let residency = process.allocations.residency(sees_faults);
            let in_mappings = if sees_faults { residency.mappings } else { 0 };
            let footprint = &mut process.inherited.footprint;
            footprint.note_anonymous(size.anonymous.saturating_sub(in_mappings));
            residency
        });
        let live_bytes = residency.map_or(0, |residency| residency.blocks);
        match size.total() {
            0 => self.resident.sizes.remove(&pid),
            _ => self.resident.sizes.insert(pid, (size, live_bytes)),
        };
        let record = match residency {
            Some(residency) => SamplerRecord::ResidentHeap(size, residency),
            None => SamplerRecord::Resident(size),
        };
        observer.take(stamp, &record)
    }

    /// Stores a reading for each process whose live bytes have changed, and begins an account of
    /// the one that needs it most. The log has been read up to `time`.
    pub(super) fn look_at_sizes(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        if time < self.resident.next_look {
            return Ok(());
        }
        self.resident.next_look = time + LOOK_INTERVAL;
        let (mut changed, mut wanted) = (Vec::new(), None);
        for (&number, process) in self.processes.iter_mut() {
            let known = self.resident.sizes.get(&process.pid);
            let Some(&(size, stored)) = known.filter(|_| !process.is_log_ended) else {
                continue;
            };
            let live_bytes = process.allocations.live_bytes();
            // The estimate for a sampled heap changes all the time, by up to four standard errors.
            let noise = 4 * live_bytes.max(stored).saturating_mul(self.interval).isqrt();
            if live_bytes.abs_diff(stored) > noise.max(size.total() / 256) {
                changed.push((process.pid, size));
            }
            let levels = HeapLevels {
                resident: size.anonymous,
                used: match self.interval {
                    0 => process.allocations.used_bytes(),
                    _ => stored,
                },
            };
            let urgency = process.pacer.look(time, levels);
            wanted = wanted.max(urgency.map(|urgency| (urgency, number)));
        }
        for (pid, size) in changed {
            self.take_size(observer, RecordStamp::new(TaskId::main(pid), time), size)?;
        }
        let ResidentWatch {
            finished_at, cost, ..
        } = self.resident;
        let is_affordable =
            |&(urgency, _): &(Urgency, u32)| time > finished_at + cost * urgency.wait_factor();
        if let Some((_, number)) = wanted.filter(is_affordable)
            && self.resident.pending.is_none()
        {
            let start = thread_time();
            self.processes
                .entry(number)
                .and_modify(|process| process.pacer.note_account(time));
            self.resident.pending = self.read_pages(observer, number);
            (self.resident.finished_at, self.resident.cost) = (now(), thread_time() - start);
        }
        Ok(())
    }

    pub(super) fn read_pages(
        &self,
        observer: &Observer<'_>,
        number: u32,
    ) -> Option<PendingAccount> {
        let process = &self.processes[&number];
        let memory = ProcessReader::open(snapshot::live_thread(process.pid)?).ok()?;
        // The pages that forks share are in the account of the eldest.
        let elders = self.processes.iter().filter(|&(&other, relative)| {
            other < number && relative.inherited.family == process.inherited.family
        });
        let eldest = elders
            .min_by_key(|&(other, _)| other)
            .map(|(_, one)| one.pid);
        let mut mappings = pss::mappings(memory.task);
        let shares = Shares::read(memory.task, &mappings)?;
        // Reading `pagemap` takes a millisecond for each gigabyte of addresses, resident or not,
        // and a sanitizer's shadow has thousands.
        let max_bytes = (16 << 30) + 16 * shares.status.anonymous;
        mappings.retain(|mapping| mapping.range.end - mapping.range.start <= max_bytes);
        // Without any forks, the only page that looks shared is the kernel's one page of zeros.
        let skips_shared = eldest.is_some() || shares.of_others == 0;
        if mappings.is_empty() || !memory.has_pagemap() {
            return None;
        }
        let images = snapshot::images_of(process.pid, &mappings, observer);
        let pages = ResidentPages::read(&memory, &mappings, skips_shared, &images);
        self.check_writer(number, &memory).ok()?;
        // If the eldest has ended since, pages that are in its account now look like this one's
        // own.
        if eldest.is_some_and(|pid| procfs::resident(pid).is_none()) {
            return None;
        }
        Some(PendingAccount {
            number,
            time: now(),
            pages,
            shares,
        })
    }

    /// Finishes the account whose time the log has just reached. It is dropped, to be taken again,
    /// if its process was giving memory back meanwhile: a page could then have outlasted its block.
    pub(super) fn finish_account(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        let Some(pending) = self.resident.pending.take() else {
            return Ok(());
        };
        let process = self.processes.get_mut(&pending.number);
        let Some(process) = process.filter(|process| !process.is_log_ended) else {
            return Ok(());
        };
        let before = pending.shares.status.anonymous;
        let after = procfs::resident(process.pid).map_or(0, |size| size.anonymous);
        if after.saturating_sub(process.allocations.bytes_in_realloc()) < before - before / 32 {
            process.pacer.forget_account();
            return Ok(());
        }
        let start = thread_time();
        self.ring.set_long_pause(true);
        let number = pending.number;
        let outcome = self.store_account(observer, pending, |all, pages| {
            all.divide(number, pages, false)
        });
        self.ring.set_long_pause(false);
        self.resident.finished_at = now();
        self.resident.cost += thread_time() - start;
        outcome
    }

    /// Takes the last account of a process, whose log has been read to its end at `time`.
    pub(super) fn final_account(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        time: u64,
    ) -> Result<()> {
        let pending = self.read_pages(observer, number);
        let Some((pending, process)) = pending.zip(self.processes.get_mut(&number)) else {
            return Ok(());
        };
        let levels = HeapLevels {
            resident: pending.shares.proportional.anonymous,
            used: process.allocations.used_bytes(),
        };
        process.pacer.look(time, levels);
        process.pacer.note_account(time);
        let is_teardown = process.pacer.is_teardown(time);
        self.store_account(
            observer,
            PendingAccount { time, ..pending },
            |all, pages| PageAccount {
                is_teardown,
                ..all.divide(number, pages, is_teardown)
            },
        )
    }

    /// Stores what `divide` makes of the pages of `pending`.
    pub(super) fn store_account(
        &mut self,
        observer: &mut Observer<'_>,
        pending: PendingAccount,
        divide: impl FnOnce(&Self, ResidentPages) -> PageAccount,
    ) -> Result<()> {
        let account = divide(self, pending.pages);
        // Readers pair an account with the latest reading as of its time. The log may have passed
        // the time of `pending`, and with it a reading of an older size.
        let time = self.out.cut(observer, pending.time)?;
        let Some(process) = self.processes.get_mut(&pending.number) else {
            return Ok(());
        };
        let task = TaskId::main(process.pid);
        let size = pending.shares.proportional;
        let free = account.parts.free() + account.parts[ResidentPart::Undivided];
        let levels = HeapLevels {
            resident: size.anonymous,
            used: process.allocations.used_bytes(),
        };
        process.pacer.note_gap(levels, free);
        // Only a process that shares nothing has a size that holds without new readings of others.
        if process.writer.parent() == 0
            && !process.allocations.forks.has_forked()
            && pending.shares.of_others == 0
        {
            // Its forks may have ended since the last sweep, and their shares are in this size.
            let mut ended = Vec::from_iter(self.resident.sizes.keys().copied());
            ended.retain(|&pid| self.programs.get(pid).is_none() && !procfs::is_running(pid));
            let sizes = ended.into_iter().map(|pid| (pid, ResidentSize::default()));
            for (pid, size) in sizes.chain([(task.pid, size)]) {
                self.take_size(observer, RecordStamp::new(TaskId::main(pid), time), size)?;
            }
        }
        self.out
            .store_account(observer, RecordStamp::new(task, time), &account)
    }

    /// Calls `work` with what the log knows of the memory of a process.
    pub(super) fn with_layout<T>(
        &self,
        number: u32,
        is_teardown: bool,
        work: impl FnOnce(&HeapLayout<'_>) -> T,
    ) -> T {
        let process = &self.processes[&number];
        let (allocations, inherited) = (&process.allocations, &process.inherited);
        let owned_by = |owner| {
            let owned = inherited
                .owners
                .iter()
                .filter(move |(_, one)| **one == owner);
            owned.map(|(range, _)| range.clone())
        };
        let regions = allocations.regions().map(|(range, _)| range);
        work(&HeapLayout {
            allocators_memory: owned_by(MemoryOwner::Allocator).collect(),
            allocator: inherited.allocator,
            programs_memory: owned_by(MemoryOwner::Program).chain(regions).collect(),
            had_blocks: &|address| allocations.had_blocks_near(address),
            arena_peak: allocations.arena_peak(),
            is_teardown,
        })
    }

    fn divide(&self, number: u32, pages: ResidentPages, is_teardown: bool) -> PageAccount {
        let process = &self.processes[&number];
        let allocations = &process.allocations;
        let has_every_block = self.interval == 0
            && !process.inherited.was_attached
            && self.ring.dropped.0.load(Relaxed) == 0
            && self.inherited_blocks(number).is_some();
        if !has_every_block {
            return self.with_layout(number, is_teardown, |layout| {
                pages.divide_roughly(layout, allocations.live_bytes())
            });
        }
        let origin = BlockOrigin {
            site: BlockOrigin::INHERITED,
            birth: 0,
        };
        let blocks = || {
            let inherited = self.inherited_blocks(number).into_iter().flatten();
            let kept = inherited.filter(|&(start, _)| !allocations.has_freed_inherited(start));
            let kept = kept.map(move |(start, size)| Block::new(start, size, size, origin));
            allocations.blocks().chain(kept)
        };
        let mut account =
            self.with_layout(number, is_teardown, |layout| pages.divide(layout, blocks));
        account.pins = numbered_pins(account.pins, allocations.sites());
        account
    }

    /// Ends the account of a process that has exited or called `exec`.
    pub(super) fn end_account(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
    ) -> Result<()> {
        let task = TaskId::main(stamp.task.pid);
        self.out.flush(observer)?;
        let packets = self.out.enter(observer, task, stamp.time)?;
        packets.add_account(&PageAccount::default());
        Ok(())
    }
}

/// Gives `pins` the numbers that their sites have in the recording. To bound the file, all but the
/// largest are added to the largest with the same stack and thread, whatever its size of block.
pub fn numbered_pins(mut pins: Vec<PinningBlocks>, sites: &[KnownSite]) -> Vec<PinningBlocks> {
    const MAX_APART: usize = 1000;
    pins.sort_unstable_by_key(|pin| (Reverse(pin.bytes), pin.site));
    let mut numbered: Vec<PinningBlocks> = Vec::new();
    let mut largest = Map::default();
    for (rank, pin) in pins.into_iter().enumerate() {
        let site = &sites[pin.site.index()];
        let index = *largest
            .entry((site.stack, site.key.tid))
            .or_insert(numbered.len());
        match numbered.get_mut(index).filter(|_| rank >= MAX_APART) {
            Some(sum) => (sum.blocks, sum.bytes) = (sum.blocks + pin.blocks, sum.bytes + pin.bytes),
            None => numbered.push(PinningBlocks {
                site: SiteId(site.number),
                ..pin
            }),
        }
    }
    numbered
}
