//! `trace list`, `list-timed`, `wakeup-latency` and `cpu-load`.

use std::ops::Range;

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::Files;
use crate::cli::output::{Medium, Output, Screen};
use crate::diagnostics::Result;
use crate::profile::query::Query;
use crate::render::Syntax;
use crate::render::listing::Layout;
use crate::reports::listing::{ListedItem, ListedLine, Listing};
use crate::ui::flags::{FilterFlags, one_of};

#[derive(clap::Args)]
pub struct Common {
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
    files: Files,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    choice: FilterFlags,
}

#[derive(clap::Args)]
pub struct Plain {
    /// Decode packets and TCP states
    #[arg(long)]
    tcpdump: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Sort {
    Duration,
    Time,
}

#[derive(clap::Args)]
pub struct Timed {
    /// Sort by falling duration or by start, not by end
    #[arg(long, value_name = "FIELD")]
    sort: Option<Sort>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Load {
    /// Start once the load of N CPUs is known
    #[arg(short, long, value_name = "N")]
    cpus: Option<u32>,
    #[command(flatten)]
    common: Common,
}

impl Plain {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::Events, None, self.tcpdump)
    }
}

impl Timed {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::Spans, self.sort, false)
    }
}

impl Load {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.common
            .run(console, ListedItem::Loads(self.cpus), None, false)
    }
}

impl Common {
    pub fn run_wakeups(self, console: &mut Console) -> Result<()> {
        self.run(console, ListedItem::Wakeups, None, false)
    }

    fn run(
        self,
        console: &mut Console,
        mut listed: ListedItem,
        sort: Option<Sort>,
        decode_packets: bool,
    ) -> Result<()> {
        let syntax = self.output.syntax(self.format)?;
        let mut view = self.choice.view()?;
        view.events.filter.by_prefix = listed == ListedItem::Events;
        if listed == ListedItem::Events && view.events.filter.picks_spans() {
            listed = ListedItem::Spans;
        }
        Listing {
            view: &view,
            listed,
            backtraces: self.backtrace,
        }
        .check()?;
        let query = self.choice.query(view, self.files.origins()?);
        guard::spare_all(self.output.path(), &query.inputs)?;
        let header = !self.no_header;
        let backtraces = self.backtrace;
        let multiline = self.multiline;
        let layout = Layout {
            listed,
            syntax,
            header,
            backtraces,
            multiline,
            decode_packets,
        };
        let sort = sort.or((query.inputs.origins.len() > 1).then_some(Sort::Time));
        self.output.write(console, Medium::of(syntax), |screen| {
            match screen.is_terminal {
                true => write_listing(screen, &query, layout, sort),
                false => with_progress(&query.inputs.progress, || {
                    write_listing(screen, &query, layout, sort)
                }),
            }
        })
    }
}

/// A line that waits to be sorted.
struct Held {
    rank: u64,
    /// Where it is in the text of all of them.
    bytes: Range<usize>,
}

/// Lines go out as they are read, unless they must be sorted.
fn write_listing(
    screen: &mut Screen<'_>,
    query: &Query,
    layout: Layout,
    sort: Option<Sort>,
) -> Result<()> {
    let mut text = Vec::new();
    let mut held = Vec::new();
    let mut is_first = true;
    let mut put = |line: &[u8]| {
        if is_first {
            screen.out.write_all(layout.opening().as_bytes())?;
        }
        screen.out.write_all(layout.separator(is_first))?;
        is_first = false;
        screen.out.write_all(line)
    };
    let listing = Listing {
        view: &query.view,
        listed: layout.listed,
        backtraces: layout.backtraces,
    };
    let afterword = listing.run(&query.inputs, &mut |entry: &ListedLine<'_>| {
        let start = text.len();
        layout.write(&mut text, entry)?;
        let bytes = start..text.len();
        match sort {
            Some(Sort::Duration) => held.push(Held {
                rank: u64::MAX - entry.duration,
                bytes,
            }),
            Some(Sort::Time) => held.push(Held {
                rank: entry.time,
                bytes,
            }),
            None => put(text.drain(..).as_slice())?,
        }
        Ok(())
    })?;
    held.sort_unstable_by_key(|line| (line.rank, line.bytes.start));
    held.into_iter()
        .try_for_each(|line| put(&text[line.bytes]))?;
    if is_first {
        screen.out.write_all(layout.opening().as_bytes())?;
    }
    layout.write_closing(screen.out, &afterword.warnings)?;
    screen.console.conclude(afterword);
    Ok(())
}
