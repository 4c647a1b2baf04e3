//! The units of weights, and weights as exact decimals.

use std::fmt;

use crate::diagnostics::{Error, Result};

/// What a unit counts.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) enum UnitKind {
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
    pub(crate) measure: UnitKind,
    pub(crate) decimals: u32,
}

impl Unit {
    pub(crate) const SAMPLES: Self = Self {
        measure: UnitKind::Samples,
        decimals: 0,
    };
    pub(crate) const NANOSECONDS: Self = Self {
        measure: UnitKind::Nanoseconds,
        decimals: 0,
    };
    pub(crate) const BYTES: Self = Self {
        measure: UnitKind::Bytes,
        decimals: 0,
    };

    /// The unit called `name`, as [`name`](Self::name) gives it.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "samples" => Self::SAMPLES,
            "nanoseconds" => Self::NANOSECONDS,
            "bytes" => Self::BYTES,
            _ => Self {
                measure: UnitKind::Other(name.to_owned()),
                decimals: 0,
            },
        }
    }

    /// `samples`, `nanoseconds`, `bytes`, or the name of whatever else is counted.
    pub fn name(&self) -> &str {
        match &self.measure {
            UnitKind::Samples => "samples",
            UnitKind::Nanoseconds => "nanoseconds",
            UnitKind::Bytes => "bytes",
            UnitKind::Other(name) => name,
        }
    }

    /// How many of a weight's last digits are a fraction. Weights are whole numbers so that sums
    /// are exact: in an input with values such as 0.25, this is 2 and that weight is 25.
    pub fn decimals(&self) -> u32 {
        self.decimals
    }

    /// The unit in which weights in this unit and in `other` can be added: the one with more
    /// decimals. It fails if they count different things.
    pub(crate) fn common_unit(&self, other: &Self) -> Result<Self> {
        if self.measure != other.measure {
            let (ours, theirs) = (self.name(), other.name());
            let error = Error::usage(format!("one input counts {ours} and another {theirs}"));
            return Err(error.with_hint("give a weight that both have, such as --weight samples"));
        }
        Ok(Self {
            measure: self.measure.clone(),
            decimals: self.decimals.max(other.decimals),
        })
    }

    /// The factor that converts a weight in this unit to `finer`, which has no fewer decimals.
    pub(crate) fn factor_to(&self, finer: &Self) -> u64 {
        10u64.pow(finer.decimals.saturating_sub(self.decimals))
    }

    /// Whether the same work counts for more on a slower or busier machine. Plain samples are taken
    /// to be a timer's.
    pub(crate) fn depends_on_machine_speed(&self) -> bool {
        match &self.measure {
            UnitKind::Samples | UnitKind::Nanoseconds => true,
            UnitKind::Bytes => false,
            UnitKind::Other(name) => name.contains("cycles") || name == "cost",
        }
    }

    /// Whether it counts samples that come in fractions, as folded stacks may.
    pub(crate) fn is_fractional_count(&self) -> bool {
        self.measure == UnitKind::Samples && self.decimals > 0
    }

    /// Pairs `weight` with this unit's decimals, for printing.
    pub(crate) fn amount(&self, weight: impl Into<i128>) -> DecimalWeight {
        DecimalWeight {
            scaled: weight.into(),
            decimals: self.decimals,
        }
    }
}

/// A weight that prints and serialises as an exact decimal, with no fraction when it is whole.
#[derive(Debug, Clone, Copy)]
pub struct DecimalWeight {
    /// The value times 10 to the power of `decimals`.
    scaled: i128,
    decimals: u32,
}

impl DecimalWeight {
    #[cfg(feature = "svg")]
    pub fn to_f64(self) -> f64 {
        self.scaled as f64 / 10f64.powi(self.decimals as i32)
    }
}

impl fmt::Display for DecimalWeight {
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

impl serde::Serialize for DecimalWeight {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.decimals == 0 {
            return serializer.serialize_i128(self.scaled);
        }
        serde_json::value::RawValue::from_string(self.to_string())
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

/// The greatest common divisor.
pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b > 0 {
        (a, b) = (b, a % b);
    }
    a
}
