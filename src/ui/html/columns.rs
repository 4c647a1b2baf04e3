//! Encodes a page's numbers as columns of variable-length integers, which `page/data.js` decodes.

use std::collections::BTreeMap;

use super::rows::PageRow;
use crate::model::{Interner, Map, ThreadKey, gcd};
use crate::profile::Profile;
use crate::reports::page::serialised_tree::{SerialisedTree, SerialisedTrees};
use crate::reports::page::series::TimedSpan;

/// Locates a column: where its bytes start, how many numbers it has, and the common factor that
/// each was divided by.
#[derive(Clone, Copy, serde::Serialize)]
pub struct ColumnRef(usize, usize, u64);

/// The columns of one table, by name.
pub type ColumnRefs = BTreeMap<&'static str, ColumnRef>;

/// Appends columns to one buffer.
#[derive(Default)]
pub struct ColumnWriter {
    pub bytes: Vec<u8>,
    /// The threads that the columns refer to.
    pub threads: Interner<ThreadKey>,
    /// Where each distinct column starts, by a hash of its bytes. Equal columns are stored once,
    /// since series of the same samples differ only in their weights.
    known: Map<u128, usize>,
}

impl ColumnWriter {
    fn column(&mut self, values: impl ExactSizeIterator<Item = u64> + Clone) -> ColumnRef {
        let common = values.clone().try_fold(0, |common, value| {
            Some(gcd(value, common)).filter(|&common| common != 1)
        });
        let factor = common.unwrap_or(1).max(1);
        let count = values.len();
        let end = self.bytes.len();
        for value in values {
            prost::encoding::encode_varint(
                if factor == 1 { value } else { value / factor },
                &mut self.bytes,
            );
        }
        let start = *self
            .known
            .entry(twox_hash::XxHash3_128::oneshot(&self.bytes[end..]))
            .or_insert(end);
        if start != end {
            self.bytes.truncate(end);
        }
        ColumnRef(start, count, factor)
    }

    /// Adds a call tree. A site (a line of a function) has few distinct callees, so each node is
    /// stored as a small number: the rank of its site among the callees seen so far under its
    /// parent's site. A callee that is new there is taken from a second column.
    pub fn add_tree(&mut self, tree: &SerialisedTree, call_trees: &SerialisedTrees) -> ColumnRefs {
        let mut ranks: Map<(u32, u32), u32> = Map::default();
        let mut counts = vec![0; call_trees.sites.len()];
        let mut path = vec![0];
        let mut callees = Vec::with_capacity(tree.nodes.len());
        let mut new_callees = Vec::new();
        for node in &tree.nodes[1..] {
            path.truncate(path.len() - node.ascent as usize);
            let parent = path[path.len() - 1];
            callees.push(*ranks.entry((parent, node.site)).or_insert_with(|| {
                new_callees.push(node.site);
                counts[parent as usize] += 1;
                counts[parent as usize] - 1
            }));
            path.push(node.site);
        }
        ColumnRefs::from([
            (
                "ascents",
                self.column(tree.nodes[1..].iter().map(|node| node.ascent.into())),
            ),
            (
                "callees",
                self.column(callees.iter().map(|&rank| rank.into())),
            ),
            (
                "newCallees",
                self.column(new_callees.iter().map(|&site| site.into())),
            ),
        ])
    }

    /// Adds the function, file and line of each site. `file_number` maps a site's index to its
    /// file's.
    pub fn add_sites(
        &mut self,
        call_trees: &SerialisedTrees,
        file_number: impl Fn(usize) -> u64 + Clone,
    ) -> ColumnRefs {
        ColumnRefs::from([
            (
                "functions",
                self.column(call_trees.sites.iter().map(|site| site.function.into())),
            ),
            (
                "files",
                self.column((0..call_trees.sites.len()).map(file_number)),
            ),
            (
                "lines",
                self.column(call_trees.sites.iter().map(|site| site.line.into())),
            ),
        ])
    }

    /// Adds the rows of one series, which are in time order. Times and nodes are stored as
    /// differences.
    pub fn add_rows(&mut self, profile: &Profile, rows: &[PageRow]) -> ColumnRefs {
        let lanes: Vec<_> = profile
            .tables
            .threads
            .iter()
            .map(|thread| self.threads.intern(thread.key()))
            .collect();
        let lane = |row: &PageRow| u64::from(lanes[row.key.thread.index()]);
        let before = |at: usize| Some(&rows[at.checked_sub(1)?]);
        let time_step =
            |at: usize| rows[at].key.time - before(at).map_or(0, |before| before.key.time);
        // Within a run of equal time and thread, nodes rise, so their differences are small.
        let node_step = |at: usize| {
            let earlier =
                before(at).filter(|before| time_step(at) == 0 && lane(before) == lane(&rows[at]));
            let step = i64::from(rows[at].key.node)
                - earlier.map_or(0, |before| i64::from(before.key.node));
            (step << 1 ^ step >> 63) as u64
        };
        ColumnRefs::from([
            ("timeSteps", self.column((0..rows.len()).map(time_step))),
            ("nodeSteps", self.column((0..rows.len()).map(node_step))),
            ("threads", self.column(rows.iter().map(lane))),
            (
                "tags",
                self.column(rows.iter().map(|row| row.key.tag.into())),
            ),
            (
                "lives",
                self.column(rows.iter().map(|row| row.key.life.into())),
            ),
            (
                "isSpan",
                self.column(rows.iter().map(|row| row.key.is_span.into())),
            ),
            ("weights", self.column(rows.iter().map(|row| row.weight))),
        ])
    }

    /// Adds the calls and waits of the latency view. `spans` are in time order, and none is before
    /// `start`.
    pub fn add_spans(&mut self, spans: &[TimedSpan], start: u64) -> ColumnRefs {
        let lanes: Vec<_> = spans
            .iter()
            .map(|span| u64::from(self.threads.intern(span.thread)))
            .collect();
        let since_start = |at: usize| spans[at].time.saturating_sub(start);
        let time_step = |at: usize| since_start(at) - at.checked_sub(1).map_or(0, since_start);
        ColumnRefs::from([
            ("timeSteps", self.column((0..spans.len()).map(time_step))),
            ("threads", self.column(lanes.into_iter())),
            (
                "names",
                self.column(spans.iter().map(|span| span.name.into())),
            ),
            ("lengths", self.column(spans.iter().map(|span| span.length))),
        ])
    }
}
