//! The flame graph of one profile, as folded stacks or as SVG.

use std::io::Write;

use super::svg::{self, FlameLines, SvgOptions};
use super::text::escape_controls;
use super::weight_words::described_quantity;
use crate::analysis::WeightSum;
use crate::diagnostics::Result;
use crate::profile::{Orientation, Profile};
use crate::reports::folded::{Folded, FoldedOrder, FrameText};

/// Which stacks go into a flame graph, and in what form.
#[derive(Debug, Clone, Copy)]
pub struct FoldOptions {
    pub orientation: Orientation,
    pub order: FoldedOrder,
    /// Whether folded text has names or labels. An SVG always has labels.
    pub frame_text: FrameText,
    /// Stacks with less weight or fewer hits than this are left out.
    pub minimum: WeightSum,
}

impl Default for FoldOptions {
    fn default() -> Self {
        Self {
            orientation: Orientation::CallersFirst,
            order: FoldedOrder::Text,
            frame_text: FrameText::Names,
            minimum: WeightSum::default(),
        }
    }
}

/// A frame's name in folded text. It is escaped only for a terminal, since other tools match on
/// the exact bytes.
pub(super) fn folded_name(name: &str, for_terminal: bool) -> String {
    if for_terminal {
        escape_controls(name).into_owned()
    } else {
        name.to_owned()
    }
}

/// Writes a line of `frame;frame;frame WEIGHT` for each stack, and returns the number of lines.
pub fn write_folded(
    out: &mut dyn Write,
    profile: &Profile,
    folding: FoldOptions,
    for_terminal: bool,
) -> Result<u64> {
    let escape = |name: &str| folded_name(name, for_terminal);
    let folded = Folded::new(
        profile,
        folding.orientation,
        folding.order,
        folding.frame_text,
        &escape,
    );
    let mut lines = 0;
    folded.each_line(|stack, samples| {
        let sum = profile.sum(samples);
        if !sum.reaches(folding.minimum) {
            return Ok(());
        }
        lines += 1;
        out.write_all(stack)?;
        writeln!(out, "{}", profile.unit().amount(sum.weight))
    })?;
    Ok(lines)
}

/// Draws a flame graph, or a flame chart if the order is by time.
pub fn write_svg(
    out: &mut dyn Write,
    profile: &Profile,
    folding: FoldOptions,
    look: &SvgOptions,
) -> Result<()> {
    let mut lines = FlameLines::default();
    if folding.order == FoldedOrder::Time {
        let folded = Folded::new(
            profile,
            folding.orientation,
            FoldedOrder::Time,
            FrameText::Labels,
            &svg::escape_frame,
        );
        folded.each_line(|stack, samples| -> Result<()> {
            lines.push(
                String::from_utf8_lossy(stack).trim_end_matches(' '),
                None,
                profile.sum(samples).weight,
            );
            Ok(())
        })?;
    } else {
        let min_weight = (profile.total() as f64 * svg::MIN_FRAME_WIDTH) as u64;
        for (group, tree) in svg::sorted_trees(profile, folding.orientation, &|sum, _, _| {
            sum.weight >= min_weight && sum.reaches(folding.minimum)
        }) {
            lines.push_tree(group, &tree, |node| (node.weight(), None));
        }
    }
    let subtitle = described_quantity(profile.total(), profile);
    lines.draw(out, profile, look, &subtitle)
}
