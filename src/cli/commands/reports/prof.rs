//! `trace prof`, which prints the call tree, and `trace.py`'s presets of it such as `prof-wait`.

use super::pruning::{PruningFlags, TreeNameFlags};
use crate::cli::console::Console;
use crate::cli::group_by::GroupBy;
use crate::cli::options::ReportFlags;
use crate::cli::output::OutputKind;
use crate::diagnostics::{ReportNotice, Result};
use crate::model::Weight;
use crate::profile::{Collapse, Orientation, RootFunction, Section, Tree, TreeOptions};
use crate::render::tree::TreeStyle;
use crate::render::{Syntax, tree};
use crate::reports::tree_outline::least_shown_weight;
use crate::ui::flags::one_of;

#[derive(clap::Args)]
pub struct ProfArgs {
    /// Start from the outermost functions, not from those that were running
    #[arg(short = 'r', long)]
    caller_oriented: bool,
    /// Show a tree for each of these
    #[arg(short, long, value_name = "WHAT", default_value = "none")]
    group_by: GroupBy,
    /// Start from this function: show its callers, or with -r its callees
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    pruning: PruningFlags,
    #[command(flatten)]
    names: TreeNameFlags,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    common: ReportFlags,
}

impl ProfArgs {
    /// `preset` is the weight that the command's name implies. `--weight` overrides it.
    pub fn run(self, console: &mut Console, preset: Option<Weight>) -> Result<()> {
        let orientation = Orientation::callers_first_if(self.caller_oriented);
        let syntax = self.common.output.syntax(self.format)?;
        let mut query = self.common.query()?;
        query.view.events.weight = query.view.events.weight.or(preset);
        query.view = self.group_by.apply(query.view);
        query.view.rules.root = self.function.map(|function| RootFunction {
            function,
            direction: orientation,
        });
        let profile = console.profile(&query)?;
        let folds = self.pruning.folds(&profile, syntax);
        let mut trees = Vec::new();
        for Section { group, samples, .. } in profile.sections() {
            let whole = profile.sum(&samples);
            let floor = self.pruning.floor(&profile, whole)?;
            let collapse = if syntax == Syntax::Text {
                Collapse::Equal
            } else {
                Collapse::Never
            };
            let keep = &|sum: crate::analysis::WeightSum, _, _| sum.reaches(floor);
            let max_levels = self.pruning.level_limit();
            let options = TreeOptions {
                orientation,
                collapse,
                max_levels,
                min_expanded_weight: if folds {
                    least_shown_weight(whole.weight)
                } else {
                    0
                },
                keep,
                ..TreeOptions::default()
            };
            trees.push((
                group,
                whole
                    .reaches(floor)
                    .then(|| Tree::new(&profile, samples, &options)),
            ));
        }
        if trees.iter().all(|(_, tree)| tree.is_none()) && profile.why_empty().is_none() {
            console.note(ReportNotice::TreePruned {
                hits: profile.hits(),
            });
        }
        self.common
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => {
                    let shown = trees.iter().filter_map(|(_, tree)| tree.as_ref());
                    let labels = self.names.labels(&profile, shown);
                    tree::write_text(sink.out, &trees, &TreeStyle { labels, folds }, sink.paint)
                }
                Syntax::Json => tree::write_json(sink.out, &profile, &trees),
                Syntax::Csv => tree::write_csv(sink.out, &profile, &trees),
            })
    }
}
