//! `trace compare`.

use crate::cli::console::Console;
use crate::model::{Error, Result};

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage("not built yet"))
    }
}
