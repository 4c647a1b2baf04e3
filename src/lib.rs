//! Call trees, flame graphs, and leak and waste reports from perf, OSv, heaptrack, pprof and other
//! recordings.
//!
//! [`load`] reads some [`Inputs`] once, into a [`Recording`]. A [`View`] says which slice of that
//! to keep and what to count, and [`Recording::view`] answers it, with no I/O, as a [`Profile`].
//! That has a [`Tree`], a [table of functions](Profile::functions), [sections](Profile::sections),
//! [heap totals](Profile::heap_totals) and [folded stacks](Profile::write_folded). Two profiles
//! make a [`Comparison`].
//!
//! ```
//! use trace::{Comparison, Inputs, Retain, View};
//!
//! let recording = trace::load(&Inputs::file("samples/perf.data"), Retain::everything())?;
//! let early = recording.view(&View::new().until("50%".parse()?))?;
//! let late = recording.view(&View::new().since("50%".parse()?))?;
//! assert_eq!(early.total() + late.total(), recording.view(&View::new())?.total());
//!
//! for change in Comparison::new(early, late)?.changes().iter().take(5) {
//!     println!("{:+} {}", change.self_weight().change(), change.label());
//! }
//! # Ok::<(), trace::Error>(())
//! ```
//!
//! For a single question, a [`Query`] does both steps, and its memory does not grow with the length
//! of the input.
//!
//! ```
//! use trace::{Orientation, Query};
//!
//! let profile = Query::file("samples/perf.data")
//!     .since("+100ms".parse()?)
//!     .until("50%".parse()?)
//!     .run()?;
//! for warning in profile.warnings() {
//!     eprintln!("{warning}");
//! }
//!
//! let tree = profile.tree(Orientation::CallersFirst);
//! for node in tree.walk().filter(|node| node.weight() * 10 >= profile.total()) {
//!     println!("{:indent$}{} {}", "", node.weight(), node.label(), indent = node.depth());
//! }
//! assert_eq!(tree.root().weight(), profile.total());
//! # Ok::<(), trace::Error>(())
//! ```
#![cfg_attr(
    not(feature = "cli"),
    allow(
        dead_code,
        unused_imports,
        reason = "only the command shows some reports, and records"
    )
)]

mod analysis;
mod api;
#[cfg(feature = "cli")]
mod cli;
mod diagnostics;
mod input;
mod model;
mod platform;
mod profile;
#[cfg(feature = "cli")]
mod record;
mod recording;
#[cfg(feature = "cli")]
mod render;
mod reports;
mod snapshot;
mod symbols;
#[cfg(feature = "cli")]
mod ui;
mod unwind;

#[cfg(feature = "cli")]
pub use cli::run_command_line;
pub use diagnostics::{Error, ErrorKind, Result, Warning};
pub use model::{TimeBound, Unit, Weight};
pub use profile::query::Query;
pub use profile::{
    Granularity, Grouping, Orientation, Pattern, ProfNode, Profile, Sample, Section, StackFrame,
    Tree, View,
};
pub use recording::{Inputs, Recording, Retain, load};
pub use reports::diff::changes::Change;
pub use reports::diff::{Comparison, Delta};
pub use reports::heap::figures::HeapFigures;
pub use reports::summary::Summary;
pub use reports::top::FunctionWeight;
