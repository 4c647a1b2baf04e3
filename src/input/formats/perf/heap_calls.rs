//! Decodes the allocator calls that `trace record --heap` packs into the payloads of samples. As
//! samples of their own, they would take fifty times the room.
//!
//! Each payload is a *packet*: a short header and a series of *steps*, all in LEB128. A step is an
//! allocation, a free, or a definition that later steps refer to. docs/recording-format.md gives
//! the layout.

use std::io::Read;
use std::sync::Arc;

use super::heap_accounts::AccountDecoder;
use super::heap_numbers::{Leb128Reader, PacketError, look_up};
use super::heap_scan::ScanDecoder;
use super::machine::MachineState;
use super::machine::address_cache::AddressCache;
use crate::diagnostics::{Error, RecordNotice, Result};
use crate::input::shared::linux::LinuxTranslator;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Decode, Event, EventKind, FieldValue, HeapCall,
    HeapLog, KindId, Lifetime, MAPPING_ALLOCATOR, Meaning, NO_CPU, SamplingRate, Sink, SiteId,
    StackId, ThreadId, Unit, blocks_per_sample,
};

/// The name of the event whose samples carry the packets.
pub const EVENT: &str = "trace-heap";
/// Its name in a file from `trace snapshot`.
pub const SNAPSHOT_EVENT: &str = "trace-snapshot";
/// That event's `config`, which is that of perf's software event that counts nothing.
pub const DUMMY: u64 = 9;
/// The version of the layout of packets. Version 2 added the steps of a scan, and version 4 those
/// of a walk of the heap.
pub const VERSION: u64 = 4;
/// The version that added accounts, lifetimes, and the bytes that `realloc` copied.
const CHURN_VERSION: u64 = 3;
/// In a packet's header, says that its steps are not compressed.
pub const PLAIN: u64 = 0;
/// In a packet's header, says that its steps are compressed with deflate.
pub const DEFLATED: u64 = 1;
/// The most that the steps of one packet may decompress to.
const MAX_STEP_BYTES: u64 = 1 << 16;

/// The codes of steps. A step starts with a number whose low two bits are one of the first four
/// codes, and say what its other bits are.
pub mod step {
    /// An allocation. The other bits are the number of its site.
    pub const ALLOCATE: u64 = 0;
    /// A free. The other bits are the number of the site that allocated the block.
    pub const FREE: u64 = 1;
    /// Time passes. The other bits are the nanoseconds.
    pub const WAIT: u64 = 2;
    /// The other bits are one of the codes below, and further numbers follow.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "a reader takes it by elimination")
    )]
    pub const OTHER: u64 = 3;

    /// Gives the process and the thread that make the next calls.
    pub const THREAD: u64 = 0;
    /// Defines the next stack.
    pub const STACK: u64 = 1;
    /// Defines the next site: a stack, a function, an alignment and a size.
    pub const SITE: u64 = 2;
    /// The current process has ended.
    pub const PROCESS_END: u64 = 3;
    /// The current process has been scanned for pointers, and the results follow.
    pub const SCAN: u64 = 4;
    /// Defines the scan's next holder.
    pub const HOLDER: u64 = 5;
    /// Says what the scan found of some blocks of one site.
    pub const SCANNED: u64 = 6;
    /// Gives an account of the current process's resident memory.
    pub const ACCOUNT: u64 = 7;
    /// Says how much free memory the blocks of one site pin in that account.
    pub const PIN: u64 = 8;
    /// Defines the next stack as one frame with a name.
    pub const NAME: u64 = 9;
    /// Defines the next site, and says how many of its blocks a walk of the heap found.
    pub const FOUND: u64 = 10;
    /// This plus the number of a lifetime says how long the block of the next free lived, and those
    /// of its site's later frees.
    pub const LIFETIME: u64 = 16;
    pub const LAST_LIFETIME: u64 = LIFETIME + 7;
}

/// The allocating functions, indexed by the number that a site gives.
const FUNCTIONS: [&str; 6] = [
    "malloc",
    "calloc",
    "realloc",
    "aligned",
    "new",
    MAPPING_ALLOCATOR,
];

/// Whether the perf.data that starts with `head` has the event `name` as its first. The recorder
/// puts its attributes and a copy of its name before the data.
pub fn is_first_event(head: &[u8], name: &str) -> bool {
    let word = |at: u64| {
        let bytes = head.get(usize::try_from(at).ok()?..)?.first_chunk()?;
        Some(u64::from_le_bytes(*bytes))
    };
    let is_dummy = |attr: u64| Some((word(attr)? as u32, word(attr + 8)?) == (SOFTWARE, DUMMY));
    const ATTRS_OFFSET_AT: u64 = 24;
    const SOFTWARE: u32 = 1;
    // The name follows the number of the event's ids, which is 1, and its own length. The same word
    // in the recorder's command line does not.
    let is_name = |at: usize| {
        head[..at]
            .last_chunk::<8>()
            .is_some_and(|it| it[..4] == [1, 0, 0, 0])
    };
    word(ATTRS_OFFSET_AT).and_then(is_dummy) == Some(true)
        && memchr::memmem::find_iter(head, name).any(is_name)
}

/// Decodes the payload of a call's event, which is the size of its block.
#[derive(Debug)]
struct BlockSizeDecoder;

impl Decode for BlockSizeDecoder {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        payload
            .first_chunk()
            .map(|&word| ("len", FieldValue::Int(u64::from_le_bytes(word).into())))
            .into_iter()
            .collect()
    }

    fn describe(&self, payload: &[u8]) -> String {
        format!(
            "len={}",
            payload
                .first_chunk()
                .map_or(0, |&word| u64::from_le_bytes(word))
        )
    }
}

/// Turns the packets of a recording into events. Stacks and sites are numbered across packets, so
/// it must see all of them in order.
pub struct HeapCallDecoder {
    /// The kind of the samples that carry packets.
    pub carrier: KindId,
    /// The kinds of event for `malloc` and its relatives, and for `free`.
    blocks: HeapLog,
    /// The kinds of event for `mmap` and `munmap`.
    mappings: HeapLog,
    /// The kind of event for the blocks that a walk found. Beside a log, they are a side band.
    found: KindId,
    /// The mean number of bytes between sampled allocations, or 0 if all were logged.
    interval: u64,
    /// The stacks, indexed by their numbers in the recording.
    stacks: Vec<StackId>,
    /// The sites, indexed by their numbers in the recording.
    sites: Vec<DeclaredSite>,
    /// How many of the stacks the recorder marked as truncated.
    cut_stacks: u64,
    /// `None` until a process has been scanned.
    scans: Option<ScanDecoder>,
    accounts: AccountDecoder,
    /// What the last step said of the free that follows it.
    next_lifetime: Option<Lifetime>,
    cache: AddressCache,
    /// Calls by one thread at one time, which have not been sent yet.
    run: Vec<HeapCall>,
    time: u64,
    pid: u32,
    thread: ThreadId,
    is_damaged: bool,
}

/// An allocation site that a step has defined.
#[derive(Clone, Copy)]
struct DeclaredSite {
    site: SiteId,
    is_mapping: bool,
    /// How long its last freed block lived.
    lifetime: Lifetime,
}

/// The sink that calls go to, and the state that gives their addresses a meaning.
pub struct HeapContext<'a> {
    pub catalog: &'a mut Catalog,
    pub machine: &'a mut MachineState,
    pub sink: &'a mut dyn Sink,
}

impl HeapCallDecoder {
    /// Declares the kinds of event for the calls, and for the samples that carry them.
    pub fn new(catalog: &mut Catalog, translator: &mut LinuxTranslator) -> Self {
        catalog.has_frees = true;
        let is_snapshot = catalog.conventions.snapshot.is_some();
        catalog.has_times = !is_snapshot;
        let found = is_snapshot.then(|| catalog.declare_kind(EventKind::of_found_blocks()));
        let mut declare = |allocation: &str, free: &str| {
            let kind = |name| EventKind {
                decoder: Some(Arc::new(BlockSizeDecoder)),
                ..EventKind::new(name)
            };
            let allocation = catalog.declare_kind(EventKind {
                unit: Unit::BYTES,
                ..kind(allocation)
            });
            HeapLog {
                allocation,
                free: catalog.declare_kind(kind(free)),
                time: 0,
            }
        };
        let (blocks, mappings) = (
            declare("malloc", "free"),
            declare(MAPPING_ALLOCATOR, "munmap"),
        );
        let carrier = translator.declare(catalog, EventKind::side_band(EVENT));
        Self {
            blocks,
            mappings,
            carrier,
            found: found.unwrap_or(carrier),
            interval: 0,
            stacks: Vec::new(),
            sites: Vec::new(),
            cut_stacks: 0,
            scans: None,
            accounts: AccountDecoder::default(),
            next_lifetime: None,
            cache: AddressCache::default(),
            run: Vec::new(),
            time: 0,
            pid: 0,
            thread: ThreadId::default(),
            is_damaged: false,
        }
    }

    /// Sends the calls in a packet, which is the payload of a sample at `time`.
    pub fn take(&mut self, payload: &[u8], time: u64, mut context: HeapContext<'_>) -> Result<()> {
        // Later packets would count their stacks and sites from a wrong number.
        if self.is_damaged {
            return Ok(());
        }
        self.time = self.time.max(time);
        match self.read_packet(payload, &mut context) {
            Err(PacketError::Other(error)) => return Err(error),
            Err(PacketError::Damage) => {
                self.is_damaged = true;
                context.catalog.mark_truncated(format_args!(
                    "the heap's calls are damaged from the time {time} ns"
                ));
            }
            Ok(()) => {}
        }
        self.send_run(&mut context)
    }

    fn read_packet(
        &mut self,
        payload: &[u8],
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let mut packet = Leb128Reader(payload);
        let version = packet.next()?;
        let is_known = (1..=VERSION).contains(&version);
        if !is_known && self.stacks.is_empty() {
            return Err(Error::input(format!(
                "its heap is in version {version} of the format; a newer trace reads that"
            ))
            .into());
        }
        if self.stacks.is_empty() {
            context.catalog.describes_churn = version >= CHURN_VERSION;
        }
        let interval = packet.next()?;
        if self.stacks.is_empty() && interval != 0 {
            self.interval = interval;
            context.catalog.kinds[self.blocks.allocation.index()].sampled = true;
            context.catalog.sampling = Some(SamplingRate {
                name: "space".into(),
                unit: "bytes".into(),
                period: interval,
            });
            context
                .catalog
                .warn(RecordNotice::HeapIsSampled { interval });
        }
        let storage = packet.next()?;
        let length = usize::try_from(packet.next()?).map_err(|_| PacketError::Damage)?;
        let body = packet
            .0
            .get(..length)
            .filter(|_| is_known && interval == self.interval)
            .ok_or(PacketError::Damage)?;
        let mut inflated = Vec::new();
        let mut steps = Leb128Reader(match storage {
            PLAIN => body,
            DEFLATED => {
                let mut inflater =
                    flate2::bufread::DeflateDecoder::new(body).take(MAX_STEP_BYTES + 1);
                inflater
                    .read_to_end(&mut inflated)
                    .ok()
                    .filter(|&size| size as u64 <= MAX_STEP_BYTES)
                    .ok_or(PacketError::Damage)?;
                &inflated
            }
            _ => return Err(PacketError::Damage),
        });
        while !steps.0.is_empty() {
            self.read_step(&mut steps, context)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_step(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let number = steps.next()?;
        match (number & 3, number >> 2) {
            (kind @ (step::ALLOCATE | step::FREE), site) => {
                let declared = self
                    .sites
                    .get_mut(site as usize)
                    .ok_or(PacketError::Damage)?;
                if let Some(lifetime) = self.next_lifetime.take() {
                    declared.lifetime = lifetime;
                }
                let call = match kind {
                    step::FREE => HeapCall::new(declared.site, true).after(declared.lifetime),
                    _ => HeapCall::new(declared.site, false),
                };
                if declared.is_mapping {
                    self.send_run(context)?;
                    self.send(self.mappings, call, 0, context)?;
                } else {
                    self.run.push(call);
                }
            }
            (step::WAIT, nanoseconds) => {
                self.send_run(context)?;
                self.time = self.time.saturating_add(nanoseconds);
            }
            (_, step::THREAD) => {
                self.send_run(context)?;
                self.pid = steps.next()? as u32;
                self.thread =
                    context
                        .machine
                        .thread(context.catalog, self.pid, steps.next()? as u32);
            }
            (_, step::STACK) => self.read_stack(steps, context)?,
            (_, step::SITE) => self.read_site(steps, context.catalog)?,
            (_, step::NAME) => self
                .stacks
                .push(context.catalog.named_stack(&steps.text()?)?),
            (_, step::FOUND) => self.read_found(steps, context)?,
            (_, step::SCAN) => self.scans.get_or_insert_default().begin_scan(),
            (_, step::HOLDER) => {
                let scans = self.scans.as_mut().ok_or(PacketError::Damage)?;
                scans.read_holder(steps, &self.stacks)?;
            }
            (_, step::SCANNED) => {
                let scans = self.scans.as_mut().ok_or(PacketError::Damage)?;
                scans.read_blocks(steps, |number| Ok(look_up(&self.sites, number)?.site))?;
            }
            (_, code @ step::LIFETIME..=step::LAST_LIFETIME) => {
                self.next_lifetime = Some(Lifetime::from_bits(code as u32));
            }
            (_, step::ACCOUNT) => {
                // An empty account only ends the last one, after a scan that may have taken long.
                if self.accounts.read_account(steps, self.pid, self.time)? > 0 {
                    self.send_side_band(Meaning::HeapSeen, context)?;
                }
            }
            (_, step::PIN) => {
                let site = look_up(&self.sites, steps.next()?)?.site;
                self.accounts.read_pin(steps, site)?;
            }
            (_, step::PROCESS_END) => self.send_side_band(Meaning::ProcessEnd, context)?,
            _ => return Err(PacketError::Damage),
        }
        Ok(())
    }

    /// Sends an event about the current thread's process, after the calls that have gathered.
    fn send_side_band(
        &mut self,
        meaning: Meaning<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<()> {
        self.send_run(context)?;
        let event = Event {
            time: self.time,
            thread: self.thread,
            meaning,
            ..Event::new(self.carrier, StackId::default())
        };
        context.sink.event(context.catalog, &event)
    }

    /// Reads the definition of a stack. Each return address is stored as its difference from the
    /// one before, in zigzag encoding.
    fn read_stack(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        self.cut_stacks += u64::from(steps.next()? != 0);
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
        self.stacks.push(context.catalog.stack(&frames)?);
        Ok(())
    }

    fn read_site(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        catalog: &mut Catalog,
    ) -> Result<(), PacketError> {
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
            thread: self.thread,
            cpu: NO_CPU,
            allocator,
            requested,
            allocated,
            alignment,
            copied,
        };
        self.sites.push(DeclaredSite {
            site: catalog.site(site),
            is_mapping: function == MAPPING_ALLOCATOR,
            lifetime: Lifetime::UNKNOWN,
        });
        Ok(())
    }

    fn read_found(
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
        let event = Event {
            time: self.time,
            ..Event::of_found_blocks(context.catalog, self.found, site, count.into())
        };
        self.send_run(context)?;
        Ok(context.sink.event(context.catalog, &event)?)
    }

    /// Sends the calls that have gathered, in bulk as far as the sink takes them so. Sampled calls
    /// always go one by one, since each has a weight of its own.
    fn send_run(&mut self, context: &mut HeapContext<'_>) -> Result<()> {
        let log = HeapLog {
            time: self.time,
            ..self.blocks
        };
        let mut calls = &self.run[..];
        while !calls.is_empty() {
            let taken = if self.interval == 0 {
                context.sink.heap_calls(log, calls)
            } else {
                0
            };
            calls = &calls[taken..];
            if let Some(&call) = calls.split_off_first() {
                self.send(log, call, self.interval, context)?;
            }
        }
        self.run.clear();
        Ok(())
    }

    /// Sends one call as an event. If `interval` is not 0, an allocation is scaled up to the bytes
    /// that its sample stands for.
    #[inline]
    fn send(
        &self,
        log: HeapLog,
        call: HeapCall,
        interval: u64,
        context: &mut HeapContext<'_>,
    ) -> Result<()> {
        let site = call.site();
        let AllocationSite {
            stack, requested, ..
        } = context.catalog[site];
        let event = if call.is_free() {
            Event {
                meaning: Meaning::FreeFromSite(site, call.lifetime()),
                ..Event::new(log.free, StackId::default())
            }
        } else {
            let period = if interval == 0 {
                requested
            } else {
                (requested as f64 * blocks_per_sample(requested, interval)) as u64
            };
            let meaning = Meaning::Alloc {
                site,
                address: None,
                layer: AllocationLayer::Both,
            };
            Event {
                period,
                meaning,
                ..Event::new(log.allocation, stack)
            }
        };
        let payload = requested.to_le_bytes();
        context.sink.event(
            context.catalog,
            &Event {
                time: self.time,
                thread: self.thread,
                payload: &payload,
                ..event
            },
        )
    }

    pub fn finish(self, catalog: &mut Catalog) {
        catalog.scan = self.scans.map(|decoder| decoder.scans);
        catalog.accounts = self.accounts.accounts;
        if catalog.conventions.snapshot.is_some() {
            (catalog.has_times, catalog.describes_churn) = (false, false);
        }
        if self.cut_stacks > 0 {
            catalog.warn(RecordNotice::HeapStacksCut {
                count: self.cut_stacks,
                all: self.stacks.len() as u64,
            });
        }
    }
}
