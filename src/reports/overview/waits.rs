//! The overview's topics about waiting: wait reasons, contended locks, the critical path and the
//! busiest processes.

use super::{OverviewBuilder, OverviewFinding, Topic};
use crate::analysis::TimeAccount;
use crate::diagnostics::{Result, counted};
use crate::model::{EventKind, Map, Unit, Weight};
use crate::profile::WaitReason;
use crate::recording::RecordedInput;
use crate::reports::waits::critical_path::CriticalPath;
use crate::reports::waits::locks::{LockReport, LockWaits};
use crate::reports::waits::processes::{ProcessRow, ProcessTree};
use crate::reports::waits::sites::{self, SiteCallers, WaitSite};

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
        // Looking for waits takes two passes over the events. In a recording of ours, only
        // tracepoints could give any that were not asked for.
        let has_only_samples = |source: &RecordedInput| {
            let catalog = &source.catalog;
            let is_tracepoint =
                |kind: &EventKind| kind.decoder.is_some() && kind.name.contains(':');
            catalog.locks.deadlocks.is_empty() && !catalog.kinds.iter().any(is_tracepoint)
        };
        if self.overview.subject.is_some()
            && !self.has_waits
            && self.recording.sources.iter().all(has_only_samples)
        {
            return self.processes();
        }
        let waits = self.recording.view(&sites::view(self.view))?;
        if waits.why_empty().is_some() {
            self.processes()?;
            return self.locks(on_cpu, 0);
        }
        self.keep_warnings(&waits);
        // Percentages are of the time of all threads together. With one thread, that is the elapsed
        // time.
        let account = self.overview.account();
        let whole = account.map(|it| it.whole().max(waits.total().saturating_add(it.cpu.total())));
        self.locks(on_cpu, whole.unwrap_or(0))?;
        let whole = whole.unwrap_or(waits.total());
        let mut sites = sites::sites(self.recording, &waits);
        // The line that divides the time has said how long threads were starved.
        sites.retain(|site| site.reason != WaitReason::Ready || self.overview.account().is_none());
        let findings = main_sites(&sites, waits.total()).map(|site| {
            let SiteCallers { shared, purposes } = site.callers(&waits);
            OverviewFinding {
                label: site.label(&waits),
                weight: site.weight,
                callers: shared,
                by_caller: purposes,
                ..OverviewFinding::default()
            }
        });
        let title = "Waiting, added up over all threads";
        self.add("waits", title, &waits, findings.collect()).whole = whole;
        let stackless = sites.iter().filter(|site| !site.has_user_stack);
        self.note_polled_waits(stackless.map(|site| site.weight).sum(), whole);
        self.suggest(&["top", "--by", "cause"], "every cause of waiting");
        self.critical_path()?;
        self.processes()
    }

    /// Adds the contended mutexes, as parts of `whole` if that is not 0, and any deadlock. A futex
    /// of unknown kind is left out, since that is most often where an idle thread is parked.
    fn locks(&mut self, on_cpu: u64, whole: u64) -> Result<()> {
        let report = LockReport::new(self.recording, &LockReport::view(self.view.clone()))?;
        let is_contended = |lock: &&LockWaits| lock.cause == WaitReason::Mutex;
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
            self.add_time(
                "locks",
                "Waiting for mutexes".to_owned(),
                [total, whole],
                findings,
            );
            self.suggest(&["locks"], "each lock, and who waited for it");
        }
        self.overview.deadlocked = (!report.deadlocks.is_empty()).then_some(report);
        Ok(())
    }

    /// Whether a critical path can be computed. That takes a single input, with no filter on its
    /// stacks, CPUs or events, and in which every event is whole.
    fn can_follow_threads(&self) -> bool {
        let filter = &self.view.events.filter;
        self.recording.sources.len() == 1
            && !self.view.rules.filters_stacks()
            && self.recording.sources[0].catalog.summed_steps.is_empty()
            && filter.cpus.is_empty()
            && !filter.selects_calls()
    }

    fn critical_path(&mut self) -> Result<()> {
        // Polled waits have no wake-ups to follow.
        let is_polled = self.recording.sources[0].catalog.has_polled_waits;
        if !self.can_follow_threads() || is_polled || self.overview.thread_count() == 1 {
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
            let mostly = share.parts.first().map(|part| {
                let label = path.profile.label(part.row);
                match path.profile.wait_reason_of(part.row) {
                    Some(reason) => label.replacen(reason.name(), reason.activity(), 1),
                    None => label.to_owned(),
                }
            });
            OverviewFinding {
                label: format!("thread {thread}, mostly {}", mostly.unwrap_or_default()),
                weight: share.time,
                ..OverviewFinding::default()
            }
        });
        self.add_time(
            "critical_path",
            "Critical path, the chain of threads that set the elapsed time".to_owned(),
            [path.elapsed(), 0],
            findings.collect(),
        );
        self.suggest(&["critical-path"], "what set the elapsed time");
        Ok(())
    }

    fn processes(&mut self) -> Result<()> {
        let has_processes = |source: &RecordedInput| {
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
        // Samples may lack the time in the kernel, and the counters a short process's last moments.
        let account = self.overview.account();
        let mut counted: Map<u64, u64> = Map::default();
        for thread in account.iter().flat_map(|account| &account.threads) {
            let sum = counted.entry(thread.pid.into()).or_default();
            *sum = sum.saturating_add(thread.on_cpu);
        }
        let cpu = cpu.max(account.map_or(0, |account| account.cpu.total()));
        let whole = account.map_or(0, TimeAccount::whole).max(cpu);
        let finding = |process: &ProcessRow| OverviewFinding {
            label: format!("{} ({})", process.brief, process.pid),
            weight: process
                .cpu
                .max(counted.get(&process.pid).copied())
                .unwrap_or(0),
            ..OverviewFinding::default()
        };
        let mut findings: Vec<_> = report.all.iter().map(finding).collect();
        findings.retain(|finding| finding.weight >= whole / MIN_SHARE_DIVISOR);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.weight));
        findings.truncate(MAX_THREADS);
        let at_once = cpu as f64 / report.extent.length().max(1) as f64;
        let title = format!(
            "CPU time of {} processes, {at_once:.1} threads at once on average",
            report.all.len()
        );
        if !findings.is_empty() {
            self.add_time("processes", title, [cpu, whole], findings);
        }
        self.suggest(&["processes"], "each process in time");
        Ok(())
    }

    /// Adds a topic whose weights are nanoseconds. Its percentages are of the larger of its total
    /// and the whole.
    fn add_time(
        &mut self,
        kind: &'static str,
        title: String,
        [total, whole]: [u64; 2],
        findings: Vec<OverviewFinding>,
    ) {
        self.overview.topics.push(Topic {
            is_estimate: false,
            interval: None,
            kind,
            title,
            unit: Unit::NANOSECONDS,
            total,
            whole: whole.max(total),
            findings,
        });
    }
}

/// The sites to show. Idle threads wait longest, so the waits that delay work are listed before
/// theirs.
fn main_sites(sites: &[WaitSite], total: u64) -> impl Iterator<Item = &WaitSite> {
    let large = sites
        .iter()
        .filter(|site| site.weight >= total / MIN_SHARE_DIVISOR);
    let (idle, mut blocking): (Vec<_>, Vec<_>) =
        large.partition(|site| site.reason.is_voluntary_idle() || site.reason == WaitReason::Futex);
    blocking.truncate(MAX_WAIT_REASONS - idle.len().min(2));
    blocking.into_iter().chain(idle).take(MAX_WAIT_REASONS)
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
