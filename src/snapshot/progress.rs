//! How far a scan has got, for another thread to show.

use std::sync::{Mutex, PoisonError};

/// A part of a scan, and what its progress is counted in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanStage {
    /// Counted in the bytes of blocks.
    Reading,
    /// Counted in passes over the graph.
    FindingHolders,
}

/// The stage of the current scan, with how much of it is done and its total.
#[derive(Debug, Default)]
pub struct ScanProgress(Mutex<Option<(ScanStage, u64, u64)>>);

impl ScanProgress {
    /// `None` between scans.
    pub fn get(&self) -> Option<(ScanStage, u64, u64)> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set(&self, stage: ScanStage, done: u64, total: u64) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((stage, done, total));
    }

    pub fn end(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
