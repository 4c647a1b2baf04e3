//! The tree of processes, as text with a timeline for each process, and as JSON and CSV.

use std::io::Write;

use crate::diagnostics::Result;
use crate::render::envelope::JsonEnvelope;
use crate::render::json::{object, streamed};
use crate::render::table::{Columns, Table};
use crate::render::text::{Paint, duration, escape_controls, percent};
use crate::render::text_table::{GUTTER, start_table, write_omitted};
use crate::reports::waits::processes::{ProcessRow, ProcessTree};

/// A command is indented by its depth in the tree, up to this many spaces.
const MAX_INDENT: usize = 12;

/// When a bin of the timeline ends. The last one may be cut short by the end of the report.
fn bin_end(report: &ProcessTree, bin: usize) -> u64 {
    report.bins.start_of(bin + 1).min(report.extent.end)
}

/// How many threads were running on average in a bin that has `cpu_nanoseconds` of CPU time.
fn mean_running(report: &ProcessTree, bin: usize, cpu_nanoseconds: u64) -> f64 {
    let length = bin_end(report, bin).saturating_sub(report.bins.start_of(bin));
    cpu_nanoseconds as f64 / length.max(1) as f64
}

/// One character for each bin of time, which shows whether `process` was alive then and how much it
/// ran.
fn timeline(report: &ProcessTree, process: &ProcessRow) -> String {
    let first = report.bins.index(process.time.start);
    let last = report.bins.index(process.time.end);
    let mark = |bin: usize| match process
        .busy
        .get(bin.wrapping_sub(first))
        .map(|&busy| mean_running(report, bin, busy))
    {
        _ if bin < first || bin > last => ' ',
        Some(0.5..) => '#',
        Some(0.05..) => '+',
        _ => '-',
    };
    (0..report.bins.count).map(mark).collect()
}

/// Writes a row for each of `shown`, which are some of the processes of `report`. With `wide`,
/// command lines are not shortened.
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
            process.brief.clone()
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
            format!("|{}|", timeline(report, process)),
            format!(
                "{}{}",
                " ".repeat(process.depth.min(MAX_INDENT)),
                command(process)
            ),
        ]
    };
    let legend = if report.busy.is_empty() {
        "- alive"
    } else {
        "# running  + some  - waiting"
    };
    let mut cells: Vec<_> = shown.iter().map(row).collect();
    if !report.busy.is_empty() {
        let digit = |(bin, &busy)| {
            char::from_digit(mean_running(report, bin, busy).round() as u32, 10).unwrap_or('*')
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
    let header = ["pid", "start", "elapsed", "cpu", legend, "command"];
    for (index, cells) in start_table(out, header, cells, paint)?.iter().enumerate() {
        let share = shown
            .get(index)
            .map_or(0.0, |process| percent(process.cpu.unwrap_or(0), elapsed));
        // A share of at least 1% keeps the timeline of an idle process from being dimmed.
        writeln!(
            out,
            "{}  {}",
            paint.heat(share.max(1.0), cells[..5].join(GUTTER)),
            paint.name(share, &cells[5])
        )?;
    }
    write_omitted(out, report.all.len() - shown.len(), "shorter ones", paint)
}

/// Writes the number of processes, the elapsed and CPU times, and which process used most CPU.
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
        let its_cpu = busiest.cpu.unwrap_or(0);
        writeln!(
            out,
            "The most, {} ({:.0}%): {}",
            duration(its_cpu),
            percent(its_cpu, cpu),
            escape_controls(&command(busiest))
        )?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, report: &ProcessTree, shown: &[&ProcessRow]) -> Result<()> {
    let parallelism = report.busy.iter().enumerate().map(|(bin, &busy)| {
        object! { start_ns: report.bins.start_of(bin), end_ns: bin_end(report, bin), cpu_ns: busy }
    });
    JsonEnvelope::open(out)?
        .field("elapsed_ns", report.extent.length())?
        .field("cpu_ns", report.cpu())?
        .table(
            "processes",
            &Table::new(process_columns),
            shown.iter().copied(),
        )?
        .field("parallelism", streamed(parallelism))?
        .finish(&report.warnings)
}

pub fn write_csv(out: &mut dyn Write, shown: &[&ProcessRow]) -> Result<()> {
    Table::new(process_columns).write_csv(out, shown.iter().copied())
}

fn process_columns(columns: &mut Columns<&ProcessRow>) {
    columns.both("pid", |process| process.pid);
    columns.both("parent", |process| process.parent);
    columns.json("command", |process| &process.command);
    columns.both("start_ns", |process| process.time.start);
    columns.both("end_ns", |process| process.time.end);
    columns.both("cpu_ns", |process| process.cpu);
    columns.json("threads", |process| process.threads);
    columns.csv("command", |process| &process.command);
}
