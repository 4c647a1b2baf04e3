//! Parses eight of heaptrack's `+` and `-` lines at once, with AVX2. It takes all eight or none, so
//! `heaptrack_calls` still decides what becomes of any unusual line.

use std::arch::x86_64::*;

use bytemuck::cast;

use crate::model::{HeapCall, prefetch_item};

/// Parses lines from the start of `text` into `calls`, as long as they come in eights, and have
/// indexes below `site_count`. Returns how many lines and bytes that took.
#[target_feature(enable = "avx2,bmi1,popcnt")]
pub fn parse_lines(text: &[u8], calls: &mut [HeapCall], site_count: usize) -> (usize, usize) {
    let limit = _mm256_set1_epi32(site_count.min(i32::MAX as usize) as i32);
    let (mut lines, mut rest) = (0, text);
    for calls in calls.as_chunks_mut::<8>().0 {
        let Some((parsed, length)) = rest.first_chunk().and_then(|it| parse_eight(it, limit))
        else {
            break;
        };
        *calls = cast(parsed);
        // Another core has just written the text.
        prefetch_item(rest, 1024);
        lines += 8;
        rest = &rest[length..];
    }
    (lines, text.len() - rest.len())
}

/// Returns the calls of the first eight lines, and their length. Their ends must be in the first 64
/// bytes; the last 8 let a whole word be loaded at any line's start.
#[target_feature(enable = "avx2,bmi1,popcnt")]
#[inline]
fn parse_eight(bytes: &[u8; 72], limit: __m256i) -> Option<(__m256i, usize)> {
    let newlines = |half: &[u8; 32]| {
        let found = _mm256_cmpeq_epi8(cast(*half), _mm256_set1_epi8(b'\n' as i8));
        u64::from(_mm256_movemask_epi8(found) as u32)
    };
    let halves = bytes.as_chunks().0;
    let mut ends = newlines(&halves[0]) | newlines(&halves[1]) << 32;
    if ends.count_ones() < 8 {
        return None;
    }
    let mut words = [0u64; 8];
    // Each byte is where the line after that one starts.
    let mut starts = 0u64;
    let mut start = 0;
    for (line, word) in words.iter_mut().enumerate() {
        *word = u64::from_le_bytes(*bytes[start..].first_chunk()?);
        start = ends.trailing_zeros() as usize + 1;
        starts |= (start as u64) << (8 * line);
        ends &= ends.wrapping_sub(1);
    }
    let lengths = _mm_cvtsi64_si128((starts - (starts << 8)) as i64);
    let [first, second]: [__m256i; 2] = cast(words);
    let first = parse_four(first, _mm256_cvtepu8_epi64(lengths));
    let second = parse_four(second, _mm256_cvtepu8_epi64(_mm_srli_epi64::<32>(lengths)));
    // Each line has two halves of 32 bits. These gather one half of all eight, in the order
    // 0 1 4 5 2 3 6 7.
    let lower = |a, b| cast(_mm256_shuffle_ps::<0b10_00_10_00>(cast(a), cast(b)));
    let upper = |a, b| cast(_mm256_shuffle_ps::<0b11_01_11_01>(cast(a), cast(b)));
    let leading: __m256i = lower(first.digits, second.digits);
    let sites = _mm256_or_si256(
        _mm256_slli_epi32::<16>(leading),
        upper(first.digits, second.digits),
    );
    let is_declared = _mm256_cmpgt_epi32(limit, sites);
    let faults = _mm256_or_si256(first.faults, second.faults);
    if _mm256_testz_si256(faults, faults) == 0 || _mm256_movemask_epi8(is_declared) != -1 {
        return None;
    }
    let calls = _mm256_or_si256(
        _mm256_slli_epi32::<{ HeapCall::SITE_SHIFT as i32 }>(sites),
        _mm256_srli_epi32::<1>(lower(first.signs, second.signs)),
    );
    Some((_mm256_permute4x64_epi64::<0b11_01_10_00>(calls), start))
}

/// Four lines, with 64 bits for each.
struct FourLines {
    /// The value of the last four digits in the upper half, and of those before them in the lower.
    digits: __m256i,
    /// 0 for `+ ` and 2 for `- `.
    signs: __m256i,
    /// Not zero unless the line is a sign, a space, and one to six digits in lower-case hex.
    faults: __m256i,
}

/// `words` has the first eight bytes of each line, and `lengths` counts its line ending too.
#[target_feature(enable = "avx2")]
#[inline]
fn parse_four(words: __m256i, lengths: __m256i) -> FourLines {
    let (each_word, each_byte) = (_mm256_set1_epi64x, _mm256_set1_epi8);
    let signs = _mm256_sub_epi64(
        _mm256_and_si256(words, each_word(0xffff)),
        each_word(u16::from_le_bytes(*b"+ ").into()),
    );
    // The digits move to the end of the word. If there are none, or more than six, this shifts
    // every bit out.
    let shift = _mm256_slli_epi64::<3>(_mm256_sub_epi64(each_word(9), lengths));
    let text = _mm256_sllv_epi64(_mm256_andnot_si256(each_word(0xffff), words), shift);
    let is_digit_place = _mm256_sllv_epi64(each_word(!0xffff), shift);
    let is_at_most =
        |bytes, most| _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, each_byte(most)), bytes);
    let decimals = _mm256_sub_epi8(text, each_byte(b'0' as i8));
    let letters = _mm256_sub_epi8(text, each_byte(b'a' as i8));
    let (is_decimal, is_letter) = (is_at_most(decimals, 9), is_at_most(letters, 5));
    let values = _mm256_or_si256(
        _mm256_and_si256(decimals, is_decimal),
        _mm256_and_si256(_mm256_add_epi8(letters, each_byte(10)), is_letter),
    );
    let pairs = _mm256_maddubs_epi16(values, _mm256_set1_epi16(1 << 8 | 16));
    let bad_digits = _mm256_andnot_si256(_mm256_or_si256(is_decimal, is_letter), is_digit_place);
    let bad_length = _mm256_cmpeq_epi64(is_digit_place, _mm256_setzero_si256());
    let bad_sign = _mm256_andnot_si256(each_word(2), signs);
    FourLines {
        digits: _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 16 | 256)),
        signs,
        faults: _mm256_or_si256(_mm256_or_si256(bad_digits, bad_length), bad_sign),
    }
}
