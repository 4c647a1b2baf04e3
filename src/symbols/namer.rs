//! Names the frames of one input: each distinct frame once, and all of a module's together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::binary::Binary;
use super::guest::GuestNames;
use super::kernel::{self, Kallsyms};
use super::library::Unnamed;
use super::table::SymbolTable;
use super::{Library, Place, readable_name};
use crate::model::{Addressing, Catalog, Frame, FrameId, Map, ModuleId, NamedFrame, Result, StrId, Strings};

/// One function in a stack. The strings are the [`Namer`]'s, and are empty when unknown.
#[derive(Debug, Clone, Copy, Default)]
pub struct Symbol {
    pub name: StrId,
    pub file: StrId,
    pub line: u32,
    pub module: ModuleId,
    pub address: u64,
    pub inlined: bool,
}

/// What names one module's addresses.
enum Names {
    Binary(Arc<Binary>),
    /// A kernel image, and how far above its linked addresses it ran.
    KernelImage(Arc<Binary>, u64),
    Kallsyms,
    Table(SymbolTable),
    Guest(GuestNames),
    None(Unnamed),
}

pub struct Namer<'a> {
    library: &'a Library,
    recording: Option<&'a Path>,
    pub strings: Strings,
    /// Symbols of one frame lie together, innermost first.
    pub symbols: Vec<Symbol>,
    by_frame: Vec<Range<u32>>,
    sources: Map<ModuleId, Names>,
    kallsyms: OnceLock<Result<Kallsyms, Unnamed>>,
    /// Names as found, and by their id there, as shown.
    raw_names: Strings,
    shown_names: Vec<StrId>,
}

impl<'a> Namer<'a> {
    pub fn new(library: &'a Library, recording: Option<&'a Path>) -> Self {
        let (strings, symbols, by_frame, sources, kallsyms, raw_names) = Default::default();
        Self {
            library,
            recording,
            strings,
            symbols,
            by_frame,
            sources,
            kallsyms,
            raw_names,
            shown_names: vec![StrId(0)],
        }
    }

    pub fn options(&self) -> &'a super::NameOptions {
        &self.library.options
    }

    /// Where in [`symbols`](Self::symbols) a frame's are, once it has been [resolved](Self::resolve).
    #[inline]
    pub fn symbols_of(&self, frame: FrameId) -> Range<u32> {
        self.by_frame[frame.index()].clone()
    }

    /// Names those of `frames` that have not been named yet.
    pub fn resolve(&mut self, catalog: &Catalog, frames: impl Iterator<Item = FrameId>) -> Result<()> {
        const WAITING: Range<u32> = u32::MAX..u32::MAX;
        self.by_frame.resize(catalog.frames.len(), 0..0);
        let mut by_module: BTreeMap<ModuleId, Vec<(u64, FrameId)>> = BTreeMap::new();
        for id in frames {
            if self.by_frame[id.index()].end == 0 {
                self.by_frame[id.index()] = WAITING;
                match catalog[id] {
                    Frame::Address { module, address } => by_module.entry(module).or_default().push((address, id)),
                    Frame::Named(named) => self.add_named(catalog, id, named),
                }
            }
        }
        if self.options().symbols_file_only && self.sources.is_empty() {
            // A missing symbols file is an error even if no event has a backtrace.
            let guests = (0..)
                .map(ModuleId)
                .zip(catalog.modules.iter())
                .filter(|(_, module)| module.addressing == Addressing::Guest);
            guests.for_each(|(id, _)| _ = by_module.entry(id).or_default());
        }
        for (&module, frames) in &mut by_module {
            frames.sort_unstable();
            if !self.sources.contains_key(&module) {
                let source = self.source(catalog, module)?;
                self.sources.insert(module, source);
            }
        }
        let lookup = |(&module, frames): (&ModuleId, &Vec<(u64, FrameId)>)| {
            self.lookup(catalog, module, &frames.iter().map(|frame| frame.0).collect::<Vec<_>>())
        };
        let is_small = by_module.values().map(Vec::len).sum::<usize>() < 64 || by_module.len() == 1;
        let found: Vec<_> =
            if is_small { by_module.iter().map(lookup).collect() } else { by_module.par_iter().map(lookup).collect() };
        for ((module, frames), found) in by_module.into_iter().zip(found) {
            let mut found = found.into_iter();
            frames
                .into_iter()
                .for_each(|(address, id)| self.add_places(id, module, address, found.next().unwrap_or_default()));
        }
        Ok(())
    }

    fn source(&self, catalog: &Catalog, id: ModuleId) -> Result<Names> {
        let module = &catalog[id];
        let library = self.library;
        let found = match module.addressing {
            _ if library.options.no_names => Err(Unnamed::missing("names are turned off")),
            Addressing::Opaque => Err(Unnamed::missing(
                "the recording has neither names nor offsets for them; for perf script, add -F +sym",
            )),
            Addressing::Guest => {
                let guest =
                    catalog.guest.as_ref().map(|guest| GuestNames::new(library, guest, self.recording)).transpose()?;
                let cure = "no source of names was found; give the kernel with -e loader.elf, or keep the .symbols file beside the trace";
                guest.filter(|names| !names.is_empty()).map(Names::Guest).ok_or_else(|| Unnamed::missing(cure))
            }
            Addressing::Jit(pid) => kernel::jit_map(&library.options, pid, self.recording).map(Names::Table),
            Addressing::Kernel => Ok(self.kernel_image(catalog, id).unwrap_or(Names::Kallsyms)),
            _ => library.find(module, &catalog.host, self.recording).map(Names::Binary),
        };
        Ok(found.unwrap_or_else(Names::None))
    }

    /// A `vmlinux` that the user gave, which adds lines and inlining to what kallsyms knows.
    fn kernel_image(&self, catalog: &Catalog, id: ModuleId) -> Option<Names> {
        use object::{Object, ObjectSymbol};
        let binary = self.library.given_for(&catalog[id]).filter(|_| catalog[id].path == "[kernel.kallsyms]")?;
        let (anchor, recorded) = catalog.host.kernel_anchor.as_ref()?;
        let linked = binary.object()?.symbol_by_name(anchor)?.address();
        Some(Names::KernelImage(binary.clone(), recorded.wrapping_sub(linked)))
    }

    fn kallsyms(&self, catalog: &Catalog) -> &Result<Kallsyms, Unnamed> {
        self.kallsyms.get_or_init(|| {
            let kernel = catalog.modules.iter().rfind(|module| module.path == "[kernel.kallsyms]");
            kernel::kallsyms(self.options(), kernel.map_or(&[], |kernel| &kernel.build_id), &catalog.host)
        })
    }

    fn lookup(&self, catalog: &Catalog, id: ModuleId, addresses: &[u64]) -> Vec<Vec<Place>> {
        let in_table = |table: &SymbolTable, slide: u64| {
            let places =
                |&at: &u64| table.find(at.wrapping_sub(slide)).map(|(name, _)| Place::named(name)).unwrap_or_default();
            addresses.iter().map(places).collect()
        };
        let in_binary = |binary: &Binary, slide: u64| {
            let linked = |&at: &u64| binary.linked(at.wrapping_sub(slide), catalog[id].addressing);
            let linked: Vec<_> = addresses.iter().map(linked).collect();
            let mut found =
                binary.lookup(&linked.iter().flatten().copied().collect::<Vec<_>>(), self.options()).into_iter();
            let outside = || {
                if catalog[id].addressing == Addressing::ImageOffset && catalog[id].path.is_empty() {
                    Place::named("[outside the image]")
                } else {
                    vec![]
                }
            };
            linked.iter().map(|at| at.and_then(|_| found.next()).unwrap_or_else(outside)).collect()
        };
        match (&self.sources[&id], &catalog.guest) {
            (Names::Binary(binary), _) => in_binary(binary, 0),
            (Names::KernelImage(binary, slide), _) => in_binary(binary, *slide),
            (Names::Table(table), _) => in_table(table, 0),
            (Names::Guest(names), Some(guest)) => names.lookup(self.library, guest, addresses),
            (Names::Kallsyms, _) => match self.kallsyms(catalog) {
                // Modules move independently of the kernel, so only the same boot's symbols name them.
                Ok(Kallsyms { table, slide }) if *slide == 0 || catalog[id].path == "[kernel.kallsyms]" => {
                    in_table(table, *slide)
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    fn shown(&mut self, raw: &str) -> StrId {
        let index = self.raw_names.intern(raw).index();
        if index == self.shown_names.len() {
            self.shown_names.push(self.strings.intern(&readable_name(raw, &self.library.options)));
        }
        self.shown_names[index]
    }

    fn add_named(&mut self, catalog: &Catalog, id: FrameId, named: NamedFrame) {
        let NamedFrame { name, module, file, line, address, inlined } = named;
        if inlined && self.options().no_inline {
            // Empty, but not the range that marks a frame as unseen.
            self.by_frame[id.index()] = 1..1;
            return;
        }
        let name = self.shown(&catalog.strings[name]);
        let file = self.strings.intern(&catalog.strings[file]);
        self.symbols.push(Symbol { name, file, line, module, address, inlined });
        self.by_frame[id.index()] = self.symbols.len() as u32 - 1..self.symbols.len() as u32;
    }

    fn add_places(&mut self, id: FrameId, module: ModuleId, address: u64, places: Vec<Place>) {
        let start = self.symbols.len() as u32;
        let blank = Symbol { module, address, ..Symbol::default() };
        let skipped = if self.options().no_inline { places.len().saturating_sub(1) } else { 0 };
        for (depth, place) in places.iter().enumerate().skip(skipped) {
            let name = self.shown(&place.name);
            let file = self.strings.intern(&place.file);
            self.symbols.push(Symbol { name, file, line: place.line, inlined: depth + 1 < places.len(), ..blank });
        }
        if places.is_empty() {
            self.symbols.push(blank);
        }
        self.by_frame[id.index()] = start..self.symbols.len() as u32;
    }

    /// Why frames of a module have no names, and whether that is because the wrong file was found.
    pub fn why_unnamed(&self, catalog: &Catalog, module: ModuleId) -> (String, bool) {
        let reason = match self.sources.get(&module) {
            _ if module == ModuleId::default() => {
                "the addresses are in no mapping, as happens when code has no frame pointers".to_owned()
            }
            Some(Names::None(unnamed)) => return (unnamed.reason.clone(), unnamed.is_mismatch),
            Some(Names::Kallsyms) => match self.kallsyms(catalog) {
                Ok(_) => "the kernel's symbols do not cover them; give the same boot's with --kallsyms".to_owned(),
                Err(unnamed) => unnamed.reason.clone(),
            },
            Some(Names::Binary(binary) | Names::KernelImage(binary, _)) => {
                format!(
                    "{} has no symbols for them; install its debug package, or give its debug files with --symbols",
                    binary.path.display()
                )
            }
            Some(Names::Table(_)) => "the runtime's map does not cover them".to_owned(),
            Some(Names::Guest(_)) => "give the kernel and each application with -e".to_owned(),
            None => "the tool that wrote the recording had no names for them".to_owned(),
        };
        (reason, false)
    }
}
