//! Reopens the binaries of a recording, to read their machine code and source checksums.

use std::path::Path;

use super::lines::AddressWeight;
use crate::diagnostics::{Result, WhyNoCode};
use crate::model::{Addressing, Host, Location, ModuleId};
use crate::recording::{Inputs, Recording};
use crate::symbols::{BinaryImage, Locator};

/// Finds the binary behind each module of a recording.
pub struct Binaries<'r> {
    recording: &'r Recording,
    inputs: &'r Inputs,
    locator: Locator,
}

impl<'r> Binaries<'r> {
    pub fn new(recording: &'r Recording, inputs: &'r Inputs) -> Result<Self> {
        Ok(Self {
            recording,
            inputs,
            locator: Locator::new(inputs.symbol_options.clone())?,
        })
    }

    /// The binary that holds an address.
    pub fn image(&self, at: &AddressWeight) -> Result<BinaryImage, WhyNoCode> {
        let module = &self.recording.code[at.module];
        if module.is_generated_code() || matches!(module.addressing, Addressing::Jit(_)) {
            return Err(WhyNoCode::Generated);
        }
        let sources = &self.recording.sources;
        let index = sources
            .iter()
            .position(|source| source.catalog.modules.contains(module))
            .unwrap_or(0);
        let path = self
            .inputs
            .origins
            .get(index)
            .and_then(|origin| origin.path());
        let found = self
            .locator
            .image(module, at.address, &sources[index].catalog, path);
        found.map_err(|why| {
            if module.is_kernel() {
                WhyNoCode::InKernel
            } else {
                WhyNoCode::NoBinary(why)
            }
        })
    }

    /// The recorded addresses in `module` whose code is from `file`.
    pub fn addresses_from(&self, module: ModuleId, file: &str) -> Vec<u64> {
        let code = &self.recording.code;
        let is_from_file = |at: &&Location| {
            code.lines[at.line_range()]
                .iter()
                .any(|line| &code.strings[line.file] == file)
        };
        code.locations
            .iter()
            .filter(|at| at.module == module)
            .filter(is_from_file)
            .map(|at| at.address)
            .collect()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'r Host> {
        self.recording
            .sources
            .iter()
            .map(|source| &source.catalog.host)
    }

    /// The contents of the source `file`, if an input is a pack that holds it.
    pub fn packed_source(&self, file: &str) -> Option<&'r [u8]> {
        self.hosts().find_map(|host| host.packed_source(file))
    }

    /// The path of the first input that is a file.
    pub fn recording_path(&self) -> Option<&'r Path> {
        self.inputs.origins.iter().find_map(|origin| origin.path())
    }
}
