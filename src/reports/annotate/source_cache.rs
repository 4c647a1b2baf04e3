//! Loads and caches source files, and checks that each is still the text that was compiled.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::binaries::Binaries;
use super::checksums::Checksums;
use super::columns;
use super::finder::{FoundSource, SourceFinder};
use super::lines::FunctionLines;
use super::source_text::SourceText;
use crate::diagnostics::{SourceNotice, Warning};
use crate::model::{Map, ModuleId};
use crate::symbols::BinaryImage;

/// Files that were copied or checked out together get modification times this close, in any order.
const MTIME_TOLERANCE: Duration = Duration::from_millis(250);

/// The result of looking for one source file: its text if found, and any problem with it.
struct CachedSource {
    text: Option<Rc<SourceText>>,
    notice: Option<SourceNotice>,
}

/// A cache of source files, so that each is found, read and checked only once.
pub struct SourceCache {
    finder: SourceFinder,
    /// Keyed by the recorded path of the source and the path of the binary that it was compiled
    /// into.
    known: Map<(String, Option<PathBuf>), CachedSource>,
    /// Keyed by the path of the binary.
    checksums: Map<PathBuf, Checksums>,
}

impl SourceCache {
    pub fn new(finder: SourceFinder) -> Self {
        Self {
            finder,
            known: Map::default(),
            checksums: Map::default(),
        }
    }

    /// The text of `file`, which holds lines of `function`. Any problem with the file is added to
    /// `warnings`, unless it is already there.
    pub fn get(
        &mut self,
        file: &str,
        function: &FunctionLines,
        binaries: &Binaries<'_>,
        warnings: &mut Vec<Warning>,
    ) -> Option<Rc<SourceText>> {
        let image = function
            .addresses
            .first()
            .and_then(|at| binaries.image(at).ok());
        let key = (
            file.to_owned(),
            image.as_ref().map(|image| image.path().to_owned()),
        );
        if !self.known.contains_key(&key) {
            let module = function
                .addresses
                .first()
                .map(|at| at.module)
                .unwrap_or_default();
            let cached = self.look_for(file, module, image.as_ref(), binaries);
            self.known.insert(key.clone(), cached);
        }
        let cached = &self.known[&key];
        let warning = cached
            .notice
            .clone()
            .map(Warning::from)
            .filter(|warning| !warnings.contains(warning));
        warnings.extend(warning);
        cached.text.clone()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.known
            .values()
            .filter_map(|cached| Some(cached.text.as_ref()?.path.as_path()))
    }

    fn look_for(
        &mut self,
        file: &str,
        module: ModuleId,
        image: Option<&BinaryImage>,
        binaries: &Binaries<'_>,
    ) -> CachedSource {
        let found = match binaries.hosts().all(|host| host.pack.is_some()) {
            true => self.finder.read_packed(file, binaries.packed_source(file)),
            false => self.finder.read(file, image.map(BinaryImage::path)),
        };
        match found {
            Ok(found) => {
                let text = SourceText::new(found.path.clone(), &found.bytes);
                let mismatch = || {
                    columns::first_mismatch(
                        image?,
                        file,
                        &binaries.addresses_from(module, file),
                        &text,
                    )
                };
                let notice =
                    self.check_unchanged(file, &found, image, binaries.recording_path(), mismatch);
                CachedSource {
                    text: Some(Rc::new(text)),
                    notice,
                }
            }
            Err(notice) => CachedSource {
                text: None,
                notice: Some(notice),
            },
        }
    }

    /// The reason, if any, to think that `found` is not the text that was compiled. The evidence is
    /// tried from strongest to weakest: the checksum, the line table, and the modification time.
    /// `mismatch` looks for a line that does not match the line table.
    fn check_unchanged(
        &mut self,
        file: &str,
        found: &FoundSource,
        image: Option<&BinaryImage>,
        recording: Option<&Path>,
        mismatch: impl FnOnce() -> Option<u32>,
    ) -> Option<SourceNotice> {
        let path = found.path.clone();
        let by_checksum = image.and_then(|image| {
            let sums = self
                .checksums
                .entry_ref(image.path())
                .or_insert_with(|| Checksums::of(image));
            sums.matches(file, &found.bytes)
        });
        match by_checksum {
            Some(true) => None,
            Some(false) => Some(SourceNotice::OtherChecksum { path }),
            None if let Some(line) = mismatch() => Some(SourceNotice::OtherColumns { path, line }),
            None if found.is_known_unchanged => None,
            None => {
                // A binary may be a copy that was made later, but the build was before the
                // recording too.
                let mut later_than_build =
                    image.map(BinaryImage::path).into_iter().chain(recording);
                let older = later_than_build.find(|other| is_newer(&path, other) == Some(true))?;
                Some(SourceNotice::Newer {
                    path,
                    than: older.to_owned(),
                })
            }
        }
    }
}

fn is_newer(source: &Path, built: &Path) -> Option<bool> {
    let modified = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|metadata| metadata.is_file())?
            .modified()
            .ok()
    };
    Some(
        modified(source)?
            .duration_since(modified(built)?)
            .is_ok_and(|gap| gap > MTIME_TOLERANCE),
    )
}
