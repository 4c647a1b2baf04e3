//! Every sample of a recording with its time and its thread, from which narrower views are cut without a replay.
//!
//! That works only where a view is a plain sum of some samples. Anything else is left to [`Recording::view`].
#![cfg(feature = "explore")]

use std::sync::Arc;

use crate::analysis::TimeDetail;
use crate::analysis::counter::Sum;
use crate::diagnostics::Result;
use crate::model::{Callers, Deduplication, StackPart, TimeBound, TimeRange, TimeSlice, Weight};
use crate::profile::tables::{NamedStackId, StackTable};
use crate::profile::{
    Entries, Matcher, Profile, SampleRow, Series, StackFilter, StackRules, StackVerdict, View,
};
use crate::recording::Recording;

pub struct AllSamples {
    profile: Profile,
    has_one_start: bool,
}

impl Recording {
    /// The samples of `view`, at any time, in any thread and on any stack. `None` if it counts something else.
    pub(crate) fn all_samples(&self, view: &View) -> Option<AllSamples> {
        let mut wide = view.clone();
        wide.events.filter.slice = TimeSlice::default();
        wide.events.filter.threads.clear();
        wide.events.detail.times = TimeDetail::Exact;
        wide.events.detail.threads = true;
        wide.rules = StackRules {
            no_strip: view.rules.no_strip,
            ..StackRules::default()
        };
        let is_sum = |weight: Weight| matches!(weight, Weight::Samples | Weight::Period);
        let are_sums = self
            .sources
            .iter()
            .all(|source| is_sum(wide.request().weight_for(source.catalog.conventions)));
        let profile = (are_sums && !view.critical_path).then(|| self.view(&wide).ok())??;
        Some(AllSamples {
            profile,
            has_one_start: self.sources.len() == 1,
        })
    }
}

impl AllSamples {
    /// Under no choice of time, threads or stacks.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The samples that `view` picks. It must differ from the first only in its slice, its threads and its rules.
    pub fn picked(&self, view: &View) -> Option<impl Iterator<Item = &SampleRow>> {
        let tables = &self.profile.tables;
        let range = self.range(view.events.filter.slice)?;
        let ids = &view.events.filter.threads;
        // A thread's name changes with time.
        let is_id = |text: &String| {
            tables
                .threads
                .iter()
                .any(|thread| thread.id_text() == *text)
        };
        let threads: Vec<_> = tables
            .threads
            .iter()
            .map(|one| ids.is_empty() || ids.contains(&one.id_text()))
            .collect();
        let filter = view.rules.picks_stacks().then(|| self.filter(&view.rules));
        let stacks: Vec<_> = match &filter {
            Some(filter) => {
                let verdicts = tables.stacks.ids().map(filter.judge_of(&tables.stacks));
                verdicts
                    .map(|verdict| verdict == StackVerdict::Kept)
                    .collect()
            }
            None => vec![true; tables.stacks.len()],
        };
        let is_picked = move |sample: &&SampleRow| {
            range.contains(sample.time)
                && threads[sample.thread.index()]
                && stacks[sample.stack.index()]
        };
        ids.iter()
            .all(is_id)
            .then(|| self.profile.series.samples.iter().filter(is_picked))
    }

    fn range(&self, slice: TimeSlice) -> Option<TimeRange> {
        let is_from_start = [slice.since, slice.until]
            .iter()
            .any(|end| matches!(end, Some(TimeBound::AfterStart(_))));
        let is_known = !slice.needs_end() && (self.has_one_start || !is_from_start);
        let first = if slice.is_whole() {
            0
        } else {
            self.profile.extent?.start
        };
        is_known.then(|| slice.resolve(first, first))
    }

    fn filter<'r>(&self, rules: &'r StackRules) -> StackFilter<'r> {
        let mut filter = StackFilter::new(rules, None);
        filter.learn(Matcher {
            code: &self.profile.tables.code,
            entries: &self.profile.tables.entries,
        });
        filter
    }

    /// The figures of [`Recording::view`], with the warnings of all the samples. `None` if it takes that to tell them,
    /// or to say why there are none.
    pub fn view(&self, view: &View) -> Option<Profile> {
        let all = &self.profile;
        let mut sums = vec![Sum::default(); all.tables.stacks.len()];
        self.picked(view)?
            .for_each(|sample| sums[sample.stack.index()] += sample.sum());
        let sample = |(stack, sum): (u32, Sum)| SampleRow {
            stack: NamedStackId(stack),
            hits: sum.hits,
            weight: sum.weight,
            ..SampleRow::default()
        };
        let mut samples: Vec<_> = (0..)
            .zip(sums)
            .map(sample)
            .filter(SampleRow::counts)
            .collect();
        let mut tables = all.tables.clone();
        if view.rules.changes_stacks() {
            tables.stacks = Arc::new(self.rewritten(&view.rules, &mut samples).ok()?);
        }
        let series = Series {
            samples,
            sampled: all.series.sampled,
            counts_heap_calls: all.series.counts_heap_calls,
            ..Series::new(all.weight().clone(), all.unit().clone())
        };
        (!series.is_empty()).then(|| Profile {
            warnings: all.warnings.clone(),
            ..Profile::new(tables, series)
        })
    }

    /// Gives each sample a stack of its own. Some may be equal, which no figure minds, and finding out takes time.
    fn rewritten(&self, rules: &StackRules, samples: &mut [SampleRow]) -> Result<StackTable> {
        let mut filter = self.filter(rules);
        let mut stacks = StackTable::default();
        let mut frames = Vec::new();
        for sample in samples {
            self.profile.tables.stacks.gather(sample.stack, &mut frames);
            filter.rewrite(&mut frames);
            if frames.is_empty() {
                frames.push(Entries::HIDDEN);
            }
            sample.stack = stacks.insert(
                StackPart {
                    frames: &frames,
                    callers: Callers::default(),
                },
                Deduplication::New,
            )?;
        }
        Ok(stacks)
    }
}
