//! gperftools' CPU profile: words of the recorded machine's size, and then the text of its memory map.

use nom::number::Endianness::{self, Big, Little};

use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::binary::unsigned;
use crate::input::shared::maps;
use crate::input::{Format, ReadContext};
use crate::model::{AddressSpace, Catalog, Conventions, Event, EventKind, Map, Unit, base_name};

pub const FORMAT: Format = Format {
    name: "gperftools CPU profile",
    recognise: |head| Header::parse(head, NATIVE).is_some(),
    read,
    conventions: &Conventions::COSTS,
};

/// The languages that a header may name.
const NATIVE: u64 = 0;
const JAVA: u64 = 1;

/// What is left of a file, as words.
#[derive(Clone, Copy)]
struct Words<'a> {
    rest: &'a [u8],
    size: usize,
    order: Endianness,
}

impl Words<'_> {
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

    /// Takes a count, a depth and that many addresses, or else nothing.
    fn take_sample(&mut self) -> Option<Sample> {
        let mut ahead = *self;
        let [count, depth] = ahead.take(2)?[..] else {
            return None;
        };
        let addresses = ahead.take(depth)?;
        *self = ahead;
        Some(Sample { count, addresses })
    }
}

struct Header<'a> {
    period_microseconds: u64,
    /// Those after it.
    words: Words<'a>,
}

impl<'a> Header<'a> {
    /// Finds the size and byte order in which `bytes` start with 0, 3, `language`, the period, 0.
    fn parse(bytes: &'a [u8], language: u64) -> Option<Self> {
        [(8, Little), (4, Little), (8, Big), (4, Big)]
            .into_iter()
            .find_map(|(size, order)| {
                let mut words = Words {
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
    Header::parse(head, JAVA).is_some()
}

struct Sample {
    count: u64,
    /// Innermost first.
    addresses: Vec<u64>,
}

/// The profiler walks the stack inside its signal handler. With some unwinders, one or two frames of that follow the
/// interrupted address in every stack, and then that address may come again.
fn drop_signal_frames(samples: &mut [Sample], catalog: &mut Catalog, space: &AddressSpace) {
    const MOST_FRAMES: usize = 2;
    let is_nearly_all =
        |count: usize, samples: &[Sample]| count >= samples.len() - samples.len() / 32;
    for _ in 0..MOST_FRAMES {
        let mut seconds = Map::<u64, usize>::default();
        for &second in samples.iter().filter_map(|sample| sample.addresses.get(1)) {
            *seconds.entry(second).or_default() += 1;
        }
        let Some((address, _)) = seconds
            .into_iter()
            .find(|&(_, count)| is_nearly_all(count, samples))
        else {
            break;
        };
        let repeats_first = |sample: &&Sample| {
            sample
                .addresses
                .iter()
                .skip(2)
                .take(MOST_FRAMES)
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

/// A program that spends all its time under one call has one second address too, but that is in its own code.
fn may_handle_signals(address: u64, catalog: &Catalog, space: &AddressSpace) -> bool {
    const HOMES: [&str; 7] = [
        "libc.",
        "libc-",
        "libpthread",
        "ld-musl",
        "libprofiler",
        "libtcmalloc",
        "[vdso]",
    ];
    let is_home = |path: &str| HOMES.iter().any(|home| base_name(path).starts_with(home));
    space
        .find(address)
        .is_none_or(|mapping| is_home(&catalog[mapping.module].path))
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
    let Header {
        period_microseconds,
        mut words,
    } = Header::parse(&bytes, NATIVE)
        .ok_or_else(|| Error::input("it does not start as a CPU profile does"))?;
    let mut samples = Vec::new();
    let map = loop {
        match words.take_sample() {
            Some(last) if last.count == 0 && last.addresses == [0] => break words.rest,
            Some(Sample { count: 0, .. }) => {}
            Some(sample) => samples.push(sample),
            None => {
                let end = bytes.len() - words.rest.len();
                catalog.cut(format!(
                    "truncated or damaged at offset {end}, before the memory map that would name its addresses"
                ));
                break &[];
            }
        }
    };
    let space = maps::address_space(catalog, &String::from_utf8_lossy(map), source.offset())?;
    let kind = catalog.declare(EventKind::sampled("cpu", Unit::NANOSECONDS));
    let period = period_microseconds.saturating_mul(1000);
    drop_signal_frames(&mut samples, catalog, &space);
    for Sample { count, addresses } in samples {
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
