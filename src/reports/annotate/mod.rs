//! Annotates a function's source and disassembly with weights, as `perf annotate` does.
//!
//! `lines` sums the weights by line and address, the [`Annotator`] adds the source text and the
//! instructions, and `layout` turns the result into rows.

mod binaries;
mod checksums;
mod columns;
#[cfg(feature = "asm")]
mod decode;
mod extent;
mod finder;
#[cfg(feature = "asm")]
mod instructions;
mod layout;
pub(crate) mod lines;
mod paths;
mod rust_library;
mod source_cache;
mod source_text;
#[cfg(feature = "asm")]
mod targets;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use binaries::Binaries;
pub(crate) use finder::{SourceFinder, SourceMap, SourceOptions};
pub(crate) use layout::{AnnotationRow, AnnotationRowKind, Brevity};
use lines::{AddressWeight, CallingLine, FunctionLines, LineWeight, SelfAndTotal};
use paths::is_same_file;
use source_cache::SourceCache;

use crate::diagnostics::{Result, SourceNotice, Warning, WhyNoCode};
use crate::model::ModuleId;
use crate::recording::{Inputs, Recording};

const MAX_CALLERS: usize = 2;
/// A calling line is shown if at least 1/10 of the function's weight comes from it.
const CALLER_SHARE_DIVISOR: u64 = 10;

/// One function with its weights, source text and instructions.
#[derive(Debug, Clone, Default)]
pub(crate) struct Annotation {
    /// The function. Its `lines` are empty, since they have been moved into `files`.
    pub function: FunctionLines,
    pub files: Vec<Excerpt>,
    /// Empty until `Annotator::add_instructions` is called.
    pub instructions: Vec<AnnotatedInstruction>,
    /// The main lines that call it. Empty until `Annotator::add_callers` is called.
    pub callers: Vec<CallingLine>,
    pub warnings: Vec<Warning>,
}

impl Annotation {
    /// The line that is heaviest with the libraries that it calls, as the overview ranks lines.
    pub fn hottest_line(&self) -> Option<&LineWeight> {
        let lines = self.files.iter().flat_map(|excerpt| &excerpt.lines);
        lines
            .map(|line| &line.weight)
            .filter(|line| line.number > 0 && line.with_libraries() > 0)
            .min_by_key(|line| Reverse(line.with_libraries()))
    }
}

/// The lines that a function has in one file.
#[derive(Debug, Clone)]
pub(crate) struct Excerpt {
    /// The path as the recording or the debug info has it.
    pub file: String,
    /// The local path that the text was read from, if the file was found.
    pub found_at: Option<String>,
    /// The lines with weight in ascending order, with the rest of the function if the text was
    /// found.
    pub lines: Vec<SourceLine>,
}

/// A line's weights, and its text if the file was found.
#[derive(Debug, Clone)]
pub(crate) struct SourceLine {
    pub weight: LineWeight,
    pub text: Option<String>,
}

/// One machine instruction, with its weights and its source position.
#[derive(Debug, Clone, Default)]
pub(crate) struct AnnotatedInstruction {
    /// The address in the binary, before relocation.
    pub address: u64,
    /// The disassembly, or `None` if only the address is known.
    pub text: Option<String>,
    /// The weight of the samples that stopped at it, whichever function was inlined there.
    pub own: u64,
    /// The weight in `own`, plus the weight of what the instruction called.
    pub total: u64,
    /// Where it jumps to, if that is in the same function.
    pub jumps_to: Option<u64>,
    pub is_jumped_to: bool,
    /// The function that this copy was inlined into. Empty if it was not.
    pub host: String,
    /// With `line`, the source position within the annotated function.
    pub file: String,
    pub line: u32,
    /// The text of that source line.
    pub source: Option<String>,
    /// The innermost function that was inlined here, with its file and line.
    pub inlined: Option<String>,
}

impl AnnotatedInstruction {
    fn without_text(sampled: &AddressWeight) -> Self {
        let weights = sampled.weights;
        Self {
            address: sampled.address,
            own: weights.own + weights.inlined,
            total: weights.total,
            ..Self::default()
        }
    }
}

/// Annotates the functions of one recording, and caches the sources and binaries that it finds.
pub(crate) struct Annotator<'r> {
    binaries: Binaries<'r>,
    sources: SourceCache,
}

impl<'r> Annotator<'r> {
    pub fn new(
        recording: &'r Recording,
        inputs: &'r Inputs,
        options: SourceOptions,
    ) -> Result<Self> {
        Ok(Self {
            binaries: Binaries::new(recording, inputs)?,
            sources: SourceCache::new(SourceFinder::new(options, inputs)),
        })
    }

    /// Every source file that has been read.
    pub fn files_read(&self) -> impl Iterator<Item = &std::path::Path> {
        self.sources.paths()
    }

    /// Adds the source text to `function`.
    pub fn annotate(&mut self, mut function: FunctionLines) -> Annotation {
        let lines = std::mem::take(&mut function.lines);
        let mut annotation = Annotation {
            function,
            ..Annotation::default()
        };
        for of_one_file in
            lines.chunk_by(|a, b| a.file == b.file && (a.number == 0) == (b.number == 0))
        {
            let excerpt = self.excerpt(&annotation.function, of_one_file, &mut annotation.warnings);
            annotation.files.push(excerpt);
        }
        if lines.iter().all(|line| line.number == 0) {
            let FunctionLines { label, file, .. } = &annotation.function;
            let (function, file) = (label.clone(), file.clone());
            // Debug files would not help a function whose source file is known already.
            annotation.warnings.push(match file.is_empty() {
                true => SourceNotice::NoLines { function }.into(),
                false => SourceNotice::OnlyDeclaration { function, file }.into(),
            });
        }
        annotation
    }

    /// Builds the excerpt of one file. `weighted` holds its lines with weight, and is not empty.
    fn excerpt(
        &mut self,
        function: &FunctionLines,
        weighted: &[LineWeight],
        warnings: &mut Vec<Warning>,
    ) -> Excerpt {
        let file = weighted[0].file.clone();
        let last = weighted[weighted.len() - 1].number;
        let text = if last == 0 {
            None
        } else {
            self.sources.get(&file, function, &self.binaries, warnings)
        };
        let Some(text) = text else {
            let lines = weighted
                .iter()
                .map(|line| SourceLine {
                    weight: line.clone(),
                    text: None,
                })
                .collect();
            return Excerpt {
                file,
                found_at: None,
                lines,
            };
        };
        if text.line(last).is_none() {
            warnings.push(
                SourceNotice::TooShort {
                    path: text.path.clone(),
                    line: last,
                }
                .into(),
            );
        } else if let Some(blank) = weighted.iter().find(|line| {
            text.line(line.number)
                .is_some_and(|text| text.trim().is_empty())
        }) {
            warnings.push(
                SourceNotice::BlankLine {
                    path: text.path.clone(),
                    line: blank.number,
                }
                .into(),
            );
        }
        let declared = is_same_file(&file, &function.file).then_some(function.line);
        let with_weight: Vec<u32> = weighted.iter().map(|line| line.number).collect();
        let line = |number: u32| SourceLine {
            weight: match with_weight.binary_search(&number) {
                Ok(index) => weighted[index].clone(),
                Err(_) => LineWeight {
                    file: file.clone(),
                    number,
                    ..LineWeight::default()
                },
            },
            text: text.line(number).map(str::to_owned),
        };
        let lines = extent::lines_to_show(&text, declared, &with_weight)
            .into_iter()
            .map(line)
            .collect();
        Excerpt {
            found_at: Some(text.path.display().to_string()),
            file,
            lines,
        }
    }

    /// The text of the lines `numbers` and their neighbours, in a file that was compiled into
    /// `module`. Any problem with the file is added to `warnings`.
    pub fn lines_around(
        &mut self,
        file: &str,
        module: ModuleId,
        numbers: &[u32],
        warnings: &mut Vec<Warning>,
    ) -> BTreeMap<u32, String> {
        let within = AddressWeight {
            module,
            address: 0,
            weights: SelfAndTotal::default(),
        };
        let function = FunctionLines {
            addresses: vec![within],
            ..FunctionLines::default()
        };
        let Some(text) = self.sources.get(file, &function, &self.binaries, warnings) else {
            return BTreeMap::new();
        };
        let shown = extent::lines_to_show(&text, None, numbers).into_iter();
        shown
            .filter_map(|number| Some((number, text.line(number)?.to_owned())))
            .collect()
    }

    /// Adds the main lines that call the function, if most of its weight is its self weight. The
    /// cause may then be in the call, as when an argument is copied, and not in the function.
    pub fn add_callers(&mut self, annotation: &mut Annotation) {
        let SelfAndTotal { own, total, .. } = annotation.function.weights;
        let callers = annotation.function.callers.iter().take(MAX_CALLERS);
        let is_main = |line: &&CallingLine| line.total >= total.div_ceil(CALLER_SHARE_DIVISOR);
        for line in callers.filter(is_main).filter(|_| own > total / 2) {
            let mut problems = Vec::new();
            let mut texts =
                self.lines_around(&line.file, line.module, &[line.number], &mut problems);
            // The text of a source that has changed would point at the wrong statement.
            let text = texts
                .remove(&line.number)
                .filter(|_| problems.iter().all(Warning::is_note));
            annotation.callers.push(CallingLine {
                text,
                ..line.clone()
            });
        }
    }

    /// Adds the disassembly of every copy of the function that has weight. If `inlining` is false,
    /// inlined code counts as part of the function that it was inlined into.
    pub fn add_instructions(&mut self, annotation: &mut Annotation, inlining: bool) {
        let Annotation {
            function,
            instructions,
            warnings,
            ..
        } = annotation;
        let mut failures = Vec::from_iter(
            function
                .addresses
                .is_empty()
                .then_some(WhyNoCode::NoAddresses),
        );
        for sampled in function.addresses.chunk_by(|a, b| a.module == b.module) {
            match self.disassemble(function, sampled, inlining) {
                Ok(found) => instructions.extend(found),
                Err(why) => {
                    failures.push(why);
                    instructions.extend(sampled.iter().map(AnnotatedInstruction::without_text));
                }
            }
        }
        let notice = |why| {
            SourceNotice::NoInstructions {
                function: function.label.clone(),
                why,
            }
            .into()
        };
        warnings.extend(failures.into_iter().map(notice));
        for run in instructions
            .chunk_by_mut(|a, b| a.file == b.file)
            .filter(|run| !run[0].file.is_empty())
        {
            if let Some(text) = self
                .sources
                .get(&run[0].file, function, &self.binaries, warnings)
            {
                run.iter_mut()
                    .for_each(|one| one.source = text.line(one.line).map(str::to_owned));
            }
        }
    }

    #[cfg(feature = "asm")]
    fn disassemble(
        &mut self,
        function: &FunctionLines,
        sampled: &[AddressWeight],
        inlining: bool,
    ) -> Result<Vec<AnnotatedInstruction>, WhyNoCode> {
        instructions::of(
            &self.binaries.image(&sampled[0])?,
            function,
            sampled,
            inlining,
        )
    }

    #[cfg(not(feature = "asm"))]
    fn disassemble(
        &mut self,
        _: &FunctionLines,
        _: &[AddressWeight],
        _: bool,
    ) -> Result<Vec<AnnotatedInstruction>, WhyNoCode> {
        Err(WhyNoCode::NoDisassembler)
    }
}
