//! What the two forms have in common.

use serde_json::value::RawValue;

use crate::diagnostics::Result;
use crate::input::formats::json::whole::parse;
use crate::input::formats::text::hex;
use crate::model::{Addressing, Catalog, Module, ModuleId, StackId, Thread, ThreadId};

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub version: u32,
    pub preprocessed_profile_version: Option<u32>,
    /// In milliseconds since 1970.
    pub start_time: f64,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Library {
    name: String,
    path: String,
    code_id: Option<String>,
    /// Where it was mapped, in Gecko's form.
    pub start: u64,
    pub end: u64,
    pub offset: u64,
}

impl Library {
    /// The module, in which addresses count from where its image starts.
    pub fn module(&self, catalog: &mut Catalog) -> ModuleId {
        let path = if self.path.is_empty() {
            &self.name
        } else {
            &self.path
        };
        // On Windows this is a time and a size, rather than the id of a build.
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

/// What both forms say of a thread beside its tables.
pub struct Identity {
    pub name: String,
    pub process_name: Option<String>,
    /// Numbers or strings. samply tells the uses of one id apart as `12.1`.
    pub pid: Option<Box<RawValue>>,
    pub tid: Option<Box<RawValue>>,
}

impl Identity {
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

pub struct Sample {
    /// In milliseconds.
    pub time: f64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub weight: f64,
    pub weight_type: WeightType,
}

/// One process, or all of them in the processed form. Its tables stay text until the version says how to read them.
#[derive(Default)]
pub struct Profile {
    pub meta: Option<Meta>,
    pub libraries: Option<Box<RawValue>>,
    pub shared: Option<Box<RawValue>>,
    pub threads: Vec<Box<RawValue>>,
}

/// A table that may be absent.
pub fn table<T: Default + serde::de::DeserializeOwned>(
    name: &str,
    raw: Option<&RawValue>,
) -> Result<T> {
    raw.map_or(Ok(T::default()), |raw| {
        parse(raw.get()).map_err(|error| error.within(name))
    })
}
