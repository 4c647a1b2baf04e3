//! The numbers and strings of a JFR chunk. Each read gives `None` if the bytes run out or make no sense.

/// A longer name or field is cut to this many bytes.
pub const LONGEST_TEXT: usize = 1 << 14;

/// A string, or the key of one in the pool of strings.
pub enum Text {
    Own(String),
    Pooled(u64),
}

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Seven bits in each byte, lowest first, but for a ninth byte, which has eight.
    #[inline]
    pub fn number(&mut self) -> Option<u64> {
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

    /// How many things follow, each of which takes a byte at least.
    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        self.number()?
            .try_into()
            .ok()
            .filter(|&count| count <= self.0.len())
    }

    pub fn text(&mut self) -> Option<Text> {
        Some(Text::Own(match self.byte()? {
            NULL | EMPTY => String::new(),
            POOLED => return self.number().map(Text::Pooled),
            UTF_8 => String::from_utf8_lossy(self.counted_bytes()?).into_owned(),
            UTF_16 => {
                let units: Option<Vec<_>> = (0..self.count()?)
                    .map(|_| Some(self.number()? as u16))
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
            POOLED => self.number().map(drop),
            UTF_8 | LATIN_1 => self.counted_bytes().map(drop),
            UTF_16 => (0..self.count()?).try_for_each(|_| self.number().map(drop)),
            _ => None,
        }
    }

    fn counted_bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.bytes(count)
    }
}

const NULL: u8 = 0;
const EMPTY: u8 = 1;
const POOLED: u8 = 2;
const UTF_8: u8 = 3;
const UTF_16: u8 = 4;
const LATIN_1: u8 = 5;
