//! Walks heaps that are laid out by hand, in each version's way, and then with damage.

use std::ops::Range;

use super::{LiveChunk, MainArena, WalkedHeap, walk};
use crate::input::WalkedStack;
use crate::model::random::SeededRandom;
use crate::snapshot::areas::overlap;
use crate::snapshot::memory::{Memory, PAGE, Pages};
use crate::snapshot::process::{
    Activity, LoadedImage, ProcessMapping, ScannedThread, StoppedProcess,
};

const VARIABLES: u64 = 0x5500_0000_0000;
const ARENA: u64 = VARIABLES + 0x800;
const CONTROL_BLOCK: u64 = VARIABLES + 2 * PAGE + 0x100;
const HEAP: u64 = VARIABLES + 4 * PAGE;
const MAPPED: u64 = HEAP + 64 * PAGE;
const END: u64 = MAPPED + 32 * PAGE;

/// What differs between versions of glibc.
#[derive(Clone, Copy, Debug)]
struct Version {
    top_offset: u64,
    /// The bins of a thread's cache, and the bytes of a count.
    cache: Option<(u64, u64)>,
    mixes_links: bool,
}

/// glibc 2.23, 2.27, 2.31, 2.36, 2.42 and 2.43.
const VERSIONS: [Version; 6] = {
    const fn version(top_offset: u64, cache: Option<(u64, u64)>, mixes_links: bool) -> Version {
        Version {
            top_offset,
            cache,
            mixes_links,
        }
    }
    [
        version(88, None, false),
        version(96, Some((64, 1)), false),
        version(96, Some((64, 2)), false),
        version(96, Some((64, 2)), true),
        version(96, Some((76, 2)), true),
        version(8, Some((76, 2)), true),
    ]
};

/// The memory from [`VARIABLES`] to [`END`].
struct TestMemory(Vec<u8>);

impl Memory for TestMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let bytes = self.0.get(address.checked_sub(VARIABLES)? as usize..)?;
        let count = into.len().min(bytes.len());
        into[..count].copy_from_slice(&bytes[..count]);
        Some(count).filter(|&count| count > 0)
    }

    fn runs(&self, range: Range<u64>, _: Pages) -> Vec<Range<u64>> {
        Vec::from_iter(Some(overlap(&range, &(VARIABLES..END))).filter(|it| !it.is_empty()))
    }
}

impl TestMemory {
    fn bytes_at(&mut self, address: u64) -> &mut [u8] {
        &mut self.0[(address - VARIABLES) as usize..]
    }

    /// Writes a word, and returns the one that was there.
    fn put(&mut self, address: u64, word: u64) -> u64 {
        let bytes = self.bytes_at(address).first_chunk_mut().unwrap();
        u64::from_le_bytes(std::mem::replace(bytes, word.to_le_bytes()))
    }

    /// Puts `entry` at the front of the list at `head`. Its link is at `link`.
    fn push(&mut self, version: Version, head: u64, entry: u64, link: u64) {
        let next = self.put(head, entry);
        self.put(
            link,
            next ^ if version.mixes_links { link >> 12 } else { 0 },
        );
    }

    fn walk(&self) -> (Vec<LiveChunk>, WalkedHeap) {
        let mapping = |range, path: &str| ProcessMapping {
            range,
            path: path.to_owned(),
            permissions: "rw-p".to_owned(),
            is_recorders: false,
        };
        let variables = VARIABLES..VARIABLES + 2 * PAGE;
        let mappings = [
            mapping(variables.clone(), "/libc.so.6"),
            mapping(variables.end..END, ""),
        ];
        let images = [LoadedImage {
            path: String::new(),
            range: variables,
            binary: None,
        }];
        let threads = [ScannedThread {
            activity: Activity::InSystemCall,
            is_asleep: true,
            pc: 0,
            sp: 0,
            registers: Vec::new(),
            control_block: CONTROL_BLOCK,
            stack: WalkedStack::default(),
            is_stack_cut: false,
        }];
        let process = StoppedProcess {
            memory: self,
            mappings: &mappings,
            images: &images,
            threads: &threads,
        };
        let arenas = MainArena::find_all(self, &mappings, images.iter());
        let mut chunks = Vec::new();
        let heap = walk(&process, &arenas, 0x80, |chunk| chunks.push(chunk));
        (chunks, heap)
    }
}

/// A heap with chunks in every state, and its live blocks.
fn random_heap(version: Version, random: &mut SeededRandom) -> (TestMemory, Vec<LiveChunk>) {
    let mut memory = TestMemory(vec![0; (END - VARIABLES) as usize]);
    let top_at = ARENA + version.top_offset;
    for bin in (top_at..).step_by(16).take(127) {
        memory.put(bin + 16, bin);
        memory.put(bin + 24, bin);
    }
    let (mut at, mut live, mut is_after_free) = (HEAP, Vec::new(), false);
    if let Some((bins, count_bytes)) = version.cache {
        let size = (bins * (8 + count_bytes) + 8).next_multiple_of(16);
        memory.put(at + 8, size | 1);
        memory.put(CONTROL_BLOCK - 0x40, at + 16);
        for bin in (0..bins).filter(|_| bins > 64) {
            memory.bytes_at(at + 16 + 2 * bin)[0] = 100;
        }
        at += size;
    }
    for _ in 0..300 {
        let bin = random.below(12);
        let (size, block) = (32 + 16 * bin, at + 16);
        memory.put(at + 8, size | u64::from(!is_after_free));
        let state = random.below(5);
        let is_free = state == 0 && !is_after_free;
        match (state, version.cache) {
            _ if is_free => {
                let first = memory.put(top_at + 16, at);
                memory.put(first + 24, at);
                memory.put(block, first);
                memory.put(block + 8, top_at);
                memory.put(at + size, size);
            }
            (1, _) if version.top_offset > 8 && bin < 7 => {
                memory.push(version, top_at - 80 + 8 * bin, at, block);
            }
            (2, Some((bins, count_bytes))) => {
                memory.push(
                    version,
                    HEAP + 16 + bins * count_bytes + 8 * bin,
                    block,
                    block,
                );
                let count = &mut memory.bytes_at(HEAP + 16 + bin * count_bytes)[0];
                *count = count.wrapping_add_signed(if bins > 64 { -1 } else { 1 });
            }
            _ => {
                let first_word = random.below(1000);
                memory.put(block, first_word);
                live.push(LiveChunk {
                    start: block,
                    usable: size - 8,
                    first_word,
                });
            }
        }
        (at, is_after_free) = (at + size, is_free);
    }
    memory.put(at + 8, (MAPPED - at) | u64::from(!is_after_free));
    for (index, word) in [(0, at), (258, ARENA), (260, 1), (261, MAPPED - HEAP)] {
        memory.put(top_at + 8 * index, word);
    }
    // Mappings of four pages, of which some are the program's own.
    let mut count = 0;
    for start in (MAPPED..END).step_by(4 * PAGE as usize) {
        let left_out = if version.top_offset == 8 { 16 } else { 0 };
        let offset = [0, 48, PAGE - 16, 0][random.below(4) as usize];
        if random.below(3) > 0 {
            memory.put(start + 8, (4 * PAGE - left_out) | 2);
            memory.put(start + offset, offset);
            memory.put(start + offset + 8, (4 * PAGE - offset - left_out) | 2);
            let usable = 4 * PAGE - offset - 16 - left_out / 2;
            live.push(LiveChunk {
                start: start + offset + 16,
                usable,
                first_word: 0,
            });
            count += 1;
        }
    }
    let totals = [
        count | 1 << 48,
        count,
        count * 4 * PAGE,
        count * 4 * PAGE,
        HEAP,
        64,
    ];
    for (address, word) in (VARIABLES + 0x100..).step_by(8).zip(totals) {
        memory.put(address, word);
    }
    (memory, live)
}

#[test]
fn the_live_blocks_of_a_random_heap_are_found_in_the_layout_of_every_version() {
    for (seed, version) in (0..300).zip(VERSIONS.into_iter().cycle()) {
        let (memory, live) = random_heap(version, &mut SeededRandom(seed));
        let (found, heap) = memory.walk();
        assert_eq!(heap.fault, None, "seed {seed}, {version:?}");
        assert_eq!(found, live, "seed {seed}, {version:?}");
    }
}

#[test]
fn an_overwritten_size_is_reported_and_the_walk_goes_on_behind_it() {
    for (seed, version) in (0..60).zip(VERSIONS.into_iter().cycle()) {
        let (mut memory, live) = random_heap(version, &mut SeededRandom(seed));
        memory.put(live[20].start - 8, u64::from_le_bytes(*b"overflow"));
        let (found, heap) = memory.walk();
        assert!(
            heap.fault.is_some() && !heap.skipped.is_empty(),
            "seed {seed}"
        );
        assert!(found.ends_with(&live[21..]), "seed {seed}");
    }
}

#[test]
fn a_mapped_chunk_that_is_not_found_is_missed_by_glibcs_count() {
    let (mut memory, live) = random_heap(VERSIONS[3], &mut SeededRandom(1));
    let last = live[live.len() - 1].start - 16;
    memory.put(last - (last - MAPPED) % (4 * PAGE) + 8, 0);
    let fault = memory.walk().1.fault.map(|(fault, _)| fault);
    assert_eq!(fault, Some(crate::diagnostics::HeapFault::MappedChunks));
}

/// Cycles, wild pointers and huge sizes all come up among these.
#[test]
fn whatever_is_written_over_a_heap_its_walk_ends_with_blocks_that_do_not_overlap() {
    for (seed, version) in (0..3000).zip(VERSIONS.into_iter().cycle()) {
        let mut random = SeededRandom(seed);
        let (mut memory, _) = random_heap(version, &mut random);
        let words = memory
            .0
            .as_chunks::<8>()
            .0
            .iter()
            .map(|&it| u64::from_le_bytes(it));
        let used = (VARIABLES..)
            .step_by(8)
            .zip(words)
            .filter(|&(_, word)| word != 0);
        let used = Vec::from_iter(used);
        for _ in 0..1 + random.below(40) {
            let [(address, old), (_, other)] =
                [(); 2].map(|()| used[random.below(used.len() as u64) as usize]);
            let wild = [other, old ^ 1 << random.below(64), !random.below(64), 0];
            memory.put(address, wild[random.below(4) as usize]);
        }
        let (found, _) = memory.walk();
        let ends = found.iter().flat_map(|it| [it.start, it.start + it.usable]);
        assert!(ends.chain([END]).is_sorted(), "seed {seed}");
    }
}
