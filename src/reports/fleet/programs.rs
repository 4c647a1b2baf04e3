//! Finds the program that each event was in, so that a query can choose a build.

use crate::model::{Map, Module, base_name};
use crate::profile::{Profile, ProfileStackId, SampleRow};
use crate::reports::call_graph::ExportedFrame;

/// For each stack, the outermost of its modules that is a program.
pub(super) fn of_stacks<'p>(
    profile: &Profile,
    frames: &[ExportedFrame<'p>],
) -> Vec<Option<&'p Module>> {
    let program = |frame: &ExportedFrame<'p>| frame.module.filter(|module| is_program(module));
    let programs: Vec<_> = frames.iter().map(program).collect();
    let stacks = &profile.tables.stacks;
    let outermost = |stack| {
        let entries = stacks.frames(ProfileStackId(stack));
        entries.filter_map(|entry| programs[entry.index()]).last()
    };
    (0..stacks.len() as u32).map(outermost).collect()
}

/// The program of each of `rows`, given all the `samples` of their input. A stack that does not
/// reach its program takes that of another stack of its process. Threads of the same name come
/// first, since `exec` changes the program and the name, and keeps the pid.
pub(super) fn of_rows<'p>(
    profile: &Profile,
    of_stacks: &[Option<&'p Module>],
    samples: &[SampleRow],
    rows: &[SampleRow],
) -> Vec<Option<&'p Module>> {
    let keys = |row: &SampleRow| {
        let thread = profile.tables[row.thread];
        let names = [Some(thread.name), None];
        thread
            .pid
            .into_iter()
            .flat_map(move |pid| names.map(|name| (pid, name)))
    };
    let mut known = Map::default();
    for sample in samples {
        if let Some(program) = of_stacks[sample.stack.index()] {
            known.extend(keys(sample).map(|key| (key, program)));
        }
    }
    let program = |row: &SampleRow| {
        of_stacks[row.stack.index()].or_else(|| keys(row).find_map(|key| known.get(&key).copied()))
    };
    rows.iter().map(program).collect()
}

/// Whether a module is an executable. Recordings do not say, so this goes by its name.
fn is_program(module: &Module) -> bool {
    let path = module.file_path();
    let name = base_name(path).to_ascii_lowercase();
    let is_library = name.contains(".so.")
        || [".so", ".dll", ".dylib", ".node", ".ko"]
            .iter()
            .any(|ending| name.ends_with(ending));
    let is_file = path.contains(['/', '\\']) && !path.starts_with("//");
    is_file && !is_library && !module.is_kernel() && !module.is_generated_code()
}
