//! Fuzzes the reader of the Firefox Profiler's JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"{", data));
