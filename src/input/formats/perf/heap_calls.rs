//! The calls to an allocator that `trace record --heap` packs into the payloads of samples. As samples of their own, they
//! would take fifty times the room. docs/recording-format.md gives the layout.

use std::io::Read;
use std::sync::Arc;

use super::address_cache::AddressCache;
use super::machine::Machine;
use crate::diagnostics::{Error, RecordNotice, Result};
use crate::input::shared::linux::Translator;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Decode, Event, EventKind, FieldValue, HeapCall,
    HeapLog, KindId, MAPPING_ALLOCATOR, Meaning, NO_CPU, SamplingRate, Sink, SiteId, StackId,
    ThreadId, Unit, blocks_per_sample,
};

/// The name of the event whose samples carry the packets.
pub const EVENT: &str = "trace-heap";
pub const VERSION: u64 = 1;
/// How the steps of a packet are stored.
pub const PLAIN: u64 = 0;
pub const DEFLATED: u64 = 1;
const MOST_STEP_BYTES: u64 = 1 << 16;

/// A step starts with a number whose low two bits say what the rest of it is.
pub mod step {
    /// The number of a site.
    pub const ALLOCATE: u64 = 0;
    pub const FREE: u64 = 1;
    /// Nanoseconds that pass.
    pub const WAIT: u64 = 2;
    /// One of the codes below, after which come further numbers.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "a reader takes it by elimination")
    )]
    pub const OTHER: u64 = 3;

    pub const THREAD: u64 = 0;
    pub const STACK: u64 = 1;
    pub const SITE: u64 = 2;
    pub const PROCESS_END: u64 = 3;
}

/// By the numbers that sites give.
const FUNCTIONS: [&str; 6] = [
    "malloc",
    "calloc",
    "realloc",
    "aligned",
    "new",
    MAPPING_ALLOCATOR,
];

/// The payload of a call: the size of its block.
#[derive(Debug)]
struct Length;

impl Decode for Length {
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

pub struct HeapCalls {
    /// The kind of the samples that carry packets.
    pub carrier: KindId,
    blocks: HeapLog,
    mappings: HeapLog,
    interval: u64,
    /// By their numbers in the recording.
    stacks: Vec<StackId>,
    sites: Vec<Known>,
    cut_stacks: u64,
    cache: AddressCache,
    /// Calls by one thread at one time, which have not been sent yet.
    run: Vec<HeapCall>,
    time: u64,
    pid: u32,
    thread: ThreadId,
    is_damaged: bool,
}

#[derive(Clone, Copy)]
struct Known {
    site: SiteId,
    is_mapping: bool,
}

/// Where calls go, and what gives their addresses a meaning.
pub struct Surroundings<'a> {
    pub catalog: &'a mut Catalog,
    pub machine: &'a mut Machine,
    pub sink: &'a mut dyn Sink,
}

/// Why a packet was not read to its end.
enum Fault {
    Damage,
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Numbers in LEB128.
struct Numbers<'a>(&'a [u8]);

impl Numbers<'_> {
    #[inline(always)]
    fn next(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let &byte = self.0.split_off_first().ok_or(Fault::Damage)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Fault::Damage)
    }
}

fn item<T: Copy>(items: &[T], number: u64) -> Result<T, Fault> {
    usize::try_from(number)
        .ok()
        .and_then(|index| items.get(index))
        .copied()
        .ok_or(Fault::Damage)
}

impl HeapCalls {
    /// Declares the kinds of the calls.
    pub fn new(catalog: &mut Catalog, translator: &mut Translator) -> Self {
        catalog.has_frees = true;
        catalog.has_times = true;
        let mut declare = |allocation: &str, free: &str| {
            let kind = |name| EventKind {
                decoder: Some(Arc::new(Length)),
                ..EventKind::new(name)
            };
            let allocation = catalog.declare(EventKind {
                unit: Unit::BYTES,
                ..kind(allocation)
            });
            HeapLog {
                allocation,
                free: catalog.declare(kind(free)),
                time: 0,
            }
        };
        Self {
            blocks: declare("malloc", "free"),
            mappings: declare(MAPPING_ALLOCATOR, "munmap"),
            carrier: translator.declare(catalog, EventKind::side_band(EVENT)),
            interval: 0,
            stacks: Vec::new(),
            sites: Vec::new(),
            cut_stacks: 0,
            cache: AddressCache::default(),
            run: Vec::new(),
            time: 0,
            pid: 0,
            thread: ThreadId::default(),
            is_damaged: false,
        }
    }

    /// Takes the payload of a sample from `time`.
    pub fn take(&mut self, payload: &[u8], time: u64, mut around: Surroundings<'_>) -> Result<()> {
        // Later packets would count their stacks and sites from a wrong number.
        if self.is_damaged {
            return Ok(());
        }
        self.time = self.time.max(time);
        match self.read_packet(payload, &mut around) {
            Err(Fault::Other(error)) => return Err(error),
            Err(Fault::Damage) => {
                self.is_damaged = true;
                around.catalog.cut(format_args!(
                    "the heap's calls are damaged from the time {time} ns"
                ));
            }
            Ok(()) => {}
        }
        self.send_run(&mut around)
    }

    fn read_packet(&mut self, payload: &[u8], around: &mut Surroundings<'_>) -> Result<(), Fault> {
        let mut heading = Numbers(payload);
        let version = heading.next()?;
        if version != VERSION && self.stacks.is_empty() {
            return Err(Error::input(format!(
                "its heap is in version {version} of the format; a newer trace reads that"
            ))
            .into());
        }
        let interval = heading.next()?;
        if self.stacks.is_empty() && interval != 0 {
            self.interval = interval;
            around.catalog.kinds[self.blocks.allocation.index()].sampled = true;
            around.catalog.sampling = Some(SamplingRate {
                name: "space".into(),
                unit: "bytes".into(),
                period: interval,
            });
            around
                .catalog
                .warn(RecordNotice::HeapIsSampled { interval });
        }
        let storage = heading.next()?;
        let length = usize::try_from(heading.next()?).map_err(|_| Fault::Damage)?;
        let body = heading
            .0
            .get(..length)
            .filter(|_| version == VERSION && interval == self.interval)
            .ok_or(Fault::Damage)?;
        let mut inflated = Vec::new();
        let mut steps = Numbers(match storage {
            PLAIN => body,
            DEFLATED => {
                let mut inflater =
                    flate2::bufread::DeflateDecoder::new(body).take(MOST_STEP_BYTES + 1);
                inflater
                    .read_to_end(&mut inflated)
                    .ok()
                    .filter(|&size| size as u64 <= MOST_STEP_BYTES)
                    .ok_or(Fault::Damage)?;
                &inflated
            }
            _ => return Err(Fault::Damage),
        });
        while !steps.0.is_empty() {
            self.read_step(&mut steps, around)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_step(
        &mut self,
        steps: &mut Numbers<'_>,
        around: &mut Surroundings<'_>,
    ) -> Result<(), Fault> {
        let number = steps.next()?;
        match (number & 3, number >> 2) {
            (kind @ (step::ALLOCATE | step::FREE), site) => {
                let known = item(&self.sites, site)?;
                let call = HeapCall::new(known.site, kind == step::FREE);
                if known.is_mapping {
                    self.send_run(around)?;
                    self.send(self.mappings, call, 0, around)?;
                } else {
                    self.run.push(call);
                }
            }
            (step::WAIT, nanoseconds) => {
                self.send_run(around)?;
                self.time = self.time.saturating_add(nanoseconds);
            }
            (_, step::THREAD) => {
                self.send_run(around)?;
                self.pid = steps.next()? as u32;
                self.thread = around
                    .machine
                    .thread(around.catalog, self.pid, steps.next()? as u32);
            }
            (_, step::STACK) => self.read_stack(steps, around)?,
            (_, step::SITE) => self.read_site(steps, around.catalog)?,
            (_, step::PROCESS_END) => {
                self.send_run(around)?;
                let event = Event::new(self.carrier, StackId::default());
                let event = Event {
                    time: self.time,
                    thread: self.thread,
                    meaning: Meaning::ProcessEnd,
                    ..event
                };
                around.sink.event(around.catalog, &event)?;
            }
            _ => return Err(Fault::Damage),
        }
        Ok(())
    }

    fn read_stack(
        &mut self,
        steps: &mut Numbers<'_>,
        around: &mut Surroundings<'_>,
    ) -> Result<(), Fault> {
        self.cut_stacks += u64::from(steps.next()? != 0);
        let space = around.machine.space(Some(self.pid));
        let mut frames = Vec::new();
        let mut address = 0u64;
        for _ in 0..steps.next()? {
            let change = steps.next()?;
            address = address.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
            frames.push(around.machine.frame(
                around.catalog,
                &mut self.cache,
                space,
                address.saturating_sub(1),
            ));
        }
        self.stacks.push(around.catalog.stack(&frames)?);
        Ok(())
    }

    fn read_site(&mut self, steps: &mut Numbers<'_>, catalog: &mut Catalog) -> Result<(), Fault> {
        let stack = item(&self.stacks, steps.next()?)?;
        let function = item(&FUNCTIONS, steps.next()?)?;
        let alignment = match steps.next()? {
            0 => 0,
            power @ 1..64 => 1 << power,
            _ => return Err(Fault::Damage),
        };
        let requested = steps.next()?;
        let allocated = Some(steps.next()?).filter(|&given| given != 0);
        let allocator = catalog.strings.intern(function);
        let site = AllocationSite {
            stack,
            thread: self.thread,
            cpu: NO_CPU,
            allocator,
            requested,
            allocated,
            alignment,
        };
        self.sites.push(Known {
            site: catalog.site(site),
            is_mapping: function == MAPPING_ALLOCATOR,
        });
        Ok(())
    }

    /// Sends the calls in a run where the sink takes them so. A sample's event has a weight of its own, so it never is.
    fn send_run(&mut self, around: &mut Surroundings<'_>) -> Result<()> {
        let log = HeapLog {
            time: self.time,
            ..self.blocks
        };
        let mut calls = &self.run[..];
        while !calls.is_empty() {
            let taken = if self.interval == 0 {
                around.sink.heap_calls(log, calls)
            } else {
                0
            };
            calls = &calls[taken..];
            if let Some(&call) = calls.split_off_first() {
                self.send(log, call, self.interval, around)?;
            }
        }
        self.run.clear();
        Ok(())
    }

    #[inline]
    fn send(
        &self,
        log: HeapLog,
        call: HeapCall,
        interval: u64,
        around: &mut Surroundings<'_>,
    ) -> Result<()> {
        let site = call.site();
        let AllocationSite {
            stack, requested, ..
        } = around.catalog[site];
        let event = if call.is_free() {
            Event {
                meaning: Meaning::FreeAt(site),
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
        around.sink.event(
            around.catalog,
            &Event {
                time: self.time,
                thread: self.thread,
                payload: &payload,
                ..event
            },
        )
    }

    pub fn finish(self, catalog: &mut Catalog) {
        if self.cut_stacks > 0 {
            catalog.warn(RecordNotice::HeapStacksCut {
                count: self.cut_stacks,
                all: self.stacks.len() as u64,
            });
        }
    }
}
