//! The size classes of common allocators, with default settings on a 64-bit machine with 4 KiB
//! pages.

/// An allocator whose rounding we can predict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AllocatorModel {
    Glibc,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
}

impl AllocatorModel {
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
