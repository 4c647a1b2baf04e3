//! An overview as one screen of text, and as JSON.

use std::io::Write;

use super::text::{Paint, clean, duration, percent, quantity, quantity_with_unit};
use super::{kinds_of, not_seen, object, write_json};
use crate::diagnostics::{Result, Warning, counted};
use crate::model::base_name;
use crate::reports::overview::{Finding, HotLine, NextCommand, Overview, Topic};
use crate::reports::waits::processes::brief_command;
use crate::ui::command_line::{CommandLine, quoted};

/// The size of the screen. Warnings, which follow on standard error, take some of its height.
const HEIGHT: usize = 40;
const WIDTH: usize = 120;
const MOST_STEPS: usize = 6;
/// The warnings that follow have every gap in full.
const MOST_GAPS: usize = 4;
const KINDS_OF_EVENT: usize = 3;

/// `text` as one line that fits in `width`.
fn fitted(text: &str, width: usize) -> String {
    let text = clean(text).replace('\t', " ");
    match text.char_indices().nth(width.saturating_sub(3)) {
        Some((end, _)) if text.chars().count() > width => format!("{}...", &text[..end]),
        _ => text,
    }
}

fn command(step: &NextCommand, line: &CommandLine) -> String {
    let own = step.words.iter().map(|word| quoted(word));
    ["trace".to_owned()]
        .into_iter()
        .chain(own)
        .chain(line.words())
        .collect::<Vec<_>>()
        .join(" ")
}

fn heading(overview: &Overview, line: &CommandLine, paint: Paint) -> Vec<String> {
    let summary = &overview.summary;
    let name = if let [file] = &line.files[..] {
        file.clone()
    } else {
        counted(line.files.len() as u64, "file")
    };
    let mut first = format!("{name}: {}", summary.formats().join(" and "));
    if let Some(command) = &overview.command {
        first += &format!(" of `{}`", brief_command(command));
    }
    if let Some(length) = overview.length() {
        first += &format!(", {}", duration(length));
    }
    if let count @ 1.. = overview.thread_count() {
        first += &format!(", {}", counted(count, "thread"));
    }

    let mut kinds: Vec<_> = summary.event_counts().collect();
    kinds.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut events: Vec<_> = kinds
        .iter()
        .take(KINDS_OF_EVENT)
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    if let others @ 1.. = kinds.len().saturating_sub(KINDS_OF_EVENT) {
        events.push(counted(others as u64, "other kind"));
    }
    let events = if events.is_empty() {
        "none".to_owned()
    } else {
        events.join(", ")
    };

    let mut faults: Vec<_> = overview
        .warnings
        .iter()
        .filter(|one| !one.is_note())
        .map(|one| one.kind().replace('_', " "))
        .collect();
    faults.dedup();
    let trust = match overview.is_trusted() {
        true => "no sign of lost events, broken stacks or missing names".to_owned(),
        false => format!(
            "take care ({}); the warnings say what to do",
            faults.join(", ")
        ),
    };
    let mut lines = vec![
        paint.bold(fitted(&first, WIDTH)),
        fitted(&format!("Events: {events}"), WIDTH),
        fitted(&format!("Trust: {trust}"), WIDTH),
    ];
    let gaps = overview
        .warnings
        .iter()
        .filter_map(Warning::gap)
        .take(MOST_GAPS);
    lines.extend(gaps.map(|gap| fitted(&format!("Not seen: {gap}"), WIDTH)));
    lines
}

fn finding_lines(topic: &Topic, finding: &Finding, paint: Paint) -> Vec<String> {
    const INDENT: usize = 21;
    let share = percent(finding.weight, topic.total);
    let figures = format!("{share:6.1}% {:>11}", quantity(finding.weight, &topic.unit));
    let label = fitted(&finding.label, WIDTH - INDENT);
    let callers: String = finding
        .callers
        .iter()
        .map(|caller| format!(" <- {}", fitted(caller, 40)))
        .collect();
    let room = WIDTH - INDENT - label.chars().count();
    let callers = if room > 12 {
        fitted(&callers, room)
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
            format!("{:.1}%", percent(line.weight, topic.total))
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
        .chain(finding.details.iter().cloned());
    lines.extend(details.map(|text| {
        format!(
            "{:INDENT$}  {}",
            "",
            fitted(text.trim_end(), WIDTH - INDENT - 2)
        )
    }));
    lines
}

/// A topic's heading, and the lines of each of its findings.
struct Block {
    heading: String,
    findings: Vec<Vec<String>>,
}

impl Block {
    fn height(&self) -> usize {
        2 + self.findings.iter().map(Vec::len).sum::<usize>()
    }
}

/// Drops the least of what the tallest topics have, and then whole topics from the end.
fn cut_to_fit(blocks: &mut Vec<Block>, height: usize) {
    while blocks.iter().map(Block::height).sum::<usize>() > height {
        match blocks
            .iter_mut()
            .filter(|block| block.findings.len() > 1)
            .max_by_key(|block| block.height())
        {
            Some(tallest) => drop(tallest.findings.pop()),
            None => drop(blocks.pop()),
        }
    }
}

pub fn write_text(
    out: &mut dyn Write,
    overview: &Overview,
    line: &CommandLine,
    paint: Paint,
) -> Result<()> {
    let block = |topic: &Topic| {
        let total = match topic.total {
            0 if overview
                .warnings
                .iter()
                .any(|warning| warning.scope().is_some()) =>
            {
                "nothing in the part that was recorded".to_owned()
            }
            0 => "nothing".to_owned(),
            total if topic.title.to_lowercase().starts_with(topic.unit.name()) => {
                quantity(total, &topic.unit)
            }
            total => quantity_with_unit(total, &topic.unit),
        };
        let findings = topic
            .findings
            .iter()
            .map(|finding| finding_lines(topic, finding, paint));
        Block {
            heading: format!("{}: {total}", paint.bold(clean(&topic.title))),
            findings: findings.collect(),
        }
    };
    let mut lines = heading(overview, line, paint);
    let mut steps: Vec<_> = overview.steps.iter().collect();
    // The last is the way to all the rest.
    if steps.len() > MOST_STEPS {
        steps.drain(MOST_STEPS - 1..steps.len() - 1);
    }
    let mut blocks: Vec<_> = overview.topics.iter().map(block).collect();
    let taken = lines.len() + 2 + steps.len() + overview.warnings.len().min(HEIGHT / 8);
    cut_to_fit(&mut blocks, HEIGHT - taken);
    for Block { heading, findings } in blocks {
        lines.extend(
            [String::new(), heading]
                .into_iter()
                .chain(findings.concat()),
        );
    }
    lines.extend([String::new(), paint.bold("Next")]);
    let commands: Vec<_> = steps
        .iter()
        .map(|step| clean(&command(step, line)).into_owned())
        .collect();
    let width = commands
        .iter()
        .map(|command| command.chars().count())
        .filter(|&width| width < WIDTH * 2 / 3)
        .max();
    for (command, step) in commands.iter().zip(steps) {
        let purpose = paint.dim(format_args!("# {}", step.purpose));
        lines.push(format!("  {command:0$}  {purpose}", width.unwrap_or(0)));
    }
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

pub fn write_json_overview(
    out: &mut dyn Write,
    overview: &Overview,
    line: &CommandLine,
) -> Result<()> {
    let topics = overview.topics.iter().map(|topic| {
        let findings = topic.findings.iter().map(|finding| {
            let lines = finding.lines.iter().map(|line| {
                object! { file: &line.file, line: line.line, weight: topic.unit.amount(line.weight), text: &line.text }
            });
            object! {
                label: &finding.label,
                weight: topic.unit.amount(finding.weight),
                callers: &finding.callers,
                lines: lines.collect::<Vec<_>>(),
                details: &finding.details,
            }
        });
        object! {
            kind: topic.kind,
            title: &topic.title,
            unit: topic.unit.name(),
            total: topic.unit.amount(topic.total),
            findings: findings.collect::<Vec<_>>(),
        }
    });
    let commands = overview
        .steps
        .iter()
        .map(|step| object! { command: command(step, line), purpose: step.purpose });
    let events = overview
        .summary
        .event_counts()
        .map(|(name, count)| object! { name: name, count: count });
    let report = object! {
        files: &line.files,
        formats: overview.summary.formats(),
        command: &overview.command,
        duration_ns: overview.length(),
        threads: overview.thread_count(),
        events: events.collect::<Vec<_>>(),
        trusted: overview.is_trusted(),
        topics: topics.collect::<Vec<_>>(),
        commands: commands.collect::<Vec<_>>(),
        not_seen: not_seen(&overview.warnings),
        warnings: &overview.warnings,
        warning_kinds: kinds_of(&overview.warnings),
    };
    write_json(out, &report)
}
