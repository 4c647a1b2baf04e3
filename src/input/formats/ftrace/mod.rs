//! Reads the text of Linux's ftrace, from its `trace` and `trace_pipe` files and from
//! `trace-cmd report`.
//!
//! There are two formats. Most tracers print one event on each line, which a stack trace may
//! follow:
//!
//! ```text
//! trace-998 [000] d..2. 3788.834252: sched_switch: prev_comm=trace prev_pid=998 ...
//! trace-998 [000] d..2. 3788.834392: <stack trace>
//!  => __schedule
//!  => schedule
//! ```
//!
//! The `function_graph` tracer prints nested calls with their durations:
//!
//! ```text
//!  0)               |  nap() {
//!  0)   1.000 us    |    work();
//!  0)   3.000 us    |  }
//! ```
//!
//! - `line` parses an event's line, and `events` joins events with their stack traces.
//! - `graph_line` parses a line of a function graph, and `graph` turns the calls into spans.
//! - `stack` parses frames, and `losses` counts lost events, for both formats.

mod events;
mod graph;
mod graph_line;
mod line;
mod losses;
mod stack;

use graph_line::GraphLine;
use line::EventLine;
use losses::is_preamble;

use crate::input::InputFormat;
use crate::input::shared::text::content_lines;
use crate::model::Conventions;

/// Events, one on each line.
pub const EVENTS: InputFormat = InputFormat {
    name: "ftrace text",
    recognise: |head| enough_lines_match(head, |line| EventLine::parse(line).is_some()),
    read: events::read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// The output of the `function_graph` tracer.
pub const GRAPH: InputFormat = InputFormat {
    name: "ftrace function graph",
    recognise: |head| {
        enough_lines_match(head, |line| {
            GraphLine::parse(line).is_some_and(|line| line.is_call())
        })
    },
    read: graph::read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// Whether at least a third of the first lines match, not counting frames and trace-cmd's preamble.
fn enough_lines_match(head: &[u8], is_match: impl Fn(&[u8]) -> bool) -> bool {
    let lines = content_lines(head)
        .filter(|line| stack::frame_line_text(line).is_none() && !is_preamble(line))
        .take(200);
    let matching = lines.clone().filter(|line| is_match(line)).count();
    matching > 0 && matching * 3 >= lines.count()
}
