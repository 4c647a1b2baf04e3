//! Reads back what `trace convert` adds to a Chrome trace to preserve its weights. Each track of
//! such an export holds a series: one weight of one thread.

use super::raw_event::ChromeEvent;
use crate::diagnostics::{Error, Result};
use crate::input::shared::timeline::{SpanTimeline, TrackItem, TrackItemKind};
use crate::model::{Catalog, EventKind, FrameId, KindId, Map, SECOND, Unit, Weight, parse_decimal};

/// The known versions of the export. Version 2 added `pid`, `tid` and `origin_seconds`.
const VERSIONS: std::ops::RangeInclusive<u32> = 1..=2;
/// The most decimal places that a series' weights may have.
const MAX_DECIMALS: u32 = 9;

/// What a track counts, from the arguments of its `thread_name`.
#[derive(serde::Deserialize)]
pub struct SeriesDescription {
    version: u32,
    #[serde(default)]
    weight: String,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    decimals: u32,
    #[serde(default)]
    pub thread: String,
    /// The real ids of the thread. A thread can have several tracks, so the `tid` of the track's
    /// events only numbers the track.
    pid: Option<u32>,
    tid: Option<u64>,
    /// The seconds that were subtracted from the times of the track's slices.
    #[serde(default)]
    origin_seconds: u64,
}

/// How to read the slices of one exported track.
#[derive(Clone, Copy)]
pub struct ExportedSeries {
    kind: KindId,
    decimals: u32,
    /// What to add to the times of its slices, in nanoseconds.
    origin: u64,
    /// The process and the id of the thread, if the export has them.
    pub ids: Option<(Option<u32>, u64)>,
}

/// The arguments of an exported slice, which has one of these two.
#[derive(serde::Deserialize)]
struct SliceArguments<'a> {
    /// The self weight of a frame in a flame chart.
    #[serde(borrow, default)]
    own: super::raw_event::RawJson<'a>,
    /// The stack of a span, innermost first.
    stack: Option<Vec<String>>,
}

/// The kind of event for each weight's name, with its decimal places. Tracks of the same weight
/// share a kind.
#[derive(Default)]
pub struct SeriesKinds(Map<String, (KindId, u32)>);

impl SeriesKinds {
    /// Checks a track's description, and declares the kind of its weight if that is new.
    pub fn declare(
        &mut self,
        catalog: &mut Catalog,
        description: &SeriesDescription,
    ) -> Result<ExportedSeries> {
        let &SeriesDescription {
            version,
            ref weight,
            ref unit,
            decimals,
            pid,
            tid,
            origin_seconds,
            ..
        } = description;
        if !VERSIONS.contains(&version) {
            let (oldest, newest) = VERSIONS.into_inner();
            return Err(Error::input(format!(
                "a Chrome trace from trace's export of version {version}; \
                 versions {oldest} to {newest} are known"
            )));
        }
        let origin = origin_seconds
            .checked_mul(SECOND)
            .filter(|_| decimals <= MAX_DECIMALS);
        let origin = origin.ok_or_else(|| {
            Error::input("the `decimals` or `origin_seconds` of a series is out of range")
        })?;
        let (kind, decimals) = *self.0.entry_ref(weight.as_str()).or_insert_with(|| {
            let unit = Unit {
                decimals,
                ..Unit::named(unit)
            };
            let sampled = !Weight::from(weight.as_str()).is_timed();
            (
                catalog.declare_kind(EventKind {
                    is_column: true,
                    sampled,
                    ..EventKind::sampled(weight, unit)
                }),
                decimals,
            )
        });
        Ok(ExportedSeries {
            kind,
            decimals,
            origin,
            ids: tid.map(|tid| (pid, tid)),
        })
    }
}

impl ExportedSeries {
    /// Adds a slice of this series. `None` if its arguments are not what an export has.
    pub fn add(
        self,
        catalog: &mut Catalog,
        timeline: &mut SpanTimeline,
        event: &ChromeEvent<'_>,
        item: TrackItem,
        frame: FrameId,
    ) -> Result<Option<()>> {
        let Ok(SliceArguments { own, stack }) = serde_json::from_str(event.args.json()) else {
            return Ok(None);
        };
        let item = TrackItem {
            kind: self.kind,
            time: item.time.saturating_add(self.origin),
            ..item
        };
        if let Some(names) = stack {
            let frames: Vec<_> = names.iter().map(|name| catalog.named_frame(name)).collect();
            return timeline
                .push(
                    TrackItem {
                        shape: TrackItemKind::Sample(catalog.stack(&frames)?),
                        ..item
                    },
                    &[],
                )
                .map(Some);
        }
        let weight = parse_decimal(own.json(), 10u64.pow(self.decimals))
            .and_then(|weight| u64::try_from(weight).ok());
        let push = |weight: u64| {
            timeline.push(
                TrackItem {
                    shape: TrackItemKind::WeightedCall(frame),
                    ..item
                },
                &[&weight.to_ne_bytes()],
            )
        };
        weight.map(push).transpose()
    }
}
