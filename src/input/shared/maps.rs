//! Parses the text of `/proc/PID/maps`, which several formats include to say which file each
//! address is in.

use super::expansion::JoinedNames;
use super::linux::user_module;
use super::text::hex;
use crate::diagnostics::Result;
use crate::model::{AddressSpace, Catalog, Map, Mapping, Module, StackId};

const MAX_PATH_BYTES: usize = 4096;

/// One line of a maps file: `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
pub struct MapsLine<'a> {
    pub start: u64,
    pub end: u64,
    /// Such as `r-xp`.
    pub permissions: &'a str,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a str,
}

impl<'a> MapsLine<'a> {
    #[cfg_attr(
        not(target_os = "linux"),
        expect(dead_code, reason = "only the recorder asks")
    )]
    pub fn is_code(&self) -> bool {
        self.permissions.contains('x')
    }

    pub fn parse(line: &'a str) -> Option<Self> {
        let mut rest = line;
        let [range, permissions, offset, _device, inode] = [(); 5].map(|()| {
            let word;
            (word, rest) = rest
                .trim_start()
                .split_once(' ')
                .unwrap_or((rest.trim_start(), ""));
            word
        });
        let (start, end) = range.split_once('-')?;
        let [start, end, offset] = [start, end, offset].map(|digits| hex(digits.as_bytes()));
        Some(Self {
            start: start?,
            end: end?,
            permissions,
            offset: offset?,
            inode: inode.parse().unwrap_or(0),
            path: rest.trim(),
        })
    }
}

/// The short form of a line that pprof also takes: `START-END: PATH`, perhaps with `(@OFFSET)`
/// after it.
fn parse_short(line: &str) -> Option<MapsLine<'_>> {
    let mut words = line.split_ascii_whitespace();
    let range = words.next()?;
    let (start, end) = range.strip_suffix(':').unwrap_or(range).split_once('-')?;
    let is_permissions =
        |word: &&str| word.len() <= 4 && word.chars().all(|letter| "-rwxp".contains(letter));
    let path = words.find(|word| !is_permissions(word))?;
    let offset = words
        .next()
        .and_then(|word| hex(word.strip_prefix("(@")?.strip_suffix(')')?.as_bytes()));
    Some(MapsLine {
        start: hex(start.as_bytes())?,
        end: hex(end.as_bytes())?,
        permissions: "r-xp",
        offset: offset.unwrap_or(0),
        inode: 0,
        path,
    })
}

/// The address space that the lines of `text` describe. A line such as `build=/src` lets later
/// paths start with `$build`. `input_bytes` is the size of the input, which limits how long the
/// expanded paths may be.
pub fn address_space(catalog: &mut Catalog, text: &str, input_bytes: u64) -> Result<AddressSpace> {
    let mut paths = JoinedNames {
        length: 0,
        input_bytes,
    };
    let mut folders = Map::default();
    let mut space = AddressSpace::default();
    for line in text.lines() {
        let Some(MapsLine {
            start,
            end,
            offset,
            inode,
            path,
            ..
        }) = MapsLine::parse(line).or_else(|| parse_short(line))
        else {
            folders.extend(
                line.trim()
                    .split_once('=')
                    .filter(|(_, folder)| folder.len() <= MAX_PATH_BYTES),
            );
            continue;
        };
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let folder = first
            .strip_prefix('$')
            .and_then(|name| folders.get(name))
            .unwrap_or(&first);
        if !path.is_empty() {
            paths.length += (folder.len() + rest.len()) as u64;
            paths.check("mappings' paths")?;
            let module = catalog.module(Module {
                inode,
                ..user_module(&format!("{folder}{rest}"))
            });
            space.map(Mapping {
                start,
                end,
                offset,
                module,
            });
        }
    }
    Ok(space)
}

/// The stack of `addresses`, innermost first. They are all return addresses, except that the first
/// is exact if `program_counter` is set.
pub fn stack(
    catalog: &mut Catalog,
    space: &AddressSpace,
    addresses: &[u64],
    program_counter: bool,
) -> Result<StackId> {
    let frames = addresses.iter().enumerate().map(|(depth, &address)| {
        catalog.frame(space.frame(address, depth > 0 || !program_counter))
    });
    let frames: Vec<_> = frames.collect();
    catalog.stack(&frames)
}
