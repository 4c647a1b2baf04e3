//! The entry point for recording on Linux. It uses the kernel's perf events where it may, and
//! otherwise stops threads with ptrace.
//!
//! Either sampler hands its records to an [`Observer`], which unwinds stacks, identifies binaries
//! and passes the result to the writer.

use std::time::Duration;

use super::heap::HeapCollector;
use super::linux::clock::now;
use super::linux::target::{Target, TargetSpec};
use super::linux::{inherited, runtimes};
use super::observer::Observer;
pub use super::settings::{CallGraphMode, SamplerSettings};
use super::writer::RecordingOutput;
use super::{Notify, heap};
use crate::diagnostics::{Error, RecordNotice, Result};

/// A recording that was started, whether or not it then succeeded. The caller needs the target in
/// both cases, to wait for the command.
pub struct StartedRecording {
    /// The recorded processes. A command may still be running: [`Target::finish`] waits for it.
    pub target: Target,
    /// How long the target was recorded for, or why the recording failed.
    pub elapsed: Result<Duration>,
}

/// Records `subject` into `out`.
pub fn record(
    subject: &TargetSpec,
    settings: &SamplerSettings,
    out: RecordingOutput<'_>,
    notify: Notify<'_>,
) -> Result<StartedRecording> {
    let mut description = subject.describe();
    let mut subject = subject.clone();
    let causes_maps = match &mut subject {
        TargetSpec::Command(launch) if settings.sets_runtime_flags => {
            runtimes::set_flags(launch, notify)
        }
        _ => false,
    };
    inherited::raise_open_file_limit();
    let events = open_events(&subject, settings, notify)?;
    let kinds = match &events {
        Some(sampler) => sampler.kinds(),
        None if settings.heap.is_some() => vec![heap::heap_event()],
        None => super::ptrace::sampler::kinds(settings),
    };
    let new_heap = |interval| {
        let scan = settings.scan.clone();
        HeapCollector::new(&mut subject, &kinds, interval, events.is_none(), scan)
    };
    let mut heap = settings.heap.map(new_heap).transpose()?;
    let is_limited = matches!(out, RecordingOutput::Limited(_));
    if let Some(heap) = heap.as_mut().filter(|_| is_limited) {
        heap.use_segments();
    }
    let mut observer = Observer::new(out, kinds, settings.off_cpu, settings.depth)?;
    observer.meanwhile.has_heap = heap.is_some();
    observer.meanwhile.fills_cache = is_limited && settings.fills_cache;
    if causes_maps {
        observer.remove_jit_maps();
    }
    let mut target = match &mut heap {
        Some(heap) => heap.start(&subject, settings.until)?,
        None => subject.start(settings.until, events.is_none(), None)?,
    };
    target.snapshot_requests.clone_from(&settings.snapshots);
    if let Some(heap) = &mut heap {
        heap.snapshot_requests.clone_from(&settings.snapshots);
    }
    description.stops_threads = events.is_none();
    observer.begin(&description, target.started_at, target.monitor());
    // A script may take the first notice as its cue, so a process that is to be hooked has that
    // first.
    let mut opening = settings.opening_notice.clone();
    if heap.is_none() || description.pids.is_empty() {
        opening.take().into_iter().for_each(&mut *notify);
    }
    let notify: Notify<'_> = &mut |notice| {
        let later = opening.take_if(|_| matches!(notice, RecordNotice::Hooked { .. }));
        [notice].into_iter().chain(later).for_each(&mut *notify);
    };
    let outcome = match (&events, &mut heap) {
        (Some(sampler), heap) => sampler.run(&mut target, &mut observer, heap.as_mut(), notify),
        (None, Some(heap)) => heap::record_by_polling(&mut target, heap, &mut observer, notify),
        (None, None) => super::ptrace::sampler::run(&mut target, settings, &mut observer, notify),
    };
    let elapsed = target.elapsed();
    target.report_snapshots(notify);
    let outcome = match heap {
        Some(mut heap) => {
            let outcome = outcome.and_then(|()| heap.finish(&mut observer, now()));
            heap.leave(notify);
            outcome
        }
        None => outcome,
    };
    // If it is the recorder that failed, the command runs on to its own end.
    let outcome = outcome.and_then(|()| {
        target
            .report_daemons(notify)
            .into_iter()
            .for_each(|gap| observer.add_gap(gap));
        target.ask_to_end();
        if observer.awaits_jit_symbols() {
            target.ends_within(Duration::from_secs(3));
        }
        observer.finish(settings.busiest, settings.fills_cache, notify)
    });
    Ok(StartedRecording {
        target,
        elapsed: outcome.map(|()| elapsed),
    })
}

/// Opens the perf events. Returns `None` if the recording is to do without them.
fn open_events(
    subject: &TargetSpec,
    settings: &SamplerSettings,
    notify: Notify<'_>,
) -> Result<Option<super::perf_events::PerfSampler>> {
    if !settings.may_use_events || settings.wall {
        return Ok(None);
    }
    match super::perf_events::PerfSampler::open(subject, settings, notify) {
        Ok(sampler) => Ok(Some(sampler)),
        Err(super::perf_events::OpenFailure::Forbidden(why))
            if settings.may_use_ptrace && !settings.needs_events() =>
        {
            let is_heap = settings.heap.is_some();
            notify(if is_heap {
                RecordNotice::HeapWithoutEvents { why }
            } else {
                RecordNotice::SamplingWithPtrace { why }
            });
            Ok(None)
        }
        Err(super::perf_events::OpenFailure::Forbidden(why)) => Err(Error::input(why)),
        Err(super::perf_events::OpenFailure::Impossible(error)) => Err(error),
    }
}
