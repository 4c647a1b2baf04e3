//! `trace pack`.
