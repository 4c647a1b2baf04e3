//! Sampling with ptrace, for `--wall` and for where perf events are not allowed.
//!
//! `sampler` decides which threads to sample, and `tracer` stops them. The rest keep the program
//! from noticing: `system_call` tells which sleeps are safe to interrupt, `repair` and `transfer`
//! finish a call that a stop has disturbed, and `guard` copes with the recorder being stopped
//! itself.

mod guard;
#[cfg(target_arch = "x86_64")]
mod repair;
pub(crate) mod sampler;
pub(crate) mod system_call;
pub(crate) mod tracer;
#[cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only x86-64 repairs calls")
)]
mod transfer;
