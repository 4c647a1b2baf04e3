//! `trace explore`, which loads a recording and hands the terminal to the explorer.

use crate::cli::console::Console;
use crate::cli::options::InputFiles;
use crate::diagnostics::{Error, Result};
use crate::ui::flags::{FilterFlags, OwnCodeFlags, SourceFlags, WeightFlags};

#[derive(clap::Args)]
pub struct ExploreArgs {
    #[command(flatten)]
    files: InputFiles,
    /// Keep the view up to date while the files are being written, and wait for them if need be
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    own_code: OwnCodeFlags,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    weight_flags: WeightFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl ExploreArgs {
    #[cfg(feature = "explore")]
    pub fn run(self, console: &mut Console) -> Result<()> {
        use std::io::{IsTerminal, Write};

        use crate::cli::console::with_progress;
        use crate::recording::{Retain, load};
        use crate::render::text::escape_controls;
        use crate::ui::explore::{Explorer, ExplorerInput};
        use crate::ui::flags::Invocation;

        let mut view = self.weight_flags.apply(self.filters.view()?)?;
        view.events.heap.prefers_heap = true;
        if view.frame_format.show_file
            || view.frame_format.show_line
            || view.frame_format.show_address
        {
            return Err(Error::usage(
                "the explorer shows places in its source pane, so it takes no -F, -L or -A",
            ));
        }
        // This comes before the origins are made, which would fetch an address.
        let mut names = self.files.files.iter().filter_map(|path| path.to_str());
        if let Some(address) = names.find(|name| self.follow && name.starts_with("tcp://")) {
            return Err(Explorer::cannot_follow(address));
        }
        if !std::io::stdout().is_terminal()
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb")
        {
            return Err(Error::usage(
                "the explorer needs a terminal; without one, use `trace top`, `trace annotate` \
                 or `trace report`",
            ));
        }
        let sources = self.sources.options()?;
        let query = self.filters.query(view, self.files.origins()?);
        let inputs = &query.inputs;
        let invocation = Invocation::new(&inputs.origins, Some(&self.weight_flags), &self.filters);
        let has_colour = console
            .paint(anstream::AutoStream::choice(&std::io::stdout()))
            .0;
        crossterm::style::force_color_output(true);
        let input = ExplorerInput {
            inputs: inputs.clone(),
            view: query.view.clone(),
            own_view: self.own_code.default_view(&query.view),
            sources,
            invocation,
            source_flags: self.sources.flags(),
            has_colour,
        };
        let exit = if self.follow {
            Explorer::follow(input)?
        } else {
            let open = || Explorer::new(load(inputs, Retain::everything())?, input);
            with_progress(&inputs.progress, open)?.run()?
        };
        console.warn(exit.warnings);
        exit.commands.iter().try_for_each(|command| {
            Ok(writeln!(std::io::stdout(), "{}", escape_controls(command))?)
        })
    }

    #[cfg(not(feature = "explore"))]
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage(
            "`trace explore` needs a build of trace with the feature `explore`",
        ))
    }
}
