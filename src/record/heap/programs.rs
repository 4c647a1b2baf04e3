//! Tracks every program that runs during a heap recording, and whether its heap was recorded.
//!
//! The kernel reports each fork and exec, while the library reports only from the programs that
//! loaded it. Matching the two gives each writer of the ring its pid, and finds each program that
//! never wrote, with the reason.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use super::executable::{ExecutableInfo, is_allocator};
use super::library::is_library;
use super::new_writer::NewWriter;
use super::protocol::obstacle;
use crate::diagnostics::{Gap, HeapObstacle};
use crate::model::{Map, SECOND};
use crate::record::linux::procfs;
use crate::record::observer::open_mapped_files;
use crate::record::records::{MmapRecord, TaskId};

/// The library's variables end within this distance of its code.
const MAX_LIBRARY_BYTES: u64 = 2 << 20;

/// The programs that are running, and what went unrecorded in those that have ended.
#[derive(Clone, Default)]
pub struct ProgramTracker {
    /// The program that each live process runs, by pid.
    running: Map<u32, RunningProgram>,
    /// The pid of each live thread, by thread id.
    processes: Map<u32, u32>,
    /// Inspected executables, by path, build id and inode. A build runs the same few programs
    /// thousands of times.
    executables: Map<(String, Vec<u8>, u64), ExecutableInfo>,
    /// By program name, the library's reason for starting that program without itself.
    left_out: Map<String, HeapObstacle>,
    /// By program name, how many were announced with the library and have not reported in. It is
    /// used only without perf events.
    expected: BTreeMap<String, u64>,
    /// How many threads and processes have started so far.
    started: u32,
    /// The names of the programs whose heaps were not recorded, by cause.
    unrecorded: BTreeMap<HeapObstacle, BTreeSet<String>>,
    /// The programs that link an allocator in, each with the entry point that shows it.
    own_allocators: BTreeSet<(String, &'static str)>,
    /// By program name, why an allocator that it links in was not hooked.
    not_hooked: BTreeMap<String, String>,
    /// Whether the recording is of processes that were running, and so preload nothing.
    pub is_attached: bool,
}

/// One program in one process, from its fork or `exec` until it exits or calls `exec` again.
#[derive(Clone, Default)]
pub struct RunningProgram {
    pub name: String,
    /// When it was started, or first seen.
    since: u64,
    threads: u32,
    pub max_threads: u32,
    /// Whether it is a fork that has not called `exec`. Such a process writes nothing unless it
    /// allocates, so its silence is no gap.
    is_fork: bool,
    /// `None` until its first mapping, which is that of the executable.
    executable: Option<ExecutableInfo>,
    /// Where the library's code and variables are, at most, if it has been loaded.
    library: Option<std::ops::Range<u64>>,
    has_writer: bool,
    /// Whether an allocator in its executable has been hooked.
    is_executable_hooked: bool,
    /// The process that it was forked from.
    parent: u32,
    /// Whether it has begun to load a plug-in that would call its own allocator, if it brings one.
    has_isolated_plugin: bool,
    /// How many threads and processes of the recording had started before this process.
    ordinal: u32,
}

/// Decodes one of the protocol's [`obstacle`] codes.
pub fn obstacle_of(code: u64) -> HeapObstacle {
    match code {
        obstacle::SANITIZER => HeapObstacle::Sanitizer,
        obstacle::NOT_REDIRECTED => HeapObstacle::NotRedirected,
        obstacle::ENVIRONMENT_CLEARED => HeapObstacle::EnvironmentCleared,
        obstacle::LIBRARY_UNREACHABLE => HeapObstacle::LibraryUnreachable,
        obstacle::OTHER_PROCESSOR => HeapObstacle::OtherProcessor,
        obstacle::SECCOMP => HeapObstacle::Seccomp,
        _ => HeapObstacle::Unknown,
    }
}

impl ProgramTracker {
    pub fn get(&self, pid: u32) -> Option<&RunningProgram> {
        self.running.get(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.running.keys().copied()
    }

    /// Whether any process is a fork that has not called `exec`.
    pub fn has_forks(&self) -> bool {
        self.running.values().any(|program| program.is_fork)
    }

    /// Notes a new thread. If it is in a new process, that starts as a copy of its parent.
    pub fn start_thread(&mut self, task: TaskId, parent: TaskId) {
        self.started = self.started.wrapping_add(1);
        if task.pid != parent.pid {
            let inherited = self.running.get(&parent.pid).cloned().unwrap_or_default();
            self.running.insert(
                task.pid,
                RunningProgram {
                    threads: 0,
                    max_threads: 0,
                    is_fork: true,
                    has_writer: false,
                    parent: parent.pid,
                    ordinal: self.started,
                    ..inherited
                },
            );
        }
        let program = self.running.entry(task.pid).or_default();
        program.threads += 1;
        program.max_threads = program.max_threads.max(program.threads);
        self.processes.insert(task.tid, task.pid);
    }

    /// Notes a thread's exit. Returns whether it was the last of its process, which must then be
    /// [ended](Self::end).
    pub fn end_thread(&mut self, task: TaskId) -> bool {
        self.processes.remove(&task.tid);
        self.running.get_mut(&task.pid).is_none_or(|program| {
            program.threads = program.threads.saturating_sub(1);
            program.threads == 0
        })
    }

    pub fn ordinal(&self, pid: u32) -> u32 {
        self.running.get(&pid).map_or(0, |program| program.ordinal)
    }

    /// Notes an `exec`. The old program must have been [ended](Self::end), and the process keeps
    /// its `ordinal`.
    pub fn exec(&mut self, pid: u32, name: &str, since: u64, ordinal: u32) {
        self.running.insert(
            pid,
            RunningProgram {
                name: name.to_owned(),
                since,
                ordinal,
                threads: 1,
                max_threads: 1,
                ..RunningProgram::default()
            },
        );
        self.processes.insert(pid, pid);
    }

    /// Notes a process that was running before the recording, and has these `threads` by now.
    pub fn adopt(&mut self, pid: u32, threads: &[TaskId], since: u64) {
        self.look_up(pid, since);
        self.processes
            .extend(threads.iter().map(|task| (task.tid, pid)));
        let program = self.running.entry(pid).or_default();
        (program.threads, program.max_threads) = (threads.len() as u32, threads.len() as u32);
    }

    /// Notes that the library has been injected, and keeps its writer's id at `address`.
    pub fn mark_injected(&mut self, pid: u32, address: u64) {
        let program = self.running.entry(pid).or_default();
        program.library = Some(address..address + 1);
        (program.has_writer, program.is_fork) = (true, false);
    }

    pub fn mark_executable_hooked(&mut self, pid: u32) {
        self.running.entry(pid).or_default().is_executable_hooked = true;
    }

    pub fn note_not_hooked(&mut self, pid: u32, cause: String) {
        let name = self.running.entry(pid).or_default().name.clone();
        self.not_hooked.insert(name, cause);
    }

    /// Notes a mapping of code, which may be the executable, our library, or a plug-in's allocator.
    pub fn map(&mut self, task: TaskId, mapping: &MmapRecord<'_>) {
        let Some(program) = self.running.get_mut(&task.pid).filter(|_| mapping.is_code) else {
            return;
        };
        if program.has_isolated_plugin
            && open_mapped_files(task, mapping)
                .next()
                .as_ref()
                .is_some_and(is_allocator)
        {
            let name = program.name.clone();
            self.note_unrecorded(name, HeapObstacle::PluginAllocator);
        } else if is_library(mapping.path) {
            program.library = Some(mapping.start..mapping.start.saturating_add(MAX_LIBRARY_BYTES));
        } else if program.executable.is_none()
            && mapping.path.starts_with('/')
            && !mapping.path.starts_with("//")
        {
            let inspect = || {
                open_mapped_files(task, mapping)
                    .next()
                    .as_ref()
                    .map(ExecutableInfo::inspect)
                    .unwrap_or_default()
            };
            let key = (
                mapping.path.to_owned(),
                mapping.build_id.to_vec(),
                mapping.inode,
            );
            program.executable = Some(*self.executables.entry(key).or_insert_with(inspect));
        }
    }

    /// Learns from `/proc` what [`exec`](Self::exec) and [`map`](Self::map) learn from the kernel's
    /// records.
    pub fn look_up(&mut self, pid: u32, time: u64) {
        let task = TaskId::main(pid);
        let name = procfs::name_of(pid).name;
        let lacks_library = || {
            procfs::read(task, "maps")
                .is_some_and(|maps| !maps.is_empty() && !maps.lines().any(is_library))
        };
        // The list stops short, with no error, if the process ends while it is read. A second
        // reading is then empty.
        let may_have_library = !(lacks_library() && lacks_library());
        let earlier = self
            .running
            .remove(&pid)
            .filter(|earlier| earlier.name == name);
        let inspect = || {
            File::open(procfs::path(task, "exe"))
                .ok()
                .as_ref()
                .map(ExecutableInfo::inspect)
        };
        let program = RunningProgram {
            since: earlier.as_ref().map_or(time, |earlier| earlier.since),
            threads: 1,
            max_threads: 1,
            // Its silence is excused if it has the library, or has not yet had time to load that:
            // it may be a fork, or be about to write.
            is_fork: may_have_library || earlier.is_none(),
            executable: earlier
                .and_then(|earlier| earlier.executable)
                .or_else(inspect),
            name,
            ..RunningProgram::default()
        };
        self.running.insert(pid, program);
    }

    pub fn set_is_fork(&mut self, pid: u32, is_fork: bool) {
        self.running.entry(pid).or_default().is_fork = is_fork;
    }

    /// Takes the library's word that a program of this name is about to start without it.
    pub fn note_left_out(&mut self, name: String, obstacle: HeapObstacle) {
        self.left_out.insert(name, obstacle);
    }

    pub fn note_isolated_plugin(&mut self, pid: u32) {
        self.running.entry(pid).or_default().has_isolated_plugin = true;
    }

    /// Counts a program that is about to start with the library, or that has now done so.
    pub fn note_expected(&mut self, name: String, has_arrived: bool) {
        // `ldd` runs the loader only to list libraries.
        if name.starts_with("ld-linux") {
            return;
        }
        let count = self.expected.entry(name).or_default();
        *count = if has_arrived {
            count.saturating_sub(1)
        } else {
            *count + 1
        };
    }

    pub fn note_unrecorded(&mut self, name: String, obstacle: HeapObstacle) {
        self.unrecorded.entry(obstacle).or_default().insert(name);
    }

    /// Finds the pid of a new writer with the help of the kernel's records, if it can.
    ///
    /// The candidates are the few processes that have the library at the writer's address and no
    /// writer yet. Their memory decides while it can be read. Failing that the thread id decides,
    /// and last of all how near a process's ordinal is to `likely_ordinal`.
    pub fn identify(&self, new_writer: &NewWriter, likely_ordinal: u32) -> Option<u32> {
        let may_be = |pid: &u32| {
            self.running.get(pid).is_some_and(|program| {
                let has_library = |address| {
                    program
                        .library
                        .as_ref()
                        .is_some_and(|code| code.contains(&address))
                };
                !program.has_writer && new_writer.address.is_none_or(has_library)
            })
        };
        let by_id = self.processes.get(&new_writer.tid).copied().filter(may_be);
        if let Some(pid) = by_id.filter(|_| new_writer.may_share_our_ids()) {
            // A child that came of a raw `clone` writes under its parent's id.
            let children = self
                .running
                .iter()
                .filter(|(_, program)| program.parent == pid)
                .map(|(&child, _)| child);
            let candidates = std::iter::once(pid).chain(children.filter(may_be));
            return new_writer.likeliest(candidates, |_| ());
        }
        let mut candidates: Vec<_> = self
            .pids()
            .filter(may_be)
            .filter(|_| new_writer.address.is_some())
            .collect();
        candidates.sort_by_cached_key(|&pid| self.ordinal(pid).abs_diff(likely_ordinal));
        new_writer.likeliest(candidates, |pid| {
            let has_thread = new_writer.has_thread_in(pid);
            // Only a process that is still there afterwards is known to have other ids. One that is
            // being reaped shows 0.
            let has_other_ids = !has_thread
                && !new_writer.has_id_of_parent()
                && procfs::namespace_pid(pid).is_some_and(|namespace_pid| namespace_pid != 0);
            (!has_thread, has_other_ids)
        })
    }

    pub fn mark_has_writer(&mut self, pid: u32) {
        self.running.entry(pid).or_default().has_writer = true;
    }

    /// Our id for the thread that process `pid` knows as `tid`. A thread that cannot be found
    /// counts as the main thread.
    pub fn thread(&self, pid: u32, tid: u32) -> u32 {
        if self.processes.get(&tid) == Some(&pid) {
            tid
        } else {
            procfs::find_namespaced_tid(pid, tid).unwrap_or(pid)
        }
    }

    /// Stops tracking the program in process `pid`, and notes a gap if its heap was not recorded.
    /// `calls_malloc` says whether any call to `malloc` was recorded in it.
    pub fn end(&mut self, pid: u32, calls_malloc: bool) -> Option<RunningProgram> {
        let program = self.running.remove(&pid)?;
        // A program with no executable never ran, or is setuid, in which case the kernel stops
        // reporting on it. That has a gap of its own.
        let Some(executable) = program
            .executable
            .filter(|executable| !program.is_fork && !executable.is_loader)
        else {
            return Some(program);
        };
        if !program.has_writer {
            let loaded = program
                .library
                .is_some()
                .then_some(HeapObstacle::RingUnreachable);
            let cause = (self
                .is_attached
                .then_some(HeapObstacle::StartedAfterAttaching))
            .or(executable.obstacle)
            .or(loaded)
            .or(self.left_out.get(&program.name).copied());
            self.note_unrecorded(program.name.clone(), cause.unwrap_or(HeapObstacle::Unknown));
        // A program's own `malloc` may be a wrapper that passes the calls on.
        } else if let Some(function) = executable
            .own_allocator
            .filter(|&function| function != "malloc" || !calls_malloc)
            && !program.is_executable_hooked
            && !self.not_hooked.contains_key(&program.name)
            && executable.obstacle != Some(HeapObstacle::Sanitizer)
        {
            self.own_allocators.insert((program.name.clone(), function));
        }
        Some(program)
    }

    /// Ends the programs that still run at the end of the recording, except those too young to have
    /// written.
    pub fn end_all(&mut self, time: u64) {
        const MAX_STARTUP_NS: u64 = SECOND / 10;
        self.running
            .retain(|_, program| time.saturating_sub(program.since) > MAX_STARTUP_NS);
        for pid in Vec::from_iter(self.pids()) {
            self.end(pid, false);
        }
    }

    /// Whether a gap already says why blocks of `program` were not seen.
    pub fn has_gap(&self, program: &str) -> bool {
        self.own_allocators.iter().any(|(name, _)| name == program)
            || self.not_hooked.contains_key(program)
            || self
                .unrecorded
                .values()
                .any(|names| names.contains(program))
    }

    /// Adds gaps from the library's notes at each `exec`, for when there are no kernel records.
    pub fn add_gaps_from_notes(&mut self) {
        let missing = std::mem::take(&mut self.expected)
            .into_iter()
            .filter(|&(_, count)| count > 0);
        for (name, obstacle) in std::mem::take(&mut self.left_out)
            .into_iter()
            .chain(missing.map(|(name, _)| (name, HeapObstacle::Unknown)))
        {
            if !self.has_gap(&name) {
                self.note_unrecorded(name, obstacle);
            }
        }
    }

    pub fn into_gaps(self) -> impl Iterator<Item = Gap> {
        let unrecorded = self
            .unrecorded
            .into_iter()
            .map(|(cause, names)| Gap::HeapNotRecorded {
                programs: Vec::from_iter(names),
                cause,
            });
        let own = self.own_allocators.into_iter();
        let not_hooked = self.not_hooked.into_iter();
        let not_hooked =
            not_hooked.map(|(program, cause)| Gap::AllocatorNotHooked { program, cause });
        unrecorded
            .chain(not_hooked)
            .chain(own.map(|(program, function)| Gap::OwnAllocator {
                program,
                function: function.to_owned(),
            }))
    }
}
