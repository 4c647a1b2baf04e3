//! From a sample's call chain, branch records or stack copy to a stack of frames.

use super::address_cache::AddressCache;
use super::attr::{Attr, Sample};
use super::chains::Chains;
use super::cuts::Cuts;
use super::machine::{Machine, Space, Versions};
use super::markers::{FIRST_MARKER, KERNEL, USER, USER_DEFERRED, is_marked_cut};
use super::stitch::Stitcher;
use super::words::{Record, numbers};
use crate::diagnostics::Result;
use crate::input::{LINK_REGISTER, Unwind, Walk};
use crate::model::{Catalog, FrameId, StackId};

/// The user's frames of a sample, where they are not in its own chain.
#[derive(Default)]
pub enum UserPart {
    #[default]
    None,
    /// From a later record.
    Deferred(Vec<u64>),
    Walked(Walk),
    /// A copy that we cannot unwind.
    Foreign,
}

pub struct StackBuilder<'a> {
    pub chains: Chains,
    unwinder: &'a dyn Unwind,
    pub stitcher: Option<Stitcher>,
    cache: AddressCache,
    frames: Vec<FrameId>,
    cuts: Cuts,
}

impl<'a> StackBuilder<'a> {
    pub fn new(unwinder: &'a dyn Unwind) -> Self {
        Self {
            chains: Chains::default(),
            unwinder,
            stitcher: unwinder.stitches().then(Stitcher::default),
            cache: AddressCache::default(),
            frames: Vec::new(),
            cuts: Cuts::default(),
        }
    }

    /// The stack of a sample in the process `pid` whose chain has a number. `versions` are those of its spaces.
    #[inline(always)]
    pub fn numbered(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        attr: &Attr,
        (pid, versions): (u32, Versions),
        chain: u32,
    ) -> Result<StackId> {
        let found = match self.chains.known(chain, versions) {
            Some(known) => known,
            None => self
                .chains
                .build(catalog, machine, &mut self.cache, pid, chain)?,
        };
        self.cuts
            .count_chain(attr, found.depth.into(), found.is_marked_cut);
        Ok(found.stack)
    }

    #[inline]
    pub fn stack(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        (attr, record): (&Attr, &Record<'_>),
        sample: &Sample<'_>,
        mut user_part: UserPart,
    ) -> Result<StackId> {
        if let Some(chain) = record.chain {
            let pid = sample.stamp.pid;
            let versions = Versions::of(machine.space(None), machine.space(Some(pid)));
            return self.numbered(catalog, machine, attr, (pid, versions), chain);
        }
        if let (Some(stitcher), UserPart::Walked(walk)) = (&mut self.stitcher, &mut user_part) {
            stitcher.join(sample.stamp.tid, walk);
        }
        let depth = self.build(catalog, machine, (attr, record), sample, &user_part);
        self.cuts
            .count_chain(attr, depth, is_marked_cut(sample.chain));
        self.cuts.count_user_part(attr, &user_part);
        catalog.stack(&self.frames)
    }

    /// Fills `frames`, and returns how many addresses the kernel put in the chain.
    fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        (attr, record): (&Attr, &Record<'_>),
        sample: &Sample<'_>,
        user_part: &UserPart,
    ) -> usize {
        let in_kernel = record.is_in_kernel();
        let has_user_part = matches!(user_part, UserPart::Deferred(_) | UserPart::Walked(_));
        let user = machine.space(Some(sample.stamp.pid));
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
            let most = if is_user && !sample.calls.is_empty() {
                1
            } else {
                count
            };
            let addresses = numbers(&rest[..8 * count.min(most)]);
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
            UserPart::Walked(walk) => self.push((catalog, machine), user, walk.addresses(), 1),
            UserPart::Deferred(chain) => {
                let addresses = chain
                    .iter()
                    .copied()
                    .filter(|&address| address < FIRST_MARKER);
                self.push((catalog, machine), user, addresses, 1);
            }
            UserPart::None | UserPart::Foreign => {}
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

    /// Appends a user chain from AArch64, where a function that has made no frame has its caller in a register.
    fn push_with_link(
        &mut self,
        (catalog, machine): (&mut Catalog, &Machine),
        attr: &Attr,
        sample: &Sample<'_>,
        mut addresses: impl Iterator<Item = u64> + Clone,
    ) {
        let space = machine.space(Some(sample.stamp.pid));
        let Some(leaf) = addresses.next() else { return };
        let position = (attr.register_mask & ((1 << LINK_REGISTER) - 1)).count_ones();
        let link = numbers(sample.registers).nth(position as usize);
        let caller = link.and_then(|link| {
            self.unwinder
                .caller_in_register(catalog, &space.mappings, leaf, link)
        });
        // Tables may lag a few instructions behind a prologue, and then the chain has the caller already.
        let caller = caller.filter(|&caller| addresses.clone().next() != Some(caller));
        self.push(
            (catalog, machine),
            space,
            std::iter::once(leaf).chain(caller).chain(addresses),
            1,
        );
    }

    /// Appends the frames at `addresses`, of which all are return addresses but the first `exact` ones.
    #[inline(always)]
    fn push(
        &mut self,
        (catalog, machine): (&mut Catalog, &Machine),
        space: &Space,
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

    pub fn finish(self, catalog: &mut Catalog) {
        self.cuts.report(catalog, self.stitcher.is_some());
    }
}
