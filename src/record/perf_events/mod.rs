//! Sampling through `perf_event_open`: the kernel takes the samples, into a buffer for each CPU.
//!
//! `plan` decides which events to ask for, and this file opens them. `drain` then empties the
//! buffers and passes the records on in time order.

mod blocked;
mod decode;
mod drain;
mod event_names;
mod overlap;
mod plan;
mod process_watch;
mod ring;
mod sleep_catcher;
mod syscall;
mod tracefs;

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};

use decode::OpenedEvent;
pub use event_names::has_own_rate;
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;
use plan::{EventPlan, EventPurpose};
use ring::PerfRing;
use syscall::open;

use super::Notify;
use super::linux::procfs;
use super::linux::target::TargetSpec;
use super::records::EventSpec;
use super::settings::SamplerSettings;
use crate::diagnostics::{Error, Gap, ProcessName};
use crate::model::Map;

/// The most that the sample buffers of all CPUs may take together.
const MAX_TOTAL_BUFFER_BYTES: usize = 256 << 20;
const MIN_BUFFER_BYTES: usize = 128 << 10;

/// Why the events could not be opened.
pub enum OpenFailure {
    /// Perf events are not available here, for this reason. ptrace may still work.
    Forbidden(String),
    /// The request itself cannot be met, so there is no point in falling back.
    Impossible(Error),
}

/// The open perf events of a recording, and their buffers.
pub struct PerfSampler {
    plan: EventPlan,
    cpus: Vec<CpuBuffers>,
    opened: Vec<(OwnedFd, EventPurpose)>,
    /// The open events, by the id that the kernel puts in their records.
    by_id: Map<u64, OpenedEvent>,
    /// Whether some thread may have inherited events besides its own. See [`overlap`].
    may_overlap: bool,
    /// The descendants of an attached process that this user may not record.
    denied: Vec<ProcessName>,
    records_waits: bool,
}

/// The two ring buffers of one CPU.
struct CpuBuffers {
    number: u32,
    /// The buffer for samples, which wakes us when it is filling up.
    samples: PerfRing,
    /// The buffer for forks, exits and mappings. It wakes us at once, since a process may soon be
    /// gone, and samples can never crowd it out.
    changes: PerfRing,
}

/// Explains why not even a dummy event could be opened.
fn forbidden(error: Errno) -> OpenFailure {
    let paranoia = procfs::kernel_sysctl("perf_event_paranoid")
        .and_then(|text| text.parse().ok())
        .unwrap_or(2);
    OpenFailure::Forbidden(match error {
        Errno::EACCES | Errno::EPERM if paranoia > 2 => {
            format!(
                "perf events are forbidden, as kernel.perf_event_paranoid is {paranoia} and not \
                 2 or less"
            )
        }
        _ => format!(
            "perf events are forbidden or missing here, as in many containers that lack \
             CAP_PERFMON ({})",
            error.desc()
        ),
    })
}

/// Why the event `name` could not be opened, where others could.
fn event_failure(error: Errno, name: &str) -> OpenFailure {
    OpenFailure::Impossible(Error::input(match error {
        Errno::EACCES | Errno::EPERM => format!("no permission to record {name}; run this as root"),
        Errno::EOVERFLOW => "--depth is above the kernel's limit; raise the sysctl \
         kernel.perf_event_max_stack"
            .into(),
        Errno::EMFILE => {
            "there are too many events, threads and CPUs for the hard limit on open files; raise \
             it with ulimit -Hn"
                .into()
        }
        Errno::ESRCH => "the process has ended".into(),
        Errno::ENOENT | Errno::EOPNOTSUPP => {
            format!(
                "this processor cannot sample {name}, as is usual in a virtual machine; \
             cpu-clock always works"
            )
        }
        _ => {
            return OpenFailure::Forbidden(format!(
                "the kernel refuses to record {name} ({})",
                error.desc()
            ));
        }
    }))
}

/// A buffer that wakes us once it holds `watermark` bytes.
fn ring(cpu: i32, bytes: usize, watermark: usize) -> std::io::Result<PerfRing> {
    let mut attr = plan::dummy();
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = watermark as u32;
    PerfRing::map(open(&attr, 0, cpu)?, bytes)
}

/// Buffers for `cpus`, all of `bytes` or of the largest smaller size that this user may lock in
/// memory.
fn buffers(cpus: &[u32], bytes: &mut usize) -> Result<Vec<CpuBuffers>, OpenFailure> {
    loop {
        let one = |&number| {
            let samples = ring(number as i32, *bytes, *bytes / 8)?;
            let changes = ring(number as i32, (*bytes / 2).min(512 << 10), 1)?;
            Ok::<_, std::io::Error>(CpuBuffers {
                number,
                samples,
                changes,
            })
        };
        match cpus.iter().map(one).collect() {
            Ok(cpus) => return Ok(cpus),
            Err(_) if *bytes > MIN_BUFFER_BYTES => *bytes /= 2,
            Err(error) => {
                return Err(OpenFailure::Forbidden(format!(
                    "perf's buffers cannot be mapped ({error}), as kernel.perf_event_mlock_kb is \
                     used up"
                )));
            }
        }
    }
}

/// On a processor with several types of core, an event of the hardware has to name the counters of
/// the right one.
fn open_on_any_core(attr: &perf_event_attr, tid: u32, cpu: i32) -> nix::Result<OwnedFd> {
    let first_try = open(attr, tid, cpu);
    if first_try.is_ok() || !matches!(attr.type_, event_names::HARDWARE | event_names::CACHE) {
        return first_try;
    }
    let devices = std::fs::read_dir("/sys/bus/event_source/devices")
        .into_iter()
        .flatten()
        .flatten();
    let mut cores = devices
        .map(|device| device.path())
        .filter(|device| device.join("cpus").exists());
    let opened = cores.find_map(|core| {
        let source: u64 = std::fs::read_to_string(core.join("type"))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        open(
            &perf_event_attr {
                config: attr.config | source << 32,
                ..*attr
            },
            tid,
            cpu,
        )
        .ok()
    });
    opened.map_or(first_try, Ok)
}

impl PerfSampler {
    /// Opens the events, which stay off until the command starts or [`run`](Self::run) is called.
    pub fn open(
        subject: &TargetSpec,
        settings: &SamplerSettings,
        notify: Notify<'_>,
    ) -> Result<Self, OpenFailure> {
        open(&plan::dummy(), 0, -1).map_err(forbidden)?;
        let is_attached = matches!(subject, TargetSpec::Processes(_));
        let mut plan =
            EventPlan::new(settings, is_attached, notify).map_err(OpenFailure::Impossible)?;

        let numbers = procfs::online_cpus();
        let mut bytes = plan
            .wanted_buffer()
            .min(MAX_TOTAL_BUFFER_BYTES / numbers.len().next_power_of_two());
        let cpus = buffers(&numbers, &mut bytes)?;
        plan.fit_copies(settings, bytes);

        let mut sampler = Self {
            plan,
            cpus,
            opened: Vec::new(),
            by_id: Map::default(),
            may_overlap: false,
            denied: Vec::new(),
            records_waits: settings.off_cpu,
        };
        match subject {
            TargetSpec::Command(_) => sampler
                .open_for(0)
                .map_err(|(error, name)| event_failure(error, &name))?,
            TargetSpec::Processes(roots) => sampler.open_for_trees(roots)?,
        }
        if sampler.opened.is_empty() {
            Err(event_failure(Errno::ESRCH, ""))
        } else {
            Ok(sampler)
        }
    }

    /// Opens the events for each thread of `roots` and of their descendants. Later ones inherit
    /// them.
    fn open_for_trees(&mut self, roots: &[u32]) -> Result<(), OpenFailure> {
        /// A server that never stops forking would keep us here. By then, its new processes have
        /// inherited.
        const MAX_PASSES: usize = 4;
        let mut tried = BTreeSet::new();
        for pass in 0..MAX_PASSES {
            let mut new: Vec<_> = self.tree(roots).flat_map(procfs::threads).collect();
            new.retain(|&task| tried.insert(task));
            if new.is_empty() {
                break;
            }
            self.may_overlap = pass > 0;
            for task in new {
                match self.open_for(task.tid) {
                    Err((Errno::EACCES, _)) if open(&plan::dummy(), task.tid, -1).is_err() => {
                        self.deny(task.pid, roots)?
                    }
                    outcome => outcome.map_err(|(error, name)| event_failure(error, &name))?,
                }
            }
        }
        Ok(())
    }

    /// Notes that we may not record process `pid`. That is an error only for one of `roots`.
    fn deny(&mut self, pid: u32, roots: &[u32]) -> Result<(), OpenFailure> {
        if roots.contains(&pid) {
            let message =
                format!("no permission to record process {pid}; run this as its owner, or as root");
            return Err(OpenFailure::Impossible(Error::input(message)));
        }
        if !self.denied.iter().any(|process| process.pid == pid) {
            self.denied.push(procfs::name_of(pid));
        }
        Ok(())
    }

    /// The processes under `roots` that may be recorded.
    fn tree(&self, roots: &[u32]) -> impl Iterator<Item = u32> {
        let is_allowed = |&pid: &u32| !self.denied.iter().any(|process| process.pid == pid);
        procfs::with_descendants(roots.to_vec())
            .into_iter()
            .filter(is_allowed)
    }

    /// Opens every planned event for thread `tid` on every CPU. A failure comes with the name of
    /// its event.
    fn open_for(&mut self, tid: u32) -> Result<(), (Errno, String)> {
        for &event in &self.plan.events {
            let name = if let EventPurpose::Samples(kind) = event.purpose {
                &self.plan.kinds[kind].name
            } else {
                "events"
            };
            let failure = |error| (error, name.to_owned());
            for cpu in &self.cpus {
                let opened = match open_on_any_core(&event.attr, tid, cpu.number as i32) {
                    // The thread has ended.
                    Err(Errno::ESRCH) => return Ok(()),
                    other => other.map_err(failure)?,
                };
                let ring = if event.purpose == EventPurpose::Changes {
                    &cpu.changes
                } else {
                    &cpu.samples
                };
                let mut id = 0;
                // SAFETY: both descriptors are open events, and the first call writes one number to
                // `id`.
                Errno::result(unsafe {
                    ioctls::ID(opened.as_raw_fd(), &raw mut id);
                    ioctls::SET_OUTPUT(opened.as_raw_fd(), ring.owner().as_raw_fd())
                })
                .map_err(failure)?;
                self.by_id.insert(id, OpenedEvent { event, owner: tid });
                self.opened.push((opened, event.purpose));
            }
        }
        Ok(())
    }

    /// What the events have not covered: processes that were denied to us, and CPUs that came
    /// online later.
    fn gaps(&self) -> impl Iterator<Item = Gap> {
        let mut cpus = procfs::online_cpus();
        cpus.retain(|&number| !self.cpus.iter().any(|cpu| cpu.number == number));
        let cause = "this user has no permission to; run this as root".to_owned();
        let denied = (!self.denied.is_empty()).then(|| Gap::ProcessesNotRecorded {
            processes: self.denied.clone(),
            cause,
        });
        denied
            .into_iter()
            .chain((!cpus.is_empty()).then_some(Gap::NewCpus { cpus }))
    }

    pub fn kinds(&self) -> Vec<EventSpec> {
        self.plan.kinds.clone()
    }

    fn set_enabled(&self, on: bool) {
        for event in self.opened.iter().map(|(event, _)| event.as_raw_fd()) {
            // SAFETY: the descriptor is an open event, and the calls take no pointers.
            unsafe {
                if on {
                    ioctls::ENABLE(event, 0)
                } else {
                    ioctls::DISABLE(event, 0)
                }
            };
        }
    }

    /// How many records the kernel has dropped of the events that `is_wanted` picks, or 0 if it is
    /// too old to say.
    fn losses(&self, is_wanted: impl Fn(EventPurpose) -> bool) -> u64 {
        let lost = |event: &OwnedFd| {
            let mut count_and_lost = [0u64; 2];
            nix::unistd::read(event, bytemuck::bytes_of_mut(&mut count_and_lost))
                .map_or(0, |_| count_and_lost[1])
        };
        self.opened
            .iter()
            .filter(|&&(_, purpose)| is_wanted(purpose))
            .map(|(event, _)| lost(event))
            .sum()
    }
}
