//! What a recorder has to say of the recording that it makes.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "most of these are Linux's samplers'"))]

use super::notices;

notices! {
    /// Something that a recording will lack, or a choice that the recorder made.
    CaptureNotice {
        Note "rate_limited" RateLimited { frequency: i64 } =>
            format!("sampling at {frequency} Hz, which is the kernel's limit, kernel.perf_event_max_sample_rate"),
        Note "waits_without_stacks" WaitsWithoutStacks =>
            "waits will have lengths but no stacks, which need root or kernel.perf_event_paranoid=1; --wall needs \
             neither",
        Note "other_sampler" SamplingWithPtrace { why: String } =>
            format!("{why}; sampling by briefly stopping each thread with ptrace instead"),
        Warning "no_positions" NoSourcePositions =>
            "no frame had an argument with those members; check --locate, and build the program with -g",
    }
}
