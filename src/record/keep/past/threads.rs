//! Merges the smallest threads by name, so that a program may start any number of them.
//!
//! A merged thread has an id that Linux gives to none. It stays in its process if that still runs
//! or has live blocks. Otherwise it is a process of its own, which stands for all of that name.

use std::collections::BTreeMap;

use super::Past;
use super::choices::{Reduction, first_part};
use super::merge::Merger;
use super::readings::combine_threads;
use super::scores::{Score, Scores};
use crate::model::{Attachment, AttachmentKind, Map, Set, StrId, Thread, ThreadCounters, ThreadId};
use crate::record::records::TaskId;

/// One more than the highest id that Linux gives to a thread.
const FIRST_MERGED_ID: u32 = 1 << 22;
/// So many of the largest threads are never merged.
const SPARED_THREADS: usize = 8;
/// With more merged threads than this, their names are merged too.
const MAX_MERGED_NAMES: usize = 64;
const OTHERS: &str = "[other threads]";

/// How many entries an attachment is worth, if it is a command line.
pub fn entries_of_command(attachment: &Attachment) -> u64 {
    match attachment.kind {
        AttachmentKind::CommandLine => 1 + attachment.bytes.len() as u64 / 32,
        _ => 0,
    }
}

/// A thread under all the names that it has had.
#[derive(Default)]
struct KnownTask {
    ids: Vec<ThreadId>,
    score: Score,
}

fn is_merged(task: TaskId) -> bool {
    task.tid >= FIRST_MERGED_ID
}

impl Past<'_> {
    fn tasks(&self, scores: &Scores) -> BTreeMap<TaskId, KnownTask> {
        let mut tasks = BTreeMap::<_, KnownTask>::new();
        for (id, thread) in (0..).map(ThreadId).zip(self.catalog.threads.iter()) {
            if let Some(pid) = thread.pid.filter(|_| !self.merged_threads.contains(&id)) {
                let task = tasks
                    .entry(TaskId {
                        pid,
                        tid: thread.id as u32,
                    })
                    .or_default();
                task.ids.push(id);
                task.score
                    .add(scores.threads.get(&id).copied().unwrap_or_default());
                task.score.entries += 1;
            }
        }
        for &ThreadCounters { pid, tid, .. } in self.counters.iter().flat_map(|one| &one.threads) {
            tasks.entry(TaskId { pid, tid }).or_default().score.entries += 1;
        }
        for one in self
            .attachments
            .iter()
            .filter(|one| one.kind == AttachmentKind::CommandLine)
        {
            tasks
                .entry(TaskId::main(one.pid))
                .or_default()
                .score
                .entries += entries_of_command(one);
        }
        // A process is known by its main thread, which must therefore be the last of it to go.
        let shares = Vec::from_iter(
            tasks
                .iter()
                .map(|(task, known)| (task.pid, known.score.share)),
        );
        for (pid, share) in shares {
            tasks
                .entry(TaskId::main(pid))
                .and_modify(|main| main.score.share += share + f64::EPSILON);
        }
        tasks
    }

    /// Adds to `merger` the smallest of the threads that can be merged, if those have enough
    /// entries. Their counters and command lines are dealt with here.
    pub(super) fn choose_threads(
        &mut self,
        scores: &Scores,
        reduction: Reduction,
        merger: &mut Merger,
    ) -> bool {
        let tasks = self.tasks(scores);
        let has_live_blocks =
            (self.catalog.sites.iter().zip(&scores.live)).filter(|&(_, &live)| live > 0);
        let holding: Set<_> = has_live_blocks
            .filter_map(|(site, _)| self.catalog[site.thread].pid)
            .collect();
        let is_kept = |pid: u32| self.processes.has_process(pid) || holding.contains(&pid);
        let has_many_names =
            tasks.keys().filter(|&&task| is_merged(task)).count() > MAX_MERGED_NAMES;
        let name_of = |task: TaskId| Some(self.catalog[*tasks.get(&task)?.ids.last()?].name);
        let can_merge = |task: TaskId| match (is_merged(task), is_kept(task.pid)) {
            (false, is_kept) => !is_kept || task.tid != task.pid,
            (true, false) if task.tid != task.pid => true,
            (true, _) => {
                has_many_names
                    && name_of(task).is_some_and(|name| &self.catalog.strings[name] != OTHERS)
            }
        };
        let candidates = tasks.iter().filter(|&(&task, _)| can_merge(task));
        let mut candidates = Vec::from_iter(candidates.map(|(&task, known)| (task, known.score)));
        candidates.sort_by(|a, b| a.1.share.total_cmp(&b.1.share));
        candidates.truncate(candidates.len().saturating_sub(if reduction.least > 0 {
            SPARED_THREADS
        } else {
            0
        }));
        candidates.sort_by_key(|&(task, _)| self.processes.has_thread(task));
        let chosen = first_part(candidates, reduction);

        let destinations = Vec::from_iter(chosen.iter().map(|&task| {
            let pid = Some(task.pid).filter(|&pid| is_kept(pid));
            let name = match pid {
                _ if is_merged(task) && (pid.is_some() || task.tid == task.pid) => None,
                Some(_) => name_of(task),
                None => name_of(TaskId::main(task.pid)),
            };
            // The threads of a pool differ only in their numbers.
            let is_numbering = |c: char| pid.is_some() && c.is_ascii_digit();
            let name = name.map(|name| self.catalog.strings[name].trim_end_matches(is_numbering));
            let name = name.filter(|name| !name.is_empty() && !name.starts_with(':'));
            (pid, name.unwrap_or(OTHERS).to_owned())
        }));
        let leaving = Set::from_iter(chosen.iter().copied());
        let staying = tasks
            .iter()
            .filter(|&(task, _)| is_merged(*task) && !leaving.contains(task));
        let mut merged: Map<(Option<u32>, StrId), ThreadId> = staying
            .filter_map(|(task, known)| {
                let id = *known.ids.first()?;
                Some((
                    (
                        Some(task.pid).filter(|&pid| pid != task.tid),
                        self.catalog[id].name,
                    ),
                    id,
                ))
            })
            .collect();
        let ids = self.catalog.threads.iter().map(|thread| thread.id + 1);
        let mut next_id = ids
            .filter(|&id| id < u32::MAX.into())
            .fold(FIRST_MERGED_ID.into(), u64::max);
        let mut moved = Map::default();
        for (&task, (pid, name)) in chosen.iter().zip(destinations) {
            let name = self.catalog.strings.intern(&name);
            let into = *merged.entry((pid, name)).or_insert_with(|| {
                next_id += 1;
                let id = next_id - 1;
                self.catalog.thread(Thread {
                    id,
                    pid: pid.or(Some(id as u32)),
                    name,
                })
            });
            merger
                .threads
                .extend(tasks[&task].ids.iter().map(|&id| (id, into)));
            moved.insert(task, self.catalog[into]);
        }
        self.merged_threads.extend(merger.threads.keys());
        self.move_readings(&moved);
        !chosen.is_empty()
    }

    fn move_readings(&mut self, moved: &Map<TaskId, Thread>) {
        if moved.is_empty() {
            return;
        }
        for reading in &mut self.counters {
            reading.threads =
                combine_threads(reading.threads.iter().map(|&one| {
                    match moved.get(&TaskId {
                        pid: one.pid,
                        tid: one.tid,
                    }) {
                        Some(into) => ThreadCounters {
                            pid: into.pid.unwrap_or(0),
                            tid: into.id as u32,
                            ..one
                        },
                        None => one,
                    }
                }));
        }
        self.attachments.retain(|one| {
            one.kind != AttachmentKind::CommandLine || !moved.contains_key(&TaskId::main(one.pid))
        });
    }
}
