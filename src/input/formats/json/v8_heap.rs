//! Reads V8's `.heapprofile`: a tree of calls, each with an estimate of the live bytes that it
//! allocated.
//!
//! ```text
//! {"head": {"callFrame": {"functionName": "(root)"}, "selfSize": 0, "children": [
//!   {"callFrame": {"functionName": "load"}, "selfSize": 524288, "children": []}]}}
//! ```

use super::keys::{has_key, has_top_key};
use super::stream::JsonStream;
use super::v8_calls::V8CallTree;
use super::v8_nested::NestedV8Tree;
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::formats::heap::send_totals;
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Conventions, EventKind, HeapTotals, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "V8 heap profile",
    recognise: |head| has_top_key(head, "head", "{") && has_key(head, "selfSize", ""),
    read,
    conventions: &Conventions::HEAP,
};

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut stream = JsonStream::new(source);
    let mut tree = NestedV8Tree::default();
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "head" => tree = NestedV8Tree::read(&mut stream)?,
            _ => stream.skip_value()?,
        }
    }
    stream.expect_end()?;
    let mut calls = V8CallTree::default();
    calls.add(catalog, &tree.nodes)?;
    catalog.has_frees = true;
    catalog.warn(ReadingNotice::SampledHeap);
    let kind = catalog.declare_kind(EventKind::sampled("in use", Unit::BYTES));
    for (node, &size) in tree
        .nodes
        .iter()
        .zip(&tree.sizes)
        .filter(|&(_, &size)| size > 0.0)
    {
        let stack = calls.stack_at(catalog, node.id, None)?;
        send_totals(
            catalog,
            sink,
            kind,
            stack,
            &HeapTotals {
                live_bytes: size.round() as u64,
                ..HeapTotals::default()
            },
        )?;
    }
    expansion::check(catalog, source.offset())
}
