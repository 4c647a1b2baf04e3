//! Listings with a line for each event, span, wake-up or change in CPU load: as text in the layout
//! of OSv's `trace.py`, or as JSON or CSV.

use std::collections::BTreeMap;
use std::io::Write;

use super::Syntax;
use super::envelope::JsonEnvelope;
use super::network::tcpdump;
use super::table::{Columns, Table};
use super::text::{escape_controls, milliseconds};
use crate::diagnostics::{Result, Warning};
use crate::model::{Meaning, NO_CPU, RecorderFamily, seconds};
use crate::reports::listing::{ListedItem, ListedLine};

/// How to write a listing. A listing is streamed, and the caller may sort its lines, so it is
/// written in pieces: [`opening`](Self::opening), then [`separator`](Self::separator) and
/// [`write`](Self::write) for each line, and then [`write_closing`](Self::write_closing).
#[derive(Debug, Clone, Copy)]
pub struct ListingFormat {
    pub listed: ListedItem,
    pub syntax: Syntax,
    /// Whether to start with the names of the columns, where the format has them.
    pub header: bool,
    /// Whether to show each event's stack.
    pub backtraces: bool,
    /// Whether text has each frame of a stack on its own line.
    pub multiline: bool,
    /// Whether to show packets as tcpdump would, and TCP states by name.
    pub decode_packets: bool,
}

impl ListingFormat {
    /// The text before the first line: a header, or the start of the JSON object.
    pub fn opening(&self) -> String {
        match (self.syntax, self.listed) {
            (Syntax::Json, _) => "{\"events\":[".to_owned(),
            (_, ListedItem::RunQueueLengths(_)) => String::new(),
            _ if !self.header => String::new(),
            (Syntax::Csv, _) => {
                let mut header = Vec::new();
                let table = Table::new(|columns| self.event_columns(columns));
                // A header is only text, and writing text to memory cannot fail.
                let _ = table.push_csv_header(&mut header);
                String::from_utf8_lossy(&header).into_owned()
            }
            (Syntax::Text, ListedItem::Wakeups) => format!(
                "{:<18} {:<15} {:>3} {:>20} {:>13} {:>9} BACKTRACE\n",
                "THREAD", "THREAD-NAME", "CPU", "TIMESTAMP[s]", "WAKEUP[ms]", "WAIT[ms]"
            ),
            (Syntax::Text, _) => String::new(),
        }
    }

    /// The bytes before a line. They are not part of the line, since sorting changes which is
    /// first.
    pub fn separator(&self, is_first: bool) -> &'static [u8] {
        match (self.syntax, is_first) {
            (Syntax::Json, true) => b"\n",
            (Syntax::Json, false) => b",\n",
            _ => b"",
        }
    }

    /// Ends a JSON listing with its warnings. The other formats have no ending.
    pub fn write_closing(&self, out: &mut dyn Write, warnings: &[Warning]) -> Result<()> {
        if self.syntax == Syntax::Json {
            out.write_all(b"\n]")?;
            JsonEnvelope::resume(out).finish(warnings)?;
        }
        Ok(())
    }

    /// Appends `entry` to `line`, which may already hold earlier lines.
    pub fn write(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> Result<()> {
        let table = Table::new(|columns| match self.listed {
            ListedItem::RunQueueLengths(_) => load_columns(columns, entry.run_queue_lengths.len()),
            _ => self.event_columns(columns),
        });
        match (self.syntax, self.listed) {
            (Syntax::Json, _) => table.push_json_row(line, entry),
            (Syntax::Csv, _) => table.push_csv_row(line, entry),
            (Syntax::Text, ListedItem::RunQueueLengths(_)) => Ok(write_loads_text(line, entry)?),
            (Syntax::Text, _) => Ok(self.write_text(line, entry)?),
        }
    }

    /// An event's payload as text.
    fn payload_text(&self, entry: &ListedLine<'_>) -> String {
        let plain = || {
            entry
                .kind
                .map(|kind| kind.describe(entry.payload))
                .unwrap_or_default()
        };
        match entry.meaning {
            Meaning::Packet {
                ether_type, bytes, ..
            } if self.decode_packets => tcpdump::describe(ether_type, bytes),
            _ if self.decode_packets && entry.name == "tcp_state" => {
                tcpdump::name_tcp_states(plain())
            }
            _ => plain(),
        }
    }

    fn write_text(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> std::io::Result<()> {
        match (entry.recorder, self.listed) {
            (RecorderFamily::Osv, _) => write!(line, "{:#018x}", entry.thread.id)?,
            (_, ListedItem::Wakeups) => write!(line, "{:<18}", entry.thread.id)?,
            _ => write!(line, "{:>7}", entry.thread.id)?,
        }
        write!(line, " {:<15} ", escape_controls(entry.thread_name))?;
        let cpu = if entry.cpu == NO_CPU {
            "-".to_owned()
        } else {
            entry.cpu.to_string()
        };
        let time = seconds(entry.time);
        let name = escape_controls(entry.name);
        let length = || milliseconds(entry.duration);
        match self.listed {
            ListedItem::Wakeups => write!(
                line,
                "{cpu:>3} {time:>20} {:>13.6} {:>9} ",
                entry.latency as f64 / 1e6,
                length()
            )?,
            ListedItem::Spans => write!(
                line,
                "{cpu:>2} {time:>20} {:>7} {name:<20} {}",
                length(),
                escape_controls(&self.payload_text(entry))
            )?,
            _ => write!(
                line,
                "{cpu:>2} {time:>19} {name:<20} {}",
                escape_controls(&self.payload_text(entry))
            )?,
        }
        if let Some(frames) = entry.backtrace.as_ref().filter(|_| self.backtraces) {
            let frames: Vec<_> = frames.iter().map(|frame| escape_controls(frame)).collect();
            if self.multiline {
                writeln!(line, "\n  {}", frames.join("\n  "))?
            } else {
                write!(line, "   [{}]", frames.join(", "))?
            }
        }
        writeln!(line)
    }

    /// Declares the columns of a listing of events, spans or wake-ups.
    fn event_columns(&self, columns: &mut Columns<&ListedLine<'_>>) {
        let is_span = self.listed == ListedItem::Spans;
        columns.json("time_ns", |entry| entry.time);
        columns.both("thread", |entry| entry.thread.id);
        columns.both("thread_name", |entry| entry.thread_name);
        columns.json("pid", |entry| entry.thread.pid);
        columns.both("cpu", |entry| Some(entry.cpu).filter(|&cpu| cpu != NO_CPU));
        columns.csv("time_ns", |entry| entry.time);
        if is_span {
            columns.csv("duration_ns", |entry| entry.duration);
        }
        if self.listed == ListedItem::Wakeups {
            columns.both("latency_ns", |entry| entry.latency);
            columns.both("wait_ns", |entry| entry.duration);
        } else {
            columns.both("name", |entry| entry.name);
            columns.both("text", |entry| self.payload_text(entry));
            columns.json("fields", |entry| {
                let fields = entry.kind.map(|kind| kind.fields(entry.payload));
                BTreeMap::from_iter(fields.unwrap_or_default())
            });
        }
        if is_span {
            columns.json("duration_ns", |entry| entry.duration);
        }
        // CSV has this column even when it is empty.
        columns.csv("backtrace", |entry| {
            let frames = entry.backtrace.as_ref().filter(|_| self.backtraces);
            frames.map(|frames| frames.join(";"))
        });
        if self.backtraces {
            columns.json("backtrace", |entry| {
                entry.backtrace.as_deref().unwrap_or_default()
            });
        }
    }
}

/// Declares the columns of a listing of the run queues' lengths. In CSV it has no header, and the
/// number of `cpus` can grow from one line to the next.
fn load_columns(columns: &mut Columns<&ListedLine<'_>>, cpus: usize) {
    columns.json("time_ns", |entry| entry.time);
    columns.json("loads", |entry| entry.run_queue_lengths);
    columns.csv("time", |entry| format!("{:>12}", seconds(entry.time)));
    for cpu in 0..cpus {
        columns.csv(cpu, |entry| entry.run_queue_lengths[cpu]);
    }
}

fn write_loads_text(line: &mut Vec<u8>, entry: &ListedLine<'_>) -> std::io::Result<()> {
    write!(line, "{:<20}", format!("{:>12}", seconds(entry.time)))?;
    for load in entry.run_queue_lengths {
        match load {
            Some(load) => write!(line, "{load:>3}")?,
            None => write!(line, "   ")?,
        }
    }
    writeln!(line)
}
