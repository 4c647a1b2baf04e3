//! `trace record` on Windows.

use std::path::Path;
use std::time::SystemTime;

use super::{CallGraph, RecordArgs, RecordedRun, SamplerChoice};
use crate::cli::console::Console;
use crate::diagnostics::{Error, Result};
use crate::record::records::{ClockReference, RecordingHost};
use crate::record::windows;
use crate::record::windows::{SamplerSettings, Target, TargetSpec};

impl RecordArgs {
    pub(super) fn capture(&self, console: &mut Console, path: &Path) -> Result<RecordedRun> {
        self.refuse_linux_flags()?;
        let pids = self.pids(Ok, windows::processes_named)?;
        let subject = match pids.is_empty() {
            true => TargetSpec::Command {
                words: self.command.clone(),
                is_quiet: self.is_quiet,
            },
            false => TargetSpec::Processes(pids),
        };
        let settings = SamplerSettings {
            frequency: self.frequency.unwrap_or(999),
            duration: self.duration,
            follows_daemons: self.follows_daemons(),
            depth: self.depth,
            busiest: self.busiest.map(usize::from),
            wall: self.wall,
        };
        let draft = self.draft(console, path)?;
        let target = Target::new(&subject)?;
        let host = host(console);
        let recorded = windows::record(&target, &settings, host, draft.file(), &mut |note| {
            self.print_notice(console, note)
        });
        let saved = self.save(console, draft, path, recorded);
        let status = target.finish();
        saved.map(|elapsed| RecordedRun { status, elapsed })
    }

    fn refuse_linux_flags(&self) -> Result<()> {
        let refusal = if self.gdb {
            "--gdb needs Linux"
        } else if self.off_cpu {
            "--off-cpu needs Linux; on Windows, --wall shows where threads wait"
        } else if !self.events.is_empty() {
            "--event needs Linux; on Windows there is only a timer"
        } else if self
            .sampler
            .is_some_and(|sampler| sampler != SamplerChoice::Auto)
        {
            "--sampler chooses between Linux's samplers; Windows has one"
        } else if self
            .call_graph
            .is_some_and(|how| how != CallGraph::Unwind(None))
        {
            "on Windows, whole stacks are always unwound by their tables; leave out --call-graph"
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}

/// Describes this machine for the recording's header. The sampler's clock starts at 0.
fn host(console: &Console) -> RecordingHost {
    let since_1970 = SystemTime::UNIX_EPOCH
        .elapsed()
        .ok()
        .map(|time| time.as_nanos() as u64);
    RecordingHost {
        name: std::env::var("COMPUTERNAME").unwrap_or_default(),
        release: crate::model::Host::WINDOWS.to_owned(),
        clock: since_1970.map(|since_1970| ClockReference {
            since_1970,
            monotonic: 0,
        }),
        command: console
            .arguments
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
    }
}
