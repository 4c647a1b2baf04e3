//! `trace report`.

use std::ffi::OsString;

use crate::analysis::Times;
use crate::cli::console::{Console, with_progress};
use crate::cli::options::Common;
use crate::cli::output::Medium;
use crate::model::{Error, ReportNotice, Result, Weight};
use crate::profile::Profile;
use crate::query::Query;
use crate::recording::{Retain, load};
use crate::render::html::{self, About};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Html,
}

#[derive(clap::Args)]
pub struct Args {
    /// The page's title [default: the recording's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The format
    #[arg(long, hide = true)]
    format: Option<Format>,
    #[command(flatten)]
    common: Common,
}

impl Args {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let Format::Html = self.common.output.format(self.format)?;
        let is_implied = self.common.output.is_terminal();
        if is_implied {
            self.common.output.output = Some("report.html".into());
        }
        let mut query = self.common.query()?;
        query.view.events.detail.times = Times::Binned;
        query.view.events.detail.threads = true;
        let measure = || load(&query.inputs, Retain::everything())?.view_each_weight(&query.view);
        let mut profiles = with_progress(&query.inputs.progress, measure)?;
        profiles.iter().for_each(|profile| console.heed(profile));
        if profiles.iter().any(|profile| profile.why_empty().is_some()) {
            return self.common.output.skip(console);
        }
        if profiles.is_empty() {
            return Err(Error::input("every weight in it is zero, so there is nothing to draw"));
        }
        if let Some(wanted) = &query.view.events.weight {
            let is_wanted = |profile: &Profile| match wanted {
                Weight::Column(name) => profile.series.event.as_ref() == Some(name),
                Weight::Samples => *profile.weight() == Weight::Period,
                _ => profile.weight() == wanted,
            };
            let missing = || {
                Error::usage(format!(
                    "the page cannot open on '{wanted}', which this input does not give; leave out --weight"
                ))
            };
            let position = profiles.iter().position(is_wanted).ok_or_else(missing)?;
            profiles[..=position].rotate_right(1);
        }
        let about = about(&console.arguments, self.title, &query);
        self.common.output.write(console, Medium::Data, |screen| html::write_report(screen.out, &about, &profiles))?;
        if is_implied && !console.fails_strictly() {
            console.note(ReportNotice::WrotePage { path: "report.html".into() });
        }
        Ok(())
    }
}

/// What a page needs to offer the command for its current view, from the `arguments` that made it.
pub fn about(arguments: &[OsString], title: Option<String>, query: &Query) -> About {
    let mut words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    words.iter().position(|word| word == "report" || word == "diff").into_iter().for_each(|at| drop(words.remove(at)));
    let mut take = |flags: &[&str]| {
        let mut value_is_next = false;
        let is_taken = |word: &mut String| {
            let has_value = |flag: &&str| {
                word.strip_prefix(*flag)
                    .is_some_and(|rest| rest.starts_with('=') || (flag.len() == 2 && !rest.is_empty()))
            };
            let is_flag = !value_is_next && flags.contains(&word.as_str());
            std::mem::replace(&mut value_is_next, is_flag) || is_flag || flags.iter().any(has_value)
        };
        words.extract_if(.., is_taken).map(|word| quoted(&word)).collect::<Vec<_>>()
    };
    take(&["-o", "--output", "--format", "--title", "-w", "--weight"]);
    let slice_arguments = take(&["--since", "--until", "--period"]);
    let thread_arguments = take(&["--thread"]);
    let names: Vec<_> =
        query.inputs.origins.iter().take(3).map(|origin| crate::model::base_name(&origin.name()).to_owned()).collect();
    About {
        title: title
            .unwrap_or_else(|| names.join(", ") + if query.inputs.origins.len() > 3 { " and more" } else { "" }),
        arguments: words.iter().map(|word| quoted(word)).collect(),
        starts_at_zero: slice_arguments.is_empty() && query.inputs.origins.len() == 1,
        slice_arguments,
        thread_arguments,
    }
}

/// `word` as a POSIX shell would read it back.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,/:%@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
