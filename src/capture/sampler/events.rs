//! Sampling through `perf_event_open`: the kernel takes the samples, and we copy them to the file.

use std::io::BufRead;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::file::{Declared, Writer};
use super::ring::Ring;
use super::{Settings, Walk};
use crate::capture::target::{Status, Subject, Target, ids_in};
use crate::model::{CaptureNotice, Result};

pub enum Refusal {
    /// Perf events are not to be had here, but ptrace may be.
    Forbidden(String),
    Impossible(String),
}

pub struct Sampler {
    declared: Vec<Declared>,
    /// By CPU, its buffer and its events, of which the first owns the buffer.
    cpus: Vec<(Ring, Vec<OwnedFd>)>,
    is_attached: bool,
}

fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn open(attr: &perf_event_attr, tid: u32, cpu: i32) -> nix::Result<OwnedFd> {
    let mut attr = *attr;
    // SAFETY: the attribute outlives the call, and is no smaller than its `size` says.
    let descriptor = Errno::result(unsafe {
        perf_event_open(&raw mut attr, tid as i32, cpu, -1, sys::PERF_FLAG_FD_CLOEXEC.into())
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn refusal(error: Errno, subject: &Subject) -> Refusal {
    let paranoia = kernel_setting("perf_event_paranoid").unwrap_or(2);
    match (error, subject) {
        (Errno::EACCES | Errno::EPERM, _) if paranoia > 2 => Refusal::Forbidden(format!(
            "perf events are forbidden, as kernel.perf_event_paranoid is {paranoia} and not 2 or less"
        )),
        (Errno::EACCES, Subject::Process(pid)) if std::fs::read(format!("/proc/{pid}/maps")).is_err() => {
            Refusal::Impossible(format!("no permission to record process {pid}; run this as its owner, or as root"))
        }
        (Errno::EOVERFLOW, _) => Refusal::Impossible(
            "--depth is above the kernel's limit; raise the sysctl kernel.perf_event_max_stack".to_owned(),
        ),
        (Errno::EMFILE, _) => Refusal::Impossible(
            "there are too many threads and CPUs for the limit on open files; raise it with ulimit -n".to_owned(),
        ),
        (Errno::ESRCH, _) => Refusal::Impossible("the process has ended".to_owned()),
        _ => Refusal::Forbidden(format!(
            "perf events are forbidden or missing here, as in many containers that lack CAP_PERFMON ({})",
            error.desc()
        )),
    }
}

/// The events to open, as far as this user may.
fn attrs(subject: &Subject, settings: &Settings, tell: &mut dyn FnMut(CaptureNotice)) -> Vec<Declared> {
    let mut settings = *settings;
    if let Some(most) =
        kernel_setting("perf_event_max_sample_rate").filter(|&most| i64::from(settings.frequency) > most)
    {
        tell(CaptureNotice::RateLimited { frequency: most });
        settings.frequency = most as u32;
    }
    let mut timer = settings.attr();
    timer.set_disabled(1);
    timer.set_inherit(1);
    timer.set_exclude_hv(1);
    // A command inherits our own thread's events, which wake up when it calls exec, and so never for us.
    timer.set_enable_on_exec(matches!(subject, Subject::Command(_)).into());
    if open(&timer, 0, -1).is_err() {
        timer.set_exclude_kernel(1);
        timer.set_exclude_callchain_kernel(1);
    }
    timer.set_watermark(1);
    timer.__bindgen_anon_2.wakeup_watermark = 128 << 10;
    let mut switches = perf_event_attr { config: sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(), ..timer };
    switches.set_freq(0);
    switches.__bindgen_anon_1.sample_period = 1;
    for set in [
        perf_event_attr::set_mmap,
        perf_event_attr::set_mmap2,
        perf_event_attr::set_comm,
        perf_event_attr::set_comm_exec,
        perf_event_attr::set_task,
    ] {
        set(&mut timer, 1);
    }
    // perf finds unwinding tables through the mappings of a file's data.
    timer.set_mmap_data((settings.walk != Walk::FramePointers).into());
    timer.set_context_switch(settings.off_cpu.into());
    let sees_kernel = timer.exclude_kernel() == 0;
    let mut declared =
        vec![Declared { name: if sees_kernel { "cpu-clock" } else { "cpu-clock:u" }, attr: timer, ids: Vec::new() }];
    match (settings.off_cpu, sees_kernel) {
        (true, true) => declared.push(Declared { name: "context-switches", attr: switches, ids: Vec::new() }),
        (true, false) if open(&timer, 0, -1).is_ok() => {
            tell(CaptureNotice::WaitsWithoutStacks);
        }
        _ => {}
    }
    declared
}

/// Each thread needs an event on each CPU, which soon passes the usual soft limit.
fn allow_many_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard)).ok();
}

impl Sampler {
    /// Opens the events, which stay off until the command starts or [`run`](Self::run) is called.
    pub fn open(subject: &Subject, settings: &Settings, tell: &mut dyn FnMut(CaptureNotice)) -> Result<Self, Refusal> {
        let threads = if let Subject::Process(pid) = subject { ids_in(&format!("/proc/{pid}/task")) } else { vec![0] };
        let is_attached = matches!(subject, Subject::Process(_));
        if is_attached {
            allow_many_files();
        }
        let mut declared = attrs(subject, settings, tell);
        let mut cpus = Vec::new();
        let mut last_error = Errno::ESRCH;
        // SAFETY: `sysconf` takes no pointers.
        for cpu in 0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32 {
            let mut events = Vec::new();
            for (one, &thread) in (0..declared.len()).flat_map(|one| threads.iter().map(move |thread| (one, thread))) {
                match open(&declared[one].attr, thread, cpu) {
                    Ok(event) => {
                        let mut id = 0;
                        // SAFETY: the descriptor is an open event, and the call writes one number to `id`.
                        unsafe { ioctls::ID(event.as_raw_fd(), &raw mut id) };
                        declared[one].ids.push(id);
                        events.push(event);
                    }
                    // The CPU is off, or the thread has ended.
                    Err(error @ (Errno::ENODEV | Errno::ESRCH)) => last_error = error,
                    Err(error) => return Err(refusal(error, subject)),
                }
            }
            let Some((owner, others)) = events.split_first() else { continue };
            let ring = Ring::map(owner.as_fd(), if settings.walk == Walk::FramePointers { 512 << 10 } else { 8 << 20 });
            let ring = ring.map_err(|error| {
                Refusal::Forbidden(format!(
                    "perf's buffers cannot be mapped ({error}), as kernel.perf_event_mlock_kb is used up"
                ))
            })?;
            for other in others {
                // SAFETY: both descriptors are open events.
                Errno::result(unsafe { ioctls::SET_OUTPUT(other.as_raw_fd(), owner.as_raw_fd()) })
                    .map_err(|error| refusal(error, subject))?;
            }
            cpus.push((ring, events));
        }
        if cpus.is_empty() { Err(refusal(last_error, subject)) } else { Ok(Self { declared, cpus, is_attached }) }
    }

    fn switch(&self, on: bool) {
        for event in self.cpus.iter().flat_map(|cpu| &cpu.1).map(AsRawFd::as_raw_fd) {
            // SAFETY: the descriptor is an open event, and the calls take no pointers.
            unsafe { if on { ioctls::ENABLE(event, 0) } else { ioctls::DISABLE(event, 0) } };
        }
    }

    pub fn run(mut self, target: &Target, settings: &Settings, out: &std::fs::File) -> Result<()> {
        let sees_kernel = self.declared[0].attr.exclude_kernel() == 0;
        let mut writer = Writer::new(out, std::mem::take(&mut self.declared))?;
        if self.is_attached {
            self.switch(true);
            for tid in ids_in(&format!("/proc/{}/task", target.pid)) {
                Status::of(target.pid, tid)
                    .map_or(Ok(()), |status| writer.name_thread([target.pid, tid], 0, &status.name))?;
            }
            writer.map_process(target.pid, 0, &mut String::new())?;
        }
        if let Some(start) = kernel_start().filter(|_| sees_kernel) {
            writer.map_kernel(start)?;
        }
        let mut records = Vec::new();
        loop {
            let left = target.time_left(Duration::from_millis(50));
            match left {
                Some(left) => self.wait(left),
                None => self.switch(false),
            }
            records.clear();
            self.cpus.iter_mut().for_each(|(ring, _)| ring.drain(&mut records));
            writer.round(&records)?;
            if left.is_none() {
                return writer.finish(settings.busiest);
            }
        }
    }

    /// Waits until a buffer is filling up.
    fn wait(&self, most: Duration) {
        let mut owners: Vec<_> = self.cpus.iter().map(|cpu| PollFd::new(cpu.1[0].as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut owners, PollTimeout::try_from(most).unwrap_or(PollTimeout::ZERO)).ok();
        // An event whose thread has ended is always ready, though other threads still use its buffer.
        if owners.iter().any(|owner| owner.revents().is_some_and(|ready| ready.contains(PollFlags::POLLHUP))) {
            std::thread::sleep(most.min(Duration::from_millis(5)));
        }
    }
}

/// Where the kernel's code starts, if this user may know.
fn kernel_start() -> Option<u64> {
    let mut lines =
        std::io::BufReader::new(std::fs::File::open("/proc/kallsyms").ok()?).lines().map_while(std::io::Result::ok);
    let line = lines.find(|line| line.ends_with(" _stext"))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}
