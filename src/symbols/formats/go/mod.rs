//! Reads Go's line table, `.gopclntab`, in the layouts of Go 1.16 and later.
//!
//! Go's runtime needs this table for its own tracebacks, so stripping never removes it. It gives
//! each function's name, files, lines, inlined calls and frame size. Nothing is indexed or copied:
//! a lookup is a binary search in the mapped file, and then decodes one function's tables.
//!
//! The table starts with a header, which has the offsets of five parts:
//!
//! | Part | Holds |
//! |---|---|
//! | Names | The functions' names, each ended by a zero byte |
//! | Units | For each compilation unit, the offsets in the next part of the files that it uses |
//! | Files | Paths, each ended by a zero byte |
//! | Values | Run-length coded tables, each of which maps a function's addresses to a number |
//! | Functions | An index sorted by address, and then a record for each function |
//!
//! `image` gives the binary's contents by address, `locate` finds the table in them, and `function`
//! decodes a record.

mod function;
mod image;
mod locate;
#[cfg(test)]
mod tests;

pub use function::GoFunction;
use image::{GoImage, WordFormat};

use crate::symbols::mapped::SharedBytes;

/// A layout of the table, named after the first version of Go that wrote it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Functions and their data are found by absolute addresses.
    Go116,
    /// Those addresses became 32-bit offsets, from bases that the table itself does not have.
    Go118,
    /// Functions and inlined calls gained the line on which the function starts.
    Go120,
}

/// The number with which a table of each layout starts, newest first.
const MAGIC_NUMBERS: [(u32, Layout); 3] = [
    (0xffff_fff1, Layout::Go120),
    (0xffff_fff0, Layout::Go118),
    (0xffff_fffa, Layout::Go116),
];

/// The line table of one Go binary.
pub struct GoTable {
    image: GoImage,
    layout: Layout,
    /// The unit of the address steps in value tables: the size of the shortest instruction.
    instruction_bytes: u64,
    function_count: usize,
    /// Each of the five parts runs on to the end of its section, since the header has no sizes.
    names: SharedBytes,
    units: SharedBytes,
    files: SharedBytes,
    values: SharedBytes,
    functions: SharedBytes,
    /// What to add to an entry of the index to get an address as linked.
    text_base: u64,
    /// What to add to a function's offset of its inline tree to get an address as linked. Without
    /// it, lookups have no inlined frames.
    data_base: Option<u64>,
}

impl GoTable {
    /// Parses the header at `address`. The bases are left for `locate` to fill in.
    fn parse(image: &GoImage, address: u64) -> Option<Self> {
        let words = image.words;
        let bytes = image.bytes_from(address)?;
        let magic = words.u32(&bytes, 0)?;
        let (_, layout) = MAGIC_NUMBERS.into_iter().find(|one| one.0 == magic)?;
        let &[0, 0, instruction_bytes @ (1 | 2 | 4), word_bytes] = bytes.get(4..8)? else {
            return None;
        };
        if usize::from(word_bytes) != words.size {
            return None;
        }
        // The counts of functions and of files come first, and since Go 1.18 the start of the code.
        let field = |index: usize| words.word(&bytes, 8 + index * words.size);
        let first_part = if layout == Layout::Go116 { 2 } else { 3 };
        let part = |index: usize| {
            let offset = field(first_part + index).filter(|&offset| offset > 0)?;
            bytes.slice(offset, (bytes.len() as u64).checked_sub(offset)?)
        };
        let table = Self {
            image: image.clone(),
            layout,
            instruction_bytes: instruction_bytes.into(),
            function_count: field(0)?.try_into().ok()?,
            names: part(0)?,
            units: part(1)?,
            files: part(2)?,
            values: part(3)?,
            functions: part(4)?,
            text_base: if layout == Layout::Go116 {
                0
            } else {
                field(2)?
            },
            data_base: (layout == Layout::Go116).then_some(0),
        };
        let fits = table.function_count < table.functions.len() / (2 * table.index_format().size);
        fits.then_some(table)
    }

    /// The format of the numbers in the index, and of the first field of a function's record.
    fn index_format(&self) -> WordFormat {
        match self.layout {
            Layout::Go116 => self.image.words,
            Layout::Go118 | Layout::Go120 => WordFormat {
                size: 4,
                ..self.image.words
            },
        }
    }

    /// The first address of the function at `index`. The index has one more entry than there are
    /// functions, which is the end of the last.
    fn start_of(&self, index: usize) -> Option<u64> {
        let format = self.index_format();
        let entry = format.word(&self.functions, 2 * index * format.size)?;
        self.text_base.checked_add(entry)
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let format = self.index_format();
        let record = format.word(&self.functions, (2 * index + 1) * format.size)?;
        let addresses = self.start_of(index)?..self.start_of(index + 1)?;
        GoFunction::new(self, record.try_into().ok()?, addresses)
    }

    /// The Go function that contains `address`, as linked. `None` for other code, such as the C
    /// that cgo links in.
    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let mut candidates = 0..self.function_count;
        while candidates.len() > 1 {
            let middle = candidates.start.midpoint(candidates.end);
            if self.start_of(middle)? <= address {
                candidates.start = middle;
            } else {
                candidates.end = middle;
            }
        }
        self.function(candidates.next()?)
            .filter(|function| function.addresses.contains(&address))
    }
}
