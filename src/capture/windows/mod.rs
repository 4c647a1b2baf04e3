//! Sampling a process on Windows.
