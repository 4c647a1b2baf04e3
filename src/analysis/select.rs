//! Which events a report is about: the slice of time, and the threads, CPUs, kinds and fields picked.

use super::{Condition, Pair, SlowerThan};
use crate::model::{
    Catalog, Error, Event, HeapCall, Kind, KindId, Meaning, Needs, Result, Sink, Slice, ThreadId, TimeRange, Value,
};

/// The user's choice of events. An empty list picks everything.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub slice: Slice,
    pub event: Option<String>,
    /// Whether `event` also picks the names that merely start with it.
    pub by_prefix: bool,
    /// Ids or names.
    pub threads: Vec<String>,
    /// Ids, or the names of main threads.
    pub processes: Vec<String>,
    pub cpus: Vec<u32>,
    pub condition: Option<Condition>,
    pub pairs: Vec<Pair>,
    pub slower_than: Option<SlowerThan>,
}

/// Something that learns from the events of one input.
pub trait Analysis {
    fn needs(&self) -> Needs;

    /// Sees every event, picked or not, since a span or a block may begin outside the slice.
    fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Result<()>;

    /// As [`Sink::heap_calls`], for calls that are all picked.
    fn heap_calls(&mut self, _calls: &[HeapCall]) -> usize {
        0
    }
}

/// An analysis and its selection, as the sink that a reader feeds.
pub struct Selected<'a, 'f, A>(pub &'a mut Selection<'f>, pub &'a mut A);

impl<A: Analysis> Sink for Selected<'_, '_, A> {
    fn needs(&self) -> Needs {
        self.1.needs()
    }

    fn event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()> {
        self.0.observe(catalog, event)?;
        self.1.event(catalog, self.0, event)
    }

    fn heap_calls(&mut self, kinds: [KindId; 2], time: u64, calls: &[HeapCall]) -> usize {
        let Self(selection, analysis) = self;
        let is_picked = selection.first.is_some()
            && selection.is_simple()
            && selection.range.contains(time)
            && selection.wants_kind(kinds[0]);
        let taken = if is_picked && selection.last == time { analysis.heap_calls(calls) } else { 0 };
        let frees = calls[..taken].iter().map(|call| u32::from(call.is_free())).sum::<u32>() as usize;
        for (kind, count) in kinds.into_iter().zip([taken - frees, frees]).filter(|_| taken > 0) {
            selection.counts[kind.index()] += count as u64;
        }
        taken
    }
}

/// A [`Filter`] at work on one input.
pub struct Selection<'f> {
    pub filter: &'f Filter,
    /// Final once the first event has been seen.
    pub range: TimeRange,
    /// The times of the first and last events so far. Of bookkeeping, only context switches can be last.
    pub first: Option<u64>,
    pub last: u64,
    /// The latest time of anything.
    pub end: u64,
    /// How many events of each kind the input holds, picked or not.
    pub counts: Vec<u64>,
    /// Whether any event had a field that the condition names.
    pub condition_applied: bool,
    /// Whether any span was picked, before its length was looked at.
    pub saw_span: bool,
    /// Whether anything happened on the threads and CPUs picked, and the CPU last asked about.
    pub saw_picked_place: bool,
    pub latest_cpu: u32,
    known_last: u64,
    picks_places: bool,
    has_switches: bool,
    /// By kind: whether it is bookkeeping, and whether it is picked.
    kinds: Vec<(bool, bool)>,
    threads: Vec<bool>,
}

impl<'f> Selection<'f> {
    /// `last` is the time of the input's last event, which only some slices need.
    pub fn new(filter: &'f Filter, last: u64) -> Self {
        let picks_places = filter.threads.len() + filter.processes.len() + filter.cpus.len() > 0;
        Self {
            filter,
            range: filter.slice.resolve(u64::MAX, last),
            first: None,
            last: 0,
            end: 0,
            counts: Vec::new(),
            condition_applied: false,
            known_last: last,
            saw_picked_place: !picks_places,
            saw_span: false,
            latest_cpu: 0,
            picks_places,
            has_switches: false,
            kinds: Vec::new(),
            threads: Vec::new(),
        }
    }

    #[inline]
    fn observe(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()> {
        if event.kind.index() >= self.kinds.len() {
            self.learn_kinds(catalog);
        }
        self.end = self.end.max(event.time);
        if self.kinds[event.kind.index()].0 {
            // Waits go on after the last sample.
            self.has_switches |= matches!(event.meaning, Meaning::SwitchIn | Meaning::SwitchOut(_));
            self.last = if self.has_switches { self.end } else { self.last };
            return Ok(());
        }
        let count = &mut self.counts[event.kind.index()];
        *count = count.saturating_add(event.count.max(1));
        self.last = self.last.max(event.time);
        // OSv gives the time 0 to events from before there are threads, which say nothing of when the trace began.
        if self.first.is_none() && (event.time > 0 || catalog.guest.is_none()) {
            self.start(catalog, event.time)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn learn_kinds(&mut self, catalog: &Catalog) {
        let filter = self.filter;
        let named =
            |kind: &Kind, name: &str| kind.answers_to(name) || (filter.by_prefix && kind.name.starts_with(name));
        let picked = |kind: &Kind| !kind.side_band && filter.event.as_ref().is_none_or(|name| named(kind, name));
        self.kinds.extend(catalog.kinds[self.kinds.len()..].iter().map(|kind| (kind.side_band, picked(kind))));
        self.counts.resize(self.kinds.len(), 0);
    }

    #[cold]
    fn start(&mut self, catalog: &Catalog, time: u64) -> Result<()> {
        if !catalog.has_times && !self.filter.slice.is_whole() {
            return Err(Error::usage("it has no times, so it cannot be sliced by time"));
        }
        self.first = Some(time);
        self.range = self.filter.slice.resolve(time, self.known_last);
        Ok(())
    }

    /// The part of the input's time that the slice covers.
    pub fn extent(&self) -> TimeRange {
        let start = self.first.unwrap_or(0).max(self.range.start);
        TimeRange { start, end: self.end.saturating_add(1).min(self.range.end).max(start) }
    }

    /// Whether events are picked by nothing but their kinds and their times.
    #[inline]
    pub fn is_simple(&self) -> bool {
        !self.picks_places && self.filter.condition.is_none()
    }

    #[inline(always)]
    pub fn wants(&mut self, catalog: &Catalog, event: &Event<'_>) -> bool {
        self.wants_kind(event.kind)
            && self.range.contains(event.time)
            && (self.is_simple()
                || self.wants_place(catalog, event.thread, event.cpu) && self.verdict(catalog, event) == Some(true))
    }

    #[inline]
    pub fn wants_kind(&self, kind: KindId) -> bool {
        self.kinds[kind.index()].1
    }

    #[inline]
    pub fn wants_place(&mut self, catalog: &Catalog, thread: ThreadId, cpu: u32) -> bool {
        if !self.picks_places {
            return true;
        }
        while self.threads.len() <= thread.index() {
            self.threads.push(self.picks_thread(catalog, ThreadId(self.threads.len() as u32)));
        }
        let is_picked =
            self.threads[thread.index()] && (self.filter.cpus.is_empty() || self.filter.cpus.contains(&cpu));
        self.saw_picked_place = self.saw_picked_place || is_picked;
        self.latest_cpu = cpu;
        is_picked
    }

    fn picks_thread(&self, catalog: &Catalog, id: ThreadId) -> bool {
        let thread = catalog[id];
        let number = |text: &str| text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok();
        let is_thread = |wanted: &String| number(wanted) == Some(thread.id) || catalog.thread_name(id) == wanted;
        let pid = thread.pid.map_or(thread.id, u64::from);
        let is_process = |wanted: &String| match number(wanted) {
            Some(wanted) => thread.pid.is_some() && wanted == pid,
            None => catalog.threads.iter().any(|main| main.id == pid && catalog.strings[main.name] == **wanted),
        };
        let Filter { threads, processes, .. } = self.filter;
        (threads.is_empty() || threads.iter().any(is_thread))
            && (processes.is_empty() || processes.iter().any(is_process))
    }

    /// Whether the event's fields meet the condition, or `None` if it lacks them.
    #[inline]
    pub fn verdict(&mut self, catalog: &Catalog, event: &Event<'_>) -> Option<bool> {
        if self.filter.condition.is_none() {
            return Some(true);
        }
        self.judge(&catalog[event.kind].fields(event.payload))
    }

    pub fn judge(&mut self, fields: &[(&str, Value<'_>)]) -> Option<bool> {
        let verdict = self.filter.condition.as_ref().map_or(Some(true), |condition| condition.holds(fields));
        self.condition_applied |= verdict.is_some();
        verdict
    }
}
