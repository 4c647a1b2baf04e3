//! The text that Go writes for its goroutine, threadcreate, mutex and block profiles with `debug=1`. It is given the
//! columns and labels that the same profile has as protobuf.
//!
//! After a heading, each record is a line of figures and return addresses, a line of labels if it has any, a line for
//! each frame, and a blank line.

mod contention;
mod frames;
mod labels;

use std::sync::Arc;

use contention::Contention;
pub use frames::{FrameLine, Frames};

use super::pprof::SampleLabels;
use super::text::{BadLines, content_lines, decimal, hex};
use crate::diagnostics::Result;
use crate::input::shared::labels::Labels;
use crate::input::{Format, ReadContext};
use crate::model::{
    Addressing, Catalog, Conventions, Event, EventKind, Frame, KindId, Module, Sink, StackId, Unit,
    limits,
};

pub const FORMAT: Format = Format {
    name: "Go text profile",
    recognise: |head| {
        content_lines(head)
            .next()
            .is_some_and(|line| Heading::parse(String::from_utf8_lossy(line).trim()).is_some())
    },
    read,
    conventions: &Conventions::COSTS,
};

enum Heading<'a> {
    /// `NAME profile: total COUNT`. A program may define profiles of its own, under any name.
    Counts {
        name: &'a str,
        total: u64,
    },
    Contention,
}

impl<'a> Heading<'a> {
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
enum Profile {
    /// `unlisted` is what the records so far leave of the heading's total.
    Counts {
        kind: KindId,
        unlisted: u64,
    },
    Contention(Contention),
}

/// `COUNT @ ADDRESS...`, or `CYCLES COUNT @ ADDRESS...` in a profile of contention.
struct Record {
    line: u64,
    cycles: u64,
    count: u64,
    addresses: Vec<u64>,
}

impl Record {
    fn parse(text: &str, line: u64, profile: &Profile) -> Option<Self> {
        let (figures, addresses) = text.split_once('@')?;
        let mut figures = figures
            .split_ascii_whitespace()
            .map(|word| decimal(word.as_bytes()));
        let cycles = if matches!(profile, Profile::Contention(_)) {
            figures.next()??
        } else {
            0
        };
        let count = figures.next()??;
        // One address past the limit is enough for the stack to be refused.
        let addresses = addresses
            .split_ascii_whitespace()
            .take(limits::STACK_DEPTH + 1);
        let addresses = addresses
            .map(|word| hex(word.as_bytes()))
            .collect::<Option<_>>()?;
        figures.next().is_none().then_some(Self {
            line,
            cycles,
            count,
            addresses,
        })
    }

    /// The stack of the addresses alone, for a record under which no frames are listed.
    fn unnamed_stack(&self, catalog: &mut Catalog) -> Result<StackId> {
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

struct Reader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    profile: Option<Profile>,
    /// The record that is being read, with its frames and labels so far.
    record: Option<Record>,
    frames: Frames,
    labels: SampleLabels,
    /// Whether the latest whole record had no frames listed.
    lists_no_frames: bool,
}

impl Reader<'_> {
    /// `None` if the line is malformed.
    fn take(&mut self, text: &str, line: u64) -> Result<Option<()>> {
        if text.starts_with('#') {
            return if self.record.is_some() {
                self.take_detail(text)
            } else {
                Ok(Some(()))
            };
        }
        self.end_record()?;
        if text.is_empty() {
            return Ok(Some(()));
        }
        if let Some(heading) = Heading::parse(text) {
            self.end_profile(line)?;
            self.profile = Some(self.begin_profile(&heading)?);
            return Ok(Some(()));
        }
        Ok(match (&mut self.profile, text.split_once('=')) {
            (Some(Profile::Contention(contention)), Some((key, value))) => {
                decimal(value.trim().as_bytes()).and_then(|value| contention.set(key.trim(), value))
            }
            (Some(profile), _) => {
                Record::parse(text, line, profile).map(|record| self.record = Some(record))
            }
            (None, _) => None,
        })
    }

    /// Takes a line of labels or a frame. `None` if it is neither.
    fn take_detail(&mut self, text: &str) -> Result<Option<()>> {
        let Some(list) = text.strip_prefix("# labels: ") else {
            return FrameLine::parse(text)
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

    fn begin_profile(&mut self, heading: &Heading<'_>) -> Result<Profile> {
        Ok(match *heading {
            Heading::Counts { name, total } => {
                // Every goroutine or thread is counted, so there is no sampling noise.
                Profile::Counts {
                    kind: self.column(EventKind {
                        unit: Unit::named(name),
                        ..EventKind::new(name)
                    })?,
                    unlisted: total,
                }
            }
            Heading::Contention => Profile::Contention(Contention::new(
                self.column(EventKind::sampled("delay", Unit::NANOSECONDS))?,
                self.column(EventKind::sampled(
                    "contentions",
                    Unit::named("contentions"),
                ))?,
            )),
        })
    }

    /// Profiles that were joined into one file share the columns that they have in common.
    fn column(&mut self, column: EventKind) -> Result<KindId> {
        if let Some(known) = self
            .catalog
            .kinds
            .iter()
            .position(|kind| kind.name == column.name)
        {
            return Ok(KindId(known as u32));
        }
        limits::check_count(self.catalog.kinds.len() + 1, limits::COLUMNS, "columns")?;
        Ok(self.catalog.declare(EventKind {
            decoder: Some(Arc::new(Labels)),
            is_column: true,
            ..column
        }))
    }

    fn end_record(&mut self) -> Result<()> {
        let (Some(record), Some(profile)) = (self.record.take(), &mut self.profile) else {
            return Ok(());
        };
        let listed = self.frames.take_stack(self.catalog)?;
        self.lists_no_frames = listed.is_none();
        let stack = listed.map_or_else(|| record.unnamed_stack(self.catalog), Ok)?;
        let Record { cycles, count, .. } = record;
        match profile {
            Profile::Contention(contention) => contention.add(stack, cycles, count)?,
            Profile::Counts { kind, unlisted } => {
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

    fn end_profile(&mut self, line: u64) -> Result<()> {
        match self.profile.take() {
            Some(Profile::Contention(contention)) => contention.send(self.catalog, self.sink)?,
            Some(Profile::Counts {
                unlisted: unlisted @ 1..,
                ..
            }) if !self.catalog.cut_short => {
                self.catalog.cut(format!(
                    "truncated or damaged: at line {line}, {unlisted} of its total are missing"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a record is whole although the text ends before its blank line, which a shell or an editor may remove.
    /// Its frames must then have come to the last address, or to the one before `runtime.goexit`, which is not listed.
    fn is_whole(&self, record: &Record) -> bool {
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
    let mut reader = Reader {
        catalog,
        sink,
        profile: None,
        record: None,
        frames: Frames::default(),
        labels: SampleLabels::default(),
        lists_no_frames: false,
    };
    let mut bad_lines = BadLines::default();
    let mut last_line = 0;
    while let Some(line) = source.next_line()? {
        last_line = line.number;
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        let taken = reader
            .take(&text, last_line)
            .map_err(|error| error.within(&format!("line {last_line}")))?;
        if taken.is_none() && line.ended {
            bad_lines.add(last_line);
        } else if !line.ended && !text.is_empty() && (taken.is_none() || !text.starts_with('#')) {
            // Figures or addresses that are cut would pass for others.
            reader.record = None;
            reader
                .catalog
                .cut(format!("truncated inside line {last_line}"));
        }
    }
    if let Some(record) = reader
        .record
        .as_ref()
        .filter(|record| !reader.is_whole(record))
    {
        reader.catalog.cut(format!(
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
