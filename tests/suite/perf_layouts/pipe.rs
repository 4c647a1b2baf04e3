//! Builds the pipe of a recording of process 7, with one event.

use super::{SAMPLE_TYPE, THREAD, USER, record};

/// The words of a `perf_event_attr` that tests set.
pub mod attr {
    pub const CONFIG: usize = 1;
    pub const SAMPLE_TYPE: usize = 3;
    pub const FLAGS: usize = 5;
    pub const REGISTERS: usize = 10;
    /// The size of a stack copy, and above that the clock.
    pub const COPY_AND_CLOCK: usize = 11;
}

#[derive(Clone)]
pub struct Pipe(pub Vec<u8>);

impl AsRef<[u8]> for Pipe {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn padded(text: &str) -> Vec<u8> {
    text.bytes()
        .chain(std::iter::repeat(0))
        .take((text.len() + 1).next_multiple_of(8))
        .collect()
}

pub fn words(numbers: &[u64]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .collect()
}

impl Pipe {
    /// `bits` are added to the words of the event's description.
    pub fn new(bits: &[(usize, u64)]) -> Self {
        let mut attr = [
            128 << 32 | 1,
            0,
            1,
            SAMPLE_TYPE,
            0,
            1 << 18,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        for &(word, bits) in bits {
            attr[word] |= bits;
        }
        Self(b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec()).with(record(64, 0, &attr, b""))
    }

    pub fn with(mut self, record: Vec<u8>) -> Self {
        self.0.extend(record);
        self
    }

    /// Maps `path` from its start.
    pub fn map(self, time: u64, addresses: std::ops::Range<u64>, path: &str) -> Self {
        let place = [THREAD, addresses.start, addresses.end - addresses.start, 0];
        self.with(record(
            1,
            2,
            &place,
            &[padded(path), words(&[THREAD, time])].concat(),
        ))
    }

    pub fn samples(self, count: usize, time: u64, chain: &[u64]) -> Self {
        self.with(super::sample(time, &[&[USER], chain].concat()).repeat(count))
    }

    pub fn feature(self, bit: u64, bytes: &[u8]) -> Self {
        self.with(record(80, 0, &[bit], bytes))
    }
}
