//! `trace snapshot`: reads a process that was never prepared, and writes what it found as a
//! perf.data that has the packets of a heap and nothing else.

use std::fs::File;
use std::time::Duration;

use super::memory::ProcessReader;
use super::settled::{SettlingProcess, while_settled};
use super::stopped::{ProcessState, images_of};
use super::threads::live_thread;
use crate::diagnostics::{Error, ProcessName, Result, ScanObstacle};
use crate::input::formats::perf::heap_calls::SNAPSHOT_EVENT;
use crate::model::{ResidentPart, SiteId, SnapshotFacts};
use crate::record::Notify;
use crate::record::heap::{PacketOutput, heap_event};
use crate::record::linux::clock::now;
use crate::record::linux::target::TargetSpec;
use crate::record::linux::{inherited, procfs, pss};
use crate::record::observer::Observer;
use crate::record::records::{
    EventSpec, HeapResidency, RecordStamp, ResidentSize, SamplerRecord, TaskId,
};
use crate::record::writer::RecordingOutput;
use crate::snapshot::{
    Allocators, FoundBlocks, HeapSnapshot, Memory, ResidentPages, ScanProgress, ScannedThread,
    UnpreparedProcess,
};
use crate::symbols::SymbolOptions;

/// What was read while the process stood still.
struct StoppedReading {
    process: UnpreparedProcess,
    size: ResidentSize,
    threads: u64,
}

/// Writes a snapshot of the process `pid` to `out`.
pub fn take(
    pid: u32,
    out: &File,
    fills_cache: bool,
    progress: &ScanProgress,
    notify: Notify<'_>,
) -> Result<()> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Error::usage("a snapshot can be taken on x86-64 only"));
    }
    let name = procfs::name_of(pid);
    let task = live_thread(pid).ok_or_else(|| ended(&name))?;
    let memory = ProcessReader::open(task).map_err(|error| unreadable(&name, error))?;
    inherited::raise_open_file_limit();
    let event = EventSpec {
        name: SNAPSHOT_EVENT.to_owned(),
        ..heap_event()
    };
    let mut observer = Observer::new(RecordingOutput::File(out), vec![event], false, None)?;
    let before = RecordStamp::new(TaskId::main(pid), 0);
    let thread = SamplerRecord::Name {
        name: &name.name,
        is_exec: false,
    };
    observer.take(before, &thread)?;
    let command = procfs::command_line(pid).unwrap_or_default();
    observer.take(before, &SamplerRecord::Command(&command))?;

    let (reading, allocators, pause) = read(&name, &memory, &mut observer, progress)?;
    let snapshot = reading.process.analyse(&name, &allocators, progress);
    progress.end();
    let stamp = RecordStamp::new(TaskId::main(pid), now());
    let mut subject = TargetSpec::Processes(vec![pid]).describe();
    subject.snapshot = Some(SnapshotFacts {
        threads: reading.threads,
        pause_nanoseconds: Some(pause.as_nanos() as u64),
    });
    observer.describe(&subject, stamp.time);
    store(&mut observer, stamp, snapshot, reading.size)?;
    observer.finish(None, fills_cache, notify)
}

/// Prepares all that it can while the process runs, and then stops it to read the rest.
fn read(
    name: &ProcessName,
    memory: &ProcessReader,
    observer: &mut Observer<'_>,
    progress: &ScanProgress,
) -> Result<(StoppedReading, Allocators, Duration)> {
    let before = RecordStamp::new(memory.task, 0);
    let mut known_maps = String::new();
    observer.read_maps(before, &mut known_maps)?;
    let mappings = pss::mappings(memory.task);
    let images = images_of(name.pid, &mappings, observer);
    images
        .iter()
        .for_each(|image| image.load_variables(&SymbolOptions::default()));
    let allocators = Allocators::find(memory, &mappings, &images);
    // Without any forks, the only page that looks shared is the kernel's one page of zeros.
    let skips_shared =
        pss::Shares::read(memory.task, &mappings).is_some_and(|it| it.of_others == 0);
    let settling = SettlingProcess {
        memory,
        allocators: &allocators,
        command: None,
        is_settled: &|_| true,
    };
    let mut last_fault = None;
    let outcome = while_settled(&settling, observer, |observer, threads, is_last| {
        if let Err(error) = observer.read_maps(before, &mut known_maps) {
            return Some(Err(error));
        }
        let size = procfs::resident_size(memory.task).unwrap_or_default();
        let state = ProcessState::read(memory, threads, observer);
        let process = state.with(memory);
        let pages = memory
            .has_pagemap()
            .then(|| ResidentPages::read(memory, &state.mappings, skips_shared, &state.images));
        let found = FoundBlocks::walk(&process, &allocators, &[], Some(0));
        // A fault may be the work of a thread that was not seen to be in the allocator. One that is
        // still there after the process has run again is not.
        let fault = found.heap.fault;
        if fault.is_some() && !is_last && std::mem::replace(&mut last_fault, fault) != fault {
            return None;
        }
        let process = UnpreparedProcess::read(&process, &allocators, found, pages, progress);
        // The memory that was opened reads as empty once its process has ended or called `exec`.
        let is_there = |thread: &ScannedThread| memory.read(thread.sp, &mut [0]) != Some(0);
        Some(match state.threads.first().is_some_and(is_there) {
            true => Ok(StoppedReading {
                process,
                size,
                threads: threads.len() as u64,
            }),
            false => Err(ended(name)),
        })
    });
    let (reading, pause) = outcome.map_err(|why| not_stopped(name, memory.task, why))?;
    Ok((reading?, allocators, pause))
}

fn store(
    observer: &mut Observer<'_>,
    stamp: RecordStamp,
    snapshot: HeapSnapshot,
    size: ResidentSize,
) -> Result<()> {
    let sites = snapshot.sites.sites.iter();
    let residency = HeapResidency {
        blocks: sites.map(|site| site.size * site.count).sum(),
        mappings: snapshot
            .account
            .as_ref()
            .map_or(0, |it| it.parts[ResidentPart::Mapped]),
    };
    observer.take(stamp, &SamplerRecord::ResidentHeap(size, residency))?;
    // These are the first stacks and sites in the file, so they keep their numbers.
    let mut output = PacketOutput::of_snapshot(stamp.task.pid);
    output.store_found(observer, stamp, &snapshot.sites)?;
    if let Some(account) = &snapshot.account {
        output.store_account(observer, stamp, account)?;
    }
    if let Some(scan) = snapshot.scan {
        output.store_scan(observer, stamp, scan, |site: SiteId| site.0, |name| name)?;
    }
    snapshot
        .gaps
        .into_iter()
        .for_each(|gap| observer.add_gap(gap));
    output.flush(observer)
}

fn ended(ProcessName { pid, name }: &ProcessName) -> Error {
    Error::input(format!(
        "{name} ({pid}) ended or started another program before its snapshot was complete"
    ))
}

/// What would give the right to trace a process.
fn advice_on_rights() -> &'static str {
    match procfs::kernel_sysctl("yama/ptrace_scope").as_deref() {
        Some("3") => "kernel.yama.ptrace_scope is 3, which forbids that until the next boot",
        _ if nix::unistd::geteuid().is_root() => "in a container, root needs CAP_SYS_PTRACE too",
        Some("1" | "2") => "kernel.yama.ptrace_scope leaves that to root, so run this with sudo",
        _ => "if it is another user's or is not dumpable, run this with sudo",
    }
}

fn unreadable(process: &ProcessName, error: std::io::Error) -> Error {
    let ProcessName { pid, name } = process;
    match error.kind() {
        _ if !procfs::is_running(*pid) => ended(process),
        std::io::ErrorKind::PermissionDenied => Error::input(format!(
            "there is no permission to read the memory of {name} ({pid}); {}",
            advice_on_rights()
        )),
        _ if procfs::resident(*pid).is_none() => Error::input(format!(
            "{name} ({pid}) is a thread of the kernel, and has no heap"
        )),
        _ => Error::system(format_args!("read the memory of {name} ({pid})"), error),
    }
}

fn not_stopped(process: &ProcessName, task: TaskId, why: ScanObstacle) -> Error {
    let ProcessName { pid, name } = process;
    let status = procfs::read(task, "status").unwrap_or_default();
    let tracer = procfs::field(&status, "TracerPid").and_then(|id| id.parse().ok());
    let cause = match tracer.filter(|&id| id != 0).map(procfs::name_of) {
        _ if !procfs::is_running(*pid) => return ended(process),
        _ if why == ScanObstacle::InTransfer => why.to_string(),
        Some(tracer) => format!("{} ({}) is tracing it", tracer.name, tracer.pid),
        None => format!("ptrace is not allowed; {}", advice_on_rights()),
    };
    Error::input(format!("{name} ({pid}) could not be stopped, as {cause}"))
}
