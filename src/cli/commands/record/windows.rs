//! `trace record` on Windows.

use std::path::Path;
use std::time::{Instant, SystemTime};

use super::{Args, CallGraph, Finished, Process, Sampler};
use crate::capture::records::{Host, Moment};
use crate::capture::windows::{self, Settings, Subject, Target};
use crate::cli::console::Console;
use crate::model::{Error, Result, Warning};

impl Args {
    pub(super) fn capture(&self, console: &mut Console, path: &Path) -> Result<Finished> {
        self.refuse_linux_flags()?;
        let subject = match &self.pid {
            Some(Process::Id(id)) => Subject::Process(*id),
            Some(Process::Name(name)) => Subject::Program(name.clone()),
            None => Subject::Command { words: self.command.clone(), is_quiet: self.is_quiet },
        };
        let settings = Settings {
            frequency: self.frequency.unwrap_or(999),
            duration: self.duration,
            depth: self.depth,
            busiest: self.busiest.map(usize::from),
            wall: self.wall,
        };
        let draft = self.draft(console, path)?;
        let started = Instant::now();
        let target = Target::new(&subject)?;
        let recorded = windows::record(&target, &settings, host(console), draft.file());
        let elapsed = started.elapsed();
        let saved = recorded.map_err(|error| error.writing_to(path)).and_then(|notices| {
            console.warn(notices.into_iter().map(Warning::from));
            self.commit(draft, path)
        });
        let status = target.finish();
        saved.map(|()| Finished { status, elapsed })
    }

    fn refuse_linux_flags(&self) -> Result<()> {
        let refusal = if self.gdb {
            "--gdb needs Linux"
        } else if self.off_cpu {
            "--off-cpu needs Linux; on Windows, --wall shows where threads wait"
        } else if !self.events.is_empty() {
            "--event needs Linux; on Windows there is only a timer"
        } else if self.sampler.is_some_and(|sampler| sampler != Sampler::Auto) {
            "--sampler chooses between Linux's samplers; Windows has one"
        } else if self.call_graph.is_some_and(|how| how != CallGraph::Unwind(None)) {
            "on Windows, whole stacks are always unwound by their tables; leave out --call-graph"
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}

/// The sampler's clock starts at 0.
fn host(console: &Console) -> Host {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64);
    Host {
        release: "Windows".to_owned(),
        clock: since_1970.map(|since_1970| Moment { since_1970, monotonic: 0 }),
        command: console.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    }
}
