//! The `notices!` macro, which declares each message for the user with its values and wording.

use std::path::PathBuf;

/// How much a [`Warning`](super::Warning) matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// It explains a choice, or is too small to change an answer.
    Note,
    /// The report may mislead, so `--strict` fails.
    Warning,
    /// Events are missing from the input, so `--strict` fails and no budget can pass.
    Incomplete,
}

/// A value in a notice. It is either a figure, such as a count, or says what the notice is about,
/// such as the name of a module.
pub trait NoticeValue {
    /// Whether two notices that differ only in this value are about the same thing.
    fn has_same_subject(&self, other: &Self) -> bool;
}

macro_rules! notice_values {
    (figures: $($figure:ty),*; subjects: $($subject:ty),*) => {
        $(impl NoticeValue for $figure {
            fn has_same_subject(&self, _: &Self) -> bool {
                true
            }
        })*
        $(impl NoticeValue for $subject {
            fn has_same_subject(&self, other: &Self) -> bool {
                self == other
            }
        })*
    };
}

notice_values! {
    figures: u32, u64, usize, f64, std::time::Duration;
    subjects: bool, &'static str, String, PathBuf, crate::model::RecorderFamily, super::gap::ProcessName
}

impl<T: NoticeValue> NoticeValue for Option<T> {
    fn has_same_subject(&self, other: &Self) -> bool {
        self.as_slice().has_same_subject(other.as_slice())
    }
}

impl<T: NoticeValue> NoticeValue for [T] {
    fn has_same_subject(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(a, b)| a.has_same_subject(b))
    }
}

impl<A: NoticeValue, B: NoticeValue> NoticeValue for (A, B) {
    fn has_same_subject(&self, other: &Self) -> bool {
        self.0.has_same_subject(&other.0) && self.1.has_same_subject(&other.1)
    }
}

/// Defines an enum of messages for the user. Each entry gives a [`Severity`], the kind that JSON
/// shows, the variant with its values, and the wording:
///
/// ```text
/// Note "suppressed" Suppressed { bytes: u64 } => format!("{bytes} more bytes leaked"),
/// ```
///
/// A new enum also needs a line in `warning.rs`, which lets it become a `Warning`.
macro_rules! notices {
    (
        $(#[$doc:meta])*
        $name:ident {
            $(
                $severity:ident $kind:literal $variant:ident $({ $($field:ident: $type:ty),* })?
                    => $wording:expr
            ),* $(,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $name {
            $($variant $({ $($field: $type),* })?),*
        }

        impl $name {
            /// Its severity, its kind and its text.
            pub(super) fn describe(&self) -> (super::notice::Severity, &'static str, String) {
                match self.clone() {
                    $(Self::$variant $({ $($field),* })? => {
                        (super::notice::Severity::$severity, $kind, String::from($wording))
                    })*
                }
            }

            /// Whether `other` is the same notice about the same thing, whatever its figures.
            pub(super) fn has_same_subject(&self, other: &Self) -> bool {
                use super::notice::NoticeValue;
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        matches!(other, Self::$variant { .. })
                        $($(&& matches!(
                            other,
                            Self::$variant { $field: theirs, .. } if $field.has_same_subject(theirs)
                        ))*)?
                    })*
                }
            }
        }
    };
}
pub(super) use notices;
