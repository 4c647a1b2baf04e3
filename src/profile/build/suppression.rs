//! Leak suppressions, as in LeakSanitizer. A leak is left out if a pattern matches a function, a
//! module or a source file on its stack.

use crate::diagnostics::{AnalysisNotice, ReadingNotice, Warning};
use crate::model::{Catalog, Code, FunctionLine, Location, Set, StackId, Weight};
use crate::profile::{Pattern, View};
use crate::recording::Recording;

/// Tests the recorded stacks of one input against the suppressions.
pub struct Suppressor<'a> {
    recording: &'a Recording,
    view: &'a View,
    /// Whether any pattern matches each location, indexed by location. Empty if none matches.
    is_matched: Vec<bool>,
    /// Whether any of the user's patterns matches.
    has_user_match: bool,
    /// The text of each pattern that came with the input, as in a heaptrack file, and that matches
    /// a function.
    used_input_patterns: Vec<String>,
}

/// For each location, whether any of `patterns` matches it. Empty if no location matches.
fn matched_locations(code: &Code, patterns: &[Pattern]) -> Vec<bool> {
    if patterns.is_empty() {
        return Vec::new();
    }
    let matches =
        |text: &str| !text.is_empty() && patterns.iter().any(|pattern| pattern.matches(text));
    let by_module: Vec<_> = code
        .modules
        .iter()
        .map(|module| matches(&module.path))
        .collect();
    // Many lines share each name and each file.
    let mut by_string = vec![None; code.strings.len()];
    let mut has_match = |line: &FunctionLine| {
        let symbol = code[line.symbol];
        let mut texts = [symbol.name, line.file]
            .into_iter()
            .chain(code.details(symbol.function).aliases.iter().copied());
        texts.any(|text| {
            *by_string[text.index()].get_or_insert_with(|| matches(&code.strings[text]))
        })
    };
    let is_matched = |location: &Location| {
        by_module[location.module.index()]
            || code.lines[location.line_range()].iter().any(&mut has_match)
    };
    let is_matched: Vec<_> = code.locations.iter().map(is_matched).collect();
    if is_matched.contains(&true) {
        is_matched
    } else {
        Vec::new()
    }
}

impl<'a> Suppressor<'a> {
    /// Uses both the view's patterns and those that come with the input.
    pub fn new(recording: &'a Recording, view: &'a View, catalog: &Catalog) -> Self {
        let code = &recording.code;
        let patterns: Vec<_> = catalog
            .suppressions
            .iter()
            .map(|template| Pattern::from_suppression(template))
            .collect();
        let mut is_matched = matched_locations(code, &patterns);
        let matched = code
            .locations
            .iter()
            .zip(&is_matched)
            .filter(|(_, is_matched)| **is_matched);
        let lines = matched.flat_map(|(location, _)| &code.lines[location.line_range()]);
        let names: Set<_> = lines
            .map(|line| &code.strings[code[line.symbol].name])
            .collect();
        let used = catalog.suppressions.iter().zip(&patterns);
        let used = used.filter(|(_, pattern)| names.iter().any(|name| pattern.matches(name)));
        let used_input_patterns = used.map(|(template, _)| template.clone()).collect();
        let by_view = matched_locations(code, &view.rules.suppressions);
        is_matched.resize(is_matched.len().max(by_view.len()), false);
        is_matched
            .iter_mut()
            .zip(&by_view)
            .for_each(|(either, by_view)| *either |= by_view);
        Self {
            recording,
            view,
            is_matched,
            has_user_match: !by_view.is_empty(),
            used_input_patterns,
        }
    }

    /// Whether a leak from `stack` is suppressed. The allocator's frames are matched too, though
    /// they are not shown.
    pub fn matches(&self, stack: StackId) -> bool {
        !self.is_matched.is_empty()
            && self
                .recording
                .stacks
                .frames(stack)
                .any(|location| self.is_matched[location.index()])
    }

    /// The note for a report by `weight` from which `bytes` of leaks were left out, or for one
    /// whose suppressions matched nothing.
    pub fn notice(&self, bytes: u64, weight: &Weight) -> Option<Warning> {
        let patterns = self.view.rules.suppressions.len() as u64;
        // `trace memory`, which counts the heap by default, shows leaks under any weight.
        let shows_leaks = *weight == Weight::Leaked || self.view.events.heap.counts_heap_by_default;
        if patterns > 0 && !self.has_user_match {
            Some(ReadingNotice::UnusedSuppressions { count: patterns }.into())
        } else if bytes > 0 && !self.used_input_patterns.is_empty() && shows_leaks {
            Some(
                ReadingNotice::OwnSuppressions {
                    bytes,
                    templates: self.used_input_patterns.clone(),
                }
                .into(),
            )
        } else {
            (bytes > 0 && *weight == Weight::Leaked)
                .then(|| AnalysisNotice::Suppressed { bytes }.into())
        }
    }
}
