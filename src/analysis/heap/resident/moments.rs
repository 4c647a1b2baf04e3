//! Adds up the recorder's readings and accounts of all processes, at each moment when one changes.

use crate::model::{
    Attachment, AttachmentKind, Catalog, Map, PageAccount, ResidentPart, ResidentParts, Set,
    TimeRange,
};

/// The resident memory of the selected processes, from one time until the next change.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub time: u64,
    /// The sum of the latest readings of their sizes.
    pub read: ResidentParts,
    /// The sum of their latest accounts, which are of anonymous memory alone.
    pub counted: ResidentParts,
    /// The free memory in those accounts, but for the whole pages that a teardown has freed.
    pub held_free: u64,
    /// How many of those accounts are of a teardown.
    pub teardowns: u64,
    /// The time of the latest account, if that is as fresh as the slice has it: taken at this
    /// moment, or the last before the slice.
    pub accounted_at: Option<u64>,
}

/// The readings and the accounts of some processes, up to the end of a slice.
pub struct ResidentLog<'a> {
    range: TimeRange,
    /// Both are in time order.
    pub readings: Vec<&'a Attachment>,
    accounts: Vec<&'a PageAccount>,
}

/// The 64-bit word with this index in a [reading](AttachmentKind::Resident).
pub fn word_at(reading: &Attachment, index: usize) -> Option<u64> {
    let words = reading.bytes.as_chunks().0;
    words.get(index).map(|&word| u64::from_le_bytes(word))
}

/// Divides one reading into parts that do not overlap.
fn parts_of(reading: &Attachment) -> ResidentParts {
    let [anonymous, files, shared, _, blocks, mappings] =
        std::array::from_fn(|index| word_at(reading, index).unwrap_or(0));
    // Mappings take their share first: they are counted by their page faults, whereas a live block
    // need not be resident at all.
    let mapped = mappings.min(anonymous);
    let live = blocks.min(anonymous - mapped);
    let mut parts = ResidentParts::default();
    parts[ResidentPart::Live] = live;
    parts[ResidentPart::Mapped] = mapped;
    parts[ResidentPart::Undivided] = anonymous - mapped - live;
    parts[ResidentPart::Files] = files;
    parts[ResidentPart::Shared] = shared;
    parts
}

fn held_free(account: &PageAccount) -> u64 {
    match account.is_teardown {
        true => account.parts[ResidentPart::Pinned],
        false => account.parts.free(),
    }
}

/// Replaces the term `old` of `sum` by `new`. Wrapping keeps that exact if a damaged term was huge.
fn replace(sum: &mut u64, old: u64, new: u64) {
    *sum = sum.wrapping_sub(old).wrapping_add(new);
}

fn replace_parts(sum: &mut ResidentParts, old: &ResidentParts, new: &ResidentParts) {
    for part in ResidentPart::ALL {
        replace(&mut sum[part], old[part], new[part]);
    }
}

impl<'a> ResidentLog<'a> {
    /// Without `pids`, it is of all processes.
    pub fn new(catalog: &'a Catalog, range: TimeRange, pids: Option<&Set<u32>>) -> Self {
        let is_wanted = |pid, time| time < range.end && pids.is_none_or(|pids| pids.contains(&pid));
        let mut readings: Vec<_> = catalog.host.attachments().iter().collect();
        readings.retain(|one| one.kind == AttachmentKind::Resident && is_wanted(one.pid, one.time));
        readings.sort_by_key(|reading| reading.time);
        let accounts = catalog.accounts.iter();
        Self {
            range,
            readings,
            accounts: accounts
                .filter(|one| is_wanted(one.pid, one.time))
                .collect(),
        }
    }

    /// The log of all `readings` and `accounts`, which are in time order.
    #[cfg(all(feature = "cli", target_os = "linux"))]
    pub fn of_all(readings: &'a [Attachment], accounts: &'a [PageAccount]) -> Self {
        Self {
            range: TimeRange {
                start: 0,
                end: u64::MAX,
            },
            readings: readings.iter().collect(),
            accounts: accounts.iter().collect(),
        }
    }

    /// When the kernel's own count of the most that any process has had was first read.
    #[cfg(all(feature = "cli", target_os = "linux"))]
    pub fn time_of_kernel_peak(&self) -> Option<u64> {
        let latest_first = self.readings.iter().rev();
        Some(latest_first.max_by_key(|one| word_at(one, 3))?.time)
    }

    /// The moments that last into the slice, in order. The first may have begun before it.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        let (mut readings, mut accounts) = (&self.readings[..], &self.accounts[..]);
        let next_time = |readings: &[&Attachment], accounts: &[&PageAccount]| {
            let times = [
                readings.first().map(|one| one.time),
                accounts.first().map(|one| one.time),
            ];
            times.into_iter().flatten().min()
        };
        let mut sizes = Map::<u32, ResidentParts>::default();
        let mut latest = Map::<u32, &PageAccount>::default();
        let mut moment = Moment::default();
        let none = PageAccount::default();
        std::iter::from_fn(move || {
            moment.accounted_at = None;
            loop {
                // The sizes of processes that share pages add up only once all have been replaced.
                moment.time = next_time(readings, accounts)?;
                while let [reading, rest @ ..] = readings
                    && reading.time == moment.time
                {
                    let new = parts_of(reading);
                    let old = sizes.insert(reading.pid, new).unwrap_or_default();
                    replace_parts(&mut moment.read, &old, &new);
                    readings = rest;
                }
                while let [new, rest @ ..] = accounts
                    && new.time == moment.time
                {
                    let old = latest.insert(new.pid, new).unwrap_or(&none);
                    replace_parts(&mut moment.counted, &old.parts, &new.parts);
                    replace(&mut moment.held_free, held_free(old), held_free(new));
                    replace(
                        &mut moment.teardowns,
                        old.is_teardown.into(),
                        new.is_teardown.into(),
                    );
                    if new.parts.total() > 0 {
                        moment.accounted_at = Some(new.time);
                    }
                    accounts = rest;
                }
                if next_time(readings, accounts).is_none_or(|next| next > self.range.start) {
                    moment.accounted_at.take_if(|_| moment.counted.total() == 0);
                    return Some(moment);
                }
            }
        })
    }

    /// The latest account of each process as of `time`.
    pub fn accounts_at(&self, time: u64) -> Vec<&'a PageAccount> {
        let mut seen = Set::default();
        let earlier = self.accounts.iter().rev().filter(|one| one.time <= time);
        earlier
            .filter(|one| seen.insert(one.pid))
            .copied()
            .collect()
    }
}
