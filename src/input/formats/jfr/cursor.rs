//! Decodes the integers and strings of a JFR chunk.

/// A longer name or field is cut to this many bytes.
pub const MAX_STRING_BYTES: usize = 1 << 14;

/// A string, or the key of one in the pool of strings.
pub enum JfrString {
    Inline(String),
    Pooled(u64),
}

/// The unread bytes of an event. Each read returns `None` if they run out or are malformed.
#[derive(Clone, Copy)]
pub struct JfrCursor<'a>(pub &'a [u8]);

impl<'a> JfrCursor<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Reads a variable-length integer. Each byte holds seven bits, lowest first, and its top bit
    /// says that another follows. A ninth byte holds eight bits.
    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        Some(number | u64::from(self.byte()?) << 56)
    }

    /// Reads the length of a list. Each element takes at least a byte, so a length above the number
    /// of bytes left is refused.
    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        self.varint()?
            .try_into()
            .ok()
            .filter(|&count| count <= self.0.len())
    }

    pub fn text(&mut self) -> Option<JfrString> {
        Some(JfrString::Inline(match self.byte()? {
            NULL | EMPTY => String::new(),
            POOLED => return self.varint().map(JfrString::Pooled),
            UTF_8 => String::from_utf8_lossy(self.counted_bytes()?).into_owned(),
            UTF_16 => {
                let units: Option<Vec<_>> = (0..self.count()?)
                    .map(|_| Some(self.varint()? as u16))
                    .collect();
                String::from_utf16_lossy(&units?)
            }
            LATIN_1 => self
                .counted_bytes()?
                .iter()
                .map(|&byte| char::from(byte))
                .collect(),
            _ => return None,
        }))
    }

    pub fn skip_text(&mut self) -> Option<()> {
        match self.byte()? {
            NULL | EMPTY => Some(()),
            POOLED => self.varint().map(drop),
            UTF_8 | LATIN_1 => self.counted_bytes().map(drop),
            UTF_16 => (0..self.count()?).try_for_each(|_| self.varint().map(drop)),
            _ => None,
        }
    }

    fn counted_bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.bytes(count)
    }
}

// The first byte of a string, which gives its encoding.
const NULL: u8 = 0;
const EMPTY: u8 = 1;
const POOLED: u8 = 2;
const UTF_8: u8 = 3;
const UTF_16: u8 = 4;
const LATIN_1: u8 = 5;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ninth_byte_of_a_varint_has_eight_bits_and_ends_it() {
        assert_eq!(JfrCursor(&[0xac, 0x02]).varint(), Some(300));
        let mut cursor = JfrCursor(&[0xff; 10]);
        assert_eq!(cursor.varint(), Some(u64::MAX));
        assert_eq!(cursor.0.len(), 1);
        assert_eq!(JfrCursor(&[0xff; 8]).varint(), None);
    }

    #[test]
    fn every_encoding_of_a_string_is_read_and_skipped_alike() {
        for bytes in [
            &[UTF_8, 2, 0xc3, 0xa9, 7][..],
            &[UTF_16, 1, 0xe9, 0x01, 7],
            &[LATIN_1, 1, 0xe9, 7],
        ] {
            let (mut read, mut skipped) = (JfrCursor(bytes), JfrCursor(bytes));
            assert!(matches!(read.text(), Some(JfrString::Inline(text)) if text == "é"));
            assert_eq!(skipped.skip_text(), Some(()));
            assert_eq!([read.0, skipped.0], [[7], [7]]);
        }
    }
}
