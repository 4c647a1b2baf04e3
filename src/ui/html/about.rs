//! What a page says of itself, and the pieces from which it puts together the command for its view.

use crate::render::object;
use crate::reports::page::series::PageSeries;
use crate::ui::command_line::CommandLine;

/// Flags that the page can replace with a choice of its own.
const SLICE: [&str; 3] = ["since", "until", "period"];
const THREADS: [&str; 1] = ["thread"];
/// Flags that only `annotate` takes.
const SOURCES: [&str; 2] = ["source", "source-map"];

pub struct About {
    pub title: String,
    /// The files and flags that were typed, without those that are about the page itself.
    pub typed: CommandLine,
    /// Those of them that `summary` takes.
    pub for_summary: CommandLine,
    pub has_sources: bool,
}

impl About {
    pub(super) fn described(&self) -> impl serde::Serialize {
        let has = |names: &[&str]| !self.typed.only(names).flags.is_empty();
        let mut for_summary = self.for_summary.clone();
        for_summary.remove(&[&SLICE[..], &THREADS].concat());
        object! {
            title: &self.title,
            summaryWords: for_summary.words(),
            sliceWords: self.typed.only(&SLICE).words(),
            threadWords: self.typed.only(&THREADS).words(),
            sourceWords: self.typed.only(&SOURCES).words(),
            // Whether the timeline starts where `+0s` does.
            startsAtZero: !has(&SLICE) && self.typed.files.len() == 1,
            // Frames are hidden before they are collapsed, which the page cannot undo.
            mayHide: !has(&["mine", "collapse-recursion", "collapse-modules"]),
            mayCollapse: !has(&["collapse-recursion"]),
            picksStacks: has(&["focus", "ignore"]),
            hasSources: self.has_sources,
        }
    }

    /// The files and the flags for one series, or for a comparison.
    pub(super) fn words_for(&self, offer: Option<&PageSeries>) -> Vec<String> {
        let mut line = self.typed.clone();
        line.remove(&[&SLICE[..], &THREADS, &SOURCES].concat());
        if let Some(offer) = offer {
            line.remove(&["wakers"]);
            line.set_choice(&offer.choice);
            line.switch("wakers", offer.has_wakers);
        }
        line.words()
    }
}
