//! `trace report`.

use crate::cli::console::{Console, with_progress};
use crate::cli::options::Common;
use crate::cli::output::Medium;
use crate::diagnostics::{Error, ReportNotice, Result, SourceNotice, Warning};
use crate::recording::{Retain, load};
use crate::reports::annotate::Annotator;
use crate::ui::flags::{CommandLine, Invocation, SourceFlags};
use crate::ui::html;
use crate::ui::html::{PageContext, ReadLines};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Html,
}

#[derive(clap::Args)]
pub struct Args {
    /// The page's title [default: the recording's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Put the text of the lines that have weight into the page, which otherwise has only their numbers
    #[arg(long)]
    sources: bool,
    #[command(flatten)]
    source_flags: SourceFlags,
    /// The format
    #[arg(long, hide = true)]
    format: Option<Format>,
    #[command(flatten)]
    common: Common,
}

impl Args {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let Format::Html = self.common.output.format(self.format)?;
        let is_implied = self.common.output.is_terminal();
        if is_implied {
            self.common.output.output = Some("report.html".into());
        }
        let source_options = self.source_flags.options()?;
        if self.source_flags.are_given() && !self.sources {
            return Err(Error::usage(
                "--source and --source-map say where sources are; --sources puts them in the page",
            ));
        }
        let query = self.common.query()?;
        if self.sources && !query.view.frame_format.is_plain() {
            return Err(Error::usage(
                "with -F, -L or -A the names have the places, so the page has no lines for --sources",
            ));
        }
        let progress = &query.inputs.progress;
        let recording = with_progress(progress, || load(&query.inputs, Retain::everything()))?;
        let survey = with_progress(progress, || recording.survey(&query.view))?;
        let first = &survey.offers[0];
        let mut said = Vec::new();
        for warning in survey.offers.iter().flat_map(|offer| &offer.warnings) {
            // The page has each weight's own. Most are the same but for their figures.
            let is_news = !warning.is_note() && !said.contains(&warning.kind());
            if first.warnings.contains(warning) || is_news {
                console.note(warning.clone());
            }
            said.push(warning.kind());
        }
        console.explain(first.why_empty.as_deref());
        if survey.offers.iter().all(|offer| offer.why_empty.is_some()) && survey.spans.is_empty() {
            return self.common.output.skip(console);
        }
        let about = PageContext {
            title: self.title,
            invocation: Invocation::new(
                &query.inputs.origins,
                Some(&self.common.weighing),
                &self.common.choice,
            ),
            view: query.view.clone(),
            diff_flags: CommandLine::default(),
            source_flags: self.source_flags.flags(),
            has_sources: self.sources,
        };
        let mut annotator = Annotator::new(&recording, &query.inputs, source_options)?;
        let output = &self.common.output;
        output.write(console, Medium::Data, |screen| {
            let mut warnings: Vec<Warning> = Vec::new();
            let mut missing = 0;
            let mut read = |file: &str, module, numbers: &[u32]| {
                let lines = annotator.lines_around(file, module, numbers, &mut warnings);
                missing += u64::from(lines.is_empty());
                lines
            };
            html::write_report(
                screen.out,
                &about,
                &survey,
                self.sources.then_some(&mut read as ReadLines<'_>),
            )?;
            screen
                .console
                .warn(warnings.into_iter().filter(|warning| !warning.is_note()));
            if missing > 0 {
                screen
                    .console
                    .note(SourceNotice::SomeNotFound { count: missing });
            }
            output.spare_files(annotator.files_read())
        })?;
        if is_implied && !console.fails_strictly() {
            console.note(ReportNotice::WrotePage {
                path: "report.html".into(),
            });
        }
        Ok(())
    }
}
