//! Numbers and strings in binary records.

use nom::number::Endianness;

/// The number in `bytes`, of which there are at most eight.
#[inline]
pub fn unsigned(bytes: &[u8], order: Endianness) -> u64 {
    let mut word = [0; 8];
    if order == Endianness::Big {
        word[8 - bytes.len()..].copy_from_slice(bytes);
        u64::from_be_bytes(word)
    } else {
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(word)
    }
}

/// The two's complement number in `bytes`, of which there are one to eight.
pub fn signed(bytes: &[u8], order: Endianness) -> i64 {
    let unused = 64 - 8 * bytes.len() as u32;
    (unsigned(bytes, order) << unused) as i64 >> unused
}

/// The text before the first zero byte.
pub fn c_string(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}
