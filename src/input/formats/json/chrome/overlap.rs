//! Several profilers can sample one thread at the same time, as when a page calls `console.profile()` while DevTools
//! records. Each moment of a thread counts once.

use std::collections::BTreeMap;

use super::profiles::Sample;

/// The samples of profiles that are added in order of preference.
#[derive(Default)]
pub struct Coverage {
    pub samples: Vec<Sample>,
    /// How many were taken at a time that a preferred profile covers.
    pub dropped: u64,
    /// By track and start, the end of each stretch of time that `samples` cover. No two overlap.
    stretches: BTreeMap<(usize, u64), u64>,
}

impl Coverage {
    /// Adds the samples of one profile, in order of track and time, where no earlier profile has any.
    pub fn add(&mut self, profile: Vec<Sample>) {
        let mut added: Vec<((usize, u64), u64)> = Vec::new();
        for mut sample in profile {
            let Sample { track, time, .. } = sample;
            let before = self.stretches.range((track, 0)..=(track, time)).next_back();
            if before.is_some_and(|(_, &end)| time < end) {
                self.dropped += 1;
                continue;
            }
            if let Some((&(_, next), _)) = self
                .stretches
                .range((track, time)..=(track, u64::MAX))
                .next()
            {
                sample.length = sample.length.min(next - time);
            }
            // A profile's last sample may have no length, and still covers its own moment.
            let end = time.saturating_add(sample.length.max(1));
            match added.last_mut() {
                Some(((own_track, _), own_end)) if *own_track == track && time <= *own_end => {
                    *own_end = end
                }
                _ => added.push(((track, time), end)),
            }
            self.samples.push(sample);
        }
        self.stretches.extend(added);
    }
}
