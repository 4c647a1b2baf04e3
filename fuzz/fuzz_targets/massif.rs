//! Fuzzes the reader of massif's output.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"desc:", data));
