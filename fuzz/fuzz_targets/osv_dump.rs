//! Fuzzes the reader of OSv's dumps.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"TVSO", data));
