//! Encodes and decodes the section of attachments that `trace record` adds to perf.data, and that
//! perf skips. An attachment record among the data has the same layout.
//!
//! The section is a 64-bit version and then entries. Each entry has a 32-bit kind and pid, a 64-bit
//! time and length, and its bytes, padded with zeros to a multiple of eight. All numbers are
//! little-endian.

use super::words::LittleEndianCursor;
use crate::model::{Attachment, AttachmentKind};

const VERSION: u64 = 1;
/// The `misc` field of a record that holds attachments.
pub const MARK: u16 = 250;

/// The bytes of a section, or of a record's body, that holds `attachments`.
pub fn encode_attachments(attachments: &[Attachment]) -> Vec<u8> {
    let mut section = VERSION.to_le_bytes().to_vec();
    for attachment in attachments {
        section.extend((attachment.kind as u32).to_le_bytes());
        section.extend(attachment.pid.to_le_bytes());
        section.extend(attachment.time.to_le_bytes());
        section.extend((attachment.bytes.len() as u64).to_le_bytes());
        section.extend(&attachment.bytes);
        section.resize(section.len().next_multiple_of(8), 0);
    }
    section
}

/// Adds the entries of the kinds that we know to `attachments`. `None` if the section is damaged or
/// of a later version.
pub fn decode(section: &[u8], attachments: &mut Vec<Attachment>) -> Option<()> {
    let mut words = LittleEndianCursor(section);
    words.u64().filter(|&version| version == VERSION)?;
    while !words.0.is_empty() {
        let number = words.u32()?;
        let pid = words.u32()?;
        let time = words.u64()?;
        let length = words.u64()?;
        let bytes = &words.items(length.div_ceil(8), 8)?[..length as usize];
        if let Some(kind) = AttachmentKind::ALL
            .into_iter()
            .find(|&kind| kind as u32 == number)
        {
            attachments.push(Attachment {
                pid,
                time,
                kind,
                bytes: bytes.to_vec(),
            });
        }
    }
    Some(())
}
