//! Decides when each function in a runtime's jitdump takes its place among a process's mappings.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::diagnostics::PerfNotice;
use crate::input::JitLog;
use crate::model::{AddressSpace, Catalog, Mapping, ModuleId};

/// How the times of a recording relate to those of a dump, which are on the monotonic clock.
#[derive(Debug, Clone, Copy)]
pub enum Timing {
    SameClock,
    /// The dump was mapped at this time on another clock. A runtime logs its first function at about that moment.
    MappedAt(u64),
}

/// Code that replaces other code, and so has to wait for its time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    time: u64,
    /// Where it is among the `mappings`, which keeps the order of the log.
    index: usize,
    pid: u32,
}

#[derive(Default)]
pub struct Schedule {
    waiting: BinaryHeap<Reverse<Waiting>>,
    mappings: Vec<Mapping>,
}

impl Schedule {
    /// Returns the code that is the first at its addresses, for which times do not matter, and keeps the rest.
    pub fn add(
        &mut self,
        catalog: &mut Catalog,
        pid: u32,
        module: ModuleId,
        log: JitLog,
        timing: Timing,
    ) -> AddressSpace {
        let first_time = log.placements.first().map_or(0, |first| first.time);
        let shift = match timing {
            _ if log.has_counter_times => None,
            Timing::SameClock => Some(0),
            // perf makes up the mappings of a process that it attaches to, without times.
            Timing::MappedAt(0) => None,
            Timing::MappedAt(time) => Some(time.wrapping_sub(first_time)),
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
                self.waiting.push(Reverse(Waiting {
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
            (Some(_), Timing::MappedAt(_)) => {
                catalog.warn(PerfNotice::RoughlyTimedJitCode { count })
            }
            (Some(_), Timing::SameClock) => {}
        }
        first_come
    }

    #[inline(always)]
    pub fn has_due(&self, time: u64) -> bool {
        self.waiting.peek().is_some_and(|next| next.0.time <= time)
    }

    /// The earliest mapping that waits, with its process.
    pub fn take_next(&mut self) -> Option<(u32, Mapping)> {
        self.waiting
            .pop()
            .map(|Reverse(next)| (next.pid, self.mappings[next.index]))
    }
}
