//! Takes snapshots of processes that then run on: at the sizes of `--snapshot-at`, and on a signal.
//!
//! A process that is killed cannot be scanned as it ends, so this is the only way to learn what
//! held its memory. The scan is that of [`scan`](super::scan), but the log goes on. From then on,
//! the free of a block that the snapshot has is marked as such, so a reader knows which of the
//! blocks at the end are newer.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::process::RecordedProcess;
use super::scan::{ScanFailure, ScanKind, open_memory};
use super::{CloseReason, HeapCollector};
use crate::diagnostics::{Gap, RecordNotice, Result, ScanObstacle};
use crate::record::linux::{procfs, system_call};
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, TaskId};
use crate::record::snapshot::{self, ThreadState};
use crate::snapshot::Snapshot;

/// What the collector shares with the thread that talks to the user.
#[derive(Debug, Default)]
pub struct SnapshotRequests {
    /// The resident sizes at which a process is scanned, in ascending order.
    sizes: Vec<u64>,
    /// Whether all processes are to be scanned now.
    is_asked: AtomicBool,
    notices: Mutex<Vec<RecordNotice>>,
}

impl SnapshotRequests {
    pub fn at_sizes(mut sizes: Vec<u64>) -> Self {
        sizes.sort_unstable();
        Self {
            sizes,
            ..Self::default()
        }
    }

    /// Asks for a snapshot of every process.
    pub fn ask(&self) {
        self.is_asked.store(true, Relaxed);
    }

    /// What has come of the requests since the last call.
    pub fn take_notices(&self) -> Vec<RecordNotice> {
        std::mem::take(&mut self.notices.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn tell(&self, notice: RecordNotice) {
        let mut notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
        notices.push(notice);
    }
}

/// The state of one process's snapshots.
#[derive(Default)]
pub struct ProcessSnapshots {
    /// How many of the requested sizes it has reached.
    sizes_reached: usize,
    is_stored: bool,
    /// What the walk of the latest one missed. That matters only if no scan supersedes it.
    pub gap: Option<Gap>,
}

impl HeapCollector {
    /// Scans the processes that have reached a size, or all if that has been asked for. The log has
    /// been read up to `time`.
    pub(super) fn take_due_snapshots(
        &mut self,
        observer: &mut Observer<'_>,
        time: u64,
    ) -> Result<()> {
        let Some(requests) = self.snapshot_requests.clone() else {
            return Ok(());
        };
        let is_asked = requests.is_asked.swap(false, Relaxed);
        if !is_asked && requests.sizes.is_empty() {
            return Ok(());
        }
        let mut due = Vec::new();
        for (&number, process) in &mut self.processes {
            let bytes = self.resident.bytes_of(process.pid);
            let reached = requests.sizes.partition_point(|&size| size <= bytes);
            let known = &mut process.snapshots.sizes_reached;
            if (is_asked || reached > *known) && !process.is_log_ended {
                *known = reached.max(*known);
                due.push((bytes, number));
            }
        }
        if is_asked && due.is_empty() {
            requests.tell(RecordNotice::NothingToSnapshot);
        }
        // The largest is the one that the OOM killer would pick, so it has the least time left.
        due.sort_unstable();
        for (bytes, number) in due.into_iter().rev() {
            let (process, started) = (procfs::name_of(self.processes[&number].pid), Instant::now());
            self.ring.set_long_pause(true);
            let outcome = self.take_snapshot(observer, number, time);
            self.ring.set_long_pause(false);
            self.scan_progress
                .iter()
                .for_each(|progress| progress.end());
            requests.tell(match outcome {
                Ok(()) => RecordNotice::SnapshotTaken {
                    process,
                    bytes,
                    time: started.elapsed(),
                },
                Err(ScanFailure::Obstacle(obstacle)) => {
                    let why = match obstacle {
                        ScanObstacle::Killed => "it ended or called `exec` first".to_owned(),
                        obstacle => obstacle.to_string(),
                    };
                    RecordNotice::SnapshotFailed { process, why }
                }
                Err(ScanFailure::Other(error)) => return Err(error),
            });
            self.end_full_segment(observer)?;
        }
        Ok(())
    }

    fn take_snapshot(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        time: u64,
    ) -> Result<(), ScanFailure> {
        let process = &self.processes[&number];
        let task = TaskId::main(process.pid);
        if process.inherited.was_attached {
            self.scan_with_older_blocks(observer, number, ScanKind::Interim, &mut None, time)?;
        } else {
            let snapshot = self.capture_running(observer, number, time)?;
            self.store(observer, number, ScanKind::Interim, snapshot, time)?;
        }
        self.out.enter(observer, task, time)?.end_interim(false);
        if let Some(process) = self.processes.get_mut(&number) {
            process.allocations.note_snapshot();
            process.snapshots.is_stored = true;
        }
        Ok(self.out.flush(observer)?)
    }

    /// Stops a process at a moment when no `realloc` is moving a block, and reads it. The pointers
    /// in such a block would be missed, and a growing program may spend much of its time there.
    fn capture_running(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        time: u64,
    ) -> Result<Snapshot, ScanFailure> {
        const MAX_ATTEMPTS: u32 = 100;
        const BREAK: Duration = Duration::from_millis(10);
        let process = &self.processes[&number];
        let (pid, resize_states) = (process.pid, process.inherited.resize_states);
        let (mut memory, states) = (open_memory(pid)?, open_memory(pid)?);
        let is_settled = |thread: &ThreadState| {
            let state = resize_states.read(&states, thread.control_block);
            state.is_moving.into_inner() == 0
        };
        for _ in 0..MAX_ATTEMPTS {
            self.check_writer(number, &memory)?;
            if !system_call::await_transfers(pid) {
                return Err(ScanObstacle::InTransfer.into());
            }
            let captured =
                snapshot::while_stopped(pid, self.out.root, false, is_settled, |threads| {
                    threads.iter().all(is_settled).then(|| {
                        self.check_writer(number, &memory)?;
                        self.capture(
                            observer,
                            number,
                            ScanKind::Interim,
                            &mut memory,
                            &threads,
                            time,
                        )
                    })
                })?;
            match captured {
                Some(outcome) => return outcome,
                None => std::thread::sleep(BREAK),
            }
        }
        Err(ScanObstacle::NotStopped.into())
    }

    /// Settles what becomes of the snapshot of a process whose log is over.
    pub(super) fn close_snapshots(
        &mut self,
        observer: &mut Observer<'_>,
        process: &mut RecordedProcess,
        stamp: RecordStamp,
        reason: CloseReason,
    ) -> Result<()> {
        if !process.snapshots.is_stored || process.unscanned.is_none() {
            return Ok(());
        }
        if reason == CloseReason::Exec {
            let task = TaskId::main(process.pid);
            self.out.enter(observer, task, stamp.time)?.forget_interim();
            return Ok(());
        }
        // A reader says of every snapshot that it is not of the end, which is all there is to say.
        process
            .unscanned
            .take_if(|cause| *cause == ScanObstacle::Killed);
        let gap = process.snapshots.gap.take();
        gap.into_iter().for_each(|gap| observer.add_gap(gap));
        Ok(())
    }
}
