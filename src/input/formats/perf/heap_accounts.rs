//! Decodes the steps of heap packets that divide a process's resident memory.
//! docs/recording-format.md gives their layout.

use super::heap_numbers::{Leb128Reader, PacketError};
use crate::model::{AllocatorModel, PageAccount, PinningBlocks, ResidentPart, SiteId, limits};

/// Collects the accounts of all the processes in a recording.
#[derive(Default)]
pub struct AccountDecoder {
    pub accounts: Vec<PageAccount>,
    /// The memory that `accounts` takes.
    bytes: usize,
}

impl AccountDecoder {
    /// Reads an account, and returns its bytes.
    pub(super) fn read_account(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        pid: u32,
        time: u64,
    ) -> Result<u64, PacketError> {
        let model =
            |code: u64| AllocatorModel::ALL.get(usize::try_from(code).ok()?.checked_sub(1)?);
        let mut account = PageAccount {
            pid,
            time,
            is_teardown: steps.next()? != 0,
            allocator: model(steps.next()?).copied(),
            arena_excess: steps.next()?,
            ..PageAccount::default()
        };
        // A part that a later version adds still counts.
        let parts = ResidentPart::ALL
            .into_iter()
            .chain(std::iter::repeat(ResidentPart::Undivided));
        for (_, part) in (0..steps.next()?).zip(parts) {
            account.parts[part] = account.parts[part].saturating_add(steps.next()?);
        }
        let bytes = account.parts.total();
        self.accounts.push(account);
        self.count(size_of::<PageAccount>()).map(|()| bytes)
    }

    pub(super) fn read_pin(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        site: SiteId,
    ) -> Result<(), PacketError> {
        let account = self.accounts.last_mut().ok_or(PacketError::Damage)?;
        account.pins.push(PinningBlocks {
            site,
            blocks: steps.next()?,
            bytes: steps.next()?,
        });
        self.count(size_of::<PinningBlocks>())
    }

    fn count(&mut self, bytes: usize) -> Result<(), PacketError> {
        self.bytes += bytes;
        let what = "bytes of accounts of resident memory";
        Ok(limits::check_count(
            self.bytes,
            limits::MAX_SCAN_BYTES,
            what,
        )?)
    }
}
