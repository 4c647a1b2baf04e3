//! How long a block lived, in powers of ten.

/// The time from a block's allocation to its free. Recordings store its number, which is 0 if the
/// time is unknown, and otherwise one more than how many of the [`LIMITS`](Self::LIMITS) it
/// reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Lifetime(u8);

impl Lifetime {
    pub const UNKNOWN: Self = Self(0);
    /// How many bits hold any lifetime's number.
    pub const BITS: u32 = 3;
    /// The nanoseconds at which one lifetime ends and the next begins.
    pub const LIMITS: [u64; 6] = [
        1_000_000,
        10_000_000,
        100_000_000,
        1_000_000_000,
        10_000_000_000,
        100_000_000_000,
    ];

    /// The lifetime whose number is in the low [`BITS`](Self::BITS) of `bits`.
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self((bits % (1 << Self::BITS)) as u8)
    }

    /// The lifetime of a block that outlived this many of the limits.
    #[inline(always)]
    pub fn reaching(limits: usize) -> Self {
        Self(1 + limits as u8)
    }

    pub fn of(nanoseconds: u64) -> Self {
        Self::reaching(Self::LIMITS.partition_point(|&limit| limit <= nanoseconds))
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0.into()
    }

    /// Whether it is under a millisecond.
    #[inline(always)]
    pub fn is_short(self) -> bool {
        self == Self::reaching(0)
    }

    /// Its range in words, unless it is unknown.
    pub fn label(self) -> Option<&'static str> {
        let labels = [
            "under 1 ms",
            "1 to 10 ms",
            "10 to 100 ms",
            "100 ms to 1 s",
            "1 to 10 s",
            "10 to 100 s",
            "100 s or more",
        ];
        Some(labels[usize::from(self.0.checked_sub(1)?)])
    }
}
