//! The independent account of a heap recording: every program that ran, and whether its heap was recorded.
//!
//! The kernel tells of each fork and exec, and the library only of the programs that it got into. This matches the two. It
//! gives each writer of the ring its pid, and each program that never wrote its cause.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use super::executable::{Executable, is_allocator};
use super::library::is_library;
use super::newcomer::Newcomer;
use super::protocol::{Ring, obstacle};
use crate::diagnostics::{Gap, HeapObstacle};
use crate::model::{Map, SECOND};
use crate::record::linux::procfs;
use crate::record::observer::files_behind;
use crate::record::records::{Mapping, Task};

#[derive(Default)]
pub struct Programs {
    /// By pid.
    running: Map<u32, Program>,
    /// The process of each thread that runs.
    processes: Map<u32, u32>,
    /// By path and build id or inode, since a build runs the same few thousands of times.
    executables: Map<(String, Vec<u8>, u64), Executable>,
    /// By name, why the library says that a program was started without it.
    left_out: Map<String, HeapObstacle>,
    /// By name, how many were to start with it and have not. Only without the kernel's records.
    expected: BTreeMap<String, u64>,
    started: u32,
    unseen: BTreeMap<HeapObstacle, BTreeSet<String>>,
    /// Programs, each with the function that it defines.
    own_allocators: BTreeSet<(String, &'static str)>,
}

/// What one process runs.
#[derive(Clone, Default)]
pub struct Program {
    pub name: String,
    /// When it was started, or first seen.
    since: u64,
    threads: u32,
    pub most_threads: u32,
    /// It is a copy of its parent, and so writes nothing unless it allocates.
    is_fork: bool,
    /// `None` until its first mapping, which is that of the executable.
    executable: Option<Executable>,
    /// Where the library's code is, if it has been loaded.
    library: Option<std::ops::Range<u64>>,
    has_writer: bool,
    /// The process that it was forked from.
    parent: u32,
    /// It has begun to load a plug-in that would call an allocator which it brings along.
    has_isolated_plugin: bool,
    /// How many threads and processes of the recording had started before this process.
    ordinal: u32,
}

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

impl Programs {
    pub fn get(&self, pid: u32) -> Option<&Program> {
        self.running.get(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.running.keys().copied()
    }

    pub fn start_thread(&mut self, task: Task, parent: Task) {
        self.started = self.started.wrapping_add(1);
        if task.pid != parent.pid {
            let inherited = self.running.get(&parent.pid).cloned().unwrap_or_default();
            self.running.insert(
                task.pid,
                Program {
                    threads: 0,
                    most_threads: 0,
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
        program.most_threads = program.most_threads.max(program.threads);
        self.processes.insert(task.tid, task.pid);
    }

    /// Says whether that was the last of its process, which must then be [ended](Self::end).
    pub fn end_thread(&mut self, task: Task) -> bool {
        self.processes.remove(&task.tid);
        self.running.get_mut(&task.pid).is_none_or(|program| {
            program.threads = program.threads.saturating_sub(1);
            program.threads == 0
        })
    }

    pub fn ordinal(&self, pid: u32) -> u32 {
        self.running.get(&pid).map_or(0, |program| program.ordinal)
    }

    /// The process's old program must have been [ended](Self::end). It keeps its `ordinal`.
    pub fn exec(&mut self, pid: u32, name: &str, since: u64, ordinal: u32) {
        self.running.insert(
            pid,
            Program {
                name: name.to_owned(),
                since,
                ordinal,
                threads: 1,
                most_threads: 1,
                ..Program::default()
            },
        );
        self.processes.insert(pid, pid);
    }

    pub fn map(&mut self, task: Task, mapping: &Mapping<'_>) {
        let Some(program) = self.running.get_mut(&task.pid).filter(|_| mapping.is_code) else {
            return;
        };
        if program.has_isolated_plugin
            && files_behind(task, mapping)
                .next()
                .as_ref()
                .is_some_and(is_allocator)
        {
            let name = program.name.clone();
            self.note_unseen(name, HeapObstacle::PluginAllocator);
        } else if is_library(mapping.path) {
            program.library = Some(mapping.start..mapping.start.saturating_add(mapping.length));
        } else if program.executable.is_none()
            && mapping.path.starts_with('/')
            && !mapping.path.starts_with("//")
        {
            let inspect = || {
                files_behind(task, mapping)
                    .next()
                    .as_ref()
                    .map(Executable::inspect)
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

    /// As [`exec`](Self::exec) and [`map`](Self::map), for a process that the kernel has not told of.
    pub fn look_up(&mut self, pid: u32, time: u64) {
        let task = Task::main(pid);
        let name = procfs::name_of(pid).name;
        let lacks_library = || {
            procfs::read(task, "maps")
                .is_some_and(|maps| !maps.is_empty() && !maps.lines().any(is_library))
        };
        // The list stops short, with no error, if the process ends while it is read. A second reading is then empty.
        let may_have_library = !(lacks_library() && lacks_library());
        let earlier = self
            .running
            .remove(&pid)
            .filter(|earlier| earlier.name == name);
        let inspect = || {
            File::open(procfs::path(task, "exe"))
                .ok()
                .as_ref()
                .map(Executable::inspect)
        };
        let program = Program {
            since: earlier.as_ref().map_or(time, |earlier| earlier.since),
            threads: 1,
            most_threads: 1,
            // It may be a fork or be about to write if it has the library, or has not yet had time to load that.
            is_fork: may_have_library || earlier.is_none(),
            executable: earlier
                .and_then(|earlier| earlier.executable)
                .or_else(inspect),
            name,
            ..Program::default()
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

    pub fn note_unseen(&mut self, name: String, obstacle: HeapObstacle) {
        self.unseen.entry(obstacle).or_default().insert(name);
    }

    /// The process that a new writer is, going by the kernel's records, if it can be told.
    ///
    /// It is among the few that have the library at the writer's address and no writer yet. Their memory decides while it
    /// can be read. After that the thread's id does, and last how near a process is to `likely_ordinal`.
    pub fn identify(&self, newcomer: &Newcomer, ring: &Ring, likely_ordinal: u32) -> Option<u32> {
        let may_be = |pid: &u32| {
            self.running.get(pid).is_some_and(|program| {
                let has_library = |address| {
                    program
                        .library
                        .as_ref()
                        .is_some_and(|code| code.contains(&address))
                };
                !program.has_writer && newcomer.library.is_none_or(has_library)
            })
        };
        let by_id = self.processes.get(&newcomer.tid).copied().filter(may_be);
        if let Some(pid) = by_id.filter(|_| newcomer.may_share_our_ids()) {
            // A child that came of a raw `clone` writes under its parent's id.
            let children = self
                .running
                .iter()
                .filter(|(_, program)| program.parent == pid)
                .map(|(&child, _)| child);
            let candidates = std::iter::once(pid).chain(children.filter(may_be));
            return newcomer.likeliest(candidates, ring, |_| ());
        }
        let mut candidates: Vec<_> = self
            .pids()
            .filter(may_be)
            .filter(|_| newcomer.library.is_some())
            .collect();
        candidates.sort_by_cached_key(|&pid| self.ordinal(pid).abs_diff(likely_ordinal));
        newcomer.likeliest(candidates, ring, |pid| {
            let has_thread = newcomer.has_thread_in(pid);
            // Only a process that is still there afterwards is known to have other ids. One that is being reaped shows 0.
            let has_other_ids = !has_thread
                && !newcomer.has_id_of_parent()
                && procfs::own_pid(pid).is_some_and(|own_pid| own_pid != 0);
            (!has_thread, has_other_ids)
        })
    }

    pub fn give_writer(&mut self, pid: u32) {
        self.running.entry(pid).or_default().has_writer = true;
    }

    /// Our id for the thread that process `pid` knows as `tid`. One that cannot be found counts as its first.
    pub fn thread(&self, pid: u32, tid: u32) -> u32 {
        if self.processes.get(&tid) == Some(&pid) {
            tid
        } else {
            procfs::thread_known_as(pid, tid).unwrap_or(pid)
        }
    }

    /// Closes the account of the program that a process has been running. `calls_malloc` says whether any call to that
    /// was recorded in it.
    pub fn end(&mut self, pid: u32, calls_malloc: bool) -> Option<Program> {
        let program = self.running.remove(&pid)?;
        // Without one it never ran, or it is setuid, which the kernel stops telling of. That has a gap of its own.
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
            let cause = executable
                .obstacle
                .or(loaded)
                .or(self.left_out.get(&program.name).copied());
            self.note_unseen(program.name.clone(), cause.unwrap_or(HeapObstacle::Unknown));
        // A program's own `malloc` may be a wrapper that passes the calls on.
        } else if let Some(function) = executable
            .own_allocator
            .filter(|&function| function != "malloc" || !calls_malloc)
            && executable.obstacle.is_none()
        {
            self.own_allocators.insert((program.name.clone(), function));
        }
        Some(program)
    }

    /// At the end of the recording, closes the account of each program that has had the time to write by then.
    pub fn end_all(&mut self, time: u64) {
        const LONGEST_START: u64 = SECOND / 10;
        self.running
            .retain(|_, program| time.saturating_sub(program.since) > LONGEST_START);
        for pid in Vec::from_iter(self.pids()) {
            self.end(pid, false);
        }
    }

    /// Whether a gap already says why blocks of `program` were not seen.
    pub fn has_gap(&self, program: &str) -> bool {
        self.own_allocators.iter().any(|(name, _)| name == program)
            || self.unseen.values().any(|names| names.contains(program))
    }

    /// Goes by what the library said at each `exec`, for want of the kernel's records.
    pub fn trust_notes(&mut self) {
        let missing = std::mem::take(&mut self.expected)
            .into_iter()
            .filter(|&(_, count)| count > 0);
        for (name, obstacle) in std::mem::take(&mut self.left_out)
            .into_iter()
            .chain(missing.map(|(name, _)| (name, HeapObstacle::Unknown)))
        {
            if !self.has_gap(&name) {
                self.note_unseen(name, obstacle);
            }
        }
    }

    pub fn into_gaps(self) -> impl Iterator<Item = Gap> {
        let unseen = self
            .unseen
            .into_iter()
            .map(|(cause, names)| Gap::HeapNotRecorded {
                programs: Vec::from_iter(names),
                cause,
            });
        let own = self.own_allocators.into_iter();
        unseen.chain(own.map(|(program, function)| Gap::OwnAllocator {
            program,
            function: function.to_owned(),
        }))
    }
}
