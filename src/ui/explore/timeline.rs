//! The strip that shows weight over time, and the ranges that can be picked on it.

use std::sync::{Arc, OnceLock};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::position::Selection;
use super::theme::{FAINT, PLAIN, Theme};
use crate::analysis::{Binning, Bins, TimeDetail};
use crate::model::{TimeBound, TimeRange, TimeSlice};
use crate::profile::{Profile, SampleRow, View};
use crate::recording::Recording;
use crate::render::command_line::short_seconds;

/// A key moves an end of the range by at least the recording's length divided by this.
const RANGE_STEPS: u64 = 50;
/// The most bins for a heap weight. It is low because a heap needs a row for each allocation site
/// in each bin.
const HEAP_BINS: u64 = 160;
const BLOCKS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// The weight of a selection over all of the recording's time.
pub struct TimelineStrip {
    extent: TimeRange,
    bins: Bins,
    /// The weight in each bin. Finding it may take a pass over every event, which no key should
    /// wait for, so another thread may fill it in.
    heights: Arc<OnceLock<Vec<f64>>>,
    anchoring: Anchoring,
}

/// How a range that is picked is written as a slice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchoring {
    /// As times after the first event.
    Start,
    /// As times on the recording's clock. With several inputs, `+2s` would count from the start of
    /// each.
    Clock,
    /// As times on the clock of a recording that is followed, whose first and last events change.
    Growing,
}

/// Which ends of the range a key moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeEnds {
    Start,
    End,
    Both,
}

impl TimelineStrip {
    /// `selection` without the filters that do not change the timeline. It always shows all of the
    /// time, and hiding or collapsing frames removes no weight.
    pub fn selection(selection: &Selection) -> Selection {
        let mut selection = selection.clone().with_slice(TimeSlice::default());
        let rules = &mut selection.view.rules;
        rules.hide.clear();
        (rules.mine, rules.collapse_recursion) = (false, false);
        selection
    }

    /// A timeline whose heights are still to be filled in.
    pub fn new(extent: TimeRange, anchoring: Anchoring) -> Self {
        Self {
            extent,
            bins: Bins::round(extent),
            heights: Arc::default(),
            anchoring,
        }
    }

    /// Sets the heights from `samples`, which must have their times.
    pub fn fill<'p>(&self, samples: impl Iterator<Item = &'p SampleRow>) {
        self.heights.get_or_init(|| heights(samples, self.bins));
    }

    /// Evaluates `view` on another thread, and sets the heights when that is done.
    pub fn fill_later(&self, recording: Arc<Recording>, view: View) {
        std::thread::spawn(self.filler(recording, view));
    }

    /// Evaluates `view`, and sets the heights.
    pub fn fill_now(&self, recording: Arc<Recording>, view: View) {
        self.filler(recording, view)();
    }

    fn filler(&self, recording: Arc<Recording>, mut view: View) -> impl FnOnce() + use<> {
        let filled = Arc::clone(&self.heights);
        let bins = self.bins;
        if recording.sources.iter().any(|source| {
            view.request()
                .weight_for(source.catalog.conventions)
                .is_heap()
        }) {
            view.events.heap.binning = Some(Binning::AtMost(HEAP_BINS));
        } else {
            view.events.detail.times = TimeDetail::Binned;
        }
        let of_profile = move |profile: Profile| match profile.series.heap_facts.bins {
            Some(heap_bins) => heap_heights(&profile, heap_bins, bins),
            None => heights(profile.series.samples.iter(), bins),
        };
        move || {
            filled.get_or_init(|| recording.view(&view).map_or_else(|_| vec![0.0], of_profile));
        }
    }

    pub fn has_heights(&self) -> bool {
        self.heights.get().is_some()
    }

    /// The time at the left edge of a column, rounded.
    pub fn time_at(&self, column: u16, width: u16) -> u64 {
        let bin = self.bins.count * usize::from(column) / usize::from(width.max(1));
        self.bins.start_of(bin).min(self.extent.end)
    }

    /// The slice for a range of time, of which the user has just placed `ends`. An end that is the
    /// recording's own is left open, unless both were placed on a part of a recording that grows.
    pub fn slice(&self, range: TimeRange, ends: RangeEnds) -> TimeSlice {
        let bound = |time: u64| match self.anchoring {
            Anchoring::Start => TimeBound::AfterStart(time - self.extent.start),
            Anchoring::Clock | Anchoring::Growing => TimeBound::At(time),
        };
        let has_since = range.start > self.extent.start;
        let is_fixed = self.anchoring == Anchoring::Growing && ends == RangeEnds::Both && has_since;
        let has_until = range.end < self.extent.end || is_fixed;
        TimeSlice {
            since: has_since.then(|| bound(range.start)),
            until: has_until.then(|| bound(range.end.max(self.extent.start))),
            period: None,
        }
    }

    /// The part of the recording that `slice` covers.
    pub fn range(&self, slice: TimeSlice) -> TimeRange {
        let range = slice.resolve(self.extent.start, self.extent.end - 1);
        let start = range.start.clamp(self.extent.start, self.extent.end);
        TimeRange {
            start,
            end: range.end.clamp(start, self.extent.end),
        }
    }

    /// `slice` with some of its ends one step later or earlier. It stays as it is if nothing would
    /// be left.
    pub fn moved(&self, slice: TimeSlice, ends: RangeEnds, is_later: bool) -> TimeSlice {
        let TimeRange {
            start: first,
            end: last,
        } = self.extent;
        let step = Bins::round_to(RANGE_STEPS, self.extent).width;
        let next = |time: u64| match is_later {
            true => first
                .saturating_add(((time - first) / step + 1).saturating_mul(step))
                .min(last),
            false => first + (time - first).saturating_sub(1) / step * step,
        };
        let TimeRange { start, end } = self.range(slice);
        let moved = match ends {
            RangeEnds::Start => TimeRange {
                start: next(start),
                end,
            },
            RangeEnds::End => TimeRange {
                start,
                end: next(end),
            },
            RangeEnds::Both if is_later => TimeRange {
                start: start + (next(end) - end),
                end: next(end),
            },
            RangeEnds::Both => TimeRange {
                start: next(start),
                end: end - (start - next(start)),
            },
        };
        if moved.length() > 0 {
            self.slice(moved, ends)
        } else {
            slice
        }
    }

    /// Draws the bars, and under them an axis that marks `range`.
    pub fn draw(&self, range: TimeRange, area: Rect, theme: Theme, buffer: &mut Buffer) {
        let width = usize::from(area.width);
        let heights = self.heights.get().map_or(&[0.0][..], Vec::as_slice);
        let mean = |column: usize| {
            let first = heights.len() * column / width;
            let bins = &heights[first..(heights.len() * (column + 1) / width).max(first + 1)];
            bins.iter().sum::<f64>() / bins.len() as f64
        };
        let means: Vec<f64> = (0..width).map(mean).collect();
        let highest = means.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let bars = area.height - 1;
        let axis = area.y + bars;
        for (column, mean) in (0..area.width).zip(means) {
            let is_inside = self.time_at(column, area.width) < range.end
                && range.start
                    < self
                        .time_at(column + 1, area.width)
                        .max(self.time_at(column, area.width) + 1);
            let style = if is_inside { theme.accent() } else { FAINT };
            let eighths = (mean / highest * f64::from(bars) * 8.0).ceil() as usize;
            for level in 0..bars {
                let block = BLOCKS[eighths.saturating_sub(usize::from(level) * 8).min(8)];
                buffer.set_string(area.x + column, axis - 1 - level, block, style);
            }
            buffer.set_string(
                area.x + column,
                axis,
                if is_inside { "━" } else { "┈" },
                style,
            );
        }
        let since_start = |time: u64| {
            short_seconds((time - self.extent.start) / self.bins.width * self.bins.width)
        };
        let words = format!(
            " {} to {} s of {} ",
            since_start(range.start),
            since_start(range.end),
            since_start(self.extent.end)
        );
        let is_on_the_right = range.start - self.extent.start > self.extent.end - range.end;
        let column = if is_on_the_right {
            0
        } else {
            area.width.saturating_sub(words.len() as u16)
        };
        buffer.set_string(area.x + column, axis, words, PLAIN.not_dim());
    }
}

fn heights<'p>(samples: impl Iterator<Item = &'p SampleRow>, bins: Bins) -> Vec<f64> {
    let mut heights = vec![0.0; bins.count];
    for sample in samples {
        bins.share(sample.time, sample.weight, sample.is_span, |bin, weight| {
            heights[bin] += weight as f64
        });
    }
    heights
}

/// The weight in each bin. For `live` and `peak`, the bytes that were held then.
fn heap_heights(profile: &Profile, heap_bins: Bins, bins: Bins) -> Vec<f64> {
    let series = &profile.series;
    let is_level = series.weight.is_level();
    let mut coarse = vec![0.0; heap_bins.count];
    for (sample, row) in series.samples.iter().zip(series.heap.iter()) {
        coarse[heap_bins.index(sample.time)] += if is_level {
            row.growth as f64
        } else {
            sample.weight as f64
        };
    }
    if is_level {
        for bin in 1..coarse.len() {
            coarse[bin] += coarse[bin - 1];
        }
    }
    (0..bins.count)
        .map(|bin| coarse[heap_bins.index(bins.start_of(bin))].max(0.0))
        .collect()
}
