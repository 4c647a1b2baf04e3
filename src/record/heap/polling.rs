//! Records a heap where perf events are not available. Forks, exits, mappings and sizes are then
//! found by polling `/proc`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::new_writer::{NewWriter, WriterProbe};
use super::process::RecordedProcess;
use super::{CloseReason, HeapCollector};
use crate::diagnostics::Result;
use crate::model::SECOND;
use crate::record::Notify;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::rss::RssTracker;
use crate::record::linux::target::Target;
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, SamplerRecord, TaskId};

/// How long to sleep between reads of the ring.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The nanoseconds between scans of the process tree.
const SCAN_INTERVAL: u64 = SECOND / 100;

/// Reads the ring and scans the process tree until the recording should end.
pub fn record_by_polling(
    target: &mut Target,
    heap: &mut HeapCollector,
    observer: &mut Observer<'_>,
    notify: Notify<'_>,
) -> Result<()> {
    observer.read_changes_from_proc();
    heap.attach(observer, notify)?;
    let mut sizes = RssTracker::default();
    let mut next_scan = 0;
    // The processes that the last scan found. It includes those that ended during the scan, since
    // they may have left a child that the scan missed.
    let mut scanned = BTreeSet::new();
    loop {
        let sleep = target.time_left(
            POLL_INTERVAL,
            heap.programs.pids().chain(scanned.iter().copied()),
            notify,
        );
        std::thread::sleep(sleep.unwrap_or_default());
        let is_scan_due = now() >= next_scan || sleep.is_none() || target.have_roots_ended();
        // List the processes that have ended before reading the ring, so that all their entries are
        // in it.
        let ended: Vec<_> = heap
            .programs
            .pids()
            .filter(|&pid| is_scan_due && !procfs::is_running(pid))
            .collect();
        let replaced = if is_scan_due {
            heap.lost_to_exec()
        } else {
            Vec::new()
        };
        heap.begin_round();
        heap.end_round(observer, now())?;
        if is_scan_due {
            next_scan = now() + SCAN_INTERVAL;
            for pid in replaced {
                let stamp = RecordStamp::new(TaskId::main(pid), now());
                heap.close(observer, stamp, CloseReason::Exec)?;
            }
            for pid in ended {
                let stamp = RecordStamp::new(TaskId::main(pid), now());
                heap.close(observer, stamp, CloseReason::Exit)?;
                observer.take(stamp, &SamplerRecord::End { parent: stamp.task })?;
            }
            scanned = procfs::with_descendants([target.roots.clone(), target.orphans()].concat());
            // The recorder may be a descendant of the process that it has attached to.
            scanned.remove(&std::process::id());
            for &pid in &scanned {
                if !heap.writer_numbers.contains_key(&pid) && procfs::is_running(pid) {
                    heap.programs.look_up(pid, now());
                }
            }
            let changes = sizes.sweep(scanned.iter().copied());
            let read_at = now();
            for (pid, size) in changes {
                let stamp = RecordStamp::new(TaskId::main(pid), read_at);
                heap.take(observer, stamp, &SamplerRecord::Resident(size))?;
            }
        }
        observer.end_round()?;
        if sleep.is_none() {
            return Ok(());
        }
    }
}

impl HeapCollector {
    /// Finds the process of a new writer, and synthesises the records that the kernel would have
    /// given for its fork or `exec`.
    pub(super) fn register_by_polling(
        &mut self,
        observer: &mut Observer<'_>,
        new_writer: &NewWriter,
        is_exec: bool,
        time: u64,
    ) -> Result<u32> {
        // The kernel's lists of children can miss a process while its parent or a sibling ends, so
        // a second look is needed unless the id shows that it has ended.
        let look = || self.find_running(new_writer, is_exec);
        let by_id = || self.ended_by_id(new_writer, is_exec);
        let pid = look()
            .or_else(by_id)
            .or_else(look)
            .unwrap_or_else(|| synthetic_pid(new_writer));

        let stamp = RecordStamp::new(TaskId::main(pid), self.out.cut(observer, time)?);
        if self.writer_numbers.contains_key(&pid) {
            self.close(
                observer,
                stamp,
                if is_exec {
                    CloseReason::Exec
                } else {
                    CloseReason::Exit
                },
            )?;
        }
        self.note_polled_start(observer, stamp, (!is_exec).then_some(new_writer.parent.pid))?;
        Ok(pid)
    }

    /// Synthesises the records of a process that `parent` has forked, or else of a new program.
    pub(super) fn note_polled_start(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
        parent: Option<u32>,
    ) -> Result<()> {
        let pid = stamp.task.pid;
        match parent.map(TaskId::main) {
            Some(parent) => observer.take(stamp, &SamplerRecord::Start { parent })?,
            None => {
                observer.forget_process(pid)?;
                observer.read_maps(stamp, &mut String::new())?;
            }
        }
        self.programs.look_up(pid, stamp.time);
        self.programs.set_is_fork(pid, parent.is_some());
        if let Some(words) = procfs::command_line(pid) {
            observer.take(stamp, &SamplerRecord::Command(&words))?;
        }
        Ok(())
    }

    /// The processes with an injected library that have started another program, which brings no
    /// library to say so.
    fn lost_to_exec(&self) -> Vec<u32> {
        let has_lost_library = |process: &&RecordedProcess| {
            let RecordedProcess {
                pid,
                writer,
                inherited,
                ..
            } = process;
            inherited.was_attached
                && WriterProbe::in_process(*pid, inherited.writer_address, *writer)
                    == WriterProbe::Nothing
                && procfs::resident(*pid).is_some_and(|size| size.total() > 0)
        };
        let processes = self.processes.values().map(|process| &**process);
        processes
            .filter(has_lost_library)
            .map(|process| process.pid)
            .collect()
    }

    /// Searches the live processes for the one that `new_writer` is. A process whose memory holds
    /// the writer's id is certain. If there is none, the best guess is returned, if there is one.
    fn find_running(&self, new_writer: &NewWriter, is_exec: bool) -> Option<u32> {
        // The process that has a thread with the writer's id, as our namespace numbers them. Only a
        // descendant of ours, or of a process that we have hooked, can have written.
        let ancestors =
            Vec::from_iter(self.hooked_pids.iter().copied().chain([std::process::id()]));
        let by_id = procfs::process_of(new_writer.tid)
            .filter(|&pid| ancestors.iter().any(|&one| procfs::descends_from(pid, one)));
        // That process is tried first. It usually saves listing the others, and it keeps a writer
        // from being matched with its `vfork` child, which shares its memory.
        let roots = || {
            procfs::own_children()
                .into_iter()
                .chain(self.hooked_pids.clone())
        };
        let family = std::iter::once_with(|| procfs::with_descendants(roots().collect())).flatten();
        let candidates = by_id
            .into_iter()
            .chain(family.filter(|&pid| Some(pid) != by_id));
        // The candidates that could take a new writer: those whose memory may not be read, and
        // those whose memory does not show this one.
        let (mut forbidden, mut changed) = (Vec::new(), Vec::new());
        for pid in candidates {
            match new_writer.probe(pid) {
                WriterProbe::ThisWriter => return Some(pid),
                _ if !self.can_take_writer(pid, is_exec) => {}
                WriterProbe::Forbidden => forbidden.push(pid),
                WriterProbe::SomethingElse | WriterProbe::Nothing => changed.push(pid),
            }
        }
        // No memory shows the writer. Either its process may not be read (`forbidden`), or that has
        // since started another program (`changed`). So guess from ids, best evidence first:
        //
        // 1. A process of either group that has a thread with the writer's id, and is related to
        //    the writer. Other pid namespaces use the same ids, so an id alone is weak evidence. A
        //    process is related if it descends from the writer's parent, or was found by an id that
        //    is likely to be from our own namespace.
        // 2. An unreadable process that has such a thread, related or not. A `changed` one is not
        //    accepted on the id alone.
        // 3. The last related unreadable process, if the writer carries its parent's id. That
        //    happens after a raw `clone`, and no thread of the child then has the id.
        let is_related = |pid: u32| {
            (Some(pid) == by_id && new_writer.may_share_our_ids())
                || procfs::descends_from(pid, new_writer.parent.pid)
        };
        let with_thread = |pids: &[u32]| {
            Vec::from_iter(
                pids.iter()
                    .copied()
                    .filter(|&pid| new_writer.has_thread_in(pid)),
            )
        };
        let (forbidden_with_thread, changed_with_thread) =
            (with_thread(&forbidden), with_thread(&changed));
        let related = forbidden_with_thread
            .iter()
            .chain(&changed_with_thread)
            .find(|&&pid| is_related(pid));
        let raw_clone = || {
            forbidden
                .iter()
                .rfind(|&&pid| new_writer.has_id_of_parent() && is_related(pid))
        };
        related
            .or(forbidden_with_thread.first())
            .or_else(raw_clone)
            .copied()
    }

    /// Whether a process has no writer, or may have just left its writer behind with its old
    /// program.
    fn can_take_writer(&self, pid: u32, is_exec: bool) -> bool {
        self.writer_numbers
            .get(&pid)
            .and_then(|number| self.processes.get(number))
            .is_none_or(|old| {
                is_exec
                    && WriterProbe::in_process(pid, old.inherited.writer_address, old.writer)
                        != WriterProbe::ThisWriter
            })
    }

    /// The writer's thread id as a pid, if that id means the same to us and its process has ended.
    fn ended_by_id(&self, new_writer: &NewWriter, is_exec: bool) -> Option<u32> {
        let is_our_id = new_writer.may_share_our_ids() && !new_writer.has_id_of_parent();
        Some(new_writer.tid).filter(|&tid| {
            is_our_id && self.can_take_writer(tid, is_exec) && !procfs::is_running(tid)
        })
    }
}

/// A number above any pid that the kernel gives out, for a process that ended before it was found.
/// A guess could be the pid of another process.
fn synthetic_pid(new_writer: &NewWriter) -> u32 {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    PID_MAX_LIMIT + new_writer.writer.number() % (i32::MAX as u32 - PID_MAX_LIMIT)
}
