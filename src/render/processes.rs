//! The tree of processes as text with bars in time, and as JSON and CSV.

use std::io::Write;

use super::text::{Paint, aligned, clean, csv_field, duration, percent};
use super::{kinds_of, object, streamed, write_json};
use crate::diagnostics::Result;
use crate::reports::waits::processes::{ProcessRow, ProcessTree, brief_command};

const DEEPEST_INDENT: usize = 12;

/// How many threads ran in a bin, on average.
fn running(report: &ProcessTree, bin: usize, nanoseconds: u64) -> f64 {
    let end = report.bins.start_of(bin + 1).min(report.extent.end);
    nanoseconds as f64 / end.saturating_sub(report.bins.start_of(bin)).max(1) as f64
}

fn bar(report: &ProcessTree, process: &ProcessRow) -> String {
    let first = report.bins.index(process.time.start);
    let last = report.bins.index(process.time.end);
    let mark = |bin: usize| match process
        .busy
        .get(bin.wrapping_sub(first))
        .map(|&busy| running(report, bin, busy))
    {
        _ if bin < first || bin > last => ' ',
        Some(0.5..) => '#',
        Some(0.05..) => '+',
        _ => '-',
    };
    (0..report.bins.count).map(mark).collect()
}

pub fn write_text(
    out: &mut dyn Write,
    report: &ProcessTree,
    shown: &[&ProcessRow],
    wide: bool,
    paint: Paint,
) -> Result<()> {
    if report.all.is_empty() {
        return Ok(());
    }
    let command = |process: &ProcessRow| {
        if wide {
            process.command.clone()
        } else {
            brief_command(&process.command)
        }
    };
    write_heading(out, report, &command, paint)?;
    let elapsed = report.extent.length();
    let row = |process: &&ProcessRow| {
        [
            if process.is_address {
                format!("{:#x}", process.pid)
            } else {
                process.pid.to_string()
            },
            format!(
                "+{:.3} s",
                (process.time.start - report.extent.start) as f64 / 1e9
            ),
            duration(process.time.length()),
            process.cpu.map_or("?".to_owned(), duration),
            format!("|{}|", bar(report, process)),
            format!(
                "{}{}",
                " ".repeat(process.depth.min(DEEPEST_INDENT)),
                command(process)
            ),
        ]
    };
    let legend = if report.busy.is_empty() {
        "- alive"
    } else {
        "# running  + some  - waiting"
    };
    let mut cells = vec![["pid", "start", "elapsed", "cpu", legend, "command"].map(String::from)];
    cells.extend(shown.iter().map(row));
    if !report.busy.is_empty() {
        let digit = |(bin, &busy)| {
            char::from_digit(running(report, bin, busy).round() as u32, 10).unwrap_or('*')
        };
        let digits = format!(
            "|{}|",
            report
                .busy
                .iter()
                .enumerate()
                .map(digit)
                .collect::<String>()
        );
        cells.push(["", "", "", "", &digits, "threads running at once"].map(String::from));
    }
    let mut lines = aligned(&cells);
    writeln!(
        out,
        "\n{}",
        paint.dim(lines.next().unwrap_or_default().join("  "))
    )?;
    for (index, cells) in lines.enumerate() {
        let share = shown
            .get(index)
            .map_or(0.0, |process| percent(process.cpu.unwrap_or(0), elapsed));
        writeln!(
            out,
            "{}  {}",
            paint.heat(share.max(1.0), cells[..5].join("  ")),
            paint.name(share, &cells[5])
        )?;
    }
    if let omitted @ 1.. = report.all.len() - shown.len() {
        writeln!(
            out,
            "{}",
            paint.dim(format_args!(
                "... and {omitted} shorter ones; --top 0 shows all"
            ))
        )?;
    }
    Ok(())
}

fn write_heading(
    out: &mut dyn Write,
    report: &ProcessTree,
    command: &dyn Fn(&ProcessRow) -> String,
    paint: Paint,
) -> Result<()> {
    let count = match (report.all.len(), report.all[0].is_address) {
        (1, false) => "1 process".to_owned(),
        (count, false) => format!("{count} processes"),
        (count, true) => format!("{count} threads"),
    };
    let elapsed = report.extent.length();
    write!(out, "{count} in {}", paint.bold(duration(elapsed)))?;
    let Some(cpu) = report.cpu() else {
        return Ok(writeln!(out)?);
    };
    writeln!(
        out,
        ", with {} on the CPU: {:.2} threads running on average",
        duration(cpu),
        percent(cpu, elapsed) / 100.0
    )?;
    if let Some(busiest) = report.busiest().filter(|_| report.all.len() > 1) {
        let own = busiest.cpu.unwrap_or(0);
        writeln!(
            out,
            "The most, {} ({:.0}%): {}",
            duration(own),
            percent(own, cpu),
            clean(&command(busiest))
        )?;
    }
    Ok(())
}

pub fn write_json_processes(
    out: &mut dyn Write,
    report: &ProcessTree,
    shown: &[&ProcessRow],
) -> Result<()> {
    let processes = shown.iter().map(|process| {
        object! {
            pid: process.pid,
            parent: process.parent,
            command: &process.command,
            start_ns: process.time.start,
            end_ns: process.time.end,
            cpu_ns: process.cpu,
            threads: process.threads,
        }
    });
    let parallelism = report.busy.iter().enumerate().map(|(bin, &busy)| {
        let end = report.bins.start_of(bin + 1).min(report.extent.end);
        object! { start_ns: report.bins.start_of(bin), end_ns: end, cpu_ns: busy }
    });
    let all = object! {
        elapsed_ns: report.extent.length(),
        cpu_ns: report.cpu(),
        processes: streamed(processes),
        parallelism: streamed(parallelism),
        warnings: &report.warnings,
        warning_kinds: kinds_of(&report.warnings),
    };
    write_json(out, &all)
}

pub fn write_csv(out: &mut dyn Write, shown: &[&ProcessRow]) -> Result<()> {
    writeln!(out, "pid,parent,start_ns,end_ns,cpu_ns,command")?;
    for ProcessRow {
        pid,
        parent,
        time,
        cpu,
        command,
        ..
    } in shown
    {
        let [parent, cpu] =
            [parent, cpu].map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        writeln!(
            out,
            "{pid},{parent},{},{},{cpu},{}",
            time.start,
            time.end,
            csv_field(command)
        )?;
    }
    Ok(())
}
