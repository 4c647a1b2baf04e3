//! Writes a Parquet export into its folder, or appends a part to it.
//!
//! An export is `TABLE.parquet` for each table, and a part is `TABLE-NUMBER.parquet`. The file of
//! events gets its name last, and holds the checkpoints, so that one rename both publishes the rows
//! and records that they were exported. A run that is killed before it leaves only stacks that
//! nothing refers to.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::console::{Console, with_progress};
use super::output::OutputFlags;
use super::replacement::Replacement;
use crate::analysis::TimeDetail;
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::input::Origin;
use crate::model::{SECOND, Weight};
use crate::profile::Profile;
use crate::profile::query::Query;
use crate::recording::{Retain, load};
use crate::render::export::parquet::{self, TABLES, stored};
use crate::reports::fleet::{
    Checkpoint, ContentIds, FleetInput, FleetProfile, Increment, InputRows, SETTLING_TIME,
    StoredRow, keeps_all_events, needs_whole_events,
};

/// An unfinished file that has not changed for this long is exported to its end. Otherwise the last
/// moments of a recorder that was killed would never be.
const IDLE_TIME: Duration = Duration::from_secs(5);
/// Engines pass over files whose names start with a dot.
const LOCK_FILE: &str = ".lock";

/// What `trace convert` is asked to do with a Parquet folder.
pub struct ParquetRequest {
    pub query: Query,
    /// The name that replaces those in the recordings.
    pub host: Option<String>,
    pub appends: bool,
}

impl ParquetRequest {
    pub fn run(mut self, console: &mut Console, output: &OutputFlags) -> Result<()> {
        let path = output
            .path()
            .ok_or_else(|| Error::usage("Parquet tables go in a folder; name it with -o"))?;
        let view = &mut self.query.view;
        view.frame_format.keeps_everything = true;
        view.events.detail.times = TimeDetail::Exact;
        if self.appends {
            view.events.weight.iter().try_for_each(check_cumulative)?;
            if !keeps_all_events(view) {
                return Err(Error::usage(
                    "--append keeps every event of a kind, so it takes no slice of time, no \
                     critical path, and no filter on threads, CPUs, fields, spans or stacks; \
                     filter in the query instead",
                ));
            }
            if needs_whole_events(view) {
                return Err(Error::usage(
                    "--append cannot count latency or group by a label, since those lose the \
                     events that a recorder sums",
                ));
            }
        }
        let started = SystemTime::now();
        let Query { inputs, view } = &self.query;
        let fleet = with_progress(&inputs.progress, || {
            FleetProfile::new(&load(inputs, Retain::only(view))?, view)
        })?;
        let profile = &fleet.profile;
        console.note_profile(profile);
        if self.appends {
            check_cumulative(profile.weight())?;
        }
        if profile.why_empty().is_some() || console.fails_strictly() {
            return output.skip(console);
        }
        if profile.unit().decimals() > 0 {
            console.note(ReportNotice::WeightsMultiplied {
                factor: 10u64.pow(profile.unit().decimals()),
            });
        }
        match self.appends {
            true => self.append(console, path, &fleet, started),
            false => self.replace(path, &fleet),
        }
    }

    fn replace(&self, path: &Path, fleet: &FleetProfile) -> Result<()> {
        let profile = &fleet.profile;
        // A plain export leaves no lock file where there was none.
        let folder = Folder::open(path, path.join(LOCK_FILE).exists())?;
        if folder.parts.iter().any(|&part| part > 0) {
            return Err(Error::usage(format!(
                "{} has appended parts, beside which this export would count events twice; give \
                 --append, or write to another folder",
                path.display()
            )));
        }
        let can_go_on = keeps_all_events(&self.query.view)
            && !needs_whole_events(&self.query.view)
            && profile.weight().is_cumulative()
            && first_checkpoints(fleet).is_ok();
        let checkpoint = |input: &FleetInput| input.whole_checkpoint(profile).filter(|_| can_go_on);
        let checkpoints = Vec::from_iter(fleet.inputs.iter().map(checkpoint));
        let rows = fleet.inputs.iter().zip(&checkpoints);
        let rows = rows.map(|(input, checkpoint)| InputRows {
            input,
            host: self.host_of(input),
            rows: &input.samples,
            checkpoint: checkpoint.as_ref(),
        });
        folder.write(0, profile, &ContentIds::new(profile), &Vec::from_iter(rows))
    }

    /// `started` is when the inputs began to be read.
    fn append(
        &self,
        console: &mut Console,
        path: &Path,
        fleet: &FleetProfile,
        started: SystemTime,
    ) -> Result<()> {
        let profile = &fleet.profile;
        let firsts = first_checkpoints(fleet)?;
        let ids = ContentIds::new(profile);
        let folder = Folder::open(path, true)?;
        let mut increments: Vec<(&FleetInput, Increment)> = Vec::new();
        let origins = &self.query.inputs.origins;
        for ((input, origin), first) in fleet.inputs.iter().zip(origins).zip(firsts) {
            let Some(first) = first else { continue };
            let is_growing = input.is_unfinished && !was_idle(origin, started);
            if is_growing && input.has_times {
                console.note(ReportNotice::HeldBack {
                    input: input.name.clone(),
                    seconds: SETTLING_TIME / SECOND,
                });
            }
            let checkpoint = match folder.history(&first).next().transpose()? {
                Some((_, latest)) => latest.updated(&first),
                None => first.clone(),
            };
            let stored = |since, take: &mut dyn FnMut(StoredRow)| folder.rows(&first, since, take);
            let mut increment = input.increment(&ids, profile, checkpoint, is_growing, stored)?;
            console.warn(increment.notices.drain(..).map(Into::into));
            if !increment.rows.is_empty() {
                increments.push((input, increment));
            }
        }
        let path = path.to_owned();
        if increments.is_empty() {
            console.note(ReportNotice::NothingNew { path });
            return Ok(());
        }
        if console.fails_strictly() {
            console.note(ReportNotice::NotWritten { path });
            return Ok(());
        }
        let rows = increments.iter().map(|(input, increment)| InputRows {
            input,
            host: self.host_of(input),
            rows: &increment.rows,
            checkpoint: Some(&increment.checkpoint),
        });
        let part = folder.parts.last().map_or(1, |last| last + 1);
        folder.write(part, profile, &ids, &Vec::from_iter(rows))
    }

    fn host_of<'a>(&'a self, input: &'a FleetInput) -> &'a str {
        self.host.as_deref().unwrap_or(&input.host)
    }
}

fn check_cumulative(weight: &Weight) -> Result<()> {
    match weight.is_cumulative() {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "the weight {weight} is a level at one moment and not a sum over time, so it cannot be \
             appended; leave out --append, or choose another --weight"
        ))),
    }
}

/// The first checkpoint of each input that has any samples. It fails if a later run could not tell
/// the inputs from other recordings, or from each other.
fn first_checkpoints(fleet: &FleetProfile) -> Result<Vec<Option<Checkpoint>>> {
    let mut firsts: Vec<Option<Checkpoint>> = Vec::new();
    for input in &fleet.inputs {
        if input.samples.is_empty() {
            firsts.push(None);
            continue;
        }
        let refusal = |why: &str| Error::usage(why).within(&input.name);
        let first = input.first_checkpoint(&fleet.profile).ok_or_else(|| {
            refusal("--append takes only perf.data with times, which a later run can recognise")
        })?;
        let mut earlier = firsts.iter().zip(&fleet.inputs);
        if let Some((_, twin)) =
            earlier.find(|(other, _)| other.iter().any(|other| other.is_of_same_recording(&first)))
        {
            let why = format!("it is the same recording as {}; give only one", twin.name);
            return Err(refusal(&why));
        }
        firsts.push(Some(first));
    }
    Ok(firsts)
}

/// Whether an input had been left alone for [`IDLE_TIME`] at `moment`.
fn was_idle(origin: &Origin, moment: SystemTime) -> bool {
    let modified = origin
        .path()
        .and_then(|path| path.metadata().ok()?.modified().ok());
    modified.is_some_and(|time| {
        moment
            .duration_since(time)
            .is_ok_and(|age| age >= IDLE_TIME)
    })
}

/// A folder of Parquet tables.
struct Folder<'a> {
    path: &'a Path,
    /// The numbers of its files of events, in order. A plain export is part 0.
    parts: Vec<u64>,
    /// While this is open, other runs wait.
    _lock: Option<File>,
}

impl<'a> Folder<'a> {
    fn open(path: &'a Path, locks: bool) -> Result<Self> {
        std::fs::create_dir_all(path).map_err(|error| Error::unwritable(path, error))?;
        let lock = || {
            let path = path.join(LOCK_FILE);
            let file = File::options()
                .create(true)
                .append(true)
                .read(true)
                .open(&path);
            let file = file.map_err(|error| Error::unwritable(&path, error))?;
            match file.lock() {
                Ok(()) => Ok(file),
                Err(error) => Err(Error::system(format!("lock {}", path.display()), error)),
            }
        };
        let lock = locks.then(lock).transpose()?;
        let unreadable = |error| Error::unreadable(path, error);
        let mut parts = Vec::new();
        for entry in path.read_dir().map_err(unreadable)? {
            parts.extend(part_of(
                &entry.map_err(unreadable)?.file_name().to_string_lossy(),
            ));
        }
        parts.sort_unstable();
        Ok(Self {
            path,
            parts,
            _lock: lock,
        })
    }

    fn file(&self, table: &str, part: u64) -> PathBuf {
        self.path.join(match part {
            0 => format!("{table}.parquet"),
            _ => format!("{table}-{part:08}.parquet"),
        })
    }

    /// The parts that have rows of `recording`, each with its checkpoint, the latest first.
    fn history(&self, recording: &Checkpoint) -> impl Iterator<Item = Result<(u64, Checkpoint)>> {
        self.parts.iter().rev().filter_map(move |&part| {
            let own = |all: Vec<Checkpoint>| {
                let mut all = all.into_iter();
                Some((part, all.find(|one| one.is_of_same_recording(recording))?))
            };
            let all = stored::checkpoints(&self.file("events", part));
            all.map(own).transpose()
        })
    }

    /// Passes on the rows of `recording` in the parts that go beyond the time `since`.
    fn rows(
        &self,
        recording: &Checkpoint,
        since: u64,
        take: &mut dyn FnMut(StoredRow),
    ) -> Result<()> {
        for entry in self.history(recording) {
            let (part, checkpoint) = entry?;
            if checkpoint.until <= since {
                break;
            }
            let [events, folded] = ["events", "folded"].map(|table| self.file(table, part));
            stored::rows(&events, &folded, checkpoint.recording_id, &mut |mut row| {
                row.key.event = checkpoint.later_name(&row.key.event, recording).to_owned();
                take(row)
            })?;
        }
        Ok(())
    }

    fn write(
        &self,
        part: u64,
        profile: &Profile,
        ids: &ContentIds<'_>,
        rows: &[InputRows<'_>],
    ) -> Result<()> {
        let [frames, stacks, folded, events] =
            TABLES.map(|table| Replacement::new(&self.file(table, part)));
        let drafts = [frames?, stacks?, folded?, events?];
        let files = drafts.each_ref().map(Replacement::file);
        parquet::write(files, profile, ids, rows).map_err(|error| error.writing_to(self.path))?;
        if part > 0 {
            // After a power cut, an empty file under the real name would stop every later run.
            let synced = files.into_iter().try_for_each(File::sync_data);
            synced.map_err(|error| Error::unwritable(self.path, error))?;
        }
        drafts.into_iter().try_for_each(Replacement::commit)
    }
}

/// The number of the part whose file of events has this name.
fn part_of(name: &str) -> Option<u64> {
    match name.strip_prefix("events")?.strip_suffix(".parquet")? {
        "" => Some(0),
        rest => rest.strip_prefix('-')?.parse::<u32>().ok().map(u64::from),
    }
}
