//! Interprets the parts of a pprof file that refer to its string table: its columns, its labels,
//! and when and how it was taken.

use std::borrow::Cow;
use std::sync::Arc;

use super::SampleLabels;
use super::file::PprofFile;
use crate::diagnostics::{Error, Result};
use crate::input::shared::labels::LabelDecoder;
use crate::model::pprof::{PprofProfile, PprofSample};
use crate::model::{Catalog, EventKind, KindId, SamplingRate, TimeRange, Unit};

/// One of the profile's `sample_type`s, and the kind of event that it became.
pub struct PprofColumn {
    /// Its position among a sample's values.
    pub index: usize,
    pub kind: KindId,
    /// The kind of its negative values, once there has been one.
    pub decrease: Option<KindId>,
    /// What its values are multiplied by to be in the kind's unit.
    pub scale: u64,
    /// The index of the column that says how many events a value stands for.
    pub counted_by: Option<usize>,
}

impl PprofColumn {
    /// The kind of event for one value. Weights are never negative, so what shrank in a difference
    /// of profiles goes into a column of its own.
    pub fn kind_of(&mut self, catalog: &mut Catalog, value: i64) -> KindId {
        if value >= 0 {
            return self.kind;
        }
        *self.decrease.get_or_insert_with(|| {
            let kind = catalog[self.kind].clone();
            catalog.declare_kind(EventKind {
                name: format!("{}_decrease", kind.name),
                ..kind
            })
        })
    }
}

/// A profile's top-level fields, with its string table decoded.
pub struct PprofTables<'p> {
    pub profile: &'p PprofProfile,
    strings: Vec<Cow<'p, str>>,
}

impl<'p> PprofTables<'p> {
    pub fn new(file: &'p PprofFile<'_>) -> Self {
        let mut strings = Vec::with_capacity(file.strings.count);
        strings.extend(
            file.strings
                .entries()
                .map(|entry| String::from_utf8_lossy(entry.content)),
        );
        Self {
            profile: &file.profile,
            strings,
        }
    }

    /// The entry of the string table at `index`.
    pub fn string(&self, index: i64) -> Result<&str> {
        let count = self.strings.len();
        let found = usize::try_from(index)
            .ok()
            .and_then(|index| self.strings.get(index));
        found.map(|text| &**text).ok_or_else(|| {
            Error::input(format!(
                "truncated or damaged: string {index} is out of range, as there are {count}"
            ))
        })
    }

    /// Each column's name and unit.
    pub fn column_names(&self) -> Result<Vec<(&str, &str)>> {
        let columns = &self.profile.sample_type;
        columns
            .iter()
            .map(|column| Ok((self.string(column.name)?, self.string(column.unit)?)))
            .collect()
    }

    /// Declares the columns, the default one first.
    pub fn declare_columns(&self, catalog: &mut Catalog) -> Result<Vec<PprofColumn>> {
        let names = self.column_names()?;
        let default = self.string(self.profile.default_sample_type)?;
        let last = names
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::input("truncated or damaged: it has no columns of values"))?;
        let default = names
            .iter()
            .position(|(name, _)| *name == default)
            .unwrap_or(last);
        let is_count = |index: &usize| matches!(names[*index].1, "count" | "samples");
        // A column that only counts samples is left out, since the `samples` weight gives that
        // anyway.
        let others =
            (0..names.len()).filter(|&index| index != default && names[index].0 != "samples");
        let column = |index: usize| {
            let (name, unit) = names[index];
            let (unit, scale) = match unit {
                "count" if name == "samples" => (Unit::SAMPLES, 1),
                "count" | "" => (Unit::named(name), 1),
                "microseconds" => (Unit::NANOSECONDS, 1_000),
                "milliseconds" => (Unit::NANOSECONDS, 1_000_000),
                "seconds" => (Unit::NANOSECONDS, 1_000_000_000),
                "kilobytes" => (Unit::BYTES, 1024),
                other => (Unit::named(other), 1),
            };
            let counted_by = names
                .iter()
                .position(|&(name, _)| name == "samples")
                .filter(|_| index == default)
                .or((0..=index).rev().find(is_count));
            let kind = catalog.declare_kind(EventKind {
                decoder: Some(Arc::new(LabelDecoder)),
                is_column: true,
                ..EventKind::sampled(name, unit)
            });
            PprofColumn {
                index,
                kind,
                decrease: None,
                scale,
                counted_by,
            }
        };
        Ok([default].into_iter().chain(others).map(column).collect())
    }

    /// Notes when and how the profile was taken, which an export keeps.
    pub fn describe_run(&self, catalog: &mut Catalog) -> Result<()> {
        let number = |signed: i64| u64::try_from(signed).unwrap_or(0);
        let start = number(self.profile.time_nanos);
        catalog.stated_time = Some(TimeRange {
            start,
            end: start.saturating_add(number(self.profile.duration_nanos)),
        });
        if let Some(counted) = self.profile.period_type {
            catalog.sampling = Some(SamplingRate {
                name: self.string(counted.name)?.to_owned(),
                unit: self.string(counted.unit)?.to_owned(),
                period: number(self.profile.period),
            });
        }
        Ok(())
    }

    /// Replaces the contents of `labels` with those of `sample`.
    pub fn labels(
        &self,
        catalog: &mut Catalog,
        sample: &PprofSample,
        labels: &mut SampleLabels,
    ) -> Result<()> {
        labels.clear();
        sample.label.iter().try_for_each(|label| {
            let value = if label.text == 0 {
                &label.number.to_string()
            } else {
                self.string(label.text)?
            };
            labels.add(catalog, self.string(label.key)?, value)
        })
    }
}
