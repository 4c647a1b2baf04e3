//! The text of Linux's ftrace, from its `trace` and `trace_pipe` files and from `trace-cmd report`.

mod events;
mod graph;
mod graph_line;
mod line;
mod losses;
mod stack;

use graph_line::GraphLine;
use line::EventLine;
use losses::is_preamble;

use super::text::content_lines;
use crate::input::Format;
use crate::model::Conventions;

pub const EVENTS: Format = Format {
    name: "ftrace text",
    recognise: |head| fits(head, |line| EventLine::parse(line).is_some()),
    read: events::read,
    conventions: &Conventions::LINUX_EVENTS,
};

pub const GRAPH: Format = Format {
    name: "ftrace function graph",
    recognise: |head| {
        fits(head, |line| {
            GraphLine::parse(line).is_some_and(|line| line.is_call())
        })
    },
    read: graph::read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// Whether a third or more of the first lines fit, leaving aside those of stacks.
fn fits(head: &[u8], is_fit: impl Fn(&[u8]) -> bool) -> bool {
    let lines = content_lines(head)
        .filter(|line| stack::frame_text(line).is_none() && !is_preamble(line))
        .take(200);
    let fitting = lines.clone().filter(|line| is_fit(line)).count();
    fitting > 0 && fitting * 3 >= lines.count()
}
