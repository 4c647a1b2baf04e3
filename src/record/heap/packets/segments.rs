//! Numbers stacks and sites anew in each segment of a recording of fixed size.
//!
//! The older segments are summed and dropped, so each must define all that it refers to. The
//! collector goes on using one number for a stack or a site. These tables keep its definition, and
//! repeat that the first time that a segment needs it.

use super::{PacketEncoder, PacketSite, put};
use crate::input::formats::perf::heap_calls::step;
use crate::model::Lifetime;

/// The number that something has in the segment that last defined it.
#[derive(Clone, Copy, Default)]
struct LocalNumber {
    /// Segments count from 1.
    segment: u32,
    number: u32,
}

struct KeptStack {
    key: u64,
    /// The step that defines it.
    definition: Box<[u8]>,
    local: LocalNumber,
}

struct KeptSite {
    site: PacketSite,
    tid: u32,
    local: LocalNumber,
    /// How long its last freed block in that segment lived.
    lifetime: Lifetime,
}

/// Items by number. The number of one that is forgotten is used again.
struct Slots<T> {
    items: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl<T> Slots<T> {
    fn add(&mut self, item: T) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.items.push(None);
            self.items.len() as u32 - 1
        });
        self.items[number as usize] = Some(item);
        number
    }

    #[inline]
    fn get(&mut self, number: u32) -> &mut T {
        let item = self.items[number as usize].as_mut();
        item.expect("only numbers that nothing refers to are forgotten")
    }

    fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    fn keep_only(&mut self, used: impl Iterator<Item = u32>) {
        let mut is_used = vec![false; self.items.len()];
        used.for_each(|number| is_used[number as usize] = true);
        for (number, (item, is_used)) in (0..).zip(self.items.iter_mut().zip(is_used)) {
            self.free.extend(item.take_if(|_| !is_used).map(|_| number));
        }
    }
}

#[derive(Default)]
pub struct SegmentTables {
    segment: u32,
    /// Whether the open segment has had its first step.
    has_begun: bool,
    stacks: Slots<KeptStack>,
    sites: Slots<KeptSite>,
    keys: u64,
}

impl SegmentTables {
    /// Whether a segment begins with the next step. If so, it has begun from now on.
    pub fn begins(&mut self) -> bool {
        self.segment += u32::from(!self.has_begun);
        !std::mem::replace(&mut self.has_begun, true)
    }

    pub fn end_segment(&mut self) {
        self.has_begun = false;
    }

    pub fn add_stack(&mut self, definition: Box<[u8]>) -> u32 {
        self.keys += 1;
        self.stacks.add(KeptStack {
            key: self.keys,
            definition,
            local: LocalNumber::default(),
        })
    }

    /// Adds a site of the thread `tid`. One that the open segment has defined has its `number`
    /// there.
    pub fn add_site(&mut self, site: PacketSite, tid: u32, number: Option<u32>) -> u32 {
        let segment = self.segment;
        self.sites.add(KeptSite {
            site,
            tid,
            local: number.map_or(LocalNumber::default(), |number| LocalNumber {
                segment,
                number,
            }),
            lifetime: Lifetime::UNKNOWN,
        })
    }

    /// How many stacks and sites it has.
    pub fn len(&self) -> usize {
        self.stacks.len() + self.sites.len()
    }

    pub fn keep_only(
        &mut self,
        stacks: impl Iterator<Item = u32>,
        sites: impl Iterator<Item = u32>,
    ) {
        self.stacks.keep_only(stacks);
        self.sites.keep_only(sites);
    }
}

impl PacketEncoder {
    /// The number that the steps which follow have for `stack`.
    pub(super) fn local_stack(&mut self, stack: u32) -> u32 {
        let Some(tables) = &mut self.segments else {
            return stack;
        };
        let (segment, kept) = (tables.segment, tables.stacks.get(stack));
        if kept.local.segment == segment {
            return kept.local.number;
        }
        kept.local = LocalNumber {
            segment,
            number: self.stacks,
        };
        let (key, definition) = (kept.key, kept.definition.clone());
        // One call can need many definitions, as when it unmaps many regions.
        self.make_room();
        self.step(step::KEY, &[key]);
        self.steps.extend(definition);
        self.stacks += 1;
        self.stacks - 1
    }

    /// The number that the steps which follow have for `site`.
    #[inline(always)]
    pub(super) fn local_site(&mut self, site: u32) -> u32 {
        let Some(tables) = &mut self.segments else {
            return site;
        };
        let (segment, kept) = (tables.segment, tables.sites.get(site));
        if kept.local.segment != segment {
            (kept.local, kept.lifetime) = (
                LocalNumber {
                    segment,
                    number: self.sites,
                },
                Lifetime::UNKNOWN,
            );
            let (site, tid) = (kept.site, kept.tid);
            return self.define_again(site, tid);
        }
        kept.local.number
    }

    #[cold]
    fn define_again(&mut self, site: PacketSite, tid: u32) -> u32 {
        let stack = self.local_stack(site.stack);
        self.make_room();
        if self.thread.is_none_or(|thread| thread.tid != tid) {
            self.step(step::OWNER, &[tid.into()]);
        }
        self.define_site(PacketSite { stack, ..site })
    }

    /// Encodes the free of a block of `site`. `is_new` says that its `lifetime` differs from that
    /// of the site's last free, and `is_scanned` that its process's snapshot has the block.
    #[inline(always)]
    pub fn free(&mut self, site: u32, lifetime: Lifetime, mut is_new: bool, is_scanned: bool) {
        let number = self.local_site(site);
        if let Some(tables) = &mut self.segments {
            is_new = std::mem::replace(&mut tables.sites.get(site).lifetime, lifetime) != lifetime;
        }
        if is_new {
            self.step(step::LIFETIME + u64::from(lifetime.number()), &[]);
        }
        match is_scanned {
            true => self.free_scanned(number),
            false => put(&mut self.steps, u64::from(number) << 2 | step::FREE),
        }
    }
}
