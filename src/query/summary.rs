//! What some inputs hold, and how far they can be trusted.

use std::collections::BTreeMap;

use super::Query;
use super::pass::Pass;
use crate::analysis::{Census, Latencies, Selection};
use crate::model::{Catalog, Result, TimeRange, Warning};
use crate::profile::{Health, Unnamed};
use crate::symbols::Namer;

#[derive(Debug, Clone, Default)]
pub(crate) struct Summary {
    pub formats: Vec<&'static str>,
    /// All the inputs are OSv traces.
    pub is_guest: bool,
    /// From the first event to the last.
    pub time: Option<TimeRange>,
    pub cpus: BTreeMap<u32, TimeRange>,
    /// Events by name, and by thread id and name.
    pub kinds: BTreeMap<String, u64>,
    pub threads: BTreeMap<(u64, String), u64>,
    pub latencies: Latencies,
    pub lost_events: u64,
    pub cut_stacks: u64,
    pub is_cut_short: bool,
    pub health: Health,
    pub warnings: Vec<Warning>,
}

impl Query {
    /// Also measures every span if `timed`.
    pub(crate) fn summary(&self, timed: bool) -> Result<Summary> {
        let mut query = self.clone();
        // Whether a frame has a name does not depend on what was inlined there, which is slow to find out.
        query.names.no_inline = true;
        let library = query.library()?;
        let mut all = None::<Summary>;
        let summarise = |origin: &_| {
            let pass = Pass::new(&query, &library, origin, false)?;
            let mut census = Census::new(timed);
            let input = pass.open()?;
            let format = input.format.name;
            let (catalog, mut selection) = pass.read(input, &mut census)?;
            let mut summary = Summary::new(format, census, &catalog, &mut selection, &mut pass.namer())?;
            let wrong_builds =
                summary.health.unnamed.iter().filter(|module| module.is_mismatch).map(|module| module.warning());
            summary.warnings =
                pass.warnings(&catalog, &selection, wrong_builds.chain(summary.health.warning()).collect());
            Ok(summary)
        };
        query.each_input(summarise, |summary| {
            all = all.take().into_iter().chain([summary]).reduce(Summary::merged);
            Ok(())
        })?;
        Ok(all.unwrap_or_default())
    }
}

fn add<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, count: u64) {
    if count > 0 {
        let sum = counts.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
}

impl Summary {
    fn new(
        format: &'static str,
        mut census: Census,
        catalog: &Catalog,
        selection: &mut Selection<'_>,
        namer: &mut Namer<'_>,
    ) -> Result<Self> {
        let rows = census.finish(catalog, selection)?;
        namer.resolve(catalog, rows.iter().flat_map(|row| catalog.stacks.frames(row.stack)))?;
        let mut unnamed = Unnamed::default();
        for row in rows.iter().filter(|row| catalog.stacks.depth(row.stack) > 0) {
            let symbols = catalog
                .stacks
                .frames(row.stack)
                .filter_map(|frame| Some(&namer.symbols[namer.symbols_of(frame).next_back()? as usize]));
            unnamed.add(row.hits, symbols.filter(|symbol| symbol.name.index() == 0).map(|symbol| symbol.module));
        }
        let mut summary = Self {
            formats: vec![format],
            is_guest: catalog.guest.is_some(),
            time: census.time.filter(|_| catalog.has_times),
            cpus: census.cpus.into_iter().collect(),
            latencies: census.latencies,
            lost_events: catalog.lost_events,
            cut_stacks: catalog.cut_stacks,
            is_cut_short: catalog.cut_short,
            health: Health { unnamed: unnamed.modules(catalog, namer), ..Health::of(catalog, &rows) },
            ..Self::default()
        };
        catalog
            .kinds
            .iter()
            .zip(census.kinds)
            .for_each(|(kind, count)| add(&mut summary.kinds, kind.name.clone(), count));
        for (thread, count) in catalog.threads.iter().zip(census.threads).skip(1) {
            add(&mut summary.threads, (thread.id, catalog.strings[thread.name].to_owned()), count);
        }
        Ok(summary)
    }

    pub fn events(&self) -> u64 {
        self.kinds.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    fn merged(mut self, mut other: Self) -> Self {
        other.formats.retain(|format| !self.formats.contains(format));
        self.formats.append(&mut other.formats);
        self.is_guest &= other.is_guest;
        self.is_cut_short |= other.is_cut_short;
        self.time = self.time.into_iter().chain(other.time).reduce(TimeRange::hull);
        for (cpu, range) in other.cpus {
            self.cpus.entry(cpu).and_modify(|known| *known = known.hull(range)).or_insert(range);
        }
        other.kinds.into_iter().for_each(|(name, count)| add(&mut self.kinds, name, count));
        other.threads.into_iter().for_each(|(thread, count)| add(&mut self.threads, thread, count));
        self.latencies.merge(&other.latencies);
        self.lost_events = self.lost_events.saturating_add(other.lost_events);
        self.cut_stacks = self.cut_stacks.saturating_add(other.cut_stacks);
        self.health.merge(other.health);
        self.warnings.append(&mut other.warnings);
        self
    }
}
