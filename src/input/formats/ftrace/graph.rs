//! The calls of the `function_graph` tracer, as spans. Its durations are exact to the nanosecond but its times are not,
//! if it prints any, so callees are laid end to end from the start of their caller.

use super::graph_line::{GraphLine, Step};
use super::line::Task;
use super::losses::Losses;
use super::stack;
use super::stack::Frames;
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::ReadContext;
use crate::input::formats::text::BadLines;
use crate::input::shared::expansion;
use crate::input::shared::timeline::{Item, Shape, Timeline};
use crate::model::{Catalog, EventKind, FrameId, KindId, Map, Thread, ThreadId, Unit, limits};

struct Call {
    frame: FrameId,
    indent: usize,
    start: u64,
    rank: i64,
}

/// The calls of one task.
#[derive(Default)]
struct Track {
    thread: ThreadId,
    open: Vec<Call>,
    /// Where the next call starts.
    time: u64,
}

/// Each CPU has an idle task, and all have the id 0.
#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Task(u32),
    Idle { cpu: u32 },
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    kind: KindId,
    frames: Frames,
    timeline: Timeline,
    tracks: Vec<Track>,
    by_owner: Map<Owner, usize>,
    /// By CPU, the track that runs there, for lines that do not name their task.
    running: Map<u32, usize>,
    unended: u64,
    unbegun: u64,
}

impl Reader<'_> {
    /// The track of a task. One that is new to us takes over `unnamed` if that is given.
    fn track_of(&mut self, task: Task<'_>, cpu: u32, unnamed: Option<usize>) -> usize {
        let owner = if task.id == 0 {
            Owner::Idle { cpu }
        } else {
            Owner::Task(task.id)
        };
        *self.by_owner.entry(owner).or_insert_with(|| {
            let track = unnamed.unwrap_or(self.tracks.len());
            self.tracks
                .resize_with(self.tracks.len().max(track + 1), Track::default);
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

    fn running_on(&mut self, cpu: u32) -> usize {
        *self.running.entry(cpu).or_insert_with(|| {
            let name = self.catalog.strings.intern(&format!("CPU {cpu}"));
            self.tracks.push(Track {
                thread: self.catalog.thread(Thread {
                    id: 0,
                    pid: None,
                    name,
                }),
                ..Track::default()
            });
            self.tracks.len() - 1
        })
    }

    fn take(&mut self, line: &GraphLine<'_>, rank: i64) -> Result<()> {
        let &GraphLine {
            time,
            cpu,
            task,
            duration,
            indent,
            step,
        } = line;
        let name = match step {
            Step::Other => return Ok(()),
            Step::Switch { from, to } => {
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
            Step::Enter(name) | Step::Leaf(name) => Some(name),
            Step::Leave => None,
        };
        let track = match task {
            Some(task) => self.track_of(task, cpu, None),
            None => self.running_on(cpu),
        };
        // The ends of deeper calls were lost.
        self.abandon(track, if name.is_some() { indent } else { indent + 1 })?;
        let own = &mut self.tracks[track];
        if let Some(name) = name {
            if own.open.is_empty() {
                own.time = own.time.max(time.unwrap_or(0));
            }
            own.open.push(Call {
                frame: self.frames.get(self.catalog, name, true),
                indent,
                start: own.time,
                rank,
            });
            limits::check_depth(own.open.len())?;
        }
        match step {
            Step::Enter(_) => Ok(()),
            _ if own.open.last().is_some_and(|call| call.indent == indent) => {
                self.close(track, duration.unwrap_or(0))
            }
            _ => {
                self.unbegun += 1;
                Ok(())
            }
        }
    }

    fn is_unnamed(&self, track: usize) -> bool {
        let thread = self.catalog[self.tracks[track].thread];
        thread.id == 0 && thread.pid.is_none()
    }

    /// Ends the calls that are indented this far or further, with only the time of their callees.
    fn abandon(&mut self, track: usize, indent: usize) -> Result<()> {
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

    fn close(&mut self, track: usize, duration: u64) -> Result<()> {
        let own = &mut self.tracks[track];
        let Some(Call {
            frame, start, rank, ..
        }) = own.open.pop()
        else {
            return Ok(());
        };
        own.time = own.time.max(start.saturating_add(duration));
        self.timeline.push(
            Item {
                time: start,
                length: own.time - start,
                rank,
                track,
                kind: self.kind,
                shape: Shape::Call(frame),
            },
            &[],
        )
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
    let mut reader = Reader {
        kind: catalog.declare(EventKind {
            unit: Unit::NANOSECONDS,
            ..EventKind::new("call")
        }),
        catalog,
        frames: Frames::default(),
        timeline: Timeline::default(),
        tracks: Vec::new(),
        by_owner: Map::default(),
        running: Map::default(),
        unended: 0,
        unbegun: 0,
    };
    let mut losses = Losses::default();
    let mut bad_lines = BadLines::default();
    while let Some(line) = source.next_line()? {
        if losses.take(reader.catalog, line.text) || stack::frame_text(line.text).is_some() {
            continue;
        }
        let Some(parsed) = GraphLine::parse(line.text) else {
            if losses
                .take_after_buffer(reader.catalog, line.text)
                .is_none()
            {
                bad_lines.add(line.number);
            }
            continue;
        };
        reader.catalog.has_times |= parsed.time.is_some();
        reader.take(&parsed, line.number as i64)?;
    }
    (0..reader.tracks.len()).try_for_each(|track| reader.abandon(track, 0))?;
    let Reader {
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
