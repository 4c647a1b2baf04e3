//! Chooses a source of symbols for each module of one input, and looks addresses up in it.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::cfi::CallFrameInfo;
use super::formats::jit_dump::JitDump;
use super::formats::jit_map::{JitMap, map_name};
use super::formats::kernel;
use super::formats::kernel::Kallsyms;
use super::guest::GuestSymbolizer;
use super::locate::binary::Binary;
use super::locate::pdb_search;
use super::{Locator, PackFiles, ResolvedFrame};
use crate::diagnostics::{Result, Warning, WhyUnnamed};
use crate::model::{
    Addressing, AttachmentKind, Catalog, DataAddress, Frame, FramePointerUse, Map, Module,
    ModuleId, ReplacedFile,
};

/// What perf calls the module of the kernel itself.
const KERNEL: &str = "[kernel.kallsyms]";

/// Where the symbols of one module come from.
enum SymbolSource {
    Binary(Arc<Binary>),
    /// A `vmlinux`, and its slide: how far above its linked addresses the kernel ran.
    KernelImage(Arc<Binary>, u64),
    /// The kernel's symbol list, which all kernel modules share. See [`SymbolSources::kallsyms`].
    Kallsyms,
    JitMap(JitMap),
    JitDump(JitDump),
    Guest(Box<GuestSymbolizer>),
    /// There is none, for this reason.
    None(WhyUnnamed),
}

/// The result of looking up one recorded address.
pub struct ResolvedAddress {
    /// The address as linked if there is a binary, and otherwise as recorded.
    pub address: u64,
    /// The functions there, innermost first. There is always at least one, though it may have no
    /// name. Neighbouring addresses in one function may share the list.
    pub frames: Arc<Vec<ResolvedFrame>>,
    pub frame_pointer_use: FramePointerUse,
}

impl ResolvedAddress {
    fn new(address: u64, mut frames: Vec<ResolvedFrame>) -> Self {
        if frames.is_empty() {
            frames = vec![ResolvedFrame::default()];
        }
        Self {
            address,
            frames: Arc::new(frames),
            frame_pointer_use: FramePointerUse::Unknown,
        }
    }
}

/// The sources of symbols that have been opened for the modules of one input.
pub struct SymbolSources<'a> {
    locator: &'a Locator,
    /// The path of the input, since some sources lie beside it.
    recording: Option<&'a Path>,
    by_module: Map<ModuleId, SymbolSource>,
    /// Loaded when a kernel address is first looked up.
    kallsyms: OnceLock<Result<Kallsyms, WhyUnnamed>>,
}

impl<'a> SymbolSources<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            locator,
            recording,
            by_module: Map::default(),
            kallsyms: OnceLock::new(),
        }
    }

    /// Finds the source of symbols for a module, unless that has been done. `addresses` are where
    /// its code ran, which help to pick the right JIT map.
    pub fn open(&mut self, catalog: &Catalog, id: ModuleId, addresses: &[u64]) -> Result<()> {
        if self.by_module.contains_key(&id) {
            return Ok(());
        }
        self.locator = self.locator.for_host(&catalog.host);
        self.recording = self.locator.recording(self.recording);
        let module = &catalog[id];
        let options = &self.locator.options;
        let found = match module.addressing {
            _ if options.no_names => Err(WhyUnnamed::TurnedOff),
            Addressing::Opaque => Err(WhyUnnamed::NoOffsets),
            Addressing::Guest => Ok(SymbolSource::Guest(
                GuestSymbolizer::new(self.locator, catalog, id, self.recording)?.into(),
            )),
            Addressing::Jit(pid) => {
                let map = JitMap::find(options, catalog, self.recording, pid, addresses);
                map.map(SymbolSource::JitMap)
                    .ok_or_else(|| why_no_jit_map(catalog, module, pid))
            }
            Addressing::JitDump(pid) => {
                let dump = JitDump::find(options, &catalog.host, self.recording, module, pid);
                dump.map(SymbolSource::JitDump)
                    .ok_or_else(|| WhyUnnamed::NoJitDump(module.path.clone()))
            }
            Addressing::Kernel => Ok(self
                .kernel_image(catalog, module)
                .unwrap_or(SymbolSource::Kallsyms)),
            _ => self
                .locator
                .find(module, &catalog.host, self.recording)
                .map(SymbolSource::Binary),
        };
        self.by_module
            .insert(id, found.unwrap_or_else(SymbolSource::None));
        Ok(())
    }

    /// A `vmlinux` that the user gave, which adds lines and inlining to what kallsyms knows.
    fn kernel_image(&self, catalog: &Catalog, module: &Module) -> Option<SymbolSource> {
        use object::{Object, ObjectSymbol};
        let binary = self
            .locator
            .user_binary_for(module)
            .filter(|_| module.path == KERNEL)?;
        let (anchor, recorded) = catalog.host.kernel_anchor.as_ref()?;
        let linked = binary.file.object()?.symbol_by_name(anchor)?.address();
        Some(SymbolSource::KernelImage(
            binary.clone(),
            recorded.wrapping_sub(linked),
        ))
    }

    fn kallsyms(&self, catalog: &Catalog) -> &Result<Kallsyms, WhyUnnamed> {
        self.kallsyms.get_or_init(|| {
            let kernel = catalog.modules.iter().rfind(|module| module.path == KERNEL);
            let build_id = kernel.map_or(&[][..], |kernel| &kernel.build_id);
            kernel::kallsyms(
                &self.locator.options,
                build_id,
                &catalog.host,
                self.recording,
            )
        })
    }

    /// Looks up each of `addresses` in a module that has been [opened](Self::open).
    pub fn look_up(
        &self,
        catalog: &Catalog,
        id: ModuleId,
        addresses: &[u64],
    ) -> Vec<ResolvedAddress> {
        let module = &catalog[id];
        let each = |frame_at: &dyn Fn(u64) -> Option<ResolvedFrame>| {
            addresses
                .iter()
                .map(|&address| ResolvedAddress::new(address, Vec::from_iter(frame_at(address))))
                .collect()
        };
        match &self.by_module[&id] {
            SymbolSource::Binary(binary) => {
                let mut found = self.look_up_in(binary, module, addresses, 0);
                if catalog.frame_pointer_walk
                    && let Some(cfi) = CallFrameInfo::new(binary.clone(), &self.locator.options)
                {
                    let linked: Vec<_> = found.iter().map(|one| one.address).collect();
                    for (one, frame_pointer_use) in
                        found.iter_mut().zip(cfi.frame_pointer_uses(&linked))
                    {
                        one.frame_pointer_use = frame_pointer_use;
                    }
                }
                found
            }
            SymbolSource::KernelImage(binary, slide) => {
                self.look_up_in(binary, module, addresses, *slide)
            }
            SymbolSource::JitMap(map) => addresses
                .iter()
                .map(|&address| ResolvedAddress::new(address, map.frames_at(address)))
                .collect(),
            SymbolSource::JitDump(dump) => each(&|offset| dump.frame_at(offset)),
            SymbolSource::Guest(names) => {
                let frames = names.lookup(self.locator, &catalog.guest, addresses);
                addresses
                    .iter()
                    .zip(frames)
                    .map(|(&address, frames)| ResolvedAddress::new(address, frames))
                    .collect()
            }
            SymbolSource::Kallsyms => match self.kallsyms(catalog) {
                // Kernel modules move independently of the kernel, so only the symbols of the same
                // boot are valid for them.
                Ok(Kallsyms { table, slide, .. }) if *slide == 0 || module.path == KERNEL => {
                    each(&|address| table.frame_at(address.wrapping_sub(*slide)))
                }
                _ => each(&|_| None),
            },
            SymbolSource::None(_) => each(&|_| None),
        }
    }

    /// Looks up recorded `addresses` in `binary`, after subtracting `slide` from them.
    fn look_up_in(
        &self,
        binary: &Binary,
        module: &Module,
        addresses: &[u64],
        slide: u64,
    ) -> Vec<ResolvedAddress> {
        let to_linked = |&address: &u64| {
            binary
                .file
                .linked(address.wrapping_sub(slide), module.addressing)
        };
        let linked: Vec<_> = addresses.iter().map(to_linked).collect();
        let options = &self.locator.options;
        // Most addresses are in the same function as the one before, and need no lookup of their
        // own.
        let mut distinct = Vec::new();
        let mut alike = 0..0;
        for &address in linked.iter().flatten() {
            if !alike.contains(&address) {
                alike = binary.range_with_same_frames(address, options);
                distinct.push(address);
            }
        }
        let mut looked_up = distinct
            .iter()
            .zip(binary.lookup(&distinct, options))
            .peekable();
        let mut latest = Arc::default();
        let is_the_image = module.addressing == Addressing::ImageOffset && module.path.is_empty();
        let found = |(&recorded, linked): (&u64, Option<u64>)| match linked {
            Some(address) => {
                if let Some((_, frames)) = looked_up.next_if(|&(&next, _)| next == address) {
                    latest = Arc::new(with_start(frames, || binary.function_start(address)));
                }
                ResolvedAddress {
                    address,
                    frames: Arc::clone(&latest),
                    frame_pointer_use: FramePointerUse::Unknown,
                }
            }
            None if is_the_image => {
                ResolvedAddress::new(recorded, vec![ResolvedFrame::named("[outside the image]")])
            }
            None => ResolvedAddress::new(recorded, Vec::new()),
        };
        addresses.iter().zip(linked).map(found).collect()
    }

    /// The symbols of each module of an OSv guest that has been opened.
    pub fn guests(&self) -> impl Iterator<Item = &GuestSymbolizer> {
        self.by_module.values().filter_map(|source| {
            if let SymbolSource::Guest(names) = source {
                Some(&**names)
            } else {
                None
            }
        })
    }

    pub fn notices(&self, catalog: &Catalog) -> Vec<Warning> {
        self.locator.notices(catalog)
    }

    /// Collects the files behind every module that has been opened, for a pack. `recording` is the
    /// path of the recording inside the pack.
    pub fn gather(&self, catalog: &Catalog, recording: &str) -> PackFiles {
        let mut gathered = PackFiles::default();
        let mut sources: Vec<_> = self.by_module.iter().collect();
        sources.sort_by_key(|(id, _)| **id);
        for (&id, source) in sources {
            let module = &catalog[id];
            let is_attached = |pid, kind| catalog.host.attached(pid, kind).is_some();
            match (source, module.addressing) {
                (SymbolSource::Binary(binary) | SymbolSource::KernelImage(binary, _), _) => {
                    gathered.add_module(self.locator, module, binary);
                }
                (SymbolSource::JitMap(map), Addressing::Jit(pid))
                    if !is_attached(pid, AttachmentKind::PerfMap) =>
                {
                    gathered.add_symbol_file(
                        &format!("/tmp/{}", map_name(pid)),
                        map.text.clone().into_bytes(),
                    );
                }
                (SymbolSource::JitDump(dump), Addressing::JitDump(pid))
                    if !is_attached(pid, AttachmentKind::JitDump) =>
                {
                    gathered.add_symbol_file(module.file_path(), dump.bytes.clone());
                }
                (SymbolSource::Guest(names), _) => {
                    names.gather(self.locator, recording, &mut gathered)
                }
                (SymbolSource::None(WhyUnnamed::Replaced(_)), _) => {
                    gathered.replaced.push(ReplacedFile {
                        path: module.path.clone(),
                        inode: module.inode,
                    });
                }
                _ => {}
            }
        }
        if let Some(Ok(kallsyms)) = self.kallsyms.get() {
            let in_table = |frame: &Frame| match *frame {
                Frame::Address { module, address }
                    if matches!(self.by_module.get(&module), Some(SymbolSource::Kallsyms)) =>
                {
                    Some(address.wrapping_sub(kallsyms.slide))
                }
                _ => None,
            };
            gathered.add_kallsyms(
                kallsyms,
                &catalog
                    .frames
                    .iter()
                    .filter_map(in_table)
                    .collect::<Vec<_>>(),
            );
        }
        gathered
    }

    /// The name of the global variable at an address in an opened module, and the offset into it.
    pub fn variable(&self, data: DataAddress) -> Option<(&str, u64)> {
        let options = &self.locator.options;
        match self.by_module.get(&data.module)? {
            SymbolSource::Binary(binary) => {
                binary.variable(binary.file.linked_past_code(data.address)?, options)
            }
            SymbolSource::Guest(names) => names.variable(data.address, options),
            _ => None,
        }
    }

    /// Why some frames of a module have no names.
    pub fn why_unnamed(&self, catalog: &Catalog, module: ModuleId) -> WhyUnnamed {
        match self.by_module.get(&module) {
            _ if module == ModuleId::default() => WhyUnnamed::NoMapping,
            Some(SymbolSource::None(why)) => why.clone(),
            Some(SymbolSource::Kallsyms) => match self.kallsyms(catalog) {
                Ok(_) => WhyUnnamed::OutsideKallsyms,
                Err(why) => why.clone(),
            },
            Some(SymbolSource::Binary(binary))
                if let Some(name) =
                    pdb_search::missing_name(&binary.file, &self.locator.options) =>
            {
                WhyUnnamed::NoPdb(name)
            }
            Some(SymbolSource::Binary(binary) | SymbolSource::KernelImage(binary, _)) => {
                let options = &self.locator.options;
                let could_ask_server = options.could_ask_server(&binary.file.build_id);
                WhyUnnamed::Stripped {
                    path: options.display_path(&binary.file.original_path),
                    could_ask_server,
                }
            }
            Some(SymbolSource::JitMap(_) | SymbolSource::JitDump(_)) => WhyUnnamed::OutsideJitMap,
            Some(SymbolSource::Guest(names)) => names.why_unnamed(),
            None => WhyUnnamed::UnknownToWriter,
        }
    }
}

/// Gives the outermost frame its function's start address if it has no name, so that unnamed
/// functions can be told apart.
fn with_start(
    mut frames: Vec<ResolvedFrame>,
    function_start: impl FnOnce() -> Option<u64>,
) -> Vec<ResolvedFrame> {
    match frames.last_mut() {
        None => frames.push(ResolvedFrame {
            start: function_start(),
            ..ResolvedFrame::default()
        }),
        Some(enclosing) if enclosing.name.is_empty() => enclosing.start = function_start(),
        Some(_) => {}
    }
    frames
}

/// Explains why the JIT-compiled code of process `pid` has no symbols.
fn why_no_jit_map(catalog: &Catalog, module: &Module, pid: u32) -> WhyUnnamed {
    let dump = catalog
        .modules
        .iter()
        .find(|module| module.addressing == Addressing::JitDump(pid));
    match (module.memfd_name(), dump) {
        (Some(name), _) => WhyUnnamed::InMemory {
            name: name.to_owned(),
            map: map_name(pid),
        },
        (None, Some(dump)) => WhyUnnamed::NoJitDump(dump.path.clone()),
        (None, None) => WhyUnnamed::NoJitMap(map_name(pid)),
    }
}
