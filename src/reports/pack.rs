//! Builds a pack: a tar archive of a recording and every file that its reports need. `model`
//! defines the layout, and `input` opens packs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::annotate::SourceFinder;
use crate::analysis::EventSource;
use crate::diagnostics::{Error, Result, SymbolNotice, Warning, WhyUnnamed};
use crate::input::Origin;
use crate::model::{
    Catalog, Code, DataAddress, FrameId, Map, ModuleId, PackManifest, PackedFiles, SnapshotSource,
    StacksOnly, StrId,
};
use crate::recording::{FileEvents, Inputs};
pub(crate) use crate::symbols::FileRole;
use crate::symbols::{Locator, PackFiles, Symbolizer};

/// The contents of a pack, ready to be written.
pub struct Pack {
    /// The first is the recording itself, and any others are the rest of a folder that perf wrote.
    recording: Vec<RecordingFile>,
    /// The files that symbolization needs, and any sources that have been added.
    files: PackFiles,
    /// The sampled source files as debug info names them, each with the path of a binary that it
    /// was compiled into.
    source_paths: BTreeMap<String, PathBuf>,
    /// The source files that have been added.
    sources: Vec<PathBuf>,
    /// Whether the recording has copies of its threads' stack memory.
    pub has_stack_copies: bool,
    /// Whether it is a core file, and so has all of a process's memory.
    pub is_core: bool,
    /// What is wrong with the recording, and which symbols the pack will lack.
    pub warnings: Vec<Warning>,
}

/// One open file of the recording. `key` is its path in the archive, and `origin` is where it came
/// from.
struct RecordingFile {
    key: String,
    origin: String,
    file: Arc<std::fs::File>,
    size: u64,
}

/// One file of a pack, as it is listed for the user.
pub struct PackMember<'a> {
    pub role: FileRole,
    pub origin: &'a str,
    pub size: u64,
}

impl Pack {
    /// Reads and symbolizes `origin` as a report would, and collects every file that this uses.
    pub fn gather(inputs: &Inputs, origin: &Origin) -> Result<Self> {
        let origin = origin.rereadable()?.pinned();
        let locator = Locator::new(inputs.symbol_options.clone())?;
        let mut events = FileEvents::open(&origin, &locator, &inputs.progress, false)?;
        events.read_into(&mut StacksOnly)?;
        let catalog = &events.catalog;
        if catalog.host.pack.is_some() {
            return Err(Error::input("it is a pack already").within(&origin.name()));
        }
        let mut symbolizer = Symbolizer::new(&locator, origin.path());
        symbolizer.symbolize(catalog, (0..catalog.frames.len() as u32).map(FrameId))?;
        for address in catalog
            .locks
            .all
            .iter()
            .filter_map(|lock| lock.data_address)
        {
            symbolizer.variable_name(catalog, address);
        }
        // A core is analysed again wherever it is read, with all its binaries.
        let is_core = catalog.conventions.snapshot == Some(SnapshotSource::Core);
        for module in (0..catalog.modules.len() as u32)
            .map(ModuleId)
            .filter(|_| is_core)
        {
            symbolizer.variable_name(catalog, DataAddress { module, address: 0 });
        }
        let recording = recording_files(&origin)
            .map_err(|error| Error::input_from(error).within(&origin.name()))?;
        let warnings = catalog
            .warnings
            .iter()
            .cloned()
            .chain(events.unused_binaries());
        let warnings = warnings
            .chain(symbolizer.notices(catalog))
            .chain(missing_names(&symbolizer, catalog));
        Ok(Self {
            files: symbolizer.pack_files(catalog, &recording[0].key),
            recording,
            source_paths: source_paths(&symbolizer.code),
            sources: Vec::new(),
            is_core,
            has_stack_copies: catalog.host.has_stack_copies,
            warnings: warnings
                .map(|warning| warning.within(&origin.name()))
                .collect(),
        })
    }

    /// Adds each sampled source file that can be found.
    pub fn add_sources(&mut self, finder: &mut SourceFinder) {
        let recorded = self.recording[0]
            .file
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok();
        let mut missing = 0;
        for (path, binary) in &self.source_paths {
            let Ok(found) = finder.read(path, Some(binary)) else {
                missing += 1;
                continue;
            };
            // A pack stores no modification times, so this can only be noticed now.
            let changed = found
                .path
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok();
            if !found.is_known_unchanged && recorded.is_some() && changed > recorded {
                self.warnings.push(
                    SymbolNotice::NewerSource {
                        path: found.path.clone(),
                    }
                    .into(),
                );
            }
            self.sources.push(found.path.clone());
            self.files.add(
                PackedFiles::key(PackedFiles::SOURCES, path),
                FileRole::Source,
                found.path,
                found.bytes,
            );
        }
        if missing > 0 || self.source_paths.is_empty() {
            self.warnings.push(
                SymbolNotice::UnpackedSources {
                    missing,
                    all: self.source_paths.len() as u64,
                }
                .into(),
            );
        }
    }

    /// The path of every file in the pack, and of each sampled source whether or not it was added.
    pub fn files_used(&self) -> impl Iterator<Item = &Path> {
        let pieces = self.files.files.values().map(|piece| &piece.origin);
        pieces
            .chain(self.source_paths.keys())
            .map(Path::new)
            .chain(self.sources.iter().map(PathBuf::as_path))
    }

    /// The metadata of the recording and the sources, whose permissions the pack must keep.
    pub fn originals(&self) -> io::Result<Vec<Metadata>> {
        let recording = self.recording.iter().map(|one| one.file.metadata());
        recording
            .chain(self.sources.iter().map(|path| path.metadata()))
            .collect()
    }

    /// The files of the pack, sorted by role and then by origin.
    pub fn contents(&self) -> Vec<PackMember<'_>> {
        let recording = self.recording.iter().map(|one| PackMember {
            role: FileRole::Recording,
            origin: &one.origin,
            size: one.size,
        });
        let pieces = self.files.files.values();
        let pieces = pieces.map(|piece| PackMember {
            role: piece.role,
            origin: &piece.origin,
            size: piece.bytes.len() as u64,
        });
        let mut all: Vec<_> = recording.chain(pieces).collect();
        all.sort_by_key(|listed| (listed.role, listed.origin));
        all
    }

    /// Writes the tar archive. It has no times and no owners, so the same files give the same
    /// bytes.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let mut append = |key: &str, size: u64, bytes: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(size);
            // Extracted files are private to their owner, so that nobody shares them by accident.
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            let mut bytes = bytes.take(size);
            archive.append_data(&mut header, key, &mut bytes)?;
            if bytes.limit() == 0 {
                Ok(())
            } else {
                Err(io::Error::other(format!("{key} shrank as it was packed")))
            }
        };
        let manifest = serde_json::to_vec_pretty(&PackManifest {
            version: PackManifest::VERSION,
            recording: self.recording[0].key.clone(),
            executables: self.files.executables.clone(),
            replaced: self.files.replaced.clone(),
        })?;
        append(
            PackManifest::NAME,
            manifest.len() as u64,
            &mut &manifest[..],
        )?;
        for RecordingFile {
            key, file, size, ..
        } in &self.recording
        {
            (&**file).rewind()?;
            append(key, *size, &mut &**file)?;
        }
        for (key, piece) in &self.files.files {
            append(key, piece.bytes.len() as u64, &mut &*piece.bytes)?;
        }
        archive.finish()
    }
}

/// Opens the recording, and the `data.N` files beside it if perf wrote a folder.
fn recording_files(origin: &Origin) -> io::Result<Vec<RecordingFile>> {
    let describe = |name: &str, origin: String, file: Arc<std::fs::File>| {
        io::Result::Ok(RecordingFile {
            key: PackedFiles::key(PackedFiles::RECORDING, name),
            origin,
            size: file.metadata()?.len(),
            file,
        })
    };
    let open = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let describe = |file| describe(&name, path.display().to_string(), file);
        match origin {
            // The pack has the binaries for the bytes that were read, so it takes only those bytes.
            Origin::Pinned { file, length, .. } if origin.path() == Some(path) => {
                Ok(RecordingFile {
                    size: *length,
                    ..describe(file.clone())?
                })
            }
            _ => describe(Arc::new(std::fs::File::open(path)?)),
        }
    };
    let path = match origin {
        Origin::Path(path) if path.is_dir() => path.join("data"),
        Origin::Path(path) | Origin::Pinned { path, .. } => path.clone(),
        Origin::Spooled(name, file) => {
            return Ok(vec![describe("input", name.clone(), file.clone())?]);
        }
        _ => return Err(io::Error::other("it is not a file")),
    };
    let parts = (0..).map(|index| path.with_file_name(format!("data.{index}")));
    let parts = parts.take_while(|part| path.ends_with("data") && part.is_file());
    std::iter::once(path.clone())
        .chain(parts)
        .map(|path| open(&path))
        .collect()
}

/// Each source file that `code` refers to, with the path of a binary that it was compiled into.
fn source_paths(code: &Code) -> BTreeMap<String, PathBuf> {
    let mut modules = Map::default();
    for location in &code.locations {
        for line in &code.lines[location.line_range()] {
            for file in [line.file, code[code[line.symbol].function].declared.file] {
                modules.entry(file).or_insert(location.module);
            }
        }
    }
    modules.remove(&StrId::default());
    modules
        .into_iter()
        .map(|(file, module)| {
            (
                code.strings[file].to_owned(),
                code[module].file_path().into(),
            )
        })
        .collect()
}

/// Warnings about the modules whose symbols cannot be packed.
fn missing_names(symbolizer: &Symbolizer<'_>, catalog: &Catalog) -> Vec<Warning> {
    let code = &symbolizer.code;
    let locations = code
        .locations
        .iter()
        .filter(|location| location.module != ModuleId::default());
    let unnamed = locations.filter(|at| {
        code.lines[at.line_range()]
            .iter()
            .any(|line| code[line.symbol].is_unnamed())
    });
    let modules: BTreeSet<_> = unnamed.map(|location| location.module).collect();
    let mut notices = Vec::new();
    for module in modules {
        let why = symbolizer.why_unnamed(catalog, module);
        let is_absent = matches!(
            why,
            WhyUnnamed::NotFound { .. } | WhyUnnamed::Unreadable { .. }
        ) || why.is_mismatch();
        let module = catalog[module].placeholder();
        let notice = if is_absent {
            SymbolNotice::UnpackedBinary { module, why }
        } else {
            SymbolNotice::UnpackedNames { module, why }
        };
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }
    notices.into_iter().map(Warning::from).collect()
}
