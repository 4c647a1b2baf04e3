//! Sampling by briefly stopping each thread with ptrace.
//!
//! A thread is seized for one sample and let go at once, so its signals reach it as usual. No stop signal is ever sent,
//! so if we die, the kernel resumes whatever we held.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use perf_event_open_sys::bindings as sys;

use super::file::{Declared, Writer, new_record, pair, words};
use super::registers::{self, Registers};
use super::{Settings, Walk};
use crate::capture::target::{Status, Target, ids_in};
use crate::input::maps::MapsLine;
use crate::input::perf::record;
use crate::model::{Error, Result, SECOND};

/// How often to look for new threads, children and libraries.
const SURVEY_INTERVAL: Duration = Duration::from_millis(25);
const EVENT_ID: u64 = 1;

#[derive(Default)]
struct Process {
    /// By thread, the name last recorded.
    threads: BTreeMap<u32, String>,
    maps: String,
    mapped_at: Option<Instant>,
}

/// A thread that has been asked to stop, and the time that its sample will stand for.
struct Held {
    pid: u32,
    tid: u32,
    period: u64,
}

struct Sampler<'a> {
    root: u32,
    settings: &'a Settings,
    writer: Writer<'a>,
    started: Instant,
    processes: BTreeMap<u32, Process>,
    held: Vec<Held>,
}

pub fn run(target: &Target, settings: &Settings, out: &File) -> Result<()> {
    let mut attr = Settings { depth: Some(settings.depth.unwrap_or(1024)), ..*settings }.attr();
    attr.set_exclude_kernel(1);
    let name = if settings.wall { "wall-clock" } else { "cpu-clock:u" };
    let writer = Writer::new(out, vec![Declared { name, attr, ids: vec![EVENT_ID] }])?;
    let processes = BTreeMap::from([(target.pid, Process::default())]);
    let mut sampler =
        Sampler { root: target.pid, settings, writer, started: Instant::now(), processes, held: Vec::new() };
    let interval = Duration::from_nanos(SECOND / u64::from(settings.frequency));
    let mut last_tick = Instant::now();
    let mut next_tick = Instant::now() + interval;
    let mut last_survey = None::<Instant>;
    while let Some(nap) = target.time_left(next_tick.saturating_duration_since(Instant::now()).min(SURVEY_INTERVAL)) {
        // A thread in an uninterruptible sleep stops when that ends, and must not be kept waiting then.
        std::thread::sleep(if sampler.held.is_empty() { nap } else { nap.min(Duration::from_micros(50)) });
        if last_survey.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL) {
            sampler.survey()?;
            last_survey = Some(Instant::now());
        }
        if Instant::now() >= next_tick {
            let period = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
            next_tick = (next_tick + interval).max(last_tick);
            sampler.stop_threads(period.as_nanos() as u64)?;
        }
        sampler.collect()?;
    }
    sampler.writer.finish(settings.busiest)
}

/// What has become of a thread that was asked to stop.
enum Progress {
    Running,
    /// With the signal that it was about to get, if that is what stopped it.
    Stopped(i32),
    Ended,
}

fn progress(tid: u32, reap: bool) -> Progress {
    let ask = |flags| {
        // SAFETY: a `siginfo_t` may be all zeros, `waitid` only writes to it, and it always fills in the fields read.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let outcome =
                libc::waitid(libc::P_PID, tid, &raw mut info, flags | libc::WEXITED | libc::WNOHANG | libc::__WALL);
            (outcome, info.si_pid(), info.si_code, info.si_status())
        }
    };
    match ask(libc::WNOWAIT) {
        (0, 0, ..) => Progress::Running,
        // Above the signal is the kind of ptrace event, of which a plain signal has none.
        (0, _, libc::CLD_TRAPPED, status) => Progress::Stopped(if status >> 8 == 0 { status } else { 0 }),
        _ => {
            if reap {
                ask(0);
            }
            Progress::Ended
        }
    }
}

fn children(pid: u32, threads: &[u32]) -> Vec<u32> {
    if std::path::Path::new("/proc/thread-self/children").exists() {
        let lists =
            threads.iter().filter_map(|tid| std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok());
        return lists.collect::<String>().split(' ').filter_map(|word| word.parse().ok()).collect();
    }
    ids_in("/proc")
        .into_iter()
        .filter(|&other| Status::of(other, other).is_some_and(|status| status.parent == pid))
        .collect()
}

impl Sampler<'_> {
    /// Time 0 is for records that precede everything.
    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 + 1
    }

    fn survey(&mut self) -> Result<()> {
        let mut waiting = self.processes.keys().copied().collect::<Vec<_>>();
        let mut alive = BTreeMap::new();
        while let Some(pid) = waiting.pop() {
            let threads = ids_in(&format!("/proc/{pid}/task"));
            if threads.is_empty() || alive.contains_key(&pid) {
                continue;
            }
            let mut process = self.processes.remove(&pid).unwrap_or_default();
            process.threads =
                threads.iter().map(|&tid| (tid, process.threads.remove(&tid).unwrap_or_default())).collect();
            waiting.extend(children(pid, &threads));
            alive.insert(pid, process);
        }
        self.processes = alive;
        self.writer.round(&[])
    }

    fn stop_threads(&mut self, period: u64) -> Result<()> {
        let now = self.now();
        self.held.iter_mut().for_each(|held| held.period += period);
        for (&pid, process) in &mut self.processes {
            for (&tid, name) in process.threads.iter_mut() {
                let is_wanted =
                    |status: &Status| status.state == 'R' || (self.settings.wall && matches!(status.state, 'S' | 'D'));
                let Some(status) =
                    Status::of(pid, tid).filter(is_wanted).filter(|_| !self.held.iter().any(|held| held.tid == tid))
                else {
                    continue;
                };
                if *name != status.name {
                    self.writer.name_thread([pid, tid], now, &status.name)?;
                    *name = status.name;
                }
                let thread = Pid::from_raw(tid as i32);
                match ptrace::seize(thread, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(thread)) {
                    Ok(()) => self.held.push(Held { pid, tid, period }),
                    // A thread that is ending refuses too, so only a root that has never been sampled is a failure.
                    Err(error)
                        if tid == self.root
                            && process.mapped_at.is_none()
                            && Status::of(pid, tid).is_some_and(|now| is_wanted(&now))
                            && error != Errno::ESRCH =>
                    {
                        return Err(Error::input(format!(
                            "no permission to trace process {pid} ({}); end any debugger on it, and run as root, with CAP_SYS_PTRACE, or with kernel.yama.ptrace_scope=0",
                            error.desc()
                        )));
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Samples and lets go of the threads that have stopped.
    fn collect(&mut self) -> Result<()> {
        let mut taken = Vec::new();
        for held in std::mem::take(&mut self.held) {
            // The command's own exit status is left for whoever started it.
            match progress(held.tid, held.tid != self.root) {
                Progress::Running => self.held.push(held),
                Progress::Ended => {}
                Progress::Stopped(signal) => {
                    taken.extend(
                        registers::read(Pid::from_raw(held.tid as i32))
                            .map(|registers| (held.pid, registers.pc, self.sample(&held, &registers))),
                    );
                    // SAFETY: this request reads no memory: its last argument is the signal to deliver.
                    unsafe { libc::ptrace(libc::PTRACE_DETACH, held.tid, 0usize, signal as usize) };
                }
            }
        }
        for (pid, pc, sample) in taken {
            let (now, Some(process)) = (self.now(), self.processes.get_mut(&pid)) else { continue };
            let is_known = || {
                process
                    .maps
                    .lines()
                    .filter_map(MapsLine::parse)
                    .any(|line| line.is_code && (line.start..line.end).contains(&pc))
            };
            if process.mapped_at.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL) || !is_known() {
                self.writer.map_process(pid, now, &mut process.maps)?;
                process.mapped_at = Some(Instant::now());
            }
            self.writer.round(&new_record(
                record::SAMPLE,
                sys::PERF_RECORD_MISC_USER,
                &[&sample.0, &words(&[now + 1]), &sample.1],
            ))?;
        }
        Ok(())
    }

    /// The fields of a sample before its time, and those after.
    fn sample(&self, held: &Held, registers: &Registers) -> (Vec<u8>, Vec<u8>) {
        let memory = File::open(format!("/proc/{}/mem", held.tid)).ok();
        let read = |into: &mut [u8], address| {
            memory.as_ref().and_then(|memory| memory.read_at(into, address).ok()).unwrap_or(0)
        };
        let mut rest = words(&[u32::MAX.into(), held.period]);
        match self.settings.walk {
            Walk::FramePointers => {
                let mut chain = vec![sys::PERF_CONTEXT_USER, registers.pc];
                let mut frame = registers.fp;
                let mut floor = registers.sp;
                let mut record = [[0; 8]; 2];
                // A frame holds its caller's frame and its return address, and callers are further up the stack.
                while chain.len() <= self.settings.depth.unwrap_or(1024).into()
                    && frame >= floor
                    && read(record.as_flattened_mut(), frame) == 16
                {
                    chain.push(u64::from_ne_bytes(record[1]));
                    floor = frame.saturating_add(16);
                    frame = u64::from_ne_bytes(record[0]);
                }
                rest.extend([words(&[chain.len() as u64]), words(&chain)].concat());
            }
            Walk::Dwarf(bytes) => {
                // A record's size is 16 bits, and the other fields need room too.
                let mut stack = vec![0; bytes.min(65_000) as usize];
                let copied = read(&mut stack, registers.sp) as u64;
                let sizes = (words(&[0, sys::PERF_SAMPLE_REGS_ABI_64.into()]), words(&[stack.len() as u64]));
                rest.extend([sizes.0, words(&registers.all), sizes.1, stack, words(&[copied])].concat());
            }
        }
        ([words(&[EVENT_ID, registers.pc]), pair([held.pid, held.tid])].concat(), rest)
    }
}
