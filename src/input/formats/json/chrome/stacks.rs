//! The stacks that events carry: as `sf`, the key of a frame in `stackFrames`, or as `stack`, a list of names with the
//! outermost first. `stackFrames` may come after the events, so they are numbered first and looked up at the end.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::raw::{Event, Raw};
use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::model::{Catalog, Map, StackId, Strings, limits};

#[derive(serde::Deserialize)]
pub struct StackFrame {
    name: String,
    parent: Option<Box<RawValue>>,
}

/// The number of one distinct `sf` or `stack`.
pub type StackNumber = crate::model::StrId;

#[derive(Default)]
pub struct OwnStacks {
    pub frames: BTreeMap<String, StackFrame>,
    /// The JSON of each.
    written: Strings,
}

/// The stacks once all of the input has been read.
pub struct Resolved<'s> {
    written: &'s Strings,
    /// By key, the number in `tree` of each of `stackFrames`.
    calls: Map<&'s str, usize>,
    tree: CallTree,
    known: Map<StackNumber, StackId>,
}

impl OwnStacks {
    /// `None` if the event has no stack.
    #[inline]
    pub fn number(&mut self, event: &Event<'_>) -> Option<StackNumber> {
        let json = if event.stack.json().starts_with('[') {
            event.stack.json()
        } else {
            event.sf.json()
        };
        (!json.is_empty()).then(|| self.written.intern(json))
    }

    pub fn resolve(&self, catalog: &mut Catalog) -> Result<Resolved<'_>> {
        let calls: Map<&str, usize> = self.frames.keys().map(String::as_str).zip(0..).collect();
        let mut tree = CallTree::default();
        for StackFrame { name, parent } in self.frames.values() {
            let key = parent.as_deref().map(|parent| Raw::from(parent).text());
            let caller = key
                .map(|key| calls.get(&*key).copied().ok_or_else(|| missing(&key)))
                .transpose()?;
            tree.push(Some(catalog.named_frame(name)), caller);
        }
        Ok(Resolved {
            written: &self.written,
            calls,
            tree,
            known: Map::default(),
        })
    }
}

fn missing(key: &str) -> Error {
    Error::input(format!("stackFrames has no '{key:.40}'"))
}

impl Resolved<'_> {
    /// `None` if it is a key that `stackFrames` lacks.
    pub fn find(&mut self, catalog: &mut Catalog, number: StackNumber) -> Result<Option<StackId>> {
        if let Some(&stack) = self.known.get(&number) {
            return Ok(Some(stack));
        }
        let json = &self.written[number];
        let stack = if let Ok(names) = serde_json::from_str::<Vec<Raw<'_>>>(json) {
            limits::check_depth(names.len())?;
            let frames: Vec<_> = names
                .iter()
                .rev()
                .map(|name| catalog.named_frame(&name.text()))
                .collect();
            catalog.stack(&frames)?
        } else if let Some(&call) = self.calls.get(&*Raw(json).text()) {
            self.tree.stack(catalog, call)?
        } else {
            return Ok(None);
        };
        self.known.insert(number, stack);
        Ok(Some(stack))
    }

    /// The stack of a sample, which is nothing without it.
    pub fn require(&mut self, catalog: &mut Catalog, number: StackNumber) -> Result<StackId> {
        self.find(catalog, number)?
            .ok_or_else(|| missing(&Raw(&self.written[number]).text()))
    }
}
