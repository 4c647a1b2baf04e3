//! Opening, decompressing and buffering an input, before its format matters.

mod ahead;
pub(crate) mod decompress;
pub(crate) mod origin;
pub(crate) mod pack;
pub(crate) mod relay;
pub(crate) mod sorter;
pub(crate) mod source;
