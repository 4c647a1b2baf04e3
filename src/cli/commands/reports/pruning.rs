//! The flags that prune a tree.

use crate::analysis::WeightSum;
use crate::diagnostics::Result;
use crate::model::{Threshold, Unit};
use crate::profile::Profile;

#[derive(clap::Args)]
pub struct PruningFlags {
    /// Leave out what has fewer hits than N, or than N% of all
    #[arg(long, value_name = "N|N%")]
    pub min_hits: Option<Threshold>,
    /// Leave out what weighs less than an amount (1ms, 4KiB) or a share (0.5%)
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
