//! Samples a process on x86-64 Windows, by suspending each of its threads for as long as it takes to copy its stack.

mod clock;
mod image;
mod ledger;
mod process;
mod sampler;
mod space;
mod target;
mod thread;
mod unwind;

use std::fs::File;
use std::time::Duration;

pub use target::{Subject, Target};

use super::records::{EventKind, Host, Stacks};
use super::writer::{Contents, Writer};
use crate::model::{Result, WindowsNotice};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub frequency: u32,
    pub duration: Option<Duration>,
    /// The most frames to keep of a stack.
    pub depth: Option<u16>,
    pub busiest: Option<usize>,
    /// Sample threads that sleep, too.
    pub wall: bool,
}

/// Records `target` into `out`, and returns what the user should know of the recording.
///
/// A command may still be running when this returns, with or without an error: [`Target::finish`] sees to that.
pub fn record(target: &Target, settings: &Settings, host: Host, out: &File) -> Result<Vec<WindowsNotice>> {
    let name = if settings.wall { "wall-clock" } else { "cpu-clock:u" };
    let kinds = vec![EventKind::timer(name, settings.frequency, Stacks::Unwound)];
    let mut writer = Writer::new(out, Contents { kinds, has_switches: false, host })?;
    let notices = sampler::run(target, settings, &mut writer)?;
    writer.finish(settings.busiest)?;
    Ok(notices)
}
