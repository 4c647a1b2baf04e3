//! Commands that make an OSv trace file: `extract` and `convert-dump`.

use std::path::PathBuf;

use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::options::origin;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::Result;
use crate::input::formats::osv::dump_to_v3;
use crate::platform::signals;
use crate::record::fetch::extract::{ExtractFailure, extract};
use crate::ui::flags::SymbolFlags;

#[derive(clap::Args)]
pub struct ConvertDumpArgs {
    /// The dump to read
    #[arg(short = 'f', long, value_name = "FILE", default_value = "buffers")]
    dumpfile: PathBuf,
    /// The trace to write
    #[arg(default_value = "tracefile")]
    tracefile: PathBuf,
}

/// Says on standard output what is being done, as `trace.py` does, unless the trace itself is going
/// there.
pub fn announce(console: &mut Console, output: &OutputFlags, doing: &str) -> Result<()> {
    let Some(path) = output.path() else {
        return Ok(());
    };
    OutputFlags::default().write(console, OutputKind::Data, |sink| {
        Ok(writeln!(sink.out, "{doing} -> {}", path.display())?)
    })
}

impl ConvertDumpArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let dump = origin(&self.dumpfile)?;
        let output = OutputFlags {
            output: Some(self.tracefile),
        };
        output.refuse_overwriting_recordings(std::slice::from_ref(&dump))?;
        announce(
            console,
            &output,
            &format!("Converting dump {}", dump.name()),
        )?;
        output.write(console, OutputKind::Binary, |sink| {
            dump_to_v3(&dump, sink.out).map(|warnings| sink.console.warn(warnings))
        })
    }
}

#[derive(clap::Args)]
pub struct ExtractArgs {
    /// The guest's gdb port [default: that of OSv's own `conn` command]
    #[arg(short, long, value_name = "HOST:PORT")]
    remote: Option<String>,
    /// The trace to write
    #[arg(default_value = "tracefile")]
    tracefile: PathBuf,
    #[command(flatten)]
    names: SymbolFlags,
}

impl ExtractArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let kernel = self
            .names
            .executables
            .first()
            .cloned()
            .unwrap_or_else(|| self.names.default_kernel());
        guard::refuse_overwriting_recordings(&self.tracefile, &[])?;
        guard::refuse_overwriting_other_work(
            &self.tracefile,
            crate::input::formats::osv::is_format,
        )?;
        signals::catch_interrupts();
        let extracted = extract(&kernel, self.remote.as_deref(), &self.tracefile);
        signals::release_interrupts();
        #[cfg(unix)]
        signals::die_if_interrupted();
        extracted.map_err(|ExtractFailure(error, said)| {
            said.lines()
                .for_each(|line| console.print_now("gdb:", owo_colors::Style::new(), line));
            error
        })
    }
}
