//! Functions, inlining and lines from Windows program databases.

use std::io::Cursor;

use pdb_addr2line::ContextPdbData;
use pdb_addr2line::pdb::PDB;

use super::Place;
use super::mapped::Bytes;

/// Whether `file` is the database with this GUID, in the byte order that a PE image stores it.
pub fn has_guid(file: &Bytes, guid: [u8; 16]) -> bool {
    let information = PDB::open(Cursor::new(&**file)).and_then(|mut pdb| pdb.pdb_information());
    information.is_ok_and(|information| information.guid.to_bytes_le() == guid)
}

/// The places at each address, in an image linked at `base`.
pub fn lookup(file: &Bytes, base: u64, addresses: &[u64]) -> Option<Vec<Vec<Place>>> {
    let data = ContextPdbData::try_from_pdb(PDB::open(Cursor::new(&**file)).ok()?).ok()?;
    let context = data.make_context().ok()?;
    let places_at = |address: u64| {
        let function = context.find_frames(address.checked_sub(base)?.try_into().ok()?).ok()??;
        let place = |frame: pdb_addr2line::Frame<'_>| Place {
            name: frame.function.unwrap_or_default(),
            file: frame.file.unwrap_or_default().into_owned(),
            line: frame.line.unwrap_or(0),
            ..Place::default()
        };
        Some(function.frames.into_iter().map(place).collect())
    };
    Some(addresses.iter().map(|&address| places_at(address).unwrap_or_default()).collect())
}
