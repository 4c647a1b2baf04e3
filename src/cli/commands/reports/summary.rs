//! `trace summary`, which says what a recording holds and how far it can be trusted.

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::InputFiles;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{ReportNotice, Result};
use crate::model::SpanClass;
use crate::recording::{Retain, load};
use crate::render::{Syntax, summary};
use crate::reports::summary::Summary;
use crate::ui::flags::{EventFlags, SymbolFlags, one_of};

#[derive(clap::Args)]
pub struct SummaryArgs {
    /// Add percentiles of the durations of calls and waits
    #[arg(long)]
    timed: bool,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    files: InputFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    names: SymbolFlags,
}

impl SummaryArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.output.syntax(self.format)?;
        let mut view = self.events.view()?;
        view.measures_spans = self.timed;
        let inputs = self.names.inputs(self.files.origins()?);
        guard::refuse_overwriting_inputs(self.output.path(), &inputs)?;
        let mut found = with_progress(&inputs.progress, || {
            load(&inputs, Retain::summary(&view))?.summary(&view)
        })?;
        if !view.events.filter.pairs.is_empty() && !has_calls(&found) {
            found.warnings.push(ReportNotice::NoDeclaredCalls.into());
        }
        console.warn(found.warnings.iter().cloned());
        self.output
            .write(console, OutputKind::Data, |sink| match syntax {
                Syntax::Text => summary::write_text(sink.out, &found, sink.paint),
                Syntax::Json => summary::write_json(sink.out, &found),
                Syntax::Csv => summary::write_csv(sink.out, &found),
            })
    }
}

/// Whether any of the timed spans are calls, as opposed to time off the CPU.
fn has_calls(summary: &Summary) -> bool {
    let off_cpu = [SpanClass::Wait, SpanClass::Preempted].map(SpanClass::off_cpu_name);
    summary
        .latencies
        .as_ref()
        .is_some_and(|spans| spans.iter().any(|(name, _)| !off_cpu.contains(&name)))
}
