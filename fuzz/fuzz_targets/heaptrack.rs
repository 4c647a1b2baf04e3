//! Fuzzes the reader of heaptrack's logs.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"v 10400 ", data));
