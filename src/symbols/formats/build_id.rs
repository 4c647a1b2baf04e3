//! Build ids, which tell one build of a binary from another.

use object::Object;

/// The ELF build id, the Mach-O UUID, or the identity of a PE image's PDB. Empty without one.
pub fn of(object: &object::File<'_>) -> Vec<u8> {
    let build_id = object.build_id().ok().flatten().map(<[u8]>::to_vec);
    let uuid = || object.mach_uuid().ok().flatten().map(Vec::from);
    build_id
        .or_else(uuid)
        .or_else(|| super::pe::build_id(object))
        .unwrap_or_default()
}

/// Whether a recorded build id matches a file's. Old versions of perf pad every id with zeros to 20
/// bytes, and all versions cut longer ones.
pub fn is_same(recorded: &[u8], actual: &[u8]) -> bool {
    let shared = recorded.len().min(actual.len());
    shared > 0
        && recorded[..shared] == actual[..shared]
        && recorded[shared..].iter().all(|&byte| byte == 0)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
