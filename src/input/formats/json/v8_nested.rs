//! V8's calls as one nested object, as in heap profiles and in CPU profiles from before 2016. It
//! nests as deeply as the program did, so it is walked without recursion.

use super::stream::JsonStream;
use super::v8_calls::V8Node;
use crate::diagnostics::Result;
use crate::model::limits;

/// A nested tree, flattened into the list of nodes that newer profiles have.
#[derive(Default)]
pub struct NestedV8Tree {
    pub nodes: Vec<V8Node>,
    /// In a heap profile, the live bytes that each of `nodes` allocated itself.
    pub sizes: Vec<f64>,
}

impl NestedV8Tree {
    /// Reads the object that `stream` is at. Nodes that have no id get a negative one.
    pub fn read(stream: &mut JsonStream<'_>) -> Result<Self> {
        let mut nested = Self::default();
        let mut open = vec![nested.start_node(stream)?];
        while let Some(&index) = open.last() {
            let has_list_open = match stream.next_key()?.as_deref() {
                Some("children") => {
                    stream.expect(b'[')?;
                    true
                }
                Some(key) => {
                    nested.read_field(stream, index, key)?;
                    false
                }
                None => {
                    open.pop();
                    let Some(&parent) = open.last() else { break };
                    let id = nested.nodes[index].id;
                    nested.nodes[parent].children.push(id);
                    true
                }
            };
            if has_list_open && stream.has_element()? {
                open.push(nested.start_node(stream)?);
                limits::check_depth(open.len())?;
            }
        }
        Ok(nested)
    }

    fn start_node(&mut self, stream: &mut JsonStream<'_>) -> Result<usize> {
        stream.expect(b'{')?;
        let index = self.nodes.len();
        self.nodes.push(V8Node {
            id: -1 - index as i64,
            ..V8Node::default()
        });
        self.sizes.push(0.0);
        Ok(index)
    }

    fn read_field(&mut self, stream: &mut JsonStream<'_>, index: usize, key: &str) -> Result<()> {
        let node = &mut self.nodes[index];
        // Outside a `callFrame`, lines and columns count from 1.
        let from_zero = |number: i64| Some(number.saturating_sub(1));
        match key {
            "id" => node.id = stream.value()?,
            "callFrame" => node.call_frame = stream.value()?,
            "functionName" => node.call_frame.function_name = stream.value()?,
            "url" => node.call_frame.url = stream.value()?,
            "lineNumber" => node.call_frame.line_number = from_zero(stream.value()?),
            "columnNumber" => node.call_frame.column_number = from_zero(stream.value()?),
            "hitCount" => node.hit_count = stream.value()?,
            "positionTicks" => node.position_ticks = stream.value()?,
            "selfSize" => self.sizes[index] = stream.value()?,
            _ => stream.skip_value()?,
        }
        Ok(())
    }
}
