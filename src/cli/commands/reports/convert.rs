//! `trace convert`, which exports a profile in another tool's format.

use crate::analysis::{SizeDetail, TimeDetail};
use crate::cli::console::{Console, with_progress};
use crate::cli::group_by::GroupBy;
use crate::cli::options::ReportFlags;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::model::Threshold;
use crate::profile::query::Query;
use crate::recording::{Retain, load};
use crate::render::export;
use crate::reports::call_graph::settle_stacks;
use crate::reports::page::series::profiles_with_spans;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ConvertFormat {
    /// .pb.gz or .pprof
    Pprof,
    /// .speedscope.json, or any other .json
    Speedscope,
    /// .trace.json, for Perfetto
    #[value(alias = "perfetto", alias = "chrome-trace")]
    Chrome,
    /// .gprof2dot.json
    Gprof2dot,
    /// .dot or .gv, for Graphviz
    #[value(alias = "graphviz")]
    Dot,
    /// .txt or .perf
    #[value(alias = "script")]
    PerfScript,
    /// .folded
    Folded,
    /// .parquet, a folder of tables
    Parquet,
}

impl ConvertFormat {
    /// The format that the end of a file's name stands for.
    pub fn of(output: &OutputFlags) -> Option<Self> {
        let name = format!(
            ".{}",
            output.path()?.file_name()?.to_string_lossy().to_lowercase()
        );
        let endings: [(&[&str], _); 8] = [
            (&[".pb.gz", ".pb", ".pprof", ".pprof.gz"], Self::Pprof),
            (
                &[".trace.json", ".chrome.json", ".perfetto.json"],
                Self::Chrome,
            ),
            (&[".gprof2dot.json"], Self::Gprof2dot),
            (&[".json", ".speedscope"], Self::Speedscope),
            (&[".dot", ".gv"], Self::Dot),
            (
                &[".txt", ".perf", ".script", ".perf-script"],
                Self::PerfScript,
            ),
            (&[".folded", ".collapsed"], Self::Folded),
            (&[".parquet"], Self::Parquet),
        ];
        endings
            .into_iter()
            .find(|(endings, _)| endings.iter().any(|ending| name.ends_with(ending)))
            .map(|(_, format)| format)
    }
}

#[derive(clap::Args)]
pub struct ConvertArgs {
    /// Add a root frame for each of these
    #[arg(short, long, value_name = "WHAT", default_value = "none")]
    group_by: GroupBy,
    /// Leave out of a Graphviz graph the functions that weigh less than this [default: 0.5%]
    #[arg(long, value_name = "AMOUNT")]
    min_weight: Option<Threshold>,
    /// Name the host in Parquet tables [default: the name in each recording]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Add to a Parquet folder only what it lacks of these recordings
    #[arg(long, help_heading = "Output")]
    append: bool,
    /// The format [default: by the extension of -o]
    #[arg(long, help_heading = "Output")]
    format: Option<ConvertFormat>,
    #[command(flatten)]
    common: ReportFlags,
}

impl ConvertArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self
            .format
            .or(ConvertFormat::of(&self.common.output))
            .ok_or_else(|| {
                Error::usage(
                    "name the format with -o NAME.pb.gz, .speedscope.json, .trace.json, \
                     .gprof2dot.json, .dot, .txt, .folded or .parquet, or with --format",
                )
            })?;
        if self.min_weight.is_some() && format != ConvertFormat::Dot {
            let reason = "it thins a Graphviz graph, and the other formats keep every stack";
            console.note(ReportNotice::IdleFlag {
                flag: "--min-weight",
                reason,
            });
        }
        if format != ConvertFormat::Parquet && (self.append || self.host.is_some()) {
            let flag = if self.append { "--append" } else { "--host" };
            return Err(Error::usage(format!(
                "{flag} is only for Parquet; write to -o NAME.parquet"
            )));
        }
        let mut query = self.common.query()?;
        query.view = self.group_by.apply(query.view);
        #[cfg(feature = "parquet")]
        if format == ConvertFormat::Parquet {
            let request = crate::cli::parquet_folder::ParquetRequest {
                query,
                host: self.host,
                appends: self.append,
            };
            return request.run(console, &self.common.output);
        }
        convert(
            console,
            query,
            format,
            &self.common.output,
            &self.min_weight.unwrap_or(Threshold::Percent(0.5)),
        )
    }
}

/// Runs `query` with the detail that `format` needs, and writes the result. `least` is the weight
/// below which a Graphviz graph leaves a function out. Parquet is a folder and not a file, so a
/// build that has it does not come here.
pub fn convert(
    console: &mut Console,
    mut query: Query,
    format: ConvertFormat,
    output: &OutputFlags,
    least: &Threshold,
) -> Result<()> {
    use ConvertFormat::{Chrome, Dot, Folded, Gprof2dot, Parquet, PerfScript, Pprof, Speedscope};
    if format == Parquet {
        return Err(Error::usage(
            "this build leaves out Parquet; install trace with --features parquet",
        ));
    }
    query.view.frame_format.keeps_everything = matches!(format, Pprof | PerfScript);
    query.view.events.detail.threads = format == Pprof;
    let events = &mut query.view.events;
    (events.detail.times, events.heap.sizes) = match format {
        Speedscope | Chrome | PerfScript => (TimeDetail::Exact, SizeDetail::Exact),
        _ => (TimeDetail::Summed, SizeDetail::Summed),
    };
    let mut profiles = with_progress(&query.inputs.progress, || match format {
        Chrome => profiles_with_spans(&load(&query.inputs, Retain::everything())?, &query.view),
        _ => Ok(vec![query.run()?]),
    })?;
    console.note_profile(&profiles[0]);
    if profiles[0].why_empty().is_some() {
        return output.skip(console);
    }
    if format != Folded {
        profiles.iter_mut().try_for_each(settle_stacks)?;
    }
    let profile = &profiles[0];
    if query.view.frame_format.keeps_everything && profile.unit().decimals() > 0 {
        console.note(ReportNotice::WeightsMultiplied {
            factor: 10u64.pow(profile.unit().decimals()),
        });
    }
    if format == Chrome && (profile.extent.is_none() || profile.weight().is_heap()) {
        console.note(ReportNotice::LaidEndToEnd);
    }
    least.check(profile.unit())?;
    output.write(
        console,
        if format == Pprof {
            OutputKind::Binary
        } else {
            OutputKind::Data
        },
        |sink| match format {
            Pprof => export::pprof::write(sink.out, profile),
            Speedscope => export::write_speedscope(sink.out, profile),
            Chrome => export::chrome::write(sink.out, &profiles),
            Gprof2dot => export::write_gprof2dot(sink.out, profile),
            Dot => export::dot::write(
                sink.out,
                profile,
                least.to_weight(profile.total(), profile.unit()) as u64,
            ),
            PerfScript => export::script::write(sink.out, profile),
            Folded | Parquet => crate::render::flame::write_folded(
                sink.out,
                profile,
                Default::default(),
                sink.is_terminal,
            )
            .map(drop),
        },
    )
}
