//! A critical path as text, JSON and CSV.

use std::io::Write;

use super::text::{Paint, aligned, csv_field, duration, percent};
use super::{kinds_of, object, streamed, write_json};
use crate::analysis::Phase;
use crate::diagnostics::{Result, counted};
use crate::model::seconds;
use crate::profile::WaitReason;
use crate::reports::waits::critical_digest::SegmentRun;
use crate::reports::waits::critical_path::{CriticalPath, PathSegment};

/// How many threads the summary has, and how many causes for each.
const THREADS: usize = 6;
const CAUSES: usize = 3;

fn state(leg: &PathSegment) -> &'static str {
    match leg.phase {
        Phase::Running | Phase::Unsampled => "running",
        Phase::Ready => "ready",
        Phase::Waiting => "waiting",
        Phase::Unknown => "unknown",
    }
}

fn doing(path: &CriticalPath, leg: &PathSegment) -> String {
    let what = leg
        .row
        .map_or(leg.cause.name(), |row| path.profile.label(row));
    match (leg.phase, &leg.woken_by) {
        (Phase::Unknown, _) if leg.cause != WaitReason::Unknown => {
            format!("unknown: what ended the wait for {what}")
        }
        (Phase::Waiting, Some(waker)) => format!("{what}, woken by {waker}"),
        _ => what.to_owned(),
    }
}

pub fn write_text(
    out: &mut dyn Write,
    path: &CriticalPath,
    every_leg: bool,
    paint: Paint,
) -> Result<()> {
    let Some(first) = path.legs.first() else {
        return Ok(());
    };
    let elapsed = path.elapsed();
    let legs = counted(path.legs.len() as u64, "leg");
    writeln!(
        out,
        "{} from {} s, in {legs}\n",
        paint.bold(duration(elapsed)),
        seconds(first.time.start)
    )?;
    write_shares(out, path, paint)?;
    let stretches = if every_leg {
        path.each_leg()
    } else {
        path.stretches()
    };
    let row = |stretch: &SegmentRun<'_>| {
        let what = match stretch.main {
            Some(leg) => format!("{}: {}", path.thread_title(leg.thread), doing(path, leg)),
            None => format!(
                "... {}; --all shows them",
                counted(stretch.legs as u64, "short leg")
            ),
        };
        let start = format!(
            "+{:.3} s",
            (stretch.time.start - first.time.start) as f64 / 1e9
        );
        [
            start,
            duration(stretch.time.length()),
            format!("{:.1}%", percent(stretch.time.length(), elapsed)),
            what,
        ]
    };
    let heading = ["start", "length", "share", "in the order of time"].map(String::from);
    let cells: Vec<_> = [heading]
        .into_iter()
        .chain(stretches.iter().map(row))
        .collect();
    let mut lines = aligned(&cells);
    writeln!(
        out,
        "\n{}",
        paint.dim(lines.next().unwrap_or_default().join("  "))
    )?;
    for (cells, stretch) in lines.zip(&stretches) {
        let share = if stretch.main.is_some() {
            percent(stretch.time.length(), elapsed)
        } else {
            0.0
        };
        writeln!(
            out,
            "{}  {}",
            paint.heat(share, cells[..3].join("  ")),
            paint.name(share, &cells[3])
        )?;
    }
    Ok(())
}

fn write_shares(out: &mut dyn Write, path: &CriticalPath, paint: Paint) -> Result<()> {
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
        .take(THREADS)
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
            .take(CAUSES)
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
        writeln!(
            out,
            "{}  {}",
            paint.heat(heat, cells[..2].join("  ")),
            paint.name(heat, &cells[2])
        )?;
    }
    Ok(())
}

pub fn write_json_path(out: &mut dyn Write, path: &CriticalPath) -> Result<()> {
    let profile = &path.profile;
    let legs = path.legs.iter().map(|leg| {
        let thread = &path.threads[leg.thread];
        let place = leg.row.and_then(|row| profile.position_of(row));
        object! {
            start_ns: leg.time.start,
            end_ns: leg.time.end,
            duration_ns: leg.time.length(),
            state: state(leg),
            cause: leg.cause.name(),
            function: leg.row.and_then(|row| profile.function_of(row)),
            file: place.map(|place| place.file),
            line: place.map(|place| place.line),
            woken_by: &leg.woken_by,
            thread: thread.id,
            thread_name: &thread.name,
            pid: thread.pid,
            command: &thread.command,
        }
    });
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
    let report = object! {
        elapsed_ns: path.elapsed(),
        threads: streamed(threads),
        legs: streamed(legs),
        warnings: profile.warnings(),
        warning_kinds: kinds_of(profile.warnings()),
    };
    write_json(out, &report)
}

pub fn write_csv(out: &mut dyn Write, path: &CriticalPath) -> Result<()> {
    writeln!(
        out,
        "start_ns,duration_ns,state,cause,thread,thread_name,function,woken_by,command"
    )?;
    for leg in &path.legs {
        let thread = &path.threads[leg.thread];
        let function = leg.row.and_then(|row| path.profile.function_of(row));
        let texts = [
            Some(thread.name.as_str()),
            function,
            leg.woken_by.as_deref(),
            thread.command.as_deref(),
        ];
        let texts = texts
            .map(|text| csv_field(text.unwrap_or_default()))
            .join(",");
        writeln!(
            out,
            "{},{},{},{},{},{texts}",
            leg.time.start,
            leg.time.length(),
            state(leg),
            leg.cause,
            thread.id
        )?;
    }
    Ok(())
}
