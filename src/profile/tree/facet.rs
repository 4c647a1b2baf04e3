//! Properties of allocations that a memory tree can branch on, beside their stacks.

use crate::profile::Profile;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, clap::ValueEnum)]
pub enum Facet {
    Allocator,
    Alignment,
    /// The size given
    #[value(name = "alloc_len", alias = "allocated", alias = "alloc-len")]
    Allocated,
    /// The size asked for
    #[value(name = "req_len", alias = "requested", alias = "req-len")]
    Requested,
    /// The size asked for, by powers of two
    Size,
    Thread,
    /// The input file
    File,
    Backtrace,
}

/// One branch on a facet. Values of one facet sort by size.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FacetValue {
    pub facet: Facet,
    pub number: u64,
    pub label: String,
}

impl Facet {
    pub fn is_size(self) -> bool {
        matches!(self, Self::Allocated | Self::Requested | Self::Size)
    }

    /// A number that is equal for samples on the same branch.
    pub(crate) fn number(self, profile: &Profile, index: u32) -> u64 {
        let sample = profile.sample(index);
        let row = &profile.series.heap[index as usize];
        match self {
            Self::Allocator => row.allocator.0.into(),
            Self::Alignment => row.alignment,
            Self::Allocated => row.given_size,
            Self::Requested => row.size,
            Self::Size => row.size.checked_next_power_of_two().unwrap_or(u64::MAX),
            Self::Thread => sample.thread.0.into(),
            Self::File | Self::Backtrace => sample.group.0.into(),
        }
    }

    pub(crate) fn value(self, profile: &Profile, number: u64) -> FacetValue {
        let tables = &profile.tables;
        let known = |name: &str| {
            if name.is_empty() {
                "[unknown]".to_owned()
            } else {
                name.to_owned()
            }
        };
        let (number, label) = match self {
            Self::Allocator => (
                0,
                known(&tables.strings[crate::model::StrId(number as u32)]),
            ),
            Self::Alignment => (number, format!("{number} alignment")),
            Self::Allocated => (number, format!("{number} allocated")),
            Self::Requested => (number, format!("{number} requested")),
            Self::Size if number <= 1 => (number, "0 to 1 bytes".to_owned()),
            Self::Size => (number, format!("{} to {number} bytes", number / 2 + 1)),
            Self::Thread => match tables.threads[number as usize] {
                thread if thread.id == 0 => (0, "thread [unknown]".to_owned()),
                thread => (
                    thread.id,
                    format!(
                        "thread {} ({})",
                        &tables.strings[thread.name],
                        thread.id_text()
                    ),
                ),
            },
            Self::File | Self::Backtrace => (number, tables.groups[number as usize].frame.clone()),
        };
        FacetValue {
            facet: self,
            number,
            label,
        }
    }
}
