//! `trace report`, which writes the HTML page.

use crate::cli::console::{Console, with_progress};
use crate::cli::options::ReportFlags;
use crate::cli::output::OutputKind;
use crate::diagnostics::{Error, ReportNotice, Result, SourceNotice, Warning};
use crate::recording::{Retain, load};
use crate::reports::annotate::Annotator;
use crate::reports::page::series::ReportData;
use crate::ui::flags::{CommandLine, Invocation, SourceFlags};
use crate::ui::html;
use crate::ui::html::{PageContext, ReadLines};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ReportFormat {
    #[default]
    Html,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// The page's title [default: the recording's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Put the text of the lines that have weight into the page, which otherwise has only their
    /// numbers
    #[arg(long)]
    sources: bool,
    #[command(flatten)]
    source_flags: SourceFlags,
    /// The format
    #[arg(long, hide = true)]
    format: Option<ReportFormat>,
    #[command(flatten)]
    common: ReportFlags,
}

impl ReportArgs {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let ReportFormat::Html = self.common.output.format(self.format)?;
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
        let mut query = self.common.query()?;
        query.view.events.heap.prefers_heap = true;
        if self.sources && !query.view.frame_format.is_name_only() {
            return Err(Error::usage(
                "with -F, -L or -A the names have the places, so the page has no lines for \
                 --sources",
            ));
        }
        let progress = &query.inputs.progress;
        let recording = with_progress(progress, || load(&query.inputs, Retain::everything()))?;
        let data = with_progress(progress, || ReportData::new(&recording, &query.view))?;
        let first = &data.series[0];
        let mut seen_kinds = Vec::new();
        for warning in data.series.iter().flat_map(|series| &series.warnings) {
            // The page shows each weight's own warnings. Most differ only in their numbers, so the
            // terminal gets those of the first weight and one of each other kind.
            let is_news = !warning.is_note() && !seen_kinds.contains(&warning.kind());
            if first.warnings.contains(warning) || is_news {
                console.note(warning.clone());
            }
            seen_kinds.push(warning.kind());
        }
        console.note_why_empty(first.why_empty.as_deref());
        if data.series.iter().all(|offer| offer.why_empty.is_some()) && data.spans.is_empty() {
            return self.common.output.skip(console);
        }
        let context = PageContext {
            title: self.title,
            invocation: Invocation::new(
                &query.inputs.origins,
                Some(&self.common.weight_flags),
                &self.common.filters,
            ),
            view: query.view.clone(),
            diff_flags: CommandLine::default(),
            source_flags: self.source_flags.flags(),
            has_sources: self.sources,
        };
        let mut annotator = Annotator::new(&recording, &query.inputs, source_options)?;
        let output = &self.common.output;
        output.write(console, OutputKind::Data, |sink| {
            let mut warnings: Vec<Warning> = Vec::new();
            let mut missing = 0;
            let mut read = |file: &str, module, numbers: &[u32]| {
                let lines = annotator.lines_around(file, module, numbers, &mut warnings);
                missing += u64::from(lines.is_empty());
                lines
            };
            html::write_report(
                sink.out,
                &context,
                &data,
                self.sources.then_some(&mut read as ReadLines<'_>),
            )?;
            sink.console
                .warn(warnings.into_iter().filter(|warning| !warning.is_note()));
            if missing > 0 {
                sink.console
                    .note(SourceNotice::SomeNotFound { count: missing });
            }
            output.refuse_overwriting_files(annotator.files_read())
        })?;
        if is_implied && !console.fails_strictly() {
            console.note(ReportNotice::WrotePage {
                path: "report.html".into(),
            });
        }
        Ok(())
    }
}
