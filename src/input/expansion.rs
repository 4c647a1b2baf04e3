//! Formats that share frames and names among stacks can describe far more than they have bytes. Every later stage
//! pays for all of it, so it is bounded by the size of the input.

use crate::model::{Catalog, Error, Frame, Result, StackId, limits};

/// Refuses stacks that hold more frames than an input of `bytes` may.
pub fn check_frames(catalog: &Catalog, bytes: u64) -> Result<()> {
    let limit = limits::EXPANDED_FRAMES.saturating_add(bytes.saturating_mul(limits::EXPANSION_PER_BYTE));
    if catalog.stacks.total_frames() as u64 > limit {
        return Err(Error::input(format!(
            "its stacks hold more than the limit of {limit} frames for an input of {bytes} bytes"
        )));
    }
    Ok(())
}

/// Refuses `length` bytes of `what` if that is more text than an input of `bytes` may repeat.
pub fn check_text(what: &str, length: u64, bytes: u64) -> Result<()> {
    let limit = limits::EXPANDED_TEXT_BYTES.saturating_add(bytes.saturating_mul(limits::EXPANSION_PER_BYTE));
    if length > limit {
        return Err(Error::input(format!(
            "its {what} come to more than the limit of {limit} bytes for an input of {bytes} bytes"
        )));
    }
    Ok(())
}

/// Checks the frames and the very long names of all the stacks, once an input of `bytes` has been read.
pub fn check(catalog: &Catalog, bytes: u64) -> Result<()> {
    check_frames(catalog, bytes)?;
    let long_name = |frame: &Frame| match frame {
        Frame::Named(named) => {
            Some(catalog.frame_strings[named.name].len()).filter(|&length| length > limits::LONG_NAME_BYTES)
        }
        Frame::Address { .. } => None,
    };
    if catalog.frames.iter().all(|frame| long_name(frame).is_none()) {
        return Ok(());
    }
    let frames = (0..catalog.stacks.len() as u32).flat_map(|stack| catalog.stacks.frames(StackId(stack)));
    let length = frames.filter_map(|frame| long_name(&catalog[frame])).map(|length| length as u64).sum();
    check_text("stacks' longest names", length, bytes)
}
