//! Symbolizes the code of an OSv guest. There are three sources, in order of preference: binaries,
//! the `.symbols` file beside the trace, and the symbols in the dump itself.

mod binaries;
mod dump_symbols;
mod same_build;
mod symbols_file;

use std::path::Path;

use binaries::GuestBinary;
pub(super) use binaries::image;
use dump_symbols::DumpSymbols;
use same_build::BuildMismatch;
use symbols_file::SymbolsFile;

use super::{FileRole, Locator, PackFiles, ResolvedFrame, SymbolOptions};
use crate::diagnostics::{Result, SymbolNotice, WhyUnnamed};
use crate::model::{Catalog, Frame, Guest, GuestModule, ModuleId, base_name};

/// The sources of symbols for one module of the guest.
pub struct GuestSymbolizer {
    binaries: Vec<GuestBinary>,
    symbols_file: Option<SymbolsFile>,
    dump_symbols: DumpSymbols,
    /// The files that are ignored, because they are not of the build that ran.
    mismatches: Vec<BuildMismatch>,
    /// Notes on the user's binaries whose load addresses in the guest are unknown.
    unused: Vec<SymbolNotice>,
    /// The reason to give for any address of the module that no source knows.
    why_unnamed: WhyUnnamed,
}

impl GuestSymbolizer {
    pub fn new(
        locator: &Locator,
        catalog: &Catalog,
        id: ModuleId,
        recording: Option<&Path>,
    ) -> Result<Self> {
        let mut names = Self {
            binaries: Vec::new(),
            symbols_file: SymbolsFile::beside(recording, &locator.options)?,
            dump_symbols: DumpSymbols::default(),
            mismatches: Vec::new(),
            unused: Vec::new(),
            why_unnamed: WhyUnnamed::OutsideSymbolsFile,
        };
        if locator.options.symbols_file_only {
            return Ok(names);
        }
        let module = &catalog[id];
        let in_module = |frame: &Frame| match *frame {
            Frame::Address { module, address } if module == id => Some(address),
            _ => None,
        };
        names.dump_symbols = DumpSymbols::of(&catalog.guest, module);
        names.binaries = binaries::of(locator, catalog, module);
        let addresses: Vec<_> = catalog.frames.iter().filter_map(in_module).collect();
        names.drop_other_builds(&catalog.guest, &addresses, &locator.options);
        names.unused = binaries::unused(locator, &catalog.guest);
        names.why_unnamed = names.explain_unnamed(&catalog.guest, &module.path, &locator.options);
        Ok(names)
    }

    /// Drops the sources that disagree with a more trustworthy one.
    ///
    /// The guest itself wrote a dump's symbols, and gdb wrote the `.symbols` file while the guest
    /// ran. A binary on disk may have been linked again since, and a `.symbols` file may be left
    /// over from an earlier trace of the same name.
    fn drop_other_builds(&mut self, guest: &Guest, recorded: &[u64], options: &SymbolOptions) {
        let Self {
            binaries,
            symbols_file,
            dump_symbols,
            mismatches,
            ..
        } = self;
        if let Some(mismatch) = symbols_file
            .as_ref()
            .and_then(|file| same_build::check_file(file, guest))
        {
            mismatches.push(mismatch);
            *symbols_file = None;
        }
        binaries.retain(|loaded| {
            let mismatch = same_build::check_binary(
                loaded,
                dump_symbols,
                symbols_file.as_ref(),
                recorded,
                options,
            );
            mismatch.map(|mismatch| mismatches.push(mismatch)).is_none()
        });
    }

    /// Chooses the reason that is shown for unnamed frames. It advises giving a binary only if that
    /// could help. An empty `module_path` means that the trace does not say which module an address
    /// is in.
    fn explain_unnamed(
        &self,
        guest: &Guest,
        module_path: &str,
        options: &SymbolOptions,
    ) -> WhyUnnamed {
        let other_build = self.mismatches.iter().find(|mismatch| mismatch.is_binary);
        match (module_path, self.binaries.first(), other_build) {
            ("", ..) if !guest.modules.is_empty() => WhyUnnamed::NoMapping,
            // gdb wrote `.symbols` with the kernel's symbols loaded, so giving loader.elf would add
            // no names.
            ("", ..)
                if self
                    .symbols_file
                    .as_ref()
                    .is_some_and(SymbolsFile::has_names) =>
            {
                WhyUnnamed::UnknownToGdb
            }
            (_, None, Some(mismatch)) => WhyUnnamed::OtherGuestBuild(mismatch.path.clone()),
            ("", None, None) => WhyUnnamed::NoGuestNames,
            ("", Some(kernel), _) if !kernel.binary.table(options).is_empty() => {
                WhyUnnamed::OutsideGuestKernel
            }
            (_, Some(loaded), _) => WhyUnnamed::OutsideGuestBinary(loaded.binary.file.path.clone()),
            (GuestModule::KERNEL, None, None) => {
                WhyUnnamed::NoGuestBinary(format!("the kernel, {module_path},"))
            }
            (_, None, None) => WhyUnnamed::NoGuestBinary(base_name(module_path).to_owned()),
        }
    }

    pub fn why_unnamed(&self) -> WhyUnnamed {
        self.why_unnamed.clone()
    }

    pub fn notices(&self) -> impl Iterator<Item = SymbolNotice> {
        self.mismatches
            .iter()
            .map(BuildMismatch::notice)
            .chain(self.unused.iter().cloned())
    }

    /// The files that are not of the build that ran.
    pub fn other_builds(&self) -> impl Iterator<Item = &Path> {
        self.mismatches
            .iter()
            .map(|mismatch| mismatch.path.as_path())
    }

    /// Adds its files to a pack. `recording` is the path of the trace inside the pack.
    pub fn gather(&self, locator: &Locator, recording: &str, gathered: &mut PackFiles) {
        for GuestBinary { module, binary, .. } in &self.binaries {
            match module {
                Some(module) => gathered.add_module(locator, module, binary),
                None => gathered.add_user_binary(locator, binary),
            }
        }
        if let Some(file) = &self.symbols_file {
            let key = format!("{recording}.symbols");
            gathered.add(
                key.clone(),
                FileRole::Names,
                base_name(&key),
                file.text.clone().into_bytes(),
            );
        }
    }

    /// The frames at each address, from the first source that has a name for it.
    pub fn lookup(
        &self,
        locator: &Locator,
        guest: &Guest,
        addresses: &[u64],
    ) -> Vec<Vec<ResolvedFrame>> {
        let is_named =
            |frames: &Vec<ResolvedFrame>| frames.iter().any(|frame| !frame.name.is_empty());
        let mut found = vec![Vec::new(); addresses.len()];
        for loaded in &self.binaries {
            let unresolved: Vec<_> = (0..addresses.len())
                .filter(|&at| !is_named(&found[at]))
                .collect();
            let wanted: Vec<_> = unresolved.iter().map(|&at| addresses[at]).collect();
            unresolved
                .into_iter()
                .zip(loaded.lookup(&wanted, &locator.options))
                .for_each(|(at, frames)| found[at] = frames);
        }
        for (frames, &address) in found
            .iter_mut()
            .zip(addresses)
            .filter(|(frames, _)| !is_named(frames))
        {
            let listed = self
                .symbols_file
                .as_ref()
                .and_then(|file| file.frame_at(address))
                .cloned();
            *frames = listed
                .or_else(|| self.dump_symbols.frame_at(guest, address))
                .into_iter()
                .collect();
        }
        for frame in found.iter_mut().flatten() {
            // OSv's own `trace.py` shows one name for each address.
            frame.aliases.clear();
            // The template arguments of `do_wait_until` are whole lambdas, which would make every
            // wait a function of its own.
            if frame.name.contains("do_wait_until") {
                let name = super::demangle(&frame.name);
                if name.starts_with("void sched::thread::do_wait_until<") {
                    "sched::thread::do_wait_until".clone_into(&mut frame.name);
                } else if name.starts_with("do_wait_until<") {
                    "do_wait_until".clone_into(&mut frame.name);
                }
            }
        }
        found
    }

    /// The name of the global variable at `address`, and the offset into it.
    pub fn variable(&self, address: u64, options: &SymbolOptions) -> Option<(&str, u64)> {
        self.binaries.iter().find_map(|loaded| {
            loaded
                .binary
                .variable(address.checked_sub(loaded.base)?, options)
        })
    }
}
