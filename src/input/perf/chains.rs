//! The distinct call chains of a recording, and the stacks that they come to.
//!
//! A chain's addresses are numbered as soon as it is read. Which frames they are depends on the mappings at the time of
//! each sample, so that waits until the samples are in order, and is then a matter of looking up the numbers.

use super::address_cache::AddressCache;
use super::machine::Machine;
use super::stacks::{FIRST_MARKER, KERNEL, USER};
use super::words::numbers;
use crate::model::{Catalog, FrameId, Interner, Result, StackId, Stacks, limits, prefetch};

/// Whose addresses follow a marker: an index into the spaces of a sample.
fn context(marker: u64) -> u32 {
    match marker {
        KERNEL => 0,
        USER => 1,
        _ => 2,
    }
}

/// What an address last came to, in the space of its context with this version.
#[derive(Clone, Copy)]
struct Found {
    version: u32,
    frame: FrameId,
}

impl Found {
    const NOTHING: Self = Self { version: u32::MAX, frame: FrameId(0) };
}

/// What a chain last came to.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Built {
    /// Of the kernel's space and of the process's.
    versions: [u32; 2],
    stack: StackId,
    /// How many frames it has; 0 if it has not been built.
    depth: u32,
}

#[derive(Default)]
pub struct Chains {
    /// With their contexts, and moved back into the call if they are return addresses.
    addresses: Interner<(u64, u32)>,
    recent: AddressCache,
    /// By address.
    found: Vec<Found>,
    /// Of four times the number of an address, plus its context.
    chains: Stacks<u32>,
    built: Vec<Built>,
    numbers: Vec<u32>,
    frames: Vec<FrameId>,
}

impl Chains {
    /// Takes the chains with the next numbers. Each starts with a marker and an address.
    pub fn add(&mut self, bytes: &[u8], ends: &[usize]) -> Result<()> {
        let mut start = 0;
        for (index, &end) in ends.iter().enumerate() {
            // The addresses furthest in are the rarest, and so the least likely to be in the CPU's cache.
            let later = ends.get(index + 3).map_or(&[][..], |&start| &bytes[start..]);
            let mut later = numbers(later);
            if let Some(context) = later.next().map(context) {
                (0..6).zip(later).for_each(|(depth, at)| self.recent.expect(context, at.wrapping_sub(depth.min(1))));
            }
            self.number(&bytes[std::mem::replace(&mut start, end)..end]);
        }
        self.found.resize(self.addresses.len(), Found::NOTHING);
        self.built.resize(self.chains.len(), Built::default());
        limits::check_total_frames(self.chains.total_frames())
    }

    #[inline(never)]
    fn number(&mut self, chain: &[u8]) {
        self.numbers.resize(self.numbers.len().max(chain.len() / 8), 0);
        let (recent, addresses, found) = (&mut self.recent, &mut self.addresses, &mut self.numbers[..]);
        let (mut whose, mut back, mut count) = (0, 0, 0);
        for address in numbers(chain) {
            if address >= FIRST_MARKER {
                (whose, back) = (context(address), 0);
                continue;
            }
            let address = address.saturating_sub(back);
            found[count] = recent.number(whose, address, || addresses.intern((address, whose)) * 4 + whose);
            (back, count) = (1, count + 1);
        }
        self.chains.push(&found[..count]);
    }

    /// Says that the stack of `chain` will be asked for in a while.
    #[inline(always)]
    pub fn expect(&self, chain: u32) {
        prefetch(self.built.get(chain as usize));
    }

    /// The stack of a sample in the process `pid`, and how deep it is. `cache` is of frames by version and address.
    #[inline(always)]
    pub fn stack(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        cache: &mut AddressCache,
        (pid, chain): (u32, u32),
    ) -> Result<(StackId, usize)> {
        let versions = [machine.space(None).version, machine.space(Some(pid)).version];
        let built = self.built[chain as usize];
        if built.depth > 0 && built.versions == versions {
            return Ok((built.stack, built.depth as usize));
        }
        self.build(catalog, machine, cache, pid, chain);
        let stack = if built.depth > 0 { catalog.stack(&self.frames) } else { catalog.new_stack(&self.frames) }?;
        self.built[chain as usize] = Built { versions, stack, depth: self.frames.len() as u32 };
        Ok((stack, self.frames.len()))
    }

    #[inline(never)]
    fn build(&mut self, catalog: &mut Catalog, machine: &Machine, cache: &mut AddressCache, pid: u32, chain: u32) {
        let spaces = [None, Some(pid), Some(u32::MAX), None].map(|pid| machine.space(pid));
        let (versions, numbers, found) =
            (spaces.map(|space| space.version), self.chains.get(chain as usize), &mut self.found[..]);
        self.frames.resize(numbers.len(), FrameId::default());
        for (frame, &number) in self.frames.iter_mut().zip(numbers) {
            let (index, context) = (number as usize / 4, number as usize % 4);
            let last = &mut found[index];
            if last.version != versions[context] {
                std::hint::cold_path();
                let frame = machine.frame(catalog, cache, spaces[context], self.addresses[index].0);
                *last = Found { version: versions[context], frame };
            }
            *frame = last.frame;
        }
        // Chains were numbered as they were read, so the next one is likely to be built soon.
        self.chains.expect(chain as usize + 2);
    }
}
