//! [`View`]: what to count in a recording, which slice of it to keep, and how to show its stacks.

use super::frames::format::FrameFormat;
use super::rules::{RootFunction, StackRules};
use super::{Granularity, Grouping, Orientation, Pattern};
use crate::analysis::{
    AnalysisRequest, EventOptions, RowDetail, RowSplit, StatisticsRequest, WaitDetail,
};
use crate::diagnostics::Result;
use crate::model::{TimeBound, Weight};
use crate::recording::{Retain, RetentionMode};

/// The options that turn a [`Recording`](crate::Recording) into a [`Profile`](crate::Profile). A
/// new view counts the inputs' default weight over all their time.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct View {
    /// The options for the analysis. The grouping may need more detail than these ask for, which
    /// [`request`](Self::request) adds.
    pub(crate) events: EventOptions,
    /// Whether to count only what is on the critical path.
    pub(crate) critical_path: bool,
    pub(crate) grouping: Grouping,
    pub(crate) rules: StackRules,
    pub(crate) frame_format: FrameFormat,
    /// Whether a summary also measures the duration of every call and wait.
    pub(crate) measures_spans: bool,
}

impl View {
    /// A view of everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts `weight` rather than the inputs' default.
    pub fn weight(mut self, weight: Weight) -> Self {
        self.events.weight = Some(weight);
        self
    }

    /// Leaves out what happened before `start`.
    pub fn since(mut self, start: TimeBound) -> Self {
        self.events.filter.slice.since = Some(start);
        self
    }

    /// Leaves out what happened at or after `end`.
    pub fn until(mut self, end: TimeBound) -> Self {
        self.events.filter.slice.until = Some(end);
        self
    }

    /// Leaves the blocks from before [`since`](Self::since) out of the weights `Live` and `Peak`,
    /// which are otherwise of the whole heap.
    pub fn born_in_slice(mut self, chosen: bool) -> Self {
        self.events.heap.born_in_slice = chosen;
        self
    }

    /// Counts only the tracepoint or perf event called `name`.
    pub fn event(mut self, name: &str) -> Self {
        self.events.filter.event = Some(name.to_owned());
        self
    }

    /// Counts only the thread with this id or name. Each call adds a thread.
    pub fn thread(mut self, id_or_name: &str) -> Self {
        self.events.filter.threads.push(id_or_name.to_owned());
        self
    }

    /// Counts only the process with this id or name. Each call adds a process.
    pub fn process(mut self, id_or_name: &str) -> Self {
        self.events.filter.processes.push(id_or_name.to_owned());
        self
    }

    /// Counts only what happened on this CPU. Each call adds a CPU.
    pub fn cpu(mut self, cpu: u32) -> Self {
        self.events.filter.cpus.push(cpu);
        self
    }

    /// Keeps only the stacks with a function that matches this pattern or an earlier one.
    pub fn focus(mut self, pattern: Pattern) -> Self {
        self.rules.focus.push(pattern);
        self
    }

    /// Leaves out the stacks with a function that matches.
    pub fn ignore(mut self, pattern: Pattern) -> Self {
        self.rules.ignore.push(pattern);
        self
    }

    /// Leaves out the functions that match. Their weight goes to the nearest frame that stays.
    pub fn hide(mut self, pattern: Pattern) -> Self {
        self.rules.hide.push(pattern);
        self
    }

    /// Hides the functions whose module or source file has a path that matches.
    pub fn hide_in(mut self, pattern: Pattern) -> Self {
        self.rules.hide_in.push(pattern);
        self
    }

    /// Hides all functions but those whose module or source file has a path that matches this or an
    /// earlier pattern.
    pub fn only_in(mut self, pattern: Pattern) -> Self {
        self.rules.only_in.push(pattern);
        self
    }

    /// Whether to hide the kernel, system libraries, the language's runtime and downloaded
    /// packages.
    pub fn mine(mut self, chosen: bool) -> Self {
        self.rules.mine = chosen;
        self
    }

    /// Whether a function that calls itself, directly or through others, is shown once.
    pub fn collapse_recursion(mut self, chosen: bool) -> Self {
        self.rules.collapse_recursion = chosen;
        self
    }

    /// Whether a run of frames in one library becomes its entry point.
    pub fn collapse_modules(mut self, chosen: bool) -> Self {
        self.rules.collapse_modules = chosen;
        self
    }

    /// Keeps only the stacks that pass through the function called `name`, and cuts them there, so
    /// that a tree in `orientation` has that function at its root.
    pub fn function(mut self, name: &str, orientation: Orientation) -> Self {
        self.rules.root = Some(RootFunction {
            function: name.to_owned(),
            direction: orientation,
        });
        self
    }

    /// Divides the profile into [sections](crate::Profile::sections).
    pub fn group_by(mut self, grouping: Grouping) -> Self {
        self.grouping = grouping;
        self.events.label = None;
        self
    }

    /// Divides the profile into sections by the value of a pprof label, a span's argument or an
    /// event's field.
    pub fn group_by_label(mut self, key: &str) -> Self {
        self.grouping = Grouping::None;
        self.events.label = Some(key.to_owned());
        self
    }

    /// Makes rows and nodes stand for something other than functions.
    pub fn by(mut self, granularity: Granularity) -> Self {
        self.frame_format.granularity = granularity;
        self
    }

    /// Whether inlined calls get frames of their own, as they do by default.
    pub fn inlined_frames(mut self, shown: bool) -> Self {
        self.frame_format.no_inline = !shown;
        self
    }

    /// Whether functions of one name count as one, wherever they are.
    pub fn merge_names(mut self, chosen: bool) -> Self {
        self.frame_format.merge_names = chosen;
        self
    }

    /// Whether the stack of each wait goes on with a frame `[woken by THREAD]` and the stack that
    /// woke it.
    pub fn wakers(mut self, shown: bool) -> Self {
        self.events.detail.waits.wakers = shown;
        self
    }

    /// Whether to count only the critical path: the chain of work and waiting that set the elapsed
    /// time.
    ///
    /// It is walked back from the end of the slice or, if an [event](Self::event) is named, of its
    /// slowest call. A choice of threads or processes then says where the walk starts.
    pub fn critical(mut self, chosen: bool) -> Self {
        self.critical_path = chosen;
        self
    }

    /// The request for the analysis layer, with as much detail as the grouping and the granularity
    /// need.
    pub(crate) fn request(&self) -> AnalysisRequest {
        let asked = self.events.detail;
        let by_thread = matches!(
            self.grouping,
            Grouping::Thread | Grouping::ThreadName | Grouping::Process | Grouping::Command
        );
        let wait_detail = WaitDetail {
            reasons: asked.waits.reasons || self.frame_format.granularity == Granularity::Cause,
            ..asked.waits
        };
        let detail = RowDetail {
            waits: wait_detail,
            threads: asked.threads || by_thread,
            split: match (self.grouping, &self.events.label) {
                (_, Some(_)) => RowSplit::ByLabel,
                (Grouping::Cpu, None) => RowSplit::ByCpu,
                (_, None) => RowSplit::None,
            },
            ..asked
        };
        self.request_with(EventOptions {
            detail,
            ..self.events.clone()
        })
    }

    fn request_with(&self, options: EventOptions) -> AnalysisRequest {
        match self.critical_path {
            true => AnalysisRequest::Schedule(options),
            false => AnalysisRequest::Weights(options),
        }
    }

    /// Fails if the view has an event option that would make no difference under `weight`.
    pub(crate) fn check_weight(&self, weight: &Weight) -> Result<()> {
        self.request_with(self.events.clone()).check(weight)
    }

    /// The request for the counts that a summary of this view shows.
    pub(crate) fn statistics_request(&self) -> StatisticsRequest {
        let filter = self.events.filter.clone();
        StatisticsRequest {
            measures_spans: self.measures_spans || filter.selects_spans(),
            filter,
        }
    }

    /// Whether source files, lines or inlined calls must be looked up for this view.
    pub(crate) fn needs_debug_data(&self) -> bool {
        self.frame_format.needs_debug_data() || self.rules.needs_paths()
    }
}

impl Retain {
    /// Just enough for `view`, and for those that differ from it only in their choice of stacks and
    /// frames.
    pub fn only(view: &View) -> Self {
        Self {
            wanted: RetentionMode::Result(view.request()),
            debug_data: view.needs_debug_data(),
            ..Self::everything()
        }
    }

    /// Just enough for `view` itself. If it does not tell inputs apart, they may be added up as
    /// they are read.
    pub(crate) fn exactly(view: &View) -> Self {
        let is_plain_sum = match view.request() {
            AnalysisRequest::Weights(options) => options.detail == RowDetail::default(),
            AnalysisRequest::Schedule(_) => false,
        };
        Self {
            addresses: view.needs_debug_data() || view.frame_format.keeps_address(),
            pools_inputs: is_plain_sum && view.grouping == Grouping::None,
            ..Self::only(view)
        }
    }

    /// Enough for `view` under any weight. The fields of events are most of their size, and few
    /// views read them.
    pub(crate) fn every_weight(view: &View) -> Self {
        Self {
            fields: view.events.filter.condition.is_some() || view.events.label.is_some(),
            ..Self::everything()
        }
    }

    /// Just enough for the [summary](crate::Recording::summary) of `view`.
    pub fn summary(view: &View) -> Self {
        // Whether a frame has a symbol does not depend on what was inlined there, which is slow to
        // find out.
        Self {
            wanted: RetentionMode::Statistics(view.statistics_request()),
            debug_data: false,
            ..Self::everything()
        }
    }
}
