//! Notices about the source text and the disassembly in annotated listings.

use std::path::PathBuf;

use super::notice::NoticeValue;
use super::{WhyUnnamed, counted, listed, notices};

notices! {
    /// A reason that source text or instructions are missing, or may not match what ran.
    SourceNotice {
        Note "no_source" NotFound { file: String } => format!(
            "{file} was not found; give its folder with --source, or use --source-map FROM=TO"
        ),
        Note "no_source" SomeNotFound { count: u64 } => format!(
            "the page lacks the text of {}; give their folders with --source, or use --source-map \
             FROM=TO",
            counted(count, "source file")
        ),
        Note "no_source" NoRustSource =>
            "the source of this build's Rust library was not found; `rustup component add \
             rust-src` installs it",
        Note "no_source" Unreadable { path: PathBuf, cause: String } =>
            format!("{} is not shown: {cause}", path.display()),
        Warning "changed_source" OtherChecksum { path: PathBuf } => format!(
            "{} has changed since the build, going by its checksum, so weights may be beside the \
             wrong text",
            path.display()
        ),
        Warning "changed_source" Newer { path: PathBuf, than: PathBuf } => format!(
            "{} is newer than {}; if it has changed since the build, weights are beside the wrong \
             text",
            path.display(),
            than.display()
        ),
        Warning "changed_source" OtherColumns { path: PathBuf, line: u32 } => format!(
            "{} differs from the text that was compiled: near line {line}, the columns in the \
             debug data do not fit it, so weights may be beside the wrong text",
            path.display()
        ),
        Warning "changed_source" BlankLine { path: PathBuf, line: u32 } => format!(
            "line {line} of {} has weight and is blank, so the file has changed or is not the one \
             that was compiled",
            path.display()
        ),
        Warning "changed_source" TooShort { path: PathBuf, line: u32 } => format!(
            "{} has no line {line}, so it has changed since the build or is another file",
            path.display()
        ),
        Note "no_lines" NoLines { function: String } => format!(
            "no lines are known for {function}; build it with -g, or give its debug files with \
             --symbols"
        ),
        Note "no_lines" OnlyDeclaration { function: String, file: String } => format!(
            "the recording says that {function} is in {file}, but not which of its lines ran; \
             `node --cpu-prof` and py-spy record those"
        ),
        Note "no_lines" PassedOver { functions: Vec<String> } => format!(
            "these functions have more weight, but no lines are known for them: {}",
            listed(&functions)
        ),
        Note "no_such_function" NoSuchFunction {
            name: String, alike: Vec<String>
        } => match alike.is_empty() {
            true => format!("no function called '{name}' has any weight; `trace top` lists those \
                that do"),
            false => format!("no function called '{name}' has any weight; these are alike: \
                {}", listed(&alike)),
        },
        Warning "no_instructions" NoInstructions { function: String, why: WhyNoCode } =>
            format!("the instructions of {function} cannot be shown: {why}"),
    }
}

/// Why some code cannot be disassembled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(
    not(feature = "asm"),
    allow(dead_code, reason = "only the disassembler finds most of them")
)]
pub enum WhyNoCode {
    #[error("the recording has no addresses for it")]
    NoAddresses,
    #[error("it is in the kernel; give the vmlinux that ran with -e")]
    InKernel,
    #[error("it is generated code, which the recording does not hold")]
    Generated,
    #[error("{0}")]
    NoBinary(WhyUnnamed),
    #[error("{} is for {arch}, and only x86 and AArch64 are disassembled", path.display())]
    OtherProcessor { path: PathBuf, arch: String },
    #[error("{} does not hold it at the recorded addresses", .0.display())]
    NotThere(PathBuf),
    #[error("this build of trace lacks the feature `asm`")]
    NoDisassembler,
}

impl NoticeValue for WhyNoCode {
    fn has_same_subject(&self, other: &Self) -> bool {
        self == other
    }
}
