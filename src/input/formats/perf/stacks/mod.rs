//! Builds a sample's stack of frames from its call chain, its branch records or its stack copy.

pub mod addresses;
mod chains;
pub mod copies;
pub mod deferred;
mod stitch;
pub mod truncation;
pub mod user_part;

use addresses::SampleAddresses;
use chains::ChainTable;
use stitch::StackStitcher;
use truncation::TruncationCounts;
use user_part::UserPart;

use super::layout::attr::{EventAttr, PerfSample};
use super::layout::markers::{ChainContext, is_marked_cut};
use super::layout::words::PerfRecord;
use super::machine::address_cache::AddressCache;
use super::machine::{MachineState, SpaceVersions};
use crate::diagnostics::Result;
use crate::input::Unwind;
use crate::model::sums::PastLosses;
use crate::model::{Catalog, FrameId, StackId};

/// Makes the stacks of a recording's samples, and counts those that are truncated.
pub struct StackBuilder<'a> {
    /// The call chains that the scanning thread numbered.
    pub chains: ChainTable,
    unwinder: &'a dyn Unwind,
    /// Completes truncated stacks, if `--stitch` was given.
    pub stitcher: Option<StackStitcher>,
    /// The frame at each recent address, by the version of its space.
    cache: AddressCache,
    /// A scratch buffer for the frames of one stack, innermost first.
    frames: Vec<FrameId>,
    pub truncations: TruncationCounts,
}

impl<'a> StackBuilder<'a> {
    pub fn new(unwinder: &'a dyn Unwind) -> Self {
        Self {
            chains: ChainTable::default(),
            unwinder,
            stitcher: unwinder.stitches().then(StackStitcher::default),
            cache: AddressCache::default(),
            frames: Vec::new(),
            truncations: TruncationCounts::default(),
        }
    }

    /// The stack of a sample whose call chain has a number. `versions` are those of the spaces of
    /// its process, `pid`.
    #[inline(always)]
    pub fn numbered(
        &mut self,
        catalog: &mut Catalog,
        machine: &MachineState,
        attr: &EventAttr,
        (pid, versions): (u32, SpaceVersions),
        chain: u32,
    ) -> Result<StackId> {
        let found = match self.chains.known(chain, versions) {
            Some(known) => known,
            None => self
                .chains
                .build(catalog, machine, &mut self.cache, pid, chain)?,
        };
        self.truncations
            .count_chain(attr, found.depth.into(), found.is_marked_cut);
        Ok(found.stack)
    }

    /// The stack of any sample that was stored whole. `user_part` has the user frames that are not
    /// in its own chain.
    #[inline]
    pub fn stack(
        &mut self,
        catalog: &mut Catalog,
        machine: &MachineState,
        (attr, record): (&EventAttr, &PerfRecord<'_>),
        sample: &PerfSample<'_>,
        mut user_part: UserPart,
    ) -> Result<StackId> {
        if let Some(chain) = record.chain {
            let pid = sample.sample_id.pid;
            let versions = SpaceVersions::of(machine.space(None), machine.space(Some(pid)));
            return self.numbered(catalog, machine, attr, (pid, versions), chain);
        }
        if let (Some(stitcher), UserPart::Unwound(walk)) = (&mut self.stitcher, &mut user_part) {
            stitcher.join(sample.sample_id.tid, walk);
        }
        let spaces = machine.spaces(sample.sample_id.pid);
        let user = &spaces[ChainContext::User as usize].mappings;
        let binaries = (&*catalog, self.unwinder, &**user);
        let addresses = SampleAddresses::new(binaries, (attr, record), sample, &user_part);
        self.frames.clear();
        let depth = addresses.give_to(&mut |context, address| {
            let space = spaces[context as usize];
            let frame = machine.frame(catalog, &mut self.cache, space, address);
            self.frames.push(frame);
        });
        self.truncations
            .count_chain(attr, depth, is_marked_cut(sample.chain));
        self.truncations.count_user_part(attr, &user_part);
        catalog.stack(&self.frames)
    }

    pub fn count_past(&mut self, losses: PastLosses) {
        self.truncations.count_past(losses);
    }

    /// Warns of the stacks that were truncated.
    pub fn finish(self, catalog: &mut Catalog) {
        self.truncations.report(catalog, self.stitcher.is_some());
    }
}
