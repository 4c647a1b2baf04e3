//! Profiles and traces in JSON, told apart by their keys.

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
