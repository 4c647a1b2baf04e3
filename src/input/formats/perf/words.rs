//! A cursor over a record's bytes, for the loops that run once for each sample.

/// Little-endian numbers from the front of a slice. Each read gives `None` past the end.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a [u8]);

impl<'a> Words<'a> {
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

    /// `count` items of `size` bytes.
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

/// A record, split at its header.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
    /// For a sample whose call chain says all there is to say of its stack: a number that equal chains share.
    pub chain: Option<u32>,
}

impl<'a> Record<'a> {
    /// The type, flags and size in the header that `bytes` starts with.
    #[inline]
    pub fn header(bytes: &[u8]) -> Option<(u32, u16, usize)> {
        let word = Words(bytes).u64()?;
        Some((word as u32, (word >> 32) as u16, (word >> 48) as usize))
    }

    /// `bytes` is one record with whatever trails it.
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

    pub fn is_in_kernel(&self) -> bool {
        self.misc & 7 == 1
    }
}
