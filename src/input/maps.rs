//! The text of `/proc/PID/maps`, which several formats carry to place their addresses.

use super::linux::user_module;
use super::text::hex;
use crate::model::{AddressSpace, Catalog, Mapping, Module, Result, StackId};

/// One line: `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
pub struct MapsLine<'a> {
    pub start: u64,
    pub end: u64,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only the recorder asks"))]
    pub is_code: bool,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a str,
}

impl<'a> MapsLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut rest = line;
        let [range, permissions, offset, _device, inode] = [(); 5].map(|()| {
            let word;
            (word, rest) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
            word
        });
        let (start, end) = range.split_once('-')?;
        let [start, end, offset] = [start, end, offset].map(|digits| hex(digits.as_bytes()));
        Some(Self {
            start: start?,
            end: end?,
            is_code: permissions.contains('x'),
            offset: offset?,
            inode: inode.parse().unwrap_or(0),
            path: rest.trim(),
        })
    }
}

/// The files that `text` maps.
pub fn address_space(catalog: &mut Catalog, text: &str) -> AddressSpace {
    // gperftools may abbreviate a folder.
    let build = text.lines().find_map(|line| line.trim().strip_prefix("build=")).unwrap_or("$build");
    let mut space = AddressSpace::default();
    for MapsLine { start, end, offset, inode, path, .. } in
        text.lines().filter_map(MapsLine::parse).filter(|line| !line.path.is_empty())
    {
        space.map(Mapping {
            start,
            end,
            offset,
            module: catalog.module(Module { inode, ..user_module(&path.replace("$build", build)) }),
        });
    }
    space
}

/// The stack of `addresses`, innermost first. All are return addresses, but for the first if it is a `program_counter`.
pub fn stack(catalog: &mut Catalog, space: &AddressSpace, addresses: &[u64], program_counter: bool) -> Result<StackId> {
    let frames = addresses
        .iter()
        .enumerate()
        .map(|(depth, &address)| catalog.frame(space.frame(address, depth > 0 || !program_counter)));
    let frames: Vec<_> = frames.collect();
    catalog.stack(&frames)
}
