//! Where a report goes: a file, a pager or standard output.

use std::fs::{File, Metadata};
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use clap::ValueEnum;

use super::console::Console;
use super::guard;
use super::replacement::Replacement;
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::input::{FOLDED, Origin, format_of};
use crate::render::Syntax;
use crate::render::text::Paint;
use crate::ui::flags::NamedValue;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Write to FILE, in the format that its extension names; it is replaced only on success
    #[arg(short, long = "output", value_name = "FILE")]
    pub output: Option<PathBuf>,
}

/// A destination that a report is being written to.
pub struct OpenOutput<'a> {
    pub out: &'a mut dyn Write,
    pub paint: Paint,
    pub is_terminal: bool,
    pub console: &'a mut Console,
}

/// What kind of data a report is, which decides how it is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputKind {
    /// Text for people, which goes through the pager on a terminal.
    Paged,
    /// Text that is never paged.
    Data,
    /// Bytes that are refused on a terminal.
    Binary,
    /// A new recording, which may take the place of one in any format.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "only gdb's samples are written this way")
    )]
    Recording,
}

impl OutputKind {
    pub fn of(syntax: Syntax) -> Self {
        if syntax == Syntax::Text {
            Self::Paged
        } else {
            Self::Data
        }
    }
}

impl OutputFlags {
    /// The file to write, or `None` for standard output.
    pub fn path(&self) -> Option<&Path> {
        self.output
            .as_deref()
            .filter(|path| *path != Path::new("-"))
    }

    pub fn is_terminal(&self) -> bool {
        self.path().is_none() && std::io::stdout().is_terminal()
    }

    /// The format that the user chose, or that the file's extension names, or else the default.
    pub fn format<F: ValueEnum + Default>(&self, chosen: Option<F>) -> Result<F> {
        match chosen {
            Some(format) => Ok(format),
            None => Ok(self.format_by_extension()?.unwrap_or_default()),
        }
    }

    /// Chooses among text, JSON and CSV as [`format`](Self::format) does among a command's own.
    pub fn syntax(&self, chosen: Option<Syntax>) -> Result<Syntax> {
        match chosen {
            Some(syntax) => Ok(syntax),
            None => Ok(self
                .format_by_extension::<NamedValue<Syntax>>()?
                .map_or(Syntax::Text, |named| named.value)),
        }
    }

    /// Fails if the extension is that of a well-known format which is not among `F`.
    fn format_by_extension<F: ValueEnum>(&self) -> Result<Option<F>> {
        const WELL_KNOWN: [&str; 7] = ["svg", "html", "json", "csv", "png", "pdf", "jpg"];
        let extension = self
            .path()
            .and_then(|path| path.extension()?.to_str())
            .unwrap_or_default()
            .to_lowercase();
        match F::from_str(&extension, true).ok() {
            None if WELL_KNOWN.contains(&extension.as_str()) => {
                let names = F::value_variants()
                    .iter()
                    .filter_map(|format| Some(format.to_possible_value()?.get_name().to_owned()));
                Err(Error::usage(format!(
                    "this command does not write {extension}; its formats are {}",
                    names.collect::<Vec<_>>().join(", ")
                )))
            }
            format => Ok(format),
        }
    }

    /// Refuses to write over a recording that is being read, its `.symbols` file, or any program.
    pub fn refuse_overwriting_recordings(&self, inputs: &[Origin]) -> Result<()> {
        self.path().map_or(Ok(()), |target| {
            guard::refuse_overwriting_recordings(target, inputs)
        })
    }

    /// Refuses to write over any of the other `files` that the command reads.
    pub fn refuse_overwriting_files<'a>(
        &self,
        files: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        self.path().map_or(Ok(()), |target| {
            guard::refuse_overwriting_files(target, files)
        })
    }

    /// Notes that there is nothing to write. It fails if an older file is there, since that would
    /// pass for the report.
    pub fn skip(&self, console: &mut Console) -> Result<()> {
        let Some(path) = self.path() else {
            return Ok(());
        };
        if path.is_file() {
            return Err(
                Error::input("is still the old file, since there is nothing to write")
                    .within(&path.display().to_string()),
            );
        }
        console.note(ReportNotice::NotWritten {
            path: path.to_owned(),
        });
        Ok(())
    }

    /// Opens the destination and has `report` write to it. A file is replaced only if that
    /// succeeds.
    pub fn write(
        &self,
        console: &mut Console,
        medium: OutputKind,
        report: impl FnOnce(&mut OpenOutput<'_>) -> Result<()>,
    ) -> Result<()> {
        self.write_as_private_as(&[], console, medium, report)
    }

    /// Like [`write`](Self::write), for an archive. Only users who may read all of the `originals`
    /// may read the result.
    pub fn write_as_private_as(
        &self,
        originals: &[Metadata],
        console: &mut Console,
        medium: OutputKind,
        report: impl FnOnce(&mut OpenOutput<'_>) -> Result<()>,
    ) -> Result<()> {
        let is_terminal = self.is_terminal();
        let automatic = if self.path().is_some() {
            anstream::ColorChoice::Never
        } else {
            anstream::AutoStream::choice(&std::io::stdout())
        };
        let paint = console.paint(automatic);
        let send = |console: &mut Console, out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            let outcome = report(&mut OpenOutput {
                out: &mut out,
                paint,
                is_terminal,
                console,
            });
            outcome.and(out.flush().map_err(Error::from))
        };
        if let Some(path) = self.path() {
            let replacement = Replacement::as_private_as(path, originals)?;
            send(console, &mut replacement.file()).map_err(|error| error.writing_to(path))?;
            if console.fails_strictly() {
                console.note(ReportNotice::NotWritten {
                    path: path.to_owned(),
                });
                return Ok(());
            }
            guard::refuse_overwriting_other_work(path, |old| {
                medium == OutputKind::Recording || is_in_format(replacement.file(), old)
            })?;
            return replacement.commit();
        }
        if is_terminal && medium == OutputKind::Binary {
            return Err(Error::usage(
                "this format is binary; give a file with -o, or redirect the output",
            ));
        }
        let pager = (is_terminal && medium == OutputKind::Paged && !console.settings.no_pager)
            .then(start_pager)
            .flatten();
        let Some((mut input, mut pager)) =
            pager.and_then(|mut pager| Some((pager.stdin.take()?, pager)))
        else {
            return send(console, &mut standard_output(originals)?);
        };
        crate::platform::signals::leave_interrupts_to_pager();
        let outcome = send(console, &mut input);
        drop(input);
        let ended = pager
            .wait()
            .map_err(|error| Error::system("wait for the pager", error))?;
        // 127 is the shell's status for a command that it could not find.
        if ended.code() == Some(127) {
            return Err(Error::usage(
                "the pager could not be run; correct PAGER, or use --no-pager",
            ));
        }
        outcome
    }
}

/// Whether `file` is recognised as the input format that is called `format`.
fn is_in_format(file: &File, format: &str) -> bool {
    let Ok(file) = file.try_clone() else {
        return false;
    };
    // Folded stacks have no header, so those of an empty profile are an empty file.
    let is_empty = file.metadata().is_ok_and(|about| about.len() == 0);
    (is_empty && format == FOLDED.name)
        || format_of(&Origin::Spooled(String::new(), file.into())) == Some(format)
}

/// Standard output without its line buffering, which would search every block for a newline. If it
/// goes to a file, that becomes as private as the `originals`.
#[cfg(unix)]
fn standard_output(originals: &[Metadata]) -> std::io::Result<impl Write> {
    let file = File::from(std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?);
    super::privacy::restrict(&file, originals)?;
    Ok(file)
}

#[cfg(not(unix))]
fn standard_output(_: &[Metadata]) -> std::io::Result<impl Write> {
    Ok(std::io::stdout())
}

/// Starts `$PAGER`, or `less`. `None` if the variable is empty or the pager cannot be started.
fn start_pager() -> Option<Child> {
    let mut command = match std::env::var("PAGER") {
        Ok(pager) if pager.trim().is_empty() => return None,
        Ok(pager) if cfg!(unix) => {
            let mut shell = Command::new("sh");
            shell.args(["-c", &pager]);
            shell
        }
        Ok(pager) => Command::new(pager),
        Err(_) => {
            let mut less = Command::new("less");
            less.arg("-FRX");
            less
        }
    };
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", "FRX");
    }
    command.stdin(Stdio::piped()).spawn().ok()
}
