//! Fuzzes the reader of gperftools CPU profiles.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"\0\0\0\0", data));
