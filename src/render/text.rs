//! Formats names, numbers and colours for people to read.

use std::borrow::Cow;

use crate::model::scaled;
pub(crate) use crate::model::{decimal_duration, duration};
use std::fmt::Display;

use owo_colors::{OwoColorize, Style};

use crate::model::{Unit, UnitKind};

/// Escapes the control characters in `text`, so that it can neither drive a terminal nor break a
/// line. Tabs stay. The characters that reorder bidirectional text, and the two that XML forbids,
/// are escaped too.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| match c {
        '\n' => "\\n".to_owned(),
        '\r' => "\\r".to_owned(),
        '\0'..='\u{ff}' if is_unsafe(c) => format!("\\x{:02x}", u32::from(c)),
        _ if is_unsafe(c) => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

/// A length of time as a bare number of milliseconds, to three decimals.
pub fn milliseconds(nanoseconds: u64) -> String {
    format!("{:.3}", nanoseconds as f64 / 1e6)
}

/// A size in the largest binary unit that fits, such as `1.50 KiB`.
pub fn bytes(count: u64) -> String {
    let units = [
        (1 << 40, "TiB"),
        (1 << 30, "GiB"),
        (1 << 20, "MiB"),
        (1 << 10, "KiB"),
    ];
    scaled(count, &units).unwrap_or_else(|| format!("{count} B"))
}

/// A weight as a rounded time or size if it is one of those, and otherwise as an exact number.
pub fn quantity(weight: u64, unit: &Unit) -> String {
    match (&unit.measure, unit.decimals) {
        (UnitKind::Nanoseconds, 0) => duration(weight),
        (UnitKind::Bytes, 0) => bytes(weight),
        _ => unit.amount(weight).to_string(),
    }
}

/// Like [`quantity`], but a bare number is followed by the unit's name.
pub fn quantity_with_unit(weight: u64, unit: &Unit) -> String {
    match quantity(weight, unit) {
        text if text.contains(' ') => text,
        text => format!("{text} {}", escape_controls(unit.name())),
    }
}

/// `part` as a percentage of `whole`, or 0 if `whole` is 0.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        part as f64 * 100.0 / whole as f64
    }
}

/// Styles text with terminal escapes if it holds `true`, and otherwise leaves the text alone.
#[derive(Debug, Clone, Copy)]
pub struct Paint(pub bool);

impl Paint {
    pub fn with(self, style: Style, text: impl Display) -> String {
        if self.0 {
            text.style(style).to_string()
        } else {
            text.to_string()
        }
    }

    pub fn bold(self, text: impl Display) -> String {
        self.with(Style::new().bold(), text)
    }

    pub fn dim(self, text: impl Display) -> String {
        self.with(Style::new().dimmed(), text)
    }

    /// Styles `text` so that it stands out more, the larger its share is.
    pub fn heat(self, percent: f64, text: impl Display) -> String {
        let style = match percent {
            20.0.. => Style::new().red().bold(),
            5.0.. => Style::new().yellow(),
            1.0.. => Style::new(),
            _ => Style::new().dimmed(),
        };
        self.with(style, text)
    }

    /// Escapes a function's name, and makes it bold if its share puts it on a hot path.
    pub fn name(self, percent: f64, name: &str) -> String {
        if percent >= 20.0 {
            self.bold(escape_controls(name))
        } else {
            escape_controls(name).into_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_but_tab_survives() {
        for letter in ('\0'..='\u{ff}').filter(|&letter| letter != '\t') {
            let text = format!("é{letter}");
            assert!(
                !escape_controls(&text).contains(char::is_control),
                "{letter:?}"
            );
            assert_eq!(
                escape_controls(&text) == text,
                !letter.is_control(),
                "{letter:?}"
            );
        }
    }

    #[test]
    fn a_unit_starts_at_exactly_its_size() {
        assert_eq!([1023, 1024].map(bytes), ["1023 B", "1.00 KiB"]);
        assert_eq!([0, 999, 1000].map(duration), ["0", "999.00 ns", "1.00 us"]);
    }

    #[test]
    fn minutes_and_hours_are_not_decimals() {
        let shown = [59_000, 60_000, 84_600, 119_600, 3_599_600, 7_500_000]
            .map(|milliseconds| duration(milliseconds * 1_000_000));
        let wanted = "59.00 s, 1 min 0 s, 1 min 25 s, 2 min 0 s, 1 h 0 min, 2 h 5 min";
        assert_eq!(shown.join(", "), wanted);
    }
}
