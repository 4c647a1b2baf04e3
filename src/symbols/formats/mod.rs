//! The formats that hold symbols and line tables.

pub(crate) mod build_id;
pub(crate) mod dwarf;
pub(crate) mod go;
pub(crate) mod jit_dump;
pub(crate) mod jit_map;
pub(crate) mod kernel;
pub(crate) mod object_file;
pub(crate) mod pdb;
pub(crate) mod pe;
pub(crate) mod plt;
pub(crate) mod table;
pub(crate) mod unwind_entries;
