//! Lists the addresses of a sample's stack, from its call chain, its branch records and its user
//! part.

use super::user_part::UserPart;
use crate::input::formats::perf::layout::attr::{EventAttr, PerfSample};
use crate::input::formats::perf::layout::markers::{
    ChainContext, FIRST_MARKER, USER, USER_DEFERRED,
};
use crate::input::formats::perf::layout::words::{PerfRecord, numbers};
use crate::input::{LINK_REGISTER, Unwind};
use crate::model::{AddressSpace, Catalog};

/// Takes the addresses of a stack, innermost first. Any closure over a context and an address does.
pub trait TakeAddresses {
    fn take(&mut self, context: ChainContext, address: u64);

    /// Takes the return addresses that `words` start with, each moved back by one byte into its
    /// call, and returns how many there are.
    #[inline(always)]
    fn take_returns(&mut self, context: ChainContext, words: &[[u8; 8]]) -> usize {
        let addresses = numbers(words.as_flattened()).take_while(|&word| word < FIRST_MARKER);
        addresses
            .map(|address| self.take(context, address.saturating_sub(1)))
            .count()
    }
}

impl<F: FnMut(ChainContext, u64)> TakeAddresses for F {
    #[inline(always)]
    fn take(&mut self, context: ChainContext, address: u64) {
        self(context, address)
    }
}

/// All that a sample's stack is made from.
pub struct SampleAddresses<'a> {
    sample: &'a PerfSample<'a>,
    user_part: &'a UserPart,
    /// Whose code the sample was taken in.
    own: ChainContext,
    /// The caller of the innermost user function, if only a register had it.
    linked_caller: Option<u64>,
}

impl<'a> SampleAddresses<'a> {
    /// `user_part` has the user frames that are not in the sample's own chain, and `user` the
    /// mappings of its process.
    #[inline(always)]
    pub fn new(
        (catalog, unwinder, user): (&Catalog, &dyn Unwind, &AddressSpace),
        (attr, record): (&EventAttr, &PerfRecord<'_>),
        sample: &'a PerfSample<'a>,
        user_part: &'a UserPart,
    ) -> Self {
        let with = |linked_caller| Self {
            sample,
            user_part,
            own: match record.is_in_kernel() {
                true => ChainContext::Kernel,
                false => ChainContext::User,
            },
            linked_caller,
        };
        // The value that is returned is built last, since moving one that has just been written
        // stalls the CPU.
        with(match attr.has_link_register() {
            true => with(None).find_linked_caller(attr, |leaf, link| {
                unwinder.caller_in_register(catalog, user, leaf, link)
            }),
            false => None,
        })
    }

    /// On AArch64, a function that has made no frame has its caller in a register. `caller_of` is
    /// given the innermost user address and the value of that register.
    #[inline(never)]
    fn find_linked_caller(
        &self,
        attr: &EventAttr,
        caller_of: impl FnOnce(u64, u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut innermost = Vec::new();
        self.give_chain(&mut |context, address| {
            if context == ChainContext::User && innermost.len() < 2 {
                innermost.push(address);
            }
        });
        let position = (attr.register_mask & ((1 << LINK_REGISTER) - 1)).count_ones();
        let link = numbers(self.sample.registers).nth(position as usize)?;
        // Unwind tables may lag a few instructions behind a prologue, and then the chain has the
        // caller already.
        caller_of(*innermost.first()?, link)
            .filter(|caller| innermost.get(1) != Some(&caller.saturating_sub(1)))
    }

    #[inline(always)]
    fn has_user_part(&self) -> bool {
        matches!(self.user_part, UserPart::Deferred(_) | UserPart::Unwound(_))
    }

    /// Gives `taker` all the addresses, and returns how many of them the kernel put in the chain.
    #[inline(always)]
    pub fn give_to(&self, taker: &mut impl TakeAddresses) -> usize {
        let depth = self.give_chain(taker);
        if depth == 0 || self.has_user_part() || !self.sample.calls.is_empty() {
            self.give_rest(depth == 0, taker);
        }
        depth
    }

    #[inline(always)]
    fn give_chain(&self, taker: &mut impl TakeAddresses) -> usize {
        let mut words = self.sample.chain.as_chunks().0;
        let mut context = self.own;
        let mut depth = 0;
        while let Some(&word) = words.split_off_first() {
            match u64::from_le_bytes(word) {
                exact @ ..FIRST_MARKER => {
                    taker.take(context, exact);
                    let is_user = context == ChainContext::User;
                    if let Some(caller) = self.linked_caller.filter(|_| is_user) {
                        taker.take(context, caller.saturating_sub(1));
                    }
                    // Branch records replace all of the user part but its first address.
                    let returns = match is_user && !self.sample.calls.is_empty() {
                        true => (|_, _| {}).take_returns(context, words),
                        false => taker.take_returns(context, words),
                    };
                    words = &words[returns..];
                    depth += 1 + returns;
                }
                USER if self.has_user_part() => break,
                USER_DEFERRED => break,
                marker => context = ChainContext::after(marker),
            }
        }
        depth
    }

    /// Gives the addresses that are not in the chain. With `is_first`, that had none.
    #[inline(never)]
    fn give_rest(&self, is_first: bool, taker: &mut impl TakeAddresses) {
        if let Some(ip) = self.sample.ip
            && is_first
            && (self.own == ChainContext::Kernel || !self.has_user_part())
        {
            taker.take(self.own, ip);
        }
        let mut take_user = |(depth, address): (usize, u64)| {
            taker.take(
                ChainContext::User,
                address.saturating_sub((depth > 0).into()),
            )
        };
        match self.user_part {
            UserPart::Unwound(walk) => walk.addresses().enumerate().for_each(&mut take_user),
            UserPart::Deferred(chain) => {
                let addresses = chain.iter().copied().filter(|&word| word < FIRST_MARKER);
                addresses.enumerate().for_each(&mut take_user);
            }
            UserPart::None | UserPart::CannotUnwind => {}
        }
        // Each branch record starts with the address of a call that has not returned.
        for call in numbers(self.sample.calls).step_by(3) {
            taker.take(ChainContext::User, call);
        }
    }
}
