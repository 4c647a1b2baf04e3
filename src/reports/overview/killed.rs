//! The overview's account of the processes that were killed: how, how they had grown, and which
//! code made them grow.

use std::cmp::Reverse;

use super::not_seen::{BlindSpot, Remedy};
use super::{OverviewBuilder, OverviewFinding};
use crate::analysis::{Bins, EventSelector, ResidentMemory};
use crate::diagnostics::{Gap, Result, ScanObstacle};
use crate::model::{
    AttachmentKind, Catalog, MAPPING_ALLOCATOR, Map, ProcessEnding, Set, TimeBound, TimeRange,
    Weight, duration,
};
use crate::profile::build::heap_views::HeapViews;
use crate::profile::{Profile, View};
use crate::reports::top;

/// The number of steps in the chart of a process's size.
const CHART_STEPS: u64 = 40;
/// A process that has grown by less than this did not run out of memory by growing.
const MIN_GROWTH: u64 = 1 << 20;
const MIB: u64 = 1 << 20;
/// The kind of the blind spot of a killed process without a snapshot.
const HOLDERS: &str = "holders";

/// A process that a signal ended.
pub(crate) struct KilledProcess {
    pub pid: u32,
    /// Nanoseconds from the start of the recording.
    pub offset: u64,
    pub ending: ProcessEnding,
}

/// The size over time of the process that was killed, or else of the largest one that still ran
/// where an unfinished recording ends.
pub(crate) struct ProcessGrowth {
    pub pid: u32,
    pub name: String,
    pub is_killed: bool,
    /// The nanoseconds from the start of the recording to the first step, and those of each step.
    pub offset: u64,
    pub step: u64,
    /// The most that was resident in each step.
    pub resident: Vec<u64>,
    /// The limit of its cgroup, if it is near enough to matter.
    pub limit: Option<u64>,
    /// The same time on the recording's clock.
    life: TimeRange,
}

impl ProcessGrowth {
    pub fn peak(&self) -> u64 {
        self.resident.iter().copied().max().unwrap_or(0)
    }

    /// `None` if the process has no size before `end`.
    fn of(catalog: &Catalog, pid: u32, name: &str, end: u64) -> Option<Self> {
        let start = catalog.host.start_time()?;
        let mut readings = catalog.host.attachments().iter();
        let first = readings.find(|one| one.pid == pid && one.kind == AttachmentKind::Resident)?;
        let life = TimeRange {
            start: first.time.max(start),
            end: end.saturating_add(1),
        };
        let bins = (life.start < life.end).then(|| Bins::at_most(CHART_STEPS, life))?;
        let pids = Set::from_iter([pid]);
        let mut resident =
            ResidentMemory::of(catalog, life, Some(&pids), start, Some(bins))?.timeline;
        while resident.pop_if(|bytes| *bytes == 0).is_some() {}
        Some(Self {
            pid,
            name: name.to_owned(),
            is_killed: true,
            offset: life.start - start,
            step: bins.width,
            resident,
            limit: None,
            life,
        })
    }

    /// That of the largest process at the end of an unfinished recording. The OOM killer may have
    /// taken the recorder along with it.
    fn at_cut(catalog: &Catalog, is_selected: impl Fn(u32) -> bool) -> Option<Self> {
        let all = catalog.host.attachments();
        let end = all.iter().map(|one| one.time).max()?;
        let readings = all
            .iter()
            .filter(|one| one.kind == AttachmentKind::Resident);
        let anonymous = readings
            .filter_map(|one| Some((one.pid, u64::from_le_bytes(*one.bytes.first_chunk()?))));
        let last = Map::from_iter(anonymous.filter(|&(pid, _)| is_selected(pid)));
        let (_, pid) = last
            .into_iter()
            .map(|(pid, bytes)| (bytes, pid))
            .max()
            .filter(|&(bytes, _)| bytes > 0)?;
        let name = catalog.name_of_process(pid).unwrap_or("a process");
        let growth = Self::of(catalog, pid, name, end)?;
        let limit = catalog.host.subject()?.memory_limit_bytes;
        Some(Self {
            is_killed: false,
            limit: limit.filter(|&limit| growth.peak() >= limit / 2),
            ..growth
        })
    }

    /// How much its resident size rose from `time` on.
    fn rise_since(&self, time: u64) -> u64 {
        let step = (time.saturating_sub(self.life.start) / self.step) as usize;
        let before = step.checked_sub(1).and_then(|step| self.resident.get(step));
        self.peak() - before.copied().unwrap_or(0)
    }
}

/// By how much some live bytes rose from one time to their later peak.
struct Rise {
    since: u64,
    bytes: u64,
    /// The view of the peak, and the profiles of its start and of itself.
    view: View,
    before: Profile,
    after: Profile,
}

/// `view` narrowed to one of the processes that it selects.
fn of_process(mut view: View, pid: u32) -> View {
    view.events.filter.processes.clear();
    view.process(&pid.to_string())
}

impl OverviewBuilder<'_, '_> {
    /// Lists the killed processes, and adds the growth of the one that matters most.
    pub(super) fn killed(&mut self) -> Result<()> {
        let [source] = &self.recording.sources[..] else {
            return Ok(());
        };
        let catalog = &source.catalog;
        let Some(start) = catalog.host.start_time() else {
            return Ok(());
        };
        let filter = &self.view.events.filter;
        let pids = EventSelector::new(filter, start).selected_processes(catalog);
        let is_selected = |pid: u32| pids.as_ref().is_none_or(|pids| pids.contains(&pid));
        let endings = catalog.host.endings().filter(|(at, _)| is_selected(at.pid));
        let mut killed = Vec::from_iter(endings.map(|(at, ending)| KilledProcess {
            pid: at.pid,
            offset: at.time.saturating_sub(start),
            ending,
        }));
        // The latest OOM kill has the most detail under `--keep`. Otherwise size says the most.
        killed.sort_by_key(|KilledProcess { offset, ending, .. }| {
            let latest_oom = ending.oom_kill.map(|_| *offset);
            Reverse((ending.gravity(), latest_oom, ending.resident_bytes))
        });
        let gravest = killed.first().filter(|one| !one.ending.is_routine());
        let is_oom = gravest.is_some_and(|one| one.ending.oom_kill.is_some());
        let of_killed = gravest.and_then(|one| {
            ProcessGrowth::of(catalog, one.pid, &one.ending.name, start + one.offset)
        });
        let at_cut =
            (catalog.is_truncated && !is_oom).then(|| ProcessGrowth::at_cut(catalog, is_selected));
        let growth = of_killed
            .into_iter()
            .chain(at_cut.flatten())
            .max_by_key(ProcessGrowth::peak);
        self.overview.killed = killed;
        let is_whole =
            filter.slice.is_whole() && (pids.is_some() || !filter.selects_threads_or_cpus());
        let Some(growth) = growth.filter(|_| is_whole) else {
            return Ok(());
        };
        let has_heap = self.recording.offers(&Weight::Requested);
        let risen_bytes = match has_heap {
            true => self.grown_sites(&growth)?,
            false => None,
        };
        let has_grown = risen_bytes.is_some();
        let mut kinds = catalog.kinds.iter();
        let has_faults = Weight::Touched
            .event_name()
            .is_some_and(|name| kinds.any(|kind| kind.matches_name(name)));
        // A rise that is far larger than the process is of blocks that it was still filling.
        let was_filling = risen_bytes.is_none_or(|bytes| bytes / 2 > growth.peak());
        if is_oom && was_filling && has_faults {
            self.touching_sites(&growth)?;
        }
        let has_snapshot = catalog
            .interim_scans
            .iter()
            .any(|one| one.pid == growth.pid);
        if (is_oom || has_grown && growth.is_killed || growth.limit.is_some()) && !has_snapshot {
            self.note_holders(&growth, has_heap);
        }
        if growth.is_killed || has_grown || growth.limit.is_some() {
            self.overview.growth = Some(growth);
        }
        Ok(())
    }

    /// Adds the topics on the code whose live bytes rose, and returns the bytes of the larger rise.
    fn grown_sites(&mut self, growth: &ProcessGrowth) -> Result<Option<u64>> {
        let of_blocks = self.latest_rise(growth, None)?;
        // A runtime such as Python's takes most of its memory straight from the kernel.
        let explains_most = of_blocks
            .as_ref()
            .is_some_and(|rise| rise.bytes >= growth.rise_since(rise.since) / 2);
        let of_mappings = match explains_most || self.view.events.filter.event.is_some() {
            true => None,
            false => self.latest_rise(growth, Some(MAPPING_ALLOCATOR))?,
        };
        let mut rises = [
            ("grown", "Heap", of_blocks),
            ("grown_mappings", "Mapping", of_mappings),
        ];
        rises.sort_by_key(|(.., rise)| Reverse(rise.as_ref().map(|rise| rise.bytes)));
        let risen_bytes = rises[0].2.as_ref().map(|rise| rise.bytes);
        for (kind, what, rise) in rises {
            let Some(rise) = rise else { continue };
            let findings = self.risen_functions(&rise)?;
            let length = duration(growth.life.end - rise.since);
            let title = format!("{what} growth of {} in its last {length}", growth.name);
            let topic = self.add(kind, &title, &rise.after, findings);
            (topic.total, topic.whole, topic.interval) = (rise.bytes, rise.bytes, None);
        }
        self.heaps = HeapViews::default();
        if risen_bytes.is_some() {
            let pid = growth.pid.to_string();
            self.suggest(
                &["memory", "--timeline", "--pid", &pid],
                "how each stack grew",
            );
        }
        Ok(risen_bytes)
    }

    /// Adds the code that touched new pages. A process can grow without allocating, by filling a
    /// block that it already has.
    fn touching_sites(&mut self, growth: &ProcessGrowth) -> Result<()> {
        let since = growth.life.start + growth.life.length() / 2;
        let view = of_process(self.view.clone().weight(Weight::Touched), growth.pid)
            .since(TimeBound::At(since));
        let touched = self.profile(&view)?;
        if touched.total() >= MIN_GROWTH {
            let findings = self.hot_functions(&view, &touched)?.findings;
            let length = duration(growth.life.end - since);
            let title = format!(
                "Pages that {} first touched in its last {length}",
                growth.name
            );
            self.add("touched", &title, &touched, findings);
        }
        Ok(())
    }

    /// The rise over the last half of the process's life, which leaves out what it built as it
    /// started. If that is slight, as when it hung at its limit, an earlier start is tried.
    fn latest_rise(&mut self, growth: &ProcessGrowth, event: Option<&str>) -> Result<Option<Rise>> {
        let life = growth.life;
        for divisor in [2, 8, 64] {
            let since = life.start + life.length() / divisor;
            let view_of = |weight| -> Result<View> {
                let view = of_process(self.allocating_view(weight)?, growth.pid);
                Ok(event.into_iter().fold(view, View::event))
            };
            let at_start = view_of(Weight::Live)?.until(TimeBound::At(since));
            let view = view_of(Weight::Peak)?.since(TimeBound::At(since));
            let (before, after) = (self.own_profile(&at_start)?, self.own_profile(&view)?);
            let bytes = after.total().saturating_sub(before.total());
            if bytes >= MIN_GROWTH.max(after.total() / 32) {
                return Ok(Some(Rise {
                    since,
                    bytes,
                    view,
                    before,
                    after,
                }));
            }
        }
        Ok(None)
    }

    /// The profile of a view that needs an analysis of its own, which it leaves at hand.
    fn own_profile(&mut self, view: &View) -> Result<Profile> {
        self.heaps = HeapViews::new(self.recording, view)?;
        self.profile(view)
    }

    /// The functions that have the most of a rise. Their lines and callers are those of the new
    /// blocks alone, but a function that has only replaced its older blocks has not grown.
    fn risen_functions(&mut self, rise: &Rise) -> Result<Vec<OverviewFinding>> {
        let view = rise.view.clone().born_in_slice(true);
        let new = self.own_profile(&view)?;
        let hot = self.hot_functions(&view, &new)?;
        let mut at_start = rise
            .view
            .clone()
            .weight(Weight::Live)
            .until(TimeBound::At(rise.since));
        at_start.events.filter.slice.since = None;
        let mut by_function = |view: View, whole: &Profile| -> Result<Map<String, u64>> {
            let own = hot
                .is_own_code
                .then(|| self.own_profile(&view.mine(true)))
                .transpose()?;
            let profile = own.as_ref().unwrap_or(whole);
            let mut weights = Map::default();
            for function in top::all_functions(profile) {
                let label = profile.label_with_module(function.row).into_owned();
                *weights.entry(label).or_default() += function.self_weight();
            }
            Ok(weights)
        };
        let before = by_function(at_start, &rise.before)?;
        let after = by_function(rise.view.clone(), &rise.after)?;
        let mut findings = hot.findings;
        for finding in &mut findings {
            let [before, after] =
                [&before, &after].map(|all| all.get(&finding.label).copied().unwrap_or(0));
            let net = after.saturating_sub(before).min(rise.bytes);
            for line in &mut finding.lines {
                line.weight = (u128::from(line.weight) * u128::from(net)
                    / u128::from(finding.weight.max(1))) as u64;
            }
            finding.weight = net;
        }
        findings.retain(|finding| finding.weight >= rise.bytes / super::code::MIN_SHARE_DIVISOR);
        findings.sort_by_key(|finding| Reverse(finding.weight));
        Ok(findings)
    }

    /// Says how to learn what held the memory of a process that has no snapshot.
    fn note_holders(&mut self, growth: &ProcessGrowth, has_heap: bool) {
        let subject = self.overview.subject.clone().unwrap_or_default();
        // The recorder needs the rest for the scan, if it is in the same cgroup.
        let size = (growth.peak() / 3 * 2 / MIB).max(1);
        let recorder = format!("trace record --heap --snapshot-at {size}MiB");
        let remedy = match subject.pids.is_empty() {
            true => Remedy::around(&format!("{recorder} --"), &subject.command, ""),
            false => Remedy::plain(format!("{recorder} --pid PID")),
        };
        let text = match has_heap {
            true => "what held the memory of NAME, which takes a snapshot while it still runs",
            false => "which code allocated the memory of NAME, and what held it",
        };
        self.overview.not_seen.push(BlindSpot {
            kind: HOLDERS,
            size: None,
            text: text.replace("NAME", &growth.name),
            remedy: Some(remedy),
            warning: None,
        });
    }

    /// Joins the advice on holders to the gap of a killed process, which says the same.
    pub(super) fn join_holders_to_gap(&mut self) {
        let spots = &mut self.overview.not_seen;
        let is_of_kill = |spot: &BlindSpot| {
            let gap = spot.warning.as_ref().and_then(|warning| warning.gap());
            matches!(
                gap,
                Some(Gap::HeapNotScanned {
                    cause: ScanObstacle::Killed,
                    ..
                })
            )
        };
        let advice = spots.iter().position(|spot| spot.kind == HOLDERS);
        if let Some((gap, advice)) = spots.iter().position(is_of_kill).zip(advice) {
            spots[gap].remedy = spots[advice].remedy.take();
            spots.remove(advice);
        }
    }
}
