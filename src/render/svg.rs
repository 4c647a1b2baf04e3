//! Flame graphs as SVG, drawn by inferno from lines that are safe for its parser.

use std::io::Write;

use super::text::clean;
use crate::analysis::counter::Sum;
use crate::diagnostics::Result;
use crate::profile::{Collapse, Group, Orientation, ProfNode, Profile, Tree, TreeOptions};

/// The share of the width below which a frame is not drawn.
pub const NARROWEST: f64 = 0.0001;

/// How a flame graph looks.
#[derive(Debug, Clone, Default)]
#[cfg_attr(
    not(feature = "svg"),
    expect(dead_code, reason = "only inferno reads these")
)]
pub struct Look {
    pub title: String,
    /// The root is at the top.
    pub icicle: bool,
    /// In pixels. Without one the graph fills its window.
    pub width: Option<usize>,
}

/// A name as inferno will read it back. It takes a last word that is a number for a count, a leading `#` for a
/// comment and `_[k]` for a mark, and it trims lines, so such names get an invisible character.
pub fn frame_text(name: &str) -> String {
    let name = clean(name).replace(';', ":");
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

/// A tree for each group, with groups and children in the order of their names.
pub fn trees<'p>(
    profile: &'p Profile,
    orientation: Orientation,
    keep: &dyn Fn(Sum, Sum, bool) -> bool,
) -> Vec<(&'p Group, Tree<'p>)> {
    let shape = TreeOptions {
        orientation,
        collapse: Collapse::Equal,
        keep,
        ..TreeOptions::default()
    };
    let mut trees: Vec<_> = profile
        .sections()
        .into_iter()
        .map(|one| (one.group, profile.tree_of(one.samples, &shape)))
        .collect();
    trees.sort_by_key(|(group, _)| &group.frame);
    trees
        .iter_mut()
        .for_each(|(_, tree)| tree.sort_by_key(|node| node.label().to_owned()));
    trees
}

/// Folded lines, from left to right.
#[derive(Default)]
pub struct Lines {
    texts: Vec<String>,
    has_changes: bool,
}

impl Lines {
    /// Adds `width` to a stack. `change` colours its last frame.
    pub fn push(&mut self, stack: &str, change: Option<i128>, width: u64) {
        // inferno colours a frame by the difference of its line's two values, taken as signed numbers.
        let before = change.map(|change| format!(" {}", width.wrapping_sub(change as u64)));
        self.has_changes |= change.is_some();
        self.texts
            .push(format!("{stack}{} {width}", before.unwrap_or_default()));
    }

    /// Adds a line for each node. `measure` gives its width and its change, both with its children.
    pub fn push_tree(
        &mut self,
        group: &Group,
        tree: &Tree<'_>,
        measure: impl Fn(ProfNode<'_>) -> (u64, Option<i128>),
    ) {
        let mut stack = frame_text(&group.frame);
        let mut ends = Vec::new();
        for node in tree.walk() {
            ends.truncate(node.depth());
            stack.truncate(ends.last().copied().unwrap_or(stack.len()));
            let (width, change) = measure(node);
            for step in node.steps() {
                if !stack.is_empty() {
                    // Each frame of a chain needs a line of its own to get the colour.
                    if change.is_some() && ends.last() != Some(&stack.len()) {
                        self.push(&stack, change, 0);
                    }
                    stack.push(';');
                }
                stack.push_str(&frame_text(step.label()));
            }
            ends.push(stack.len());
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
        look: &Look,
        subtitle: &str,
    ) -> Result<()> {
        use inferno::flamegraph::color::{BasicPalette, Color, Palette, StrokeColor};
        use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
        let mut options = Options::default();
        options.title = clean(&look.title).into_owned();
        options.subtitle = Some(clean(subtitle).into_owned());
        options.count_name = clean(profile.unit().name()).into_owned();
        options.factor = profile.unit().amount(1).to_f64();
        options.image_width = look.width;
        options.min_width = NARROWEST * 100.0;
        options.direction = if look.icicle {
            Direction::Inverted
        } else {
            Direction::Straight
        };
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.colors = Palette::Basic(match profile.weight() {
            weight if weight.is_heap() => BasicPalette::Mem,
            weight if weight.is_timed() => BasicPalette::Io,
            _ => BasicPalette::Hot,
        });
        options.deterministic = true;
        // Neighbours that did not change have the same colour.
        if self.has_changes {
            options.stroke_color = StrokeColor::Color(Color::new(200, 200, 200));
        }
        // In this mode inferno keeps our order, reversed. Its own sort would split `a` around `a::b`.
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
    pub fn draw(self, _: &mut dyn Write, _: &Profile, _: &Look, _: &str) -> Result<()> {
        Err(crate::diagnostics::Error::usage(
            "this build leaves out SVG; pipe folded stacks to a flame graph tool",
        ))
    }
}
