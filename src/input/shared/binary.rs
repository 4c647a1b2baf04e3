//! Numbers and strings in binary records.

use nom::number::Endianness;

/// The unsigned integer in `bytes`, of which there are at most eight.
#[inline]
pub fn unsigned(bytes: &[u8], order: Endianness) -> u64 {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    match (bytes.first_chunk(), order) {
        (Some(&word), Endianness::Big) => u64::from_be_bytes(word),
        (Some(&word), _) => u64::from_le_bytes(word),
        (None, Endianness::Big) => bytes.iter().fold(0, append),
        (None, _) => bytes.iter().rfold(0, append),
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
