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
        let mut addresses = Self {
            sample,
            user_part,
            own: match record.is_in_kernel() {
                true => ChainContext::Kernel,
                false => ChainContext::User,
            },
            linked_caller: None,
        };
        if attr.has_link_register() {
            addresses.linked_caller = addresses.find_linked_caller(attr, |leaf, link| {
                unwinder.caller_in_register(catalog, user, leaf, link)
            });
        }
        addresses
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
        self.for_each_in_chain(&mut |context, address| {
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

    /// Calls `push` with each address, innermost first. A return address is moved back by one byte,
    /// into its call. Returns how many addresses the kernel put in the chain.
    #[inline(always)]
    pub fn for_each(&self, mut push: impl FnMut(ChainContext, u64)) -> usize {
        let depth = self.for_each_in_chain(&mut push);
        if depth == 0 || self.has_user_part() || !self.sample.calls.is_empty() {
            self.for_each_beside_chain(depth == 0, &mut push);
        }
        depth
    }

    #[inline(always)]
    fn for_each_in_chain(&self, push: &mut impl FnMut(ChainContext, u64)) -> usize {
        let mut words = numbers(self.sample.chain);
        let mut context = self.own;
        let mut depth = 0;
        loop {
            let mut word = words.next();
            if let Some(exact @ ..FIRST_MARKER) = word {
                push(context, exact);
                depth += 1;
                word = words.next();
                if context == ChainContext::User {
                    if let Some(caller) = self.linked_caller {
                        push(context, caller.saturating_sub(1));
                    }
                    // Branch records replace all of the user part but its first address.
                    while !self.sample.calls.is_empty() && matches!(word, Some(..FIRST_MARKER)) {
                        depth += 1;
                        word = words.next();
                    }
                }
                while let Some(address @ ..FIRST_MARKER) = word {
                    push(context, address.saturating_sub(1));
                    depth += 1;
                    word = words.next();
                }
            }
            context = match word {
                Some(USER) if self.has_user_part() => return depth,
                None | Some(USER_DEFERRED) => return depth,
                Some(marker) => ChainContext::after(marker),
            };
        }
    }

    #[inline(never)]
    fn for_each_beside_chain(&self, is_first: bool, push: &mut impl FnMut(ChainContext, u64)) {
        if let Some(ip) = self.sample.ip
            && is_first
            && (self.own == ChainContext::Kernel || !self.has_user_part())
        {
            push(self.own, ip);
        }
        let mut push_user = |(depth, address): (usize, u64)| {
            push(
                ChainContext::User,
                address.saturating_sub((depth > 0).into()),
            )
        };
        match self.user_part {
            UserPart::Unwound(walk) => walk.addresses().enumerate().for_each(&mut push_user),
            UserPart::Deferred(chain) => {
                let addresses = chain.iter().copied().filter(|&word| word < FIRST_MARKER);
                addresses.enumerate().for_each(&mut push_user);
            }
            UserPart::None | UserPart::CannotUnwind => {}
        }
        // Each branch record starts with the address of a call that has not returned.
        for call in numbers(self.sample.calls).step_by(3) {
            push(ChainContext::User, call);
        }
    }
}
