//! Fuzzes the reader of folded stacks.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"main;work 1\n", data));
