//! The labels of one sample, from pprof's protobuf or from Go's text.

use crate::diagnostics::{Error, Result};
use crate::input::shared::labels;
use crate::model::{Catalog, Thread, limits};

/// Collects the labels of one sample.
#[derive(Default)]
pub struct SampleLabels {
    /// All the labels, encoded as the fields of an event.
    pub payload: Vec<u8>,
    /// The thread that labels such as `tid` and `thread_name` describe.
    pub thread: Thread,
}

impl SampleLabels {
    pub fn clear(&mut self) {
        self.payload.clear();
        self.thread = Thread::default();
    }

    /// Adds a label. Spaces in its key become underscores.
    pub fn add(&mut self, catalog: &mut Catalog, key: &str, value: &str) -> Result<()> {
        if self.payload.len() + key.len() + value.len() > limits::MAX_PPROF_LABEL_BYTES {
            let limit = limits::MAX_PPROF_LABEL_BYTES;
            return Err(Error::input(format!(
                "its labels are longer than the limit of {limit} bytes"
            )));
        }
        let key = if key.contains(' ') {
            &key.replace(' ', "_")
        } else {
            key
        };
        match key {
            "thread" | "thread_name" | "comm" => self.thread.name = catalog.strings.intern(value),
            "tid" | "thread_id" => self.thread.id = value.parse().unwrap_or(0),
            "pid" => self.thread.pid = value.parse().ok(),
            _ => {}
        }
        labels::push(&mut self.payload, key, value);
        Ok(())
    }
}
