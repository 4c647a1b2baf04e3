//! Small tools for writing JSON, which the reports, the exports and the HTML page share.

use std::cell::RefCell;
use std::io::Write;

use serde::Serialize;

use crate::diagnostics::Result;

/// Writes `value` as compact JSON.
pub(super) fn write_value(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    Ok(serde_json::to_writer(out, value).map_err(std::io::Error::from)?)
}

/// Writes `value` as compact JSON, and ends the line.
pub(super) fn write_line(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    write_value(out, value)?;
    Ok(writeln!(out)?)
}

/// A JSON array that is written as its items are made, and so is never in memory whole. It can be
/// serialised only once, since that uses up the iterator.
pub(super) fn streamed(items: impl Iterator<Item: Serialize>) -> impl Serialize {
    StreamedArray(RefCell::new(items))
}

struct StreamedArray<I>(RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for StreamedArray<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// Makes a JSON object from `key: value` pairs, as a struct of its own that derives `Serialize`.
///
/// Unlike with `serde_json::json!`, the keys keep their order, and the values are not converted, so
/// exact decimals stay exact and streamed arrays stay lazy.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {{
        // Each field's type parameter is named after the field, and other tools' formats choose
        // keys that are not in snake case.
        #[allow(non_camel_case_types, non_snake_case)]
        mod shape {
            #[derive(serde::Serialize)]
            pub struct Object<$($key),*> { $(pub $key: $key),* }
        }
        shape::Object { $($key: $value),* }
    }};
}
pub(crate) use object;
