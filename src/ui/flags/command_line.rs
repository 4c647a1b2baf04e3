//! A command line that can be changed and written out again, for views that show the command which prints them.
#![cfg_attr(
    not(feature = "explore"),
    allow(dead_code, reason = "only the explorer uses all of it")
)]

use crate::model::{TimeBound, TimeSlice, seconds};
use crate::reports::choices::WeightChoice;

/// One flag, by its long name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flag {
    pub name: String,
    pub value: Option<String>,
}

/// The files and the flags of a command, without its name.
#[derive(Debug, Clone, Default)]
pub struct CommandLine {
    pub files: Vec<String>,
    pub flags: Vec<Flag>,
}

impl CommandLine {
    /// Removes each use of a flag, and returns their values.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        self.flags
            .extract_if(.., |flag| flag.name == name)
            .filter_map(|flag| flag.value)
            .collect()
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.flags
            .retain(|flag| !names.contains(&flag.name.as_str()));
    }

    /// These of its flags, and no files.
    pub fn only(&self, names: &[&str]) -> Self {
        let flags = self
            .flags
            .iter()
            .filter(|flag| names.contains(&flag.name.as_str()));
        Self {
            files: Vec::new(),
            flags: flags.cloned().collect(),
        }
    }

    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.flags.push(Flag {
            name: name.to_owned(),
            value: Some(value.into()),
        });
    }

    pub fn switch(&mut self, name: &str, is_on: bool) {
        if is_on {
            self.flags.push(Flag {
                name: name.to_owned(),
                value: None,
            });
        }
    }

    /// Does to the flags what [`WeightChoice::of`] does to a view.
    pub fn set_choice(&mut self, choice: &WeightChoice) {
        self.remove(&["weight"]);
        self.add("weight", choice.weight.to_string());
        if let Some(event) = &choice.event {
            self.remove(&["tracepoint"]);
            self.add("tracepoint", event);
        }
        if !choice.weight.is_heap() {
            self.remove(&["allocator", "suppress"]);
        }
    }

    pub fn add_slice(&mut self, slice: TimeSlice) {
        if let Some(since) = slice.since {
            self.add("since", spelt_bound(since));
        }
        if let Some(until) = slice.until {
            self.add("until", spelt_bound(until));
        }
        if let Some(period) = slice.period {
            self.add("period", format!("{}s", short_seconds(period)));
        }
    }

    /// As a POSIX shell would read them back. None can be taken for another flag.
    pub fn words(&self) -> Vec<String> {
        let file = |file: &String| {
            if file.starts_with('-') && file != "-" {
                format!("./{file}")
            } else {
                file.clone()
            }
        };
        let flags = self.flags.iter().map(|Flag { name, value }| match value {
            Some(value) if value.starts_with('-') => format!("--{name}={}", quoted(value)),
            Some(value) => format!("--{name} {}", quoted(value)),
            None => format!("--{name}"),
        });
        self.files
            .iter()
            .map(|name| quoted(&file(name)))
            .chain(flags)
            .collect()
    }
}

/// `word` as a POSIX shell would read it back.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "_-+=.,/:%@".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Exactly, and without the zeros at the end.
pub fn short_seconds(nanoseconds: u64) -> String {
    seconds(nanoseconds)
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}

/// As `--since` and `--until` take it.
pub fn spelt_bound(bound: TimeBound) -> String {
    match bound {
        TimeBound::At(time) => format!("{}s", short_seconds(time)),
        TimeBound::AfterStart(offset) => format!("+{}s", short_seconds(offset)),
        TimeBound::BeforeEnd(offset) => format!("-{}s", short_seconds(offset)),
        TimeBound::Along(billionths) => {
            format!("{}%", short_seconds(billionths.saturating_mul(100)))
        }
    }
}
