//! The page's title, and the pieces from which its script puts together the command for its view.

use crate::model::{TimeSlice, base_name};
use crate::profile::View;
use crate::render::object;
use crate::reports::page::series::PageSeries;
use crate::ui::flags::{CommandLine, Invocation};

/// The default title names at most this many of the inputs.
const MAX_FILES_IN_TITLE: usize = 3;

/// How a page was asked for, which it needs in order to show the command that prints its figures.
pub struct PageContext {
    /// `None` names the page after its inputs.
    pub title: Option<String>,
    pub invocation: Invocation,
    pub view: View,
    /// The flags of `trace diff` itself, if the page shows a comparison.
    pub diff_flags: CommandLine,
    /// The flags that find source files, which only the `annotate` command gets.
    pub source_flags: CommandLine,
    /// Whether the page holds source text.
    pub has_sources: bool,
}

impl PageContext {
    /// The `About` object of `page/data.js`.
    pub(super) fn to_json(&self) -> impl serde::Serialize {
        let rules = &self.view.rules;
        let filter = &self.view.events.filter;
        let (mut only_slice, mut only_threads) = (View::new(), View::new());
        only_slice.events.filter.slice = filter.slice;
        only_threads.events.filter.threads = filter.threads.clone();
        object! {
            title: self.title(),
            summaryWords: self.invocation.command_line(&self.summary_view()).words(),
            sliceWords: self.invocation.view_flags(&only_slice).words(),
            threadWords: self.invocation.view_flags(&only_threads).words(),
            sourceWords: self.source_flags.words(),
            // Whether the timeline starts where `+0s` does.
            startsAtZero: filter.slice.is_whole() && self.invocation.files.len() == 1,
            // Frames are hidden before they are collapsed, which the page cannot undo.
            mayHide: !(rules.mine || rules.collapse_recursion || rules.collapse_modules),
            mayCollapse: !rules.collapse_recursion,
            picksStacks: !rules.focus.is_empty() || !rules.ignore.is_empty(),
            hasSources: self.has_sources,
        }
    }

    fn title(&self) -> String {
        let files = &self.invocation.files;
        self.title.clone().unwrap_or_else(|| {
            let named = files.iter().take(MAX_FILES_IN_TITLE);
            let names: Vec<_> = named.map(|file| base_name(file)).collect();
            let more = if files.len() > MAX_FILES_IN_TITLE {
                " and more"
            } else {
                ""
            };
            names.join(", ") + more
        })
    }

    /// The view without its slice and its threads. The script appends those, since the reader
    /// can choose others in the page.
    fn fixed_view(&self) -> View {
        let mut view = self.view.clone();
        view.events.filter.slice = TimeSlice::default();
        view.events.filter.threads.clear();
        view
    }

    /// The part of the fixed view that `trace summary` has flags for.
    fn summary_view(&self) -> View {
        let mut view = View::new();
        view.events.filter = self.fixed_view().events.filter;
        view.frame_format = self.view.frame_format;
        view.merge_names(false)
    }

    /// The files and the flags for one series or, with `None`, for a comparison.
    pub(super) fn words_for(&self, series: Option<&PageSeries>) -> Vec<String> {
        let invocation = &self.invocation;
        let Some(series) = series else {
            let mut line = invocation.command_line(&self.fixed_view());
            line.flags.splice(..0, self.diff_flags.flags.clone());
            return line.words();
        };
        let view = self.fixed_view().wakers(false);
        let mut line = invocation.command_line_with_choice(&view, &series.choice);
        line.append(&invocation.view_flags(&View::new().wakers(series.has_wakers)));
        line.words()
    }
}
