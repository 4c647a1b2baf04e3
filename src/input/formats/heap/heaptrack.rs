//! Reads heaptrack's log, either raw or after `heaptrack_interpret` has symbolized it.
//!
//! Each line is a letter and then numbers in hex. An interpreted log looks like this:
//!
//! ```text
//! v 10400 3                the versions of heaptrack and of the file format
//! s 13 /opt/demo/bin/leaky a string, after its length
//! i 7f55ac31eb33 8 c d 79  an instruction pointer: address, module, function, file, line
//! t 2 1                    a node of the tree of stacks: instruction pointer, caller node
//! a 18 9                   an allocation site: size, node
//! + 1                      an allocation at site 1
//! - 1                      a free of a block from site 1
//! c 13                     the time, in milliseconds
//! R 2f1                    the resident size, in pages of the size that an `I` line gives
//! ```
//!
//! Strings, instruction pointers and nodes are numbered from 1 as they are declared, and sites from
//! 0. A raw log has `m` lines for its modules in place of `s`, `i` and `a` lines. Its nodes hold
//! addresses, and its calls are `+ SIZE NODE ADDRESS` and `- ADDRESS`.

use super::heaptrack_batches::BatchPart;
use super::heaptrack_tree::TraceTree;
use super::{declare_calls, heaptrack_batches};
use crate::diagnostics::{Error, Result};
use crate::input::io::relay::relay;
use crate::input::shared::expansion;
use crate::input::shared::text::{BadLines, hex};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    AddressSpace, Addressing, AllocationSite, Attachment, AttachmentKind, Catalog, Conventions,
    Declaration, Frame, HeapCall, HeapLog, Mapping, Meaning, Module, NO_CPU, NamedFrame, Sink,
    SiteId, StackId, StrId,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "heaptrack",
    recognise: |head| version(head).is_some(),
    read,
    conventions: &Conventions::HEAP,
};

/// The functions in which the C library and GLib allocate once and never free, from heaptrack's own
/// list of leak suppressions. That list also has `dl_open_worker`, but that would hide whatever a
/// plugin's constructors leak.
const BUILT_IN_SUPPRESSIONS: [&str; 6] = [
    "__nss_module_allocate",
    "__gconv_read_conf",
    "__new_exitfn",
    "tzset_internal",
    "g_main_context_new",
    "g_thread_self",
];

/// The thread that parses lines may be this many batches ahead of the one that applies them.
const BATCHES_AHEAD: usize = 8;

/// The version of the file's layout, from `v PROGRAM_VERSION FILE_VERSION`.
fn version(head: &[u8]) -> Option<u64> {
    let mut numbers = HexFields(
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

/// The unread fields of a line. As an iterator, it yields numbers until a field is not hex.
struct HexFields<'a>(&'a [u8]);

impl Iterator for HexFields<'_> {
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

impl<'a> HexFields<'a> {
    /// Consumes a string, which has its length before it from version 3 on. If it `is_last` on the
    /// line, it takes all the rest.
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
        // A string with invalid bytes may have been re-encoded since, and the rest of the line is
        // still the string.
        let text = self
            .0
            .split_off(..if is_last { self.0.len() } else { length })?;
        self.0 = self.0.get(1..).unwrap_or_default();
        Some(text)
    }
}

/// The state of reading one heaptrack log.
struct HeaptrackReader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    calls: HeapLog,
    version: u64,
    /// Whether the log has not been through `heaptrack_interpret`.
    is_raw: bool,
    wants_stacks: bool,
    /// The string of each `s` line, by its number.
    strings: Vec<StrId>,
    tree: TraceTree,
    /// The path of the executable, in a raw log.
    program: String,
    space: AddressSpace,
    /// Whether the `# strings:` line that closes an interpreted log has been seen.
    has_trailer: bool,
    page_bytes: u64,
    /// The readings of the resident size, and the last of them.
    readings: Vec<Attachment>,
    resident_bytes: u64,
    /// How many lines have been read.
    lines: u64,
    bad_lines: BadLines,
    /// The message about a damaged declaration, after which all lines are ignored.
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
    catalog.has_coarse_times = true;
    catalog
        .suppressions
        .extend(BUILT_IN_SUPPRESSIONS.map(str::to_owned));
    let mut reader = HeaptrackReader {
        calls: declare_calls(catalog, is_raw),
        tree: TraceTree::new(catalog.frame(Frame::UNKNOWN)),
        catalog,
        wants_stacks: sink.needs().stacks,
        sink,
        version,
        is_raw,
        strings: vec![StrId::default()],
        program: String::new(),
        space: AddressSpace::default(),
        has_trailer: false,
        page_bytes: 0,
        readings: Vec::new(),
        resident_bytes: 0,
        lines: 0,
        bad_lines: BadLines::default(),
        damage: None,
        ends_inside_line: false,
    };
    let split = relay(
        BATCHES_AHEAD,
        |exchange| heaptrack_batches::split(source, is_raw, exchange),
        |batch| batch.for_each_part(|part| reader.read_part(part)),
    )?;
    let HeaptrackReader {
        has_trailer,
        lines: number,
        bad_lines,
        damage,
        ends_inside_line,
        readings,
        ..
    } = reader;
    catalog.host.attach(readings);
    // After damage the input is still read to its end, so that warnings do not depend on timing. An
    // error in that part must not fail the read.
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
        .for_each(|cut| catalog.mark_truncated(cut));
    bad_lines.report(catalog, "heaptrack data");
    expansion::check(catalog, source.offset())
}

impl HeaptrackReader<'_> {
    #[inline]
    fn read_part(&mut self, part: BatchPart<'_>) -> Result<()> {
        match part {
            _ if self.damage.is_some() => Ok(()),
            BatchPart::Line { text, ended } => self.read_line(text.trim_ascii_end(), ended),
            BatchPart::Node { ip, caller } => {
                self.lines += 1;
                self.tree.add_node(ip, caller);
                Ok(())
            }
            BatchPart::Site { size, node } => {
                self.lines += 1;
                self.declare_site(size.into(), node as usize)
            }
            BatchPart::Calls(calls) => {
                self.lines += calls.len() as u64;
                self.calls.send_calls(self.sink, self.catalog, calls)
            }
        }
    }

    /// Reads one line, and notes any damage. `ended` says whether it had a line ending.
    fn read_line(&mut self, line: &[u8], ended: bool) -> Result<()> {
        self.lines += 1;
        let number = self.lines;
        if !ended && !line.starts_with(b"#") && !line.starts_with(b"R ") && !line.is_empty() {
            self.ends_inside_line = true;
        } else if self.parse_line(line)?.is_none() {
            // Later lines refer to these declarations by position, so nothing after a lost one can
            // be trusted.
            match line[0] {
                b's' | b'i' | b't' | b'a' => {
                    self.damage = Some(format!(
                        "damaged at line {number}, which is malformed or refers to \
                         something undeclared"
                    ))
                }
                _ => self.bad_lines.add(number),
            }
        }
        Ok(())
    }

    /// Sends the `+` or `-` of an interpreted log. Returns `None` if no site has that index.
    fn send_call(&mut self, sign: u8, index: usize) -> Result<Option<()>> {
        let call = (index < self.catalog.sites.len())
            .then(|| HeapCall::new(SiteId(index as u32), sign == b'-'));
        call.map(|call| self.calls.send_calls(self.sink, self.catalog, &[call]))
            .transpose()
    }

    /// Applies one line. Returns `None` if it is malformed.
    fn parse_line(&mut self, line: &[u8]) -> Result<Option<()>> {
        let Some((&letter, rest)) = line.split_first() else {
            return Ok(Some(()));
        };
        let mut numbers = HexFields(rest.strip_prefix(b" ").unwrap_or(rest));
        match (letter, self.is_raw) {
            (b'+' | b'-', false) => numbers
                .next()
                .map_or(Ok(None), |index| self.send_call(letter, index as usize)),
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
                    .filter(|(_, node)| *node < self.tree.node_count() as u64)
                else {
                    return Ok(None);
                };
                if letter == b'a' {
                    return self.declare_site(requested, node as usize).map(Some);
                }
                let site = self.site(requested, node as usize)?;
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

    /// Applies a line that is neither a call nor a site. Returns `None` if it is malformed.
    fn declare(&mut self, letter: u8, mut numbers: HexFields<'_>) -> Option<()> {
        match letter {
            b's' => self.strings.push(
                self.catalog
                    .frame_strings
                    .intern_lossy(numbers.string(self.version, true)?),
            ),
            b'i' => self.declare_ip(numbers)?,
            b't' => {
                let mut ip = numbers.next()?;
                let caller = numbers
                    .next()
                    .filter(|&caller| caller < self.tree.node_count() as u64)?;
                if self.is_raw {
                    // heaptrack has already moved the address back into the call.
                    let frame = self.catalog.frame(self.space.frame(ip, false));
                    ip = self.tree.add_ip(&[frame]) as u64;
                }
                if ip >= self.tree.ip_count() as u64 {
                    return None;
                }
                self.tree.add_node(ip as u32, caller as u32);
            }
            b'c' => self.calls.time = numbers.next()?.checked_mul(1_000_000)?.max(self.calls.time),
            b'x' => {
                self.program =
                    String::from_utf8_lossy(numbers.string(self.version, true)?).into_owned()
            }
            b'm' => self.declare_module(numbers)?,
            b'S' => self.catalog.suppressions.extend(
                std::str::from_utf8(numbers.0)
                    .ok()?
                    .strip_prefix("leak:")
                    .map(str::to_owned),
            ),
            b'#' => self.has_trailer |= numbers.0.starts_with(b"strings:"),
            b'I' => self.page_bytes = numbers.next().unwrap_or(0),
            b'R' => self.note_resident(numbers.next().unwrap_or(0)),
            b'v' | b'X' | b'A' => {}
            _ => return None,
        }
        Some(())
    }

    /// Keeps the resident size from an `R` line, if it has changed by more than a 256th.
    fn note_resident(&mut self, pages: u64) {
        let bytes = pages.saturating_mul(self.page_bytes);
        if bytes > 0 && bytes.abs_diff(self.resident_bytes) > bytes / 256 {
            self.resident_bytes = bytes;
            self.readings.push(Attachment {
                pid: 0,
                time: self.calls.time,
                kind: AttachmentKind::Resident,
                bytes: bytes.to_le_bytes().into(),
            });
        }
    }

    /// Reads an `i` line: `ADDRESS MODULE`, and then `FUNCTION FILE LINE` for each frame at that
    /// address, as far as they are known.
    fn declare_ip(&mut self, mut numbers: HexFields<'_>) -> Option<()> {
        let string = |index: Option<u64>| {
            self.strings
                .get(usize::try_from(index.unwrap_or(0)).ok()?)
                .copied()
        };
        let address = numbers.next()?;
        let path = string(Some(numbers.next()?))?;
        let mut frames = Vec::new();
        let module = self.catalog.module(Module::new(
            &self.catalog.frame_strings[path],
            Addressing::Opaque,
        ));
        while frames.is_empty() || !numbers.0.is_empty() {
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
            frames.push(self.catalog.frame(Frame::Named(frame)));
        }
        self.tree.add_ip(&frames);
        Some(())
    }

    /// Reads an `m` line: `PATH BASE`, and then `ADDRESS SIZE` for each segment. The path `x`
    /// stands for the program, and `-` starts a new list of modules.
    fn declare_module(&mut self, mut numbers: HexFields<'_>) -> Option<()> {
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

    /// The stack whose innermost node is `node`, if the sink wants stacks.
    #[inline]
    fn stack(&mut self, node: usize) -> Result<StackId> {
        match self.wants_stacks {
            true => self.tree.stack(node, &mut self.catalog.stacks),
            false => Ok(StackId::default()),
        }
    }

    #[inline]
    fn site(&mut self, requested: u64, node: usize) -> Result<AllocationSite> {
        Ok(AllocationSite {
            stack: self.stack(node)?,
            requested,
            cpu: NO_CPU,
            ..AllocationSite::default()
        })
    }

    /// Applies an `a` line. The site is pushed rather than interned, so that its id is heaptrack's
    /// index for it.
    #[inline]
    fn declare_site(&mut self, requested: u64, node: usize) -> Result<()> {
        let site = self.site(requested, node)?;
        self.catalog.sites.push(site);
        Ok(())
    }
}
