//! Recognises a file of `perf record --tail-synthesize`.
//!
//! perf describes the threads and mappings that were there before it began in records with a time
//! of 0. With that flag it writes them last, so the file's rounds do not say what can still come.

use std::fs::File;
use std::ops::Range;

use super::layout::attr::EventAttrs;
use super::layout::header::records;
use super::layout::words::PerfRecord;
use super::machine::MachineState;
use super::ranges::{RecordReader, guess_start};

/// How much of the end of the data is looked at. It holds the largest record.
const TAIL_BYTES: u64 = 1 << 16;

/// Whether the records at `data` in `file` end with a description of the machine at time 0.
pub fn is_synthesized(file: &File, data: &Range<u64>, attrs: &EventAttrs) -> bool {
    let is_initial = |record: PerfRecord<'_>| {
        let time = || {
            let attr = &attrs.all[attrs.owner(&record)?];
            attr.real_time(attr.sample_id(record.body)?)
        };
        MachineState::is_changed_by(record.kind) && time() == Some(0)
    };
    let start = data.end.saturating_sub(TAIL_BYTES).max(data.start);
    let mut reader = RecordReader::new(file);
    let tail = reader.block(start, data.end).unwrap_or_default();
    guess_start(tail).is_some_and(|first| records(&mut &tail[first..]).any(is_initial))
}
