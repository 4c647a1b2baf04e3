//! Looks up functions, inlining and lines in Windows program databases (PDBs).

use std::collections::BTreeSet;
use std::io::Cursor;
use std::ops::Range;

use object::Architecture;
use pdb_addr2line::pdb::{
    FallibleIterator, MachineType, ModuleInfo, PDB, Rva, SourceLanguage, SymbolData,
};
use pdb_addr2line::{ContextPdbData, FunctionFrames};

use crate::model::{Map, Set};
use crate::symbols::ResolvedFrame;
use crate::symbols::mapped::SharedBytes;

/// What a PDB knows about its image, which is enough to stand in for the image. Addresses are
/// relative to the image's base.
pub struct PdbLayout {
    pub build_id: Vec<u8>,
    pub arch: Architecture,
    pub sections: Vec<PdbSection>,
}

/// One section of the image.
pub struct PdbSection {
    pub addresses: Range<u64>,
    /// Its range in the image's file.
    pub offsets: Range<u64>,
}

/// The build id that an image shares with its PDB: their GUID, given as an image stores it, and
/// their age.
///
/// In hex, it starts with the GUID as Microsoft's tools print it, and as perf records it for a
/// program under wine.
pub fn identity(mut guid: [u8; 16], age: u32) -> Vec<u8> {
    for field in [0..4, 4..6, 6..8] {
        guid[field].reverse();
    }
    [&guid[..], &age.to_be_bytes()].concat()
}

fn open(file: &SharedBytes) -> Option<PDB<'_, Cursor<&[u8]>>> {
    PDB::open(Cursor::new(
        Some(&**file).filter(|bytes| bytes.starts_with(b"Microsoft C/C++ MSF 7"))?,
    ))
    .ok()
}

/// The build id of the image that `file` describes. `None` if `file` is not a PDB.
pub fn build_id(file: &SharedBytes) -> Option<Vec<u8>> {
    let mut pdb = open(file)?;
    let information = pdb.pdb_information().ok()?;
    // Tools that add to a database raise its own age, but not that of its debug data, which is the
    // image's.
    let age = pdb
        .debug_information()
        .ok()?
        .age()
        .unwrap_or(information.age);
    Some(identity(information.guid.to_bytes_le(), age))
}

pub fn layout(file: &SharedBytes) -> Option<PdbLayout> {
    let mut pdb = open(file)?;
    let arch = match pdb.debug_information().ok()?.machine_type() {
        Ok(MachineType::Amd64) => Architecture::X86_64,
        Ok(MachineType::X86) => Architecture::I386,
        Ok(MachineType::Arm64) => Architecture::Aarch64,
        _ => Architecture::Unknown,
    };
    let range = |start: u32, size: u32| start.into()..u64::from(start) + u64::from(size);
    let sections = pdb.sections().ok()??.into_iter().map(|header| PdbSection {
        addresses: range(header.virtual_address, header.virtual_size),
        offsets: range(header.pointer_to_raw_data, header.size_of_raw_data),
    });
    Some(PdbLayout {
        build_id: build_id(file)?,
        arch,
        sections: sections.collect(),
    })
}

/// The frames at each address, innermost first, in an image linked at `base`.
pub fn lookup(file: &SharedBytes, base: u64, addresses: &[u64]) -> Option<Vec<Vec<ResolvedFrame>>> {
    let data = ContextPdbData::try_from_pdb(open(file)?).ok()?;
    let context = data.make_context().ok()?;
    let frames_at = |&address: &u64| {
        context
            .find_frames(address.checked_sub(base)?.try_into().ok()?)
            .ok()?
    };
    let functions: Vec<_> = addresses.iter().map(frames_at).collect();
    let plain = plain_functions(
        file,
        functions
            .iter()
            .flatten()
            .map(|function| function.start_rva),
    )
    .unwrap_or_default();
    let frames_of = |function: FunctionFrames<'_>| {
        let spell = |name: String| {
            if plain.contains(&function.start_rva) {
                without_parameters(name)
            } else {
                name
            }
        };
        let convert = |frame: pdb_addr2line::Frame<'_>| ResolvedFrame {
            name: frame.function.map(spell).unwrap_or_default(),
            file: frame.file.unwrap_or_default().into_owned(),
            line: frame.line.unwrap_or(0),
            ..ResolvedFrame::default()
        };
        let mut frames: Vec<_> = function.frames.into_iter().map(convert).collect();
        if let Some(enclosing) = frames.last_mut() {
            enclosing.start = Some(base.wrapping_add(function.start_rva.into()));
        }
        frames
    };
    let mut found: Vec<_> = functions
        .into_iter()
        .map(|function| function.map(frames_of).unwrap_or_default())
        .collect();
    keep_only_ambiguous_starts(&mut found);
    Some(found)
}

/// Clears the start address of each function whose name is unique. Static functions may share a
/// name, and then only their addresses tell them apart.
fn keep_only_ambiguous_starts(found: &mut [Vec<ResolvedFrame>]) {
    let mut starts: Map<String, Set<Option<u64>>> = Map::default();
    for enclosing in found.iter().filter_map(|frames| frames.last()) {
        starts
            .entry_ref(&enclosing.name)
            .or_default()
            .insert(enclosing.start);
    }
    for enclosing in found.iter_mut().filter_map(|frames| frames.last_mut()) {
        enclosing.start = enclosing
            .start
            .filter(|_| starts[&enclosing.name].len() > 1);
    }
}

/// Picks from `starts` the functions that are written in C or Rust, whose parameters are to be
/// dropped. On other systems only C++ has parameters in its names, since only it has overloads.
fn plain_functions(file: &SharedBytes, starts: impl Iterator<Item = u32>) -> Option<Set<u32>> {
    let starts: BTreeSet<_> = starts.collect();
    let mut pdb = open(file)?;
    let information = pdb.debug_information().ok()?;
    let address_map = pdb.address_map().ok()?;
    let mut by_unit: Map<usize, Vec<u32>> = Map::default();
    for part in information
        .section_contributions()
        .ok()?
        .iterator()
        .map_while(Result::ok)
    {
        let Some(Rva(start)) = part.offset.to_rva(&address_map) else {
            continue;
        };
        for &function in starts.range(start..start.saturating_add(part.size)) {
            by_unit.entry(part.module).or_default().push(function);
        }
    }
    let mut plain = Set::default();
    for (index, unit) in information
        .modules()
        .ok()?
        .iterator()
        .map_while(Result::ok)
        .enumerate()
    {
        let Some(functions) = by_unit.get(&index) else {
            continue;
        };
        let contents = pdb.module_info(&unit).ok().flatten();
        if matches!(
            contents.as_ref().and_then(language),
            Some(SourceLanguage::C | SourceLanguage::Rust)
        ) {
            plain.extend(functions);
        }
    }
    Some(plain)
}

fn language(unit: &ModuleInfo<'_>) -> Option<SourceLanguage> {
    /// The compiler describes itself in one of the first records.
    const FIRST_RECORDS: usize = 4;
    let mut symbols = unit
        .symbols()
        .ok()?
        .take(FIRST_RECORDS)
        .iterator()
        .map_while(Result::ok);
    symbols.find_map(|symbol| match symbol.parse() {
        Ok(SymbolData::CompileFlags(compiler)) => Some(compiler.language),
        _ => None,
    })
}

fn without_parameters(mut name: String) -> String {
    let mut depth = 0;
    let closes_list = |c: char| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    if name.ends_with(')') {
        name.truncate(
            name.rfind(closes_list)
                .filter(|&start| start > 0)
                .unwrap_or(name.len()),
        );
    }
    name
}
