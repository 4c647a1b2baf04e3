//! `trace annotate`, which shows the source lines and instructions of functions with their weights.

use std::num::NonZeroUsize;
use std::path::Path;

use crate::cli::console::{Console, with_progress};
use crate::cli::options::ReportFlags;
use crate::cli::output::OutputKind;
use crate::diagnostics::{Error, Result, SourceNotice, Warning};
use crate::profile::{Profile, View};
use crate::recording::{Retain, load};
use crate::render::Syntax;
use crate::render::annotate::AnnotationReport;
use crate::reports::annotate::lines::{FunctionLines, functions_named, with_positions};
use crate::reports::annotate::{Annotation, Annotator, Brevity};
use crate::reports::own_code;
use crate::reports::top::FunctionWeight;
use crate::ui::flags::{OwnCodeFlags, SourceFlags, one_of};

const DEFAULT_FUNCTION_COUNT: usize = 3;
const DEFAULT_CONTEXT_LINES: usize = 3;

#[derive(clap::Args)]
#[command(override_usage = "trace annotate [OPTIONS] [FUNCTION] [FILE]...")]
pub struct AnnotateArgs {
    /// A function to show, where FUNCTION could be taken for a file (repeatable) [default: those
    /// of your own with most self weight]
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Show at most N functions [default: the 3 hottest, or all that have the name]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Show the instructions too
    #[arg(long)]
    asm: bool,
    /// In a long function, show N lines around each hot one [default: 3]
    #[arg(long, value_name = "N", conflicts_with = "all")]
    context: Option<usize>,
    /// Show a long function whole
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    own_code: OwnCodeFlags,
    #[command(flatten)]
    sources: SourceFlags,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    common: ReportFlags,
}

impl AnnotateArgs {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let syntax = self.common.output.syntax(self.format)?;
        self.check(syntax)?;
        let sources = self.sources.options()?;
        self.take_function();
        let mut query = self.common.query()?;
        query.view.events.prefers_ticks = true;
        query.view.events.heap.prefers_heap = true;
        let format = &mut query.view.frame_format;
        if format.show_address && !self.asm {
            return Err(Error::usage(
                "addresses are those of instructions; show them with --asm",
            ));
        }
        // Files, lines and addresses have columns of their own here.
        format.show_file = false;
        format.show_line = false;
        format.show_address = false;
        let with_places = with_positions(&query.view);
        let recording = with_progress(&query.inputs.progress, || {
            load(&query.inputs, Retain::only(&with_places))
        })?;
        let profiles = |view: &View| -> Result<_> {
            let (profile, places) = rayon::join(
                || recording.view(view),
                || recording.view(&with_positions(view)),
            );
            Ok((profile?, places?))
        };
        // A named function shows what it calls, and instructions only the samples that hit them.
        let own_view = self.own_code.default_view(&query.view);
        let own_view = own_view.filter(|_| self.functions.is_empty() && !self.asm);
        let own = own_view.as_ref().map(profiles).transpose()?;
        let own = own.filter(|(profile, _)| own_code::explains_most([profile]));
        let is_own_code = own.is_some();
        let (profile, places) = own.map_or_else(|| profiles(&query.view), Ok)?;
        console.note_profile(&profile);
        let mut notices = Vec::new();
        let mut annotator = Annotator::new(&recording, &query.inputs, sources)?;
        let mut annotations: Vec<Annotation> = Vec::new();
        for function in self.choose(&profile, &mut notices) {
            let mut annotation =
                annotator.annotate(FunctionLines::new(&profile, function.row, &places));
            if self.asm {
                annotator.add_instructions(&mut annotation, !query.view.frame_format.no_inline);
            } else if syntax == Syntax::Text {
                annotator.add_callers(&mut annotation);
            }
            for warning in &annotation.warnings {
                if !notices.contains(warning) {
                    notices.push(warning.clone());
                }
            }
            annotations.push(annotation);
        }
        self.common
            .output
            .refuse_overwriting_files(annotator.files_read())?;
        console.warn(notices.iter().cloned());
        let report = AnnotationReport {
            profile: &profile,
            annotations: &annotations,
            has_instructions: self.asm,
            hides_libraries: is_own_code || query.view.rules.mine,
            is_own_code,
        };
        let brevity = if self.all {
            Brevity::Whole
        } else {
            Brevity::Hot {
                context: self.context.unwrap_or(DEFAULT_CONTEXT_LINES),
            }
        };
        self.common
            .output
            .write(console, OutputKind::of(syntax), |sink| match syntax {
                Syntax::Text => report.write_text(sink.out, brevity, sink.paint),
                Syntax::Json => {
                    report.write_json(sink.out, &[profile.warnings(), &notices].concat())
                }
                Syntax::Csv => report.write_csv(sink.out),
            })
    }

    fn check(&self, syntax: Syntax) -> Result<()> {
        if self.asm && !cfg!(feature = "asm") {
            return Err(Error::usage(
                "--asm needs a build of trace with the feature `asm`",
            ));
        }
        if self.context.is_some() && syntax != Syntax::Text {
            return Err(Error::usage(
                "--context is for text; JSON and CSV have every line of a function",
            ));
        }
        Ok(())
    }

    /// Takes the first positional argument as a function, unless it looks like a recording.
    fn take_function(&mut self) {
        let files = &mut self.common.files.files;
        if self.functions.is_empty()
            && files
                .first()
                .is_some_and(|first| !may_be_recording(first, files.len() == 1))
        {
            self.functions
                .push(files.remove(0).to_string_lossy().into_owned());
        }
    }

    /// The functions to annotate: those that were named, or else the hottest.
    fn choose<'p>(
        &self,
        profile: &'p Profile,
        notices: &mut Vec<Warning>,
    ) -> Vec<FunctionWeight<'p>> {
        let functions = profile.functions();
        if self.functions.is_empty() {
            return self.hottest(functions, notices);
        }
        let mut chosen = Vec::new();
        for name in &self.functions {
            let mut called = functions_named(profile, &functions, name);
            if called.is_empty() && profile.why_empty().is_none() {
                let part = name.to_lowercase();
                let labels = functions.iter().map(|function| function.label());
                let alike = labels
                    .filter(|label| label.to_lowercase().contains(&part))
                    .map(str::to_owned)
                    .collect();
                notices.push(
                    SourceNotice::NoSuchFunction {
                        name: name.clone(),
                        alike,
                    }
                    .into(),
                );
            }
            called.sort_by_key(|function| std::cmp::Reverse(function.total_weight()));
            called.retain(|function| !chosen.contains(function));
            chosen.extend(called);
        }
        chosen.truncate(self.top.map_or(usize::MAX, usize::from));
        chosen
    }

    /// The functions with the most self weight. Those without a source file are skipped, with a
    /// note, unless none has one or instructions are shown.
    fn hottest<'p>(
        &self,
        mut all: Vec<FunctionWeight<'p>>,
        notices: &mut Vec<Warning>,
    ) -> Vec<FunctionWeight<'p>> {
        all.retain(|function| function.self_weight() > 0);
        let takes_any = self.asm || all.iter().all(|function| function.file().is_none());
        let mut chosen = Vec::new();
        let mut passed_over = Vec::new();
        let mut heavier = 0;
        for function in all {
            if chosen.len() == self.top.map_or(DEFAULT_FUNCTION_COUNT, usize::from) {
                break;
            } else if takes_any || function.file().is_some() {
                chosen.push(function);
                heavier = passed_over.len();
            } else {
                passed_over.push(function.label().to_owned());
            }
        }
        passed_over.truncate(heavier);
        if !passed_over.is_empty() {
            notices.push(
                SourceNotice::PassedOver {
                    functions: passed_over,
                }
                .into(),
            );
        }
        chosen
    }
}

/// Whether an argument could name a recording. That it exists is not enough, since a program or a
/// folder often has the name of a function, as `main` and `parse` do.
fn may_be_recording(word: &Path, is_alone: bool) -> bool {
    let text = word.to_string_lossy();
    match word.metadata() {
        _ if text == "-" || text.starts_with("tcp://") => true,
        Ok(_) if text.contains(['.', '/', '\\']) => true,
        Ok(about) => !about.is_dir() && !is_program(&about),
        // A recording that is missing should be reported as that.
        Err(_) => is_alone && (text.starts_with(['/', '.']) || text.ends_with(".data")),
    }
}

#[cfg(unix)]
fn is_program(about: &std::fs::Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&about.permissions()) & 0o111 != 0
}

#[cfg(not(unix))]
fn is_program(_: &std::fs::Metadata) -> bool {
    false
}
