//! Decodes the allocator calls that `trace record --heap` packs into the payloads of samples. As
//! samples of their own, they would take fifty times the room.
//!
//! Each payload is a *packet*: a short header and a series of *steps*, all in LEB128. A step is an
//! allocation, a free, or a definition that later steps refer to. docs/recording-format.md gives
//! the layout.

mod definitions;
mod interim;
mod past;
pub mod step;
pub mod storage;

use std::sync::Arc;

use interim::InterimScans;
use storage::StepUnpacker;

use super::heap_accounts::AccountDecoder;
use super::heap_numbers::{Leb128Reader, PacketError};
use super::heap_scan::ScanDecoder;
use super::machine::MachineState;
use super::machine::address_cache::AddressCache;
use super::sums::identities::SiteIdentities;
use super::sums::pools::PoolRouter;
use crate::diagnostics::{Error, RecordNotice, Result};
use crate::input::shared::linux::LinuxTranslator;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Decode, Event, EventKind, FieldValue, HeapCall,
    HeapLog, KindId, Lifetime, MAPPING_ALLOCATOR, Meaning, SamplingRate, Set, Sink, SiteId,
    StackId, ThreadId, Unit, blocks_per_sample,
};

/// The name of the event whose samples carry the packets.
pub const EVENT: &str = "trace-heap";
/// Its name in a file from `trace snapshot`.
pub const SNAPSHOT_EVENT: &str = "trace-snapshot";
/// That event's `config`, which is that of perf's software event that counts nothing.
pub const DUMMY: u64 = 9;
/// The version of the layout of packets. Version 2 added the steps of a scan, version 4 those of a
/// walk of the heap, version 5 segments and snapshots of processes that run on, and version 6
/// streams.
pub const VERSION: u64 = 6;
/// The version that added accounts, lifetimes, and the bytes that `realloc` copied.
const CHURN_VERSION: u64 = 3;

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
    /// How many distinct stacks there are, and how many of them the recorder marked as truncated.
    all_stacks: u64,
    cut_stacks: u64,
    /// Whether the version and the interval are known.
    has_begun: bool,
    unpacker: StepUnpacker,
    /// What the last step said of the stack or the site that follows it.
    next_key: Option<u64>,
    next_owner: Option<u32>,
    /// Present in a recording that has segments.
    identities: Option<SiteIdentities>,
    /// Present from the first segment on, if the past has pools with live blocks.
    pools: Option<PoolRouter>,
    waiting_pools: Option<PoolRouter>,
    /// `None` until a process has been scanned.
    scans: Option<ScanDecoder>,
    interim: InterimScans,
    /// The sites that a walk has found. No call allocated their blocks, so no pool has them.
    found_sites: Set<SiteId>,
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
            all_stacks: 0,
            cut_stacks: 0,
            has_begun: false,
            unpacker: StepUnpacker::default(),
            next_key: None,
            next_owner: None,
            identities: None,
            pools: None,
            waiting_pools: None,
            scans: None,
            interim: InterimScans::default(),
            found_sites: Set::default(),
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

    /// Takes the version and the interval that the recording starts with.
    fn begin(&mut self, catalog: &mut Catalog, version: u64, interval: u64) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        catalog.describes_churn = version >= CHURN_VERSION;
        self.interval = interval;
        if interval != 0 {
            catalog.kinds[self.blocks.allocation.index()].sampled = true;
            catalog.sampling = Some(SamplingRate {
                name: "space".into(),
                unit: "bytes".into(),
                period: interval,
            });
            catalog.warn(RecordNotice::HeapIsSampled { interval });
        }
    }

    fn read_packet(
        &mut self,
        payload: &[u8],
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let mut packet = Leb128Reader(payload);
        let version = packet.next()?;
        let is_known = (1..=VERSION).contains(&version);
        if !is_known && !self.has_begun {
            return Err(Error::input(format!(
                "its heap is in version {version} of the format; a newer trace reads that"
            ))
            .into());
        }
        let interval = packet.next()?;
        self.begin(context.catalog, version, interval);
        let storage = packet.next()?;
        let length = usize::try_from(packet.next()?).map_err(|_| PacketError::Damage)?;
        let body = packet
            .0
            .get(..length)
            .filter(|_| is_known && interval == self.interval)
            .ok_or(PacketError::Damage)?;
        let steps = self.unpacker.unpack(storage, body)?;
        let mut steps = Leb128Reader(&steps);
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
                if self.pools.as_mut().is_some_and(|pools| !pools.count(call)) {
                    self.free_pooled(call, context)?;
                } else if declared.is_mapping {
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
            (_, step::SITE) => self.read_site(steps, context)?,
            (_, step::RESTART) => self.begin_segment(),
            (_, step::KEY) => self.next_key = Some(steps.next()?),
            (_, step::OWNER) => self.next_owner = Some(steps.next()? as u32),
            (_, step::PROCESS) => self.pid = steps.next()? as u32,
            (_, step::NAME) => {
                self.next_key = None;
                self.stacks
                    .push(context.catalog.named_stack(&steps.text()?)?);
            }
            (_, step::FOUND) => self.read_found(steps, context)?,
            (_, step::SCAN) => self.begin_scan(),
            (_, step::INTERIM) => self.read_interim(steps, context)?,
            (_, step::HOLDER) => {
                let scans = Self::open_scan(&mut self.interim, &mut self.scans)?;
                scans.read_holder(steps, &self.stacks)?;
            }
            (_, step::SCANNED) => self.read_scanned(steps, context.catalog)?,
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
                let site = self.read_live_site(steps, context.catalog)?;
                self.accounts.read_pin(steps, site)?;
            }
            (_, step::PROCESS_END) => {
                self.interim.end_process(self.pid);
                self.pools
                    .iter_mut()
                    .for_each(|pools| pools.end_process(self.pid));
                self.send_side_band(Meaning::ProcessEnd, context)?;
            }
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
        } = context.catalog.sites.get(site);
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
        self.interim.finish(catalog);
        catalog.accounts = self.accounts.accounts;
        if catalog.conventions.snapshot.is_some() {
            (catalog.has_times, catalog.describes_churn) = (false, false);
        }
        if self.cut_stacks > 0 {
            catalog.warn(RecordNotice::HeapStacksCut {
                count: self.cut_stacks,
                all: self.all_stacks,
            });
        }
    }
}
