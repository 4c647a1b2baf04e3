//! `trace explore`.

use crate::cli::console::Console;
use crate::cli::options::Files;
use crate::diagnostics::{Error, Result};
use crate::ui::flags::{FilterFlags, SourceFlags, WeightFlags};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    weighing: WeightFlags,
    #[command(flatten)]
    choice: FilterFlags,
}

impl Args {
    #[cfg(feature = "explore")]
    pub fn run(self, console: &mut Console) -> Result<()> {
        use std::io::{IsTerminal, Write};
        use std::sync::Arc;

        use crate::cli::console::with_progress;
        use crate::recording::{Retain, load};
        use crate::render::text::clean;
        use crate::ui::explore::{Explorer, Start};
        use crate::ui::flags::Invocation;

        let view = self.weighing.apply(self.choice.view()?)?;
        if view.frame_format.show_file
            || view.frame_format.show_line
            || view.frame_format.show_address
        {
            return Err(Error::usage(
                "the explorer shows places in its source pane, so it takes no -F, -L or -A",
            ));
        }
        if !std::io::stdout().is_terminal()
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb")
        {
            return Err(Error::usage(
                "the explorer needs a terminal; without one, use `trace top`, `trace annotate` or `trace report`",
            ));
        }
        let sources = self.sources.options()?;
        let query = self.choice.query(view, self.files.origins()?);
        let inputs = &query.inputs;
        let invocation = Invocation::new(&inputs.origins, Some(&self.weighing), &self.choice);
        let has_colour = console
            .paint(anstream::AutoStream::choice(&std::io::stdout()))
            .0;
        ratatui::crossterm::style::force_color_output(true);
        let recording = Arc::new(with_progress(&inputs.progress, || {
            load(inputs, Retain::everything())
        })?);
        let start = Start {
            recording: &recording,
            inputs,
            view: query.view.clone(),
            sources,
            invocation,
            source_flags: self.sources.flags(),
            has_colour,
        };
        let farewell = with_progress(&inputs.progress, || Explorer::new(start))?.run()?;
        console.warn(farewell.warnings);
        farewell
            .commands
            .iter()
            .try_for_each(|command| Ok(writeln!(std::io::stdout(), "{}", clean(command))?))
    }

    #[cfg(not(feature = "explore"))]
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage(
            "`trace explore` needs a build of trace with the feature `explore`",
        ))
    }
}
