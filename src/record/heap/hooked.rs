//! The collector's part in [injecting](super::inject) hooks: which processes get them and when, and
//! how those then join the recording.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::HeapCollector;
use super::executable::{ExecutableInfo, has_capabilities};
use super::inject::{self, Gatekeeper, HookedAllocators, InjectedProcess, Injection, Refusal};
use super::library::is_library;
use super::process::{InheritedState, PidAnchor, RecordedProcess, ResizeStates};
use super::protocol::WriterId;
use super::resident::unexplained::Footprint;
use crate::diagnostics::{Error, Gap, HeapObstacle, ProcessName, RecordNotice, Result};
use crate::record::Notify;
use crate::record::linux::procfs;
use crate::record::linux::target::{StopCondition, Target, TargetSpec};
use crate::record::observer::Observer;
use crate::record::ptrace::tracer;
use crate::record::records::{RecordStamp, TaskId};
use crate::record::snapshot;

/// How the recording's first processes get the library.
#[derive(Clone, PartialEq, Eq)]
pub enum LibraryRoute {
    Preload,
    /// The command is a static program, and is hooked before its first instruction.
    InjectAtStart,
    /// These processes are running already.
    Attach(Vec<u32>),
}

/// A process that has been hooked, and that joins the recording once that has reached its time.
pub struct Arrival {
    pid: u32,
    process: InjectedProcess,
    /// The anonymous memory that it had by then.
    resident: u64,
}

/// How the command at `path` is to get the library. One whose heap cannot be recorded is refused
/// before it starts.
pub fn route_for_command(path: &Path) -> Result<LibraryRoute> {
    let Ok(file) = File::open(path) else {
        return Ok(LibraryRoute::Preload);
    };
    let refusal = match ExecutableInfo::inspect(&file).obstacle {
        None => return Ok(LibraryRoute::Preload),
        Some(HeapObstacle::Static) if has_capabilities(&file) => {
            Refusal::Program(HeapObstacle::Setuid)
        }
        Some(HeapObstacle::Static) => {
            match inject::check_executable(&file, &path.to_string_lossy()) {
                Ok(()) => return Ok(LibraryRoute::InjectAtStart),
                Err(refusal) => refusal,
            }
        }
        Some(obstacle) => Refusal::Program(obstacle),
    };
    let advice = match refusal {
        Refusal::Program(HeapObstacle::Go) => "",
        Refusal::Program(HeapObstacle::Musl) => {
            "; start it yourself and use `trace record --heap --pid PID`, or link it statically"
        }
        _ => {
            "; `trace record -e touched` shows the code that first writes to each page, which need \
             not be the code that allocated it"
        }
    };
    let path = path.display();
    let kind = match refusal {
        Refusal::Program(_) => "",
        _ => "it is linked statically, and ",
    };
    Err(Error::input(format!(
        "--heap cannot record {path}: {kind}{refusal}{advice}"
    )))
}

/// The error for a process of `--pid` that cannot be hooked.
pub fn refuse_process(pid: u32, refusal: &Refusal) -> Error {
    let ProcessName { name, .. } = procfs::name_of(pid);
    let error = Error::input(format!("--heap cannot hook {name} ({pid}): {refusal}"));
    match refusal.allows_snapshot() {
        true => error.with_hint(format!(
            "`trace snapshot --pid {pid} -o FILE` only reads it, and needs no hooks"
        )),
        false => error,
    }
}

/// `roots` and their descendants, without the recorder, which may be one.
fn family_of(roots: Vec<u32>) -> BTreeSet<u32> {
    let ours = procfs::with_descendants(vec![std::process::id()]);
    let mut family = &procfs::with_descendants(roots) - &ours;
    // A child of `vfork` has its parent's code, which must not be patched while that runs.
    family.retain(|&pid| !procfs::has_parents_memory(pid));
    family
}

impl HeapCollector {
    /// Starts the command, or opens handles on the running processes.
    pub fn start(&mut self, subject: &TargetSpec, until: StopCondition) -> Result<Target> {
        let adopts_orphans = self.polls_procfs;
        let target = match self.route {
            LibraryRoute::Preload | LibraryRoute::Attach(_) => {
                subject.start(until, adopts_orphans, None)?
            }
            LibraryRoute::InjectAtStart => {
                let (keeper, gate) = Gatekeeper::new()
                    .map_err(|error| Error::system("make a pipe for the command", error))?;
                // The command is a child of this thread, since it may ask to die with its parent.
                let (target, hooked) = std::thread::scope(|scope| {
                    let hooking = scope.spawn(|| self.inject_at_start(keeper));
                    (
                        subject.start(until, adopts_orphans, Some(gate)),
                        hooking.join(),
                    )
                });
                let target = target?;
                if let Err(refusal) =
                    hooked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                {
                    target.finish();
                    return Err(Error::input(format!(
                        "--heap cannot record a static program without hooking it, and {refusal}"
                    )));
                }
                target
            }
        };
        self.out.root = target.roots[0];
        Ok(target)
    }

    /// Hooks the command, or kills it before it has run.
    fn inject_at_start(&mut self, mut keeper: Gatekeeper) -> Result<(), Refusal> {
        let pid = keeper.arrival().ok_or(Refusal::Ended)?;
        tracer::trace(Some(pid), |tracer| {
            let outcome = match keeper.let_through(tracer, pid) {
                true => self.injector.inject_before_start(tracer, pid, &self.ring),
                false => Err(Refusal::Forbidden),
            };
            if outcome.is_err() {
                kill(Pid::from_raw(pid as i32), Signal::SIGKILL).ok();
            }
            outcome.map(|process| self.expect(pid, process))
        })
    }

    fn expect(&mut self, pid: u32, process: InjectedProcess) {
        let resident = procfs::resident(pid).map_or(0, |size| size.anonymous);
        self.arrivals.push_back(Arrival {
            pid,
            process,
            resident,
        });
    }

    /// Hooks the running processes and their descendants, if the recording is of such. The ring is
    /// to be read from now on.
    pub fn attach(&mut self, observer: &mut Observer<'_>, notify: Notify<'_>) -> Result<()> {
        let LibraryRoute::Attach(roots) = self.route.clone() else {
            return Ok(());
        };
        /// A server that never stops forking would keep us here. By then, its forks have hooks.
        const MAX_PASSES: usize = 4;
        let mut refused = BTreeMap::<String, Vec<ProcessName>>::new();
        let (mut processes, mut allocators) = (Vec::new(), BTreeSet::new());
        let mut longest = Duration::ZERO;
        tracer::trace(None, |tracer| {
            let mut tried = BTreeSet::new();
            for _ in 0..MAX_PASSES {
                let family = roots.iter().copied().chain(family_of(roots.clone()));
                for pid in Vec::from_iter(family.filter(|&pid| tried.insert(pid))) {
                    match self.injector.inject(tracer, pid, &self.ring) {
                        Ok((Injection::Inherited, _)) => {}
                        Ok((Injection::Done(process), pause)) => {
                            longest = longest.max(pause);
                            processes.push(procfs::name_of(pid));
                            allocators.extend(process.allocators.names.clone());
                            self.expect(pid, process);
                        }
                        Err(refusal) if roots.contains(&pid) => {
                            return Err(refuse_process(pid, &refusal));
                        }
                        Err(Refusal::Ended) => {}
                        Err(refusal) => {
                            let same = refused.entry(refusal.to_string()).or_default();
                            same.push(procfs::name_of(pid));
                        }
                    }
                }
            }
            Ok(())
        })?;
        for (cause, processes) in refused {
            observer.add_gap(Gap::ProcessesNotRecorded { processes, cause });
        }
        // A script may take the notice as its cue.
        self.ring.is_recording.store(1, Relaxed);
        notify(RecordNotice::Hooked {
            processes,
            allocators: Vec::from_iter(allocators),
            pause: longest,
        });
        Ok(())
    }

    /// Whether process `pid` is a descendant of one that was attached to. A scan as it exits would
    /// keep the ring from being read, and so hold up a server for as long as its fork's heap takes.
    pub(super) fn is_attached_descendant(&self, pid: u32) -> bool {
        matches!(&self.route, LibraryRoute::Attach(roots) if !roots.contains(&pid))
    }

    /// Takes the hooks out of the processes that were attached to, and out of their forks.
    pub fn leave(&mut self, notify: Notify<'_>) {
        let LibraryRoute::Attach(roots) = &self.route else {
            return;
        };
        self.ring.is_recording.store(0, Relaxed);
        let arrivals = self.arrivals.iter().map(|arrival| arrival.pid);
        let known = Vec::from_iter(
            roots
                .iter()
                .chain(&self.hooked_pids)
                .copied()
                .chain(arrivals),
        );
        let has_library = |&pid: &u32| {
            let maps = snapshot::live_thread(pid).and_then(|task| procfs::read(task, "maps"));
            maps.is_some_and(|maps| maps.lines().any(is_library))
        };
        let mut longest = None;
        tracer::trace(None, |tracer| {
            let mut tried = BTreeSet::new();
            // A process may fork until it is its turn. A parent comes before its forks.
            for _ in 0..2 {
                let family = known.iter().copied().chain(family_of(known.clone()));
                for pid in
                    Vec::from_iter(family.filter(|&pid| tried.insert(pid)).filter(has_library))
                {
                    match self.injector.leave(tracer, pid, &self.ring) {
                        Ok(pause) => longest = longest.max(Some(pause)),
                        Err(Refusal::Ended | Refusal::BeingRecorded) => {}
                        Err(refusal) => notify(RecordNotice::HooksLeft {
                            process: procfs::name_of(pid),
                            why: refusal.to_string(),
                        }),
                    }
                }
            }
        });
        if let Some(pause) = longest {
            notify(RecordNotice::Unhooked {
                pause,
                scan: self.longest_scan,
            });
        }
    }

    /// Starts to track the processes that were hooked by `time`, and any up to the one that is, or
    /// has forked, this `writer`. The times of calls are only estimates.
    pub(super) fn admit_arrivals(
        &mut self,
        observer: &mut Observer<'_>,
        time: u64,
        writer: Option<WriterId>,
    ) -> Result<()> {
        let is_due = |arrival: &Arrival| {
            let number = arrival.process.writer.number();
            arrival.process.time <= time
                || writer.is_some_and(|one| [one.number(), one.parent()].contains(&number))
        };
        let count = self
            .arrivals
            .iter()
            .rposition(is_due)
            .map_or(0, |last| last + 1);
        for arrival in Vec::from_iter(self.arrivals.drain(..count)) {
            self.admit(observer, arrival, time)?;
        }
        Ok(())
    }

    fn admit(&mut self, observer: &mut Observer<'_>, arrival: Arrival, time: u64) -> Result<()> {
        let Arrival {
            pid,
            process,
            resident,
        } = arrival;
        let was_attached = matches!(self.route, LibraryRoute::Attach(_));
        if self.polls_procfs {
            let task = process.threads.first().copied().unwrap_or_default();
            let hooked_at = self.out.cut(observer, process.time.min(time))?;
            self.note_polled_start(observer, RecordStamp::new(task, hooked_at), None)?;
            // It may never allocate, and its blocks and its forks need the name all the same.
            observer.note_thread(RecordStamp::new(TaskId::main(pid), hooked_at))?;
        } else if was_attached {
            self.programs.adopt(pid, &process.threads, time);
        }
        self.programs.mark_injected(pid, process.writer_address);
        let number = process.writer.number();
        let inherited = InheritedState {
            writer_address: Some(process.writer_address),
            ring: Some(process.ring),
            anchor: PidAnchor {
                pid,
                namespace_pid: procfs::namespace_pid(pid)
                    .filter(|&id| id != 0)
                    .unwrap_or(pid),
                ordinal: self.programs.ordinal(pid),
            },
            family: number,
            footprint: Footprint::new(process.statics, resident),
            resize_states: ResizeStates::InTable(process.thread_table),
            thread_local_bytes: process.thread_local_bytes,
            was_attached,
            ..InheritedState::default()
        };
        let recorded = RecordedProcess::new(pid, process.writer, inherited, self.interval);
        self.processes.insert(number, recorded.into());
        self.writer_numbers.insert(pid, number);
        self.hooked_pids.insert(pid);
        self.note_hooks(number, Ok(process.allocators));
        Ok(())
    }

    /// Hooks any allocator in the executable of a process that has preloaded the library, and that
    /// waits for this.
    pub(super) fn hook_executable(&mut self, writer: WriterId) {
        self.ring.set_long_pause(true);
        let process = self.processes.get(&writer.number());
        let addresses = process.and_then(|process| {
            let inherited = &process.inherited;
            Some((process.pid, inherited.writer_address?, inherited.ring?))
        });
        if let Some((pid, writer_address, ring)) = addresses {
            let hooked = match self.injector.has_linked_allocator(pid) {
                Ok(false) => Ok(HookedAllocators::default()),
                Ok(true) => tracer::trace(Some(self.out.root), |tracer| {
                    self.injector.hook_executable(
                        tracer,
                        pid,
                        (writer, writer_address),
                        (&self.ring, ring),
                    )
                }),
                Err(refusal) => Err(refusal),
            };
            self.note_hooks(writer.number(), hooked);
        }
        self.ring.answer(writer).fetch_add(1, Relaxed);
        self.ring.set_long_pause(false);
    }

    fn note_hooks(&mut self, number: u32, hooked: Result<HookedAllocators, Refusal>) {
        let Some(process) = self.processes.get_mut(&number) else {
            return;
        };
        let hooked = hooked.unwrap_or_else(|refusal| HookedAllocators {
            missed: Some(refusal).filter(|refusal| *refusal != Refusal::Ended),
            ..HookedAllocators::default()
        });
        process.inherited.owners.extend(hooked.owners);
        if let Some(model) = hooked.model {
            process.use_allocator(model);
        }
        if hooked.is_in_executable {
            self.programs.mark_executable_hooked(process.pid);
        }
        if let Some(refusal) = hooked.missed {
            self.programs
                .note_not_hooked(process.pid, refusal.to_string());
        }
    }
}
