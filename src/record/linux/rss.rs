//! Polls the resident set size of processes, and reports only significant changes.

use super::procfs;
use crate::model::Map;
use crate::record::records::ResidentSize;

/// The last size that was reported for each process, by pid.
#[derive(Default)]
pub struct RssTracker(Map<u32, ResidentSize>);

impl RssTracker {
    /// A process's size, unless it is within a 256th of the last one returned. A process that has
    /// ended has the size 0, once.
    pub fn if_changed(&mut self, pid: u32) -> Option<ResidentSize> {
        let Some(size) = procfs::resident(pid) else {
            return self.0.remove(&pid).map(|_| ResidentSize::default());
        };
        let last = self.0.entry(pid).or_default();
        let parts = |size: &ResidentSize| [size.anonymous, size.files, size.shared, size.peak];
        let change: u64 = parts(&size)
            .into_iter()
            .zip(parts(last))
            .map(|(new, old)| new.abs_diff(old))
            .sum();
        if change <= (size.anonymous + size.files + size.shared) / 256 {
            return None;
        }
        *last = size;
        Some(size)
    }
}
