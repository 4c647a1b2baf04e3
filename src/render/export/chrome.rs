//! Chrome's trace events, for Perfetto: a track of spans for each thread, and a flame chart of its samples.

use std::fmt::Display;
use std::io::Write;

use super::thread_title;
use crate::diagnostics::Result;
use crate::model::{Amount, SECOND, TimeRange, Unit};
use crate::profile::{EntryId, Profile, ThreadInfo};
use crate::render::object;

/// Of the `series` of each track. `input/json/chrome/export.rs` reads this version and all earlier ones.
const VERSION: u32 = 2;

/// Viewers read microseconds into doubles, which hold each nanosecond of a time below this, about six days, with room
/// to spare. Times since 1970 are rounded to 250 ns there, and Perfetto drops the slices that then cross.
const EXACT_NANOSECONDS: u64 = 1 << 49;

struct Writer<'a> {
    out: &'a mut dyn Write,
    is_first: bool,
    /// What is taken off each time.
    origin_seconds: u64,
    /// The process and number of the current track.
    pid: u32,
    tid: u32,
}

/// A frame of a flame chart that has not ended yet.
struct Open {
    entry: EntryId,
    since: u64,
    /// Of the samples before it.
    weight_before: u64,
    /// Of the samples in which it is innermost.
    own_weight: u64,
}

fn microseconds(nanoseconds: u64) -> Amount {
    Unit {
        decimals: 3,
        ..Unit::NANOSECONDS
    }
    .amount(nanoseconds)
}

impl Writer<'_> {
    fn event(&mut self, event: impl serde::Serialize) -> Result<()> {
        self.out.write_all(if std::mem::take(&mut self.is_first) {
            b"\n"
        } else {
            b",\n"
        })?;
        Ok(serde_json::to_writer(&mut *self.out, &event).map_err(std::io::Error::from)?)
    }

    /// `series` is for reading the track back, since the lengths of its slices need not be their weights.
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
            version: VERSION,
            weight: profile.weight().to_string(),
            unit: unit.name(),
            decimals: unit.decimals(),
            thread: &profile.tables.strings[thread.name],
            pid: thread.pid,
            tid: thread.id,
            origin_seconds: self.origin_seconds,
        };
        let args = object! { name: format!("{}: {contents}", thread_title(profile, thread)), series: series };
        self.event(
            object! { ph: "M", name: "thread_name", pid: self.pid, tid: self.tid, args: args },
        )
    }

    fn slice(
        &mut self,
        category: &str,
        name: &str,
        time: TimeRange,
        args: impl serde::Serialize,
    ) -> Result<()> {
        let ts = microseconds(time.start.saturating_sub(self.origin_seconds * SECOND));
        let dur = microseconds(time.length());
        self.event(
            object! { ph: "X", cat: category, name: name, pid: self.pid, tid: self.tid, ts: ts, dur: dur, args: args },
        )
    }

    /// Each sample is as long as its weight if that is a time, and otherwise as the usual gap between samples.
    fn flame_chart(&mut self, profile: &Profile, samples: &[u32]) -> Result<()> {
        let time = |index: u32| profile.sample(index).time;
        let mut gaps: Vec<_> = samples
            .windows(2)
            .map(|pair| time(pair[1]) - time(pair[0]))
            .collect();
        gaps.sort_unstable();
        let usual_gap = gaps.get(gaps.len() / 2).copied().filter(|&gap| gap > 0);
        // Outermost first.
        let mut open = Vec::<Open>::new();
        let mut end = 0u64;
        let mut weight = 0;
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
            let length = match usual_gap {
                _ if *profile.unit() == Unit::NANOSECONDS => own,
                Some(usual) => usual.min(next_gap.unwrap_or(usual)).max(1),
                None => own.saturating_mul(1000),
            };
            // A timer's jitter is no pause.
            let start = sample
                .map(|sample| sample.time)
                .filter(|&time| time > end.saturating_add(length / 2))
                .unwrap_or(end);
            let stack = sample.map_or(Vec::new(), |sample| {
                profile.tables.stacks.to_vec(sample.stack)
            });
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
            open.extend(opened.map(|&entry| Open {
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

/// 0 if the times are exact as they are. Otherwise the second in which the first sample is.
fn origin_seconds(profiles: &[Profile]) -> u64 {
    let samples = profiles
        .iter()
        .flat_map(|profile| &profile.series.samples)
        .filter(|sample| sample.counts());
    samples
        .map(|sample| sample.time)
        .min()
        .filter(|&first| first >= EXACT_NANOSECONDS)
        .unwrap_or(0)
        / SECOND
}

pub fn write(out: &mut dyn Write, profiles: &[Profile]) -> Result<()> {
    write!(out, "{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[")?;
    let mut writer = Writer {
        out,
        is_first: true,
        origin_seconds: origin_seconds(profiles),
        pid: 0,
        tid: 0,
    };
    for profile in profiles {
        for (thread, samples) in profile.by_thread() {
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
                    .spelt_stack_of(index)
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
