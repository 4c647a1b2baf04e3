//! A critical path as text, JSON and CSV. The output calls a segment of the path a "leg".

use std::io::Write;

use crate::analysis::ThreadPhase;
use crate::diagnostics::{Result, counted};
use crate::model::seconds;
use crate::profile::WaitReason;
use crate::render::envelope::JsonEnvelope;
use crate::render::json::{object, streamed};
use crate::render::table::{Columns, Table};
use crate::render::text::{Paint, duration, percent};
use crate::render::text_table::{aligned, start_table, write_row};
use crate::reports::waits::critical_digest::SegmentRun;
use crate::reports::waits::critical_path::{CriticalPath, PathSegment};

/// The summary above the path shows at most this many threads.
const MAX_THREADS: usize = 6;
/// The summary shows at most this many functions or wait reasons for each thread.
const MAX_CAUSES: usize = 3;

fn state_name(segment: &PathSegment) -> &'static str {
    match segment.phase {
        ThreadPhase::Running | ThreadPhase::Unsampled => "running",
        ThreadPhase::Ready => "ready",
        ThreadPhase::Waiting => "waiting",
        ThreadPhase::Unknown => "unknown",
    }
}

/// Says what a thread did during a segment: the function that it ran, or what it waited for and who
/// woke it.
fn describe_activity(path: &CriticalPath, segment: &PathSegment) -> String {
    let what = segment
        .row
        .map_or(segment.cause.name(), |row| path.profile.label(row));
    match (segment.phase, &segment.woken_by) {
        (ThreadPhase::Unknown, _) if segment.cause != WaitReason::Unknown => {
            format!("unknown: what ended the wait for {what}")
        }
        (ThreadPhase::Waiting, Some(waker)) => format!("{what}, woken by {waker}"),
        _ => what.to_owned(),
    }
}

/// Writes a summary by thread, and then the path in the order of time. Neighbouring segments are
/// merged into one row unless `shows_all` is set.
pub fn write_text(
    out: &mut dyn Write,
    path: &CriticalPath,
    shows_all: bool,
    paint: Paint,
) -> Result<()> {
    let Some(first) = path.segments.first() else {
        return Ok(());
    };
    let elapsed = path.elapsed();
    let legs = counted(path.segments.len() as u64, "leg");
    writeln!(
        out,
        "{} from {} s, in {legs}\n",
        paint.bold(duration(elapsed)),
        seconds(first.time.start)
    )?;
    write_thread_shares(out, path, paint)?;
    let runs = if shows_all {
        path.each_segment()
    } else {
        path.merged_segments()
    };
    let row = |run: &SegmentRun<'_>| {
        let what = match run.main {
            Some(segment) => format!(
                "{}: {}",
                path.thread_title(segment.thread),
                describe_activity(path, segment)
            ),
            None => format!(
                "... {}; --all shows them",
                counted(run.segment_count as u64, "short leg")
            ),
        };
        let start = format!("+{:.3} s", (run.time.start - first.time.start) as f64 / 1e9);
        [
            start,
            duration(run.time.length()),
            format!("{:.1}%", percent(run.time.length(), elapsed)),
            what,
        ]
    };
    let header = ["start", "length", "share", "in the order of time"];
    let lines = start_table(out, header, runs.iter().map(row), paint)?;
    for (cells, run) in lines.iter().zip(&runs) {
        let share = if run.main.is_some() {
            percent(run.time.length(), elapsed)
        } else {
            0.0
        };
        write_row(out, cells, share, paint)?;
    }
    Ok(())
}

/// Writes each thread's time on the path, with what most of that went on. Anything below 1% of the
/// path gets no row of its own.
fn write_thread_shares(out: &mut dyn Write, path: &CriticalPath, paint: Paint) -> Result<()> {
    let elapsed = path.elapsed();
    let shares = path.shares();
    let mut cells = vec![["time", "share", "thread, and what it did"].map(String::from)];
    let mut heats = vec![0.0];
    let mut add = |time: u64, text: String, heat: f64| {
        cells.push([
            duration(time),
            format!("{:.1}%", percent(time, elapsed)),
            text,
        ]);
        heats.push(heat);
    };
    let count = shares
        .iter()
        .take(MAX_THREADS)
        .take_while(|share| share.time >= elapsed / 100)
        .count();
    for share in &shares[..count] {
        add(
            share.time,
            path.thread_title(share.thread),
            percent(share.time, elapsed),
        );
        for part in share
            .parts
            .iter()
            .take(MAX_CAUSES)
            .take_while(|part| part.time >= elapsed / 100)
        {
            add(
                part.time,
                format!("    {}", path.profile.label(part.row)),
                1.0,
            );
        }
    }
    if let rest @ [_, ..] = &shares[count..] {
        add(
            rest.iter().map(|share| share.time).sum(),
            counted(rest.len() as u64, "other thread"),
            0.0,
        );
    }
    for (cells, heat) in aligned(&cells).zip(heats) {
        write_row(out, &cells, heat, paint)?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, path: &CriticalPath) -> Result<()> {
    let threads = path.shares().into_iter().map(|share| {
        let thread = &path.threads[share.thread];
        object! {
            thread: thread.id,
            thread_name: &thread.name,
            pid: thread.pid,
            command: &thread.command,
            duration_ns: share.time,
        }
    });
    let segments = Table::new(|columns| segment_columns(columns, path));
    JsonEnvelope::open(out)?
        .field("elapsed_ns", path.elapsed())?
        .field("threads", streamed(threads))?
        .table("legs", &segments, &path.segments)?
        .finish(path.profile.warnings())
}

pub fn write_csv(out: &mut dyn Write, path: &CriticalPath) -> Result<()> {
    Table::new(|columns| segment_columns(columns, path)).write_csv(out, &path.segments)
}

fn segment_columns<'p>(columns: &mut Columns<&'p PathSegment>, path: &'p CriticalPath) {
    let profile = &path.profile;
    let thread = |segment: &PathSegment| &path.threads[segment.thread];
    let function = |segment: &PathSegment| profile.function_of(segment.row?);
    let position = |segment: &PathSegment| profile.position_of(segment.row?);
    columns.both("start_ns", |segment| segment.time.start);
    columns.json("end_ns", |segment| segment.time.end);
    columns.both("duration_ns", |segment| segment.time.length());
    columns.both("state", state_name);
    columns.both("cause", |segment| segment.cause.name());
    columns.json("function", function);
    columns.json("file", |segment| position(segment).map(|at| at.file));
    columns.json("line", |segment| position(segment).map(|at| at.line));
    columns.json("woken_by", |segment| segment.woken_by.as_deref());
    columns.both("thread", |segment| thread(segment).id);
    columns.both("thread_name", |segment| &thread(segment).name);
    columns.json("pid", |segment| thread(segment).pid);
    columns.csv("function", function);
    columns.csv("woken_by", |segment| segment.woken_by.as_deref());
    columns.both("command", |segment| &thread(segment).command);
}
