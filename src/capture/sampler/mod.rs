//! Samples a process into a perf.data file: through the kernel's perf events, or else by stopping its threads.

mod events;
mod file;
mod registers;
mod ring;
mod stops;

use std::time::Duration;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::target::{Subject, Target};
use crate::model::{CaptureNotice, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    FramePointers,
    /// Copy this many bytes of the stack, to unwind later.
    Dwarf(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub frequency: u32,
    pub duration: Option<Duration>,
    pub walk: Walk,
    pub depth: Option<u16>,
    pub busiest: Option<usize>,
    pub off_cpu: bool,
    /// Sample threads that sleep, too.
    pub wall: bool,
    /// Whether each sampler may be used.
    pub may_use_events: bool,
    pub may_use_stops: bool,
}

impl Settings {
    /// The description of a timer's samples, which both samplers write in the same layout.
    fn attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size: file::ATTR_BYTES as u32,
            ..perf_event_attr::default()
        };
        attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
        let place = sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_CPU;
        attr.sample_type = (place | sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN).into();
        attr.__bindgen_anon_1.sample_freq = self.frequency.into();
        attr.sample_max_stack = self.depth.unwrap_or(0);
        attr.set_freq(1);
        attr.set_sample_id_all(1);
        if let Walk::Dwarf(bytes) = self.walk {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user = registers::MASK;
            attr.sample_stack_user = bytes;
            attr.set_exclude_callchain_user(1);
        }
        attr
    }
}

/// Records `subject` into `out`. `tell` hears, as it happens, of anything that the recording will lack.
///
/// A command may still be running when this returns, with or without an error: [`Target::finish`] sees to that.
pub fn record(
    subject: &Subject,
    settings: &Settings,
    out: &std::fs::File,
    tell: &mut dyn FnMut(CaptureNotice),
) -> Result<(Target, Result<()>)> {
    if settings.may_use_events && !settings.wall {
        match events::Sampler::open(subject, settings, tell) {
            Ok(sampler) => {
                let target = subject.start(settings.duration)?;
                let outcome = sampler.run(&target, settings, out);
                return Ok((target, outcome));
            }
            Err(events::Refusal::Forbidden(why)) if settings.may_use_stops => {
                tell(CaptureNotice::SamplingWithPtrace { why })
            }
            Err(events::Refusal::Forbidden(why) | events::Refusal::Impossible(why)) => return Err(Error::input(why)),
        }
    }
    let settings = Settings { wall: settings.wall || settings.off_cpu, ..*settings };
    let target = subject.start(settings.duration)?;
    // The kernel lets go of whatever a thread is still tracing when that thread ends.
    let outcome = std::thread::scope(|scope| scope.spawn(|| stops::run(&target, &settings, out)).join());
    Ok((target, outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
}
