//! The moment at which the recorded processes had most in memory, and what that was.

use crate::model::{Attachment, AttachmentKind, Catalog, Map, TimeRange};

/// Bytes in memory, over all processes. The parts add up to the whole.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct ResidentPeak {
    pub bytes: u64,
    /// The blocks that were live then, and the anonymous mappings that the program made itself. `None` unless the heap
    /// was recorded.
    pub heap_bytes: Option<u64>,
    pub mapped_bytes: Option<u64>,
    /// Stacks, variables, and what the allocator holds but has not given out.
    pub other_anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    /// The most that any one process ever had, by the kernel's count, which misses nothing between two looks.
    pub kernel_peak_bytes: u64,
}

/// One process at one moment, or the sum of several.
#[derive(Clone, Copy, Default)]
struct Parts {
    heap: u128,
    mapped: u128,
    other: u128,
    files: u128,
    shared: u128,
}

impl Parts {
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

fn number(note: &Attachment, index: usize) -> Option<u64> {
    note.bytes
        .as_chunks()
        .0
        .get(index)
        .map(|&word| u64::from_le_bytes(word))
}

fn parts(note: &Attachment) -> Parts {
    let [anonymous, files, shared, _, blocks, mappings] =
        std::array::from_fn(|index| number(note, index).unwrap_or(0).into());
    // Blocks need not be in memory at all, while mappings are counted by their page faults.
    let mapped = u128::min(mappings, anonymous);
    let heap = blocks.min(anonymous - mapped);
    Parts {
        heap,
        mapped,
        other: anonymous - mapped - heap,
        files,
        shared,
    }
}

impl ResidentPeak {
    /// Within `range`, if the recorder noted sizes.
    pub fn of(catalog: &Catalog, range: TimeRange) -> Option<Self> {
        let all = catalog.host.attachments().iter();
        let mut notes: Vec<_> = all
            .filter(|note| note.kind == AttachmentKind::Resident && note.time < range.end)
            .collect();
        notes.sort_by_key(|note| note.time);
        let mut by_process = Map::<u32, Parts>::default();
        let mut sum = Parts::default();
        let mut most = Parts::default();
        for note in &notes {
            let new = parts(note);
            let old = by_process.insert(note.pid, new).unwrap_or_default();
            sum = sum
                .combine(new, u128::wrapping_add)
                .combine(old, u128::wrapping_sub);
            // A size holds until the next, so the last one before the range is the first in it.
            if note.time <= range.start || sum.total() > most.total() {
                most = sum;
            }
        }
        let bytes = |count: u128| u64::try_from(count).unwrap_or(u64::MAX);
        let has_heap = notes.iter().any(|note| number(note, 5).is_some());
        (most.total() > 0).then(|| Self {
            bytes: bytes(most.total()),
            heap_bytes: has_heap.then(|| bytes(most.heap)),
            mapped_bytes: has_heap.then(|| bytes(most.mapped)),
            other_anonymous_bytes: bytes(most.other),
            file_bytes: bytes(most.files),
            shared_bytes: bytes(most.shared),
            kernel_peak_bytes: notes
                .iter()
                .filter_map(|note| number(note, 3))
                .max()
                .unwrap_or(0),
        })
    }
}
