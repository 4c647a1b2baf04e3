//! The overview of a recording, as text that fits one screen, and as JSON.

use std::io::Write;

use super::abbreviations::short_label;
use super::envelope::JsonEnvelope;
use super::json::{object, streamed};
use super::text::{Paint, duration, escape_controls, percent, quantity, quantity_with_unit};
use super::top::purpose_line;
use super::waits::locks::{deadlock_lines, deadlocks_json};
use super::{killed, resident, time_account};
use crate::diagnostics::{Result, Warning, counted};
use crate::model::{Unit, base_name};
use crate::render::command_line::{CommandLine, quoted};
use crate::reports::overview::{BlindSpot, HotLine, NextCommand, Overview, OverviewFinding, Topic};
use crate::reports::waits::processes::brief_command;

/// The lines of the screen that an overview must fit. The warnings, which follow on standard error,
/// take some of them.
const HEIGHT: usize = 40;
/// The columns of the screen that an overview must fit.
const WIDTH: usize = 120;
/// The text suggests at most this many commands to run next, and one fewer beside resident memory.
const MAX_COMMANDS: usize = 6;
/// The lines that the items of "Not seen" may take. The first item is shown however long it is.
const MAX_NOT_SEEN_LINES: usize = 10;
/// The lines that deadlocks may take. `trace locks` has them all.
const MAX_DEADLOCK_LINES: usize = 10;
/// The heading names at most this many kinds of event, and counts the others.
const MAX_EVENT_KINDS: usize = 3;

/// Escapes `text` and makes it one line of at most `width` characters, which ends in `...` if it
/// was cut.
fn truncated(text: &str, width: usize) -> String {
    let text = escape_controls(text).replace('\t', " ");
    match text.char_indices().nth(width.saturating_sub(3)) {
        Some((end, _)) if text.chars().count() > width => format!("{}...", &text[..end]),
        _ => text,
    }
}

/// A suggested command, quoted for a shell, with the flags and files of the user's own command
/// line.
fn command_text(next: &NextCommand, line: &CommandLine) -> String {
    let arguments = next.words.iter().map(|word| quoted(word));
    ["trace".to_owned()]
        .into_iter()
        .chain(arguments)
        .chain(line.words())
        .collect::<Vec<_>>()
        .join(" ")
}

/// The first lines of an overview: what was recorded, its events, and where its time went.
fn heading_lines(overview: &Overview, line: &CommandLine, paint: Paint) -> Vec<String> {
    let summary = &overview.summary;
    let name = if let [file] = &line.files[..] {
        file.clone()
    } else {
        counted(line.files.len() as u64, "file")
    };
    let mut facts = Vec::new();
    let formats = summary.formats().join(" and ");
    // `perf.data: perf.data` would only say the same thing twice.
    if base_name(&name) != formats {
        facts.push(formats);
    }
    if let Some(command) = &overview.command {
        facts.push(format!("`{}`", brief_command(command)));
    }
    if let count @ 1.. = overview.thread_count() {
        facts.push(counted(count, "thread"));
    }
    if let Some(pause) = overview.snapshot().and_then(|it| it.pause_nanoseconds) {
        facts.push(format!("stopped for {}", duration(pause)));
    } else if let Some(length @ 1..) = overview.length() {
        facts.push(format!("recorded for {}", duration(length)));
    }
    let first = match facts.is_empty() {
        true => name,
        false => format!("{name}: {}", facts.join(", ")),
    };

    if overview.snapshot().is_some() {
        return vec![paint.bold(truncated(&first, WIDTH))];
    }

    let mut kinds: Vec<_> = summary.event_counts().collect();
    kinds.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut events: Vec<_> = kinds
        .iter()
        .take(MAX_EVENT_KINDS)
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    if let others @ 1.. = kinds.len().saturating_sub(MAX_EVENT_KINDS) {
        events.push(counted(others as u64, "other kind"));
    }
    let events = if events.is_empty() {
        "none".to_owned()
    } else {
        events.join(", ")
    };

    let mut lines = vec![
        paint.bold(truncated(&first, WIDTH)),
        truncated(&format!("Events: {events}"), WIDTH),
    ];
    if let Some(account) = overview.account() {
        let subject = overview.subject.as_ref();
        lines.extend(time_account::lines(account, subject, paint));
    }
    lines
}

/// The first items of "Not seen", as many as there is room for.
fn shown_blind_spots(overview: &Overview) -> &[BlindSpot] {
    let mut lines = 0;
    let fitting = overview.not_seen.iter().take_while(|spot| {
        lines += time_account::blind_spot_lines(spot, WIDTH, Paint(false)).len();
        lines <= MAX_NOT_SEEN_LINES
    });
    &overview.not_seen[..fitting.count().max(1).min(overview.not_seen.len())]
}

/// The warnings that the text has in full, and that need not be printed again after it.
pub fn shown_warnings(overview: &Overview) -> impl Iterator<Item = &Warning> {
    let spots = shown_blind_spots(overview).iter();
    spots.filter_map(|spot| spot.warning.as_ref())
}

/// The sections on deadlocks and on what was not seen, each after a blank line.
fn alarm_lines(overview: &Overview, paint: Paint) -> Vec<String> {
    let mut lines = Vec::new();
    let reports = overview.deadlocked.iter();
    for cycle in reports.flat_map(|report| deadlock_lines(report, paint)) {
        lines.extend([String::new(), cycle[0].clone()]);
        lines.extend(cycle[1..].iter().map(|line| truncated(line, WIDTH)));
    }
    if lines.len() > MAX_DEADLOCK_LINES {
        lines.truncate(MAX_DEADLOCK_LINES - 1);
        lines.push("  and more, which `trace locks` lists".to_owned());
    }
    let shown = shown_blind_spots(overview);
    if !shown.is_empty() {
        let omitted = match overview.not_seen.len() - shown.len() {
            0 => String::new(),
            count => format!(" ({count} more in the warnings and in --format json)"),
        };
        lines.extend([String::new(), paint.bold("Not seen") + &omitted]);
    }
    let of_spot = |spot| time_account::blind_spot_lines(spot, WIDTH, paint);
    lines.extend(shown.iter().flat_map(of_spot));
    lines
}

/// A finding's line, with as many of its callers as fit, and then its hottest source lines and
/// other details.
fn finding_lines(topic: &Topic, finding: &OverviewFinding, paint: Paint) -> Vec<String> {
    /// The width of the figures before a finding's label.
    const INDENT: usize = 21;
    let share = percent(finding.weight, topic.whole);
    let figures = format!("{share:6.1}% {:>11}", quantity(finding.weight, &topic.unit));
    let label = match topic.kind.starts_with("hot_") && finding.label.len() > WIDTH / 2 {
        true => truncated(&short_label(&finding.label), WIDTH - INDENT),
        false => truncated(&finding.label, WIDTH - INDENT),
    };
    let callers: String = finding
        .callers
        .iter()
        .map(|caller| format!(" <- {}", truncated(&short_label(caller), 40)))
        .collect();
    let room = WIDTH - INDENT - label.chars().count();
    let callers = if room > 12 {
        truncated(&callers, room)
    } else {
        String::new()
    };
    let mut lines = vec![format!(
        "{}  {}{}",
        paint.heat(share, figures),
        paint.name(share, &label),
        paint.dim(callers)
    )];
    let source = |line: &HotLine| {
        let is_all = line.weight == finding.weight;
        let share = if is_all {
            "all".to_owned()
        } else {
            format!("{:.1}%", percent(line.weight, topic.whole))
        };
        format!(
            "{share} at {}:{}  {}",
            base_name(&line.file),
            line.line,
            line.text.as_deref().unwrap_or_default()
        )
    };
    let details = finding
        .lines
        .iter()
        .map(source)
        .chain(
            finding
                .by_caller
                .iter()
                .map(|part| purpose_line(part, topic.whole)),
        )
        .chain(finding.details.iter().cloned());
    lines.extend(details.map(|text| {
        format!(
            "{:INDENT$}  {}",
            "",
            truncated(text.trim_end(), WIDTH - INDENT - 2)
        )
    }));
    lines
}

/// A topic's heading, and the lines of each of its findings.
struct TopicText {
    kind: &'static str,
    heading: String,
    findings: Vec<Vec<String>>,
}

impl TopicText {
    /// The number of lines, including the heading and the blank line before it.
    fn height(&self) -> usize {
        2 + self.findings.iter().map(Vec::len).sum::<usize>()
    }
}

/// Makes `topics` fit in `height` lines. It drops the last finding of the tallest topic while any
/// has more than one, and then whole topics from the end. A topic on churn outlasts the details of
/// the heap's other topics, which often name the same line.
fn cut_to_fit(topics: &mut Vec<TopicText>, height: usize) {
    while topics.iter().map(TopicText::height).sum::<usize>() > height {
        let is_churn = |topic: &TopicText| matches!(topic.kind, "short_lived" | "copied");
        let has_details = |topic: &&mut TopicText| {
            matches!(topic.kind, "pinned" | "leaks" | "holders" | "peak") && topic.height() > 3
        };
        let ends_in_churn = topics.last().is_some_and(is_churn);
        let several = topics.iter_mut().filter(|topic| topic.findings.len() > 1);
        if let Some(tallest) = several.max_by_key(|topic| topic.height()) {
            tallest.findings.pop();
        } else if ends_in_churn && let Some(topic) = topics.iter_mut().rfind(has_details) {
            topic.findings[0].pop();
        } else {
            topics.pop();
        }
    }
}

pub fn write_text(
    out: &mut dyn Write,
    overview: &Overview,
    line: &CommandLine,
    paint: Paint,
) -> Result<()> {
    let topic_text = |topic: &Topic| {
        let total = match topic.total {
            0 if overview
                .warnings
                .iter()
                .any(|warning| warning.scope().is_some()) =>
            {
                "nothing in the part that was recorded".to_owned()
            }
            0 if topic.is_estimate => "nothing sampled".to_owned(),
            0 => "nothing".to_owned(),
            total if topic.title.to_lowercase().starts_with(topic.unit.name()) => {
                quantity(total, &topic.unit)
            }
            total => quantity_with_unit(total, &topic.unit),
        };
        let total = match topic
            .interval
            .map(|ends| ends.map(|end| quantity(end, &topic.unit)))
        {
            _ if !topic.is_estimate || topic.total == 0 => total,
            Some([least, most]) => format!("about {total} ({least} to {most})"),
            None => format!("about {total}"),
        };
        let total = match topic.kind {
            // These are other views of the time that the topic before them has.
            "hot_callers" | "hot_libraries" => String::new(),
            "waits" | "locks" if topic.whole > topic.total => {
                format!(": {total}, of {} of thread time", duration(topic.whole))
            }
            _ => format!(": {total}"),
        };
        let findings = topic
            .findings
            .iter()
            .map(|finding| finding_lines(topic, finding, paint));
        TopicText {
            kind: topic.kind,
            heading: format!("{}{total}", paint.bold(escape_controls(&topic.title))),
            findings: findings.collect(),
        }
    };
    let mut lines = heading_lines(overview, line, paint);
    lines.extend(killed::lines(overview, paint));
    lines.extend(alarm_lines(overview, paint));
    if let Some(resident) = &overview.resident {
        lines.push(String::new());
        lines.extend(resident::overview_lines(
            resident,
            overview.is_heap_sampled,
            paint,
        ));
    }
    let mut next_commands: Vec<_> = overview.next_commands.iter().collect();
    // The last command is always kept, since it leads to all that the overview leaves out.
    let max_commands = MAX_COMMANDS - usize::from(overview.resident.is_some());
    if next_commands.len() > max_commands {
        next_commands.drain(max_commands - 1..next_commands.len() - 1);
    }
    // A process that grew until it was killed had its peak at its end, and what it allocated in all
    // is beside the point. Those topics would only take the room of the others.
    let has_growth = overview
        .topics
        .iter()
        .any(|one| one.kind.starts_with("grown"));
    let is_of_all_time = |topic: &Topic| {
        matches!(topic.kind, "peak" | "allocations")
            || topic.kind.starts_with("hot_") && topic.unit == Unit::BYTES
    };
    let is_shown = |topic: &&Topic| !(has_growth && is_of_all_time(topic));
    let mut topics: Vec<_> = overview
        .topics
        .iter()
        .filter(is_shown)
        .map(topic_text)
        .collect();
    let fixed_height =
        lines.len() + 2 + next_commands.len() + overview.warnings.len().min(HEIGHT / 8);
    cut_to_fit(&mut topics, HEIGHT.saturating_sub(fixed_height));
    for TopicText {
        heading, findings, ..
    } in topics
    {
        lines.extend(
            [String::new(), heading]
                .into_iter()
                .chain(findings.concat()),
        );
    }
    lines.extend([String::new(), paint.bold("Next")]);
    let commands: Vec<_> = next_commands
        .iter()
        .map(|next| escape_controls(&command_text(next, line)).into_owned())
        .collect();
    let width = commands
        .iter()
        .map(|command| command.chars().count())
        .filter(|&width| width < WIDTH * 2 / 3)
        .max();
    for (command, next) in commands.iter().zip(next_commands) {
        let purpose = paint.dim(format_args!("# {}", next.purpose));
        lines.push(format!("  {command:0$}  {purpose}", width.unwrap_or(0)));
    }
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

pub fn write_json(out: &mut dyn Write, overview: &Overview, line: &CommandLine) -> Result<()> {
    let topics = overview.topics.iter().map(|topic| {
        let findings = topic.findings.iter().map(|finding| {
            let lines = finding.lines.iter().map(|line| {
                object! {
                    file: &line.file,
                    line: line.line,
                    weight: topic.unit.amount(line.weight),
                    text: &line.text,
                }
            });
            object! {
                label: &finding.label,
                weight: topic.unit.amount(finding.weight),
                callers: &finding.callers,
                by_caller: Vec::from_iter(finding.by_caller.iter().map(|part| {
                    object! { weight: topic.unit.amount(part.weight), callers: &part.callers }
                })),
                lines: lines.collect::<Vec<_>>(),
                details: &finding.details,
            }
        });
        object! {
            kind: topic.kind,
            title: &topic.title,
            unit: topic.unit.name(),
            total: topic.unit.amount(topic.total),
            whole: topic.unit.amount(topic.whole),
            is_estimate: topic.is_estimate,
            interval: topic.interval,
            findings: findings.collect::<Vec<_>>(),
        }
    });
    let commands = overview
        .next_commands
        .iter()
        .map(|next| object! { command: command_text(next, line), purpose: next.purpose });
    let events = overview
        .summary
        .event_counts()
        .map(|(name, count)| object! { name: name, count: count });
    let subject = overview.subject.as_ref();
    let time = overview.account().map(|it| time_account::json(it, subject));
    let deadlocks = overview.deadlocked.as_ref().map(deadlocks_json);
    let not_seen = overview.not_seen.iter().map(time_account::blind_spot_json);
    JsonEnvelope::open(out)?
        .field("files", &line.files)?
        .field("formats", overview.summary.formats())?
        .field("command", &overview.command)?
        .field("duration_ns", overview.length())?
        .field(
            "pause_ns",
            overview.snapshot().and_then(|it| it.pause_nanoseconds),
        )?
        .field("threads", overview.thread_count())?
        .field("events", streamed(events))?
        .field("trusted", overview.is_trusted())?
        .field("time", time)?
        .field("killed", streamed(overview.killed.iter().map(killed::json)))?
        .field("growth", overview.growth.as_ref().map(killed::growth_json))?
        .field("deadlocks", deadlocks.unwrap_or_default())?
        .field("resident", overview.resident.as_deref().map(resident::json))?
        .field("topics", streamed(topics))?
        .field("commands", streamed(commands))?
        .field("not_seen", streamed(not_seen))?
        .finish(&overview.warnings)
}
