//! One line for each event, span, wake-up or load: in `trace.py`'s layout, or as JSON or CSV.

use std::io::Write;

use super::text::{clean, csv_field, milliseconds};
use super::{Syntax, kinds_of, object, packet};
use crate::diagnostics::{Result, Warning};
use crate::model::{Meaning, NO_CPU, Recorder, seconds};
use crate::reports::listing::{ListedItem, ListedLine};

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub listed: ListedItem,
    pub syntax: Syntax,
    pub header: bool,
    pub backtraces: bool,
    /// One frame on each line.
    pub multiline: bool,
    /// Show packets and TCP states as tcpdump would.
    pub decode_packets: bool,
}

impl Layout {
    /// What comes before the first line.
    pub fn opening(&self) -> String {
        match (self.syntax, self.listed) {
            (Syntax::Json, _) => "{\"events\":[".to_owned(),
            (_, ListedItem::Loads(_)) => String::new(),
            _ if !self.header => String::new(),
            (Syntax::Csv, ListedItem::Wakeups) => {
                "thread,thread_name,cpu,time_ns,latency_ns,wait_ns,backtrace\n".to_owned()
            }
            (Syntax::Csv, ListedItem::Spans) => {
                "thread,thread_name,cpu,time_ns,duration_ns,name,text,backtrace\n".to_owned()
            }
            (Syntax::Csv, _) => "thread,thread_name,cpu,time_ns,name,text,backtrace\n".to_owned(),
            (Syntax::Text, ListedItem::Wakeups) => format!(
                "{:<18} {:<15} {:>3} {:>20} {:>13} {:>9} BACKTRACE\n",
                "THREAD", "THREAD-NAME", "CPU", "TIMESTAMP[s]", "WAKEUP[ms]", "WAIT[ms]"
            ),
            (Syntax::Text, _) => String::new(),
        }
    }

    /// What goes before a line.
    pub fn separator(&self, is_first: bool) -> &'static [u8] {
        match (self.syntax, is_first) {
            (Syntax::Json, true) => b"\n",
            (Syntax::Json, false) => b",\n",
            _ => b"",
        }
    }

    pub fn write_closing(&self, out: &mut dyn Write, warnings: &[Warning]) -> Result<()> {
        if self.syntax == Syntax::Json {
            let texts = serde_json::json!(warnings);
            let kinds = serde_json::json!(kinds_of(warnings));
            writeln!(out, "\n],\"warnings\":{texts},\"warning_kinds\":{kinds}}}")?;
        }
        Ok(())
    }

    pub fn write(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> Result<()> {
        let loads = |width| {
            entry.loads.iter().map(move |load| {
                format!(
                    "{:>width$}",
                    load.map(|n| n.to_string()).unwrap_or_default()
                )
            })
        };
        match (self.syntax, self.listed) {
            (Syntax::Json, _) => self.write_json(line, entry).map_err(std::io::Error::from)?,
            (Syntax::Csv, ListedItem::Loads(_)) => writeln!(
                line,
                "{:>12},{}",
                seconds(entry.time),
                loads(0).collect::<Vec<_>>().join(",")
            )?,
            (Syntax::Text, ListedItem::Loads(_)) => writeln!(
                line,
                "{:<20}{}",
                format!("{:>12}", seconds(entry.time)),
                loads(3).collect::<String>()
            )?,
            (Syntax::Csv, _) => self.write_csv(line, entry)?,
            (Syntax::Text, _) => self.write_text(line, entry)?,
        }
        Ok(())
    }

    fn describe(&self, entry: &ListedLine<'_>) -> String {
        let plain = || {
            entry
                .kind
                .map(|kind| kind.describe(entry.payload))
                .unwrap_or_default()
        };
        match entry.meaning {
            Meaning::Packet {
                ether_type, bytes, ..
            } if self.decode_packets => packet::describe(ether_type, bytes),
            _ if self.decode_packets && entry.name == "tcp_state" => {
                packet::name_tcp_states(plain())
            }
            _ => plain(),
        }
    }

    fn write_text(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> std::io::Result<()> {
        match (entry.recorder, self.listed) {
            (Recorder::Osv, _) => write!(line, "{:#018x}", entry.thread.id)?,
            (_, ListedItem::Wakeups) => write!(line, "{:<18}", entry.thread.id)?,
            _ => write!(line, "{:>7}", entry.thread.id)?,
        }
        write!(line, " {:<15} ", clean(entry.thread_name))?;
        let cpu = if entry.cpu == NO_CPU {
            "-".to_owned()
        } else {
            entry.cpu.to_string()
        };
        let time = seconds(entry.time);
        let name = clean(entry.name);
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
                clean(&self.describe(entry))
            )?,
            _ => write!(
                line,
                "{cpu:>2} {time:>19} {name:<20} {}",
                clean(&self.describe(entry))
            )?,
        }
        if let Some(frames) = entry.backtrace.as_ref().filter(|_| self.backtraces) {
            let frames: Vec<_> = frames.iter().map(|frame| clean(frame)).collect();
            if self.multiline {
                writeln!(line, "\n  {}", frames.join("\n  "))?
            } else {
                write!(line, "   [{}]", frames.join(", "))?
            }
        }
        writeln!(line)
    }

    fn write_csv(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> std::io::Result<()> {
        let cpu = if entry.cpu == NO_CPU {
            String::new()
        } else {
            entry.cpu.to_string()
        };
        write!(
            line,
            "{},{},{cpu},{},",
            entry.thread.id,
            csv_field(entry.thread_name),
            entry.time
        )?;
        let name = csv_field(entry.name);
        let text = csv_field(&self.describe(entry));
        match self.listed {
            ListedItem::Wakeups => write!(line, "{},{}", entry.latency, entry.duration)?,
            ListedItem::Spans => write!(line, "{},{name},{text}", entry.duration)?,
            _ => write!(line, "{name},{text}")?,
        }
        let frames = entry
            .backtrace
            .as_ref()
            .filter(|_| self.backtraces)
            .map(|frames| frames.join(";"));
        writeln!(line, ",{}", csv_field(&frames.unwrap_or_default()))
    }

    fn write_json(&self, line: &mut Vec<u8>, entry: &ListedLine<'_>) -> serde_json::Result<()> {
        use serde::ser::{SerializeMap, Serializer};
        if let ListedItem::Loads(_) = self.listed {
            return serde_json::to_writer(
                line,
                &object! { time_ns: entry.time, loads: entry.loads },
            );
        }
        let mut serializer = serde_json::Serializer::new(line);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("time_ns", &entry.time)?;
        map.serialize_entry("thread", &entry.thread.id)?;
        map.serialize_entry("thread_name", entry.thread_name)?;
        map.serialize_entry("pid", &entry.thread.pid)?;
        map.serialize_entry("cpu", &Some(entry.cpu).filter(|&cpu| cpu != NO_CPU))?;
        if self.listed == ListedItem::Wakeups {
            map.serialize_entry("latency_ns", &entry.latency)?;
            map.serialize_entry("wait_ns", &entry.duration)?;
        } else {
            let fields = entry
                .kind
                .map(|kind| kind.fields(entry.payload))
                .unwrap_or_default();
            map.serialize_entry("name", entry.name)?;
            map.serialize_entry("text", &self.describe(entry))?;
            map.serialize_entry(
                "fields",
                &fields
                    .into_iter()
                    .collect::<std::collections::BTreeMap<_, _>>(),
            )?;
        }
        if self.listed == ListedItem::Spans {
            map.serialize_entry("duration_ns", &entry.duration)?;
        }
        if self.backtraces {
            map.serialize_entry("backtrace", entry.backtrace.as_deref().unwrap_or_default())?;
        }
        map.end()
    }
}
