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
use crate::input::formats::perf::layout::markers::{ChainContext, is_marked_cut};
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::formats::perf::machine::VersionedSpace;
use crate::input::formats::perf::machine::address_cache::AddressCache;
use crate::input::formats::perf::stacks::addresses::SampleAddresses;
use crate::input::formats::perf::stacks::copies::unwind_copy;
use crate::input::formats::perf::stacks::user_part::UserPart;
use crate::model::{Frame, Map, ModuleId, NO_CPU, SOUND_WALK_FRAMES, ThreadId};

/// What all workers read.
#[derive(Clone, Copy)]
pub(super) struct SharedWork<'a> {
    pub context: SummingContext<'a>,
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
    work: SharedWork<'a>,
    by_address: AddressCache,
    /// The part of the shared numbers that this worker has asked for, since asking takes a lock.
    by_frame: Map<(ModuleId, u64), FrameNumber>,
}

impl<'a> RangeWorker<'a> {
    pub fn new(work: SharedWork<'a>) -> Self {
        Self {
            reader: RecordReader::new(work.file),
            adder: SampleAdder {
                work,
                recent: Default::default(),
                frames: FrameCache {
                    work,
                    by_address: AddressCache::default(),
                    by_frame: Map::default(),
                },
                batch: SumBatch::default(),
                sums: SampleSums::with_one_table(),
            },
        }
    }

    /// Adds the plain samples among the records at `offsets`.
    pub fn add(&mut self, offsets: Range<u64>) -> Result<()> {
        let adder = &mut self.adder;
        let mut offset = offsets.start;
        while offset < offsets.end {
            let bytes = self.reader.whole(offset, offsets.end)?.ok_or_else(|| {
                Error::input(format!("it changed at offset {offset} as it was read"))
            })?;
            let record = PerfRecord::new(bytes);
            if let Some(plain) = PlainSample::of(adder.work.context.attrs, &record) {
                adder.add(&record, plain, offset);
                if adder.batch.is_full() {
                    adder.sums.add_all(&mut adder.batch)?;
                }
            }
            offset += bytes.len() as u64;
        }
        adder.sums.add_all(&mut adder.batch)
    }

    pub fn finish(self) -> SampleSums {
        self.adder.sums
    }
}

impl SampleAdder<'_> {
    #[inline(always)]
    fn add(
        &mut self,
        record: &PerfRecord<'_>,
        PlainSample { index, attr, head }: PlainSample<'_>,
        offset: u64,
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
            let depth = match is_in_slice {
                true => self.frames.push(&addresses, moment, &mut self.batch.frames),
                false => addresses.for_each(|_, _| {}),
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
        self.batch.push(&self.sums, key, position, sample.period);
    }
}

impl FrameCache<'_> {
    /// Appends the frames of a sample to `frames`, and returns how many addresses its chain has.
    #[inline(always)]
    fn push(
        &mut self,
        addresses: &SampleAddresses<'_>,
        moment: &ThreadMoment<'_>,
        frames: &mut Vec<FrameNumber>,
    ) -> usize {
        let start = frames.len();
        let reduces = self.work.context.reduces_addresses;
        let depth = self.push_as(addresses, moment, reduces, frames);
        // The warning about broken walks looks at the very instructions where they went astray.
        if reduces && self.work.context.catalog.frame_pointer_walk && is_short(&frames[start..]) {
            frames.truncate(start);
            self.push_exact(addresses, moment, frames);
        }
        depth
    }

    #[inline(never)]
    fn push_exact(
        &mut self,
        addresses: &SampleAddresses<'_>,
        moment: &ThreadMoment<'_>,
        frames: &mut Vec<FrameNumber>,
    ) {
        self.push_as(addresses, moment, false, frames);
    }

    #[inline(always)]
    fn push_as(
        &mut self,
        addresses: &SampleAddresses<'_>,
        moment: &ThreadMoment<'_>,
        reduces: bool,
        frames: &mut Vec<FrameNumber>,
    ) -> usize {
        let Self {
            work,
            by_address,
            by_frame,
        } = self;
        // The limit on what is set aside keeps versions far below the highest bit.
        addresses.for_each(|context, address| {
            let space = moment.spaces[context as usize];
            let number =
                by_address.number(space.version << 1 | u32::from(reduces), address, || {
                    find_frame(work, by_frame, space, address, reduces).0
                });
            frames.push(FrameNumber(number));
        })
    }
}

#[inline(never)]
fn find_frame(
    work: &SharedWork<'_>,
    known: &mut Map<(ModuleId, u64), FrameNumber>,
    space: &VersionedSpace,
    address: u64,
    reduces: bool,
) -> FrameNumber {
    let SummingContext {
        catalog, unwinder, ..
    } = work.context;
    let Frame::Address {
        module,
        mut address,
    } = space.mappings.frame(address, false)
    else {
        unreachable!("mappings give addresses");
    };
    if reduces {
        address = unwinder.reduced_address(catalog, module, address);
    }
    *known
        .entry((module, address))
        .or_insert_with(|| work.frames.number(catalog, module, address))
}

/// Whether a walk by frame pointer ends, or leaves every module, before it is surely sound.
#[inline(always)]
fn is_short(frames: &[FrameNumber]) -> bool {
    let walked = frames.iter().filter(|frame| !frame.is_in_kernel());
    let mapped = walked.take_while(|frame| frame.is_mapped());
    mapped.take(SOUND_WALK_FRAMES).count() < SOUND_WALK_FRAMES
}
