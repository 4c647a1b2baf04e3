//! Draws the fullest outline of a tree that fits a few screens.

use std::borrow::Cow;
use std::io::Write;

use super::labels::TreeLabels;
use super::{NodeFigures, sum_figures};
use crate::diagnostics::{Result, counted};
use crate::profile::{Orientation, ProfNode, Tree};
use crate::render::text::Paint;
use crate::reports::tree_outline::{Outline, OutlineItem};

const MAX_LINES: usize = 250;
/// A chain of calls is continued on the next line where it would pass this column.
const WRAP_WIDTH: usize = 160;
/// A chain that would take more lines than this loses its middle.
const MAX_CHAIN_LINES: usize = 7;
/// The branches take this many columns at most. Deeper rows move back to the left.
const MAX_INDENT: usize = 72;

/// The pieces that branches are drawn with, which all have one width.
struct Branches {
    to_sibling: &'static str,
    to_last: &'static str,
    passing: &'static str,
    blank: &'static str,
}

impl Branches {
    const WIDE: Self = Self {
        to_sibling: " |-- ",
        to_last: " \\-- ",
        passing: " |   ",
        blank: "     ",
    };
    const NARROW: Self = Self {
        to_sibling: "|- ",
        to_last: "\\- ",
        passing: "|  ",
        blank: "   ",
    };

    fn of(outline: &Outline<'_>) -> Self {
        if outline.is_dense {
            Self::NARROW
        } else {
            Self::WIDE
        }
    }

    fn max_levels(&self) -> usize {
        MAX_INDENT / self.blank.len()
    }

    /// The branches that pass by a row, given whether each of its ancestors has a later sibling.
    fn above(&self, has_sibling: &[bool]) -> String {
        let excess = (has_sibling.len() + 1).saturating_sub(self.max_levels());
        // Moving by many levels at a time keeps most neighbours in line with each other.
        let skipped = excess.next_multiple_of(self.max_levels() * 2 / 3);
        let mut text = match skipped {
            0 => String::new(),
            _ => format!("[+{skipped}] "),
        };
        let branch = |&passes: &bool| if passes { self.passing } else { self.blank };
        text.extend(has_sibling[skipped..].iter().map(branch));
        text
    }
}

pub(super) struct OutlineDrawing<'a> {
    pub tree: &'a Tree<'a>,
    pub labels: &'a TreeLabels,
    pub figures: NodeFigures<'a>,
    pub paint: Paint,
}

impl<'a> OutlineDrawing<'a> {
    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let (mut lines, mut footer) = (Vec::new(), Vec::new());
        for outline in Outline::each(self.tree) {
            (lines, footer) = (self.lines(&outline), self.footer(&outline));
            if lines.len() <= MAX_LINES {
                break;
            }
        }
        for line in lines {
            writeln!(out, "{line}")?;
        }
        if !footer.is_empty() {
            writeln!(out, "\n{}", self.paint.dim(footer.join("\n")))?;
        }
        Ok(())
    }

    fn lines(&self, outline: &Outline<'a>) -> Vec<String> {
        let mut lines = Vec::new();
        let branches = Branches::of(outline);
        // For each level from the root's children down to the row, whether a sibling follows.
        let mut has_sibling: Vec<bool> = Vec::new();
        for row in &outline.rows {
            let follows_sibling = row.depth > 0 && has_sibling.len() >= row.depth;
            has_sibling.truncate(row.depth.saturating_sub(1));
            let mut first = branches.above(&has_sibling);
            let mut later = first.clone();
            if follows_sibling && !outline.is_dense {
                lines.push(format!("{first}{}", branches.passing));
            }
            if row.depth > 0 {
                first += if row.is_last {
                    branches.to_last
                } else {
                    branches.to_sibling
                };
                later += if row.is_last {
                    branches.blank
                } else {
                    branches.passing
                };
                has_sibling.push(!row.is_last);
            }
            let texts = match &row.item {
                OutlineItem::Chain(nodes) => self.chain(nodes, outline.is_dense, first.len()),
                OutlineItem::Folded(small) => vec![self.paint.dim(format_args!(
                    "{} [{} under {}]",
                    sum_figures(self.tree.profile(), small.sum, self.tree.root()).0,
                    counted(small.nodes, "node"),
                    share_text(outline)
                ))],
            };
            for (index, text) in texts.into_iter().enumerate() {
                lines.push(match index {
                    0 => format!("{first}{text}"),
                    _ => format!("{later} {text}"),
                });
            }
        }
        lines
    }

    /// The lines of one row, which starts at the column `indent`.
    fn chain(&self, nodes: &[ProfNode<'a>], is_dense: bool, indent: usize) -> Vec<String> {
        let (figures, share) = (self.figures)(nodes[0], self.paint);
        let labels: Vec<_> = nodes
            .iter()
            .flat_map(|&node| self.labels.of(node))
            .collect();
        let mut lines = if is_dense {
            let figures_width = (self.figures)(nodes[0], Paint(false)).0.chars().count();
            let room = WRAP_WIDTH.saturating_sub(indent);
            wrapped(&labels, self.arrow(), room, figures_width)
        } else {
            labels.into_iter().map(Cow::into_owned).collect()
        };
        for line in &mut lines {
            *line = self.paint.name(share, line);
        }
        if let Some(first) = lines.first_mut() {
            *first = format!("{figures} {first}");
        }
        lines
    }

    /// What goes between two functions on one line. It points from the caller to the callee.
    fn arrow(&self) -> &'static str {
        match self.tree.orientation() {
            Orientation::CallersFirst => "->",
            Orientation::CalleesFirst => "<-",
        }
    }

    /// The sentences that say what was left out, and how to read the rest.
    fn footer(&self, outline: &Outline<'_>) -> Vec<String> {
        let share = share_text(outline);
        let mut lines = Vec::new();
        if outline.folded.nodes > 0 {
            lines.push(format!(
                "Folded: {} under {share}, with {} in all; --min-weight 0 shows every node.",
                counted(outline.folded.nodes, "node"),
                sum_figures(self.tree.profile(), outline.folded.sum, self.tree.root()).0
            ));
        }
        if outline.is_dense {
            lines.push(format!(
                "Functions joined by {} have the same weight, to within {share} of all; \
                 --min-weight {share} gives each its own line.",
                self.arrow()
            ));
        }
        if outline.is_dense && outline.has_recursion {
            lines.push("--collapse-recursion adds up the levels of a recursive function.".into());
        }
        let max_levels = Branches::of(outline).max_levels();
        if outline.rows.iter().any(|row| row.depth > max_levels) {
            lines.push("A line that starts with [+N] is N levels deeper than it is drawn.".into());
        }
        lines
    }
}

fn share_text(outline: &Outline<'_>) -> String {
    format!("{}%", outline.thousandths as f64 / 10.0)
}

/// Joins `labels` by `arrow` in lines of `room` columns, of which `taken` are used in the first.
fn wrapped(labels: &[Cow<'_, str>], arrow: &str, room: usize, taken: usize) -> Vec<String> {
    // Each line comes with its number of frames.
    let mut lines: Vec<(String, usize)> = Vec::new();
    let mut width = taken;
    for run in labels.chunk_by(|a, b| a == b) {
        let mut text = match run.len() {
            1 => run[0].to_string(),
            count => format!("{} ({count} times)", run[0]),
        };
        if !lines.is_empty() {
            text = format!("{arrow} {text}");
        }
        let needed = 1 + text.chars().count();
        width += needed;
        match lines.last_mut() {
            Some((line, frames)) if width <= room => {
                line.extend([" ", &text]);
                *frames += run.len();
            }
            Some(_) => {
                width = needed;
                lines.push((text, run.len()));
            }
            None => lines.push((text, run.len())),
        }
    }
    if lines.len() > MAX_CHAIN_LINES {
        let middle = MAX_CHAIN_LINES / 2..lines.len() - MAX_CHAIN_LINES / 2;
        let frames: usize = lines[middle.clone()].iter().map(|line| line.1).sum();
        lines.splice(
            middle,
            [(format!("{arrow} [{frames} more frames]"), frames)],
        );
    }
    lines.into_iter().map(|(line, _)| line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_chain_keeps_both_ends_and_counts_the_rest() {
        let labels: Vec<Cow<'_, str>> = (10..40).map(|at| format!("f{at}").into()).collect();
        let lines = wrapped(&labels, "->", 14, 0);
        assert_eq!(lines[0], "f10 -> f11");
        assert_eq!(lines[3], "-> [18 more frames]");
        assert_eq!(lines[6..], ["-> f38 -> f39"]);
        let labels = ["a", "b", "b", "b", "c"].map(Cow::Borrowed);
        assert_eq!(wrapped(&labels, "<-", 80, 0), ["a <- b (3 times) <- c"]);
    }

    #[test]
    fn deep_rows_move_back_to_the_left() {
        let above = |levels| Branches::NARROW.above(&vec![true; levels]);
        assert_eq!(above(23), "|  ".repeat(23));
        assert_eq!(above(24), format!("[+16] {}", "|  ".repeat(8)));
        assert_eq!(above(40), format!("[+32] {}", "|  ".repeat(8)));
    }
}
