//! Heap reports: totals, trees of allocations, and live bytes over time.

use std::io::Write;

use super::resident;
use crate::diagnostics::{Result, Warning, counted};
use crate::model::Weight;
use crate::profile::{ProfNode, Profile, Tree};
use crate::render::envelope::JsonEnvelope;
use crate::render::object;
use crate::render::table::{Columns, Table};
use crate::render::text::{Paint, bytes, duration, escape_controls, percent};
use crate::render::tree::{
    NumberedNode, TreeLabels, TreeStyle, draw, frame_names, node_figures, numbered_nodes,
};
use crate::reports::heap::figures::{self, HeapFigures, total_usage};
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
    let peak_range = figures::interval(profile, &Weight::Peak, used.peak)
        .filter(|_| facts.peak_margins.is_some());
    let peak_text = |peak: u64| match peak_range {
        Some([least, most]) => format!(
            "about {} ({} to {})",
            bytes(peak),
            bytes(least),
            bytes(most)
        ),
        None => size_text(peak),
    };
    let held = heap
        .peak_wasted_bytes
        .map(|held| format!("{about}{} held at the peak; ", bytes(held)));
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
            heap.wasted_bytes.map(|count| {
                let held = held.unwrap_or_default();
                format!(
                    "{held}{about}{} over all allocations, {share:.1}% of allocated{model}",
                    bytes(count)
                )
            }),
        ),
        (
            "copied",
            heap.copied_bytes
                .filter(|&count| count > 0)
                .map(|count| size_text(count) + " by realloc"),
        ),
        ("peak", heap.peak_bytes.map(peak_text)),
        (
            "live at end",
            heap.live_bytes
                .filter(|&live| live != used.leaked + used.suppressed + used.reachable)
                .map(size_text),
        ),
        (
            "live",
            facts
                .is_walked
                .then(|| in_blocks(used.live, used.live_blocks)),
        ),
        (
            "older",
            (facts.found_bytes > 0 && !facts.is_walked).then(|| {
                size_text(facts.found_bytes) + " from before the recording, named by type or size"
            }),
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
    resident::write_text(out, profile, paint)
}

/// Draws a tree of allocations. Beside its own weight, each node shows its requested, leaked and
/// wasted bytes. Under a weight of what is held, the waste is that of the held blocks, or is left
/// out.
pub fn write_tree(
    out: &mut dyn Write,
    tree: &Tree<'_>,
    style: &TreeStyle,
    paint: Paint,
) -> Result<()> {
    let profile = tree.profile();
    let uses = tree.heap_uses();
    let summed = match profile.weight() {
        Weight::Wasted => ", summed over all allocations",
        _ => "",
    };
    writeln!(
        out,
        "\n{}",
        paint.dim(format_args!("By {}{summed}:", profile.weight_label()))
    )?;
    let figures = |node: ProfNode<'_>, paint: Paint| {
        let heap = HeapFigures::new(profile, uses[node.index()]);
        let (main, share) = node_figures(profile, node, tree.root());
        let wasted = match profile.weight() {
            Weight::Peak => heap.peak_wasted_bytes,
            Weight::Leaked => heap
                .leaked_allocated_bytes
                .map(|usable| usable.saturating_sub(node.weight())),
            weight if weight.is_level() || weight.needs_scan() => None,
            _ => heap.wasted_bytes,
        };
        let others = [
            (Weight::Requested, heap.requested_bytes),
            (Weight::Leaked, heap.leaked_bytes),
            (Weight::Wasted, wasted),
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
        (paint.heat(share, main) + &others, share)
    };
    style.draw(out, tree, &figures, paint)
}

/// Draws a tree of allocations in the layout of OSv's `trace.py memory-analyzer`.
pub fn write_analyzer_tree(out: &mut dyn Write, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    let uses = tree.heap_uses();
    draw(out, tree, &|node| {
        if node.depth() > 0 && node.facet().is_none() {
            let share = percent(node.hits(), node.base().hits);
            let names: Vec<_> = TreeLabels::default()
                .of(node)
                .map(|label| paint.name(share, &label))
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
            resident_bytes: facts.resident.as_ref().map(|resident| &resident.timeline),
            sites: sites.collect::<Vec<_>>(),
        }
    });
    let totals = HeapFigures::new(profile, total_usage(profile));
    let peak_interval = totals
        .peak_bytes
        .and_then(|peak| figures::interval(profile, &Weight::Peak, peak));
    JsonEnvelope::open(out)?
        .weight_and_unit(profile)?
        .field("totals", totals)?
        .field("allocator_model", facts.model)?
        .field("sample_interval_bytes", facts.sample_interval)?
        .field("peak_interval_bytes", peak_interval)?
        .field("resident", facts.resident.as_deref().map(resident::json))?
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

/// The cell of a bar of `value` in one line of a chart that is `rows` lines high, and whose top is
/// `highest`. `row` counts from the bottom.
fn bar(value: u64, highest: u64, row: u64, rows: u64) -> char {
    let eighths = (u128::from(value) * u128::from(rows * 8)).div_ceil(highest.max(1).into()) as u64;
    [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths.saturating_sub(row * 8).min(8) as usize]
}

/// A chart of `values` in one line.
pub fn sparkline(values: &[u64]) -> String {
    let highest = values.iter().copied().max().unwrap_or(0);
    values
        .iter()
        .map(|&value| bar(value, highest, 0, 1))
        .collect()
}

/// Draws a chart of live bytes over time, in front of resident memory, and a one-line chart for
/// each allocation site in `growth`.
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
    let resident = facts.resident.as_ref().map_or(&[][..], |one| &one.timeline);
    let highest = values.iter().chain(resident).copied().max().unwrap_or(0);
    let title = match resident {
        [] => "Live bytes over time:",
        _ => "Live bytes over time, and resident memory (░):",
    };
    writeln!(out, "\n{}", paint.bold(title))?;
    for row in (0..CHART_HEIGHT).rev() {
        let top = (row + 1 == CHART_HEIGHT).then(|| bytes(highest));
        let cell = |(bin, &live): (usize, &u64)| {
            let behind = resident.get(bin).copied().unwrap_or(0);
            match [live, behind].map(|value| bar(value, highest, row, CHART_HEIGHT)) {
                [' ', '▄'..='█'] => '░',
                [live, _] => live,
            }
        };
        let cells = String::from_iter(values.iter().enumerate().map(cell));
        let bars = paint.with(owo_colors::Style::new().green(), cells);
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
                sparkline(&site.live)
            )?;
            writeln!(out, "{:>12}  {}", "", callers.join(" <- "))?;
        }
    }
    Ok(())
}
