//! What `trace record` says once it is done.

use std::io::Write;
use std::path::Path;

use super::RecordArgs;
use crate::cli::console::{Console, with_progress};
use crate::diagnostics::{RecordNotice, Result, Warning, counted};
use crate::model::Weight;
use crate::profile::Profile;
use crate::profile::query::Query;
use crate::render::text::Paint;
use crate::render::top::FunctionTable;
use crate::render::{memory, top};
use crate::ui::flags::quoted;

const SUMMARY_ROWS: usize = 10;

impl RecordArgs {
    /// Prints a summary of the new recording to standard error, since standard output belongs to
    /// the recorded command. A failure is only noted, so that it does not hide that command's
    /// status.
    pub(super) fn summarise(&self, console: &mut Console, path: &Path) {
        match self.summary(console, path) {
            Ok(text) => drop(std::io::stderr().write_all(&text)),
            Err(error) => console.note(RecordNotice::NoSummary {
                why: error.message_with_hint(),
            }),
        }
    }

    fn summary(&self, console: &mut Console, path: &Path) -> Result<Vec<u8>> {
        if self.heap_interval().is_some() {
            return heap_summary(console, path);
        }
        let query = Query::file(path);
        let profile = with_progress(&query.inputs.progress, || query.run())?;
        // Unless the user chose events, the other events are those that record waits, and a note on
        // them would only distract.
        let is_wanted =
            |warning: &&Warning| !(warning.is_about_other_events() && self.events.is_empty());
        console.warn(profile.warnings().iter().filter(is_wanted).cloned());
        console.note_why_empty(profile.why_empty());
        let file = quoted(&path.to_string_lossy());
        let mut text = format!(
            "\nRecorded {} in {}\n",
            counted(profile.hits(), "sample"),
            path.display()
        )
        .into_bytes();
        if profile.hits() == 0 && !self.off_cpu && self.events.is_empty() {
            writeln!(
                text,
                "The program hardly ran. Record for longer, raise --frequency, or add --wall to \
                 see waits."
            )?;
            return Ok(text);
        }
        write_table(&mut text, console, &profile)?;
        write_next_steps(&mut text, &file)?;
        Ok(text)
    }
}

fn heap_summary(console: &mut Console, path: &Path) -> Result<Vec<u8>> {
    let profile = console.profile(&Query::file(path).weight(Weight::Peak))?;
    let file = quoted(&path.to_string_lossy());
    let mut text = format!("\nRecorded the heap in {}\n", path.display()).into_bytes();
    memory::write_totals(&mut text, &profile, paint(console))?;
    writeln!(text)?;
    write_table(&mut text, console, &profile)?;
    write_next_steps(&mut text, &file)?;
    Ok(text)
}

fn write_next_steps(text: &mut Vec<u8>, file: &str) -> Result<()> {
    writeln!(text, "\nNext: trace overview {file}")?;
    Ok(writeln!(text, "  or: trace report {file} -o report.html")?)
}

fn paint(console: &Console) -> Paint {
    console.paint(anstream::AutoStream::choice(&std::io::stderr()))
}

fn write_table(text: &mut Vec<u8>, console: &Console, profile: &Profile) -> Result<()> {
    if profile.why_empty().is_some() {
        return Ok(());
    }
    let rows = profile
        .functions()
        .into_iter()
        .take(SUMMARY_ROWS)
        .filter(|row| row.self_weight() > 0)
        .collect();
    let table = FunctionTable {
        title: String::new(),
        total: profile.total(),
        rows,
        omitted: 0,
    };
    top::write_text(text, profile, &[table], paint(console))
}
