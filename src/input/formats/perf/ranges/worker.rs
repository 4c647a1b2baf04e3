//! Turns the plain samples of some ranges into sums.
//!
//! A recording has few distinct addresses and many distinct chains of them. So each address is
//! first reduced to what the view tells apart, through a table that stays in the CPU's cache, and
//! only the reduced stack is hashed.

use std::fs::File;
use std::ops::Range;

use super::Position;
use super::history::{MachineHistory, ThreadMoment};
use super::records::RecordReader;
use super::skim::PlainSample;
use super::sums::{FrameNumber, FrameNumbers, SampleSums, SumBatch, SumKey};
use crate::diagnostics::{Error, Result};
use crate::input::formats::perf::events::SummingContext;
use crate::input::formats::perf::layout::attr::SampleId;
use crate::input::formats::perf::layout::header::records;
use crate::input::formats::perf::layout::markers::{ChainContext, FIRST_MARKER, is_marked_cut};
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::formats::perf::machine::VersionedSpace;
use crate::input::formats::perf::machine::address_cache::AddressCache;
use crate::input::formats::perf::stacks::addresses::{SampleAddresses, TakeAddresses};
use crate::input::formats::perf::stacks::copies::unwind_copy;
use crate::input::formats::perf::stacks::user_part::UserPart;
use crate::model::{Map, ModuleId, NO_CPU, SOUND_WALK_FRAMES, ThreadId};

/// What all workers read.
#[derive(Clone, Copy)]
pub(super) struct SharedWork<'a> {
    pub context: SummingContext<'a>,
    /// Whether the sink needs the stacks of each thread, by its id.
    pub wanted_threads: &'a [bool],
    pub history: &'a MachineHistory,
    pub frames: &'a FrameNumbers,
    pub file: &'a File,
}

pub(super) struct RangeWorker<'a> {
    reader: RecordReader<'a>,
    adder: SampleAdder<'a>,
}

struct SampleAdder<'a> {
    work: SharedWork<'a>,
    /// The latest threads, indexed by the low bits of the tid.
    recent: [Option<ThreadMoment<'a>>; 32],
    frames: FrameCache<'a>,
    batch: SumBatch,
    sums: SampleSums,
}

/// Gives each address the number of its frame.
struct FrameCache<'a> {
    by_address: AddressCache,
    in_modules: ModuleFrames<'a>,
}

/// The numbers of the addresses in modules that a worker has seen, in any process.
struct ModuleFrames<'a> {
    work: SharedWork<'a>,
    /// A copy of some of the shared numbers, since asking for one takes a lock.
    exact: Map<(ModuleId, u64), FrameNumber>,
    /// The number of what each address is reduced to.
    reduced: Map<(ModuleId, u64), FrameNumber>,
}

impl<'a> RangeWorker<'a> {
    pub fn new(work: SharedWork<'a>, expected_sums: usize) -> Self {
        Self {
            reader: RecordReader::new(work.file),
            adder: SampleAdder {
                work,
                recent: Default::default(),
                frames: FrameCache {
                    by_address: AddressCache::default(),
                    in_modules: ModuleFrames {
                        work,
                        exact: Map::default(),
                        reduced: Map::default(),
                    },
                },
                batch: SumBatch::default(),
                sums: SampleSums::of_worker(expected_sums),
            },
        }
    }

    /// Adds the plain samples among the records at `offsets`.
    pub fn add(&mut self, offsets: Range<u64>) -> Result<()> {
        let adder = &mut self.adder;
        let mut offset = offsets.start;
        while offset < offsets.end {
            let mut block = self.reader.block(offset, offsets.end)?;
            let (block_start, block_end) = (offset, offset + block.len() as u64);
            while let Some(record) = { records(&mut block).next() } {
                if let Some(plain) = PlainSample::of(adder.work.context.attrs, &record) {
                    let next_ip = plain.attr.likely_ip(block);
                    adder.add(&record, plain, offset, next_ip);
                    if adder.batch.is_full() {
                        adder.sums.add_all(&mut adder.batch)?;
                    }
                }
                offset = block_end - block.len() as u64;
            }
            if offset == block_start {
                return Err(Error::input(format!(
                    "it changed at offset {offset} as it was read"
                )));
            }
        }
        adder.sums.add_all(&mut adder.batch)
    }

    pub fn finish(self) -> SampleSums {
        self.adder.sums
    }
}

impl SampleAdder<'_> {
    /// Adds the sample at `offset`. `next_ip` is a guess at the address of the one after it.
    #[inline(always)]
    fn add(
        &mut self,
        record: &PerfRecord<'_>,
        PlainSample { index, attr, head }: PlainSample<'_>,
        offset: u64,
        next_ip: u64,
    ) {
        let Some(sample) = attr.rest_of_sample(head) else {
            self.sums.malformed += 1;
            return;
        };
        let SampleId {
            pid,
            tid,
            time,
            cpu,
        } = sample.sample_id;
        let position = Position { time, offset };
        let context = &self.work.context;
        let recent = &mut self.recent[tid as usize % 32];
        let moment = match recent {
            Some(known) if (known.pid, known.tid) == (pid, tid) && known.times.contains(&time) => {
                known
            }
            _ => recent.insert(self.work.history.at(pid, tid, position)),
        };
        let is_in_slice = context.summing.slice.contains(time);
        if context.wants_stacks {
            let user = &moment.spaces[ChainContext::User as usize].mappings;
            let user_part = match attr.copies_stacks() {
                true => unwind_copy(context.catalog, context.unwinder, user, attr, &sample),
                false => UserPart::None,
            };
            let addresses = SampleAddresses::new(
                (context.catalog, context.unwinder, user),
                (attr, record),
                &sample,
                &user_part,
            );
            // No binary is opened for a sample that is only counted.
            let depth = match is_in_slice && self.work.wanted_threads[moment.thread.index()] {
                true => StackWriter {
                    cache: &mut self.frames,
                    spaces: &moment.spaces,
                    reduces: context.reduces_addresses,
                    batch: &mut self.batch,
                }
                .write(&addresses, context.catalog.frame_pointer_walk, next_ip),
                false => addresses.give_to(&mut |_, _| {}),
            };
            let truncations = &mut self.sums.truncations;
            truncations.count_chain(attr, depth, is_marked_cut(sample.chain));
            truncations.count_user_part(attr, &user_part);
        }
        let key = SumKey {
            attr: index as u32,
            thread: match context.summing.threads {
                true => moment.thread,
                false => ThreadId::default(),
            },
            cpu: if context.summing.cpus { cpu } else { NO_CPU },
            is_in_slice,
        };
        self.batch.push(key, position, sample.period);
    }
}

/// Gives the addresses of one sample their numbers, and appends those to a batch.
struct StackWriter<'w, 'a> {
    cache: &'w mut FrameCache<'a>,
    spaces: &'w [&'a VersionedSpace; 3],
    reduces: bool,
    batch: &'w mut SumBatch,
}

/// The owner under which the addresses of `space` are cached. The limit on what is set aside keeps
/// versions far below the highest bit.
#[inline(always)]
fn owner(space: &VersionedSpace, reduces: bool) -> u32 {
    space.version << 1 | u32::from(reduces)
}

impl TakeAddresses for StackWriter<'_, '_> {
    #[inline(always)]
    fn take(&mut self, context: ChainContext, address: u64) {
        let space = self.spaces[context as usize];
        let number = self.cache.number(space, address, self.reduces);
        self.batch.room(1)[0] = number;
        self.batch.advance(1);
    }

    #[inline(always)]
    fn take_returns(&mut self, context: ChainContext, words: &[[u8; 8]]) -> usize {
        let owner = owner(self.spaces[context as usize], self.reduces);
        let mut taken = 0;
        loop {
            let rest = &words[taken..];
            let room = self.batch.room(rest.len());
            let known = self.cache.by_address.numbers_of_calls(owner, rest, room);
            self.batch.advance(known);
            taken += known;
            match rest.get(known).map(|&word| u64::from_le_bytes(word)) {
                Some(address @ ..FIRST_MARKER) => self.take(context, address.saturating_sub(1)),
                _ => return taken,
            }
            taken += 1;
        }
    }
}

impl StackWriter<'_, '_> {
    /// Writes a stack, and returns how many addresses its chain has.
    #[inline(always)]
    fn write(mut self, addresses: &SampleAddresses<'_>, is_walked: bool, next_ip: u64) -> usize {
        // Sampled addresses are too many to stay in the CPU's cache, unlike return addresses.
        let likely_owner = owner(self.spaces[ChainContext::User as usize], self.reduces);
        self.cache.by_address.prefetch(likely_owner, next_ip);
        let depth = addresses.give_to(&mut self);
        // The warning about broken walks examines the instructions where they went astray.
        if self.reduces && is_walked && may_have_culprit(self.batch.stack()) {
            self.rewrite_exactly(addresses);
        }
        depth
    }

    /// Writes the stack again, with each address as a frame of its own.
    #[inline(never)]
    fn rewrite_exactly(mut self, addresses: &SampleAddresses<'_>) {
        self.batch.discard_stack();
        self.reduces = false;
        addresses.give_to(&mut self);
    }
}

impl FrameCache<'_> {
    #[inline(always)]
    fn number(&mut self, space: &VersionedSpace, address: u64, reduces: bool) -> u32 {
        let find = || self.in_modules.number(space, address, reduces).0;
        self.by_address.number(owner(space, reduces), address, find)
    }
}

impl ModuleFrames<'_> {
    #[inline(never)]
    fn number(&mut self, space: &VersionedSpace, address: u64, reduces: bool) -> FrameNumber {
        let (module, address) = match space.mappings.find(address) {
            Some(mapping) => (mapping.module, mapping.relative(address)),
            None => Default::default(),
        };
        let SummingContext {
            catalog, unwinder, ..
        } = self.work.context;
        let mut exact = |address| {
            let number = || self.work.frames.number(catalog, module, address);
            *self.exact.entry((module, address)).or_insert_with(number)
        };
        if !reduces {
            return exact(address);
        }
        let number = || exact(unwinder.reduced_address(catalog, module, address));
        *self.reduced.entry((module, address)).or_insert_with(number)
    }
}

/// Whether a walk by frame pointer ends, or leaves every module, before it is surely sound, and has
/// a frame in code that could be to blame.
#[inline(always)]
fn may_have_culprit(frames: &[FrameNumber]) -> bool {
    let walked = frames.iter().filter(|frame| !frame.is_in_kernel());
    let mut first = walked.take(SOUND_WALK_FRAMES);
    first.clone().filter(|frame| frame.is_mapped()).count() < SOUND_WALK_FRAMES
        && first.any(|frame| frame.has_address())
}
