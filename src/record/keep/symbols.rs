//! Keeps the symbols that a recording carries within their share of its size.

use std::collections::BTreeSet;

use super::past::compress;
use crate::diagnostics::Result;
use crate::model::{Addressing, Attachment, AttachmentKind, Catalog, Frame};

fn is_symbols(attachment: &Attachment) -> bool {
    use AttachmentKind::{JitDump, KernelSymbols, PerfMap};
    matches!(attachment.kind, PerfMap | JitDump | KernelSymbols)
}

/// Makes the symbols among `attachments` compress to at most `room` bytes. If they do not, each
/// `perf-PID.map` is cut down to the frames that `read_all` finds in the recording. After that the
/// largest are left out. A jitdump is then still read from where its runtime wrote it.
pub fn fit(
    attachments: &mut Vec<Attachment>,
    room: u64,
    read_all: impl FnOnce() -> Result<Catalog>,
) -> Result<()> {
    let symbols = || attachments.iter().filter(|one| is_symbols(one));
    let size = |one: &Attachment| compress(&one.bytes).len() as u64;
    if symbols().map(|one| one.bytes.len() as u64).sum::<u64>() <= room
        || symbols().map(size).sum::<u64>() <= room
    {
        return Ok(());
    }
    let catalog = read_all()?;
    let in_generated_code = |frame: &Frame| match (*frame, catalog[frame.module()].addressing) {
        (Frame::Address { address, .. }, Addressing::Jit(pid)) => Some((pid, address)),
        _ => None,
    };
    let used = BTreeSet::from_iter(catalog.frames.iter().filter_map(in_generated_code));
    let mut sized = Vec::new();
    for mut one in attachments.extract_if(.., |one| is_symbols(one)) {
        if one.kind == AttachmentKind::PerfMap {
            let lines = one.bytes.split_inclusive(|&byte| byte == b'\n');
            let is_used = |line: &&[u8]| {
                extent_of(line).is_some_and(|(start, end)| {
                    used.range((one.pid, start)..(one.pid, end))
                        .next()
                        .is_some()
                })
            };
            one.bytes = lines.filter(is_used).flatten().copied().collect();
        }
        sized.extend((!one.bytes.is_empty()).then(|| (size(&one), one)));
    }
    sized.sort_by_key(|&(size, _)| size);
    let mut total = 0;
    let fitting = sized.into_iter().take_while(|(size, _)| {
        total += size;
        total <= room
    });
    attachments.extend(fitting.map(|(_, one)| one));
    Ok(())
}

/// The first address of a line of a `perf-PID.map`, and the one after its last.
fn extent_of(line: &[u8]) -> Option<(u64, u64)> {
    let mut numbers = line.split(u8::is_ascii_whitespace).map(|word| {
        u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
    });
    let (start, size) = (numbers.next()??, numbers.next()??);
    Some((start, start.saturating_add(size)))
}
