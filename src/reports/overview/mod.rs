//! The overview report: the most important findings in a recording, and commands that show more.

mod code;
mod heap;
mod holders;
mod waits;

use std::borrow::Cow;
use std::sync::Arc;

use super::annotate::Annotator;
use super::heap::figures;
use super::summary::Summary;
use crate::analysis::{AnalysisResult, ResidentMemory};
use crate::diagnostics::{Result, Warning};
use crate::model::{Set, ThreadId, Unit, UnitKind};
use crate::profile::build::assemble::evaluate_with_heap;
use crate::profile::{Pattern, Profile, View};
use crate::recording::Recording;

/// The idle loops of OSv and Linux, whose samples are left out of the hot code.
const IDLE_LOOPS: &str = r"/^(sched::cpu::idle\b|cpu_startup_entry$)/";

/// A recording's summary, its main findings by topic, and the commands to try next.
pub(crate) struct Overview {
    pub summary: Summary,
    /// The command line that was recorded, if the input says.
    pub command: Option<String>,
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
/// `holders.rs` and `waits.rs` each add their topics.
struct OverviewBuilder<'a, 'r> {
    /// Whether the warnings of any profile that is not empty have been kept yet.
    has_kept_warnings: bool,
    recording: &'r Recording,
    view: &'a View,
    /// The analysis of each source's heap, once it has run. It serves every weight of the heap.
    heaps: Vec<Cow<'r, AnalysisResult>>,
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
        let summary = Summary::new(
            recording,
            &View {
                events: view.events.clone(),
                ..View::new()
            },
        )?;
        let overview = Self {
            warnings: summary.warnings().to_vec(),
            summary,
            command: recorded_command(recording),
            resident: None,
            is_heap_sampled: false,
            topics: Vec::new(),
            next_commands: Vec::new(),
            why_empty: None,
        };
        let mut builder = OverviewBuilder {
            has_kept_warnings: false,
            recording,
            view,
            heaps: Vec::new(),
            annotator,
            overview,
        };
        builder.run()?;
        Ok(builder.overview)
    }

    /// The time from the first event to the last in nanoseconds, if the recording has timestamps.
    pub fn length(&self) -> Option<u64> {
        self.summary.time().map(|time| time.end() - time.start())
    }

    pub fn thread_count(&self) -> u64 {
        self.summary
            .thread_counts()
            .map(|(id, ..)| id)
            .collect::<Set<_>>()
            .len() as u64
    }

    /// Whether every warning is only a note.
    pub fn is_trusted(&self) -> bool {
        self.warnings.iter().all(Warning::is_note)
    }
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
    /// Adds the topics. Waits come before hot code if the program spent most of its time waiting.
    fn run(&mut self) -> Result<()> {
        let of_samples = self.sampled_view()?;
        let own = self.recording.view(&of_samples)?;
        let is_sampled = own.series.sampled && !own.weight().is_heap() && own.why_empty().is_none();
        let has_columns = self
            .recording
            .sources
            .iter()
            .any(|one| one.catalog.kinds.iter().any(|kind| kind.is_column));
        let picks_spans = self.view.events.filter.selects_spans();
        let on_cpu = if is_sampled { own.total() } else { 0 };
        let waits_come_first = is_sampled && !picks_spans && mostly_waited(&own);
        if waits_come_first {
            self.waits(on_cpu)?;
        }
        if is_sampled || picks_spans {
            self.hot_code(&of_samples, &own)?;
        }
        if !picks_spans && !waits_come_first {
            self.waits(on_cpu)?;
        }
        if !picks_spans && !has_columns {
            self.heap()?;
        }
        if self.overview.topics.is_empty() {
            self.hot_code(&of_samples, &own)?;
        }
        if self.overview.topics.is_empty() {
            self.overview.why_empty = own.why_empty().map(str::to_owned);
            self.suggest(&["summary"], "what it holds");
        } else if cfg!(feature = "explore") {
            self.suggest(&["explore"], "look around");
        }
        Ok(())
    }

    /// The view that shows where CPU time went. Some inputs add up events of all kinds by default,
    /// so this picks the timer's samples alone, and it leaves out idle CPUs.
    fn sampled_view(&self) -> Result<View> {
        let mut kinds = self
            .recording
            .sources
            .iter()
            .flat_map(|source| &source.catalog.kinds);
        let view = match kinds
            .find(|kind| kind.from_timer)
            .filter(|_| !self.view.events.filter.selects_calls())
        {
            Some(kind) => self.view.clone().event(&kind.name),
            None => self.view.clone(),
        };
        Ok(if self.has_idle_tasks() {
            view.ignore(Pattern::built_in(IDLE_LOOPS)?)
        } else {
            view
        })
    }

    fn profile(&self, view: &View) -> Result<Profile> {
        evaluate_with_heap(self.recording, view, &self.heaps)
    }

    fn has_idle_tasks(&self) -> bool {
        self.recording.sources.iter().any(|source| {
            let mut threads = (0..source.catalog.threads.len() as u32).map(ThreadId);
            threads.any(|thread| source.catalog.is_idle_task(thread))
        })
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
    ) {
        let series = &profile.series;
        let topic = Topic {
            kind,
            title: title.to_owned(),
            unit: profile.unit().clone(),
            total: profile.total(),
            is_estimate: series.heap_facts.sample_interval.is_some()
                || series.counts_heap_calls && series.sampled,
            interval: figures::interval(profile, profile.weight(), profile.total()),
            findings,
        };
        self.overview.topics.push(topic);
    }

    fn suggest(&mut self, words: &[&str], purpose: &'static str) {
        self.overview.next_commands.push(NextCommand {
            words: words.iter().map(|&word| word.to_owned()).collect(),
            purpose,
        });
    }
}
