//! Unwinds the stack copies of samples, as `perf record --call-graph dwarf` takes them.

use std::fs::File;

use rayon::prelude::*;

use super::user_part::UserPart;
use crate::diagnostics::Result;
use crate::input::formats::perf::layout::attr::{EventAttr, EventAttrs, PerfSample};
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::{PerfRecord, numbers};
use crate::input::formats::perf::machine::MachineState;
use crate::input::formats::perf::order::SortedBatch;
use crate::input::io::origin::read_again;
use crate::input::{InstructionSet, Unwind, UserState, WalkEnd, WalkedStack};
use crate::model::{AddressSpace, Catalog};

/// All that unwinding needs. It borrows the machine, so the mappings cannot change meanwhile.
pub struct CopyUnwinder<'a> {
    pub catalog: &'a Catalog,
    pub machine: &'a MachineState,
    pub unwinder: &'a dyn Unwind,
    pub attrs: &'a EventAttrs,
    /// The file from which to read the copies that were not kept in memory.
    pub file: Option<&'a File>,
}

impl CopyUnwinder<'_> {
    /// Unwinds the samples of `batch`, in parallel if there are many. The result has an entry for
    /// each record.
    pub fn unwind_all(&self, batch: SortedBatch<'_>) -> Result<Vec<UserPart>> {
        const MIN_SAMPLES_PER_THREAD: usize = 32;
        let all = 0..batch.len();
        if all.len() < 4 * MIN_SAMPLES_PER_THREAD {
            let mut buffer = Vec::new();
            return all
                .map(|index| self.unwind(batch, index, &mut buffer))
                .collect();
        }
        let unwind = |buffer: &mut Vec<u8>, index| self.unwind(batch, index, buffer);
        all.into_par_iter()
            .with_min_len(MIN_SAMPLES_PER_THREAD)
            .map_init(Vec::new, unwind)
            .collect()
    }

    /// Unwinds the record at `index`, if it is a sample with a stack copy. A copy that was left in
    /// the file is read into `buffer`.
    fn unwind(
        &self,
        batch: SortedBatch<'_>,
        index: usize,
        buffer: &mut Vec<u8>,
    ) -> Result<UserPart> {
        let parsed = batch.record(index).and_then(|record| self.parse(&record));
        let Some((attr, mut sample)) = parsed else {
            return Ok(UserPart::None);
        };
        if let Some((stack, file)) = batch.stack_in_file(index).zip(self.file) {
            let length = stack.length as usize;
            buffer.resize(buffer.len().max(length), 0);
            read_again(file, stack.offset, &mut buffer[..length])?;
            sample.stack = &buffer[..length];
            sample.is_copy_full = stack.is_copy_full;
        }
        Ok(self.walk(attr, &sample))
    }

    /// Unwinds a record that has all its bytes, if it is a sample with a stack copy.
    pub fn unwind_whole(&self, record: &PerfRecord<'_>) -> UserPart {
        let parsed = self.parse(record);
        parsed.map_or(UserPart::None, |(attr, sample)| self.walk(attr, &sample))
    }

    /// Parses `record` if it is a sample of an event that copies stacks.
    fn parse<'r>(&self, record: &PerfRecord<'r>) -> Option<(&EventAttr, PerfSample<'r>)> {
        let attr = self.attrs.all.get(self.attrs.owner(record)?)?;
        if record.kind != record::SAMPLE || !attr.copies_stacks() {
            return None;
        }
        Some((attr, attr.sample(record.body)?))
    }

    fn walk(&self, attr: &EventAttr, sample: &PerfSample<'_>) -> UserPart {
        let space = &self.machine.space(Some(sample.sample_id.pid)).mappings;
        unwind_copy(self.catalog, self.unwinder, space, attr, sample)
    }
}

/// Unwinds the stack copy of `sample`, whose process has the mappings `space`.
pub fn unwind_copy(
    catalog: &Catalog,
    unwinder: &dyn Unwind,
    space: &AddressSpace,
    attr: &EventAttr,
    sample: &PerfSample<'_>,
) -> UserPart {
    // A recording that was cut short does not name its processor, but only AArch64's registers
    // go past bit 31.
    let cpu = match (catalog.host.arch.as_str(), attr.register_mask >> 32) {
        ("x86_64", _) | ("", 0) => Some(InstructionSet::X86_64),
        ("aarch64" | "arm64" | "", _) => Some(InstructionSet::Aarch64),
        _ => None,
    };
    let state = |cpu| {
        UserState::from_perf(
            cpu,
            attr.register_mask,
            numbers(sample.registers),
            sample.stack,
        )
    };
    let Some(state) = cpu.and_then(state) else {
        return if sample.stack.is_empty() {
            UserPart::None
        } else {
            UserPart::CannotUnwind
        };
    };
    let mut walk = WalkedStack {
        frames: Vec::with_capacity(32),
        ..WalkedStack::default()
    };
    unwinder.unwind(catalog, space, &state, &mut walk);
    if walk.end == WalkEnd::CopyEnded && !sample.is_copy_full {
        // The kernel copied all the stack that there was, so a larger copy would not have
        // helped.
        walk.end = WalkEnd::Lost;
    }
    UserPart::Unwound(walk)
}
