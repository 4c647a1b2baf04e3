//! Reads the output of `perf script`.
//!
//! `script_shape` finds which columns the text has. Worker threads (`script_worker`) parse chunks
//! of it, using the line parsers in `script_line`. This file turns their results into events, in
//! the order of the input.

use std::sync::Arc;

use super::chunks;
use super::script_line::{HeadingAnchor, SampleHeading, ScriptFrame};
use super::script_shape::anchor;
use super::script_worker::{ScriptChunk, ScriptSample, ScriptWorker};
use crate::diagnostics::Result;
use crate::input::shared::linux::{KERNEL, LinuxTranslator, period_unit, user_module};
use crate::input::shared::text::{BadLines, content_lines, decimal};
use crate::input::shared::text_fields::TextFields;
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Addressing, Catalog, Conventions, Event, EventKind, Frame, FrameId, KindId, Map, Meaning,
    Module, NO_CPU, NamedFrame, Sink, StackId, StackQueue, SwitchReason, Thread, ThreadId, Unit,
    Weight,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "perf script text",
    recognise: |head| anchor(head).is_some(),
    read,
    conventions: &Conventions::LINUX_EVENTS,
};

/// The kernel's default limit on the depth of a call chain. The text does not say which limit was
/// in force.
const USUAL_DEPTH_LIMIT: usize = 127;

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        unwinder,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let head = source.window();
    let mut wanted = source.window().len();
    let mut found = anchor(head);
    let setting = |name: &str| {
        let lines = head
            .split(|&byte| byte == b'\n')
            .take_while(|line| line.starts_with(b"#") || line.trim_ascii().is_empty());
        lines
            .filter_map(|line| line.strip_prefix(name.as_bytes()))
            .map(|value| String::from_utf8_lossy(value.trim_ascii()).into_owned())
            .next()
    };
    catalog.host.arch = setting("# arch :").unwrap_or_default();
    catalog.host.release = setting("# os release :").unwrap_or_default();
    while found.is_none() && source.peek(wanted * 2).len() > wanted {
        found = anchor(source.window());
        wanted *= 2;
    }
    let anchor = found.unwrap_or(HeadingAnchor::Time);
    let whole_lines = &source.window()[..memchr::memrchr(b'\n', source.window()).unwrap_or(0)];
    let headings = content_lines(whole_lines)
        .filter(|line| !line.starts_with(b"\t"))
        .filter_map(|line| SampleHeading::parse(line, anchor, true));
    // The text has a column of thread ids if nine headings in ten do. The rest may be perf's own
    // messages.
    let without_ids = headings
        .filter(|heading| anchor != HeadingAnchor::Bare || !heading.comm.contains(&b':'))
        .take(200)
        .map(|heading| heading.tid.is_none());
    let (lacking, all) = without_ids.fold((0, 0), |(lacking, all), lacks| {
        (lacking + usize::from(lacks), all + 1)
    });
    let has_ids = lacking * 10 <= all;
    catalog.has_times = anchor == HeadingAnchor::Time;
    let mut reader = ScriptReader {
        wants_stacks: sink.needs().stacks,
        reduces_addresses: unwinder.reduces_addresses(),
        ..ScriptReader::default()
    };
    chunks::parse(
        source,
        || ScriptWorker::new(anchor, has_ids),
        |worker, parsed| reader.take(catalog, sink, worker, parsed),
    )?;
    reader.bad_lines.report(catalog, "perf script text");
    // A longer chain shows that the limit was another, or that the stacks were unwound later.
    reader.translator.note_cut_stacks(
        catalog,
        if reader.deepest == USUAL_DEPTH_LIMIT {
            reader.at_usual_limit
        } else {
            0
        },
        USUAL_DEPTH_LIMIT,
    );
    catalog.frame_pointer_walk = reader.deepest > 1 && catalog.modules.len() > 1;
    reader.translator.finish(catalog);
    Ok(())
}

/// The frame on a line.
#[derive(Clone, Copy)]
struct LineFrame {
    /// As it was printed.
    printed: FrameId,
    /// As a stack has it. It is `None` if that depends on its neighbours, as it does for a bare
    /// address and for a frame that is marked as inlined.
    stored: Option<FrameId>,
}

/// Turns parsed chunks into events.
#[derive(Default)]
struct ScriptReader {
    wants_stacks: bool,
    translator: LinuxTranslator,
    /// The frame of each line, indexed by worker and then by the worker's number for the frame.
    frames: Vec<Vec<LineFrame>>,
    /// Whether the view tells only functions apart.
    reduces_addresses: bool,
    /// The kind of each event, by its name.
    kinds: Map<Vec<u8>, KindId>,
    /// The latest thread with each pid and tid.
    threads: Map<(Option<u32>, Option<u32>), ThreadId>,
    /// A scratch buffer for the frames of one stack.
    stack: Vec<FrameId>,
    /// The stacks of the current chunk, which are added to the stack table together.
    queue: StackQueue<FrameId>,
    /// How many lines the earlier chunks had.
    lines: u64,
    bad_lines: BadLines,
    /// The depth of the deepest stack so far.
    deepest: usize,
    /// How many stacks had exactly [`USUAL_DEPTH_LIMIT`] frames.
    at_usual_limit: u64,
}

impl ScriptReader {
    /// Sends the events of the next chunk, which the worker with the index `worker` parsed.
    fn take(
        &mut self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        worker: usize,
        parsed: ScriptChunk,
    ) -> Result<()> {
        self.frames
            .resize_with(self.frames.len().max(worker + 1), Vec::new);
        if parsed.is_reset {
            self.frames[worker].clear();
        }
        for line in &parsed.new_frames {
            let printed = printed_frame(catalog, line);
            let frame = self.reduced(catalog, printed);
            let stands_alone = match frame {
                Frame::Named(named) => !named.inlined,
                Frame::Address { address, .. } => address == 0,
            };
            self.frames[worker].push(LineFrame {
                printed: catalog.frame(printed),
                stored: stands_alone.then(|| catalog.frame(frame)),
            });
        }
        let is_sample =
            |entry: &&ScriptSample| !parsed.text[entry.event.clone()].starts_with(b"PERF_RECORD_");
        for entry in parsed.entries.iter().filter(is_sample) {
            self.queue_stack(catalog, worker, &parsed.frames[entry.frames.clone()]);
        }
        let mut stacks = catalog.stacks.add_all(&mut self.queue)?.into_iter();
        for entry in &parsed.entries {
            let name = &parsed.text[entry.event.clone()];
            let payload = &parsed.text[entry.payload.clone()];
            let SampleHeading {
                cpu, time, period, ..
            } = entry.numbers;
            let thread = self.thread(catalog, entry, &parsed.text[entry.comm.clone()]);
            let cpu = cpu.unwrap_or(NO_CPU);
            let time = time.unwrap_or(0);
            if let Some(record) = name.strip_prefix(b"PERF_RECORD_") {
                if let Some(fork) = ForkLine::parse(record) {
                    let event =
                        Event::new(self.translator.side_band_kind(catalog), StackId::default());
                    let thread = self.parent(catalog, &fork, thread);
                    sink.event(
                        catalog,
                        &Event {
                            time,
                            thread,
                            cpu,
                            meaning: Meaning::Fork(fork.child),
                            ..event
                        },
                    )?;
                } else if let Some(meaning) = side_band(catalog, record, payload) {
                    let event =
                        Event::new(self.translator.side_band_kind(catalog), StackId::default());
                    sink.event(
                        catalog,
                        &Event {
                            time,
                            thread,
                            cpu,
                            meaning,
                            ..event
                        },
                    )?;
                }
                continue;
            }
            let stack = stacks.next().unwrap_or_default();
            let kind = self.kind(catalog, name, period);
            let mut event = Event {
                time,
                thread,
                cpu,
                period: period.unwrap_or(1),
                payload,
                ..Event::new(kind, stack)
            };
            if name == b"samples" {
                event.count = event.period;
            }
            self.translator.set_meaning(catalog, &mut event);
            sink.event(catalog, &event)?;
        }
        self.bad_lines.append(&parsed.bad_lines, self.lines);
        self.lines += parsed.lines;
        if parsed.is_cut {
            catalog.mark_truncated(format!(
                "truncated inside the sample at line {}",
                self.lines
            ));
        }
        Ok(())
    }

    /// Queues the stack whose frames have the worker's `numbers`, innermost first.
    fn queue_stack(&mut self, catalog: &mut Catalog, worker: usize, numbers: &[u32]) {
        self.deepest = self.deepest.max(numbers.len());
        self.at_usual_limit += u64::from(numbers.len() == USUAL_DEPTH_LIMIT);
        if !self.wants_stacks {
            return;
        }
        self.stack.clear();
        let frames = &self.frames[worker];
        let mut all_stand_alone = true;
        self.stack.extend(numbers.iter().map(|&number| {
            let frame = frames[number as usize];
            all_stand_alone &= frame.stored.is_some();
            frame.stored.unwrap_or(frame.printed)
        }));
        // The frame outside the one in hand, as it has been corrected.
        let mut outer = None;
        for at in (0..numbers.len()).rev().filter(|_| !all_stand_alone) {
            let frame = frames[numbers[at] as usize];
            if frame.stored.is_some() {
                outer = Some(catalog[frame.printed]);
                continue;
            }
            let inner = at.checked_sub(1).map(|at| frames[numbers[at] as usize]);
            let inner = inner.map(|inner| catalog[inner.printed]);
            let corrected = corrected(catalog, catalog[frame.printed], inner, outer);
            self.stack[at] = catalog.frame(self.reduced(catalog, corrected));
            outer = Some(corrected);
        }
        self.queue.push_whole(&self.stack);
    }

    /// `frame` without its address, unless the view shows that or its name depends on it.
    fn reduced(&self, catalog: &Catalog, frame: Frame) -> Frame {
        match frame {
            _ if !self.reduces_addresses => frame,
            Frame::Named(named) => Frame::Named(NamedFrame {
                address: 0,
                ..named
            }),
            Frame::Address { module, .. } if catalog[module].addressing == Addressing::Opaque => {
                Frame::Address { module, address: 0 }
            }
            Frame::Address { .. } => frame,
        }
    }

    /// The kind of the event called `name`, which is declared when it is first seen.
    fn kind(&mut self, catalog: &mut Catalog, name: &[u8], period: Option<u64>) -> KindId {
        if let Some(&kind) = self.kinds.get(name) {
            return kind;
        }
        let text = if name.is_empty() {
            "samples".into()
        } else {
            String::from_utf8_lossy(name)
        };
        let unit = period.map_or(Unit::SAMPLES, |_| {
            if name.is_empty() {
                Unit::named("events")
            } else {
                period_unit(&text)
            }
        });
        // Tracepoints, whose names have a group, log every event; perf prints no period for them.
        let sampled = period.is_some()
            || !text.contains(':')
            || text.rsplit(':').next().is_some_and(|tail| tail.len() <= 3);
        let kind = self.translator.declare(
            catalog,
            EventKind {
                unit,
                sampled,
                is_column: Weight::from(&*text).is_timed(),
                decoder: Some(Arc::new(TextFields)),
                ..EventKind::new(text)
            },
        );
        self.kinds.insert(name.to_vec(), kind);
        kind
    }

    /// The thread of a sample. A change of name, as after `exec`, makes a new one.
    fn thread(&mut self, catalog: &mut Catalog, entry: &ScriptSample, comm: &[u8]) -> ThreadId {
        let SampleHeading { pid, tid, .. } = entry.numbers;
        let known = self.threads.entry((pid, tid)).or_default();
        if *known == ThreadId::default() || catalog.thread_name(*known).as_bytes() != comm {
            let name = catalog.strings.intern_lossy(comm);
            *known = catalog.thread(Thread {
                id: tid.unwrap_or(0).into(),
                pid,
                name,
            });
        }
        *known
    }

    /// The thread that made a fork. perf may print the record under the child, which then still has
    /// its parent's name.
    fn parent(&self, catalog: &mut Catalog, fork: &ForkLine, printed: ThreadId) -> ThreadId {
        let printed = catalog[printed];
        let pid = printed.pid.map(|_| fork.parent_pid);
        let known = self.threads.get(&(pid, Some(fork.parent))).copied();
        known.unwrap_or_else(|| {
            catalog.thread(Thread {
                id: fork.parent.into(),
                pid,
                ..printed
            })
        })
    }
}

/// The frame on `line`, before its neighbours have been looked at.
fn printed_frame(catalog: &mut Catalog, line: &ScriptFrame) -> Frame {
    let path = String::from_utf8_lossy(line.module.as_deref().unwrap_or_default());
    let module = catalog.module(match &line.symbol {
        _ if path == KERNEL => Module::new(KERNEL, Addressing::Kernel),
        None if !path.is_empty() && line.offset.is_some() => user_module(&path),
        _ => Module::new(path, Addressing::Opaque),
    });
    let &ScriptFrame {
        address, inlined, ..
    } = line;
    let Some(symbol) = &line.symbol else {
        let is_offset = catalog[module].addressing == Addressing::FileOffset;
        return Frame::Address {
            module,
            address: line.offset.filter(|_| is_offset).unwrap_or(address),
        };
    };
    let name = catalog.frame_strings.intern_lossy(symbol);
    let file = catalog.frame_strings.intern_lossy(&line.file);
    Frame::Named(NamedFrame {
        name,
        module,
        file,
        line: line.line,
        address,
        inlined,
        ..NamedFrame::default()
    })
}

/// `frame` as its neighbours show it to be. A return address is moved back into its call, and an
/// inlined frame gets its module.
fn corrected(catalog: &Catalog, frame: Frame, inner: Option<Frame>, outer: Option<Frame>) -> Frame {
    let in_kernel = |frame: Frame| catalog[frame.module()].is_kernel();
    match (frame, outer) {
        (Frame::Address { module, address }, _)
            if inner.map(in_kernel) == Some(in_kernel(frame)) =>
        {
            Frame::Address {
                module,
                address: address.saturating_sub(1),
            }
        }
        (Frame::Address { .. }, _) => frame,
        // An inlined frame's line does not name its module, which is that of the frame around it.
        (Frame::Named(named), Some(Frame::Named(outer)))
            if named.inlined && outer.address == named.address =>
        {
            Frame::Named(NamedFrame {
                module: outer.module,
                ..named
            })
        }
        // perf calls the enclosing function inlined too, when its name in DWARF is not its symbol's.
        (Frame::Named(named), _) => Frame::Named(NamedFrame {
            inlined: false,
            ..named
        }),
    }
}

/// The ids in `FORK(PID:TID):(PID:TID)`, which gives the child and then its parent.
struct ForkLine {
    child: u64,
    parent_pid: u32,
    parent: u32,
}

impl ForkLine {
    fn parse(record: &[u8]) -> Option<Self> {
        let ids = record
            .strip_prefix(b"FORK")?
            .split(|byte| b"():".contains(byte))
            .filter_map(decimal);
        let [_, child, parent_pid, parent] = ids.collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            child,
            parent_pid: parent_pid.try_into().ok()?,
            parent: parent.try_into().ok()?,
        })
    }
}

/// What a `PERF_RECORD_` line means to an analysis, if anything. A count of lost events is added to
/// the catalog.
fn side_band(catalog: &mut Catalog, record: &[u8], rest: &[u8]) -> Option<Meaning<'static>> {
    match record {
        b"SWITCH" | b"SWITCH_CPU_WIDE" if rest.starts_with(b"OUT preempt") => {
            Some(Meaning::SwitchOut(SwitchReason::Preempted))
        }
        b"SWITCH" | b"SWITCH_CPU_WIDE" if rest.starts_with(b"OUT") => {
            Some(Meaning::SwitchOut(SwitchReason::Blocked))
        }
        b"SWITCH" | b"SWITCH_CPU_WIDE" => Some(Meaning::SwitchIn),
        b"LOST" => {
            catalog.lost_events = catalog
                .lost_events
                .saturating_add(rest.rsplit(|&byte| byte == b' ').next().and_then(decimal)?);
            None
        }
        _ => record.starts_with(b"EXIT").then_some(Meaning::ThreadEnd),
    }
}
