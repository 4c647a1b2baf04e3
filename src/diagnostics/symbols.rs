//! Notices from symbolization: why frames have no names, and what else is wrong with stacks.

use std::path::PathBuf;

use super::notice::NoticeValue;
use super::{counted, notices};

const NEEDS_NO_FRAME_POINTERS: &str =
    "`trace record` and `perf record --call-graph dwarf` need none";
const COPY_KALLSYMS: &str =
    "copy /proc/kallsyms from the recorded machine, as root, and give it with --kallsyms";

notices! {
    /// A problem found while symbolizing an input's stacks, or while packing its symbols.
    SymbolNotice {
        Warning "unnamed_frames" UnnamedFrames { module: String, percent: f64, why: WhyUnnamed } =>
            format!("{percent:.1}% of stacks have unnamed frames in {module}: {why}"),
        Warning "unnamed_frames" MoreUnnamedModules { count: u64 } => format!(
            "names are also missing in {}; `trace summary` lists them all",
            counted(count, "more module")
        ),
        Warning "broken_stacks" BrokenWalks { percent: f64, culprit: Option<String> } => format!(
            "{percent:.0}% of stacks end within two frames, {}; {NEEDS_NO_FRAME_POINTERS}",
            match culprit {
                Some(module) => format!("most at code in {module} that has no frame pointers"),
                None =>
                    "as happens where the program or a library has no frame pointers".to_owned(),
            }
        ),
        Warning "stale_pdb" StalePdb { path: PathBuf } => format!(
            "{} belongs to another build, so it is not used; give the folder of the right one with \
             --symbols",
            path.display()
        ),
        Warning "other_build" OtherGuestBuild {
            path: PathBuf, witness: String, differing: usize, compared: usize
        } => format!(
            "{} is not of the build that ran, so it is not used: it disagrees with {witness} at \
             {differing} of {compared} addresses",
            path.display()
        ),
        Note "unused_binary" UnplacedGuestBinary { path: PathBuf, lists_modules: bool } => format!(
            "{} is not used: {}",
            path.display(),
            match lists_modules {
                true => "the dump lists no module with that file name",
                false => "the trace does not say where shared objects were loaded, as a dump from \
                    `trace download` does",
            }
        ),
        Warning "failed_download" FailedDownload { url: String, cause: String } =>
            format!("names or lines may be missing, since {url} failed: {cause}"),
        Warning "unnamed_frames" UnpackedBinary { module: String, why: WhyUnnamed } =>
            format!("the pack lacks the binary of {module}: {why}"),
        Note "unnamed_frames" UnpackedNames { module: String, why: WhyUnnamed } =>
            format!("the pack lacks some names in {module}: {why}"),
        Note "stale_source" NewerSource { path: PathBuf } => format!(
            "{} is newer than the recording, so its lines may not be those that ran",
            path.display()
        ),
        Note "missing_sources" UnpackedSources { missing: u64, all: u64 } => match all {
            0 => "there are no source files to pack, since no debug data names any".to_owned(),
            _ => format!("{missing} of the {all} sampled source files were not found; see --source \
                and --source-map"),
        },
        Note "unused_binary" UnusedBinary { path: PathBuf } => format!(
            "{} is not used: no module that needs symbols has its build id or its name",
            path.display()
        ),
    }
}

/// Why a module's frames have no names, with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WhyUnnamed {
    #[error("names are turned off")]
    TurnedOff,
    #[error("the addresses are in no mapping, as happens when code has no frame pointers")]
    NoMapping,
    #[error("the recording has neither names nor offsets for them; for perf script, add -F +sym")]
    NoOffsets,
    #[error("the tool that wrote the recording had no names for them")]
    UnknownToWriter,
    #[error("it is not a file")]
    NotAFile,
    #[error("give the program with -e")]
    NoProgram,
    #[error(
        "{} was not found; give the binary with -e, or its folder with --symbols or --symfs{}",
        path.display(),
        server_hint(*could_ask_server)
    )]
    NotFound {
        path: PathBuf,
        could_ask_server: bool,
    },
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error(
        "{} is another build: its build id is {actual}, not {recorded}; give the binary that ran \
         with -e",
        path.display()
    )]
    OtherBuild {
        path: PathBuf,
        actual: String,
        recorded: String,
    },
    #[error(
        "{0} is not the file that was recorded, and there is no build id to check it by; if it is \
         the same build, give it with -e, or use --symfs /"
    )]
    Replaced(String),
    #[error("{} holds only debug data; give the binary itself with -e", .0.display())]
    OnlyDebugData(PathBuf),
    #[error(
        "{} has no symbols for them; install its debug package, or give its debug files with \
         --symbols{}",
        path.display(),
        server_hint(*could_ask_server)
    )]
    Stripped {
        path: PathBuf,
        could_ask_server: bool,
    },
    #[error("this build's {0} was not found; give its folder with --symbols or in _NT_SYMBOL_PATH")]
    NoPdb(String),
    #[error("it belongs to a kernel that is not running here")]
    OtherVdso,
    #[error("the recorded kernel's symbols are not here; {COPY_KALLSYMS}")]
    NoKallsyms,
    #[error("{}: {cause}; {COPY_KALLSYMS}", path.display())]
    UnreadableKallsyms { path: PathBuf, cause: String },
    #[error("{} shows no addresses to this user; {COPY_KALLSYMS}", .0.display())]
    HiddenKallsyms(PathBuf),
    #[error("the recording is not from this boot of this kernel; {COPY_KALLSYMS}")]
    OtherBoot,
    #[error("the kernel's symbols do not cover them; give the same boot's with --kallsyms")]
    OutsideKallsyms,
    #[error(
        "it is generated code, and no {0} was found; have the runtime write one (node \
         --perf-basic-prof, python -X perf, java -XX:+DumpPerfMapAtExit), or copy a container's \
         beside the recording"
    )]
    NoJitMap(String),
    #[error(
        "it is generated code that {0} does not name; if that file has moved, put it beside the \
         recording"
    )]
    NoJitDump(String),
    #[error(
        "it ran from a file in memory; if that was a binary, give a copy called '{name}' with -e, \
         and if it was generated code, have the runtime write {map}"
    )]
    InMemory { name: String, map: String },
    #[error("the runtime's map does not cover them")]
    OutsideJitMap,
    #[error(
        "no source of names was found; give the kernel with -e loader.elf, or keep the .symbols \
         file beside the trace"
    )]
    NoGuestNames,
    #[error("give {0} with -e, built with its symbols and as it was when the guest ran")]
    NoGuestBinary(String),
    #[error("{} is not of the build that ran; give the one that is with -e", .0.display())]
    OtherGuestBuild(PathBuf),
    #[error("-S takes names only from the .symbols file, which has none for them")]
    OutsideSymbolsFile,
    #[error(
        "gdb had no names for them: either it did not find an application's file during `trace \
         extract`, or they are not return addresses, as happens when code has no frame pointers"
    )]
    UnknownToGdb,
    #[error(
        "they are outside the kernel, and the trace does not say where applications were loaded; \
         keep the .symbols file of `trace extract` beside it, or read a dump from `trace download`"
    )]
    OutsideGuestKernel,
    #[error(
        "{} has no symbols for them: either it is stripped, or they are not return addresses",
        .0.display()
    )]
    OutsideGuestBinary(PathBuf),
    #[error(
        "it is in a shared object, and of an OSv guest only code that ran at its linked addresses \
         is disassembled"
    )]
    RelocatedInGuest,
}

/// The advice to try debuginfod, where that could help.
fn server_hint(could_help: bool) -> &'static str {
    if could_help {
        ", or try --debuginfod"
    } else {
        ""
    }
}

impl WhyUnnamed {
    /// Whether a file was there, but is not the one that ran.
    pub fn is_mismatch(&self) -> bool {
        matches!(self, Self::OtherBuild { .. } | Self::Replaced(_))
    }
}

impl serde::Serialize for WhyUnnamed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl NoticeValue for WhyUnnamed {
    /// The paths in a reason may hold a process id, which differs from one run to the next.
    fn has_same_subject(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}
