//! Decodes a tracepoint's payload by its signature, which has a letter for the type of each
//! argument.

use nom::number::Endianness;

use super::OsvTracepoint;
use super::printf::PrintfTemplate;
use crate::input::shared::binary::{signed, unsigned};
use crate::model::{Decode, FieldValue};

/// The size of a string argument: a length byte, and room for the characters.
const STRING_BYTES: usize = 50;

/// The types of a tracepoint's arguments.
#[derive(Debug, Clone)]
pub struct PayloadSignature {
    /// One letter for each argument, as in Python's `struct` module. `*` is a blob: a 16-bit count
    /// and that many bytes.
    letters: Vec<u8>,
    /// The payload's size, unless a blob makes it vary.
    fixed_size: Option<usize>,
    /// How many arguments there are, if all are numbers of eight bytes, as most are.
    word_count: Option<usize>,
    order: Endianness,
}

/// The size and the alignment of an argument, in bytes. For a blob, they are those of its count.
fn size_and_alignment(letter: u8) -> Option<(usize, usize)> {
    Some(match letter {
        b'c' | b'b' | b'B' | b'?' => (1, 1),
        b'h' | b'H' | b'*' => (2, 2),
        b'i' | b'I' | b'f' => (4, 4),
        b'q' | b'Q' | b'd' | b'P' => (8, 8),
        b'p' => (STRING_BYTES, 1),
        _ => return None,
    })
}

impl PayloadSignature {
    /// Parses a signature. A string may be spelled `p` or `50p`.
    pub fn parse(text: &[u8], order: Endianness) -> Result<Self, String> {
        let letters = String::from_utf8_lossy(text)
            .replace("50p", "p")
            .into_bytes();
        let mut size = 0usize;
        for &letter in &letters {
            let (bytes, alignment) = size_and_alignment(letter).ok_or_else(|| {
                format!(
                    "its signature has the unknown letter '{}'",
                    letter.escape_ascii()
                )
            })?;
            size = size.next_multiple_of(alignment) + bytes;
        }
        let is_word = |&letter: &u8| size_and_alignment(letter) == Some((8, 8));
        Ok(Self {
            fixed_size: (!letters.contains(&b'*')).then_some(size),
            word_count: (letters.iter().all(is_word)).then_some(letters.len()),
            letters,
            order,
        })
    }

    /// The signature as a version-3 file spells it.
    pub fn to_v3(&self) -> String {
        String::from_utf8_lossy(&self.letters).replace('p', "50p")
    }

    /// The payload that `bytes` starts with, if all of it is there.
    #[inline(always)]
    pub fn payload<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(
            ..if let Some(size) = self.fixed_size {
                size
            } else {
                self.varying_size(bytes)?
            },
        )
    }

    #[inline(never)]
    fn varying_size(&self, bytes: &[u8]) -> Option<usize> {
        self.walk(bytes, |_, _, _| {})
    }

    /// Visits each argument's letter, offset and bytes, and returns where the payload ends.
    fn walk<'a>(
        &self,
        payload: &'a [u8],
        mut visit: impl FnMut(u8, usize, &'a [u8]),
    ) -> Option<usize> {
        let mut at = 0usize;
        for &letter in &self.letters {
            let (mut size, alignment) = size_and_alignment(letter)?;
            // Alignments are powers of two, which spares a division.
            at = (at + alignment - 1) & !(alignment - 1);
            if letter == b'*' {
                size += unsigned(payload.get(at..at + 2)?, self.order) as usize;
            }
            visit(letter, at, payload.get(at..at + size)?);
            at += size;
        }
        Some(at)
    }

    /// The value of each argument in `payload`.
    pub fn values<'a>(&self, payload: &'a [u8]) -> Vec<FieldValue<'a>> {
        let mut values = Vec::with_capacity(self.letters.len());
        self.walk(payload, |letter, _, bytes| {
            values.push(match letter {
                b'c' => FieldValue::Text(String::from_utf8_lossy(bytes)),
                b'?' => FieldValue::Bool(bytes[0] != 0),
                b'b' | b'h' | b'i' | b'q' => FieldValue::Int(signed(bytes, self.order).into()),
                b'f' => {
                    FieldValue::Float(f32::from_bits(unsigned(bytes, self.order) as u32).into())
                }
                b'd' => FieldValue::Float(f64::from_bits(unsigned(bytes, self.order))),
                b'p' => FieldValue::Text(String::from_utf8_lossy(&bytes[1..string_end(bytes)])),
                b'*' => FieldValue::Bytes(&bytes[2..]),
                _ => FieldValue::Int(unsigned(bytes, self.order).into()),
            });
        });
        values
    }

    /// The first `N` arguments as numbers, with 0 for any that is absent or is no number.
    pub fn numbers<const N: usize>(&self, payload: &[u8]) -> [u64; N] {
        let mut numbers = [0; N];
        if let Some(count) = self.word_count {
            let words = payload.as_chunks::<8>().0.iter().take(count);
            for (number, word) in numbers.iter_mut().zip(words) {
                *number = unsigned(word, self.order);
            }
            return numbers;
        }
        let mut slots = numbers.iter_mut();
        self.walk(payload, |letter, _, bytes| {
            if let Some(slot) = slots.next().filter(|_| !b"p*".contains(&letter)) {
                *slot = unsigned(bytes, self.order);
            }
        });
        numbers
    }

    /// The payload in little-endian order, with zeros for all padding and filler.
    pub fn normalise(&self, payload: &[u8]) -> Vec<u8> {
        let mut clean = vec![0; payload.len()];
        self.walk(payload, |letter, at, bytes| {
            let used = if letter == b'p' {
                string_end(bytes)
            } else {
                bytes.len()
            };
            clean[at..at + used].copy_from_slice(&bytes[..used]);
            if self.order == Endianness::Big && letter != b'p' {
                clean[at..at + if letter == b'*' { 2 } else { used }].reverse();
            }
        });
        clean
    }
}

/// Where the characters end in a string argument, whose first byte is their count.
fn string_end(field: &[u8]) -> usize {
    (1 + usize::from(field[0])).min(STRING_BYTES)
}

/// Decodes payloads by a signature, and names and prints the arguments by a format.
#[derive(Debug)]
pub struct ArgumentDecoder {
    signature: PayloadSignature,
    template: PrintfTemplate,
    names: Vec<String>,
}

impl ArgumentDecoder {
    pub fn new(tracepoint: &OsvTracepoint) -> Self {
        let template = PrintfTemplate::parse(&tracepoint.format);
        let name = |index| {
            template
                .label(index)
                .map_or_else(|| format!("arg{index}"), str::to_owned)
        };
        let names = (0..tracepoint.signature.letters.len()).map(name).collect();
        Self {
            signature: tracepoint.signature.clone(),
            template,
            names,
        }
    }
}

impl Decode for ArgumentDecoder {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        self.names
            .iter()
            .map(String::as_str)
            .zip(self.signature.values(payload))
            .collect()
    }

    fn describe(&self, payload: &[u8]) -> String {
        self.template.fill(&self.signature.values(payload))
    }
}
