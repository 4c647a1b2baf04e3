//! Fuzzes the reader of Go's goroutine, mutex and block profiles in text.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| trace_fuzz::read(b"", data));
