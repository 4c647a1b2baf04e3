//! Times, durations and slices of time. They are whole nanoseconds, and are parsed without floating
//! point so that no digit is lost.

use std::str::FromStr;

use crate::diagnostics::{Error, Result};

/// Nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// Formats a time as seconds with all nine decimals.
pub fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:09}", nanoseconds / SECOND, nanoseconds % SECOND)
}

/// Parses a decimal such as `12.5` or `1e-3`, multiplies it by `scale`, and rounds to the nearest
/// whole number. `None` if it is malformed, negative or too large.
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

/// Parses a duration such as `1.5ms` into nanoseconds. A number without a unit is multiplied by
/// `bare`.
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
        "d" => Some(24 * 3600 * SECOND),
        _ => None,
    };
    unit.and_then(|unit| u64::try_from(parse_decimal(number.trim_end(), unit)?).ok())
        .ok_or_else(|| {
            Error::usage(format!(
                "'{text}' is not a time; write a number and one of ns, us, ms, s, m, h, d"
            ))
        })
}

/// One end of a slice of time.
///
/// It parses from what `--since` and `--until` take: `12.5s` or `12.5` on the recording's clock,
/// `+2s` from the first event, `-500ms` from the last, or `25%` of the way between them.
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
    /// The time on the recording's clock, given the times of its first and last events.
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
    /// Its length in nanoseconds, if only one end is given.
    pub period: Option<u64>,
}

impl TimeSlice {
    /// Whether the slice is the whole recording.
    pub fn is_whole(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    /// Whether resolving the slice needs the time of the last event.
    pub fn needs_end(&self) -> bool {
        [self.since, self.until]
            .iter()
            .any(|end| matches!(end, Some(TimeBound::BeforeEnd(_) | TimeBound::Along(_))))
    }

    /// Fails if the ends and the length contradict each other, whatever the recording.
    pub fn check(&self) -> Result<()> {
        use TimeBound::{AfterStart, Along, At, BeforeEnd};
        let (message, hint) = match (self.since, self.until, self.period) {
            (Some(_), Some(_), Some(_)) => (
                "a slice of time cannot have a length as well as both ends",
                "leave out one of --since, --until and --period",
            ),
            (None, None, Some(_)) => (
                "the slice of time has a length but no start or end",
                "add --since or --until for --period to count from",
            ),
            (Some(At(a)), Some(At(b)), _)
            | (Some(AfterStart(a)), Some(AfterStart(b)), _)
            | (Some(Along(a)), Some(Along(b)), _)
            | (Some(BeforeEnd(b)), Some(BeforeEnd(a)), _)
                if a > b =>
            {
                (
                    "the slice ends before it begins",
                    "--until is earlier than --since",
                )
            }
            _ => return Ok(()),
        };
        Err(Error::usage(message).with_hint(hint))
    }

    /// The times that the slice covers, given those of the recording's first and last events.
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

    /// The smallest range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// The part of `span` that is inside this range, if any. An empty span counts as a point.
    pub fn clip(&self, span: Self) -> Option<Self> {
        let part = Self {
            start: self.start.max(span.start),
            end: self.end.min(span.end),
        };
        (part.start < part.end || self.contains(span.start)).then_some(part)
    }
}

/// `value` to two decimals, in the first of `units` that is no larger than it. Each unit is a size
/// and a name, and the largest comes first.
pub fn scaled(value: u64, units: &[(u64, &str)]) -> Option<String> {
    units
        .iter()
        .find(|(size, _)| value >= *size)
        .map(|(size, name)| format!("{:.2} {name}", value as f64 / *size as f64))
}

/// A length of time, such as `1.50 ms`, `1 min 25 s` or `2 h 5 min`.
pub fn duration(nanoseconds: u64) -> String {
    let rounded = |unit: u64| nanoseconds.saturating_add(unit / 2) / unit;
    let (seconds, minutes) = (rounded(SECOND), rounded(60 * SECOND));
    if nanoseconds < 60 * SECOND {
        decimal_duration(nanoseconds)
    } else if seconds < 3600 {
        format!("{} min {} s", seconds / 60, seconds % 60)
    } else {
        format!("{} h {} min", minutes / 60, minutes % 60)
    }
}

/// A length of time in the largest unit that fits, such as `1.41 min`, as OSv's layouts have it.
pub fn decimal_duration(nanoseconds: u64) -> String {
    let units = [
        (3600 * SECOND, "h"),
        (60 * SECOND, "min"),
        (SECOND, "s"),
        (1_000_000, "ms"),
        (1_000, "us"),
        (1, "ns"),
    ];
    scaled(nanoseconds, &units).unwrap_or_else(|| "0".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    fn slice(since: &str, until: &str, period: Option<u64>) -> TimeSlice {
        let bound = |text: &str| (!text.is_empty()).then(|| text.parse().unwrap());
        TimeSlice {
            since: bound(since),
            until: bound(until),
            period,
        }
    }

    #[test]
    fn a_printed_time_parses_back_to_the_nanosecond() {
        let mut random = SeededRandom(1);
        for _ in 0..1000 {
            let time = random.below(u64::MAX) >> random.below(64);
            assert_eq!(parse_duration(&seconds(time), SECOND).unwrap(), time);
        }
    }

    #[test]
    fn durations_take_units_and_round_to_nearest() {
        for (text, nanoseconds) in [
            ("1.5ms", 1_500_000),
            ("2 µs", 2000),
            ("1e-3s", 1_000_000),
            (".5m", 30 * SECOND),
            ("1.5", 2),
            ("1.49", 1),
        ] {
            assert_eq!(parse_duration(text, 1).unwrap(), nanoseconds, "{text}");
        }
        for text in [
            "",
            ".",
            "ms",
            "-1s",
            "1w",
            "1.2.3",
            "1e30s",
            "18446744073709551616",
        ] {
            assert!(parse_duration(text, 1).is_err(), "{text}");
        }
    }

    #[test]
    fn slices_resolve_against_the_first_and_last_events() {
        for (slice, expected) in [
            (slice("+10ns", "-9ns", None), 110..190),
            (slice("25%", "100%", None), 125..200),
            (slice("150ns", "", Some(20)), 150..170),
            (slice("", "150ns", Some(20)), 130..150),
            (slice("", "", None), 0..u64::MAX),
        ] {
            let range = slice.resolve(100, 199);
            assert_eq!(range.start..range.end, expected, "{slice:?}");
        }
    }

    #[test]
    fn a_contradictory_slice_names_flags_only_in_its_hint() {
        assert!(slice("-2s", "-1s", None).check().is_ok());
        for slice in [
            slice("1s", "2s", Some(1)),
            slice("", "", Some(1)),
            slice("2s", "1s", None),
            slice("-1s", "-2s", None),
        ] {
            let error = slice.check().unwrap_err();
            assert!(!error.to_string().contains("--"), "{error}");
            assert!(error.message_with_hint().contains("--since"), "{error}");
        }
    }

    #[test]
    fn clipping_keeps_a_point_inside_and_drops_a_span_that_only_touches() {
        let range = |start, end| TimeRange { start, end };
        let clip = |start, end| range(10, 20).clip(range(start, end));
        assert_eq!(clip(5, 15), Some(range(10, 15)));
        assert_eq!(clip(10, 10), Some(range(10, 10)));
        assert_eq!([clip(5, 10), clip(20, 20), clip(20, 25)], [None; 3]);
    }
}
