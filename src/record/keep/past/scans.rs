//! Carries the scans and the snapshots of the past, as the heap's own steps.

use super::encode::PastEncoder;
use crate::model::{Catalog, HeapScan, Reachability, SiteId};
use crate::record::heap::packets::PacketEncoder;

/// A server may lose a worker every hour for weeks, and the latest say as much as all would.
const MAX_ENDED_SNAPSHOTS: usize = 8;

/// Drops the oldest snapshots of processes that have ended. Their blocks count as not freed again.
pub fn forget_old_snapshots(catalog: &mut Catalog) {
    let scans = &mut catalog.interim_scans;
    let mut left = scans.iter().filter(|one| one.has_ended).count();
    scans.retain(|one| {
        left -= usize::from(one.has_ended);
        !one.has_ended || left < MAX_ENDED_SNAPSHOTS
    });
}

impl PastEncoder<'_> {
    /// Encodes them all at the time `start`, and adds the stacks that they number to `stacks`.
    pub(super) fn scans(&mut self, out: &mut PacketEncoder, start: u64, stacks: &mut Vec<u64>) {
        let catalog = self.catalog;
        if let Some(scan) = &catalog.scan {
            self.scan(scan, out, (0, start), stacks);
        }
        for interim in &catalog.interim_scans {
            let pid = interim.pid;
            out.enter_process(pid, start).begin_interim(interim.time);
            self.scan(&interim.scan, out, (pid, start), stacks);
            for &(site, count) in &interim.found {
                out.enter_process(pid, start)
                    .add_interim_found(self.site(site) as u32, count);
            }
            for (site, count) in interim.counts() {
                let unfreed = interim.unfreed.get(&site).copied().unwrap_or(0);
                if let freed @ 1.. = count.saturating_sub(unfreed) {
                    out.enter_process(pid, start)
                        .add_interim_freed(self.site(site) as u32, freed);
                }
            }
            out.enter_process(pid, start).end_interim(interim.has_ended);
        }
    }

    fn scan(
        &mut self,
        scan: &HeapScan,
        out: &mut PacketEncoder,
        (pid, start): (u32, u64),
        stacks: &mut Vec<u64>,
    ) {
        out.enter_process(pid, start).begin_scan();
        for holder in &scan.holders {
            let stack = holder.clone().stack_mut().map(|stack| {
                stacks.push(self.stack(*stack));
                stacks.len() as u32 - 1
            });
            out.enter_process(pid, start).add_holder(holder, stack);
        }
        for group in &scan.blocks {
            let reachability = match group.reachability {
                Reachability::IndirectlyLost(head) => {
                    Reachability::IndirectlyLost(SiteId(self.site(head) as u32))
                }
                same => same,
            };
            let site = self.site(group.site) as u32;
            out.enter_process(pid, start)
                .add_scanned(site, group.count, reachability);
        }
    }
}
