//! Flame graphs as SVG. The inferno crate draws them, and it takes only folded text, so this file
//! makes lines that its parser reads back as they were meant.

use std::io::Write;

use super::text::escape_controls;
use crate::analysis::WeightSum;
use crate::diagnostics::Result;
use crate::profile::{Collapse, Orientation, ProfNode, Profile, ProfileGroup, Tree, TreeOptions};

/// A frame that is narrower than this fraction of the graph is not drawn.
pub const MIN_FRAME_WIDTH: f64 = 0.0001;

/// The title, direction and size of a flame graph.
#[derive(Debug, Clone, Default)]
#[cfg_attr(
    not(feature = "svg"),
    expect(dead_code, reason = "only inferno reads these")
)]
pub struct SvgOptions {
    pub title: String,
    /// Whether the root is at the top, with the stacks hanging from it.
    pub icicle: bool,
    /// The width in pixels. Without one, the graph fills its window.
    pub width: Option<usize>,
}

/// Escapes a name so that inferno reads it back as one frame. inferno takes a last word that is a
/// number for a count and a leading `#` for a comment, and it trims lines, so such names get a
/// zero-width space.
pub fn escape_frame(name: &str) -> String {
    let name = escape_controls(name).replace(';', ":");
    let ends_in_number = name
        .rsplit(' ')
        .next()
        .is_some_and(|word| word.bytes().all(|b| b.is_ascii_digit() || b == b'.'));
    let before = if name.starts_with(|c: char| c == '#' || c.is_whitespace()) {
        "\u{200b}"
    } else {
        ""
    };
    let is_misread = !name.is_empty() && (ends_in_number || name.ends_with(char::is_whitespace));
    format!("{before}{name}{}", if is_misread { "\u{200b}" } else { "" })
}

/// Builds a tree for each group, with groups and children in the order of their names. `keep`
/// prunes nodes, as in [`TreeOptions`].
pub fn sorted_trees<'p>(
    profile: &'p Profile,
    orientation: Orientation,
    keep: &(dyn Fn(WeightSum, WeightSum, bool) -> bool + Sync),
) -> Vec<(&'p ProfileGroup, Tree<'p>)> {
    let options = TreeOptions {
        orientation,
        collapse: Collapse::Equal,
        keep,
        ..TreeOptions::default()
    };
    let mut trees: Vec<_> = profile
        .sections()
        .into_iter()
        .map(|section| (section.group, Tree::new(profile, section.samples, &options)))
        .collect();
    trees.sort_by_key(|(group, _)| &group.frame);
    trees
        .iter_mut()
        .for_each(|(_, tree)| tree.sort_by_key(|node| node.label().to_owned()));
    trees
}

/// The folded lines that inferno draws, in the graph's order from left to right.
#[derive(Default)]
pub struct FlameLines {
    texts: Vec<String>,
    /// Whether this is a differential flame graph, whose lines have two values.
    has_changes: bool,
}

impl FlameLines {
    /// Adds a line that gives `stack` a self weight of `width`. In a differential graph, `change`
    /// sets the colour of its last frame.
    pub fn push(&mut self, stack: &str, change: Option<i128>, width: u64) {
        // inferno colours a frame by the difference between its line's two values. It takes them as
        // signed numbers, so the subtraction may wrap.
        let before = change.map(|change| format!(" {}", width.wrapping_sub(change as u64)));
        self.has_changes |= change.is_some();
        self.texts
            .push(format!("{stack}{} {width}", before.unwrap_or_default()));
    }

    /// Adds a line for each node of `tree`. `measure` gives a node's width and its change, both
    /// including its children.
    pub fn push_tree(
        &mut self,
        group: &ProfileGroup,
        tree: &Tree<'_>,
        measure: impl Fn(ProfNode<'_>) -> (u64, Option<i128>),
    ) {
        let mut stack = escape_frame(&group.frame);
        // For each ancestor of the current node, the length of `stack` up to its last frame.
        let mut prefix_lengths = Vec::new();
        for node in tree.walk() {
            prefix_lengths.truncate(node.depth());
            stack.truncate(prefix_lengths.last().copied().unwrap_or(stack.len()));
            let (width, change) = measure(node);
            for step in node.steps() {
                if !stack.is_empty() {
                    // Only a line's last frame gets a colour, so each frame of a collapsed chain
                    // needs a line of its own.
                    if change.is_some() && prefix_lengths.last() != Some(&stack.len()) {
                        self.push(&stack, change, 0);
                    }
                    stack.push(';');
                }
                stack.push_str(&escape_frame(step.label()));
            }
            prefix_lengths.push(stack.len());
            let own = width.saturating_sub(node.children().map(|child| measure(child).0).sum());
            match stack.as_str() {
                "" if own > 0 => self.push("[too narrow to draw]", change.map(|_| 0), own),
                "" => {}
                stack if own > 0 || change.is_some() => self.push(stack, change, own),
                _ => {}
            }
        }
    }

    #[cfg(feature = "svg")]
    pub fn draw(
        self,
        out: &mut dyn Write,
        profile: &Profile,
        look: &SvgOptions,
        subtitle: &str,
    ) -> Result<()> {
        use inferno::flamegraph::color::{BasicPalette, Color, Palette, StrokeColor};
        use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
        let mut options = Options::default();
        options.title = escape_controls(&look.title).into_owned();
        options.subtitle = Some(escape_controls(subtitle).into_owned());
        options.count_name = escape_controls(profile.unit().name()).into_owned();
        options.factor = profile.unit().amount(1).to_f64();
        options.image_width = look.width;
        options.min_width = MIN_FRAME_WIDTH * 100.0;
        options.direction = if look.icicle {
            Direction::Inverted
        } else {
            Direction::Straight
        };
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.colors = Palette::Basic(if profile.weight().is_heap() {
            BasicPalette::Mem
        } else if profile.weight().is_timed() {
            BasicPalette::Io
        } else {
            BasicPalette::Hot
        });
        options.deterministic = true;
        // Neighbours that did not change have the same colour, so they need an outline.
        if self.has_changes {
            options.stroke_color = StrokeColor::Color(Color::new(200, 200, 200));
        }
        // In this mode inferno keeps the order of the lines, but reversed. Its own sort would put
        // `a::b` between `a` and `a;c`, and so draw `a` in two pieces.
        options.flame_chart = true;
        if self.texts.is_empty() || profile.total() == 0 {
            return Err(crate::diagnostics::Error::input(
                "every weight is zero, so there is no flame graph to draw",
            ));
        }
        Ok(from_lines(
            &mut options,
            self.texts.iter().rev().map(String::as_str),
            out,
        )?)
    }

    #[cfg(not(feature = "svg"))]
    pub fn draw(self, _: &mut dyn Write, _: &Profile, _: &SvgOptions, _: &str) -> Result<()> {
        Err(crate::diagnostics::Error::usage(
            "this build leaves out SVG; pipe folded stacks to a flame graph tool",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_inferno_would_misread_are_changed() {
        for name in ["", "main", "sha256", "operator new", "a#b"] {
            assert_eq!(escape_frame(name), name);
        }
        assert_eq!(escape_frame("[u8; 4]"), "[u8: 4]");
        assert_eq!(escape_frame("worker 1.5"), "worker 1.5\u{200b}");
        assert_eq!(escape_frame("# a"), "\u{200b}# a");
        assert_eq!(escape_frame(" a "), "\u{200b} a \u{200b}");
    }
}
