//! heaptrack's log, before or after `heaptrack_interpret` has named its addresses.
//!
//! Each line is a letter and then numbers in hex. Strings, places and stack nodes are numbered from 1 as they are
//! declared, and kinds of allocation from 0.

use std::ops::Range;

use super::heaptrack_runs::Piece;
use super::{declare_calls, heaptrack_runs};
use crate::diagnostics::{Error, Result};
use crate::input::formats::text::{BadLines, hex};
use crate::input::io::relay::relay;
use crate::input::shared::expansion;
use crate::input::{Format, ReadContext};
use crate::model::{
    AddressSpace, Addressing, AllocationSite, Callers, Catalog, Conventions, Declaration,
    Deduplication, Frame, FrameId, HeapCall, HeapLog, Mapping, Meaning, Module, NO_CPU, NamedFrame,
    Sink, SiteId, StackId, StrId, limits,
};

pub const FORMAT: Format = Format {
    name: "heaptrack",
    recognise: |head| version(head).is_some(),
    read,
    conventions: &Conventions::HEAP,
};

/// What the C library and GLib allocate once and keep, as heaptrack lists it. Its list also has `dl_open_worker`, but
/// that would hide whatever a plugin's constructors leak.
const BUILT_IN_SUPPRESSIONS: [&str; 6] = [
    "__nss_module_allocate",
    "__gconv_read_conf",
    "__new_exitfn",
    "tzset_internal",
    "g_main_context_new",
    "g_thread_self",
];

/// The version of the file's layout, from `v PROGRAM_VERSION FILE_VERSION`.
fn version(head: &[u8]) -> Option<u64> {
    let mut numbers = Numbers(
        head.trim_ascii_start()
            .strip_prefix(b"v ")?
            .split(|&byte| byte == b'\n')
            .next()?
            .trim_ascii_end(),
    );
    numbers
        .next()
        .filter(|&program| program >= 0x10000)
        .and(numbers.next())
}

/// The numbers at the start of a line.
struct Numbers<'a>(&'a [u8]);

impl Iterator for Numbers<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        let end = self
            .0
            .iter()
            .position(|&byte| byte == b' ')
            .unwrap_or(self.0.len());
        let number = hex(&self.0[..end])?;
        self.0 = self.0.get(end + 1..).unwrap_or_default();
        Some(number)
    }
}

impl<'a> Numbers<'a> {
    /// A string, which has its length before it from version 3 on.
    fn string(&mut self, version: u64, is_last: bool) -> Option<&'a [u8]> {
        let word = self
            .0
            .iter()
            .position(|&byte| byte == b' ')
            .filter(|_| !is_last);
        let length = if version >= 3 {
            usize::try_from(self.next()?).ok()?
        } else {
            word.unwrap_or(self.0.len())
        };
        // A string with invalid bytes may have been re-encoded since, and the rest of the line is still the string.
        let text = self
            .0
            .split_off(..if is_last { self.0.len() } else { length })?;
        self.0 = self.0.get(1..).unwrap_or_default();
        Some(text)
    }
}

/// A call in the tree of all stacks.
struct Node {
    frames: Range<u32>,
    caller: u32,
    /// The whole stack that ends here, and the same as the callers of others. The default until needed.
    stack: StackId,
    shared: Callers,
}

/// Stacks share their frames in stretches of this many nodes.
const SHARED_NODES: usize = 6;

struct Reader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    calls: HeapLog,
    version: u64,
    is_raw: bool,
    wants_stacks: bool,
    strings: Vec<StrId>,
    /// Each place is some of `frames`, innermost first.
    places: Vec<Range<u32>>,
    frames: Vec<FrameId>,
    nodes: Vec<Node>,
    /// Buffers that are used again and again: of nodes, and of their frames.
    path: (Vec<u32>, Vec<FrameId>),
    program: String,
    space: AddressSpace,
    has_trailer: bool,
    lines: u64,
    bad_lines: BadLines,
    /// Why the rest is not read.
    damage: Option<String>,
    ends_inside_line: bool,
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let version = version(source.window()).unwrap_or(0);
    if !(1..=3).contains(&version) {
        return Err(Error::input(format!(
            "a heaptrack file of version {version}; versions 1 to 3 are known"
        )));
    }
    let is_raw = source
        .window()
        .split(|&byte| byte == b'\n')
        .any(|line| line.starts_with(b"x ") || line.starts_with(b"m "));
    catalog.has_times = true;
    catalog
        .suppressions
        .extend(BUILT_IN_SUPPRESSIONS.map(str::to_owned));
    let mut reader = Reader {
        calls: declare_calls(catalog, is_raw),
        // The place 0 is an address that heaptrack could not place.
        frames: vec![catalog.frame(Frame::UNKNOWN)],
        places: Vec::from_iter(std::iter::once(0..1)),
        catalog,
        wants_stacks: sink.needs().stacks,
        sink,
        version,
        is_raw,
        strings: vec![StrId::default()],
        nodes: vec![Node {
            frames: 0..0,
            caller: 0,
            stack: StackId::default(),
            shared: Callers::default(),
        }],
        path: (Vec::new(), Vec::new()),
        program: String::new(),
        space: AddressSpace::default(),
        has_trailer: false,
        lines: 0,
        bad_lines: BadLines::default(),
        damage: None,
        ends_inside_line: false,
    };
    let split = relay(
        16,
        |exchange| heaptrack_runs::split(source, is_raw, exchange),
        |run| run.each(|piece| reader.take(piece)),
    )?;
    let Reader {
        has_trailer,
        lines: number,
        bad_lines,
        damage,
        ends_inside_line,
        ..
    } = reader;
    // What follows damage is passed over to its end, so that warnings do not depend on timing. It cannot fail the read.
    if damage.is_none() {
        split?;
    }
    let unfinished = match (ends_inside_line, is_raw || has_trailer) {
        (true, _) => Some(format!("truncated inside line {number}")),
        (_, false) => Some(format!(
            "incomplete: it ends at line {number}, without heaptrack's closing lines"
        )),
        _ => None,
    };
    damage
        .or(unfinished.filter(|_| source.damage().is_none()))
        .into_iter()
        .for_each(|cut| catalog.cut(cut));
    bad_lines.report(catalog, "heaptrack data");
    expansion::check(catalog, source.offset())
}

impl Reader<'_> {
    #[inline]
    fn take(&mut self, piece: Piece<'_>) -> Result<()> {
        match piece {
            _ if self.damage.is_some() => Ok(()),
            Piece::Line { text, ended } => self.take_line(text.trim_ascii_end(), ended),
            Piece::Calls(calls) => {
                self.lines += calls.len() as u64;
                self.calls.send_calls(self.sink, self.catalog, calls)
            }
        }
    }

    fn take_line(&mut self, line: &[u8], ended: bool) -> Result<()> {
        self.lines += 1;
        let number = self.lines;
        if !ended && !line.starts_with(b"#") && !line.starts_with(b"R ") && !line.is_empty() {
            self.ends_inside_line = true;
        } else if self.line(line)?.is_none() {
            // Later lines refer to these by their position, so nothing after a lost one can be trusted.
            match line[0] {
                b's' | b'i' | b't' | b'a' => {
                    self.damage = Some(format!(
                        "damaged at line {number}, which is malformed or refers to something undeclared"
                    ))
                }
                _ => self.bad_lines.add(number),
            }
        }
        Ok(())
    }

    fn call(&mut self, sign: u8, index: usize) -> Result<Option<()>> {
        let call = (index < self.catalog.sites.len())
            .then(|| HeapCall::new(SiteId(index as u32), sign == b'-'));
        call.map(|call| self.calls.send_calls(self.sink, self.catalog, &[call]))
            .transpose()
    }

    /// `None` if the line is malformed.
    fn line(&mut self, line: &[u8]) -> Result<Option<()>> {
        let Some((&letter, rest)) = line.split_first() else {
            return Ok(Some(()));
        };
        let mut numbers = Numbers(rest.strip_prefix(b" ").unwrap_or(rest));
        match (letter, self.is_raw) {
            (b'+' | b'-', false) => numbers
                .next()
                .map_or(Ok(None), |index| self.call(letter, index as usize)),
            (b'-', true) => numbers
                .next()
                .map(|address| {
                    self.calls
                        .free(self.sink, self.catalog, Meaning::Free(address), address)
                })
                .transpose(),
            (b'+' | b'a', _) => {
                let Some((requested, node)) = numbers
                    .next()
                    .zip(numbers.next())
                    .filter(|(_, node)| *node < self.nodes.len() as u64)
                else {
                    return Ok(None);
                };
                let stack = self.stack(node as usize)?;
                let site = AllocationSite {
                    stack,
                    requested,
                    cpu: NO_CPU,
                    ..AllocationSite::default()
                };
                if letter == b'a' {
                    // So a kind's number is its site's.
                    self.catalog.sites.push(site);
                    return Ok(Some(()));
                }
                let site = self.catalog.site(site);
                numbers
                    .next()
                    .map(|address| {
                        self.calls
                            .allocate(self.sink, self.catalog, site, Some(address))
                    })
                    .transpose()
            }
            _ => Ok(self.declare(letter, numbers)),
        }
    }

    fn declare(&mut self, letter: u8, mut numbers: Numbers<'_>) -> Option<()> {
        match letter {
            b's' => self.strings.push(
                self.catalog
                    .frame_strings
                    .intern_lossy(numbers.string(self.version, true)?),
            ),
            b'i' => self.place(numbers)?,
            b't' => {
                let place = numbers.next()?;
                let caller = numbers
                    .next()
                    .filter(|&caller| caller < self.nodes.len() as u64)?;
                let mut frames = self.frames.len() as u32..self.frames.len() as u32 + 1;
                if self.is_raw {
                    // heaptrack has already moved the address back into the call.
                    self.frames
                        .push(self.catalog.frame(self.space.frame(place, false)));
                } else {
                    frames = self.places.get(usize::try_from(place).ok()?)?.clone();
                }
                self.nodes.push(Node {
                    frames,
                    caller: caller as u32,
                    stack: StackId::default(),
                    shared: Callers::default(),
                });
            }
            b'c' => self.calls.time = numbers.next()?.checked_mul(1_000_000)?.max(self.calls.time),
            b'x' => {
                self.program =
                    String::from_utf8_lossy(numbers.string(self.version, true)?).into_owned()
            }
            b'm' => self.module(numbers)?,
            b'S' => self.catalog.suppressions.extend(
                std::str::from_utf8(numbers.0)
                    .ok()?
                    .strip_prefix("leak:")
                    .map(str::to_owned),
            ),
            b'#' => self.has_trailer |= numbers.0.starts_with(b"strings:"),
            b'v' | b'X' | b'I' | b'R' | b'A' => {}
            _ => return None,
        }
        Some(())
    }

    /// `ADDRESS MODULE`, and then `FUNCTION FILE LINE` for each frame there, as far as they are known.
    fn place(&mut self, mut numbers: Numbers<'_>) -> Option<()> {
        let string = |index: Option<u64>| {
            self.strings
                .get(usize::try_from(index.unwrap_or(0)).ok()?)
                .copied()
        };
        let address = numbers.next()?;
        let path = string(Some(numbers.next()?))?;
        let start = self.frames.len();
        let module = self.catalog.module(Module::new(
            &self.catalog.frame_strings[path],
            Addressing::Opaque,
        ));
        while self.frames.len() == start || !numbers.0.is_empty() {
            let function = numbers.next();
            let file = numbers.next();
            let line = numbers.next();
            function.or(numbers.0.is_empty().then_some(0))?;
            let frame = NamedFrame {
                name: string(function)?,
                module,
                file: string(file)?,
                line: line.unwrap_or(0) as u32,
                address,
                inlined: !numbers.0.is_empty(),
                declared: Declaration::default(),
            };
            self.frames.push(self.catalog.frame(Frame::Named(frame)));
        }
        self.places.push(start as u32..self.frames.len() as u32);
        Some(())
    }

    /// `PATH BASE`, and then `ADDRESS SIZE` for each segment. The path `x` is the program, and `-` starts a new list.
    fn module(&mut self, mut numbers: Numbers<'_>) -> Option<()> {
        let path = String::from_utf8_lossy(numbers.string(self.version, false)?);
        if path == "-" {
            self.space = AddressSpace::default();
            return Some(());
        }
        let base = numbers.next()?;
        let module = self.catalog.module(Module::new(
            if path == "x" { &self.program } else { &*path },
            Addressing::Linked,
        ));
        while let Some((offset, size)) = numbers.next().zip(numbers.next()) {
            let start = base.wrapping_add(offset);
            self.space.map(Mapping {
                start,
                end: start.saturating_add(size),
                offset,
                module,
            });
        }
        Some(())
    }

    fn stack(&mut self, node: usize) -> Result<StackId> {
        if node == 0 || !self.wants_stacks || self.nodes[node].stack != StackId::default() {
            return Ok(self.nodes[node].stack);
        }
        let Self {
            nodes,
            frames: places,
            path: (path, frames),
            catalog,
            ..
        } = self;
        path.clear();
        let mut at = node;
        while at != 0 && nodes[at].shared == Callers::default() {
            path.push(at as u32);
            at = nodes[at].caller as usize;
        }
        let (own, outer) = path.split_at(path.len() % SHARED_NODES);
        let mut callers = nodes[at].shared;
        for stretch in outer.rchunks(SHARED_NODES) {
            gather(stretch, nodes, places, frames)?;
            callers = catalog
                .stacks
                .add_callers(frames, callers, Deduplication::New)?;
            nodes[stretch[0] as usize].shared = callers;
        }
        gather(own, nodes, places, frames)?;
        nodes[node].stack = catalog.stacks.add(frames, callers, Deduplication::New)?;
        Ok(nodes[node].stack)
    }
}

/// Fills `frames` with those of a stretch of nodes.
fn gather(
    stretch: &[u32],
    nodes: &[Node],
    places: &[FrameId],
    frames: &mut Vec<FrameId>,
) -> Result<()> {
    frames.clear();
    stretch
        .iter()
        .map(|&at| &nodes[at as usize].frames)
        .try_for_each(|own| {
            frames.extend(&places[own.start as usize..own.end as usize]);
            limits::check_depth(frames.len())
        })
}
