//! `trace annotate`.
