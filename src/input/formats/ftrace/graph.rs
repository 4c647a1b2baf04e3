//! Reads the calls of the `function_graph` tracer as spans.
//!
//! The tracer's durations are exact to the nanosecond, but its timestamps are coarser, if it prints
//! any. So callees are laid end to end from the start of their caller.

use super::graph_line::{GraphLine, GraphStep};
use super::line::FtraceTask;
use super::losses::LossTracker;
use super::stack;
use super::stack::FrameCache;
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::ReadContext;
use crate::input::shared::expansion;
use crate::input::shared::text::BadLines;
use crate::input::shared::timeline::{SpanTimeline, TrackItem, TrackItemKind};
use crate::model::{Catalog, EventKind, FrameId, KindId, Map, Thread, ThreadId, Unit, limits};

/// A function that has been entered and has not returned yet.
struct OpenGraphCall {
    frame: FrameId,
    /// The indentation of its line, which the line of its closing brace repeats.
    indent: usize,
    start: u64,
    /// Its line number, which puts a caller outside a callee that has the same times.
    rank: i64,
}

/// The calls of one task.
#[derive(Default)]
struct TaskTrack {
    thread: ThreadId,
    open: Vec<OpenGraphCall>,
    /// The time at which the next call starts, in nanoseconds.
    time: u64,
}

/// Identifies a task. Each CPU has its own idle task, and all of those have the id 0.
#[derive(PartialEq, Eq, Hash)]
enum TaskKey {
    FtraceTask(u32),
    Idle { cpu: u32 },
}

/// The state of reading one function graph.
struct FunctionGraphReader<'a> {
    catalog: &'a mut Catalog,
    kind: KindId,
    frames: FrameCache,
    timeline: SpanTimeline,
    tracks: Vec<TaskTrack>,
    /// The index in `tracks` of each task.
    track_by_task: Map<TaskKey, usize>,
    /// The track that is running on each CPU, for lines that do not name their task.
    running: Map<u32, usize>,
    /// The number of calls whose return is missing.
    unended: u64,
    /// The number of returns whose call is missing.
    unbegun: u64,
}

impl FunctionGraphReader<'_> {
    /// The index of a task's track. A task seen for the first time takes over the track `unnamed`,
    /// if given, which holds the calls on its CPU from before any task was named.
    fn track_of(&mut self, task: FtraceTask<'_>, cpu: u32, unnamed: Option<usize>) -> usize {
        let key = if task.id == 0 {
            TaskKey::Idle { cpu }
        } else {
            TaskKey::FtraceTask(task.id)
        };
        *self.track_by_task.entry(key).or_insert_with(|| {
            let track = unnamed.unwrap_or(self.tracks.len());
            self.tracks
                .resize_with(self.tracks.len().max(track + 1), TaskTrack::default);
            let name = self.catalog.strings.intern_lossy(task.name);
            // Spans nest by thread, so each idle task is given a process of its own.
            let pid = (task.id == 0).then_some(cpu);
            self.tracks[track].thread = self.catalog.thread(Thread {
                id: task.id.into(),
                pid,
                name,
            });
            track
        })
    }

    /// The index of the track that is running on `cpu`. Until a context switch names the task, that
    /// is a placeholder named after the CPU.
    fn running_on(&mut self, cpu: u32) -> usize {
        *self.running.entry(cpu).or_insert_with(|| {
            let name = self.catalog.strings.intern(&format!("CPU {cpu}"));
            self.tracks.push(TaskTrack {
                thread: self.catalog.thread(Thread {
                    id: 0,
                    pid: None,
                    name,
                }),
                ..TaskTrack::default()
            });
            self.tracks.len() - 1
        })
    }

    /// Applies one line to its task's open calls. `rank` is the line's number.
    fn read_line(&mut self, line: &GraphLine<'_>, rank: i64) -> Result<()> {
        let &GraphLine {
            time,
            cpu,
            task,
            duration,
            indent,
            step,
        } = line;
        let name = match step {
            GraphStep::Other => return Ok(()),
            GraphStep::Switch { from, to } => {
                let unnamed = self
                    .running
                    .get(&cpu)
                    .copied()
                    .filter(|track| self.is_unnamed(*track));
                self.track_of(from, cpu, unnamed);
                let next = self.track_of(to, cpu, None);
                self.running.insert(cpu, next);
                return Ok(());
            }
            GraphStep::Enter(name) | GraphStep::Leaf(name) => Some(name),
            GraphStep::Leave => None,
        };
        let track = match task {
            Some(task) => self.track_of(task, cpu, None),
            None => self.running_on(cpu),
        };
        // Calls that are still open at this depth or deeper have lost their returns.
        self.close_unended(track, if name.is_some() { indent } else { indent + 1 })?;
        let calls = &mut self.tracks[track];
        if let Some(name) = name {
            if calls.open.is_empty() {
                calls.time = calls.time.max(time.unwrap_or(0));
            }
            calls.open.push(OpenGraphCall {
                frame: self.frames.get(self.catalog, name, true),
                indent,
                start: calls.time,
                rank,
            });
            limits::check_depth(calls.open.len())?;
        }
        match step {
            GraphStep::Enter(_) => Ok(()),
            _ if calls.open.last().is_some_and(|call| call.indent == indent) => {
                self.close(track, duration.unwrap_or(0))
            }
            _ => {
                self.unbegun += 1;
                Ok(())
            }
        }
    }

    /// Whether a track is still the placeholder that [`Self::running_on`] made.
    fn is_unnamed(&self, track: usize) -> bool {
        let thread = self.catalog[self.tracks[track].thread];
        thread.id == 0 && thread.pid.is_none()
    }

    /// Closes the open calls that are indented by `indent` or more. Their durations are unknown, so
    /// each gets only the time of its callees.
    fn close_unended(&mut self, track: usize, indent: usize) -> Result<()> {
        while self.tracks[track]
            .open
            .last()
            .is_some_and(|call| call.indent >= indent)
        {
            self.unended += 1;
            self.close(track, 0)?;
        }
        Ok(())
    }

    /// Ends a track's innermost call. It lasts `duration` nanoseconds, or as long as its callees if
    /// that is longer.
    fn close(&mut self, track: usize, duration: u64) -> Result<()> {
        let calls = &mut self.tracks[track];
        let Some(OpenGraphCall {
            frame, start, rank, ..
        }) = calls.open.pop()
        else {
            return Ok(());
        };
        calls.time = calls.time.max(start.saturating_add(duration));
        self.timeline.push(
            TrackItem {
                time: start,
                length: calls.time - start,
                rank,
                track,
                kind: self.kind,
                shape: TrackItemKind::Call(frame),
            },
            &[],
        )
    }
}

/// Reads the output of the `function_graph` tracer.
pub fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut reader = FunctionGraphReader {
        kind: catalog.declare_kind(EventKind {
            unit: Unit::NANOSECONDS,
            ..EventKind::new("call")
        }),
        catalog,
        frames: FrameCache::default(),
        timeline: SpanTimeline::default(),
        tracks: Vec::new(),
        track_by_task: Map::default(),
        running: Map::default(),
        unended: 0,
        unbegun: 0,
    };
    let mut losses = LossTracker::default();
    let mut bad_lines = BadLines::default();
    while let Some(line) = source.next_line()? {
        if losses.read_line(reader.catalog, line.text)
            || stack::frame_line_text(line.text).is_some()
        {
            continue;
        }
        let Some(parsed) = GraphLine::parse(line.text) else {
            if losses
                .read_after_buffer_name(reader.catalog, line.text)
                .is_none()
            {
                bad_lines.add(line.number);
            }
            continue;
        };
        reader.catalog.has_times |= parsed.time.is_some();
        reader.read_line(&parsed, line.number as i64)?;
    }
    (0..reader.tracks.len()).try_for_each(|track| reader.close_unended(track, 0))?;
    let FunctionGraphReader {
        timeline,
        tracks,
        unended,
        unbegun,
        ..
    } = reader;
    if unended + unbegun > 0 {
        catalog.warn(ReadingNotice::PartialCalls { unended, unbegun });
    }
    bad_lines.report(catalog, "a line of a function graph");
    losses.report(catalog);
    let threads: Vec<_> = tracks.iter().map(|track| track.thread).collect();
    timeline.send(catalog, sink, &threads)?;
    expansion::check(catalog, source.offset())
}
