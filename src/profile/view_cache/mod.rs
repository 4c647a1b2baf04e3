//! Evaluates many related views of one recording quickly, for the explorer.
//!
//! [`Recording::view`] replays the recording's events, which on a large one takes longer than a
//! key press should. Most keys only narrow a view: they pick a time slice or threads, or filter
//! stacks. So the cache has `Recording::view` evaluate a wider view once, with a row for every
//! sample, and then sums the rows that a narrower view keeps, using the same [`StackFilter`].
//!
//! That is right only where a view is a plain sum of some samples. Every other view is left to
//! `Recording::view`, and so is one with a filter that [`widened`] does not know.

mod rewritten;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rewritten::RewrittenStacks;

use crate::analysis::{TimeDetail, WeightSum};
use crate::diagnostics::Result;
use crate::model::{TimeBound, TimeRange, TimeSlice};
use crate::profile::tables::ProfileStackId;
use crate::profile::{
    FunctionMatcher, Grouping, Profile, SampleRow, Series, StackFilter, StackRules, StackVerdict,
    View, evaluate,
};
use crate::recording::Recording;

/// Beyond this many cached samples in all, the time that they save is not worth their memory.
const MAX_CACHED_SAMPLES: u64 = 8_000_000;
/// How many rewritten tables of stacks each wide view keeps. Two let a rule be turned off and on.
const MAX_REWRITTEN: usize = 2;

/// A recording, and the wide profiles from which narrower views of it are summed.
pub struct ViewCache {
    recording: Arc<Recording>,
    wide_views: Arc<Vec<WideView>>,
}

/// A view at all times, of all threads and of all stacks, with a row for each sample.
struct WideView {
    view: View,
    /// It is evaluated in the background, or by whoever needs it first. `None` if that failed.
    profile: OnceLock<Option<Profile>>,
    /// The rules of the view that it was planned for.
    likely_rules: StackRules,
    /// Its stacks under the latest rules that remove frames, the most recent first.
    rewritten: Mutex<Vec<Arc<RewrittenStacks>>>,
}

impl WideView {
    /// This and `rewritten` hold a lock while they wait for rayon's pool. A thread of that pool must
    /// not call them, since it could steal a job that needs the same lock, and deadlock.
    fn profile(&self, recording: &Recording) -> Option<&Profile> {
        let build = || evaluate(recording, &self.view).ok();
        self.profile.get_or_init(build).as_ref()
    }

    /// The stacks of its `profile`, without the frames that `rules` remove.
    fn rewritten(&self, profile: &Profile, rules: &StackRules) -> Result<Arc<RewrittenStacks>> {
        let rules = RewrittenStacks::rules_among(rules);
        let mut recent = self
            .rewritten
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let stacks = match recent.iter().position(|known| known.rules == rules) {
            Some(index) => recent.remove(index),
            None => Arc::new(RewrittenStacks::new(profile, rules)?),
        };
        recent.insert(0, Arc::clone(&stacks));
        recent.truncate(MAX_REWRITTEN);
        Ok(stacks)
    }
}

/// The work of filling a [`ViewCache`] before its views are asked for.
pub struct Prefetch {
    recording: Arc<Recording>,
    wide_views: Arc<Vec<WideView>>,
    done: usize,
}

impl Prefetch {
    /// Evaluates one more view. Returns false if there was none left.
    pub fn step(&mut self) -> bool {
        let Some(wide) = self.wide_views.get(self.done) else {
            return false;
        };
        if let Some(profile) = wide.profile(&self.recording)
            && wide.likely_rules.changes_stacks()
        {
            // A failure is met again, and reported, by whoever asks for the view.
            wide.rewritten(profile, &wide.likely_rules).ok();
        }
        self.done += 1;
        true
    }

    /// Evaluates all the views on another thread.
    pub fn spawn(mut self) {
        std::thread::spawn(move || while self.step() {});
    }
}

/// The wide view that `view` can be summed from, or `None` if it is not such a sum.
///
/// All of `view` that is not named here stays in the wide view, where [`Recording::view`] applies
/// it. A stack rule cannot stay there, since the order of the rules matters, so one that is not
/// named here gives `None`. Either way, a new filter cannot be ignored.
fn widened(recording: &Recording, view: &View) -> Option<View> {
    let request = view.request();
    let View {
        mut events,
        critical_path,
        grouping,
        rules,
        frame_format,
        measures_spans: times_spans,
    } = view.clone();
    let wide_rules = StackRules {
        no_strip: rules.no_strip,
        ..StackRules::default()
    };
    let unknown_rules = StackRules {
        focus: Vec::new(),
        ignore: Vec::new(),
        hide: Vec::new(),
        hide_in: Vec::new(),
        only_in: Vec::new(),
        mine: false,
        collapse_modules: false,
        collapse_recursion: false,
        ..rules
    };
    let counts_samples = recording.sources.iter().all(|source| {
        request
            .weight_for(source.catalog.conventions)
            .counts_events()
            // A slice of summed events is rounded, and says so.
            && source.catalog.summed_steps.is_empty()
    });
    let is_plain_sum = counts_samples && !critical_path && !events.filter.selects_spans();
    let is_ungrouped = grouping == Grouping::None && events.label.is_none();
    events.filter.slice = TimeSlice::default();
    events.filter.threads.clear();
    events.detail.times = TimeDetail::Exact;
    events.detail.threads = true;
    (is_plain_sum && is_ungrouped && unknown_rules == wide_rules).then_some(View {
        events,
        critical_path,
        grouping,
        rules: wide_rules,
        frame_format,
        measures_spans: times_spans,
    })
}

impl ViewCache {
    /// A cache that has nothing in it until [`plan`](Self::plan) is called.
    pub fn new(recording: Arc<Recording>) -> Self {
        Self {
            recording,
            wide_views: Arc::default(),
        }
    }

    pub fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    /// Has the cache serve `views`, and those that differ from one of them only in their slice,
    /// threads and stack rules. The likeliest view should be first. Each is evaluated when it is
    /// first needed, unless the [`Prefetch`] has got to it by then.
    ///
    /// `sample_count` is about how many samples each has, which limits how many are cached.
    pub fn plan(&mut self, views: impl IntoIterator<Item = View>, sample_count: u64) -> Prefetch {
        let mut wide_views: Vec<WideView> = Vec::new();
        for likely in views {
            if let Some(view) = widened(&self.recording, &likely)
                && wide_views.iter().all(|known| known.view != view)
            {
                wide_views.push(WideView {
                    view,
                    profile: OnceLock::new(),
                    likely_rules: likely.rules,
                    rewritten: Mutex::default(),
                });
            }
        }
        wide_views.truncate((MAX_CACHED_SAMPLES / sample_count.max(1)) as usize);
        self.wide_views = Arc::new(wide_views);
        Prefetch {
            recording: Arc::clone(&self.recording),
            wide_views: Arc::clone(&self.wide_views),
            done: 0,
        }
    }

    /// The weights and stacks that [`Recording::view`] gives. If they come from the cache, the
    /// profile has the warnings of the wide view, and no extent.
    pub fn view(&self, view: &View) -> Result<Profile> {
        self.summed(view)
            .map_or_else(|| evaluate(&self.recording, view), Ok)
    }

    /// The samples that `view` keeps, each with its time and thread, and the profile whose tables
    /// they refer to. Their stacks are not rewritten. `None` if the cache cannot tell.
    pub fn samples<'c>(
        &'c self,
        view: &View,
    ) -> Option<(&'c Profile, impl Iterator<Item = &'c SampleRow> + use<'c>)> {
        let wide = self.wide_view_for(view)?.profile(&self.recording)?;
        let range = self.time_range(wide, view.events.filter.slice)?;
        let is_kept_thread = kept_threads(wide, &view.events.filter.threads)?;
        let is_kept_stack = kept_stacks(wide, &view.rules);
        let is_kept = move |sample: &&SampleRow| {
            range.contains(sample.time)
                && is_kept_thread[sample.thread.index()]
                && is_kept_stack[sample.stack.index()]
        };
        Some((wide, wide.series.samples.iter().filter(is_kept)))
    }

    fn wide_view_for(&self, view: &View) -> Option<&WideView> {
        let wide_view = widened(&self.recording, view)?;
        self.wide_views.iter().find(|wide| wide.view == wide_view)
    }

    /// The times that `slice` covers. `None` if it counts from the last event, or from the starts
    /// of several inputs, which a profile does not keep.
    fn time_range(&self, wide: &Profile, slice: TimeSlice) -> Option<TimeRange> {
        let is_from_start = [slice.since, slice.until]
            .iter()
            .any(|end| matches!(end, Some(TimeBound::AfterStart(_))));
        let has_one_start = self.recording.sources.len() == 1;
        let is_known = !slice.needs_end() && (has_one_start || !is_from_start);
        let first = if slice.is_whole() {
            0
        } else {
            wide.extent?.start
        };
        is_known.then(|| slice.resolve(first, first))
    }

    /// `view`, summed from the cache. `None` if the cache cannot tell, and also if the result is
    /// empty, since only [`Recording::view`] can say why.
    fn summed(&self, view: &View) -> Option<Profile> {
        let detail = view.events.detail;
        if detail.threads || detail.times != TimeDetail::Summed {
            return None;
        }
        let (wide, kept) = self.samples(view)?;
        let mut tables = wide.tables.clone();
        let mut rewritten = None;
        if view.rules.changes_stacks() {
            let stacks = self
                .wide_view_for(view)?
                .rewritten(wide, &view.rules)
                .ok()?;
            tables.stacks = Arc::clone(&stacks.stacks);
            rewritten = Some(stacks);
        }
        let ids = rewritten.as_ref().map(|rewritten| &rewritten.ids[..]);
        let mut sums = vec![WeightSum::default(); tables.stacks.len()];
        for sample in kept {
            let stack = ids.map_or(sample.stack, |ids| ids[sample.stack.index()]);
            sums[stack.index()] += sample.sum();
        }
        let sample = |(stack, sum): (u32, WeightSum)| SampleRow {
            stack: ProfileStackId(stack),
            hits: sum.hits,
            weight: sum.weight,
            ..SampleRow::default()
        };
        let samples = (0..)
            .zip(sums)
            .map(sample)
            .filter(SampleRow::is_nonzero)
            .collect();
        let series = Series {
            samples,
            sampled: wide.series.sampled,
            sampled_event: wide.series.sampled_event.clone(),
            counts_heap_calls: wide.series.counts_heap_calls,
            ..Series::new(wide.weight().clone(), wide.unit().clone())
        };
        let mut warnings = wide.warnings.clone();
        let filter = StackFilter::new(&view.rules, None);
        warnings.extend(filter.unmatched(matcher_of(wide), |_| true));
        (!series.is_empty()).then(|| Profile {
            warnings,
            ..Profile::new(tables, series)
        })
    }
}

/// Whether each of the profile's threads is among `wanted`, in which an empty list means all.
/// `None` unless all of `wanted` are ids, since a thread's name changes with time.
fn kept_threads(wide: &Profile, wanted: &[String]) -> Option<Vec<bool>> {
    let ids: Vec<_> = wide
        .tables
        .threads
        .iter()
        .map(|thread| thread.id_text())
        .collect();
    let is_kept = |id| wanted.is_empty() || wanted.contains(id);
    let are_ids = wanted.iter().all(|text| ids.contains(text));
    are_ids.then(|| ids.iter().map(is_kept).collect())
}

/// Whether `rules` keep each of the profile's stacks.
fn kept_stacks(wide: &Profile, rules: &StackRules) -> Vec<bool> {
    let stacks = &wide.tables.stacks;
    if !rules.filters_stacks() {
        return vec![true; stacks.len()];
    }
    // The other rules have no say in this, and some are slow to match.
    let rules = StackRules {
        focus: rules.focus.clone(),
        ignore: rules.ignore.clone(),
        ..StackRules::default()
    };
    let filter = stack_filter(wide, &rules);
    let verdicts = stacks.ids().map(filter.verdicts_for_table(stacks));
    verdicts
        .map(|verdict| verdict == StackVerdict::Kept)
        .collect()
}

fn stack_filter<'r>(wide: &Profile, rules: &'r StackRules) -> StackFilter<'r> {
    let mut filter = StackFilter::new(rules, None);
    filter.classify_new_entries(matcher_of(wide));
    filter
}

fn matcher_of(wide: &Profile) -> FunctionMatcher<'_> {
    FunctionMatcher {
        code: &wide.tables.code,
        entries: &wide.tables.entries,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::Weight;
    use crate::profile::{Orientation, Pattern};
    use crate::recording::{Inputs, Retain, load};

    /// The weight and hits of each distinct stack, by the labels of its frames.
    fn folded(profile: &Profile) -> BTreeMap<Vec<&str>, WeightSum> {
        let mut stacks = BTreeMap::<_, WeightSum>::new();
        for index in profile.nonzero_samples() {
            let labels = profile.rows_of(index).map(|row| profile.name(row));
            *stacks.entry(labels.collect()).or_default() += profile.sample(index).sum();
        }
        stacks
    }

    /// A view with a few random filters, most of which the cache can apply.
    fn random_view(seed: u64, wide: &Profile) -> View {
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 16) % limit
        };
        let functions = wide.functions();
        let threads: Vec<_> = wide.tables.threads.iter().collect();
        let extent = wide.extent.unwrap();
        let mut view = View::new();
        for _ in 0..3 {
            let function = functions[below(functions.len() as u64) as usize];
            let name: Pattern = function.name().parse().unwrap();
            let module: Pattern = function.module().unwrap_or("lib").parse().unwrap();
            // The time of a sample, so that an error of one at either end of a slice shows.
            let time = wide
                .sample(below(wide.series.samples.len() as u64) as u32)
                .time;
            view = match below(15) {
                0 => view.since(TimeBound::AfterStart(time - extent.start)),
                1 => view.until(TimeBound::At(time)),
                2 => view.until(TimeBound::BeforeEnd(below(extent.length()))),
                3 | 4 => view.thread(&threads[below(threads.len() as u64) as usize].id_text()),
                5 => view.focus(name),
                6 => view.ignore(name),
                7 => view.hide(name),
                8 => view.hide_in(module),
                9 => view.only_in(module),
                10 => view.mine(true),
                11 => view.collapse_recursion(true),
                12 => view.collapse_modules(true),
                13 => view.function(function.name(), Orientation::CallersFirst),
                _ => view.weight(Weight::Samples),
            };
        }
        view
    }

    #[test]
    fn a_cached_view_equals_one_evaluated_from_the_recording() {
        const CASES: u64 = 100;
        for path in ["samples/perf.data", "samples/cpu.trace"] {
            let recording = Arc::new(load(&Inputs::file(path), Retain::everything()).unwrap());
            let mut cache = ViewCache::new(Arc::clone(&recording));
            cache
                .plan([View::new(), View::new().weight(Weight::Samples)], 1)
                .spawn();
            let (wide, _) = cache.samples(&View::new()).unwrap();
            let mut from_cache = 0;
            for view in (0..CASES).map(|seed| random_view(seed, wide)) {
                from_cache += u64::from(cache.summed(&view).is_some());
                match (cache.view(&view), recording.view(&view)) {
                    (Ok(cached), Ok(direct)) => {
                        assert_eq!(folded(&cached), folded(&direct), "{path}: {view:?}");
                        assert_eq!(cached.unit(), direct.unit());
                    }
                    (cached, direct) => assert_eq!(cached.is_ok(), direct.is_ok(), "{view:?}"),
                }
            }
            assert!(
                from_cache > CASES / 4,
                "{path}: only {from_cache} were cached"
            );
        }
    }
}
