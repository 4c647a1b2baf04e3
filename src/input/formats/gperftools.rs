//! Reads gperftools' binary CPU profile, as `libprofiler` writes it.
//!
//! The file is a series of words, in the size and byte order of the recorded machine, and then
//! text:
//!
//! ```text
//! 0 3 0 PERIOD 0            the header, with the sampling period in microseconds
//! COUNT DEPTH ADDRESS...    one record for each stack, innermost address first
//! 0 1 0                     the trailer
//! 00400000-00401000 r-xp    the text of /proc/PID/maps
//! ```

use nom::number::Endianness::{self, Big, Little};

use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::binary::unsigned;
use crate::input::shared::maps;
use crate::input::{InputFormat, ReadContext};
use crate::model::{AddressSpace, Catalog, Conventions, Event, EventKind, Map, Unit, base_name};

pub const FORMAT: InputFormat = InputFormat {
    name: "gperftools CPU profile",
    recognise: |head| CpuProfileHeader::parse(head, NATIVE).is_some(),
    read,
    conventions: &Conventions::COSTS,
};

/// The third word of the header, in a profile of native code.
const NATIVE: u64 = 0;
/// The third word of the header, in a profile of Java code.
const JAVA: u64 = 1;

/// The unread part of the file, read as words of `size` bytes.
#[derive(Clone, Copy)]
struct WordCursor<'a> {
    rest: &'a [u8],
    size: usize,
    order: Endianness,
}

impl WordCursor<'_> {
    /// Consumes `count` words, or returns `None` if fewer are left.
    fn take(&mut self, count: u64) -> Option<Vec<u64>> {
        let length = usize::try_from(count).ok()?.checked_mul(self.size)?;
        let bytes = self.rest.split_off(..length)?;
        Some(
            bytes
                .chunks_exact(self.size)
                .map(|word| unsigned(word, self.order))
                .collect(),
        )
    }

    /// Consumes a count, a depth and that many addresses. If the file ends first, consumes nothing.
    fn take_sample(&mut self) -> Option<CpuProfileSample> {
        let mut ahead = *self;
        let [count, depth] = ahead.take(2)?[..] else {
            return None;
        };
        let addresses = ahead.take(depth)?;
        *self = ahead;
        Some(CpuProfileSample { count, addresses })
    }
}

/// The first five words of the file.
struct CpuProfileHeader<'a> {
    period_microseconds: u64,
    /// The words that follow the header.
    words: WordCursor<'a>,
}

impl<'a> CpuProfileHeader<'a> {
    /// Finds the size and byte order in which `bytes` start with 0, 3, `language`, the period, 0.
    fn parse(bytes: &'a [u8], language: u64) -> Option<Self> {
        [(8, Little), (4, Little), (8, Big), (4, Big)]
            .into_iter()
            .find_map(|(size, order)| {
                let mut words = WordCursor {
                    rest: bytes,
                    size,
                    order,
                };
                match words.take(5)?[..] {
                    [0, 3, third, period, 0] if third == language && period > 0 => Some(Self {
                        period_microseconds: period,
                        words,
                    }),
                    _ => None,
                }
            })
    }
}

/// Whether this is the variant whose addresses are numbers of Java methods.
pub fn is_of_java(head: &[u8]) -> bool {
    CpuProfileHeader::parse(head, JAVA).is_some()
}

/// A stack, and how many samples had it.
struct CpuProfileSample {
    count: u64,
    /// The stack's addresses, innermost first.
    addresses: Vec<u64>,
}

/// Removes the profiler's own frames.
///
/// The profiler walks the stack inside its signal handler. With some unwinders, one or two frames
/// of the handler follow the interrupted address in every stack, and then that address may come
/// again.
fn drop_signal_frames(
    samples: &mut [CpuProfileSample],
    catalog: &mut Catalog,
    space: &AddressSpace,
) {
    const MAX_SIGNAL_FRAMES: usize = 2;
    let is_nearly_all =
        |count: usize, samples: &[CpuProfileSample]| count >= samples.len() - samples.len() / 32;
    for _ in 0..MAX_SIGNAL_FRAMES {
        let mut second_frame_counts = Map::<u64, usize>::default();
        for &second in samples.iter().filter_map(|sample| sample.addresses.get(1)) {
            *second_frame_counts.entry(second).or_default() += 1;
        }
        let Some((address, _)) = second_frame_counts
            .into_iter()
            .find(|&(_, count)| is_nearly_all(count, samples))
        else {
            break;
        };
        let repeats_first = |sample: &&CpuProfileSample| {
            sample
                .addresses
                .iter()
                .skip(2)
                .take(MAX_SIGNAL_FRAMES)
                .any(|later| Some(later) == sample.addresses.first())
        };
        if !is_nearly_all(samples.iter().filter(repeats_first).count(), samples) {
            if !may_handle_signals(address, catalog, space) {
                break;
            }
            catalog.warn(ReadingNotice::SignalFrameAssumed { address });
        }
        for sample in samples
            .iter_mut()
            .filter(|sample| sample.addresses.get(1) == Some(&address))
        {
            sample.addresses.remove(1);
        }
    }
    for sample in samples
        .iter_mut()
        .filter(|sample| matches!(sample.addresses[..], [first, second, ..] if first == second))
    {
        sample.addresses.remove(1);
    }
}

/// Whether `address` is unmapped, or in a library that could hold the signal handler. A program
/// that spends all its time under one call also has the same second address in every stack, but
/// that address is in its own code.
fn may_handle_signals(address: u64, catalog: &Catalog, space: &AddressSpace) -> bool {
    const HANDLER_LIBRARIES: [&str; 7] = [
        "libc.",
        "libc-",
        "libpthread",
        "ld-musl",
        "libprofiler",
        "libtcmalloc",
        "[vdso]",
    ];
    let is_handler_library = |path: &str| {
        HANDLER_LIBRARIES
            .iter()
            .any(|library| base_name(path).starts_with(library))
    };
    space
        .find(address)
        .is_none_or(|mapping| is_handler_library(&catalog[mapping.module].path))
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let bytes = source.rest()?;
    let CpuProfileHeader {
        period_microseconds,
        mut words,
    } = CpuProfileHeader::parse(&bytes, NATIVE)
        .ok_or_else(|| Error::input("it does not start as a CPU profile does"))?;
    let mut samples = Vec::new();
    let map = loop {
        match words.take_sample() {
            Some(last) if last.count == 0 && last.addresses == [0] => break words.rest,
            Some(CpuProfileSample { count: 0, .. }) => {}
            Some(sample) => samples.push(sample),
            None => {
                let end = bytes.len() - words.rest.len();
                catalog.mark_truncated(format!(
                    "truncated or damaged at offset {end}, before the memory map that \
                     would name its addresses"
                ));
                break &[];
            }
        }
    };
    let space = maps::address_space(catalog, &String::from_utf8_lossy(map), source.offset())?;
    let kind = catalog.declare_kind(EventKind::sampled("cpu", Unit::NANOSECONDS));
    let period = period_microseconds.saturating_mul(1000);
    drop_signal_frames(&mut samples, catalog, &space);
    for CpuProfileSample { count, addresses } in samples {
        let stack = maps::stack(catalog, &space, &addresses, true)?;
        sink.event(
            catalog,
            &Event {
                count,
                period: period.saturating_mul(count),
                ..Event::new(kind, stack)
            },
        )?;
    }
    Ok(())
}
