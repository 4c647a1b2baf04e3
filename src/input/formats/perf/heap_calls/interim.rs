//! Reads the snapshots that were taken while their processes ran on, and keeps the latest of each.

use std::collections::BTreeMap;

use super::step::interim;
use super::{HeapCallDecoder, HeapContext};
use crate::diagnostics::{GapScope, RecordNotice, Result, Warning};
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError, look_up};
use crate::input::formats::perf::heap_scan::ScanDecoder;
use crate::model::{Catalog, HeapCall, InterimScan, SiteId, duration, limits};

#[derive(Default)]
pub struct InterimScans {
    /// The one whose steps are being read. It counts only once it is complete, since a recorder
    /// that is short of memory may be killed in the middle of it.
    pub open: Option<(InterimScan, ScanDecoder)>,
    /// By pid, those of the processes that have not ended, each with the memory that it takes.
    running: BTreeMap<u32, (InterimScan, usize)>,
    ended: Vec<InterimScan>,
    bytes: usize,
}

impl InterimScans {
    /// Drops the snapshot of the running process `pid`.
    pub fn forget(&mut self, pid: u32) {
        self.bytes -= self.running.remove(&pid).map_or(0, |(_, bytes)| bytes);
    }

    pub fn end_process(&mut self, pid: u32) {
        if let Some((mut scan, _)) = self.running.remove(&pid) {
            scan.has_ended = true;
            self.ended.push(scan);
        }
    }

    fn begin(&mut self, scan: InterimScan) {
        self.open = Some((scan, ScanDecoder::default()));
    }

    fn complete(&mut self, has_ended: bool, catalog: &mut Catalog) -> Result<(), PacketError> {
        let (mut scan, decoder) = self.open.take().ok_or(PacketError::Damage)?;
        let bytes = size_of::<InterimScan>() + decoder.bytes();
        scan.scan = decoder.scans;
        let freed = std::mem::take(&mut scan.unfreed);
        scan.unfreed = scan.counts();
        catalog.snapshot_sites.extend(scan.unfreed.keys());
        for (site, count) in freed {
            take(&mut scan, site, count);
        }
        let pid = scan.pid;
        self.forget(pid);
        self.running.insert(pid, (scan, bytes));
        self.bytes += bytes;
        if has_ended {
            self.end_process(pid);
        }
        let what = "bytes of results from snapshots";
        Ok(limits::check_count(
            self.bytes,
            limits::MAX_SCAN_BYTES,
            what,
        )?)
    }

    /// Notes the free of some blocks in the snapshot of `pid`. Returns whether it had any of
    /// `site`.
    fn free(&mut self, pid: u32, site: SiteId, blocks: u64) -> bool {
        let own = self.running.get_mut(&pid);
        own.is_some_and(|(scan, _)| take(scan, site, blocks))
    }

    /// Adds them to the catalog, with a warning that says as of when they are.
    pub fn finish(mut self, catalog: &mut Catalog) {
        self.ended
            .extend(self.running.into_values().map(|(scan, _)| scan));
        self.ended.sort_by_key(|scan| scan.time);
        let start = catalog.host.start_time().unwrap_or(0);
        let describe = |scan: &InterimScan| {
            let name = catalog.name_of_process(scan.pid).unwrap_or("a process");
            let offset = duration(scan.time.saturating_sub(start));
            format!("{name} ({}) {offset} into the recording", scan.pid)
        };
        let snapshots = Vec::from_iter(self.ended.iter().rev().map(describe));
        if !snapshots.is_empty() {
            let warning = Warning::from(RecordNotice::AsOfSnapshots { snapshots });
            catalog.warn(warning.limited_to(GapScope::Scan));
        }
        catalog.interim_scans = self.ended;
    }
}

fn take(scan: &mut InterimScan, site: SiteId, blocks: u64) -> bool {
    let left = scan.unfreed.get_mut(&site).filter(|left| **left > 0);
    left.map(|left| *left = left.saturating_sub(blocks))
        .is_some()
}

impl HeapCallDecoder {
    /// The decoder that the steps of a scan go to.
    pub(super) fn open_scan<'a>(
        interim: &'a mut InterimScans,
        last: &'a mut Option<ScanDecoder>,
    ) -> Result<&'a mut ScanDecoder, PacketError> {
        let open = interim.open.as_mut().map(|(_, decoder)| decoder);
        open.or(last.as_mut()).ok_or(PacketError::Damage)
    }

    pub(super) fn begin_scan(&mut self) {
        self.pools.iter_mut().for_each(|pools| pools.end_scan());
        if self.interim.open.is_none() {
            self.interim.forget(self.pid);
            self.scans.get_or_insert_default().begin_scan();
        }
    }

    #[inline(never)]
    pub(super) fn read_interim(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        match steps.next()? {
            interim::BEGIN => self.interim.begin(InterimScan {
                pid: self.pid,
                time: steps.next()?,
                found_kind: self.found,
                ..InterimScan::default()
            }),
            interim::END => {
                self.pools.iter_mut().for_each(|pools| pools.end_scan());
                self.interim.complete(steps.next()? != 0, context.catalog)?;
            }
            interim::FREE => self.free_scanned(steps.next()?, context)?,
            interim::FORGET => self.interim.forget(self.pid),
            code @ (interim::FREED | interim::FOUND) => {
                let site = look_up(&self.sites, steps.next()?)?.site;
                let count = steps.next()?;
                let (scan, decoder) = self.interim.open.as_mut().ok_or(PacketError::Damage)?;
                decoder.count(size_of::<(SiteId, u64)>())?;
                match code {
                    // Until the snapshot is complete, this table has the blocks to take away.
                    interim::FREED => drop(scan.unfreed.insert(site, count)),
                    _ => scan.found.push((site, count)),
                }
            }
            _ => return Err(PacketError::Damage),
        }
        Ok(())
    }

    /// Sends the free of a block that the current process's snapshot has.
    fn free_scanned(
        &mut self,
        number: u64,
        context: &mut HeapContext<'_>,
    ) -> Result<(), PacketError> {
        let declared = self.sites.get_mut(number as usize);
        let declared = declared.ok_or(PacketError::Damage)?;
        declared.lifetime = self.next_lifetime.take().unwrap_or(declared.lifetime);
        let call = HeapCall::new(declared.site, true).after(declared.lifetime);
        // If the snapshot has the block in a pool, its own site's blocks are all newer.
        if !self.interim.free(self.pid, call.site(), 1) {
            let parts = self.free_pooled(call, context)?;
            for &(site, blocks) in &parts {
                self.interim.free(self.pid, site, blocks);
            }
            if !parts.is_empty() {
                return Ok(());
            }
        }
        match self.pools.as_mut().is_none_or(|pools| pools.count(call)) {
            true => self.run.push(call),
            false => drop(self.free_pooled(call, context)?),
        }
        Ok(())
    }
}
