//! The data that export formats need: distinct stacks, frame details, call edges and samples by
//! thread.

use std::sync::{Arc, OnceLock};

use crate::diagnostics::Result;
use crate::model::{Map, Module, StrId};
use crate::profile::tables::StackTable;
use crate::profile::{EntryId, EntryTable, Profile, ProfileStackId, SampleRow, ThreadInfo};

/// One function calling another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallEdge {
    pub caller: EntryId,
    pub callee: EntryId,
}

/// A frame as an export describes it. Whatever is unknown is empty or 0.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ExportedFrame<'p> {
    pub name: &'p str,
    pub module: Option<&'p Module>,
    pub file: &'p str,
    pub line: u32,
    pub address: u64,
    pub is_inlined: bool,
    /// With `declared_line`, where the frame's function is declared.
    pub declared_file: &'p str,
    pub declared_line: u32,
}

impl<'p> ExportedFrame<'p> {
    pub fn module_path(&self) -> &'p str {
        self.module.map_or("", |module| &module.path)
    }
}

/// Prepares `profile` for export. It keeps only the samples that count, and only their stacks
/// and entries. Equal stacks are merged, and each group becomes a root frame.
pub(crate) fn settle_stacks(profile: &mut Profile) -> Result<()> {
    let Profile { tables, series, .. } = profile;
    if series.heap.is_empty() {
        series.samples.retain(SampleRow::is_nonzero);
    }
    let mut entries = EntryTable::empty(tables.entries.format);
    let mut adopted = vec![None; tables.entries.len()];
    let mut distinct = StackTable::default();
    let mut known = Map::default();
    for sample in &mut series.samples {
        let key = (sample.stack, sample.group);
        if let Some(&settled) = known.get(&key) {
            sample.stack = settled;
            continue;
        }
        let adopt = |id: EntryId| {
            let adopt = || entries.adopt(&tables.code, &tables.entries, id, |frame| frame);
            *adopted[id.index()].get_or_insert_with(adopt)
        };
        let mut stack: Vec<_> = tables.stacks.frames(sample.stack).map(adopt).collect();
        let root = &tables[sample.group].frame;
        if !root.is_empty() {
            stack.push(entries.text(root));
        }
        sample.stack = distinct.insert_whole(&stack)?;
        known.insert(key, sample.stack);
    }
    tables.entries = Arc::new(entries);
    tables.stacks = Arc::new(distinct);
    profile.labels = OnceLock::new();
    Ok(())
}

/// The details of every frame, indexed by entry id.
pub(crate) fn exported_frames(profile: &Profile) -> Vec<ExportedFrame<'_>> {
    let code = &profile.tables.code;
    let entries = &profile.tables.entries;
    let describe = |id: EntryId| {
        let name = entries.name(id);
        let Some(frame) = entries.frame(id) else {
            return ExportedFrame {
                name,
                ..ExportedFrame::default()
            };
        };
        let declared = code[frame.function].declared;
        ExportedFrame {
            name,
            module: Some(&code[frame.module]),
            file: &code.strings[frame.file],
            line: frame.line,
            address: frame.address,
            is_inlined: frame.is_inlined,
            declared_file: &code.strings[declared.file],
            declared_line: declared.line,
        }
    };
    entries.ids().map(describe).collect()
}

/// Each stack with its total weight.
pub(crate) fn stack_weights(profile: &Profile) -> impl Iterator<Item = (ProfileStackId, u64)> {
    let mut weights = vec![0; profile.tables.stacks.len()];
    for sample in &profile.series.samples {
        weights[sample.stack.index()] += sample.weight;
    }
    (0..).map(ProfileStackId).zip(weights)
}

/// Each call edge with the weight of the stacks that contain it. A recursive stack counts once.
pub(crate) fn call_edges(profile: &Profile) -> Vec<(CallEdge, u64)> {
    let mut calls: Map<CallEdge, (u64, Option<ProfileStackId>)> = Map::default();
    for (stack, weight) in stack_weights(profile) {
        for pair in profile.tables.stack(stack).windows(2) {
            let (sum, last_stack) = calls
                .entry(CallEdge {
                    caller: pair[1],
                    callee: pair[0],
                })
                .or_default();
            if last_stack.replace(stack) != Some(stack) {
                *sum += weight;
            }
        }
    }
    let mut calls: Vec<_> = calls
        .into_iter()
        .map(|(call, (weight, _))| (call, weight))
        .collect();
    calls.sort_unstable();
    calls
}

/// The samples that count, grouped by thread and sorted by time. A thread that was renamed has
/// its last name.
pub(crate) fn samples_by_thread(profile: &Profile) -> Vec<(ThreadInfo, Vec<u32>)> {
    let thread = |index: u32| profile.tables[profile.sample(index).thread];
    let key = |index: u32| {
        (
            thread(index).key(),
            if thread(index).id == 0 {
                thread(index).name
            } else {
                StrId::default()
            },
        )
    };
    let mut samples = profile.nonzero_samples();
    samples.sort_by_key(|&index| (key(index), profile.sample(index).time));
    samples
        .chunk_by(|&a, &b| key(a) == key(b))
        .map(|own| (thread(own[own.len() - 1]), own.to_vec()))
        .collect()
}
