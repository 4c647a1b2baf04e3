//! Divides the past into steps that are wider the older they are.
//!
//! A cell's width is a power of two, and it starts at a multiple of that. So as time goes on, cells
//! only ever join in pairs, and no step has to be split.

use crate::model::TimeRange;
use crate::model::sums::SummedStep;

/// No cell is narrower than this many nanoseconds, which is about 17 ms.
const MIN_WIDTH: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct StepGrid {
    /// The start of the first step.
    pub origin: u64,
    pub now: u64,
    /// A cell is at most its age divided by this wide.
    pub resolution: u64,
}

impl StepGrid {
    pub fn cell_of(self, time: u64) -> TimeRange {
        let cell = |width: u64| {
            let start = time - time.saturating_sub(self.origin) % width;
            TimeRange {
                start,
                end: start + width,
            }
        };
        let mut width = MIN_WIDTH;
        while 2 * width * self.resolution <= self.now.saturating_sub(cell(2 * width).end) {
            width *= 2;
        }
        cell(width)
    }
}

/// The index of the step that has `time`, or else of the nearest. There must be one.
#[inline]
pub fn index_of(steps: &[SummedStep], time: u64) -> usize {
    match steps.last() {
        Some(last) if last.time.start <= time => steps.len() - 1,
        _ => steps.partition_point(|step| step.time.end <= time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    fn cells(grid: StepGrid) -> Vec<TimeRange> {
        let next = |last: &TimeRange| (last.end < grid.now).then(|| grid.cell_of(last.end));
        std::iter::successors(Some(grid.cell_of(grid.origin)), next).collect()
    }

    #[test]
    fn a_month_has_under_a_thousand_steps_and_later_ones_only_join_them() {
        let grid = |days: u64| StepGrid {
            origin: 12_345,
            now: days * 86_400 * SECOND,
            resolution: 32,
        };
        let (earlier, later) = (cells(grid(29)), cells(grid(30)));
        assert!(later.len() < 1000, "{}", later.len());
        assert!(later.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert!(later.is_sorted_by(|older, newer| older.length() >= newer.length()));
        for cell in earlier {
            assert!(grid(30).cell_of(cell.start).end >= cell.end);
        }
    }
}
