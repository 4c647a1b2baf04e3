//! Lists that other parts of a file refer to by index.

use crate::diagnostics::{Error, Result};

/// `name` is what an error calls one entry.
pub fn entry<'a, T>(name: &str, table: &'a [T], index: usize) -> Result<&'a T> {
    table.get(index).ok_or_else(|| {
        Error::input(format!(
            "{name} {index} is out of range, as there are {}",
            table.len()
        ))
    })
}
