//! Reads the profiles and traces that are written as JSON. They are told apart by their keys.
//!
//! Each format has a file or a folder, whose header shows an example: `addresses`, `chrome`,
//! `dhat`, `firefox`, `gprof2dot`, `host_profile`, `speedscope`, `v8` and `v8_heap`. They share:
//!
//! - `keys`, which finds keys in the first bytes, to recognise a format;
//! - `stream`, which walks a large file value by value, and `whole`, which parses a file at once;
//! - `table`, which looks up an index that a file gives;
//! - `v8_calls` and `v8_nested`, which hold V8's call trees.

mod addresses;
mod chrome;
mod dhat;
mod firefox;
mod gprof2dot;
mod host_profile;
mod keys;
mod speedscope;
mod stream;
mod table;
mod v8;
mod v8_calls;
mod v8_heap;
mod v8_nested;
mod whole;

pub use addresses::FORMAT as ADDRESSES;
pub use chrome::FORMAT as CHROME;
pub use dhat::{COUNTS as DHAT_COUNTS, FORMAT as DHAT};
pub use firefox::FORMAT as FIREFOX;
pub use gprof2dot::FORMAT as GPROF2DOT;
pub use host_profile::FORMAT as HOST_PROFILE;
pub use keys::{has_top_key, is_array_of_objects, is_object};
pub use speedscope::FORMAT as SPEEDSCOPE;
pub use v8::FORMAT as V8;
pub use v8_heap::FORMAT as V8_HEAP;
pub use whole::parse;
