//! The size classes of common allocators, with default settings on a 64-bit machine with 4 KiB
//! pages.

/// An allocator whose rounding we can predict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AllocatorModel {
    Glibc,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
}

impl AllocatorModel {
    /// Recordings store one more than the index in this list.
    pub const ALL: [Self; 4] = [Self::Glibc, Self::Jemalloc, Self::Tcmalloc, Self::Mimalloc];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The usable size of the block that a request of `size` bytes gets.
    pub fn usable_size(self, size: u64) -> u64 {
        if size > 1 << 62 {
            return size;
        }
        // The size rounded up to one of four equal steps between two powers of two, and to at least
        // a multiple of 16.
        let stepped = size.next_multiple_of((size.next_power_of_two() / 8).max(16));
        match self {
            Self::Glibc => {
                let chunk = (size + 8).next_multiple_of(16).max(32);
                // This is the initial mmap threshold. It rises in a program that frees mapped
                // blocks.
                if chunk >= 128 << 10 {
                    (chunk + 8).next_multiple_of(4096) - 16
                } else {
                    chunk - 8
                }
            }
            _ if size <= 8 => 8,
            Self::Jemalloc => stepped,
            Self::Tcmalloc if size > 32 << 10 => size.next_multiple_of(8192),
            Self::Tcmalloc => TCMALLOC_CLASSES
                .iter()
                .map(|&class| u64::from(class))
                .find(|&class| class >= size)
                .unwrap_or(size),
            Self::Mimalloc if size > 32 << 20 => size.next_multiple_of(4 << 20),
            Self::Mimalloc if size > 8 << 20 => size.next_multiple_of(1 << 20),
            Self::Mimalloc if size > 512 << 10 => size.next_multiple_of(512 << 10),
            Self::Mimalloc if size > 128 << 10 => size.next_multiple_of(64 << 10),
            Self::Mimalloc => stepped,
        }
    }
}

/// The size classes up to 32 KiB, as gperftools 2.10 reports them.
const TCMALLOC_CLASSES: &[u32] = &[
    8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256, 288, 320, 352,
    384, 416, 448, 480, 512, 576, 640, 704, 768, 896, 1024, 1152, 1280, 1408, 1536, 1792, 2048,
    2304, 2560, 2816, 3072, 3328, 4096, 4608, 5120, 6144, 6656, 8192, 9216, 10240, 12288, 13312,
    16384, 20480, 24576, 26624, 32768,
];

#[cfg(test)]
mod tests {
    use super::AllocatorModel::{Glibc, Jemalloc, Mimalloc, Tcmalloc};

    #[test]
    fn sizes_round_up_to_the_next_class() {
        let cases = [
            (Glibc, 0, 24),
            (Glibc, 24, 24),
            (Glibc, 25, 40),
            (Glibc, 131_072, 135_152),
            (Jemalloc, 1, 8),
            (Jemalloc, 17, 32),
            (Jemalloc, 129, 160),
            (Jemalloc, 4097, 5120),
            (Tcmalloc, 257, 288),
            (Tcmalloc, 32_769, 40_960),
            (Mimalloc, 129, 160),
            (Mimalloc, 131_073, 196_608),
        ];
        for (model, size, usable) in cases {
            assert_eq!(model.usable_size(size), usable, "{model:?} of {size}");
        }
    }

    #[test]
    fn a_block_holds_its_request_and_never_shrinks_as_that_grows() {
        let near_powers = (13..64).flat_map(|bits| (1 << bits) - 32..(1 << bits) + 32);
        let sizes: Vec<u64> = (0..5000).chain(near_powers).chain([u64::MAX]).collect();
        for model in [Glibc, Jemalloc, Tcmalloc, Mimalloc] {
            let mut previous = 0;
            for &size in &sizes {
                let usable = model.usable_size(size);
                assert!(usable >= size, "{model:?} of {size}");
                // Sizes above 2^62 are not rounded at all.
                assert!(usable >= previous || size > 1 << 62, "{model:?} of {size}");
                previous = usable;
            }
        }
    }
}
