//! Reads the tracepoint logs of the OSv unikernel, in both formats: the version-3 file that gdb
//! extracts, and the dump that the kernel serves.
//!
//! `v3` and `dump` split their files into [`OsvRecord`]s, and `translate` turns those into events.
//! For a view that only adds events up, `v3_ranges` does that first, on any number of threads.

mod convert;
mod dump;
mod modules;
mod printf;
mod signature;
mod translate;
mod v3;
mod v3_events;
mod v3_ranges;

pub use convert::dump_to_v3;
use nom::number::Endianness;
use signature::PayloadSignature;

use crate::input::InputFormat;
use crate::input::shared::binary::unsigned;
use crate::model::Conventions;

pub const V3: InputFormat = InputFormat {
    name: "OSv trace",
    recognise: |head| head.starts_with(&[3, 0, 0, 0]),
    read: v3::read,
    conventions: &Conventions::OSV_EVENTS,
};

pub const DUMP: InputFormat = InputFormat {
    name: "OSv dump",
    recognise: |head| head.starts_with(b"TVSO") || head.starts_with(b"OSVT"),
    read: dump::read,
    conventions: &Conventions::OSV_EVENTS,
};

/// A tracepoint as its file declares it.
#[derive(Debug, Clone)]
struct OsvTracepoint {
    /// The number by which records refer to it.
    key: u64,
    name: String,
    signature: PayloadSignature,
    /// The printf-style format of its arguments.
    format: String,
}

/// The size of the fields that start a record in both formats: the tracepoint's key, the thread,
/// the thread's name, the time and the CPU.
const RECORD_HEAD_BYTES: usize = 44;

/// One event, as slices of the file's bytes.
#[derive(Clone, Copy)]
struct OsvRecord<'a> {
    /// An index into the table of tracepoints.
    tracepoint: usize,
    head: &'a [u8; RECORD_HEAD_BYTES],
    /// Return addresses, innermost first, none of them zero.
    backtrace: &'a [u8],
    payload: &'a [u8],
    order: Endianness,
}

impl<'a> OsvRecord<'a> {
    #[inline(always)]
    fn of_v3(
        tracepoint: usize,
        head: &'a [u8; RECORD_HEAD_BYTES],
        backtrace: &'a [u8],
        payload: &'a [u8],
    ) -> Self {
        Self {
            tracepoint,
            head,
            backtrace,
            payload,
            order: Endianness::Little,
        }
    }

    #[inline]
    fn thread(&self) -> u64 {
        unsigned(&self.head[8..16], self.order)
    }

    /// The name in a thread's name field. After its first zero byte, the field holds parts of
    /// earlier names.
    fn thread_name(&self) -> &[u8] {
        thread_name(&self.head[16..32])
    }

    #[inline]
    fn time(&self) -> u64 {
        unsigned(&self.head[32..40], self.order)
    }

    #[inline]
    fn cpu(&self) -> u32 {
        let [.., a, b, c, d] = *self.head;
        match self.order {
            Endianness::Big => u32::from_be_bytes([a, b, c, d]),
            _ => u32::from_le_bytes([a, b, c, d]),
        }
    }

    fn addresses(&self) -> impl Iterator<Item = u64> {
        self.backtrace
            .chunks_exact(8)
            .map(|word| unsigned(word, self.order))
    }
}

/// After its first zero byte, the field holds parts of earlier names.
fn thread_name(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Whether `name` is that of one of OSv's two formats.
pub(crate) fn is_format(name: &str) -> bool {
    [V3.name, DUMP.name].contains(&name)
}
