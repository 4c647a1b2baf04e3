//! Applies the user's filter to the events of one input, and defines what an analysis is.

use super::{EventFilter, RowDetail, RowSplit, Span, TimeAccount};
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::model::sums::round_to_steps;
use crate::model::{
    Catalog, Event, EventKind, FieldValue, HeapCall, HeapLog, KindId, Meaning, Needs, Set, Sink,
    Summing, ThreadId, TimeRange,
};

/// A consumer of the events of one input. It is a [`Sink`] that is also given the selector.
pub trait Analysis {
    /// Which costly parts of events the reader has to supply.
    fn needs(&self) -> Needs;

    /// Whether it looks at the fields of events. See [`Sink::reads_payloads`].
    fn reads_payloads(&self) -> bool {
        true
    }

    /// What it needs each event as it happened for, if anything. Its slice then leaves out the
    /// summed past of a recording.
    fn needs_whole_events(&self) -> Option<&'static str> {
        None
    }

    /// If it only adds up plain samples, whatever their order, the detail that it keeps of them.
    fn sums_by(&self) -> Option<RowDetail> {
        None
    }

    /// Takes one event. It is given every event, selected or not, since a span or a heap block may
    /// begin outside the time slice. The analysis asks `selector` about what it means to count.
    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()>;

    /// Whether it only adds up the events that pass `filter`, whatever their times and meanings.
    /// See [`Sink::takes_heap_totals`].
    fn takes_heap_totals(&self, _filter: &EventFilter) -> bool {
        false
    }

    /// Takes heap calls in bulk, and returns how many it took from the front. All of them pass the
    /// filter. See [`Sink::heap_calls`].
    fn heap_calls(&mut self, _calls: &[HeapCall]) -> usize {
        0
    }
}

/// An analysis and its selector, joined into the sink that a reader pushes events into.
pub struct FilteredSink<'a, 'f, A> {
    pub selector: &'a mut EventSelector<'f>,
    pub analysis: &'a mut A,
}

impl<A: Analysis> Sink for FilteredSink<'_, '_, A> {
    fn needs(&self) -> Needs {
        self.analysis.needs()
    }

    fn reads_payloads(&self) -> bool {
        self.analysis.reads_payloads() || self.selector.filter.condition.is_some()
    }

    fn event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()> {
        self.selector.observe(catalog, event)?;
        self.analysis.event(catalog, self.selector, event)
    }

    fn summing(&self) -> Option<Summing> {
        let detail = self.analysis.sums_by().filter(|_| !self.reads_payloads())?;
        let filter = self.selector.filter;
        Some(Summing {
            threads: detail.threads || !filter.threads.is_empty() || !filter.processes.is_empty(),
            cpus: detail.split == RowSplit::ByCpu || !filter.cpus.is_empty(),
            slice: self.selector.range,
        })
    }

    fn wants_thread(&self, catalog: &Catalog, thread: ThreadId) -> bool {
        self.selector.matches_thread(catalog, thread)
    }

    fn expect_sums(&mut self, catalog: &Catalog, time: u64) -> Result<()> {
        self.selector.end = self.selector.end.max(time);
        self.selector.reach(catalog, time)
    }

    fn takes_heap_totals(&self) -> bool {
        let filter = self.selector.filter;
        filter.slice.is_whole()
            && self.selector.is_simple()
            && self.analysis.takes_heap_totals(filter)
    }

    fn heap_calls(&mut self, log: HeapLog, calls: &[HeapCall]) -> usize {
        let Self { selector, analysis } = self;
        // The first call at each time has to come as an event, because that is how the selector
        // learns of the time.
        let is_selected = selector.first.is_some()
            && selector.last == log.time
            && selector.is_simple()
            && selector.range.contains(log.time)
            && selector.wants_kind(log.allocation);
        if !is_selected {
            return 0;
        }
        let taken = analysis.heap_calls(calls);
        let frees = calls[..taken]
            .iter()
            .map(|call| u32::from(call.is_free()))
            .sum::<u32>();
        selector.counts[log.allocation.index()] += taken as u64 - u64::from(frees);
        selector.counts[log.free.index()] += u64::from(frees);
        taken
    }
}

/// What the selector has decided about one kind of event, so that names are compared only once.
#[derive(Clone, Copy)]
struct KindSelection {
    is_side_band: bool,
    is_selected: bool,
}

/// An [`EventFilter`] applied to one input. It says which events and spans pass, and notes enough
/// about all of them to explain an empty result afterwards.
pub struct EventSelector<'f> {
    pub filter: &'f EventFilter,
    /// The time slice, on the input's clock. It is final once the first event has been seen.
    pub range: TimeRange,
    /// That slice before it was fitted to the summed steps of a recording.
    pub asked_range: TimeRange,
    /// If the slice leaves out those steps, what their sums are no use for.
    pub skips_sums: Option<&'static str>,
    /// Whether the analysis is that of the heap.
    pub counts_heap: bool,
    /// The time at which the recording says that it began, or else that of the first event that is
    /// not side-band.
    pub first: Option<u64>,
    /// The time of the last event so far. Side-band events count only in an input that has context
    /// switches, or if they are accounts of a heap or the edges of the recording.
    pub last: u64,
    /// The latest time so far of any event or span, including side-band events.
    pub end: u64,
    /// How many events of each kind the input holds, selected or not. Indexed by `KindId`.
    pub counts: Vec<u64>,
    /// Whether any event had a field that the condition names.
    pub saw_condition_field: bool,
    /// Whether any span passed the rest of the filter, before its length was tested.
    pub saw_span: bool,
    /// Whether anything happened on the selected threads and CPUs.
    pub saw_selected_thread: bool,
    /// The CPU that was last tested, which shows whether the input records CPUs at all.
    pub latest_cpu: u32,
    /// The time of the input's last event, if a preview has found it, and otherwise 0.
    known_last: u64,
    filters_threads_or_cpus: bool,
    has_switches: bool,
    /// Indexed by `KindId`.
    kinds: Vec<KindSelection>,
    /// Whether each thread passes the filter, indexed by `ThreadId`. It is filled on demand.
    threads: Vec<bool>,
    /// For each CPU of the filter, whether any event or span was on it.
    seen_cpus: Vec<bool>,
}

impl<'f> EventSelector<'f> {
    /// `last` is the time of the input's last event, which only some slices need.
    pub fn new(filter: &'f EventFilter, last: u64) -> Self {
        let filters_threads_or_cpus = filter.selects_threads_or_cpus();
        Self {
            filter,
            range: filter.slice.resolve(u64::MAX, last),
            asked_range: filter.slice.resolve(u64::MAX, last),
            skips_sums: None,
            counts_heap: false,
            first: None,
            last: 0,
            end: 0,
            counts: Vec::new(),
            saw_condition_field: false,
            known_last: last,
            saw_selected_thread: !filters_threads_or_cpus,
            saw_span: false,
            latest_cpu: 0,
            filters_threads_or_cpus,
            has_switches: false,
            kinds: Vec::new(),
            threads: Vec::new(),
            seen_cpus: vec![false; filter.cpus.len()],
        }
    }

    /// Notes the time and the kind of an event, before the analysis sees it.
    #[inline]
    fn observe(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()> {
        if event.kind.index() >= self.kinds.len() {
            self.learn_kinds(catalog);
        }
        self.end = self.end.max(event.time);
        if self.kinds[event.kind.index()].is_side_band {
            if matches!(event.meaning, Meaning::RecordingEdge) {
                self.last = self.end;
                return match self.first {
                    Some(_) => Ok(()),
                    None => self.start(catalog, event.time),
                };
            }
            // A wait can go on after the last sample, so context switches extend the input.
            self.has_switches |= matches!(event.meaning, Meaning::SwitchIn | Meaning::SwitchOut(_));
            // So can an idle program's heap, which an account shows.
            self.last = if self.has_switches || matches!(event.meaning, Meaning::HeapSeen) {
                self.end
            } else {
                self.last
            };
            return Ok(());
        }
        let count = &mut self.counts[event.kind.index()];
        let is_in_past = event.count == 0 && event.time < catalog.summed_until();
        *count = count.saturating_add(event.count.max((!is_in_past).into()));
        if let Meaning::CompleteSpan(..) = event.meaning {
            self.end = self.end.max(event.time.saturating_add(event.period));
            self.last = self.end;
        }
        self.reach(catalog, event.time)
    }

    /// Notes the time of an event that is not side-band.
    #[inline]
    fn reach(&mut self, catalog: &Catalog, time: u64) -> Result<()> {
        self.last = self.last.max(time);
        if self.first.is_none() && catalog.conventions.clock.is_running_at(time) {
            self.start(catalog, time)
        } else {
            Ok(())
        }
    }

    /// Classifies the kinds that the reader has declared since the last call.
    #[cold]
    fn learn_kinds(&mut self, catalog: &Catalog) {
        let classify = |kind: &EventKind| KindSelection {
            is_side_band: kind.side_band,
            is_selected: self.filter.selects_kind(kind),
        };
        self.kinds
            .extend(catalog.kinds[self.kinds.len()..].iter().map(classify));
        self.counts.resize(self.kinds.len(), 0);
    }

    /// Fixes the time slice, now that the `time` of the first event is known.
    #[cold]
    fn start(&mut self, catalog: &Catalog, time: u64) -> Result<()> {
        if !catalog.has_times && !self.filter.slice.is_whole() {
            return Err(Error::usage(
                "it has no times, so it cannot be sliced by time",
            ));
        }
        self.first = Some(time);
        self.set_range(catalog, self.filter.slice.resolve(time, self.known_last));
        Ok(())
    }

    /// Sets the time slice to what the input can answer of the one that was `asked`.
    pub fn set_range(&mut self, catalog: &Catalog, asked: TimeRange) {
        self.asked_range = asked;
        self.range = match self.skips_sums.is_some() {
            true => TimeRange {
                start: asked.start.max(catalog.summed_until()),
                end: asked.end,
            },
            false => round_to_steps(&catalog.summed_steps, asked),
        };
    }

    /// The part of the input's time that the slice covers.
    pub fn extent(&self) -> TimeRange {
        let start = self.first.unwrap_or(0).max(self.range.start);
        TimeRange {
            start,
            end: self.end.saturating_add(1).min(self.range.end).max(start),
        }
    }

    /// Whether events are selected by nothing but their kinds and their times.
    #[inline]
    pub fn is_simple(&self) -> bool {
        !self.filters_threads_or_cpus && self.filter.condition.is_none()
    }

    /// The processes that the filter selects, if it selects whole ones by nothing else.
    pub fn selected_processes(&self, catalog: &Catalog) -> Option<Set<u32>> {
        let filter = self.filter;
        let is_by_process = !filter.processes.is_empty()
            && filter.threads.len() + filter.cpus.len() == 0
            && filter.condition.is_none();
        let threads = (0..catalog.threads.len() as u32).map(ThreadId);
        let selected = threads.filter(|&id| self.matches_thread(catalog, id));
        is_by_process.then(|| selected.filter_map(|id| catalog[id].pid).collect())
    }

    /// The account of the time that the filter selects, if the input has counters and the filter
    /// goes by nothing but times, threads and processes.
    pub fn time_account(&self, catalog: &Catalog) -> Option<TimeAccount> {
        if !self.filter.cpus.is_empty() || self.filter.selects_spans() {
            return None;
        }
        let threads = (0..catalog.threads.len() as u32).map(ThreadId);
        let selected = threads.filter(|&id| self.matches_thread(catalog, id));
        let tids: Set<u64> = selected.map(|id| catalog[id].id).collect();
        let is_selected = |tid: u32| tids.contains(&u64::from(tid));
        let chosen = self.filters_threads_or_cpus.then_some(&is_selected as _);
        TimeAccount::new(&catalog.host.counter_readings(), self.range, chosen)
    }

    /// Whether an event passes the filter.
    #[inline(always)]
    pub fn wants(&mut self, catalog: &Catalog, event: &Event<'_>) -> bool {
        self.wants_kind(event.kind)
            && self.range.contains(event.time)
            && (self.is_simple()
                || self.wants_thread_and_cpu(catalog, event.thread, event.cpu)
                    && self.test_event(catalog, event) == Some(true))
    }

    #[inline]
    pub fn wants_kind(&self, kind: KindId) -> bool {
        self.kinds[kind.index()].is_selected
    }

    /// Whether a span passes the filter, leaving aside when it happened and how long it took.
    #[inline]
    pub fn wants_span(&mut self, catalog: &Catalog, span: &Span) -> bool {
        let is_named = |name: &String| self.wants_kind(span.kind) || span.name(catalog) == name;
        self.filter.event.as_ref().is_none_or(is_named)
            && span.meets_condition == Some(true)
            && self.wants_thread_and_cpu(catalog, span.thread, span.cpu)
    }

    /// Whether the filter's threads, processes and CPUs include this thread on this CPU.
    #[inline]
    pub fn wants_thread_and_cpu(&mut self, catalog: &Catalog, thread: ThreadId, cpu: u32) -> bool {
        if !self.filters_threads_or_cpus {
            return true;
        }
        while self.threads.len() <= thread.index() {
            self.threads
                .push(self.matches_thread(catalog, ThreadId(self.threads.len() as u32)));
        }
        let mut is_on_cpu = self.filter.cpus.is_empty();
        for (&wanted, is_seen) in self.filter.cpus.iter().zip(&mut self.seen_cpus) {
            *is_seen |= wanted == cpu;
            is_on_cpu |= wanted == cpu;
        }
        let is_selected = self.threads[thread.index()] && is_on_cpu;
        self.saw_selected_thread = self.saw_selected_thread || is_selected;
        self.latest_cpu = cpu;
        is_selected
    }

    fn matches_thread(&self, catalog: &Catalog, id: ThreadId) -> bool {
        let EventFilter {
            threads, processes, ..
        } = self.filter;
        (threads.is_empty() || threads.iter().any(|wanted| is_thread(catalog, id, wanted)))
            && (processes.is_empty()
                || processes
                    .iter()
                    .any(|wanted| is_in_process(catalog, id, wanted)))
    }

    /// A note on each thread, process and CPU of the filter that matched nothing in the input.
    pub fn unmatched(&self, catalog: &Catalog) -> Vec<ReportNotice> {
        let ids = || (0..catalog.threads.len() as u32).map(ThreadId);
        let note = |flag, noun, value: String| ReportNotice::UnmatchedFilter { flag, noun, value };
        let mut notes = Vec::new();
        for wanted in &self.filter.threads {
            if !ids().any(|id| is_thread(catalog, id, wanted)) {
                notes.push(note("--thread", "thread", wanted.clone()));
            }
        }
        for wanted in &self.filter.processes {
            if !ids().any(|id| is_in_process(catalog, id, wanted)) {
                notes.push(note("--pid", "process", wanted.clone()));
            }
        }
        let cpus = self.filter.cpus.iter().zip(&self.seen_cpus);
        let unseen = cpus.filter(|(_, is_seen)| !**is_seen);
        notes.extend(unseen.map(|(cpu, _)| note("--cpu", "event", cpu.to_string())));
        notes
    }

    /// Whether the event meets the filter's condition, or `None` if it has none of the fields that
    /// the condition names. Without a condition, every event meets it.
    #[inline]
    pub fn test_event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Option<bool> {
        if self.filter.condition.is_none() {
            return Some(true);
        }
        self.test_fields(&catalog[event.kind].fields(event.payload))
    }

    /// Whether `fields` meet the filter's condition, or `None` if it names none of them. This is
    /// for a caller that adds fields of its own to those of the payload.
    pub fn test_fields(&mut self, fields: &[(&str, FieldValue<'_>)]) -> Option<bool> {
        let is_met = self
            .filter
            .condition
            .as_ref()
            .map_or(Some(true), |condition| condition.holds(fields));
        self.saw_condition_field |= is_met.is_some();
        is_met
    }
}

/// Parses an id in decimal, or in hexadecimal, as the ids of OSv's threads are written.
fn parse_id(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Whether `wanted` is the thread's name, its id, or its `PID/TID`.
fn is_thread(catalog: &Catalog, id: ThreadId, wanted: &str) -> bool {
    let thread = catalog[id];
    let has_id = match wanted.split_once('/') {
        Some((pid, tid)) => {
            parse_id(tid) == Some(thread.id)
                && parse_id(pid).is_some_and(|pid| thread.pid.map(u64::from) == Some(pid))
        }
        None => parse_id(wanted) == Some(thread.id),
    };
    has_id || catalog.thread_name(id) == wanted
}

/// Whether `wanted` is the id or the name of the thread's process.
fn is_in_process(catalog: &Catalog, id: ThreadId, wanted: &str) -> bool {
    let thread = catalog[id];
    let pid = thread.pid.map_or(thread.id, u64::from);
    match parse_id(wanted) {
        Some(wanted) => thread.pid.is_some() && wanted == pid,
        None if let Some(&name) = thread.pid.and_then(|pid| catalog.process_names.get(&pid)) => {
            catalog.strings[name] == *wanted
        }
        // Names that the main thread takes later are left aside, so that a second pass over the
        // events picks what the first did.
        None => catalog.threads[..=id.index()]
            .iter()
            .any(|main| main.id == pid && catalog.strings[main.name] == *wanted),
    }
}
