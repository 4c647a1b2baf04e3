//! One folder or file for each format.

pub(crate) mod core;
pub(crate) mod ftrace;
pub(crate) mod go;
pub(crate) mod gperftools;
pub(crate) mod heap;
pub(crate) mod jfr;
pub(crate) mod json;
pub(crate) mod osv;
pub(crate) mod perf;
pub(crate) mod pprof;
pub(crate) mod text;
