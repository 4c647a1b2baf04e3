//! Decodes the kernel's records into owned values, so that their room in its buffers can be reused
//! at once.

use perf_event_open_sys::bindings as sys;

use super::plan::{EventPurpose, PlannedEvent};
use crate::input::c_string;
use crate::input::formats::perf::record;
use crate::model::Map;
use crate::record::linux::procfs::page_bytes;
use crate::record::linux::registers;
use crate::record::records::{
    ContextSwitch, MmapRecord, RecordStamp, SampleRecord, SamplerRecord, StackCopy, TaskId,
};

/// A stamp and a [`SamplerRecord`] that owns its data, and so can be queued and sorted.
pub struct OwnedRecord {
    pub stamp: RecordStamp,
    pub body: RecordBody,
}

/// The content of an [`OwnedRecord`].
pub enum RecordBody {
    /// A record that borrows nothing.
    Plain(SamplerRecord<'static>),
    Sample(Box<OwnedSample>),
    Name {
        name: String,
        is_exec: bool,
    },
    Map(Box<OwnedMapping>),
    Command(Vec<u8>),
    /// A record that has been withdrawn, and is skipped.
    Nothing,
}

/// The owned form of [`SampleRecord`].
#[derive(Default)]
pub struct OwnedSample {
    pub kind: usize,
    pub period: u64,
    pub pc: u64,
    pub address: u64,
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
    pub payload: Vec<u8>,
    pub registers: Vec<u64>,
    pub stack: Vec<u8>,
}

/// The owned form of [`MmapRecord`].
pub struct OwnedMapping {
    header: MmapRecord<'static>,
    path: String,
    build_id: Vec<u8>,
}

impl OwnedRecord {
    /// Copies a sample that the recorder itself took of user code.
    pub fn of_sample(stamp: RecordStamp, sample: &SampleRecord<'_>) -> Self {
        let owned = OwnedSample {
            kind: sample.kind,
            period: sample.period,
            pc: sample.pc,
            user: sample.user.to_vec(),
            payload: sample.payload.to_vec(),
            registers: sample
                .copy
                .map_or(Vec::new(), |copy| copy.registers.to_vec()),
            stack: sample.copy.map_or(Vec::new(), |copy| copy.stack.to_vec()),
            ..OwnedSample::default()
        };
        Self {
            stamp,
            body: RecordBody::Sample(owned.into()),
        }
    }

    /// Borrows it as a record, unless it has been withdrawn.
    pub fn record(&self) -> Option<SamplerRecord<'_>> {
        Some(match &self.body {
            RecordBody::Plain(record) => *record,
            RecordBody::Sample(sample) => SamplerRecord::Sample(SampleRecord {
                kind: sample.kind,
                period: sample.period,
                pc: sample.pc,
                address: sample.address,
                kernel: &sample.kernel,
                user: &sample.user,
                payload: &sample.payload,
                copy: (!sample.registers.is_empty()).then_some(StackCopy {
                    registers: &sample.registers,
                    stack: &sample.stack,
                }),
                ..SampleRecord::default()
            }),
            RecordBody::Name { name, is_exec } => SamplerRecord::Name {
                name,
                is_exec: *is_exec,
            },
            RecordBody::Map(owned) => SamplerRecord::Map(MmapRecord {
                path: &owned.path,
                build_id: &owned.build_id,
                ..owned.header
            }),
            RecordBody::Command(words) => SamplerRecord::Command(words),
            RecordBody::Nothing => return None,
        })
    }

    /// Roughly how much memory it takes, for limiting the backlog.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + if let RecordBody::Sample(sample) = &self.body {
                sample.stack.len() + 512
            } else {
                0
            }
    }
}

/// Reads the fields of a kernel record in order.
struct FieldReader<'a>(&'a [u8]);

impl<'a> FieldReader<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(
            self.bytes(count.checked_mul(8)?)?
                .as_chunks()
                .0
                .iter()
                .map(|&word| u64::from_ne_bytes(word)),
        )
    }

    fn task(&mut self) -> Option<TaskId> {
        Some(TaskId {
            pid: self.u32()?,
            tid: self.u32()?,
        })
    }

    /// Reads the thread, time and CPU. A sample may have a data address among them, which goes into
    /// `address`.
    fn stamp(&mut self, address: Option<&mut u64>) -> Option<RecordStamp> {
        let task = self.task()?;
        let time = self.u64()?;
        if let Some(address) = address {
            *address = self.u64()?;
        }
        let cpu = self.u32()?;
        let _reserved = self.u32()?;
        Some(RecordStamp { task, time, cpu })
    }
}

/// An event that has been opened, for the thread `owner` and all that descend from it.
pub struct OpenedEvent {
    pub event: PlannedEvent,
    pub owner: u32,
}

/// Decodes one record, and returns it with the owner of its event if that is known. `events` are by
/// event id. A record that is of no use gives `None`.
pub fn decode(events: &Map<u64, OpenedEvent>, bytes: &[u8]) -> Option<(OwnedRecord, Option<u32>)> {
    const STAMP_BYTES: usize = 32;
    let mut fields = FieldReader(bytes);
    let kind = fields.u32()?;
    let misc = u32::from(u16::from_ne_bytes(*fields.bytes(4)?.first_chunk()?));
    if kind == record::SAMPLE {
        let opened = events.get(&fields.u64()?)?;
        return Some((sample(&opened.event, fields)?, Some(opened.owner)));
    }
    let mut trailer = FieldReader(
        fields
            .0
            .split_off(fields.0.len().checked_sub(STAMP_BYTES)?..)?,
    );
    let mut stamp = trailer.stamp(None)?;
    let owner = events.get(&trailer.u64()?).map(|opened| opened.owner);
    let body = match kind {
        record::COMM => {
            stamp.task = fields.task()?;
            RecordBody::Name {
                name: c_string(fields.0).into_owned(),
                is_exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            }
        }
        record::MMAP2 => RecordBody::Map(mapping(misc, fields)?.into()),
        record::FORK | record::EXIT => {
            let [pid, parent_pid, tid, parent_tid] =
                [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
            stamp.task = TaskId { pid, tid };
            let parent = TaskId {
                pid: parent_pid,
                tid: parent_tid,
            };
            RecordBody::Plain(if kind == record::FORK {
                SamplerRecord::Start { parent }
            } else {
                SamplerRecord::End { parent }
            })
        }
        record::SWITCH => RecordBody::Plain(SamplerRecord::Switch(match misc {
            _ if misc & sys::PERF_RECORD_MISC_SWITCH_OUT == 0 => ContextSwitch::In,
            _ if misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT == 0 => ContextSwitch::Blocked,
            _ => ContextSwitch::Preempted,
        })),
        record::LOST => RecordBody::Plain(SamplerRecord::Lost(fields.words(2)?.last()?)),
        record::THROTTLE => RecordBody::Plain(SamplerRecord::Throttled),
        _ => return None,
    };
    Some((OwnedRecord { stamp, body }, owner))
}

fn mapping(misc: u32, mut fields: FieldReader<'_>) -> Option<OwnedMapping> {
    let _task = fields.task()?;
    let mut header = MmapRecord {
        start: fields.u64()?,
        length: fields.u64()?,
        offset: fields.u64()?,
        ..MmapRecord::default()
    };
    let identity = fields.bytes(24)?;
    header.is_code = fields.u32()? & libc::PROT_EXEC as u32 != 0;
    let _flags = fields.u32()?;
    let mut build_id = Vec::new();
    if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        build_id.extend(identity[4..].get(..identity[0].into())?);
    } else {
        header.inode = FieldReader(&identity[8..]).u64()?;
    }
    let path = c_string(fields.0).into_owned();
    (header.is_code || !path.starts_with("//")).then_some(OwnedMapping {
        header,
        path,
        build_id,
    })
}

fn sample(event: &PlannedEvent, mut fields: FieldReader<'_>) -> Option<OwnedRecord> {
    let has = |field: u32| event.attr.sample_type & u64::from(field) != 0;
    let mut sample = Box::new(OwnedSample::default());
    if has(sys::PERF_SAMPLE_IP) {
        sample.pc = fields.u64()?;
    }
    let stamp = fields.stamp(has(sys::PERF_SAMPLE_ADDR).then_some(&mut sample.address))?;
    // SAFETY: both members of the union are plain 64-bit numbers.
    let fixed_period = unsafe { event.attr.__bindgen_anon_1.sample_period };
    sample.period = if has(sys::PERF_SAMPLE_PERIOD) {
        fields.u64()?
    } else {
        fixed_period
    };
    if has(sys::PERF_SAMPLE_CALLCHAIN) {
        let count = fields.u64()?;
        let mut context = 0;
        for address in fields.words(count)? {
            match context {
                _ if address >= sys::PERF_CONTEXT_MAX => context = address,
                sys::PERF_CONTEXT_KERNEL => sample.kernel.push(address),
                sys::PERF_CONTEXT_USER => sample.user.push(address),
                _ => {}
            }
        }
    }
    if has(sys::PERF_SAMPLE_RAW) {
        let size = fields.u32()?;
        sample.payload = fields.bytes(size.into())?.to_vec();
    }
    if has(sys::PERF_SAMPLE_REGS_USER) {
        if fields.u64()? != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            sample.registers = fields.words(registers::COUNT as u64)?.collect();
        }
        if let size @ 1.. = fields.u64()? {
            let mut copy = FieldReader(fields.bytes(size)?);
            sample.stack = copy.bytes(fields.u64()?)?.to_vec();
        }
    }
    // Only page faults are asked for their addresses, and they are weighed in bytes.
    if has(sys::PERF_SAMPLE_ADDR) {
        let page = if has(sys::PERF_SAMPLE_DATA_PAGE_SIZE) {
            fields.u64()?
        } else {
            0
        };
        sample.period =
            sample
                .period
                .saturating_mul(if page == 0 { page_bytes() as u64 } else { page });
    }
    let body = match event.purpose {
        EventPurpose::Samples(kind) => {
            sample.kind = kind;
            RecordBody::Sample(sample)
        }
        _ => RecordBody::Command(arguments(&sample)?),
    };
    Some(OwnedRecord { stamp, body })
}

/// Extracts the command line from a sample taken at `exec`. A new program's stack starts with
/// `argc` and `argv`, and the strings lie one after another.
fn arguments(sample: &OwnedSample) -> Option<Vec<u8>> {
    let mut fields = FieldReader(&sample.stack);
    let count = usize::try_from(fields.u64()?).ok()?;
    let first = fields
        .u64()?
        .checked_sub(*sample.registers.get(registers::SP)?)?;
    let text = sample.stack.get(usize::try_from(first).ok()?..)?;
    let end = memchr::memchr_iter(0, text).nth(count.checked_sub(1)?)?;
    Some(text[..=end].to_vec())
}
