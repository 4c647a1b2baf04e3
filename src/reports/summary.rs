//! The summary report: event counts by kind, thread and CPU, and how complete the data is.

use std::collections::BTreeMap;

use crate::analysis::{InputStatistics, Latencies, RunReport, TimeAccount};
use crate::diagnostics::{Error, Result, Warning};
use crate::model::{LocationId, RecorderFamily, SharedTids, StackSummaries, ThreadKey, TimeRange};
use crate::profile::View;
use crate::profile::build::stack_quality::{
    FramePointerCheck, StackHealth, UnnamedShare, UnnamedShares,
};
use crate::recording::{RecordedInput, Recording};

/// What a [`Recording`] holds, and how far it can be trusted.
#[derive(Debug, Clone)]
pub struct Summary {
    pub(crate) formats: Vec<&'static str>,
    /// This is `RecorderFamily::Osv` only if every input is from OSv.
    pub(crate) recorder: RecorderFamily,
    /// The time from the first event to the last.
    pub(crate) time: Option<TimeRange>,
    /// Where the time went by the kernel's counters, if every input has those.
    pub(crate) time_account: Option<TimeAccount>,
    /// The time that the events of each CPU cover.
    pub(crate) cpus: BTreeMap<u32, TimeRange>,
    /// The number of events of each name.
    pub(crate) kinds: BTreeMap<String, u64>,
    /// The number of events of each thread, under each name that the thread had.
    pub(crate) threads: BTreeMap<(ThreadKey, String), u64>,
    /// The durations of spans, if the view asked for them.
    pub(crate) latencies: Option<Latencies>,
    pub(crate) lost_events: u64,
    /// How many stacks were truncated.
    pub(crate) cut_stacks: u64,
    pub(crate) is_cut_short: bool,
    pub(crate) health: StackHealth,
    pub(crate) warnings: Vec<Warning>,
}

impl Summary {
    /// Counts the events that `view` selects. See [`Recording::summary`].
    pub(crate) fn new(recording: &Recording, view: &View) -> Result<Self> {
        if view.rules.filters_stacks() || view.rules.changes_stacks() {
            return Err(Error::usage(
                "a summary counts events, so it cannot pick stacks or frames",
            ));
        }
        view.events.filter.slice.check()?;
        let request = view.statistics_request();
        let is_osv = recording
            .sources
            .iter()
            .all(|source| source.catalog.conventions.recorder == RecorderFamily::Osv);
        let mut summary = Summary {
            formats: Vec::new(),
            recorder: if is_osv {
                RecorderFamily::Osv
            } else {
                RecorderFamily::Linux
            },
            time: None,
            time_account: Some(TimeAccount::default()),
            cpus: BTreeMap::new(),
            kinds: BTreeMap::new(),
            threads: BTreeMap::new(),
            latencies: request.measures_spans.then(Latencies::default),
            lost_events: 0,
            cut_stacks: 0,
            is_cut_short: false,
            health: StackHealth::default(),
            warnings: Vec::new(),
        };
        let walk_check = FramePointerCheck::new(&recording.code);
        let shared_tids = recording.shared_tids();
        let mut runs = Vec::new();
        for source in &recording.sources {
            let statistics = recording
                .statistics(source, &request)
                .map_err(|error| error.within(&source.name))?;
            let health = stack_health(recording, source, &statistics, &walk_check);
            runs.push(statistics.run.clone());
            let broken_walks = health.walks.warning_for(recording, statistics.rows.iter());
            summary.add(source, &statistics, health, &shared_tids);
            summary
                .warnings
                .extend(broken_walks.map(|warning| warning.within(&source.name)));
        }
        summary.warnings.extend(RunReport::unmatched_filters(&runs));
        Ok(summary)
    }

    /// The formats of the inputs, each once.
    pub fn formats(&self) -> &[&'static str] {
        &self.formats
    }

    /// How many events there are.
    pub fn events(&self) -> u64 {
        self.kinds
            .values()
            .fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The name of each kind of event, with how many there are.
    pub fn event_counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.kinds
            .iter()
            .map(|(name, &count)| (name.as_str(), count))
    }

    /// The id and name of each thread, with how many events it has. One that was renamed comes once
    /// for each name.
    pub fn thread_counts(&self) -> impl Iterator<Item = (u64, &str, u64)> {
        self.threads
            .iter()
            .map(|((key, name), &count)| (key.id, name.as_str(), count))
    }

    /// The times of the first and last events, in nanoseconds on the recording's clock, if it has
    /// one.
    pub fn time(&self) -> Option<std::ops::RangeInclusive<u64>> {
        self.time.map(|time| time.start..=time.end)
    }

    /// How many events the recorder says that it dropped.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// Whether an input ends before its recording did.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    /// What makes the inputs incomplete or may mislead.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn add(
        &mut self,
        source: &RecordedInput,
        InputStatistics {
            counts,
            run: outcome,
            time_account,
            ..
        }: &InputStatistics,
        health: StackHealth,
        shared_tids: &SharedTids,
    ) {
        let catalog = &source.catalog;
        if !self.formats.contains(&source.format) {
            self.formats.push(source.format);
        }
        self.time = self
            .time
            .into_iter()
            .chain(counts.time.filter(|_| catalog.has_times))
            .reduce(TimeRange::hull);
        let accounts = self.time_account.take().zip(time_account.clone());
        self.time_account = accounts.map(|(all, one)| all.plus(one));
        for (&cpu, &range) in &counts.cpus {
            self.cpus
                .entry(cpu)
                .and_modify(|known| *known = known.hull(range))
                .or_insert(range);
        }
        for (kind, &count) in catalog.kinds.iter().zip(&counts.kinds) {
            add_count(&mut self.kinds, kind.name.clone(), count);
        }
        for (thread, &count) in catalog.threads.iter().zip(&counts.threads).skip(1) {
            add_count(
                &mut self.threads,
                (
                    shared_tids.key(*thread),
                    catalog.strings[thread.name].to_owned(),
                ),
                count,
            );
        }
        if let Some(latencies) = &mut self.latencies {
            latencies.merge(&counts.latencies);
        }
        self.lost_events = self.lost_events.saturating_add(catalog.lost_events);
        self.cut_stacks = self.cut_stacks.saturating_add(catalog.truncated_stacks);
        self.is_cut_short |= catalog.is_truncated;
        let wrong_builds = health
            .unnamed
            .iter()
            .filter(|share| share.reason.is_mismatch())
            .map(UnnamedShare::warning);
        let warnings = outcome.warnings.iter().chain(&source.warnings).cloned();
        let warnings = warnings.chain(wrong_builds);
        self.warnings
            .extend(warnings.map(|warning| warning.within(&source.name)));
        self.health.merge(health);
    }
}

/// Measures how many of a source's stacks are broken or lack symbols.
fn stack_health(
    recording: &Recording,
    source: &RecordedInput,
    statistics: &InputStatistics,
    walk_check: &FramePointerCheck,
) -> StackHealth {
    let mut unnamed = UnnamedShares::default();
    let mut lacking = StackSummaries::new(&recording.stacks);
    let module_at = |&location: &LocationId| {
        let enclosing = recording
            .code
            .lines_at(location)
            .last()
            .filter(|line| recording.code[line.symbol].is_unnamed())?;
        source.unnamed_symbols.get(&enclosing.symbol).copied()
    };
    let mut health = StackHealth::default();
    let mut gathered = Vec::new();
    for row in statistics
        .rows
        .iter()
        .filter(|row| row.hits > 0 && recording.stacks.depth(row.stack) > 0)
    {
        let locations = recording.stacks.copy_into(row.stack, &mut gathered);
        health.walks.add(
            row.hits,
            source.catalog.frame_pointer_walk && walk_check.is_short(locations),
        );
        if walk_check.hides_caller(&recording.code, locations) {
            health.hidden_callers = health.hidden_callers.saturating_add(row.hits);
        }
        health.deepest_stack = health.deepest_stack.max(locations.len());
        let modules = lacking.of(row.stack, |set, locations| {
            locations
                .iter()
                .filter_map(module_at)
                .fold(set, |set, module| unnamed.with(set, module))
        });
        unnamed.add(modules, row.hits);
    }
    StackHealth {
        unnamed: unnamed.finish(source),
        ..health
    }
}

fn add_count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, count: u64) {
    if count > 0 {
        let sum = counts.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
}
