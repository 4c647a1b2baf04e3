//! From a sample's call chain, branch records or stack copy to a stack of frames.

use super::attr::{Attr, Sample};
use super::machine::{Machine, Space};
use super::words::{Record, numbers};
use crate::input::linux::warn_of_cut_stacks;
use crate::input::{Cpu, Unwind, UserState};
use crate::model::{Catalog, FrameId, Result, StackId, counted};

/// Values in a call chain that say whose addresses follow.
const FIRST_MARKER: u64 = -4095i64 as u64;
const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
/// The user part comes in a later record, which the number after this marker identifies.
const USER_DEFERRED: u64 = -640i64 as u64;

const CACHE_BITS: u32 = 16;

/// The cookie of the record that will complete this sample's chain, if it is incomplete.
pub fn deferred_cookie(sample: &Sample<'_>) -> Option<u64> {
    let mut last = numbers(sample.chain).rev();
    last.next().filter(|_| last.next() == Some(USER_DEFERRED))
}

/// Whether a sample's stack follows from its chain alone: that has a frame, says whose it is, and lacks nothing.
#[inline]
pub fn is_self_contained(sample: &Sample<'_>) -> bool {
    let mut chain = numbers(sample.chain);
    let starts_well = chain.next() >= Some(FIRST_MARKER) && chain.next().is_some_and(|first| first < FIRST_MARKER);
    starts_well && sample.calls.is_empty() && deferred_cookie(sample).is_none()
}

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

pub struct StackBuilder {
    /// By the number of a chain: the versions of the kernel's and the process's spaces, and its stack in those.
    chains: Vec<Option<([u32; 2], StackId)>>,
    /// The frames of recent addresses: an address, then its space's version and one more than its frame.
    cache: Vec<[u64; 2]>,
    frames: Vec<FrameId>,
    /// Chains that reached the kernel's limit, and that limit.
    cut: (u64, usize),
    ran_out: u64,
    unsupported: u64,
}

impl StackBuilder {
    pub fn new() -> Self {
        Self {
            chains: Vec::new(),
            cache: vec![[0; 2]; 1 << CACHE_BITS],
            frames: Vec::new(),
            cut: (0, 0),
            ran_out: 0,
            unsupported: 0,
        }
    }

    #[inline(always)]
    fn push(&mut self, catalog: &mut Catalog, machine: &Machine, space: &Space, address: u64) {
        let slot = &mut self.cache[((address ^ u64::from(space.version) << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (64 - CACHE_BITS)) as usize];
        if slot[0] != address || (slot[1] >> 32) as u32 != space.version || slot[1] as u32 == 0 {
            *slot = [
                address,
                u64::from(space.version) << 32 | u64::from(catalog.frame(machine.frame(space, address)).0 + 1),
            ];
        }
        self.frames.push(FrameId(slot[1] as u32 - 1));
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
        // The two markers of context are not frames.
        let is_frame = |address: &u64| *address < FIRST_MARKER;
        if sample.chain.len() / 8 >= attr.most_frames
            && numbers(sample.chain).filter(is_frame).count() >= attr.most_frames
        {
            self.cut = (self.cut.0 + 1, attr.most_frames);
        }
        self.ran_out += u64::from(unwound.ran_out);
        self.unsupported += u64::from(unwound.is_unsupported);
        let Some(chain) = record.chain.map(|chain| chain as usize) else {
            self.build(catalog, machine, record.is_in_kernel(), sample, unwound);
            return catalog.stack(&self.frames);
        };
        let versions = [machine.space(None).version, machine.space(Some(sample.stamp.pid)).version];
        self.chains.resize(self.chains.len().max(chain + 1), None);
        match self.chains[chain] {
            Some((known, stack)) if known == versions => Ok(stack),
            earlier => {
                self.build(catalog, machine, record.is_in_kernel(), sample, unwound);
                let stack =
                    if earlier.is_some() { catalog.stack(&self.frames) } else { catalog.new_stack(&self.frames) }?;
                Ok(self.chains[chain].insert((versions, stack)).1)
            }
        }
    }

    fn build(
        &mut self,
        catalog: &mut Catalog,
        machine: &Machine,
        in_kernel: bool,
        sample: &Sample<'_>,
        unwound: &Unwound,
    ) {
        let (user, kernel, foreign) =
            (machine.space(Some(sample.stamp.pid)), machine.space(None), machine.space(Some(u32::MAX)));
        let own = if in_kernel { kernel } else { user };
        let (mut space, mut is_return) = (own, false);
        self.frames.clear();
        for address in numbers(sample.chain) {
            if address < FIRST_MARKER {
                self.push(catalog, machine, space, address.saturating_sub(is_return.into()));
                is_return = true;
                // Branch records replace all of the user part but its first address.
                if !sample.calls.is_empty() && std::ptr::eq(space, user) {
                    break;
                }
                continue;
            }
            (space, is_return) = match address {
                USER if !unwound.addresses.is_empty() => break,
                USER_DEFERRED => break,
                KERNEL => (kernel, false),
                USER => (user, false),
                _ => (foreign, false),
            };
        }
        if let Some(ip) = sample.ip.filter(|_| self.frames.is_empty() && (in_kernel || unwound.addresses.is_empty())) {
            self.push(catalog, machine, own, ip);
        }
        for (depth, &address) in unwound.addresses.iter().enumerate() {
            self.push(catalog, machine, user, address.saturating_sub((depth > 0).into()));
        }
        // Each branch record starts with the address of a call that has not returned.
        numbers(sample.calls).step_by(3).for_each(|call| self.push(catalog, machine, user, call));
    }

    pub fn finish(self, catalog: &mut Catalog) {
        warn_of_cut_stacks(catalog, self.cut.0, self.cut.1);
        catalog.cut_stacks += self.ran_out;
        if let count @ 1.. = self.ran_out {
            catalog.warn(format!(
                "the end of the copy cut the outermost callers off {}; copy more with --call-graph dwarf,65528",
                counted(count, "stack")
            ));
        }
        if let count @ 1.. = self.unsupported {
            catalog.warn(format!("{count} stack copies are not from x86-64 or AArch64 code and were not unwound; read `perf script` text instead"));
        }
    }
}
