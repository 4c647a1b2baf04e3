//! Fuzzes the reader of perf.data.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"PERFILE2", data));
