//! `trace record` on Linux.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::{CallGraph, RecordArgs, RecordedRun, SamplerChoice};
use crate::cli::commands::reports::convert::{ConvertFormat, convert};
use crate::cli::console::{BarState, Console, with_bar};
use crate::cli::output::{OutputFlags, OutputKind};
use crate::cli::replacement::Replacement;
use crate::diagnostics::{Error, ErrorKind, RecordNotice, Result};
use crate::input::formats::perf::is_being_recorded;
use crate::model::Threshold;
use crate::profile::query::Query;
use crate::record::heap::SnapshotRequests;
use crate::record::keep::SizeLimit;
use crate::record::linux::target;
use crate::record::linux::target::{CommandSpec, StopCondition, TargetSpec};
use crate::record::sampler;
use crate::record::sampler::{CallGraphMode, SamplerSettings, StartedRecording};
use crate::record::snapshot::{ScanProgress, ScanStage};
use crate::record::writer::RecordingOutput;

impl RecordArgs {
    pub(super) fn capture(&self, console: &mut Console, path: &Path) -> Result<RecordedRun> {
        crate::platform::signals::catch_snapshot_requests();
        let pids = self.pids(target::process_with_id, target::processes_named)?;
        let subject = match pids.is_empty() {
            true => TargetSpec::Command(CommandSpec {
                words: self.command.clone(),
                is_quiet: self.is_quiet,
                ..CommandSpec::default()
            }),
            false => TargetSpec::Processes(pids),
        };
        // This protects a script. A binary has been refused as the output already.
        if let TargetSpec::Command(launch) = &subject {
            crate::cli::guard::refuse_overwriting_files(path, launch.program().as_deref())?;
        }
        if self.gdb {
            self.under_gdb(console, &subject, path)
        } else {
            self.sample(console, &subject, path)
        }
    }

    /// The sampler's settings. It refuses the combinations of flags that cannot work.
    fn settings(&self) -> Result<SamplerSettings> {
        let is_heap = self.heap_interval().is_some();
        if self.sampler == Some(SamplerChoice::Ptrace)
            && (!self.events.is_empty() || (is_heap && self.off_cpu))
        {
            let flag = if self.events.is_empty() {
                "--off-cpu beside --heap"
            } else {
                "--event"
            };
            return Err(Error::usage(format!(
                "{flag} needs perf events, and --sampler ptrace does without them"
            )));
        }
        if is_heap && self.frequency.is_some() && self.events.is_empty() && !self.off_cpu {
            return Err(Error::usage(
                "--heap alone takes no timed samples; add -e cpu-clock, or use --heap-sample SIZE",
            ));
        }
        let have_own_rates = !self.events.is_empty()
            && self
                .events
                .iter()
                .all(|event| crate::record::perf_events::has_own_rate(event));
        if self.frequency.is_some() && have_own_rates {
            return Err(Error::usage(
                "each of these events has a rate of its own; change it with -e NAME/freq=HZ/",
            ));
        }
        if self.sampler == Some(SamplerChoice::Perf) && self.wall {
            return Err(Error::usage(
                "--wall samples with ptrace; with --sampler perf, use --off-cpu",
            ));
        }
        if self.keep.is_some() && self.events.iter().any(|event| event.starts_with("kmem:")) {
            return Err(Error::usage(
                "--keep cannot sum the kernel's allocations; leave it or the kmem events out",
            ));
        }
        let can_unwind = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
        let walk = match self.call_graph {
            Some(CallGraph::FramePointers) => CallGraphMode::FramePointers,
            None if !can_unwind => CallGraphMode::FramePointers,
            _ if !can_unwind => {
                return Err(Error::usage(
                    "on this processor, stacks come only from --call-graph fp",
                ));
            }
            None => CallGraphMode::Unwind(None),
            Some(CallGraph::Unwind(bytes)) => CallGraphMode::Unwind(bytes),
            Some(CallGraph::Dwarf(_)) if self.depth.is_some() => {
                return Err(Error::usage(
                    "--call-graph dwarf stores stacks as they are; limit them with dwarf,BYTES",
                ));
            }
            Some(CallGraph::Dwarf(bytes)) => CallGraphMode::Dwarf(bytes),
        };
        let scans = self.heap_interval() == Some(0) && !self.no_scan;
        Ok(SamplerSettings {
            events: self.events.clone(),
            frequency: self.frequency.unwrap_or(999),
            until: StopCondition {
                duration: self.duration,
                follows_daemons: self.follows_daemons(),
            },
            walk,
            depth: self.depth,
            busiest: self.busiest.map(usize::from),
            off_cpu: self.off_cpu,
            wall: self.wall,
            heap: self.heap_interval(),
            scan: scans.then(Arc::default),
            snapshots: scans
                .then(|| Arc::new(SnapshotRequests::at_sizes(self.snapshot_at.clone()))),
            may_use_events: self.sampler != Some(SamplerChoice::Ptrace),
            may_use_ptrace: self.sampler != Some(SamplerChoice::Perf),
            fills_cache: !self.no_cache,
            sets_runtime_flags: !self.no_runtime_flags,
            opening_notice: None,
        })
    }

    fn sample(
        &self,
        console: &mut Console,
        subject: &TargetSpec,
        path: &Path,
    ) -> Result<RecordedRun> {
        let mut settings = self.settings()?;
        let draft = match self.keep {
            Some(_) => None,
            None => Some(self.draft(console, path)?),
        };
        let output = match &draft {
            Some(draft) => {
                keep_private(draft.file()).map_err(|error| Error::unwritable(path, error))?;
                RecordingOutput::File(draft.file())
            }
            None => RecordingOutput::Limited(size_limit(path, self.keep.unwrap_or(0))?),
        };
        settings.opening_notice = draft.as_ref().and_then(|draft| self.where_to_read(draft));
        let mut print_notice = |notice: RecordNotice| self.print_notice(console, notice.into());
        let record = || sampler::record(subject, &settings, output, &mut print_notice);
        let started = match &settings.scan {
            Some(progress) => with_bar(|| scan_bar(progress), record),
            None => record(),
        };
        let StartedRecording { target, elapsed } =
            started.map_err(|error| error.writing_to(path))?;
        let saved = match draft {
            Some(draft) => self.save(console, draft, path, elapsed),
            None => elapsed.map_err(|error| {
                let path = path.to_owned();
                console.warn(
                    (error.kind() == ErrorKind::Output && path.exists())
                        .then(|| RecordNotice::PartlyWritten { path: path.clone() }.into()),
                );
                error.writing_to(&path)
            }),
        };
        let status = target.finish();
        Ok(RecordedRun {
            status,
            elapsed: saved?,
        })
    }

    /// Says which file can be read while the recording goes on.
    fn where_to_read(&self, draft: &Replacement) -> Option<RecordNotice> {
        let path = draft.draft_path();
        let here = std::env::current_dir().unwrap_or_default();
        let path = path.strip_prefix(here).unwrap_or(path).to_owned();
        (!self.is_quiet).then_some(RecordNotice::ReadableMeanwhile { path })
    }

    fn under_gdb(
        &self,
        console: &mut Console,
        subject: &TargetSpec,
        path: &Path,
    ) -> Result<RecordedRun> {
        let output = OutputFlags {
            output: Some(path.to_owned()),
        };
        // A file that cannot be written should not come to light only after the run.
        drop(self.draft(console, path)?);
        let started = std::time::Instant::now();
        let frequency = self.frequency.unwrap_or(200);
        let outcome = crate::record::gdb::record(
            subject,
            &self.locate,
            frequency,
            self.duration,
            self.depth,
        )?;
        let elapsed = started.elapsed();
        if !outcome.has_positions && !self.locate.is_empty() {
            console.note(RecordNotice::NoSourcePositions);
        }
        if ConvertFormat::of(&output) == Some(ConvertFormat::Pprof) {
            let samples = Query::bytes("gdb's samples", outcome.json);
            convert(
                console,
                samples,
                ConvertFormat::Pprof,
                &output,
                &Threshold::Percent(0.0),
            )?;
        } else {
            output.write(console, OutputKind::Recording, |sink| {
                Ok(sink.out.write_all(&outcome.json)?)
            })?;
        }
        let signal = target::interruption().filter(|_| self.pid.is_empty());
        Ok(RecordedRun {
            status: signal.map_or(outcome.status, |signal| 128 + signal as u8),
            elapsed,
        })
    }
}

/// Where a recording of at most `bytes` goes. Two recorders cannot share a name.
fn size_limit(path: &Path, bytes: u64) -> Result<SizeLimit> {
    if File::open(path).is_ok_and(|file| is_being_recorded(&file)) {
        return Err(Error::usage(format!(
            "{} is being recorded into; name another file with -o",
            path.display()
        )));
    }
    // The file at the end of a link is replaced, and not the link.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path));
    Ok(SizeLimit { path: path?, bytes })
}

pub fn scan_bar(progress: &ScanProgress) -> Option<BarState> {
    let (stage, done, total) = progress.get()?;
    let template = match stage {
        ScanStage::Reading => "{spinner} scanning the heap [{bar:30}] {bytes} of {total_bytes}",
        ScanStage::FindingHolders => "{spinner} finding what holds each block [{bar:30}]",
    };
    Some(BarState {
        template,
        done,
        total,
    })
}

/// Makes a recording readable by its owner alone. It holds command lines and kernel addresses, and
/// its copies of stacks hold whatever the program held.
pub fn keep_private(file: &File) -> std::io::Result<()> {
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))
}
