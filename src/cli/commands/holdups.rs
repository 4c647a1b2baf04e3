//! `trace locks`, `trace critical-path` and `trace processes`: who held whom up.

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::Files;
use crate::cli::output::{Medium, Output};
use crate::diagnostics::{Error, Result};
use crate::profile::View;
use crate::profile::query::Query;
use crate::recording::{Inputs, Recording, Retain, load};
use crate::render::{Syntax, critical, locks, processes};
use crate::ui::flags::{EventFlags, FilterFlags, one_of};

/// How many divisions the bars of `processes` have, in text and for scripts.
const COLUMNS: u64 = 32;
const BINS: u64 = 200;

// Where a report comes from and where it goes.
#[derive(clap::Args)]
struct Ends {
    #[command(flatten)]
    files: Files,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    output: Output,
}

impl Ends {
    fn load(&self, query: &Query) -> Result<Recording> {
        guard::spare_all(self.output.path(), &query.inputs)?;
        with_progress(&query.inputs.progress, || {
            load(&query.inputs, Retain::only(&query.view))
        })
    }
}

/// The number that a flag gives, in which 0 stands for all. Only text is cut without being asked.
fn most(chosen: Option<usize>, in_text: usize, syntax: Syntax) -> usize {
    match chosen {
        None if syntax == Syntax::Text => in_text,
        None | Some(0) => usize::MAX,
        Some(count) => count,
    }
}

#[derive(clap::Args)]
pub struct Locks {
    /// Show N locks of each kind; 0 shows all [default: 5 in text, else all]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Show N stacks that waited for each lock, and N that released it; 0 shows all [default: 2 in text, else all]
    #[arg(long, value_name = "N")]
    stacks: Option<usize>,
    #[command(flatten)]
    ends: Ends,
    #[command(flatten)]
    choice: FilterFlags,
}

impl Locks {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.ends.output.syntax(self.ends.format)?;
        if syntax == Syntax::Csv && self.stacks.is_some() {
            return Err(Error::usage(
                "CSV has a row for each lock and no stacks; use --format json",
            ));
        }
        let query = self
            .choice
            .query(self.choice.view()?.for_locks(), self.ends.files.origins()?);
        let report = self.ends.load(&query)?.locks(&query.view)?;
        console.heed(&report.profile);
        let limits = locks::Limits {
            locks: most(self.top, 5, syntax),
            stacks: most(self.stacks, 2, syntax),
        };
        self.ends
            .output
            .write(console, Medium::of(syntax), |screen| match syntax {
                Syntax::Text => locks::write_text(screen.out, &report, limits, screen.paint),
                Syntax::Json => locks::write_json_locks(screen.out, &report, limits),
                Syntax::Csv => locks::write_csv(screen.out, &report, limits),
            })
    }
}

#[derive(clap::Args)]
pub struct CriticalPath {
    /// List every leg in text too, however short
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    ends: Ends,
    #[command(flatten)]
    choice: FilterFlags,
}

impl CriticalPath {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.ends.output.syntax(self.ends.format)?;
        let query = self.choice.query(
            self.choice.view()?.for_critical_path(),
            self.ends.files.origins()?,
        );
        let path = self.ends.load(&query)?.critical_path(&query.view)?;
        console.heed(&path.profile);
        self.ends
            .output
            .write(console, Medium::of(syntax), |screen| match syntax {
                Syntax::Text => critical::write_text(screen.out, &path, self.all, screen.paint),
                Syntax::Json => critical::write_json_path(screen.out, &path),
                Syntax::Csv => critical::write_csv(screen.out, &path),
            })
    }
}

#[derive(clap::Args)]
pub struct Processes {
    /// Show the N processes that lived longest; 0 shows all [default: 30 in text, else all]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Show whole command lines in text too
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    ends: Ends,
    #[command(flatten)]
    events: EventFlags,
}

impl Processes {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.ends.output.syntax(self.ends.format)?;
        let view: View = self.events.view()?.critical(true);
        let mut inputs = Inputs::of(self.ends.files.origins()?);
        inputs.names.no_names = true;
        let query = Query { inputs, view };
        let bins = if syntax == Syntax::Text {
            COLUMNS
        } else {
            BINS
        };
        let report = self.ends.load(&query)?.processes(&query.view, bins)?;
        console.warn(report.warnings.iter().cloned());
        console.explain(report.why_empty.as_deref());
        let shown = report.longest_lived(most(self.top, 30, syntax));
        self.ends
            .output
            .write(console, Medium::of(syntax), |screen| match syntax {
                Syntax::Text => {
                    processes::write_text(screen.out, &report, &shown, self.wide, screen.paint)
                }
                Syntax::Json => processes::write_json_processes(screen.out, &report, &shown),
                Syntax::Csv => processes::write_csv(screen.out, &shown),
            })
    }
}
