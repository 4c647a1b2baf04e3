//! Checks that keep an output from overwriting a file that the command reads, or another recording.

use std::io::Read;
use std::path::Path;

use same_file::Handle;

use crate::diagnostics::{Error, Result};
use crate::input::{Origin, format_of};
use crate::recording::Inputs;

/// Refuses a `target` that is a binary or any file that `inputs` reads. `None` is standard output,
/// which overwrites nothing.
pub fn refuse_overwriting_inputs(target: Option<&Path>, inputs: &Inputs) -> Result<()> {
    let Some(target) = target else { return Ok(()) };
    refuse_overwriting_recordings(target, &inputs.origins)?;
    refuse_overwriting_files(target, inputs.symbol_files())
}

/// Refuses a `target` that is one of `inputs` under any name, the `.symbols` file of one, or a
/// binary.
pub fn refuse_overwriting_recordings(target: &Path, inputs: &[Origin]) -> Result<()> {
    let Some(handle) = open_regular(target) else {
        return Ok(());
    };
    let reads_stdin = inputs.iter().any(|input| matches!(input, Origin::Stdin));
    if reads_stdin && Handle::stdin().is_ok_and(|stdin| stdin == handle) {
        return Err(refusal(target, "is standard input"));
    }
    for input in inputs.iter().filter_map(Origin::path) {
        let symbols = input.with_added_extension("symbols");
        // `perf record --threads` writes a folder, whose every file is read.
        let parts = input
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let parts: Vec<_> = parts
            .filter(|part| part.file_stem().is_some_and(|stem| stem == "data"))
            .collect();
        refuse_overwriting_files(
            target,
            [input, &symbols]
                .into_iter()
                .chain(parts.iter().map(|part| part.as_path())),
        )?;
    }
    // Which binaries supply symbols is known only after the inputs are read, and no report is ever
    // meant to replace a binary.
    if is_binary(&handle) {
        return Err(refusal(target, "is a program or its debug data"));
    }
    Ok(())
}

/// Refuses a `target` that is one of `files` under any name.
pub fn refuse_overwriting_files<'a>(
    target: &Path,
    files: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let Some(handle) = open_regular(target) else {
        return Ok(());
    };
    match files
        .into_iter()
        .find(|file| open_regular(file).is_some_and(|other| other == handle))
    {
        Some(file) => Err(refusal(file, "is an input")),
        None => Ok(()),
    }
}

/// Refuses a `target` that is source code or a recording. A recording may be replaced by another in
/// its own format, as when an export is made again: `is_new_format` is given the name of the old
/// file's format, and says whether the output has it too.
pub fn refuse_overwriting_other_work(
    target: &Path,
    is_new_format: impl FnOnce(&'static str) -> bool,
) -> Result<()> {
    const SOURCE_EXTENSIONS: [&str; 24] = [
        "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "m", "mm", "s", "rs", "go", "zig", "d", "swift",
        "java", "kt", "scala", "cs", "py", "rb", "js", "mjs", "ts",
    ];
    let extension = target.extension().unwrap_or_default();
    if target.is_file()
        && SOURCE_EXTENSIONS
            .iter()
            .any(|source| extension.eq_ignore_ascii_case(source))
    {
        return Err(refusal(target, "is source code"));
    }
    match target
        .is_file()
        .then(|| format_of(&Origin::Path(target.to_owned())))
        .flatten()
    {
        Some(old) if !is_new_format(old) => Err(Error::usage(format!(
            "{} holds a recording ({old}); write the output to another file, or remove that one \
             first",
            target.display()
        ))),
        _ => Ok(()),
    }
}

/// Opens `path` if it is a regular file. Opening a pipe could block, and only a regular file can be
/// lost.
fn open_regular(path: &Path) -> Option<Handle> {
    path.is_file()
        .then(|| Handle::from_path(path).ok())
        .flatten()
}

fn is_binary(handle: &Handle) -> bool {
    const PDB_MAGIC: &[u8] = b"Microsoft C/C++ MSF";
    const HEAD_LENGTH: u64 = 4096;
    let mut head = Vec::new();
    if handle
        .as_file()
        .take(HEAD_LENGTH)
        .read_to_end(&mut head)
        .is_err()
    {
        return false;
    }
    // A COFF object has no real magic number, so other data could pass for one.
    let is_object =
        object::FileKind::parse(&head[..]).is_ok_and(|kind| kind != object::FileKind::Coff);
    is_object || head.starts_with(PDB_MAGIC)
}

fn refusal(path: &Path, why: &str) -> Error {
    Error::usage(format!(
        "{} {why}; write the output to another file",
        path.display()
    ))
}
