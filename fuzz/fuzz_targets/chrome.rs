//! Fuzzes the reader of Chrome traces.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"[{\"ph\":\"M\"},", data));
