//! Spares the fork of a large process a scan of all that it has inherited.
//!
//! A page that the fork still shares with its parent has not been written since the fork, so it has
//! no pointer to the fork's own blocks. It could only show that an inherited block is reachable.
//! Where such pages are most of a large process, they are left unread, and the inherited blocks on
//! the other pages all count as reachable. That can hide a leak, but cannot invent one.

use std::ops::Range;

use super::memory::ProcessReader;
use crate::snapshot::{Block, Memory, Pages, ProcessMapping};

/// Less than this takes only some milliseconds to read.
const MIN_SKIPPED_BYTES: u64 = 16 << 20;

/// Makes `memory` skip the shared pages if that is worth it, and then drops from `blocks` those
/// that are all on such pages. The process must not have forked itself, since it would share pages
/// that it has written.
pub fn skip_shared_pages(
    memory: &mut ProcessReader,
    mappings: &[ProcessMapping],
    blocks: &mut Vec<Block>,
) {
    let mut written = |skips_inherited| {
        memory.skips_inherited = skips_inherited;
        let private = mappings
            .iter()
            .filter(|mapping| mapping.pages() == Some(Pages::Written));
        Vec::from_iter(
            private.flat_map(|mapping| memory.runs(mapping.range.clone(), Pages::Written)),
        )
    };
    let bytes = |runs: &[Range<u64>]| runs.iter().map(|run| run.end - run.start).sum::<u64>();
    let (all, own) = (written(false), written(true));
    let skipped = bytes(&all).saturating_sub(bytes(&own));
    memory.skips_inherited = skipped >= MIN_SKIPPED_BYTES.max(bytes(&own));
    if memory.skips_inherited {
        blocks.retain(|block| {
            let next = own.get(own.partition_point(|run| run.end <= block.start));
            !block.origin.is_inherited() || next.is_some_and(|run| run.start < block.end)
        });
    }
}
