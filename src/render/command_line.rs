//! A command line to show to the user, and the quoting that lets a shell read it back.

use std::fmt::Display;

use crate::model::seconds;

/// One flag, by its long name. A switch has no value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flag {
    pub name: &'static str,
    pub value: Option<String>,
}

impl Flag {
    /// The flag as a single unquoted argument, `--name` or `--name=value`.
    pub fn argument(&self) -> String {
        match &self.value {
            Some(value) => format!("--{}={value}", self.name),
            None => format!("--{}", self.name),
        }
    }
}

/// The files and the flags of a command, without its name. Flags are only ever appended: to get
/// other flags, change the view and write it again.
#[derive(Debug, Clone, Default)]
pub struct CommandLine {
    pub files: Vec<String>,
    pub flags: Vec<Flag>,
}

impl CommandLine {
    /// Appends `--name value`.
    pub fn add(&mut self, name: &'static str, value: impl Display) {
        self.flags.push(Flag {
            name,
            value: Some(value.to_string()),
        });
    }

    /// Appends `--name value` for each of `values`, which may be an `Option`.
    pub fn add_each(&mut self, name: &'static str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.add(name, value);
        }
    }

    /// Appends `--name` if the switch is on.
    pub fn switch(&mut self, name: &'static str, is_on: bool) {
        if is_on {
            self.flags.push(Flag { name, value: None });
        }
    }

    /// Appends the flags of `other`.
    pub fn append(&mut self, other: &Self) {
        self.flags.extend_from_slice(&other.flags);
    }

    /// The files and then the flags, quoted for a POSIX shell. A file or a value that starts with
    /// `-` is written so that it cannot be taken for a flag.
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

/// Quotes `word` for a POSIX shell, unless it is safe as it is.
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

/// Writes nanoseconds as an exact number of seconds, without trailing zeros or a unit.
pub fn short_seconds(nanoseconds: u64) -> String {
    seconds(nanoseconds)
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}
