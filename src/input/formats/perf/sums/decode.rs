//! Decodes the summed past into the tables of a catalog.

use super::{addressing, open_event};
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError, look_up};
use crate::input::formats::perf::layout::attachments;
use crate::model::sums::{
    BlockSum, Merges, PastLosses, SampleKey, SampleSum, SitePart, SpanKey, SpanSum, SummedStep,
    Sums, WaitCause, WholeSpan,
};
use crate::model::{
    Addressing, AllocationSite, Catalog, CpuContext, DataAddress, Event, Frame, FrameId, KindId,
    Lock, LockId, LockKind, LockUse, Meaning, Module, ModuleId, NO_CPU, NamedFrame, SiteId,
    SpanClass, StackId, StrId, SwitchReason, Thread, ThreadId, TimeRange, Waker, limits,
};

type Decoded<T> = Result<T, PacketError>;

/// The past, and what the numbers in the heap's packets that follow it stand for.
pub struct DecodedPast {
    pub sums: Sums,
    /// The mean bytes between the samples of the heap, or 0.
    pub heap_interval: u64,
    pub holder_stacks: Vec<StackId>,
    pub sites: Vec<SiteId>,
}

/// The bytes that are left, and the tables that have been read, by their numbers in the file.
struct PastReader<'a> {
    numbers: Leb128Reader<'a>,
    catalog: &'a mut Catalog,
    /// How many entries all lists have had so far.
    entries: usize,
    /// The sum of all counts of blocks, which no analysis can overflow with while it is in range.
    blocks: u64,
    /// The frames of all the stacks that have been made.
    total_frames: usize,
    texts: Vec<String>,
    modules: Vec<ModuleId>,
    /// A tree of frames. Each node has its caller's number, its frame, and its stack once made.
    nodes: Vec<(usize, FrameId, Option<StackId>)>,
    threads: Vec<ThreadId>,
    locks: Vec<LockId>,
}

/// Decodes `bytes`. The catalog must have all its kinds of event.
pub fn decode(bytes: &[u8], catalog: &mut Catalog) -> Decoded<DecodedPast> {
    let mut reader = PastReader {
        numbers: Leb128Reader(bytes),
        catalog,
        entries: 0,
        blocks: 0,
        total_frames: 0,
        texts: Vec::new(),
        modules: Vec::new(),
        nodes: vec![(0, FrameId::default(), Some(StackId::default()))],
        threads: Vec::new(),
        locks: Vec::new(),
    };
    reader.read_tables()?;
    reader.read_sums()
}

impl PastReader<'_> {
    fn next(&mut self) -> Decoded<u64> {
        self.numbers.next()
    }

    fn small(&mut self) -> Decoded<u32> {
        u32::try_from(self.next()?).map_err(|_| PacketError::Damage)
    }

    /// Reads 0 for nothing, or 1 and then what `read` does.
    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<Option<T>> {
        (self.next()? != 0).then(|| read(self)).transpose()
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let count = self.small()? as usize;
        if count > self.numbers.len() {
            return Err(PacketError::Damage);
        }
        self.entries += count;
        let what = "entries in its summed past";
        limits::check_count(self.entries, limits::MAX_SUMMED_ENTRIES, what)?;
        (0..count).map(|_| read(self)).collect()
    }

    /// Reads a list whose entries start with the difference of their key's number from the last.
    fn keyed<K: Copy, T>(
        &mut self,
        keys: &[K],
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Vec<(K, T)>> {
        let mut number = 0u64;
        self.list(|reader| {
            number = number.saturating_add(reader.next()?);
            Ok((look_up(keys, number)?, read(reader)?))
        })
    }

    fn one_of<T: Copy>(&mut self, items: &[T]) -> Decoded<T> {
        look_up(items, self.next()?)
    }

    fn text(&mut self) -> Decoded<usize> {
        let number = self.small()? as usize;
        self.texts
            .get(number)
            .map(|_| number)
            .ok_or(PacketError::Damage)
    }

    fn string(&mut self) -> Decoded<StrId> {
        let text = self.text()?;
        Ok(self.catalog.strings.intern(&self.texts[text]))
    }

    fn kind(&mut self) -> Decoded<KindId> {
        let text = self.text()?;
        let mut kinds = self.catalog.kinds.iter();
        let index = kinds.position(|kind| kind.name == self.texts[text]);
        Ok(KindId(index.ok_or(PacketError::Damage)? as u32))
    }

    fn module(&mut self) -> Decoded<ModuleId> {
        look_up(&self.modules, self.numbers.next()?)
    }

    fn thread(&mut self) -> Decoded<ThreadId> {
        look_up(&self.threads, self.numbers.next()?)
    }

    fn stack(&mut self) -> Decoded<StackId> {
        let number = self.next()?;
        if let (_, _, Some(stack)) = look_up(&self.nodes, number)? {
            return Ok(stack);
        }
        let (mut frames, mut node) = (Vec::new(), number as usize);
        while node != 0 {
            frames.push(self.nodes[node].1);
            node = self.nodes[node].0;
        }
        self.total_frames += frames.len();
        limits::check_total_frames(self.total_frames)?;
        let stack = self.catalog.stack(&frames)?;
        self.nodes[number as usize].2 = Some(stack);
        Ok(stack)
    }

    fn block_count(&mut self) -> Decoded<u64> {
        let count = self.next()?;
        self.blocks = self.blocks.saturating_add(count);
        match self.blocks < 1 << 62 {
            true => Ok(count),
            false => Err(limits::weight_overflow().into()),
        }
    }

    fn read_tables(&mut self) -> Decoded<()> {
        let mut attached = Vec::new();
        attachments::decode(self.numbers.bytes()?, &mut attached).ok_or(PacketError::Damage)?;
        self.catalog.host.attach(attached);
        self.texts = self.list(|reader| reader.numbers.text())?;
        self.modules = self.list(Self::read_module)?;
        let frames = self.list(Self::read_frame)?;
        self.list(|reader| {
            let caller = reader.nodes.len().checked_sub(reader.small()? as usize);
            let caller = caller.filter(|&caller| caller < reader.nodes.len());
            let node = (
                caller.ok_or(PacketError::Damage)?,
                reader.one_of(&frames)?,
                None,
            );
            reader.nodes.push(node);
            Ok(())
        })?;
        self.threads = self.list(|reader| {
            let thread = Thread {
                id: reader.next()?,
                pid: reader.optional(Self::small)?,
                name: reader.string()?,
            };
            Ok(reader.catalog.thread(thread))
        })?;
        self.locks = self.list(|reader| {
            let lock = Lock {
                pid: reader.optional(Self::small)?,
                address: reader.next()?,
                data_address: reader.optional(|reader| {
                    Ok(DataAddress {
                        module: reader.module()?,
                        address: reader.next()?,
                    })
                })?,
            };
            Ok(reader.catalog.locks.add(lock))
        })?;
        Ok(())
    }

    fn read_module(&mut self) -> Decoded<ModuleId> {
        let module = Module {
            path: self.numbers.text()?,
            build_id: self.numbers.bytes()?.to_vec(),
            inode: self.next()?,
            addressing: match (self.next()?, self.small()?) {
                (addressing::OPAQUE, _) => Addressing::Opaque,
                (addressing::FILE_OFFSET, _) => Addressing::FileOffset,
                (addressing::KERNEL, _) => Addressing::Kernel,
                (addressing::JIT, pid) => Addressing::Jit(pid),
                (addressing::JIT_DUMP, pid) => Addressing::JitDump(pid),
                _ => return Err(PacketError::Damage),
            },
        };
        Ok(self.catalog.module(module))
    }

    fn read_frame(&mut self) -> Decoded<FrameId> {
        let (module, address) = (self.module()?, self.next()?);
        let frame = match self.optional(Self::text)? {
            None => Frame::Address { module, address },
            Some(text) => Frame::Named(NamedFrame {
                name: self.catalog.frame_strings.intern(&self.texts[text]),
                module,
                address,
                ..NamedFrame::default()
            }),
        };
        Ok(self.catalog.frame(frame))
    }

    fn read_site(&mut self) -> Decoded<SiteId> {
        let site = AllocationSite {
            stack: self.stack()?,
            thread: self.thread()?,
            cpu: NO_CPU,
            allocator: self.string()?,
            part: self.one_of(&SitePart::ALL)?,
            requested: self.next()?,
            allocated: self.optional(Self::next)?,
            alignment: self.next()?,
            copied: self.next()?,
        };
        Ok(self.catalog.site(site))
    }

    fn read_sample_key(&mut self) -> Decoded<SampleKey> {
        Ok(SampleKey {
            kind: self.kind()?,
            thread: self.thread()?,
            stack: self.stack()?,
        })
    }

    fn read_lock_use(&mut self) -> Decoded<LockUse> {
        Ok(LockUse {
            lock: look_up(&self.locks, self.numbers.next()?)?,
            kind: self.optional(|reader| reader.one_of(&LockKind::ALL))?,
        })
    }

    fn read_context(&mut self) -> Decoded<Option<CpuContext>> {
        self.optional(|reader| reader.one_of(&CpuContext::ALL))
    }

    fn read_waker(&mut self) -> Decoded<Waker> {
        Ok(Waker {
            thread: self.thread()?,
            stack: self.stack()?,
            context: self.read_context()?,
        })
    }

    fn read_span_key(&mut self) -> Decoded<SpanKey> {
        Ok(SpanKey {
            start: self.read_sample_key()?,
            name: self.string()?,
            class: self.one_of(&SpanClass::ALL)?,
            is_from_switches: self.next()? != 0,
            cause: WaitCause {
                lock: self.optional(Self::read_lock_use)?,
                waker: self.optional(Self::read_waker)?,
                holder: self.optional(Self::read_waker)?,
            },
        })
    }

    /// Reads a mask of the numbers that are not 0, and then those.
    fn read_block_sum(&mut self) -> Decoded<BlockSum> {
        let mask = self.next()?;
        let mut numbers = [0; BlockSum::NUMBERS];
        for (bit, number) in numbers.iter_mut().enumerate() {
            if mask >> bit & 1 == 1 {
                *number = self.block_count()?;
            }
        }
        Ok(BlockSum::from_numbers(numbers))
    }

    fn read_range(&mut self, start: u64) -> Decoded<TimeRange> {
        let end = start.checked_add(self.next()?).filter(|&end| end < 1 << 63);
        let end = end.ok_or(PacketError::Damage)?;
        Ok(TimeRange { start, end })
    }

    fn read_open_event(&mut self) -> Decoded<Event<'static>> {
        let (key, time) = (self.read_sample_key()?, self.next()?);
        let meaning = match self.next()? {
            open_event::ENTER => Meaning::Enter(self.string()?, self.one_of(&SpanClass::ALL)?),
            open_event::DESCHEDULE => Meaning::Deschedule {
                why: self.one_of(&SwitchReason::ALL)?,
                next: None,
            },
            open_event::SWITCH_OUT => Meaning::SwitchOut(self.one_of(&SwitchReason::ALL)?),
            open_event::WAKE => match (self.read_context()?, self.next()?) {
                (Some(context), woken) => Meaning::WakeFrom(context, woken),
                (None, woken) => Meaning::Wake(woken),
            },
            open_event::LOCK_WAIT => {
                let (call, lock) = (self.optional(Self::string)?, self.read_lock_use()?);
                Meaning::LockWait {
                    call,
                    lock: lock.lock,
                    sort: lock.kind,
                }
            }
            _ => return Err(PacketError::Damage),
        };
        Ok(Event {
            time,
            thread: key.thread,
            count: 0,
            period: 0,
            meaning,
            ..Event::new(key.kind, key.stack)
        })
    }

    fn read_sums(mut self) -> Decoded<DecodedPast> {
        let sites = self.list(Self::read_site)?;
        let sample_keys = self.list(Self::read_sample_key)?;
        let span_keys = self.list(Self::read_span_key)?;
        let mut start = self.next()?;
        let steps = self.list(|reader| {
            let time = reader.read_range(start)?;
            start = Some(time.end)
                .filter(|&end| end > start)
                .ok_or(PacketError::Damage)?;
            Ok(SummedStep {
                time,
                samples: reader.keyed(&sample_keys, |reader| {
                    let (count, period) = (reader.next()?, reader.next()?);
                    Ok(SampleSum { count, period })
                })?,
                spans: reader.keyed(&span_keys, |reader| {
                    Ok(SpanSum {
                        count: reader.next()?,
                        nanoseconds: reader.next()?,
                        ready: reader.next()?,
                    })
                })?,
                blocks: reader.keyed(&sites, Self::read_block_sum)?,
            })
        })?;
        let sums = Sums {
            steps,
            whole_spans: self.list(|reader| {
                let (key, start) = (reader.one_of(&span_keys)?, reader.next()?);
                let (time, ready) = (reader.read_range(start)?, reader.next()?);
                Ok(WholeSpan { key, time, ready })
            })?,
            open_events: self.list(Self::read_open_event)?,
            found: self.list(|reader| Ok((reader.one_of(&sites)?, reader.block_count()?)))?,
            newest_site: self.optional(|reader| reader.one_of(&sites))?,
            merges: Merges {
                stacks: self.next()? != 0,
                sizes: self.next()? != 0,
                threads: self.next()? != 0,
                causes: self.next()? != 0,
            },
            losses: PastLosses {
                samples: self.block_count()?,
                lost_events: self.block_count()?,
                throttlings: self.block_count()?,
                cut_stacks: self.block_count()?,
            },
        };
        let keys = self.list(|reader| Ok((reader.next()?, (reader.small()?, reader.stack()?))))?;
        self.catalog.stack_keys.extend(keys);
        Ok(DecodedPast {
            sums,
            holder_stacks: self.list(Self::stack)?,
            heap_interval: self.next()?,
            sites,
        })
    }
}
