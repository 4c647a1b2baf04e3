//! Fuzzes the reader of JFR.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"FLR\0", data));
