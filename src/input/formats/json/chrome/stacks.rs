//! The stacks that events carry: as `sf`, the key of a frame in `stackFrames`, or as `stack`, a
//! list of names with the outermost first. `stackFrames` may come after the events, so they are
//! numbered first and looked up at the end.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::raw_event::{ChromeEvent, RawJson};
use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::model::{Catalog, Map, StackId, Strings, limits};

/// An entry of `stackFrames`. `parent` is the key of its caller.
#[derive(serde::Deserialize)]
pub struct ChromeStackFrame {
    name: String,
    parent: Option<Box<RawValue>>,
}

/// Identifies one distinct value of `sf` or `stack`.
pub type EventStackId = crate::model::StrId;

/// Collects the stacks that events carry, while the input is being read.
#[derive(Default)]
pub struct EventStacks {
    pub frames: BTreeMap<String, ChromeStackFrame>,
    /// The JSON of each distinct `sf` or `stack`.
    json_texts: Strings,
}

/// Turns [`EventStackId`]s into stacks, once all of the input has been read.
pub struct EventStackResolver<'s> {
    json_texts: &'s Strings,
    /// The index in `tree` of each entry of `stackFrames`, by its key.
    calls: Map<&'s str, usize>,
    tree: CallTree,
    cache: Map<EventStackId, StackId>,
}

impl EventStacks {
    /// The id of the event's own stack, or `None` if it has none.
    #[inline]
    pub fn intern(&mut self, event: &ChromeEvent<'_>) -> Option<EventStackId> {
        let json = if event.stack.json().starts_with('[') {
            event.stack.json()
        } else {
            event.sf.json()
        };
        (!json.is_empty()).then(|| self.json_texts.intern(json))
    }

    /// Links the entries of `stackFrames` into a tree. Fails if a parent is missing.
    pub fn resolve(&self, catalog: &mut Catalog) -> Result<EventStackResolver<'_>> {
        let calls: Map<&str, usize> = self.frames.keys().map(String::as_str).zip(0..).collect();
        let mut tree = CallTree::default();
        for ChromeStackFrame { name, parent } in self.frames.values() {
            let key = parent.as_deref().map(|parent| RawJson::from(parent).text());
            let caller = key
                .map(|key| calls.get(&*key).copied().ok_or_else(|| missing(&key)))
                .transpose()?;
            tree.push(Some(catalog.named_frame(name)), caller);
        }
        Ok(EventStackResolver {
            json_texts: &self.json_texts,
            calls,
            tree,
            cache: Map::default(),
        })
    }
}

fn missing(key: &str) -> Error {
    Error::input(format!("stackFrames has no '{key:.40}'"))
}

impl EventStackResolver<'_> {
    /// The stack with this id, or `None` if it is a key that `stackFrames` lacks.
    pub fn find(&mut self, catalog: &mut Catalog, number: EventStackId) -> Result<Option<StackId>> {
        if let Some(&stack) = self.cache.get(&number) {
            return Ok(Some(stack));
        }
        let json = &self.json_texts[number];
        let stack = if let Ok(names) = serde_json::from_str::<Vec<RawJson<'_>>>(json) {
            limits::check_depth(names.len())?;
            let frames: Vec<_> = names
                .iter()
                .rev()
                .map(|name| catalog.named_frame(&name.text()))
                .collect();
            catalog.stack(&frames)?
        } else if let Some(&call) = self.calls.get(&*RawJson(json).text()) {
            self.tree.stack(catalog, call)?
        } else {
            return Ok(None);
        };
        self.cache.insert(number, stack);
        Ok(Some(stack))
    }

    /// The stack with this id, or an error if it is missing. A sample is useless without its stack.
    pub fn require(&mut self, catalog: &mut Catalog, number: EventStackId) -> Result<StackId> {
        self.find(catalog, number)?
            .ok_or_else(|| missing(&RawJson(&self.json_texts[number]).text()))
    }
}
