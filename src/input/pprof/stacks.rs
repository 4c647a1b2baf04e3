//! The stacks of a pprof file. Strings, functions, locations and whole stacks are shared, and each is worked on once.

use regex_lite::{Regex, RegexBuilder};

use super::tables::Tables;
use crate::input::linux::user_module;
use crate::input::text::hex;
use crate::model::pprof::{Function, Location, Mapping};
use crate::model::{
    Catalog, Declaration, Error, Frame, FrameId, Map, Module, ModuleId, NamedFrame, ReadingNotice, Result, Slices,
    StackId, StrId, limits,
};

/// No longer text is a path, a build id, or a name that a writer would mark as its own.
const LONGEST_NAME: usize = 4096;

/// The frames of a location, innermost first.
struct Place {
    frames: Vec<FrameId>,
    /// How many of the first frames are the profiler's, or inside one that is.
    dropped: usize,
}

/// A function's strings, as the catalog has them.
#[derive(Clone, Copy)]
struct Named {
    name: StrId,
    file: StrId,
    start_line: u32,
    is_dropped: bool,
}

/// `drop_frames` and `keep_frames`.
struct Dropping {
    drop: Regex,
    keep: Option<Regex>,
}

impl Dropping {
    fn new(drop: &str, keep: &str) -> Result<Option<Self>, regex_lite::Error> {
        let whole = |pattern: &str| {
            let compile = || RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(1 << 19).build();
            (!pattern.is_empty()).then(compile).transpose()
        };
        let Some(drop) = whole(drop)? else { return Ok(None) };
        Ok(Some(Self { drop, keep: whole(keep)? }))
    }

    /// Names are matched without their parameters.
    fn drops(&self, name: &str) -> bool {
        let name = name.strip_prefix('.').unwrap_or(name);
        let opens_parameters = |&at: &usize| {
            let is_call_operator = name[..at].ends_with("operator") && name[at..].starts_with("()");
            !is_call_operator && !name[at..].starts_with("(anonymous namespace)")
        };
        let end = name.match_indices('(').map(|(at, _)| at).find(opens_parameters);
        let name = &name[..end.unwrap_or(name.len())];
        name.len() <= LONGEST_NAME
            && self.drop.is_match(name)
            && !self.keep.as_ref().is_some_and(|keep| keep.is_match(name))
    }
}

pub struct Stacks {
    /// By location id.
    places: Map<u64, Place>,
    /// Lists of location ids, and the stack of each.
    lists: Slices<u64>,
    stacks: Vec<StackId>,
}

impl Stacks {
    pub fn new(tables: &Tables<'_>, catalog: &mut Catalog) -> Result<Self> {
        let functions = functions(tables, catalog)?;
        let mut mappings = Map::default();
        for mapping in &tables.profile.mapping {
            mappings.insert(mapping.id, (mapping, module(tables, catalog, mapping)?));
        }
        let mut places = Map::default();
        for location in &tables.profile.location {
            let mapping = match mappings.get(&location.mapping_id) {
                None if location.mapping_id != 0 => return Err(missing(location, "mapping", location.mapping_id)),
                mapping => mapping.copied(),
            };
            places.insert(location.id, place(catalog, location, mapping, &functions)?);
        }
        Ok(Self { places, lists: Slices::default(), stacks: Vec::new() })
    }

    /// The stack of these locations, which are innermost first.
    pub fn get(&mut self, catalog: &mut Catalog, ids: &[u64]) -> Result<StackId> {
        if let Some(&stack) = self.stacks.get(self.lists.intern(ids) as usize) {
            return Ok(stack);
        }
        let place = |id| self.places.get(id).ok_or_else(|| Error::input(format!("location {id} is out of range")));
        let places: Vec<_> = ids.iter().map(place).collect::<Result<_>>()?;
        // The outermost frames stay even if they match, so that no stack is dropped whole.
        let first_own = places.iter().rposition(|place| place.dropped == 0).unwrap_or(0);
        let cut = places[..first_own].iter().rposition(|place| place.dropped > 0);
        let mut frames = Vec::new();
        for (index, place) in places.iter().enumerate().skip(cut.unwrap_or(0)) {
            frames.extend(&place.frames[if Some(index) == cut { place.dropped } else { 0 }..]);
            limits::check_depth(frames.len())?;
        }
        let stack = catalog.stack(&frames)?;
        self.stacks.push(stack);
        Ok(stack)
    }
}

fn missing(location: &Location, what: &str, id: u64) -> Error {
    Error::input(format!("location {} refers to {what} {id}, which is out of range", location.id))
}

/// By id.
fn functions(tables: &Tables<'_>, catalog: &mut Catalog) -> Result<Map<u64, Named>> {
    let profile = tables.profile;
    let dropping = Dropping::new(tables.string(profile.drop_frames)?, tables.string(profile.keep_frames)?);
    let dropping = dropping.unwrap_or_else(|error| {
        catalog.warn(ReadingNotice::BadDropFrames { cause: error.to_string() });
        None
    });
    let mut adopted = Map::<i64, StrId>::default();
    let mut adopt = |index: i64| -> Result<StrId> {
        let text = tables.string(index)?;
        Ok(*adopted.entry(index).or_insert_with(|| catalog.frame_strings.intern(text)))
    };
    let mut verdicts = Map::<i64, bool>::default();
    let named = |function: &Function| {
        let name = if function.name == 0 { function.system_name } else { function.name };
        let text = tables.string(name)?;
        let is_dropped =
            dropping.as_ref().is_some_and(|rule| *verdicts.entry(name).or_insert_with(|| rule.drops(text)));
        let start_line = function.start_line.try_into().unwrap_or(0);
        Ok((function.id, Named { name: adopt(name)?, file: adopt(function.filename)?, start_line, is_dropped }))
    };
    profile.function.iter().map(named).collect()
}

fn module(tables: &Tables<'_>, catalog: &mut Catalog, mapping: &Mapping) -> Result<ModuleId> {
    let digits = tables.string(mapping.build_id)?;
    let path = tables.string(mapping.filename)?;
    if path.len().max(digits.len()) > LONGEST_NAME {
        return Err(Error::input(format!(
            "mapping {} has a name longer than the limit of {LONGEST_NAME} bytes",
            mapping.id
        )));
    }
    let build_id: Option<_> = digits.as_bytes().chunks(2).map(|pair| hex(pair).map(|byte| byte as u8)).collect();
    Ok(catalog.module(Module { build_id: build_id.unwrap_or_default(), ..user_module(path) }))
}

fn place(
    catalog: &mut Catalog,
    location: &Location,
    mapping: Option<(&Mapping, ModuleId)>,
    functions: &Map<u64, Named>,
) -> Result<Place> {
    let module = mapping.map(|(_, module)| module).unwrap_or_default();
    let mut place = Place { frames: Vec::new(), dropped: 0 };
    if location.line.is_empty() {
        // Writers have already moved return addresses back into their calls.
        let address = mapping.map_or(location.address, |(mapping, _)| {
            location.address.wrapping_sub(mapping.memory_start).wrapping_add(mapping.file_offset)
        });
        place.frames.push(catalog.frame(Frame::Address { module, address }));
    }
    for line in &location.line {
        let function =
            functions.get(&line.function_id).ok_or_else(|| missing(location, "function", line.function_id))?;
        // For compiled code, some writers give the file of whatever was inlined at the address.
        let is_declared_there = function.start_line > 0 || location.address == 0;
        let declared = Declaration { file: function.file, line: function.start_line, column: 0 };
        place.frames.push(catalog.frame(Frame::Named(NamedFrame {
            declared: if is_declared_there { declared } else { Declaration::default() },
            name: function.name,
            module,
            file: function.file,
            line: line.line.try_into().unwrap_or(0),
            address: location.address,
            inlined: place.frames.len() + 1 < location.line.len(),
        })));
        if function.is_dropped {
            place.dropped = place.frames.len();
        }
    }
    Ok(place)
}
