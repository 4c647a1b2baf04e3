//! The overview's topics about waiting: wait reasons, contended locks, the critical path and the
//! busiest processes.

use super::{OverviewBuilder, OverviewFinding, Topic};
use crate::diagnostics::{Result, counted};
use crate::model::{Unit, Weight};
use crate::profile::{Granularity, Profile, WaitReason};
use crate::reports::top::{self, FunctionWeight};
use crate::reports::waits::critical_path::CriticalPath;
use crate::reports::waits::locks::{LockReport, LockWaits};
use crate::reports::waits::processes::{ProcessTree, brief_command};

const MAX_WAIT_REASONS: usize = 5;
const MAX_LOCKS: usize = 2;
const MAX_THREADS: usize = 3;
/// Anything under 1/100 of the total is not reported.
const MIN_SHARE_DIVISOR: u64 = 100;

impl OverviewBuilder<'_, '_> {
    /// Adds all the topics about waiting. `on_cpu` is the sampled CPU time, or 0 if it is unknown.
    pub(super) fn waits(&mut self, on_cpu: u64) -> Result<()> {
        if !self.recording.offers(&Weight::Wait) {
            return Ok(());
        }
        let by_cause = self
            .recording
            .view(&self.view.clone().by(Granularity::Cause))?;
        if by_cause.why_empty().is_some() {
            self.processes()?;
            return self.locks(on_cpu);
        }
        self.keep_warnings(&by_cause);
        self.locks(on_cpu)?;
        self.add(
            "waits",
            "Waiting, by all threads together",
            &by_cause,
            wait_reasons(&by_cause),
        );
        self.suggest(&["top", "--by", "cause"], "every cause of waiting");
        self.critical_path()?;
        self.processes()
    }

    fn locks(&mut self, on_cpu: u64) -> Result<()> {
        let report = LockReport::new(self.recording, &LockReport::view(self.view.clone()))?;
        let is_contended =
            |lock: &&LockWaits| matches!(lock.cause, WaitReason::Mutex | WaitReason::Futex);
        let total = report
            .locks
            .iter()
            .filter(is_contended)
            .map(|lock| lock.sum.weight)
            .sum();
        let elapsed = report
            .profile
            .extent
            .map_or(on_cpu, |extent| extent.length());
        let contended = report
            .locks
            .iter()
            .filter(is_contended)
            .filter(|lock| lock.sum.weight >= elapsed / MIN_SHARE_DIVISOR);
        let findings: Vec<_> = contended
            .take(MAX_LOCKS)
            .map(|lock| lock_finding(&report, lock))
            .collect();
        if !findings.is_empty() {
            self.add_time("locks", "Waiting for mutexes".to_owned(), total, findings);
            self.suggest(&["locks"], "each lock, and who held it");
        }
        Ok(())
    }

    /// Whether a critical path can be computed. That takes a single input, with no filter on its
    /// stacks, CPUs or events.
    fn can_follow_threads(&self) -> bool {
        let filter = &self.view.events.filter;
        self.recording.sources.len() == 1
            && !self.view.rules.filters_stacks()
            && filter.cpus.is_empty()
            && !filter.selects_calls()
    }

    fn critical_path(&mut self) -> Result<()> {
        if !self.can_follow_threads() {
            return Ok(());
        }
        let path = CriticalPath::new(self.recording, &CriticalPath::view(self.view.clone()))?;
        // Without wake-ups most of the path is unexplained, and it only shows one thread's
        // lifetime.
        if path.segments.is_empty() || path.unknown() > path.elapsed() / 2 {
            return Ok(());
        }
        let shares = path
            .shares()
            .into_iter()
            .take(MAX_THREADS)
            .filter(|share| share.time >= path.elapsed() / MIN_SHARE_DIVISOR);
        let findings = shares.map(|share| {
            let thread = path.thread_title(share.thread);
            let mostly = share
                .parts
                .first()
                .map_or("", |part| path.profile.label(part.row));
            OverviewFinding {
                label: format!("{thread}, most of all {mostly}"),
                weight: share.time,
                ..OverviewFinding::default()
            }
        });
        self.add_time(
            "critical_path",
            "Elapsed, along the critical path".to_owned(),
            path.elapsed(),
            findings.collect(),
        );
        self.suggest(&["critical-path"], "what set the elapsed time");
        Ok(())
    }

    fn processes(&mut self) -> Result<()> {
        let has_processes = |source: &crate::recording::RecordedInput| {
            let mut pids = source
                .catalog
                .threads
                .iter()
                .filter_map(|thread| thread.pid);
            pids.next()
                .is_some_and(|first| pids.any(|pid| pid != first))
        };
        if !self.can_follow_threads() || !self.recording.sources.iter().any(has_processes) {
            return Ok(());
        }
        let report = ProcessTree::new(self.recording, &self.view.clone().critical(true), 1)?;
        let Some(cpu) = report.cpu().filter(|&cpu| cpu > 0 && report.all.len() > 1) else {
            return Ok(());
        };
        let mut all: Vec<_> = report.all.iter().collect();
        all.sort_by_key(|process| std::cmp::Reverse(process.cpu));
        let findings = all
            .into_iter()
            .take(MAX_THREADS)
            .map(|process| OverviewFinding {
                label: format!("{} ({})", brief_command(&process.command), process.pid),
                weight: process.cpu.unwrap_or(0),
                ..OverviewFinding::default()
            });
        let at_once = cpu as f64 / report.extent.length().max(1) as f64;
        let title = format!(
            "CPU time of {} processes, {at_once:.1} threads at once on average",
            report.all.len()
        );
        self.add_time("processes", title, cpu, findings.collect());
        self.suggest(&["processes"], "each process in time");
        Ok(())
    }

    /// Adds a topic whose weights are nanoseconds.
    fn add_time(
        &mut self,
        kind: &'static str,
        title: String,
        total: u64,
        findings: Vec<OverviewFinding>,
    ) {
        self.overview.topics.push(Topic {
            is_estimate: false,
            interval: None,
            kind,
            title,
            unit: Unit::NANOSECONDS,
            total,
            findings,
        });
    }
}

/// The main wait reasons. Idle threads wait longest, so the waits that delay work are listed before
/// theirs.
fn wait_reasons(profile: &Profile) -> Vec<OverviewFinding> {
    let mut rows = top::all_functions(profile);
    rows.retain(|row| row.self_weight() >= profile.total() / MIN_SHARE_DIVISOR);
    let is_idle = |row: &FunctionWeight<'_>| {
        profile
            .wait_reason_of(row.row)
            .is_some_and(WaitReason::is_voluntary_idle)
    };
    let (idle, mut blocking): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_idle);
    blocking.truncate(MAX_WAIT_REASONS - idle.len().min(2));
    let finding = |row: FunctionWeight<'_>| OverviewFinding {
        label: row.label().to_owned(),
        weight: row.self_weight(),
        ..OverviewFinding::default()
    };
    blocking
        .into_iter()
        .chain(idle)
        .take(MAX_WAIT_REASONS)
        .map(finding)
        .collect()
}

fn lock_finding(report: &LockReport, lock: &LockWaits) -> OverviewFinding {
    let waited = lock
        .waiters
        .first()
        .map(|stack| format!("waited {}", report.describe_stack(stack)));
    let released = lock
        .releasers
        .first()
        .map(|stack| format!("released {}", report.describe_stack(stack)));
    let stuck = if lock.unended > 0 {
        format!(", of which {} never ended", lock.unended)
    } else {
        String::new()
    };
    OverviewFinding {
        label: format!("{}: {}{stuck}", lock.name, counted(lock.sum.hits, "wait")),
        weight: lock.sum.weight,
        details: waited.into_iter().chain(released).collect(),
        ..OverviewFinding::default()
    }
}
