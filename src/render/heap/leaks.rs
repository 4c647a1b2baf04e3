//! The flat list of leaks that `trace memory --leaks` starts with.

use std::io::Write;

use serde::Serialize;

use crate::diagnostics::{Result, counted};
use crate::model::base_name;
use crate::profile::Profile;
use crate::render::object;
use crate::render::text::{Paint, bytes, escape_controls, percent};
use crate::reports::heap::leaks::{CodePlace, Leak, LeakList};

/// Writes a line for each leak, and a blank line after them. `profile` is the whole of which they
/// are parts.
pub fn write_text(
    out: &mut dyn Write,
    list: &LeakList,
    profile: &Profile,
    paint: Paint,
) -> Result<()> {
    let facts = &profile.series.heap_facts;
    let blocks = |Leak { usage, .. }: &Leak| match usage.allocations {
        _ if facts.lacks_blocks => String::new(),
        0 => counted(usage.leaked_blocks, "block"),
        made => format!("{} of {}", usage.leaked_blocks, counted(made, "block")),
    };
    let width = list
        .leaks
        .iter()
        .map(|leak| blocks(leak).len())
        .max()
        .unwrap_or(0);
    for alike in list.leaks.chunk_by(|a, b| a.is_lost() == b.is_lost()) {
        let title = match alike[0].is_lost() {
            true => "Leaked, with no pointer left to it:",
            false if facts.sample_interval.is_some() => {
                "Not freed, as estimated from samples, and perhaps still in use:"
            }
            false => "Not freed, and perhaps still in use:",
        };
        writeln!(out, "{}", paint.bold(title))?;
        for leak in alike {
            let share = percent(leak.usage.leaked, profile.total());
            let callers: String = leak
                .callers
                .iter()
                .map(|caller| format!(" <- {}", place_text(caller)))
                .collect();
            writeln!(
                out,
                "{}  {:>width$}  {}{}",
                paint.heat(share, format_args!("{:>10}", bytes(leak.usage.leaked))),
                blocks(leak),
                paint.name(share, &place_text(&leak.place)),
                paint.dim(callers)
            )?;
            if let Some(text) = structure_text(leak) {
                writeln!(out, "{:10}  {:width$}  {}", "", "", paint.dim(text))?;
            }
        }
    }
    if list.omitted > 0 {
        let rest = format!(
            "{:>10}  from {}",
            bytes(list.omitted_bytes),
            counted(list.omitted, "more place")
        );
        writeln!(out, "{}", paint.dim(rest))?;
    }
    if !list.leaks.is_empty() {
        writeln!(out)?;
    }
    Ok(())
}

fn place_text(place: &CodePlace) -> String {
    let position = place.file.as_deref().zip(place.line);
    let position = position.map(|(file, line)| format!(" {}:{line}", base_name(file)));
    escape_controls(&format!(
        "{}{}",
        place.function,
        position.unwrap_or_default()
    ))
    .into_owned()
}

/// Says what part a leak has in a lost structure, unless its blocks stand alone.
fn structure_text(Leak { usage, .. }: &Leak) -> Option<String> {
    let direct = usage.lost - usage.indirectly_lost;
    let mut parts = Vec::new();
    if usage.lost_behind > 0 {
        let [direct, behind] = [direct, usage.lost_behind].map(bytes);
        parts.push(format!("{direct} directly, and {behind} hangs off that"));
    }
    match usage.indirectly_lost {
        0 => {}
        _ if direct == 0 => parts.push("indirectly, as only other lost blocks point to it".into()),
        indirect => parts.push(format!("{} indirectly", bytes(indirect))),
    }
    (!parts.is_empty()).then(|| format!("lost {}", parts.join("; ")))
}

pub fn json(list: &LeakList) -> impl Serialize {
    let place = |place: &CodePlace| {
        object! { function: place.function.clone(), file: place.file.clone(), line: place.line }
    };
    let leak = |leak: &Leak| {
        object! {
            function: leak.place.function.clone(),
            file: leak.place.file.clone(),
            line: leak.place.line,
            callers: Vec::from_iter(leak.callers.iter().map(place)),
            is_lost: leak.is_lost(),
            bytes: leak.usage.leaked,
            blocks: leak.usage.leaked_blocks,
            allocations: leak.usage.allocations,
            indirect_bytes: leak.usage.indirectly_lost,
            bytes_behind: leak.usage.lost_behind,
        }
    };
    Vec::from_iter(list.leaks.iter().map(leak))
}
