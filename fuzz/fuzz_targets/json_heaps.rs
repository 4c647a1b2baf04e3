//! Fuzzes the reader of DHAT's JSON and V8's heap profiles.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"{", data));
