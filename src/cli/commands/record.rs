//! `trace record`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Error, Result, SECOND, parse_duration};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Sampler {
    /// Perf events, or ptrace where they are forbidden
    Auto,
    Perf,
    Ptrace,
}

#[derive(clap::Args)]
pub struct Args {
    /// The command to run and record
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "pid")]
    command: Vec<OsString>,
    /// Record this running process, which is left running
    #[arg(short, long, conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pid: Option<u32>,
    /// The file to write [default: perf.data, or with --gdb profile.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long, and end a COMMAND that is still running; a bare number is seconds
    #[arg(short, long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, SECOND).map(Duration::from_nanos))]
    duration: Option<Duration>,
    /// Samples a second [default: 999, or with --gdb 200]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    frequency: Option<u32>,
    /// How to find callers: fp follows frame pointers; dwarf[,BYTES] copies the stack, and works on any code
    #[arg(long, value_name = "fp|dwarf", default_value = "fp", value_parser = stack_copy)]
    call_graph: StackCopy,
    /// Keep at most N frames of a stack that is walked by frame pointer or by gdb
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..8000))]
    depth: Option<u16>,
    /// Keep only the N threads that had the most samples
    #[arg(long, value_name = "N")]
    busiest: Option<NonZeroUsize>,
    /// Also record context switches, for --weight wait, off-cpu and wall
    #[arg(long)]
    off_cpu: bool,
    /// Sample sleeping threads as well, with ptrace
    #[arg(long, conflicts_with = "off_cpu")]
    wall: bool,
    /// How to take samples
    #[arg(long, value_name = "HOW", default_value = "auto")]
    sampler: Sampler,
    /// Sample under gdb, to profile a compiler or interpreter by the source that it is working on
    #[arg(long, conflicts_with_all = ["busiest", "off_cpu", "wall", "sampler", "call_graph"])]
    gdb: bool,
    /// The members of an argument that hold a source position (repeatable)
    #[arg(long, value_name = "FILE:LINE[:COLUMN]", requires = "gdb", value_parser = locator)]
    locate: Vec<Locator>,
}

/// How many bytes of the stack to copy, if any.
type StackCopy = Option<u32>;
type Locator = Vec<String>;

fn stack_copy(text: &str) -> Result<StackCopy> {
    match text.strip_prefix("dwarf,").map(str::parse::<u32>) {
        None if text == "fp" => Ok(None),
        None if text == "dwarf" => Ok(Some(16 << 10)),
        Some(Ok(bytes @ 8..=65_528)) => Ok(Some(bytes.next_multiple_of(8))),
        _ => Err(Error::usage("write fp, dwarf, or dwarf,BYTES with at most 65528 bytes")),
    }
}

fn locator(text: &str) -> Result<Locator> {
    let parts: Vec<_> = text.split(':').map(|part| part.trim().to_owned()).collect();
    let is_valid = (2..=3).contains(&parts.len()) && parts.iter().all(|part| !part.is_empty());
    is_valid
        .then_some(parts)
        .ok_or_else(|| Error::usage("write two or three members, such as loc.filename:loc.linnum:loc.charnum"))
}

#[cfg(not(target_os = "linux"))]
impl Args {
    pub fn run(self, _: &mut crate::cli::console::Console) -> Result<()> {
        Err(Error::usage("`trace record` runs on Linux only; the other commands read recordings from anywhere"))
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use owo_colors::Style;

    use super::super::convert::{Format, convert};
    use super::super::report::quoted;
    use super::{Args, Sampler};
    use crate::capture::sampler::{self, Settings, Walk};
    use crate::capture::target::{self, Subject};
    use crate::cli::console::Console;
    use crate::cli::output::{Medium, Output};
    use crate::cli::replacement::Replacement;
    use crate::model::{CaptureNotice, Error, Result, Threshold, Warning, counted};
    use crate::query::Query;
    use crate::render::top::{self, Table};

    impl Args {
        pub fn run(self, console: &mut Console) -> Result<()> {
            let subject = self.pid.map_or(Subject::Command(self.command.clone()), Subject::Process);
            subject.check()?;
            let path = self.output.clone().unwrap_or(if self.gdb { "profile.json" } else { "perf.data" }.into());
            if path == Path::new("-") || path.metadata().is_ok_and(|about| !about.is_file()) {
                return Err(Error::usage("a recording needs a regular file; name one with -o"));
            }
            crate::signals::catch_interrupts();
            let status = if self.gdb {
                self.under_gdb(console, &subject, &path)
            } else {
                self.sample(console, &subject, &path)
            }?;
            console.set_status(status);
            crate::signals::release_interrupts();
            self.summarise(console, &path)
        }

        fn sample(&self, console: &mut Console, subject: &Subject, path: &Path) -> Result<u8> {
            let settings = Settings {
                frequency: self.frequency.unwrap_or(999),
                duration: self.duration,
                walk: self.call_graph.map_or(Walk::FramePointers, Walk::Dwarf),
                depth: self.depth,
                busiest: self.busiest.map(usize::from),
                off_cpu: self.off_cpu,
                wall: self.wall,
                may_use_events: self.sampler != Sampler::Ptrace,
                may_use_stops: self.sampler != Sampler::Perf,
            };
            let draft = Replacement::new(path)?;
            // Copies of stacks hold whatever the program held.
            draft
                .file()
                .set_permissions(PermissionsExt::from_mode(0o600))
                .map_err(|error| Error::unwritable(path, error))?;
            let mut tell =
                |notice: CaptureNotice| console.say("note:", Style::new().cyan(), Warning::from(notice).message());
            let (target, outcome) = sampler::record(subject, &settings, draft.file(), &mut tell)?;
            let saved = outcome.map_err(|error| error.writing_to(path)).and_then(|()| {
                // As perf does, since nobody asked for that file to go.
                if self.output.is_none() && path.exists() {
                    let old = path.with_added_extension("old");
                    std::fs::rename(path, &old).map_err(|error| Error::unwritable(&old, error))?;
                }
                draft.commit()
            });
            let status = target.finish();
            saved.map(|()| status)
        }

        fn under_gdb(&self, console: &mut Console, subject: &Subject, path: &Path) -> Result<u8> {
            let output = Output { output: Some(path.to_owned()) };
            // A file that cannot be written should not come to light only after the run.
            drop(Replacement::new(path)?);
            let outcome = crate::capture::gdb::record(
                subject,
                &self.locate,
                self.frequency.unwrap_or(200),
                self.duration,
                self.depth,
            )?;
            if !outcome.has_positions && !self.locate.is_empty() {
                console.note(CaptureNotice::NoSourcePositions);
            }
            if Format::of(&output) == Some(Format::Pprof) {
                convert(
                    console,
                    Query::bytes("gdb's samples", outcome.json),
                    Format::Pprof,
                    &output,
                    &Threshold::Percent(0.0),
                )?;
            } else {
                output.write(console, Medium::Data, |screen| Ok(screen.out.write_all(&outcome.json)?))?;
            }
            Ok(target::interruption()
                .filter(|_| self.pid.is_none())
                .map_or(outcome.status, |signal| 128 + signal as u8))
        }

        /// On standard error, since standard output is the command's.
        fn summarise(&self, console: &mut Console, path: &Path) -> Result<()> {
            const ROWS: usize = 10;
            if !path.exists() {
                return Ok(());
            }
            let profile = console.profile(&Query::file(path))?;
            let file = quoted(&path.to_string_lossy());
            let mut text =
                format!("\nRecorded {} in {}\n", counted(profile.hits(), "sample"), path.display()).into_bytes();
            if profile.hits() == 0 && !self.off_cpu {
                writeln!(
                    text,
                    "The program hardly ran. Record for longer, raise --frequency, or add --wall to see waits."
                )?;
                return Ok(std::io::stderr().write_all(&text)?);
            }
            if profile.why_empty().is_none() {
                let rows = profile.functions().into_iter().take(ROWS).filter(|row| row.self_weight() > 0).collect();
                let paint = console.paint(anstream::AutoStream::choice(&std::io::stderr()));
                top::write_text(
                    &mut text,
                    &profile,
                    &[Table { title: String::new(), total: profile.total(), rows, omitted: 0 }],
                    paint,
                )?;
            }
            let weight = if self.off_cpu { " --weight wall" } else { "" };
            writeln!(
                text,
                "\nNext: trace flame {file}{weight} -o flame.svg\n  or: trace report {file} -o report.html"
            )?;
            Ok(std::io::stderr().write_all(&text)?)
        }
    }
}
