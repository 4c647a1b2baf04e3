//! `trace completions` and `trace man`, both made from the definitions of the flags.

use std::path::PathBuf;

use crate::cli::console::Console;
use crate::cli::definition;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, Result};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        // The generator panics on a failed write, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition(), "trace", &mut script);
        OutputFlags::default().write(console, OutputKind::Data, |sink| {
            Ok(sink.out.write_all(&script)?)
        })
    }
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for every command into DIR, not the main page to standard output
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl ManArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let Some(dir) = self.dir else {
            return OutputFlags::default().write(console, OutputKind::Data, |sink| {
                Ok(clap_mangen::Man::new(definition()).render(sink.out)?)
            });
        };
        std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(definition(), &dir))
            .map_err(|error| Error::unwritable(&dir, error))
    }
}
