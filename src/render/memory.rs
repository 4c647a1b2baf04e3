//! Heap reports: totals, trees of allocations, and live bytes over time.

use std::io::Write;

use super::text::{Paint, bytes, clean, csv_field, duration, percent};
use super::tree::{chain, draw, figures, labels, names, numbered};
use super::{kinds_of, not_seen, object, streamed, write_json};
use crate::diagnostics::{Result, Warning, counted};
use crate::model::Weight;
use crate::profile::{Profile, Tree};
use crate::reports::heap::figures::HeapFigures;
use crate::reports::heap::growth::Growth;

pub fn write_totals(out: &mut dyn Write, profile: &Profile, paint: Paint) -> Result<()> {
    let all = profile.heap_figures(profile.whole_heap_use());
    let facts = &profile.series.heap_facts;
    let exact = |count: u64| match facts.sample_interval {
        Some(_) if count == 0 => "none sampled".to_owned(),
        // Twice the most that the standard error can be.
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
    let temporary = all
        .temporary_allocations
        .map(|count| format!(", of which {count} temporary"))
        .unwrap_or_default();
    let model = facts
        .model
        .map(|model| format!(", by a model of {}", model.name()))
        .unwrap_or_default();
    let share = percent(
        all.wasted_bytes.unwrap_or(0),
        all.allocated_bytes.unwrap_or(0),
    );
    let blocks = all
        .leaked_blocks
        .map(|count| format!(" in {}", counted(count, "block")))
        .unwrap_or_default();
    let lines = [
        (
            "allocations",
            all.allocations
                .map(|count| format!("{about}{count}{temporary}")),
        ),
        ("requested", all.requested_bytes.map(exact)),
        (
            "allocated",
            all.allocated_bytes.map(|count| exact(count) + &model),
        ),
        (
            "wasted",
            all.wasted_bytes
                .map(|count| format!("{}, {share:.1}% of allocated{model}", exact(count))),
        ),
        ("peak", all.peak_bytes.map(exact)),
        (
            "live at end",
            all.live_bytes
                .filter(|&live| {
                    live != all.leaked_bytes.unwrap_or(0) + all.suppressed_bytes.unwrap_or(0)
                })
                .map(exact),
        ),
        (
            if facts.has_calls { "leaked" } else { "in use" },
            all.leaked_bytes
                .map(|count| format!("{}{blocks}", exact(count))),
        ),
        (
            "suppressed",
            all.suppressed_bytes.filter(|&count| count > 0).map(exact),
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
            clean(&gap.to_string())
        )?;
    }
    write_resident(out, profile, paint)
}

/// The most that was in memory, and what it was, if the recorder noted that.
pub fn write_resident(out: &mut dyn Write, profile: &Profile, paint: Paint) -> Result<()> {
    let Some(peak) = profile.series.heap_facts.resident else {
        return Ok(());
    };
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

pub fn write_tree(out: &mut dyn Write, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    let profile = tree.profile();
    let uses = tree.heap_uses();
    writeln!(
        out,
        "\n{}",
        paint.dim(format_args!("By {}:", profile.weight()))
    )?;
    draw(out, tree, &|node| {
        let all = profile.heap_figures(uses[node.index()]);
        let (main, share) = figures(profile, node, tree.root());
        let others = [
            (Weight::Requested, all.requested_bytes),
            (Weight::Leaked, all.leaked_bytes),
            (Weight::Wasted, all.wasted_bytes),
        ];
        let others = others
            .into_iter()
            .filter(|(weight, _)| weight != profile.weight());
        let others: Vec<_> = others
            .filter_map(|(weight, count)| Some(format!("{weight} {}", bytes(count?))))
            .collect();
        let others = if others.is_empty() {
            String::new()
        } else {
            paint.dim(format_args!(" [{}]", others.join(", ")))
        };
        format!(
            "{}{others} {}",
            paint.heat(share, main + ")"),
            chain(node, paint, share)
        )
    })
}

/// The layout of `trace.py memory-analyzer`.
pub fn write_analyzer_tree(out: &mut dyn Write, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    let uses = tree.heap_uses();
    draw(out, tree, &|node| {
        if node.depth() > 0 && node.facet().is_none() {
            let share = percent(node.hits(), node.base().hits);
            let names: Vec<_> = labels(node).map(|label| paint.name(share, label)).collect();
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
            paint.bold(clean(node.label())),
            node.hits()
        )
    })
}

pub fn write_json_report(
    out: &mut dyn Write,
    tree: &Tree<'_>,
    growth: Option<&[Growth]>,
) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Node<'a> {
        id: usize,
        parent: Option<usize>,
        name: &'a str,
        label: &'a str,
        /// The frames that collapsed into the node, after its name.
        chain: Vec<&'a str>,
        weight: u64,
        hits: u64,
        #[serde(flatten)]
        figures: HeapFigures,
    }
    let profile = tree.profile();
    let facts = &tree.profile().series.heap_facts;
    let uses = tree.heap_uses();
    let nodes = numbered(tree, 0).map(|(id, parent, node)| {
        let chain = names(node).skip(1).collect();
        let figures = profile.heap_figures(uses[node.index()]);
        Node {
            id,
            parent,
            name: node.name(),
            label: node.label(),
            chain,
            weight: node.weight(),
            hits: node.hits(),
            figures,
        }
    });
    let timeline = growth.zip(facts.bins).map(|(growth, bins)| {
        let sites = growth.iter().map(|site| {
            let stack: Vec<_> = site.stack.iter().map(|&row| profile.name(row)).collect();
            object! { stack: stack, keeps_growing: site.keeps_growing, live_bytes: &site.live }
        });
        object! { start_ns: bins.start, bin_ns: bins.width, live_bytes: &facts.timeline, sites: sites.collect::<Vec<_>>() }
    });
    let report = object! {
        weight: profile.weight().to_string(),
        unit: profile.unit().name(),
        totals: profile.heap_figures(profile.whole_heap_use()),
        allocator_model: facts.model,
        sample_interval_bytes: facts.sample_interval,
        resident: facts.resident,
        timeline: timeline,
        nodes: streamed(nodes),
        not_seen: not_seen(profile.warnings()),
        warnings: profile.warnings(),
        warning_kinds: kinds_of(profile.warnings()),
    };
    write_json(out, &report)
}

pub fn write_csv(out: &mut dyn Write, tree: &Tree<'_>) -> Result<()> {
    writeln!(
        out,
        "id,parent,name,weight,hits,allocations,requested_bytes,allocated_bytes,wasted_bytes,leaked_bytes,peak_bytes"
    )?;
    let uses = tree.heap_uses();
    for (id, parent, node) in numbered(tree, 0) {
        let all = tree.profile().heap_figures(uses[node.index()]);
        let field = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
        let more = [
            all.allocations,
            all.requested_bytes,
            all.allocated_bytes,
            all.wasted_bytes,
            all.leaked_bytes,
            all.peak_bytes,
        ];
        let parent = field(parent.map(|id| id as u64));
        let name = csv_field(&names(node).collect::<Vec<_>>().join(";"));
        writeln!(
            out,
            "{id},{parent},{name},{},{},{}",
            node.weight(),
            node.hits(),
            more.map(field).join(",")
        )?;
    }
    Ok(())
}

/// One row of a bar chart that is `rows` high, counting from the bottom.
fn chart_row(values: &[u64], row: u64, rows: u64) -> String {
    let most = values.iter().copied().max().unwrap_or(0).max(1);
    let bar = |&value: &u64| {
        let eighths = (u128::from(value) * u128::from(rows * 8)).div_ceil(most.into()) as u64;
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [eighths.saturating_sub(row * 8).min(8) as usize]
    };
    values.iter().map(bar).collect()
}

pub fn write_timeline(
    out: &mut dyn Write,
    profile: &Profile,
    growth: &[Growth],
    paint: Paint,
) -> Result<()> {
    const ROWS: u64 = 8;
    let facts = &profile.series.heap_facts;
    let values = &facts.timeline;
    let length = profile.extent.map_or(0, |extent| extent.length() - 1);
    writeln!(out, "\n{}", paint.bold("Live bytes over time:"))?;
    for row in (0..ROWS).rev() {
        let top = values
            .iter()
            .max()
            .filter(|_| row + 1 == ROWS)
            .map(|&most| bytes(most));
        let bars = paint.with(
            owo_colors::Style::new().green(),
            chart_row(values, row, ROWS),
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
                .map(|&row| clean(profile.label(row)))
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
