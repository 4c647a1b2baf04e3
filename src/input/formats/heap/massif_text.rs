//! The text of massif's format, which valgrind's massif and xtree reports and `heaptrack_print --print-massif` write:
//! three lines of header, and snapshots that may each have a tree.

use super::massif_tree::{Effort, NodeLine, Tree};
use crate::diagnostics::Result;
use crate::input::formats::text::{BadLines, decimal};
use crate::input::io::source::ByteWindow;
use crate::input::shared::expansion;
use crate::input::shared::sums::billionths;
use crate::model::{Catalog, StackId};

/// What the lines before the snapshots say. heaptrack 1.4 writes them after the snapshots.
#[derive(Default)]
pub struct Header {
    pub description: Option<String>,
    pub time_unit: Option<String>,
}

impl Header {
    pub fn is_from_heaptrack(&self) -> bool {
        self.description
            .as_ref()
            .is_none_or(|description| description == "heaptrack")
    }
}

#[derive(Default)]
pub struct Snapshot {
    /// In billionths of the header's unit.
    pub time: u128,
    pub bytes: u64,
    /// The text of its tree's root.
    pub title: String,
    /// What each stack holds. Empty if it has no tree.
    pub held: Vec<(StackId, u64)>,
}

#[derive(Default)]
pub struct Parser {
    pub header: Header,
    /// The snapshot that is being read, and its tree.
    snapshot: Option<Snapshot>,
    tree: Option<Tree>,
    effort: Effort,
    bad_lines: BadLines,
    pub last_line: u64,
}

/// Whether a line is one of those that can follow a tree.
fn follows_tree(line: &str) -> bool {
    ["#", "snapshot=", "desc:"]
        .iter()
        .any(|start| line.starts_with(start))
}

impl Parser {
    /// The next whole snapshot, or `None` at the end of the text.
    pub fn next(
        &mut self,
        source: &mut ByteWindow,
        catalog: &mut Catalog,
    ) -> Result<Option<Snapshot>> {
        while let Some(line) = source.next_line()? {
            let text = String::from_utf8_lossy(line.text.trim_ascii_end());
            self.last_line = line.number;
            self.effort.input_bytes += line.text.len() as u64 + u64::from(line.ended);
            // A last frame that is cut would pass for another.
            let may_be_cut = !line.ended && self.tree.is_some() && !text.ends_with([')', '.', '?']);
            if text.is_empty() || may_be_cut {
                continue;
            }
            let mut finished = None;
            if let Some(tree) = &mut self.tree {
                if let Some(node) = NodeLine::parse(&text) {
                    tree.add(catalog, &node, &mut self.effort)?;
                    if tree.is_whole() {
                        return self.end_tree(catalog);
                    }
                    continue;
                }
                // heaptrack lists fewer callers than it counts. From valgrind, such a tree is damaged.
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
            } else if self.take_setting(&text).is_none() && line.ended {
                self.bad_lines.add(line.number);
            }
            if finished.is_some() {
                return Ok(finished);
            }
        }
        if self.header.is_from_heaptrack() && self.tree.as_ref().is_some_and(Tree::is_accounted_for)
        {
            return self.end_tree(catalog);
        }
        Ok(None)
    }

    /// `None` if the line is malformed.
    fn take_setting(&mut self, line: &str) -> Option<()> {
        let Some((key, value)) = line.split_once([':', '=']) else {
            return line.starts_with('#').then_some(());
        };
        let value = value.trim();
        match key {
            "cmd" | "mem_heap_extra_B" | "mem_stacks_B" => {}
            "desc" => self.header.description = Some(value.to_owned()),
            "time_unit" => self.header.time_unit = Some(value.to_owned()),
            "snapshot" => self.snapshot = Some(Snapshot::default()),
            "time" => self.snapshot.get_or_insert_default().time = billionths(value.as_bytes())?,
            "mem_heap_B" => {
                self.snapshot.get_or_insert_default().bytes = decimal(value.as_bytes())?
            }
            "heap_tree" if matches!(value, "detailed" | "peak") => {
                self.tree = Some(Tree::default())
            }
            _ => return None,
        }
        Some(())
    }

    fn end_tree(&mut self, catalog: &mut Catalog) -> Result<Option<Snapshot>> {
        let mut tree = self.tree.take().unwrap_or_default();
        tree.end_nodes_from(0, catalog, &mut self.effort)?;
        Ok(Some(Snapshot {
            title: tree.title,
            held: tree.held,
            ..self.snapshot.take().unwrap_or_default()
        }))
    }

    /// Reports the damage that the text had.
    pub fn finish(&self, catalog: &mut Catalog) -> Result<()> {
        if self.snapshot.is_some() {
            catalog.cut(format!(
                "truncated inside the snapshot at line {}",
                self.last_line
            ));
        }
        self.bad_lines.report(catalog, "massif's output");
        expansion::check(catalog, self.effort.input_bytes)
    }
}
