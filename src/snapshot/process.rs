//! What a snapshot needs to know of a process: its mappings, its binaries and its threads.

use std::ops::Range;
use std::sync::Arc;

use super::memory::{Memory, Pages};
use crate::input::WalkedStack;
use crate::symbols::SymbolOptions;
use crate::symbols::locate::binary::Binary;

/// A larger shared mapping is read only where the process has it in memory. The rest could be a
/// database on a disk.
const MAX_WHOLE_SHARED_BYTES: u64 = 16 << 20;
/// The most of a stack that is unwound. The rest is scanned too, under the last function found.
const MAX_UNWOUND_BYTES: u64 = 8 << 20;

/// A process whose threads all stand still.
#[derive(Clone, Copy)]
pub struct StoppedProcess<'a> {
    pub memory: &'a dyn Memory,
    /// In order of address. No two overlap.
    pub mappings: &'a [ProcessMapping],
    pub images: &'a [LoadedImage],
    pub threads: &'a [ScannedThread],
}

/// One line of `/proc/PID/maps`.
pub struct ProcessMapping {
    pub range: Range<u64>,
    pub path: String,
    /// Such as `r-xp`.
    pub permissions: String,
    /// Whether it is the ring or the library that `--heap` adds to a process.
    pub is_recorders: bool,
}

impl ProcessMapping {
    /// The one of `mappings`, which are in order, that has `address`.
    pub fn find(mappings: &[Self], address: u64) -> Option<&Self> {
        let index = mappings.partition_point(|mapping| mapping.range.end <= address);
        mappings.get(index).filter(|one| one.range.start <= address)
    }

    pub fn is_code(&self) -> bool {
        self.permissions.contains('x')
    }

    pub fn is_writable(&self) -> bool {
        self.permissions.contains('w')
    }

    /// Whether it is private memory without a file, as an allocator gets from `mmap` or `brk`.
    pub fn is_anonymous(&self) -> bool {
        let has_no_file = !self.path.starts_with('/') || self.path.starts_with("/anon_hugepage");
        has_no_file && self.pages() == Some(Pages::Written)
    }

    /// The pages that may hold pointers, or `None` if none may or reading would do harm.
    pub fn pages(&self) -> Option<Pages> {
        let starts_with_any = |starts: [&str; 2]| starts.iter().any(|it| self.path.starts_with(it));
        let is_device =
            self.path.starts_with("/dev/") && !starts_with_any(["/dev/zero", "/dev/shm/"]);
        let is_small = self.range.end - self.range.start <= MAX_WHOLE_SHARED_BYTES;
        match self.permissions.as_bytes() {
            _ if is_device || starts_with_any(["[v", "anon_inode:"]) => None,
            [b'r', b'w', _, b's'] if is_small => Some(Pages::All),
            [b'r', b'w', _, b's'] => Some(Pages::Touched),
            [b'r', _, _, b'p'] => Some(Pages::Written),
            _ => None,
        }
    }
}

/// A binary where one process has loaded it.
pub struct LoadedImage {
    pub path: String,
    /// Its addresses in the process, zeroed variables included.
    pub range: Range<u64>,
    /// `None` if the file that a core names was not found.
    pub binary: Option<Arc<Binary>>,
}

impl LoadedImage {
    /// The linker name of the variable at `address`, which is in `range`, and the offset into it.
    pub fn variable(&self, address: u64) -> Option<(&str, u64)> {
        let binary = self.binary.as_ref()?;
        let linked = (address - self.range.start).wrapping_add(binary.file.image.start);
        binary.variable(linked, &SymbolOptions::default())
    }

    /// Whether it is the library of `trace record --heap`, which stays in a process afterwards.
    pub fn is_recorders(&self, mappings: &[ProcessMapping]) -> bool {
        ProcessMapping::find(mappings, self.range.start).is_some_and(|it| it.is_recorders)
    }

    /// Reads the symbols of its variables now, so that no stopped process has to wait for that.
    pub fn load_variables(&self, options: &SymbolOptions) {
        if let Some(binary) = &self.binary {
            binary.variable(binary.file.image.start, options);
        }
    }
}

/// What a thread was doing, which decides how much of its state may hold pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// It has called a function that ends the process.
    Exiting,
    InSystemCall,
    /// It was stopped at any instruction, so the red zone below its stack pointer is in use.
    Running,
}

/// A thread's registers, and the frames that they lead to.
pub struct ScannedThread {
    pub activity: Activity,
    /// Whether it is asleep in a system call, as opposed to on its way out of one.
    pub is_asleep: bool,
    pub pc: u64,
    pub sp: u64,
    /// The values of all the registers that may hold pointers.
    pub registers: Vec<u64>,
    /// The address of glibc's `struct pthread`, which is the thread pointer.
    pub control_block: u64,
    pub stack: WalkedStack,
    /// Whether its stack is deeper than what was unwound.
    pub is_stack_cut: bool,
}

impl ScannedThread {
    /// Fills in its frames. `unwind` is given the bytes from the stack pointer upwards.
    pub fn unwound(
        self,
        memory: &dyn Memory,
        mappings: &[ProcessMapping],
        unwind: impl FnOnce(&[u8]) -> Option<WalkedStack>,
    ) -> Self {
        let mapping = ProcessMapping::find(mappings, self.sp);
        let bytes = mapping.map_or(0, |it| MAX_UNWOUND_BYTES.min(it.range.end - self.sp));
        Self {
            stack: unwind(&memory.bytes(self.sp, bytes as usize)).unwrap_or_default(),
            is_stack_cut: bytes == MAX_UNWOUND_BYTES,
            ..self
        }
    }
}
