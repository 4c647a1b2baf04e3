//! The structures of perf.data as they are stored: the header, event attributes and records.

pub mod attachments;
pub mod attr;
pub mod header;
pub mod markers;
pub mod record;
pub mod tracepoint;
pub mod words;
