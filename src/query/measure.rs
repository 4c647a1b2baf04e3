//! From inputs to profiles: runs the analyses, names their stacks, and merges the inputs.

use std::sync::Arc;

use super::pass::Pass;
use super::{Query, explain};
use crate::analysis::{Analysis, Bins, Detail, Heap, Selection, Times, Weighed, Weigher};
use crate::input::{Input, Origin};
use crate::model::{Catalog, Event, Layer, Meaning, NO_CPU, Needs, Result, TimeRange, Unit, Warning, Weight, beside};
use crate::profile::{Builder, Grouping, Health, Merger, Profile, Purpose, Sample, Series, Tables};
use crate::symbols::Library;

/// Which weights to measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    /// The query's.
    One,
    /// The query's if it names one, and otherwise the input's own with its calls and waits.
    Timeline,
    /// All that the input can give. Heap weights come as one profile.
    Everything,
}

/// What some inputs gave.
#[derive(Default)]
struct Findings {
    tables: Tables,
    series: Vec<Series>,
    extent: Option<TimeRange>,
    warnings: Vec<Warning>,
    /// For each input that gave nothing, why.
    empty: Vec<String>,
    /// If the input also says something about a heap, how many sites it has.
    heap_sites: Option<usize>,
}

/// Several analyses, fed by one reading.
struct Gauges {
    weighers: Vec<Weigher>,
    looks_for_heap: bool,
    has_heap: bool,
}

impl Analysis for Gauges {
    fn needs(&self) -> Needs {
        Needs { stacks: true, heap: self.looks_for_heap }
    }

    #[inline]
    fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Result<()> {
        self.has_heap |= matches!(event.meaning, Meaning::Alloc { .. } | Meaning::Heap(_));
        self.weighers.iter_mut().try_for_each(|weigher| weigher.event(catalog, selection, event))
    }
}

impl Query {
    /// At least one profile; only with [`Plan::One`], or if there is nothing else, may one be empty.
    pub(crate) fn measure(&self, plan: Plan) -> Result<Vec<Profile>> {
        let library = self.library()?;
        let mut all: Option<Findings> = None;
        self.each_input(
            |origin| self.measure_input(&library, origin, plan),
            |found| {
                match &mut all {
                    Some(all) => all.merge(found, plan)?,
                    None => all = Some(found),
                }
                Ok(())
            },
        )?;
        let Findings { tables, mut series, extent, mut warnings, empty, .. } = all.unwrap_or_default();
        let mut why_empty = None;
        if series.iter().all(Series::is_empty) {
            series.resize_with(1, || Series::new(Weight::Samples, Unit::SAMPLES));
            why_empty = Some(empty.join("\n"));
        } else {
            series.retain(|series| !series.is_empty());
            warnings.extend(empty.into_iter().map(Warning::note));
        }
        series.iter().try_for_each(Series::check_sums)?;
        let tables = Arc::new(tables);
        let profile = |series| Profile {
            tables: tables.clone(),
            series,
            extent,
            warnings: warnings.clone(),
            why_empty: why_empty.clone(),
        };
        Ok(series.into_iter().map(profile).collect())
    }

    fn measure_input(&self, library: &Library, origin: &Origin, plan: Plan) -> Result<Findings> {
        let mut pass = Pass::new(self, library, origin, plan == Plan::Everything || self.heap.bins.is_some())?;
        let bins =
            self.heap.bins.map(|count| pass.find_extent().map(|extent| Bins::at_most(count, extent))).transpose()?;
        let input = pass.open()?;
        let own = match &self.weight {
            Some(weight) => weight.clone(),
            None if self.heap.always => Weight::Requested,
            None if self.filter.slower_than.is_some() || !self.filter.pairs.is_empty() => Weight::Duration,
            None => input.format.weight.clone(),
        };
        let weights = match plan {
            Plan::Everything if input.format.weight.is_heap() => Vec::new(),
            Plan::Everything => {
                vec![Weight::Period, Weight::Duration, Weight::Wait, Weight::OffCpu, Weight::Lock, Weight::Idle]
            }
            _ if own.is_heap() => return self.measure_heap(&pass, input, own, bins),
            Plan::Timeline if self.weight.is_none() && !own.is_timed() => vec![own, Weight::Duration, Weight::OffCpu],
            _ => vec![own],
        };
        let mut found = self.measure_events(&pass, input, &weights, plan)?;
        if let Some(sites) = found.heap_sites {
            // Each site may need a row in each bin.
            let bins =
                found.extent.map(|extent| Bins::round_to((8_000_000 / sites.max(1) as u64).clamp(50, 2000), extent));
            found.merge(self.measure_heap(&pass, pass.open()?, Weight::Requested, bins)?, plan)?;
            found
                .empty
                .drain(..found.empty.len().saturating_sub(usize::from(found.series.iter().all(Series::is_empty))));
        }
        Ok(found)
    }

    fn measure_events(&self, pass: &Pass<'_>, input: Input<'_>, weights: &[Weight], plan: Plan) -> Result<Findings> {
        let grouping = self.rewrite.grouping;
        let by_thread = matches!(grouping, Grouping::Thread | Grouping::ThreadName | Grouping::Process);
        let detail =
            Detail { threads: by_thread || self.by_thread, cpus: grouping == Grouping::Cpu, times: self.times };
        let weighers = weights.iter().map(|weight| Weigher::new(weight.clone(), detail)).collect();
        let mut gauges = Gauges { weighers, looks_for_heap: plan == Plan::Everything, has_heap: false };
        let (catalog, mut selection) = pass.read(input, &mut gauges)?;
        let mut all = Vec::new();
        for (weigher, weight) in gauges.weighers.into_iter().zip(weights) {
            if plan == Plan::Everything && *weight == Weight::Period {
                all.extend(weigher.finish_each_kind(&catalog).map_err(|error| error.within(&pass.name))?);
            } else {
                all.push((None, weigher.finish(&catalog, &mut selection).map_err(|error| error.within(&pass.name))?));
            }
        }
        if plan == Plan::Everything {
            settle_waits(&mut all);
        }
        let mut builder = Builder::new(&catalog, pass.namer(), &self.rewrite, &pass.name);
        let mut found = Findings::default();
        let mut warnings = Vec::new();
        for (event, Weighed { rows, weight, unit, sampled, through, warnings: own }) in all {
            let mut merger = Merger::new(self.times == Times::Summed, rows.len());
            let keep = |_, sample, _| merger.push(sample);
            let is_first = found.series.iter().all(Series::is_empty);
            let is_wanted = !rows.is_empty() || plan == Plan::One;
            let (health, added) = beside(
                || is_first.then(|| Health::of(&catalog, &rows)),
                || if is_wanted { builder.add(&rows, Purpose::Events(through), keep) } else { Ok(()) },
            );
            added.map_err(|error| error.within(&pass.name))?;
            let series = Series { sampled, event, samples: merger.finish(), ..Series::new(weight, unit) };
            if plan == Plan::One || !series.is_empty() {
                warnings.extend(own);
            }
            if let Some(health) = health {
                warnings.extend(builder.unnamed.warnings(&catalog, &builder.namer));
                warnings.extend(health.warning());
            }
            found.series.push(series);
        }
        if grouping == Grouping::Cpu
            && found.series.iter().flat_map(|series| &series.samples).any(|one| one.cpu == NO_CPU)
        {
            warnings.push(Warning::note("it does not say which CPU ran what; `perf record --sample-cpu` records that"));
        }
        found.heap_sites = (gauges.has_heap && plan == Plan::Everything).then_some(catalog.sites.len());
        Ok(found.finish(pass, &catalog, &selection, builder, warnings, || {
            explain::by_weight(weights.first().unwrap_or(&Weight::Requested), &catalog, None)
        }))
    }

    fn measure_heap(
        &self,
        pass: &Pass<'_>,
        input: Input<'_>,
        mut weight: Weight,
        bins: Option<Bins>,
    ) -> Result<Findings> {
        let (layer, purpose) = if self.heap.from_allocators {
            (Layer::Allocator, Purpose::AllocatorCalls)
        } else {
            (Layer::Caller, Purpose::Allocations)
        };
        let mut heap = Heap::new(layer, bins);
        let (mut catalog, selection) = pass.read(input, &mut heap)?;
        let (mut rows, mut uses, facts, mut warnings) = heap.finish(&catalog, self.heap.model);
        // Memory is at its highest while stacks are named, and sites are done with.
        catalog.sites = Default::default();
        if (self.weight.is_none() || bins.is_some()) && weight == Weight::Requested && !facts.has_totals {
            weight = Weight::Live;
        }
        let is_unknown = !facts.can_tell(&weight);
        rows.iter_mut().zip(&uses).for_each(|(row, heap)| row.weight = heap.used.weigh(&weight).1);
        let unit = Unit::of_heap(&weight);
        let mut series =
            Series { sampled: catalog.kinds.iter().any(|kind| kind.sampled), ..Series::new(weight.clone(), unit) };
        let mut builder = Builder::new(&catalog, pass.namer(), &self.rewrite, &pass.name);
        let keep = |index: usize, sample, is_suppressed| {
            let mut row = uses[index];
            if is_suppressed {
                row.used.suppress();
            }
            let (hits, weight) = if is_unknown { (0, 0) } else { row.used.weigh(&weight) };
            // Rows are only ever dropped, so those that are kept can move up in place.
            uses[series.samples.len()] = row;
            series.samples.push(Sample { hits, weight, ..sample });
        };
        builder.add(&rows, purpose, keep).map_err(|error| error.within(&pass.name))?;
        uses.truncate(series.samples.len());
        series.heap = uses;
        series
            .heap
            .iter_mut()
            .for_each(|row| row.allocator = builder.tables.strings.intern(&catalog.strings[row.allocator]));
        warnings.extend(builder.unnamed.warnings(&catalog, &builder.namer));
        series.heap_facts = facts.clone();
        warnings.extend(heap_notes(&series, self.heap.model.is_some()));
        let found = Findings { series: vec![series], ..Findings::default() };
        let reason = || explain::by_weight(&weight, &catalog, (!rows.is_empty()).then_some(&facts));
        Ok(found.finish(pass, &catalog, &selection, builder, warnings, reason))
    }
}

/// Adds wall time where there are both of its parts, and drops off-CPU time where nothing was preempted.
fn settle_waits(all: &mut Vec<(Option<String>, Weighed)>) {
    let rows = |weight| {
        all.iter()
            .map(|one| &one.1)
            .find(|one| one.weight == weight && one.unit == Unit::NANOSECONDS)
            .map_or(&[][..], |one| &one.rows)
    };
    let running = rows(Weight::Period);
    let waits = rows(Weight::Wait);
    let off_cpu = rows(Weight::OffCpu);
    let has_preemption = off_cpu.len() > waits.len();
    if !running.is_empty() && !off_cpu.is_empty() {
        let rows = [running, off_cpu].concat();
        let weight = Weight::Wall;
        all.push((
            None,
            Weighed { rows, weight, unit: Unit::NANOSECONDS, sampled: true, through: None, warnings: Vec::new() },
        ));
    }
    all.retain(|(_, weighed)| has_preemption || weighed.weight != Weight::OffCpu);
}

fn heap_notes(series: &Series, asked_for_model: bool) -> Vec<Warning> {
    let facts = &series.heap_facts;
    let mut notes = Vec::new();
    if series.heap.is_empty() {
        return notes;
    }
    let suppressed = series.heap.iter().fold(0u64, |sum, row| sum.saturating_add(row.used.suppressed));
    if suppressed > 0 && series.weight == Weight::Leaked {
        notes.push(Warning::note(format!("{suppressed} more bytes leaked, but match a suppression")));
    }
    let about_sizes = match facts.model {
        Some(model) => format!("the sizes given are a model of {}'s size classes, not a measurement", model.name()),
        None if asked_for_model && facts.has_given_sizes => {
            "it has the sizes really given, so --allocator is not used".to_owned()
        }
        None if asked_for_model => {
            "a heap snapshot has no sizes of single blocks, so --allocator is not used".to_owned()
        }
        None if series.weight == Weight::Allocated && !facts.has_given_sizes => {
            "it has only the sizes asked for, which stand in for those given; --allocator models them".to_owned()
        }
        None => return notes,
    };
    notes.push(Warning::note(about_sizes));
    notes
}

impl Findings {
    /// Adds what is known once an input's series are complete. `reason` says what their weight needs.
    fn finish(
        mut self,
        pass: &Pass<'_>,
        catalog: &Catalog,
        selection: &Selection<'_>,
        builder: Builder<'_>,
        warnings: Vec<Warning>,
        reason: impl FnOnce() -> String,
    ) -> Self {
        if self.series.iter().all(Series::is_empty) {
            let reason = explain::by_selection(catalog, selection).unwrap_or_else(|| match builder {
                Builder { filtered: 1.., .. } => "no stack passes --function, --focus and --ignore".to_owned(),
                Builder { frameless: 1.., .. } => {
                    "its events have no backtraces; boot OSv with --trace-backtrace".to_owned()
                }
                _ => reason(),
            });
            self.empty.push(explain::with_contents(&pass.name, &reason, catalog, selection));
        }
        let extent = (catalog.has_times && selection.first.is_some()).then(|| selection.extent());
        Self { tables: builder.tables, extent, warnings: pass.warnings(catalog, selection, warnings), ..self }
    }

    fn merge(&mut self, mut other: Self, plan: Plan) -> Result<()> {
        self.tables.absorb(&other.tables, &mut other.series);
        for series in other.series {
            let is_same = |known: &&mut Series| {
                plan == Plan::One
                    || (known.weight == series.weight
                        && known.event == series.event
                        && known.unit.measure == series.unit.measure)
            };
            match self.series.iter_mut().find(is_same) {
                Some(known) => {
                    let [ours, theirs] = [&*known, &series].map(|one| {
                        one.samples.first().filter(|_| one.sampled).map(|first| &self.tables.strings[first.name])
                    });
                    if let Some((ours, theirs)) = ours
                        .zip(theirs)
                        .filter(|(ours, theirs)| ours.split([':', '/']).next() != theirs.split([':', '/']).next())
                    {
                        other.warnings.push(Warning::note(format!(
                            "samples of {theirs} are added to samples of {ours}; -t picks one event"
                        )));
                    }
                    known.append(series)?;
                }
                None => self.series.push(series),
            }
        }
        self.extent = self.extent.into_iter().chain(other.extent).reduce(TimeRange::hull);
        // A second reading of one input repeats its warnings.
        let recent = self.warnings.len().saturating_sub(64);
        other.warnings.retain(|warning| !self.warnings[recent..].contains(warning));
        self.warnings.append(&mut other.warnings);
        self.empty.append(&mut other.empty);
        Ok(())
    }
}
