//! The text of one source file, indexed by line number.

use std::path::PathBuf;

/// The contents of a source file, with an index of its lines.
pub struct SourceText {
    pub path: PathBuf,
    text: String,
    /// The byte offset at which each line starts.
    starts: Vec<usize>,
}

impl SourceText {
    pub fn new(path: PathBuf, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes)
            .trim_start_matches('\u{feff}')
            .to_owned();
        let after_breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1);
        let starts = std::iter::once(0)
            .chain(after_breaks)
            .filter(|&start| start < text.len())
            .collect();
        Self { path, text, starts }
    }

    /// The line with this number, counting from 1, without its line ending.
    pub fn line(&self, number: u32) -> Option<&str> {
        let start = *self.starts.get(number.checked_sub(1)? as usize)?;
        self.text[start..].lines().next()
    }
}
