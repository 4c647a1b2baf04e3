//! `trace overview`, which is also what `trace FILE` means.

use crate::cli::console::{Console, with_progress};
use crate::cli::options::InputFiles;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::cli::{flags_of, guard};
use crate::diagnostics::Result;
use crate::profile::View;
use crate::recording::{Retain, load};
use crate::render::overview;
use crate::reports::annotate::Annotator;
use crate::reports::overview::Overview;
use crate::ui::flags::{CommandLine, FilterFlags, Flag, Invocation, SourceFlags};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum OverviewFormat {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct OverviewArgs {
    #[command(flatten)]
    files: InputFiles,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<OverviewFormat>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl OverviewArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.output.format(self.format)?;
        let sources = self.sources.options()?;
        let query = self
            .filters
            .query(self.filters.view()?, self.files.origins()?);
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        let retain = Retain::every_weight(&query.view);
        let mut found = with_progress(&query.inputs.progress, || -> Result<Overview> {
            let recording = load(&query.inputs, retain)?;
            let mut annotator = Annotator::new(&recording, &query.inputs, sources)?;
            let found = Overview::of(&recording, &query.view, &mut annotator)?;
            self.output
                .refuse_overwriting_files(annotator.files_read())?;
            Ok(found)
        })?;
        console.warn(found.warnings.iter().cloned());
        console.note_why_empty(found.why_empty.as_deref());
        if matches!(format, OverviewFormat::Text) && self.output.path().is_none() {
            console.mark_shown(overview::shown_warnings(&found));
        }
        let invocation = Invocation::new(&query.inputs.origins, None, &self.filters);
        for step in &mut found.next_commands {
            let arguments = self.arguments_for(&step.words[0], &invocation, &query.view);
            step.words.extend(arguments);
        }
        let line = CommandLine {
            files: invocation.files,
            flags: Vec::new(),
        };
        self.output
            .write(console, OutputKind::Data, |sink| match format {
                OverviewFormat::Text => overview::write_text(sink.out, &found, &line, sink.paint),
                OverviewFormat::Json => overview::write_json(sink.out, &found, &line),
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
