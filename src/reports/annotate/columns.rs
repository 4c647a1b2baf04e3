//! Checks a source file against the lines and columns in a binary's line table.
//!
//! gcc and rustc store no checksum of a source, and a file's time says nothing if it is another,
//! older version. But each row of the line table points at the edge of a token in the text that was
//! compiled. In a text whose lines have moved, most rows point into the middle of a word, at
//! blanks, or past the end of a line.

use super::source_text::SourceText;
use crate::symbols::{BinaryImage, LineAndColumn};

/// Checking more functions than this adds time and hardly any evidence.
const MAX_FUNCTIONS: usize = 64;

/// A line number that shows `text` not to be what was compiled as `file`, if there is one. Only the
/// functions that contain `addresses` are checked.
pub fn first_mismatch(
    image: &BinaryImage,
    file: &str,
    addresses: &[u64],
    text: &SourceText,
) -> Option<u32> {
    let mut functions: Vec<_> = addresses
        .iter()
        .filter_map(|&address| Some(image.symbol(address)?.1))
        .collect();
    functions.sort_by_key(|function| function.start);
    functions.dedup();
    functions
        .into_iter()
        .take(MAX_FUNCTIONS)
        .find_map(|function| {
            let mut positions = image.positions(function, file);
            positions.sort();
            positions.dedup();
            let mismatches: Vec<_> = positions
                .iter()
                .filter(|position| !fits(text, **position))
                .collect();
            // Compilers misplace a rare row, as around macros and inline assembly.
            (mismatches.len() >= 2 && mismatches.len() * 10 >= positions.len())
                .then(|| mismatches[0].line)
        })
}

fn fits(text: &SourceText, position: LineAndColumn) -> bool {
    text.line(position.line)
        .is_some_and(|line| is_edge_of_token(line, position.column))
}

/// Whether `column` is at the start or end of a token. Columns count from 1, and 0 stands for the
/// whole line.
fn is_edge_of_token(line: &str, column: u32) -> bool {
    // Compilers do not agree on whether a column counts bytes or characters.
    let Some(index) = (column as usize).checked_sub(1).filter(|_| line.is_ascii()) else {
        return !line.trim().is_empty();
    };
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let before = index
        .checked_sub(1)
        .and_then(|index| line.as_bytes().get(index));
    match line
        .as_bytes()
        .get(index)
        .filter(|byte| !byte.is_ascii_whitespace())
    {
        Some(here) => {
            !(is_word(here)
                && before.is_some_and(is_word)
                && line.as_bytes().get(index + 1).is_some_and(is_word))
        }
        // rustc puts a return just after the last token.
        None => {
            before.is_some_and(|byte| !byte.is_ascii_whitespace()) && index == line.trim_end().len()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_edges_of_tokens_fit() {
        let fitting: Vec<_> = (0..20)
            .filter(|&column| is_edge_of_token("  total += x;", column))
            .collect();
        assert_eq!(fitting, [0, 3, 7, 9, 10, 12, 13, 14]);
        assert!((0..5).all(|column| !is_edge_of_token("  ", column)));
        assert!(is_edge_of_token("größe", 40));
    }
}
