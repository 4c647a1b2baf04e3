//! What a report counts: the table of weights, and their units.
//!
//! A new weight is a row in the table below. The row adds a variant to [`EventWeight`] or to
//! [`HeapWeight`], and the analyses match on those without a wildcard, so the compiler lists each
//! decision that is left to make. All other code asks a weight for its properties.
#![warn(clippy::wildcard_enum_match_arm)]

mod threshold;
mod unit;

use std::fmt;

pub(crate) use threshold::Threshold;
pub use unit::Unit;
pub(crate) use unit::{DecimalWeight, UnitKind, gcd};

/// One row of the table of weights.
#[derive(Clone, Copy)]
struct Properties {
    unit: WeightUnit,
    sum: SumOf,
    /// Whether a critical path can be counted by this weight.
    on_path: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WeightUnit {
    /// Whatever the counted events measure, such as cycles. Only the input can tell.
    OfInput,
    Nanoseconds,
    Bytes,
    Allocations,
}

/// What a weight adds up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SumOf {
    /// The events of whichever kind the filter picks, each by itself.
    Events,
    /// The periods of the events whose kind has the weight's name.
    NamedEvents,
    /// Each CPU sample's share of the elapsed time.
    CpuShares,
    /// The lengths of spans.
    Spans,
    /// The lengths of spans in which a thread did not run. Each has a reason and a waker.
    Waits,
    /// The calls to the allocator in the slice.
    Allocations,
    /// The blocks that are live at one moment.
    LiveBlocks,
    /// The blocks that a scan for pointers reached.
    Scanned,
}

/// Defines [`Weight`], [`EventWeight`] and [`HeapWeight`] from the table, so that they agree.
macro_rules! weights {
    ($(
        $(#[$family_doc:meta])*
        $family:ident: $kind:ident $(+ $extra:ident)? {
            $($(#[$doc:meta])* $variant:ident $name:literal $unit:ident $sum:ident $on_path:literal;)*
        }
    )*) => {
        /// What a report counts. It parses from, and prints as, what `--weight` takes.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Weight {
            $($($(#[$doc])* $variant,)*)*
            /// A column of a pprof file, such as `inuse_space`, or the periods of the event with
            /// this name.
            Column(String),
        }

        $(
            $(#[$family_doc])*
            #[derive(Debug, Clone, Copy, PartialEq, Eq)]
            pub(crate) enum $kind {
                $($variant,)*
                $($extra)?
            }
        )*

        impl Weight {
            /// Every weight but [`Column`](Self::Column), in the order of the table.
            pub(crate) const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            /// The name that `--weight` takes.
            pub(crate) fn name(&self) -> &str {
                match self {
                    $($(Self::$variant => $name,)*)*
                    Self::Column(name) => name,
                }
            }

            /// Which analysis counts it.
            pub(crate) fn family(&self) -> WeightFamily {
                match self {
                    $($(Self::$variant => WeightFamily::$family($kind::$variant),)*)*
                    Self::Column(_) => WeightFamily::Events(EventWeight::Column),
                }
            }

            fn properties(&self) -> Properties {
                let (unit, sum, on_path) = match self {
                    $($(Self::$variant => (WeightUnit::$unit, SumOf::$sum, $on_path),)*)*
                    Self::Column(_) => (WeightUnit::OfInput, SumOf::NamedEvents, false),
                };
                Properties { unit, sum, on_path }
            }
        }
    };
}

weights! {
    // Variant  Name          Unit        Sum of       On a critical path

    /// A weight that is summed over samples and spans.
    Events: EventWeight + Column {
        /// The number of events.
        Samples     "samples"     OfInput     Events       true;
        /// The sum of the events' periods.
        Period      "period"      OfInput     Events       true;
        /// Nanoseconds from an entry to its exit, on the entry's stack.
        Duration    "duration"    Nanoseconds Spans        false;
        /// Nanoseconds blocked.
        Wait        "wait"        Nanoseconds Waits        true;
        /// Nanoseconds blocked or preempted.
        OffCpu      "off-cpu"     Nanoseconds Waits        true;
        /// Nanoseconds on and off the CPU together.
        Wall        "wall"        Nanoseconds Waits        true;
        /// Nanoseconds waiting for a mutex.
        Lock        "lock"        Nanoseconds Waits        false;
        /// Nanoseconds waiting while the CPU was idle.
        Idle        "idle"        Nanoseconds Spans        false;
        /// Nanoseconds on the CPU, each divided by the number of threads running at that moment.
        Latency     "latency"     Nanoseconds CpuShares    false;
        /// Bytes of the pages that were touched for the first time, by their page faults.
        Touched     "touched"     Bytes       NamedEvents  false;
    }

    /// A weight that comes from matching frees with allocations.
    Heap: HeapWeight {
        /// Calls to the allocator.
        Allocations "allocations" Allocations Allocations  false;
        /// Blocks freed before the next allocation.
        Temporary   "temporary"   Allocations Allocations  false;
        /// Blocks freed within a millisecond.
        ShortLived  "short-lived" Allocations Allocations  false;
        /// Bytes asked for.
        Requested   "requested"   Bytes       Allocations  false;
        /// The usable size of the blocks, which may be more than was asked for.
        Allocated   "allocated"   Bytes       Allocations  false;
        /// Bytes asked for in the slice, never freed, and not shown to be reachable. Without a scan
        /// for pointers, that is all that was never freed.
        Leaked      "leaked"      Bytes       Allocations  false;
        /// Bytes asked for in the slice that a scan found a chain of pointers to.
        Reachable   "reachable"   Bytes       Scanned      false;
        /// The same bytes as `Reachable`, with the chain of their holders in place of a stack.
        Retained    "retained"    Bytes       Scanned      false;
        /// Bytes held at the end of the slice, whenever they were asked for.
        Live        "live"        Bytes       LiveBlocks   false;
        /// Bytes held at the high point of the slice, whenever they were asked for.
        Peak        "peak"        Bytes       LiveBlocks   false;
        /// The usable size of the blocks beyond the bytes asked for, summed over all allocations.
        Wasted      "wasted"      Bytes       Allocations  false;
        /// Free bytes that stay resident because of a live block, when there are the most of them.
        Pinned      "pinned"      Bytes       LiveBlocks   false;
        /// Bytes that `realloc` copied to a new place.
        Copied      "copied"      Bytes       Allocations  false;
    }
}

/// A weight, as the analysis that counts it knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WeightFamily {
    Events(EventWeight),
    Heap(HeapWeight),
}

impl Weight {
    /// The weight as the heap analysis knows it, if that is what counts it.
    pub(crate) fn of_heap(&self) -> Option<HeapWeight> {
        match self.family() {
            WeightFamily::Heap(weight) => Some(weight),
            WeightFamily::Events(_) => None,
        }
    }

    /// Whether it comes from the calls to an allocator, or from a snapshot of a heap.
    pub(crate) fn is_heap(&self) -> bool {
        self.of_heap().is_some()
    }

    /// Whether it measures memory, be that a heap's blocks or pages.
    pub(crate) fn is_memory(&self) -> bool {
        match self.properties().unit {
            WeightUnit::Bytes | WeightUnit::Allocations => true,
            WeightUnit::OfInput | WeightUnit::Nanoseconds => false,
        }
    }

    /// Whether it counts the allocator's calls rather than bytes.
    pub(crate) fn counts_allocations(&self) -> bool {
        self.properties().unit == WeightUnit::Allocations
    }

    /// Whether it is a plain sum over events, so that any kind of event can be counted by it.
    pub(crate) fn counts_events(&self) -> bool {
        self.properties().sum == SumOf::Events
    }

    /// The name of the one kind of event that it counts, if it is a pprof column or the like.
    pub(crate) fn event_name(&self) -> Option<&str> {
        (self.properties().sum == SumOf::NamedEvents).then(|| self.name())
    }

    /// Whether it adds up the lengths of spans, such as calls and waits.
    pub(crate) fn is_timed(&self) -> bool {
        self.properties().sum == SumOf::Spans || self.counts_waits()
    }

    /// Whether it counts waits, which have reasons and wakers.
    pub(crate) fn counts_waits(&self) -> bool {
        self.properties().sum == SumOf::Waits
    }

    /// Whether it is the size of the heap at one moment, rather than a sum over time.
    pub(crate) fn is_level(&self) -> bool {
        self.properties().sum == SumOf::LiveBlocks
    }

    /// Whether it only grows as a recording goes on, so that the weights of successive parts add
    /// up. A block that is leaked so far may yet be freed.
    #[cfg(feature = "parquet")]
    pub(crate) fn is_cumulative(&self) -> bool {
        !self.is_level() && !self.needs_scan() && *self != Self::Leaked
    }

    /// Whether only a scan for pointers can give it.
    pub(crate) fn needs_scan(&self) -> bool {
        self.properties().sum == SumOf::Scanned
    }

    /// What people are shown as its name. A block that was never freed may still be in use, so it
    /// is called leaked only if the heap `is_scanned`.
    pub(crate) fn label(&self, is_scanned: bool) -> &str {
        match *self == Self::Leaked && !is_scanned {
            true => "not freed",
            false => self.name(),
        }
    }

    /// Whether a critical path can be counted by it.
    pub(crate) fn fits_critical_path(&self) -> bool {
        self.properties().on_path
    }

    /// Its unit, unless that depends on the events that are counted.
    pub(crate) fn fixed_unit(&self) -> Option<Unit> {
        match self.properties().unit {
            WeightUnit::OfInput => None,
            WeightUnit::Nanoseconds => Some(Unit::NANOSECONDS),
            WeightUnit::Bytes => Some(Unit::BYTES),
            WeightUnit::Allocations => Some(Unit::named("allocations")),
        }
    }

    /// The names of the weights that pass `test`, in the order of the table.
    pub(crate) fn names(test: impl Fn(&Self) -> bool) -> Vec<&'static str> {
        let passing = Self::ALL.iter().filter(|weight| test(weight));
        passing.map(Self::name).collect()
    }
}

impl From<&str> for Weight {
    fn from(name: &str) -> Self {
        let known = Self::ALL.iter().find(|weight| weight.name() == name);
        known.map_or_else(|| Self::Column(name.to_owned()), Self::clone)
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_weight_parses_from_its_own_name() {
        for weight in Weight::ALL {
            assert_eq!(&Weight::from(weight.name()), weight);
        }
        assert_eq!(Weight::from("touched"), Weight::Touched);
        assert_eq!(Weight::from("cycles"), Weight::Column("cycles".into()));
    }

    #[test]
    fn the_columns_of_a_row_agree() {
        for weight in Weight::ALL {
            let sums_blocks = [SumOf::Allocations, SumOf::LiveBlocks, SumOf::Scanned];
            let is_of_blocks = sums_blocks.contains(&weight.properties().sum);
            assert_eq!(weight.is_heap(), is_of_blocks, "{weight}");
            assert!(!weight.is_heap() || weight.is_memory(), "{weight}");
            let is_time = weight.fixed_unit() == Some(Unit::NANOSECONDS);
            assert!(!weight.is_timed() || is_time, "{weight}");
        }
    }
}
