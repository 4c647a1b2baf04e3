//! Compresses the steps of successive packets as one zstd stream. A program repeats itself over far
//! more calls than one packet has.

use std::io;

use zstd::stream::raw::{CParameter, Encoder, InBuffer, Operation, OutBuffer};

use crate::input::formats::perf::heap_calls::storage::{STREAM_REST, STREAM_START, WINDOW_LOG};

/// The search for long repeats pays only where there are many. Where there are few, it also takes
/// ten times as long as the quick level, which does little but Huffman coding.
const QUICK_LEVEL: i32 = 1;
const THOROUGH_LEVEL: i32 = 6;
/// The level is chosen anew after this many bytes of steps.
const TRIAL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct StepStream {
    /// It is `None` until a stream begins.
    encoder: Option<Encoder<'static>>,
    is_thorough: bool,
    /// The bytes that have gone in and come out since the level was last chosen.
    taken: usize,
    given: usize,
}

impl StepStream {
    /// Makes the next packet independent of those so far.
    pub fn restart(&mut self) {
        self.encoder = None;
    }

    /// Appends the compressed `steps` to `out`, and returns the code for how they are stored. It
    /// fails only for want of memory, and a new stream then begins with the next packet.
    pub fn compress(&mut self, steps: &[u8], out: &mut Vec<u8>) -> io::Result<u64> {
        let (mut encoder, storage) = match self.encoder.take() {
            Some(encoder) => (encoder, STREAM_REST),
            None => (self.new_encoder()?, STREAM_START),
        };
        let start = out.len();
        out.reserve(zstd::zstd_safe::compress_bound(steps.len()));
        let (mut input, mut output) = (InBuffer::around(steps), OutBuffer::around_pos(out, start));
        encoder.run(&mut input, &mut output)?;
        if encoder.flush(&mut output)? != 0 || input.pos() < steps.len() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.encoder = Some(encoder);
        self.choose_level(steps.len(), out.len() - start);
        Ok(storage)
    }

    fn new_encoder(&self) -> io::Result<Encoder<'static>> {
        let mut encoder = Encoder::new(match self.is_thorough {
            true => THOROUGH_LEVEL,
            false => QUICK_LEVEL,
        })?;
        encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
        Ok(encoder)
    }

    /// A new level needs a new stream, so the two thresholds lie apart.
    fn choose_level(&mut self, taken: usize, given: usize) {
        (self.taken, self.given) = (self.taken + taken, self.given + given);
        if self.taken < TRIAL_BYTES {
            return;
        }
        let least_ratio = if self.is_thorough { 6 } else { 10 };
        let is_repetitive = self.taken > least_ratio * self.given;
        if std::mem::replace(&mut self.is_thorough, is_repetitive) != is_repetitive {
            self.restart();
        }
        (self.taken, self.given) = (0, 0);
    }
}
