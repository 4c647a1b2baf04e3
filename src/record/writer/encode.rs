//! Encodes event attributes and records, as `linux/perf_event.h` lays them out.

use super::bytes::{MAX_RECORD_BYTES, PutFields};
use crate::input::formats::perf::record;
use crate::record::records::{
    ContextSwitch, EventRate, EventSpec, MmapRecord, REGISTER_MASK, RecordStamp, SampleRecord,
    StackFormat, TaskId,
};

/// The size that has every field we set, and that perf has read since Linux 4.8.
pub const ATTR_BYTES: usize = 112;
pub const CLOCK_MONOTONIC: u32 = 1;

pub const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;
/// The meaning of this bit of `misc` depends on the record: a mapping is of data, a name comes from
/// `exec`, or a thread is switched out.
const MISC_BIT_13: u16 = 1 << 13;
/// The meaning of this bit depends on the record too: a mapping has a build id, or a thread was
/// preempted.
const MISC_BIT_14: u16 = 1 << 14;

const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;

/// The `PERF_SAMPLE_` bits, which say what fields a sample has.
mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const RAW: u64 = 1 << 10;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The flags of an event, by their bits.
mod flag {
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const TASK: u64 = 1 << 13;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
}

/// The id in the file of the event with this index.
pub fn id_of(kind: usize) -> u64 {
    kind as u64 + 1
}

/// The `perf_event_attr` of the event with this index. The first event owns the records that are
/// not samples.
pub fn attr(index: usize, kind: &EventSpec, has_switches: bool) -> Vec<u8> {
    let when = |condition: bool, bits: u64| if condition { bits } else { 0 };
    let copied = match kind.stacks {
        StackFormat::Copied(bytes) => bytes,
        _ => 0,
    };
    let max_frames = match kind.stacks {
        StackFormat::FramePointers(frames) => frames,
        StackFormat::Unwound => u16::MAX,
        StackFormat::None | StackFormat::Copied(_) => 0,
    };
    let rate = match kind.rate {
        EventRate::Frequency(hertz) => hertz.into(),
        EventRate::Period(events) => events,
    };
    let fields =
        (field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU | field::PERIOD)
            | when(kind.has_address, field::ADDR)
            | when(kind.stacks != StackFormat::None, field::CALLCHAIN)
            | when(kind.has_payload, field::RAW)
            | when(copied > 0, field::REGS_USER | field::STACK_USER);
    let flags = (flag::INHERIT | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID)
        | when(!kind.includes_kernel, flag::EXCLUDE_KERNEL)
        | when(
            matches!(kind.rate, EventRate::Frequency(_)),
            flag::FREQUENCY,
        )
        | when(copied > 0, flag::EXCLUDE_CALLCHAIN_USER)
        | when(
            index == 0,
            flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK,
        )
        | when(index == 0 && has_switches, flag::CONTEXT_SWITCH);
    let mut out = Vec::with_capacity(ATTR_BYTES);
    out.put_u32(kind.source);
    out.put_u32(ATTR_BYTES as u32);
    out.put_words(&[kind.config, rate, fields, 0, flags]);
    out.resize(80, 0);
    out.put_u64(when(copied > 0, REGISTER_MASK));
    // A size without the field for the copy tells our reader that the chains were unwound from
    // copies.
    out.put_u32(if kind.stacks == StackFormat::Unwound {
        8
    } else {
        copied
    });
    out.put_u32(CLOCK_MONOTONIC);
    out.resize(108, 0);
    out.extend(max_frames.to_ne_bytes());
    out.resize(ATTR_BYTES, 0);
    out
}

fn put_task(out: &mut Vec<u8>, task: TaskId) {
    out.put_u32(task.pid);
    out.put_u32(task.tid);
}

fn put_cpu(out: &mut Vec<u8>, stamp: RecordStamp) {
    out.put_u32(stamp.cpu);
    out.put_u32(0);
}

/// A record other than a sample, with the stamp that trails it.
fn side_band(
    out: &mut Vec<u8>,
    kind: u32,
    misc: u16,
    stamp: RecordStamp,
    fill: impl FnOnce(&mut Vec<u8>),
) {
    out.put_record(kind, misc, |out| {
        fill(out);
        put_task(out, stamp.task);
        out.put_u64(stamp.time);
        put_cpu(out, stamp);
        out.put_u64(id_of(0));
    });
}

pub fn sample(out: &mut Vec<u8>, stamp: RecordStamp, kind: &EventSpec, sample: &SampleRecord<'_>) {
    let pc = sample
        .kernel
        .first()
        .or(sample.user.first())
        .copied()
        .unwrap_or(sample.pc);
    let is_in_kernel = !sample.kernel.is_empty() || (kind.includes_kernel && pc >> 63 == 1);
    let start = out.len();
    out.put_record(
        record::SAMPLE,
        if is_in_kernel { MISC_KERNEL } else { MISC_USER },
        |out| {
            out.put_words(&[id_of(sample.kind), pc]);
            put_task(out, stamp.task);
            out.put_u64(stamp.time);
            if kind.has_address {
                out.put_u64(sample.address);
            }
            put_cpu(out, stamp);
            out.put_u64(sample.period);
            if kind.stacks != StackFormat::None {
                put_chain(out, sample);
            }
            if kind.has_payload {
                let size = (sample.payload.len() + 4).next_multiple_of(8) - 4;
                out.put_u32(size as u32);
                out.extend_from_slice(sample.payload);
                out.resize(out.len() + size - sample.payload.len(), 0);
            }
            if let StackFormat::Copied(_) = kind.stacks {
                put_copy(out, sample, start);
            }
        },
    );
}

/// Appends a sample's call chain. A truncated chain ends with a second `PERF_CONTEXT_USER` marker
/// and no address, which perf ignores.
fn put_chain(out: &mut Vec<u8>, sample: &SampleRecord<'_>) {
    const OTHER_FIELDS_BYTES: usize = 128;
    let room = (MAX_RECORD_BYTES - OTHER_FIELDS_BYTES).saturating_sub(sample.payload.len()) / 8;
    let user = &sample.user[..sample
        .user
        .len()
        .min(room.saturating_sub(sample.kernel.len()))];
    let is_truncated = !user.is_empty() && (sample.is_truncated || user.len() < sample.user.len());
    let marked = |part: &[u64]| part.len() + usize::from(!part.is_empty());
    out.put_u64((marked(sample.kernel) + marked(user) + usize::from(is_truncated)) as u64);
    for (marker, part) in [(CONTEXT_KERNEL, sample.kernel), (CONTEXT_USER, user)] {
        if !part.is_empty() {
            out.put_u64(marker);
            out.put_words(part);
        }
    }
    if is_truncated {
        out.put_u64(CONTEXT_USER);
    }
}

/// Appends a sample's registers and as much of its stack as fits. `start` is where the record
/// begins in `out`.
fn put_copy(out: &mut Vec<u8>, sample: &SampleRecord<'_>, start: usize) {
    const ABI_64: u64 = 2;
    let Some(copy) = sample.copy else {
        return out.put_words(&[0, 0]);
    };
    out.put_u64(ABI_64);
    out.put_words(copy.registers);
    let room = MAX_RECORD_BYTES.saturating_sub(out.len() - start + 16);
    let size = copy.stack.len().min(room) / 8 * 8;
    out.put_u64(size as u64);
    if size > 0 {
        out.extend_from_slice(&copy.stack[..size]);
        out.put_u64(size as u64);
    }
}

pub fn name(out: &mut Vec<u8>, stamp: RecordStamp, name: &str, is_exec: bool) {
    side_band(
        out,
        record::COMM,
        if is_exec { MISC_BIT_13 } else { 0 },
        stamp,
        |out| {
            put_task(out, stamp.task);
            out.put_padded(name);
        },
    );
}

/// Whether a name with these flags comes from `exec`.
pub fn is_exec(misc: u16) -> bool {
    misc & MISC_BIT_13 != 0
}

/// The part of a build id that perf.data has room for.
pub fn truncated_build_id<'a>(mapping: &MmapRecord<'a>) -> &'a [u8] {
    &mapping.build_id[..mapping.build_id.len().min(20)]
}

pub fn mapping(out: &mut Vec<u8>, stamp: RecordStamp, mapping: &MmapRecord<'_>) {
    const READ: u32 = 1;
    const EXECUTE: u32 = 4;
    const PRIVATE: u32 = 2;
    let id = truncated_build_id(mapping);
    let misc = MISC_USER
        | if mapping.is_code { 0 } else { MISC_BIT_13 }
        | if id.is_empty() { 0 } else { MISC_BIT_14 };
    side_band(out, record::MMAP2, misc, stamp, |out| {
        put_task(out, stamp.task);
        out.put_words(&[mapping.start, mapping.length, mapping.offset]);
        if id.is_empty() {
            out.put_words(&[0, mapping.inode, 0]);
        } else {
            out.extend([id.len() as u8, 0, 0, 0]);
            out.extend(id);
            out.resize(out.len() + 20 - id.len(), 0);
        }
        out.put_u32(if mapping.is_code {
            READ | EXECUTE
        } else {
            READ
        });
        out.put_u32(PRIVATE);
        out.put_padded(mapping.path);
    });
}

pub fn kernel_mapping(out: &mut Vec<u8>, time: u64, mapping: &MmapRecord<'_>) {
    let stamp = RecordStamp::new(
        TaskId {
            pid: u32::MAX,
            tid: 0,
        },
        time,
    );
    side_band(out, record::MMAP, MISC_KERNEL, stamp, |out| {
        put_task(out, stamp.task);
        out.put_words(&[mapping.start, mapping.length, mapping.offset]);
        out.put_padded(mapping.path);
    });
}

/// Appends a fork or an exit, as `kind` says.
pub fn start_or_end(out: &mut Vec<u8>, kind: u32, stamp: RecordStamp, parent: TaskId) {
    side_band(out, kind, 0, stamp, |out| {
        for id in [stamp.task.pid, parent.pid, stamp.task.tid, parent.tid] {
            out.put_u32(id);
        }
        out.put_u64(stamp.time);
    });
}

pub fn switch(out: &mut Vec<u8>, stamp: RecordStamp, switch: ContextSwitch) {
    let misc = match switch {
        ContextSwitch::In => 0,
        ContextSwitch::Blocked => MISC_BIT_13,
        ContextSwitch::Preempted => MISC_BIT_13 | MISC_BIT_14,
    };
    side_band(out, record::SWITCH, misc, stamp, |_| {});
}

pub fn lost(out: &mut Vec<u8>, stamp: RecordStamp, count: u64) {
    side_band(out, record::LOST, 0, stamp, |out| {
        out.put_words(&[id_of(0), count])
    });
}

pub fn throttled(out: &mut Vec<u8>, stamp: RecordStamp) {
    side_band(out, record::THROTTLE, 0, stamp, |out| {
        out.put_words(&[stamp.time, id_of(0), id_of(0)])
    });
}
