//! The lines of the `function_graph` tracer: `TIME | CPU) TASK | FLAGS | DURATION | CALL`, with any but the last left
//! out. trace-cmd prints an event's usual columns, and then the duration and the call.

use super::line::{EventLine, Task, seconds};
use crate::input::formats::text::decimal;
use crate::model::parse_decimal;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// `name() {`
    Enter(&'a [u8]),
    /// `name();`
    Leaf(&'a [u8]),
    /// `}`
    Leave,
    /// The CPU goes from one task to another.
    Switch { from: Task<'a>, to: Task<'a> },
    /// A comment, another event, or the mark of an interrupt.
    Other,
}

pub struct GraphLine<'a> {
    pub time: Option<u64>,
    pub cpu: u32,
    pub task: Option<Task<'a>>,
    /// In nanoseconds.
    pub duration: Option<u64>,
    pub indent: usize,
    pub step: Step<'a>,
}

fn step(call: &[u8]) -> Option<Step<'_>> {
    // trace-cmd prints a result after the call.
    let call = call[..memchr::memmem::rfind(call, b" (ret=").unwrap_or(call.len())].trim_ascii();
    let name = &call[..call
        .iter()
        .position(|byte| b"( ".contains(byte))
        .unwrap_or(0)];
    match call.last() {
        None => Some(Step::Other),
        Some(b'}') if call.len() == 1 => Some(Step::Leave),
        _ if name.is_empty() || !call.contains(&b'(') => None,
        Some(b'{') => Some(Step::Enter(name)),
        Some(b';') => Some(Step::Leaf(name)),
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
            step: Step::Other,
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
            has_column |= parsed.take_column(column.trim_ascii());
        }
        parsed.indent = call.len() - call.trim_ascii_start().len();
        // With neither a CPU nor a task, a line that enters a function has only blanks before it.
        parsed.step = step(call).filter(|_| has_column || text[..bar].trim_ascii().is_empty())?;
        Some(parsed)
    }

    /// Whether it is surely part of a call.
    pub fn is_call(&self) -> bool {
        matches!(self.step, Step::Enter(_))
            || (self.duration.is_some() && matches!(self.step, Step::Leaf(_) | Step::Leave))
    }

    /// The column after its `CPU)`, if it starts with that.
    fn take_cpu(&mut self, column: &'a [u8]) -> Option<&'a [u8]> {
        let close = memchr::memchr(b')', column)?;
        self.cpu = decimal(column[..close].trim_ascii())?.try_into().ok()?;
        Some(column[close + 1..].trim_ascii())
    }

    /// Whether it was one that we know.
    fn take_column(&mut self, whole: &'a [u8]) -> bool {
        let after_cpu = self.take_cpu(whole);
        let column = after_cpu.unwrap_or(whole);
        if let Some(end) = memchr::memmem::find(column, b" us")
            .filter(|&end| column[..end].last().is_some_and(u8::is_ascii_digit))
        {
            // A mark may come first, which says how long that is.
            let digits = column[..end]
                .rsplit(|byte| !byte.is_ascii_digit() && *byte != b'.')
                .next()
                .unwrap_or_default();
            let nanoseconds = std::str::from_utf8(digits)
                .ok()
                .and_then(|digits| parse_decimal(digits, 1000));
            self.duration = nanoseconds.and_then(|nanoseconds| nanoseconds.try_into().ok());
        } else if let Some(task) = Task::parse(column) {
            self.task = Some(task);
        } else if let Some(time) = seconds(column) {
            self.time = Some(time);
        } else {
            return after_cpu.is_some();
        }
        true
    }

    /// `CPU) TASK => TASK`, or one of the rules around that.
    fn with_switch(mut self, text: &'a [u8]) -> Option<Self> {
        if text.trim_ascii().iter().all(|&byte| byte == b'-') {
            return Some(self);
        }
        let tasks = self.take_cpu(text)?;
        let arrow = memchr::memmem::find(tasks, b"=>")?;
        let step = Step::Switch {
            from: Task::parse(&tasks[..arrow])?,
            to: Task::parse(&tasks[arrow + 2..])?,
        };
        Some(Self { step, ..self })
    }
}
