//! What code a process has at an address. Modules are found as stacks lead to them, so none is missed or looked up late.

use std::collections::BTreeMap;
use std::ops::Range;

use super::image::Image;
use super::process::Process;
use crate::model::base_name;
use crate::record::records::Mapping;

#[derive(Default)]
pub struct Space {
    /// By base.
    modules: BTreeMap<u64, Module>,
    generated: Vec<Range<u64>>,
    /// What the recording has yet to be told of.
    news: Vec<Finding>,
    /// Counts the samples, so that a module is checked once for each.
    sample: u64,
}

struct Module {
    image: Image,
    /// For a DLL that could be unloaded and have another take its place, the kernel's name for its file.
    file: Option<String>,
    checked_for_sample: u64,
}

/// A run of code.
pub struct Finding {
    addresses: Range<u64>,
    file_offset: u64,
    path: String,
    build_id: Vec<u8>,
}

impl Finding {
    pub fn mapping(&self) -> Mapping<'_> {
        Mapping {
            start: self.addresses.start,
            length: self.addresses.end - self.addresses.start,
            offset: self.file_offset,
            is_code: true,
            path: &self.path,
            build_id: &self.build_id,
            ..Mapping::default()
        }
    }
}

pub enum Home<'a> {
    Image(&'a mut Image),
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

impl Space {
    pub fn begin_sample(&mut self) {
        self.sample += 1;
    }

    pub fn take_news(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.news)
    }

    pub fn home(&mut self, process: &Process, address: u64) -> Home<'_> {
        let base = match self.known_base(process, address) {
            Some(base) => base,
            None => match process.region(address).filter(|region| region.is_code) {
                Some(region) if region.is_image => {
                    self.add_module(process, region.base);
                    region.base
                }
                Some(region) => {
                    self.add_generated(region.addresses);
                    return Home::Generated;
                }
                None => return Home::Unknown,
            },
        };
        let image = self.modules.get_mut(&base).map(|module| &mut module.image);
        image
            .filter(|image| image.is_code((address - base) as u32))
            .map_or(Home::Unknown, Home::Image)
    }

    /// The base of the module that was found at `address` before, if it is still there.
    fn known_base(&mut self, process: &Process, address: u64) -> Option<u64> {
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

    fn add_module(&mut self, process: &Process, base: u64) {
        let Some(image) = process
            .module_path(base)
            .and_then(|path| Image::read(process, base, path))
        else {
            return;
        };
        self.forget(&(base..base + u64::from(image.size)));
        self.news.extend(image.code.iter().map(|section| Finding {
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
            Module {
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
            self.news.push(Finding {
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
