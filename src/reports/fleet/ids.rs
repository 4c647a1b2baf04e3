//! Ids of frames and stacks that are the same on every host, because they are hashes of content.
//!
//! Stored exports are joined on these ids, so the bytes that are hashed are part of the layout's
//! version. docs/fleets.md describes them.

use twox_hash::XxHash3_64;

use crate::model::{Addressing, Module, base_name};
use crate::profile::{Profile, ProfileStackId};
use crate::reports::call_graph::{ExportedFrame, exported_frames};
use crate::reports::folded::without_separators;

/// The frames and stacks of a settled profile, with their ids.
pub(crate) struct ContentIds<'p> {
    profile: &'p Profile,
    /// Indexed by entry, as are `frame_ids` and `folded_names`.
    pub frames: Vec<ExportedFrame<'p>>,
    pub frame_ids: Vec<i64>,
    folded_names: Vec<String>,
    stack_ids: Vec<i64>,
}

impl<'p> ContentIds<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        let frames = exported_frames(profile);
        let frame_ids: Vec<_> = frames.iter().map(frame_id).collect();
        let stacks = &profile.tables.stacks;
        let mut bytes = Vec::new();
        let stack_id = |stack| {
            bytes.clear();
            for entry in stacks.frames(ProfileStackId(stack)) {
                bytes.extend(frame_ids[entry.index()].to_le_bytes());
            }
            XxHash3_64::oneshot(&bytes) as i64
        };
        Self {
            profile,
            stack_ids: (0..stacks.len() as u32).map(stack_id).collect(),
            folded_names: Vec::from_iter(frames.iter().map(|frame| without_separators(frame.name))),
            frames,
            frame_ids,
        }
    }

    pub fn stack_id(&self, stack: ProfileStackId) -> i64 {
        self.stack_ids[stack.index()]
    }

    /// The stack as a line of folded text has it, without the weight.
    pub fn folded(&self, stack: ProfileStackId) -> String {
        let entries = self.profile.tables.stacks.to_vec(stack);
        let names = entries.iter().rev();
        Vec::from_iter(names.map(|entry| &*self.folded_names[entry.index()])).join(";")
    }
}

/// The frame's address, if it is the same wherever and whenever its module is loaded.
pub(crate) fn stable_address(frame: &ExportedFrame<'_>) -> Option<u64> {
    let is_stable = match frame.module?.addressing {
        Addressing::FileOffset | Addressing::Linked | Addressing::ImageOffset => true,
        // OSv's kernel is always loaded where it was linked.
        Addressing::Guest => true,
        Addressing::Opaque | Addressing::Kernel | Addressing::Jit(_) | Addressing::JitDump(_) => {
            false
        }
    };
    Some(frame.address).filter(|&address| is_stable && address != 0)
}

/// The hash of some byte strings. Each is preceded by its length, so none can run into the next.
pub(super) fn hash_fields(fields: &[&[u8]]) -> i64 {
    let mut bytes = Vec::new();
    for field in fields {
        bytes.extend((field.len() as u64).to_le_bytes());
        bytes.extend(*field);
    }
    XxHash3_64::oneshot(&bytes) as i64
}

fn frame_id(frame: &ExportedFrame<'_>) -> i64 {
    let build_id = frame.module.map_or(&[][..], |module| &module.build_id);
    let module_name = frame.module.filter(|_| build_id.is_empty());
    hash_fields(&[
        frame.name.as_bytes(),
        build_id,
        module_name.map_or("", Module::short_name).as_bytes(),
        // A script's folder is where it was installed.
        base_name(frame.file).as_bytes(),
        &u64::from(frame.line).to_le_bytes(),
        &stable_address(frame).unwrap_or(0).to_le_bytes(),
        &[frame.is_inlined.into()],
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(module: &Module, address: u64) -> i64 {
        frame_id(&ExportedFrame {
            name: "work",
            module: Some(module),
            address,
            ..ExportedFrame::default()
        })
    }

    #[test]
    fn where_code_was_loaded_does_not_change_an_id() {
        let jit = |pid| Module::new(format!("/tmp/perf-{pid}.map"), Addressing::Jit(pid));
        assert_eq!(id(&jit(10), 0x7f00_1000), id(&jit(20), 0x7e00_2040));
        let kernel = Module::new("[kernel.kallsyms]", Addressing::Kernel);
        assert_eq!(id(&kernel, 0x8100_0010), id(&kernel, 0x9a00_0010));
    }

    #[test]
    fn builds_and_addresses_differ_but_install_paths_do_not() {
        let built = |path, build_id: &[u8]| Module {
            build_id: build_id.into(),
            ..Module::new(path, Addressing::FileOffset)
        };
        let first = id(&built("/opt/app", b"1"), 16);
        assert_eq!(first, id(&built("/srv/app-v2 (deleted)", b"1"), 16));
        assert_ne!(first, id(&built("/opt/app", b"2"), 16));
        assert_ne!(first, id(&built("/opt/app", b"1"), 32));
        let unmarked = id(&built("/opt/app", b""), 16);
        assert_eq!(unmarked, id(&built("/srv/app", b""), 16));
        assert_ne!(unmarked, id(&built("/opt/other", b""), 16));
    }
}
