//! What the user asks to have done to stacks.

use super::{Grouping, Labels, Orientation, Pattern};

/// What the user wants done to stacks.
#[derive(Debug, Clone, Default)]
pub struct Rewrite {
    pub labels: Labels,
    pub grouping: Grouping,
    pub no_strip: bool,
    pub focus: Vec<Pattern>,
    pub ignore: Vec<Pattern>,
    pub hide: Vec<Pattern>,
    /// Keep the stacks through this function, from it onwards in this direction.
    pub root: Option<(String, Orientation)>,
    /// Keep this many frames, counting in this direction.
    pub most_frames: Option<(usize, Orientation)>,
    /// Charge time in system libraries to the two nearest callers outside them.
    pub library_callers: bool,
    pub suppressions: Vec<Pattern>,
}

impl Rewrite {
    /// Whether a stack that no pattern matches is kept as it is.
    pub fn keeps_plain_stacks(&self) -> bool {
        self.focus.is_empty() && self.root.is_none() && self.most_frames.is_none() && !self.library_callers
    }

    /// Whether a stack with these names passes `focus` and `ignore`.
    pub fn admits(&self, names: &[impl AsRef<str>]) -> bool {
        let matches = |patterns: &[Pattern]| patterns.iter().any(|p| names.iter().any(|name| p.matches(name.as_ref())));
        (self.focus.is_empty() || matches(&self.focus)) && !matches(&self.ignore)
    }
}
