//! Finds the peak of the recorded processes' resident memory (RSS), and what it consisted of.

use crate::model::{Attachment, AttachmentKind, Catalog, Map, TimeRange};

/// The resident bytes of all processes together, at their highest. The parts add up to `bytes`.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct ResidentPeak {
    pub bytes: u64,
    /// The heap blocks that were live then. It is `None` unless the heap was recorded.
    pub heap_bytes: Option<u64>,
    /// The anonymous mappings that the program made itself. It is `None` unless the heap was
    /// recorded.
    pub mapped_bytes: Option<u64>,
    /// Stacks, variables, and what the allocator holds but has not given out.
    pub other_anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    /// The most that any one process ever had, by the kernel's own count, which cannot miss a peak
    /// between two of the recorder's readings. It is not one of the parts.
    pub kernel_peak_bytes: u64,
}

/// The resident bytes of one process at one moment, or the sum for several processes.
#[derive(Clone, Copy, Default)]
struct ResidentParts {
    heap: u128,
    mapped: u128,
    other: u128,
    files: u128,
    shared: u128,
}

impl ResidentParts {
    fn combine(self, other: Self, operation: fn(u128, u128) -> u128) -> Self {
        Self {
            heap: operation(self.heap, other.heap),
            mapped: operation(self.mapped, other.mapped),
            other: operation(self.other, other.other),
            files: operation(self.files, other.files),
            shared: operation(self.shared, other.shared),
        }
    }

    fn total(&self) -> u128 {
        self.heap + self.mapped + self.other + self.files + self.shared
    }
}

/// The 64-bit word with this index in a reading of resident memory. In order, the words are the
/// anonymous, file and shared bytes, the kernel's peak, and, if the heap was recorded, the bytes of
/// its blocks and of its mappings.
fn word_at(attachment: &Attachment, index: usize) -> Option<u64> {
    attachment
        .bytes
        .as_chunks()
        .0
        .get(index)
        .map(|&word| u64::from_le_bytes(word))
}

/// Divides one reading into parts that do not overlap.
fn parts(attachment: &Attachment) -> ResidentParts {
    let [anonymous, files, shared, _, blocks, mappings] =
        std::array::from_fn(|index| word_at(attachment, index).unwrap_or(0).into());
    // Mappings take their share first: they are counted by their page faults, whereas a live block
    // need not be resident at all.
    let mapped = u128::min(mappings, anonymous);
    let heap = blocks.min(anonymous - mapped);
    ResidentParts {
        heap,
        mapped,
        other: anonymous - mapped - heap,
        files,
        shared,
    }
}

impl ResidentPeak {
    /// The peak within `range`, if the recorder took readings of resident memory.
    pub fn of(catalog: &Catalog, range: TimeRange) -> Option<Self> {
        let all = catalog.host.attachments().iter();
        let mut attachments: Vec<_> = all
            .filter(|attachment| {
                attachment.kind == AttachmentKind::Resident && attachment.time < range.end
            })
            .collect();
        attachments.sort_by_key(|attachment| attachment.time);
        let mut by_process = Map::<u32, ResidentParts>::default();
        let mut sum = ResidentParts::default();
        let mut peak = ResidentParts::default();
        for attachment in &attachments {
            let new = parts(attachment);
            let old = by_process.insert(attachment.pid, new).unwrap_or_default();
            sum = sum
                .combine(new, u128::wrapping_add)
                .combine(old, u128::wrapping_sub);
            // A reading holds until the next, so the last one before the range is also the first in
            // it.
            if attachment.time <= range.start || sum.total() > peak.total() {
                peak = sum;
            }
        }
        let bytes = |count: u128| u64::try_from(count).unwrap_or(u64::MAX);
        let has_heap = attachments
            .iter()
            .any(|attachment| word_at(attachment, 5).is_some());
        (peak.total() > 0).then(|| Self {
            bytes: bytes(peak.total()),
            heap_bytes: has_heap.then(|| bytes(peak.heap)),
            mapped_bytes: has_heap.then(|| bytes(peak.mapped)),
            other_anonymous_bytes: bytes(peak.other),
            file_bytes: bytes(peak.files),
            shared_bytes: bytes(peak.shared),
            kernel_peak_bytes: attachments
                .iter()
                .filter_map(|attachment| word_at(attachment, 3))
                .max()
                .unwrap_or(0),
        })
    }
}
