//! Identifies a row by what it stands for, since its id depends on the order in which the frames of
//! a recording were first seen.

use std::hash::BuildHasher;

use super::entries::EntryId;
use crate::model::FunctionIdentity;
use crate::profile::ProfileTables;

/// A hash of all that tells a row from the others. A function has the same one each time that a
/// recording is loaded, whatever else the recording has gained or lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl ProfileTables {
    pub(crate) fn fingerprint(&self, row: EntryId) -> Fingerprint {
        let hasher = foldhash::quality::FixedState::default();
        let (entries, strings) = (&self.entries, &self.code.strings);
        if !entries.format.has_functions() {
            return Fingerprint(hasher.hash_one(entries.row_name(row)));
        }
        // The name comes from the key, because the row of a generic function may be shown under
        // another name once a second instance has been sampled.
        let key = entries.function_key(row);
        let FunctionIdentity {
            name: _,
            scope,
            module_name,
            declared,
            start,
        } = key.identity;
        let position = entries
            .frame(row)
            .map(|frame| (&strings[frame.file], frame.line, frame.holds));
        Fingerprint(hasher.hash_one((
            &entries.texts[key.name],
            [scope, module_name, declared.file].map(|id| &strings[id]),
            (declared.line, declared.column, start),
            position,
        )))
    }
}
