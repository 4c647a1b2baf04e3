//! `trace pcap-dump` and `trace tcpdump`.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::cli::console::Console;
use crate::cli::options::{Events, Files};
use crate::cli::output::{Medium, Output};
use crate::model::{Error, ErrorKind, Meaning, Result, Warning, beside};
use crate::query::{Listed, Query};
use crate::render::pcap;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    events: Events,
}

fn write_pcap(query: &Query, out: &mut dyn Write) -> Result<Vec<Warning>> {
    // The header waits for the first packet, so that an unreadable input writes nothing.
    let mut header = Some(pcap::write_header);
    let (mut warnings, why_empty) = query.list(Listed::Packets, false, &mut |entry| {
        header.take().map_or(Ok(()), |write| write(out))?;
        let Meaning::Packet { ether_type, bytes, .. } = entry.meaning else { return Ok(()) };
        pcap::write_packet(out, entry.time, ether_type, bytes)
    })?;
    header.map_or(Ok(()), |write| write(out))?;
    out.flush()?;
    warnings.extend(why_empty.map(Warning::note));
    Ok(warnings)
}

impl Args {
    fn query(&self) -> Result<Query> {
        let query = Query { filter: self.events.filter()?, ..Query::of(self.files.origins()?) };
        self.output.spare(&query.origins).map(|()| query)
    }

    pub fn dump(self, console: &mut Console) -> Result<()> {
        let query = self.query()?;
        self.output.write(console, Medium::Binary, |screen| {
            write_pcap(&query, screen.out).map(|warnings| screen.console.warn(warnings))
        })
    }

    pub fn tcpdump(self, console: &mut Console) -> Result<()> {
        let query = self.query()?;
        let started = Command::new("tcpdump")
            .args(["-nn", "-r", "-"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut tcpdump = started.map_err(|error| {
            Error::input(format!(
                "cannot run tcpdump: {error}; install it, or use `trace list --tcpdump`, which does not need it"
            ))
        })?;
        let (Some(input), Some(mut text)) = (tcpdump.stdin.take(), tcpdump.stdout.take()) else { return Ok(()) };
        self.output.write(console, Medium::Prose, |screen| {
            let out = &mut *screen.out;
            let (fed, copied) =
                beside(|| write_pcap(&query, &mut BufWriter::new(input)), move || std::io::copy(&mut text, out));
            let ended = tcpdump.wait_with_output()?;
            copied?;
            match fed {
                Err(error) if error.kind() != ErrorKind::ClosedPipe => Err(error),
                _ if !ended.status.success() => {
                    Err(Error::input(format!("tcpdump failed: {}", String::from_utf8_lossy(&ended.stderr).trim())))
                }
                fed => fed.map(|warnings| screen.console.warn(warnings)),
            }
        })
    }
}
