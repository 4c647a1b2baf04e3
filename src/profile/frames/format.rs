//! How finely a view tells frames apart, and how it writes their names.

use std::borrow::Cow;
use std::fmt::Write;

use super::wait_reasons::WaitReason;
use crate::model::base_name;
use crate::symbols::{demangle, shorten};

/// What a row of a table, or a node of a tree, stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Granularity {
    /// A function.
    #[default]
    Function,
    /// A line of a function.
    Line,
    /// A source file.
    File,
    /// A binary.
    Module,
    /// An address, as linked.
    Address,
    /// What a wait was for, at the last line of your own code.
    Cause,
}

/// Which details tell one frame from another in a view, and how a frame's name is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FrameFormat {
    pub granularity: Granularity,
    pub show_file: bool,
    pub show_line: bool,
    pub show_address: bool,
    /// Whether to keep each frame's file, line, module and address without adding them to its name,
    /// as an export needs. Each entry is then a row of its own.
    pub keeps_everything: bool,
    /// Whether to leave out the frames of inlined calls.
    pub no_inline: bool,
    pub no_demangle: bool,
    pub short_names: bool,
    /// Whether functions of one name count as one, wherever they are declared.
    pub merge_names: bool,
}

/// The details that may be written beside a frame's name. Those that are unknown are empty or 0.
#[derive(Clone, Copy)]
pub struct FramePosition<'a> {
    pub file: &'a str,
    pub line: u32,
    pub address: u64,
    pub wait_reason: Option<WaitReason>,
    pub holds: Option<HolderRole>,
}

/// What a function stands for in a chain of holders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum HolderRole {
    /// Its part of a thread's stack.
    Stack,
    /// The mappings that it made.
    Mapping,
    /// The blocks that it allocated.
    Blocks,
}

impl FrameFormat {
    pub fn keeps_file(&self) -> bool {
        self.keeps_everything
            || self.show_file
            || matches!(
                self.granularity,
                Granularity::Line | Granularity::File | Granularity::Cause
            )
    }

    pub fn keeps_line(&self) -> bool {
        self.keeps_everything
            || self.show_line
            || matches!(self.granularity, Granularity::Line | Granularity::Cause)
    }

    pub fn keeps_address(&self) -> bool {
        self.keeps_everything || self.show_address || self.granularity == Granularity::Address
    }

    pub fn keeps_module(&self) -> bool {
        self.keeps_everything || matches!(self.granularity, Granularity::File | Granularity::Module)
    }

    /// Whether a frame's symbol alone decides its entry, as no file, line, address or module is
    /// kept.
    pub fn is_name_only(&self) -> bool {
        !(self.keeps_file() || self.keeps_line() || self.keeps_address() || self.keeps_module())
    }

    /// Whether source files, lines or inlined calls must be looked up for this format.
    pub fn needs_debug_data(&self) -> bool {
        !self.no_inline || self.keeps_file() || self.keeps_line()
    }

    /// Whether rows are functions or parts of them, rather than files or modules.
    pub fn has_functions(&self) -> bool {
        !matches!(self.granularity, Granularity::File | Granularity::Module)
    }

    /// Shortens `name` if the format asks for short names.
    pub fn shortened<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.short_names {
            shorten(name).into()
        } else {
            name.into()
        }
    }

    /// Demangles and shortens a symbol's raw name, as far as the format asks.
    pub fn format_linker_name(&self, raw: &str) -> String {
        let name = if self.no_demangle {
            raw.into()
        } else {
            demangle(raw)
        };
        self.shortened(&name).into_owned()
    }

    /// Writes `name` with as much of its position as the format shows, such as `parse main.c:12`.
    /// A holder always shows its line, since one function allocates many kinds of block.
    pub fn with_position<'a>(&self, name: &'a str, position: FramePosition<'_>) -> Cow<'a, str> {
        let FramePosition {
            file, line, holds, ..
        } = position;
        let mut text = self.with_asked_position(name, position);
        if holds.is_some() && line > 0 && self.is_name_only() {
            text = format!("{name} from {}:{line}", base_name(file)).into();
        }
        match holds {
            Some(HolderRole::Stack) => format!("[stack] {text}").into(),
            Some(HolderRole::Mapping) => format!("[mapping] {text}").into(),
            Some(HolderRole::Blocks) | None => text,
        }
    }

    fn with_asked_position<'a>(
        &self,
        name: &'a str,
        FramePosition {
            file,
            line,
            address,
            wait_reason,
            ..
        }: FramePosition<'_>,
    ) -> Cow<'a, str> {
        let is_address = name.starts_with("0x");
        match self.granularity {
            Granularity::Line if !file.is_empty() && line > 0 => {
                format!("{name} {file}:{line}").into()
            }
            Granularity::Cause => {
                let wait_reason =
                    wait_reason.map_or(String::new(), |wait_reason| format!("{wait_reason} in "));
                let place = if line > 0 {
                    format!(" {}:{line}", base_name(file))
                } else {
                    String::new()
                };
                format!("{wait_reason}{name}{place}").into()
            }
            Granularity::Address if address > 0 && !is_address => {
                format!("{address:#x} {name}").into()
            }
            Granularity::Function
                if !is_address && (self.show_file || self.show_line || self.show_address) =>
            {
                let mut text = name.to_owned();
                if self.show_file && !file.is_empty() {
                    text.extend([" ", file]);
                }
                if self.show_line && line > 0 {
                    write!(text, ":{line}").ok();
                }
                if self.show_address && address > 0 {
                    write!(text, " @ {address:#x}").ok();
                }
                text.into()
            }
            _ => name.into(),
        }
    }
}
