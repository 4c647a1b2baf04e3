//! Reads perf.data by ranges, on any number of threads, for a sink that only adds samples up.
//!
//! ```text
//! in parallel   skim      sets aside all but the plain samples, and finds where records start
//! in order      events    handles what was set aside, while `history` notes what held at each time
//! in parallel   worker    turns the samples of some ranges into `sums` of its own
//! in order      sums      sends each sum as one event, in the order of their first samples
//! ```
//!
//! Only the records that were set aside and the distinct stacks pass through one thread. Ranges have
//! a fixed size and the sums are sorted, so the result does not depend on the number of threads.
//!
//! The skim sends nothing. If it finds that the file has to be read in order after all, the ordered
//! path starts afresh. That path also reports any damage to the framing of records.

mod history;
mod records;
mod skim;
mod sums;
mod worker;

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use history::MachineHistory;
pub use records::{RecordReader, guess_start};
pub use skim::Skim;
use skim::{Aside, AsideItem};
use sums::{FrameNumbers, SampleSums};
use worker::{RangeWorker, SharedWork};

use super::events::EventBuilder;
use super::layout::words::PerfRecord;
use crate::diagnostics::Result;
use crate::input::ReadProgress;
use crate::input::io::ranges::{RangeQueue, share_out};

/// A record's place in time order. Records with equal times keep the order of the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    time: u64,
    offset: u64,
}

/// Sends the events of the `file` that `skim` was made of.
pub fn read(
    skim: Skim,
    file: &File,
    builder: &mut EventBuilder<'_>,
    progress: &ReadProgress,
) -> Result<()> {
    let history = take_asides(&skim, builder)?;
    let samples = skim.plain_samples();
    let ranges = skim.into_ranges();
    let frames = FrameNumbers::default();
    let wanted_threads = builder.wanted_threads();
    let Some(context) = builder.summing_context() else {
        return Ok(());
    };
    let work = SharedWork {
        context,
        wanted_threads: &wanted_threads,
        history: &history,
        frames: &frames,
        file,
    };
    let sums = sum_ranges(&ranges, samples, work, progress)?;
    sums.send(frames, builder)
}

/// Handles the records that the skim set aside, and returns what they made of the machine.
fn take_asides(skim: &Skim, builder: &mut EventBuilder<'_>) -> Result<MachineHistory> {
    let mut history = MachineHistory::default();
    for &AsideItem { position, aside } in skim.items() {
        match aside {
            Aside::Record { range, start, end } => {
                let record = PerfRecord::new(skim.bytes(range, start..end));
                builder.take_record(&record)?;
                history.note_record(builder, &record, position);
            }
            Aside::Sample { pid, tid } => {
                let thread = builder.expect_sums(pid, tid, position.time)?;
                history.note_sample(builder.machine(), (pid, tid), thread, position);
            }
        }
    }
    Ok(history)
}

/// Adds up the plain samples of `ranges`, of which there are `samples`.
fn sum_ranges(
    ranges: &[Range<u64>],
    samples: usize,
    work: SharedWork<'_>,
    progress: &ReadProgress,
) -> Result<SampleSums> {
    // Growing a table costs more than starting with one that is too large, up to a huge page.
    let expected_sums = match work.context.wants_stacks {
        true => (samples / 4).min(96 << 10),
        false => 0,
    };
    let run_worker = |queue: &RangeQueue| {
        let mut worker = RangeWorker::new(work, expected_sums);
        while let Some(index) = queue.take() {
            let range = &ranges[index];
            worker.add(range.clone())?;
            progress.done.fetch_add(range.end - range.start, Relaxed);
        }
        Ok(worker.finish())
    };
    share_out(ranges.len(), run_worker, |a, b| Ok(a?.merged_with(b?)))
}
