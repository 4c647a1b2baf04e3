//! Frames as recorded, before symbolization, and the modules that they point into.

use crate::model::{ModuleId, StrId};

/// What the addresses of a module's frames are relative to, which decides how to symbolize them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Addressing {
    /// The addresses cannot be looked up in anything.
    #[default]
    Opaque,
    /// Offsets into the file.
    FileOffset,
    /// Addresses as linked: the virtual addresses that the file's symbol table uses.
    Linked,
    /// Offsets from where the image was loaded.
    ImageOffset,
    /// Run-time addresses in a Linux kernel or one of its modules.
    Kernel,
    /// Run-time addresses in the JIT-compiled code of the process with this pid.
    Jit(u32),
    /// Offsets into the jitdump file of the process with this pid. That file has a copy of all the
    /// code that the process generated.
    JitDump(u32),
    /// Run-time addresses in an OSv guest, whose kernel and applications share one address space.
    Guest,
}

/// An executable or a shared library, or other code such as the kernel's or a JIT compiler's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// The path as recorded. It is empty when unknown, and in brackets if it is no file: `[vdso]`.
    pub path: String,
    /// Empty when unknown.
    pub build_id: Vec<u8>,
    /// The inode that the path led to during the recording, or 0 when unknown.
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

    /// The name that reports show for the module. All JIT-compiled code gets one name, so that a
    /// function is the same in every process that runs it.
    pub fn short_name(&self) -> &str {
        if self.is_generated_code() {
            "[generated code]"
        } else {
            base_name(self.file_path())
        }
    }

    /// Whether this is JIT-compiled code. perf names such a module after its `perf-PID.map` file.
    pub fn is_generated_code(&self) -> bool {
        let name = base_name(&self.path);
        matches!(self.addressing, Addressing::Jit(_) | Addressing::JitDump(_))
            || (name.starts_with("perf-") && name.ends_with(".map"))
    }

    /// The name that was passed to `memfd_create`, if the module is such an in-memory file.
    pub fn memfd_name(&self) -> Option<&str> {
        self.file_path().strip_prefix("/memfd:")
    }

    /// What to call a frame of this module that has no symbol, such as `[libc.so.6]`.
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

/// Where a function is declared in the source. An unknown file is empty, and an unknown line or
/// column is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub file: StrId,
    pub line: u32,
    pub column: u32,
}

/// A frame that the input has already symbolized. Its strings are in the catalog's `frame_strings`.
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
    /// Where its function is declared, if the input says. This can differ from `file`, which may be
    /// that of inlined code.
    pub declared: Declaration,
}

/// One entry of a recorded stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    /// An address to symbolize, in the module's [`Addressing`]. A return address has already been
    /// moved back by one byte, into its call instruction.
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
