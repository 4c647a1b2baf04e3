//! A profile's samples and the frames of their stacks, as the library shows them.

use super::{EntryId, Granularity, Profile, WaitReason};

/// One call stack of a [`Profile`], with the weight that is on it.
///
/// Events that the view does not tell apart are added up, so a sample may stand for many events.
/// Two samples may still have the same frames, for example if they are in different sections.
#[derive(Clone, Copy)]
pub struct Sample<'p> {
    pub(super) profile: &'p Profile,
    pub(super) index: u32,
}

impl<'p> Sample<'p> {
    /// Its weight, in the profile's [unit](Profile::unit).
    pub fn weight(&self) -> u64 {
        self.profile.sample(self.index).weight
    }

    /// The number of events, spans or blocks behind its weight.
    pub fn hits(&self) -> u64 {
        self.profile.sample(self.index).hits
    }

    /// The name of its [section](Profile::sections). It is empty if the view has no grouping.
    pub fn section(&self) -> &'p str {
        &self.profile.tables[self.profile.sample(self.index).group].frame
    }

    /// Its stack, from the innermost frame to the outermost caller.
    pub fn frames(&self) -> impl Iterator<Item = StackFrame<'p>> + use<'p> {
        let profile = self.profile;
        profile.rows_of(self.index).map(|row| profile.describe(row))
    }
}

impl std::fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let labels: Vec<_> = self.frames().map(|frame| frame.label).collect();
        let mut fields = f.debug_struct("Sample");
        fields
            .field("weight", &self.weight())
            .field("frames", &labels)
            .finish()
    }
}

/// One frame of a [`Sample`]. It is a function, unless the view goes [by](super::View::by) lines,
/// files, modules or addresses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StackFrame<'p> {
    // Whatever is unknown is empty or 0.
    pub(crate) name: &'p str,
    pub(crate) label: &'p str,
    pub(crate) module: &'p str,
    pub(crate) file: &'p str,
    pub(crate) line: u32,
    pub(crate) wait_reason: Option<WaitReason>,
}

impl<'p> StackFrame<'p> {
    /// The function's name. Other functions may have the same.
    pub fn name(&self) -> &'p str {
        self.name
    }

    /// What to show people: the name as a programmer would write it, with the least that tells it
    /// from other functions of that name.
    pub fn label(&self) -> &'p str {
        self.label
    }

    /// The name of the binary that it is in, if that is known.
    pub fn module(&self) -> Option<&'p str> {
        Some(self.module).filter(|module| !module.is_empty())
    }

    /// The source file that declares the function, if that is known.
    pub fn file(&self) -> Option<&'p str> {
        Some(self.file).filter(|file| !file.is_empty())
    }

    /// The line that declares the function or, in a view by lines, the frame's own line.
    pub fn line(&self) -> Option<u32> {
        Some(self.line).filter(|&line| line > 0)
    }

    /// Describes the entry `row` of `profile`, as far as the view tells such things apart.
    pub(super) fn of(profile: &'p Profile, row: EntryId) -> Self {
        let code = &profile.tables.code;
        let entries = &profile.tables.entries;
        let mut described = Self {
            name: profile.name(row),
            label: profile.label(row),
            wait_reason: entries.wait_reason(row),
            ..Self::default()
        };
        let Some(frame) = entries.frame(row) else {
            return described;
        };
        let identity = code[frame.function];
        let format = entries.format;
        if format.granularity != Granularity::File {
            described.module = &code.strings[identity.module_name];
        }
        if format.has_functions() {
            described.file = &code.strings[code.details(frame.function).file];
            described.line = if format.keeps_line() {
                frame.line
            } else {
                identity.declared.line
            };
        }
        if format.keeps_file() && format.granularity != Granularity::Module {
            described.file = &code.strings[frame.file];
        }
        described
    }
}
