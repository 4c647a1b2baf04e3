//! The fast path for `+ INDEX` and `- INDEX` lines, which are nearly all of a heaptrack log.
//!
//! Each is an allocation or a free, where `INDEX` is the number in hex of an earlier `a` line.
//! Lines are parsed eight at a time, each as one 64-bit word. Any line that does not fit is left to
//! the general parser in `heaptrack`.

use crate::model::{HeapCall, SiteId};

/// Eight ASCII zeros in one word.
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Parses consecutive `+` and `-` lines.
pub struct CallLineParser {
    /// The value of each pair of bytes as two lower-case hex digits, or -1 if they are not that.
    hex_pairs: Box<[i16; 1 << 16]>,
}

impl CallLineParser {
    pub fn new() -> Self {
        let mut hex_pairs: Box<[i16; 1 << 16]> = bytemuck::zeroed_box();
        hex_pairs.fill(-1);
        for value in 0..256 {
            let digits = [value / 16, value % 16].map(|digit| b"0123456789abcdef"[digit]);
            hex_pairs[usize::from(u16::from_le_bytes(digits))] = value as i16;
        }
        Self { hex_pairs }
    }

    /// Parses the calls that `text` starts with into `calls`, and returns how many lines and bytes
    /// that took. It stops early at any line that is unusual, or whose index is not below
    /// `site_count`, and when there is no room for eight more.
    pub fn read(&self, text: &[u8], calls: &mut [HeapCall], site_count: usize) -> (usize, usize) {
        let mut count = 0;
        let mut rest = text;
        loop {
            let (lines, length) = parse_with_vectors(rest, &mut calls[count..], site_count);
            count += lines;
            rest = &rest[length..];
            let Some((bytes, calls)) = rest.first_chunk().zip(calls[count..].first_chunk_mut())
            else {
                break;
            };
            let (lines, length) = parse_eight_lines(bytes, calls, &self.hex_pairs, site_count);
            count += lines;
            rest = &rest[length..];
            if !matches!((lines, rest), (1.., [b'+' | b'-', ..])) {
                break;
            }
        }
        (count, text.len() - rest.len())
    }
}

/// Parses as many lines as this processor's vector instructions can take, which may be none.
#[inline]
fn parse_with_vectors(text: &[u8], calls: &mut [HeapCall], site_count: usize) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: the processor has the features that the function is compiled with.
        return unsafe { super::heaptrack_avx2::parse_lines(text, calls, site_count) };
    }
    let _ = (text, calls, site_count);
    (0, 0)
}

/// Parses up to eight lines into `calls`, and returns how many lines and bytes that took. Line ends
/// are looked for in the first 64 bytes; the last 8 let a whole word be loaded at any line's start.
#[inline(always)]
fn parse_eight_lines(
    bytes: &[u8; 72],
    calls: &mut [HeapCall; 8],
    hex_pairs: &[i16; 1 << 16],
    site_count: usize,
) -> (usize, usize) {
    // Finding all the line ends first lets the CPU parse each line without waiting for the last.
    let mut ends = bytes
        .as_chunks()
        .0
        .iter()
        .map(newline_mask)
        .rfold(0, |all, part| all << 16 | part);
    let mut start = 0;
    for (lines, call) in calls.iter_mut().enumerate() {
        let end = ends.trailing_zeros() as usize;
        let word = bytes[start..].first_chunk().copied().unwrap_or_default();
        let length = end - start;
        let word = u64::from_le_bytes(word);
        // This is 0 for "+ " and 2 for "- ".
        let sign = (word as u16).wrapping_sub(u16::from_le_bytes(*b"+ "));
        if ends == 0 || !(3..=8).contains(&length) || sign & !2 != 0 {
            return (lines, start);
        }
        // The digits move to the end of the word, and whatever is before them becomes zeros.
        let digits = ((word ^ ZEROS) & !0xffff) << (64 - 8 * length) ^ ZEROS;
        let [high, middle, low] =
            [16, 32, 48].map(|at| i64::from(hex_pairs[usize::from((digits >> at) as u16)]));
        let site = (high << 16 | middle << 8 | low) as u64;
        // A pair that is not hex gave -1, which makes the number huge, so this rejects that too.
        if site >= site_count as u64 {
            return (lines, start);
        }
        *call = HeapCall::new(SiteId(site as u32), sign == 2);
        start = end + 1;
        ends = ends & (ends - 1);
    }
    (calls.len(), start)
}

/// A bit for each of `bytes`, set where it is a newline.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn newline_mask(bytes: &[u8; 16]) -> u64 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi8};
    // SAFETY: every x86-64 processor has SSE2, and these work on values alone.
    unsafe {
        _mm_movemask_epi8(_mm_cmpeq_epi8(
            bytemuck::cast(*bytes),
            _mm_set1_epi8(b'\n' as i8),
        )) as u64
    }
}

/// A bit for each of `bytes`, set where it is a newline.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn newline_mask(bytes: &[u8; 16]) -> u64 {
    bytes
        .iter()
        .rfold(0, |bits, &byte| bits << 1 | u64::from(byte == b'\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE_COUNT: usize = 0xf0_0000;

    /// What the fast path should make of one line, worked out the slow way.
    fn parse_slowly(line: &[u8]) -> Option<HeapCall> {
        let [sign @ (b'+' | b'-'), b' ', digits @ ..] = line else {
            return None;
        };
        let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if digits.len() > 6 || !digits.iter().all(is_digit) {
            return None;
        }
        let site = u32::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
        ((site as usize) < SITE_COUNT).then(|| HeapCall::new(SiteId(site), *sign == b'-'))
    }

    #[test]
    fn it_stops_exactly_at_the_first_unusual_line_whichever_byte_is_changed() {
        let log = b"+ 0\n- 1f\n+ abc\n- 1234\n+ fffff\n- efffff\n+ 7\n+ 00a\n- 9\n+ 123456\n- 2\n";
        let parser = CallLineParser::new();
        for at in 0..log.len() {
            for byte in 0..=u8::MAX {
                // The fast path leaves the last 72 bytes alone, so pad the text.
                let mut text = [&log[..], &[b'#'; 80]].concat();
                text[at] = byte;
                let (expected, lengths): (Vec<_>, Vec<_>) = text
                    .split(|&byte| byte == b'\n')
                    .map_while(|line| Some((parse_slowly(line)?, line.len() + 1)))
                    .unzip();
                let mut calls = [HeapCall::NONE; 32];
                let (count, length) = parser.read(&text, &mut calls, SITE_COUNT);
                assert!(calls[..count] == expected, "{}", text.escape_ascii());
                assert_eq!(
                    length,
                    lengths.iter().sum::<usize>(),
                    "{}",
                    text.escape_ascii()
                );
            }
        }
    }
}
