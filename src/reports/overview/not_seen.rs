//! What a recording does not show, how large that is, and the command that would show it.

use std::collections::BTreeMap;

use super::OverviewBuilder;
use super::interpreters::{self, Language};
use crate::diagnostics::{Gap, GapScope, Warning};
use crate::model::{Addressing, Host, ModuleId, RecordedSubject, SECOND, Unit};
use crate::profile::Profile;
use crate::reports::top;

/// A part of the time is listed if it has at least 1/20 of the whole, and lasted at least this
/// long.
const MIN_SHARE_DIVISOR: u64 = 20;
const MIN_NANOSECONDS: u64 = SECOND / 50;
/// sudo has a `PATH` of its own, on which neither `trace` nor the program need be.
const SUDO: &str = r#"sudo env PATH="$PATH""#;

/// Something that the overview cannot show.
pub(crate) struct BlindSpot {
    /// A stable name for scripts to match.
    pub kind: &'static str,
    pub size: Option<BlindSize>,
    /// What is missing and why. It follows the size, if there is one.
    pub text: String,
    pub remedy: Option<Remedy>,
    /// The warning that says the same, if there is one.
    pub warning: Option<Warning>,
}

/// How much is missing, and of what whole if it is a part of one.
pub(crate) struct BlindSize {
    pub weight: u64,
    pub unit: Unit,
    pub whole: Option<u64>,
}

/// A shell command. It may have the recorded command in its middle, whose words need quoting.
pub(crate) struct Remedy {
    pub before: String,
    /// The recorded command. `None` if this has no place for it, and empty if the recording does
    /// not say what it was.
    pub command: Option<Vec<String>>,
    pub after: &'static str,
    /// Another way, in a few words.
    pub alternative: Option<&'static str>,
}

impl Remedy {
    pub(super) fn plain(before: String) -> Self {
        Self {
            before,
            command: None,
            after: "",
            alternative: None,
        }
    }

    pub(super) fn around(before: &str, command: &[String], after: &'static str) -> Self {
        Self {
            command: Some(command.to_vec()),
            after,
            ..Self::plain(before.to_owned())
        }
    }

    /// Runs `recorder`, which is `trace record` with some flags, on the same subject.
    fn record(recorder: &str, subject: &RecordedSubject) -> Self {
        if subject.pids.is_empty() {
            return Self::around(&format!("{recorder} --"), &subject.command, "");
        }
        let pids: String = subject
            .pids
            .iter()
            .map(|pid| format!(" --pid {pid}"))
            .collect();
        Self::plain(format!("{recorder}{pids} --duration 10s"))
    }

    fn or(self, alternative: &'static str) -> Self {
        Self {
            alternative: Some(alternative),
            ..self
        }
    }
}

impl BlindSpot {
    fn new(kind: &'static str, size: Option<BlindSize>, text: &str, remedy: Remedy) -> Self {
        Self {
            kind,
            size,
            text: text.to_owned(),
            remedy: Some(remedy),
            warning: None,
        }
    }
}

impl BlindSize {
    fn time(weight: u64, whole: Option<u64>) -> Self {
        Self {
            weight,
            unit: Unit::NANOSECONDS,
            whole,
        }
    }
}

fn is_notable(part: u64, whole: u64) -> bool {
    part >= MIN_NANOSECONDS.max(whole / MIN_SHARE_DIVISOR)
}

impl OverviewBuilder<'_, '_> {
    fn subject(&self) -> RecordedSubject {
        self.overview.subject.clone().unwrap_or_default()
    }

    /// Lists `kernel` nanoseconds that have no samples. If the input has no counters, the size is
    /// unknown.
    pub(super) fn note_kernel_time(&mut self, kernel: Option<u64>) {
        let whole = self.overview.account().map(|account| account.whole());
        if kernel
            .zip(whole)
            .is_some_and(|(part, whole)| !is_notable(part, whole))
        {
            return;
        }
        let subject = self.subject();
        let flags = if self.has_waits { " --off-cpu" } else { "" };
        let remedy = match subject.is_root {
            true => Remedy::record(&format!("trace record --sampler ptrace{flags}"), &subject),
            false => Remedy::record(&format!("{SUDO} trace record{flags}"), &subject)
                .or("or without root, add --sampler ptrace"),
        };
        let text = match kernel {
            Some(_) => "in the kernel, where this recording could take no samples",
            None => "the time in the kernel, however long that was: only user code was sampled",
        };
        let size = kernel.map(|part| BlindSize::time(part, whole));
        let spot = BlindSpot::new("kernel_time", size, text, remedy);
        self.overview.not_seen.push(spot);
    }

    /// Lists CPU time in user code that has no samples, unless the recorder has said why it has
    /// none.
    pub(super) fn note_time_between_samples(&mut self, nanoseconds: u64) {
        let mut warnings = self.overview.warnings.iter();
        if warnings.any(|it| matches!(it.scope(), Some(GapScope::Samples | GapScope::Everything))) {
            return;
        }
        let whole = self.overview.account().map(|account| account.whole());
        self.overview.not_seen.push(BlindSpot {
            kind: "unsampled_time",
            size: Some(BlindSize::time(nanoseconds, whole)),
            text:
                "on a CPU has no samples: it is of threads that --busiest left out, or that lived for \
                   only a few sampling periods and need a higher --frequency"
                    .to_owned(),
            remedy: None,
            warning: None,
        });
    }

    /// Lists the waits of a recording that has none. `sampled` is its profile of time on a CPU.
    pub(super) fn note_waits(&mut self, sampled: &Profile) {
        let (size, text) = match self.overview.account() {
            Some(account) if is_notable(account.waiting, account.whole()) => (
                BlindSize::time(account.waiting, Some(account.whole())),
                "of waiting, with no thread running: what it waited for was not recorded",
            ),
            Some(account) => {
                // Threads that hardly ran are idle by design, and would swamp the sum.
                let busiest = account.threads.iter().map(|one| one.on_cpu).max();
                let workers = account.threads.iter();
                let workers = workers.filter(|one| Some(one.on_cpu.saturating_mul(4)) >= busiest);
                let blocked = workers.fold(0, |sum: u64, one| sum.saturating_add(one.blocked));
                if blocked < MIN_NANOSECONDS.max(account.whole() / 4) {
                    return;
                }
                let text = "in which busy threads were blocked while others ran: their waits were \
                            not recorded";
                (BlindSize::time(blocked, None), text)
            }
            None if super::mostly_waited(sampled)
                && !self.view.events.filter.selects_threads_or_cpus() =>
            {
                let elapsed = sampled.extent.map_or(0, |extent| extent.length());
                (
                    BlindSize::time(elapsed - sampled.total(), Some(elapsed)),
                    "of the elapsed time has no samples, and waits were not recorded",
                )
            }
            None => return,
        };
        let mut sources = self.recording.sources.iter();
        let recorder = match sources.any(|source| source.catalog.host.release == Host::WINDOWS) {
            true => "trace record --wall",
            false => "trace record --off-cpu",
        };
        let remedy = Remedy::record(recorder, &self.subject());
        let spot = BlindSpot::new("waits", Some(size), text, remedy);
        self.overview.not_seen.push(spot);
    }

    /// Lists what polling could not find out about the waits. `stackless` nanoseconds of them have
    /// no stack, out of `whole`.
    pub(super) fn note_polled_waits(&mut self, stackless: u64, whole: u64) {
        let mut sources = self.recording.sources.iter();
        let subject = self.subject();
        if !sources.any(|source| source.catalog.has_polled_waits) {
            return;
        }
        let has_locks = self.overview.topics.iter().any(|one| one.kind == "locks")
            && self.overview.deadlocked.is_none();
        let (kind, size, text) = match has_locks {
            _ if is_notable(stackless, whole) => (
                "wait_stacks",
                Some(BlindSize::time(stackless, Some(whole))),
                "of waits without stacks: they were too short to catch, or their process may not be \
                 traced, and then a deadlock is not found either",
            ),
            true => (
                "wakers",
                None,
                "which thread released each lock or ended each wait, as that takes tracepoints",
            ),
            false => return,
        };
        let remedy = Remedy::record(&format!("{SUDO} trace record --off-cpu"), &subject);
        self.overview.not_seen.push(BlindSpot {
            // For root, it is the container or the kernel that has none.
            remedy: (!subject.is_root).then_some(remedy),
            kind,
            size,
            text: text.to_owned(),
            warning: None,
        });
    }

    /// Lists the interpreters on the stacks of `sampled` that hide their functions. `whole` is what
    /// its weights are parts of.
    pub(super) fn note_interpreters(&mut self, sampled: &Profile, whole: u64) {
        for (language, weight) in interpreters::hidden_weights(sampled) {
            if weight >= sampled.total() / 10 {
                let name = language.name();
                self.overview.not_seen.push(BlindSpot {
                    kind: "interpreted_frames",
                    size: Some(BlindSize {
                        weight,
                        unit: sampled.unit().clone(),
                        whole: Some(whole),
                    }),
                    text: format!(
                        "in or under {name} functions that have no names, since the stacks show \
                         only the interpreter"
                    ),
                    remedy: language.remedy(&self.subject()),
                    warning: None,
                });
            }
        }
    }

    /// Lists the modules of the user's whose functions have names but no lines. `own` is the
    /// profile of the user's code.
    pub(super) fn note_missing_debug_info(&mut self, own: &Profile, whole: u64) {
        let code = &*own.tables.code;
        let mut weights: BTreeMap<ModuleId, u64> = BTreeMap::new();
        let mut stripped = Vec::new();
        for function in top::all_functions(own) {
            let Some(frame) = own.tables.entries.frame(function.row) else {
                continue;
            };
            let details = code.details(frame.function);
            // A perf map says where a function is declared, and no more.
            let lacks_lines = matches!(code[details.module].addressing, Addressing::Jit(_))
                || code.strings[details.file].is_empty();
            if function.name().starts_with('[') {
                let is_large = function.total_weight() > own.total() / 10;
                stripped.extend(is_large.then_some(details.module));
            } else if lacks_lines {
                *weights.entry(details.module).or_default() += function.self_weight();
            }
        }
        // A module that lacks even names has a warning of its own.
        weights.retain(|id, weight| *weight > own.total() / 5 && !stripped.contains(id));
        let mut listed = self.overview.not_seen.iter();
        let has_advice = listed.any(|spot| spot.kind == "interpreted_frames");
        for (id, weight) in weights {
            let module = &code[id];
            let is_rust = code.functions.iter().any(|function| {
                &code.strings[function.module_name] == module.short_name()
                    && code.strings[function.name].starts_with("std::rt::lang_start")
            });
            let is_packaged = ["/usr/bin/", "/usr/sbin/", "/usr/lib", "/bin/", "/sbin/"]
                .iter()
                .any(|folder| module.path.starts_with(folder));
            let lacks = format!("{} has no debug info", module.short_name());
            let (cause, remedy) = match module.addressing {
                // The profiler that names interpreted functions gives lines too.
                Addressing::Jit(_) if has_advice => continue,
                Addressing::Jit(_) => (
                    "the runtime's map of its generated code has only names".to_owned(),
                    Language::of_generated_code(code).and_then(|it| it.remedy(&self.subject())),
                ),
                Addressing::FileOffset if is_packaged => (
                    lacks + "; install its debug package, or add --debuginfod",
                    None,
                ),
                Addressing::FileOffset if is_rust => {
                    let build = "CARGO_PROFILE_RELEASE_DEBUG=true cargo build --release";
                    let other = "or debug = true under [profile.release], or rustc -g";
                    (lacks, Some(Remedy::plain(build.to_owned()).or(other)))
                }
                Addressing::FileOffset => (lacks + "; build it with -g, and do not strip it", None),
                _ => continue,
            };
            self.overview.not_seen.push(BlindSpot {
                kind: "no_debug_info",
                size: Some(BlindSize {
                    weight,
                    unit: own.unit().clone(),
                    whole: Some(whole),
                }),
                text: format!("has no source lines or inlined functions, as {cause}"),
                remedy,
                warning: None,
            });
        }
    }

    /// Puts the largest first, and adds every warning that is more than a note.
    pub(super) fn finish_not_seen(&mut self) {
        let overview = &mut self.overview;
        let share = |spot: &BlindSpot| {
            let size = spot.size.as_ref()?;
            (u128::from(size.weight) << 16).checked_div(size.whole?.into())
        };
        overview
            .not_seen
            .sort_by_key(|spot| std::cmp::Reverse(share(spot)));
        let only_input = match &self.recording.sources[..] {
            [source] => format!("{}: ", source.name),
            _ => String::new(),
        };
        let mut gaps = 0;
        for warning in overview.warnings.iter().filter(|one| !one.is_note()) {
            let mut spots = overview.not_seen.iter_mut();
            // That gap is of the whole recording, and the account has the size for this slice.
            if let Some(Gap::KernelNotSampled { .. }) = warning.gap() {
                if let Some(spot) = spots.find(|spot| spot.kind == warning.kind()) {
                    spot.warning = Some(warning.clone());
                }
                continue;
            }
            let message = warning.message();
            let spot = BlindSpot {
                kind: warning.kind(),
                size: None,
                text: message.strip_prefix(&only_input).unwrap_or(message).into(),
                remedy: None,
                warning: Some(warning.clone()),
            };
            // A part of the program that is missing altogether matters most.
            match warning.scope() {
                Some(_) => overview.not_seen.insert(gaps, spot),
                None => overview.not_seen.push(spot),
            }
            gaps += usize::from(warning.scope().is_some());
        }
    }
}
