//! Scans a process that was hooked while it ran. Its log lacks the blocks that it had by then, and
//! those may hold newer ones. So glibc's heap is walked, and the blocks that are in no log join the
//! scan and the last account under their types or sizes.
//!
//! With any other allocator the older blocks stay unknown, and there is no scan.

use super::HeapCollector;
use super::resident::{PendingAccount, numbered_pins};
use super::ring_reader::RingEntry;
use super::scan::{ScanFailure, ScanKind, ending_thread, open_memory};
use crate::diagnostics::{Gap, ScanObstacle};
use crate::model::{PinningBlocks, SiteId};
use crate::record::linux::{procfs, pss};
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, TaskId};
use crate::record::snapshot::{
    self, ProcessReader, ProcessState, SettlingProcess, ThreadState, while_settled,
};
use crate::snapshot::{Allocators, FoundBlocks, Snapshot};
use crate::symbols::SymbolOptions;

/// What was read while the process stood still.
struct JoinedReading {
    /// Its blocks include those of the log.
    found: FoundBlocks,
    pointers: Snapshot,
    pages: Option<PendingAccount>,
    gap: Option<Gap>,
}

impl HeapCollector {
    /// Scans the process with this writer number, and stores the results. Its `ending` is answered
    /// and taken as soon as it may go on.
    pub(super) fn scan_with_older_blocks(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        kind: ScanKind,
        ending: &mut Option<&RingEntry>,
        time: u64,
    ) -> Result<(), ScanFailure> {
        let process = &self.processes[&number];
        let (pid, resize_states) = (process.pid, process.inherited.resize_states);
        let has_other_allocator = process.inherited.allocator.is_some();
        let memory = open_memory(pid)?;
        self.check_writer(number, &memory)?;
        let stamp = RecordStamp::new(memory.task, self.out.cut(observer, time)?);
        observer.read_maps(stamp, &mut String::new())?;
        let mappings = pss::mappings(memory.task);
        let images = snapshot::images_of(pid, &mappings, observer);
        let allocators =
            (!has_other_allocator).then(|| Allocators::find(&memory, &mappings, &images));
        let Some(allocators) = allocators.filter(Allocators::can_walk_all) else {
            if kind == ScanKind::Last {
                self.final_account(observer, number, time)?;
            }
            return Err(ScanObstacle::OlderBlocks.into());
        };
        images
            .iter()
            .for_each(|image| image.load_variables(&SymbolOptions::default()));
        let exiting = ending.map(|entry| ending_thread(&memory, entry).ok_or(ScanObstacle::Killed));
        let exiting = exiting.transpose()?;
        let settling = SettlingProcess {
            memory: &memory,
            allocators: &allocators,
            command: Some(self.out.root),
            is_settled: &|thread| {
                let state = resize_states.read(&memory, thread.control_block);
                state.is_moving.into_inner() == 0
            },
        };
        let (reading, pause) = while_settled(&settling, observer, |observer, threads, _| {
            let is_other = |thread: &&ThreadState| {
                exiting
                    .as_ref()
                    .is_none_or(|one| one.control_block != thread.control_block)
            };
            let threads = threads.iter().filter(is_other).chain(&exiting);
            let threads = Vec::from_iter(threads.cloned());
            let reading = self.read_joined(
                observer,
                number,
                kind,
                (&memory, &allocators),
                &threads,
                time,
            );
            self.answer(ending.take());
            Some(reading)
        })?;
        if kind == ScanKind::Last {
            self.longest_scan = self.longest_scan.max(Some(pause));
        }
        Ok(self.store_joined(observer, number, kind, reading?, time)?)
    }

    fn read_joined(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        kind: ScanKind,
        (memory, allocators): (&ProcessReader, &Allocators),
        threads: &[ThreadState],
        time: u64,
    ) -> Result<JoinedReading, ScanFailure> {
        self.check_no_calls_lost()?;
        self.read_ahead(observer, number, kind, time)?;
        let pages = match kind {
            ScanKind::Last => self.read_pages(observer, number),
            ScanKind::Interim => None,
        };
        let state = ProcessState::read(memory, threads, observer);
        let stopped = state.with(memory);
        let progress = self.scan_progress.clone().unwrap_or_default();
        let process = self
            .processes
            .get_mut(&number)
            .ok_or(ScanObstacle::Killed)?;
        let mut logged = Vec::new();
        process.add_blocks(kind, &mut self.ended_ancestors, &mut logged);
        logged.sort_unstable_by_key(|block| block.start);
        let sites = process.allocations.sites();
        // What a fork has beyond its own log is counted in its parent.
        let first_site = (process.writer.parent() == 0).then_some(sites.len() as u32);
        let mut found = FoundBlocks::walk(&stopped, allocators, &logged, first_site);
        drop(logged);
        found.thread_local_bytes = found
            .thread_local_bytes
            .max(process.inherited.thread_local_bytes);
        let owners = process.inherited.owners.clone();
        let mappings = process.allocations.regions().collect();
        let pointers = found.capture(&stopped, allocators, owners, mappings, &progress)?;
        let name = procfs::name_of(process.pid);
        let gap = found.heap.gap(&name, allocators.is_changing(&stopped));
        // If it was killed meanwhile, the pointers in the rest of its memory were missed.
        self.check_writer(number, memory)?;
        Ok(JoinedReading {
            found,
            pointers,
            pages,
            gap,
        })
    }

    fn store_joined(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        kind: ScanKind,
        JoinedReading {
            found,
            pointers,
            pages,
            gap,
        }: JoinedReading,
        time: u64,
    ) -> crate::diagnostics::Result<()> {
        let FoundBlocks {
            mut blocks,
            sites: older,
            heap,
            ..
        } = found;
        let stamp = RecordStamp::new(TaskId::main(self.processes[&number].pid), time);
        if kind == ScanKind::Interim {
            self.out
                .enter(observer, stamp.task, time)?
                .begin_interim(time);
        }
        let numbers = self.out.store_found(observer, stamp, &older)?;
        let logged = self.processes[&number].allocations.sites().to_vec();
        if let Some(mut pending) = pages {
            pending.time = time;
            // That has the account ended along with its process.
            self.processes
                .entry(number)
                .and_modify(|process| process.pacer.note_account(time));
            pending.pages.apply_walk(&heap);
            blocks.sort_by_key(|block| block.origin.is_inherited());
            self.store_account(observer, pending, |collector, pages| {
                let mut account = collector.with_layout(number, false, |layout| {
                    pages.divide(layout, || blocks.iter().copied())
                });
                // How much was live before the recording is unknown.
                account.arena_excess = 0;
                let is_logged = |pin: &PinningBlocks| pin.site.index() < logged.len();
                let (new, mut old): (Vec<_>, Vec<_>) =
                    account.pins.into_iter().partition(is_logged);
                for pin in &mut old {
                    pin.site = SiteId(numbers.sites[pin.site.index() - logged.len()]);
                }
                old.sort_unstable_by_key(|pin| pin.site);
                account.pins = [numbered_pins(new, &logged), old].concat();
                account
            })?;
        }
        drop(blocks);
        let stack_of = |site: u32| match (site as usize).checked_sub(logged.len()) {
            Some(index) => numbers.stacks[older.sites[index].name as usize],
            None => logged[site as usize].stack,
        };
        let number_of = |site: SiteId| match site.index().checked_sub(logged.len()) {
            Some(index) => numbers.sites[index],
            None => logged[site.index()].number,
        };
        let scan = pointers.analyse(stack_of, &self.scan_progress.clone().unwrap_or_default());
        match (kind, self.processes.get_mut(&number)) {
            (ScanKind::Interim, Some(process)) => process.snapshots.gap = gap,
            _ => gap.into_iter().for_each(|gap| observer.add_gap(gap)),
        }
        self.out
            .store_scan(observer, stamp, scan, number_of, |stack| stack)
    }
}
