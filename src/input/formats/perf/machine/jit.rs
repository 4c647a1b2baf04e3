//! Decides when each function in a runtime's jitdump file appears among its process's mappings.
//! This matters where the runtime has reused an address for other code.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::diagnostics::PerfNotice;
use crate::input::JitLog;
use crate::model::{AddressSpace, Catalog, Mapping, ModuleId};

/// How the times of a recording relate to those of a jitdump, which are on the monotonic clock.
#[derive(Debug, Clone, Copy)]
pub enum JitClock {
    /// The recording is on the monotonic clock too.
    SameClock,
    /// The recording is on another clock, by which the jitdump was mapped at this time. A runtime
    /// logs its first function at about that moment, which lines the two clocks up.
    MappedAt(u64),
}

/// Code that replaces other code, and so has to wait for its time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PendingCode {
    time: u64,
    /// An index into [`JitSchedule::mappings`]. It keeps code with equal times in the order of the
    /// log.
    index: usize,
    pid: u32,
}

/// The generated code that has not been put in place yet, earliest first.
#[derive(Default)]
pub struct JitSchedule {
    waiting: BinaryHeap<Reverse<PendingCode>>,
    mappings: Vec<Mapping>,
}

impl JitSchedule {
    /// Takes the jitdump of process `pid`. Returns the code that is the first at its addresses,
    /// which can be put in place at once, and schedules the rest.
    pub fn add(
        &mut self,
        catalog: &mut Catalog,
        pid: u32,
        module: ModuleId,
        log: JitLog,
        timing: JitClock,
    ) -> AddressSpace {
        let first_time = log.placements.first().map_or(0, |first| first.time);
        let shift = match timing {
            _ if log.has_counter_times => None,
            JitClock::SameClock => Some(0),
            // perf synthesizes the mappings of a process that it attaches to, without times.
            JitClock::MappedAt(0) => None,
            JitClock::MappedAt(time) => Some(time.wrapping_sub(first_time)),
        };
        let mut used = AddressSpace::default();
        let mut first_come = AddressSpace::default();
        let mut count = 0;
        for placement in log.placements {
            let addresses = placement.addresses;
            let mapping = Mapping {
                start: addresses.start,
                end: addresses.end,
                offset: placement.offset,
                module,
            };
            if used.overlaps(addresses) {
                let time = shift.map_or(0, |shift| placement.time.wrapping_add(shift));
                self.waiting.push(Reverse(PendingCode {
                    time,
                    index: self.mappings.len(),
                    pid,
                }));
                self.mappings.push(mapping);
                count += 1;
            } else {
                first_come.map(mapping);
            }
            used.map(mapping);
        }
        match (shift, timing) {
            _ if count == 0 => {}
            (None, _) => catalog.warn(PerfNotice::UntimedJitCode { count }),
            (Some(_), JitClock::MappedAt(_)) => {
                catalog.warn(PerfNotice::RoughlyTimedJitCode { count })
            }
            (Some(_), JitClock::SameClock) => {}
        }
        first_come
    }

    /// Whether any scheduled code was in place by `time`.
    #[inline(always)]
    pub fn has_due(&self, time: u64) -> bool {
        self.waiting.peek().is_some_and(|next| next.0.time <= time)
    }

    /// Removes the earliest scheduled mapping, and returns it with its pid.
    pub fn take_next(&mut self) -> Option<(u32, Mapping)> {
        self.waiting
            .pop()
            .map(|Reverse(next)| (next.pid, self.mappings[next.index]))
    }
}
