//! Methods that only forward to the functions and constructors of the reports.

use crate::analysis::HeapUsage;
use crate::diagnostics::Result;
use crate::profile::{EntryId, NamedStackId, Orientation, Profile, ThreadInfo, View};
use crate::recording::Recording;
use crate::reports::annotate::lines::{self, FunctionLines};
use crate::reports::call_graph::{self, CallEdge, ExportedFrame};
use crate::reports::choices::{self, WeightChoice};
use crate::reports::folded::{Folded, FoldedOrder, FrameText};
use crate::reports::heap::figures::{self, HeapFigures};
use crate::reports::heap::growth::{self, Growth};
use crate::reports::page::series::{self, ReportData};
use crate::reports::side_by_side::SideBySide;
use crate::reports::top::{self, FunctionWeight, Relation};
use crate::reports::waits::critical_path::CriticalPath;
use crate::reports::waits::locks::LockReport;
use crate::reports::waits::processes::ProcessTree;

impl Profile {
    pub(crate) fn rows_called(&self, name: &str) -> Vec<EntryId> {
        top::rows_named(self, name)
    }

    pub(crate) fn table(&self, samples: &[u32], relation: Relation<'_>) -> Vec<FunctionWeight<'_>> {
        top::functions(self, samples, relation)
    }

    pub(crate) fn folded(
        &self,
        orientation: Orientation,
        order: FoldedOrder,
        frame_text: FrameText,
        format_name: &dyn Fn(&str) -> String,
    ) -> Folded<'_> {
        Folded::new(self, orientation, order, frame_text, format_name)
    }

    pub(crate) fn settle_stacks(&mut self) -> Result<()> {
        call_graph::settle_stacks(self)
    }

    pub(crate) fn described_frames(&self) -> Vec<ExportedFrame<'_>> {
        call_graph::exported_frames(self)
    }

    pub(crate) fn stack_weights(&self) -> impl Iterator<Item = (NamedStackId, u64)> {
        call_graph::stack_weights(self)
    }

    pub(crate) fn calls(&self) -> Vec<(CallEdge, u64)> {
        call_graph::call_edges(self)
    }

    pub(crate) fn by_thread(&self) -> Vec<(ThreadInfo, Vec<u32>)> {
        call_graph::samples_by_thread(self)
    }

    pub(crate) fn heap_figures(&self, used: HeapUsage) -> HeapFigures {
        HeapFigures::new(self, used)
    }

    pub(crate) fn heap_use(&self, samples: &[u32]) -> HeapUsage {
        figures::usage_of(self, samples)
    }

    pub(crate) fn whole_heap_use(&self) -> HeapUsage {
        figures::total_usage(self)
    }

    pub(crate) fn growth(&self, most: usize) -> Vec<Growth> {
        growth::top_stacks(self, most)
    }

    pub(crate) fn lines_of(&self, row: EntryId, positions: &Self) -> FunctionLines {
        FunctionLines::new(self, row, positions)
    }

    pub(crate) fn functions_called<'p>(
        &self,
        functions: &[FunctionWeight<'p>],
        name: &str,
    ) -> Vec<FunctionWeight<'p>> {
        lines::functions_named(self, functions, name)
    }
}

impl Recording {
    #[cfg_attr(not(feature = "explore"), allow(dead_code))]
    pub(crate) fn choices(&self, view: &View) -> Vec<WeightChoice> {
        choices::available(self, view)
    }

    #[cfg_attr(not(feature = "explore"), allow(dead_code))]
    pub(crate) fn choice_of_ticks(&self, view: &View) -> Option<WeightChoice> {
        choices::sampler_ticks(self, view)
    }

    pub(crate) fn survey(&self, view: &View) -> Result<ReportData> {
        ReportData::new(self, view)
    }

    pub(crate) fn view_with_spans(&self, view: &View) -> Result<Vec<Profile>> {
        series::profiles_with_spans(self, view)
    }

    pub(crate) fn side_by_side(&self, view: &View) -> Result<SideBySide> {
        SideBySide::new(self, view)
    }

    pub(crate) fn critical_path(&self, view: &View) -> Result<CriticalPath> {
        CriticalPath::new(self, view)
    }

    pub(crate) fn processes(&self, view: &View, bins: u64) -> Result<ProcessTree> {
        ProcessTree::new(self, view, bins)
    }

    pub(crate) fn locks(&self, view: &View) -> Result<LockReport> {
        LockReport::new(self, view)
    }
}

impl View {
    pub(crate) fn with_places(&self) -> Self {
        lines::with_positions(self)
    }

    pub(crate) fn for_critical_path(self) -> Self {
        CriticalPath::view(self)
    }

    pub(crate) fn for_locks(self) -> Self {
        LockReport::view(self)
    }
}
