//! What an input holds and how far its stacks can be trusted, as text, JSON and CSV. For an OSv
//! trace, the text is that of OSv's `trace.py summary`.

use std::io::Write;

use super::envelope::JsonEnvelope;
use super::json::{object, streamed};
use super::table::{Columns, Table};
use super::text::{Paint, decimal_duration, duration, escape_controls, milliseconds, percent};
use super::text_table::MAX_COLUMN_WIDTH;
use crate::analysis::Latencies;
use crate::diagnostics::{Result, Warning};
use crate::model::{RecorderFamily, seconds};
use crate::reports::summary::Summary;

pub fn write_text(out: &mut dyn Write, summary: &Summary, paint: Paint) -> Result<()> {
    if summary.events() == 0 {
        let span = summary
            .time
            .map(|time| format!(" in {}", duration(time.length())));
        writeln!(out, "No samples{}", span.unwrap_or_default())?;
        return write_gaps(out, summary);
    }
    let is_osv = summary.recorder == RecorderFamily::Osv;
    let duration = if is_osv { decimal_duration } else { duration };
    let span = summary
        .time
        .map(|time| time.length())
        .or(is_osv.then_some(0));
    let span = span
        .map(|length| format!(" spanning {}", duration(length)))
        .unwrap_or_default();
    writeln!(out, "Collected {} samples{span}", summary.events())?;
    if !is_osv {
        writeln!(out, "Format: {}", summary.formats.join(", "))?;
    }
    let mut ranges: Vec<_> = summary
        .cpus
        .iter()
        .map(|(cpu, &range)| (format!("CPU {cpu:#04x}"), range))
        .collect();
    ranges.sort_by_key(|(_, range)| range.start);
    if ranges.is_empty() {
        ranges.extend(summary.time.map(|time| ("All CPUs".to_owned(), time)));
    }
    if !ranges.is_empty() {
        writeln!(out, "\n{}\n", paint.bold("Time ranges:"))?;
    }
    // Outside OSv's layout, a length such as `12 min 25 s` needs one more column.
    let is_long = |range: &crate::model::TimeRange| duration(range.length()).len() > 10;
    let width = 10 + usize::from(!is_osv && ranges.iter().any(|(_, range)| is_long(range)));
    for (name, range) in ranges {
        writeln!(
            out,
            "  {name}: {:>12} - {:>12} = {:>width$}",
            seconds(range.start),
            seconds(range.end),
            duration(range.length())
        )?;
    }
    let title = if is_osv {
        "Tracepoint statistics:"
    } else {
        "Events:"
    };
    write_counts(
        out,
        &paint.bold(title),
        summary
            .kinds
            .iter()
            .map(|(name, &count)| (escape_controls(name).into_owned(), count))
            .collect(),
    )?;
    if let Some(latencies) = &summary.latencies {
        let title = if is_osv {
            "Timed tracepoints [ms]:"
        } else {
            "Timed events [ms]:"
        };
        write_latencies(out, &paint.bold(title), latencies)?;
    }
    if !is_osv {
        write_threads(out, summary, paint)?;
        write_health(out, summary, paint)?;
        write_gaps(out, summary)?;
    }
    Ok(writeln!(out)?)
}

/// Writes a line for each part of the program that the recorder says it missed.
fn write_gaps(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    let mut gaps = summary.warnings.iter().filter_map(Warning::gap);
    Ok(gaps
        .try_for_each(|gap| writeln!(out, "\nNot seen: {}", escape_controls(&gap.to_string())))?)
}

/// Writes a titled table of names and counts. The names must already be escaped.
fn write_counts(out: &mut dyn Write, title: &str, counts: Vec<(String, u64)>) -> Result<()> {
    let width = counts
        .iter()
        .map(|(name, _)| name.chars().count())
        .max()
        .unwrap_or(0)
        .min(MAX_COLUMN_WIDTH);
    writeln!(
        out,
        "\n{title}\n\n  {:<width$} {:>8}\n  {:<width$} {:>8}",
        "name", "count", "----", "-----"
    )?;
    Ok(counts
        .iter()
        .try_for_each(|(name, count)| writeln!(out, "  {name:<width$} {count:>8}"))?)
}

/// Writes the percentiles of the lengths of each kind of span, in milliseconds.
fn write_latencies(out: &mut dyn Write, title: &str, latencies: &Latencies) -> Result<()> {
    writeln!(out, "\n{title}\n")?;
    if latencies.iter().next().is_none() {
        return Ok(writeln!(out, "  None")?);
    }
    let mut row = |name: &str, cells: &[&str], total: &str| {
        let cells: String = cells.iter().map(|cell| format!(" {cell:>8}")).collect();
        writeln!(out, "  {name:<20}{cells} {total:>15}")
    };
    row(
        "name",
        &["count", "min", "50%", "90%", "99%", "99.9%", "max"],
        "total",
    )?;
    row(
        "----",
        &["-----", "---", "---", "---", "---", "-----", "---"],
        "-----",
    )?;
    for spans in latency_rows(latencies) {
        let cells: Vec<_> = [spans.count.to_string()]
            .into_iter()
            .chain(spans.percentiles.map(milliseconds))
            .collect();
        row(
            &escape_controls(spans.name),
            &cells.iter().map(String::as_str).collect::<Vec<_>>(),
            &milliseconds(spans.total),
        )?;
    }
    Ok(())
}

/// Writes the threads that have the most events.
fn write_threads(out: &mut dyn Write, summary: &Summary, paint: Paint) -> Result<()> {
    const MAX_THREADS: usize = 10;
    let mut threads: Vec<_> = summary
        .threads
        .iter()
        .map(|((key, name), &count)| {
            (
                format!("{} ({})", escape_controls(name), key.text(false)),
                count,
            )
        })
        .collect();
    threads.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let title = match threads.len() {
        0 => return Ok(()),
        1..=MAX_THREADS => "Threads:".to_owned(),
        all => format!("The busiest {MAX_THREADS} of {all} threads:"),
    };
    threads.truncate(MAX_THREADS);
    write_counts(out, &paint.bold(title), threads)
}

/// Writes the signs of a damaged recording: lost events, truncated or broken stacks, and frames
/// without symbols.
fn write_health(out: &mut dyn Write, summary: &Summary, paint: Paint) -> Result<()> {
    let health = &summary.health;
    let of_stacks = |count| {
        format!(
            "{count} ({:.1}%)",
            percent(count, health.walks.events_with_stacks)
        )
    };
    writeln!(out, "\n{}\n", paint.bold("Health:"))?;
    for (name, value) in [
        (
            "file",
            if summary.is_cut_short {
                "cut short"
            } else {
                "complete"
            }
            .to_owned(),
        ),
        ("lost events", summary.lost_events.to_string()),
        (
            "events with stacks",
            health.walks.events_with_stacks.to_string(),
        ),
        ("deepest stack", format!("{} frames", health.deepest_stack)),
        ("stacks cut short", of_stacks(summary.cut_stacks)),
        (
            "stacks likely without frame pointers",
            of_stacks(health.walks.broken_walks),
        ),
        (
            "stacks that lack their leaf's caller",
            of_stacks(health.hidden_callers),
        ),
    ] {
        writeln!(out, "  {name:<37} {value}")?;
    }
    if health.hidden_callers > 0 {
        writeln!(
            out,
            "\n  A function that has made no frame hides its caller from a walk by frame pointer."
        )?;
        writeln!(
            out,
            "  `trace record` and `perf record --call-graph dwarf` find it."
        )?;
    }
    writeln!(
        out,
        "\n{}\n",
        paint.bold("Share of stacks with unnamed frames, by module:")
    )?;
    for module in &health.unnamed {
        let share = paint.heat(module.percent, format_args!("{:>6.1}%", module.percent));
        writeln!(
            out,
            "  {share}  {}: {}",
            escape_controls(&module.module),
            escape_controls(&module.reason.to_string())
        )?;
    }
    if health.unnamed.is_empty() {
        writeln!(out, "  None")?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    let cpus = summary.cpus.iter().map(|(cpu, time)| {
        object! { cpu: cpu, start_ns: time.start, end_ns: time.end }
    });
    let threads = summary.threads.iter().map(|((key, name), count)| {
        object! { id: key.id, pid: key.pid, name: name, count: count }
    });
    let latencies = summary.latencies.as_ref().map(latency_rows);
    JsonEnvelope::open(out)?
        .field("formats", &summary.formats)?
        .field("samples", summary.events())?
        .field("start_ns", summary.time.map(|time| time.start))?
        .field("end_ns", summary.time.map(|time| time.end))?
        .field("cpus", streamed(cpus))?
        .table("events", &Table::new(event_columns), event_rows(summary))?
        .field("threads", streamed(threads))?
        .optional_table("timed", &Table::new(latency_columns), latencies)?
        .field("cut_short", summary.is_cut_short)?
        .field("lost_events", summary.lost_events)?
        .field("cut_stacks", summary.cut_stacks)?
        .field("stacks", &summary.health)?
        .gaps(&summary.warnings)?
        .finish(&summary.warnings)
}

/// Writes the latencies of spans if they were measured, and otherwise the counts of events.
pub fn write_csv(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    match &summary.latencies {
        Some(latencies) => Table::new(latency_columns).write_csv(out, latency_rows(latencies)),
        None => Table::new(event_columns).write_csv(out, event_rows(summary)),
    }
}

/// The name of each kind of event, with the number of such events.
fn event_rows(summary: &Summary) -> impl Iterator<Item = (&str, u64)> {
    summary.kinds.iter().map(|(name, &count)| (&**name, count))
}

fn event_columns(columns: &mut Columns<(&str, u64)>) {
    columns.both("name", |(name, _)| name);
    columns.both("count", |(_, count)| count);
}

/// The distribution of the lengths of the spans that have one name, in nanoseconds.
#[derive(Clone, Copy)]
struct LatencyRow<'a> {
    name: &'a str,
    count: usize,
    /// The minimum, the 50th, 90th, 99th and 99.9th percentiles, and the maximum.
    percentiles: [u64; 6],
    total: u64,
}

fn latency_rows(latencies: &Latencies) -> impl Iterator<Item = LatencyRow<'_>> {
    latencies.iter().map(|(name, lengths)| LatencyRow {
        name,
        count: lengths.len(),
        percentiles: Latencies::percentiles(lengths),
        total: Latencies::total(lengths),
    })
}

fn latency_columns(columns: &mut Columns<LatencyRow<'_>>) {
    columns.both("name", |row| row.name);
    columns.both("count", |row| row.count);
    let names = ["min_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns"];
    for (index, name) in names.into_iter().enumerate() {
        columns.both(name, |row| row.percentiles[index]);
    }
    columns.both("total_ns", |row| row.total);
}
