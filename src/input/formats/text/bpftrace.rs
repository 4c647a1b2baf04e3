//! Reads stacks with counts as bpftrace prints its maps: `@name[KEY, KEY]: COUNT`. A key that is a
//! stack takes a line for each frame.

use std::collections::VecDeque;

use super::printed_frames::{printed_frame, without_offset};
use super::script_line::ScriptFrame;
use crate::diagnostics::{Error, Result};
use crate::input::shared::text::{BadLines, content_lines, decimal, hex};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Catalog, Conventions, Event, EventKind, Frame, FrameId, KindId, Map, NamedFrame, Unit, limits,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "bpftrace stacks",
    recognise: |head| {
        let mut lines = content_lines(head)
            .take(2000)
            .skip_while(|line| map_start(line).is_none());
        lines.any(|line| {
            memchr::memmem::find(line, b"]:").is_some() || line.trim_ascii_end().ends_with(b"[")
        })
    },
    read,
    conventions: &Conventions::COUNTS,
};

/// The map's name and what follows its bracket, in `@name[...`.
fn map_start(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = line
        .iter()
        .position(|byte| !byte.is_ascii_alphanumeric() && !b"@_".contains(byte))?;
    (line.starts_with(b"@") && line[at] == b'[').then(|| (&line[..at], &line[at + 1..]))
}

/// Whether a frame is one at which the kernel is entered, and so ends a kernel stack.
fn enters_kernel(catalog: &Catalog, frame: FrameId) -> bool {
    const ENTRIES: [&str; 8] = [
        "entry_",
        "do_syscall_",
        "asm_",
        "el0",
        "ret_from_",
        "page_fault",
        "apic_timer_interrupt",
        "system_call",
    ];
    let is_entry = |named: NamedFrame| {
        named.address >> 48 == 0xffff
            || ENTRIES
                .iter()
                .any(|start| catalog.frame_strings[named.name].starts_with(start))
    };
    matches!(catalog[frame], Frame::Named(named) if is_entry(named))
}

/// Parses one line of a stack, in any of bpftrace's stack modes.
fn frame(catalog: &mut Catalog, line: &[u8]) -> NamedFrame {
    // In raw mode nothing says where an address lies, so it is its own name.
    if let Some(address) = hex(line).filter(|_| !line.starts_with(b"0x")) {
        return NamedFrame {
            name: catalog.frame_strings.intern_lossy(line),
            address,
            ..NamedFrame::default()
        };
    }
    // In perf mode, a frame is as `perf script` prints it.
    if line.starts_with(b"\t")
        && let Some(ScriptFrame {
            symbol: Some(symbol),
            module,
            inlined,
            ..
        }) = ScriptFrame::parse(line)
    {
        return NamedFrame {
            inlined,
            ..printed_frame(catalog, &module.unwrap_or_default(), &symbol)
        };
    }
    let whole = line.trim_ascii();
    let text = whole.strip_prefix(b"[inlined] ").unwrap_or(whole);
    let source_position = SymbolWithSource::after_symbol(text).unwrap_or(SymbolWithSource {
        symbol: text,
        file: b"",
        line: 0,
    });
    NamedFrame {
        file: catalog.frame_strings.intern_lossy(source_position.file),
        line: source_position.line,
        inlined: text.len() < whole.len(),
        ..printed_frame(catalog, b"", source_position.symbol)
    }
}

/// A frame in the form `SYMBOL+OFFSET@FILE:LINE`, which bpftrace prints where there is debug info.
struct SymbolWithSource<'a> {
    symbol: &'a [u8],
    file: &'a [u8],
    line: u32,
}

impl<'a> SymbolWithSource<'a> {
    fn after_symbol(text: &'a [u8]) -> Option<Self> {
        let colon = memchr::memrchr(b':', text)?;
        let line = decimal(&text[colon + 1..])?.try_into().ok()?;
        // A symbol can have a version after an `@`, and a path can have one too. The offset tells
        // which is which.
        let mut at = memchr::memchr(b'@', &text[..colon])?;
        let mut previous = 0;
        for sign in memchr::memchr_iter(b'@', &text[..colon]) {
            let part = &text[previous..sign];
            if without_offset(part, true).len() < part.len() {
                at = sign;
                break;
            }
            previous = sign;
        }
        Some(Self {
            symbol: &text[..at],
            file: &text[at + 1..colon],
            line,
        })
    }
}

/// One entry of a map, as far as it has been read.
struct BpftraceEntry {
    kind: KindId,
    first_line: u64,
    /// The frames of the stack that is being read, innermost first.
    frames: Vec<FrameId>,
    /// The earlier stacks of the key, innermost first.
    stacks: VecDeque<Vec<FrameId>>,
    /// The parts of the key that are not stacks, such as a command's name. They become the
    /// outermost frames.
    roots: Vec<FrameId>,
    /// How many frames and roots it has in all.
    depth: usize,
}

impl BpftraceEntry {
    fn new(kind: KindId, first_line: u64) -> Self {
        Self {
            kind,
            first_line,
            frames: Vec::new(),
            stacks: VecDeque::new(),
            roots: Vec::new(),
            depth: 0,
        }
    }

    fn add_frame(&mut self, frame: FrameId) -> Result<()> {
        self.frames.push(frame);
        self.depth += 1;
        limits::check_depth(self.depth)
    }

    /// Ends the current stack, and takes the other keys in `text`, which lies between two stacks.
    fn add_keys(&mut self, catalog: &mut Catalog, text: &[u8]) -> Result<()> {
        // The kernel's stack is the innermost, wherever it comes among the keys.
        let stack = std::mem::take(&mut self.frames);
        match stack.last() {
            Some(&last) if enters_kernel(catalog, last) => self.stacks.push_front(stack),
            Some(_) => self.stacks.push_back(stack),
            None => {}
        }
        let keys = text
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii)
            .filter(|key| !key.is_empty());
        for key in keys {
            self.roots
                .push(catalog.named_frame(&String::from_utf8_lossy(key)));
            self.depth += 1;
            limits::check_depth(self.depth)?;
        }
        Ok(())
    }
}

/// Reads every map. Each becomes a kind of event with the map's name.
fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut kinds = Map::<Vec<u8>, KindId>::default();
    let mut bad_lines = BadLines::default();
    let mut open: Option<BpftraceEntry> = None;
    let mut has_counts = false;
    let mut has_other_values = false;
    while let Some(line) = source.next_line()? {
        let mut text = line.text.trim_ascii_end();
        if let Some((name, rest)) = map_start(text) {
            let declare = || {
                catalog.declare_kind(EventKind::sampled(
                    String::from_utf8_lossy(name),
                    Unit::SAMPLES,
                ))
            };
            let kind = *kinds.entry_ref(name).or_insert_with(declare);
            if let Some(unfinished) = open.replace(BpftraceEntry::new(kind, line.number)) {
                bad_lines.add(unfinished.first_line);
            }
            text = rest;
        } else if let Some(entry) = &mut open
            && !matches!(text.trim_ascii_start().first(), None | Some(b',' | b']'))
        {
            let frame = frame(catalog, text);
            entry.add_frame(catalog.frame(Frame::Named(frame)))?;
            continue;
        }
        let Some(mut entry) = open.take() else {
            continue;
        };
        let Some(end) = memchr::memmem::rfind(text, b"]:") else {
            if !text.is_empty() {
                entry.add_keys(catalog, text)?;
            }
            open = Some(entry);
            continue;
        };
        entry.add_keys(catalog, &text[..end])?;
        let Some(count) = decimal(text[end + 2..].trim_ascii()) else {
            has_other_values |= line.ended;
            bad_lines.add(entry.first_line);
            continue;
        };
        has_counts = true;
        let frames: Vec<_> = entry
            .stacks
            .iter()
            .flatten()
            .chain(entry.roots.iter().rev())
            .copied()
            .collect();
        let stack = catalog.stack(&frames)?;
        sink.event(
            catalog,
            &Event {
                count,
                period: count,
                ..Event::new(entry.kind, stack)
            },
        )?;
    }
    if has_other_values && !has_counts {
        return Err(Error::input(
            "its bpftrace maps hold histograms or statistics, which trace does not read; \
             aggregate with count() or sum()",
        ));
    }
    if let Some(entry) = open {
        catalog.mark_truncated(format!(
            "truncated inside the stack at line {}",
            entry.first_line
        ));
    }
    bad_lines.report(catalog, "a bpftrace stack with a count");
    Ok(())
}
