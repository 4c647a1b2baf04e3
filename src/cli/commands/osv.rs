//! Commands that make an OSv trace file: `convert-dump`.

use std::path::PathBuf;

use crate::cli::console::Console;
use crate::cli::options::origin;
use crate::cli::output::{Medium, Output};
use crate::input::osv::dump_to_v3;
use crate::model::Result;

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
        let (dump, output) = (origin(&self.dumpfile)?, Output { output: Some(self.tracefile) });
        output.spare(std::slice::from_ref(&dump))?;
        announce(console, &output, &format!("Converting dump {}", dump.name()))?;
        output.write(console, Medium::Binary, |screen| {
            dump_to_v3(&dump, screen.out).map(|warnings| screen.console.warn(warnings))
        })
    }
}
