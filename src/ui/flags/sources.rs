//! The flags that say where source files are.

use std::path::PathBuf;

use super::typed::Typed;
use crate::diagnostics::Result;
use crate::render::command_line::CommandLine;
use crate::reports::annotate::{SourceMap, SourceOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
pub struct SourceFlags {
    /// A folder to look for sources in, by the longest end of their paths that is there
    /// (repeatable)
    #[arg(long = "source", value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Look under TO for the sources that were built under FROM (repeatable)
    #[arg(long = "source-map", value_name = "FROM=TO")]
    maps: Vec<Typed<SourceMap>>,
}

impl SourceFlags {
    /// Fails if a folder that was named is missing.
    pub fn options(&self) -> Result<SourceOptions> {
        let options = SourceOptions {
            maps: self.maps.iter().map(|map| map.value.clone()).collect(),
            folders: self.folders.clone(),
        };
        options.check()?;
        Ok(options)
    }

    /// Writes the flags back as they were given.
    pub fn flags(&self) -> CommandLine {
        let Self { folders, maps } = self;
        let mut line = CommandLine::default();
        line.add_each("source", folders.iter().map(|path| path.display()));
        line.add_each("source-map", maps.iter().map(|map| &map.text));
        line
    }

    pub fn are_given(&self) -> bool {
        !self.folders.is_empty() || !self.maps.is_empty()
    }
}
