//! Properties of allocations that a memory tree can branch on, beside their stacks.

use crate::analysis::SizeDetail;
use crate::model::{Lifetime, StrId};
use crate::profile::Profile;

/// The number of the branch for the blocks whose sizes a recording of fixed size has merged.
const MERGED_SIZES: u64 = u64::MAX - 1;

/// Something that a level of a tree branches on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Facet {
    Allocator,
    Alignment,
    /// The block's usable size.
    UsableSize,
    /// The size that was requested.
    Requested,
    /// The size that was requested, rounded up to a power of two.
    Size,
    /// How long the block lived.
    Lifetime,
    Thread,
    Process,
    /// The input file.
    File,
    /// The frames of the stack, which take a level each.
    Backtrace,
}

/// One branch on a facet, such as "16 alignment". The values of a facet sort by `number`, and
/// then by `label`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FacetValue {
    pub facet: Facet,
    /// The size, the alignment, the lifetime's rank, an id or the input's index. It is 0 for an
    /// allocator.
    pub number: u64,
    pub label: String,
}

impl Facet {
    pub fn is_size(self) -> bool {
        matches!(self, Self::UsableSize | Self::Requested | Self::Size)
    }

    /// The sizes that a view has to keep apart, for its tree to branch on `facets`.
    pub(crate) fn size_detail(facets: &[Self]) -> SizeDetail {
        if facets.contains(&Self::UsableSize) || facets.contains(&Self::Requested) {
            SizeDetail::Exact
        } else if facets.contains(&Self::Size) {
            SizeDetail::PowersOfTwo
        } else {
            SizeDetail::Summed
        }
    }

    /// A number for the sample at `index`, which is equal for samples on the same branch.
    pub(crate) fn number(self, profile: &Profile, index: u32) -> u64 {
        let sample = profile.sample(index);
        let row = profile.series.heap.row(index as usize);
        match self {
            Self::Alignment | Self::UsableSize | Self::Requested | Self::Size
                if !row.part.is_whole() =>
            {
                MERGED_SIZES
            }
            Self::Allocator => profile.series.heap.allocator(index as usize).0.into(),
            Self::Alignment => row.alignment,
            Self::UsableSize => row.usable_size,
            Self::Requested => row.size,
            Self::Size => row.size.checked_next_power_of_two().unwrap_or(u64::MAX),
            Self::Lifetime => row.lifetime.number().into(),
            Self::Thread => sample.thread.0.into(),
            Self::Process => {
                let thread = profile.tables.threads[sample.thread.index()];
                u64::from(thread.pid.unwrap_or(0)) << 32 | u64::from(thread.process_name.0)
            }
            Self::File | Self::Backtrace => sample.group.0.into(),
        }
    }

    /// The branch for a `number` that [`number`](Self::number) gave.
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
            Self::Allocator => (0, known(&tables.strings[StrId(number as u32)])),
            Self::Alignment | Self::UsableSize | Self::Requested | Self::Size
                if number == MERGED_SIZES =>
            {
                (number, "[merged sizes]".to_owned())
            }
            Self::Alignment => (number, format!("{number} alignment")),
            Self::UsableSize => (number, format!("{number} allocated")),
            Self::Requested => (number, format!("{number} requested")),
            Self::Size if number <= 1 => (number, "0 to 1 bytes".to_owned()),
            Self::Size => (number, format!("{} to {number} bytes", number / 2 + 1)),
            Self::Lifetime => match Lifetime::from_bits(number as u32).label() {
                Some(label) => (number, format!("lived {label}")),
                None => (u64::MAX, "never freed".to_owned()),
            },
            Self::Process => match (number >> 32, &tables.strings[StrId(number as u32)]) {
                (0, _) => (0, "process [unknown]".to_owned()),
                (pid, name) => (pid, format!("process {name} ({pid})")),
            },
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
