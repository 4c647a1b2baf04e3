//! Fuzzes the reader of OSv's version-3 traces.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"\x03\0\0\0", data));
