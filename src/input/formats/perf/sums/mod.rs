//! Reads the summed past of a recording of fixed size. docs/recording-format.md gives its layout.
//!
//! It is one zlib stream, in as many records as it takes, before all later events. `decode` turns
//! that into [`Sums`](crate::model::sums::Sums), and `replay` sends those as events. `pools` and
//! `identities` let the heap's later calls find the blocks that were live at the end of the past.

pub(super) mod decode;
pub(super) mod identities;
pub(crate) mod pools;
pub(super) mod replay;

use std::io::Read;

use super::heap_numbers::PacketError;
use super::layout::words::LittleEndianCursor;
use crate::diagnostics::Error;
use crate::model::limits;

/// The `misc` field of the records that hold the past.
pub const MARK: u16 = 251;
pub const VERSION: u64 = 1;

/// The codes of a module's [`Addressing`](crate::model::Addressing).
pub mod addressing {
    pub const OPAQUE: u64 = 0;
    pub const FILE_OFFSET: u64 = 1;
    pub const KERNEL: u64 = 2;
    pub const JIT: u64 = 3;
    pub const JIT_DUMP: u64 = 4;
}

/// The codes of the events that leave a call or a wait open.
pub mod open_event {
    pub const ENTER: u64 = 0;
    pub const DESCHEDULE: u64 = 1;
    pub const SWITCH_OUT: u64 = 2;
    pub const WAKE: u64 = 3;
    pub const LOCK_WAIT: u64 = 4;
}

/// Joins the parts of the past.
#[derive(Default)]
pub(super) struct PastAssembler {
    compressed: Vec<u8>,
    /// Whether the last part has come. A recording has only one past.
    is_complete: bool,
}

impl PastAssembler {
    /// Takes the body of a record. Returns the decompressed past if that was its last part.
    pub fn add(&mut self, body: &[u8]) -> Result<Option<Vec<u8>>, PacketError> {
        let mut words = LittleEndianCursor(body);
        let heading = [(); 3].map(|()| words.u64());
        let ([Some(version), Some(length), Some(left)], false) = (heading, self.is_complete) else {
            return Err(PacketError::Damage);
        };
        if version != VERSION {
            return Err(Error::input(format!(
                "its summed past is in version {version} of the format; a newer trace reads that"
            ))
            .into());
        }
        self.compressed
            .extend(words.items(length, 1).ok_or(PacketError::Damage)?);
        let (limit, what) = (limits::MAX_SUMMED_BYTES, "bytes in its summed past");
        limits::check_count(self.compressed.len(), limit, what)?;
        if left > 0 {
            return Ok(None);
        }
        self.is_complete = true;
        let mut bytes = Vec::new();
        flate2::bufread::ZlibDecoder::new(&std::mem::take(&mut self.compressed)[..])
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|_| PacketError::Damage)?;
        limits::check_count(bytes.len(), limit, what)?;
        Ok(Some(bytes))
    }

    /// Whether some parts have come, but not the last.
    pub fn is_partial(&self) -> bool {
        !self.compressed.is_empty()
    }
}
