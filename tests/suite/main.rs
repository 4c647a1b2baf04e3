//! Tests of the `trace` command and the public API. They are one program, which links once.

mod allocators;
mod api;
mod damage;
mod diff;
mod docs;
mod exports;
mod formats;
mod limits;
mod memory;
mod network;
mod osv;
mod output;
mod perf;
mod perf_layouts;
mod properties;
#[cfg(target_os = "linux")]
mod record;
mod support;
mod symbols;
mod text;
mod views;
mod waits;
