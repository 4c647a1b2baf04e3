//! Removes compression and text encodings from around a recording.

use std::io::{self, Read};

use super::ahead::Ahead;
use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};
use crate::model::limits;

/// The recording inside `source`, and whether anything had to be removed.
pub fn unwrap(mut source: ByteWindow) -> Result<(ByteWindow, bool)> {
    for layer in 0..=limits::WRAPPERS {
        source = match *source.peek(8) {
            [0x1f, 0x8b, ..] => unpacked("gzip", flate2::read::MultiGzDecoder::new(source)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => unzstd(source)?,
            [0xff, 0xfe, ..] => ByteWindow::new(Utf16::new(source, u16::from_le_bytes)),
            [0xfe, 0xff, ..] => ByteWindow::new(Utf16::new(source, u16::from_be_bytes)),
            [9..=126, 0, 9..=126, 0, 9..=126, 0, 9..=126, 0, ..] => {
                ByteWindow::new(Utf16::new(source, u16::from_le_bytes))
            }
            [0, 9..=126, 0, 9..=126, 0, 9..=126, 0, 9..=126, ..] => {
                ByteWindow::new(Utf16::new(source, u16::from_be_bytes))
            }
            _ => {
                while source.peek(3).starts_with(b"\xef\xbb\xbf") {
                    source.consume(3);
                }
                return Ok((source, layer > 0));
            }
        };
    }
    Err(Error::input(format!(
        "wrapped in more than {} layers of compression",
        limits::WRAPPERS
    )))
}

#[cfg(feature = "zstd")]
fn unzstd(source: ByteWindow) -> Result<ByteWindow> {
    Ok(unpacked(
        "zstd",
        zstd::Decoder::new(source).map_err(Error::input_from)?,
    ))
}

#[cfg(not(feature = "zstd"))]
fn unzstd(_: Source) -> Result<Source> {
    Err(Error::input(
        "compressed with zstd, which this build leaves out; pipe it through `zstd -dc`",
    ))
}

fn unpacked(codec: &'static str, decoder: impl Read + Send + 'static) -> ByteWindow {
    ByteWindow::ahead(Ahead::spawn(decoder, move |error, total| {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                format!("the {codec} stream is truncated after {total} unpacked bytes")
            }
            _ => format!(
                "the {codec} stream is damaged or cut short after {total} unpacked bytes ({error})"
            ),
        }
    }))
}

/// UTF-16 as UTF-8, which is what PowerShell's `>` makes of a command's output.
struct Utf16 {
    source: ByteWindow,
    unit: fn([u8; 2]) -> u16,
    text: io::Cursor<Vec<u8>>,
}

impl Utf16 {
    fn new(source: ByteWindow, unit: fn([u8; 2]) -> u16) -> Self {
        Self {
            source,
            unit,
            text: io::Cursor::default(),
        }
    }
}

impl Read for Utf16 {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            let mut units: Vec<u16> = self
                .source
                .peek(4)
                .as_chunks()
                .0
                .iter()
                .map(|&pair| (self.unit)(pair))
                .collect();
            if units.len() > 1 {
                // The other half of a surrogate pair comes with the next window.
                units.pop_if(|last| (0xd800..0xdc00).contains(last));
            }
            if units.is_empty() {
                return match self.source.read(&mut [0])? {
                    0 => Ok(0),
                    _ => Err(io::Error::other(
                        "the UTF-16 text is truncated inside a character",
                    )),
                };
            }
            self.source.consume(units.len() * 2);
            self.text = io::Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
        self.text.read(into)
    }
}
