//! The distinct call chains of a recording, and the stacks that they come to.
//!
//! The addresses of a chain's tail are numbered as soon as it is read. Which frames they are depends on the mappings at
//! the time of each sample, so that waits until the samples are in order, and is then a matter of looking up the numbers.

use super::address_cache::AddressCache;
use super::batch::{Head, NewChains};
use super::machine::{Machine, Space};
use super::markers::{FIRST_MARKER, context, is_marked_cut};
use super::words::numbers;
use crate::model::{Callers, Catalog, FrameId, Interner, Novelty, Result, StackId, Stacks, limits, prefetch};

/// What an address last came to, in the space of its context with this version.
#[derive(Clone, Copy)]
struct Found {
    version: u32,
    frame: FrameId,
}

impl Found {
    const NOTHING: Self = Self { version: u32::MAX, frame: FrameId(0) };
}

/// A chain or a tail, and what it last came to.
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

#[derive(Default)]
pub struct Chains {
    addresses: Addresses,
    /// By chain.
    heads: Vec<Head>,
    /// By chain.
    stacks: Vec<Built<ChainStack>>,
    tails: Stacks<u32>,
    /// By tail.
    callers: Vec<Built<Callers>>,
    /// By tail.
    is_marked_cut: Vec<bool>,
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
    pub fn add(&mut self, NewChains { heads, tails, tail_ends }: &NewChains) -> Result<()> {
        let mut start = 0;
        for (index, &end) in tail_ends.iter().enumerate() {
            // The addresses furthest in are the rarest, and so the least likely to be in the CPU's cache.
            let mut later = numbers(tail_ends.get(index + 3).map_or(&[][..], |&start| &tails[start..]));
            if let Some(context) = later.next().map(context) {
                later.skip(1).take(3).for_each(|at| self.addresses.recent.expect(context, at.wrapping_sub(1)));
            }
            self.add_tail(&tails[std::mem::replace(&mut start, end)..end]);
        }
        self.heads.extend(heads);
        self.addresses.found.resize(self.addresses.all.len(), Found::NOTHING);
        self.stacks.resize(self.heads.len(), Built::nothing());
        self.callers.resize(self.tails.len(), Built::nothing());
        limits::check_total_frames(self.tails.total_frames() + self.heads.len())
    }

    #[inline(never)]
    fn add_tail(&mut self, chain: &[u8]) {
        self.numbers.resize(self.numbers.len().max(chain.len() / 8), 0);
        let mut words = numbers(chain);
        let found = &mut self.numbers[..];
        let mut whose = words.next().map_or(0, context);
        let mut back = 1;
        let mut count = 0;
        for address in words.skip(1) {
            if address >= FIRST_MARKER {
                whose = context(address);
                back = 0;
                continue;
            }
            found[count] = self.addresses.number(whose, address.saturating_sub(back));
            back = 1;
            count += 1;
        }
        self.tails.push(&found[..count]);
        self.is_marked_cut.push(is_marked_cut(chain));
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
            prefetch(self.callers.get(later.tail as usize));
        }
        let versions = [spaces[0].version, spaces[1].version];
        let Head { address, context, tail } = self.heads[chain];
        let first = machine.frame(catalog, cache, spaces[context as usize], address);
        let frame =
            |number| self.addresses.frame(number, &spaces, |space, at| machine.frame(catalog, cache, space, at));
        let callers = &mut self.callers[tail as usize];
        if callers.versions != versions {
            self.frames.clear();
            self.frames.extend(self.tails.get(tail as usize).iter().copied().map(frame));
            self.tails.expect(tail as usize + 2);
            let id = catalog.stacks.add_callers(&self.frames, Callers::default(), callers.novelty())?;
            *callers = Built { versions, id };
        }
        let stack = catalog.stacks.add(&[first], callers.id, self.stacks[chain].novelty())?;
        let depth = 1 + callers.id.depth() as u16;
        let id = ChainStack { stack, depth, is_marked_cut: self.is_marked_cut[tail as usize] };
        self.stacks[chain] = Built { versions, id };
        Ok(())
    }
}
