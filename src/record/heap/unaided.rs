//! Records a heap where there are no perf events to tell of processes and their mappings.

use std::collections::BTreeSet;
use std::time::Duration;

use super::newcomer::{Holds, Newcomer};
use super::{Closing, Collector};
use crate::diagnostics::Result;
use crate::model::SECOND;
use crate::record::Tell;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::sizes::Sizes;
use crate::record::linux::target::Target;
use crate::record::observer::Observer;
use crate::record::records::{Record, Stamp, Task};

const NAP: Duration = Duration::from_millis(1);
const SURVEY_INTERVAL: u64 = SECOND / 100;

pub fn run_unaided(
    target: &mut Target,
    heap: &mut Collector,
    observer: &mut Observer<'_>,
    tell: Tell<'_>,
) -> Result<()> {
    observer.read_changes_from_proc();
    let mut sizes = Sizes::default();
    let mut next_survey = 0;
    // This includes those that ended during the survey, since they may have left a child that it missed.
    let mut surveyed = BTreeSet::new();
    loop {
        let nap = target.time_left(
            NAP,
            heap.programs.pids().chain(surveyed.iter().copied()),
            tell,
        );
        std::thread::sleep(nap.unwrap_or_default());
        let is_survey_due = now() >= next_survey || nap.is_none() || target.have_roots_ended();
        // Whatever has ended by now has written all that it ever will.
        let ended: Vec<_> = heap
            .programs
            .pids()
            .filter(|&pid| is_survey_due && !procfs::is_running(pid))
            .collect();
        heap.begin_round();
        heap.end_round(observer, now())?;
        if is_survey_due {
            next_survey = now() + SURVEY_INTERVAL;
            for pid in ended {
                let stamp = Stamp::new(Task::main(pid), now());
                heap.close(observer, stamp, Closing::Exit)?;
                observer.take(stamp, &Record::End { parent: stamp.task })?;
                sizes
                    .if_changed(pid)
                    .map_or(Ok(()), |size| observer.take(stamp, &Record::Resident(size)))?;
            }
            surveyed = procfs::with_descendants([target.roots.clone(), target.orphans()].concat());
            for &pid in &surveyed {
                if !heap.numbers.contains_key(&pid) && procfs::is_running(pid) {
                    heap.programs.look_up(pid, now());
                }
                if let Some(size) = sizes.if_changed(pid) {
                    heap.take(
                        observer,
                        Stamp::new(Task::main(pid), now()),
                        &Record::Resident(size),
                    )?;
                }
            }
        }
        observer.end_round()?;
        if nap.is_none() {
            return Ok(());
        }
    }
}

impl Collector {
    /// Finds the process of a new writer, and makes up the records that the kernel would have given of it.
    pub(super) fn admit_unaided(
        &mut self,
        observer: &mut Observer<'_>,
        newcomer: &Newcomer,
        is_exec: bool,
        time: u64,
    ) -> Result<u32> {
        // The kernel's lists of children can miss a process while its parent or a sibling ends, so a second look is
        // needed unless the id shows that it has ended.
        let look = || self.find_running(newcomer, is_exec);
        let by_id = || self.ended_by_id(newcomer, is_exec);
        let pid = look()
            .or_else(by_id)
            .or_else(look)
            .unwrap_or_else(|| made_up_pid(newcomer));

        let stamp = Stamp::new(Task::main(pid), time);
        self.out.flush(observer)?;
        if self.numbers.contains_key(&pid) {
            self.close(
                observer,
                stamp,
                if is_exec {
                    Closing::Exec
                } else {
                    Closing::Exit
                },
            )?;
        }
        if is_exec {
            observer.forget_process(pid)?;
            observer.take_maps(stamp, &mut String::new())?;
        } else {
            observer.take(
                stamp,
                &Record::Start {
                    parent: Task::main(newcomer.parent.pid),
                },
            )?;
        }
        self.programs.look_up(pid, time);
        self.programs.set_is_fork(pid, !is_exec);
        if let Some(words) = procfs::command_line(pid) {
            observer.take(stamp, &Record::Command(&words))?;
        }
        Ok(pid)
    }

    fn find_running(&self, newcomer: &Newcomer, is_exec: bool) -> Option<u32> {
        // Only a descendant of ours can have written.
        let by_id = procfs::process_of(newcomer.tid)
            .filter(|&pid| procfs::descends_from(pid, std::process::id()));
        // The id comes first. It mostly saves listing the others, and a child of `vfork` shares its parent's writer.
        let family =
            std::iter::once_with(|| procfs::with_descendants(procfs::own_children())).flatten();
        let candidates = by_id
            .into_iter()
            .chain(family.filter(|&pid| Some(pid) != by_id));
        let (mut forbidden, mut changed) = (Vec::new(), Vec::new());
        for pid in candidates {
            match newcomer.look_in(pid, &self.ring) {
                Holds::ThisWriter => return Some(pid),
                _ if !self.is_free(pid, is_exec) => {}
                Holds::Forbidden => forbidden.push(pid),
                Holds::SomethingElse | Holds::Nothing => changed.push(pid),
            }
        }
        // No memory shows the writer, so it may not be read or has started another program. Other pid namespaces use the
        // same ids, which is why a process that is related to the writer's parent comes first.
        let is_related = |pid: u32| {
            (Some(pid) == by_id && newcomer.may_share_our_ids())
                || procfs::descends_from(pid, newcomer.parent.pid)
        };
        let with_thread = |pids: &[u32]| {
            Vec::from_iter(
                pids.iter()
                    .copied()
                    .filter(|&pid| newcomer.has_thread_in(pid)),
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
                .rfind(|&&pid| newcomer.has_id_of_parent() && is_related(pid))
        };
        related
            .or(forbidden_with_thread.first())
            .or_else(raw_clone)
            .copied()
    }

    /// Whether a process has no writer, or may have just left its writer behind with its old program.
    fn is_free(&self, pid: u32, is_exec: bool) -> bool {
        self.numbers
            .get(&pid)
            .and_then(|number| self.processes.get(number))
            .is_none_or(|old| {
                is_exec
                    && Holds::in_process(pid, &self.ring, old.heritage.library, old.writer)
                        != Holds::ThisWriter
            })
    }

    /// The writer's thread id, if that means the same to us and its process has ended.
    fn ended_by_id(&self, newcomer: &Newcomer, is_exec: bool) -> Option<u32> {
        let is_our_id = newcomer.may_share_our_ids() && !newcomer.has_id_of_parent();
        Some(newcomer.tid)
            .filter(|&tid| is_our_id && self.is_free(tid, is_exec) && !procfs::is_running(tid))
    }
}

/// A number above any pid that the kernel gives out, for a process that ended before it was found. A guess could be the
/// pid of another process.
fn made_up_pid(newcomer: &Newcomer) -> u32 {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    PID_MAX_LIMIT + newcomer.writer.number() % (i32::MAX as u32 - PID_MAX_LIMIT)
}
