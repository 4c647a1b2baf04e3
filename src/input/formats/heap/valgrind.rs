//! Parses frames as valgrind's tools print them. dhat-rs and heaptrack imitate that style.

use crate::diagnostics::Result;
use crate::input::shared::text::hex;
use crate::model::{Addressing, Catalog, Frame, FrameId, Module, NamedFrame, StackId};

/// Parses `0x1091A4: leak (heap.c:7)` or `0x48417B4: malloc (in /lib/libc.so)`. dhat-rs adds a
/// column after the line. heaptrack leaves out the `in`, and writes `(???)` if it knows neither a
/// file nor a module.
pub fn frame(catalog: &mut Catalog, text: &str) -> NamedFrame {
    let addressed = text
        .split_once(": ")
        .and_then(|(address, rest)| Some((hex(address.as_bytes())?, rest)));
    let (address, mut name) = addressed.unwrap_or((0, text));
    let mut frame = NamedFrame {
        address,
        ..NamedFrame::default()
    };
    let open = name.strip_suffix(')').unwrap_or_default();
    if let Some((before, path)) = open
        .rsplit_once(" (in ")
        .or_else(|| open.rsplit_once(" (within "))
    {
        frame.module = catalog.module(Module::new(path, Addressing::Opaque));
        name = before;
    } else if let Some((before, place)) = open.rsplit_once(" (")
        && let Some((rest, last)) = split_number(place)
    {
        let (file, line) = split_number(rest).unwrap_or((rest, last));
        frame.file = catalog
            .frame_strings
            .intern(if file == "???" { "" } else { file });
        frame.line = line;
        name = before;
    } else if let Some((before, path)) = open.rsplit_once(" (")
        && (path == "???" || path.starts_with('/') || path.contains(".so"))
    {
        frame.module = catalog.module(Module::new(
            if path == "???" { "" } else { path },
            Addressing::Opaque,
        ));
        name = before;
    }
    frame.name = catalog
        .frame_strings
        .intern(if name == "???" { "" } else { name });
    frame
}

/// Splits a trailing `:NUMBER` off `text`.
fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((rest, digits.parse().ok()?))
}

/// The stack of `frames`, innermost first.
pub fn stack(catalog: &mut Catalog, frames: &[NamedFrame]) -> Result<StackId> {
    let ids: Vec<_> = (0..frames.len())
        .map(|depth| frame_at(catalog, frames, depth))
        .collect();
    catalog.stack(&ids)
}

/// The id of `frames[depth]`. It is marked as inlined if its caller is a different frame at the
/// same address.
pub fn frame_at(catalog: &mut Catalog, frames: &[NamedFrame], depth: usize) -> FrameId {
    let frame = frames[depth];
    let is_host = |outer: &NamedFrame| outer.address == frame.address && *outer != frame;
    let inlined = frame.address != 0 && frames.get(depth + 1).is_some_and(is_host);
    catalog.frame(Frame::Named(NamedFrame { inlined, ..frame }))
}
