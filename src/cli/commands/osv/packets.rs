//! `trace pcap-dump` and `trace tcpdump`, which show the network packets in an OSv trace.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::options::InputFiles;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, ErrorKind, Result};
use crate::model::{Meaning, beside};
use crate::profile::query::Query;
use crate::recording::Inputs;
use crate::render::pcap;
use crate::reports::listing::{ListedItem, Listing, ListingOutcome};
use crate::ui::flags::EventFlags;

#[derive(clap::Args)]
pub struct PacketArgs {
    #[command(flatten)]
    files: InputFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    events: EventFlags,
}

fn write_pcap(query: &Query, out: &mut dyn Write) -> Result<ListingOutcome> {
    // The header waits for the first packet, so that an unreadable input writes nothing.
    let mut has_header = false;
    let listing = Listing {
        view: &query.view,
        listed: ListedItem::Packets,
        backtraces: false,
    };
    let outcome = listing.run(&query.inputs, &mut |entry| {
        if !has_header {
            pcap::write_header(out)?;
            has_header = true;
        }
        let Meaning::Packet {
            ether_type, bytes, ..
        } = entry.meaning
        else {
            return Ok(());
        };
        pcap::write_packet(out, entry.time, ether_type, bytes)
    })?;
    if !has_header {
        pcap::write_header(out)?;
    }
    out.flush()?;
    Ok(outcome)
}

impl PacketArgs {
    fn query(&self) -> Result<Query> {
        let view = self.events.view()?;
        let query = Query {
            view,
            inputs: Inputs::of(self.files.origins()?),
        };
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        Ok(query)
    }

    pub fn dump(self, console: &mut Console) -> Result<()> {
        let query = self.query()?;
        self.output.write(console, OutputKind::Binary, |sink| {
            write_pcap(&query, sink.out).map(|outcome| sink.console.note_listing(outcome))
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
            Error::input("cannot run tcpdump")
                .caused_by(error)
                .with_hint("install it, or use `trace list --tcpdump`, which does not need it")
        })?;
        let (Some(input), Some(mut text)) = (tcpdump.stdin.take(), tcpdump.stdout.take()) else {
            return Ok(());
        };
        self.output.write(console, OutputKind::Paged, |sink| {
            let out = &mut *sink.out;
            let (fed, copied) = beside(
                || write_pcap(&query, &mut BufWriter::new(input)),
                move || std::io::copy(&mut text, out),
            );
            let ended = tcpdump
                .wait_with_output()
                .map_err(|error| Error::system("wait for tcpdump", error))?;
            copied?;
            match fed {
                Err(error) if error.kind() != ErrorKind::ClosedPipe => Err(error),
                _ if !ended.status.success() => Err(Error::input(format!(
                    "tcpdump failed: {}",
                    String::from_utf8_lossy(&ended.stderr).trim()
                ))),
                fed => fed.map(|outcome| sink.console.note_listing(outcome)),
            }
        })
    }
}
