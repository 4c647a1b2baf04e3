//! From a sample's call chain, branch records or stack copy to a stack of frames.

use super::address_cache::AddressCache;
use super::attr::{Attr, Sample};
use super::chains::Chains;
use super::machine::{Machine, Space};
use super::markers::{FIRST_MARKER, KERNEL, USER, USER_DEFERRED};
use super::words::{Record, numbers};
use crate::input::linux::warn_of_cut_stacks;
use crate::input::{Cpu, Unwind, UserState};
use crate::model::{Catalog, FrameId, PerfNotice, Result, StackId};

/// A user stack, recovered from its copy.
#[derive(Default)]
pub struct Unwound {
    addresses: Vec<u64>,
    ran_out: bool,
    is_unsupported: bool,
}

impl From<Vec<u64>> for Unwound {
    fn from(mut addresses: Vec<u64>) -> Self {
        addresses.retain(|&address| address < FIRST_MARKER);
        Self { addresses, ..Self::default() }
    }
}

pub fn unwind(
    catalog: &Catalog,
    machine: &Machine,
    unwinder: &dyn Unwind,
    attr: &Attr,
    sample: &Sample<'_>,
) -> Unwound {
    let register = |bit: u32| {
        let index = (attr.register_mask & ((1 << bit) - 1)).count_ones();
        numbers(sample.registers).nth(index as usize).filter(|_| attr.register_mask >> bit & 1 == 1)
    };
    let state = |cpu, [pc, sp, fp, lr]: [u32; 4]| {
        Some(UserState {
            cpu,
            pc: register(pc)?,
            sp: register(sp)?,
            fp: register(fp).unwrap_or(0),
            lr: register(lr).unwrap_or(0),
            stack: sample.stack,
        })
    };
    // A recording that was cut short does not name its processor, but only AArch64's registers go past bit 31.
    let state = match (catalog.host.arch.as_str(), attr.register_mask >> 32) {
        ("x86_64", _) | ("", 0) => state(Cpu::X86_64, [8, 7, 6, 63]),
        ("aarch64" | "arm64" | "", _) => state(Cpu::Aarch64, [32, 31, 29, 30]),
        _ => None,
    };
    let mut unwound = Unwound { is_unsupported: state.is_none() && !sample.stack.is_empty(), ..Unwound::default() };
    if let Some(state) = state {
        let space = &machine.space(Some(sample.stamp.pid)).mappings;
        unwound.ran_out = unwinder.unwind(catalog, space, &state, &mut unwound.addresses);
    }
    unwound
}

#[derive(Default)]
pub struct StackBuilder {
    pub chains: Chains,
    cache: AddressCache,
    frames: Vec<FrameId>,
    /// Chains that reached the kernel's limit, and that limit.
    cut: (u64, usize),
    ran_out: u64,
    unsupported: u64,
}

impl StackBuilder {
    /// The stack of a sample in the process `pid` whose chain has a number.
    #[inline(always)]
    pub fn numbered(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        attr: &Attr,
        pid: u32,
        chain: u32,
    ) -> Result<StackId> {
        let (stack, depth) = self.chains.stack(catalog, machine, &mut self.cache, (pid, chain))?;
        self.count_if_cut(attr, depth);
        Ok(stack)
    }

    #[inline]
    fn count_if_cut(&mut self, attr: &Attr, depth: usize) {
        if depth >= attr.most_frames {
            self.cut = (self.cut.0 + 1, attr.most_frames);
        }
    }

    /// The stack of `sample`. `unwound` is its user part, if that was not in its chain.
    #[inline]
    pub fn stack(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        (attr, record): (&Attr, &Record<'_>),
        sample: &Sample<'_>,
        unwound: &Unwound,
    ) -> Result<StackId> {
        if let Some(chain) = record.chain {
            return self.numbered(catalog, machine, attr, sample.stamp.pid, chain);
        }
        self.ran_out += u64::from(unwound.ran_out);
        self.unsupported += u64::from(unwound.is_unsupported);
        let depth = self.build(catalog, machine, record.is_in_kernel(), sample, unwound);
        self.count_if_cut(attr, depth);
        catalog.stack(&self.frames)
    }

    /// Fills `frames`, and returns how many addresses the kernel put in the chain.
    fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        in_kernel: bool,
        sample: &Sample<'_>,
        unwound: &Unwound,
    ) -> usize {
        let user = machine.space(Some(sample.stamp.pid));
        let kernel = machine.space(None);
        let foreign = machine.space(Some(u32::MAX));
        let own = if in_kernel { kernel } else { user };
        let mut space = own;
        let mut rest = sample.chain;
        let mut depth = 0;
        self.frames.clear();
        loop {
            let count = numbers(rest).take_while(|&address| address < FIRST_MARKER).count();
            // Branch records replace all of the user part but its first address.
            let most = if std::ptr::eq(space, user) && !sample.calls.is_empty() { 1 } else { count };
            self.push((catalog, machine), space, numbers(&rest[..8 * count.min(most)]), 1);
            depth += count;
            space = match numbers(rest).nth(count) {
                Some(USER) if unwound.addresses.is_empty() => user,
                None | Some(USER | USER_DEFERRED) => break,
                Some(KERNEL) => kernel,
                Some(_) => foreign,
            };
            rest = &rest[8 * (count + 1)..];
        }
        let ip = sample.ip.filter(|_| self.frames.is_empty() && (in_kernel || unwound.addresses.is_empty()));
        self.push((catalog, machine), own, ip.into_iter(), 1);
        self.push((catalog, machine), user, unwound.addresses.iter().copied(), 1);
        // Each branch record starts with the address of a call that has not returned.
        self.push((catalog, machine), user, numbers(sample.calls).step_by(3), usize::MAX);
        depth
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
        self.frames.extend(addresses.enumerate().map(|(depth, address)| {
            let address = address.saturating_sub((depth >= exact).into());
            machine.frame(catalog, cache, space, address)
        }));
    }

    pub fn finish(self, catalog: &mut Catalog) {
        warn_of_cut_stacks(catalog, self.cut.0, self.cut.1);
        catalog.cut_stacks += self.ran_out;
        if let count @ 1.. = self.ran_out {
            catalog.warn(PerfNotice::StacksPastCopy { count });
        }
        if let count @ 1.. = self.unsupported {
            catalog.warn(PerfNotice::ForeignStackCopies { count });
        }
    }
}
