//! Sampling with ptrace, for `--wall` and for where perf events are not allowed.
//!
//! `sampler` decides which threads to sample, `tracer` stops them, `stop_time` measures those
//! stops, and `waits` follows their sleeps for `--off-cpu`. The rest keep the program from
//! noticing: `repair` and `transfer` finish a call that a stop has disturbed, and `guard` copes
//! with the recorder being stopped itself.

mod guard;
mod maps;
#[cfg(target_arch = "x86_64")]
mod repair;
pub(crate) mod sampler;
mod stop_time;
pub(crate) mod tracer;
#[cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only x86-64 repairs calls")
)]
mod transfer;
mod waits;
