//! Writes the report as one self-contained HTML page. Every sample goes into it, in compressed
//! columns, and the script in `page/` sums and draws them. `page/data.js` reads what is written
//! here.

mod columns;
mod context;
mod rows;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use base64::Engine;
use columns::{ColumnRefs, ColumnWriter};
pub use context::PageContext;
use rows::MAX_SPANS;

use crate::analysis::Bins;
use crate::diagnostics::{Result, Warning};
use crate::model::{Interner, Map, ModuleId, StrId, ThreadKey};
use crate::render::object;
use crate::render::text::{duration, escape_controls};
use crate::reports::choices::WeightChoice;
use crate::reports::diff::Comparison;
use crate::reports::page::serialised_tree::SerialisedTrees;
use crate::reports::page::series::{PageSeries, ReportData};

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// The script's modules, each after those that it imports. They are joined into one script, since a
/// page that is opened from a file cannot load others.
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

/// While a series has more rows than this, the steps of time are made ten times wider.
const MAX_ROWS: usize = 600_000;
/// Time is never made so coarse that it has fewer steps than this.
const MIN_STEPS: usize = 20;

/// Reads source text: given a file, a module that was built from it and some line numbers, it
/// returns those lines and the ones around them, by number.
pub type ReadLines<'a> = &'a mut dyn FnMut(&str, ModuleId, &[u32]) -> BTreeMap<u32, String>;

/// Writes the page for all the series of `report`. Source text goes in only if `read_lines` is
/// given.
pub fn write_report(
    out: &mut dyn Write,
    context: &PageContext,
    report: &ReportData,
    read_lines: Option<ReadLines<'_>>,
) -> Result<()> {
    Page::new(context, report, None).write(out, read_lines)
}

/// Writes the page for a comparison, which has one series with the samples of both sides.
pub fn write_diff(
    out: &mut dyn Write,
    context: &PageContext,
    comparison: &Comparison,
) -> Result<()> {
    let choice = WeightChoice {
        weight: comparison.profile.weight().clone(),
        event: None,
    };
    let mut series = PageSeries::of(choice, Arc::new(comparison.profile.clone()));
    series.warnings = comparison.warnings().to_vec();
    Page::new(
        context,
        &ReportData {
            series: vec![series],
            ..ReportData::default()
        },
        Some(comparison),
    )
    .write(out, None)
}

/// All that goes into one page.
struct Page<'a> {
    context: &'a PageContext,
    report: &'a ReportData,
    comparison: Option<&'a Comparison>,
    call_trees: SerialisedTrees,
}

/// The rows of every series, and the steps of time that they are in.
struct EncodedRows {
    bins: Option<Bins>,
    columns: ColumnWriter,
    /// The columns of each series, in the order of the series.
    column_refs: Vec<ColumnRefs>,
}

impl<'a> Page<'a> {
    fn new(
        context: &'a PageContext,
        report: &'a ReportData,
        comparison: Option<&'a Comparison>,
    ) -> Self {
        let profiles: Vec<_> = report
            .series
            .iter()
            .map(|series| &*series.profile)
            .collect();
        Self {
            context,
            report,
            comparison,
            call_trees: SerialisedTrees::of(&profiles, report.has_lines),
        }
    }

    /// Encodes the rows of every series, in the finest steps of time that leave few enough of them.
    fn encode(&self) -> EncodedRows {
        // A heap's history is in bins already, which may be wider than the page would choose.
        let heap_bins = self
            .report
            .series
            .iter()
            .filter_map(|series| series.profile.series.heap_facts.bins);
        let heap_width = heap_bins.map(|bins| bins.width).max().unwrap_or(1);
        let finest = |extent| Bins::of_width(extent, Bins::round(extent).width.max(heap_width));
        let mut bins = self.report.extent.map(finest);
        'coarser: loop {
            let mut columns = ColumnWriter::default();
            let mut column_refs = Vec::new();
            for (series, &tree) in self.report.series.iter().zip(&self.call_trees.tree_of) {
                let rows = rows::rows(series, &self.call_trees.trees[tree], bins, self.comparison);
                let is_too_fine =
                    |bins: &&mut Bins| rows.len() > MAX_ROWS && bins.count >= MIN_STEPS * 10;
                if let Some(bins) = bins.as_mut().filter(is_too_fine) {
                    bins.width = bins.width.saturating_mul(10);
                    bins.count = bins.count.div_ceil(10);
                    continue 'coarser;
                }
                column_refs.push(columns.add_rows(&series.profile, &rows));
            }
            return EncodedRows {
                bins,
                columns,
                column_refs,
            };
        }
    }

    fn write(&self, out: &mut dyn Write, read_lines: Option<ReadLines<'_>>) -> Result<()> {
        let Self {
            report, call_trees, ..
        } = self;
        let EncodedRows {
            bins,
            mut columns,
            column_refs,
        } = self.encode();
        let mut files = Interner::default();
        files.intern(StrId::default());
        let file_numbers: Vec<_> = call_trees
            .sites
            .iter()
            .map(|site| u64::from(files.intern(site.file)))
            .collect();
        let sites = columns.add_sites(call_trees, |site| file_numbers[site]);
        let trees: Vec<_> = call_trees
            .trees
            .iter()
            .map(|tree| columns.add_tree(tree, call_trees))
            .collect();
        let series: Vec<_> = column_refs
            .into_iter()
            .enumerate()
            .map(|(index, column_refs)| self.series(index, column_refs, bins))
            .collect();
        let spans = bins
            .filter(|_| (1..=MAX_SPANS).contains(&report.spans.len()))
            .map(|bins| {
                object! {
                    names: Vec::from_iter(report.span_names.iter().map(|name| escape_controls(name))),
                    columns: columns.add_spans(&report.spans, bins.start),
                    canBeNarrowed: !report.picks_spans_by_rank,
                }
            });
        let functions = &call_trees.functions;
        let mut heaps = report
            .series
            .iter()
            .map(|series| &series.profile.series.heap_facts);
        let timed_heap = heaps.find(|facts| !facts.timeline.is_empty());
        let resident = timed_heap.and_then(|facts| facts.resident.as_ref());
        let time = bins.zip(report.extent).map(|(bins, extent)| {
            object! {
                start: bins.start.to_string(),
                length: extent.length(),
                step: bins.width,
                steps: bins.count,
            }
        });
        let description = object! {
            about: self.context.to_json(),
            time: time,
            liveBytes: timed_heap.map_or(&[][..], |facts| &facts.timeline),
            residentBytes: resident.map_or(&[][..], |resident| &resident.timeline),
            names: Vec::from_iter(functions.iter().map(|function| escape_controls(&function.label))),
            kins: Vec::from_iter(functions.iter().map(|function| function.recursion_key)),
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
        // JSON has no raw newline, so one ends it. In base64, no name can close the element that
        // holds the data.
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

    /// The `Series` object of `page/data.js`, for the series at `index`.
    fn series(
        &self,
        index: usize,
        column_refs: ColumnRefs,
        bins: Option<Bins>,
    ) -> impl serde::Serialize + use<> {
        let series = &self.report.series[index];
        let warning = |warning: &Warning| {
            object! { text: escape_controls(warning.message()).into_owned(), isNote: warning.is_note() }
        };
        let label = |is_scanned| escape_controls(&series.choice.label(is_scanned)).into_owned();
        let one_line =
            |reason: &String| Vec::from_iter(reason.lines().map(escape_controls)).join(" ");
        object! {
            label: label(true),
            shownLabel: label(series.profile.tells_leaks()),
            weight: series.choice.weight.to_string(),
            hasWakers: series.has_wakers,
            unit: escape_controls(series.unit.name()).into_owned(),
            decimals: series.unit.decimals(),
            isHeap: series.choice.weight.is_heap(),
            isLevel: series.choice.weight.is_level(),
            countsEarlier: series.choice.weight.is_level() && !series.profile.series.heap_facts.is_born_in_slice,
            followsTime: series.follows_time && bins.is_some(),
            followsThreads: series.follows_threads,
            words: self.context.words_for(self.comparison.is_none().then_some(series)),
            warnings: Vec::from_iter(series.warnings.iter().map(warning)),
            whyEmpty: series.why_empty.as_ref().map(one_line),
            tree: self.call_trees.tree_of[index],
            columns: column_refs,
        }
    }

    /// The path of each source file and, if there is a reader, the text of its lines that have
    /// weight.
    fn files(
        &self,
        files: &[StrId],
        mut read_lines: Option<ReadLines<'_>>,
    ) -> Vec<impl serde::Serialize + use<>> {
        let strings = &self.report.series[0].profile.tables.code.strings;
        let mut by_file: Map<StrId, (ModuleId, Vec<u32>)> = Map::default();
        for site in self.call_trees.sites.iter().filter(|site| site.line > 0) {
            let module = self.call_trees.functions[site.function as usize].module;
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
            object! { path: escape_controls(path).into_owned(), text: text.collect::<BTreeMap<_, _>>() }
        };
        files.iter().map(describe).collect()
    }

    /// A thread's label, which has the last of its names, and the value that `--thread` takes for
    /// it.
    fn thread(&self, key: ThreadKey) -> impl serde::Serialize + use<> {
        let name = self
            .report
            .thread_names
            .get(&key)
            .map_or("".into(), |name| escape_controls(name));
        let number = key.text(self.report.ids_are_addresses);
        let is_known = key != ThreadKey::default() || !name.is_empty();
        let label = if is_known {
            format!("{name} ({number})")
        } else {
            String::new()
        };
        object! { label: label, argument: if is_known { number } else { String::new() } }
    }

    /// The `Noise` object of `page/data.js`: the statistics that tell a real change from sampling
    /// noise, and each function's rank in the table of `trace diff`.
    fn noise(&self, comparison: &Comparison) -> impl serde::Serialize + use<> {
        let numbers: Map<_, _> = self
            .call_trees
            .functions
            .iter()
            .map(|function| &*function.label)
            .zip(0usize..)
            .collect();
        let changes =
            comparison
                .changes()
                .into_iter()
                .zip(0usize..)
                .filter_map(|(change, rank)| {
                    let (own, total) = (!change.own.is_noise, !change.total.is_noise);
                    let verdict = object! { rank: rank, own: own, total: total };
                    Some((*numbers.get(change.label())?, verdict))
                });
        object! {
            scale: comparison.scale,
            isNormalized: comparison.is_normalized(),
            bar: comparison.z_threshold,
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
        let too_many = "There are too many calls and waits for a latency view; \
                        `trace summary --timed` has them."
            .to_owned();
        bins.map(step)
            .into_iter()
            .chain((self.report.spans.len() > MAX_SPANS).then_some(too_many))
            .collect()
    }
}
