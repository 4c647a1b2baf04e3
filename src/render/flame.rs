//! Flame graphs: folded stacks as text, and the lines that the SVG is drawn from.

use std::io::Write;

use super::svg;
use super::svg::Lines;
pub use super::svg::Look;
use super::text::{clean, quantity_with_unit};
use crate::analysis::counter::Sum;
use crate::diagnostics::Result;
use crate::profile::{Orientation, Profile};
use crate::reports::folded::{FoldedOrder, FrameText};

/// What to fold, and how.
#[derive(Debug, Clone, Copy)]
pub struct Folding {
    pub orientation: Orientation,
    pub order: FoldedOrder,
    /// Of folded text. A picture always has labels.
    pub wording: FrameText,
    /// Stacks with less are left out.
    pub floor: Sum,
}

impl Default for Folding {
    fn default() -> Self {
        Self {
            orientation: Orientation::CallersFirst,
            order: FoldedOrder::Text,
            wording: FrameText::Names,
            floor: Sum::default(),
        }
    }
}

/// Names stay byte for byte unless `for_terminal`, since other tools match on them. Returns the number of lines.
pub fn write_folded(
    out: &mut dyn Write,
    profile: &Profile,
    folding: Folding,
    for_terminal: bool,
) -> Result<u64> {
    let spell = |name: &str| {
        if for_terminal {
            clean(name).into_owned()
        } else {
            name.to_owned()
        }
    };
    let folded = profile.folded(folding.orientation, folding.order, folding.wording, &spell);
    let mut lines = 0;
    folded.each_line(|stack, samples| {
        let sum = profile.sum(samples);
        if !sum.reaches(folding.floor) {
            return Ok(());
        }
        lines += 1;
        out.write_all(stack)?;
        writeln!(out, "{}", profile.unit().amount(sum.weight))
    })?;
    Ok(lines)
}

pub fn write_svg(
    out: &mut dyn Write,
    profile: &Profile,
    folding: Folding,
    look: &Look,
) -> Result<()> {
    let mut lines = Lines::default();
    if folding.order == FoldedOrder::Time {
        let folded = profile.folded(
            folding.orientation,
            FoldedOrder::Time,
            FrameText::Labels,
            &svg::frame_text,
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
        let least_weight = (profile.total() as f64 * svg::NARROWEST) as u64;
        for (group, tree) in svg::trees(profile, folding.orientation, &|sum, _, _| {
            sum.weight >= least_weight && sum.reaches(folding.floor)
        }) {
            lines.push_tree(group, &tree, |node| (node.weight(), None));
        }
    }
    let subtitle = format!(
        "{}: {}",
        profile.weight(),
        quantity_with_unit(profile.total(), profile.unit())
    );
    lines.draw(out, profile, look, &subtitle)
}
