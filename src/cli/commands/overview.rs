//! `trace overview`, which is also what `trace FILE` means.

use crate::cli::console::{Console, with_progress};
use crate::cli::flags_of;
use crate::cli::guard;
use crate::cli::options::Files;
use crate::cli::output::{Medium, Output};
use crate::diagnostics::Result;
use crate::profile::View;
use crate::recording::{Retain, load};
use crate::render::overview;
use crate::reports::annotate::Annotator;
use crate::reports::overview::Overview;
use crate::ui::flags::{CommandLine, FilterFlags, Flag, Invocation, SourceFlags};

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
    choice: FilterFlags,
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
        let invocation = Invocation::new(&query.inputs.origins, None, &self.choice);
        for step in &mut found.steps {
            let arguments = self.arguments_for(&step.words[0], &invocation, &query.view);
            step.words.extend(arguments);
        }
        let line = CommandLine {
            files: invocation.files,
            flags: Vec::new(),
        };
        self.output
            .write(console, Medium::Data, |screen| match format {
                Format::Text => overview::write_text(screen.out, &found, &line, screen.paint),
                Format::Json => overview::write_json_overview(screen.out, &found, &line),
            })
    }

    /// The user's flags, as far as the suggested `command` takes them too.
    fn arguments_for(&self, command: &str, invocation: &Invocation, view: &View) -> Vec<String> {
        let mut view = view.clone();
        // The explorer has -F, -L and -A only to say why it refuses them.
        if command == "explore" {
            let format = &mut view.frame_format;
            (format.show_file, format.show_line, format.show_address) = (false, false, false);
        }
        let mut line = self.sources.flags();
        line.append(&invocation.command_line(&view));
        let accepted = flags_of(command);
        let is_accepted =
            |flag: &&Flag| accepted.iter().any(|one| one.get_long() == Some(flag.name));
        line.flags
            .iter()
            .filter(is_accepted)
            .map(Flag::argument)
            .collect()
    }
}
