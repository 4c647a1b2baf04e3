//! Keeps the bytes that `realloc` copied as a property of allocation sites.
//!
//! A block that grows to some size nearly always comes from one of a few sizes, and each of those
//! gets a site. But a site for every pair of sizes could be one for every call. So beyond those
//! few, a call counts as copying either the whole new block or nothing, whichever keeps the sum
//! right.

/// How many different amounts are kept exactly for one size at one stack.
const MAX_EXACT: usize = 4;

/// The amounts that have been copied into the blocks of one size at one stack.
#[derive(Default)]
pub struct CopyAmounts {
    /// 0 marks a free place.
    exact: [u64; MAX_EXACT],
    /// What has been copied and not yet counted. It is never more than half a block either way.
    owed: i128,
}

impl CopyAmounts {
    /// Counts a copy of `bytes` into a block of `size`. Returns a small number that tells its site
    /// from the others, which is 0 if nothing is counted, and the bytes that are.
    pub fn count(&mut self, bytes: u64, size: u64) -> (u8, u64) {
        let has_room = |amount: &u64| *amount == bytes || *amount == 0;
        if let Some(index) = self.exact.iter().position(has_room) {
            self.exact[index] = bytes;
            return (1 + index as u8, bytes);
        }
        self.owed += i128::from(bytes);
        if self.owed * 2 < size.into() {
            return (0, 0);
        }
        self.owed -= i128::from(size);
        (1 + MAX_EXACT as u8, size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn the_sum_stays_within_half_a_block_on_a_few_sites() {
        let (mut amounts, mut random) = (CopyAmounts::default(), SeededRandom(1));
        let (mut truth, mut counted) = (0u64, 0);
        let mut by_number = [None; MAX_EXACT + 2];
        for _ in 0..5000 {
            let bytes = 1 + random.below(1000);
            let (number, amount) = amounts.count(bytes, 1000);
            (truth, counted) = (truth + bytes, counted + amount);
            assert_eq!(
                *by_number[usize::from(number)].get_or_insert(amount),
                amount
            );
            assert!(truth.abs_diff(counted) <= 500);
        }
    }
}
