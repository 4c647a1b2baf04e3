//! The account of resident memory, as `memory` and the overview show it.

use std::io::Write;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::analysis::{AllocatorAdvice, ReadingDetail, Remedy, ResidentAccount, ResidentMemory};
use crate::diagnostics::Result;
use crate::model::{AllocatorModel, ResidentPart, SnapshotSource};
use crate::profile::Profile;
use crate::render::object;
use crate::render::text::{Paint, bytes, duration, percent};

/// How a part is named in JSON and in text, and what it is.
struct PartText {
    key: &'static str,
    name: &'static str,
    meaning: &'static str,
}

fn text_of(part: ResidentPart, detail: ReadingDetail) -> PartText {
    let is_snapshot = matches!(detail, ReadingDetail::Snapshot(_));
    let (key, name, meaning) = match part {
        ResidentPart::Live if is_snapshot => {
            ("live_bytes", "live blocks", "--weight live or retained")
        }
        ResidentPart::Mapped if is_snapshot => (
            "mapped_bytes",
            "own mappings",
            "anonymous memory outside glibc's heap",
        ),
        ResidentPart::Unexplained if is_snapshot => (
            "unexplained_bytes",
            "unexplained",
            "counted by the kernel, but in no page that was found",
        ),
        ResidentPart::Undivided if is_snapshot => (
            "undivided_bytes",
            "not divided",
            "anonymous memory that could not be looked into",
        ),
        ResidentPart::Undivided if detail == ReadingDetail::LateHeap => (
            "undivided_bytes",
            "not divided",
            "blocks from before the recording, free memory and overhead",
        ),
        ResidentPart::Live => (
            "live_bytes",
            "live blocks",
            "--weight peak, or live in a slice",
        ),
        ResidentPart::Overhead => (
            "overhead_bytes",
            "overhead",
            "the allocator's rounding, headers and tables",
        ),
        ResidentPart::Pinned => (
            "pinned_bytes",
            "free, pinned",
            "shares pages with live blocks: --weight pinned",
        ),
        ResidentPart::Returnable => (
            "returnable_bytes",
            "free, returnable",
            "whole free pages that the allocator has kept",
        ),
        ResidentPart::Cached => (
            "cached_bytes",
            "free, cached",
            "glibc's thread caches and the tops of its arenas",
        ),
        ResidentPart::Mapped => (
            "mapped_bytes",
            "own mappings",
            "the program's own mmap calls: -t mmap",
        ),
        ResidentPart::Stacks => ("stack_bytes", "stacks", "the threads' stacks"),
        ResidentPart::Variables => (
            "variable_bytes",
            "variables",
            "globals, and other written pages of files",
        ),
        ResidentPart::Files => ("file_bytes", "files", "code and mapped files"),
        ResidentPart::Shared => (
            "shared_bytes",
            "shared memory",
            "tmpfs, System V and MAP_SHARED",
        ),
        ResidentPart::Unexplained => (
            "unexplained_bytes",
            "unexplained",
            "mapped in a way that no hook sees",
        ),
        ResidentPart::Undivided if detail == ReadingDetail::Heap => (
            "undivided_bytes",
            "free or overhead",
            "not told apart at this moment, or in a sampled heap",
        ),
        ResidentPart::Undivided => (
            "undivided_bytes",
            "anonymous",
            "the heap, stacks and variables: trace record --heap",
        ),
    };
    PartText { key, name, meaning }
}

/// What to do, and about how much it would give back.
fn advice_text(advice: &AllocatorAdvice) -> String {
    let amount = bytes(advice.bytes);
    match advice.remedy {
        Remedy::OneArena => format!(
            "glibc keeps an arena for each thread: MALLOC_ARENA_MAX=1 would save up to {amount}, but \
             threads then share a lock"
        ),
        Remedy::TrimArenaTops => format!(
            "{amount} lies at the tops of glibc's thread arenas: malloc_trim(0) gives that back only \
             with MALLOC_ARENA_MAX=1"
        ),
        Remedy::Release(AllocatorModel::Glibc) => {
            format!("calling malloc_trim(0) would give back about {amount}")
        }
        Remedy::Release(AllocatorModel::Jemalloc) => {
            format!("MALLOC_CONF=dirty_decay_ms:0 would give back about {amount}")
        }
        Remedy::Release(AllocatorModel::Mimalloc) => format!(
            "MIMALLOC_DECOMMIT_DELAY=0, or from version 2.1 MIMALLOC_PURGE_DELAY=0, would give back \
             up to {amount}"
        ),
        // Its caches keep much that the pages do not show.
        Remedy::Release(AllocatorModel::Tcmalloc) => {
            format!("TCMALLOC_AGGRESSIVE_DECOMMIT=true would give back a part of {amount}")
        }
    }
}

/// The size at the peak, such as `1.00 GiB at most`.
fn peak_text(resident: &ResidentMemory) -> String {
    let peak = resident.peak.total();
    let measure = match resident.detail {
        ReadingDetail::Total => "RSS",
        ReadingDetail::Kinds | ReadingDetail::Heap | ReadingDetail::LateHeap => "PSS",
        ReadingDetail::Snapshot(SnapshotSource::Process) => {
            let highest = resident.kernel_peak_bytes;
            return match highest.saturating_sub(peak) > (peak / 10).max(1 << 20) {
                true => format!("{} (RSS; it has been {})", bytes(peak), bytes(highest)),
                false => format!("{} (RSS)", bytes(peak)),
            };
        }
        ReadingDetail::Snapshot(SnapshotSource::Core) => {
            return format!(
                "about {} (the core's pages that are not all zeros)",
                bytes(peak)
            );
        }
    };
    let text = format!("{} at most ({measure})", bytes(peak));
    // The recorder only polls resident memory, while the kernel keeps the true peak.
    match resident.kernel_peak_bytes.saturating_sub(peak) > (peak / 10).max(1 << 20) {
        true => format!(
            "{text}, but {} at some moment that was not looked at",
            bytes(resident.kernel_peak_bytes)
        ),
        false => text,
    }
}

/// Writes the peak of resident memory, if the input has it, and a table of what it consisted of
/// then and at the widest gap.
pub fn write_text(out: &mut dyn Write, profile: &Profile, paint: Paint) -> Result<()> {
    let facts = &profile.series.heap_facts;
    let Some(resident) = &facts.resident else {
        return Ok(());
    };
    let title = |name| paint.bold(format_args!("{name:<12}"));
    writeln!(out, "{} {}", title("resident"), peak_text(resident))?;
    if resident.detail == ReadingDetail::Total {
        return Ok(());
    }
    let mut columns = vec![("peak", &resident.at_peak)];
    let widest = resident
        .at_widest_gap
        .as_ref()
        .filter(|_| resident.has_wider_gap());
    let moment = if resident.has_walk_at_end() {
        "end"
    } else {
        "widest gap"
    };
    columns.extend(widest.map(|account| (moment, account)));
    let row = |name: &str, cell: &dyn Fn(&str, &ResidentAccount) -> String| {
        let cells = columns
            .iter()
            .map(|(moment, account)| format!("{:>24}", cell(moment, account)));
        format!("  {name:<16}{}", String::from_iter(cells))
    };
    let heading = row("", &|moment, account| {
        format!("{moment}, +{}", duration(account.offset))
    });
    if !matches!(resident.detail, ReadingDetail::Snapshot(_)) {
        writeln!(out, "{}", paint.dim(heading))?;
    }
    for part in ResidentPart::ALL {
        if columns.iter().any(|(_, account)| account.parts[part] > 0) {
            let PartText { name, meaning, .. } = text_of(part, resident.detail);
            let figures = row(name, &|_, ResidentAccount { parts, .. }| {
                format!(
                    "{} {:>5.1}%",
                    bytes(parts[part]),
                    percent(parts[part], parts.total())
                )
            });
            let is_estimate = part == ResidentPart::Live && facts.sample_interval.is_some();
            let estimate = if is_estimate { "an estimate; " } else { "" };
            writeln!(
                out,
                "{figures}  {}",
                paint.dim(format_args!("{estimate}{meaning}"))
            )?;
        }
    }
    for advice in &resident.advice {
        writeln!(out, "{} {}", title("advice"), advice_text(advice))?;
    }
    Ok(())
}

/// The overview's lines: the size, a line for each large part, one for all the others, and advice.
pub fn overview_lines(resident: &ResidentMemory, is_sampled: bool, paint: Paint) -> Vec<String> {
    let ResidentAccount { offset, parts } = resident.main_account();
    let mut heading = format!("{}: {}", paint.bold("Resident memory"), peak_text(resident));
    if resident.detail == ReadingDetail::Total {
        return vec![heading];
    }
    heading += &match resident.detail {
        ReadingDetail::Snapshot(_) => ", of which".to_owned(),
        _ => format!(
            "; {} at +{}, of which",
            bytes(parts.total()),
            duration(*offset)
        ),
    };
    let mut present: Vec<_> = ResidentPart::ALL
        .into_iter()
        .filter(|&part| parts[part] > 0)
        .collect();
    present.sort_by_key(|&part| std::cmp::Reverse(parts[part]));
    let large = present.partition_point(|&part| parts[part] >= parts.total() / 10);
    let (large, small) = present.split_at(large.max(usize::from(present.len() == 1)));
    let line = |count: u64, text: String| {
        let share = percent(count, parts.total());
        let figures = paint.heat(share, format_args!("{share:6.1}% {:>11}", bytes(count)));
        format!("{figures}  {text}")
    };
    let mut lines = vec![heading];
    lines.extend(large.iter().map(|&part| {
        let PartText { name, meaning, .. } = text_of(part, resident.detail);
        let note = match part {
            ResidentPart::Live if is_sampled => " (estimated)".to_owned(),
            ResidentPart::Live => String::new(),
            _ => format!(" ({meaning})"),
        };
        line(parts[part], format!("{name}{}", paint.dim(note)))
    }));
    if !small.is_empty() {
        let mut names: Vec<_> = small
            .iter()
            .take(3)
            .map(|&part| {
                format!(
                    "{} {}",
                    text_of(part, resident.detail).name,
                    bytes(parts[part])
                )
            })
            .collect();
        names.extend((small.len() > 3).then(|| "...".to_owned()));
        lines.push(line(
            parts.sum(small),
            format!("the rest: {}", names.join("; ")),
        ));
    }
    lines.extend(
        resident
            .advice
            .iter()
            .map(|advice| format!("  {}", advice_text(advice))),
    );
    lines
}

/// An account as a JSON object, with a key for every part.
struct AccountJson<'a>(&'a ResidentAccount);

impl Serialize for AccountJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ResidentAccount { offset, parts } = self.0;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("offset_ns", offset)?;
        object.serialize_entry("bytes", &parts.total())?;
        for part in ResidentPart::ALL {
            object.serialize_entry(text_of(part, ReadingDetail::Heap).key, &parts[part])?;
        }
        object.end()
    }
}

pub fn json(resident: &ResidentMemory) -> impl Serialize {
    let has_heap = resident.is_of_heap();
    let has_kinds = resident.detail != ReadingDetail::Total;
    let advice = resident.advice.iter().map(|advice| {
        let kind = match advice.remedy {
            Remedy::OneArena => "arenas",
            Remedy::TrimArenaTops => "arena_tops",
            Remedy::Release(_) => "release",
        };
        object! { kind: kind, bytes: advice.bytes, text: advice_text(advice) }
    });
    let peak = &resident.peak;
    object! {
        bytes: peak.total(),
        heap_bytes: has_heap.then_some(peak[ResidentPart::Live]),
        mapped_bytes: has_heap.then_some(peak[ResidentPart::Mapped]),
        other_anonymous_bytes: has_kinds.then_some(peak[ResidentPart::Undivided]),
        file_bytes: has_kinds.then_some(peak[ResidentPart::Files]),
        shared_bytes: has_kinds.then_some(peak[ResidentPart::Shared]),
        kernel_peak_bytes: has_kinds.then_some(resident.kernel_peak_bytes),
        at_peak: AccountJson(&resident.at_peak),
        at_widest_gap: resident.at_widest_gap.as_ref().map(AccountJson),
        advice: advice.collect::<Vec<_>>(),
    }
}
