//! The overview report: the most important findings in a recording, and commands that show more.

mod callers;
mod code;
mod heap;
mod holders;
mod interpreters;
mod killed;
mod not_seen;
mod snapshot;
mod waits;

use std::sync::Arc;

pub(crate) use killed::{KilledProcess, ProcessGrowth};
pub(crate) use not_seen::{BlindSize, BlindSpot, Remedy};

use super::annotate::Annotator;
use super::heap::figures;
use super::summary::Summary;
use super::waits::locks::LockReport;
use super::waits::sites::CallerShare;
use crate::analysis::{ResidentMemory, TimeAccount};
use crate::diagnostics::{Result, Warning};
use crate::input::formats::perf::FORMAT as PERF_DATA;
use crate::input::shared::linux::POLLED_SWITCH;
use crate::model::{
    EventKind, RecordedSubject, Set, SnapshotFacts, ThreadId, Unit, UnitKind, Weight,
};
use crate::profile::build::heap_views::HeapViews;
use crate::profile::{Pattern, Profile, View};
use crate::recording::Recording;

/// The idle loops of OSv and Linux, whose samples are left out of the hot code.
const IDLE_LOOPS: &str = r"/^(sched::cpu::idle\b|cpu_startup_entry$)/";

/// A recording's summary, its main findings by topic, and the commands to try next.
pub(crate) struct Overview {
    pub summary: Summary,
    /// The command line that was recorded, if the input says.
    pub command: Option<String>,
    /// What `trace record` was asked to record, if there is one input and it says.
    pub subject: Option<RecordedSubject>,
    /// What the recording does not show, with the most important first.
    pub not_seen: Vec<BlindSpot>,
    /// The processes that a signal ended, with the one that matters most first.
    pub killed: Vec<KilledProcess>,
    pub growth: Option<ProcessGrowth>,
    /// The report on locks, if it has a deadlock.
    pub deadlocked: Option<LockReport>,
    /// The size of the processes, in a recording of a heap.
    pub resident: Option<Arc<ResidentMemory>>,
    pub is_heap_sampled: bool,
    pub topics: Vec<Topic>,
    pub next_commands: Vec<NextCommand>,
    pub warnings: Vec<Warning>,
    /// The explanation to show if there is no topic.
    pub why_empty: Option<String>,
}

/// A section of the overview. Its findings are parts of one total.
pub(crate) struct Topic {
    /// A stable name for scripts to match, such as `hot_code` or `leaks`.
    pub kind: &'static str,
    pub title: String,
    pub unit: Unit,
    pub total: u64,
    /// What its percentages are of. That is more than `total` if the topic is a part of the time.
    pub whole: u64,
    /// Whether its figures are scaled up from a sampled heap.
    pub is_estimate: bool,
    /// The range that holds the true total 19 times in 20, if that is such an estimate of bytes.
    pub interval: Option<[u64; 2]>,
    /// Ordered with the most important first.
    pub findings: Vec<OverviewFinding>,
}

/// One function, lock, thread or wait reason that accounts for much of a topic's total.
#[derive(Default)]
pub(crate) struct OverviewFinding {
    pub label: String,
    pub weight: u64,
    /// The function's heaviest chain of callers, innermost first.
    pub callers: Vec<String>,
    /// How it divides among the callers beyond those, if it is a wait that serves several purposes.
    pub by_caller: Vec<CallerShare>,
    pub lines: Vec<HotLine>,
    /// Further lines of text, such as where a lock was waited for and released.
    pub details: Vec<String>,
}

/// A source line with much of a function's self weight.
pub(crate) struct HotLine {
    pub file: String,
    pub line: u32,
    pub weight: u64,
    /// The source text, unless it was not found or may have changed since the build.
    pub text: Option<String>,
}

/// A command to try next.
pub(crate) struct NextCommand {
    /// The subcommand and its arguments, without the input files.
    pub words: Vec<String>,
    pub purpose: &'static str,
}

/// Builds an overview by evaluating several views of one recording. `code.rs`, `heap.rs`,
/// `holders.rs`, `killed.rs`, `snapshot.rs` and `waits.rs` each add their topics, and `not_seen.rs`
/// lists what is missing.
struct OverviewBuilder<'a, 'r> {
    /// Whether the warnings of any profile that is not empty have been kept yet.
    has_kept_warnings: bool,
    /// Whether waits were recorded, be that as context switches or as samples of sleeping threads.
    has_waits: bool,
    recording: &'r Recording,
    view: &'a View,
    /// The analysis of each source's heap, once it has run. It serves every weight of the heap.
    heaps: HeapViews<'r>,
    /// What [`heap::analyse_early`] gave, until the topics on the heap take it.
    early_heaps: Option<Result<HeapViews<'r>>>,
    annotator: &'a mut Annotator<'r>,
    overview: Overview,
}

impl Overview {
    /// Builds the overview. `recording` must have been loaded with `Retain::everything`.
    pub fn of<'r>(
        recording: &'r Recording,
        view: &View,
        annotator: &mut Annotator<'r>,
    ) -> Result<Self> {
        let of_events = View {
            events: view.events.clone(),
            ..View::new()
        };
        let of_samples = sampled_view(recording, view)?;
        // Each goes over every event.
        let is_of_heap = of_samples == *view && heap::counts_requested_bytes(recording, view);
        let (early_heaps, (summary, sampled)) = rayon::join(
            || heap::analyse_early(recording, view),
            || {
                rayon::join(
                    || Summary::new(recording, &of_events),
                    || (!is_of_heap).then(|| recording.view(&of_samples)),
                )
            },
        );
        let sampled = sampled.unwrap_or_else(|| match &early_heaps {
            Some(Ok(heaps)) if heaps.has_totals() => {
                heaps.evaluate(recording, &view.clone().weight(Weight::Requested))
            }
            _ => recording.view(&of_samples),
        });
        let summary = summary?;
        let subject = match &recording.sources[..] {
            [source] => source.catalog.host.subject(),
            _ => None,
        };
        let typed = subject.as_ref().map(|subject| subject.command.join(" "));
        let overview = Self {
            warnings: summary.warnings().to_vec(),
            summary,
            command: typed
                .filter(|command| !command.is_empty())
                .or_else(|| recorded_command(recording)),
            subject,
            not_seen: Vec::new(),
            killed: Vec::new(),
            growth: None,
            deadlocked: None,
            resident: None,
            is_heap_sampled: false,
            topics: Vec::new(),
            next_commands: Vec::new(),
            why_empty: None,
        };
        let mut builder = OverviewBuilder {
            has_kept_warnings: false,
            has_waits: has_waits(recording),
            recording,
            view,
            heaps: HeapViews::default(),
            early_heaps,
            annotator,
            overview,
        };
        match builder.snapshot_source() {
            Some(source) => builder.snapshot(source)?,
            None => {
                builder.killed()?;
                builder.run(of_samples, sampled?)?;
            }
        }
        let events = builder.overview.summary.events();
        let warnings = &mut builder.overview.warnings;
        // A few page faults may have cut stacks beside a million calls to the allocator.
        let Summary { cut_stacks, .. } = builder.overview.summary;
        let are_few_cut = (1..events / 100).contains(&cut_stacks);
        warnings.retain(|it| !(it.is_negligible() || are_few_cut && it.kind() == "cut_stacks"));
        builder.finish_not_seen();
        builder.join_holders_to_gap();
        Ok(builder.overview)
    }

    /// Where the time went by the kernel's counters, if the recording has those.
    pub fn account(&self) -> Option<&TimeAccount> {
        self.summary.time_account.as_ref()
    }

    /// The nanoseconds that were recorded, or else those from the first event to the last.
    pub fn length(&self) -> Option<u64> {
        let of_events = self.summary.time().map(|time| time.end() - time.start());
        self.account().map(|account| account.elapsed).or(of_events)
    }

    /// Whether nothing is known to be missing or to mislead.
    pub fn is_trusted(&self) -> bool {
        self.not_seen.is_empty() && self.warnings.iter().all(Warning::is_note)
    }

    /// What is known of the process, if the one input is a snapshot.
    pub fn snapshot(&self) -> Option<SnapshotFacts> {
        self.subject.as_ref()?.snapshot
    }

    pub fn thread_count(&self) -> u64 {
        if let Some(snapshot) = self.snapshot() {
            return snapshot.threads;
        }
        let with_events = self.summary.thread_counts().map(|(id, ..)| id);
        let counted = self.account().into_iter().flat_map(|all| &all.threads);
        let ids = with_events.chain(counted.map(|thread| thread.tid.into()));
        ids.collect::<Set<_>>().len() as u64
    }
}

/// The view that shows where CPU time went. Some inputs add up events of all kinds by default,
/// so this picks the timer's samples alone, and it leaves out idle CPUs.
fn sampled_view(recording: &Recording, view: &View) -> Result<View> {
    let mut kinds = recording
        .sources
        .iter()
        .flat_map(|source| &source.catalog.kinds);
    let view = match kinds
        .find(|kind| kind.from_timer)
        .filter(|_| !view.events.filter.selects_calls())
    {
        Some(kind) => view.clone().event(&kind.name),
        None => view.clone(),
    };
    Ok(if has_idle_tasks(recording) {
        view.ignore(Pattern::built_in(IDLE_LOOPS)?)
    } else {
        view
    })
}

fn has_idle_tasks(recording: &Recording) -> bool {
    recording.sources.iter().any(|source| {
        let mut threads = (0..source.catalog.threads.len() as u32).map(ThreadId);
        threads.any(|thread| source.catalog.is_idle_task(thread))
    })
}

fn has_waits(recording: &Recording) -> bool {
    const OF_WAITS: [&str; 5] = [
        "sched_switch",
        "context-switches",
        "offcpu-time",
        "wall-clock",
        POLLED_SWITCH,
    ];
    let mut kinds = recording.sources.iter().flat_map(|one| &one.catalog.kinds);
    kinds.any(|kind| OF_WAITS.iter().any(|name| kind.matches_name(name)))
}

/// The first command line that the recording holds, if it has exactly one input.
fn recorded_command(recording: &Recording) -> Option<String> {
    let [source] = &recording.sources[..] else {
        return None;
    };
    source
        .catalog
        .threads
        .iter()
        .find_map(|thread| source.catalog.host.command_line(thread.pid?))
}

/// Whether the sampled time on a CPU is too small a part of the elapsed time to explain it.
fn mostly_waited(sampled: &Profile) -> bool {
    let is_time = sampled.unit().measure == UnitKind::Nanoseconds;
    is_time
        && sampled
            .extent
            .is_some_and(|elapsed| sampled.total() < elapsed.length() / 4)
}

impl OverviewBuilder<'_, '_> {
    /// Adds the topics. Waits come before hot code if the program waited for longer than it ran.
    /// `own` is the profile of `of_samples`, which comes from [`sampled_view`].
    fn run(&mut self, mut of_samples: View, mut own: Profile) -> Result<()> {
        // If the timer took no sample, a view falls back on the events that record waits.
        if self.samples_cpu_time(&own)
            && *own.unit() != Unit::NANOSECONDS
            && let Some(timer) = self.sampled_kinds().next()
        {
            of_samples = of_samples.event(&timer.name);
            own = self.recording.view(&of_samples)?;
        }
        let is_sampled = own.series.sampled && !own.weight().is_heap() && own.why_empty().is_none();
        let has_columns = self
            .recording
            .sources
            .iter()
            .any(|one| one.catalog.kinds.iter().any(|kind| kind.is_column));
        let picks_spans = self.view.events.filter.selects_spans();
        let on_cpu = if is_sampled { own.total() } else { 0 };
        let waits_come_first = match self.overview.account() {
            Some(account) => account.waiting > account.cpu.total(),
            None => is_sampled && !picks_spans && mostly_waited(&own),
        };
        if waits_come_first {
            self.waits(on_cpu)?;
        }
        if is_sampled || picks_spans || self.samples_cpu_time(&own) {
            self.hot_code(&of_samples, &own)?;
        }
        if !picks_spans && !waits_come_first {
            self.waits(on_cpu)?;
        }
        if !self.has_waits && self.samples_cpu_time(&own) && self.is_of_perf_data() {
            self.note_waits(&own);
        }
        if !picks_spans && !has_columns {
            self.heap()?;
        }
        if self.overview.topics.is_empty() && !self.samples_cpu_time(&own) {
            self.hot_code(&of_samples, &own)?;
        }
        if self.overview.topics.is_empty() {
            let why_empty = own.why_empty().map(str::to_owned);
            self.overview.why_empty = why_empty.filter(|_| self.overview.not_seen.is_empty());
            self.suggest(&["summary"], "what it holds");
        } else if cfg!(feature = "explore") {
            self.suggest(&["explore"], "look around");
        }
        Ok(())
    }

    /// Whether every input is a perf.data, so that `trace record` is a way to record it again.
    fn is_of_perf_data(&self) -> bool {
        let mut sources = self.recording.sources.iter();
        sources.all(|source| source.format == PERF_DATA.name)
    }

    /// The event that the samples of time are of: in each input, the first that the view selects.
    fn sampled_kinds(&self) -> impl Iterator<Item = &EventKind> {
        let filter = &self.view.events.filter;
        let sources = self.recording.sources.iter();
        sources.filter_map(|one| one.catalog.kinds.iter().find(|it| filter.selects_kind(it)))
    }

    /// Whether `sampled` is of a timer that counts CPU time, even if that took no sample.
    fn samples_cpu_time(&self, sampled: &Profile) -> bool {
        let mut kinds = self.sampled_kinds().peekable();
        *sampled.weight() == Weight::Period
            && kinds.peek().is_some()
            && kinds.all(EventKind::is_cpu_timer)
    }

    fn profile(&self, view: &View) -> Result<Profile> {
        self.heaps.evaluate(self.recording, view)
    }

    /// Keeps the warnings of a profile that findings come from.
    fn keep_warnings(&mut self, profile: &Profile) {
        let known = &mut self.overview.warnings;
        let has_findings = profile.why_empty().is_none();
        // A filter has matched nothing only if it did so in every profile.
        if has_findings {
            known.retain(|note| {
                !note.is_about_unmatched_filter() || profile.warnings().contains(note)
            });
        }
        for warning in profile.warnings() {
            let is_new = match warning.is_about_unmatched_filter() {
                true => !self.has_kept_warnings,
                // One problem gives a warning with different figures under each weight. Keep only
                // the first.
                false => !known.iter().any(|known| known.kind() == warning.kind()),
            };
            // The heading lists the kinds of event already.
            if is_new && !warning.is_about_other_events() {
                known.push(warning.clone());
            }
        }
        self.has_kept_warnings |= has_findings;
    }

    fn add(
        &mut self,
        kind: &'static str,
        title: &str,
        profile: &Profile,
        findings: Vec<OverviewFinding>,
    ) -> &mut Topic {
        let series = &profile.series;
        let topic = Topic {
            kind,
            title: title.to_owned(),
            unit: profile.unit().clone(),
            total: profile.total(),
            whole: profile.total(),
            is_estimate: series.heap_facts.sample_interval.is_some()
                || series.counts_heap_calls && series.sampled,
            interval: figures::interval(profile, profile.weight(), profile.total()),
            findings,
        };
        self.overview.topics.push_mut(topic)
    }

    fn suggest(&mut self, words: &[&str], purpose: &'static str) {
        self.overview.next_commands.push(NextCommand {
            words: words.iter().map(|&word| word.to_owned()).collect(),
            purpose,
        });
    }
}
