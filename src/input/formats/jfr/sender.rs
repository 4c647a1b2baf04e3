//! Tells a sink what JFR's events mean, which for some depends on what else the whole input holds.

use super::batches::Batches;
use super::events::Record;
use super::first_samples::FirstSamples;
use super::roles::{CPU_TIME, ROLES, Role};
use crate::diagnostics::{JavaNotice, Result, Scope, Warning};
use crate::input::io::sorter::Sorter;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Event, EventKind, HeapTotals, KindId, Lock, LockKind,
    Meaning, NO_CPU, Set, Sink, SpanClass, StackId, StrId, ThreadId,
};

/// async-profiler follows no more sampled objects than this at one time, and ignores further ones.
const MOST_LIVE_OBJECTS: u64 = 1024;

/// A number of events, and the sum of their periods.
#[derive(Clone, Copy, Default)]
struct Total {
    events: u64,
    period: u64,
}

/// What is known once all events have been read.
#[derive(Default)]
pub struct Statistics {
    /// By kind, for those that have a role.
    totals: [Total; ROLES.len()],
    /// async-profiler lists a recording's live objects together, in its last chunk.
    live_objects_in_chunk: u64,
    has_full_live_table: bool,
    pub first_samples: FirstSamples,
}

impl Statistics {
    pub fn start_chunk(&mut self) {
        self.live_objects_in_chunk = 0;
    }

    pub fn add(&mut self, record: &Record) {
        let Some(total) = self.totals.get_mut(record.kind as usize) else {
            return;
        };
        total.events += 1;
        total.period = total.period.saturating_add(record.period);
        self.live_objects_in_chunk += u64::from(Role::of(KindId(record.kind)) == Role::LiveObject);
        self.has_full_live_table |= self.live_objects_in_chunk >= MOST_LIVE_OBJECTS;
    }

    fn total(&self, wanted: Role) -> Total {
        ROLES
            .iter()
            .position(|&(_, role)| role == wanted)
            .map(|index| self.totals[index])
            .unwrap_or_default()
    }

    fn has(&self, is_wanted: impl Fn(Role) -> bool) -> bool {
        ROLES
            .iter()
            .zip(&self.totals)
            .any(|(&(_, role), total)| is_wanted(role) && total.events > 0)
    }
}

/// What stands in for the CPU-time samples that were lost.
#[derive(Clone, Copy)]
struct LostSamples {
    stack: StackId,
    /// The mean period of the samples that were kept. A lost one's own is not recorded, and the period that was asked
    /// for is too short where the kernel's timer is coarser.
    period: u64,
}

pub struct Sender {
    /// Both sorts of allocation sample stand for all the bytes, so only one may count as the heap.
    has_buffer_samples: bool,
    /// Live objects are known but calls of `free` are not, so native blocks must not pass for live.
    lacks_native_frees: bool,
    /// By number, the allocation samples whose weights reach back to before the recording.
    first_samples: Set<u64>,
    lost_samples: Option<LostSamples>,
    batches: Batches,
    awaiting: KindId,
}

impl Sender {
    /// Also warns of what the figures will lack. `is_for_heap` says whether the heap's are wanted.
    pub fn new(
        catalog: &mut Catalog,
        statistics: Statistics,
        is_for_heap: bool,
        input_bytes: u64,
    ) -> Result<Self> {
        let has_frees = statistics.has(|role| role == Role::Free);
        let has_live_objects = statistics.has(|role| role == Role::LiveObject);
        let has_buffer_samples = statistics.has(|role| matches!(role, Role::BufferAllocation(_)));
        catalog.has_frees = has_frees || has_live_objects;
        let lost_samples = account_for_lost_samples(catalog, &statistics)?;
        let wall = statistics.total(Role::WallBatch);
        let batches = Batches::new(wall.events, wall.period, input_bytes);
        if batches.step > 1 {
            catalog.warn(JavaNotice::CoarseWallSamples { step: batches.step });
        }
        if is_for_heap && statistics.has(Role::is_of_java_heap) {
            catalog.warn(JavaNotice::SampledJavaHeap);
        }
        if is_for_heap && statistics.has_full_live_table {
            let notice = JavaNotice::TooManyLiveObjects {
                limit: MOST_LIVE_OBJECTS,
            };
            catalog.warn(Warning::from(notice).limited_to(Scope::Heap));
        }
        let (first_samples, bytes) = statistics.first_samples.finish();
        if is_for_heap && !has_buffer_samples && bytes > 0 {
            catalog.warn(JavaNotice::EarlierAllocations {
                samples: first_samples.len() as u64,
                bytes,
            });
        }
        Ok(Self {
            has_buffer_samples,
            lacks_native_frees: has_live_objects && !has_frees,
            first_samples,
            lost_samples,
            batches,
            awaiting: catalog.declare(EventKind::side_band("lock")),
        })
    }

    pub fn send_all(
        mut self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        records: Sorter<Record>,
    ) -> Result<()> {
        records.drain(|record, payload| {
            self.batches
                .send_until(record.time, |event| sink.event(catalog, event))?;
            self.send(catalog, sink, record, payload)
        })?;
        self.batches
            .send_until(u64::MAX, |event| sink.event(catalog, event))
    }

    fn send(
        &mut self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        record: Record,
        payload: &[u8],
    ) -> Result<()> {
        let Record {
            time,
            period,
            address,
            ..
        } = record;
        let kind = KindId(record.kind);
        let thread = ThreadId(record.thread);
        let stack = StackId(record.stack);
        let mut event = Event {
            time,
            thread,
            period,
            payload,
            ..Event::new(kind, stack)
        };
        let allocated = HeapTotals {
            allocations: 1,
            bytes: period,
            ..HeapTotals::default()
        };
        let live = HeapTotals {
            live_blocks: 1,
            live_bytes: period,
            ..HeapTotals::default()
        };
        match Role::of(kind) {
            Role::LostCpuTime => {
                let Some(lost) = self.lost_samples.filter(|_| period > 0) else {
                    return Ok(());
                };
                let nanoseconds = period.saturating_mul(lost.period);
                event = Event {
                    kind: CPU_TIME,
                    stack: lost.stack,
                    count: period,
                    period: nanoseconds,
                    ..event
                };
            }
            Role::WallBatch => {
                self.batches.add(record, payload);
                return Ok(());
            }
            Role::AllocationSample if self.first_samples.contains(&record.number) => {
                event.period = 0
            }
            Role::AllocationSample if self.has_buffer_samples => {}
            Role::AllocationSample | Role::BufferAllocation(_) => {
                event.meaning = Meaning::Heap(&allocated)
            }
            Role::LiveObject => event.meaning = Meaning::Heap(&live),
            Role::Malloc if self.lacks_native_frees => event.meaning = Meaning::Heap(&allocated),
            Role::Malloc => {
                let site = catalog.site(AllocationSite {
                    stack,
                    thread,
                    cpu: NO_CPU,
                    requested: period,
                    ..AllocationSite::default()
                });
                event.meaning = Meaning::Alloc {
                    site,
                    address: Some(address),
                    layer: AllocationLayer::Both,
                };
            }
            Role::Free => event.meaning = Meaning::Free(address),
            Role::Lock | Role::Park if record.is_lock != 0 => {
                let lock = catalog.locks.add(Lock {
                    pid: None,
                    address,
                    place: None,
                });
                let meaning = Meaning::Await {
                    call: None,
                    lock,
                    sort: Some(LockKind::Mutex),
                };
                sink.event(
                    catalog,
                    &Event {
                        kind: self.awaiting,
                        payload: &[],
                        meaning,
                        ..event
                    },
                )?;
                event.meaning = Meaning::Lasts(StrId::default(), SpanClass::Lock);
            }
            Role::Lock | Role::Park | Role::Wait => {
                event.meaning = Meaning::Lasts(StrId::default(), SpanClass::Wait)
            }
            Role::Sample | Role::CpuTime | Role::Other => {}
        }
        sink.event(catalog, &event)
    }
}

/// Warns of lost CPU-time samples. Returns what stands in for them, unless no sample was kept to tell their period.
fn account_for_lost_samples(
    catalog: &mut Catalog,
    statistics: &Statistics,
) -> Result<Option<LostSamples>> {
    let lost = statistics.total(Role::LostCpuTime).period;
    if lost == 0 {
        return Ok(None);
    }
    let kept = statistics.total(Role::CpuTime);
    catalog.lost_events = catalog.lost_events.saturating_add(lost);
    let notice = JavaNotice::LostCpuTimeSamples {
        lost,
        kept: kept.events,
    };
    catalog.warn(
        Warning::from(notice)
            .affecting(lost, kept.events)
            .limited_to(Scope::Samples),
    );
    let Some(period) = kept.period.checked_div(kept.events) else {
        return Ok(None);
    };
    let frame = catalog.named_frame(JavaNotice::LOST_SAMPLES_FRAME);
    Ok(Some(LostSamples {
        stack: catalog.stack(&[frame])?,
        period,
    }))
}
