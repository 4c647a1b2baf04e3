//! The flags that prune a tree, and that say how its names are written.

use crate::analysis::WeightSum;
use crate::diagnostics::Result;
use crate::model::{Threshold, Unit};
use crate::profile::{Profile, Tree};
use crate::render::Syntax;
use crate::render::tree::TreeLabels;
use crate::reports::tree_outline::has_osv_layout;

#[derive(clap::Args)]
pub struct PruningFlags {
    /// Leave out what has fewer hits than N, or than N% of all
    #[arg(long, value_name = "N|N%")]
    pub min_hits: Option<Threshold>,
    /// Leave out what weighs less than an amount (1ms, 4KiB) or a share (0.5%); 0 shows
    /// everything, even the nodes under 0.5% that prof and memory fold
    #[arg(long, visible_alias = "min-duration", value_name = "AMOUNT")]
    pub min_weight: Option<Threshold>,
    /// Show at most N levels; 0 shows all
    #[arg(long, value_name = "N")]
    max_levels: Option<usize>,
}

impl PruningFlags {
    /// The most levels to show, or `None` for all.
    pub fn level_limit(&self) -> Option<usize> {
        self.max_levels.filter(|&levels| levels > 0)
    }

    /// Whether the tree of `profile` has its small nodes folded. Only text for people does, and
    /// only if the user has set no limit.
    pub fn folds(&self, profile: &Profile, syntax: Syntax) -> bool {
        let has_limit = self.min_hits.is_some() || self.min_weight.is_some();
        syntax == Syntax::Text && !has_limit && !has_osv_layout(profile)
    }

    /// The least hits and weight that a node must have to be shown, where `whole` is 100%.
    pub fn floor(&self, profile: &Profile, whole: WeightSum) -> Result<WeightSum> {
        let least = |limit: &Option<Threshold>, whole, unit: &Unit| match limit {
            Some(limit) => limit
                .check(unit)
                .map(|()| limit.to_weight(whole, unit).ceil() as u64),
            None => Ok(0),
        };
        Ok(WeightSum {
            hits: least(&self.min_hits, whole.hits, &Unit::SAMPLES)?,
            weight: least(&self.min_weight, whole.weight, profile.unit())?,
        })
    }
}

#[derive(clap::Args)]
pub struct TreeNameFlags {
    /// Keep template arguments and parameters in a tree's text
    #[arg(long, conflicts_with = "short_names")]
    full_names: bool,
}

impl TreeNameFlags {
    /// The labels for the text of `trees`, which are of `profile`.
    pub fn labels<'t>(
        &self,
        profile: &Profile,
        trees: impl IntoIterator<Item = &'t Tree<'t>>,
    ) -> TreeLabels {
        let format = profile.tables.entries.format;
        // A mangled name or a path is of no use once it is cut.
        let is_exact = format.no_demangle || format.show_file || !format.has_functions();
        if self.full_names || is_exact || has_osv_layout(profile) {
            TreeLabels::default()
        } else {
            TreeLabels::short(trees)
        }
    }
}
