//! valgrind's massif: snapshots of the bytes in use. Some have a tree, whose root is the allocator and whose children
//! are callers.

use super::valgrind;
use crate::input::text::{BadLines, decimal};
use crate::input::{Format, Reading, expansion};
use crate::model::{
    Catalog, Conventions, Event, FrameId, HeapTotals, Kind, KindId, Meaning, Moment, NamedFrame, ReadingNotice, Result,
    Sink, StackId, Unit,
};

pub const FORMAT: Format = Format {
    name: "massif",
    recognise: |head| {
        head.trim_ascii_start().starts_with(b"desc:") && memchr::memmem::find(head, b"\ntime_unit: ").is_some()
    },
    read,
    conventions: &Conventions::HEAP,
};

/// A line of a tree: `nCALLERS: BYTES FRAME`.
struct NodeLine<'a> {
    callers: u64,
    bytes: u64,
    frame: &'a str,
}

impl<'a> NodeLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (callers, rest) = line.trim_start().strip_prefix('n')?.split_once(": ")?;
        let (bytes, frame) = rest.split_once(' ')?;
        Some(Self { callers: decimal(callers.as_bytes())?, bytes: decimal(bytes.as_bytes())?, frame })
    }
}

/// A node whose callers are still being listed.
struct OpenNode {
    callers_left: u64,
    /// Those that no caller has accounted for yet.
    bytes: u64,
}

/// How much work the trees have been. A short line can stand for a stack of any depth, and for the same one again.
#[derive(Default)]
struct Effort {
    frames: u64,
    input_bytes: u64,
}

/// A tree, as far as it has been read.
#[derive(Default)]
struct Tree {
    open: Vec<OpenNode>,
    /// Of the open nodes but the root.
    frames: Vec<NamedFrame>,
    /// Of those of the frames that have been in a stack. A frame's id depends on the one after it.
    ids: Vec<FrameId>,
    held: Vec<(StackId, u64)>,
}

impl Tree {
    fn add(&mut self, catalog: &mut Catalog, line: &NodeLine<'_>, effort: &mut Effort) -> Result<()> {
        if let Some(callee) = self.open.last_mut() {
            callee.callers_left -= 1;
            callee.bytes = callee.bytes.saturating_sub(line.bytes);
            let is_rest = line.frame.starts_with("in ") && line.frame.contains("threshold");
            self.frames.push(valgrind::frame(catalog, if is_rest { "[below the threshold]" } else { line.frame }));
        }
        self.open.push(OpenNode { callers_left: line.callers, bytes: line.bytes });
        while let Some(node) = self.open.pop_if(|node| node.callers_left == 0) {
            // An empty heap still has a row, which tells it from a snapshot without a tree.
            if node.bytes > 0 || (self.open.is_empty() && self.held.is_empty()) {
                effort.frames += self.frames.len() as u64;
                expansion::check_frame_count(effort.frames, effort.input_bytes)?;
                let stack = self.stack(catalog)?;
                self.held.push((stack, node.bytes));
            }
            self.frames.pop();
            self.ids.truncate(self.frames.len().saturating_sub(1));
        }
        Ok(())
    }

    /// The stack of the open nodes.
    fn stack(&mut self, catalog: &mut Catalog) -> Result<StackId> {
        for depth in self.ids.len()..self.frames.len() {
            self.ids.push(valgrind::frame_at(catalog, &self.frames, depth));
        }
        catalog.stack(&self.ids)
    }
}

/// The size of the whole heap at some time.
#[derive(Clone, Copy)]
struct Level {
    time: u64,
    bytes: u64,
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    kind: KindId,
    /// What a time is multiplied by to be on our clock.
    scale: u64,
    time: u64,
    bytes: u64,
    tree: Option<Tree>,
    effort: Effort,
    has_trees: bool,
    /// The snapshots before the first tree. If none comes, they are all that there is to show.
    early: Vec<Level>,
    /// Whether the latest snapshot had one.
    ends_with_tree: bool,
    is_inside_snapshot: bool,
}

impl Reader<'_> {
    /// `None` if the line is malformed.
    fn take(&mut self, line: &str) -> Result<Option<()>> {
        if let Some(mut tree) = self.tree.take() {
            let Some(node) = NodeLine::parse(line) else { return Ok(None) };
            tree.add(self.catalog, &node, &mut self.effort)?;
            if tree.open.is_empty() {
                self.send(&tree.held)?;
            } else {
                self.tree = Some(tree);
            }
            return Ok(Some(()));
        }
        let number = |digits: &str| decimal(digits.as_bytes());
        let Some((key, value)) = line.split_once([':', '=']) else { return Ok(line.starts_with('#').then_some(())) };
        match (key, value.trim(), number(value)) {
            ("desc" | "cmd" | "mem_heap_extra_B" | "mem_stacks_B", ..) => {}
            ("time_unit", unit, _) => self.set_clock(unit),
            ("snapshot", ..) => self.is_inside_snapshot = true,
            ("time", _, Some(time)) => self.time = time.saturating_mul(self.scale).max(self.time),
            ("mem_heap_B", _, Some(bytes)) => self.bytes = bytes,
            ("heap_tree", "empty", _) => self.send(&[])?,
            ("heap_tree", "detailed" | "peak", _) => self.tree = Some(Tree::default()),
            _ => return Ok(None),
        }
        Ok(Some(()))
    }

    fn set_clock(&mut self, unit: &str) {
        match unit {
            "ms" => self.scale = 1_000_000,
            "B" => self.catalog.warn(ReadingNotice::ClockCounts { what: "byte allocated or freed" }),
            _ => self.catalog.warn(ReadingNotice::ClockCounts { what: "instruction" }),
        }
    }

    fn send(&mut self, held: &[(StackId, u64)]) -> Result<()> {
        self.is_inside_snapshot = false;
        self.ends_with_tree = !held.is_empty();
        self.has_trees |= self.ends_with_tree;
        self.early.push(Level { time: self.time, bytes: self.bytes });
        if self.has_trees {
            let levels = std::mem::take(&mut self.early);
            for (number, &level) in (1..).zip(&levels) {
                self.send_snapshot(level, if number == levels.len() { held } else { &[] })?;
            }
        }
        Ok(())
    }

    fn send_snapshot(&mut self, Level { time, bytes }: Level, held: &[(StackId, u64)]) -> Result<()> {
        let level = (Moment::Level, StackId::default(), bytes);
        let stacks = held.iter().map(|&(stack, bytes)| (Moment::InSeries, stack, bytes));
        for (moment, stack, live_bytes) in [level].into_iter().chain(stacks) {
            let totals = HeapTotals { live_bytes, moment, ..HeapTotals::default() };
            // Snapshots do not add up, so only the heap's weights count them.
            let event = Event { time, count: 0, period: 0, ..Event::new(self.kind, stack) };
            self.sink.event(self.catalog, &Event { meaning: Meaning::Heap(&totals), ..event })?;
        }
        Ok(())
    }
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    catalog.has_times = true;
    catalog.has_frees = true;
    let mut reader = Reader {
        kind: catalog.declare(Kind { unit: Unit::BYTES, ..Kind::new("snapshot") }),
        catalog,
        sink,
        scale: 1,
        time: 0,
        bytes: 0,
        tree: None,
        effort: Effort::default(),
        has_trees: false,
        early: Vec::new(),
        ends_with_tree: false,
        is_inside_snapshot: false,
    };
    let mut bad_lines = BadLines::default();
    let mut last_line = 0;
    while let Some(line) = source.next_line()? {
        let text = String::from_utf8_lossy(line.text.trim_ascii_end());
        last_line = line.number;
        reader.effort.input_bytes += line.text.len() as u64 + u64::from(line.ended);
        // A last frame that is cut would pass for another.
        let may_be_cut = !line.ended && reader.tree.is_some() && !text.ends_with([')', '.', '?']);
        if !text.is_empty() && !may_be_cut && reader.take(&text)?.is_none() && line.ended {
            bad_lines.add(line.number);
        }
    }
    for level in std::mem::take(&mut reader.early) {
        reader.send_snapshot(level, &[(StackId::default(), level.bytes)])?;
    }
    let Reader { has_trees, ends_with_tree, is_inside_snapshot, bytes, .. } = reader;
    if is_inside_snapshot {
        catalog.cut(format!("truncated inside the snapshot at line {last_line}"));
    } else if !has_trees {
        catalog.warn(ReadingNotice::NoSnapshotHasStacks);
    } else if !ends_with_tree {
        catalog.warn(ReadingNotice::LastSnapshotHasNoStacks { bytes });
    }
    bad_lines.report(catalog, "massif's output");
    expansion::check(catalog, source.offset())
}
