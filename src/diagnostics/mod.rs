//! Errors, which stop a report, and warnings, which qualify one.
//!
//! Code that finds something to warn about builds a typed notice, and the wording of every notice
//! is in this folder (see `notice.rs`). An error is worded where it is raised, through the
//! constructors in `error.rs`.

mod analysis;
mod comparing;
mod empty_reason;
mod error;
mod gap;
mod heap_walk;
mod java;
mod notice;
mod perf;
mod reading;
mod record;
mod report;
mod sources;
mod spans;
mod sums;
mod symbols;
mod warning;
#[cfg(windows)]
mod windows;

pub(crate) use analysis::AnalysisNotice;
pub(crate) use comparing::*;
pub(crate) use empty_reason::{EmptyReason, MissingData};
pub use error::{Error, ErrorKind, Result};
#[cfg_attr(
    not(target_os = "linux"),
    allow(unused_imports, reason = "only Linux records heaps")
)]
pub(crate) use gap::{
    CallLoss, GO_ALLOCATOR, Gap, GapScope, HeapObstacle, IN_TRANSFER, ProcessName, ScanObstacle,
};
pub(crate) use heap_walk::{HeapFault, OtherAllocator};
pub(crate) use java::JavaNotice;
use notice::notices;
pub(crate) use perf::PerfNotice;
pub(crate) use reading::ReadingNotice;
pub(crate) use record::{RecordNotice, WhyNoTrace};
pub(crate) use report::ReportNotice;
pub(crate) use sources::*;
pub(crate) use spans::SpanNotice;
pub(crate) use sums::SumsNotice;
pub(crate) use symbols::{SymbolNotice, WhyUnnamed};
pub use warning::Warning;
#[cfg(windows)]
pub(crate) use windows::*;

/// A count with its noun, such as `1 stack` or `2 stacks`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
fn listed(items: &[String]) -> String {
    const MAX_SHOWN: usize = 12;
    match items.len() {
        0 => "not named".to_owned(),
        1..=MAX_SHOWN => items.join(", "),
        all => format!(
            "{} and {} more",
            items[..MAX_SHOWN].join(", "),
            all - MAX_SHOWN
        ),
    }
}
