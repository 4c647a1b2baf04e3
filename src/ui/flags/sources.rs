//! The flags that say where source files are.

use std::path::PathBuf;

use crate::diagnostics::Result;
use crate::reports::annotate::{SourceMap, SourceOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
pub struct SourceFlags {
    /// A folder to look for sources in, by the longest end of their paths that is there (repeatable)
    #[arg(long = "source", value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Look under TO for the sources that were built under FROM (repeatable)
    #[arg(long = "source-map", value_name = "FROM=TO")]
    maps: Vec<SourceMap>,
}

impl SourceFlags {
    pub fn options(&self) -> Result<SourceOptions> {
        let options = SourceOptions {
            maps: self.maps.clone(),
            folders: self.folders.clone(),
        };
        options.check()?;
        Ok(options)
    }

    pub fn are_given(&self) -> bool {
        !self.folders.is_empty() || !self.maps.is_empty()
    }
}
