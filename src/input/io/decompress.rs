//! Decompresses an input, and converts UTF-16 text to UTF-8.

use std::io::{self, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::read_ahead::ReadAhead;
use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};
use crate::model::limits;

/// Returns the contents of `source`, decompressed and with any text as UTF-8, and whether they
/// were compressed.
pub fn decode(mut source: ByteWindow) -> Result<(ByteWindow, bool)> {
    for layer in 0..=limits::MAX_WRAPPERS {
        source = match *source.peek(8) {
            [0x1f, 0x8b, ..] => decompress_ahead("gzip", flate2::read::MultiGzDecoder::new(source)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => unzstd(source)?,
            // The decompressing thread has decoded the text too.
            _ if layer > 0 => return Ok((source, true)),
            _ => return Ok((ByteWindow::new(Utf8Reader::new(source.unbuffered())), false)),
        };
    }
    Err(Error::input(format!(
        "wrapped in more than {} layers of compression",
        limits::MAX_WRAPPERS
    )))
}

#[cfg(feature = "zstd")]
fn unzstd(source: ByteWindow) -> Result<ByteWindow> {
    Ok(decompress_ahead(
        "zstd",
        zstd::Decoder::new(source).map_err(Error::input_from)?,
    ))
}

#[cfg(not(feature = "zstd"))]
fn unzstd(_: ByteWindow) -> Result<ByteWindow> {
    Err(Error::input(
        "compressed with zstd, which this build leaves out; pipe it through `zstd -dc`",
    ))
}

/// The output of `decoder`, which runs on a thread of its own. `codec` names it in messages.
fn decompress_ahead(codec: &'static str, decoder: impl Read + Send + 'static) -> ByteWindow {
    ByteWindow::ahead(ReadAhead::spawn(
        Utf8Reader::new(decoder),
        move |error, total| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                format!("the {codec} stream is truncated after {total} unpacked bytes")
            }
            _ => format!(
                "the {codec} stream is damaged or cut short after {total} unpacked bytes ({error})"
            ),
        },
    ))
}

/// Converts text that starts with a UTF-16 byte order mark, as PowerShell's `>` writes it, to
/// UTF-8, and drops a UTF-8 byte order mark. Any other bytes are read straight into the caller's
/// buffer, unchanged.
struct Utf8Reader<R> {
    decoder: DecodeReaderBytes<R, Vec<u8>>,
    /// Whether the last read gave U+FFFD and nothing else. That is how the decoder ends text that
    /// stops inside a character, and the user should hear that the file is truncated.
    gave_replacement: bool,
}

impl<R: Read> Utf8Reader<R> {
    fn new(bytes: R) -> Self {
        Self {
            decoder: DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(bytes),
            gave_replacement: false,
        }
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(into)?;
        if count == 0 && self.gave_replacement {
            return Err(io::Error::other(
                "the UTF-16 text is truncated inside a character",
            ));
        }
        self.gave_replacement = into[..count] == *"\u{fffd}".as_bytes();
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The decoded contents of `bytes`, and why they ended early.
    fn decoded(bytes: &[u8]) -> (Vec<u8>, Option<String>) {
        let (mut source, _) = decode(ByteWindow::new(io::Cursor::new(bytes.to_vec()))).unwrap();
        (source.rest().unwrap(), source.damage().map(str::to_owned))
    }

    fn gzipped(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    }

    #[test]
    fn marked_text_becomes_utf8_with_or_without_compression() {
        // Longer than a window, so that surrogate pairs lie across the ends of buffers.
        let text = "m\u{e4}in;\u{1f980} 12\n".repeat(20_000);
        for bytes in [
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
            format!("\u{feff}{text}").into_bytes(),
        ] {
            assert!(decoded(&bytes) == (text.clone().into_bytes(), None));
            assert!(decoded(&gzipped(&bytes)) == (text.clone().into_bytes(), None));
        }
    }

    #[test]
    fn other_bytes_pass_unchanged() {
        let binary: Vec<u8> = (0..600_000u32).map(|at| (at % 251) as u8).collect();
        for length in [0, 1, 2, 3, 4, binary.len()] {
            assert!(decoded(&binary[..length]) == (binary[..length].to_vec(), None));
        }
        assert_eq!(decoded(b"\xef\xbb\xbfa\xff"), (b"a\xff".to_vec(), None));
    }

    #[test]
    fn only_a_cut_inside_a_character_is_reported() {
        let bytes = utf16("a\u{1f980}b\u{fffd}", u16::to_le_bytes);
        for length in 2..=bytes.len() {
            let is_inside = length % 2 == 1 || length == 6;
            let (_, damage) = decoded(&bytes[..length]);
            let is_reported = damage.is_some_and(|damage| damage.contains("inside a character"));
            assert_eq!(is_reported, is_inside, "{length} bytes");
        }
    }
}
