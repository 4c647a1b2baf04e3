//! Frames as recorded, and the modules that they point into.

use super::{Declaration, ModuleId, StrId};

/// What the addresses of a module's frames count from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Addressing {
    /// There is nothing to look them up in.
    #[default]
    Opaque,
    /// Offsets into the file.
    FileOffset,
    /// Addresses as linked.
    Linked,
    /// Offsets from where the image was loaded.
    ImageOffset,
    /// Run-time addresses in a Linux kernel or one of its modules.
    Kernel,
    /// Run-time addresses in the generated code of this process.
    Jit(u32),
    /// Offsets into the jitdump file of this process, which has a copy of all the code that it generated.
    JitDump(u32),
    /// Run-time addresses in an OSv guest, whose kernel and applications share one address space.
    Guest,
}

/// A binary, or another home of code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// As recorded. Empty when unknown; in brackets when it is no file.
    pub path: String,
    /// Empty when unknown.
    pub build_id: Vec<u8>,
    /// Which file that path led to; 0 when unknown.
    pub inode: u64,
    pub addressing: Addressing,
}

impl Module {
    pub fn new(path: impl Into<String>, addressing: Addressing) -> Self {
        Self {
            path: path.into(),
            build_id: Vec::new(),
            inode: 0,
            addressing,
        }
    }

    /// The path without the mark that the kernel adds once the file is gone.
    pub fn file_path(&self) -> &str {
        self.path.strip_suffix(" (deleted)").unwrap_or(&self.path)
    }

    pub fn is_kernel(&self) -> bool {
        self.addressing == Addressing::Kernel || self.path.starts_with("[kernel")
    }

    /// What its functions say that they are in. Generated code is alike in every process that runs it.
    pub fn short_name(&self) -> &str {
        if self.is_generated_code() {
            "[generated code]"
        } else {
            base_name(self.file_path())
        }
    }

    /// perf calls such code by the file in which a runtime lists its names.
    pub fn is_generated_code(&self) -> bool {
        let name = base_name(&self.path);
        matches!(self.addressing, Addressing::Jit(_) | Addressing::JitDump(_))
            || (name.starts_with("perf-") && name.ends_with(".map"))
    }

    /// The name that a process gave the file in memory that this is, if it is one.
    pub fn memfd_name(&self) -> Option<&str> {
        self.file_path().strip_prefix("/memfd:")
    }

    /// What to call a frame of this module that has no name.
    pub fn placeholder(&self) -> String {
        match self.file_path() {
            "" => "[unknown]".to_owned(),
            path if path.starts_with('[') && path.ends_with(']') => path.to_owned(),
            path => format!("[{}]", base_name(path)),
        }
    }
}

/// The last component of a path recorded on any system.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A frame that came with its name. Its strings are the catalog's `frame_strings`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NamedFrame {
    /// Possibly mangled. Empty when the input itself had no name for the frame.
    pub name: StrId,
    pub module: ModuleId,
    pub file: StrId,
    /// 0 when unknown, as is `address`.
    pub line: u32,
    pub address: u64,
    /// Whether it was inlined into the next frame outwards.
    pub inlined: bool,
    /// Where its function is declared, if the input says. `file` may be that of code inlined there.
    pub declared: Declaration,
}

/// One entry of a recorded stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    /// A place to look up. A return address has already been moved one byte back, into its call.
    Address {
        module: ModuleId,
        address: u64,
    },
    Named(NamedFrame),
}

impl Frame {
    /// A frame of which nothing is known.
    pub const UNKNOWN: Self = Self::Address {
        module: ModuleId(0),
        address: 0,
    };

    pub fn module(&self) -> ModuleId {
        match self {
            Self::Address { module, .. } | Self::Named(NamedFrame { module, .. }) => *module,
        }
    }
}
