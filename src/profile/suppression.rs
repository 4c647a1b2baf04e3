//! Which leaks are to be left out: those whose stacks have a function, a module or a source file that a pattern matches.

use super::{Pattern, View};
use crate::model::{Catalog, Line, Location, StackId};
use crate::recording::Recording;

pub struct Suppressor<'a> {
    recording: &'a Recording,
    /// By location. Empty if nothing matches.
    is_matched: Vec<bool>,
}

impl<'a> Suppressor<'a> {
    /// With the view's patterns, and those that the input declares.
    pub fn new(recording: &'a Recording, view: &View, catalog: &Catalog) -> Self {
        let declared = catalog.suppressions.iter().map(|template| Pattern::from_suppression(template));
        let patterns: Vec<_> = view.rules.suppressions.iter().cloned().chain(declared).collect();
        if patterns.is_empty() {
            return Self { recording, is_matched: Vec::new() };
        }
        let code = &recording.code;
        let matches = |text: &str| !text.is_empty() && patterns.iter().any(|pattern| pattern.matches(text));
        let by_module: Vec<_> = code.modules.iter().map(|module| matches(&module.path)).collect();
        // Many lines share each name and each file.
        let mut by_string = vec![None; code.strings.len()];
        let mut has_match = |line: &Line| {
            let symbol = code[line.symbol];
            let mut texts =
                [symbol.name, line.file].into_iter().chain(code.details(symbol.function).aliases.iter().copied());
            texts.any(|text| *by_string[text.index()].get_or_insert_with(|| matches(&code.strings[text])))
        };
        let is_matched = |location: &Location| {
            by_module[location.module.index()] || code.lines[location.line_range()].iter().any(&mut has_match)
        };
        let mut is_matched: Vec<_> = code.locations.iter().map(is_matched).collect();
        if !is_matched.contains(&true) {
            is_matched.clear();
        }
        Self { recording, is_matched }
    }

    /// The allocator's frames count too, though they are not shown.
    pub fn matches(&self, stack: StackId) -> bool {
        !self.is_matched.is_empty()
            && self.recording.stacks.frames(stack).any(|location| self.is_matched[location.index()])
    }
}
