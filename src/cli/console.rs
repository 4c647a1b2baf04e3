//! Standard error and the exit status: warnings, progress and failures.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use owo_colors::Style;

use crate::diagnostics::{ErrorKind, ReportNotice, Result, Warning};
use crate::input::ReadProgress;
use crate::profile::Profile;
use crate::profile::query::Query;
use crate::render::text::{Paint, escape_controls};
use crate::reports::listing::ListingOutcome;

// The flags that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "General")]
pub struct GlobalFlags {
    /// Exit with status 1 on any warning
    #[arg(long, global = true)]
    strict: bool,
    /// When to use colour; `auto` means on a terminal, unless NO_COLOR is set
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    /// Do not send long reports through $PAGER
    #[arg(long, global = true)]
    pub no_pager: bool,
}

/// Collects what a command has to say beside its report, and prints it and picks the exit status
/// when the command ends.
pub struct Console {
    pub settings: GlobalFlags,
    /// The command line as it was typed, which the Windows recorder stores in a recording.
    #[cfg_attr(
        not(all(windows, target_arch = "x86_64")),
        allow(dead_code, reason = "only the Windows recorder reads it")
    )]
    pub arguments: Vec<std::ffi::OsString>,
    /// These are printed last, where neither a pager nor a long report hides them.
    warnings: Vec<Warning>,
    /// The messages of the warnings that the report itself has shown.
    shown: HashSet<String>,
    /// A line for each thing that exceeded the `--fail-above` budget.
    offenders: Vec<String>,
    /// The reasons why a budget that was not exceeded could not be shown to hold either.
    undecided: Vec<String>,
    /// The exit status if nothing fails. `trace record` passes on that of its command.
    status: u8,
}

impl Console {
    pub fn new(settings: GlobalFlags, arguments: Vec<std::ffi::OsString>) -> Self {
        // A Windows console shows escape sequences as text until it is told otherwise. Creating
        // these streams tells it.
        if cfg!(windows) {
            anstream::AutoStream::always_ansi(std::io::stdout());
            anstream::AutoStream::always_ansi(std::io::stderr());
        }
        Self {
            settings,
            arguments,
            warnings: Vec::new(),
            shown: HashSet::new(),
            offenders: Vec::new(),
            undecided: Vec::new(),
            status: 0,
        }
    }

    /// Whether to colour a stream, given what `auto` would choose for it.
    pub fn paint(&self, automatic: anstream::ColorChoice) -> Paint {
        Paint(match self.settings.color {
            clap::ColorChoice::Auto => automatic != anstream::ColorChoice::Never,
            choice => choice == clap::ColorChoice::Always,
        })
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        self.warnings.extend(warnings);
    }

    /// Says that the report has shown these warnings, so that a terminal need not have them twice.
    /// A script still finds each on a line of its own, and they still count for `--strict`.
    pub fn mark_shown<'a>(&mut self, warnings: impl Iterator<Item = &'a Warning>) {
        if std::io::stdout().is_terminal() && std::io::stderr().is_terminal() {
            let messages = warnings.map(|warning| warning.message().to_owned());
            self.shown.extend(messages);
        }
    }

    pub fn note(&mut self, notice: impl Into<Warning>) {
        self.warnings.push(notice.into());
    }

    /// Says why a report is empty, with a line for each input.
    pub fn note_why_empty(&mut self, why_empty: Option<&str>) {
        for reason in why_empty.unwrap_or_default().lines() {
            self.note(ReportNotice::Empty {
                reason: reason.to_owned(),
            });
        }
    }

    /// Prints a line to standard error at once.
    pub fn print_now(&self, label: &str, style: Style, message: &str) {
        let label = self
            .paint(anstream::AutoStream::choice(&std::io::stderr()))
            .with(style.bold(), label);
        // There is nowhere left to report a failure to print.
        writeln!(std::io::stderr(), "{label} {}", escape_controls(message)).ok();
    }

    pub fn set_status(&mut self, status: u8) {
        self.status = status;
    }

    /// Ends with status 3 and these lines, if there are any.
    pub fn fail_budget(&mut self, offenders: Vec<String>) {
        self.offenders = offenders;
    }

    /// Ends with status 4 and this line, unless a budget was exceeded.
    pub fn mark_budget_undecided(&mut self, why: String) {
        self.undecided.push(why);
    }

    /// Marks the budget as undecided because a recording is incomplete. Its warnings say what is
    /// missing.
    pub fn mark_gate_incomplete(&mut self) {
        self.mark_budget_undecided(
            "the recording is incomplete, so the budget may have been exceeded in what it lacks"
                .into(),
        );
    }

    /// Whether `--strict` is set and there has been a warning, so that no output file may be
    /// replaced.
    pub fn fails_strictly(&self) -> bool {
        self.settings.strict && self.warnings.iter().any(|warning| !warning.is_note())
    }

    /// Runs a query, and keeps its warnings for the end.
    pub fn profile(&mut self, query: &Query) -> Result<Profile> {
        let profile = with_progress(&query.inputs.progress, || query.run())?;
        self.note_profile(&profile);
        Ok(profile)
    }

    /// Keeps a profile's warnings, and the reason why it is empty, for the end.
    pub fn note_profile(&mut self, profile: &Profile) {
        self.warn(profile.warnings().iter().cloned());
        self.note_why_empty(profile.why_empty());
    }

    /// Keeps a listing's warnings, and the reason why it is empty, for the end.
    pub fn note_listing(&mut self, outcome: ListingOutcome) {
        self.warn(outcome.warnings);
        self.note_why_empty(outcome.why_empty.as_deref());
    }

    /// Prints each distinct warning and any failure, and returns the exit status: 1 for an error, 2
    /// for a mistake in usage, 3 for an exceeded budget, and 4 for an undecided one.
    pub fn finish(self, outcome: Result<()>) -> ExitCode {
        let mut said: HashSet<_> = self.shown.iter().map(String::as_str).collect();
        for warning in self
            .warnings
            .iter()
            .filter(|warning| said.insert(warning.message()))
        {
            let (label, style) = if warning.is_note() {
                ("note:", Style::new().cyan())
            } else {
                ("warning:", Style::new().yellow())
            };
            self.print_now(label, style, warning.message());
        }
        ExitCode::from(match outcome {
            Err(error) if error.kind() != ErrorKind::ClosedPipe => {
                self.print_now("error:", Style::new().red(), &error.message_with_hint());
                if error.kind() == ErrorKind::Usage {
                    2
                } else {
                    1
                }
            }
            _ if !self.offenders.is_empty() => {
                self.offenders
                    .iter()
                    .for_each(|line| self.print_now("over budget:", Style::new().red(), line));
                3
            }
            _ if !self.undecided.is_empty() => {
                self.undecided
                    .iter()
                    .for_each(|line| self.print_now("could not tell:", Style::new().red(), line));
                4
            }
            _ if self.status == 0 && self.fails_strictly() => {
                self.print_now(
                    "error:",
                    Style::new().red(),
                    "--strict is set, and there were warnings",
                );
                1
            }
            _ => self.status,
        })
    }
}

/// What a progress bar shows at one moment.
pub struct BarState {
    /// One of indicatif's templates.
    pub template: &'static str,
    pub done: u64,
    pub total: u64,
}

/// Runs `work`, with a bar for the progress of reading.
pub fn with_progress<T>(progress: &ReadProgress, work: impl FnOnce() -> T) -> T {
    let state = || {
        let (done, total) = (progress.done.load(Relaxed), progress.total.load(Relaxed));
        let template = match total {
            0 => "{spinner} reading {bytes}",
            _ if done < total => "{spinner} reading [{bar:30}] {bytes} of {total_bytes}",
            _ => "{spinner} naming addresses",
        };
        Some(BarState {
            template,
            done,
            total,
        })
    };
    with_bar(state, work)
}

/// Runs `work`. If standard error is a terminal, that shows a bar whenever there has been a `state`
/// for half a second.
pub fn with_bar<T>(state: impl Fn() -> Option<BarState> + Send, work: impl FnOnce() -> T) -> T {
    const TICK: Duration = Duration::from_millis(100);
    const QUIET_TICKS: u32 = 4;
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (working, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut ticks, mut shown) = (0, None);
            while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let state = state();
                ticks = if state.is_some() { ticks + 1 } else { 0 };
                let Some(state) = state.filter(|_| ticks > QUIET_TICKS) else {
                    shown = None;
                    continue;
                };
                // Dropping the bar clears it.
                let bar = shown.get_or_insert_with(ProgressBar::no_length);
                bar.set_style(
                    ProgressStyle::with_template(state.template)
                        .unwrap_or_else(|_| ProgressStyle::default_spinner())
                        .progress_chars("=> "),
                );
                bar.set_length(state.total);
                bar.set_position(state.done);
                bar.tick();
            }
        });
        let result = work();
        drop(working);
        result
    })
}
