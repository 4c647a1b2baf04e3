//! The functions of one recording under each of its events, such as cycles beside cache misses.

use std::cmp::Reverse;

use super::top::{self, FunctionWeight};
use crate::diagnostics::{Error, Result};
use crate::model::{Map, Weight};
use crate::profile::{EntryId, Profile, View, keep_shared_filter_notes};
use crate::recording::Recording;

/// One profile for each kind of event in a recording.
pub(crate) struct SideBySide {
    /// The names of the events, in the order of `profiles`.
    pub names: Vec<String>,
    pub profiles: Vec<Profile>,
}

/// One function's weights under each event.
pub(crate) struct EventRow<'p> {
    /// The function as it appears under the first event that has it.
    pub function: FunctionWeight<'p>,
    /// Indexed like `SideBySide::profiles`. `None` where the function has no weight.
    pub weights: Vec<Option<FunctionWeight<'p>>>,
}

impl SideBySide {
    /// Makes a profile for each event. The event that `view` names comes first, and then the
    /// timer's samples. The recording must have kept all its events.
    pub(crate) fn new(recording: &Recording, view: &View) -> Result<Self> {
        if view.critical_path
            || !view
                .events
                .weight
                .as_ref()
                .is_none_or(Weight::counts_events)
        {
            let error =
                Error::usage("events side by side are counted by their own samples or periods");
            return Err(error.with_hint("--side-by-side takes no other weight, and not --critical"));
        }
        let mut kinds: Vec<_> = recording
            .sources
            .iter()
            .flat_map(|source| &source.catalog.kinds)
            .collect();
        kinds.retain(|kind| !kind.side_band);
        let chosen = view.events.filter.event.as_deref();
        kinds.sort_by_key(|kind| {
            (
                !chosen.is_some_and(|name| kind.matches_name(name)),
                !kind.from_timer,
            )
        });
        let mut all = SideBySide {
            names: Vec::new(),
            profiles: Vec::new(),
        };
        if chosen.is_none_or(|name| kinds.iter().any(|kind| kind.matches_name(name))) {
            for name in kinds.iter().map(|kind| kind.family()) {
                if !all.names.iter().any(|known| known == name) {
                    all.add(name, recording.view(&view.clone().event(name))?);
                }
            }
        }
        if all.profiles.is_empty() {
            // An empty profile carries the explanation of why it is empty.
            all.names.push(chosen.unwrap_or_default().to_owned());
            all.profiles.push(recording.view(view)?);
        }
        keep_shared_filter_notes(&mut all.profiles);
        Ok(all)
    }

    fn add(&mut self, name: &str, profile: Profile) {
        if profile.why_empty().is_none() {
            self.names.push(name.to_owned());
            self.profiles.push(profile);
        }
    }

    /// The functions by descending weight under the first event, then the second, and so on.
    pub fn rows(&self, by_total: bool) -> Vec<EventRow<'_>> {
        // Views of a recording that kept everything share their entries, so a row has one id in all
        // of them.
        let mut row_indexes: Map<EntryId, usize> = Map::default();
        let mut rows = Vec::new();
        for (column, profile) in self.profiles.iter().enumerate() {
            for function in top::all_functions(profile) {
                let index = *row_indexes.entry(function.row).or_insert(rows.len());
                if index == rows.len() {
                    rows.push(EventRow {
                        function,
                        weights: vec![None; self.profiles.len()],
                    });
                }
                rows[index].weights[column] = Some(function);
            }
        }
        let weight = |one: &Option<FunctionWeight<'_>>| {
            one.map_or(0, |one| {
                if by_total {
                    one.total_weight()
                } else {
                    one.self_weight()
                }
            })
        };
        rows.sort_by_cached_key(|row| Reverse(row.weights.iter().map(weight).collect::<Vec<_>>()));
        rows
    }
}
