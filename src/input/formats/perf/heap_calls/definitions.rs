//! Reads the steps that define the stacks and the sites of a heap.

use super::{DeclaredSite, HeapCallDecoder, HeapContext};
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError, look_up};
use crate::model::sums::SitePart;
use crate::model::{AllocationSite, Event, Lifetime, MAPPING_ALLOCATOR, NO_CPU};

/// The allocating functions, indexed by the number that a site gives.
const FUNCTIONS: [&str; 6] = [
    "malloc",
    "calloc",
    "realloc",
    "aligned",
    "new",
    MAPPING_ALLOCATOR,
];

impl HeapCallDecoder {
    /// Reads the definition of a stack. Each return address is stored as its difference from the
    /// one before, in zigzag encoding.
    pub(super) fn read_stack(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let is_cut = steps.next()? != 0;
        let key = self.next_key.take();
        if let Some(&(_, stack)) = key.and_then(|key| context.catalog.stack_keys.get(&key)) {
            (0..steps.next()?).try_for_each(|_| steps.next().map(drop))?;
            self.stacks.push(stack);
            return Ok(());
        }
        self.all_stacks += 1;
        self.cut_stacks += u64::from(is_cut);
        let space = context.machine.space(Some(self.pid));
        let mut frames = Vec::new();
        let mut address = 0u64;
        for _ in 0..steps.next()? {
            let change = steps.next()?;
            address = address.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
            frames.push(context.machine.frame(
                context.catalog,
                &mut self.cache,
                space,
                address.saturating_sub(1),
            ));
        }
        let stack = context.catalog.stack(&frames)?;
        let keyed = key.map(|key| (key, (self.pid, stack)));
        context.catalog.stack_keys.extend(keyed);
        self.stacks.push(stack);
        Ok(())
    }

    pub(super) fn read_site(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        HeapContext {
            catalog, machine, ..
        }: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let owner = self.next_owner.take();
        let stack = look_up(&self.stacks, steps.next()?)?;
        let function = look_up(&FUNCTIONS, steps.next()?)?;
        let alignment = match steps.next()? {
            0 => 0,
            power @ 1..64 => 1 << power,
            _ => return Err(PacketError::Damage),
        };
        let requested = steps.next()?;
        let allocated = Some(steps.next()?).filter(|&given| given != 0);
        let copied = match function == "realloc" && catalog.describes_churn {
            true => steps.next()?,
            false => 0,
        };
        let allocator = catalog.strings.intern(function);
        let site = AllocationSite {
            stack,
            // A thread that is no longer known has a site already, or else its blocks are in a
            // pool.
            thread: owner
                .and_then(|tid| machine.known_thread(catalog, self.pid, tid))
                .unwrap_or(self.thread),
            cpu: NO_CPU,
            allocator,
            requested,
            allocated,
            alignment,
            copied,
            part: SitePart::Whole,
        };
        let tid = owner.map_or(catalog[self.thread].id, u64::from);
        self.sites.push(DeclaredSite {
            site: match &mut self.identities {
                Some(identities) => identities.intern(catalog, site, tid),
                None => catalog.site(site),
            },
            is_mapping: function == MAPPING_ALLOCATOR,
            lifetime: Lifetime::UNKNOWN,
        });
        Ok(())
    }

    pub(super) fn read_found(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let (stack, size) = (look_up(&self.stacks, steps.next()?)?, steps.next()?);
        let allocator = context.catalog.strings.intern(FUNCTIONS[0]);
        let site = context.catalog.site(AllocationSite {
            stack,
            thread: self.thread,
            cpu: NO_CPU,
            allocator,
            requested: size,
            allocated: Some(size),
            ..AllocationSite::default()
        });
        self.sites.push(DeclaredSite {
            site,
            is_mapping: false,
            lifetime: Lifetime::UNKNOWN,
        });
        let count = u32::try_from(steps.next()?).map_err(|_| PacketError::Damage)?;
        self.found_sites.insert(site);
        if let Some((scan, decoder)) = &mut self.interim.open {
            scan.found.push((site, count.into()));
            return decoder.count(size_of_val(&scan.found[0]));
        }
        let event = Event {
            time: self.time,
            ..Event::of_found_blocks(context.catalog, self.found, site, count.into())
        };
        self.send_run(context)?;
        Ok(context.sink.event(context.catalog, &event)?)
    }
}
