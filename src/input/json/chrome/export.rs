//! What `trace convert` adds to a Chrome trace so that its weights can be read back.

use super::raw::Event;
use crate::input::timeline::{Item, Shape, Timeline};
use crate::model::{Catalog, Error, FrameId, Kind, KindId, Map, Result, Unit, Weight, parse_decimal};

const VERSION: u32 = 1;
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
}

#[derive(Clone, Copy)]
pub struct Series {
    kind: KindId,
    decimals: u32,
}

#[derive(serde::Deserialize)]
struct Arguments<'a> {
    /// Of a frame of a flame chart, without its callees.
    #[serde(borrow, default)]
    own: super::raw::Raw<'a>,
    /// Of a span, innermost first.
    stack: Option<Vec<String>>,
}

/// By weight. The tracks of one weight share a kind.
#[derive(Default)]
pub struct KnownSeries(Map<String, Series>);

impl KnownSeries {
    pub fn declare(&mut self, catalog: &mut Catalog, description: &Description) -> Result<Series> {
        let &Description { version, ref weight, ref unit, decimals, .. } = description;
        if version != VERSION || decimals > MOST_DECIMALS {
            return Err(Error::input(format!(
                "a Chrome trace from trace's export of version {version}; only {VERSION} is known"
            )));
        }
        Ok(*self.0.entry_ref(weight.as_str()).or_insert_with(|| {
            let unit = Unit { decimals, ..Unit::named(unit) };
            let sampled = !Weight::from(weight.as_str()).is_timed();
            Series { kind: catalog.declare(Kind { is_column: true, sampled, ..Kind::sampled(weight, unit) }), decimals }
        }))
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
        let Ok(Arguments { own, stack }) = serde_json::from_str(event.args.json()) else { return Ok(None) };
        let item = Item { kind: self.kind, ..item };
        if let Some(names) = stack {
            let frames: Vec<_> = names.iter().map(|name| catalog.named_frame(name)).collect();
            return timeline.push(Item { shape: Shape::Sample(catalog.stack(&frames)?), ..item }, &[]).map(Some);
        }
        let weight = parse_decimal(own.json(), 10u64.pow(self.decimals)).and_then(|weight| u64::try_from(weight).ok());
        let push =
            |weight: u64| timeline.push(Item { shape: Shape::WeighedCall(frame), ..item }, &[&weight.to_ne_bytes()]);
        weight.map(push).transpose()
    }
}
