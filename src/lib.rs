//! Call trees, flame graphs, and leak and waste reports from perf, OSv, heaptrack, pprof and other recordings.
//!
//! A [`Query`] says which recording to read, which slice of it to keep, and what to count. Running it gives a
//! [`Profile`], which has a [`Tree`], a [table of functions](Profile::functions) and
//! [folded stacks](Profile::write_folded).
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
//!     println!("{:indent$}{} {}", "", node.weight(), node.name(), indent = node.depth());
//! }
//! assert_eq!(tree.root().weight(), profile.total());
//! # Ok::<(), trace::Error>(())
//! ```

mod analysis;
mod capture;
mod cli;
mod input;
mod model;
mod profile;
mod query;
mod render;
mod symbols;

pub use cli::run_command_line;
pub use model::{Error, ErrorKind, Result, TimeBound, Unit, Warning, Weight};
pub use profile::{FunctionWeight, Orientation, ProfNode, Profile, Tree};
pub use query::Query;
