//! Fuzzes the reader of jemalloc and gperftools heap profiles.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"heap", data));
