//! Samples a process on x86-64 Windows, by suspending each of its threads for as long as it takes
//! to copy its stack.

mod clock;
mod code_map;
mod cpu_budget;
mod image;
mod process;
mod sampler;
mod settings;
mod target;
mod thread;
mod tree;
mod unwind;

use std::fs::File;
use std::time::Duration;

pub use settings::SamplerSettings;
pub use target::{Target, TargetSpec, processes_named};

use super::records::{EventSpec, RecordingHost, StackFormat};
use super::writer::{PerfDataWriter, RecordingLayout, RecordingOutput};
use crate::diagnostics::{Result, Warning};

/// Records `target` into `out`, and returns how long its roots ran. `notify` is called at once with
/// each notice for the user.
///
/// A command may still be running when this returns, with or without an error: [`Target::finish`]
/// deals with that.
pub fn record(
    target: &Target,
    settings: &SamplerSettings,
    host: RecordingHost,
    out: &File,
    notify: &mut dyn FnMut(Warning),
) -> Result<Duration> {
    let name = if settings.wall {
        "wall-clock"
    } else {
        "cpu-clock:u"
    };
    let kinds = vec![EventSpec::timer(
        name,
        settings.frequency,
        StackFormat::Unwound,
    )];
    let mut writer = PerfDataWriter::new(
        RecordingOutput::File(out),
        RecordingLayout {
            kinds,
            has_switches: false,
            host,
        },
    )?;
    let elapsed = sampler::run(target, settings, &mut writer, notify)?;
    writer.finish(settings.busiest)?;
    Ok(elapsed)
}
