//! The settings of the Windows sampler.

use std::time::Duration;

/// What to record on Windows, and how.
#[derive(Debug, Clone, Copy)]
pub struct SamplerSettings {
    /// Samples a second.
    pub frequency: u32,
    pub duration: Option<Duration>,
    /// Whether the recording goes on after the command has ended, for as long as any descendant
    /// runs.
    pub follows_daemons: bool,
    /// The most frames to keep of a stack.
    pub depth: Option<u16>,
    /// Keep the samples of only this many threads: those that ran most.
    pub busiest: Option<usize>,
    /// Sample threads that sleep, too.
    pub wall: bool,
}
