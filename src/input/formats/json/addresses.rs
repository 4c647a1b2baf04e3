//! Reads stacks of raw addresses, with the text of `/proc/PID/maps` to assign them to modules:
//!
//! ```text
//! {"exe": "/bin/demo", "maps": "00400000-00401000 r-xp ...", "samples": [[4198694, 4198801]]}
//! ```

use super::keys::has_top_key;
use super::whole::{parse, text};
use crate::diagnostics::Result;
use crate::input::shared::maps;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Conventions, Event, EventKind, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "JSON of addresses and maps",
    recognise: |head| {
        has_top_key(head, "maps", "\"")
            || (has_top_key(head, "exe", "\"") && has_top_key(head, "samples", "["))
    },
    read,
    conventions: &Conventions::COUNTS,
};

/// The parts of the file that we use.
#[derive(serde::Deserialize)]
struct AddressStacks {
    maps: String,
    /// The addresses of each sample, innermost first.
    samples: Vec<Vec<u64>>,
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let profile: AddressStacks = parse(&text(source)?)?;
    let kind = catalog.declare_kind(EventKind::sampled("samples", Unit::SAMPLES));
    let space = maps::address_space(catalog, &profile.maps, source.offset())?;
    catalog.frame_pointer_walk = true;
    for addresses in &profile.samples {
        let stack = maps::stack(catalog, &space, addresses, true)?;
        sink.event(catalog, &Event::new(kind, stack))?;
    }
    Ok(())
}
