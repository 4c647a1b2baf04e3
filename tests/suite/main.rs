//! Tests of the `trace` command and the public API. They are one program, which links once.

mod allocators;
mod annotate;
mod api;
mod damage;
mod diff;
mod docs;
#[cfg(all(target_os = "linux", feature = "explore"))]
mod explore;
mod exports;
mod filters;
mod fixtures;
#[cfg(feature = "parquet")]
mod fleets;
mod formats;
mod functions;
mod holdups;
mod kept;
mod layers;
mod leaks;
mod limits;
mod memory;
mod network;
mod osv;
mod output;
mod overview;
mod pack;
mod perf;
mod perf_layouts;
mod properties;
mod recognition;
#[cfg(target_os = "linux")]
mod record;
mod resident;
mod runtimes;
mod support;
mod symbols;
mod text;
mod time;
mod unwinding;
mod views;
mod waits;
mod windows;
