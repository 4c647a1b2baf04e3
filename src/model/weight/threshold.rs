//! Limits on weights, as users write them.

use std::str::FromStr;

use super::unit::{Unit, UnitKind};
use crate::diagnostics::{Error, Result};
use crate::model::{parse_decimal, parse_duration};

/// A limit as a user writes it: `5%`, `20`, `1MiB` or `3ms`.
#[derive(Debug, Clone, PartialEq)]
pub enum Threshold {
    /// A percentage of some total.
    Percent(f64),
    /// The amount in billionths, so that a fraction is exact, and its unit if the user gave one.
    Absolute(u128, Option<UnitKind>),
}

impl FromStr for Threshold {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const BILLION: u64 = 1_000_000_000;
        let number = text.trim_end_matches(|letter: char| letter.is_alphabetic() || letter == '%');
        let bytes = |size: u64| {
            Some(Self::Absolute(
                parse_decimal(number.trim(), BILLION)?.checked_mul(size.into())?,
                Some(UnitKind::Bytes),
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
                    Some(UnitKind::Nanoseconds),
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
    /// Fails if the limit has a unit other than `unit`, as a limit in bytes on a weight in
    /// nanoseconds has.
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
            Self::Percent(_) | Self::Absolute(..) => Ok(()),
        }
    }

    /// The limit as a weight in `unit`, where 100% is `whole`.
    pub fn to_weight(&self, whole: u64, unit: &Unit) -> f64 {
        match *self {
            Self::Percent(percent) => whole as f64 * percent / 100.0,
            Self::Absolute(billionths, _) => {
                (billionths / 10u128.pow(9 - unit.decimals.min(9))) as f64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threshold(text: &str) -> Threshold {
        text.parse().unwrap()
    }

    #[test]
    fn suffixes_scale_the_number() {
        let cases = [
            ("20", 20.0),
            ("2.5%", 10.0),
            ("1kB", 1000.0),
            ("1K", 1024.0),
            ("1.5MiB", 1_572_864.0),
            ("3ms", 3e6),
        ];
        for (text, weight) in cases {
            assert_eq!(
                threshold(text).to_weight(400, &Unit::SAMPLES),
                weight,
                "{text}"
            );
        }
    }

    #[test]
    fn a_fraction_is_exact_in_a_unit_with_decimals() {
        let hundredths = Unit {
            decimals: 2,
            ..Unit::SAMPLES
        };
        assert_eq!(threshold("0.29").to_weight(0, &hundredths), 29.0);
    }

    #[test]
    fn a_suffix_must_fit_the_unit() {
        assert!(threshold("1MiB").check(&Unit::NANOSECONDS).is_err());
        assert!(threshold("1MiB").check(&Unit::BYTES).is_ok());
        assert!(threshold("20").check(&Unit::NANOSECONDS).is_ok());
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "%", "-1", "MiB", "3 parsecs"] {
            assert!(text.parse::<Threshold>().is_err(), "{text}");
        }
    }
}
