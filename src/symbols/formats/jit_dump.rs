//! Reads `jit-PID.dump`, in which a runtime logs each function that it compiles or moves, with its
//! code and its lines.
//!
//! The address of a frame in such code is the offset of its instruction in this file, which stays
//! the same wherever the runtime moves the code.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::input::formats::perf::LittleEndianCursor;
use crate::input::{JitLog, JitPlacement};
use crate::model::{AttachmentKind, Host, Map, Module, base_name};
use crate::symbols::mapped::SharedBytes;
use crate::symbols::{ResolvedFrame, SymbolOptions};

const MAGIC: u32 = 0x4a69_5444;
/// The record type `JIT_CODE_LOAD`.
const LOAD: u32 = 0;
/// The record type `JIT_CODE_MOVE`.
const MOVE: u32 = 1;
/// The record type `JIT_CODE_DEBUG_INFO`.
const LINES: u32 = 2;
/// The header flag which says that times are readings of the processor's own counter.
const HAS_COUNTER_TIMES: u64 = 1;
/// The size of the ELF header that perf puts before each function's code. V8 and LLVM add it to the
/// addresses in their line tables to make up for that.
const ELF_HEADER: u64 = 0x40;

/// One compiled function.
struct JitFunction {
    /// The range of its code in the file.
    code: Range<u64>,
    /// The range of its name in the file.
    name: Range<usize>,
    /// Its range of [`JitDump::lines`], which is sorted by offset.
    lines: Range<usize>,
}

/// One row of a function's line table.
struct JitLine {
    /// The offset of its first instruction from the start of the function.
    offset: u64,
    number: u32,
    /// The range of its file's name in the dump.
    file: Range<usize>,
}

/// The parsed dump of one process.
pub struct JitDump {
    pub bytes: SharedBytes,
    /// In the order of the file, and so sorted by `code`.
    functions: Vec<JitFunction>,
    lines: Vec<JitLine>,
    /// What to subtract from the offset of each line: [`ELF_HEADER`] or 0.
    line_shift: u64,
    /// Where in memory each function was, and from when.
    pub log: JitLog,
}

/// The state of a pass over the records.
#[derive(Default)]
struct JitDumpParser {
    functions: Vec<JitFunction>,
    lines: Vec<JitLine>,
    placements: Vec<JitPlacement>,
    /// Line tables by code address, each waiting for the load record that follows it.
    pending_lines: Map<u64, Range<usize>>,
    /// The file offset of each function's code, by the runtime's index for the function.
    offsets: Map<u64, u64>,
}

/// The unread part of one record.
struct JitRecordBody<'a> {
    words: LittleEndianCursor<'a>,
    /// Where in the file it ends.
    end: usize,
}

impl JitRecordBody<'_> {
    /// The file offset of the next byte.
    fn position(&self) -> usize {
        self.end - self.words.0.len()
    }

    /// Reads a string that ends in a zero byte, and returns its range in the file.
    fn text(&mut self) -> Option<Range<usize>> {
        let start = self.position();
        let length = memchr::memchr(0, self.words.0)?;
        self.words
            .items(length as u64 + 1, 1)
            .map(|_| start..start + length)
    }
}

impl JitDumpParser {
    /// Reads one record. `None` if it is damaged, which ends the pass.
    fn record(&mut self, kind: u32, time: u64, mut body: JitRecordBody<'_>) -> Option<()> {
        if kind == LINES {
            let first = self.lines.len();
            // Node 20 writes freed memory for the file names of some code, zeros and all.
            if self.add_lines(body).is_none() {
                self.lines.truncate(first);
            }
            return Some(());
        }
        if kind != LOAD && kind != MOVE {
            return Some(());
        }
        // The pid, the thread and an address that is not used; in a move, the old address too.
        body.words.items(if kind == LOAD { 2 } else { 3 }, 8)?;
        let start = body.words.u64()?;
        let size = body.words.u64()?;
        let number = body.words.u64()?;
        if kind == LOAD {
            let name = body.text()?;
            let offset = body.position() as u64;
            body.words.items(size, 1)?;
            let lines = self.pending_lines.remove(&start).unwrap_or_default();
            self.functions.push(JitFunction {
                code: offset..offset + size,
                name,
                lines,
            });
            self.offsets.insert(number, offset);
        }
        if let Some(&offset) = self.offsets.get(&number) {
            self.placements.push(JitPlacement {
                time,
                addresses: start..start.saturating_add(size),
                offset,
            });
        }
        Some(())
    }

    /// Reads a line table. `None` if it is damaged.
    fn add_lines(&mut self, mut body: JitRecordBody<'_>) -> Option<()> {
        let start = body.words.u64()?;
        let first = self.lines.len();
        let mut file = 0..0;
        for _ in 0..body.words.u64()? {
            let offset = body.words.u64()?.wrapping_sub(start);
            let number = body.words.u32()?;
            let _column = body.words.u32()?;
            let is_same_file = body.words.0.starts_with(b"\xff\0");
            let name = body.words.0;
            let named = body.text()?;
            let is_text = str::from_utf8(&name[..named.len()])
                .is_ok_and(|name| !name.contains(char::is_control));
            if !is_same_file && !is_text {
                return None;
            }
            file = if is_same_file { file } else { named };
            self.lines.push(JitLine {
                offset,
                number,
                file: file.clone(),
            });
        }
        // All that may be left is padding.
        if body.words.0.len() > 8 {
            return None;
        }
        self.lines[first..].sort_by_key(|line| line.offset);
        self.pending_lines.insert(start, first..self.lines.len());
        Some(())
    }
}

impl JitDump {
    /// Finds the dump that process `pid` mapped as `module`.
    pub fn find(
        options: &SymbolOptions,
        host: &Host,
        recording: Option<&Path>,
        module: &Module,
        pid: u32,
    ) -> Option<Self> {
        if let Some(bytes) = host.attached(pid, AttachmentKind::JitDump) {
            return Self::parse(bytes.to_vec().into());
        }
        let path = module.file_path();
        let name = base_name(path);
        let mut paths: Vec<PathBuf> = options
            .directories
            .iter()
            .map(|folder| folder.join(name))
            .collect();
        paths.push(options.local_path(path));
        paths.extend(recording.map(|recording| recording.with_file_name(name)));
        paths.extend(
            options
                .symfs
                .is_none()
                .then(|| format!("/proc/{pid}/root{path}").into()),
        );
        paths
            .iter()
            .find_map(|path| Self::parse(options.read(path).ok()?))
    }

    /// Parses the records up to any damage, since a runtime that is killed leaves half of one.
    fn parse(bytes: SharedBytes) -> Option<Self> {
        let mut header = LittleEndianCursor(&bytes);
        header.u32().filter(|&magic| magic == MAGIC)?;
        let _version = header.u32()?;
        let mut position = header.u32()? as usize;
        // The processor, padding, the pid, and a time that runtimes do not agree on.
        header.items(20, 1)?;
        let has_counter_times = header.u64()? & HAS_COUNTER_TIMES != 0;
        let mut parser = JitDumpParser::default();
        let mut next = || {
            let mut words = LittleEndianCursor(bytes.get(position..)?);
            let kind = words.u32()?;
            let size = words.u32()?;
            let time = words.u64()?;
            let words = LittleEndianCursor(words.items(size.checked_sub(16)?.into(), 1)?);
            position += size as usize;
            parser.record(
                kind,
                time,
                JitRecordBody {
                    words,
                    end: position,
                },
            )
        };
        while next().is_some() {}
        let JitDumpParser {
            functions,
            lines,
            placements,
            ..
        } = parser;
        let line_shift = if lines.iter().all(|line| line.offset >= ELF_HEADER) {
            ELF_HEADER
        } else {
            0
        };
        Some(Self {
            bytes,
            functions,
            lines,
            line_shift,
            log: JitLog {
                placements,
                has_counter_times,
            },
        })
    }

    /// The frame at an offset in the file.
    pub fn frame_at(&self, offset: u64) -> Option<ResolvedFrame> {
        let text =
            |range: &Range<usize>| String::from_utf8_lossy(&self.bytes[range.clone()]).into_owned();
        let earlier = &self.functions[..self
            .functions
            .partition_point(|function| function.code.start <= offset)];
        let function = earlier
            .last()
            .filter(|function| function.code.contains(&offset))?;
        let mut frame = ResolvedFrame {
            name: text(&function.name),
            ..ResolvedFrame::default()
        };
        let lines = &self.lines[function.lines.clone()];
        let reached = lines
            .partition_point(|line| line.offset - self.line_shift <= offset - function.code.start);
        if let Some(line) = lines[..reached].last() {
            frame.file = text(&line.file);
            frame.line = line.number;
        }
        Some(frame)
    }
}
