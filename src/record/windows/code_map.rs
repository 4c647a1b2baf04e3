//! What code a process has at an address. Modules are found as stacks lead to them, so none is
//! missed or looked up late.

use std::collections::BTreeMap;
use std::ops::Range;

use super::image::LoadedImage;
use super::process::ProcessHandle;
use crate::model::base_name;
use crate::record::records::MmapRecord;

/// The executable memory of one process, as far as samples have led to it.
#[derive(Default)]
pub struct CodeMap {
    /// The loaded images, by base address.
    modules: BTreeMap<u64, LoadedModule>,
    generated: Vec<Range<u64>>,
    /// The ranges that have yet to be written to the recording.
    new_ranges: Vec<CodeRange>,
    /// Counts the samples, so that a module is checked once for each.
    sample: u64,
}

/// A loaded image, with what is needed to notice that it has been unloaded.
struct LoadedModule {
    image: LoadedImage,
    /// For a DLL that could be unloaded and have another take its place, the kernel's name for its
    /// file.
    file: Option<String>,
    checked_for_sample: u64,
}

/// A range of code that has been found, and that becomes a mapping in the recording.
pub struct CodeRange {
    addresses: Range<u64>,
    file_offset: u64,
    path: String,
    build_id: Vec<u8>,
}

impl CodeRange {
    pub fn mapping(&self) -> MmapRecord<'_> {
        MmapRecord {
            start: self.addresses.start,
            length: self.addresses.end - self.addresses.start,
            offset: self.file_offset,
            is_code: true,
            path: &self.path,
            build_id: &self.build_id,
            ..MmapRecord::default()
        }
    }
}

/// What an address of code belongs to.
pub enum CodeOrigin<'a> {
    Image(&'a mut LoadedImage),
    /// Code that the program made as it ran.
    Generated,
    /// Data, nothing at all, or an image that the loader has not listed yet.
    Unknown,
}

fn stays_loaded(path: &str) -> bool {
    let name = base_name(path).to_ascii_lowercase();
    name.ends_with(".exe")
        || ["ntdll.dll", "kernel32.dll", "kernelbase.dll"].contains(&name.as_str())
}

impl CodeMap {
    pub fn begin_sample(&mut self) {
        self.sample += 1;
    }

    pub fn take_new_ranges(&mut self) -> Vec<CodeRange> {
        std::mem::take(&mut self.new_ranges)
    }

    /// Finds what `address` belongs to, and asks the process if it is in no known module.
    pub fn owner_of(&mut self, process: &ProcessHandle, address: u64) -> CodeOrigin<'_> {
        let base = match self.known_base(process, address) {
            Some(base) => base,
            None => match process.region(address).filter(|region| region.is_code) {
                Some(region) if region.is_image => {
                    self.add_module(process, region.base);
                    region.base
                }
                Some(region) => {
                    self.add_generated(region.addresses);
                    return CodeOrigin::Generated;
                }
                None => return CodeOrigin::Unknown,
            },
        };
        let image = self.modules.get_mut(&base).map(|module| &mut module.image);
        image
            .filter(|image| image.is_code((address - base) as u32))
            .map_or(CodeOrigin::Unknown, CodeOrigin::Image)
    }

    /// The base of the module that was found at `address` before, if it is still there.
    fn known_base(&mut self, process: &ProcessHandle, address: u64) -> Option<u64> {
        let (&base, module) = self.modules.range_mut(..=address).next_back()?;
        if address - base >= module.image.size.into() {
            return None;
        }
        let is_checked =
            std::mem::replace(&mut module.checked_for_sample, self.sample) == self.sample;
        if !is_checked && module.file.is_some() && module.file != process.mapped_file(base) {
            self.modules.remove(&base);
            return None;
        }
        Some(base)
    }

    fn add_module(&mut self, process: &ProcessHandle, base: u64) {
        let Some(image) = process
            .module_path(base)
            .and_then(|path| LoadedImage::read(process, base, path))
        else {
            return;
        };
        self.forget(&(base..base + u64::from(image.size)));
        self.new_ranges
            .extend(image.code.iter().map(|section| CodeRange {
                addresses: base + u64::from(section.addresses.start)
                    ..base + u64::from(section.addresses.end),
                file_offset: section.file_offset.into(),
                path: image.path.clone(),
                build_id: image.build_id.clone(),
            }));
        let file = if stays_loaded(&image.path) {
            None
        } else {
            process.mapped_file(base)
        };
        self.modules.insert(
            base,
            LoadedModule {
                image,
                file,
                checked_for_sample: self.sample,
            },
        );
    }

    fn add_generated(&mut self, addresses: Range<u64>) {
        if !self
            .generated
            .iter()
            .any(|known| known.contains(&addresses.start) && addresses.end <= known.end)
        {
            self.forget(&addresses);
            self.generated.push(addresses.clone());
            self.new_ranges.push(CodeRange {
                addresses,
                file_offset: 0,
                path: "//anon".to_owned(),
                build_id: Vec::new(),
            });
        }
    }

    /// Forgets whatever was at `addresses` before.
    fn forget(&mut self, addresses: &Range<u64>) {
        let is_apart = |start: u64, end: u64| end <= addresses.start || addresses.end <= start;
        self.modules
            .retain(|&base, module| is_apart(base, base + u64::from(module.image.size)));
        self.generated
            .retain(|known| is_apart(known.start, known.end));
    }
}
