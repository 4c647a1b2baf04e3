//! What an input holds and how healthy it is. For OSv traces the text is `trace.py`'s.

use std::io::Write;

use super::text::{Paint, clean, csv_field, duration, milliseconds, percent};
use super::{kinds_of, not_seen, object, write_json};
use crate::analysis::Latencies;
use crate::diagnostics::{Result, Warning};
use crate::model::{Recorder, seconds};
use crate::reports::summary::Summary;

pub fn write_text(out: &mut dyn Write, summary: &Summary, paint: Paint) -> Result<()> {
    if summary.events() == 0 {
        writeln!(out, "No samples")?;
        return write_gaps(out, summary);
    }
    let is_osv = summary.recorder == Recorder::Osv;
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
    for (name, range) in ranges {
        writeln!(
            out,
            "  {name}: {:>12} - {:>12} = {:>10}",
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
            .map(|(name, &count)| (clean(name).into_owned(), count))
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

fn write_gaps(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    let mut gaps = summary.warnings.iter().filter_map(Warning::gap);
    Ok(gaps.try_for_each(|gap| writeln!(out, "\nNot seen: {}", clean(&gap.to_string())))?)
}

fn write_counts(out: &mut dyn Write, title: &str, counts: Vec<(String, u64)>) -> Result<()> {
    let width = counts
        .iter()
        .map(|(name, _)| name.chars().count())
        .max()
        .unwrap_or(0)
        .min(200);
    writeln!(
        out,
        "\n{title}\n\n  {:<width$} {:>8}\n  {:<width$} {:>8}",
        "name", "count", "----", "-----"
    )?;
    Ok(counts
        .iter()
        .try_for_each(|(name, count)| writeln!(out, "  {name:<width$} {count:>8}"))?)
}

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
    for (name, lengths) in latencies.iter() {
        let cells: Vec<_> = [lengths.len().to_string()]
            .into_iter()
            .chain(Latencies::percentiles(lengths).map(milliseconds))
            .collect();
        row(
            &clean(name),
            &cells.iter().map(String::as_str).collect::<Vec<_>>(),
            &milliseconds(Latencies::total(lengths)),
        )?;
    }
    Ok(())
}

fn write_threads(out: &mut dyn Write, summary: &Summary, paint: Paint) -> Result<()> {
    const SHOWN: usize = 10;
    let mut threads: Vec<_> = summary
        .threads
        .iter()
        .map(|((key, name), &count)| (format!("{} ({})", clean(name), key.text(false)), count))
        .collect();
    threads.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let title = match threads.len() {
        0 => return Ok(()),
        1..=SHOWN => "Threads:".to_owned(),
        all => format!("The busiest {SHOWN} of {all} threads:"),
    };
    threads.truncate(SHOWN);
    write_counts(out, &paint.bold(title), threads)
}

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
            clean(&module.module),
            clean(&module.reason.to_string())
        )?;
    }
    if health.unnamed.is_empty() {
        writeln!(out, "  None")?;
    }
    Ok(())
}

pub fn write_json_summary(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    let latencies = summary.latencies.iter().flat_map(Latencies::iter).map(|(name, lengths)| {
        let [min, p50, p90, p99, p999, max] = Latencies::percentiles(lengths);
        object! { name: name, count: lengths.len(), min_ns: min, p50_ns: p50, p90_ns: p90, p99_ns: p99, p999_ns: p999, max_ns: max, total_ns: Latencies::total(lengths) }
    });
    let report = object! {
        formats: &summary.formats,
        samples: summary.events(),
        start_ns: summary.time.map(|time| time.start),
        end_ns: summary.time.map(|time| time.end),
        cpus: summary.cpus.iter().map(|(cpu, time)| object! { cpu: cpu, start_ns: time.start, end_ns: time.end }).collect::<Vec<_>>(),
        events: summary.kinds.iter().map(|(name, count)| object! { name: name, count: count }).collect::<Vec<_>>(),
        threads: summary.threads.iter().map(|((key, name), count)| object! { id: key.id, pid: key.pid, name: name, count: count }).collect::<Vec<_>>(),
        timed: summary.latencies.is_some().then(|| latencies.collect::<Vec<_>>()),
        cut_short: summary.is_cut_short,
        lost_events: summary.lost_events,
        cut_stacks: summary.cut_stacks,
        stacks: &summary.health,
        not_seen: not_seen(&summary.warnings),
        warnings: &summary.warnings,
        warning_kinds: kinds_of(&summary.warnings),
    };
    write_json(out, &report)
}

/// The table of spans if they were measured, and otherwise that of events.
pub fn write_csv(out: &mut dyn Write, summary: &Summary) -> Result<()> {
    let Some(latencies) = &summary.latencies else {
        writeln!(out, "name,count")?;
        return Ok(summary
            .kinds
            .iter()
            .try_for_each(|(name, count)| writeln!(out, "{},{count}", csv_field(name)))?);
    };
    writeln!(
        out,
        "name,count,min_ns,p50_ns,p90_ns,p99_ns,p999_ns,max_ns,total_ns"
    )?;
    for (name, lengths) in latencies.iter() {
        let percentiles = Latencies::percentiles(lengths)
            .map(|length| length.to_string())
            .join(",");
        writeln!(
            out,
            "{},{},{percentiles},{}",
            csv_field(name),
            lengths.len(),
            Latencies::total(lengths)
        )?;
    }
    Ok(())
}
