//! What `trace record` says once it is done: the overview of the new recording.

use std::io::Write;
use std::path::Path;

use crate::cli::console::{Console, with_progress};
use crate::diagnostics::{RecordNotice, Result};
use crate::profile::query::Query;
use crate::recording::{Retain, load};
use crate::render::overview;
use crate::reports::annotate::{Annotator, SourceOptions};
use crate::reports::overview::Overview;
use crate::ui::flags::CommandLine;

/// Prints the overview to standard error, since standard output belongs to the recorded command. A
/// failure is only noted, so that it does not hide that command's status.
pub fn summarise(console: &mut Console, path: &Path) {
    match overview_text(console, path) {
        Ok(text) => drop(std::io::stderr().write_all(&text)),
        Err(error) => console.note(RecordNotice::NoSummary {
            why: error.message_with_hint(),
        }),
    }
}

fn overview_text(console: &mut Console, path: &Path) -> Result<Vec<u8>> {
    let Query { inputs, view } = Query::file(path);
    let found = with_progress(&inputs.progress, || {
        let recording = load(&inputs, Retain::every_weight(&view))?;
        let mut annotator = Annotator::new(&recording, &inputs, SourceOptions::default())?;
        Overview::of(&recording, &view, &mut annotator)
    })?;
    console.warn(found.warnings.iter().cloned());
    console.note_why_empty(found.why_empty.as_deref());
    console.mark_shown(overview::shown_warnings(&found));
    let line = CommandLine {
        files: vec![path.to_string_lossy().into_owned()],
        flags: Vec::new(),
    };
    let paint = console.paint(anstream::AutoStream::choice(&std::io::stderr()));
    let mut text = b"\n".to_vec();
    overview::write_text(&mut text, &found, &line, paint)?;
    Ok(text)
}
