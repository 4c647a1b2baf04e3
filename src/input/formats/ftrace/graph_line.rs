//! Parses one line of the `function_graph` tracer.
//!
//! The columns are `TIME | CPU) TASK | FLAGS | DURATION | CALL`, and any but the last may be left
//! out. trace-cmd prints an event's usual columns, and then the duration and the call.

use super::line::{EventLine, FtraceTask, parse_seconds};
use crate::input::shared::text::decimal;
use crate::model::parse_decimal;

/// What one line of a function graph does to the stack.
#[derive(Clone, Copy)]
pub enum GraphStep<'a> {
    /// `name() {`
    Enter(&'a [u8]),
    /// `name();`
    Leaf(&'a [u8]),
    /// `}`
    Leave,
    /// A context switch: the CPU goes from one task to another.
    Switch {
        from: FtraceTask<'a>,
        to: FtraceTask<'a>,
    },
    /// A comment, another event, or the marker of an interrupt.
    Other,
}

/// One parsed line of a function graph. A column that was left out is `None`, or CPU 0.
pub struct GraphLine<'a> {
    pub time: Option<u64>,
    pub cpu: u32,
    pub task: Option<FtraceTask<'a>>,
    /// How long the call took, in nanoseconds.
    pub duration: Option<u64>,
    /// The number of spaces before the call, which grows with its depth.
    pub indent: usize,
    pub step: GraphStep<'a>,
}

/// Parses the last column. Returns `None` if it is malformed.
fn parse_step(call: &[u8]) -> Option<GraphStep<'_>> {
    // trace-cmd prints a result after the call.
    let call = call[..memchr::memmem::rfind(call, b" (ret=").unwrap_or(call.len())].trim_ascii();
    let name = &call[..call
        .iter()
        .position(|byte| b"( ".contains(byte))
        .unwrap_or(0)];
    match call.last() {
        None => Some(GraphStep::Other),
        Some(b'}') if call.len() == 1 => Some(GraphStep::Leave),
        _ if name.is_empty() || !call.contains(&b'(') => None,
        Some(b'{') => Some(GraphStep::Enter(name)),
        Some(b';') => Some(GraphStep::Leaf(name)),
        _ => None,
    }
}

impl<'a> GraphLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut parsed = Self {
            time: None,
            cpu: 0,
            task: None,
            duration: None,
            indent: 0,
            step: GraphStep::Other,
        };
        let mut text = &line[..memchr::memmem::find(line, b"/*").unwrap_or(line.len())];
        let event = EventLine::parse(text);
        if let Some(event) = &event {
            parsed = Self {
                time: Some(event.time),
                cpu: event.cpu,
                task: Some(event.task),
                ..parsed
            };
            let call = event
                .rest
                .strip_prefix(b"funcgraph_entry:")
                .or(event.rest.strip_prefix(b"funcgraph_exit:"));
            let Some(call) = call else {
                return Some(parsed);
            };
            text = call;
        }
        let Some(bar) = memchr::memrchr(b'|', text) else {
            return parsed.with_switch(text);
        };
        let call = &text[bar + 1..];
        let mut has_column = event.is_some();
        for column in text[..bar].split(|&byte| byte == b'|') {
            has_column |= parsed.read_column(column.trim_ascii());
        }
        parsed.indent = call.len() - call.trim_ascii_start().len();
        // With neither a CPU nor a task, a line that enters a function has only blanks before it.
        parsed.step =
            parse_step(call).filter(|_| has_column || text[..bar].trim_ascii().is_empty())?;
        Some(parsed)
    }

    /// Whether the line certainly enters or leaves a call, and so identifies the format.
    pub fn is_call(&self) -> bool {
        matches!(self.step, GraphStep::Enter(_))
            || (self.duration.is_some()
                && matches!(self.step, GraphStep::Leaf(_) | GraphStep::Leave))
    }

    /// Reads the `CPU)` that `column` starts with, and returns the rest. Returns `None` if there is
    /// none.
    fn read_cpu(&mut self, column: &'a [u8]) -> Option<&'a [u8]> {
        let close = memchr::memchr(b')', column)?;
        self.cpu = decimal(column[..close].trim_ascii())?.try_into().ok()?;
        Some(column[close + 1..].trim_ascii())
    }

    /// Reads a column that holds a duration, a task or a time. Returns whether it was recognised.
    fn read_column(&mut self, whole: &'a [u8]) -> bool {
        let after_cpu = self.read_cpu(whole);
        let column = after_cpu.unwrap_or(whole);
        if let Some(end) = memchr::memmem::find(column, b" us")
            .filter(|&end| column[..end].last().is_some_and(u8::is_ascii_digit))
        {
            // A symbol such as `+` or `!` may come first, to flag a long duration.
            let digits = column[..end]
                .rsplit(|byte| !byte.is_ascii_digit() && *byte != b'.')
                .next()
                .unwrap_or_default();
            let nanoseconds = std::str::from_utf8(digits)
                .ok()
                .and_then(|digits| parse_decimal(digits, 1000));
            self.duration = nanoseconds.and_then(|nanoseconds| nanoseconds.try_into().ok());
        } else if let Some(task) = FtraceTask::parse(column) {
            self.task = Some(task);
        } else if let Some(time) = parse_seconds(column) {
            self.time = Some(time);
        } else {
            return after_cpu.is_some();
        }
        true
    }

    /// Parses `CPU) TASK => TASK`, or one of the lines of dashes around it.
    fn with_switch(mut self, text: &'a [u8]) -> Option<Self> {
        if text.trim_ascii().iter().all(|&byte| byte == b'-') {
            return Some(self);
        }
        let tasks = self.read_cpu(text)?;
        let arrow = memchr::memmem::find(tasks, b"=>")?;
        let step = GraphStep::Switch {
            from: FtraceTask::parse(&tasks[..arrow])?,
            to: FtraceTask::parse(&tasks[arrow + 2..])?,
        };
        Some(Self { step, ..self })
    }
}
