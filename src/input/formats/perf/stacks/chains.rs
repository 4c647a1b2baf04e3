//! Resolves the distinct call chains of a recording to stacks, and caches the results.
//!
//! The addresses in a chain's tail are interned as soon as it arrives. Which frames they are
//! depends on the mappings at the time of each sample, so that waits until the samples are in
//! order. The results are cached for each address, each segment and each chain, and hold as long as
//! the address spaces keep their versions.

use crate::diagnostics::Result;
use crate::input::formats::perf::chunk::{ChainHead, ChainSegment, NO_SEGMENT, NewChains};
use crate::input::formats::perf::layout::markers::{ChainContext, FIRST_MARKER, is_marked_cut};
use crate::input::formats::perf::layout::words::numbers;
use crate::input::formats::perf::machine::address_cache::AddressCache;
use crate::input::formats::perf::machine::{MachineState, SpaceVersions, VersionedSpace};
use crate::model::{Callers, Catalog, Deduplication, FrameId, Interner, StackId, limits, prefetch};

/// The address spaces that the addresses of one sample may be in.
#[derive(Clone, Copy)]
struct SampleSpaces<'a> {
    machine: &'a MachineState,
    /// The spaces, indexed by [`ChainContext`].
    all: [&'a VersionedSpace; 3],
    versions: SpaceVersions,
}

/// The frame that an address last resolved to, and the version that its space had then.
#[derive(Clone, Copy)]
struct CachedFrame {
    context: ChainContext,
    version: u32,
    frame: FrameId,
}

/// What a chain or a segment last resolved to, and the versions of the spaces for which that holds.
#[derive(Clone, Copy, Default)]
struct Cached<T> {
    versions: SpaceVersions,
    value: T,
}

impl<T> Cached<T> {
    /// Whether the stack table may already have what this resolves to. It is taken to be new the
    /// first time.
    fn deduplication(&self) -> Deduplication {
        if self.versions == SpaceVersions::default() {
            Deduplication::New
        } else {
            Deduplication::MaybeKnown
        }
    }
}

/// The stack that a call chain resolves to.
#[derive(Clone, Copy, Default)]
pub struct ChainStack {
    pub stack: StackId,
    /// The number of frames. It fits 16 bits because a record's size does.
    pub depth: u16,
    /// Whether the recorder marked the chain as truncated.
    pub is_marked_cut: bool,
}

/// A segment of a call chain, in the tree that segments form through their callers.
#[derive(Clone, Copy)]
struct SegmentNode {
    /// Where its addresses start in [`ChainTable::numbers`].
    start: u32,
    /// How many addresses it has.
    length: u16,
    is_marked_cut: bool,
    /// The index of the segment that has its callers, or [`NO_SEGMENT`].
    outer: u32,
    /// Its frames and all those further out, in the stack table.
    cached: Cached<Callers>,
}

/// Every distinct call chain so far, indexed by the number that the scanning thread gave it.
#[derive(Default)]
pub struct ChainTable {
    /// The distinct addresses in tails. Return addresses have been moved back into their calls.
    addresses: Interner<(u64, ChainContext)>,
    /// A cache in front of `addresses`.
    recent: AddressCache,
    /// The latest frame of each of `addresses`.
    resolved: Vec<CachedFrame>,
    /// The addresses of all segments, end to end, as indices into `addresses`.
    numbers: Vec<u32>,
    /// The segments, indexed by their numbers.
    nodes: Vec<SegmentNode>,
    /// The first address and the tail of each chain.
    heads: Vec<ChainHead>,
    /// The latest stack of each chain.
    stacks: Vec<Cached<ChainStack>>,
    /// A scratch buffer for the segments that have yet to be resolved.
    unbuilt: Vec<u32>,
    /// A scratch buffer for the frames of one segment.
    frames: Vec<FrameId>,
}

impl ChainTable {
    /// Adds the chains and the segments that a chunk introduces.
    pub fn add(
        &mut self,
        NewChains {
            heads,
            segments,
            words,
        }: &NewChains,
    ) -> Result<()> {
        // Few addresses are new, so prefetching their slots leaves few cache misses to wait for.
        for word in numbers(words) {
            self.recent
                .prefetch(ChainContext::User as u32, word.wrapping_sub(1));
        }
        let mut rest = &words[..];
        for segment in segments {
            let own;
            (own, rest) = rest.split_at(segment.bytes as usize);
            self.add_segment(segment, own);
        }
        let unresolved = |&(_, context): &(u64, ChainContext)| CachedFrame {
            context,
            version: SpaceVersions::NEVER,
            frame: FrameId::default(),
        };
        self.resolved
            .extend(self.addresses[self.resolved.len()..].iter().map(unresolved));
        self.heads.extend(heads);
        self.stacks.resize(self.heads.len(), Cached::default());
        limits::check_total_frames(self.numbers.len() + self.heads.len())
    }

    fn add_segment(&mut self, segment: &ChainSegment, words: &[u8]) {
        let start = self.numbers.len() as u32;
        let mut context = ChainContext::after(segment.marker);
        let mut is_exact = segment.follows_marker;
        for word in numbers(words) {
            if word >= FIRST_MARKER {
                context = ChainContext::after(word);
            } else {
                let address = word.saturating_sub((!is_exact).into());
                self.numbers
                    .push(self.recent.number(context as u32, address, || {
                        self.addresses.intern((address, context))
                    }));
            }
            is_exact = word >= FIRST_MARKER;
        }
        let outer = segment.outer;
        let is_marked_cut = self
            .nodes
            .get(outer as usize)
            .map_or(is_marked_cut(words), |node| node.is_marked_cut);
        let length = (self.numbers.len() as u32 - start) as u16;
        self.nodes.push(SegmentNode {
            start,
            length,
            is_marked_cut,
            outer,
            cached: Cached::default(),
        });
    }

    /// Starts loading the cached stack of `chain`, which will be asked for soon.
    #[inline(always)]
    pub fn prefetch(&self, chain: u32) {
        prefetch(self.stacks.get(chain as usize));
    }

    /// The stack of `chain` if it is known for spaces with these versions.
    #[inline(always)]
    pub fn known(&self, chain: u32, versions: SpaceVersions) -> Option<ChainStack> {
        let cached = &self.stacks[chain as usize];
        (cached.versions == versions).then_some(cached.value)
    }

    /// Resolves `chain` in the process `pid`, and caches its stack. `cache` has the frame at each
    /// recent address, by the version of its space.
    #[inline(never)]
    pub fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &MachineState,
        cache: &mut AddressCache,
        pid: u32,
        chain: u32,
    ) -> Result<ChainStack> {
        let all @ [kernel, user, _] = machine.spaces(pid);
        let spaces = SampleSpaces {
            machine,
            all,
            versions: SpaceVersions::of(kernel, user),
        };
        let chain = chain as usize;
        // Chains were numbered as they were read, so the next ones are likely to be built soon.
        if let Some(later) = self.heads.get(chain + 8) {
            cache.prefetch(spaces.all[later.context as usize].version, later.address);
            prefetch(self.nodes.get(later.tail as usize));
        }
        if let Some(node) = self
            .heads
            .get(chain + 4)
            .map(|later| &self.nodes[later.tail as usize])
        {
            prefetch(self.nodes.get(node.outer as usize));
        }
        let ChainHead {
            address,
            context,
            tail,
        } = self.heads[chain];
        let first = machine.frame(catalog, cache, spaces.all[context as usize], address);
        let callers = self.callers(catalog, spaces, cache, tail)?;
        let stack = catalog
            .stacks
            .add(&[first], callers, self.stacks[chain].deduplication())?;
        let is_marked_cut = self.nodes[tail as usize].is_marked_cut;
        let value = ChainStack {
            stack,
            depth: 1 + callers.depth() as u16,
            is_marked_cut,
        };
        self.stacks[chain] = Cached {
            versions: spaces.versions,
            value,
        };
        Ok(value)
    }

    /// Resolves a tail. Only the segments inside the first one with a valid cache are resolved
    /// again.
    #[inline(always)]
    fn callers(
        &mut self,
        catalog: &mut Catalog,
        spaces: SampleSpaces<'_>,
        cache: &mut AddressCache,
        tail: u32,
    ) -> Result<Callers> {
        let mut next = tail;
        while next != NO_SEGMENT && self.nodes[next as usize].cached.versions != spaces.versions {
            self.unbuilt.push(next);
            next = self.nodes[next as usize].outer;
        }
        let mut callers = self
            .nodes
            .get(next as usize)
            .map_or(Callers::default(), |node| node.cached.value);
        while let Some(segment) = self.unbuilt.pop() {
            let node = &mut self.nodes[segment as usize];
            self.frames.clear();
            for &number in &self.numbers[node.start as usize..][..node.length.into()] {
                let resolved = &mut self.resolved[number as usize];
                let space = spaces.all[resolved.context as usize];
                if resolved.version != space.version {
                    std::hint::cold_path();
                    resolved.version = space.version;
                    resolved.frame = spaces.machine.frame(
                        catalog,
                        cache,
                        space,
                        self.addresses[number as usize].0,
                    );
                }
                self.frames.push(resolved.frame);
            }
            callers =
                catalog
                    .stacks
                    .add_callers(&self.frames, callers, node.cached.deduplication())?;
            node.cached = Cached {
                versions: spaces.versions,
                value: callers,
            };
        }
        Ok(callers)
    }
}
