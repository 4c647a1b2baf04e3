//! What a report counts, and in which unit.

use std::fmt;
use std::str::FromStr;

use super::{parse_decimal, parse_duration};
use crate::diagnostics::{Error, Result};

/// What a report counts. It parses from, and prints as, what `--weight` takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weight {
    /// The number of events.
    Samples,
    /// The sum of the events' periods.
    Period,
    /// Nanoseconds from an entry to its exit, on the entry's stack.
    Duration,
    /// Nanoseconds blocked.
    Wait,
    /// Nanoseconds blocked or preempted.
    OffCpu,
    /// Nanoseconds on and off the CPU together.
    Wall,
    /// Nanoseconds waiting for a mutex.
    Lock,
    /// Nanoseconds waiting while the CPU was idle.
    Idle,
    /// Nanoseconds on the CPU, each divided by the number of threads running at that moment.
    Latency,
    /// Calls to the allocator.
    Allocations,
    /// Blocks freed before the next allocation.
    Temporary,
    /// Bytes asked for.
    Requested,
    /// Bytes given.
    Allocated,
    /// Bytes asked for in the slice and never freed.
    Leaked,
    /// Bytes asked for in the slice and still held at its end.
    Live,
    /// Bytes asked for in the slice and held at its high point.
    Peak,
    /// Bytes given beyond those asked for.
    Wasted,
    /// A column of a pprof file, such as `inuse_space`.
    Column(String),
}

impl Weight {
    /// Every weight but [`Column`](Self::Column), with its name.
    pub(crate) const NAMED: [(&str, Self); 17] = [
        ("samples", Self::Samples),
        ("period", Self::Period),
        ("duration", Self::Duration),
        ("wait", Self::Wait),
        ("off-cpu", Self::OffCpu),
        ("wall", Self::Wall),
        ("lock", Self::Lock),
        ("idle", Self::Idle),
        ("latency", Self::Latency),
        ("allocations", Self::Allocations),
        ("temporary", Self::Temporary),
        ("requested", Self::Requested),
        ("allocated", Self::Allocated),
        ("leaked", Self::Leaked),
        ("live", Self::Live),
        ("peak", Self::Peak),
        ("wasted", Self::Wasted),
    ];

    pub(crate) fn is_heap(&self) -> bool {
        use Weight::{Allocated, Allocations, Leaked, Live, Peak, Requested, Temporary, Wasted};
        matches!(
            self,
            Allocations | Temporary | Requested | Allocated | Leaked | Live | Peak | Wasted
        )
    }

    pub(crate) fn is_timed(&self) -> bool {
        matches!(
            self,
            Self::Duration | Self::Wait | Self::OffCpu | Self::Wall | Self::Lock | Self::Idle
        )
    }
}

impl From<&str> for Weight {
    fn from(name: &str) -> Self {
        let known = Self::NAMED.into_iter().find(|named| named.0 == name);
        known.map_or_else(|| Self::Column(name.to_owned()), |named| named.1)
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(name) => f.write_str(name),
            _ => f.write_str(
                Self::NAMED
                    .iter()
                    .find(|named| named.1 == *self)
                    .map_or("", |named| named.0),
            ),
        }
    }
}

/// What the numbers of a unit are.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) enum Measure {
    #[default]
    Samples,
    Nanoseconds,
    Bytes,
    /// Anything else that is counted, such as cycles.
    Other(String),
}

/// The unit of a profile's weights.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Unit {
    pub(crate) measure: Measure,
    pub(crate) decimals: u32,
}

impl Unit {
    pub(crate) const SAMPLES: Self = Self {
        measure: Measure::Samples,
        decimals: 0,
    };
    pub(crate) const NANOSECONDS: Self = Self {
        measure: Measure::Nanoseconds,
        decimals: 0,
    };
    pub(crate) const BYTES: Self = Self {
        measure: Measure::Bytes,
        decimals: 0,
    };

    pub(crate) fn of_heap(weight: &Weight) -> Self {
        if matches!(weight, Weight::Allocations | Weight::Temporary) {
            Self::named("allocations")
        } else {
            Self::BYTES
        }
    }

    pub(crate) fn named(name: &str) -> Self {
        match name {
            "samples" => Self::SAMPLES,
            "nanoseconds" => Self::NANOSECONDS,
            "bytes" => Self::BYTES,
            _ => Self {
                measure: Measure::Other(name.to_owned()),
                decimals: 0,
            },
        }
    }

    /// `samples`, `nanoseconds`, `bytes`, or the name of whatever else is counted.
    pub fn name(&self) -> &str {
        match &self.measure {
            Measure::Samples => "samples",
            Measure::Nanoseconds => "nanoseconds",
            Measure::Bytes => "bytes",
            Measure::Other(name) => name,
        }
    }

    /// How many of a weight's last digits are a fraction. Weights are whole numbers so that sums are exact: in an
    /// input with values such as 0.25, this is 2 and that weight is 25.
    pub fn decimals(&self) -> u32 {
        self.decimals
    }

    /// The unit that weights in this one and in `other` can both be given in.
    pub(crate) fn shared_with(&self, other: &Self) -> Result<Self> {
        if self.measure != other.measure {
            return Err(Error::usage(format!(
                "one input counts {} and another {}; give a weight that both have, such as --weight samples",
                self.name(),
                other.name()
            )));
        }
        Ok(Self {
            measure: self.measure.clone(),
            decimals: self.decimals.max(other.decimals),
        })
    }

    /// What a weight is multiplied by to be in `finer`, which has no fewer decimals.
    pub(crate) fn factor_to(&self, finer: &Self) -> u64 {
        10u64.pow(finer.decimals.saturating_sub(self.decimals))
    }

    /// Whether the same work counts for more on a slower or busier machine. Plain samples are taken to be a timer's.
    pub(crate) fn follows_speed(&self) -> bool {
        match &self.measure {
            Measure::Samples | Measure::Nanoseconds => true,
            Measure::Bytes => false,
            Measure::Other(name) => name.contains("cycles") || name == "cost",
        }
    }

    /// Whether it counts samples that come in fractions, as folded stacks may.
    pub(crate) fn is_fractional_count(&self) -> bool {
        self.measure == Measure::Samples && self.decimals > 0
    }

    pub(crate) fn amount(&self, weight: impl Into<i128>) -> Amount {
        Amount {
            scaled: weight.into(),
            decimals: self.decimals,
        }
    }
}

/// A weight that prints and serialises as an exact decimal, with no fraction when it is whole.
#[derive(Debug, Clone, Copy)]
pub struct Amount {
    scaled: i128,
    decimals: u32,
}

impl Amount {
    #[cfg(feature = "svg")]
    pub fn to_f64(self) -> f64 {
        self.scaled as f64 / 10f64.powi(self.decimals as i32)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (0, Ok(whole)) = (self.decimals, u64::try_from(self.scaled)) {
            return whole.fmt(f);
        }
        let size = self.scaled.unsigned_abs();
        let one = 10u128.pow(self.decimals);
        write!(
            f,
            "{}{}",
            if self.scaled < 0 { "-" } else { "" },
            size / one
        )?;
        if size.is_multiple_of(one) {
            return Ok(());
        }
        write!(
            f,
            ".{}",
            format!("{:01$}", size % one, self.decimals as usize).trim_end_matches('0')
        )
    }
}

impl serde::Serialize for Amount {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.decimals == 0 {
            return serializer.serialize_i128(self.scaled);
        }
        serde_json::value::RawValue::from_string(self.to_string())
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

/// A limit as a user writes it: `5%`, `20`, `1MiB` or `3ms`.
#[derive(Debug, Clone, PartialEq)]
pub enum Threshold {
    Percent(f64),
    /// Billionths, and what they are of if the user said.
    Absolute(u128, Option<Measure>),
}

impl FromStr for Threshold {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const BILLION: u64 = 1_000_000_000;
        let number = text.trim_end_matches(|letter: char| letter.is_alphabetic() || letter == '%');
        let bytes = |size: u64| {
            Some(Self::Absolute(
                parse_decimal(number.trim(), BILLION)?.checked_mul(size.into())?,
                Some(Measure::Bytes),
            ))
        };
        let parsed = match &text[number.len()..] {
            "%" => parse_decimal(number, BILLION)
                .map(|billionths| Self::Percent(billionths as f64 / 1e9)),
            "" => parse_decimal(number, BILLION).map(|billionths| Self::Absolute(billionths, None)),
            "B" => bytes(1),
            "kB" | "KB" => bytes(1_000),
            "MB" => bytes(1_000_000),
            "GB" => bytes(BILLION),
            "K" | "k" | "KiB" => bytes(1 << 10),
            "M" | "MiB" => bytes(1 << 20),
            "G" | "GiB" => bytes(1 << 30),
            _ => parse_duration(text, 1).ok().map(|nanos| {
                Self::Absolute(
                    u128::from(nanos) * u128::from(BILLION),
                    Some(Measure::Nanoseconds),
                )
            }),
        };
        parsed.ok_or_else(|| {
            Error::usage(format!(
                "'{text}' is not an amount; write one like 20, 5%, 3ms or 1MiB"
            ))
        })
    }
}

impl Threshold {
    /// Refuses, say, a limit in bytes on a weight in nanoseconds.
    pub fn check(&self, unit: &Unit) -> Result<()> {
        match self {
            Self::Absolute(_, Some(measure)) if *measure != unit.measure => {
                let given = Unit {
                    measure: measure.clone(),
                    decimals: 0,
                };
                Err(Error::usage(format!(
                    "the limit is in {}, but the weight is in {}",
                    given.name(),
                    unit.name()
                )))
            }
            _ => Ok(()),
        }
    }

    /// The limit as a weight in `unit`, where 100% is `whole`.
    pub fn of(&self, whole: u64, unit: &Unit) -> f64 {
        match *self {
            Self::Percent(percent) => whole as f64 * percent / 100.0,
            Self::Absolute(billionths, _) => {
                (billionths / 10u128.pow(9 - unit.decimals.min(9))) as f64
            }
        }
    }
}

/// The greatest number that divides both.
pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b > 0 {
        (a, b) = (b, a % b);
    }
    a
}
