//! The input files of a command, and the set of flags that most reports share.

use std::io::{BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::guard;
use crate::diagnostics::{Error, Result};
use crate::input::Origin;
use crate::profile::query::Query;
use crate::ui::flags::{FilterFlags, WeightFlags};

#[derive(clap::Args)]
pub struct InputFiles {
    /// Recordings, which are merged; `-` is standard input [default: standard input if it has data,
    /// else ./tracefile, else ./perf.data]
    #[arg(value_name = "FILE", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,
}

impl InputFiles {
    /// The inputs that were named or, if there are none, the default one.
    pub fn origins(&self) -> Result<Vec<Origin>> {
        if !self.files.is_empty() {
            return self.files.iter().map(|path| origin(path)).collect();
        }
        if stdin_has_data() {
            return Ok(vec![Origin::Stdin]);
        }
        let found = ["tracefile", "perf.data"]
            .into_iter()
            .map(PathBuf::from)
            .find(|path| path.exists());
        let missing = || {
            Error::input(
                "no recording was given, and there is no ./tracefile or ./perf.data; `trace \
                 record -- COMMAND` makes one",
            )
        };
        Ok(vec![Origin::Path(found.ok_or_else(missing)?)])
    }
}

/// The input that one argument names. A `tcp://` address is fetched here and now.
pub fn origin(path: &Path) -> Result<Origin> {
    Ok(match path.to_str() {
        Some("-") => Origin::Stdin,
        Some(url) if url.starts_with("tcp://") => Origin::Bytes(
            url.to_owned(),
            crate::record::fetch::host_profile::ask(url)
                .map_err(|error| error.within(url))?
                .into(),
        ),
        _ => Origin::Path(path.to_owned()),
    })
}

/// Whether standard input is a pipe or a file with data. It waits for the first byte or the end,
/// since giving up on a slow writer would mean reading the wrong recording.
fn stdin_has_data() -> bool {
    if std::io::stdin().is_terminal() {
        return false;
    }
    let (answer, answered) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        answer.send(
            std::io::stdin()
                .lock()
                .fill_buf()
                .is_ok_and(|data| !data.is_empty()),
        )
    });
    answered
        .recv_timeout(Duration::from_secs(5))
        .unwrap_or_else(|_| {
            eprintln!(
                "note: waiting for a recording on standard input; name a file to read that instead"
            );
            answered.recv().unwrap_or(false)
        })
}

// The flags of every report on one profile.
#[derive(clap::Args)]
pub struct ReportFlags {
    #[command(flatten)]
    pub files: InputFiles,
    #[command(flatten)]
    pub output: super::output::OutputFlags,
    #[command(flatten)]
    pub weight_flags: WeightFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
}

impl ReportFlags {
    /// The query that the flags ask for. It fails if the output would overwrite an input.
    pub fn query(&self) -> Result<Query> {
        let view = self.weight_flags.apply(self.filters.view()?)?;
        let query = self.filters.query(view, self.files.origins()?);
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        self.output
            .refuse_overwriting_files(self.weight_flags.side_files())?;
        Ok(query)
    }
}
