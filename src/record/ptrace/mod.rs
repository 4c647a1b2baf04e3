//! Sampling with ptrace, for where perf events are not allowed.

mod guard;
#[cfg(target_arch = "x86_64")]
mod repair;
pub(crate) mod stops;
pub(crate) mod system_call;
pub(crate) mod tracer;
#[cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only x86-64 repairs calls")
)]
mod transfer;
