//! Keeps the recorded mappings of a process up to date, by reading them when a stack needs that.

use std::time::{Duration, Instant};

use crate::diagnostics::Result;
use crate::input::WalkEnd;
use crate::record::linux::clock::now;
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, StackCopy, TaskId};

/// How long the maps are used for before they are read again.
const LIFETIME: Duration = Duration::from_millis(25);

/// The text of a process's maps as they were last recorded, and when that was.
#[derive(Default)]
pub struct RecordedMaps {
    text: String,
    pub read_at: Option<Instant>,
}

impl RecordedMaps {
    /// Unwinds `copy`, and says how that ended. The maps are recorded afresh if they are old, or
    /// lack the code at `pc`.
    pub fn unwind(
        &mut self,
        task: TaskId,
        pc: u64,
        copy: Option<StackCopy<'_>>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<WalkEnd>> {
        let mut end = copy.and_then(|copy| Some(observer.unwind(task.pid, copy)?.end));
        // A caller may be in code that has only just been mapped.
        let lifetime = if end == Some(WalkEnd::Lost) {
            LIFETIME / 10
        } else {
            LIFETIME
        };
        if self.read_at.is_none_or(|last| last.elapsed() >= lifetime)
            || !observer.has_code_at(task.pid, pc)
        {
            observer.read_maps(RecordStamp::new(task, now()), &mut self.text)?;
            self.read_at = Some(Instant::now());
            end = copy.and_then(|copy| Some(observer.unwind(task.pid, copy)?.end));
        }
        Ok(end)
    }
}
