//! Reads the text that Go writes for its goroutine, threadcreate, mutex and block profiles with
//! `debug=1`. The result has the columns and labels that the same profile has as protobuf.
//!
//! ```text
//! goroutine profile: total 11
//! 3 @ 0x47dc2e 0x4158ee 0x415432 0x4dc755 0x4dc756 0x4842a1
//! # labels: {"pool":"a"}
//! #   0x4dc754    main.receive+0x14   ./contend.go:14
//! #   0x4dc755    main.idle+0x15      ./contend.go:17
//! ```
//!
//! After the heading, each record is a line of counts and return addresses, a line of labels if it
//! has any, a line for each frame, and a blank line.
//!
//! This file reads headings and records. `frames` and `labels` parse the lines that start with `#`,
//! and `contention` sums and scales mutex and block profiles. Go's heap profile has gperftools'
//! layout, and is read in `heap`.

mod contention;
mod frames;
mod labels;

use std::sync::Arc;

use contention::ContentionProfile;
pub use frames::{GoFrameLine, GoFrames};

use super::pprof::SampleLabels;
use crate::diagnostics::Result;
use crate::input::shared::labels::LabelDecoder;
use crate::input::shared::text::{BadLines, content_lines, decimal, hex};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Addressing, Catalog, Conventions, Event, EventKind, Frame, KindId, Module, Sink, StackId, Unit,
    limits,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "Go text profile",
    recognise: |head| {
        content_lines(head)
            .next()
            .is_some_and(|line| GoHeading::parse(String::from_utf8_lossy(line).trim()).is_some())
    },
    read,
    conventions: &Conventions::COSTS,
};

/// The line that starts a profile.
enum GoHeading<'a> {
    /// `NAME profile: total COUNT`. A program may define profiles of its own, under any name.
    Counts { name: &'a str, total: u64 },
    /// `--- mutex:`, or `--- contention:` for a block profile.
    Contention,
}

impl<'a> GoHeading<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        if matches!(line, "--- mutex:" | "--- contention:") {
            return Some(Self::Contention);
        }
        let (name, total) = line.split_once(" profile: total ")?;
        Some(Self::Counts {
            name,
            total: decimal(total.as_bytes())?,
        })
    }
}

/// The profile that the latest heading began.
enum OpenProfile {
    /// A profile that counts goroutines, threads or the like. `unlisted` is the heading's total,
    /// less the counts of the records read so far.
    Counts {
        kind: KindId,
        unlisted: u64,
    },
    Contention(ContentionProfile),
}

/// The first line of a record: `COUNT @ ADDRESS...`, or `CYCLES COUNT @ ADDRESS...` in a mutex or
/// block profile.
struct GoRecord {
    /// Its line number, for messages.
    line: u64,
    cycles: u64,
    count: u64,
    addresses: Vec<u64>,
}

impl GoRecord {
    fn parse(text: &str, line: u64, profile: &OpenProfile) -> Option<Self> {
        let (numbers, addresses) = text.split_once('@')?;
        let mut numbers = numbers
            .split_ascii_whitespace()
            .map(|word| decimal(word.as_bytes()));
        let cycles = if matches!(profile, OpenProfile::Contention(_)) {
            numbers.next()??
        } else {
            0
        };
        let count = numbers.next()??;
        // One address past the limit is enough for the stack to be refused.
        let addresses = addresses
            .split_ascii_whitespace()
            .take(limits::MAX_STACK_DEPTH + 1);
        let addresses = addresses
            .map(|word| hex(word.as_bytes()))
            .collect::<Option<_>>()?;
        numbers.next().is_none().then_some(Self {
            line,
            cycles,
            count,
            addresses,
        })
    }

    /// The stack of the addresses alone, for a record under which no frames are listed.
    fn address_stack(&self, catalog: &mut Catalog) -> Result<StackId> {
        let module = catalog.module(Module::new("", Addressing::Linked));
        let in_calls = self
            .addresses
            .iter()
            .filter_map(|address| address.checked_sub(1));
        let frames: Vec<_> = in_calls
            .map(|address| catalog.frame(Frame::Address { module, address }))
            .collect();
        catalog.stack(&frames)
    }
}

/// The state of reading one file, which may hold several profiles.
struct GoTextReader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    profile: Option<OpenProfile>,
    /// The record that is being read, with its frames and labels so far.
    record: Option<GoRecord>,
    frames: GoFrames,
    labels: SampleLabels,
    /// Whether the latest complete record had no frames listed under it.
    lists_no_frames: bool,
}

impl GoTextReader<'_> {
    /// Reads one line, whose number is `line`. Returns `None` if it is malformed.
    fn read_line(&mut self, text: &str, line: u64) -> Result<Option<()>> {
        if text.starts_with('#') {
            return if self.record.is_some() {
                self.read_label_or_frame(text)
            } else {
                Ok(Some(()))
            };
        }
        self.end_record()?;
        if text.is_empty() {
            return Ok(Some(()));
        }
        if let Some(heading) = GoHeading::parse(text) {
            self.end_profile(line)?;
            self.profile = Some(self.begin_profile(&heading)?);
            return Ok(Some(()));
        }
        Ok(match (&mut self.profile, text.split_once('=')) {
            (Some(OpenProfile::Contention(contention)), Some((key, value))) => {
                decimal(value.trim().as_bytes()).and_then(|value| contention.set(key.trim(), value))
            }
            (Some(profile), _) => {
                GoRecord::parse(text, line, profile).map(|record| self.record = Some(record))
            }
            (None, _) => None,
        })
    }

    /// Reads a line of labels or a frame. Returns `None` if it is neither.
    fn read_label_or_frame(&mut self, text: &str) -> Result<Option<()>> {
        let Some(list) = text.strip_prefix("# labels: ") else {
            return GoFrameLine::parse(text)
                .map(|frame| self.frames.push(self.catalog, &frame))
                .transpose();
        };
        let Some(labels) = labels::parse(list) else {
            return Ok(None);
        };
        labels
            .iter()
            .try_for_each(|(key, value)| self.labels.add(self.catalog, key, value))
            .map(Some)
    }

    fn begin_profile(&mut self, heading: &GoHeading<'_>) -> Result<OpenProfile> {
        Ok(match *heading {
            GoHeading::Counts { name, total } => {
                // Every goroutine or thread is counted, so there is no sampling noise.
                OpenProfile::Counts {
                    kind: self.column(EventKind {
                        unit: Unit::named(name),
                        ..EventKind::new(name)
                    })?,
                    unlisted: total,
                }
            }
            GoHeading::Contention => OpenProfile::Contention(ContentionProfile::new(
                self.column(EventKind::sampled("delay", Unit::NANOSECONDS))?,
                self.column(EventKind::sampled(
                    "contentions",
                    Unit::named("contentions"),
                ))?,
            )),
        })
    }

    /// Declares a column, or finds the one of that name. Profiles that were concatenated into one
    /// file share the columns that they have in common.
    fn column(&mut self, column: EventKind) -> Result<KindId> {
        if let Some(known) = self
            .catalog
            .kinds
            .iter()
            .position(|kind| kind.name == column.name)
        {
            return Ok(KindId(known as u32));
        }
        limits::check_count(
            self.catalog.kinds.len() + 1,
            limits::MAX_PPROF_COLUMNS,
            "columns",
        )?;
        Ok(self.catalog.declare_kind(EventKind {
            decoder: Some(Arc::new(LabelDecoder)),
            is_column: true,
            ..column
        }))
    }

    /// Sends the record that is being read, if any, or adds it to its contention profile.
    fn end_record(&mut self) -> Result<()> {
        let (Some(record), Some(profile)) = (self.record.take(), &mut self.profile) else {
            return Ok(());
        };
        let listed = self.frames.take_stack(self.catalog)?;
        self.lists_no_frames = listed.is_none();
        let stack = listed.map_or_else(|| record.address_stack(self.catalog), Ok)?;
        let GoRecord { cycles, count, .. } = record;
        match profile {
            OpenProfile::Contention(contention) => contention.add(stack, cycles, count)?,
            OpenProfile::Counts { kind, unlisted } => {
                *unlisted = unlisted.saturating_sub(count);
                let thread = self.catalog.thread(self.labels.thread);
                let event = Event {
                    thread,
                    payload: &self.labels.payload,
                    ..Event::new(*kind, stack)
                };
                self.sink.event(
                    self.catalog,
                    &Event {
                        count,
                        period: count,
                        ..event
                    },
                )?;
            }
        }
        self.labels.clear();
        Ok(())
    }

    /// Finishes the open profile at line number `line`, and warns if its records fall short of its
    /// total.
    fn end_profile(&mut self, line: u64) -> Result<()> {
        match self.profile.take() {
            Some(OpenProfile::Contention(contention)) => {
                contention.send(self.catalog, self.sink)?
            }
            Some(OpenProfile::Counts {
                unlisted: unlisted @ 1..,
                ..
            }) if !self.catalog.is_truncated => {
                self.catalog.mark_truncated(format!(
                    "truncated or damaged: at line {line}, {unlisted} of its total are missing"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the last record is complete although the text ends before its blank line, which a
    /// shell or an editor may remove. Its frames must then reach the last address, or the one
    /// before that, since `runtime.goexit` is not listed.
    fn is_complete(&self, record: &GoRecord) -> bool {
        self.frames
            .outermost_address()
            .map_or(self.lists_no_frames, |outermost| {
                record
                    .addresses
                    .iter()
                    .rev()
                    .take(2)
                    .any(|address| address.saturating_sub(1) == outermost)
            })
    }
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut reader = GoTextReader {
        catalog,
        sink,
        profile: None,
        record: None,
        frames: GoFrames::default(),
        labels: SampleLabels::default(),
        lists_no_frames: false,
    };
    let mut bad_lines = BadLines::default();
    let mut last_line = 0;
    while let Some(line) = source.next_line()? {
        last_line = line.number;
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        let taken = reader
            .read_line(&text, last_line)
            .map_err(|error| error.within(&format!("line {last_line}")))?;
        if taken.is_none() && line.ended {
            bad_lines.add(last_line);
        } else if !line.ended && !text.is_empty() && (taken.is_none() || !text.starts_with('#')) {
            // A truncated number or address would be mistaken for a different one.
            reader.record = None;
            reader
                .catalog
                .mark_truncated(format!("truncated inside line {last_line}"));
        }
    }
    if let Some(record) = reader
        .record
        .as_ref()
        .filter(|record| !reader.is_complete(record))
    {
        reader.catalog.mark_truncated(format!(
            "truncated inside the record at line {}",
            record.line
        ));
    } else {
        reader.end_record()?;
    }
    reader.end_profile(last_line)?;
    bad_lines.report(catalog, "a line of a Go profile");
    Ok(())
}
