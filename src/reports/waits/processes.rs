//! The tree of processes, with the time that each took and how many ran at once.

pub(crate) use super::commands::brief_command;
use super::commands::brief_commands;
use crate::analysis::{
    Aggregate, AnalysisResult, Bins, RunReport, Schedule, ThreadTrack, TrackId, time_on_cpu,
};
use crate::diagnostics::{AnalysisNotice, EmptyReason, Error, MissingData, Result, Warning};
use crate::model::{Catalog, Map, RecorderFamily, TimeRange, limits};
use crate::profile::View;
use crate::profile::build::assemble::analyse_each;
use crate::recording::Recording;

/// The processes of a recording, with their lifetimes and CPU use.
pub(crate) struct ProcessTree {
    /// The processes in preorder: each parent before its children, which are ordered by start time.
    pub all: Vec<ProcessRow>,
    pub extent: TimeRange,
    pub bins: Bins,
    /// The CPU time of all threads in each time bin, in nanoseconds. It is empty if that is
    /// unknown.
    pub busy: Vec<u64>,
    pub warnings: Vec<Warning>,
    pub why_empty: Option<String>,
}

/// One process of the tree.
pub(crate) struct ProcessRow {
    /// Where the input has no processes, each thread stands for one.
    pub pid: u64,
    pub parent: Option<u64>,
    /// Whether `pid` is an address, as it is in OSv.
    pub is_address: bool,
    pub depth: usize,
    /// Its command line, or else its name.
    pub command: String,
    /// The command, shortened for a column. Commands that would look alike are marked.
    pub brief: String,
    pub threads: usize,
    pub time: TimeRange,
    /// The CPU time in nanoseconds, if it is known.
    pub cpu: Option<u64>,
    /// The CPU time in each time bin, in nanoseconds, starting with the bin in which it started.
    pub busy: Vec<u64>,
}

/// The tracks of one process.
struct ProcessTracks {
    /// The tracks of its threads, in order of first appearance.
    tracks: Vec<TrackId>,
    /// The index of the parent process in the same list.
    parent: Option<usize>,
}

impl ProcessTree {
    /// Builds the tree, dividing time into at most `bins`. `view` must ask for a critical path,
    /// since that is the analysis which tracks threads.
    pub(crate) fn new(recording: &Recording, view: &View, bins: u64) -> Result<Self> {
        if view.events.filter.selects_calls() {
            let error = Error::usage("a choice of events does not apply to the tree of processes");
            return Err(error.with_hint("leave out -t, --where, --pair and --slower-than"));
        }
        let results = analyse_each(recording, view)?;
        let AnalysisResult {
            aggregate: Aggregate::Schedule(schedule),
            run,
            ..
        } = &*results[0]
        else {
            return Err(crate::recording::not_retained());
        };
        let source = &recording.sources[0];
        let catalog = &source.catalog;
        let mut report =
            Self::from_schedule(schedule, catalog, Bins::at_most(bins, schedule.extent));
        if report.cpu() == Some(u64::MAX) {
            return Err(limits::weight_overflow().within(&source.name));
        }
        let mut warnings = run.warnings.clone();
        if !schedule.has_switches && !report.busy.is_empty() {
            warnings.push(AnalysisNotice::SampledCpuTime.into());
        }
        report.warnings = warnings
            .into_iter()
            .map(|warning| warning.within(&source.name))
            .collect();
        if report.all.is_empty() {
            let lacking =
                EmptyReason::Lacks(MissingData::ThreadLifetimes, catalog.conventions.recorder);
            report.why_empty = Some(run.explain_emptiness(&source.name, &lacking));
        } else {
            report.warnings.extend(RunReport::unmatched_filters([run]));
        }
        Ok(report)
    }

    fn from_schedule(schedule: &Schedule, catalog: &Catalog, bins: Bins) -> Self {
        let processes = if catalog.has_times {
            group_by_process(schedule, catalog)
        } else {
            Vec::new()
        };
        let mut children = vec![Vec::new(); processes.len()];
        let mut to_visit = Vec::new();
        let mut by_start: Vec<_> = (0..processes.len()).collect();
        by_start.sort_by_key(|&index| schedule[processes[index].tracks[0]].start());
        for index in by_start.into_iter().rev() {
            match processes[index].parent {
                Some(parent) => children[parent].push(index),
                None => to_visit.push(PendingProcess {
                    process_index: index,
                    depth: 0,
                }),
            }
        }
        let has_ticks = schedule
            .tracks
            .iter()
            .flat_map(|track| track.samples.first())
            .any(|tick| {
                let kind = &catalog[tick.location.kind];
                time_on_cpu(kind, 1).is_some() && !kind.matches_name("wall-clock")
            });
        let meter = ProcessMeter {
            schedule,
            catalog,
            bins,
            knows_cpu: schedule.has_switches || has_ticks,
        };
        let mut all = Vec::new();
        while let Some(PendingProcess {
            process_index,
            depth,
        }) = to_visit.pop()
        {
            let parent = processes[process_index]
                .parent
                .map(|parent| id_of(catalog, &schedule[processes[parent].tracks[0]]));
            let shown = meter
                .process(&processes[process_index])
                .map(|process| ProcessRow {
                    depth,
                    parent,
                    ..process
                });
            let depth = depth + usize::from(shown.is_some());
            to_visit.extend(
                children[process_index]
                    .iter()
                    .map(|&process_index| PendingProcess {
                        process_index,
                        depth,
                    }),
            );
            all.extend(shown);
        }
        let commands: Vec<_> = all.iter().map(|process| &process.command[..]).collect();
        let briefs = brief_commands(&commands);
        for (process, brief) in all.iter_mut().zip(briefs) {
            process.brief = brief;
        }
        let mut busy = vec![0u64; if meter.knows_cpu { bins.count } else { 0 }];
        for process in &all {
            let from_start = busy.iter_mut().skip(bins.index(process.time.start));
            for (sum, &part) in from_start.zip(&process.busy) {
                *sum = sum.saturating_add(part);
            }
        }
        Self {
            all,
            extent: schedule.extent,
            bins,
            busy,
            warnings: Vec::new(),
            why_empty: None,
        }
    }

    /// The `count` processes that lived longest, in the order of the tree.
    pub fn longest_lived(&self, count: usize) -> Vec<&ProcessRow> {
        let mut indexes: Vec<_> = (0..self.all.len()).collect();
        indexes.sort_by_key(|&index| std::cmp::Reverse(self.all[index].time.length()));
        indexes.truncate(count);
        indexes.sort_unstable();
        indexes.into_iter().map(|index| &self.all[index]).collect()
    }

    pub fn busiest(&self) -> Option<&ProcessRow> {
        self.all
            .iter()
            .filter(|process| process.cpu.is_some())
            .max_by_key(|process| process.cpu)
    }

    /// The total CPU time in nanoseconds, if it is known.
    pub fn cpu(&self) -> Option<u64> {
        self.all
            .iter()
            .try_fold(0u64, |sum, process| Some(sum.saturating_add(process.cpu?)))
    }
}

/// A process that the depth-first walk has yet to visit.
struct PendingProcess {
    process_index: usize,
    depth: usize,
}

/// The pid of a track's process, or the thread's id if the input has no processes.
fn id_of(catalog: &Catalog, track: &ThreadTrack) -> u64 {
    let thread = catalog[track.thread];
    thread.pid.map_or(thread.id, u64::from)
}

/// Groups the tracks by process. A parent's track is older than its child's, so a parent comes
/// before its children.
fn group_by_process(schedule: &Schedule, catalog: &Catalog) -> Vec<ProcessTracks> {
    let mut processes: Vec<ProcessTracks> = Vec::new();
    let mut by_pid: Map<u64, usize> = Map::default();
    let mut by_track = Vec::new();
    for (id, track) in (0..).map(TrackId).zip(&schedule.tracks) {
        let pid = id_of(catalog, track);
        let is_new_process = track.creation.is_some() && catalog[track.thread].id == pid;
        let process_index = by_pid
            .get(&pid)
            .copied()
            .filter(|_| !is_new_process)
            .unwrap_or_else(|| {
                processes.push(ProcessTracks {
                    tracks: Vec::new(),
                    parent: track.creation.map(|birth| by_track[birth.parent.index()]),
                });
                processes.len() - 1
            });
        by_pid.insert(pid, process_index);
        by_track.push(process_index);
        processes[process_index].tracks.push(id);
    }
    processes
}

/// Measures the lifetime and CPU time of processes.
struct ProcessMeter<'a> {
    schedule: &'a Schedule,
    catalog: &'a Catalog,
    bins: Bins,
    knows_cpu: bool,
}

impl ProcessMeter<'_> {
    /// The row of a process, or `None` if no selected thread of it was alive in the time range.
    fn process(&self, process: &ProcessTracks) -> Option<ProcessRow> {
        let Self {
            schedule,
            catalog,
            bins,
            ..
        } = *self;
        let all = || process.tracks.iter().map(|&id| &schedule[id]);
        let life = |track: &ThreadTrack| {
            let end = if track.has_ended || !self.knows_ends() {
                track.seen.end
            } else {
                schedule.extent.end
            };
            schedule.extent.clip(TimeRange {
                start: track.start(),
                end,
            })
        };
        let tracks: Vec<_> = all()
            .filter(|track| track.is_selected && life(track).is_some())
            .collect();
        let time = tracks
            .iter()
            .filter_map(|track| life(track))
            .reduce(TimeRange::hull)?;
        let first_bin = bins.index(time.start);
        let mut busy = vec![
            0u64;
            if self.knows_cpu {
                bins.index(time.end) - first_bin + 1
            } else {
                0
            }
        ];
        for track in tracks.iter().filter(|_| self.knows_cpu) {
            self.distribute_cpu(track, time, |bin, nanoseconds| {
                let sum = &mut busy[bin - first_bin];
                *sum = sum.saturating_add(nanoseconds);
            });
        }
        let pid = id_of(catalog, tracks[0]);
        let main = all()
            .find(|track| catalog[track.thread].id == pid)
            .unwrap_or(tracks[0])
            .thread;
        let command_line = catalog[main]
            .pid
            .and_then(|pid| catalog.host.command_line(pid));
        Some(ProcessRow {
            pid,
            parent: None,
            is_address: catalog.conventions.recorder == RecorderFamily::Osv,
            depth: 0,
            command: command_line.unwrap_or_else(|| catalog.thread_name(main).to_owned()),
            brief: String::new(),
            threads: tracks.len(),
            time,
            cpu: self
                .knows_cpu
                .then(|| busy.iter().copied().fold(0, u64::saturating_add)),
            busy,
        })
    }

    /// Whether a thread that was not seen to end can be taken to have lived on.
    fn knows_ends(&self) -> bool {
        self.schedule.has_switches || self.schedule.has_exits
    }

    /// Calls `add` with a bin and nanoseconds for each piece of the track's CPU time within
    /// `time`. That is exact if there are context switches, and otherwise estimated from samples.
    fn distribute_cpu(
        &self,
        track: &ThreadTrack,
        time: TimeRange,
        mut add: impl FnMut(usize, u64),
    ) {
        if self.schedule.has_switches {
            for run in track
                .runs(self.schedule.extent.end)
                .filter_map(|run| time.clip(run))
            {
                self.bins.share(run.start, run.length(), true, &mut add);
            }
            return;
        }
        for tick in track
            .samples
            .iter()
            .filter(|tick| time.start <= tick.time && tick.time <= time.end)
        {
            add(
                self.bins.index(tick.time),
                time_on_cpu(&self.catalog[tick.location.kind], tick.period).unwrap_or(0),
            );
        }
    }
}
