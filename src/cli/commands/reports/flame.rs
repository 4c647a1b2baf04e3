//! `trace flame`, which writes folded stacks or draws a flame graph.

use super::pruning::PruningFlags;
use crate::analysis::{Binning, TimeDetail};
use crate::cli::console::Console;
use crate::cli::group_by::GroupBy;
use crate::cli::options::ReportFlags;
use crate::cli::output::OutputKind;
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::profile::{FrameLimit, Orientation, RootFunction};
use crate::render::flame;
use crate::render::flame::FoldOptions;
use crate::render::svg::SvgOptions;
use crate::reports::folded::{FoldedOrder, FrameText};
use crate::ui::flags::CommandLine;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum FlameFormat {
    #[default]
    #[value(alias = "text")]
    Folded,
    Svg,
}

// The flags that say how an SVG looks, which `trace diff` has too.
#[derive(clap::Args)]
pub struct SvgFlags {
    /// The SVG's title
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// Draw the SVG with its root at the top
    #[arg(long, visible_alias = "inverted")]
    icicle: bool,
    /// The SVG's width [default: that of the window]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(100..))]
    width: Option<u32>,
}

impl SvgFlags {
    /// Notes the flags that have no effect because the output is not an SVG. `has_title` is for an
    /// output that uses `--title` all the same.
    pub fn note_idle_flags(&self, has_title: bool, console: &mut Console) {
        let flags = [
            ("--title", self.title.is_some() && !has_title),
            ("--icicle", self.icicle),
            ("--width", self.width.is_some()),
        ];
        for (flag, _) in flags.into_iter().filter(|&(_, is_idle)| is_idle) {
            console.note(ReportNotice::IdleFlag {
                flag,
                reason: "it is for an SVG, as with -o NAME.svg",
            });
        }
    }

    /// Appends the flags other than `--title`, as they were given.
    pub fn write_layout_flags(&self, line: &mut CommandLine) {
        line.switch("icicle", self.icicle);
        line.add_each("width", self.width);
    }

    /// `title` is the default, for when the user gave none.
    pub fn look(&self, title: &str) -> SvgOptions {
        let title = self.title.as_deref().unwrap_or(title).to_owned();
        SvgOptions {
            title,
            icicle: self.icicle,
            width: self.width.map(|width| width as usize),
        }
    }
}

#[derive(clap::Args)]
pub struct FlameArgs {
    /// Start stacks from the functions that were running, not from the outermost
    #[arg(short, long, visible_alias = "reversed")]
    reverse: bool,
    /// Start stacks from the outermost functions, as is the default
    #[arg(long, hide = true, conflicts_with = "reverse")]
    caller_oriented: bool,
    /// Put stacks in the order of time, not of names
    #[arg(long, visible_alias = "flamechart")]
    flame_chart: bool,
    /// Write labels in folded text, as pictures have them, so that namesakes stay apart
    #[arg(long)]
    labels: bool,
    /// Add a root frame for each of these
    #[arg(short, long, value_name = "WHAT", default_value = "none")]
    group_by: GroupBy,
    /// Start from this function: show its callees, or with -r its callers
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    pruning: PruningFlags,
    #[command(flatten)]
    svg: SvgFlags,
    /// The format [default: folded]
    #[arg(long, help_heading = "Output")]
    format: Option<FlameFormat>,
    #[command(flatten)]
    common: ReportFlags,
}

impl FlameArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let output = &self.common.output;
        let orientation = Orientation::callers_first_if(!self.reverse);
        let format = output.format(self.format)?;
        if format != FlameFormat::Svg {
            self.svg.note_idle_flags(false, console);
        }
        let mut query = self.common.query()?;
        query.view = self.group_by.apply(query.view);
        query.view.rules.root = self.function.map(|function| RootFunction {
            function,
            direction: orientation,
        });
        query.view.rules.max_frames = self.pruning.level_limit().map(|count| FrameLimit {
            count,
            direction: orientation,
        });
        if self.flame_chart {
            query.view.events.detail.times = TimeDetail::Exact;
            query.view.events.heap.binning = Some(Binning::AtMost(2000));
            // Within a bin, the order of the sites is all that is known of the order of the calls.
            query.view.events.heap.sizes = crate::analysis::SizeDetail::Exact;
        }
        let profile = console.profile(&query)?;
        if self.flame_chart && profile.extent.is_none() && profile.why_empty().is_none() {
            return Err(Error::usage(
                "--flame-chart needs times, and this input has none",
            ));
        }
        let minimum = self
            .pruning
            .floor(&profile, profile.sum(&profile.nonzero_samples()))?;
        let order = if self.flame_chart {
            FoldedOrder::Time
        } else {
            FoldedOrder::Text
        };
        let frame_text = if self.labels {
            FrameText::Labels
        } else {
            FrameText::Names
        };
        let folding = FoldOptions {
            orientation,
            order,
            frame_text,
            minimum,
        };
        match format {
            FlameFormat::Svg if profile.why_empty().is_some() => output.skip(console),
            FlameFormat::Svg => {
                let look = self.svg.look(if self.flame_chart {
                    "Flame Chart"
                } else {
                    "Flame Graph"
                });
                output.write(console, OutputKind::Data, |sink| {
                    flame::write_svg(sink.out, &profile, folding, &look)
                })
            }
            FlameFormat::Folded => output.write(console, OutputKind::Paged, |sink| {
                if flame::write_folded(sink.out, &profile, folding, sink.is_terminal)? == 0
                    && profile.why_empty().is_none()
                {
                    sink.console.note(ReportNotice::StacksPruned);
                }
                Ok(())
            }),
        }
    }
}
