//! The report on locks, as text, JSON and CSV.

use std::io::Write;

use super::text::{Paint, aligned, clean, csv_field, duration, percent};
use super::{kinds_of, object, write_json};
use crate::diagnostics::{Result, counted};
use crate::profile::WaitReason;
use crate::reports::waits::locks::{LockReport, LockStack, LockWaits};

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of each kind.
    pub locks: usize,
    pub stacks: usize,
}

fn kinds(report: &LockReport) -> impl Iterator<Item = &[LockWaits]> {
    report.locks.chunk_by(|a, b| a.cause == b.cause)
}

fn shown(report: &LockReport, limits: Limits) -> impl Iterator<Item = &LockWaits> {
    kinds(report).flat_map(move |locks| locks.iter().take(limits.locks))
}

fn heading(cause: WaitReason) -> &'static str {
    match cause {
        WaitReason::Mutex => "Mutexes",
        WaitReason::Condition => "Conditions, where threads as a rule have nothing to do",
        WaitReason::Join => "Joins",
        _ => "Futexes that may be mutexes or conditions",
    }
}

pub fn write_text(
    out: &mut dyn Write,
    report: &LockReport,
    limits: Limits,
    paint: Paint,
) -> Result<()> {
    if report
        .locks
        .first()
        .is_some_and(|lock| !matches!(lock.cause, WaitReason::Mutex | WaitReason::Futex))
    {
        writeln!(out, "No thread waited for a mutex.\n")?;
    }
    let has_processes = report
        .locks
        .iter()
        .any(|lock| lock.pid != report.locks[0].pid);
    for (index, locks) in kinds(report).enumerate() {
        let whole: u64 = locks.iter().map(|lock| lock.sum.weight).sum();
        let gap = if index == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{gap}{}: {} of waiting",
            paint.bold(heading(locks[0].cause)),
            duration(whole)
        )?;
        let cells = locks.iter().take(limits.locks).map(|lock| {
            [
                duration(lock.sum.weight),
                duration(lock.longest),
                lock.sum.hits.to_string(),
                title(lock, has_processes),
            ]
        });
        let cells: Vec<_> = [["wait", "longest", "waits", "lock"].map(String::from)]
            .into_iter()
            .chain(cells)
            .collect();
        let mut lines = aligned(&cells);
        writeln!(
            out,
            "\n{}",
            paint.dim(lines.next().unwrap_or_default().join("  "))
        )?;
        for (cells, lock) in lines.zip(locks) {
            let share = percent(lock.sum.weight, whole);
            writeln!(
                out,
                "{}  {}",
                paint.heat(share, cells[..3].join("  ")),
                paint.name(share, &cells[3])
            )?;
            let released = if lock.cause == WaitReason::Mutex {
                "released"
            } else {
                "woken"
            };
            write_parties(out, report, lock, "waited", &lock.waiters, limits.stacks)?;
            if lock.unended > 0 {
                writeln!(
                    out,
                    "         {} still waiting at the end",
                    counted(lock.unended, "thread")
                )?;
            }
            write_parties(out, report, lock, released, &lock.releasers, limits.stacks)?;
        }
        if let omitted @ 1.. = locks.len().saturating_sub(limits.locks) {
            writeln!(
                out,
                "{}",
                paint.dim(format_args!("... and {omitted} more; --top 0 shows all"))
            )?;
        }
    }
    Ok(())
}

fn title(lock: &LockWaits, with_process: bool) -> String {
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

fn write_parties(
    out: &mut dyn Write,
    report: &LockReport,
    lock: &LockWaits,
    verb: &str,
    parties: &[LockStack],
    most: usize,
) -> Result<()> {
    for party in parties.iter().take(most) {
        let share = percent(party.sum.weight, lock.sum.weight);
        writeln!(
            out,
            "    {share:3.0}% {verb} {}",
            clean(&report.whereabouts(party))
        )?;
    }
    if let omitted @ 1.. = parties.len().saturating_sub(most) {
        writeln!(
            out,
            "         and in {}",
            counted(omitted as u64, "more stack")
        )?;
    }
    Ok(())
}

pub fn write_json_locks(out: &mut dyn Write, report: &LockReport, limits: Limits) -> Result<()> {
    let profile = &report.profile;
    let party = |party: &LockStack| {
        let own = party.own.map(|at| party.frames[at]);
        let place = own.and_then(|own| profile.position_of(own));
        object! {
            function: own.map(|own| profile.name(own)),
            module: own.and_then(|own| report.module_of(own)),
            file: place.map(|place| place.file),
            line: place.map(|place| place.line),
            thread: report.waker_of(party),
            stack: party.frames.iter().rev().map(|&frame| profile.name(frame)).collect::<Vec<_>>(),
            wait_ns: party.sum.weight,
            waits: party.sum.hits,
        }
    };
    let parties = |all: &[LockStack]| {
        all.iter()
            .take(limits.stacks)
            .map(party)
            .collect::<Vec<_>>()
    };
    let locks = shown(report, limits).map(|lock| {
        object! {
            name: &lock.name,
            kind: lock.cause.name(),
            address: lock.address.map(|address| format!("{address:#x}")),
            symbol: &lock.symbol,
            pid: lock.pid,
            wait_ns: lock.sum.weight,
            longest_ns: lock.longest,
            waits: lock.sum.hits,
            unended_waits: lock.unended,
            waiters: parties(&lock.waiters),
            releasers: parties(&lock.releasers),
        }
    });
    let warnings = profile.warnings();
    write_json(
        out,
        &object! { locks: super::streamed(locks), warnings: warnings, warning_kinds: kinds_of(warnings) },
    )
}

pub fn write_csv(out: &mut dyn Write, report: &LockReport, limits: Limits) -> Result<()> {
    writeln!(out, "name,kind,address,pid,wait_ns,longest_ns,waits")?;
    for lock in shown(report, limits) {
        let address = lock
            .address
            .map(|address| format!("{address:#x}"))
            .unwrap_or_default();
        let pid = lock.pid.map(|pid| pid.to_string()).unwrap_or_default();
        let LockWaits {
            cause,
            sum,
            longest,
            ..
        } = lock;
        writeln!(
            out,
            "{},{cause},{address},{pid},{},{longest},{}",
            csv_field(&lock.name),
            sum.weight,
            sum.hits
        )?;
    }
    Ok(())
}
