//! Sends the collected events to the sink, each with its meaning. For some events, that depends on
//! what else the whole input holds.

use super::batches::WallBatchSpreader;
use super::first_samples::FirstSamples;
use super::record::JfrRecord;
use super::roles::{CPU_TIME, EventRole, ROLES};
use crate::diagnostics::{GapScope, JavaNotice, Result, Warning};
use crate::input::io::sorter::ExternalSorter;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Event, EventKind, HeapTotals, KindId, Lock, LockKind,
    Meaning, NO_CPU, Set, Sink, SpanClass, StackId, StrId, ThreadId,
};

/// async-profiler follows no more sampled objects than this at one time, and ignores further ones.
const MAX_LIVE_OBJECTS: u64 = 1024;

/// A number of events, and the sum of their periods.
#[derive(Clone, Copy, Default)]
struct KindTotal {
    events: u64,
    period: u64,
}

/// Totals over all the events, which the sender needs before it sends the first.
#[derive(Default)]
pub struct JfrTotals {
    /// The total of each kind that has a role, indexed like [`ROLES`].
    by_kind: [KindTotal; ROLES.len()],
    /// The live objects in the current chunk. async-profiler lists all of a recording's together,
    /// in its last chunk.
    live_objects_in_chunk: u64,
    /// Whether some recording reached [`MAX_LIVE_OBJECTS`].
    has_full_live_table: bool,
    pub first_samples: FirstSamples,
}

impl JfrTotals {
    pub fn start_chunk(&mut self) {
        self.live_objects_in_chunk = 0;
    }

    pub fn add(&mut self, record: &JfrRecord) {
        let Some(total) = self.by_kind.get_mut(record.kind as usize) else {
            return;
        };
        total.events += 1;
        total.period = total.period.saturating_add(record.period);
        self.live_objects_in_chunk +=
            u64::from(EventRole::of(KindId(record.kind)) == EventRole::LiveObject);
        self.has_full_live_table |= self.live_objects_in_chunk >= MAX_LIVE_OBJECTS;
    }

    /// The total of the first kind that has the role `wanted`.
    fn total(&self, wanted: EventRole) -> KindTotal {
        ROLES
            .iter()
            .position(|&(_, role)| role == wanted)
            .map(|index| self.by_kind[index])
            .unwrap_or_default()
    }

    /// Whether there is any event whose role `is_wanted`.
    fn has(&self, is_wanted: impl Fn(EventRole) -> bool) -> bool {
        ROLES
            .iter()
            .zip(&self.by_kind)
            .any(|(&(_, role), total)| is_wanted(role) && total.events > 0)
    }
}

/// What stands in for the CPU-time samples that were lost.
#[derive(Clone, Copy)]
struct LostSamples {
    stack: StackId,
    /// The mean period of the samples that were kept. A lost one's own is not recorded, and the
    /// period that was asked for is too short where the kernel's timer is coarser.
    period: u64,
}

/// Turns sorted records into events.
pub struct JfrSender {
    /// Whether there are TLAB samples. Those and `jdk.ObjectAllocationSample` each stand for all
    /// the bytes allocated, so only one of the two may count as the heap.
    has_buffer_samples: bool,
    /// Whether live Java objects are recorded but calls of `free` are not. Native blocks must then
    /// not be taken for live.
    lacks_native_frees: bool,
    /// The sequence numbers of the allocation samples whose weights reach back to before the
    /// recording.
    first_samples: Set<u64>,
    lost_samples: Option<LostSamples>,
    batches: WallBatchSpreader,
    /// The kind of the side-band event that says which lock a thread waits for.
    lock_wait_kind: KindId,
}

impl JfrSender {
    /// Prepares to send, and warns of what the results will lack. `is_for_heap` says whether the
    /// report is about the heap.
    pub fn new(
        catalog: &mut Catalog,
        totals: JfrTotals,
        is_for_heap: bool,
        input_bytes: u64,
    ) -> Result<Self> {
        let has_frees = totals.has(|role| role == EventRole::Free);
        let has_live_objects = totals.has(|role| role == EventRole::LiveObject);
        let has_buffer_samples = totals.has(|role| matches!(role, EventRole::BufferAllocation(_)));
        catalog.has_frees = has_frees || has_live_objects;
        let lost_samples = account_for_lost_samples(catalog, &totals)?;
        let wall = totals.total(EventRole::WallBatch);
        let batches = WallBatchSpreader::new(wall.events, wall.period, input_bytes);
        if batches.step > 1 {
            catalog.warn(JavaNotice::CoarseWallSamples { step: batches.step });
        }
        if is_for_heap && totals.has(EventRole::is_of_java_heap) {
            catalog.warn(JavaNotice::SampledJavaHeap);
        }
        if is_for_heap && totals.has_full_live_table {
            let notice = JavaNotice::TooManyLiveObjects {
                limit: MAX_LIVE_OBJECTS,
            };
            catalog.warn(Warning::from(notice).limited_to(GapScope::Heap));
        }
        let (first_samples, bytes) = totals.first_samples.finish();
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
            lock_wait_kind: catalog.declare_kind(EventKind::side_band("lock")),
        })
    }

    pub fn send_all(
        mut self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        records: ExternalSorter<JfrRecord>,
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
        record: JfrRecord,
        payload: &[u8],
    ) -> Result<()> {
        let JfrRecord {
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
        match EventRole::of(kind) {
            EventRole::LostCpuTime => {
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
            EventRole::WallBatch => {
                self.batches.add(record, payload);
                return Ok(());
            }
            EventRole::AllocationSample if self.first_samples.contains(&record.number) => {
                event.period = 0
            }
            EventRole::AllocationSample if self.has_buffer_samples => {}
            EventRole::AllocationSample | EventRole::BufferAllocation(_) => {
                event.meaning = Meaning::Heap(&allocated)
            }
            EventRole::LiveObject => event.meaning = Meaning::Heap(&live),
            EventRole::Malloc if self.lacks_native_frees => {
                event.meaning = Meaning::Heap(&allocated)
            }
            EventRole::Malloc => {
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
            EventRole::Free => event.meaning = Meaning::Free(address),
            EventRole::Lock | EventRole::Park if record.is_lock != 0 => {
                let lock = catalog.locks.add(Lock {
                    pid: None,
                    address,
                    data_address: None,
                });
                let meaning = Meaning::LockWait {
                    call: None,
                    lock,
                    sort: Some(LockKind::Mutex),
                };
                sink.event(
                    catalog,
                    &Event {
                        kind: self.lock_wait_kind,
                        payload: &[],
                        meaning,
                        ..event
                    },
                )?;
                event.meaning = Meaning::CompleteSpan(StrId::default(), SpanClass::Lock);
            }
            EventRole::Lock | EventRole::Park | EventRole::Wait => {
                event.meaning = Meaning::CompleteSpan(StrId::default(), SpanClass::Wait)
            }
            EventRole::Sample | EventRole::CpuTime | EventRole::Other => {}
        }
        sink.event(catalog, &event)
    }
}

/// Warns of lost CPU-time samples. Returns what stands in for them, unless no sample was kept to
/// tell their period.
fn account_for_lost_samples(
    catalog: &mut Catalog,
    totals: &JfrTotals,
) -> Result<Option<LostSamples>> {
    let lost = totals.total(EventRole::LostCpuTime).period;
    if lost == 0 {
        return Ok(None);
    }
    let kept = totals.total(EventRole::CpuTime);
    catalog.lost_events = catalog.lost_events.saturating_add(lost);
    let notice = JavaNotice::LostCpuTimeSamples {
        lost,
        kept: kept.events,
    };
    catalog.warn(
        Warning::from(notice)
            .affecting(lost, kept.events)
            .limited_to(GapScope::Samples),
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
