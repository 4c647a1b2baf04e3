//! `trace summary`.

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::names::Names;
use crate::cli::options::{Events, Files};
use crate::cli::output::{Medium, Output};
use crate::model::Result;
use crate::recording::{Retain, load};
use crate::render::{Syntax, summary};

#[derive(clap::Args)]
pub struct Args {
    /// Add percentiles of the durations of calls and waits
    #[arg(long)]
    timed: bool,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<Syntax>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    names: Names,
}

impl Args {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.output.format(self.format)?;
        let mut view = self.events.view()?;
        view.times_spans = self.timed;
        let inputs = self.names.inputs(self.files.origins()?);
        guard::spare_all(self.output.path(), &inputs)?;
        let found = with_progress(&inputs.progress, || load(&inputs, Retain::summary(&view))?.summary(&view))?;
        console.warn(found.warnings.iter().cloned());
        self.output.write(console, Medium::Data, |screen| match syntax {
            Syntax::Text => summary::write_text(screen.out, &found, screen.paint),
            Syntax::Json => summary::write_json_summary(screen.out, &found),
            Syntax::Csv => summary::write_csv(screen.out, &found),
        })
    }
}
