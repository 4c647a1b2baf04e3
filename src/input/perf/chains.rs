//! The distinct call chains of a recording, and the stacks that they come to.
//!
//! The addresses of a chain's tail are numbered as soon as it is read. Which frames they are depends on the mappings at
//! the time of each sample, so that waits until the samples are in order, and is then a matter of looking up the numbers.

use super::address_cache::AddressCache;
use super::batch::{Head, NO_STRETCH, NewChains, Stretch};
use super::machine::{Machine, Space};
use super::markers::{FIRST_MARKER, context, is_marked_cut};
use super::words::numbers;
use crate::model::{Callers, Catalog, FrameId, Interner, Novelty, Result, StackId, limits, prefetch};

/// What an address last came to, in the space of its context with this version.
#[derive(Clone, Copy)]
struct Found {
    version: u32,
    frame: FrameId,
}

impl Found {
    const NOTHING: Self = Self { version: u32::MAX, frame: FrameId(0) };
}

/// A chain or a stretch, and what it last came to.
#[derive(Clone, Copy)]
struct Built<Id> {
    /// Of the kernel's space and of the process's.
    versions: [u32; 2],
    id: Id,
}

impl<Id: Default> Built<Id> {
    const NEVER: [u32; 2] = [u32::MAX; 2];

    fn nothing() -> Self {
        Self { versions: Self::NEVER, id: Id::default() }
    }

    fn novelty(&self) -> Novelty {
        if self.versions == Self::NEVER { Novelty::New } else { Novelty::MaybeKnown }
    }
}

/// What a chain comes to.
#[derive(Clone, Copy, Default)]
pub struct ChainStack {
    pub stack: StackId,
    /// No record has room for more frames.
    pub depth: u16,
    pub is_marked_cut: bool,
}

/// Addresses, each known by four times its index, plus its context.
#[derive(Default)]
struct Addresses {
    /// With their contexts, and moved back into the call if they are return addresses.
    all: Interner<(u64, u32)>,
    recent: AddressCache,
    /// By index.
    found: Vec<Found>,
}

/// How a stretch goes on, and what it last came to with all that lies further out.
#[derive(Clone, Copy)]
struct Link {
    outer: u32,
    is_marked_cut: bool,
    built: Built<Callers>,
}

#[derive(Default)]
pub struct Chains {
    addresses: Addresses,
    /// By chain.
    heads: Vec<Head>,
    /// By chain.
    stacks: Vec<Built<ChainStack>>,
    /// The numbers of each stretch's addresses.
    stretches: Vec<u32>,
    ends: Vec<usize>,
    /// By stretch.
    links: Vec<Link>,
    /// Buffers that are used again and again.
    unbuilt: Vec<u32>,
    numbers: Vec<u32>,
    frames: Vec<FrameId>,
}

impl Addresses {
    #[inline(always)]
    fn number(&mut self, whose: u32, address: u64) -> u32 {
        self.recent.number(whose, address, || self.all.intern((address, whose)) * 4 + whose)
    }

    /// `spaces` are by context. `look_up` finds a frame the slow way.
    #[inline(always)]
    fn frame(&mut self, number: u32, spaces: &[&Space; 4], look_up: impl FnOnce(&Space, u64) -> FrameId) -> FrameId {
        let index = number as usize / 4;
        let space = spaces[number as usize % 4];
        let last = &mut self.found[index];
        if last.version != space.version {
            std::hint::cold_path();
            *last = Found { version: space.version, frame: look_up(space, self.all[index].0) };
        }
        last.frame
    }
}

impl Chains {
    pub fn add(&mut self, NewChains { heads, stretches, words }: &NewChains) -> Result<()> {
        let mut rest = &words[..];
        for stretch in stretches {
            let own;
            (own, rest) = rest.split_at(stretch.bytes as usize);
            self.add_stretch(stretch, own);
        }
        self.heads.extend(heads);
        self.addresses.found.resize(self.addresses.all.len(), Found::NOTHING);
        self.stacks.resize(self.heads.len(), Built::nothing());
        limits::check_total_frames(self.stretches.len() + self.heads.len())
    }

    fn add_stretch(&mut self, stretch: &Stretch, words: &[u8]) {
        self.numbers.clear();
        let mut whose = context(stretch.marker);
        let mut is_exact = stretch.follows_marker;
        for word in numbers(words) {
            if word >= FIRST_MARKER {
                whose = context(word);
            } else {
                self.numbers.push(self.addresses.number(whose, word.saturating_sub((!is_exact).into())));
            }
            is_exact = word >= FIRST_MARKER;
        }
        if self.ends.is_empty() {
            self.ends.push(0);
        }
        self.stretches.extend(&self.numbers);
        self.ends.push(self.stretches.len());
        let outer = stretch.outer;
        let is_marked_cut = self.links.get(outer as usize).map_or(is_marked_cut(words), |link| link.is_marked_cut);
        self.links.push(Link { outer, is_marked_cut, built: Built::nothing() });
    }

    /// Says that the stack of `chain` will be asked for in a while.
    #[inline(always)]
    pub fn expect(&self, chain: u32) {
        prefetch(self.stacks.get(chain as usize));
    }

    /// The stack of a sample in the process `pid`. `cache` is of frames by version and address.
    #[inline(always)]
    pub fn stack(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        cache: &mut AddressCache,
        (pid, chain): (u32, u32),
    ) -> Result<ChainStack> {
        let versions = [machine.space(None).version, machine.space(Some(pid)).version];
        if self.stacks[chain as usize].versions != versions {
            self.build(catalog, machine, cache, pid, chain as usize)?;
        }
        Ok(self.stacks[chain as usize].id)
    }

    #[inline(never)]
    fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        cache: &mut AddressCache,
        pid: u32,
        chain: usize,
    ) -> Result<()> {
        let spaces = [None, Some(pid), Some(u32::MAX), None].map(|pid| machine.space(pid));
        // Chains were numbered as they were read, so the next ones are likely to be built soon.
        if let Some(later) = self.heads.get(chain + 4) {
            cache.expect(spaces[later.context as usize].version, later.address);
            prefetch(self.links.get(later.tail as usize));
        }
        let versions = [spaces[0].version, spaces[1].version];
        let Head { address, context, tail } = self.heads[chain];
        let first = machine.frame(catalog, cache, spaces[context as usize], address);
        let mut next = tail;
        while next != NO_STRETCH && self.links[next as usize].built.versions != versions {
            self.unbuilt.push(next);
            next = self.links[next as usize].outer;
        }
        let mut callers = self.links.get(next as usize).map_or(Callers::default(), |link| link.built.id);
        while let Some(stretch) = self.unbuilt.pop() {
            let frame =
                |number| self.addresses.frame(number, &spaces, |space, at| machine.frame(catalog, cache, space, at));
            self.frames.clear();
            self.frames.extend(
                self.stretches[self.ends[stretch as usize]..self.ends[stretch as usize + 1]].iter().copied().map(frame),
            );
            let built = &mut self.links[stretch as usize].built;
            if !self.frames.is_empty() {
                callers = catalog.stacks.add_callers(&self.frames, callers, built.novelty())?;
            }
            *built = Built { versions, id: callers };
        }
        let stack = catalog.stacks.add(&[first], callers, self.stacks[chain].novelty())?;
        let depth = 1 + callers.depth() as u16;
        let id = ChainStack { stack, depth, is_marked_cut: self.links[tail as usize].is_marked_cut };
        self.stacks[chain] = Built { versions, id };
        Ok(())
    }
}
