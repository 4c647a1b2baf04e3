//! Stacks as text: `perf script` output, folded stacks, and what bpftrace and DTrace print.

mod bpftrace;
mod chunks;
mod dtrace;
mod folded;
mod known_lines;
mod printed_frames;
mod script;
mod script_headings;
mod script_line;
mod script_shape;
mod script_worker;

pub use bpftrace::FORMAT as BPFTRACE;
pub use dtrace::FORMAT as DTRACE;
pub use folded::FORMAT as FOLDED;
pub use script::FORMAT as PERF_SCRIPT;
