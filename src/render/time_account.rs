//! The line that divides a program's time, and the list of what a recording does not show.

use serde::Serialize;

use super::command_line::quoted;
use super::json::object;
use super::text::{Paint, duration, escape_controls, percent, quantity_with_unit};
use crate::analysis::TimeAccount;
use crate::diagnostics::{Gap, counted};
use crate::model::{RecordedSubject, SECOND, Unit};
use crate::reports::overview::{BlindSize, BlindSpot, Remedy};

/// Less starvation than this needs no explanation.
const MIN_EXPLAINED_NS: u64 = SECOND / 10;
/// The recorded command is repeated in advice if it is no longer than this.
const MAX_COMMAND_WIDTH: usize = 200;

fn counts_runnable(subject: Option<&RecordedSubject>) -> bool {
    subject.is_none_or(|subject| subject.counts_runnable)
}

/// The parts of the time, largest first, and then what is needed to understand them.
pub fn lines(
    account: &TimeAccount,
    subject: Option<&RecordedSubject>,
    paint: Paint,
) -> Vec<String> {
    let whole = account.whole();
    let mut parts = vec![
        (account.cpu.user, "user code"),
        (account.cpu.kernel, "kernel"),
    ];
    match counts_runnable(subject) {
        true => parts.extend([
            (account.waiting, "waiting"),
            (account.runnable, "starved of a CPU"),
        ]),
        false => parts.push((account.waiting, "waiting or starved of a CPU")),
    }
    parts.sort_by_key(|&(time, _)| std::cmp::Reverse(time));
    let part = |&(time, name): &(u64, &str)| match percent(time, whole) {
        share if share < 0.5 => format!("0% {name}"),
        share => format!("{share:.0}% {name} ({})", duration(time)),
    };
    let parts: Vec<_> = parts.iter().map(part).collect();
    let mut lines = vec![format!("{} {}", paint.bold("Time:"), parts.join(", "))];
    if whole.saturating_sub(account.elapsed) > account.elapsed / 20 {
        lines.push(format!(
            "      Threads overlapped, so 100% is {}. Waiting is the time in which none ran or was \
             ready to.",
            duration(whole)
        ));
    }
    if let Some(subject) = subject.filter(|subject| subject.cpus > 0)
        && account.runnable > (whole / 5).max(MIN_EXPLAINED_NS)
    {
        let active = account.elapsed.saturating_sub(account.waiting).max(1) as f64;
        let wanted = whole.saturating_sub(account.waiting) as f64 / active;
        let rivals = match subject.stops_threads {
            true => "other programs, and the sampler stopped them",
            false => "other programs and with the recorder",
        };
        lines.push(format!(
            "      On average {wanted:.1} threads wanted a CPU. They shared {} with {rivals}.",
            counted(subject.cpus.into(), "CPU")
        ));
    }
    lines
}

pub fn json(account: &TimeAccount, subject: Option<&RecordedSubject>) -> impl Serialize {
    object! {
        elapsed_ns: account.elapsed,
        user_ns: account.cpu.user,
        kernel_ns: account.cpu.kernel,
        waiting_ns: account.waiting,
        runnable_ns: counts_runnable(subject).then_some(account.runnable),
    }
}

/// What is missing and how large it is, as one sentence.
fn sentence(spot: &BlindSpot) -> String {
    let Some(BlindSize {
        weight,
        unit,
        whole,
    }) = &spot.size
    else {
        return spot.text.clone();
    };
    let share = whole.map(|whole| format!(" ({:.0}%)", percent(*weight, whole)));
    let amount = quantity_with_unit(*weight, unit);
    format!("{amount}{} {}", share.unwrap_or_default(), spot.text)
}

fn command_text(remedy: &Remedy) -> String {
    let recorded = remedy.command.as_ref().map(|words| {
        let text = Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ");
        let is_shown =
            (1..=MAX_COMMAND_WIDTH).contains(&text.len()) && !text.contains(char::is_control);
        format!(" {}", if is_shown { &text } else { "COMMAND" })
    });
    let Remedy { before, after, .. } = remedy;
    let text = format!("{before}{}{after}", recorded.unwrap_or_default());
    text.trim_start().to_owned()
}

/// The lines of one item of "Not seen", at most `width` wide unless a word or a command is wider.
pub fn blind_spot_lines(spot: &BlindSpot, width: usize, paint: Paint) -> Vec<String> {
    let mut lines = vec!["  -".to_owned()];
    for word in escape_controls(&sentence(spot)).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                *line += &format!(" {word}")
            }
            _ => lines.push(format!("    {word}")),
        }
    }
    if let Some(remedy) = &spot.remedy {
        let command = format!("      {}", command_text(remedy));
        let alternative = remedy
            .alternative
            .filter(|text| command.chars().count() + text.len() + 4 <= width)
            .map(|text| paint.dim(format_args!("  # {text}")));
        lines.push(command + &alternative.unwrap_or_default());
    }
    lines
}

pub fn blind_spot_json(spot: &BlindSpot) -> impl Serialize {
    #[derive(Serialize)]
    struct JsonBlindSpot<'a> {
        kind: &'static str,
        message: String,
        time_ns: Option<u64>,
        command: Option<String>,
        #[serde(flatten)]
        gap: Option<&'a Gap>,
    }
    let time = spot.size.as_ref().filter(|it| it.unit == Unit::NANOSECONDS);
    JsonBlindSpot {
        kind: spot.kind,
        message: sentence(spot),
        time_ns: time.map(|size| size.weight),
        command: spot.remedy.as_ref().map(command_text),
        gap: spot.warning.as_ref().and_then(|warning| warning.gap()),
    }
}
