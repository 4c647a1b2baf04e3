//! One self-contained page. The samples go in as compressed columns, none left out; the script in `page/` sums and draws.

mod about;
mod columns;
mod rows;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

pub use about::PageContext;
use base64::Engine;
use columns::{Columns, Places};
use rows::MOST_SPANS;

use crate::analysis::Bins;
use crate::diagnostics::{Result, Warning};
use crate::model::{Interner, Map, ModuleId, StrId, ThreadKey};
use crate::render::object;
use crate::render::text::{clean, duration};
use crate::reports::choices::WeightChoice;
use crate::reports::diff::Comparison;
use crate::reports::page::serialised_tree::SerialisedTrees;
use crate::reports::page::series::{PageSeries, ReportData};

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// Modules, each after those that it imports. They become one script, since a page in a file cannot load others.
const MODULES: [&str; 16] = [
    include_str!("page/dom.js"),
    include_str!("page/data.js"),
    include_str!("page/format.js"),
    include_str!("page/shape.js"),
    include_str!("page/state.js"),
    include_str!("page/command.js"),
    include_str!("page/sums.js"),
    include_str!("page/branches.js"),
    include_str!("page/scene.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/tree.js"),
    include_str!("page/table.js"),
    include_str!("page/source.js"),
    include_str!("page/latency.js"),
    include_str!("page/main.js"),
];

/// While a series has more rows than this, time is divided more coarsely, down to the fewest steps.
const MOST_ROWS: usize = 600_000;
const FEWEST_STEPS: usize = 20;

/// Gives some lines of a file, and those around them, by number. The module is one that was built from it.
pub type ReadLines<'a> = &'a mut dyn FnMut(&str, ModuleId, &[u32]) -> BTreeMap<u32, String>;

/// A page on all that `survey` offers. Source text goes in only if there is something to `read_lines` with.
pub fn write_report(
    out: &mut dyn Write,
    about: &PageContext,
    survey: &ReportData,
    read_lines: Option<ReadLines<'_>>,
) -> Result<()> {
    Page::new(about, survey, None).write(out, read_lines)
}

pub fn write_diff(out: &mut dyn Write, about: &PageContext, comparison: &Comparison) -> Result<()> {
    let choice = WeightChoice {
        weight: comparison.profile.weight().clone(),
        event: None,
    };
    let mut offer = PageSeries::of(choice, Arc::new(comparison.profile.clone()));
    offer.warnings = comparison.warnings().to_vec();
    Page::new(
        about,
        &ReportData {
            offers: vec![offer],
            ..ReportData::default()
        },
        Some(comparison),
    )
    .write(out, None)
}

struct Page<'a> {
    about: &'a PageContext,
    survey: &'a ReportData,
    comparison: Option<&'a Comparison>,
    outline: SerialisedTrees,
}

/// The rows of every offer, and the steps of time that they are in.
struct Encoded {
    bins: Option<Bins>,
    columns: Columns,
    /// By offer.
    places: Vec<Places>,
}

impl<'a> Page<'a> {
    fn new(
        about: &'a PageContext,
        survey: &'a ReportData,
        comparison: Option<&'a Comparison>,
    ) -> Self {
        let profiles: Vec<_> = survey.offers.iter().map(|offer| &*offer.profile).collect();
        Self {
            about,
            survey,
            comparison,
            outline: SerialisedTrees::of(&profiles, survey.has_lines),
        }
    }

    /// In the finest steps that leave few enough rows.
    fn encode(&self) -> Encoded {
        // A heap has been divided already, perhaps more coarsely.
        let heap_bins = self
            .survey
            .offers
            .iter()
            .filter_map(|offer| offer.profile.series.heap_facts.bins);
        let heap_width = heap_bins.map(|bins| bins.width).max().unwrap_or(1);
        let finest = |extent| Bins::of_width(extent, Bins::round(extent).width.max(heap_width));
        let mut bins = self.survey.extent.map(finest);
        'afresh: loop {
            let mut columns = Columns::default();
            let mut places = Vec::new();
            for (offer, &tree) in self.survey.offers.iter().zip(&self.outline.tree_of) {
                let rows = rows::rows(offer, &self.outline.trees[tree], bins, self.comparison);
                let is_too_fine =
                    |bins: &&mut Bins| rows.len() > MOST_ROWS && bins.count >= FEWEST_STEPS * 10;
                if let Some(bins) = bins.as_mut().filter(is_too_fine) {
                    bins.width = bins.width.saturating_mul(10);
                    bins.count = bins.count.div_ceil(10);
                    continue 'afresh;
                }
                places.push(columns.add_rows(&offer.profile, &rows));
            }
            return Encoded {
                bins,
                columns,
                places,
            };
        }
    }

    fn write(&self, out: &mut dyn Write, read_lines: Option<ReadLines<'_>>) -> Result<()> {
        let Self {
            survey, outline, ..
        } = self;
        let Encoded {
            bins,
            mut columns,
            places,
        } = self.encode();
        let mut files = Interner::default();
        files.intern(StrId::default());
        let file_numbers: Vec<_> = outline
            .sites
            .iter()
            .map(|site| u64::from(files.intern(site.file)))
            .collect();
        let sites = columns.add_sites(outline, |site| file_numbers[site]);
        let trees: Vec<_> = outline
            .trees
            .iter()
            .map(|tree| columns.add_tree(tree, outline))
            .collect();
        let series: Vec<_> = places
            .into_iter()
            .enumerate()
            .map(|(index, places)| self.series(index, places, bins))
            .collect();
        let spans = bins
            .filter(|_| (1..=MOST_SPANS).contains(&survey.spans.len()))
            .map(|bins| {
                object! {
                    names: Vec::from_iter(survey.span_names.iter().map(|name| clean(name))),
                    columns: columns.add_spans(&survey.spans, bins.start),
                    canBeNarrowed: !survey.picks_spans_by_rank,
                }
            });
        let functions = &outline.functions;
        let heaps = survey
            .offers
            .iter()
            .map(|offer| &offer.profile.series.heap_facts);
        let time = bins.zip(survey.extent).map(|(bins, extent)| {
            object! { start: bins.start.to_string(), length: extent.length(), step: bins.width, steps: bins.count }
        });
        let description = object! {
            about: self.about.to_json(),
            time: time,
            liveBytes: heaps.map(|facts| &facts.timeline[..]).find(|bytes| !bytes.is_empty()).unwrap_or_default(),
            names: Vec::from_iter(functions.iter().map(|function| clean(&function.label))),
            kins: Vec::from_iter(functions.iter().map(|function| function.kin)),
            isMine: Vec::from_iter(functions.iter().map(|function| u8::from(function.is_mine))),
            isMarker: Vec::from_iter(functions.iter().map(|function| u8::from(function.is_marker))),
            files: self.files(&files, read_lines),
            sites: sites,
            trees: trees,
            series: series,
            spans: spans,
            threads: Vec::from_iter(columns.threads.iter().map(|&key| self.thread(key))),
            comparison: self.comparison.map(|comparison| self.noise(comparison)),
            notes: self.notes(bins),
        };
        let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(4));
        // JSON has no raw newline, so one ends it. In base64, no name can close the element that holds the data.
        packed.write_all(&serde_json::to_vec(&description).map_err(std::io::Error::from)?)?;
        packed.write_all(b"\n")?;
        packed.write_all(&columns.bytes)?;
        let data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?);
        let lines = MODULES
            .iter()
            .flat_map(|module| module.lines())
            .filter(|line| !line.starts_with("import "));
        let script: Vec<_> = lines
            .map(|line| line.strip_prefix("export ").unwrap_or(line))
            .collect();
        let page = PAGE
            .replace("/*STYLE*/", STYLE)
            .replace("/*SCRIPT*/", &script.join("\n"))
            .replace("/*DATA*/", &data);
        Ok(out.write_all(page.as_bytes())?)
    }

    fn series(
        &self,
        index: usize,
        places: Places,
        bins: Option<Bins>,
    ) -> impl serde::Serialize + use<> {
        let offer = &self.survey.offers[index];
        let warning = |warning: &Warning| object! { text: clean(warning.message()).into_owned(), isNote: warning.is_note() };
        object! {
            label: clean(&offer.choice.label()).into_owned(),
            weight: offer.choice.weight.to_string(),
            hasWakers: offer.has_wakers,
            unit: clean(offer.unit.name()).into_owned(),
            decimals: offer.unit.decimals(),
            isHeap: offer.choice.weight.is_heap(),
            followsTime: offer.follows_time && bins.is_some(),
            followsThreads: offer.follows_threads,
            words: self.about.words_for(self.comparison.is_none().then_some(offer)),
            warnings: Vec::from_iter(offer.warnings.iter().map(warning)),
            whyEmpty: offer.why_empty.as_ref().map(|reason| Vec::from_iter(reason.lines().map(clean)).join(" ")),
            tree: self.outline.tree_of[index],
            columns: places,
        }
    }

    fn files(
        &self,
        files: &[StrId],
        mut read_lines: Option<ReadLines<'_>>,
    ) -> Vec<impl serde::Serialize + use<>> {
        let strings = &self.survey.offers[0].profile.tables.code.strings;
        let mut by_file: Map<StrId, (ModuleId, Vec<u32>)> = Map::default();
        for site in self.outline.sites.iter().filter(|site| site.line > 0) {
            let module = self.outline.functions[site.function as usize].module;
            by_file
                .entry(site.file)
                .or_insert((module, Vec::new()))
                .1
                .push(site.line);
        }
        let describe = |file: &StrId| {
            let path = &strings[*file];
            let lines = read_lines
                .as_mut()
                .zip(by_file.get(file))
                .map(|(read, (module, lines))| read(path, *module, lines));
            let text = lines
                .into_iter()
                .flatten()
                .map(|(number, text)| (number, crate::render::annotate::printable(&text)));
            object! { path: clean(path).into_owned(), text: text.collect::<BTreeMap<_, _>>() }
        };
        files.iter().map(describe).collect()
    }

    /// Under its last name, and with what `--thread` takes for it.
    fn thread(&self, key: ThreadKey) -> impl serde::Serialize + use<> {
        let name = self
            .survey
            .thread_names
            .get(&key)
            .map_or("".into(), |name| clean(name));
        let number = key.text(self.survey.ids_are_addresses);
        let is_known = key != ThreadKey::default() || !name.is_empty();
        let label = if is_known {
            format!("{name} ({number})")
        } else {
            String::new()
        };
        object! { label: label, argument: if is_known { number } else { String::new() } }
    }

    /// What tells a change from chance, and by function the place of its change in the command's table.
    fn noise(&self, comparison: &Comparison) -> impl serde::Serialize + use<> {
        let numbers: Map<_, _> = self
            .outline
            .functions
            .iter()
            .map(|function| &*function.label)
            .zip(0usize..)
            .collect();
        let changes = comparison.changes().into_iter().zip(0usize..).filter_map(|(change, rank)| {
            let verdict = object! { rank: rank, own: !change.own.is_noise, total: !change.total.is_noise };
            Some((*numbers.get(change.label())?, verdict))
        });
        object! {
            scale: comparison.scale,
            isNormalized: comparison.is_normalized(),
            bar: comparison.bar,
            variances: comparison.variances(),
            changes: changes.collect::<BTreeMap<_, _>>(),
        }
    }

    fn notes(&self, bins: Option<Bins>) -> Vec<String> {
        let step = |bins: Bins| {
            format!(
                "Time is in steps of {}, so a range starts and ends on one.",
                duration(bins.width)
            )
        };
        let too_many =
            "There are too many calls and waits for a latency view; `trace summary --timed` has them.".to_owned();
        bins.map(step)
            .into_iter()
            .chain((self.survey.spans.len() > MOST_SPANS).then_some(too_many))
            .collect()
    }
}
