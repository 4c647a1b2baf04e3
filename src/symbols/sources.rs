//! What names the addresses of each module of one input.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::binary::Binary;
use super::formats::jit_dump::JitDump;
use super::formats::jit_map::{JitMap, map_name};
use super::formats::kernel;
use super::formats::kernel::Kallsyms;
use super::guest::GuestNames;
use super::locate::pdb_search;
use super::{Locator, PackFiles, ResolvedFrame};
use crate::diagnostics::{Result, Warning, WhyUnnamed};
use crate::model::{
    Addressing, AttachmentKind, Catalog, DataAddress, Frame, FramePointerUse, Map, Module,
    ModuleId, ReplacedFile,
};
use crate::unwind::UnwindTables;

const KERNEL: &str = "[kernel.kallsyms]";

enum Source {
    Binary(Arc<Binary>),
    /// A kernel image, and how far above its linked addresses it ran.
    KernelImage(Arc<Binary>, u64),
    Kallsyms,
    JitMap(JitMap),
    JitDump(JitDump),
    Guest(Box<GuestNames>),
    None(WhyUnnamed),
}

/// What is at one recorded address.
pub struct Found {
    /// As linked, where a binary says what that is.
    pub address: u64,
    /// Innermost first. Never empty, though the one place may have no name. Neighbours in one function may share them.
    pub places: Arc<Vec<ResolvedFrame>>,
    pub framing: FramePointerUse,
}

impl Found {
    fn new(address: u64, mut places: Vec<ResolvedFrame>) -> Self {
        if places.is_empty() {
            places = vec![ResolvedFrame::default()];
        }
        Self {
            address,
            places: Arc::new(places),
            framing: FramePointerUse::Unknown,
        }
    }
}

pub struct Sources<'a> {
    locator: &'a Locator,
    recording: Option<&'a Path>,
    by_module: Map<ModuleId, Source>,
    kallsyms: OnceLock<Result<Kallsyms, WhyUnnamed>>,
}

impl<'a> Sources<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            locator,
            recording,
            by_module: Map::default(),
            kallsyms: OnceLock::new(),
        }
    }

    /// Finds what names a module, unless that has been done. Its code ran at `addresses`.
    pub fn open(&mut self, catalog: &Catalog, id: ModuleId, addresses: &[u64]) -> Result<()> {
        if self.by_module.contains_key(&id) {
            return Ok(());
        }
        self.locator = self.locator.on(&catalog.host);
        self.recording = self.locator.recording(self.recording);
        let module = &catalog[id];
        let options = &self.locator.options;
        let found = match module.addressing {
            _ if options.no_names => Err(WhyUnnamed::TurnedOff),
            Addressing::Opaque => Err(WhyUnnamed::NoOffsets),
            Addressing::Guest => Ok(Source::Guest(
                GuestNames::new(self.locator, catalog, id, self.recording)?.into(),
            )),
            Addressing::Jit(pid) => {
                let map = JitMap::find(options, catalog, self.recording, pid, addresses);
                map.map(Source::JitMap)
                    .ok_or_else(|| why_no_jit_map(catalog, module, pid))
            }
            Addressing::JitDump(pid) => {
                let dump = JitDump::find(options, &catalog.host, self.recording, module, pid);
                dump.map(Source::JitDump)
                    .ok_or_else(|| WhyUnnamed::NoJitDump(module.path.clone()))
            }
            Addressing::Kernel => Ok(self
                .kernel_image(catalog, module)
                .unwrap_or(Source::Kallsyms)),
            _ => self
                .locator
                .find(module, &catalog.host, self.recording)
                .map(Source::Binary),
        };
        self.by_module
            .insert(id, found.unwrap_or_else(Source::None));
        Ok(())
    }

    /// A `vmlinux` that the user gave, which adds lines and inlining to what kallsyms knows.
    fn kernel_image(&self, catalog: &Catalog, module: &Module) -> Option<Source> {
        use object::{Object, ObjectSymbol};
        let binary = self
            .locator
            .given_for(module)
            .filter(|_| module.path == KERNEL)?;
        let (anchor, recorded) = catalog.host.kernel_anchor.as_ref()?;
        let linked = binary.file.object()?.symbol_by_name(anchor)?.address();
        Some(Source::KernelImage(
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

    /// What is at each of `addresses` in a module that has been [opened](Self::open).
    pub fn look_up(&self, catalog: &Catalog, id: ModuleId, addresses: &[u64]) -> Vec<Found> {
        let module = &catalog[id];
        let each = |place_at: &dyn Fn(u64) -> Option<ResolvedFrame>| {
            addresses
                .iter()
                .map(|&address| Found::new(address, Vec::from_iter(place_at(address))))
                .collect()
        };
        match &self.by_module[&id] {
            Source::Binary(binary) => {
                let mut found = self.look_up_in(binary, module, addresses, 0);
                if catalog.frame_pointer_walk {
                    let linked: Vec<_> = found.iter().map(|one| one.address).collect();
                    let framings =
                        UnwindTables::of(binary.clone(), &self.locator.options).framings(&linked);
                    found
                        .iter_mut()
                        .zip(framings)
                        .for_each(|(one, framing)| one.framing = framing);
                }
                found
            }
            Source::KernelImage(binary, slide) => {
                self.look_up_in(binary, module, addresses, *slide)
            }
            Source::JitMap(map) => addresses
                .iter()
                .map(|&address| Found::new(address, map.places(address)))
                .collect(),
            Source::JitDump(dump) => each(&|offset| dump.place(offset)),
            Source::Guest(names) => {
                let places = names.lookup(self.locator, &catalog.guest, addresses);
                addresses
                    .iter()
                    .zip(places)
                    .map(|(&address, places)| Found::new(address, places))
                    .collect()
            }
            Source::Kallsyms => match self.kallsyms(catalog) {
                // Modules move independently of the kernel, so only the same boot's symbols name them.
                Ok(Kallsyms { table, slide, .. }) if *slide == 0 || module.path == KERNEL => {
                    each(&|address| table.place(address.wrapping_sub(*slide)))
                }
                _ => each(&|_| None),
            },
            Source::None(_) => each(&|_| None),
        }
    }

    fn look_up_in(
        &self,
        binary: &Binary,
        module: &Module,
        addresses: &[u64],
        slide: u64,
    ) -> Vec<Found> {
        let to_linked = |&address: &u64| {
            binary
                .file
                .linked(address.wrapping_sub(slide), module.addressing)
        };
        let linked: Vec<_> = addresses.iter().map(to_linked).collect();
        let options = &self.locator.options;
        // Most addresses are in the function of the one before, and need no lookup of their own.
        let mut distinct = Vec::new();
        let mut alike = 0..0;
        for &address in linked.iter().flatten() {
            if !alike.contains(&address) {
                alike = binary.alike_from(address, options);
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
                if let Some((_, places)) = looked_up.next_if(|&(&next, _)| next == address) {
                    latest = Arc::new(with_start(places, || binary.function_start(address)));
                }
                Found {
                    address,
                    places: Arc::clone(&latest),
                    framing: FramePointerUse::Unknown,
                }
            }
            None if is_the_image => {
                Found::new(recorded, vec![ResolvedFrame::named("[outside the image]")])
            }
            None => Found::new(recorded, Vec::new()),
        };
        addresses.iter().zip(linked).map(found).collect()
    }

    /// The names of each module of an OSv guest that has been opened.
    pub fn guests(&self) -> impl Iterator<Item = &GuestNames> {
        self.by_module.values().filter_map(|source| {
            if let Source::Guest(names) = source {
                Some(&**names)
            } else {
                None
            }
        })
    }

    pub fn notices(&self, catalog: &Catalog) -> Vec<Warning> {
        self.locator.notices(catalog)
    }

    /// The files behind every module that has been opened. `recording` is where the recording goes in the pack.
    pub fn gather(&self, catalog: &Catalog, recording: &str) -> PackFiles {
        let mut gathered = PackFiles::default();
        let mut sources: Vec<_> = self.by_module.iter().collect();
        sources.sort_by_key(|(id, _)| **id);
        for (&id, source) in sources {
            let module = &catalog[id];
            let is_attached = |pid, kind| catalog.host.attached(pid, kind).is_some();
            match (source, module.addressing) {
                (Source::Binary(binary) | Source::KernelImage(binary, _), _) => {
                    gathered.add_module(self.locator, module, binary);
                }
                (Source::JitMap(map), Addressing::Jit(pid))
                    if !is_attached(pid, AttachmentKind::PerfMap) =>
                {
                    gathered.add_names(
                        &format!("/tmp/{}", map_name(pid)),
                        map.text.clone().into_bytes(),
                    );
                }
                (Source::JitDump(dump), Addressing::JitDump(pid))
                    if !is_attached(pid, AttachmentKind::JitDump) =>
                {
                    gathered.add_names(module.file_path(), dump.bytes.clone());
                }
                (Source::Guest(names), _) => names.gather(self.locator, recording, &mut gathered),
                (Source::None(WhyUnnamed::Replaced(_)), _) => {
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
                    if matches!(self.by_module.get(&module), Some(Source::Kallsyms)) =>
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

    /// The variable that holds a place in a module that has been opened, and how far into it that is.
    pub fn variable(&self, place: DataAddress) -> Option<(&str, u64)> {
        let options = &self.locator.options;
        match self.by_module.get(&place.module)? {
            Source::Binary(binary) => {
                binary.variable(binary.file.linked_past_code(place.address)?, options)
            }
            Source::Guest(names) => names.variable(place.address, options),
            _ => None,
        }
    }

    /// Why some frames of a module have no names.
    pub fn why_unnamed(&self, catalog: &Catalog, module: ModuleId) -> WhyUnnamed {
        match self.by_module.get(&module) {
            _ if module == ModuleId::default() => WhyUnnamed::NoMapping,
            Some(Source::None(why)) => why.clone(),
            Some(Source::Kallsyms) => match self.kallsyms(catalog) {
                Ok(_) => WhyUnnamed::OutsideKallsyms,
                Err(why) => why.clone(),
            },
            Some(Source::Binary(binary))
                if let Some(name) =
                    pdb_search::missing_name(&binary.file, &self.locator.options) =>
            {
                WhyUnnamed::NoPdb(name)
            }
            Some(Source::Binary(binary) | Source::KernelImage(binary, _)) => {
                let options = &self.locator.options;
                let could_ask_server = options.could_ask_server(&binary.file.build_id);
                WhyUnnamed::Stripped {
                    path: options.shown(&binary.file.home),
                    could_ask_server,
                }
            }
            Some(Source::JitMap(_) | Source::JitDump(_)) => WhyUnnamed::OutsideJitMap,
            Some(Source::Guest(names)) => names.why_unnamed(),
            None => WhyUnnamed::UnknownToWriter,
        }
    }
}

/// Code without a name is told apart by where its function starts.
fn with_start(
    mut places: Vec<ResolvedFrame>,
    function_start: impl FnOnce() -> Option<u64>,
) -> Vec<ResolvedFrame> {
    match places.last_mut() {
        None => places.push(ResolvedFrame {
            start: function_start(),
            ..ResolvedFrame::default()
        }),
        Some(enclosing) if enclosing.name.is_empty() => enclosing.start = function_start(),
        Some(_) => {}
    }
    places
}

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
