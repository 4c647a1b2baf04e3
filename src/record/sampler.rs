//! Samples a Linux process: through the kernel's perf events, or else by stopping its threads.
//!
//! Either sampler hands its records to an `observer`, which works out stacks and binaries and passes them to the writer.

use std::fs::File;
use std::time::Duration;

use super::heap::Collector;
use super::linux::clock::now;
use super::linux::target::{Subject, Target, Until};
use super::linux::{inherited, runtimes};
use super::observer::Observer;
use super::{Tell, heap};
use crate::diagnostics::{Error, RecordNotice, Result};

/// How callers are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    /// Unwind a copy of the stack at once. Without a size, the copy is as large as the buffers allow.
    Unwind(Option<u32>),
    FramePointers,
    /// Store a copy of this many bytes, to unwind later.
    Dwarf(u32),
}

#[derive(Debug, Clone)]
pub struct Settings {
    /// The events to sample, by perf's names. With none, the CPU's clock.
    pub events: Vec<String>,
    pub frequency: u32,
    pub until: Until,
    pub walk: Walk,
    pub depth: Option<u16>,
    pub busiest: Option<usize>,
    pub off_cpu: bool,
    /// Sample threads that sleep, too.
    pub wall: bool,
    /// Record calls to the allocator: one in this many bytes, or all for 0. The CPU is then sampled only on request.
    pub heap: Option<u64>,
    /// Whether each sampler may be used.
    pub may_use_events: bool,
    pub may_use_stops: bool,
    /// Keep the sampled binaries in the cache.
    pub fills_cache: bool,
    /// Give a runtime the flags that make it name the code that it generates.
    pub sets_runtime_flags: bool,
}

impl Settings {
    /// Whether it asks for anything that only perf events can give.
    pub fn needs_events(&self) -> bool {
        !self.events.is_empty() || (self.heap.is_some() && self.off_cpu)
    }
}

/// A recording that was at least begun.
pub struct Attempt {
    /// A command may still be running: [`Target::finish`] sees to that.
    pub target: Target,
    /// How long it was recorded for.
    pub elapsed: Result<Duration>,
}

/// Records `subject` into `out`.
pub fn record(
    subject: &Subject,
    settings: &Settings,
    out: &File,
    tell: Tell<'_>,
) -> Result<Attempt> {
    let mut subject = subject.clone();
    let causes_maps = match &mut subject {
        Subject::Command(launch) if settings.sets_runtime_flags => {
            runtimes::set_flags(launch, tell)
        }
        _ => false,
    };
    inherited::allow_many_files();
    let events = open_events(&subject, settings, tell)?;
    let kinds = match &events {
        Some(sampler) => sampler.kinds(),
        None if settings.heap.is_some() => vec![heap::carrier()],
        None => vec![super::ptrace::stops::kind(settings)],
    };
    let mut heap = match (&mut subject, settings.heap) {
        (Subject::Command(launch), Some(interval)) => {
            Some(Collector::new(launch, &kinds, interval, events.is_none())?)
        }
        _ => None,
    };
    let mut observer = Observer::new(
        out,
        kinds,
        settings.off_cpu && events.is_some(),
        settings.depth,
    )?;
    if causes_maps {
        observer.remove_jit_maps();
    }
    let mut target = subject.start(settings.until, events.is_none())?;
    if let Some(heap) = &mut heap {
        heap.set_root(target.roots[0]);
    }
    let outcome = match (&events, &mut heap) {
        (Some(sampler), heap) => sampler.run(&mut target, &mut observer, heap.as_mut(), tell),
        (None, Some(heap)) => heap::run_unaided(&mut target, heap, &mut observer, tell),
        (None, None) => super::ptrace::stops::run(&mut target, settings, &mut observer, tell),
    };
    let elapsed = target.elapsed();
    // If it is the recorder that failed, the command runs on to its own end.
    let outcome = outcome.and_then(|()| {
        if let Some(heap) = heap {
            heap.finish(&mut observer, now())?;
        }
        target
            .left_behind(tell)
            .into_iter()
            .for_each(|gap| observer.add_gap(gap));
        target.ask_to_end();
        if observer.awaits_names() {
            target.ends_within(Duration::from_secs(3));
        }
        observer.finish(settings.busiest, settings.fills_cache, tell)
    });
    Ok(Attempt {
        target,
        elapsed: outcome.map(|()| elapsed),
    })
}

/// `None` where it falls to ptrace.
fn open_events(
    subject: &Subject,
    settings: &Settings,
    tell: Tell<'_>,
) -> Result<Option<super::perf_events::Sampler>> {
    if !settings.may_use_events || settings.wall {
        return Ok(None);
    }
    match super::perf_events::Sampler::open(subject, settings, tell) {
        Ok(sampler) => Ok(Some(sampler)),
        Err(super::perf_events::Refusal::Forbidden(why))
            if settings.may_use_stops && !settings.needs_events() =>
        {
            let is_heap = settings.heap.is_some();
            tell(if is_heap {
                RecordNotice::HeapWithoutEvents { why }
            } else {
                RecordNotice::SamplingWithPtrace { why }
            });
            Ok(None)
        }
        Err(super::perf_events::Refusal::Forbidden(why)) => Err(Error::input(why)),
        Err(super::perf_events::Refusal::Impossible(error)) => Err(error),
    }
}
