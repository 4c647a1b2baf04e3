//! Builds a sample's stack of frames from its call chain, its branch records or its stack copy.

mod chains;
pub mod copies;
pub mod deferred;
mod stitch;
mod truncation;
pub mod user_part;

use chains::ChainTable;
use stitch::StackStitcher;
use truncation::TruncationCounts;
use user_part::UserPart;

use super::layout::attr::{EventAttr, PerfSample};
use super::layout::markers::{FIRST_MARKER, KERNEL, USER, USER_DEFERRED, is_marked_cut};
use super::layout::words::{PerfRecord, numbers};
use super::machine::address_cache::AddressCache;
use super::machine::{MachineState, SpaceVersions, VersionedSpace};
use crate::diagnostics::Result;
use crate::input::{LINK_REGISTER, Unwind};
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
    truncations: TruncationCounts,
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
        let depth = self.build(catalog, machine, (attr, record), sample, &user_part);
        self.truncations
            .count_chain(attr, depth, is_marked_cut(sample.chain));
        self.truncations.count_user_part(attr, &user_part);
        catalog.stack(&self.frames)
    }

    /// Fills `frames`, and returns how many addresses the kernel put in the chain.
    fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &MachineState,
        (attr, record): (&EventAttr, &PerfRecord<'_>),
        sample: &PerfSample<'_>,
        user_part: &UserPart,
    ) -> usize {
        let in_kernel = record.is_in_kernel();
        let has_user_part = matches!(user_part, UserPart::Deferred(_) | UserPart::Unwound(_));
        let user = machine.space(Some(sample.sample_id.pid));
        let kernel = machine.space(None);
        let foreign = machine.space(Some(u32::MAX));
        let own = if in_kernel { kernel } else { user };
        let mut space = own;
        let mut rest = sample.chain;
        let mut depth = 0;
        self.frames.clear();
        loop {
            let count = numbers(rest)
                .take_while(|&address| address < FIRST_MARKER)
                .count();
            // Branch records replace all of the user part but its first address.
            let is_user = std::ptr::eq(space, user);
            let limit = if is_user && !sample.calls.is_empty() {
                1
            } else {
                count
            };
            let addresses = numbers(&rest[..8 * count.min(limit)]);
            if is_user && attr.has_link_register() {
                self.push_with_link((catalog, machine), attr, sample, addresses);
            } else {
                self.push((catalog, machine), space, addresses, 1);
            }
            depth += count;
            space = match numbers(rest).nth(count) {
                Some(USER) if !has_user_part => user,
                None | Some(USER | USER_DEFERRED) => break,
                Some(KERNEL) => kernel,
                Some(_) => foreign,
            };
            rest = &rest[8 * (count + 1)..];
        }
        let ip = sample
            .ip
            .filter(|_| self.frames.is_empty() && (in_kernel || !has_user_part));
        self.push((catalog, machine), own, ip.into_iter(), 1);
        match user_part {
            UserPart::Unwound(walk) => self.push((catalog, machine), user, walk.addresses(), 1),
            UserPart::Deferred(chain) => {
                let addresses = chain
                    .iter()
                    .copied()
                    .filter(|&address| address < FIRST_MARKER);
                self.push((catalog, machine), user, addresses, 1);
            }
            UserPart::None | UserPart::CannotUnwind => {}
        }
        // Each branch record starts with the address of a call that has not returned.
        self.push(
            (catalog, machine),
            user,
            numbers(sample.calls).step_by(3),
            usize::MAX,
        );
        depth
    }

    /// Appends a user chain from AArch64, where a function that has made no frame has its caller in
    /// a register.
    fn push_with_link(
        &mut self,
        (catalog, machine): (&mut Catalog, &MachineState),
        attr: &EventAttr,
        sample: &PerfSample<'_>,
        mut addresses: impl Iterator<Item = u64> + Clone,
    ) {
        let space = machine.space(Some(sample.sample_id.pid));
        let Some(leaf) = addresses.next() else { return };
        let position = (attr.register_mask & ((1 << LINK_REGISTER) - 1)).count_ones();
        let link = numbers(sample.registers).nth(position as usize);
        let caller = link.and_then(|link| {
            self.unwinder
                .caller_in_register(catalog, &space.mappings, leaf, link)
        });
        // Unwind tables may lag a few instructions behind a prologue, and then the chain has the
        // caller already.
        let caller = caller.filter(|&caller| addresses.clone().next() != Some(caller));
        self.push(
            (catalog, machine),
            space,
            std::iter::once(leaf).chain(caller).chain(addresses),
            1,
        );
    }

    /// Appends the frames at `addresses`. The first `exact` of them are taken as they are. The rest
    /// are return addresses, and are moved back by one byte, into their calls.
    #[inline(always)]
    fn push(
        &mut self,
        (catalog, machine): (&mut Catalog, &MachineState),
        space: &VersionedSpace,
        addresses: impl Iterator<Item = u64>,
        exact: usize,
    ) {
        let cache = &mut self.cache;
        self.frames
            .extend(addresses.enumerate().map(|(depth, address)| {
                let address = address.saturating_sub((depth >= exact).into());
                machine.frame(catalog, cache, space, address)
            }));
    }

    pub fn count_past(&mut self, losses: PastLosses) {
        self.truncations.count_past(losses);
    }

    /// Warns of the stacks that were truncated.
    pub fn finish(self, catalog: &mut Catalog) {
        self.truncations.report(catalog, self.stitcher.is_some());
    }
}
