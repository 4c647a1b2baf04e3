//! Reads and writes the numbers and the names that the steps of heap packets consist of.

use crate::diagnostics::{Error, Result};

/// Why a packet was not read to its end.
pub enum PacketError {
    /// The packet is malformed. The events before the damage still count.
    Damage,
    /// A failure that ends the reading of the whole input.
    Other(Error),
}

impl From<Error> for PacketError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Reads unsigned LEB128 numbers from the front of a slice.
pub struct Leb128Reader<'a>(pub &'a [u8]);

impl<'a> Leb128Reader<'a> {
    #[inline(always)]
    pub fn next(&mut self) -> Result<u64, PacketError> {
        // Most sites take one byte or two, in no order that a processor could predict.
        if let [low, high, ..] = *self.0
            && low & high < 0x80
        {
            let has_high = low >> 7;
            self.0 = &self.0[1 + usize::from(has_high)..];
            return Ok(u64::from(low & 0x7f) | u64::from(high * has_high) << 7);
        }
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let &byte = self.0.split_off_first().ok_or(PacketError::Damage)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(PacketError::Damage)
    }

    /// The bytes that are left.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Reads a length, and that many bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], PacketError> {
        let length = usize::try_from(self.next()?).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or(PacketError::Damage)
    }

    pub fn text(&mut self) -> Result<String, PacketError> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}

/// Appends `number` in LEB128.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 1 << 14 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    // As in reading, one byte is told from two without a branch.
    let (high, has_high) = ((number >> 7) as u8, number >= 0x80);
    out.push(number as u8 | u8::from(has_high) << 7);
    out.push(high);
    out.truncate(out.len() - usize::from(!has_high));
}

/// The item that a packet refers to by `number`. A number that is out of range is damage.
pub fn look_up<T: Copy>(items: &[T], number: u64) -> Result<T, PacketError> {
    usize::try_from(number)
        .ok()
        .and_then(|index| items.get(index))
        .copied()
        .ok_or(PacketError::Damage)
}
