//! Reads a program's reply to a `host_profile` request on its debug port. It is a histogram of
//! program counters, as offsets from where the program was loaded:
//!
//! ```text
//! {"ok": true, "seq": 1000, "samples": 120, "unbinned": 0,
//!  "top": [["0x1156", 51], ["0x10F5", 48]]}
//! ```

use super::keys::has_top_key;
use super::whole::{parse, text};
use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::text::hex;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Addressing, Conventions, Event, EventKind, Frame, Module, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "host_profile reply",
    recognise: |head| {
        has_top_key(head, "ok", "true")
            || has_top_key(head, "ok", "false")
            || has_top_key(head, "unbinned", "")
    },
    read,
    conventions: &Conventions::COUNTS,
};

/// The JSON object that the program sends back, whether it answers or refuses.
#[derive(serde::Deserialize)]
struct HostProfileReply {
    ok: Option<bool>,
    error: Option<String>,
    supported: Option<Box<serde_json::value::RawValue>>,
    /// The total number of samples, including those that `top` leaves out.
    samples: Option<u64>,
    /// The samples that the program did not put in its histogram.
    #[serde(default)]
    unbinned: u64,
    /// The hottest offsets, in hex, each with its number of samples.
    top: Option<Vec<(String, u64)>>,
    /// What a later request passes as `since`, to get only newer samples.
    seq: Option<u64>,
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        path,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let reply: HostProfileReply = parse(&text(source)?)?;
    if reply.ok == Some(false) {
        return Err(Error::input(format!(
            "the program refused the request: {}",
            reply.error.unwrap_or_default()
        )));
    }
    if reply
        .supported
        .is_some_and(|supported| matches!(supported.get(), "0" | "false"))
    {
        return Err(Error::input(
            "the program does not support host_profile on its platform, as it has no sampler there",
        ));
    }
    let top = reply
        .top
        .ok_or_else(|| Error::input("not a reply to host_profile: it has no `top`"))?;
    let kind = catalog.declare_kind(EventKind::sampled("samples", Unit::SAMPLES));
    let module = catalog.module(Module::new("", Addressing::ImageOffset));
    let mut rows = Vec::new();
    for (index, (offset, count)) in top.iter().enumerate() {
        let address = hex(offset.as_bytes()).ok_or_else(|| {
            Error::input(format!(
                "top[{index}]: '{offset:.40}' is not an offset in hex"
            ))
        })?;
        // An address below the image is stored as 0.
        rows.push((
            if address == 0 {
                catalog.named_frame("[outside the image]")
            } else {
                catalog.frame(Frame::Address { module, address })
            },
            *count,
        ));
    }
    let listed = rows
        .iter()
        .fold(reply.unbinned, |sum, row| sum.saturating_add(row.1));
    let rest = reply
        .samples
        .unwrap_or(listed)
        .checked_sub(listed)
        .ok_or_else(|| Error::input("its rows add up to more than its `samples`"))?;
    rows.extend([
        (catalog.named_frame("[unbinned]"), reply.unbinned),
        (catalog.named_frame("[below the cut]"), rest),
    ]);
    for (frame, count) in rows.into_iter().filter(|row| row.1 > 0) {
        let stack = catalog.stack(&[frame])?;
        sink.event(
            catalog,
            &Event {
                count,
                period: count,
                ..Event::new(kind, stack)
            },
        )?;
    }
    if let Some(seq) = reply.seq.filter(|_| path.is_none()) {
        catalog.warn(ReadingNotice::NextHostProfile { sequence: seq });
    }
    Ok(())
}
