//! Decides which events to ask the kernel for, within what this user is allowed.

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::event_names;
use super::event_names::{RequestedEvent, is_software};
use super::syscall::open;
use super::tracefs::Tracefs;
use crate::diagnostics::{Error, RecordNotice, Result};
use crate::input::shared::linux::period_unit;
use crate::model::Unit;
use crate::record::linux::procfs;
use crate::record::linux::sleeper::{self, FUTEX, PLAIN_SWITCH, SWITCH};
use crate::record::records::{EventRate, EventSpec, REGISTER_MASK, StackFormat};
use crate::record::settings::{CallGraphMode, SamplerSettings};
use crate::record::{Notify, heap};

pub const WAKING: &str = "sched:sched_waking";
const EXEC: &str = "sched:sched_process_exec";

/// The most of a stack that leaves room in a record for its other fields.
const MAX_COPY_BYTES: u32 = 63 << 10;
/// The size of a stack copy for events that can come a hundred thousand times a second.
const SMALL_COPY_BYTES: u32 = 16 << 10;

/// Why an event is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventPurpose {
    /// Its samples go into the recording, as those of the event with this index.
    Samples(usize),
    /// Each of its samples has a new program's stack, from which the command line is read.
    Arguments,
    /// It has no samples, but reports forks, exits, names and mappings.
    Changes,
    /// It has no samples, but reports context switches.
    Switches,
}

/// An event to open for each thread on each CPU.
#[derive(Clone, Copy)]
pub struct PlannedEvent {
    pub attr: perf_event_attr,
    pub purpose: EventPurpose,
}

/// The events of a recording.
pub struct EventPlan {
    /// The events as the recording will describe them.
    pub kinds: Vec<EventSpec>,
    /// The events as the kernel is asked for them, including those that only serve the recorder.
    pub events: Vec<PlannedEvent>,
    /// Whether CPU time is sampled without the kernel's part, only because that is forbidden.
    pub misses_kernel_time: bool,
}

/// An event that yields no samples, with what all of ours have in common.
pub fn dummy() -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        size: sys::PERF_ATTR_SIZE_VER5,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        clockid: libc::CLOCK_MONOTONIC,
        sample_type: (sys::PERF_SAMPLE_IDENTIFIER
            | sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_TIME
            | sys::PERF_SAMPLE_CPU)
            .into(),
        ..perf_event_attr::default()
    };
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr
}

/// Probes for a feature or a permission: whether the kernel accepts a dummy event after `change`.
fn allows(change: impl FnOnce(&mut perf_event_attr)) -> bool {
    let mut attr = dummy();
    change(&mut attr);
    open(&attr, 0, -1).is_ok()
}

impl EventPlan {
    pub fn new(settings: &SamplerSettings, is_attached: bool, notify: Notify<'_>) -> Result<Self> {
        let includes_kernel = allows(|attr| attr.set_exclude_kernel(0));
        let mut plan = Self {
            kinds: Vec::new(),
            events: Vec::new(),
            misses_kernel_time: false,
        };
        let mut names: Vec<&str> = settings.events.iter().map(String::as_str).collect();
        if names.is_empty() && (settings.heap.is_none() || settings.off_cpu) {
            names.push("cpu-clock");
        }
        names
            .iter()
            .try_for_each(|name| plan.add_named(settings, name, includes_kernel, notify))?;
        if settings.heap.is_some() {
            plan.kinds.push(heap::heap_event());
            if !plan.kinds.iter().any(|kind| kind.has_address) {
                plan.add_named(settings, event_names::TOUCHED, includes_kernel, notify)?;
            }
        }
        if settings.off_cpu {
            plan.add_waits(settings, includes_kernel, notify)?;
        }
        plan.add_changes(settings);
        // Since Linux 6.0 an event can say how many records it lost, even if none follows them.
        let counts_losses = allows(|attr| attr.read_format = sys::PERF_FORMAT_LOST.into());
        for event in &mut plan.events {
            event.attr.set_inherit(1);
            // A command inherits our own thread's events, which wake up when it calls exec, and so
            // never for us.
            event.attr.set_enable_on_exec((!is_attached).into());
            event.attr.read_format = if counts_losses {
                sys::PERF_FORMAT_LOST.into()
            } else {
                0
            };
        }
        Ok(plan)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.name == name)
    }

    fn add_named(
        &mut self,
        settings: &SamplerSettings,
        name: &str,
        includes_kernel: bool,
        notify: Notify<'_>,
    ) -> Result<()> {
        for mut wanted in event_names::parse(name, settings.frequency)? {
            if wanted.kind.includes_kernel && !includes_kernel {
                self.misses_kernel_time |= period_unit(&wanted.kind.name) == Unit::NANOSECONDS;
                keep_to_user_code(&mut wanted)?;
            }
            limit_rate(&mut wanted.kind, notify);
            if self
                .index_of(&wanted.kind.name)
                .is_some_and(|index| self.kinds[index].rate != wanted.kind.rate)
            {
                return Err(Error::usage(format!(
                    "{} is asked for at two rates; give one",
                    wanted.kind.name
                )));
            }
            self.add(settings, wanted.kind, wanted.includes_user);
        }
        Ok(())
    }

    fn add(&mut self, settings: &SamplerSettings, mut kind: EventSpec, includes_user: bool) {
        if self.index_of(&kind.name).is_some() {
            return;
        }
        let mut attr = perf_event_attr {
            type_: kind.source,
            config: kind.config,
            ..dummy()
        };
        attr.set_exclude_kernel((!kind.includes_kernel).into());
        attr.set_exclude_user((!includes_user).into());
        let mut fields = sys::PERF_SAMPLE_IP;
        match kind.rate {
            EventRate::Frequency(hertz) => {
                attr.set_freq(1);
                attr.__bindgen_anon_1.sample_freq = hertz.into();
            }
            EventRate::Period(events) => attr.__bindgen_anon_1.sample_period = events,
        }
        // With `PERF_SAMPLE_PERIOD`, the kernel samples a fixed-period software event at every
        // occurrence.
        if matches!(kind.rate, EventRate::Frequency(_) | EventRate::Period(1)) {
            fields |= sys::PERF_SAMPLE_PERIOD;
        }
        if kind.has_payload {
            fields |= sys::PERF_SAMPLE_RAW;
        }
        if kind.has_address {
            // Since Linux 5.11, a sample can say whether its page is a huge one.
            let has_sizes =
                allows(|attr| attr.sample_type |= u64::from(sys::PERF_SAMPLE_DATA_PAGE_SIZE));
            fields |= sys::PERF_SAMPLE_ADDR
                | if has_sizes {
                    sys::PERF_SAMPLE_DATA_PAGE_SIZE
                } else {
                    0
                };
        }
        if kind.stacks != StackFormat::None {
            // The kernel's handling of a fault is the same for every stack, and would hide the code
            // that touched the page.
            attr.set_exclude_callchain_kernel((!kind.includes_kernel || kind.has_address).into());
            fields |= sys::PERF_SAMPLE_CALLCHAIN;
            match settings.walk {
                CallGraphMode::Unwind(bytes) => {
                    let default = match kind.rate {
                        EventRate::Frequency(_) => MAX_COPY_BYTES,
                        EventRate::Period(1) => SMALL_COPY_BYTES,
                        EventRate::Period(_) => 2 * SMALL_COPY_BYTES,
                    };
                    copy_stacks(&mut attr, bytes.unwrap_or(default));
                    // Frame pointers can lead on where the copy ends.
                    attr.set_exclude_callchain_user(bytes.is_some().into());
                }
                CallGraphMode::Dwarf(bytes) => {
                    copy_stacks(&mut attr, bytes);
                    kind.stacks = StackFormat::Copied(bytes);
                }
                CallGraphMode::FramePointers => {
                    let limit = procfs::kernel_sysctl("perf_event_max_stack")
                        .and_then(|text| text.parse().ok());
                    attr.sample_max_stack = settings.depth.unwrap_or(0);
                    kind.stacks =
                        StackFormat::FramePointers(settings.depth.or(limit).unwrap_or(127));
                }
            }
        }
        attr.sample_type |= u64::from(fields);
        self.events.push(PlannedEvent {
            attr,
            purpose: EventPurpose::Samples(self.kinds.len()),
        });
        self.kinds.push(kind);
    }

    /// Adds the events for `--off-cpu`, which show where threads wait, on what, and who wakes them.
    fn add_waits(
        &mut self,
        settings: &SamplerSettings,
        includes_kernel: bool,
        notify: Notify<'_>,
    ) -> Result<()> {
        let mut switches = dummy();
        switches.set_context_switch(1);
        self.events.push(PlannedEvent {
            attr: switches,
            purpose: EventPurpose::Switches,
        });

        let tracefs = Tracefs::open().filter(|_| includes_kernel && may_read_payloads());
        let tracepoint = |name| event_names::tracepoint(tracefs.as_ref()?, name);
        let mut missing = Vec::new();
        for (name, stacks) in [
            (SWITCH, StackFormat::Unwound),
            (WAKING, StackFormat::Unwound),
            (FUTEX, StackFormat::None),
        ] {
            match tracepoint(name) {
                Some(kind) => self.add(settings, EventSpec { stacks, ..kind }, true),
                None => missing.push(name),
            }
        }
        if let Some(kind) = tracepoint(EXEC) {
            let mut attr = perf_event_attr {
                type_: kind.source,
                config: kind.config,
                ..dummy()
            };
            attr.set_exclude_kernel(0);
            attr.__bindgen_anon_1.sample_period = 1;
            copy_stacks(&mut attr, MAX_COPY_BYTES);
            self.events.push(PlannedEvent {
                attr,
                purpose: EventPurpose::Arguments,
            });
        }
        if missing.contains(&SWITCH) && includes_kernel {
            for wanted in event_names::parse(PLAIN_SWITCH, settings.frequency)? {
                self.add(settings, wanted.kind, true);
            }
        } else if missing.contains(&SWITCH) {
            self.kinds.push(sleeper::polled_switch());
        }
        if missing.contains(&FUTEX) {
            self.kinds.push(sleeper::polled_futex());
        }
        if tracefs.is_none() {
            notify(RecordNotice::WaitsWithoutWakers);
        } else if !missing.is_empty() {
            notify(RecordNotice::MissingTracepoints {
                names: missing.join(", "),
            });
        }
        Ok(())
    }

    /// Adds the event that reports forks, exits, names and mappings.
    fn add_changes(&mut self, settings: &SamplerSettings) {
        let mut attr = dummy();
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        // perf finds unwinding tables through the mappings of a file's data.
        attr.set_mmap_data(matches!(settings.walk, CallGraphMode::Dwarf(_)).into());
        // Since Linux 5.12 the kernel reads the id from the very file that is mapped.
        attr.set_build_id(allows(|attr| attr.set_build_id(1)).into());
        self.events.push(PlannedEvent {
            attr,
            purpose: EventPurpose::Changes,
        });
    }

    /// The bytes that each CPU's buffer should have.
    pub fn wanted_buffer(&self) -> usize {
        let copying = || {
            self.events
                .iter()
                .filter(|event| event.attr.sample_stack_user > 0)
        };
        match copying().count() {
            0 => 1 << 20,
            _ if copying().all(|event| event.attr.freq() == 1) => 8 << 20,
            _ => 32 << 20,
        }
    }

    /// Shrinks copies whose size was left to us, until a buffer of `bytes` lasts while the recorder
    /// waits for a CPU.
    pub fn fit_copies(&mut self, settings: &SamplerSettings, bytes: usize) {
        const BUFFERS_A_SECOND: usize = 25;
        if settings.walk != CallGraphMode::Unwind(None) {
            return;
        }
        let fitting = bytes * BUFFERS_A_SECOND / settings.frequency as usize;
        let most = fitting.clamp(8 << 10, MAX_COPY_BYTES as usize) as u32 / 8 * 8;
        for event in self
            .events
            .iter_mut()
            .filter(|event| matches!(event.purpose, EventPurpose::Samples(_)))
        {
            event.attr.sample_stack_user = event.attr.sample_stack_user.min(most);
        }
    }
}

fn copy_stacks(attr: &mut perf_event_attr, bytes: u32) {
    attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
    attr.sample_regs_user = REGISTER_MASK;
    attr.sample_stack_user = bytes;
    attr.set_exclude_callchain_user(1);
}

/// Whether we may read the fields of the scheduler's tracepoints. That takes more than seeing
/// kernel addresses does: the same rights as namespace records, or a negative
/// `perf_event_paranoid`.
fn may_read_payloads() -> bool {
    let mut attr = dummy();
    attr.set_namespaces(1);
    !matches!(open(&attr, 0, -1), Err(Errno::EACCES | Errno::EPERM))
        || procfs::kernel_sysctl("perf_event_paranoid").is_some_and(|level| level.starts_with('-'))
}

/// Restricts an event to user code, for a user who may not sample the kernel. It fails if the event
/// would then be meaningless.
fn keep_to_user_code(wanted: &mut RequestedEvent) -> Result<()> {
    let kind = &mut wanted.kind;
    let is_the_schedulers = is_software(kind, sys::PERF_COUNT_SW_CONTEXT_SWITCHES)
        || is_software(kind, sys::PERF_COUNT_SW_CPU_MIGRATIONS);
    // System calls and probes in programs count as user code.
    let is_the_kernels =
        kind.has_payload && !kind.name.starts_with("syscalls:") && !kind.name.starts_with("probe_");
    if wanted.has_modifier || is_the_schedulers || is_the_kernels {
        return Err(Error::input(format!(
            "{} happens in the kernel, which needs root, or kernel.perf_event_paranoid of 1 or \
             less",
            kind.name
        )));
    }
    kind.includes_kernel = false;
    if !kind.has_payload {
        kind.name += ":u";
    }
    Ok(())
}

/// Lowers the event's frequency to the kernel's limit, and tells the user if it does.
fn limit_rate(kind: &mut EventSpec, notify: Notify<'_>) {
    let most =
        procfs::kernel_sysctl("perf_event_max_sample_rate").and_then(|text| text.parse().ok());
    if let (EventRate::Frequency(hertz), Some(most)) = (kind.rate, most)
        && hertz > most
    {
        notify(RecordNotice::RateLimited { frequency: most });
        kind.rate = EventRate::Frequency(most);
    }
}
