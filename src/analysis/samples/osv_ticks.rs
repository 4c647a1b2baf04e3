//! Separates the ticks of OSv's sampler from the other tracepoints of a trace. Only the ticks say
//! where time went. The others count how often something was called.

use crate::analysis::{EventSelector, StackRow, WeightedRows};
use crate::diagnostics::AnalysisNotice;
use crate::model::{Catalog, RecorderFamily};

impl WeightedRows {
    /// Keeps only the ticks if the report `prefers_ticks` and the input has any, and adds a note
    /// that says what has been counted.
    pub(crate) fn choose_osv_ticks(
        &mut self,
        catalog: &Catalog,
        selector: &EventSelector<'_>,
        prefers_ticks: bool,
    ) {
        if catalog.conventions.recorder != RecorderFamily::Osv || !self.weight.counts_events() {
            return;
        }
        let is_tick = |row: &StackRow| catalog[row.kind].from_timer;
        if !selector.filter.selects_calls() && !self.rows.iter().all(is_tick) {
            // The whole input decides, so that every slice of it counts the same thing.
            let has_ticks = catalog.kinds.iter().any(|kind| kind.from_timer);
            let notice = match (has_ticks, prefers_ticks) {
                (true, true) => {
                    self.rows.retain(is_tick);
                    Some(AnalysisNotice::OnlyTicks)
                }
                (true, false) => Some(AnalysisNotice::TicksAmongTracepoints),
                (false, true) => Some(AnalysisNotice::NoTicks),
                (false, false) => None,
            };
            self.warnings.extend(notice.map(Into::into));
        }
        if self.rows.iter().any(is_tick) {
            self.warnings
                .push(AnalysisNotice::InterruptedFunctionMissing.into());
        }
    }
}
