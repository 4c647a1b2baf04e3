//! A notice of any kind, with its values, its text, and the input that it is about.

use std::fmt;
use std::sync::Arc;

use super::gap::{Gap, GapScope};
use super::notice::Severity;
use super::{AnalysisNotice, ReportNotice, SymbolNotice};

/// Something a reader of the report should know, with what to do about it.
#[derive(Debug, Clone)]
pub struct Warning {
    /// The values that the message was made from. Code goes by these, and never by the text.
    notice: Arc<Notice>,
    severity: Severity,
    kind: &'static str,
    message: String,
    /// The figures that lack something, if it is about missing events.
    scope: Option<GapScope>,
}

/// Defines [`Notice`] with a variant for each enum of notices, and lets each become a [`Warning`].
macro_rules! all_notices {
    ($($(#[$condition:meta])* $variant:ident($name:ty),)*) => {
        #[derive(Debug)]
        enum Notice {
            $($(#[$condition])* $variant($name),)*
            /// A part of the program that the recorder knew that it missed.
            Gap(Gap),
        }

        impl Notice {
            fn has_same_subject(&self, other: &Self) -> bool {
                match (self, other) {
                    $(
                        $(#[$condition])*
                        (Self::$variant(ours), Self::$variant(theirs)) => {
                            ours.has_same_subject(theirs)
                        }
                    )*
                    _ => false,
                }
            }
        }

        $(
            $(#[$condition])*
            impl From<$name> for Warning {
                fn from(notice: $name) -> Self {
                    let (severity, kind, message) = notice.describe();
                    let scope = (severity == Severity::Incomplete).then_some(GapScope::Everything);
                    let notice = Arc::new(Notice::$variant(notice));
                    Self { notice, severity, kind, message, scope }
                }
            }
        )*
    };
}

all_notices! {
    Analysis(AnalysisNotice),
    Comparing(super::ComparingNotice),
    Java(super::JavaNotice),
    Perf(super::PerfNotice),
    Reading(super::ReadingNotice),
    Record(super::RecordNotice),
    Report(ReportNotice),
    Source(super::SourceNotice),
    Span(super::SpanNotice),
    Sums(super::SumsNotice),
    Symbol(SymbolNotice),
    #[cfg(windows)]
    Windows(super::WindowsNotice),
}

impl From<Gap> for Warning {
    fn from(gap: Gap) -> Self {
        Self {
            severity: Severity::Incomplete,
            kind: gap.kind(),
            message: gap.to_string(),
            scope: Some(gap.scope()),
            notice: Arc::new(Notice::Gap(gap)),
        }
    }
}

/// Two warnings are equal if a reader could not tell them apart.
impl PartialEq for Warning {
    fn eq(&self, other: &Self) -> bool {
        (self.severity, self.kind, self.scope) == (other.severity, other.kind, other.scope)
            && self.message == other.message
    }
}

impl Eq for Warning {}

impl Warning {
    /// The text, which starts with the name of the input that it is about.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What it is about, for a program to go by, such as `cut_short` or `unnamed_frames`. Unlike
    /// the text, a kind does not change between releases. JSON reports list these in
    /// `warning_kinds`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// Whether this only explains a choice. Anything else means that the report is incomplete or
    /// may mislead.
    pub fn is_note(&self) -> bool {
        self.severity == Severity::Note
    }

    /// Whether it says that the input has other kinds of event than the one that is counted.
    pub(crate) fn is_about_other_events(&self) -> bool {
        use AnalysisNotice::{OnlyTicks, OtherEvents};
        matches!(
            *self.notice,
            Notice::Analysis(OtherEvents { .. } | OnlyTicks)
        )
    }

    /// Whether it is a note on damage that is too small to change an answer.
    pub(crate) fn is_negligible(&self) -> bool {
        let kinds = ["cut_stacks", "heap_stacks_cut", "lost_events", "throttled"];
        self.is_note() && kinds.contains(&self.kind)
    }

    pub(crate) fn is_about_unmatched_filter(&self) -> bool {
        matches!(
            *self.notice,
            Notice::Report(ReportNotice::UnmatchedFilter { .. })
        )
    }

    /// Removes from all of `lists` each note that a filter matched nothing, unless all have it.
    pub(crate) fn keep_shared_filter_notes(mut lists: Vec<&mut Vec<Self>>) {
        let is_shared = |note: &Self| lists.iter().all(|list| list.contains(note));
        let all = lists.iter().flat_map(|list| list.iter());
        let unshared = all.filter(|note| note.is_about_unmatched_filter() && !is_shared(note));
        let unshared: Vec<_> = unshared.cloned().collect();
        for list in &mut lists {
            list.retain(|warning| !unshared.contains(warning));
        }
    }

    /// Whether a larger share of stacks lacks symbols than `other` says.
    pub(crate) fn is_worse_than(&self, other: &Self) -> bool {
        let share = |warning: &Self| match *warning.notice {
            Notice::Symbol(SymbolNotice::UnnamedFrames { percent, .. }) => percent,
            _ => 0.0,
        };
        share(self) > share(other)
    }

    /// Whether, in another run of the same program, this says what `earlier` did but for its
    /// figures. That holds only for notes and for missing symbols, which are about the program.
    /// Any other warning is about damage to one run, and the reader needs to see each.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        use SymbolNotice::{MoreUnnamedModules, UnnamedFrames};
        let lacks_symbols = matches!(
            *self.notice,
            Notice::Symbol(UnnamedFrames { .. } | MoreUnnamedModules { .. })
        );
        (self.is_note() || lacks_symbols) && self.notice.has_same_subject(&earlier.notice)
    }

    /// The figures that lack something, if this is about a part of the program that is missing from
    /// the input.
    pub(crate) fn scope(&self) -> Option<GapScope> {
        self.scope
    }

    /// The stored gap that this warning describes, if any.
    pub(crate) fn gap(&self) -> Option<&Gap> {
        match &*self.notice {
            Notice::Gap(gap) => Some(gap),
            _ => None,
        }
    }

    /// Narrows a warning about missing events, when figures outside `scope` are known to be
    /// complete.
    pub(crate) fn limited_to(self, scope: GapScope) -> Self {
        Self {
            scope: self.scope.and(Some(scope)),
            ..self
        }
    }

    /// Downgrades the warning to a note if `count` is under 1% of `all` samples, which is too few
    /// to move any share by a percentage point.
    pub(crate) fn affecting(self, count: u64, all: u64) -> Self {
        if count.saturating_mul(100) >= all {
            self
        } else {
            Self {
                severity: Severity::Note,
                scope: None,
                ..self
            }
        }
    }

    /// Puts the name of an input before the text.
    pub(crate) fn within(self, name: &str) -> Self {
        Self {
            message: format!("{name}: {}", self.message),
            ..self
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl serde::Serialize for Warning {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::WhyUnnamed;

    fn unnamed(input: &str, module: &str, percent: f64) -> Warning {
        let (module, why) = (module.to_owned(), WhyUnnamed::NoProgram);
        Warning::from(SymbolNotice::UnnamedFrames {
            module,
            percent,
            why,
        })
        .within(input)
    }

    #[test]
    fn runs_that_differ_only_in_figures_repeat_a_warning() {
        assert!(unnamed("b.data", "libz.so", 12.5).repeats(&unnamed("a.data", "libz.so", 3.0)));
    }

    #[test]
    fn modules_whose_names_differ_only_in_digits_each_keep_their_warning() {
        assert!(!unnamed("a.data", "libssl3.so", 5.0).repeats(&unnamed(
            "a.data",
            "libssl1.so",
            5.0
        )));
    }

    #[test]
    fn damage_to_one_run_is_never_a_repeat() {
        let lost = |count| Warning::from(AnalysisNotice::LostFrees { count });
        assert!(!lost(1).repeats(&lost(2)));
    }
}
