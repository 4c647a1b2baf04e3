//! Fuzzes the reader of bpftrace and DTrace output.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"", data));
