//! Lock contention as text, JSON and CSV: the time waited for each lock, with the stacks that
//! waited and those that ended the waits.

use std::io::Write;

use serde::Serialize;

use crate::diagnostics::{Result, counted};
use crate::profile::WaitReason;
use crate::render::envelope::JsonEnvelope;
use crate::render::object;
use crate::render::table::{Columns, HexCell, Table};
use crate::render::text::{Paint, duration, escape_controls, percent};
use crate::render::text_table::{start_table, write_omitted, write_row};
use crate::reports::waits::locks::{LockReport, LockStack, LockWaits, StuckThread};

/// How much of a lock report to show.
#[derive(Clone, Copy)]
pub struct LockLimits {
    /// The most locks to show of each kind, such as mutexes or conditions.
    pub locks: usize,
    /// The most stacks to show of each lock's waiters, and of its releasers.
    pub stacks: usize,
}

/// The report's locks, in one slice for each kind. The report has already sorted them by kind.
fn locks_by_kind(report: &LockReport) -> impl Iterator<Item = &[LockWaits]> {
    report.locks.chunk_by(|a, b| a.cause == b.cause)
}

fn shown_locks(report: &LockReport, limits: LockLimits) -> impl Iterator<Item = &LockWaits> {
    locks_by_kind(report).flat_map(move |locks| locks.iter().take(limits.locks))
}

fn kind_heading(cause: WaitReason) -> &'static str {
    match cause {
        WaitReason::Mutex => "Mutexes",
        WaitReason::Condition => "Conditions, where threads as a rule have nothing to do",
        WaitReason::Join => "Joins",
        _ => "Futexes that may be mutexes or conditions",
    }
}

/// For each deadlock, a heading and a line for each thread.
pub fn deadlock_lines(report: &LockReport, paint: Paint) -> Vec<Vec<String>> {
    let lines = |cycle: &Vec<StuckThread>| {
        let what = match cycle.len() {
            1 => "this thread waits for itself".to_owned(),
            count => format!("these {count} threads wait for each other"),
        };
        let line = |(at, thread): (usize, &StuckThread)| {
            let holds = held_by(cycle, at).map(|lock| format!(" holds {lock} and"));
            let next = cycle[(at + 1) % cycle.len()].tid;
            let wants = match &thread.wants {
                Some(lock) => format!("wants {lock}"),
                None => format!("waits for thread {next} to end"),
            };
            let place = thread.stack.iter();
            let place: String = place
                .map(|it| format!(" {}", report.describe_stack(it)))
                .collect();
            let (tid, name, holds) = (thread.tid, &thread.name, holds.unwrap_or_default());
            escape_controls(&format!("  thread {tid} ({name}){holds} {wants}{place}")).into_owned()
        };
        let heading = format!("{}: {what}", paint.bold("Deadlock"));
        std::iter::once(heading)
            .chain(cycle.iter().enumerate().map(line))
            .collect()
    };
    report.deadlocks.iter().map(lines).collect()
}

/// The lock of a deadlock that the thread at index `at` holds, which the one before it wants.
fn held_by(cycle: &[StuckThread], at: usize) -> Option<&str> {
    cycle[(at + cycle.len() - 1) % cycle.len()].wants.as_deref()
}

pub fn deadlocks_json(report: &LockReport) -> Vec<Vec<impl Serialize>> {
    let mut all = Vec::new();
    for cycle in &report.deadlocks {
        let threads = cycle.iter().enumerate().map(|(at, thread)| {
            object! {
                thread: thread.tid,
                thread_name: &thread.name,
                holds: held_by(cycle, at),
                wants: &thread.wants,
                waiter: thread.stack.as_ref().map(|stack| json_stack(report, stack)),
            }
        });
        all.push(threads.collect());
    }
    all
}

pub fn write_text(
    out: &mut dyn Write,
    report: &LockReport,
    limits: LockLimits,
    paint: Paint,
) -> Result<()> {
    for lines in deadlock_lines(report, paint) {
        writeln!(out, "{}\n", lines.join("\n"))?;
    }
    if report
        .locks
        .first()
        .is_some_and(|lock| !matches!(lock.cause, WaitReason::Mutex | WaitReason::Futex))
    {
        writeln!(out, "No thread waited for a mutex.\n")?;
    }
    let has_several_processes = report
        .locks
        .iter()
        .any(|lock| lock.pid != report.locks[0].pid);
    for (index, locks) in locks_by_kind(report).enumerate() {
        let kind_total: u64 = locks.iter().map(|lock| lock.sum.weight).sum();
        let separator = if index == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{separator}{}: {} of waiting",
            paint.bold(kind_heading(locks[0].cause)),
            duration(kind_total)
        )?;
        let cells = locks.iter().take(limits.locks).map(|lock| {
            [
                duration(lock.sum.weight),
                duration(lock.longest),
                lock.sum.hits.to_string(),
                lock_title(lock, has_several_processes),
            ]
        });
        let lines = start_table(out, ["wait", "longest", "waits", "lock"], cells, paint)?;
        for (cells, lock) in lines.iter().zip(locks) {
            write_row(out, cells, percent(lock.sum.weight, kind_total), paint)?;
            let released = if lock.cause == WaitReason::Mutex {
                "released"
            } else {
                "woken"
            };
            write_stacks(out, report, lock, "waited", &lock.waiters, limits.stacks)?;
            if lock.unended > 0 {
                writeln!(
                    out,
                    "         {} still waiting at the end",
                    counted(lock.unended, "thread")
                )?;
            }
            write_stacks(out, report, lock, released, &lock.releasers, limits.stacks)?;
        }
        write_omitted(out, locks.len().saturating_sub(limits.locks), "more", paint)?;
    }
    Ok(())
}

/// A lock's name, with its address unless that is already its name, and with its process if asked.
fn lock_title(lock: &LockWaits, with_process: bool) -> String {
    let address = lock
        .address
        .filter(|_| lock.symbol.is_some())
        .map(|address| format!(" at {address:#x}"));
    let process = lock
        .pid
        .filter(|_| with_process)
        .map(|pid| format!(" in process {pid}"));
    format!(
        "{}{}{}",
        lock.name,
        address.unwrap_or_default(),
        process.unwrap_or_default()
    )
}

/// Writes a line for each of the first `stacks`, with its share of the wait for `lock`. `verb` says
/// what they did, such as "waited".
fn write_stacks(
    out: &mut dyn Write,
    report: &LockReport,
    lock: &LockWaits,
    verb: &str,
    stacks: &[LockStack],
    max_stacks: usize,
) -> Result<()> {
    for stack in stacks.iter().take(max_stacks) {
        let share = percent(stack.sum.weight, lock.sum.weight);
        writeln!(
            out,
            "    {share:3.0}% {verb} {}",
            escape_controls(&report.describe_stack(stack))
        )?;
    }
    if let omitted @ 1.. = stacks.len().saturating_sub(max_stacks) {
        writeln!(
            out,
            "         and in {}",
            counted(omitted as u64, "more stack")
        )?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, report: &LockReport, limits: LockLimits) -> Result<()> {
    let locks = Table::new(|columns| lock_columns(columns, report, limits));
    JsonEnvelope::open(out)?
        .table("locks", &locks, shown_locks(report, limits))?
        .field("deadlocks", deadlocks_json(report))?
        .finish(report.profile.warnings())
}

pub fn write_csv(out: &mut dyn Write, report: &LockReport, limits: LockLimits) -> Result<()> {
    Table::new(|columns| lock_columns(columns, report, limits))
        .write_csv(out, shown_locks(report, limits))
}

fn lock_columns(columns: &mut Columns<&LockWaits>, report: &LockReport, limits: LockLimits) {
    columns.both("name", |lock| &lock.name);
    columns.both("kind", |lock| lock.cause.name());
    columns.both("address", |lock| lock.address.map(HexCell));
    columns.json("symbol", |lock| &lock.symbol);
    columns.both("pid", |lock| lock.pid);
    columns.both("wait_ns", |lock| lock.sum.weight);
    columns.both("longest_ns", |lock| lock.longest);
    columns.both("waits", |lock| lock.sum.hits);
    columns.json("unended_waits", |lock| lock.unended);
    columns.json("waiters", |lock| json_stacks(report, &lock.waiters, limits));
    columns.json("releasers", |lock| {
        json_stacks(report, &lock.releasers, limits)
    });
}

/// The first of `stacks` as JSON objects.
fn json_stacks(
    report: &LockReport,
    stacks: &[LockStack],
    limits: LockLimits,
) -> Vec<impl Serialize> {
    let stacks = stacks.iter().take(limits.stacks);
    stacks.map(|stack| json_stack(report, stack)).collect()
}

/// Names the innermost frame of the user's own code, and lists all frames from the outermost.
fn json_stack(report: &LockReport, stack: &LockStack) -> impl Serialize {
    let profile = &report.profile;
    let user_frame = stack.own.map(|index| stack.frames[index]);
    let position = user_frame.and_then(|frame| profile.position_of(frame));
    let names = stack.frames.iter().rev().map(|&frame| profile.name(frame));
    object! {
        function: user_frame.map(|frame| profile.name(frame)),
        module: user_frame.and_then(|frame| report.module_of(frame)),
        file: position.map(|position| position.file),
        line: position.map(|position| position.line),
        thread: report.waker_of(stack),
        stack: names.collect::<Vec<_>>(),
        wait_ns: stack.sum.weight,
        waits: stack.sum.hits,
    }
}
