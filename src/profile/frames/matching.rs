//! Finds the functions that a user's pattern or name refers to. Every option that names a function
//! accepts its name, its label or any of its aliases.

use super::entries::{EntryId, EntryTable};
use super::labels::LabelledFunction;
use super::pattern::Pattern;
use crate::model::Code;

/// Tests entries against names and patterns.
#[derive(Clone, Copy)]
pub struct FunctionMatcher<'a> {
    pub code: &'a Code,
    pub entries: &'a EntryTable,
}

impl FunctionMatcher<'_> {
    /// Whether `test` accepts the entry's name, an alias, or a label that it could get. Labels with
    /// a qualifier in brackets, such as `read [libc.so.6]`, are tried only `with_brackets`.
    /// Otherwise `--focus libc` would match every function in that library.
    fn any_name(&self, id: EntryId, with_brackets: bool, test: impl Fn(&str) -> bool) -> bool {
        let Self { code, entries } = *self;
        let name = &entries.texts[entries.info(id).bare_name];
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
        patterns
            .iter()
            .any(|pattern| self.any_name(id, pattern.has_bracket(), |text| pattern.matches(text)))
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

    /// The entries of the functions called `name`. If there are none, it gives those whose names
    /// are `name` followed by a list of parameters.
    pub fn entries_named(&self, name: &str) -> Vec<EntryId> {
        let is_called = |id: &EntryId| {
            self.entries.name(*id) == name
                || self.any_name(*id, name.contains(" ["), |text| text == name)
        };
        let takes_parameters = |id: &EntryId| {
            self.any_name(*id, false, |text| {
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
