//! Finds the chunks that have mappings of their own. glibc only counts them, and the kernel joins
//! neighbouring mappings, so they are known by the header at the start of a page.

use std::ops::Range;

use super::{BLOCK_OFFSET, flag};
use crate::model::{Map, Set};
use crate::snapshot::memory::{Memory, PAGE, Pages, WORD, WordCursor};

/// A mapping that holds one chunk.
#[derive(Clone)]
pub struct MappedChunk {
    pub mapping: Range<u64>,
    /// An aligned block lies further into the mapping than others.
    pub block: Range<u64>,
}

/// What the header of a mapped chunk says, in bytes from the start of the mapping.
#[derive(Clone, Copy)]
struct Header {
    offset: u64,
    usable_end: u64,
    mapping_end: u64,
}

impl Header {
    fn parse([offset, head]: [u64; 2]) -> Option<Self> {
        // From glibc 2.43 on, the size leaves out two words, and the offset has a flag for huge
        // pages.
        let offset = offset & !1;
        let end = offset.checked_add(head & !flag::ALL)?;
        let bytes = end.checked_next_multiple_of(PAGE)?;
        let is_sound = head & flag::ALL == flag::MAPPED
            && [0, BLOCK_OFFSET].contains(&(bytes - end))
            && offset.is_multiple_of(BLOCK_OFFSET)
            && head > BLOCK_OFFSET + flag::ALL;
        is_sound.then(|| Self {
            offset,
            usable_end: bytes.min(end + WORD),
            mapping_end: bytes,
        })
    }
}

/// The chunk of the mapping that starts at `start` and ends by `limit`, if there is one.
///
/// Aligning a block gives it a second header, which says how far it is from the first. `realloc`
/// keeps only the second up to date, and may move it to where it is no longer aligned. `moved` is
/// where such a header has been seen.
fn chunk_at(
    memory: &dyn Memory,
    start: u64,
    limit: u64,
    moved: Option<u64>,
) -> Option<MappedChunk> {
    let mut cursor = WordCursor::new(memory);
    let first = Header::parse(cursor.words(start)?).filter(|it| it.offset == 0)?;
    let aligned = (5..48).flat_map(|power| {
        let offset = (start + BLOCK_OFFSET).next_multiple_of(1 << power) - BLOCK_OFFSET - start;
        // Before glibc 2.43, the space in front had to be enough for a chunk.
        [offset, offset + if offset < 32 { 1 << power } else { 0 }]
    });
    let room = first.mapping_end.min(limit - start);
    let mut offsets = Vec::from_iter(aligned.filter(|&offset| offset < room));
    offsets.extend(moved.map(|header| header - start));
    offsets.dedup();
    let second = offsets.into_iter().find_map(|offset| {
        Header::parse(cursor.words(start + offset)?).filter(|it| it.offset == offset)
    });
    let header = second.unwrap_or(first);
    (header.mapping_end <= limit - start).then(|| MappedChunk {
        mapping: start..start + header.mapping_end,
        block: start + header.offset + BLOCK_OFFSET..start + header.usable_end,
    })
}

/// The chunks that follow each other from the start of `range`. That is all of them unless the
/// program has mappings of its own in between.
pub fn at_start(memory: &dyn Memory, range: &Range<u64>) -> Vec<MappedChunk> {
    let (mut start, mut chunks) = (range.start, Vec::new());
    while start < range.end
        && !memory.runs(start..start + PAGE, Pages::Written).is_empty()
        && let Some(chunk) = chunk_at(memory, start, range.end, None)
    {
        start = chunk.mapping.end;
        chunks.push(chunk);
    }
    chunks
}

/// What a look at every page of some memory found.
#[derive(Default)]
pub struct PageSearch {
    pub chunks: Vec<MappedChunk>,
    /// The pages that start as a segment of the main arena does.
    pub segment_starts: Vec<u64>,
}

impl PageSearch {
    pub fn of(memory: &dyn Memory, range: &Range<u64>) -> Self {
        let mut found = Self::default();
        let (mut starts, mut second_headers) = (Vec::new(), Map::default());
        memory.visit(range.clone(), Pages::Written, |start, words| {
            let pages = words.as_chunks::<{ (PAGE / WORD) as usize }>().0;
            for (page, &[offset, head, .., last_offset, last_head]) in
                (start..).step_by(PAGE as usize).zip(pages)
            {
                if Header::parse([offset, head]).is_some_and(|it| it.offset == 0) {
                    starts.push(page);
                } else if offset == 0 && head & 0xf == flag::PREVIOUS_IN_USE && head > 0xf {
                    found.segment_starts.push(page);
                }
                if let Some(Header { offset, .. }) = Header::parse([last_offset, last_head]) {
                    let header = page + PAGE - BLOCK_OFFSET;
                    second_headers
                        .entry(header.wrapping_sub(offset))
                        .or_insert(header);
                }
            }
        });
        let mut end = range.start;
        for start in starts {
            let moved = second_headers.get(&start).copied().filter(|&at| at > start);
            if start >= end
                && let Some(chunk) = chunk_at(memory, start, range.end, moved)
            {
                end = chunk.mapping.end;
                found.chunks.push(chunk);
            }
        }
        found
    }
}

/// Drops from `chunks`, which are in order, the program's own data that only looks like a header.
/// That is done only if exactly one choice leaves the `[count, bytes]` that glibc has. A chunk is
/// not doubted if it touches another, or one of the `edges` at which a mapping is known to start or
/// end.
pub fn drop_lookalikes(chunks: &mut Vec<MappedChunk>, edges: &Set<u64>, counted: [u64; 2]) {
    const MAX_DOUBTED: usize = 16;
    let is_alone = |&index: &usize| {
        let Range { start, end } = chunks[index].mapping;
        let (before, after) = (chunks[..index].last(), chunks.get(index + 1));
        !edges.contains(&start)
            && !edges.contains(&end)
            && before.is_none_or(|it| it.mapping.end < start)
            && after.is_none_or(|it| end < it.mapping.start)
    };
    let doubted = Vec::from_iter((0..chunks.len()).filter(is_alone));
    let all = count_and_bytes(chunks.iter().map(|chunk| &chunk.mapping));
    let surplus = [0, 1].map(|part| all[part].wrapping_sub(counted[part]));
    let is_surplus = |choice: &Vec<usize>| {
        count_and_bytes(choice.iter().map(|&index| &chunks[index].mapping)) == surplus
    };
    let choice = |bits: u32| {
        let chosen = doubted
            .iter()
            .enumerate()
            .filter(|(bit, _)| bits >> bit & 1 == 1);
        chosen.map(|(_, &index)| index).collect()
    };
    let choices: Vec<_> = match doubted.len() {
        _ if surplus[0] == 1 => doubted
            .iter()
            .map(|&one| vec![one])
            .filter(is_surplus)
            .collect(),
        count @ ..=MAX_DOUBTED => (1..1 << count).map(choice).filter(is_surplus).collect(),
        _ => [doubted].into_iter().filter(is_surplus).collect(),
    };
    if let [only] = &choices[..] {
        let mut indices = 0..;
        chunks.retain(|_| {
            indices
                .next()
                .is_some_and(|it| only.binary_search(&it).is_err())
        });
    }
}

pub fn count_and_bytes<'a>(ranges: impl Iterator<Item = &'a Range<u64>>) -> [u64; 2] {
    ranges.fold([0, 0], |[count, bytes], range| {
        [count + 1, bytes + (range.end - range.start)]
    })
}
