//! Adds up the weights of many similar inputs as they are loaded, so that memory follows their
//! distinct stacks rather than their number.

use super::{RecordedInput, RetainedData};
use crate::analysis::{Aggregate, StackRow, WeightedRows};
use crate::diagnostics::Result;
use crate::model::{KindId, Map, StackId, StrId, limits};

/// An index of the aggregate rows of one source, to which those of later sources are added.
pub struct InputPool {
    /// The index of the source that holds the sums.
    pub source: usize,
    /// The position among that source's rows of the sum for each stack and kind of event.
    row_indexes: Map<(StackId, KindId), usize>,
}

impl InputPool {
    /// Starts a pool with `source`, which has this index. `None` unless its rows are plain sums.
    pub fn of(index: usize, source: &RecordedInput) -> Option<Self> {
        let rows = plain_sums(source)?.rows.iter().enumerate();
        Some(Self {
            source: index,
            row_indexes: rows
                .map(|(row_index, row)| ((row.stack, row.kind), row_index))
                .collect(),
        })
    }

    /// Moves the rows of `other` to `own`, the pool's source, if every view would treat the two
    /// alike. Returns whether it did.
    pub fn take(&mut self, own: &mut RecordedInput, other: &mut RecordedInput) -> Result<bool> {
        let is_alike = are_alike(own, other);
        let (true, Some(ours), Some(theirs)) = (is_alike, event_rows(own), event_rows(other))
        else {
            return Ok(false);
        };
        let rows = &mut ours.rows;
        for row in std::mem::take(&mut theirs.rows) {
            let row_index = *self
                .row_indexes
                .entry((row.stack, row.kind))
                .or_insert_with(|| {
                    rows.push(StackRow {
                        hits: 0,
                        weight: 0,
                        ..row
                    });
                    rows.len() - 1
                });
            let sum = &mut rows[row_index];
            sum.hits = sum.hits.saturating_add(row.hits);
            sum.weight = sum
                .weight
                .checked_add(row.weight)
                .ok_or_else(limits::weight_overflow)?;
        }
        for (symbol, module) in std::mem::take(&mut other.unnamed_symbols) {
            let module = &other.unnamed[module];
            let known = own
                .unnamed
                .iter()
                .position(|known| known.label == module.label);
            own.unnamed.extend(known.is_none().then(|| module.clone()));
            own.unnamed_symbols
                .insert(symbol, known.unwrap_or(own.unnamed.len() - 1));
        }
        other.is_pooled = true;
        Ok(true)
    }
}

fn event_rows(source: &mut RecordedInput) -> Option<&mut WeightedRows> {
    let RetainedData::Result(result) = &mut source.retained else {
        return None;
    };
    let Aggregate::Events(weighted) = &mut result.aggregate else {
        return None;
    };
    Some(weighted)
}

/// The rows of `source`, if they can move to another source: they must refer to none of its tables
/// except the kinds of event.
fn plain_sums(source: &RecordedInput) -> Option<&WeightedRows> {
    let RetainedData::Result(result) = &source.retained else {
        return None;
    };
    let Aggregate::Events(weighted) = &result.aggregate else {
        return None;
    };
    let is_plain = |row: &StackRow| row.name == StrId::default() && !row.is_span;
    (!weighted.rows.is_empty() && weighted.rows.iter().all(is_plain)).then_some(weighted)
}

fn are_alike(one: &RecordedInput, other: &RecordedInput) -> bool {
    let Some((ours, theirs)) = plain_sums(one).zip(plain_sums(other)) else {
        return false;
    };
    let [our_kinds, their_kinds] =
        [one, other].map(|source| source.catalog.kinds.iter().map(|kind| &kind.name));
    // A warning about the wrong binary must name the input that it is about.
    let has_mismatch = [one, other]
        .iter()
        .flat_map(|source| &source.unnamed)
        .any(|module| module.why.is_mismatch());
    one.format == other.format
        && our_kinds.eq(their_kinds)
        && (&ours.weight, &ours.unit, ours.sampled)
            == (&theirs.weight, &theirs.unit, theirs.sampled)
        && one.catalog.frame_pointer_walk == other.catalog.frame_pointer_walk
        && !has_mismatch
}
