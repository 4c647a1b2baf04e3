//! Parses `perf_event_attr`, the description of a recorded event, and the samples whose layout it
//! decides.

use super::record;
use super::words::{LittleEndianCursor, PerfRecord, numbers};
use crate::input::LINK_REGISTER;
use crate::input::shared::binary::unsigned;
use crate::model::{Map, NO_CPU};

// The `PERF_SAMPLE_*` bits of `sample_type`, which say which fields a sample has.
const IP: u64 = 1;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

/// The parts of a `perf_event_attr` that a reader needs.
#[derive(Debug, Clone, Default)]
pub struct EventAttr {
    /// The event's name, which the recording gives elsewhere, if at all.
    pub name: Option<String>,
    /// The `type` field: 0 for hardware, 1 for software, 2 for a tracepoint, and so on.
    pub source: u32,
    /// Which event of that source it is. For a tracepoint, this is its id.
    pub config: u64,
    /// The sampling period, or the samples per second if `is_frequency`.
    pub rate: u64,
    pub is_frequency: bool,
    pub is_inherited: bool,
    /// Whether user call chains come in records of their own, once the thread returns to user code.
    pub defers_chains: bool,
    /// Whether times are on the monotonic clock, rather than on perf's own.
    pub is_monotonic: bool,
    /// Whether records other than samples end in a [`SampleId`].
    has_sample_ids: bool,
    sample_type: u64,
    /// How many words a sample has between its time and its CPU.
    words_after_time: u64,
    read_format: u64,
    branch_type: u64,
    /// Which user registers a sample has, with a bit for each as in `asm/perf_regs.h`.
    pub register_mask: u64,
    /// How many bytes of a stack were to be copied.
    pub copy_size: usize,
    /// How many frames the kernel puts in a chain at most.
    pub max_frames: usize,
}

/// Where and when a record was logged: the kernel's `sample_id`. In the default, all is unknown.
#[derive(Debug, Clone, Copy)]
pub struct SampleId {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
}

impl Default for SampleId {
    fn default() -> Self {
        Self {
            pid: u32::MAX,
            tid: u32::MAX,
            time: 0,
            cpu: NO_CPU,
        }
    }
}

impl SampleId {
    /// `perf record --off-cpu` writes its sums with huge placeholders for times.
    #[inline(always)]
    pub fn has_real_time(self) -> bool {
        self.time < u64::MAX << 32
    }
}

/// The start of a `PERF_RECORD_SAMPLE`.
#[derive(Clone, Copy)]
pub struct SampleHead<'a> {
    pub sample_id: SampleId,
    ip: Option<u64>,
    pub period: u64,
    /// The bytes after the period.
    rest: &'a [u8],
}

/// A parsed `PERF_RECORD_SAMPLE`. The fields that its event does not record are empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct PerfSample<'a> {
    pub sample_id: SampleId,
    pub ip: Option<u64>,
    pub period: u64,
    /// Counter values, each at the start of an item of `counter_size` bytes that has its id at
    /// `counter_id_at`.
    counters: &'a [u8],
    counter_size: usize,
    counter_id_at: usize,
    /// The call chain, innermost first: 64-bit addresses and context markers.
    pub chain: &'a [u8],
    /// The payload, such as the fields of a tracepoint.
    pub raw: &'a [u8],
    /// The branch records, if they are a call stack, as with `--call-graph lbr`.
    pub calls: &'a [u8],
    /// The user registers of a 64-bit process.
    pub registers: &'a [u8],
    /// The copy of the top of the user stack.
    pub stack: &'a [u8],
    /// Whether the copy took all the room that it had, so that the stack may go on.
    pub is_copy_full: bool,
}

impl PerfSample<'_> {
    /// Takes a wait's thread, length and stack out of the payload, where newer versions of `perf
    /// record --off-cpu` put them. Returns `None` if the payload is too short.
    pub fn unpack_off_cpu(&mut self) -> Option<()> {
        let mut words = LittleEndianCursor(std::mem::take(&mut self.raw));
        self.sample_id.pid = words.u32()?;
        self.sample_id.tid = words.u32()?;
        self.period = words.u64()?;
        words
            .u64()
            .and_then(|count| words.items(count, 8))
            .map(|chain| self.chain = chain)
    }

    /// The id and the running total of each counter that was read with the sample.
    pub fn counters(&self) -> impl Iterator<Item = (u64, u64)> {
        let counter = |item: &[u8]| {
            Some((
                LittleEndianCursor(item.get(self.counter_id_at..)?).u64()?,
                LittleEndianCursor(item).u64()?,
            ))
        };
        self.counters
            .chunks_exact(self.counter_size.max(1))
            .filter_map(counter)
    }
}

impl EventAttr {
    /// Parses a `perf_event_attr`. Older writers have a shorter structure, and what they lack reads
    /// as zero.
    pub fn parse(bytes: &[u8]) -> Self {
        let number = |at: usize, size: usize| {
            bytes
                .get(at..at + size)
                .map_or(0, |field| unsigned(field, nom::number::Endianness::Little))
        };
        let flag = |bit: u32| number(40, 8) >> bit & 1 == 1;
        let mut attr = Self {
            name: None,
            source: number(0, 4) as u32,
            config: number(8, 8),
            rate: number(16, 8),
            is_frequency: flag(10),
            is_inherited: flag(1),
            defers_chains: flag(38),
            is_monotonic: flag(25) && number(92, 4) == 1,
            has_sample_ids: flag(18),
            sample_type: number(24, 8),
            words_after_time: (number(24, 8) & (ADDR | ID | STREAM_ID))
                .count_ones()
                .into(),
            read_format: number(32, 8),
            branch_type: number(72, 8),
            register_mask: number(80, 8),
            max_frames: Some(number(108, 2) as usize)
                .filter(|&most| most > 0)
                .unwrap_or(127),
            copy_size: number(88, 4) as usize,
        };
        if attr.was_unwound() {
            attr.max_frames = usize::MAX;
        }
        attr
    }

    #[inline]
    fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// How many of `fields` its samples have.
    #[inline]
    fn count(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    pub fn has_times(&self) -> bool {
        self.has(TIME)
    }

    pub fn has_cpus(&self) -> bool {
        self.has(CPU)
    }

    pub fn has_chains(&self) -> bool {
        self.has(CALLCHAIN)
    }

    pub fn copies_stacks(&self) -> bool {
        self.has(STACK_USER)
    }

    /// Whether the recorder unwound the stack copies itself, and stored call chains in their place.
    pub fn was_unwound(&self) -> bool {
        self.copy_size > 0 && self.has(CALLCHAIN) && !self.has(STACK_USER)
    }

    /// Whether the kernel followed frame pointers through user code.
    pub fn walks_frame_pointers(&self) -> bool {
        self.has(CALLCHAIN) && self.copy_size == 0 && !self.copies_stacks() && self.max_frames > 3
    }

    /// Whether samples have AArch64's link register beside a chain of frame pointers. perf asks for
    /// it there, to find the caller of a function that has made no frame.
    #[inline]
    pub fn has_link_register(&self) -> bool {
        self.has(REGS_USER)
            && self.register_mask >> LINK_REGISTER & 1 == 1
            && self.walks_frame_pointers()
    }

    /// Whether this is `PERF_COUNT_SW_BPF_OUTPUT`, the event that `perf record --off-cpu` uses.
    pub fn is_bpf_output(&self) -> bool {
        (self.source, self.config) == (1, 10)
    }

    pub fn reads_counters(&self) -> bool {
        self.has(READ)
    }

    /// Whether its samples have a thread, a time and no payload or counters, so that each means the
    /// same whatever came before it.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.sample_type & (TID | TIME | RAW | READ) == TID | TIME && !self.is_bpf_output()
    }

    /// The time of a record of this event, if it has a real one.
    #[inline(always)]
    pub fn real_time(&self, sample_id: SampleId) -> Option<u64> {
        (self.has_times() && sample_id.has_real_time()).then_some(sample_id.time)
    }

    /// The name of an event whose recording does not give one.
    pub fn standard_name(&self) -> String {
        const HARDWARE: [&str; 7] = [
            "cycles",
            "instructions",
            "cache-references",
            "cache-misses",
            "branches",
            "branch-misses",
            "bus-cycles",
        ];
        const SOFTWARE: [&str; 7] = [
            "cpu-clock",
            "task-clock",
            "page-faults",
            "context-switches",
            "cpu-migrations",
            "minor-faults",
            "major-faults",
        ];
        let known = [HARDWARE, SOFTWARE]
            .get(self.source as usize)
            .and_then(|names| names.get(self.config as u32 as usize).copied());
        known.map_or_else(
            || format!("event-{}-{:#x}", self.source, self.config),
            str::to_owned,
        )
    }

    /// The sampled address in the record that `bytes` start with, if it is a sample of this event.
    /// Otherwise the number means nothing.
    #[inline(always)]
    pub fn likely_ip(&self, bytes: &[u8]) -> u64 {
        let before = 1 + usize::from(self.has(IDENTIFIER));
        numbers(bytes).nth(before).unwrap_or(0)
    }

    /// Parses the fields of a sample up to its period, which are all of a fixed size. Returns `None`
    /// if the body is too short.
    #[inline(always)]
    pub fn sample_head<'a>(&self, body: &'a [u8]) -> Option<SampleHead<'a>> {
        let mut words = LittleEndianCursor(body);
        words.items(self.has(IDENTIFIER).into(), 8)?;
        let ip = match self.has(IP) {
            true => Some(words.u64()?),
            false => None,
        };
        let sample_id = self.read_sample_id(&mut words, self.words_after_time)?;
        let period = if self.has(PERIOD) {
            words.u64()?
        } else if self.is_frequency {
            1
        } else {
            self.rate.max(1)
        };
        Some(SampleHead {
            sample_id,
            ip,
            period,
            rest: words.0,
        })
    }

    /// Parses the body of a sample, up to its stack copy. The fields after that are of no use here.
    /// Returns `None` if the body is too short.
    #[inline(always)]
    pub fn sample<'a>(&self, body: &'a [u8]) -> Option<PerfSample<'a>> {
        self.rest_of_sample(self.sample_head(body)?)
    }

    /// Goes on from `head` as [`sample`](Self::sample) does.
    #[inline(always)]
    pub fn rest_of_sample<'a>(&self, head: SampleHead<'a>) -> Option<PerfSample<'a>> {
        let mut words = LittleEndianCursor(head.rest);
        let mut sample = PerfSample {
            sample_id: head.sample_id,
            ip: head.ip,
            period: head.period,
            ..PerfSample::default()
        };
        if self.has(READ) {
            self.read_counters(&mut words, &mut sample)?;
        }
        if self.has(CALLCHAIN) {
            sample.chain = words.u64().and_then(|count| words.items(count, 8))?;
        }
        if self.has(RAW) {
            sample.raw = words.u32().and_then(|size| words.items(size.into(), 1))?;
        }
        if self.has(BRANCH_STACK) {
            let [is_call_stack, has_index, has_counters] =
                [11, 17, 19].map(|bit| self.branch_type >> bit & 1);
            let count = words.u64()?;
            words.items(has_index, 8)?;
            sample.calls = words
                .items(count, 24)
                .map(|branches| if is_call_stack == 1 { branches } else { &[] })?;
            words.items(count * has_counters, 8)?;
        }
        if self.has(REGS_USER) {
            let abi = words.u64()?;
            let registers = words.items(
                if abi == 0 {
                    0
                } else {
                    self.register_mask.count_ones().into()
                },
                8,
            )?;
            sample.registers = if abi == 2 { registers } else { &[] };
        }
        if self.has(STACK_USER) {
            let copy = words.u64().and_then(|size| words.items(size, 1))?;
            sample.stack = if copy.is_empty() {
                copy
            } else {
                copy.get(..usize::try_from(words.u64()?).ok()?)?
            };
            sample.is_copy_full = !copy.is_empty() && sample.stack.len() == copy.len();
        }
        Some(sample)
    }

    /// Reads the ids, the time and the CPU. `between` is the number of words between the time and
    /// the CPU, which differs between samples and other records.
    #[inline(always)]
    fn read_sample_id(&self, words: &mut LittleEndianCursor<'_>, between: u64) -> Option<SampleId> {
        let mut sample_id = SampleId::default();
        if self.has(TID) {
            sample_id.pid = words.u32()?;
            sample_id.tid = words.u32()?;
        }
        if self.has(TIME) {
            sample_id.time = words.u64()?;
        }
        words.items(between, 8)?;
        if self.has(CPU) {
            sample_id.cpu = words.u64()? as u32;
        }
        Some(sample_id)
    }

    fn read_counters<'a>(
        &self,
        words: &mut LittleEndianCursor<'a>,
        sample: &mut PerfSample<'a>,
    ) -> Option<()> {
        let [enabled, running, id, is_group, lost] =
            [0, 1, 2, 3, 4].map(|bit| (self.read_format >> bit & 1) as usize);
        let count = if is_group == 1 { words.u64()? } else { 1 };
        // A group has its two times before all the values; a single counter has them between its
        // value and its id.
        let inner_times = (enabled + running) * (1 - is_group);
        words.items(((enabled + running) * is_group) as u64, 8)?;
        sample.counter_size = 8 * (1 + inner_times + id + lost);
        sample.counter_id_at = 8 * (1 + inner_times);
        sample.counters = words
            .items(count, sample.counter_size)
            .map(|counters| if id == 1 { counters } else { &[] })?;
        Some(())
    }

    /// The [`SampleId`] at the end of a record other than a sample, if it has one.
    pub fn sample_id(&self, body: &[u8]) -> Option<SampleId> {
        let size = 8 * self.count(TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER);
        self.read_sample_id(
            &mut LittleEndianCursor(
                &body[body
                    .len()
                    .checked_sub(size)
                    .filter(|_| self.has_sample_ids)?..],
            ),
            self.count(ID | STREAM_ID) as u64,
        )
    }
}

/// The attributes of all the events of a recording.
#[derive(Debug, Clone, Default)]
pub struct EventAttrs {
    pub all: Vec<EventAttr>,
    /// Whether any of the events defers its user call chains.
    pub defers_chains: bool,
    /// An index into `all` for each id that the kernel gave an event. An event has an id for each
    /// CPU or thread that it was opened on.
    by_id: Map<u64, usize>,
}

impl EventAttrs {
    /// Adds an event. `ids` are its 64-bit ids, end to end.
    pub fn add(&mut self, attr: EventAttr, ids: &[u8]) {
        self.by_id
            .extend(numbers(ids).map(|id| (id, self.all.len())));
        self.defers_chains |= attr.defers_chains;
        self.all.push(attr);
    }

    /// Takes the body of the record that declares an event in a pipe.
    pub fn add_record(&mut self, body: &[u8]) {
        let size = LittleEndianCursor(body)
            .u64()
            .map_or(0, |word| (word >> 32) as usize);
        let (attr, ids) = body.split_at(size.max(64).min(body.len()));
        self.add(EventAttr::parse(attr), ids);
    }

    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The index of the event that a record belongs to. perf makes sure that all events keep the id
    /// in the same place.
    #[inline]
    pub fn owner(&self, record: &PerfRecord<'_>) -> Option<usize> {
        let first = self.all.first()?;
        if self.all.len() == 1 || !first.has(ID | IDENTIFIER) {
            return Some(0);
        }
        let before = |fields| {
            if first.has(IDENTIFIER) {
                0
            } else {
                first.count(fields)
            }
        };
        if record.kind == record::SAMPLE {
            return self.index_of(numbers(record.body).nth(before(IP | TID | TIME | ADDR))?);
        }
        // Records that perf synthesizes have the id 0, and the first event's layout.
        numbers(record.body)
            .nth_back(before(STREAM_ID | CPU))
            .and_then(|id| self.index_of(id))
            .or(Some(0))
    }
}
