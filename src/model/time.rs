//! Times and slices of time, parsed exactly.

use std::str::FromStr;

use crate::diagnostics::{Error, Result};

/// Nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// A time in seconds, with all nine decimals.
pub fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:09}", nanoseconds / SECOND, nanoseconds % SECOND)
}

/// `text`, a decimal such as `12.5` or `1e-3`, times `scale`, to the nearest whole number.
pub fn parse_decimal(text: &str, scale: u64) -> Option<u128> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, i32::from(exponent.parse::<i16>().ok()?)),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.len() + fraction.len() == 0
        || !whole
            .bytes()
            .chain(fraction.bytes())
            .all(|b| b.is_ascii_digit())
    {
        return None;
    }
    // Further digits are far below any scale in use, and would overflow.
    let fraction = &fraction[..fraction.len().min(18)];
    let mut digits = whole.bytes().chain(fraction.bytes());
    let value = digits.try_fold(0u128, |sum, digit| {
        sum.checked_mul(10)?.checked_add(u128::from(digit - b'0'))
    })?;
    let scaled = value.checked_mul(scale.into())?;
    let shift = exponent - fraction.len() as i32;
    match 10u128.checked_pow(shift.unsigned_abs()) {
        Some(power) if shift >= 0 => scaled.checked_mul(power),
        Some(power) => Some(scaled.checked_add(power / 2)? / power),
        None => (shift < 0).then_some(0),
    }
}

/// Nanoseconds in `text`, such as `1.5ms`. A bare number counts in units of `bare` nanoseconds.
pub fn parse_duration(text: &str, bare: u64) -> Result<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" => Some(bare),
        "ns" => Some(1),
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" => Some(SECOND),
        "m" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        _ => None,
    };
    unit.and_then(|unit| u64::try_from(parse_decimal(number.trim_end(), unit)?).ok())
        .ok_or_else(|| {
            Error::usage(format!(
                "'{text}' is not a time; write a number and one of ns, us, ms, s, m, h"
            ))
        })
}

/// One end of a slice of time.
///
/// It parses from what `--since` and `--until` take: `12.5s` or `12.5` on the recording's clock, `+2s` from the first
/// event, `-500ms` from the last, or `25%` of the way between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeBound {
    /// Nanoseconds on the recording's clock.
    At(u64),
    /// Nanoseconds after the first event.
    AfterStart(u64),
    /// Nanoseconds before the last event.
    BeforeEnd(u64),
    /// Billionths of the way from the first event to just past the last.
    Along(u64),
}

impl FromStr for TimeBound {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(percent) = text.strip_suffix('%') {
            let along =
                parse_decimal(percent, SECOND / 100).filter(|&along| along <= SECOND.into());
            let along = along
                .ok_or_else(|| Error::usage(format!("'{text}' is not between 0% and 100%")))?;
            Ok(Self::Along(along as u64))
        } else if let Some(rest) = text.strip_prefix('+') {
            parse_duration(rest, SECOND).map(Self::AfterStart)
        } else if let Some(rest) = text.strip_prefix('-') {
            parse_duration(rest, SECOND).map(Self::BeforeEnd)
        } else {
            parse_duration(text, SECOND).map(Self::At)
        }
    }
}

impl TimeBound {
    fn resolve(self, first: u64, last: u64) -> u64 {
        match self {
            Self::At(time) => time,
            Self::AfterStart(offset) => first.saturating_add(offset),
            Self::BeforeEnd(offset) => last.saturating_sub(offset),
            Self::Along(billionths) => {
                let length = u128::from(last.saturating_sub(first)) + 1;
                let offset = length * u128::from(billionths) / u128::from(SECOND);
                first.saturating_add(offset.try_into().unwrap_or(u64::MAX))
            }
        }
    }
}

/// A slice of time as asked for, before the recording's extent is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TimeSlice {
    pub since: Option<TimeBound>,
    pub until: Option<TimeBound>,
    /// The length, where only one end is given.
    pub period: Option<u64>,
}

impl TimeSlice {
    pub fn is_whole(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    /// Whether the time of the last event must be known first.
    pub fn needs_end(&self) -> bool {
        [self.since, self.until]
            .iter()
            .any(|end| matches!(end, Some(TimeBound::BeforeEnd(_) | TimeBound::Along(_))))
    }

    pub fn check(&self) -> Result<()> {
        use TimeBound::{AfterStart, Along, At, BeforeEnd};
        let fault = match (self.since, self.until, self.period) {
            (Some(_), Some(_), Some(_)) => {
                "--period cannot be used when both --since and --until are given"
            }
            (None, None, Some(_)) => "--period needs --since or --until to count from",
            (Some(At(a)), Some(At(b)), _)
            | (Some(AfterStart(a)), Some(AfterStart(b)), _)
            | (Some(Along(a)), Some(Along(b)), _)
            | (Some(BeforeEnd(b)), Some(BeforeEnd(a)), _)
                if a > b =>
            {
                "the slice ends before it begins: --until is earlier than --since"
            }
            _ => return Ok(()),
        };
        Err(Error::usage(fault))
    }

    pub fn resolve(&self, first: u64, last: u64) -> TimeRange {
        let [since, until] =
            [self.since, self.until].map(|end| end.map(|end| end.resolve(first, last)));
        let start = since
            .or_else(|| Some(until?.saturating_sub(self.period?)))
            .unwrap_or(0);
        let end = until
            .or_else(|| Some(since?.saturating_add(self.period?)))
            .unwrap_or(u64::MAX);
        TimeRange { start, end }
    }
}

/// Nanoseconds from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeRange {
    pub start: u64,
    pub end: u64,
}

impl TimeRange {
    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.start <= time && time < self.end
    }

    pub fn length(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The least range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// The part of `span` inside this range. A span without length counts as a point.
    pub fn clip(&self, span: Self) -> Option<Self> {
        let part = Self {
            start: self.start.max(span.start),
            end: self.end.min(span.end),
        };
        (part.start < part.end || self.contains(span.start)).then_some(part)
    }
}
