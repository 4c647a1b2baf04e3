//! Heap reports: totals, resident memory, trees of allocations, and live bytes over time.

use std::io::Write;

use super::envelope::JsonEnvelope;
use super::object;
use super::table::{Columns, Table};
use super::text::{Paint, bytes, duration, escape_controls, percent};
use super::tree::{
    NumberedNode, draw, frame_labels, frame_names, node_figures, numbered_nodes, painted_labels,
};
use crate::diagnostics::{Result, Warning, counted};
use crate::model::Weight;
use crate::profile::{Profile, Tree};
use crate::reports::heap::figures::{HeapFigures, total_usage};
use crate::reports::heap::growth::StackGrowth;
use crate::reports::heap::leaks::LeakList;

/// Writes the totals of the whole heap, one on each line. Those that the input cannot tell are left
/// out.
pub fn write_totals(out: &mut dyn Write, profile: &Profile, paint: Paint) -> Result<()> {
    let used = total_usage(profile);
    let heap = HeapFigures::new(profile, used);
    let facts = &profile.series.heap_facts;
    let size_text = |count: u64| match facts.sample_interval {
        Some(_) if count == 0 => "none sampled".to_owned(),
        // The margin is twice the most that the standard error of a sampled size can be.
        Some(interval) => {
            format!(
                "about {} (±{:.0}%)",
                bytes(count),
                (200.0 * (interval as f64 / count as f64).sqrt()).ceil()
            )
        }
        None if count < 1024 => bytes(count),
        None => format!("{} ({count} bytes)", bytes(count)),
    };
    let about = if facts.sample_interval.is_some() {
        "about "
    } else {
        ""
    };
    let temporary = heap
        .temporary_allocations
        .map(|count| format!(", of which {count} temporary"))
        .unwrap_or_default();
    let model = facts
        .model
        .map(|model| format!(", by a model of {}", model.name()))
        .unwrap_or_default();
    let share = percent(
        heap.wasted_bytes.unwrap_or(0),
        heap.allocated_bytes.unwrap_or(0),
    );
    let in_blocks = |size: u64, blocks: u64| match facts.lacks_blocks {
        true => size_text(size),
        false => format!("{} in {}", size_text(size), counted(blocks, "block")),
    };
    let shows_lost = facts.has_scan || used.lost_blocks > 0;
    let unscanned_blocks = used.leaked_blocks - used.lost_blocks;
    let indirect = match used.indirectly_lost {
        0 => String::new(),
        size => format!(", of which {} indirectly", bytes(size)),
    };
    let lines = [
        (
            "allocations",
            heap.allocations
                .map(|count| format!("{about}{count}{temporary}")),
        ),
        ("requested", heap.requested_bytes.map(size_text)),
        (
            "allocated",
            heap.allocated_bytes.map(|count| size_text(count) + &model),
        ),
        (
            "wasted",
            heap.wasted_bytes
                .map(|count| format!("{}, {share:.1}% of allocated{model}", size_text(count))),
        ),
        ("peak", heap.peak_bytes.map(size_text)),
        (
            "live at end",
            heap.live_bytes
                .filter(|&live| live != used.leaked + used.suppressed + used.reachable)
                .map(size_text),
        ),
        (
            "leaked",
            shows_lost.then(|| in_blocks(used.lost, used.lost_blocks) + &indirect),
        ),
        (
            "reachable",
            heap.reachable_bytes
                .map(|size| in_blocks(size, used.reachable_blocks)),
        ),
        (
            if facts.has_calls {
                "not freed"
            } else {
                "in use"
            },
            heap.unscanned_bytes
                .filter(|_| !shows_lost || unscanned_blocks > 0)
                .map(|size| in_blocks(size, unscanned_blocks)),
        ),
        (
            "suppressed",
            heap.suppressed_bytes
                .filter(|&count| count > 0)
                .map(size_text),
        ),
    ];
    for (name, value) in lines {
        if let Some(value) = value {
            writeln!(out, "{} {value}", paint.bold(format_args!("{name:<12}")))?;
        }
    }
    for gap in profile.warnings().iter().filter_map(Warning::gap) {
        writeln!(
            out,
            "{} {}",
            paint.bold(format_args!("{:<12}", "not seen")),
            escape_controls(&gap.to_string())
        )?;
    }
    write_resident(out, profile, paint)
}

/// Writes the peak of resident memory and what it was made of, if the recorder measured that.
pub fn write_resident(out: &mut dyn Write, profile: &Profile, paint: Paint) -> Result<()> {
    let Some(peak) = profile.series.heap_facts.resident else {
        return Ok(());
    };
    // The recorder only polls resident memory, while the kernel keeps the true peak. The two are
    // both shown if they differ by more than a tenth.
    let is_missed = peak.kernel_peak_bytes / 11 > peak.bytes / 10;
    let missed = if is_missed {
        format!(
            ", but {} at some moment that was not looked at",
            bytes(peak.kernel_peak_bytes)
        )
    } else {
        String::new()
    };
    writeln!(
        out,
        "{} {} at most{missed}",
        paint.bold(format_args!("{:<12}", "resident")),
        bytes(peak.bytes)
    )?;
    let other = match peak.heap_bytes {
        Some(_) => "stacks, variables and the allocator's spare room: trace top --weight touched",
        None => "the heap, stacks and variables: trace record --heap",
    };
    let mut part = |name: &str, count: Option<u64>, meaning: &str| {
        let Some(count) = count.filter(|&count| count > 0 || name == "heap") else {
            return Ok(());
        };
        let share = percent(count, peak.bytes);
        writeln!(
            out,
            "  {name:<10} {:>10} {share:>5.1}%  {}",
            bytes(count),
            paint.dim(meaning)
        )
    };
    part(
        "heap",
        peak.heap_bytes,
        "blocks that were live then: --weight peak",
    )?;
    part(
        "mapped",
        peak.mapped_bytes,
        "the program's own mmap calls: -t mmap",
    )?;
    part("other", Some(peak.other_anonymous_bytes), other)?;
    part("files", Some(peak.file_bytes), "code and mapped files")?;
    Ok(part("shared", Some(peak.shared_bytes), "shared memory")?)
}

/// Draws a tree of allocations. Beside its own weight, each node shows its requested, leaked and
/// wasted bytes.
pub fn write_tree(out: &mut dyn Write, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    let profile = tree.profile();
    let uses = tree.heap_uses();
    writeln!(
        out,
        "\n{}",
        paint.dim(format_args!("By {}:", profile.weight_label()))
    )?;
    draw(out, tree, &|node| {
        let heap = HeapFigures::new(profile, uses[node.index()]);
        let (main, share) = node_figures(profile, node, tree.root());
        let others = [
            (Weight::Requested, heap.requested_bytes),
            (Weight::Leaked, heap.leaked_bytes),
            (Weight::Wasted, heap.wasted_bytes),
        ];
        // A chain of holders has reachable blocks alone.
        let others = others
            .iter()
            .filter(|(weight, _)| ![weight, &Weight::Retained].contains(&profile.weight()));
        let others: Vec<_> = others
            .filter_map(|(weight, count)| {
                Some(format!(
                    "{} {}",
                    weight.label(profile.tells_leaks()),
                    bytes((*count)?)
                ))
            })
            .collect();
        let others = if others.is_empty() {
            String::new()
        } else {
            paint.dim(format_args!(" [{}]", others.join(", ")))
        };
        format!(
            "{}{others} {}",
            paint.heat(share, main),
            painted_labels(node, paint, share)
        )
    })
}

/// Draws a tree of allocations in the layout of OSv's `trace.py memory-analyzer`.
pub fn write_analyzer_tree(out: &mut dyn Write, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    let uses = tree.heap_uses();
    draw(out, tree, &|node| {
        if node.depth() > 0 && node.facet().is_none() {
            let share = percent(node.hits(), node.base().hits);
            let names: Vec<_> = frame_labels(node)
                .map(|label| paint.name(share, label))
                .collect();
            return format!(
                "{} {}",
                paint.heat(share, format_args!("({share:.2}% #{})", node.hits())),
                names.join("\n")
            );
        }
        let used = uses[node.index()];
        let unused = if used.wasted() > 0 {
            format!("\nunused: {}%", used.wasted_percent() as u64)
        } else {
            String::new()
        };
        format!(
            "{}\ncount: {}{unused}",
            paint.bold(escape_controls(node.label())),
            node.hits()
        )
    })
}

pub fn write_json(
    out: &mut dyn Write,
    tree: &Tree<'_>,
    growth: Option<&[StackGrowth]>,
    leaks: Option<&LeakList>,
) -> Result<()> {
    let profile = tree.profile();
    let facts = &profile.series.heap_facts;
    let timeline = growth.zip(facts.bins).map(|(growth, bins)| {
        let sites = growth.iter().map(|site| {
            let stack: Vec<_> = site.stack.iter().map(|&row| profile.name(row)).collect();
            object! { stack: stack, keeps_growing: site.keeps_growing, live_bytes: &site.live }
        });
        object! {
            start_ns: bins.start,
            bin_ns: bins.width,
            live_bytes: &facts.timeline,
            sites: sites.collect::<Vec<_>>(),
        }
    });
    JsonEnvelope::open(out)?
        .weight_and_unit(profile)?
        .field("totals", HeapFigures::new(profile, total_usage(profile)))?
        .field("allocator_model", facts.model)?
        .field("sample_interval_bytes", facts.sample_interval)?
        .field("resident", facts.resident)?
        .field("timeline", timeline)?
        .field("leaks", leaks.map(super::leaks::json))?
        .table("nodes", &Table::new(node_columns), node_rows(tree))?
        .gaps(profile.warnings())?
        .finish(profile.warnings())
}

pub fn write_csv(out: &mut dyn Write, tree: &Tree<'_>) -> Result<()> {
    Table::new(node_columns).write_csv(out, node_rows(tree))
}

/// Each node of `tree`, with the figures of the allocations under it.
fn node_rows<'t>(tree: &'t Tree<'t>) -> impl Iterator<Item = (NumberedNode<'t>, HeapFigures)> {
    let uses = tree.heap_uses();
    numbered_nodes(tree, 0).map(move |row| {
        (
            row,
            HeapFigures::new(tree.profile(), uses[row.node.index()]),
        )
    })
}

fn node_columns(columns: &mut Columns<(NumberedNode<'_>, HeapFigures)>) {
    columns.both("id", |(row, _)| row.id);
    columns.both("parent", |(row, _)| row.parent);
    // The frames that were collapsed into a node are part of its name in CSV, and its `chain` in
    // JSON.
    columns.csv("name", |(row, _)| {
        Vec::from_iter(frame_names(row.node)).join(";")
    });
    columns.json("name", |(row, _)| row.node.name());
    columns.json("label", |(row, _)| row.node.label());
    columns.json("chain", |(row, _)| {
        Vec::from_iter(frame_names(row.node).skip(1))
    });
    columns.both("weight", |(row, _)| row.node.weight());
    columns.both("hits", |(row, _)| row.node.hits());
    columns.json_flattened(|(_, heap)| heap);
    columns.csv("allocations", |(_, heap)| heap.allocations);
    columns.csv("requested_bytes", |(_, heap)| heap.requested_bytes);
    columns.csv("allocated_bytes", |(_, heap)| heap.allocated_bytes);
    columns.csv("wasted_bytes", |(_, heap)| heap.wasted_bytes);
    columns.csv("leaked_bytes", |(_, heap)| heap.leaked_bytes);
    columns.csv("peak_bytes", |(_, heap)| heap.peak_bytes);
    columns.csv("reachable_bytes", |(_, heap)| heap.reachable_bytes);
}

/// Draws one line of a bar chart of `values` that is `rows` lines high. `row` counts from the
/// bottom.
fn chart_row(values: &[u64], row: u64, rows: u64) -> String {
    let highest = values.iter().copied().max().unwrap_or(0).max(1);
    let bar = |&value: &u64| {
        let eighths = (u128::from(value) * u128::from(rows * 8)).div_ceil(highest.into()) as u64;
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [eighths.saturating_sub(row * 8).min(8) as usize]
    };
    values.iter().map(bar).collect()
}

/// Draws a chart of live bytes over time, and a one-line chart for each allocation site in
/// `growth`.
pub fn write_timeline(
    out: &mut dyn Write,
    profile: &Profile,
    growth: &[StackGrowth],
    paint: Paint,
) -> Result<()> {
    const CHART_HEIGHT: u64 = 8;
    let facts = &profile.series.heap_facts;
    let values = &facts.timeline;
    let length = profile.extent.map_or(0, |extent| extent.length() - 1);
    writeln!(out, "\n{}", paint.bold("Live bytes over time:"))?;
    for row in (0..CHART_HEIGHT).rev() {
        let top = values
            .iter()
            .max()
            .filter(|_| row + 1 == CHART_HEIGHT)
            .map(|&highest| bytes(highest));
        let bars = paint.with(
            owo_colors::Style::new().green(),
            chart_row(values, row, CHART_HEIGHT),
        );
        writeln!(out, "{:>12} |{bars}", top.unwrap_or_default())?;
    }
    writeln!(out, "{:>12} +{}", 0, "-".repeat(values.len()))?;
    writeln!(
        out,
        "{:>15}{:>2$}",
        0,
        duration(length),
        values.len().saturating_sub(1).max(10)
    )?;
    for (keeps_growing, title) in [
        (true, "Sites that keep growing:"),
        (false, "Largest sites that levelled off or shrank:"),
    ] {
        let mut sites = growth
            .iter()
            .filter(|site| site.keeps_growing == keeps_growing)
            .peekable();
        writeln!(
            out,
            "\n{}{}",
            paint.bold(title),
            if sites.peek().is_none() { " none" } else { "" }
        )?;
        for site in sites {
            let callers: Vec<_> = site
                .stack
                .iter()
                .take(3)
                .map(|&row| escape_controls(profile.label(row)))
                .collect();
            writeln!(
                out,
                "{:>12} |{}",
                bytes(site.live.last().copied().unwrap_or(0)),
                chart_row(&site.live, 0, 1)
            )?;
            writeln!(out, "{:>12}  {}", "", callers.join(" <- "))?;
        }
    }
    Ok(())
}
