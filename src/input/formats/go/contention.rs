//! Sums the records of a mutex or block profile, and converts cycles to nanoseconds.

use std::collections::BTreeMap;

use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::model::{Catalog, Event, KindId, SECOND, Sink, StackId, limits};

/// The time spent waiting on one stack, in CPU cycles, and the number of waits.
#[derive(Clone, Copy, Default)]
struct ContentionSum {
    cycles: u64,
    count: u64,
}

/// A mutex or block profile that is being read. Its records are held until the end, because only
/// all of them together show whether they still need scaling: see [`Self::add`].
pub struct ContentionProfile {
    delay: KindId,
    contentions: KindId,
    cycles_per_second: u64,
    /// The sampling period: one mutex contention in this many was recorded. A block profile has no
    /// such setting.
    period: u64,
    /// Whether some record is not a multiple of the period, which shows that Go has not scaled
    /// them.
    is_unscaled: bool,
    sums: BTreeMap<StackId, ContentionSum>,
}

impl ContentionProfile {
    /// `delay` and `contentions` are the kinds of event for the time waited and the number of
    /// waits.
    pub fn new(delay: KindId, contentions: KindId) -> Self {
        Self {
            delay,
            contentions,
            cycles_per_second: 0,
            period: 1,
            is_unscaled: false,
            sums: BTreeMap::new(),
        }
    }

    /// Applies one of the `key=value` lines before the records. Returns `None` for an unknown key.
    pub fn set(&mut self, key: &str, value: u64) -> Option<()> {
        match key {
            "cycles/second" => self.cycles_per_second = value,
            // It is 0 if sampling had been turned off again by the time that the profile was
            // written.
            "sampling period" => self.period = value.max(1),
            _ => return None,
        }
        Some(())
    }

    /// Adds one record.
    ///
    /// Since version 1.20, Go multiplies a sample's cycles and count by the period as it takes the
    /// sample. Earlier versions wrote them unscaled. The file does not state the version, but
    /// unscaled counts and cycles are hardly ever all multiples of the period.
    pub fn add(&mut self, stack: StackId, cycles: u64, count: u64) -> Result<()> {
        self.is_unscaled |=
            !cycles.is_multiple_of(self.period) || !count.is_multiple_of(self.period);
        let sum = self.sums.entry(stack).or_default();
        sum.cycles = sum
            .cycles
            .checked_add(cycles)
            .ok_or_else(limits::weight_overflow)?;
        sum.count = sum
            .count
            .checked_add(count)
            .ok_or_else(limits::weight_overflow)?;
        Ok(())
    }

    /// Sends two events for each stack: its delay in nanoseconds, and its number of contentions.
    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink) -> Result<()> {
        let scale = if self.is_unscaled { self.period } else { 1 };
        if self.is_unscaled {
            catalog.warn(ReadingNotice::ScaledContentions {
                period: self.period,
            });
        }
        for (stack, sum) in self.sums {
            let scaled = |value: u64| value.checked_mul(scale).ok_or_else(limits::weight_overflow);
            let count = scaled(sum.count)?;
            let nanoseconds = (u128::from(scaled(sum.cycles)?) * u128::from(SECOND))
                .checked_div(self.cycles_per_second.into())
                .ok_or_else(|| {
                    Error::input(
                        "it has no line that gives cycles/second, so its delays have no unit",
                    )
                })?;
            let nanoseconds = nanoseconds
                .try_into()
                .map_err(|_| limits::weight_overflow())?;
            sink.event(
                catalog,
                &Event {
                    count,
                    period: nanoseconds,
                    ..Event::new(self.delay, stack)
                },
            )?;
            sink.event(
                catalog,
                &Event {
                    count,
                    period: count,
                    ..Event::new(self.contentions, stack)
                },
            )?;
        }
        Ok(())
    }
}
