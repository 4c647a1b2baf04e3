//! One self-contained page. The profile goes in as compressed columns; the script in `page/` only sums and draws.

mod columns;

use std::io::Write;

use base64::Engine;
use columns::{Columns, Rows};

use super::object;
use super::text::{clean, duration, percent};
use crate::analysis::Bins;
use crate::model::{Result, Set, Unit, Warning, Weight};
use crate::profile::{Comparison, Outline, Profile, SMALL_SHARE};

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// Modules, each after those that it imports. They become one script, since a page in a file cannot load others.
const MODULES: [&str; 11] = [
    include_str!("page/dom.js"),
    include_str!("page/data.js"),
    include_str!("page/format.js"),
    include_str!("page/state.js"),
    include_str!("page/sums.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/tree.js"),
    include_str!("page/table.js"),
    include_str!("page/latency.js"),
    include_str!("page/main.js"),
];

/// Beyond this many rows, time is divided more coarsely.
const MOST_ROWS: usize = 1 << 20;

/// What the page says of itself, and the pieces of the command that it offers, each quoted for a shell.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub title: String,
    /// What follows the command's name, other than what the page can choose.
    pub arguments: Vec<String>,
    /// The user's own choice of time and of threads, which one made in the page replaces.
    pub slice_arguments: Vec<String>,
    pub thread_arguments: Vec<String>,
    /// Whether the timeline starts where `+0s` does.
    pub starts_at_zero: bool,
}

/// A page on `profiles`, which are views of one recording. It opens on the first.
pub fn write_report(out: &mut dyn Write, about: &About, profiles: &[Profile]) -> Result<()> {
    write_page(out, about, profiles, None)
}

pub fn write_diff(out: &mut dyn Write, about: &About, comparison: &Comparison) -> Result<()> {
    write_page(out, about, std::slice::from_ref(&comparison.profile), Some(comparison))
}

fn write_page(out: &mut dyn Write, about: &About, profiles: &[Profile], comparison: Option<&Comparison>) -> Result<()> {
    let first = &profiles[0];
    let outlines: Vec<_> = profiles.iter().map(Outline::of).collect();
    // A heap has been divided already, perhaps more coarsely.
    let heap_width =
        profiles.iter().filter_map(|profile| Some(profile.series.heap_facts.bins?.width)).max().unwrap_or(1);
    let divide = |extent| Bins::of_width(extent, Bins::round(extent).width.max(heap_width));
    let mut bins = first.extent.filter(|_| comparison.is_none()).map(divide);
    let rows = loop {
        let rows: Vec<_> = profiles
            .iter()
            .zip(&outlines)
            .map(|(profile, outline)| Rows::new(profile, outline, bins, comparison))
            .collect();
        match &mut bins {
            Some(bins) if rows.iter().map(Rows::len).sum::<usize>() > MOST_ROWS && bins.count > 200 => {
                bins.width = bins.width.saturating_mul(10);
                bins.count = bins.count.div_ceil(10);
            }
            _ => break rows,
        }
    };
    let mut notes: Vec<_> = bins
        .iter()
        .map(|bins| format!("Time is in steps of {}, so a range starts and ends on one.", duration(bins.width)))
        .collect();
    let mut columns = Columns::new();
    let mut series = Vec::new();
    for ((profile, outline), rows) in profiles.iter().zip(&outlines).zip(&rows) {
        if outline.elided_weight > 0 {
            notes.push(format!(
                "To keep this page small, branches under {}% of {} show [...] for their middle frames. That touches {:.1}% of the weight. \
                 Totals and self figures stay exact; the inclusive figures of functions in those branches are too low.",
                SMALL_SHARE * 100.0,
                profile.weight(),
                percent(outline.elided_weight, profile.total())
            ));
        }
        series.push(
            object! { choices: choices(profile, comparison.is_some()), columns: columns.add(profile, outline, rows) },
        );
    }
    let warning =
        |warning: &Warning| object! { text: clean(warning.message()).into_owned(), isNote: warning.is_note() };
    let mut said = Set::default();
    let warnings = profiles.iter().flat_map(Profile::warnings).filter(|warning| said.insert(warning.message()));
    let noise = comparison.map(|comparison| {
        let real = comparison.changes().into_iter().filter_map(|change| Some((columns.name_of(change.label())?, [!change.own.is_noise, !change.total.is_noise])));
        object! { scale: comparison.scale, bar: comparison.bar, variances: comparison.variances(), isReal: real.collect::<std::collections::BTreeMap<_, _>>() }
    });
    let description = object! {
        about: about,
        time: bins.map(|bins| object! { start: bins.start.to_string(), step: bins.width, steps: bins.count }),
        liveBytes: profiles.iter().map(|profile| &profile.series.heap_facts.timeline[..]).find(|bytes| !bytes.is_empty()).unwrap_or_default(),
        names: &columns.names,
        threads: &columns.threads,
        spanNames: &columns.span_names,
        series: series,
        comparison: noise,
        warnings: warnings.map(warning).collect::<Vec<_>>(),
        notes: notes,
    };
    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(3));
    // JSON has no raw newline, so one ends it. In base64, no name can close the element that holds the data.
    packed.write_all(&serde_json::to_vec(&description).map_err(std::io::Error::from)?)?;
    packed.write_all(b"\n")?;
    packed.write_all(&columns.bytes)?;
    let data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?);
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let script: Vec<_> = lines.map(|line| line.strip_prefix("export ").unwrap_or(line)).collect();
    let page = PAGE.replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &script.join("\n")).replace("/*DATA*/", &data);
    Ok(out.write_all(page.as_bytes())?)
}

/// The weights that a profile's rows can give: its own, and for periods the number of samples.
fn choices(profile: &Profile, is_comparison: bool) -> Vec<impl serde::Serialize + use<>> {
    let event = profile.series.event.as_deref();
    let is_period = *profile.weight() == Weight::Period;
    let mut weights = vec![(
        if is_period && *profile.unit() == Unit::SAMPLES { &Weight::Samples } else { profile.weight() },
        profile.unit().clone(),
        "weight",
    )];
    if is_period && !is_comparison && profile.unit().measure != Unit::SAMPLES.measure {
        weights.push((&Weight::Samples, Unit::SAMPLES, "hits"));
    }
    let choice = |(weight, unit, column): (&Weight, Unit, &'static str)| {
        object! {
            label: clean(&event.map_or(weight.to_string(), |event| format!("{event}: {weight}"))).into_owned(),
            weight: weight.to_string(),
            event: event.map(str::to_owned),
            unit: clean(unit.name()).into_owned(),
            decimals: unit.decimals(),
            column: column,
            isHeap: weight.is_heap(),
            // The peak of a range is not a sum over that range.
            followsTime: *weight != Weight::Peak,
        }
    };
    weights.into_iter().map(choice).collect()
}
