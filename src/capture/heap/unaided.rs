//! Records a heap where there are no perf events to tell of processes and their mappings.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Closing, Collector};
use crate::capture::clock::now;
use crate::capture::observer::Observer;
use crate::capture::procfs;
use crate::capture::records::{Record, Stamp, Task};
use crate::capture::sizes::Sizes;
use crate::capture::target::Target;
use crate::model::{Result, SECOND};

const NAP: Duration = Duration::from_millis(1);
const SURVEY_INTERVAL: u64 = SECOND / 100;

pub fn run_unaided(target: &Target, heap: &mut Collector, observer: &mut Observer<'_>) -> Result<()> {
    observer.read_changes_from_proc();
    let mut alive = BTreeSet::new();
    let mut sizes = Sizes::default();
    let mut next_survey = 0;
    let mut has_arrivals = false;
    loop {
        let nap = target.time_left(NAP);
        std::thread::sleep(nap.unwrap_or_default());
        let time = now();
        for stamp in heap.accept() {
            // A second ring from one process is that of a new program.
            heap.close(observer, stamp, Closing::Exec)?;
            observer.forget_process(stamp.task.pid)?;
            if let Some(words) = procfs::command_line(stamp.task.pid) {
                observer.take(stamp, &Record::Command(&words))?;
            }
            alive.insert(stamp.task.pid);
            has_arrivals = true;
        }
        if time >= next_survey || nap.is_none() {
            next_survey = time + SURVEY_INTERVAL;
            for pid in alive.clone() {
                let stamp = Stamp::new(Task::main(pid), now());
                if !procfs::is_running(pid) {
                    heap.take(observer, stamp, &Record::End { parent: stamp.task })?;
                    alive.remove(&pid);
                }
                if let Some(size) = sizes.if_changed(pid) {
                    heap.take(observer, stamp, &Record::Resident(size))?;
                }
            }
        }
        heap.end_round(observer, time)?;
        observer.end_round()?;
        if nap.is_none() {
            break;
        }
    }
    if !has_arrivals {
        heap.unseen.insert("the command".to_owned());
    }
    Ok(())
}
