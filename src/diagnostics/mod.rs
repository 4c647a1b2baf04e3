//! Errors, which stop a report, and warnings, which qualify one. Code that finds something builds a typed value, and
//! only this folder words it.

mod analysis;
mod comparing;
mod empty_reason;
mod error;
mod gap;
mod java;
mod perf;
mod reading;
mod record;
mod report;
mod sources;
mod spans;
mod symbols;
mod warning;
#[cfg(windows)]
mod windows;

pub(crate) use analysis::AnalysisNotice;
pub(crate) use comparing::*;
pub(crate) use empty_reason::{EmptyReason, MissingData};
pub use error::{Error, ErrorKind, Result};
#[cfg_attr(
    not(target_os = "linux"),
    allow(unused_imports, reason = "only Linux records heaps")
)]
pub(crate) use gap::{CallLoss, Gap, HeapObstacle, ProcessName, Scope};
pub(crate) use java::JavaNotice;
pub(crate) use perf::PerfNotice;
pub(crate) use reading::ReadingNotice;
pub(crate) use record::{RecordNotice, WhyNoTrace};
pub(crate) use report::ReportNotice;
pub(crate) use sources::*;
pub(crate) use spans::SpanNotice;
pub(crate) use symbols::{SymbolNotice, WhyUnnamed};
pub use warning::Warning;
#[cfg(windows)]
pub(crate) use windows::*;

/// `1 stack` or `2 stacks`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
fn listed(items: &[String]) -> String {
    const SHOWN: usize = 12;
    match items.len() {
        0 => "not named".to_owned(),
        1..=SHOWN => items.join(", "),
        all => format!("{} and {} more", items[..SHOWN].join(", "), all - SHOWN),
    }
}

/// Defines an enum of things to tell the user. Each line gives a [severity](warning::Severity), the kind that JSON shows, the variant with
/// its values, and the wording.
macro_rules! notices {
    (
        $(#[$doc:meta])*
        $name:ident {
            $($severity:ident $kind:literal $variant:ident $({ $($field:ident: $type:ty),* })? => $wording:expr),* $(,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $name {
            $($variant $({ $($field: $type),* })?),*
        }

        impl From<$name> for crate::diagnostics::Warning {
            fn from(notice: $name) -> Self {
                match notice {
                    $($name::$variant $({ $($field),* })? => {
                        Self::new(crate::diagnostics::warning::Severity::$severity, $kind, String::from($wording))
                    })*
                }
            }
        }
    };
}
use notices;
