//! Several profilers can sample one thread at the same time, as when a page calls
//! `console.profile()` while DevTools records. Each moment of a thread counts once.

use std::collections::BTreeMap;

use crate::model::StackId;

/// A sample that lasts until the next one of its thread. Its time and length are in nanoseconds.
pub struct TrackSample {
    pub track: usize,
    pub time: u64,
    pub length: u64,
    pub stack: StackId,
}

/// Merges profiles, which are added in order of preference, so that no two samples overlap.
#[derive(Default)]
pub struct SampleCoverage {
    pub samples: Vec<TrackSample>,
    /// How many samples were dropped because a preferred profile covers their time.
    pub dropped: u64,
    /// The intervals that `samples` cover: a map from track and start to end. No two overlap.
    covered: BTreeMap<(usize, u64), u64>,
}

impl SampleCoverage {
    /// Adds the samples of one profile, which must be sorted by track and time. A sample that
    /// starts in a covered interval is dropped, and one that runs into such an interval is
    /// shortened.
    pub fn add(&mut self, profile: Vec<TrackSample>) {
        let mut added: Vec<((usize, u64), u64)> = Vec::new();
        for mut sample in profile {
            let TrackSample { track, time, .. } = sample;
            let before = self.covered.range((track, 0)..=(track, time)).next_back();
            if before.is_some_and(|(_, &end)| time < end) {
                self.dropped += 1;
                continue;
            }
            if let Some((&(_, next), _)) =
                self.covered.range((track, time)..=(track, u64::MAX)).next()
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
        self.covered.extend(added);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_profile_only_fills_the_gaps_of_its_own_track() {
        let profile = |samples: &[(usize, u64, u64)]| {
            let sample = |&(track, time, length)| TrackSample {
                track,
                time,
                length,
                stack: StackId::default(),
            };
            samples.iter().map(sample).collect()
        };
        let mut coverage = SampleCoverage::default();
        coverage.add(profile(&[(0, 10, 5), (0, 15, 5)]));
        coverage.add(profile(&[
            (0, 4, 8),
            (0, 12, 7),
            (0, 19, 1),
            (0, 20, 8),
            (1, 12, 8),
        ]));
        let added: Vec<_> = coverage.samples[2..]
            .iter()
            .map(|sample| (sample.track, sample.time, sample.length))
            .collect();
        assert_eq!(added, [(0, 4, 6), (0, 20, 8), (1, 12, 8)]);
        assert_eq!(coverage.dropped, 2);
    }
}
