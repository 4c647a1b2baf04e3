//! Which functions the user means. Every flag that names one goes by a name, a label or any alias.

use super::entries::{Entries, EntryId};
use super::labels::LabelledFunction;
use super::pattern::Pattern;
use crate::model::Code;

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub code: &'a Code,
    pub entries: &'a Entries,
}

impl Matcher<'_> {
    /// Labels with a place in brackets are tried only `with_brackets`, or `--focus libc` would match all that is in it.
    fn any_spelling(&self, id: EntryId, with_brackets: bool, test: impl Fn(&str) -> bool) -> bool {
        let Self { code, entries } = *self;
        let name = &entries.texts[entries.facts(id).bare_name];
        let aliases = entries
            .frame(id)
            .map_or(&[][..], |frame| &code.details(frame.function).aliases);
        test(name)
            || aliases.iter().any(|&alias| test(&code.strings[alias]))
            || LabelledFunction::of(code, entries, id)
                .possible_labels(with_brackets)
                .any(|label| label != name && test(&label))
    }

    pub fn matches_any(&self, id: EntryId, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|pattern| {
            self.any_spelling(id, pattern.has_bracket(), |text| pattern.matches(text))
        })
    }

    /// The paths of an entry's module and of its source file. Each is empty if it is not known.
    pub fn paths(&self, id: EntryId) -> [&str; 2] {
        self.entries.frame(id).map_or(["", ""], |frame| {
            let details = self.code.details(frame.function);
            [
                self.code[details.module].file_path(),
                &self.code.strings[details.file],
            ]
        })
    }

    /// Whether one of `patterns` matches the path of the entry's module or of its source file.
    pub fn is_in_any(&self, id: EntryId, patterns: &[Pattern]) -> bool {
        let mut known = self.paths(id).into_iter().filter(|path| !path.is_empty());
        known.any(|path| patterns.iter().any(|pattern| pattern.matches(path)))
    }

    /// The entries of the functions called `name`. If there are none, of those that have parameters after that name.
    pub fn called(&self, name: &str) -> Vec<EntryId> {
        let is_called = |id: &EntryId| {
            self.entries.name(*id) == name
                || self.any_spelling(*id, name.contains(" ["), |text| text == name)
        };
        let takes_parameters = |id: &EntryId| {
            self.any_spelling(*id, false, |text| {
                text.strip_prefix(name)
                    .is_some_and(|rest| rest.starts_with('('))
            })
        };
        let exact: Vec<_> = self.entries.ids().filter(is_called).collect();
        if exact.is_empty() {
            self.entries.ids().filter(takes_parameters).collect()
        } else {
            exact
        }
    }
}
