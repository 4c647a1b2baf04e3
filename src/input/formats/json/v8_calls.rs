//! V8's tree of calls, which its CPU profiles, its heap profiles and Chrome's traces all hold.

use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::model::{Catalog, Declaration, Frame, Map, NamedFrame, StackId, gcd};

/// One node of the tree, as V8 writes it. Files link nodes through `children` or through `parent`.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct V8Node {
    pub id: i64,
    pub call_frame: V8CallFrame,
    #[serde(default)]
    pub children: Vec<i64>,
    pub parent: Option<i64>,
    #[serde(default)]
    pub hit_count: u64,
    #[serde(default)]
    pub position_ticks: Vec<LineTicks>,
}

/// The function that a node stands for.
#[derive(serde::Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct V8CallFrame {
    pub function_name: String,
    pub url: String,
    /// The line where the function starts, counted from 0, or -1 if unknown.
    pub line_number: Option<i64>,
    pub column_number: Option<i64>,
}

/// How many of a node's own samples were on one line, which counts from 1.
#[derive(serde::Deserialize)]
pub struct LineTicks {
    pub line: i64,
    pub ticks: u32,
}

/// Assigns a node's samples to its source lines. The file says how many samples each line had, but
/// not which ones, so each line's share is spread evenly over the node's samples.
#[derive(Default)]
struct LineDistributor {
    /// Each line, with the running total of ticks up to and including its own.
    lines: Vec<(u32, u64)>,
    /// The tick that the next sample stands for.
    next_tick: u64,
    /// How far `next_tick` advances for each sample, modulo the total.
    stride: u64,
}

impl LineDistributor {
    fn new(ticks: &[LineTicks]) -> Self {
        let mut lines = Vec::new();
        let mut total = 0;
        for position in ticks.iter().filter(|position| position.ticks > 0) {
            total += u64::from(position.ticks);
            lines.push((position.line.try_into().unwrap_or(0), total));
        }
        // A stride that is coprime with the total visits each tick exactly once. One near the
        // golden ratio also spreads them evenly over any slice of time.
        let near_golden = (total as f64 * 0.618) as u64;
        let stride = (near_golden..total)
            .find(|&stride| gcd(stride, total) == 1)
            .unwrap_or(1);
        Self {
            lines,
            next_tick: 0,
            stride,
        }
    }

    /// The line of the next sample, if the file has lines for this node.
    fn next_line(&mut self) -> Option<u32> {
        let total = self.lines.last()?.1;
        let line = self.lines[self.lines.partition_point(|line| line.1 <= self.next_tick)].0;
        self.next_tick = (self.next_tick + self.stride) % total;
        Some(line)
    }
}

impl V8CallFrame {
    /// The frame has no line, since where a function starts says nothing of which line ran.
    fn to_frame(&self, catalog: &mut Catalog) -> NamedFrame {
        let from_one = |number: i64| u32::try_from(number.saturating_add(1)).unwrap_or(0);
        let name = if self.function_name.is_empty() {
            "(anonymous)"
        } else {
            &self.function_name
        };
        let name = catalog.frame_strings.intern(name);
        let file = catalog.frame_strings.intern(&self.url);
        let declared = Declaration {
            file,
            line: self.line_number.map_or(0, from_one),
            column: self.column_number.map_or(0, from_one),
        };
        NamedFrame {
            name,
            file,
            declared,
            ..NamedFrame::default()
        }
    }
}

/// The call tree of one profile, which gives the stack of any node.
#[derive(Default)]
pub struct V8CallTree {
    /// The index in `tree` of each node, by V8's id for it.
    by_id: Map<i64, usize>,
    tree: CallTree,
    /// The frame of each node, indexed like `tree`, as is the next field.
    frames: Vec<NamedFrame>,
    line_distributors: Vec<LineDistributor>,
}

impl V8CallTree {
    /// Adds nodes, which may be linked with each other and with earlier ones.
    pub fn add(&mut self, catalog: &mut Catalog, nodes: &[V8Node]) -> Result<()> {
        for node in nodes {
            let frame = node.call_frame.to_frame(catalog);
            let is_root = node.call_frame.function_name == "(root)";
            let call = self
                .tree
                .push((!is_root).then(|| catalog.frame(Frame::Named(frame))), None);
            self.by_id.insert(node.id, call);
            self.frames.push(frame);
            self.line_distributors
                .push(LineDistributor::new(&node.position_ticks));
        }
        for node in nodes {
            for &child in &node.children {
                self.link(child, node.id)?;
            }
            if let Some(parent) = node.parent {
                self.link(node.id, parent)?;
            }
        }
        Ok(())
    }

    fn link(&mut self, child: i64, parent: i64) -> Result<()> {
        let caller = self.call(parent)?;
        if self
            .tree
            .set_caller(self.call(child)?, caller)
            .is_some_and(|other| other != caller)
        {
            return Err(Error::input(format!(
                "node {child} has two parents, or is in a cycle"
            )));
        }
        Ok(())
    }

    /// The index in `tree` of the node with this id.
    fn call(&self, id: i64) -> Result<usize> {
        let call = self.by_id.get(&id).copied();
        call.ok_or_else(|| Error::input(format!("node {id} is out of range: no node has that id")))
    }

    /// The stack for a node's next sample. Successive calls spread the samples over the node's
    /// lines.
    pub fn next_stack(&mut self, catalog: &mut Catalog, id: i64) -> Result<StackId> {
        let call = self.call(id)?;
        let line = self.line_distributors[call].next_line();
        self.stack_at(catalog, id, line)
    }

    /// The stack of a node, with its innermost frame at `line` if that is known.
    pub fn stack_at(
        &mut self,
        catalog: &mut Catalog,
        id: i64,
        line: Option<u32>,
    ) -> Result<StackId> {
        let call = self.call(id)?;
        let Some(line) = line.filter(|&line| line > 0) else {
            return self.tree.stack(catalog, call);
        };
        let frame = catalog.frame(Frame::Named(NamedFrame {
            line,
            ..self.frames[call]
        }));
        self.tree.stack_with(catalog, call, &[frame])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_gets_exactly_its_ticks() {
        for first in 0..20 {
            for second in 0..20 {
                let ticks = [first, second, 1];
                let lines = [0, 1, 2].map(|line| LineTicks {
                    line,
                    ticks: ticks[line as usize],
                });
                let mut distributor = LineDistributor::new(&lines);
                let mut counts = [0; 3];
                for _ in 0..first + second + 1 {
                    counts[distributor.next_line().unwrap() as usize] += 1;
                }
                assert_eq!(counts, ticks);
            }
        }
    }

    #[test]
    fn a_short_slice_sees_the_lines_in_proportion() {
        let lines = [1, 2].map(|line| LineTicks { line, ticks: 500 });
        let mut distributor = LineDistributor::new(&lines);
        let on_first_line = (0..100)
            .filter(|_| distributor.next_line() == Some(1))
            .count();
        assert!((45..=55).contains(&on_first_line), "{on_first_line}");
    }
}
