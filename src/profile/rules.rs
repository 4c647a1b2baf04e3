//! The options of a view that choose stacks and remove frames. `StackFilter` applies them.

use super::{Orientation, Pattern};

/// Which stacks a view keeps, and which of their frames it shows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StackRules {
    /// Whether to keep the tracer's and the allocator's frames.
    pub no_strip: bool,
    /// If there are any, a stack is kept only if one of its functions matches one of these.
    pub focus: Vec<Pattern>,
    /// A stack is left out if one of its functions matches one of these.
    pub ignore: Vec<Pattern>,
    /// Frames whose function matches one of these are removed.
    pub hide: Vec<Pattern>,
    /// Frames whose module or source file has a path that matches one of these are removed.
    pub hide_in: Vec<Pattern>,
    /// If there are any, a frame stays only if its module or source file matches one of these.
    pub only_in: Vec<Pattern>,
    /// Whether to remove the frames that are not the user's own code.
    pub mine: bool,
    /// Whether consecutive frames in one library are replaced by the outermost.
    pub collapse_modules: bool,
    pub collapse_recursion: bool,
    pub root: Option<RootFunction>,
    pub max_frames: Option<FrameLimit>,
    /// Whether to charge time in system libraries to the two nearest callers outside them.
    pub library_callers: bool,
    /// Leaks whose stacks match one of these are left out.
    pub suppressions: Vec<Pattern>,
}

/// A function at which a tree starts. Only the stacks through it are kept, and they are cut there.
#[derive(Debug, Clone, PartialEq)]
pub struct RootFunction {
    pub function: String,
    /// `CallersFirst` keeps the function and its callees, and `CalleesFirst` keeps it and its
    /// callers.
    pub direction: Orientation,
}

/// A limit on the depth of stacks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FrameLimit {
    pub count: usize,
    /// `CallersFirst` keeps the outermost frames, and `CalleesFirst` the innermost.
    pub direction: Orientation,
}

/// What the rules that are set may do. Whatever none of them does is skipped.
struct RuleEffects {
    drops_stacks: bool,
    hides_by_name: bool,
    hides_by_path: bool,
    shortens_stacks: bool,
}

impl StackRules {
    /// Every field is named here, so that a new rule does not compile until it has an effect. One
    /// that had none would be ignored.
    #[inline]
    fn effects(&self) -> RuleEffects {
        let Self {
            focus,
            ignore,
            hide,
            hide_in,
            only_in,
            mine,
            collapse_modules,
            collapse_recursion,
            root,
            max_frames,
            library_callers,
            // These two are applied before and after the filter.
            no_strip: _,
            suppressions: _,
        } = self;
        RuleEffects {
            drops_stacks: !focus.is_empty() || !ignore.is_empty() || root.is_some(),
            hides_by_name: !hide.is_empty(),
            hides_by_path: !hide_in.is_empty() || !only_in.is_empty() || *mine,
            shortens_stacks: *collapse_modules
                || *collapse_recursion
                || root.is_some()
                || max_frames.is_some()
                || *library_callers,
        }
    }

    /// Whether some stacks may be left out.
    pub fn filters_stacks(&self) -> bool {
        self.effects().drops_stacks
    }

    /// Whether the stacks that are kept may lose frames.
    pub fn changes_stacks(&self) -> bool {
        self.hides_frames() || self.effects().shortens_stacks
    }

    /// The lists in which a pattern that matches nothing gets a note.
    pub fn pattern_lists(&self) -> [PatternList<'_>; 5] {
        let list = |flag, patterns, target| PatternList {
            flag,
            patterns,
            target,
        };
        [
            list("--focus", &self.focus[..], PatternTarget::Function),
            list("--ignore", &self.ignore, PatternTarget::Function),
            list("--hide", &self.hide, PatternTarget::Function),
            list("--hide-in", &self.hide_in, PatternTarget::Path),
            list("--only-in", &self.only_in, PatternTarget::Path),
        ]
    }

    pub fn has_patterns(&self) -> bool {
        self.pattern_lists()
            .iter()
            .any(|list| !list.patterns.is_empty())
    }

    pub fn hides_frames(&self) -> bool {
        self.effects().hides_by_name || self.needs_paths()
    }

    /// Whether each frame stays or goes whatever the other frames of its stack are.
    pub fn only_hides_frames(&self) -> bool {
        self.hides_frames() && !self.effects().shortens_stacks
    }

    /// Whether any rule looks at the paths of modules or source files.
    pub fn needs_paths(&self) -> bool {
        self.effects().hides_by_path
    }
}

/// The patterns that were given with one flag.
pub struct PatternList<'a> {
    pub flag: &'static str,
    pub patterns: &'a [Pattern],
    pub target: PatternTarget,
}

/// What a pattern is matched against.
#[derive(Clone, Copy)]
pub enum PatternTarget {
    /// A function's name, label or alias.
    Function,
    /// The path of a function's module or of its source file.
    Path,
}
