//! `trace list`, `list-timed`, `wakeup-latency` and `cpu-load`, which print a line for each event
//! or span.

use std::ops::Range;

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::InputFiles;
use crate::cli::output::{OpenOutput, OutputFlags, OutputKind};
use crate::diagnostics::Result;
use crate::profile::query::Query;
use crate::render::Syntax;
use crate::render::listing::ListingFormat;
use crate::reports::listing::{ListedItem, ListedLine, Listing};
use crate::ui::flags::{FilterFlags, one_of};

// The flags that all four listings share.
#[derive(clap::Args)]
pub struct ListingFlags {
    /// Show each event's stack
    #[arg(short, long)]
    backtrace: bool,
    /// Put each frame of a stack on its own line
    #[arg(short = 'l', long)]
    multiline: bool,
    /// Leave out the column names
    #[arg(long)]
    no_header: bool,
    /// The format [default: text]
    #[arg(short, long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    files: InputFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Decode packets and TCP states
    #[arg(long)]
    tcpdump: bool,
    #[command(flatten)]
    common: ListingFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SpanOrder {
    Duration,
    Time,
}

#[derive(clap::Args)]
pub struct ListTimedArgs {
    /// Sort by falling duration or by start, not by end
    #[arg(long, value_name = "FIELD")]
    sort: Option<SpanOrder>,
    #[command(flatten)]
    common: ListingFlags,
}

#[derive(clap::Args)]
pub struct CpuLoadArgs {
    /// Start once the load of N CPUs is known
    #[arg(short, long, value_name = "N")]
    cpus: Option<u32>,
    #[command(flatten)]
    common: ListingFlags,
}

impl ListArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::Events, None, self.tcpdump)
    }
}

impl ListTimedArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::Spans, self.sort, false)
    }
}

impl CpuLoadArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::RunQueueLengths(self.cpus), None, false)
    }
}

impl ListingFlags {
    pub fn run_wakeups(self, console: &mut Console) -> Result<()> {
        self.run(console, ListedItem::Wakeups, None, false)
    }

    fn run(
        self,
        console: &mut Console,
        mut listed: ListedItem,
        sort: Option<SpanOrder>,
        decode_packets: bool,
    ) -> Result<()> {
        let syntax = self.output.syntax(self.format)?;
        let mut view = self.filters.view()?;
        view.events.filter.by_prefix = listed == ListedItem::Events;
        if listed == ListedItem::Events && view.events.filter.selects_spans() {
            listed = ListedItem::Spans;
        }
        Listing {
            view: &view,
            listed,
            backtraces: self.backtrace,
        }
        .check()?;
        let query = self.filters.query(view, self.files.origins()?);
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        let header = !self.no_header;
        let backtraces = self.backtrace;
        let multiline = self.multiline;
        let layout = ListingFormat {
            listed,
            syntax,
            header,
            backtraces,
            multiline,
            decode_packets,
        };
        let sort = sort.or((query.inputs.origins.len() > 1).then_some(SpanOrder::Time));
        self.output.write(console, OutputKind::of(syntax), |sink| {
            match sink.is_terminal {
                true => write_listing(sink, &query, layout, sort),
                false => with_progress(&query.inputs.progress, || {
                    write_listing(sink, &query, layout, sort)
                }),
            }
        })
    }
}

/// A line that waits to be sorted.
struct BufferedLine {
    /// The sort key. Lower ranks come first.
    rank: u64,
    /// Its range in the buffer that has the text of all the lines.
    bytes: Range<usize>,
}

/// Runs the listing. Lines are written as they are read, unless they must be sorted.
fn write_listing(
    sink: &mut OpenOutput<'_>,
    query: &Query,
    layout: ListingFormat,
    sort: Option<SpanOrder>,
) -> Result<()> {
    let mut text = Vec::new();
    let mut buffered = Vec::new();
    let mut is_first = true;
    let mut put = |line: &[u8]| {
        if is_first {
            sink.out.write_all(layout.opening().as_bytes())?;
        }
        sink.out.write_all(layout.separator(is_first))?;
        is_first = false;
        sink.out.write_all(line)
    };
    let listing = Listing {
        view: &query.view,
        listed: layout.listed,
        backtraces: layout.backtraces,
    };
    let outcome = listing.run(&query.inputs, &mut |entry: &ListedLine<'_>| {
        let start = text.len();
        layout.write(&mut text, entry)?;
        let bytes = start..text.len();
        match sort {
            Some(SpanOrder::Duration) => buffered.push(BufferedLine {
                rank: u64::MAX - entry.duration,
                bytes,
            }),
            Some(SpanOrder::Time) => buffered.push(BufferedLine {
                rank: entry.time,
                bytes,
            }),
            None => put(text.drain(..).as_slice())?,
        }
        Ok(())
    })?;
    buffered.sort_unstable_by_key(|line| (line.rank, line.bytes.start));
    buffered
        .into_iter()
        .try_for_each(|line| put(&text[line.bytes]))?;
    if is_first {
        sink.out.write_all(layout.opening().as_bytes())?;
    }
    layout.write_closing(sink.out, &outcome.warnings)?;
    sink.console.note_listing(outcome);
    Ok(())
}
