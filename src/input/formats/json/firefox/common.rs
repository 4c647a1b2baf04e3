//! The types that the processed form and Gecko's raw form have in common.

use serde_json::value::RawValue;

use crate::diagnostics::Result;
use crate::input::formats::json::whole::parse;
use crate::input::shared::text::hex;
use crate::model::{Addressing, Catalog, Module, ModuleId, StackId, Thread, ThreadId};

/// A profile's `meta` object.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FirefoxMeta {
    pub version: u32,
    /// The version of the processed form. It is absent in the raw form.
    pub preprocessed_profile_version: Option<u32>,
    /// When the profile started, in milliseconds since 1970.
    pub start_time: f64,
}

/// An entry of `libs`: an executable or a shared library.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FirefoxLibrary {
    name: String,
    path: String,
    code_id: Option<String>,
    /// Where the library was mapped. Only the raw form has these three.
    pub start: u64,
    pub end: u64,
    pub offset: u64,
}

impl FirefoxLibrary {
    /// Declares the library as a module whose addresses are relative to the start of its image.
    pub fn module(&self, catalog: &mut Catalog) -> ModuleId {
        let path = if self.path.is_empty() {
            &self.name
        } else {
            &self.path
        };
        // On Windows the code id is a timestamp and a size, which is shorter and is not a build id.
        let digits = self
            .code_id
            .as_deref()
            .filter(|digits| digits.len() >= 32)
            .unwrap_or_default();
        let build_id: Option<_> = digits
            .as_bytes()
            .chunks(2)
            .map(|pair| hex(pair).map(|byte| byte as u8))
            .collect();
        catalog.module(Module {
            build_id: build_id.unwrap_or_default(),
            ..Module::new(path, Addressing::ImageOffset)
        })
    }
}

/// The names and ids of a thread, which both forms give in the same way.
pub struct FirefoxThreadInfo {
    pub name: String,
    pub process_name: Option<String>,
    /// The ids are numbers or strings. samply writes `12.1` for a later use of the id 12.
    pub pid: Option<Box<RawValue>>,
    pub tid: Option<Box<RawValue>>,
}

impl FirefoxThreadInfo {
    /// Declares the thread, and names its process.
    pub fn thread(&self, catalog: &mut Catalog) -> ThreadId {
        let number = |id: &Option<Box<RawValue>>| {
            id.as_ref()?
                .get()
                .trim_matches('"')
                .split('.')
                .next()?
                .parse::<u64>()
                .ok()
        };
        let pid = number(&self.pid).and_then(|pid| pid.try_into().ok());
        if let Some((pid, name)) = pid.zip(self.process_name.as_ref()) {
            catalog
                .process_names
                .insert(pid, catalog.strings.intern(name));
        }
        let name = catalog.strings.intern(&self.name);
        let id = number(&self.tid).unwrap_or(catalog.threads.len() as u64);
        catalog.thread(Thread { id, pid, name })
    }
}

/// What a sample's weight counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WeightType {
    #[default]
    Samples,
    TracingMs,
    Bytes,
}

/// One sample from either form, held until those of all threads can be sorted by time.
pub struct FirefoxSample {
    /// When it was taken, in milliseconds.
    pub time: f64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub weight: f64,
    pub weight_type: WeightType,
}

/// One process, or all of them in the processed form. Its tables stay text until the version says
/// how to read them.
#[derive(Default)]
pub struct FirefoxProfile {
    pub meta: Option<FirefoxMeta>,
    pub libraries: Option<Box<RawValue>>,
    pub shared: Option<Box<RawValue>>,
    pub threads: Vec<Box<RawValue>>,
}

/// Parses a table, or returns an empty one if it is absent. `name` is for the error message.
pub fn parse_table<T: Default + serde::de::DeserializeOwned>(
    name: &str,
    raw: Option<&RawValue>,
) -> Result<T> {
    raw.map_or(Ok(T::default()), |raw| {
        parse(raw.get()).map_err(|error| error.within(name))
    })
}
