//! The conversion between a [`View`](crate::View) and its command-line flags, in both directions.
//!
//! A command parses its flags into a view. The overview, the explorer and the HTML page go the
//! other way, to show the command that prints what the user is looking at. They change the view,
//! never the flags, and have an [`Invocation`] write the result.
//!
//! Each group of flags is a clap struct, with the function that writes those flags beside it. The
//! structs have `//` comments, since clap would take a doc comment for the command's description.

mod invocation;
mod own_code;
mod sources;
mod symbols;
mod typed;
mod values;
mod view;

pub(crate) use invocation::Invocation;
pub(crate) use own_code::OwnCodeFlags;
pub(crate) use sources::SourceFlags;
pub(crate) use symbols::SymbolFlags;
pub(crate) use typed::Typed;
pub(crate) use values::{FlagValue, NamedValue, one_of};
pub(crate) use view::{EventFlags, FilterFlags, WeightFlags};

pub(crate) use crate::render::command_line::{CommandLine, Flag, quoted};
