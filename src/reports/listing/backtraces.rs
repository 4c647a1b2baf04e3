//! The backtraces of a listing, which are symbolized one at a time while the input is read.

use crate::diagnostics::{Result, Warning};
use crate::model::{Catalog, LocationId, Map, StackId};
use crate::profile::{
    EntryId, EntryTable, FunctionMatcher, StackFilter, StackVerdict, StripPolicy, View,
};
use crate::symbols::{Locator, Symbolizer};

/// Symbolizes and filters stacks as they arrive, and caches the result for each distinct one.
pub struct Backtraces<'a> {
    pub symbolizer: Symbolizer<'a>,
    entries: EntryTable,
    filter: StackFilter<'a>,
    /// Whether the input's rules for stripping frames are applied.
    strips: bool,
    /// The frames to show for each stack seen, or `None` if the filters reject it.
    known: Map<StackId, Option<Box<[EntryId]>>>,
    /// Whether the filters have rejected any stack.
    pub is_filtered: bool,
}

impl<'a> Backtraces<'a> {
    pub fn new(
        view: &'a View,
        locator: &'a Locator,
        recording: Option<&'a std::path::Path>,
    ) -> Self {
        Self {
            symbolizer: Symbolizer::new(locator, recording),
            entries: EntryTable::new(view.frame_format),
            filter: StackFilter::new(&view.rules, None),
            strips: !view.rules.no_strip && !locator.options.no_names,
            known: Map::default(),
            is_filtered: false,
        }
    }

    /// A note on each pattern that has matched no frame so far.
    pub fn unmatched(&self) -> Vec<Warning> {
        let matcher = FunctionMatcher {
            code: &self.symbolizer.code,
            entries: &self.entries,
        };
        self.filter.unmatched(matcher, |_| true)
    }

    /// The names of the frames of `stack`, innermost first, or `None` if the filters reject it.
    pub fn names(&mut self, catalog: &Catalog, stack: StackId) -> Result<Option<Vec<&str>>> {
        if !self.known.contains_key(&stack) {
            let shown = self.shown_frames(catalog, stack)?;
            self.is_filtered |= shown.is_none();
            self.known.insert(stack, shown.map(Vec::into_boxed_slice));
        }
        Ok(self.known[&stack]
            .as_ref()
            .map(|shown| shown.iter().map(|&id| self.entries.name(id)).collect()))
    }

    fn shown_frames(&mut self, catalog: &Catalog, stack: StackId) -> Result<Option<Vec<EntryId>>> {
        let frames = catalog.stacks.frames(stack);
        if catalog.stacks.depth(stack) > 0 {
            self.symbolizer.symbolize(catalog, frames.clone())?;
        }
        let code = &self.symbolizer.code;
        let strip_policy = StripPolicy::of_events(catalog.conventions.stripping, self.strips);
        let locations: Vec<_> = frames.map(|frame| LocationId(frame.0)).collect();
        let mut shown = Vec::new();
        for location in strip_policy
            .without_unnamed_leaf(code, &locations)
            .iter()
            .map(|&location| &code[location])
        {
            for line in strip_policy.shown_lines(code, location, self.entries.format) {
                shown.push(self.entries.entry_for_line(code, location, line));
            }
        }
        self.filter.classify_new_entries(FunctionMatcher {
            code,
            entries: &self.entries,
        });
        if self.filter.verdict_for(&shown) != StackVerdict::Kept {
            return Ok(None);
        }
        self.filter.rewrite(&mut shown);
        Ok(Some(shown))
    }
}
