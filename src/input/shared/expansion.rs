//! Limits on how much a small input may expand to.
//!
//! A format that shares frames and names among its stacks can describe far more than it has bytes.
//! Every later stage pays for the expanded size, so that is bounded in proportion to the size of
//! the input.

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Frame, StackId, limits};

/// Refuses stacks that hold more frames than an input of `bytes` may.
pub fn check_frames(catalog: &Catalog, bytes: u64) -> Result<()> {
    check_frame_count(catalog.stacks.total_frames() as u64, bytes)
}

/// Refuses `count` frames if that is more than an input of `bytes` may hold. This is for readers
/// that have to go through a stack's frames even to find that it is a known one.
pub fn check_frame_count(count: u64, bytes: u64) -> Result<()> {
    let limit = limits::BASE_EXPANDED_FRAMES
        .saturating_add(bytes.saturating_mul(limits::EXPANSION_PER_BYTE));
    if count > limit {
        return Err(Error::input(format!(
            "its stacks hold more than the limit of {limit} frames for an input of {bytes} bytes"
        )));
    }
    Ok(())
}

/// Refuses `length` bytes of `what` if that is more text than an input of `bytes` may repeat.
pub fn check_text(what: &str, length: u64, bytes: u64) -> Result<()> {
    let limit = limits::BASE_EXPANDED_TEXT_BYTES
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

/// Limits the total length of the names that a reader has put together from shared parts. They have
/// a limit of their own because, unlike repeated text, they are all kept in memory.
#[derive(Default)]
pub struct JoinedNames {
    /// The total length of the names so far, in bytes.
    pub length: u64,
    /// How much of the input has been read.
    pub input_bytes: u64,
}

impl JoinedNames {
    /// The limit is this many bytes, and [`limits::EXPANSION_PER_BYTE`] more for each byte of the
    /// input.
    const FREE_BYTES: u64 = 32 << 20;

    fn limit(&self) -> u64 {
        Self::FREE_BYTES.saturating_add(self.input_bytes.saturating_mul(limits::EXPANSION_PER_BYTE))
    }

    pub fn are_too_long(&self) -> bool {
        self.length > self.limit()
    }

    /// Refuses names that are over the limit. `what` says in the message what they are.
    pub fn check(&self, what: &str) -> Result<()> {
        if self.are_too_long() {
            return Err(too_much_text(what, self.limit(), self.input_bytes));
        }
        Ok(())
    }
}

/// Refuses stacks that have too many frames, or that repeat very long names too often, for an input
/// of `bytes`. Readers call it once they have read all their stacks.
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
