//! Picks the `+ KIND` and `- KIND` lines out of a heaptrack log, on threads of their own. Nearly all lines are these.

use crate::input::text::chunks::Worker;

pub struct CallPicker {
    /// In a raw log these lines have addresses, and are left for the reader.
    pub is_raw: bool,
}

#[derive(Default)]
pub struct Picked {
    /// Twice the kind of allocation, and one more for a free.
    pub calls: Vec<u32>,
    /// For each other line: how many calls come before it, and where it ends in `text`.
    pub others: Vec<(usize, usize)>,
    pub text: Vec<u8>,
}

impl Worker for CallPicker {
    type Parsed = Picked;

    fn last_record(&self, text: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', text).map(|at| at + 1)
    }

    fn parse(&mut self, mut rest: &[u8]) -> Picked {
        let (mut picked, mut calls) = (Picked::default(), Vec::with_capacity(rest.len() / 4));
        while !rest.is_empty() {
            while let Some((call, length)) =
                rest.first_chunk().filter(|_| !self.is_raw).and_then(|&word| short_call(word))
            {
                calls.push(call);
                rest = &rest[length..];
            }
            if let Some(line @ [_, ..]) =
                rest.split_off(..memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1))
            {
                picked.text.extend(line);
                picked.others.push((calls.len(), picked.text.len()));
            }
        }
        Picked { calls, ..picked }
    }
}

/// Reads a line such as `- 1a2f` that fits in eight bytes, all at once: the call, and the line's length.
#[inline]
fn short_call(bytes: [u8; 8]) -> Option<(u32, usize)> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(bytes);
    // Signs, spaces and digits all have the bit 0x20, and a newline does not.
    let length = ((!word & (EACH * 0x20)).trailing_zeros() / 8) as usize;
    if !(3..8).contains(&length) || bytes[length] != b'\n' || !matches!(bytes[..2], [b'+' | b'-', b' ']) {
        return None;
    }
    let (digits, used) = ((word >> 16) << (64 - 8 * (length - 2)), EACH << (64 - 8 * (length - 2)));
    let values = (digits & (EACH * 0x0f)) + 9 * (digits >> 6 & EACH);
    let spelt = values + used * u64::from(b'0') + 39 * ((values + EACH * 6) >> 4 & EACH);
    let pairs = (values << 4 | values >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs << 8 | pairs >> 16) & 0x0000_ffff_0000_ffff;
    (spelt == digits && values & (EACH * 0x10) == 0)
        .then_some((((quads << 16 | quads >> 32) as u32).wrapping_mul(2) + u32::from(bytes[0] == b'-'), length + 1))
}
