//! A comparison as a flame graph: folded text with two columns, and SVG.

use std::io::Write;

use crate::diagnostics::Result;
use crate::profile::Orientation;
use crate::render::svg;
use crate::render::svg::{Lines, Look};
use crate::render::text::{clean, quantity_with_unit};
use crate::reports::diff::Comparison;
use crate::reports::folded::{FoldedOrder, FrameText};

pub fn write_folded(
    out: &mut dyn Write,
    comparison: &Comparison,
    for_terminal: bool,
) -> Result<()> {
    let profile = &comparison.profile;
    let spell = |name: &str| {
        if for_terminal {
            clean(name).into_owned()
        } else {
            name.to_owned()
        }
    };
    let folded = profile.folded(
        Orientation::CallersFirst,
        FoldedOrder::Text,
        FrameText::Names,
        &spell,
    );
    folded.each_line(|stack, samples| {
        let delta = comparison.delta_of(samples);
        out.write_all(stack)?;
        Ok(writeln!(
            out,
            "{} {}",
            profile.unit().amount(delta.before),
            profile.unit().amount(delta.after)
        )?)
    })
}

/// Widths are the later side's. A frame's colour is the change in it and all that it calls; noise stays white.
pub fn write_svg(out: &mut dyn Write, comparison: &Comparison, look: &Look) -> Result<()> {
    let profile = &comparison.profile;
    let total = comparison.total();
    let mut lines = Lines::default();
    let least_weight = (total.after as f64 * svg::NARROWEST) as u64;
    for (group, tree) in svg::trees(profile, Orientation::CallersFirst, &|sum, _, _| {
        sum.weight >= least_weight
    }) {
        lines.push_tree(group, &tree, |node| {
            let delta = comparison.delta_of(node.samples());
            (
                delta.after,
                Some(if delta.is_noise { 0 } else { delta.change() }),
            )
        });
    }
    let [before, after] =
        [total.before, total.after].map(|weight| quantity_with_unit(weight, profile.unit()));
    lines.draw(
        out,
        profile,
        look,
        &format!("All: {before} to {after}. Widths are after; red grew, blue shrank, white is within noise"),
    )
}
