//! Opens, decompresses and buffers an input, whatever its format, and helps readers with threads
//! and sorting.

pub(crate) mod decompress;
pub(crate) mod origin;
pub(crate) mod pack;
pub(crate) mod ranges;
pub(crate) mod read_ahead;
pub(crate) mod relay;
pub(crate) mod sorter;
pub(crate) mod source;
