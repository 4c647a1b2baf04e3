//! Fuzzes the reader of mtrace logs.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"= Start", data));
