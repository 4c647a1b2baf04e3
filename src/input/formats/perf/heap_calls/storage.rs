//! Unpacks the steps of a packet, in each of the ways in which they can be stored.

use std::borrow::Cow;
use std::io::Read;

use super::step;
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError, put};

/// The steps are not compressed.
pub const PLAIN: u64 = 0;
/// The steps are compressed with deflate.
pub const DEFLATED: u64 = 1;
/// A list of [waits](with_waits) is followed by the other steps, which begin a zstd stream.
pub const STREAM_START: u64 = 2;
/// Likewise, but the steps continue the stream.
pub const STREAM_REST: u64 = 3;
/// The base-2 logarithm of how far back a stream may refer.
#[cfg(feature = "zstd")]
pub const WINDOW_LOG: u32 = 20;
/// The nanoseconds in which a list of waits counts.
pub const WAIT_UNIT: u64 = 10_000;
/// The most that the steps of one packet may decompress to.
const MAX_STEP_BYTES: usize = 1 << 16;

/// It must see all the packets of a recording in order, since a stream spans many.
#[derive(Default)]
pub struct StepUnpacker {
    #[cfg(feature = "zstd")]
    stream: Option<zstd::stream::raw::Decoder<'static>>,
}

impl StepUnpacker {
    /// The steps in the `body` of a packet, whose header has the code `storage`.
    pub fn unpack<'a>(
        &mut self,
        storage: u64,
        body: &'a [u8],
    ) -> Result<Cow<'a, [u8]>, PacketError> {
        let steps = match storage {
            PLAIN => return Ok(body.into()),
            DEFLATED => inflate(body)?,
            STREAM_START | STREAM_REST => {
                let mut body = Leb128Reader(body);
                let waits = body.bytes()?;
                with_waits(&self.decompress(storage == STREAM_START, body.0)?, waits)?
            }
            _ => return Err(PacketError::Damage),
        };
        Ok(steps.into())
    }

    #[cfg(feature = "zstd")]
    fn decompress(&mut self, is_start: bool, bytes: &[u8]) -> Result<Vec<u8>, PacketError> {
        use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

        use crate::diagnostics::Error;
        if is_start {
            let mut decoder = Decoder::new().map_err(Error::input_from)?;
            let limited = decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG));
            limited.map_err(Error::input_from)?;
            self.stream = Some(decoder);
        }
        let decoder = self.stream.as_mut().ok_or(PacketError::Damage)?;
        let mut steps = Vec::with_capacity(MAX_STEP_BYTES + 1);
        let mut input = InBuffer::around(bytes);
        // It stops only at the end of the input, of the room, or of a frame, which no stream has.
        let outcome = decoder.run(&mut input, &mut OutBuffer::around(&mut steps));
        match outcome.is_ok() && input.pos() == bytes.len() && steps.len() <= MAX_STEP_BYTES {
            true => Ok(steps),
            false => Err(PacketError::Damage),
        }
    }

    #[cfg(not(feature = "zstd"))]
    fn decompress(&mut self, _: bool, _: &[u8]) -> Result<Vec<u8>, PacketError> {
        let message = "its heap is compressed with zstd, which this build leaves out";
        Err(crate::diagnostics::Error::input(message).into())
    }
}

fn inflate(bytes: &[u8]) -> Result<Vec<u8>, PacketError> {
    let mut steps = Vec::new();
    let mut inflater = flate2::bufread::DeflateDecoder::new(bytes).take(MAX_STEP_BYTES as u64 + 1);
    match inflater.read_to_end(&mut steps) {
        Ok(..=MAX_STEP_BYTES) => Ok(steps),
        _ => Err(PacketError::Damage),
    }
}

/// Puts a list of waits among the other steps. Each has two numbers: the bytes of steps since the
/// one before, and its length in [`WAIT_UNIT`]s. They are stored apart because they come at no
/// fixed place among the calls, and would break up every repeat.
pub fn with_waits(mut steps: &[u8], waits: &[u8]) -> Result<Vec<u8>, PacketError> {
    let mut all = Vec::with_capacity(steps.len() + 2 * waits.len());
    let mut waits = Leb128Reader(waits);
    while waits.len() > 0 {
        let distance = usize::try_from(waits.next()?).unwrap_or(usize::MAX);
        all.extend_from_slice(steps.split_off(..distance).ok_or(PacketError::Damage)?);
        let wait = waits.next()?.checked_mul(WAIT_UNIT << 2);
        put(&mut all, wait.ok_or(PacketError::Damage)? | step::WAIT);
    }
    all.extend_from_slice(steps);
    Ok(all)
}
