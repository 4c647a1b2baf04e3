//! Fuzzes the reader of ftrace's text.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"", data));
