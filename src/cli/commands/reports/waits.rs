//! `trace locks`, `trace critical-path` and `trace processes`, which show who waited for whom.

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::InputFiles;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, Result};
use crate::profile::View;
use crate::profile::query::Query;
use crate::recording::{Inputs, Recording, Retain, load};
use crate::render::{Syntax, critical, locks, processes};
use crate::reports::waits::critical_path::CriticalPath;
use crate::reports::waits::locks::LockReport;
use crate::reports::waits::processes::ProcessTree;
use crate::ui::flags::{EventFlags, FilterFlags, one_of};

/// How many time bins the bars of `trace processes` have, in text and in JSON or CSV.
const BINS_IN_TEXT: u64 = 32;
const BINS_IN_DATA: u64 = 200;

// The input files and the output flags, which these three commands share.
#[derive(clap::Args)]
struct InputAndOutput {
    #[command(flatten)]
    files: InputFiles,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    output: OutputFlags,
}

impl InputAndOutput {
    fn load(&self, query: &Query) -> Result<Recording> {
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        with_progress(&query.inputs.progress, || {
            load(&query.inputs, Retain::only(&query.view))
        })
    }
}

/// How many rows to show: the number that a flag gives, in which 0 stands for all. Without the
/// flag, text has `in_text` rows and the other formats have all.
fn row_limit(chosen: Option<usize>, in_text: usize, syntax: Syntax) -> usize {
    match chosen {
        None if syntax == Syntax::Text => in_text,
        None | Some(0) => usize::MAX,
        Some(count) => count,
    }
}

#[derive(clap::Args)]
pub struct LocksArgs {
    /// Show N locks of each kind; 0 shows all [default: 5 in text, else all]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Show N stacks that waited for each lock, and N that released it; 0 shows all [default: 2 in
    /// text, else all]
    #[arg(long, value_name = "N")]
    stacks: Option<usize>,
    #[command(flatten)]
    io: InputAndOutput,
    #[command(flatten)]
    filters: FilterFlags,
}

impl LocksArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.io.output.syntax(self.io.format)?;
        if syntax == Syntax::Csv && self.stacks.is_some() {
            return Err(Error::usage(
                "CSV has a row for each lock and no stacks; use --format json",
            ));
        }
        let query = self.filters.query(
            LockReport::view(self.filters.view()?),
            self.io.files.origins()?,
        );
        let report = LockReport::new(&self.io.load(&query)?, &query.view)?;
        console.note_profile(&report.profile);
        let limits = locks::LockLimits {
            locks: row_limit(self.top, 5, syntax),
            stacks: row_limit(self.stacks, 2, syntax),
        };
        self.io
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => locks::write_text(sink.out, &report, limits, sink.paint),
                Syntax::Json => locks::write_json(sink.out, &report, limits),
                Syntax::Csv => locks::write_csv(sink.out, &report, limits),
            })
    }
}

#[derive(clap::Args)]
pub struct CriticalPathArgs {
    /// List every leg in text too, however short
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    io: InputAndOutput,
    #[command(flatten)]
    filters: FilterFlags,
}

impl CriticalPathArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.io.output.syntax(self.io.format)?;
        let query = self.filters.query(
            CriticalPath::view(self.filters.view()?),
            self.io.files.origins()?,
        );
        let path = CriticalPath::new(&self.io.load(&query)?, &query.view)?;
        console.note_profile(&path.profile);
        self.io
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => critical::write_text(sink.out, &path, self.all, sink.paint),
                Syntax::Json => critical::write_json(sink.out, &path),
                Syntax::Csv => critical::write_csv(sink.out, &path),
            })
    }
}

#[derive(clap::Args)]
pub struct ProcessesArgs {
    /// Show the N processes that lived longest; 0 shows all [default: 30 in text, else all]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Show whole command lines in text too
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    io: InputAndOutput,
    #[command(flatten)]
    events: EventFlags,
}

impl ProcessesArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.io.output.syntax(self.io.format)?;
        let view: View = self.events.view()?.critical(true);
        let mut inputs = Inputs::of(self.io.files.origins()?);
        inputs.symbol_options.no_names = true;
        let query = Query { inputs, view };
        let bins = if syntax == Syntax::Text {
            BINS_IN_TEXT
        } else {
            BINS_IN_DATA
        };
        let report = ProcessTree::new(&self.io.load(&query)?, &query.view, bins)?;
        console.warn(report.warnings.iter().cloned());
        console.note_why_empty(report.why_empty.as_deref());
        let shown = report.longest_lived(row_limit(self.top, 30, syntax));
        self.io
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => {
                    processes::write_text(sink.out, &report, &shown, self.wide, sink.paint)
                }
                Syntax::Json => processes::write_json(sink.out, &report, &shown),
                Syntax::Csv => processes::write_csv(sink.out, &shown),
            })
    }
}
