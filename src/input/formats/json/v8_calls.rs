//! V8's tree of calls, which its CPU profiles, its heap profiles and Chrome's traces all hold.

use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::model::{Catalog, Declaration, Frame, Map, NamedFrame, StackId, gcd};

#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: i64,
    pub call_frame: CallFrame,
    #[serde(default)]
    pub children: Vec<i64>,
    pub parent: Option<i64>,
    #[serde(default)]
    pub hit_count: u64,
    #[serde(default)]
    pub position_ticks: Vec<LineTicks>,
}

#[derive(serde::Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct CallFrame {
    pub function_name: String,
    pub url: String,
    /// From 0, or -1 if unknown.
    pub line_number: Option<i64>,
    pub column_number: Option<i64>,
}

/// How many of a node's own samples were on one line, which counts from 1.
#[derive(serde::Deserialize)]
pub struct LineTicks {
    pub line: i64,
    pub ticks: u32,
}

/// Deals a node's samples out to its lines. The file says how many each line had, but not which.
#[derive(Default)]
struct Dealer {
    /// Each line, with the ticks up to and including its own.
    lines: Vec<(u32, u64)>,
    /// The tick that the next sample stands for, and how far on the one after is.
    next_tick: u64,
    stride: u64,
}

impl Dealer {
    fn new(ticks: &[LineTicks]) -> Self {
        let mut lines = Vec::new();
        let mut total = 0;
        for position in ticks.iter().filter(|position| position.ticks > 0) {
            total += u64::from(position.ticks);
            lines.push((position.line.try_into().unwrap_or(0), total));
        }
        // A stride near the golden section with no factor in common visits each tick once, evenly over any slice.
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
    fn deal(&mut self) -> Option<u32> {
        let total = self.lines.last()?.1;
        let line = self.lines[self.lines.partition_point(|line| line.1 <= self.next_tick)].0;
        self.next_tick = (self.next_tick + self.stride) % total;
        Some(line)
    }
}

impl CallFrame {
    fn to_frame(&self, catalog: &mut Catalog) -> NamedFrame {
        let from_one = |number: i64| u32::try_from(number.saturating_add(1)).unwrap_or(0);
        let name = if self.function_name.is_empty() {
            "(anonymous)"
        } else {
            &self.function_name
        };
        let name = catalog.frame_strings.intern(name);
        let file = catalog.frame_strings.intern(&self.url);
        let line = self.line_number.map_or(0, from_one);
        let declared = Declaration {
            file,
            line,
            column: self.column_number.map_or(0, from_one),
        };
        NamedFrame {
            name,
            file,
            line,
            declared,
            ..NamedFrame::default()
        }
    }
}

/// The nodes of one profile.
#[derive(Default)]
pub struct Calls {
    by_id: Map<i64, usize>,
    tree: CallTree,
    /// By call.
    frames: Vec<NamedFrame>,
    dealers: Vec<Dealer>,
}

impl Calls {
    /// Adds nodes, which may be linked with each other and with earlier ones.
    pub fn add(&mut self, catalog: &mut Catalog, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            let frame = node.call_frame.to_frame(catalog);
            let is_root = node.call_frame.function_name == "(root)";
            let call = self
                .tree
                .push((!is_root).then(|| catalog.frame(Frame::Named(frame))), None);
            self.by_id.insert(node.id, call);
            self.frames.push(frame);
            self.dealers.push(Dealer::new(&node.position_ticks));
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

    fn call(&self, id: i64) -> Result<usize> {
        let call = self.by_id.get(&id).copied();
        call.ok_or_else(|| Error::input(format!("node {id} is out of range: no node has that id")))
    }

    /// The stack of the next sample of a node.
    pub fn next_stack(&mut self, catalog: &mut Catalog, id: i64) -> Result<StackId> {
        let call = self.call(id)?;
        let line = self.dealers[call].deal();
        self.stack_at(catalog, id, line)
    }

    /// The stack of a node, at a `line` of its own if that is known.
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
