//! A cursor over a record's bytes, for the loops that run once for each sample.

/// Reads little-endian numbers from the front of a slice. Each read gives `None` past the end.
#[derive(Clone, Copy)]
pub struct LittleEndianCursor<'a>(pub &'a [u8]);

impl<'a> LittleEndianCursor<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Takes the bytes of `count` items of `size` bytes each.
    #[inline]
    pub fn items(&mut self, count: u64, size: usize) -> Option<&'a [u8]> {
        self.0
            .split_off(..usize::try_from(count).ok()?.checked_mul(size)?)
    }
}

/// The 64-bit numbers in `bytes`.
#[inline]
pub fn numbers(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u64> + Clone {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
}

/// A record of any type, split into the fields of its header and its body.
#[derive(Clone, Copy)]
pub struct PerfRecord<'a> {
    /// The type, which is one of the constants in [`record`](super::record).
    pub kind: u32,
    /// The header's flags, whose meaning depends on the type.
    pub misc: u16,
    pub body: &'a [u8],
    /// A number that equal call chains share. Only a sample whose stack follows from its chain
    /// alone has one.
    pub chain: Option<u32>,
}

impl<'a> PerfRecord<'a> {
    /// The type, flags and size in the header that `bytes` starts with.
    #[inline]
    pub fn header(bytes: &[u8]) -> Option<(u32, u16, usize)> {
        let word = LittleEndianCursor(bytes).u64()?;
        Some((word as u32, (word >> 32) as u16, (word >> 48) as usize))
    }

    /// Splits `bytes`, which are one record and any data that trails it.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (kind, misc, _) = Self::header(bytes).unwrap_or_default();
        Self {
            kind,
            misc,
            body: bytes.get(8..).unwrap_or_default(),
            chain: None,
        }
    }

    /// Whether the record's CPU mode is `PERF_RECORD_MISC_KERNEL`.
    pub fn is_in_kernel(&self) -> bool {
        self.misc & 7 == 1
    }
}
