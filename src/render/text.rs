//! Names, numbers and colours as text for people.

use std::borrow::Cow;
use std::fmt::Display;

use owo_colors::{OwoColorize, Style};

use crate::model::{Measure, Unit};

/// `text` with its control characters spelt out, so that it can neither drive a terminal nor break a line.
pub fn clean(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |c: char| match c {
        '\n' => "\\n".to_owned(),
        '\r' => "\\r".to_owned(),
        '\0'..='\u{ff}' if is_unsafe(c) => format!("\\x{:02x}", u32::from(c)),
        _ if is_unsafe(c) => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// One CSV field. Text that a spreadsheet would run as a formula gets a `'` before it.
pub fn csv_field(text: &str) -> String {
    let text = clean(text);
    let guard = if text.starts_with(['=', '+', '-', '@', '\t']) {
        "'"
    } else {
        ""
    };
    if text.contains([',', '"']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

fn scaled(value: u64, steps: &[(u64, &str)]) -> Option<String> {
    steps
        .iter()
        .find(|step| value >= step.0)
        .map(|(size, name)| format!("{:.2} {name}", value as f64 / *size as f64))
}

pub fn duration(nanoseconds: u64) -> String {
    const S: u64 = 1_000_000_000;
    let steps = [
        (3600 * S, "h"),
        (60 * S, "m"),
        (S, "s"),
        (1_000_000, "ms"),
        (1_000, "us"),
        (1, "ns"),
    ];
    scaled(nanoseconds, &steps).unwrap_or_else(|| "0".to_owned())
}

pub fn milliseconds(nanoseconds: u64) -> String {
    format!("{:.3}", nanoseconds as f64 / 1e6)
}

pub fn bytes(count: u64) -> String {
    let steps = [
        (1 << 40, "TiB"),
        (1 << 30, "GiB"),
        (1 << 20, "MiB"),
        (1 << 10, "KiB"),
    ];
    scaled(count, &steps).unwrap_or_else(|| format!("{count} B"))
}

/// A weight, rounded to suit its unit.
pub fn quantity(weight: u64, unit: &Unit) -> String {
    match (&unit.measure, unit.decimals) {
        (Measure::Nanoseconds, 0) => duration(weight),
        (Measure::Bytes, 0) => bytes(weight),
        _ => unit.amount(weight).to_string(),
    }
}

/// Like [`quantity`], but never a bare number.
pub fn quantity_with_unit(weight: u64, unit: &Unit) -> String {
    match quantity(weight, unit) {
        text if text.contains(' ') => text,
        text => format!("{text} {}", clean(unit.name())),
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        part as f64 * 100.0 / whole as f64
    }
}

/// Styles text, or leaves it alone when the output is not for a colour terminal.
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

    /// The larger the share, the more it stands out.
    pub fn heat(self, percent: f64, text: impl Display) -> String {
        let style = match percent {
            20.0.. => Style::new().red().bold(),
            5.0.. => Style::new().yellow(),
            1.0.. => Style::new(),
            _ => Style::new().dimmed(),
        };
        self.with(style, text)
    }

    /// A function's name, bold on a hot path.
    pub fn name(self, percent: f64, name: &str) -> String {
        if percent >= 20.0 {
            self.bold(clean(name))
        } else {
            clean(name).into_owned()
        }
    }
}

/// Rows with every column but the last aligned to the right.
pub fn aligned<const N: usize>(rows: &[[String; N]]) -> impl Iterator<Item = [String; N]> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] =
        std::array::from_fn(|column| if column + 1 < N { width(column) } else { 0 });
    rows.iter().map(move |row| {
        std::array::from_fn(|column| format!("{:>1$}", row[column], widths[column]))
    })
}
