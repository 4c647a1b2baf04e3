//! The overview's topic on the roots that keep the most memory alive.

use super::code::{MAX_FUNCTIONS, MIN_SHARE_DIVISOR};
use super::{OverviewBuilder, OverviewFinding};
use crate::diagnostics::Result;
use crate::model::{Weight, duration};
use crate::profile::{Orientation, ProfNode};

impl OverviewBuilder<'_, '_> {
    /// The topic's title, if any process has a snapshot in place of a scan at its end.
    pub(super) fn title_of_interim_holders(&self) -> Option<String> {
        let catalogs = || self.recording.sources.iter().map(|one| &one.catalog);
        let mut offsets = catalogs().flat_map(|catalog| {
            let start = catalog.host.start_time().unwrap_or(0);
            let scans = catalog.interim_scans.iter();
            scans.map(move |scan| scan.time.saturating_sub(start))
        });
        let first = offsets.next()?;
        let has_others = offsets.next().is_some() || catalogs().any(|one| one.scan.is_some());
        Some(match has_others {
            true => {
                "Reachable at each process's last scan or snapshot, by what holds it".to_owned()
            }
            false => format!(
                "Reachable at the snapshot {} into the recording, by what holds it",
                duration(first)
            ),
        })
    }

    pub(super) fn holders(&mut self, title: &str) -> Result<()> {
        let profile = self.profile(&self.view.clone().weight(Weight::Retained))?;
        // A filter on the functions that allocated may match no holder.
        if profile.total() == 0 {
            return Ok(());
        }
        let tree = profile.tree(Orientation::CallersFirst);
        let is_large = |(rank, root): &(usize, ProfNode<'_>)| {
            *rank == 0 || root.weight() >= profile.total() / MIN_SHARE_DIVISOR
        };
        let roots = tree
            .root()
            .children()
            .take(MAX_FUNCTIONS)
            .enumerate()
            .take_while(is_large);
        let finding = |(_, root): (_, ProfNode<'_>)| {
            // The chain is followed for as long as most of the bytes are further on.
            let heaviest = |node: &_| ProfNode::children(node).next();
            let chain = std::iter::successors(heaviest(&root), |node| {
                heaviest(node).filter(|child| child.weight() >= node.weight() / 2)
            });
            let mut chain: Vec<_> = chain.map(|node| node.label()).collect();
            // The last link has most of the bytes, and must not be cut off at the end of the line.
            if chain.len() > 4 {
                chain.splice(2..chain.len() - 1, ["..."]);
            }
            OverviewFinding {
                label: root.label().to_owned(),
                weight: root.weight(),
                details: Vec::from_iter(
                    (!chain.is_empty()).then(|| format!("holds {}", chain.join(" -> "))),
                ),
                ..OverviewFinding::default()
            }
        };
        let findings = roots.map(finding).collect();
        self.add("holders", title, &profile, findings);
        self.suggest(
            &["prof", "-r", "--weight", "retained"],
            "what holds what, as a tree",
        );
        Ok(())
    }
}
