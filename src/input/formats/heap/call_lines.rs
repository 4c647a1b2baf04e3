//! Reads runs of `+ KIND` and `- KIND` lines, which are nearly all of a heaptrack log.

use crate::model::{HeapCall, SiteId};

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

pub struct CallLines {
    /// By two bytes, their value as hex digits, or -1.
    pairs: Box<[i16; 1 << 16]>,
    calls: Vec<HeapCall>,
}

impl CallLines {
    pub fn new() -> Self {
        let mut pairs: Box<[i16; 1 << 16]> = bytemuck::zeroed_box();
        pairs.fill(-1);
        for value in 0..256 {
            let digits = [value / 16, value % 16].map(|digit| b"0123456789abcdef"[digit]);
            pairs[usize::from(u16::from_le_bytes(digits))] = value as i16;
        }
        Self {
            pairs,
            calls: vec![HeapCall::default(); 4096],
        }
    }

    /// The calls on the lines that `text` starts with, and how many bytes those have. A kind is the number of its site.
    /// It stops early at any line that is unusual, or whose kind is not below `kinds`.
    pub fn read(&mut self, text: &[u8], kinds: usize) -> (&[HeapCall], usize) {
        let mut count = 0;
        let mut rest = text;
        while let Some((bytes, calls)) = rest
            .first_chunk()
            .zip(self.calls[count..].first_chunk_mut())
            && let (lines @ 1.., length) = eight_lines(bytes, calls, &self.pairs, kinds)
        {
            count += lines;
            rest = &rest[length..];
        }
        (&self.calls[..count], text.len() - rest.len())
    }
}

/// Fills `calls` as far as it can, and returns how many lines and bytes that took.
#[inline(always)]
fn eight_lines(
    bytes: &[u8; 72],
    calls: &mut [HeapCall; 8],
    pairs: &[i16; 1 << 16],
    kinds: usize,
) -> (usize, usize) {
    // Finding all the ends first keeps each line from having to wait for the one before.

    let mut ends = bytes
        .as_chunks()
        .0
        .iter()
        .map(newlines)
        .rfold(0, |all, part| all << 16 | part);
    let mut start = 0;
    for (lines, call) in calls.iter_mut().enumerate() {
        let end = ends.trailing_zeros() as usize;
        let word = bytes[start..].first_chunk().copied().unwrap_or_default();
        let length = end - start;
        let word = u64::from_le_bytes(word);
        let sign = (word as u16).wrapping_sub(u16::from_le_bytes(*b"+ "));
        if ends == 0 || !(3..=8).contains(&length) || sign & !2 != 0 {
            return (lines, start);
        }
        // The digits move to the end of the word, and whatever is before them becomes zeros.
        let digits = ((word ^ ZEROS) & !0xffff) << (64 - 8 * length) ^ ZEROS;
        let [high, middle, low] =
            [16, 32, 48].map(|at| i64::from(pairs[usize::from((digits >> at) as u16)]));
        let kind = (high << 16 | middle << 8 | low) as u64;
        if kind >= kinds as u64 {
            return (lines, start);
        }
        *call = HeapCall::new(SiteId(kind as u32), sign == 2);
        start = end + 1;
        ends = ends & (ends - 1);
    }
    (calls.len(), start)
}

/// A bit for each of `bytes`, set where it is a newline.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn newlines(bytes: &[u8; 16]) -> u64 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi8};
    // SAFETY: every x86-64 processor has SSE2, and these work on values alone.
    unsafe {
        _mm_movemask_epi8(_mm_cmpeq_epi8(
            bytemuck::cast(*bytes),
            _mm_set1_epi8(b'\n' as i8),
        )) as u64
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn newlines(bytes: &[u8; 16]) -> u64 {
    bytes
        .iter()
        .rfold(0, |bits, &byte| bits << 1 | u64::from(byte == b'\n'))
}
