//! `trace top`, which prints tables of the heaviest functions.

use crate::cli::console::{Console, with_progress};
use crate::cli::group_by::GroupBy;
use crate::cli::options::ReportFlags;
use crate::cli::output::OutputKind;
use crate::diagnostics::{ReportNotice, Result};
use crate::model::Map;
use crate::profile::query::Query;
use crate::profile::{EntryId, Granularity, Grouping, Profile, Section};
use crate::recording::{Retain, load};
use crate::render::top::FunctionTable;
use crate::render::{Syntax, side_by_side, top};
use crate::reports::side_by_side::SideBySide;
use crate::reports::top::{Relation, functions, rows_named};
use crate::reports::waits::sites::{self, CallerShare};
use crate::ui::flags::one_of;

/// The value of `--sort`, which `trace diff` and `trace compare` have too.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SortColumn {
    #[value(name = "self")]
    Own,
    Total,
}

#[derive(clap::Args)]
pub struct TopArgs {
    /// Show N rows; 0 shows all
    #[arg(short = 'n', long, value_name = "N", default_value = "30")]
    top: usize,
    /// What a row stands for
    #[arg(
        long,
        value_name = "WHAT",
        default_value = "function",
        value_parser = one_of::<Granularity>()
    )]
    by: Granularity,
    /// The column to sort by [default: self, but total with --under and --callers]
    #[arg(long, value_name = "COLUMN")]
    sort: Option<SortColumn>,
    /// Show a table for each of these
    #[arg(short, long, value_name = "WHAT", default_value = "none")]
    group_by: GroupBy,
    /// Show tables for only the N heaviest threads, or other groups
    #[arg(long, value_name = "N")]
    busiest: Option<std::num::NonZeroUsize>,
    /// Show what FUNCTION calls directly, as shares of all samples (repeatable)
    #[arg(long, value_name = "FUNCTION", conflicts_with = "callers")]
    under: Vec<String>,
    /// Show what calls FUNCTION directly, as shares of all samples (repeatable)
    #[arg(long, value_name = "FUNCTION")]
    callers: Vec<String>,
    /// Show self time in system libraries, by the two nearest callers outside them
    #[arg(long, conflicts_with_all = ["under", "callers"])]
    libc: bool,
    /// Show a column for each event that was recorded, sorted by the first or by the one that -t
    /// names
    #[arg(long, conflicts_with_all = ["under", "callers", "libc", "group_by", "busiest"])]
    side_by_side: bool,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    common: ReportFlags,
}

impl TopArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let syntax = self.common.output.syntax(self.format)?;
        let mut query = self.common.query()?;
        let by_thread = self.busiest.is_some() && self.group_by == GroupBy::NONE;
        query.view = if by_thread {
            query.view.group_by(Grouping::Thread)
        } else {
            self.group_by.apply(query.view)
        };
        query.view.frame_format.granularity = self.by;
        query.view.rules.library_callers = self.libc;
        if self.side_by_side {
            return self.compare_events(console, &query, syntax);
        }
        query.view.events.prefers_ticks = true;
        let (profile, purposes) = match self.by == Granularity::Cause && syntax == Syntax::Text {
            true => by_cause_with_purposes(console, &query)?,
            false => (console.profile(&query)?, Map::default()),
        };
        let mut tables = self.tables(&profile, console);
        tables[0].purposes = purposes;
        if self.libc && tables[0].rows.is_empty() && profile.why_empty().is_none() {
            console.note(ReportNotice::NoSystemLibrary);
        }
        if matches!(self.by, Granularity::File | Granularity::Module)
            && tables[0].omitted == 0
            && matches!(&tables[0].rows[..], [row] if row.name() == "[unknown]")
        {
            let what = if self.by == Granularity::File {
                "source files"
            } else {
                "modules"
            };
            console.note(ReportNotice::NoPlaces { what });
        }
        self.common
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text if profile.why_empty().is_some() => Ok(()),
                Syntax::Text => top::write_text(sink.out, &profile, &tables, sink.paint),
                Syntax::Json => top::write_json(sink.out, &profile, &tables),
                Syntax::Csv => top::write_csv(sink.out, &profile, &tables),
            })
    }

    /// Runs `--side-by-side`, which has a column for each recorded event.
    fn compare_events(&self, console: &mut Console, query: &Query, syntax: Syntax) -> Result<()> {
        let recording = with_progress(&query.inputs.progress, || {
            load(&query.inputs, Retain::every_weight(&query.view))
        })?;
        let events = SideBySide::new(&recording, &query.view)?;
        events
            .profiles
            .iter()
            .for_each(|profile| console.note_profile(profile));
        let by_total = self.sort == Some(SortColumn::Total);
        let mut rows = events.rows(by_total);
        let omitted = if self.top == 0 {
            0
        } else {
            rows.len().saturating_sub(self.top)
        };
        rows.truncate(rows.len() - omitted);
        let table = side_by_side::EventTable {
            events: &events,
            rows,
            omitted,
        };
        self.common
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => table.write_text(sink.out, by_total, sink.paint),
                Syntax::Json => table.write_json(sink.out),
                Syntax::Csv => table.write_csv(sink.out),
            })
    }

    /// The table of the whole profile, followed by one for each group and for each function that
    /// `--under` or `--callers` names.
    fn tables<'p>(&self, profile: &'p Profile, console: &mut Console) -> Vec<FunctionTable<'p>> {
        let named: Vec<_> = self
            .under
            .iter()
            .chain(&self.callers)
            .map(|name| (name, rows_named(profile, name)))
            .collect();
        for (name, _) in named
            .iter()
            .filter(|(_, functions)| functions.is_empty() && profile.why_empty().is_none())
        {
            console.note(ReportNotice::NoSuchFunction {
                name: (*name).clone(),
            });
        }
        let table = |title: String, samples: &[u32], named: &[EntryId]| {
            let relation = match (&self.under[..], &self.callers[..]) {
                ([], []) => Relation::All,
                (_, []) => Relation::CalledBy(named),
                _ => Relation::Calling(named),
            };
            let mut rows = functions(profile, samples, relation);
            if self
                .sort
                .map_or(!named.is_empty(), |column| column == SortColumn::Total)
            {
                rows.sort_by_key(|row| std::cmp::Reverse(row.total_weight()));
            }
            let omitted = if self.top == 0 {
                0
            } else {
                rows.len().saturating_sub(self.top)
            };
            rows.truncate(rows.len() - omitted);
            FunctionTable {
                title,
                total: profile.sum(samples).weight,
                rows,
                purposes: Map::default(),
                omitted,
            }
        };
        let all_named: Vec<_> = named
            .iter()
            .flat_map(|(_, functions)| functions)
            .copied()
            .collect();
        let mut tables = vec![table(String::new(), &profile.nonzero_samples(), &all_named)];
        for Section { group, samples, .. } in profile
            .sections()
            .iter()
            .take(self.busiest.map_or(usize::MAX, usize::from))
        {
            if named.is_empty() && !group.title.is_empty() {
                tables.push(table(group.title.clone(), samples, &[]));
            }
            for (name, functions) in &named {
                let what = if self.under.is_empty() {
                    "Callers of"
                } else {
                    "Under"
                };
                let title = format!(
                    "{what} {name}{}{}",
                    if group.title.is_empty() { "" } else { ", " },
                    group.title
                );
                tables.push(table(title, samples, functions));
            }
        }
        tables
    }
}

/// Runs a query by cause, and divides each row that serves several purposes among its callers.
fn by_cause_with_purposes(
    console: &mut Console,
    query: &Query,
) -> Result<(Profile, Map<EntryId, Vec<CallerShare>>)> {
    let recording = with_progress(&query.inputs.progress, || {
        load(&query.inputs, Retain::only(&query.view))
    })?;
    let profile = recording.view(&query.view)?;
    console.note_profile(&profile);
    let waits = recording.view(&sites::view(&query.view))?;
    let purposes = sites::purposes_of_rows(&recording, &profile, &waits);
    Ok((profile, purposes))
}
