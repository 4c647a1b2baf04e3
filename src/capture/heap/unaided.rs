//! Records a heap where there are no perf events to tell of processes and their mappings.

use std::time::Duration;

use super::process::Heritage;
use super::protocol::kind;
use super::ring_reader::Entry;
use super::{Closing, Collector};
use crate::capture::clock::now;
use crate::capture::observer::Observer;
use crate::capture::records::{Record, Stamp, Task};
use crate::capture::sizes::Sizes;
use crate::capture::target::Target;
use crate::capture::{Tell, procfs};
use crate::model::{Result, SECOND};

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
    loop {
        let nap = target.time_left(NAP, heap.programs.pids(), tell);
        std::thread::sleep(nap.unwrap_or_default());
        let is_survey_due = now() >= next_survey || nap.is_none() || target.have_roots_ended();
        // Whatever has ended by now has written all that it ever will.
        let ended: Vec<_> = heap.programs.pids().filter(|&pid| is_survey_due && !procfs::is_running(pid)).collect();
        heap.begin_round();
        heap.end_round(observer, now())?;
        if is_survey_due {
            next_survey = now() + SURVEY_INTERVAL;
            for pid in ended {
                let stamp = Stamp::new(Task::main(pid), now());
                heap.close(observer, stamp, Closing::Exit)?;
                observer.take(stamp, &Record::End { parent: stamp.task })?;
                sizes.if_changed(pid).map_or(Ok(()), |size| observer.take(stamp, &Record::Resident(size)))?;
            }
            for pid in procfs::with_descendants([target.roots.clone(), target.orphans()].concat()) {
                if !heap.numbers.contains_key(&pid) && procfs::is_running(pid) {
                    heap.programs.look_up(pid, now());
                }
                if let Some(size) = sizes.if_changed(pid) {
                    heap.take(observer, Stamp::new(Task::main(pid), now()), &Record::Resident(size))?;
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
        entry: &Entry,
        heritage: &Heritage,
        time: u64,
    ) -> Result<Option<u32>> {
        let is_exec = entry.tag.kind == kind::START;
        let tid = entry.tag.tid;
        // Only a descendant of ours can have written. In a namespace it has another id for itself, and after a raw `clone`
        // its parent's.
        let family = procfs::with_descendants(procfs::own_children());
        let is_free = |pid: &u32| is_exec || !self.numbers.contains_key(pid);
        let own = procfs::process_of(tid).filter(|pid| family.contains(pid) && procfs::own_pid(*pid) == Some(*pid));
        let has_library = |&pid: &u32| heritage.library.is_some_and(|address| procfs::has_mapping_at(pid, address));
        let elsewhere = || {
            let candidates = family.iter().copied().filter(is_free).filter(has_library);
            candidates.max_by_key(|&pid| procfs::thread_known_as(pid, tid).is_some())
        };
        // For one that has ended already, a pid is reckoned from its parent's.
        let reckoned = tid.wrapping_add(heritage.anchor.pid.wrapping_sub(heritage.anchor.own_pid));
        let ended = (!procfs::is_running(reckoned)).then_some(reckoned);
        let Some(pid) = own.or(ended).filter(is_free).or_else(elsewhere) else { return Ok(None) };

        let stamp = Stamp::new(Task::main(pid), time);
        self.out.flush(observer)?;
        if is_exec {
            if self.numbers.contains_key(&pid) {
                self.close(observer, stamp, Closing::Exec)?;
            }
            observer.forget_process(pid)?;
            observer.take_maps(stamp, &mut String::new())?;
        } else {
            observer.take(stamp, &Record::Start { parent: Task::main(heritage.anchor.pid) })?;
        }
        self.programs.look_up(pid, time);
        self.programs.set_is_fork(pid, !is_exec);
        if let Some(words) = procfs::command_line(pid) {
            observer.take(stamp, &Record::Command(&words))?;
        }
        Ok(Some(pid))
    }
}
