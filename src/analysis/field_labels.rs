//! Numbers the values that events have in one field, for a view that is grouped by it.

use crate::model::{Catalog, KindId, StrId, Strings};

pub struct FieldLabels {
    key: String,
    /// The empty one stands for events that lack the field.
    pub values: Strings,
}

impl FieldLabels {
    pub fn new(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            values: Strings::default(),
        }
    }

    /// The id in `values` of the value that this payload has.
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
