//! Ends the segments of a recording of fixed size, and keeps the collector's own tables bounded.

use super::HeapCollector;
use crate::diagnostics::Result;
use crate::model::Set;
use crate::record::observer::Observer;

/// Tables with fewer stacks and sites than this are not worth going through.
const MIN_DEFINITIONS: usize = 1 << 16;

impl HeapCollector {
    pub fn use_segments(&mut self) {
        self.out.packets.use_segments();
    }

    /// Ends the open segment if it is full. Nothing may be under way that holds the number of a
    /// site or a stack, as a scan does.
    #[inline]
    pub(super) fn end_full_segment(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        if !observer.is_segment_full() {
            return Ok(());
        }
        self.out.flush(observer)?;
        observer.end_segment()?;
        let Some(tables) = self.out.packets.end_segment() else {
            return Ok(());
        };
        let blocks: usize = self
            .processes
            .values()
            .map(|one| one.allocations.block_count())
            .sum();
        // Waiting until they have doubled keeps the work in proportion to the calls.
        if tables.len() < MIN_DEFINITIONS + 2 * self.kept_definitions + blocks / 4 {
            return Ok(());
        }
        for process in self.processes.values_mut() {
            process.allocations.forget_unused();
            process.keep_stacks(&Set::from_iter(process.allocations.stack_numbers()));
        }
        let all = || self.processes.values().map(|process| &process.allocations);
        let sites = all().flat_map(|one| one.sites()).map(|site| site.number);
        tables.keep_only(all().flat_map(|one| one.stack_numbers()), sites);
        self.kept_definitions = tables.len();
        Ok(())
    }
}
