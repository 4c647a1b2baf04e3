//! Frames as valgrind's tools print them, and dhat-rs after them.

use crate::input::text::hex;
use crate::model::{Addressing, Catalog, Frame, Module, NamedFrame, Result, StackId};

/// `0x1091A4: leak (heap.c:7)`, with a column after the line from dhat-rs, or `0x48417B4: malloc (in /lib/libc.so)`.
pub fn frame(catalog: &mut Catalog, text: &str) -> NamedFrame {
    let addressed = text.split_once(": ").and_then(|(address, rest)| Some((hex(address.as_bytes())?, rest)));
    let (address, mut name) = addressed.unwrap_or((0, text));
    let mut frame = NamedFrame { address, ..NamedFrame::default() };
    let open = name.strip_suffix(')').unwrap_or_default();
    if let Some((before, path)) = open.rsplit_once(" (in ").or_else(|| open.rsplit_once(" (within ")) {
        frame.module = catalog.module(Module::new(path, Addressing::Opaque));
        name = before;
    } else if let Some((before, place)) = open.rsplit_once(" (")
        && let Some((rest, last)) = split_number(place)
    {
        let (file, line) = split_number(rest).unwrap_or((rest, last));
        frame.file = catalog.frame_strings.intern(if file == "???" { "" } else { file });
        frame.line = line;
        name = before;
    }
    frame.name = catalog.frame_strings.intern(if name == "???" { "" } else { name });
    frame
}

fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((rest, digits.parse().ok()?))
}

/// The stack of `frames`, innermost first. A frame with the address of the next, which is another, was inlined there.
pub fn stack(catalog: &mut Catalog, frames: &[NamedFrame]) -> Result<StackId> {
    let mut ids = Vec::with_capacity(frames.len());
    for (index, frame) in frames.iter().enumerate() {
        let mut at_address = frames[index + 1..].iter().take_while(|outer| outer.address == frame.address);
        let inlined = frame.address != 0 && at_address.next().is_some_and(|outer| outer != frame);
        ids.push(catalog.frame(Frame::Named(NamedFrame { inlined, ..*frame })));
    }
    catalog.stack(&ids)
}
