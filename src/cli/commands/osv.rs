//! Commands that make an OSv trace file: `download`, `extract` and `convert-dump`.

use std::path::PathBuf;

use crate::capture::extract::{Failure, extract};
use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::names::Names;
use crate::cli::options::origin;
use crate::cli::output::{Medium, Output};
use crate::input::osv::dump_to_v3;
use crate::model::{Error, Result, SECOND, parse_duration};

#[derive(clap::Args)]
pub struct ConvertDump {
    /// The dump to read
    #[arg(short = 'f', long, value_name = "FILE", default_value = "buffers")]
    dumpfile: PathBuf,
    /// The trace to write
    #[arg(default_value = "tracefile")]
    tracefile: PathBuf,
}

/// Says on standard output what is being done, as `trace.py` does, unless the trace itself is going there.
fn announce(console: &mut Console, output: &Output, doing: &str) -> Result<()> {
    let Some(path) = output.path() else { return Ok(()) };
    Output::default().write(console, Medium::Data, |screen| Ok(writeln!(screen.out, "{doing} -> {}", path.display())?))
}

impl ConvertDump {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let dump = origin(&self.dumpfile)?;
        let output = Output { output: Some(self.tracefile) };
        output.spare(std::slice::from_ref(&dump))?;
        announce(console, &output, &format!("Converting dump {}", dump.name()))?;
        output.write(console, Medium::Binary, |screen| {
            dump_to_v3(&dump, screen.out).map(|warnings| screen.console.warn(warnings))
        })
    }
}

#[derive(clap::Args)]
pub struct Extract {
    /// The guest's gdb port [default: that of OSv's own `conn` command]
    #[arg(short, long, value_name = "HOST:PORT")]
    remote: Option<String>,
    /// The trace to write
    #[arg(default_value = "tracefile")]
    tracefile: PathBuf,
    #[command(flatten)]
    names: Names,
}

impl Extract {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let kernel = self.names.executables.first().cloned().unwrap_or_else(|| self.names.default_kernel());
        guard::spare_inputs(&self.tracefile, &[])?;
        extract(&kernel, self.remote.as_deref(), &self.tracefile).map_err(|Failure(error, said)| {
            said.lines().for_each(|line| console.say("gdb:", owo_colors::Style::new(), line));
            error
        })
    }
}

#[derive(clap::Args)]
pub struct Download {
    /// The guest's REST API
    #[arg(short, long, default_value = "http://localhost:8000/")]
    url: String,
    /// The client's certificate, in PEM form
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The certificate authority to trust, in PEM form
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long, value_name = "yes", num_args = 0..=1, default_missing_value = "yes")]
    no_verify: Option<String>,
    /// Give up when the server has been silent this long; a bare number is seconds
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = |text: &str| parse_duration(text, SECOND))]
    timeout: u64,
    /// The trace to write [default: tracefile]
    tracefile: Option<PathBuf>,
}

impl Download {
    #[cfg(feature = "download")]
    pub fn run(self, console: &mut Console) -> Result<()> {
        use crate::cli::replacement::Replacement;
        use crate::model::Recorder;
        use crate::profile::View;
        use crate::recording::{Inputs, Retain, load};
        // In `trace.py` the flag needs a value. Here it need not have one, so what follows it may be the file.
        let choice = self.no_verify.as_deref().map(str::to_lowercase).map(|word| match word.as_str() {
            "yes" | "y" | "true" | "1" | "on" => Some(true),
            "no" | "n" | "false" | "0" | "off" | "" => Some(false),
            _ => None,
        });
        let path = self
            .tracefile
            .or(self.no_verify.filter(|_| choice == Some(None)).map(PathBuf::from))
            .unwrap_or("tracefile".into());
        guard::spare_inputs(&path, &[])?;
        guard::spare_files(&path, [&self.cert, &self.key, &self.cacert].into_iter().filter_map(Option::as_deref))?;
        let scheme = if self.url.contains("://") {
            ""
        } else if self.key.is_some() {
            "https://"
        } else {
            "http://"
        };
        let request = crate::capture::download::Request {
            url: format!("{scheme}{}/trace/buffers", self.url.trim_end_matches('/')),
            identity: self.cert.zip(self.key),
            authority: self.cacert,
            verifies: matches!(choice, None | Some(Some(false))),
            timeout: std::time::Duration::from_nanos(self.timeout),
        };
        announce(console, &Output { output: Some(path.clone()) }, &format!("Downloading {}", request.url))?;
        let draft = Replacement::new(&path)?;
        let progress = std::sync::Arc::default();
        let fetched = crate::cli::console::with_progress(&progress, || request.fetch(&mut draft.file(), &progress));
        fetched.map_err(|error| error.writing_to(&path))?;
        // Without a length, only the reply itself shows whether all of it came.
        let view = View::new();
        let summarise = |path| load(&Inputs::file(path), Retain::summary(&view))?.summary(&view);
        let fault = match Some(draft.draft_path()).filter(|path| path.is_file()).map(summarise) {
            Some(Ok(found)) if found.recorder != Recorder::Osv => "the reply is not an OSv trace; check --url",
            Some(Ok(found)) if found.is_cut_short => "the reply was cut short; try again",
            Some(Err(_)) => "the reply is garbled, or is not an OSv trace; check --url",
            _ => return draft.commit(),
        };
        Err(Error::input(format!("{}: {fault}", request.url)))
    }

    #[cfg(not(feature = "download"))]
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage("this build leaves out `download`; fetch /trace/buffers with curl"))
    }
}
