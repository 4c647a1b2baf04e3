//! Lines and numbers, for the readers of text formats.

use crate::diagnostics::ReadingNotice;
use crate::model::Catalog;

/// The lines of `head` that are neither blank nor comments, without their line endings.
pub fn content_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let lines = head
        .split(|&byte| byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"#"))
}

/// Counts the lines that could not be parsed, for one warning at the end.
#[derive(Debug, Default)]
pub struct BadLines {
    count: u64,
    /// The numbers of the first few.
    first: Vec<u64>,
}

impl BadLines {
    /// How many line numbers the warning gives.
    const LISTED: usize = 5;

    pub fn add(&mut self, number: u64) {
        self.count += 1;
        if self.first.len() < Self::LISTED {
            self.first.push(number);
        }
    }

    /// Adds the bad lines of a later chunk of the text, which starts after line `base`.
    pub fn append(&mut self, later: &Self, base: u64) {
        later
            .first
            .iter()
            .for_each(|number| self.add(base + number));
        self.count += later.count - later.first.len() as u64;
    }

    /// Warns of the bad lines, if there are any. `format` says what they should have been.
    pub fn report(&self, catalog: &mut Catalog, format: &'static str) {
        if self.count > 0 {
            catalog.warn(ReadingNotice::BadLines {
                format,
                count: self.count,
                first: self.first.clone(),
            });
        }
    }
}

/// The hexadecimal number that is all of `digits`, with or without `0x`.
#[inline]
pub fn hex(digits: &[u8]) -> Option<u64> {
    let digits = digits.strip_prefix(b"0x").unwrap_or(digits);
    let fits = (1..=16).contains(&digits.len());
    digits
        .iter()
        .try_fold(0, |value, &digit| {
            Some(value << 4 | u64::from(char::from(digit).to_digit(16)?))
        })
        .filter(|_| fits)
}

/// The decimal number that is all of `digits`.
#[inline]
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let value = digits.iter().try_fold(0u64, |value, &digit| {
        value
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?.into())
    });
    value.filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_all_of_its_text_and_fits_64_bits() {
        assert_eq!(hex(b"0xffffffffffffffff"), Some(u64::MAX));
        assert_eq!(hex(b"1F"), Some(31));
        assert_eq!(decimal(b"18446744073709551615"), Some(u64::MAX));
        for text in ["", "0x", "10000000000000000", "1g", " 1"] {
            assert_eq!(hex(text.as_bytes()), None, "{text}");
        }
        for text in ["", "18446744073709551616", "+1", "1a"] {
            assert_eq!(decimal(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn bad_lines_of_later_chunks_are_renumbered_and_all_counted() {
        let (mut all, mut later) = (BadLines::default(), BadLines::default());
        all.add(3);
        (1..=7).for_each(|number| later.add(number));
        all.append(&later, 100);
        assert_eq!((all.count, all.first), (8, vec![3, 101, 102, 103, 104]));
    }
}
