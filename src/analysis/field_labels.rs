//! Numbers the values that events have in one field, for a view that is grouped by it.

use crate::model::{Catalog, KindId, Strings};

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

    #[inline(never)]
    pub fn number(&mut self, catalog: &Catalog, kind: KindId, payload: &[u8]) -> u32 {
        let value = catalog[kind]
            .decoder
            .as_ref()
            .and_then(|decoder| decoder.field(payload, &self.key));
        self.values
            .intern(&value.map(|value| value.to_string()).unwrap_or_default())
            .0
    }
}
