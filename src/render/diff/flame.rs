//! A comparison as a differential flame graph: folded stacks with two weights, or SVG.

use std::io::Write;

use crate::diagnostics::Result;
use crate::profile::Orientation;
use crate::render::flame::folded_name;
use crate::render::svg::{self, FlameLines, SvgOptions};
use crate::render::text::quantity_with_unit;
use crate::reports::diff::Comparison;
use crate::reports::folded::{Folded, FoldedOrder, FrameText};

/// Writes a line of `frame;frame;frame BEFORE AFTER` for each stack.
pub fn write_folded(
    out: &mut dyn Write,
    comparison: &Comparison,
    for_terminal: bool,
) -> Result<()> {
    let profile = &comparison.profile;
    let escape = |name: &str| folded_name(name, for_terminal);
    let folded = Folded::new(
        profile,
        Orientation::CallersFirst,
        FoldedOrder::Text,
        FrameText::Names,
        &escape,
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

/// Draws the flame graph of the later side. A frame's colour shows the change in its total weight,
/// and it stays white if that change is noise.
pub fn write_svg(out: &mut dyn Write, comparison: &Comparison, look: &SvgOptions) -> Result<()> {
    let profile = &comparison.profile;
    let total = comparison.total();
    let mut lines = FlameLines::default();
    let min_weight = (total.after as f64 * svg::MIN_FRAME_WIDTH) as u64;
    for (group, tree) in svg::sorted_trees(profile, Orientation::CallersFirst, &|sum, _, _| {
        sum.weight >= min_weight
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
        &format!(
            "All: {before} to {after}. Widths are after; red grew, \
             blue shrank, white is within noise"
        ),
    )
}
