//! Takes the snapshot of a process that is in a core file, and hands it on as a reader would.
//!
//! `memory` stands in for the process's address space, and `binaries` finds the files that it ran.

mod binaries;
mod memory;

use std::path::Path;

use binaries::CoreBinaries;
use memory::CoreMemory;

use super::memory::{Memory, Pages};
use super::process::{Activity, ProcessMapping, ScannedThread, StoppedProcess};
use super::{
    Allocators, FoundBlocks, HeapSnapshot, HolderStack, ResidentPages, ScanProgress,
    UnpreparedProcess,
};
use crate::diagnostics::{Error, ProcessName, Result};
use crate::input::formats::core::{CoreAnalysis, CoreFile, CoreThread};
use crate::input::{InstructionSet, UserState, WalkedStack};
use crate::model::{
    AddressSpace, AllocationSite, Attachment, AttachmentKind, Catalog, Event, EventKind, HeapScan,
    NO_CPU, PageAccount, RecordedSubject, ResidentPart, Sink, SnapshotFacts, Thread,
};
use crate::symbols::Locator;
use crate::unwind::walk_stack;

/// Takes the snapshot of the core at `path`, with the binaries that `locator` finds.
pub struct CoreSnapshots<'a> {
    pub locator: &'a Locator,
    pub path: Option<&'a Path>,
}

impl CoreAnalysis for CoreSnapshots<'_> {
    fn analyse(&self, core: &CoreFile, catalog: &mut Catalog, sink: &mut dyn Sink) -> Result<()> {
        let mut source = CoreMemory::new(core);
        let binaries = CoreBinaries::find(core, &mut source, catalog, self.locator, self.path);
        let (memory, mappings): (&dyn Memory, _) = (&source, source.mappings());
        let has_contents =
            |one: &ProcessMapping| !memory.runs(one.range.clone(), Pages::All).is_empty();
        if !mappings
            .iter()
            .any(|one| one.is_anonymous() && one.is_writable() && has_contents(one))
        {
            return Err(Error::input(
                "the core has none of the process's private memory; bit 0 of \
                 /proc/PID/coredump_filter includes that",
            ));
        }
        let threads = core.notes.threads.iter();
        let threads = Vec::from_iter(threads.map(|one| unwound(one, memory, &mappings, &binaries)));
        let process = StoppedProcess {
            memory,
            mappings: &mappings,
            images: &binaries.images,
            threads: &threads,
        };
        let progress = ScanProgress::default();
        let allocators = Allocators::find(memory, &mappings, process.images);
        let pages = ResidentPages::read(memory, &mappings, false, process.images);
        let found = FoundBlocks::walk(&process, &allocators, &[], Some(0));
        let read = UnpreparedProcess::read(&process, &allocators, found, Some(pages), &progress);
        let shared = mappings.iter().filter(|one| one.permissions.ends_with('s'));
        let shared = shared.flat_map(|one| memory.runs(one.range.clone(), Pages::Anonymous));
        let shared_bytes = shared.map(|run| run.end - run.start).sum();
        source.finish()?;
        let name = ProcessName {
            pid: core.notes.pid,
            name: core.notes.name.clone(),
        };
        let snapshot = read.analyse(&name, &allocators, &progress);
        describe(core, snapshot.account.as_ref(), shared_bytes, catalog);
        send(snapshot, &name, &binaries.space, catalog, sink)
    }
}

fn unwound(
    thread: &CoreThread,
    memory: &dyn Memory,
    mappings: &[ProcessMapping],
    binaries: &CoreBinaries,
) -> ScannedThread {
    /// Where perf's registers are in a `user_regs_struct`: from `ax` to `ip`, and `r8` to `r15`.
    const IN_PERF_ORDER: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
    const PERF_MASK: u64 = 0x00ff_01ff;
    let general = IN_PERF_ORDER.map(|index| thread.registers[index]);
    let [result, call, pc, sp, control_block] = [10, 15, 16, 19, 21].map(|it| thread.registers[it]);
    let is_in_call = call as i64 >= 0;
    let vectors = thread.vector_registers.iter().filter(|_| !is_in_call);
    let scanned = ScannedThread {
        activity: if is_in_call {
            Activity::InSystemCall
        } else {
            Activity::Running
        },
        // An interrupted call returns `EINTR`, or a request to restart it.
        is_asleep: is_in_call && matches!(result.wrapping_neg(), 4 | 512..=516),
        pc,
        sp,
        registers: general.iter().chain(vectors).copied().collect(),
        control_block,
        stack: WalkedStack::default(),
        is_stack_cut: false,
    };
    scanned.unwound(memory, mappings, |stack| {
        let state = UserState::from_perf(
            InstructionSet::X86_64,
            PERF_MASK,
            general.into_iter(),
            stack,
        )?;
        let mut walk = WalkedStack::default();
        walk_stack(
            &state,
            &binaries.space,
            |module| binaries.tables.get(&module),
            &mut walk,
        );
        Some(walk)
    })
}

/// Attaches what `trace snapshot` would have stored about the process.
fn describe(
    core: &CoreFile,
    account: Option<&PageAccount>,
    shared_bytes: u64,
    catalog: &mut Catalog,
) {
    let notes = &core.notes;
    let subject = RecordedSubject {
        snapshot: Some(SnapshotFacts {
            threads: notes.threads.len() as u64,
            pause_nanoseconds: None,
        }),
        ..RecordedSubject::default()
    };
    let parts = account.map(|account| account.parts).unwrap_or_default();
    let [live, mapped] = [ResidentPart::Live, ResidentPart::Mapped].map(|part| parts[part]);
    let reading = [parts.total(), 0, shared_bytes, 0, live, mapped].map(u64::to_le_bytes);
    let of_process = |kind, bytes| Attachment {
        pid: notes.pid,
        time: 0,
        kind,
        bytes,
    };
    catalog.host.arch = "x86_64".to_owned();
    catalog.host.attach(vec![
        Attachment::json(AttachmentKind::Subject, 0, &subject),
        of_process(
            AttachmentKind::CommandLine,
            notes.command.clone().into_bytes(),
        ),
        of_process(AttachmentKind::Resident, reading.concat()),
    ]);
}

/// Sends the blocks of `snapshot` to `sink`, and puts all else into `catalog`. That has no sites
/// yet, so they keep their numbers.
fn send(
    snapshot: HeapSnapshot,
    process: &ProcessName,
    space: &AddressSpace,
    catalog: &mut Catalog,
    sink: &mut dyn Sink,
) -> Result<()> {
    catalog.has_frees = true;
    let kind = catalog.declare_kind(EventKind::of_found_blocks());
    let (name, allocator) = (
        catalog.strings.intern(&process.name),
        catalog.strings.intern("malloc"),
    );
    let thread = catalog.thread(Thread {
        id: process.pid.into(),
        pid: Some(process.pid),
        name,
    });
    let names = snapshot.sites.names.iter();
    let stacks: Vec<_> = names
        .map(|name| catalog.named_stack(name))
        .collect::<Result<_>>()?;
    for found in &snapshot.sites.sites {
        let site = catalog.site(AllocationSite {
            stack: stacks[found.name as usize],
            thread,
            cpu: NO_CPU,
            allocator,
            requested: found.size,
            allocated: Some(found.size),
            ..AllocationSite::default()
        });
        sink.event(
            catalog,
            &Event::of_found_blocks(catalog, kind, site, found.count),
        )?;
    }
    if let Some(HeapScan { holders, blocks }) = snapshot.scan {
        let mut stack_of = |stack| match stack {
            HolderStack::Recorded(name) => Ok(stacks[name as usize]),
            HolderStack::Frame(address) => {
                let frame = catalog.frame(space.frame(address, true));
                catalog.stack(&[frame])
            }
        };
        let holders = holders
            .into_iter()
            .map(|holder| holder.map_stack(&mut stack_of));
        let holders = holders.collect::<Result<_>>()?;
        catalog.scan = Some(HeapScan { holders, blocks });
    }
    let pid = process.pid;
    catalog.accounts.extend(
        snapshot
            .account
            .map(|account| PageAccount { pid, ..account }),
    );
    snapshot.gaps.into_iter().for_each(|gap| catalog.warn(gap));
    Ok(())
}
