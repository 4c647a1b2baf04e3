//! Events, each with the stack traces that follow it on its CPU.

use std::collections::VecDeque;
use std::sync::Arc;

use memchr::memmem;

use super::line::EventLine;
use super::losses::Losses;
use super::stack;
use super::stack::Frames;
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::ReadContext;
use crate::input::formats::text::{BadLines, TextFields};
use crate::input::shared::linux::Translator;
use crate::model::{
    Catalog, CpuContext, Event, EventKind, FrameId, KindId, Map, Meaning, Sink, Slices, Thread,
    ThreadId, limits,
};

/// No more events of other CPUs come between an event and its stack.
const MOST_WAITING: usize = 1024;
const MOST_WAITING_FRAMES: usize = 16 * limits::STACK_DEPTH;

/// One CPU's part of one buffer. A stack trace follows its event there, whatever other rings log in between.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Ring {
    /// 0 for the top-level buffer.
    buffer: u32,
    cpu: u32,
}

/// An event whose stack may be yet to come.
#[derive(Default)]
struct Waiting {
    kind: KindId,
    time: u64,
    thread: ThreadId,
    ring: Ring,
    context: Option<CpuContext>,
    payload: Vec<u8>,
    frames: Vec<FrameId>,
    /// Until then its frames are only those that its own line names.
    has_trace: bool,
    /// The stack traces that have begun after it.
    marks: Vec<Side>,
}

/// Which part of a stack a trace is of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Kernel,
    User,
}

impl Side {
    /// The side of the stack trace that an event's text begins, if it begins one.
    fn of_mark(text: &[u8]) -> Option<Self> {
        if text.starts_with(b"<stack trace") || text.starts_with(b"kernel_stack:") {
            Some(Self::Kernel)
        } else if text.starts_with(b"<user stack trace") || text.starts_with(b"user_stack:") {
            Some(Self::User)
        } else {
            None
        }
    }
}

/// The stack trace that is being read.
struct Trace {
    /// The index of its event among those that wait.
    event: usize,
    has_frame: bool,
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    translator: Translator,
    kinds: Map<Vec<u8>, KindId>,
    /// By id, each under its latest name.
    threads: Map<u32, ThreadId>,
    frames: Frames,
    waiting: VecDeque<Waiting>,
    /// How many frames the stack traces of those that wait have in all.
    waiting_frames: usize,
    /// How many events have been sent, which is the number of the first that waits.
    sent: usize,
    /// By ring, the number of its latest event.
    latest: Map<Ring, usize>,
    buffers: Slices<u8>,
    /// trace-cmd prints a buffer's name once for a mark of dropped events and the event that follows it.
    buffer_of_mark: Option<u32>,
    trace: Option<Trace>,
    /// Its buffers serve again.
    spare: Waiting,
    name: Vec<u8>,
    has_counted_clock: bool,
}

/// The group that a tracepoint is in, which the text leaves out. Only those that have a meaning need theirs.
fn group_of(name: &str) -> &'static str {
    match name {
        "sys_enter" | "sys_exit" => "raw_syscalls:",
        _ if name.starts_with("sys_enter_") || name.starts_with("sys_exit_") => "syscalls:",
        _ if name.starts_with("sched_") => "sched:",
        _ if is_of_kernel_heap(name.as_bytes()) => "kmem:",
        _ => "",
    }
}

fn is_of_kernel_heap(name: &[u8]) -> bool {
    name.starts_with(b"kmalloc") || name == b"kfree" || name.starts_with(b"kmem_cache_")
}

/// Appends `text`, with `0x` before each number that follows `mark`. The kernel prints those in hex without saying so.
fn mark_hex(payload: &mut Vec<u8>, text: &[u8], mark: &[u8]) {
    let mut start = 0;
    for at in memmem::find_iter(text, mark).map(|at| at + mark.len()) {
        let digits = text[at..]
            .iter()
            .take_while(|byte| byte.is_ascii_hexdigit())
            .count();
        payload.extend(&text[std::mem::replace(&mut start, at)..at]);
        if digits > 0 && matches!(text.get(at + digits), None | Some(b',' | b' ')) {
            payload.extend(b"0x");
        }
    }
    payload.extend(&text[start..]);
}

impl Reader<'_> {
    /// `None` if the line is malformed.
    fn take(&mut self, text: &[u8], losses: &mut Losses) -> Result<Option<()>> {
        if let Some(frame) = stack::frame_text(text) {
            return self.take_frame(frame).map(Some);
        }
        self.trace = None;
        let Some(line) = EventLine::parse(text) else {
            let buffer = losses
                .take_after_buffer(self.catalog, text)
                .map(|name| self.buffer(name));
            self.buffer_of_mark = buffer.filter(|_| text.ends_with(b"DROPPED]"));
            return Ok(buffer.map(drop));
        };
        let buffer = self
            .buffer_of_mark
            .take()
            .unwrap_or_else(|| self.buffer(line.buffer));
        let ring = Ring {
            buffer,
            cpu: line.cpu,
        };
        losses.saw(self.catalog, line.time);
        self.has_counted_clock |= line.is_counted;
        if let Some(side) = Side::of_mark(line.rest) {
            self.trace = self.begin_trace(ring, side);
            return Ok(Some(()));
        }
        let mut event = Waiting {
            time: line.time,
            ring,
            context: line.context,
            has_trace: false,
            ..std::mem::take(&mut self.spare)
        };
        event.payload.clear();
        event.frames.clear();
        event.marks.clear();
        event.thread = self.thread(&line);
        self.describe(&mut event, line.rest);
        event.kind = self.kind();
        self.latest.insert(ring, self.sent + self.waiting.len());
        self.waiting.push_back(event);
        while self.waiting.len() > MOST_WAITING || self.latest[&self.waiting[0].ring] != self.sent {
            self.send_first()?;
        }
        Ok(Some(()))
    }

    fn buffer(&mut self, name: &[u8]) -> u32 {
        if name.is_empty() {
            0
        } else {
            self.buffers.intern(name) + 1
        }
    }

    /// `None` if it belongs to no event. The text may start with the stack of one that was overwritten.
    fn begin_trace(&mut self, ring: Ring, side: Side) -> Option<Trace> {
        let event = self.latest.get(&ring)?.checked_sub(self.sent)?;
        let marks = &mut self.waiting.get_mut(event)?.marks;
        // A second one is a trigger's copy of the first, or is of an event that was interrupted or lost.
        if marks.contains(&side) {
            return None;
        }
        marks.push(side);
        Some(Trace {
            event,
            has_frame: false,
        })
    }

    fn take_frame(&mut self, text: &[u8]) -> Result<()> {
        let Some(trace) = &mut self.trace else {
            return Ok(());
        };
        let event = &mut self.waiting[trace.event];
        if !event.has_trace {
            event.has_trace = true;
            event.frames.clear();
        }
        if !event.frames.is_empty() || !stack::is_logging(text) {
            event
                .frames
                .push(self.frames.get(self.catalog, text, !trace.has_frame));
            trace.has_frame = true;
            self.waiting_frames += 1;
        }
        limits::check_count(
            self.waiting_frames,
            MOST_WAITING_FRAMES,
            "frames in the stacks of its latest events",
        )?;
        limits::check_depth(event.frames.len())
    }

    /// Sets the event's payload and the frames that its line names, and leaves its name in `name`.
    fn describe(&mut self, event: &mut Waiting, rest: &[u8]) {
        let (word, after) = rest.split_at(
            rest.iter()
                .position(|byte| b" (:".contains(byte))
                .unwrap_or(rest.len()),
        );
        let mut add_frame = |text: &[u8]| {
            event
                .frames
                .push(self.frames.get(self.catalog, text.trim_ascii(), false))
        };
        self.name.clear();
        match (
            word.strip_prefix(b"sys_"),
            after.strip_prefix(b":").map(<[u8]>::trim_ascii),
        ) {
            // trace-cmd's `function: NAME <-- CALLER`.
            (_, Some(call)) if word == b"function" => {
                self.name.extend(word);
                call.split(|&byte| byte == b' ')
                    .filter(|word| !word.is_empty() && !word.starts_with(b"<-"))
                    .take(2)
                    .for_each(add_frame);
            }
            (_, Some(fields)) if is_of_kernel_heap(word) => {
                self.name.extend(word);
                mark_hex(&mut event.payload, fields, b"ptr=");
                let site = memmem::find(fields, b"call_site=")
                    .map(|at| &fields[at + "call_site=".len()..]);
                site.and_then(|site| site.split(|&byte| byte == b' ').next())
                    .into_iter()
                    .for_each(add_frame);
            }
            (_, Some(fields)) => {
                self.name.extend(word);
                event.payload.extend(fields);
            }
            // The function tracer's `NAME <-CALLER`.
            _ if let Some(arrow) = memmem::rfind(after, b" <-") => {
                self.name.extend(b"function");
                add_frame(word);
                add_frame(&after[arrow + " <-".len()..]);
            }
            (Some(call), _) if let Some(result) = after.strip_prefix(b" -> ") => {
                self.name.extend([&b"sys_exit_"[..], call].concat());
                event.payload.extend(result);
            }
            (Some(call), _) if let Some(arguments) = after.strip_prefix(b"(") => {
                self.name.extend([&b"sys_enter_"[..], call].concat());
                mark_hex(
                    &mut event.payload,
                    arguments.strip_suffix(b")").unwrap_or(arguments),
                    b": ",
                );
            }
            _ => {
                self.name.extend(b"print");
                event.payload.extend(rest);
            }
        }
    }

    fn kind(&mut self) -> KindId {
        *self.kinds.entry_ref(&self.name[..]).or_insert_with(|| {
            let name = String::from_utf8_lossy(&self.name);
            let kind = EventKind {
                decoder: Some(Arc::new(TextFields)),
                ..EventKind::new(format!("{}{name}", group_of(&name)))
            };
            self.translator.declare(self.catalog, kind)
        })
    }

    fn thread(&mut self, line: &EventLine<'_>) -> ThreadId {
        let known = self.threads.entry(line.task.id).or_default();
        let is_renamed = !line.task.name.is_empty()
            && self.catalog.thread_name(*known).as_bytes() != line.task.name;
        if *known == ThreadId::default() || is_renamed {
            let name = self.catalog.strings.intern_lossy(line.task.name);
            *known = self.catalog.thread(Thread {
                id: line.task.id.into(),
                pid: line.process,
                name,
            });
        }
        *known
    }

    fn send_first(&mut self) -> Result<()> {
        let Some(waiting) = self.waiting.pop_front() else {
            return Ok(());
        };
        let Waiting {
            kind,
            time,
            thread,
            ring: Ring { cpu, .. },
            context,
            ref payload,
            ref frames,
            ..
        } = waiting;
        let mut event = Event {
            time,
            thread,
            cpu,
            payload,
            ..Event::new(kind, self.catalog.stack(frames)?)
        };
        self.translator.explain(self.catalog, &mut event);
        if let (Meaning::Wake(woken), Some(context)) = (event.meaning, context) {
            event.meaning = Meaning::WakeFrom(context, woken);
        }
        self.sink.event(self.catalog, &event)?;
        self.sent += 1;
        self.waiting_frames -= if waiting.has_trace { frames.len() } else { 0 };
        self.spare = waiting;
        Ok(())
    }
}

pub fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    catalog.has_times = true;
    catalog.kinds_add_up = true;
    let mut reader = Reader {
        catalog,
        sink,
        translator: Translator::default(),
        kinds: Map::default(),
        threads: Map::default(),
        frames: Frames::default(),
        waiting: VecDeque::new(),
        waiting_frames: 0,
        sent: 0,
        latest: Map::default(),
        buffers: Slices::default(),
        buffer_of_mark: None,
        trace: None,
        spare: Waiting::default(),
        name: Vec::new(),
        has_counted_clock: false,
    };
    let mut losses = Losses::default();
    let mut bad_lines = BadLines::default();
    let mut last_line = None;
    while let Some(line) = source.next_line()? {
        if !losses.take(reader.catalog, line.text) && reader.take(line.text, &mut losses)?.is_none()
        {
            bad_lines.add(line.number);
        }
        last_line = (!line.ended).then_some(line.number);
    }
    while !reader.waiting.is_empty() {
        reader.send_first()?;
    }
    let Reader {
        translator,
        has_counted_clock,
        ..
    } = reader;
    if let Some(number) = last_line {
        catalog.warn(ReadingNotice::UnendedLine { number });
    }
    if has_counted_clock {
        catalog.warn(ReadingNotice::ClockCounts { what: "tick" });
    }
    bad_lines.report(catalog, "an ftrace event");
    // The translator's advice on lost events is for perf.
    let lost = std::mem::take(&mut catalog.lost_events);
    translator.finish(catalog);
    catalog.lost_events = lost;
    losses.report(catalog);
    Ok(())
}
