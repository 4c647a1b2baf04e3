//! Decodes the steps of heap packets that give the results of a scan for pointers.
//! docs/recording-format.md gives their layout.

use super::heap_numbers::{Leb128Reader, PacketError, look_up};
use crate::model::{
    HeapScan, Holder, HolderId, Reachability, ScannedBlocks, SiteId, StackId, limits,
};

/// The codes of the kinds of [`Holder`].
pub mod holder {
    pub const VARIABLE: u64 = 0;
    pub const GLOBALS: u64 = 1;
    pub const THREAD_STACK: u64 = 2;
    pub const THREAD_LOCALS: u64 = 3;
    pub const MAPPING: u64 = 4;
    pub const OTHER_MEMORY: u64 = 5;
    pub const SEVERAL_ROOTS: u64 = 6;
    pub const BLOCKS: u64 = 7;
    pub const INHERITED_BLOCKS: u64 = 8;
}

/// The codes of the kinds of [`Reachability`].
pub mod reachability {
    pub const HELD: u64 = 0;
    pub const LOST: u64 = 1;
    pub const INDIRECTLY_LOST: u64 = 2;
}

/// Collects the scans of all the processes in a recording.
#[derive(Default)]
pub struct ScanDecoder {
    pub scans: HeapScan,
    /// The index of the latest scan's first holder.
    first_holder: usize,
    /// The memory that `scans` takes.
    bytes: usize,
}

impl ScanDecoder {
    pub fn begin_scan(&mut self) {
        self.first_holder = self.scans.holders.len();
    }

    /// The holder with this number in the latest scan. It must have been defined and be one that
    /// `is_allowed`.
    fn holder(
        &self,
        number: u64,
        is_allowed: impl Fn(&Holder) -> bool,
    ) -> Result<HolderId, PacketError> {
        let index = usize::try_from(number)
            .unwrap_or(usize::MAX)
            .saturating_add(self.first_holder);
        let id = self
            .scans
            .holders
            .get(index)
            .filter(|holder| is_allowed(holder))
            .and(u32::try_from(index).ok());
        id.map(HolderId).ok_or(PacketError::Damage)
    }

    /// `stacks` are those of the recording, by their numbers.
    pub(super) fn read_holder(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        stacks: &[StackId],
    ) -> Result<(), PacketError> {
        let is_root =
            |holder: &Holder| !matches!(holder, Holder::SeveralRoots(_) | Holder::Blocks { .. });
        let unread = steps.len();
        let holder = match steps.next()? {
            holder::VARIABLE => Holder::Variable(steps.text()?),
            holder::GLOBALS => Holder::Globals(steps.text()?),
            holder::THREAD_STACK => Holder::ThreadStack(look_up(stacks, steps.next()?)?),
            holder::THREAD_LOCALS => Holder::ThreadLocals,
            holder::MAPPING => Holder::Mapping(look_up(stacks, steps.next()?)?),
            holder::OTHER_MEMORY => Holder::OtherMemory(steps.text()?),
            holder::SEVERAL_ROOTS => Holder::SeveralRoots([
                self.holder(steps.next()?, is_root)?,
                self.holder(steps.next()?, is_root)?,
            ]),
            code @ (holder::BLOCKS | holder::INHERITED_BLOCKS) => Holder::Blocks {
                parent: self.holder(steps.next()?, |_| true)?,
                stack: (code == holder::BLOCKS)
                    .then(|| look_up(stacks, steps.next()?))
                    .transpose()?,
            },
            _ => return Err(PacketError::Damage),
        };
        self.scans.holders.push(holder);
        self.count(size_of::<Holder>() + unread - steps.len())
    }

    /// `site` looks up a site by its number in the recording. The group has yet to be
    /// [added](Self::add_blocks).
    pub(super) fn read_blocks(
        &self,
        steps: &mut Leb128Reader<'_>,
        site: impl Fn(u64) -> Result<SiteId, PacketError>,
    ) -> Result<ScannedBlocks, PacketError> {
        Ok(ScannedBlocks {
            site: site(steps.next()?)?,
            count: steps.next()?,
            reachability: match (steps.next()?, steps.next()?) {
                (reachability::HELD, number) => Reachability::Held(self.holder(number, |_| true)?),
                (reachability::LOST, _) => Reachability::Lost,
                (reachability::INDIRECTLY_LOST, head) => Reachability::IndirectlyLost(site(head)?),
                _ => return Err(PacketError::Damage),
            },
        })
    }

    pub(super) fn add_blocks(&mut self, group: ScannedBlocks) -> Result<(), PacketError> {
        self.scans.blocks.push(group);
        self.count(size_of::<ScannedBlocks>())
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts `bytes` more of memory, and fails if that is too much.
    pub(super) fn count(&mut self, bytes: usize) -> Result<(), PacketError> {
        self.bytes += bytes;
        let what = "bytes of results from scans for pointers";
        Ok(limits::check_count(
            self.bytes,
            limits::MAX_SCAN_BYTES,
            what,
        )?)
    }
}
