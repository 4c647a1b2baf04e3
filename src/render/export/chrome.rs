//! Writes Chrome's trace event format, for Perfetto. Each thread gets one track with its spans, and
//! another with a flame chart of its samples.

use std::fmt::Display;
use std::io::Write;

use super::thread_title;
use crate::diagnostics::Result;
use crate::model::{DecimalWeight, SECOND, TimeRange, Unit};
use crate::profile::{EntryId, Profile, ThreadInfo};
use crate::render::json::{object, write_value};
use crate::reports::call_graph::samples_by_thread;

/// The version of each track's `series` object. That is our own metadata, with the track's weight
/// and unit, by which `input/formats/json/chrome/export.rs` reads the file back. It reads this
/// version and all earlier ones.
const SERIES_VERSION: u32 = 2;

/// Viewers read microseconds into doubles, which hold every nanosecond of a time below this, about
/// six days, with room to spare. A time since 1970 would be rounded to 250 ns, and Perfetto drops
/// the slices that then overlap.
const MAX_EXACT_NANOSECONDS: u64 = 1 << 49;

/// Writes the items of the `traceEvents` array, one track after another.
struct ChromeTraceWriter<'a> {
    out: &'a mut dyn Write,
    /// Whether no event has been written yet.
    is_first: bool,
    /// The seconds that are subtracted from every time, to keep it below [`MAX_EXACT_NANOSECONDS`].
    origin_seconds: u64,
    /// The process of the current track.
    pid: u32,
    /// The number of the current track. It is not the thread's id, since a thread can have several
    /// tracks.
    tid: u32,
}

/// A frame of a flame chart that has not ended yet.
struct OpenFrame {
    entry: EntryId,
    /// When the frame began, in nanoseconds.
    since: u64,
    /// The weight of the track's samples before the frame began.
    weight_before: u64,
    /// The frame's self weight: that of the samples in which it is innermost.
    own_weight: u64,
}

fn microseconds(nanoseconds: u64) -> DecimalWeight {
    Unit {
        decimals: 3,
        ..Unit::NANOSECONDS
    }
    .amount(nanoseconds)
}

impl ChromeTraceWriter<'_> {
    fn event(&mut self, event: impl serde::Serialize) -> Result<()> {
        self.out.write_all(if std::mem::take(&mut self.is_first) {
            b"\n"
        } else {
            b",\n"
        })?;
        write_value(self.out, &event)
    }

    /// Starts a track by writing its name. That event also has a `series` object, which lets
    /// `trace` read the track back, since the lengths of its slices need not be their weights.
    fn start_track(
        &mut self,
        profile: &Profile,
        thread: ThreadInfo,
        contents: impl Display,
    ) -> Result<()> {
        self.pid = thread.pid.unwrap_or(1);
        self.tid += 1;
        let unit = profile.unit();
        let series = object! {
            version: SERIES_VERSION,
            weight: profile.weight().to_string(),
            unit: unit.name(),
            decimals: unit.decimals(),
            thread: &profile.tables.strings[thread.name],
            pid: thread.pid,
            tid: thread.id,
            origin_seconds: self.origin_seconds,
        };
        let title = format!("{}: {contents}", thread_title(profile, thread));
        let args = object! { name: title, series: series };
        self.event(
            object! { ph: "M", name: "thread_name", pid: self.pid, tid: self.tid, args: args },
        )
    }

    /// Writes a complete event, which Perfetto calls a slice, on the current track.
    fn slice(
        &mut self,
        category: &str,
        name: &str,
        time: TimeRange,
        args: impl serde::Serialize,
    ) -> Result<()> {
        let ts = microseconds(time.start.saturating_sub(self.origin_seconds * SECOND));
        let dur = microseconds(time.length());
        self.event(object! {
            ph: "X",
            cat: category,
            name: name,
            pid: self.pid,
            tid: self.tid,
            ts: ts,
            dur: dur,
            args: args,
        })
    }

    /// Writes `samples`, which are in time order, as nested slices. A frame that neighbouring
    /// samples share is one slice. A sample lasts as long as its weight if that is a time, and
    /// otherwise as the median gap between samples.
    fn flame_chart(&mut self, profile: &Profile, samples: &[u32]) -> Result<()> {
        let time = |index: u32| profile.sample(index).time;
        let mut gaps: Vec<_> = samples
            .windows(2)
            .map(|pair| time(pair[1]) - time(pair[0]))
            .collect();
        gaps.sort_unstable();
        let median_gap = gaps.get(gaps.len() / 2).copied().filter(|&gap| gap > 0);
        // The frames of the previous sample, outermost first.
        let mut open = Vec::<OpenFrame>::new();
        let mut end = 0u64;
        let mut weight = 0;
        // A last step without a sample ends the frames that are still open.
        for (position, sample) in samples
            .iter()
            .map(|&index| Some(profile.sample(index)))
            .chain([None])
            .enumerate()
        {
            let own = sample.map_or(0, |sample| sample.weight);
            let next_gap = samples
                .get(position + 1)
                .map(|&next| time(next) - time(samples[position]));
            let length = match median_gap {
                _ if *profile.unit() == Unit::NANOSECONDS => own,
                Some(median) => median.min(next_gap.unwrap_or(median)).max(1),
                // With no gaps between samples to go by, each unit of weight is drawn as 1 µs.
                None => own.saturating_mul(1000),
            };
            // A gap of up to half a sample is taken for the timer's jitter, and is closed.
            let start = sample
                .map(|sample| sample.time)
                .filter(|&time| time > end.saturating_add(length / 2))
                .unwrap_or(end);
            let stack = sample.map_or(Vec::new(), |sample| {
                profile.tables.stacks.to_vec(sample.stack)
            });
            // The frames that go on from the last sample. After a gap, none does.
            let shared = open
                .iter()
                .zip(stack.iter().rev())
                .take_while(|(frame, entry)| frame.entry == **entry && start == end)
                .count();
            for frame in open.split_off(shared) {
                let args = object! {
                    weight: profile.unit().amount(weight - frame.weight_before),
                    own: profile.unit().amount(frame.own_weight),
                };
                let time = TimeRange {
                    start: frame.since,
                    end,
                };
                self.slice(
                    "sample",
                    profile.tables.entries.name(frame.entry),
                    time,
                    args,
                )?;
            }
            let opened = stack.iter().rev().skip(shared);
            open.extend(opened.map(|&entry| OpenFrame {
                entry,
                since: start,
                weight_before: weight,
                own_weight: 0,
            }));
            if let Some(innermost) = open.last_mut() {
                innermost.own_weight += own;
            }
            end = start.saturating_add(length);
            weight += own;
        }
        Ok(())
    }
}

/// The seconds to subtract from every time: 0 if the times are exact as they are, and otherwise the
/// second of the first sample.
fn origin_seconds(profiles: &[Profile]) -> u64 {
    let samples = profiles
        .iter()
        .flat_map(|profile| &profile.series.samples)
        .filter(|sample| sample.is_nonzero());
    samples
        .map(|sample| sample.time)
        .min()
        .filter(|&first| first >= MAX_EXACT_NANOSECONDS)
        .unwrap_or(0)
        / SECOND
}

/// Writes `profiles` as one Chrome trace.
pub fn write(out: &mut dyn Write, profiles: &[Profile]) -> Result<()> {
    write!(out, "{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[")?;
    let mut writer = ChromeTraceWriter {
        out,
        is_first: true,
        origin_seconds: origin_seconds(profiles),
        pid: 0,
        tid: 0,
    };
    for profile in profiles {
        for (thread, samples) in samples_by_thread(profile) {
            let (spans, points): (Vec<_>, Vec<_>) = samples
                .into_iter()
                .partition(|&index| profile.sample(index).is_span);
            if !points.is_empty() {
                writer.start_track(profile, thread, "samples")?;
                writer.flame_chart(profile, &points)?;
            }
            if !spans.is_empty() {
                writer.start_track(profile, thread, profile.weight())?;
            }
            for index in spans {
                let span = profile.sample(index);
                let stack: Vec<_> = profile
                    .entries_of(index)
                    .iter()
                    .map(|&entry| profile.tables.entries.name(entry))
                    .collect();
                writer.slice(
                    "span",
                    &profile.tables.strings[span.name],
                    TimeRange {
                        start: span.time,
                        end: span.time.saturating_add(span.weight),
                    },
                    object! { stack: stack },
                )?;
            }
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}
