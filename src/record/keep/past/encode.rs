//! Encodes the past as docs/recording-format.md lays it out. Its tables have only what is in use.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::Write;

use super::Past;
use super::tree::StackTree;
use crate::input::formats::perf::heap_numbers::put;
use crate::input::formats::perf::sums::pools::live_blocks;
use crate::input::formats::perf::sums::{MARK, VERSION, addressing, open_event};
use crate::input::formats::perf::{encode_attachments, record};
use crate::model::sums::{BlockSum, SampleKey, SpanKey, SummedStep, Sums};
use crate::model::{
    Addressing, Catalog, CounterReading, CpuContext, Event, Frame, FrameId, LockId, LockUse, Map,
    Meaning, ModuleId, Set, SiteId, StackId, StrId, ThreadId, Waker,
};
use crate::record::heap::packets::PacketEncoder;
use crate::record::records::{RecordStamp, SampleRecord, TaskId};
use crate::record::writer::{PutFields, encode};

/// How much of the compressed past one record has.
const PART_BYTES: usize = 60 << 10;

/// `bytes` as a zlib stream, whose checksum shows any damage.
pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(3));
    let written = encoder.write_all(bytes).and_then(|()| encoder.finish());
    written.expect("a vector takes any bytes")
}

/// Numbers in LEB128, and the lists and texts that are made of them.
#[derive(Default)]
struct Numbers(Vec<u8>);

impl Numbers {
    fn put(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers
            .into_iter()
            .for_each(|number| put(&mut self.0, number));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.put([bytes.len() as u64]);
        self.0.extend(bytes);
    }

    /// Appends a list in which each entry has the difference of its key's number from the last.
    fn keyed<V>(&mut self, mut entries: Vec<(u64, V)>, put_value: impl Fn(&mut Self, V)) {
        entries.sort_unstable_by_key(|&(number, _)| number);
        self.put([entries.len() as u64]);
        let mut last = 0;
        for (number, value) in entries {
            self.put([number - std::mem::replace(&mut last, number)]);
            put_value(self, value);
        }
    }

    fn table<K>(&mut self, table: &Table<K>) {
        self.put([table.numbers.len() as u64]);
        self.0.extend(&table.entries.0);
    }
}

/// 0 for nothing, or 1 and then its numbers.
fn optional(numbers: Option<impl IntoIterator<Item = u64>>) -> Vec<u64> {
    let flag = [numbers.is_some().into()];
    flag.into_iter()
        .chain(numbers.into_iter().flatten())
        .collect()
}

/// Entries that get their numbers as they are first used.
struct Table<K> {
    numbers: Map<K, u64>,
    entries: Numbers,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self {
            numbers: Map::default(),
            entries: Numbers::default(),
        }
    }
}

impl<K: Hash + Eq> Table<K> {
    /// Adds an entry that starts with `numbers`, and returns its own number.
    fn add(&mut self, key: K, numbers: impl IntoIterator<Item = u64>) -> u64 {
        self.entries.put(numbers);
        self.numbers.insert(key, self.numbers.len() as u64);
        self.numbers.len() as u64 - 1
    }
}

/// Returns the number of `$key` if `$table` has it already.
macro_rules! return_if_known {
    ($table:expr, $key:expr) => {
        if let Some(&number) = $table.numbers.get($key) {
            return number;
        }
    };
}

#[derive(Default)]
struct Tables {
    texts: Table<String>,
    modules: Table<ModuleId>,
    frames: Table<FrameId>,
    nodes: Table<u32>,
    threads: Table<ThreadId>,
    locks: Table<LockId>,
    sites: Table<SiteId>,
    sample_keys: Table<SampleKey>,
    span_keys: Table<SpanKey>,
}

/// Gives each thing its number, and adds it to its table the first time.
pub(super) struct PastEncoder<'a> {
    pub(super) catalog: &'a Catalog,
    tree: &'a mut StackTree,
    tables: Tables,
}

fn context(context: Option<CpuContext>) -> Vec<u64> {
    optional(context.map(|one| [one as u64]))
}

impl PastEncoder<'_> {
    fn text(&mut self, text: &str) -> u64 {
        return_if_known!(self.tables.texts, text);
        self.tables.texts.entries.bytes(text.as_bytes());
        self.tables.texts.add(text.to_owned(), [])
    }

    fn string(&mut self, string: StrId) -> u64 {
        self.text(&self.catalog.strings[string])
    }

    fn module(&mut self, id: ModuleId) -> u64 {
        return_if_known!(self.tables.modules, &id);
        let module = &self.catalog[id];
        let (code, pid) = match module.addressing {
            Addressing::FileOffset => (addressing::FILE_OFFSET, 0),
            Addressing::Kernel => (addressing::KERNEL, 0),
            Addressing::Jit(pid) => (addressing::JIT, pid),
            Addressing::JitDump(pid) => (addressing::JIT_DUMP, pid),
            // No module of perf.data is of the last three.
            Addressing::Opaque
            | Addressing::Linked
            | Addressing::ImageOffset
            | Addressing::Guest => (addressing::OPAQUE, 0),
        };
        self.tables.modules.entries.bytes(module.path.as_bytes());
        self.tables.modules.entries.bytes(&module.build_id);
        self.tables
            .modules
            .add(id, [module.inode, code, pid.into()])
    }

    fn frame(&mut self, id: FrameId) -> u64 {
        return_if_known!(self.tables.frames, &id);
        let (address, name) = match self.catalog[id] {
            Frame::Address { address, .. } => (address, None),
            Frame::Named(named) => (
                named.address,
                Some([self.text(&self.catalog.frame_strings[named.name])]),
            ),
        };
        let module = self.module(self.catalog[id].module());
        self.tables
            .frames
            .add(id, [module, address].into_iter().chain(optional(name)))
    }

    /// The number of a stack's node. Those in the table count from 1.
    pub(super) fn stack(&mut self, stack: StackId) -> u64 {
        let (mut node, mut new) = (self.tree.node_of(self.catalog, stack), Vec::new());
        while node > 0 && !self.tables.nodes.numbers.contains_key(&node) {
            new.push(node);
            node = self.tree.link(node).0;
        }
        let mut number = self
            .tables
            .nodes
            .numbers
            .get(&node)
            .map_or(0, |index| index + 1);
        for node in new.into_iter().rev() {
            let distance = self.tables.nodes.numbers.len() as u64 + 1 - number;
            let frame = self.frame(self.tree.link(node).1);
            number = self.tables.nodes.add(node, [distance, frame]) + 1;
        }
        number
    }

    fn thread(&mut self, id: ThreadId) -> u64 {
        return_if_known!(self.tables.threads, &id);
        let thread = self.catalog[id];
        let numbers = [
            vec![thread.id],
            optional(thread.pid.map(|pid| [pid.into()])),
            vec![self.string(thread.name)],
        ];
        self.tables.threads.add(id, numbers.concat())
    }

    fn lock(&mut self, id: LockId) -> u64 {
        return_if_known!(self.tables.locks, &id);
        let lock = self.catalog.locks.all[id.index()];
        let place = lock
            .data_address
            .map(|data| [self.module(data.module), data.address]);
        let numbers = [
            optional(lock.pid.map(|pid| [pid.into()])),
            vec![lock.address],
            optional(place),
        ];
        self.tables.locks.add(id, numbers.concat())
    }

    pub(super) fn site(&mut self, id: SiteId) -> u64 {
        return_if_known!(self.tables.sites, &id);
        let site = self.catalog.sites.get(id);
        let owner = [
            self.stack(site.stack),
            self.thread(site.thread),
            self.string(site.allocator),
        ];
        let sizes = [
            vec![site.part as u64, site.requested],
            optional(site.allocated.map(|size| [size])),
            vec![site.alignment, site.copied],
        ];
        self.tables
            .sites
            .add(id, owner.into_iter().chain(sizes.concat()))
    }

    fn start(&mut self, key: SampleKey) -> [u64; 3] {
        [
            self.text(&self.catalog[key.kind].name),
            self.thread(key.thread),
            self.stack(key.stack),
        ]
    }

    fn sample_key(&mut self, key: SampleKey) -> u64 {
        return_if_known!(self.tables.sample_keys, &key);
        let numbers = self.start(key);
        self.tables.sample_keys.add(key, numbers)
    }

    fn lock_use(&mut self, lock_use: LockUse) -> Vec<u64> {
        [
            vec![self.lock(lock_use.lock)],
            optional(lock_use.kind.map(|kind| [kind as u64])),
        ]
        .concat()
    }

    fn waker(&mut self, waker: Option<Waker>) -> Vec<u64> {
        optional(waker.map(|one| {
            [
                vec![self.thread(one.thread), self.stack(one.stack)],
                context(one.context),
            ]
            .concat()
        }))
    }

    fn span_key(&mut self, key: SpanKey) -> u64 {
        return_if_known!(self.tables.span_keys, &key);
        let numbers = [
            self.start(key.start).to_vec(),
            vec![
                self.string(key.name),
                key.class as u64,
                key.is_from_switches.into(),
            ],
            optional(key.cause.lock.map(|one| self.lock_use(one))),
            self.waker(key.cause.waker),
            self.waker(key.cause.holder),
        ];
        self.tables.span_keys.add(key, numbers.concat())
    }

    fn open_event(&mut self, event: &Event<'_>) -> Option<Vec<u64>> {
        let meaning = match event.meaning {
            Meaning::Enter(name, class) => vec![open_event::ENTER, self.string(name), class as u64],
            Meaning::Deschedule { why, .. } => vec![open_event::DESCHEDULE, why as u64],
            Meaning::SwitchOut(why) => vec![open_event::SWITCH_OUT, why as u64],
            Meaning::Wake(woken) => [vec![open_event::WAKE], context(None), vec![woken]].concat(),
            Meaning::WakeFrom(from, woken) => {
                [vec![open_event::WAKE], context(Some(from)), vec![woken]].concat()
            }
            Meaning::LockWait {
                call,
                lock,
                sort: kind,
            } => {
                let call = optional(call.map(|name| [self.string(name)]));
                [
                    vec![open_event::LOCK_WAIT],
                    call,
                    self.lock_use(LockUse { lock, kind }),
                ]
                .concat()
            }
            _ => return None,
        };
        let &Event {
            kind,
            thread,
            stack,
            ..
        } = event;
        Some(
            [
                self.start(SampleKey {
                    kind,
                    thread,
                    stack,
                })
                .to_vec(),
                vec![event.time],
                meaning,
            ]
            .concat(),
        )
    }

    fn step(&mut self, step: &SummedStep, out: &mut Numbers) {
        out.put([step.time.length()]);
        let samples = step
            .samples
            .iter()
            .map(|&(key, sum)| (self.sample_key(key), sum));
        out.keyed(samples.collect(), |out, sum| {
            out.put([sum.count, sum.period])
        });
        let spans = step
            .spans
            .iter()
            .map(|&(key, sum)| (self.span_key(key), sum));
        out.keyed(spans.collect(), |out, sum| {
            out.put([sum.count, sum.nanoseconds, sum.ready])
        });
        let blocks = step
            .blocks
            .iter()
            .map(|(site, sum)| (self.site(*site), sum));
        out.keyed(blocks.collect(), |out, sum: &BlockSum| {
            let numbers = sum.numbers();
            out.put([numbers
                .iter()
                .rev()
                .fold(0, |mask, &one| mask << 1 | u64::from(one > 0))]);
            out.put(numbers.into_iter().filter(|&one| one > 0));
        });
    }

    /// The keys of the stacks that still have live blocks: the latest of each in each process.
    fn stack_keys(&mut self, sums: &Sums) -> Vec<[u64; 3]> {
        let catalog = self.catalog;
        let live = catalog
            .sites
            .iter()
            .zip(live_blocks(sums, catalog.sites.len()));
        let owners: Set<_> = live
            .filter(|&(_, blocks)| blocks > 0)
            .map(|(site, _)| (catalog[site.thread].pid, site.stack))
            .collect();
        let mut latest = BTreeMap::new();
        for (&key, &(pid, stack)) in &catalog.stack_keys {
            if owners.contains(&(Some(pid), stack)) {
                let known = latest.entry((pid, self.stack(stack))).or_insert(key);
                *known = key.max(*known);
            }
        }
        latest
            .into_iter()
            .map(|((pid, stack), key)| [key, pid.into(), stack])
            .collect()
    }

    /// All that follows the tables, but for the stacks of holders and the heap's interval.
    fn sums(&mut self, sums: &Sums) -> Numbers {
        let mut out = Numbers::default();
        out.put([
            sums.steps.first().map_or(0, |first| first.time.start),
            sums.steps.len() as u64,
        ]);
        sums.steps.iter().for_each(|step| self.step(step, &mut out));
        out.put([sums.whole_spans.len() as u64]);
        for span in &sums.whole_spans {
            out.put([
                self.span_key(span.key),
                span.time.start,
                span.time.length(),
                span.ready,
            ]);
        }
        let open = Vec::from_iter(
            sums.open_events
                .iter()
                .filter_map(|event| self.open_event(event)),
        );
        out.put([open.len() as u64].into_iter().chain(open.concat()));
        out.put([sums.found.len() as u64]);
        sums.found
            .iter()
            .for_each(|&(site, count)| out.put([self.site(site), count]));
        out.put(optional(sums.newest_site.map(|site| [self.site(site)])));
        let (merges, losses) = (sums.merges, sums.losses);
        out.put([merges.stacks, merges.sizes, merges.threads, merges.causes].map(u64::from));
        out.put([
            losses.samples,
            losses.lost_events,
            losses.throttlings,
            losses.cut_stacks,
        ]);
        let keys = self.stack_keys(sums);
        out.put([keys.len() as u64].into_iter().chain(keys.concat()));
        out
    }

    /// Encodes the scans and the accounts as the heap's packets, and gives each to `emit` with its
    /// time. Returns the numbers of the stacks that those number from 0.
    fn packets(&mut self, start: u64, mut emit: impl FnMut(u64, &[u8])) -> Vec<u64> {
        let catalog = self.catalog;
        let mut encoder = PacketEncoder::new(catalog.heap_interval());
        let mut stacks = Vec::new();
        self.scans(&mut encoder, start, &mut stacks);
        for account in &catalog.accounts {
            encoder
                .enter_process(account.pid, account.time)
                .add_account(account);
            for &pin in &account.pins {
                let site = SiteId(self.site(pin.site) as u32);
                encoder
                    .enter_process(account.pid, account.time)
                    .add_pin(&crate::model::PinningBlocks { site, ..pin });
            }
        }
        encoder
            .take()
            .for_each(|packet| emit(packet.time, &packet.bytes));
        stacks
    }
}

impl Past<'_> {
    /// The records of the past.
    pub(super) fn encode(&mut self) -> Vec<u8> {
        let mut encoder = PastEncoder {
            catalog: &self.catalog,
            tree: &mut self.tree,
            tables: Tables::default(),
        };
        // Their order says which name each had first.
        for thread in (0..self.catalog.threads.len() as u32).map(ThreadId) {
            if !self.merged_threads.contains(&thread) {
                encoder.thread(thread);
            }
        }
        let mut rest = encoder.sums(&self.sums);
        let (mut packets, mut holder_stacks) = (Vec::new(), Vec::new());
        if let Some((kind, event)) = self.heap {
            let start = self.sums.steps.first().map_or(0, |first| first.time.start);
            holder_stacks = encoder.packets(start, |time, payload| {
                let sample = SampleRecord {
                    kind: *kind,
                    period: 1,
                    payload,
                    ..SampleRecord::default()
                };
                encode::sample(
                    &mut packets,
                    RecordStamp::new(TaskId::default(), time),
                    event,
                    &sample,
                );
            });
        }
        rest.put(
            [holder_stacks.len() as u64]
                .into_iter()
                .chain(holder_stacks),
        );
        rest.put([self.catalog.heap_interval()]);

        let mut out = Numbers::default();
        let counters = Vec::from_iter(self.counters.iter().map(CounterReading::to_attachment));
        out.bytes(&encode_attachments(
            &[&self.attachments[..], &self.sizes, &counters].concat(),
        ));
        let tables = &encoder.tables;
        out.table(&tables.texts);
        out.table(&tables.modules);
        out.table(&tables.frames);
        out.table(&tables.nodes);
        out.table(&tables.threads);
        out.table(&tables.locks);
        out.table(&tables.sites);
        out.table(&tables.sample_keys);
        out.table(&tables.span_keys);
        out.0.extend(rest.0);

        let (compressed, mut records) = (compress(&out.0), Vec::new());
        let mut left = compressed.len();
        for part in compressed.chunks(PART_BYTES) {
            left -= part.len();
            records.put_record(record::ATTACHMENT, MARK, |body| {
                body.put_words(&[VERSION, part.len() as u64, left as u64]);
                body.extend(part);
            });
        }
        records.extend(packets);
        records
    }
}
