//! What a frame is called in a report.

use std::borrow::Cow;
use std::fmt::Write;

use crate::model::{Addressing, Catalog, Strings, base_name};
use crate::symbols::Symbol;

/// What makes two frames the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    #[default]
    Function,
    Line,
    File,
    Module,
    Address,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Labels {
    pub key: Key,
    pub show_file: bool,
    pub show_line: bool,
    pub show_address: bool,
    /// Keep each frame's file, line, module and address apart from its label, for an export.
    pub whole: bool,
}

impl Labels {
    pub fn needs_lines(&self) -> bool {
        self.show_file || self.show_line || self.whole || matches!(self.key, Key::Line | Key::File)
    }

    /// Whether named frames are told apart by their names alone.
    pub fn is_plain(&self) -> bool {
        self.key == Key::Function && !self.show_address && !self.needs_lines()
    }

    pub fn of<'a>(&self, catalog: &Catalog, strings: &'a Strings, symbol: &Symbol) -> Cow<'a, str> {
        let name = name_of(catalog, strings, symbol);
        let file = &strings[symbol.file];
        let module = &catalog[symbol.module];
        let line = symbol.line;
        let address = symbol.address;
        let label = match self.key {
            Key::Module if module.path.is_empty() => "[unknown]".to_owned(),
            Key::Module => base_name(module.file_path()).to_owned(),
            Key::File if file.is_empty() => module.placeholder(),
            Key::File => file.to_owned(),
            Key::Line if file.is_empty() || line == 0 => return name,
            Key::Line => format!("{name} {file}:{line}"),
            Key::Address if address == 0 || name.starts_with("0x") => return name,
            Key::Address => format!("{address:#x} {name}"),
            Key::Function if self.is_plain() || name.starts_with("0x") => return name,
            Key::Function => {
                let mut label = name.into_owned();
                if self.show_file && !file.is_empty() {
                    label.extend([" ", file]);
                }
                if self.show_line && line > 0 {
                    write!(label, ":{line}").ok();
                }
                if self.show_address && address > 0 {
                    write!(label, " @ {address:#x}").ok();
                }
                label
            }
        };
        label.into()
    }
}

/// The function's name, or what stands in for one.
pub fn name_of<'a>(catalog: &Catalog, strings: &'a Strings, symbol: &Symbol) -> Cow<'a, str> {
    match (&strings[symbol.name], &catalog[symbol.module]) {
        ("", module) if module.addressing == Addressing::Guest => format!("{:#x}", symbol.address).into(),
        ("", module) => module.placeholder().into(),
        (name, _) => name.into(),
    }
}
