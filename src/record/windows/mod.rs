//! Samples a process on x86-64 Windows, by suspending each of its threads for as long as it takes to copy its stack.

mod clock;
mod image;
mod ledger;
mod process;
mod sampler;
mod space;
mod target;
mod thread;
mod tree;
mod unwind;

use std::fs::File;
use std::time::Duration;

pub use target::{Subject, Target, processes_named};

use super::records::{EventKind, Host, Stacks};
use super::writer::{Contents, Writer};
use crate::diagnostics::{Result, Warning};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub frequency: u32,
    pub duration: Option<Duration>,
    /// Whether the recording goes on after the command has ended, for as long as any descendant runs.
    pub follows_daemons: bool,
    /// The most frames to keep of a stack.
    pub depth: Option<u16>,
    pub busiest: Option<usize>,
    /// Sample threads that sleep, too.
    pub wall: bool,
}

/// Records `target` into `out`, and returns how long its roots ran. `tell` hears at once of each choice that is made.
///
/// A command may still be running when this returns, with or without an error: [`Target::finish`] sees to that.
pub fn record(
    target: &Target,
    settings: &Settings,
    host: Host,
    out: &File,
    tell: &mut dyn FnMut(Warning),
) -> Result<Duration> {
    let name = if settings.wall {
        "wall-clock"
    } else {
        "cpu-clock:u"
    };
    let kinds = vec![EventKind::timer(name, settings.frequency, Stacks::Unwound)];
    let mut writer = Writer::new(
        out,
        Contents {
            kinds,
            has_switches: false,
            host,
        },
    )?;
    let elapsed = sampler::run(target, settings, &mut writer, tell)?;
    writer.finish(settings.busiest)?;
    Ok(elapsed)
}
