//! Fuzzes the reader of core files, and the walk of the heap in them.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"\x7fELF", data));
