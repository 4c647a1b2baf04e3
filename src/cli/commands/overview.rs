//! `trace overview`, which is also what `trace FILE` means.

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::{Choice, Files};
use crate::cli::output::{Medium, Output};
use crate::cli::recall::{fit_for, recall};
use crate::cli::sources::SourceFlags;
use crate::diagnostics::Result;
use crate::recording::{Retain, load};
use crate::render::overview;
use crate::reports::annotate::Annotator;
use crate::reports::overview::Overview;
use crate::ui::command_line::{CommandLine, Flag};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    choice: Choice,
}

impl Args {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.output.format(self.format)?;
        let sources = self.sources.options()?;
        let query = self
            .choice
            .query(self.choice.view()?, self.files.origins()?);
        guard::spare_all(self.output.path(), &query.inputs)?;
        let retain = Retain::every_weight(&query.view);
        let mut found = with_progress(&query.inputs.progress, || -> Result<Overview> {
            let recording = load(&query.inputs, retain)?;
            let mut annotator = Annotator::new(&recording, &query.inputs, sources)?;
            let found = Overview::of(&recording, &query.view, &mut annotator)?;
            self.output.spare_files(annotator.files_read())?;
            Ok(found)
        })?;
        console.warn(found.warnings.iter().cloned());
        console.explain(found.why_empty.as_deref());
        let mut line = recall(&console.arguments, &query);
        line.remove(&["format", "output"]);
        for step in &mut found.steps {
            step.words.extend(flags_for(&step.words[0], &line));
        }
        line.flags.clear();
        self.output
            .write(console, Medium::Data, |screen| match format {
                Format::Text => overview::write_text(screen.out, &found, &line, screen.paint),
                Format::Json => overview::write_json_overview(screen.out, &found, &line),
            })
    }
}

/// The flags of `line` that the command called `name` takes too.
fn flags_for(name: &str, line: &CommandLine) -> Vec<String> {
    let word = |flag: &Flag| match &flag.value {
        Some(value) => format!("--{}={value}", flag.name),
        None => format!("--{}", flag.name),
    };
    let mut line = fit_for(name, line.clone());
    // It has these flags only to say why it refuses them.
    if name == "explore" {
        line.remove(&["show-file-name", "show-line-number", "show-address"]);
    }
    line.flags.iter().map(word).collect()
}
