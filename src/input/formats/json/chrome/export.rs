//! What `trace convert` adds to a Chrome trace so that its weights can be read back.

use super::raw::Event;
use crate::diagnostics::{Error, Result};
use crate::input::shared::timeline::{Item, Shape, Timeline};
use crate::model::{Catalog, EventKind, FrameId, KindId, Map, SECOND, Unit, Weight, parse_decimal};

/// Version 2 added `pid`, `tid` and `origin_seconds`.
const VERSIONS: std::ops::RangeInclusive<u32> = 1..=2;
const MOST_DECIMALS: u32 = 9;

/// What a track counts, from the arguments of its `thread_name`.
#[derive(serde::Deserialize)]
pub struct Description {
    version: u32,
    #[serde(default)]
    weight: String,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    decimals: u32,
    #[serde(default)]
    pub thread: String,
    /// Those of the thread. A thread can have several tracks, so the track's own `tid` is only its number.
    pid: Option<u32>,
    tid: Option<u64>,
    /// What has been taken off the times of the track's slices.
    #[serde(default)]
    origin_seconds: u64,
}

#[derive(Clone, Copy)]
pub struct Series {
    kind: KindId,
    decimals: u32,
    /// In nanoseconds.
    origin: u64,
    /// The process and the id of the thread, if the export has them.
    pub ids: Option<(Option<u32>, u64)>,
}

#[derive(serde::Deserialize)]
struct Arguments<'a> {
    /// Of a frame of a flame chart, without its callees.
    #[serde(borrow, default)]
    own: super::raw::Raw<'a>,
    /// Of a span, innermost first.
    stack: Option<Vec<String>>,
}

/// By weight, the kind that its tracks share and the decimals of that.
#[derive(Default)]
pub struct KnownSeries(Map<String, (KindId, u32)>);

impl KnownSeries {
    pub fn declare(&mut self, catalog: &mut Catalog, description: &Description) -> Result<Series> {
        let &Description {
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
                "a Chrome trace from trace's export of version {version}; versions {oldest} to {newest} are known"
            )));
        }
        let origin = origin_seconds
            .checked_mul(SECOND)
            .filter(|_| decimals <= MOST_DECIMALS);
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
                catalog.declare(EventKind {
                    is_column: true,
                    sampled,
                    ..EventKind::sampled(weight, unit)
                }),
                decimals,
            )
        });
        Ok(Series {
            kind,
            decimals,
            origin,
            ids: tid.map(|tid| (pid, tid)),
        })
    }
}

impl Series {
    /// Adds a slice of this series. `None` if its arguments are not what an export has.
    pub fn add(
        self,
        catalog: &mut Catalog,
        timeline: &mut Timeline,
        event: &Event<'_>,
        item: Item,
        frame: FrameId,
    ) -> Result<Option<()>> {
        let Ok(Arguments { own, stack }) = serde_json::from_str(event.args.json()) else {
            return Ok(None);
        };
        let item = Item {
            kind: self.kind,
            time: item.time.saturating_add(self.origin),
            ..item
        };
        if let Some(names) = stack {
            let frames: Vec<_> = names.iter().map(|name| catalog.named_frame(name)).collect();
            return timeline
                .push(
                    Item {
                        shape: Shape::Sample(catalog.stack(&frames)?),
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
                Item {
                    shape: Shape::WeighedCall(frame),
                    ..item
                },
                &[&weight.to_ne_bytes()],
            )
        };
        weight.map(push).transpose()
    }
}
