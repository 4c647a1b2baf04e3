//! Tells how long a block lived, without keeping a time for each block.
//!
//! A block has a birth, which counts allocations. For each of the limits between lifetimes, the
//! clock keeps the latest birth that is at least that long ago.

use std::collections::VecDeque;

use crate::model::Lifetime;

/// Births within a limit divided by this share a time, so a lifetime may be that much too long.
const RESOLUTION: u64 = 16;

#[derive(Default)]
pub struct LifetimeClock {
    time: u64,
    /// For each limit, the births since its threshold: a time, and the last birth at that time.
    recent: [VecDeque<(u64, u32)>; Lifetime::LIMITS.len()],
    /// For each limit, the last birth that has reached it. Births start at 1.
    thresholds: [u32; Lifetime::LIMITS.len()],
}

impl LifetimeClock {
    /// Moves on to `time`. The blocks up to `last_birth` were born before that.
    #[inline]
    pub fn advance(&mut self, time: u64, last_birth: u32) {
        if time.saturating_sub(self.time) < Lifetime::LIMITS[0] / RESOLUTION {
            return;
        }
        let born_at = std::mem::replace(&mut self.time, time);
        let each = self.recent.iter_mut().zip(&mut self.thresholds);
        for ((recent, threshold), limit) in each.zip(Lifetime::LIMITS) {
            match recent.back_mut() {
                Some((at, birth)) if born_at - *at < limit / RESOLUTION => *birth = last_birth,
                _ => recent.push_back((born_at, last_birth)),
            }
            while let Some((_, birth)) = recent.pop_front_if(|(at, _)| time - *at >= limit) {
                *threshold = birth;
            }
        }
    }

    /// The lifetime of a block with this birth, if it is freed now.
    #[inline]
    pub fn lifetime(&self, birth: u32) -> Lifetime {
        Lifetime::reaching(
            self.thresholds
                .iter()
                .filter(|&&last| birth <= last)
                .count(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn a_lifetime_is_right_to_within_an_eighth_however_the_calls_are_spaced() {
        for seed in 0..20 {
            let mut random = SeededRandom(seed);
            let (mut clock, mut time, mut born) = (LifetimeClock::default(), 1 << 40, vec![0]);
            for _ in 0..2000 {
                let most = 10u64.pow(4 + random.below(1 + seed % 8) as u32);
                time += random.below(most);
                clock.advance(time, born.len() as u32 - 1);
                born.push(time);
                let back = random.below(1 << (seed % 11)).min(born.len() as u64 - 2);
                let birth = born.len() - 1 - back as usize;
                let age = time - born[birth];
                let [least, most] = [age - age / 8, age + age / 6].map(Lifetime::of);
                let found = clock.lifetime(birth as u32).number();
                assert!(
                    (least.number()..=most.number()).contains(&found),
                    "{seed}: {age}"
                );
            }
        }
    }
}
