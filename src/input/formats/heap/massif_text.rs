//! Parses massif's format, which valgrind's massif and xtree reports and
//! `heaptrack_print --print-massif` write. It has three lines of header, and then snapshots that
//! may each have a tree:
//!
//! ```text
//! desc: --time-unit=B
//! cmd: ./heap
//! time_unit: B
//! snapshot=1
//! time=3048
//! mem_heap_B=3000
//! heap_tree=detailed
//! n1: 3000 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
//!  n0: 3000 0x1091A4: leak (heap.c:7)
//! ```

use super::massif_tree::{ExpansionCounter, MassifTree, NodeLine};
use crate::diagnostics::Result;
use crate::input::io::source::ByteWindow;
use crate::input::shared::expansion;
use crate::input::shared::sums::billionths;
use crate::input::shared::text::{BadLines, decimal};
use crate::model::{Catalog, StackId};

/// What the lines before the snapshots say. heaptrack 1.4 writes them after the snapshots.
#[derive(Default)]
pub struct MassifHeader {
    pub description: Option<String>,
    pub time_unit: Option<String>,
}

impl MassifHeader {
    /// A header that has not been seen counts as heaptrack's, which may write it last.
    pub fn is_from_heaptrack(&self) -> bool {
        self.description
            .as_ref()
            .is_none_or(|description| description == "heaptrack")
    }
}

/// The heap at one moment.
#[derive(Default)]
pub struct MassifSnapshot {
    /// When it was taken, in billionths of the header's `time_unit`.
    pub time: u128,
    /// The size of the heap, from `mem_heap_B`.
    pub bytes: u64,
    /// The text of its tree's root.
    pub title: String,
    /// The bytes that each stack holds. Empty if the snapshot has no tree.
    pub stack_bytes: Vec<(StackId, u64)>,
}

/// Yields the snapshots of a file, one at a time.
#[derive(Default)]
pub struct MassifParser {
    pub header: MassifHeader,
    /// The snapshot that is being read.
    snapshot: Option<MassifSnapshot>,
    /// That snapshot's tree, while it is being read.
    tree: Option<MassifTree>,
    expansion_counter: ExpansionCounter,
    bad_lines: BadLines,
    /// The number of the latest line read, for messages.
    pub last_line: u64,
}

/// Whether a line is one of those that can follow a tree.
fn follows_tree(line: &str) -> bool {
    ["#", "snapshot=", "desc:"]
        .iter()
        .any(|start| line.starts_with(start))
}

impl MassifParser {
    /// Reads the next complete snapshot. Returns `None` at the end of the text.
    pub fn next(
        &mut self,
        source: &mut ByteWindow,
        catalog: &mut Catalog,
    ) -> Result<Option<MassifSnapshot>> {
        while let Some(line) = source.next_line()? {
            let text = String::from_utf8_lossy(line.text.trim_ascii_end());
            self.last_line = line.number;
            self.expansion_counter.input_bytes += line.text.len() as u64 + u64::from(line.ended);
            // A truncated last frame would be mistaken for a different one.
            let may_be_cut = !line.ended && self.tree.is_some() && !text.ends_with([')', '.', '?']);
            if text.is_empty() || may_be_cut {
                continue;
            }
            let mut finished = None;
            if let Some(tree) = &mut self.tree {
                if let Some(node) = NodeLine::parse(&text) {
                    tree.add(catalog, &node, &mut self.expansion_counter)?;
                    if tree.is_complete() {
                        return self.end_tree(catalog);
                    }
                    continue;
                }
                // heaptrack lists fewer callers than it counts. From valgrind, such a tree is
                // damaged.
                if !(self.header.is_from_heaptrack() && follows_tree(&text)) {
                    self.tree = None;
                    if line.ended {
                        self.bad_lines.add(line.number);
                    }
                    continue;
                }
                finished = self.end_tree(catalog)?;
            }
            if text == "heap_tree=empty" {
                finished = self.snapshot.take();
            } else if self.read_setting(&text).is_none() && line.ended {
                self.bad_lines.add(line.number);
            }
            if finished.is_some() {
                return Ok(finished);
            }
        }
        if self.header.is_from_heaptrack()
            && self.tree.as_ref().is_some_and(MassifTree::is_accounted_for)
        {
            return self.end_tree(catalog);
        }
        Ok(None)
    }

    /// Reads a `key=value` or `key: value` line, or a comment. Returns `None` if it is malformed.
    fn read_setting(&mut self, line: &str) -> Option<()> {
        let Some((key, value)) = line.split_once([':', '=']) else {
            return line.starts_with('#').then_some(());
        };
        let value = value.trim();
        match key {
            "cmd" | "mem_heap_extra_B" | "mem_stacks_B" => {}
            "desc" => self.header.description = Some(value.to_owned()),
            "time_unit" => self.header.time_unit = Some(value.to_owned()),
            "snapshot" => self.snapshot = Some(MassifSnapshot::default()),
            "time" => self.snapshot.get_or_insert_default().time = billionths(value.as_bytes())?,
            "mem_heap_B" => {
                self.snapshot.get_or_insert_default().bytes = decimal(value.as_bytes())?
            }
            "heap_tree" if matches!(value, "detailed" | "peak") => {
                self.tree = Some(MassifTree::default())
            }
            _ => return None,
        }
        Some(())
    }

    /// Closes the open tree, and returns the snapshot that it completes.
    fn end_tree(&mut self, catalog: &mut Catalog) -> Result<Option<MassifSnapshot>> {
        let mut tree = self.tree.take().unwrap_or_default();
        tree.end_nodes_from(0, catalog, &mut self.expansion_counter)?;
        Ok(Some(MassifSnapshot {
            title: tree.title,
            stack_bytes: tree.stack_bytes,
            ..self.snapshot.take().unwrap_or_default()
        }))
    }

    /// Warns of truncation and malformed lines, and checks the limits on expansion.
    pub fn finish(&self, catalog: &mut Catalog) -> Result<()> {
        if self.snapshot.is_some() {
            catalog.mark_truncated(format!(
                "truncated inside the snapshot at line {}",
                self.last_line
            ));
        }
        self.bad_lines.report(catalog, "massif's output");
        expansion::check(catalog, self.expansion_counter.input_bytes)
    }
}
