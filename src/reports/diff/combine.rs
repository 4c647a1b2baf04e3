//! Merges two profiles into one set of tables, so that a function and its counterpart in the other
//! build share a row.

use std::sync::Arc;

use super::pairing::{FunctionPairs, pair_functions};
use crate::diagnostics::{ComparingNotice, Result};
use crate::model::Weight;
use crate::model::{Code, FunctionId, FunctionIdentity, Map, StrId};
use crate::profile::Series;
use crate::profile::frames::entries::{CodeFrame, EntryId, EntryTable};
use crate::profile::tables::{GroupId, ProfileStackId, ProfileThreadId};
use crate::profile::{Profile, ProfileTables, SampleRow, ThreadInfo, rescale_weight};

/// One profile with the samples of `before`, followed by those of `after`.
pub fn combine(before: Profile, after: Profile) -> Result<Profile> {
    let Profile {
        mut tables,
        mut series,
        mut warnings,
        extent,
        mut run,
        ..
    } = before;
    let scans = |series: &Series, is_whole: bool| (series.heap_facts.has_scan, is_whole);
    if series.weight == Weight::Leaked
        && scans(&series, run.is_wholly_scanned)
            != scans(&after.series, after.run.is_wholly_scanned)
    {
        warnings.push(ComparingNotice::UnevenScans.into());
    }
    run.is_wholly_scanned &= after.run.is_wholly_scanned;
    let later = &after.tables;
    let (code, translations) = translate(&tables, later);
    let mut entries = EntryTable::new(tables.entries.format);
    let mut adopt_all = |side: &ProfileTables, frames: &[CodeFrame]| -> Vec<EntryId> {
        side.entries
            .ids()
            .map(|id| entries.adopt(&code, &side.entries, id, |_| frames[id.index()]))
            .collect()
    };
    let earlier_entries = adopt_all(&tables, &translations[0]);
    let later_entries = adopt_all(later, &translations[1]);
    let mut stacks = Arc::unwrap_or_clone(tables.stacks).map(|id| earlier_entries[id.index()]);
    let first_later_stack = stacks.len() as u32;
    stacks.append(&later.stacks, |id| later_entries[id.index()])?;
    tables.stacks = Arc::new(stacks);
    tables.entries = Arc::new(entries);
    tables.code = code;

    if series.samples.is_empty() {
        series = Series {
            samples: Vec::new(),
            heap: Default::default(),
            ..after.series.clone()
        };
    } else if !after.series.samples.is_empty() {
        let unit = series.unit.common_unit(&after.series.unit)?;
        let factor = series.unit.factor_to(&unit);
        for sample in &mut series.samples {
            sample.weight = rescale_weight(sample.weight, factor)?;
        }
        series.unit = unit;
        series.sampled |= after.series.sampled;
        series.heap_facts.merge(&after.series.heap_facts);
    }
    let factor = after.series.unit.factor_to(&series.unit);
    let texts =
        (0..later.strings.len() as u32).map(|id| tables.strings.intern(&later.strings[StrId(id)]));
    let texts: Vec<_> = texts.collect();
    let adopt_thread = |own: &ThreadInfo| {
        ProfileThreadId(tables.threads.intern(ThreadInfo {
            name: texts[own.name.index()],
            process_name: texts[own.process_name.index()],
            ..*own
        }))
    };
    let threads: Vec<_> = later.threads.iter().map(adopt_thread).collect();
    let groups: Vec<_> = later
        .groups
        .iter()
        .map(|group| GroupId(tables.groups.intern(group.clone())))
        .collect();
    for sample in &after.series.samples {
        series.samples.push(SampleRow {
            stack: ProfileStackId(first_later_stack + sample.stack.0),
            group: groups[sample.group.index()],
            thread: threads[sample.thread.index()],
            name: texts[sample.name.index()],
            weight: rescale_weight(sample.weight, factor)?,
            ..*sample
        });
    }
    for (index, row) in after.series.heap.iter().enumerate() {
        series.heap.push(crate::analysis::HeapRow {
            allocator: texts[after.series.heap.allocator(index).index()],
            ..row
        });
    }
    series.check_sums()?;
    let new_warnings: Vec<_> = after
        .warnings
        .into_iter()
        .filter(|warning| !warnings.contains(warning))
        .collect();
    warnings.extend(new_warnings);
    Ok(Profile {
        extent,
        run,
        warnings,
        ..Profile::new(tables, series)
    })
}

/// Builds a `Code` that holds the functions of both sides. Also returns each side's frames
/// translated into it, indexed by that side's entry ids.
fn translate(before: &ProfileTables, after: &ProfileTables) -> (Arc<Code>, [Vec<CodeFrame>; 2]) {
    let frames = |side: &ProfileTables| {
        side.entries
            .ids()
            .map(|id| side.entries.frame(id).unwrap_or_default())
            .collect::<Vec<_>>()
    };
    let mut sides = [frames(before), frames(after)];
    if Arc::ptr_eq(&before.code, &after.code) {
        return (before.code.clone(), sides);
    }
    let pairs = pair_functions(before, after);
    let mut code = Code::clone(&before.code);
    let other = &after.code;
    for id in after
        .entries
        .ids()
        .filter(|&id| after.entries.frame(id).is_some())
    {
        let frame = &mut sides[1][id.index()];
        frame.function = pairs
            .get(&frame.function)
            .copied()
            .unwrap_or_else(|| code.copy_function(other, frame.function));
        frame.name = code.copy_string(other, frame.name);
        frame.file = code.copy_string(other, frame.file);
        frame.module = code.copy_module(other, frame.module);
    }
    follow_moves(&mut code, other, &pairs, &mut sides[0]);
    // Code without a symbol is known by its address alone, which means nothing in another build.
    let later_builds: Map<_, _> = other
        .modules
        .iter()
        .map(|module| (module.short_name(), &module.build_id))
        .collect();
    let is_rebuilt = |name: &str| {
        let earlier = before
            .code
            .modules
            .iter()
            .find(|module| module.short_name() == name);
        !name.is_empty()
            && earlier
                .zip(later_builds.get(name))
                .is_some_and(|(earlier, later)| earlier.build_id != **later)
    };
    for (side, frames) in [before, after].into_iter().zip(&mut sides) {
        for id in side
            .entries
            .ids()
            .filter(|&id| side.entries.info(id).unnamed.is_some())
        {
            let function = &mut frames[id.index()].function;
            if is_rebuilt(&code.strings[code[*function].module_name]) {
                *function = whole_module(&mut code, *function);
            }
        }
    }
    (Arc::new(code), sides)
}

/// Gives the earlier `frames` the files and lines that they would have in the later build, so that
/// a line is compared with itself even if its function has moved, or was built in another folder.
fn follow_moves(
    code: &mut Code,
    later_code: &Code,
    pairs: &FunctionPairs,
    frames: &mut [CodeFrame],
) {
    let counterparts: Map<_, _> = pairs
        .iter()
        .map(|(&later, &earlier)| (earlier, later))
        .collect();
    for frame in frames
        .iter_mut()
        .filter(|frame| frame.file != StrId::default() || frame.line > 0)
    {
        let Some(&later) = counterparts.get(&frame.function) else {
            continue;
        };
        let has_file = frame.file != StrId::default();
        let later_file = later_code.details(later).file;
        if (has_file && frame.file != code.details(frame.function).file)
            || later_file == StrId::default()
        {
            continue;
        }
        if has_file {
            frame.file = code.copy_string(later_code, later_file);
        }
        let was_at = code[frame.function].declared.line;
        let is_at = later_code[later].declared.line;
        if was_at > 0 && is_at > 0 && frame.line >= was_at {
            frame.line = is_at.saturating_add(frame.line - was_at);
        }
    }
}

/// The function that stands for all the unnamed code in the module of `function`.
fn whole_module(code: &mut Code, function: FunctionId) -> FunctionId {
    let details = code.details(function).clone();
    code.function(
        FunctionIdentity {
            start: None,
            ..code[function]
        },
        |_| details,
    )
}
