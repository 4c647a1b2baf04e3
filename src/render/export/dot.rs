//! Writes a call graph in Graphviz's DOT language.

use std::io::Write;

use crate::diagnostics::Result;
use crate::profile::Profile;
use crate::render::text::{escape_controls, percent, quantity};
use crate::render::weight_words::described_quantity;
use crate::reports::call_graph::call_edges;

/// Escapes `text` for a quoted string, in which Graphviz reads both backslash escapes and HTML
/// entities.
fn escape(text: &str) -> String {
    escape_controls(text)
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}

/// Writes the graph. Functions whose total weight is below `min_weight` are left out, as are calls
/// below a fifth of it.
pub fn write(out: &mut dyn Write, profile: &Profile, min_weight: u64) -> Result<()> {
    /// A name is wrapped into lines of this many characters.
    const LINE_CHARS: usize = 48;
    /// A node shows at most this many lines of its name.
    const MAX_LABEL_LINES: usize = 4;
    /// A node's tooltip has at most this many lines' worth of its name.
    const MAX_TOOLTIP_LINES: usize = 80;
    let total = profile.total();
    let unit = profile.unit();
    let weight_text = |weight| {
        format!(
            "{} ({:.2}%)",
            quantity(weight, unit),
            percent(weight, total)
        )
    };
    let title = format!("{} in all", described_quantity(total, profile));
    writeln!(
        out,
        "digraph calls {{\n  graph [label=\"{}\", labelloc=t, fontname=Helvetica];",
        escape(&title)
    )?;
    writeln!(
        out,
        "  node [shape=box, style=\"filled,rounded\", fontname=Helvetica];\n  \
         edge [fontname=Helvetica, fontsize=10];"
    )?;
    let mut is_shown = vec![false; profile.tables.entries.len()];
    for row in profile
        .functions()
        .iter()
        .filter(|row| row.total_weight() >= min_weight)
    {
        is_shown[row.row.index()] = true;
        let letters: Vec<_> = row
            .label()
            .chars()
            .take(LINE_CHARS * MAX_TOOLTIP_LINES)
            .collect();
        let lines: Vec<_> = letters
            .chunks(LINE_CHARS)
            .map(|line| escape(&line.iter().collect::<String>()))
            .collect();
        let label = format!(
            "{}{}",
            lines[..lines.len().min(MAX_LABEL_LINES)].join("\\n"),
            if lines.len() > MAX_LABEL_LINES {
                "..."
            } else {
                ""
            }
        );
        let own = weight_text(row.self_weight());
        let inclusive = weight_text(row.total_weight());
        let heat = percent(row.total_weight(), total) / 100.0;
        // Hue, saturation and value, from pale yellow for a cold function to red for a hot one.
        let colour = format!(
            "{:.3} {:.3} 1.0",
            0.14 * (1.0 - heat),
            0.1 + 0.6 * heat.sqrt()
        );
        writeln!(
            out,
            "  f{} [label=\"{label}\\nself {own}\\ntotal {inclusive}\", \
             tooltip=\"{}\", fillcolor=\"{colour}\"];",
            row.row.0,
            lines.concat()
        )?;
    }
    for (call, weight) in call_edges(profile) {
        let caller = call.caller.index();
        let callee = call.callee.index();
        if is_shown[caller] && is_shown[callee] && weight >= min_weight / 5 {
            let width = 0.5 + percent(weight, total) / 20.0;
            writeln!(
                out,
                "  f{caller} -> f{callee} [label=\"{}\", penwidth={width:.2}];",
                weight_text(weight)
            )?;
        }
    }
    Ok(writeln!(out, "}}")?)
}
