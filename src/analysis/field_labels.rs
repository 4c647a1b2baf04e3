//! Interns the values that events have in one field, for a view that is grouped by that field.

use crate::model::{Catalog, KindId, StrId, Strings};

/// The distinct values of one payload field, each with an id that a row can hold.
pub struct FieldLabels {
    /// The name of the field.
    key: String,
    /// The values, as text. The empty string stands for events that lack the field.
    pub values: Strings,
}

impl FieldLabels {
    pub fn new(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            values: Strings::default(),
        }
    }

    /// Returns the id in `values` of the field's value in this payload.
    #[inline(never)]
    pub fn intern(&mut self, catalog: &Catalog, kind: KindId, payload: &[u8]) -> StrId {
        let value = catalog[kind]
            .decoder
            .as_ref()
            .and_then(|decoder| decoder.field(payload, &self.key));
        self.values
            .intern(&value.map(|value| value.to_string()).unwrap_or_default())
    }
}
