//! Bounds how many endings of killed processes the past has.

use std::cmp::Reverse;

use crate::model::{Attachment, AttachmentKind, ProcessEnding};

const MAX_ENDINGS: usize = 32;

/// Keeps the gravest endings, and of those the latest.
pub fn thin(attachments: &mut Vec<Attachment>) {
    let is_ending = |one: &mut Attachment| one.kind == AttachmentKind::Ending;
    let mut endings = Vec::from_iter(attachments.extract_if(.., is_ending));
    endings.sort_by_cached_key(|one| {
        let ending = ProcessEnding::from_attachment(one);
        Reverse((ending.map(|ending| ending.gravity()), one.time))
    });
    attachments.extend(endings.into_iter().take(MAX_ENDINGS));
}
