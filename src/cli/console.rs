//! Standard error and the exit status: warnings, progress and failures.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use owo_colors::Style;

use crate::diagnostics::{ErrorKind, ReportNotice, Result, Warning};
use crate::input::Progress;
use crate::profile::Profile;
use crate::profile::query::Query;
use crate::render::text::{Paint, clean};
use crate::reports::listing::ListingOutcome;

#[derive(clap::Args)]
#[command(next_help_heading = "General")]
pub struct Settings {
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

pub struct Console {
    pub settings: Settings,
    /// The command line as it was typed, which the Windows recorder stores in a recording.
    #[cfg_attr(
        not(all(windows, target_arch = "x86_64")),
        allow(dead_code, reason = "only the Windows recorder reads it")
    )]
    pub arguments: Vec<std::ffi::OsString>,
    /// Printed last, where neither a pager nor a long report hides them.
    warnings: Vec<Warning>,
    offenders: Vec<String>,
    /// Why a budget that has not failed has not passed either.
    doubts: Vec<String>,
    status: u8,
}

impl Console {
    pub fn new(settings: Settings, arguments: Vec<std::ffi::OsString>) -> Self {
        // A Windows console shows escape sequences as text until it is told otherwise, which making these does.
        if cfg!(windows) {
            anstream::AutoStream::always_ansi(std::io::stdout());
            anstream::AutoStream::always_ansi(std::io::stderr());
        }
        Self {
            settings,
            arguments,
            warnings: Vec::new(),
            offenders: Vec::new(),
            doubts: Vec::new(),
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

    pub fn note(&mut self, notice: impl Into<Warning>) {
        self.warnings.push(notice.into());
    }

    /// Says why a report is empty, with a line for each input.
    pub fn explain(&mut self, why_empty: Option<&str>) {
        for reason in why_empty.unwrap_or_default().lines() {
            self.note(ReportNotice::Empty {
                reason: reason.to_owned(),
            });
        }
    }

    /// Prints a line to standard error at once.
    pub fn say(&self, label: &str, style: Style, message: &str) {
        let label = self
            .paint(anstream::AutoStream::choice(&std::io::stderr()))
            .with(style.bold(), label);
        // There is nowhere left to report a failure to print.
        writeln!(std::io::stderr(), "{label} {}", clean(message)).ok();
    }

    pub fn set_status(&mut self, status: u8) {
        self.status = status;
    }

    /// Ends with status 3 and these lines, if there are any.
    pub fn fail_budget(&mut self, offenders: Vec<String>) {
        self.offenders = offenders;
    }

    /// Ends with status 4 and this line, unless a budget was exceeded.
    pub fn doubt_budget(&mut self, why: String) {
        self.doubts.push(why);
    }

    /// Doubts the budget because of what a recording lacks, which the warnings name.
    pub fn mark_gate_incomplete(&mut self) {
        self.doubt_budget(
            "the recording is incomplete, so the budget may have been exceeded in what it lacks"
                .into(),
        );
    }

    pub fn fails_strictly(&self) -> bool {
        self.settings.strict && self.warnings.iter().any(|warning| !warning.is_note())
    }

    /// Runs a query, and keeps its warnings for the end.
    pub fn profile(&mut self, query: &Query) -> Result<Profile> {
        let profile = with_progress(&query.inputs.progress, || query.run())?;
        self.heed(&profile);
        Ok(profile)
    }

    pub fn heed(&mut self, profile: &Profile) {
        self.warn(profile.warnings().iter().cloned());
        self.explain(profile.why_empty());
    }

    pub fn conclude(&mut self, afterword: ListingOutcome) {
        self.warn(afterword.warnings);
        self.explain(afterword.why_empty.as_deref());
    }

    pub fn finish(self, outcome: Result<()>) -> ExitCode {
        let mut said = std::collections::HashSet::new();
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
            self.say(label, style, warning.message());
        }
        ExitCode::from(match outcome {
            Err(error) if error.kind() != ErrorKind::ClosedPipe => {
                self.say("error:", Style::new().red(), &error.message_with_hint());
                if error.kind() == ErrorKind::Usage {
                    2
                } else {
                    1
                }
            }
            _ if !self.offenders.is_empty() => {
                self.offenders
                    .iter()
                    .for_each(|line| self.say("over budget:", Style::new().red(), line));
                3
            }
            _ if !self.doubts.is_empty() => {
                self.doubts
                    .iter()
                    .for_each(|line| self.say("could not tell:", Style::new().red(), line));
                4
            }
            _ if self.status == 0 && self.fails_strictly() => {
                self.say(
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

/// Runs `work`, with a progress bar if it takes over half a second and someone is watching.
pub fn with_progress<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (working, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut wait = Duration::from_millis(500);
            let bar = ProgressBar::no_length();
            while finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let done = progress.done.load(Relaxed);
                let total = progress.total.load(Relaxed);
                let template = match total {
                    0 => "{spinner} reading {bytes}",
                    _ if done < total => "{spinner} reading [{bar:30}] {bytes} of {total_bytes}",
                    _ => "{spinner} naming addresses",
                };
                bar.set_style(
                    ProgressStyle::with_template(template)
                        .unwrap_or_else(|_| ProgressStyle::default_spinner())
                        .progress_chars("=> "),
                );
                bar.set_length(total);
                bar.set_position(done);
                bar.tick();
                wait = Duration::from_millis(100);
            }
            if wait < Duration::from_millis(500) {
                bar.finish_and_clear();
            }
        });
        let result = work();
        drop(working);
        result
    })
}
