//! Looks up the indexes by which one part of a file refers to a list in another.

use crate::diagnostics::{Error, Result};

/// Returns `table[index]`, or an error that calls the missing entry `name`.
pub fn table_entry<'a, T>(name: &str, table: &'a [T], index: usize) -> Result<&'a T> {
    table.get(index).ok_or_else(|| {
        Error::input(format!(
            "{name} {index} is out of range, as there are {}",
            table.len()
        ))
    })
}
