//! Formats that share frames and names among stacks can describe far more than they have bytes. Every later stage
//! pays for all of it, so it is bounded by the size of the input.

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Frame, StackId, limits};

/// Refuses stacks that hold more frames than an input of `bytes` may.
pub fn check_frames(catalog: &Catalog, bytes: u64) -> Result<()> {
    check_frame_count(catalog.stacks.total_frames() as u64, bytes)
}

/// The same for `count` frames that a reader has gone through, where it cannot tell a known stack without doing so.
pub fn check_frame_count(count: u64, bytes: u64) -> Result<()> {
    let limit =
        limits::EXPANDED_FRAMES.saturating_add(bytes.saturating_mul(limits::EXPANSION_PER_BYTE));
    if count > limit {
        return Err(Error::input(format!(
            "its stacks hold more than the limit of {limit} frames for an input of {bytes} bytes"
        )));
    }
    Ok(())
}

/// Refuses `length` bytes of `what` if that is more text than an input of `bytes` may repeat.
pub fn check_text(what: &str, length: u64, bytes: u64) -> Result<()> {
    let limit = limits::EXPANDED_TEXT_BYTES
        .saturating_add(bytes.saturating_mul(limits::EXPANSION_PER_BYTE));
    if length > limit {
        return Err(too_much_text(what, limit, bytes));
    }
    Ok(())
}

fn too_much_text(what: &str, limit: u64, bytes: u64) -> Error {
    Error::input(format!(
        "its {what} come to more than the limit of {limit} bytes for an input of {bytes} bytes"
    ))
}

/// The names that a reader has put together from shared parts. Unlike repeated text, they are all kept in memory.
#[derive(Default)]
pub struct JoinedNames {
    pub length: u64,
    /// How much of the input has been read.
    pub input_bytes: u64,
}

impl JoinedNames {
    /// Their length may come to this, and then [`limits::EXPANSION_PER_BYTE`] more for each byte of the input.
    const FREE_BYTES: u64 = 32 << 20;

    fn limit(&self) -> u64 {
        Self::FREE_BYTES.saturating_add(self.input_bytes.saturating_mul(limits::EXPANSION_PER_BYTE))
    }

    pub fn are_too_long(&self) -> bool {
        self.length > self.limit()
    }

    pub fn check(&self, what: &str) -> Result<()> {
        if self.are_too_long() {
            return Err(too_much_text(what, self.limit(), self.input_bytes));
        }
        Ok(())
    }
}

/// Checks the frames and the very long names of all the stacks, once an input of `bytes` has been read.
pub fn check(catalog: &Catalog, bytes: u64) -> Result<()> {
    check_frames(catalog, bytes)?;
    let long_name = |frame: &Frame| match frame {
        Frame::Named(named) => Some(catalog.frame_strings[named.name].len())
            .filter(|&length| length > limits::LONG_NAME_BYTES),
        Frame::Address { .. } => None,
    };
    if catalog
        .frames
        .iter()
        .all(|frame| long_name(frame).is_none())
    {
        return Ok(());
    }
    let frames =
        (0..catalog.stacks.len() as u32).flat_map(|stack| catalog.stacks.frames(StackId(stack)));
    let length = frames
        .filter_map(|frame| long_name(&catalog[frame]))
        .map(|length| length as u64)
        .sum();
    check_text("stacks' longest names", length, bytes)
}
