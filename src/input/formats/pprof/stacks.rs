//! The stacks of a pprof file. Strings, functions, locations and whole stacks are shared, and each
//! is worked on once.

use std::ops::Range;

use regex_lite::{Regex, RegexBuilder};

use super::file::PprofFile;
use super::tables::PprofTables;
use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::linux::user_module;
use crate::input::shared::text::hex;
use crate::model::pprof::{PprofFunction, PprofLocation, PprofMapping};
use crate::model::{
    Catalog, Declaration, Fingerprint, Fingerprints, Frame, FrameId, Map, Module, ModuleId,
    NamedFrame, StackId, StrId, limits,
};

/// The longest path or build id that is accepted, and the longest name that `drop_frames` is
/// matched against.
const MAX_NAME_BYTES: usize = 4096;

/// The frames of a location.
struct LocationFrames {
    /// The range of [`PprofStacks::frames`] that it has, innermost first.
    frames: Range<u32>,
    /// How many of its innermost frames match `drop_frames`, or were inlined into one that does.
    dropped: u32,
}

/// A function, with its strings interned in the catalog.
#[derive(Clone, Copy)]
struct PprofFunctionInfo {
    name: StrId,
    file: StrId,
    start_line: u32,
    /// Whether its name matches `drop_frames` and not `keep_frames`.
    is_dropped: bool,
}

/// A profile's `drop_frames` and `keep_frames` patterns, by which the writer asks for its own
/// frames, and all that they call, to be removed.
struct DropFramesRule {
    drop: Regex,
    keep: Option<Regex>,
}

impl DropFramesRule {
    /// Compiles the patterns, each to match a whole name. Returns `None` if `drop` is empty.
    fn new(drop: &str, keep: &str) -> Result<Option<Self>, regex_lite::Error> {
        let whole = |pattern: &str| {
            let compile = || {
                RegexBuilder::new(&format!("^(?:{pattern})$"))
                    .size_limit(1 << 19)
                    .build()
            };
            (!pattern.is_empty()).then(compile).transpose()
        };
        let Some(drop) = whole(drop)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            drop,
            keep: whole(keep)?,
        }))
    }

    /// Whether the function `name` is to be dropped. It is matched without its parameters.
    fn drops(&self, name: &str) -> bool {
        let name = name.strip_prefix('.').unwrap_or(name);
        let opens_parameters = |&at: &usize| {
            let is_call_operator = name[..at].ends_with("operator") && name[at..].starts_with("()");
            !is_call_operator && !name[at..].starts_with("(anonymous namespace)")
        };
        let end = name
            .match_indices('(')
            .map(|(at, _)| at)
            .find(opens_parameters);
        let name = &name[..end.unwrap_or(name.len())];
        name.len() <= MAX_NAME_BYTES
            && self.drop.is_match(name)
            && !self.keep.as_ref().is_some_and(|keep| keep.is_match(name))
    }
}

/// Turns the location ids of samples into stacks.
pub struct PprofStacks {
    /// The frames of each location, by its id.
    locations: Map<u64, LocationFrames>,
    /// The frames of all locations, one location after another.
    frames: Vec<FrameId>,
    /// Numbers the distinct lists of location ids.
    lists: Fingerprints,
    /// The stack of each list, indexed by its number in `lists`.
    stacks: Vec<StackId>,
}

impl PprofStacks {
    /// Decodes all the functions, mappings and locations.
    pub fn new(
        file: &PprofFile<'_>,
        tables: &PprofTables<'_>,
        catalog: &mut Catalog,
    ) -> Result<Self> {
        let functions = functions(file, tables, catalog)?;
        let mut mappings = Map::default();
        let mut mapping = PprofMapping::default();
        for entry in file.mappings.entries() {
            entry.decode_into(&mut mapping)?;
            mappings.insert(mapping.id, (mapping, module(tables, catalog, &mapping)?));
        }
        let mut locations = Map::default();
        let mut frames = Vec::new();
        let mut location = PprofLocation::default();
        let mut lines = 0;
        for entry in file.locations.entries() {
            entry.decode_into(&mut location)?;
            lines += location.line.len();
            limits::check_count(lines, limits::MAX_PPROF_LINES, "lines in its locations")?;
            // As in pprof's own decoder, an id that no mapping has means that the location has
            // none.
            let mapping = mappings.get(&location.mapping_id).copied();
            locations.insert(
                location.id,
                append_location_frames(catalog, &location, mapping, &functions, &mut frames)?,
            );
        }
        Ok(Self {
            locations,
            frames,
            lists: Fingerprints::default(),
            stacks: Vec::new(),
        })
    }

    /// The stack of these locations, which are innermost first.
    pub fn get(&mut self, catalog: &mut Catalog, ids: &[u64]) -> Result<StackId> {
        if let Some(&stack) = self.stacks.get(
            self.lists
                .number(Fingerprint::of(bytemuck::cast_slice(ids))) as usize,
        ) {
            return Ok(stack);
        }
        limits::check_depth(ids.len())?;
        let location = |id| {
            self.locations
                .get(id)
                .ok_or_else(|| Error::input(format!("location {id} is out of range")))
        };
        let locations: Vec<_> = ids.iter().map(location).collect::<Result<_>>()?;
        // The outermost frames stay even if they match, so that no stack is dropped whole.
        let outermost_kept = locations
            .iter()
            .rposition(|location| location.dropped == 0)
            .unwrap_or(0);
        let cut = locations[..outermost_kept]
            .iter()
            .rposition(|location| location.dropped > 0);
        let mut frames = Vec::new();
        for (index, location) in locations.iter().enumerate().skip(cut.unwrap_or(0)) {
            let start = location.frames.start
                + if Some(index) == cut {
                    location.dropped
                } else {
                    0
                };
            frames.extend(&self.frames[start as usize..location.frames.end as usize]);
            limits::check_depth(frames.len())?;
        }
        let stack = catalog.stack(&frames)?;
        self.stacks.push(stack);
        Ok(stack)
    }
}

/// Decodes the functions, and returns them by id.
fn functions(
    file: &PprofFile<'_>,
    tables: &PprofTables<'_>,
    catalog: &mut Catalog,
) -> Result<Map<u64, PprofFunctionInfo>> {
    let profile = tables.profile;
    let drop_rule = DropFramesRule::new(
        tables.string(profile.drop_frames)?,
        tables.string(profile.keep_frames)?,
    );
    let drop_rule = drop_rule.unwrap_or_else(|error| {
        catalog.warn(ReadingNotice::BadDropFrames {
            cause: error.to_string(),
        });
        None
    });
    let mut interned = Map::<i64, StrId>::default();
    let mut intern = |index: i64| -> Result<StrId> {
        let text = tables.string(index)?;
        Ok(*interned
            .entry(index)
            .or_insert_with(|| catalog.frame_strings.intern(text)))
    };
    let mut drop_cache = Map::<i64, bool>::default();
    let mut named = |function: &PprofFunction| {
        let name = if function.name == 0 {
            function.system_name
        } else {
            function.name
        };
        let text = tables.string(name)?;
        let is_dropped = drop_rule
            .as_ref()
            .is_some_and(|rule| *drop_cache.entry(name).or_insert_with(|| rule.drops(text)));
        let start_line = function.start_line.try_into().unwrap_or(0);
        Ok((
            function.id,
            PprofFunctionInfo {
                name: intern(name)?,
                file: intern(function.filename)?,
                start_line,
                is_dropped,
            },
        ))
    };
    let mut function = PprofFunction::default();
    file.functions
        .entries()
        .map(|entry| {
            entry
                .decode_into(&mut function)
                .and_then(|()| named(&function))
        })
        .collect()
}

/// Declares the module of a mapping.
fn module(
    tables: &PprofTables<'_>,
    catalog: &mut Catalog,
    mapping: &PprofMapping,
) -> Result<ModuleId> {
    let digits = tables.string(mapping.build_id)?;
    let path = tables.string(mapping.filename)?;
    if path.len().max(digits.len()) > MAX_NAME_BYTES {
        return Err(Error::input(format!(
            "mapping {} has a name longer than the limit of {MAX_NAME_BYTES} bytes",
            mapping.id
        )));
    }
    let build_id: Option<_> = digits
        .as_bytes()
        .chunks(2)
        .map(|pair| hex(pair).map(|byte| byte as u8))
        .collect();
    Ok(catalog.module(Module {
        build_id: build_id.unwrap_or_default(),
        ..user_module(path)
    }))
}

/// Appends the frames of a location to `frames`.
fn append_location_frames(
    catalog: &mut Catalog,
    location: &PprofLocation,
    mapping: Option<(PprofMapping, ModuleId)>,
    functions: &Map<u64, PprofFunctionInfo>,
    frames: &mut Vec<FrameId>,
) -> Result<LocationFrames> {
    let module = mapping.map(|(_, module)| module).unwrap_or_default();
    let start = frames.len();
    let mut dropped = 0;
    if location.line.is_empty() {
        // Writers have already moved return addresses back into their calls.
        let address = mapping.map_or(location.address, |(mapping, _)| {
            location
                .address
                .wrapping_sub(mapping.memory_start)
                .wrapping_add(mapping.file_offset)
        });
        frames.push(catalog.frame(Frame::Address { module, address }));
    }
    for (depth, line) in (1..).zip(&location.line) {
        let function = functions.get(&line.function_id).ok_or_else(|| {
            let (location, function) = (location.id, line.function_id);
            Error::input(format!(
                "location {location} refers to function {function}, which is out of range"
            ))
        })?;
        // For compiled code, some writers give the file of whatever was inlined at the address.
        let is_declared_there = function.start_line > 0 || location.address == 0;
        let declared = Declaration {
            file: function.file,
            line: function.start_line,
            column: 0,
        };
        frames.push(catalog.frame(Frame::Named(NamedFrame {
            declared: if is_declared_there {
                declared
            } else {
                Declaration::default()
            },
            name: function.name,
            module,
            file: function.file,
            line: line.line.try_into().unwrap_or(0),
            address: location.address,
            inlined: depth < location.line.len(),
        })));
        if function.is_dropped {
            dropped = depth as u32;
        }
    }
    Ok(LocationFrames {
        frames: start as u32..frames.len() as u32,
        dropped,
    })
}
