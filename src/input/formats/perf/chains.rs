//! The distinct call chains of a recording, and the stacks that they come to.
//!
//! The addresses of a tail are numbered as soon as it is read. Which frames they are depends on the mappings at the time
//! of each sample, so that waits until the samples are in order, and is then a matter of looking up the numbers.

use super::address_cache::AddressCache;
use super::chunk::{Head, NO_STRETCH, NewChains, Stretch};
use super::machine::{Machine, Space, Versions};
use super::markers::{Context, FIRST_MARKER, is_marked_cut};
use super::words::numbers;
use crate::diagnostics::Result;
use crate::model::{Callers, Catalog, Deduplication, FrameId, Interner, StackId, limits, prefetch};

/// The address spaces that the addresses of one sample may be in.
#[derive(Clone, Copy)]
struct Spaces<'a> {
    machine: &'a Machine,
    /// By context.
    all: [&'a Space; 3],
    versions: Versions,
}

/// What an address last came to, in the space of its context with this version.
#[derive(Clone, Copy)]
struct Found {
    context: Context,
    version: u32,
    frame: FrameId,
}

/// A chain or a stretch, and what it last came to.
#[derive(Clone, Copy, Default)]
struct Built<T> {
    versions: Versions,
    outcome: T,
}

impl<T> Built<T> {
    fn novelty(&self) -> Deduplication {
        if self.versions == Versions::default() {
            Deduplication::New
        } else {
            Deduplication::MaybeKnown
        }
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

/// A stretch: where its numbers are, how it goes on, and what it last came to with all that lies further out.
#[derive(Clone, Copy)]
struct Link {
    start: u32,
    length: u16,
    is_marked_cut: bool,
    outer: u32,
    built: Built<Callers>,
}

#[derive(Default)]
pub struct Chains {
    /// Moved back into the call if they are return addresses.
    addresses: Interner<(u64, Context)>,
    recent: AddressCache,
    /// By address.
    found: Vec<Found>,
    /// Those of the addresses of all stretches, end to end.
    numbers: Vec<u32>,
    /// By stretch.
    links: Vec<Link>,
    /// Both by chain.
    heads: Vec<Head>,
    stacks: Vec<Built<ChainStack>>,
    /// Buffers that are used again and again.
    unbuilt: Vec<u32>,
    frames: Vec<FrameId>,
}

impl Chains {
    pub fn add(
        &mut self,
        NewChains {
            heads,
            stretches,
            words,
        }: &NewChains,
    ) -> Result<()> {
        // Few addresses are new, so this leaves little to wait for.
        for word in numbers(words) {
            self.recent
                .prefetch(Context::User as u32, word.wrapping_sub(1));
        }
        let mut rest = &words[..];
        for stretch in stretches {
            let own;
            (own, rest) = rest.split_at(stretch.bytes as usize);
            self.add_stretch(stretch, own);
        }
        let unfound = |&(_, context): &(u64, Context)| Found {
            context,
            version: Versions::NEVER,
            frame: FrameId::default(),
        };
        self.found
            .extend(self.addresses[self.found.len()..].iter().map(unfound));
        self.heads.extend(heads);
        self.stacks.resize(self.heads.len(), Built::default());
        limits::check_total_frames(self.numbers.len() + self.heads.len())
    }

    fn add_stretch(&mut self, stretch: &Stretch, words: &[u8]) {
        let start = self.numbers.len() as u32;
        let mut context = Context::after(stretch.marker);
        let mut is_exact = stretch.follows_marker;
        for word in numbers(words) {
            if word >= FIRST_MARKER {
                context = Context::after(word);
            } else {
                let address = word.saturating_sub((!is_exact).into());
                self.numbers
                    .push(self.recent.number(context as u32, address, || {
                        self.addresses.intern((address, context))
                    }));
            }
            is_exact = word >= FIRST_MARKER;
        }
        let outer = stretch.outer;
        let is_marked_cut = self
            .links
            .get(outer as usize)
            .map_or(is_marked_cut(words), |link| link.is_marked_cut);
        let length = (self.numbers.len() as u32 - start) as u16;
        self.links.push(Link {
            start,
            length,
            is_marked_cut,
            outer,
            built: Built::default(),
        });
    }

    /// Says that the stack of `chain` will be asked for in a while.
    #[inline(always)]
    pub fn prefetch(&self, chain: u32) {
        prefetch(self.stacks.get(chain as usize));
    }

    /// The stack of `chain` if it is known for spaces with these versions.
    #[inline(always)]
    pub fn known(&self, chain: u32, versions: Versions) -> Option<ChainStack> {
        let built = &self.stacks[chain as usize];
        (built.versions == versions).then_some(built.outcome)
    }

    /// Makes the stack of `chain` in the process `pid`. `cache` is of frames by version and address.
    #[inline(never)]
    pub fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        cache: &mut AddressCache,
        pid: u32,
        chain: u32,
    ) -> Result<ChainStack> {
        let [kernel, user, foreign] = [
            machine.space(None),
            machine.space(Some(pid)),
            machine.space(Some(u32::MAX)),
        ];
        let spaces = Spaces {
            machine,
            all: [kernel, user, foreign],
            versions: Versions::of(kernel, user),
        };
        let chain = chain as usize;
        // Chains were numbered as they were read, so the next ones are likely to be built soon.
        if let Some(later) = self.heads.get(chain + 8) {
            cache.prefetch(spaces.all[later.context as usize].version, later.address);
            prefetch(self.links.get(later.tail as usize));
        }
        if let Some(link) = self
            .heads
            .get(chain + 4)
            .map(|later| &self.links[later.tail as usize])
        {
            prefetch(self.links.get(link.outer as usize));
        }
        let Head {
            address,
            context,
            tail,
        } = self.heads[chain];
        let first = machine.frame(catalog, cache, spaces.all[context as usize], address);
        let callers = self.callers(catalog, spaces, cache, tail)?;
        let stack = catalog
            .stacks
            .add(&[first], callers, self.stacks[chain].novelty())?;
        let is_marked_cut = self.links[tail as usize].is_marked_cut;
        let outcome = ChainStack {
            stack,
            depth: 1 + callers.depth() as u16,
            is_marked_cut,
        };
        self.stacks[chain] = Built {
            versions: spaces.versions,
            outcome,
        };
        Ok(outcome)
    }

    #[inline(always)]
    fn callers(
        &mut self,
        catalog: &mut Catalog,
        spaces: Spaces<'_>,
        cache: &mut AddressCache,
        tail: u32,
    ) -> Result<Callers> {
        let mut next = tail;
        while next != NO_STRETCH && self.links[next as usize].built.versions != spaces.versions {
            self.unbuilt.push(next);
            next = self.links[next as usize].outer;
        }
        let mut callers = self
            .links
            .get(next as usize)
            .map_or(Callers::default(), |link| link.built.outcome);
        while let Some(stretch) = self.unbuilt.pop() {
            let link = &mut self.links[stretch as usize];
            self.frames.clear();
            for &number in &self.numbers[link.start as usize..][..link.length.into()] {
                let found = &mut self.found[number as usize];
                let space = spaces.all[found.context as usize];
                if found.version != space.version {
                    std::hint::cold_path();
                    found.version = space.version;
                    found.frame = spaces.machine.frame(
                        catalog,
                        cache,
                        space,
                        self.addresses[number as usize].0,
                    );
                }
                self.frames.push(found.frame);
            }
            callers = catalog
                .stacks
                .add_callers(&self.frames, callers, link.built.novelty())?;
            link.built = Built {
                versions: spaces.versions,
                outcome: callers,
            };
        }
        Ok(callers)
    }
}
