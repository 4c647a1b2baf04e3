//! How much memory processes hold, as far as that is news.

use super::procfs;
use crate::model::Map;
use crate::record::records::Resident;

/// The size last recorded for each process.
#[derive(Default)]
pub struct Sizes(Map<u32, Resident>);

impl Sizes {
    /// The size of a process, unless that is within a 256th of the last that this gave. One that has ended has the size
    /// 0, once.
    pub fn if_changed(&mut self, pid: u32) -> Option<Resident> {
        let Some(size) = procfs::resident(pid) else {
            return self.0.remove(&pid).map(|_| Resident::default());
        };
        let last = self.0.entry(pid).or_default();
        let parts = |size: &Resident| [size.anonymous, size.files, size.shared, size.peak];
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
