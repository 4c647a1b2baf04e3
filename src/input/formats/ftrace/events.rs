//! Reads ftrace's events, and attaches to each the stack traces that follow it.
//!
//! A stack trace is logged as a separate entry after its event, and entries of other CPUs may come
//! between the two. So events wait in a queue, and each is sent, in the order of the file, once a
//! later event on its CPU shows that its stack is complete.

use std::collections::VecDeque;
use std::sync::Arc;

use memchr::memmem;

use super::line::EventLine;
use super::losses::LossTracker;
use super::stack;
use super::stack::FrameCache;
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::ReadContext;
use crate::input::shared::linux::LinuxTranslator;
use crate::input::shared::text::BadLines;
use crate::input::shared::text_fields::TextFields;
use crate::model::{
    Catalog, CpuContext, Event, EventKind, FrameId, KindId, Map, Meaning, Sink, SliceInterner,
    Thread, ThreadId, limits,
};

/// How many events may wait for a stack trace. No more events of other CPUs than this come between
/// an event and its stack.
const MAX_PENDING_EVENTS: usize = 1024;
/// Bounds the memory that the stack traces of all pending events take.
const MAX_PENDING_FRAMES: usize = 16 * limits::MAX_STACK_DEPTH;

/// Identifies one CPU's ring buffer in one ftrace instance. A stack trace directly follows its
/// event in that ring, whatever other rings log in between.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct RingBufferId {
    /// The number of the instance's name, or 0 for the top-level buffer.
    buffer: u32,
    cpu: u32,
}

/// An event that has been parsed but not sent, because its stack trace may still follow.
#[derive(Default)]
struct PendingEvent {
    kind: KindId,
    time: u64,
    thread: ThreadId,
    ring: RingBufferId,
    context: Option<CpuContext>,
    payload: Vec<u8>,
    frames: Vec<FrameId>,
    /// Whether `frames` come from a stack trace. Until one is read, they are only those that the
    /// event's own line names.
    has_trace: bool,
    /// The sides of the stack for which a trace has begun after this event.
    traces_begun: Vec<StackSide>,
}

/// Whether a stack trace covers the kernel's part of a stack or the user's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StackSide {
    Kernel,
    User,
}

impl StackSide {
    /// The side of the stack trace that an entry with this text begins, or `None` for any other
    /// entry.
    fn of_trace_heading(text: &[u8]) -> Option<Self> {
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
struct OpenStackTrace {
    /// The index of its event in the queue of pending events.
    event: usize,
    has_frame: bool,
}

/// The state of reading one file of ftrace events.
struct FtraceEventReader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    translator: LinuxTranslator,
    /// The kind of each event name seen so far.
    kinds: Map<Vec<u8>, KindId>,
    /// The thread for each task id, under the task's latest name.
    threads: Map<u32, ThreadId>,
    frames: FrameCache,
    /// The events that have not been sent yet, oldest first.
    pending: VecDeque<PendingEvent>,
    /// The total number of frames in the stack traces of the pending events.
    pending_frames: usize,
    /// How many events have been sent. Events are numbered from 0, so this is also the number of
    /// the oldest pending one.
    sent: usize,
    /// The number of the latest event in each ring buffer.
    latest: Map<RingBufferId, usize>,
    /// Numbers the names of ftrace instances.
    buffers: SliceInterner<u8>,
    /// The buffer named by a "DROPPED" marker on the previous line. trace-cmd prints the name only
    /// once for the marker and the event that follows it.
    buffer_of_drop_marker: Option<u32>,
    trace: Option<OpenStackTrace>,
    /// The last event sent, kept so that its allocations can be reused.
    spare: PendingEvent,
    /// The name of the event being parsed.
    name: Vec<u8>,
    /// Whether any timestamp came from a clock that counts ticks rather than time.
    has_counter_clock: bool,
}

/// The `group:` prefix of a tracepoint's full name, which ftrace's text leaves out. It is restored
/// only for the tracepoints that an analysis looks for.
fn tracepoint_group(name: &str) -> &'static str {
    match name {
        "sys_enter" | "sys_exit" => "raw_syscalls:",
        _ if name.starts_with("sys_enter_") || name.starts_with("sys_exit_") => "syscalls:",
        _ if name.starts_with("sched_") => "sched:",
        _ if is_kmem_event(name.as_bytes()) => "kmem:",
        _ => "",
    }
}

fn is_kmem_event(name: &[u8]) -> bool {
    name.starts_with(b"kmalloc") || name == b"kfree" || name.starts_with(b"kmem_cache_")
}

/// Appends `text` to `payload`, with `0x` before each number that follows `mark`. The kernel prints
/// those numbers in hex without saying so.
fn append_with_hex_prefixes(payload: &mut Vec<u8>, text: &[u8], mark: &[u8]) {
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

impl FtraceEventReader<'_> {
    /// Reads one line that is not a comment. Returns `None` if the line is malformed.
    fn read_line(&mut self, text: &[u8], losses: &mut LossTracker) -> Result<Option<()>> {
        if let Some(frame) = stack::frame_line_text(text) {
            return self.read_frame(frame).map(Some);
        }
        self.trace = None;
        let Some(line) = EventLine::parse(text) else {
            let buffer = losses
                .read_after_buffer_name(self.catalog, text)
                .map(|name| self.buffer(name));
            self.buffer_of_drop_marker = buffer.filter(|_| text.ends_with(b"DROPPED]"));
            return Ok(buffer.map(drop));
        };
        let buffer = self
            .buffer_of_drop_marker
            .take()
            .unwrap_or_else(|| self.buffer(line.buffer));
        let ring = RingBufferId {
            buffer,
            cpu: line.cpu,
        };
        losses.note_event_time(self.catalog, line.time);
        self.has_counter_clock |= line.is_counter_clock;
        if let Some(side) = StackSide::of_trace_heading(line.rest) {
            self.trace = self.begin_trace(ring, side);
            return Ok(Some(()));
        }
        let mut event = PendingEvent {
            time: line.time,
            ring,
            context: line.context,
            has_trace: false,
            ..std::mem::take(&mut self.spare)
        };
        event.payload.clear();
        event.frames.clear();
        event.traces_begun.clear();
        event.thread = self.thread(&line);
        self.parse_event_text(&mut event, line.rest);
        event.kind = self.kind();
        self.latest.insert(ring, self.sent + self.pending.len());
        self.pending.push_back(event);
        while self.pending.len() > MAX_PENDING_EVENTS
            || self.latest[&self.pending[0].ring] != self.sent
        {
            self.send_oldest()?;
        }
        Ok(Some(()))
    }

    /// The number of the ftrace instance with this name, as in [`RingBufferId::buffer`].
    fn buffer(&mut self, name: &[u8]) -> u32 {
        if name.is_empty() {
            0
        } else {
            self.buffers.intern(name) + 1
        }
    }

    /// Starts a stack trace for the latest event in `ring`. Returns `None` if the trace belongs to
    /// no event: the file may start with the stack of an event that was overwritten.
    fn begin_trace(&mut self, ring: RingBufferId, side: StackSide) -> Option<OpenStackTrace> {
        let event = self.latest.get(&ring)?.checked_sub(self.sent)?;
        let traces_begun = &mut self.pending.get_mut(event)?.traces_begun;
        // A second trace of the same side is either a trigger's copy of the first, or belongs to an
        // event that was interrupted or lost.
        if traces_begun.contains(&side) {
            return None;
        }
        traces_begun.push(side);
        Some(OpenStackTrace {
            event,
            has_frame: false,
        })
    }

    /// Adds a frame to the open stack trace. Frames of a trace that has no event are ignored.
    fn read_frame(&mut self, text: &[u8]) -> Result<()> {
        let Some(trace) = &mut self.trace else {
            return Ok(());
        };
        let event = &mut self.pending[trace.event];
        if !event.has_trace {
            event.has_trace = true;
            event.frames.clear();
        }
        if !event.frames.is_empty() || !stack::is_tracing_function(text) {
            event
                .frames
                .push(self.frames.get(self.catalog, text, !trace.has_frame));
            trace.has_frame = true;
            self.pending_frames += 1;
        }
        limits::check_count(
            self.pending_frames,
            MAX_PENDING_FRAMES,
            "frames in the stacks of its latest events",
        )?;
        limits::check_depth(event.frames.len())
    }

    /// Parses the text after the timestamp. Sets the event's payload and the frames that the line
    /// itself names, and leaves the event's name in `self.name`.
    fn parse_event_text(&mut self, event: &mut PendingEvent, rest: &[u8]) {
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
            (_, Some(fields)) if is_kmem_event(word) => {
                self.name.extend(word);
                append_with_hex_prefixes(&mut event.payload, fields, b"ptr=");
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
                append_with_hex_prefixes(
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

    /// The kind of the event named in `self.name`, which is declared on first use.
    fn kind(&mut self) -> KindId {
        *self.kinds.entry_ref(&self.name[..]).or_insert_with(|| {
            let name = String::from_utf8_lossy(&self.name);
            let kind = EventKind {
                decoder: Some(Arc::new(TextFields)),
                ..EventKind::new(format!("{}{name}", tracepoint_group(&name)))
            };
            self.translator.declare(self.catalog, kind)
        })
    }

    /// The thread that logged `line`. A task that has changed its name becomes a new thread.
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

    fn send_oldest(&mut self) -> Result<()> {
        let Some(pending) = self.pending.pop_front() else {
            return Ok(());
        };
        let PendingEvent {
            kind,
            time,
            thread,
            ring: RingBufferId { cpu, .. },
            context,
            ref payload,
            ref frames,
            ..
        } = pending;
        let mut event = Event {
            time,
            thread,
            cpu,
            payload,
            ..Event::new(kind, self.catalog.stack(frames)?)
        };
        self.translator.set_meaning(self.catalog, &mut event);
        if let (Meaning::Wake(woken), Some(context)) = (event.meaning, context) {
            event.meaning = Meaning::WakeFrom(context, woken);
        }
        self.sink.event(self.catalog, &event)?;
        self.sent += 1;
        self.pending_frames -= if pending.has_trace { frames.len() } else { 0 };
        self.spare = pending;
        Ok(())
    }
}

/// Reads a file of ftrace events.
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
    let mut reader = FtraceEventReader {
        catalog,
        sink,
        translator: LinuxTranslator::default(),
        kinds: Map::default(),
        threads: Map::default(),
        frames: FrameCache::default(),
        pending: VecDeque::new(),
        pending_frames: 0,
        sent: 0,
        latest: Map::default(),
        buffers: SliceInterner::default(),
        buffer_of_drop_marker: None,
        trace: None,
        spare: PendingEvent::default(),
        name: Vec::new(),
        has_counter_clock: false,
    };
    let mut losses = LossTracker::default();
    let mut bad_lines = BadLines::default();
    let mut last_line = None;
    while let Some(line) = source.next_line()? {
        if !losses.read_line(reader.catalog, line.text)
            && reader.read_line(line.text, &mut losses)?.is_none()
        {
            bad_lines.add(line.number);
        }
        last_line = (!line.ended).then_some(line.number);
    }
    while !reader.pending.is_empty() {
        reader.send_oldest()?;
    }
    let FtraceEventReader {
        translator,
        has_counter_clock,
        ..
    } = reader;
    if let Some(number) = last_line {
        catalog.warn(ReadingNotice::UnendedLine { number });
    }
    if has_counter_clock {
        catalog.warn(ReadingNotice::ClockCounts { what: "tick" });
    }
    bad_lines.report(catalog, "an ftrace event");
    // The translator would give advice on lost events that only suits perf, so hide them from it.
    let lost = std::mem::take(&mut catalog.lost_events);
    translator.finish(catalog);
    catalog.lost_events = lost;
    losses.report(catalog);
    Ok(())
}
