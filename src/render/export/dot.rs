//! A call graph for Graphviz.

use std::io::Write;

use crate::diagnostics::Result;
use crate::profile::Profile;
use crate::render::text::{clean, percent, quantity, quantity_with_unit};

/// `text` for a quoted string, in which Graphviz reads escapes and entities.
fn quoted(text: &str) -> String {
    clean(text)
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}

/// Functions that weigh less than `least` are left out, as are calls that weigh less than a fifth of it.
pub fn write(out: &mut dyn Write, profile: &Profile, least: u64) -> Result<()> {
    const LINE_CHARS: usize = 48;
    let total = profile.total();
    let unit = profile.unit();
    let figure = |weight| {
        format!(
            "{} ({:.2}%)",
            quantity(weight, unit),
            percent(weight, total)
        )
    };
    let title = format!(
        "{}: {} in all",
        profile.weight(),
        quantity_with_unit(total, unit)
    );
    writeln!(
        out,
        "digraph calls {{\n  graph [label=\"{}\", labelloc=t, fontname=Helvetica];",
        quoted(&title)
    )?;
    writeln!(
        out,
        "  node [shape=box, style=\"filled,rounded\", fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=10];"
    )?;
    let mut is_shown = vec![false; profile.tables.entries.len()];
    for row in profile
        .functions()
        .iter()
        .filter(|row| row.total_weight() >= least)
    {
        is_shown[row.row.index()] = true;
        let letters: Vec<_> = row.label().chars().take(LINE_CHARS * 80).collect();
        let lines: Vec<_> = letters
            .chunks(LINE_CHARS)
            .map(|line| quoted(&line.iter().collect::<String>()))
            .collect();
        let label = format!(
            "{}{}",
            lines[..lines.len().min(4)].join("\\n"),
            if lines.len() > 4 { "..." } else { "" }
        );
        let own = figure(row.self_weight());
        let all = figure(row.total_weight());
        let heat = percent(row.total_weight(), total) / 100.0;
        let colour = format!(
            "{:.3} {:.3} 1.0",
            0.14 * (1.0 - heat),
            0.1 + 0.6 * heat.sqrt()
        );
        writeln!(
            out,
            "  f{} [label=\"{label}\\nself {own}\\ntotal {all}\", tooltip=\"{}\", fillcolor=\"{colour}\"];",
            row.row.0,
            lines.concat()
        )?;
    }
    for (call, weight) in profile.calls() {
        let caller = call.caller.index();
        let callee = call.callee.index();
        if is_shown[caller] && is_shown[callee] && weight >= least / 5 {
            let width = 0.5 + percent(weight, total) / 20.0;
            writeln!(
                out,
                "  f{caller} -> f{callee} [label=\"{}\", penwidth={width:.2}];",
                figure(weight)
            )?;
        }
    }
    Ok(writeln!(out, "}}")?)
}
