//! Stacks with counts, as bpftrace and DTrace print their aggregations.

use super::script_line::FrameLine;
use super::{BadLines, content_lines, decimal, hex, without_offset};
use crate::input::{Format, Reading};
use crate::model::{
    Addressing, Catalog, Conventions, Event, Frame, FrameId, Kind, KindId, Map, Module, NamedFrame, Result, Sink, Unit,
};

pub const BPFTRACE: Format = Format {
    name: "bpftrace stacks",
    recognise: |head| content_lines(head).take(200).any(|line| map_start(line).is_some()),
    read: read_bpftrace,
    conventions: &Conventions::COUNTS,
};

pub const DTRACE: Format = Format {
    name: "DTrace stacks",
    recognise: |head| {
        let lines = content_lines(head).take(2000).filter(|line| line.starts_with(b"  "));
        lines.skip_while(|line| !line.contains(&b'`')).any(|line| count_line(line).is_some())
    },
    read: read_dtrace,
    conventions: &Conventions::COUNTS,
};

/// The map's name and what follows its bracket, in `@name[...`.
fn map_start(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = line.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"@_".contains(byte))?;
    (line.starts_with(b"@") && line[at] == b'[').then(|| (&line[..at], &line[at + 1..]))
}

/// A frame that is only an address has no name.
fn frame(catalog: &mut Catalog, module: &[u8], symbol: &[u8]) -> FrameId {
    let module = catalog.module(Module::new(String::from_utf8_lossy(module), Addressing::Opaque));
    let address = hex(symbol).filter(|_| symbol.starts_with(b"0x"));
    let name = catalog.frame_strings.intern_lossy(if address.is_some() { b"" } else { without_offset(symbol, true) });
    catalog.frame(Frame::Named(NamedFrame { name, module, address: address.unwrap_or(0), ..NamedFrame::default() }))
}

fn send(catalog: &mut Catalog, sink: &mut dyn Sink, kind: KindId, frames: &mut Vec<FrameId>, count: u64) -> Result<()> {
    let stack = catalog.stack(frames)?;
    frames.clear();
    sink.event(catalog, &Event { count, period: count, ..Event::new(kind, stack) })
}

/// Whether a frame is one at which the kernel is entered, and so ends a kernel stack.
fn enters_kernel(catalog: &Catalog, frame: FrameId) -> bool {
    const ENTRIES: [&str; 8] =
        ["entry_", "do_syscall_", "asm_", "el0", "ret_from_", "page_fault", "apic_timer_interrupt", "system_call"];
    let is_entry = |named: NamedFrame| {
        named.address >> 48 == 0xffff
            || ENTRIES.iter().any(|start| catalog.frame_strings[named.name].starts_with(start))
    };
    matches!(catalog[frame], Frame::Named(named) if is_entry(named))
}

/// Each map is a kind of event. Keys that are not stacks, such as a command's name, become the outermost frames.
fn read_bpftrace(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let mut kinds = Map::<Vec<u8>, KindId>::default();
    let mut bad_lines = BadLines::default();
    let mut open = None;
    let mut frames = Vec::new();
    let mut keys = Vec::new();
    let mut earlier = 0;
    while let Some(line) = source.next_line()? {
        let mut text = line.text.trim_ascii_end();
        if let Some((name, rest)) = map_start(text) {
            let kind = *kinds
                .entry_ref(name)
                .or_insert_with(|| catalog.declare(Kind::sampled(String::from_utf8_lossy(name), Unit::SAMPLES)));
            open.replace((kind, line.number)).into_iter().for_each(|(_, start)| bad_lines.add(start));
            text = rest;
            frames = Vec::new();
            keys = Vec::new();
        } else if open.is_some() && text.first().is_some_and(u8::is_ascii_whitespace) {
            // In bpftrace's perf mode, a frame is as `perf script` prints it.
            frames.push(match FrameLine::parse(text).filter(|_| text.starts_with(b"\t")) {
                Some(FrameLine { symbol: Some(symbol), module, .. }) => {
                    frame(catalog, &module.unwrap_or_default(), &symbol)
                }
                _ => frame(catalog, b"", text.trim_ascii()),
            });
            continue;
        }
        let Some((kind, start)) = open else { continue };
        // A stack key has ended. The kernel's is the innermost, whichever comes first.
        if frames.len() > earlier && frames.last().is_some_and(|&last| enters_kernel(catalog, last)) {
            frames.rotate_left(earlier);
        }
        earlier = frames.len();
        let end = memchr::memmem::rfind(text, b"]:");
        let named = text[..end.unwrap_or(text.len())]
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii)
            .filter(|key| !key.is_empty());
        keys.extend(named.map(|key| catalog.named_frame(&String::from_utf8_lossy(key))));
        if let Some(end) = end {
            frames.extend(keys.drain(..).rev());
            match decimal(text[end + 2..].trim_ascii()) {
                Some(count) => send(catalog, sink, kind, &mut frames, count)?,
                None => bad_lines.add(start),
            }
            open = None;
        }
    }
    open.into_iter().for_each(|(_, start)| catalog.cut(format!("truncated inside the stack at line {start}")));
    bad_lines.report(catalog, "a bpftrace stack with a count");
    Ok(())
}

/// The keys and the count in a line that is no frame but ends in a number.
fn count_line(line: &[u8]) -> Option<(&[u8], u64)> {
    let text = line.trim_ascii();
    let (keys, count) = text.split_at(text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1));
    Some((keys.trim_ascii(), decimal(count).filter(|_| !text.contains(&b'`'))?))
}

/// Indented frames, as ``module`function+offset``, and then the count. Other keys may come before or with the count.
fn read_dtrace(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let kind = catalog.declare(Kind::sampled("samples", Unit::SAMPLES));
    let mut frames = Vec::new();
    let mut keys = Vec::new();
    let mut start = 0;
    while let Some(line) = source.next_line()? {
        let text = line.text.trim_ascii();
        let indent = line.text.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        // DTrace's own messages, and the probe that printed the aggregation: `CPU ID FUNCTION:NAME`.
        let numbers = text.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).take(2).filter_map(decimal);
        if text.is_empty() || indent == 0 || (numbers.count() == 2 && text.contains(&b':')) {
            continue;
        }
        let mut key =
            |text: &[u8]| keys.extend((!text.is_empty()).then(|| catalog.named_frame(&String::from_utf8_lossy(text))));
        start = if frames.is_empty() { line.number } else { start };
        match (count_line(text), text.iter().position(|&byte| byte == b'`')) {
            // A count alone fills a column of seventeen. A number that is a key, such as a pid, fills a narrower one.
            (Some((more, count)), _) if !frames.is_empty() || (more.is_empty() && indent + text.len() >= 17) => {
                key(more);
                frames.extend(keys.drain(..).rev());
                send(catalog, sink, kind, &mut frames, count)?;
            }
            (Some(_), _) => key(text),
            (_, Some(at)) => frames.push(frame(catalog, &text[..at], &text[at + 1..])),
            // Other keys are indented by two spaces, and frames by more.
            _ if indent <= 2 && !line.text.starts_with(b"\t") && !text.starts_with(b"0x") => key(text),
            _ => frames.push(frame(catalog, b"", text)),
        }
    }
    if !frames.is_empty() {
        catalog.cut(format!("truncated inside the stack at line {start}"));
    }
    Ok(())
}
