//! The unwind tables of one module, looked up by file offset as a walk needs them.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use object::{Object, ObjectSymbol};

use super::instructions;
use crate::symbols::SymbolOptions;
use crate::symbols::cfi::{CallFrameInfo, CfiRow, UnwindRule};
use crate::symbols::formats::kernel;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::locate::binary::Binary;

/// How to unwind the code of one module. Every process that maps it can share this.
pub struct UnwindTables {
    /// A number that no other tables have, by which caches know these.
    pub(super) id: u64,
    /// `None` for generated code, and for a binary whose architecture cannot be unwound.
    file: Option<CallFrameInfo>,
    is_python: OnceLock<bool>,
}

impl UnwindTables {
    fn new(file: Option<CallFrameInfo>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            file,
            is_python: OnceLock::new(),
        }
    }

    /// For generated code, which has no tables.
    pub fn frame_pointers() -> Self {
        Self::new(None)
    }

    pub(crate) fn of(binary: Arc<Binary>, options: &SymbolOptions) -> Self {
        Self::new(CallFrameInfo::new(binary, options))
    }

    /// Whether the code is to be walked by frame pointer alone, as JIT-compiled code is.
    pub(super) fn is_generated(&self) -> bool {
        self.file.is_none()
    }

    /// The rule at an offset in the file.
    #[cold]
    pub(super) fn rule(&self, offset: u64) -> UnwindRule {
        let Some(file) = &self.file else {
            return UnwindRule::NoRow;
        };
        // For a return address, `offset` is that of the byte before it. The signal trampoline is
        // recognised first, because its rows, if it has any, are not always complete.
        if instructions::returns_from_signal(file.cpu, self.code_from(offset.wrapping_add(1))) {
            return UnwindRule::SignalWithoutRow;
        }
        let bare = || {
            instructions::returns_from_signal(file.cpu, self.code_from(offset))
                .then_some(UnwindRule::SignalWithoutRow)
        };
        if let Some(rule) = file.go_rule(offset) {
            return bare().unwrap_or(rule);
        }
        let rule = self.with_row(offset, |row| UnwindRule::of(file.cpu, row));
        rule.or_else(bare).unwrap_or(if self.is_stub(offset) {
            UnwindRule::at_entry(file.cpu)
        } else {
            UnwindRule::NoRow
        })
    }

    /// Whether an offset in the file is in the PLT, through which it calls other libraries.
    pub(super) fn is_stub(&self, offset: u64) -> bool {
        let Some(file) = &self.file else { return false };
        file.linked(offset)
            .is_some_and(|address| file.stubs.iter().any(|stubs| stubs.contains(&address)))
    }

    /// Whether this is CPython's interpreter.
    pub(super) fn is_python(&self) -> bool {
        let Some(file) = &self.file else { return false };
        let is_the_interpreter = |symbol: object::Symbol<'_, '_>| {
            symbol.is_definition() && symbol.name() == Ok("_PyEval_EvalFrameDefault")
        };
        let look = || {
            file.binary
                .file
                .object()
                .is_some_and(|object| object.dynamic_symbols().any(is_the_interpreter))
        };
        *self.is_python.get_or_init(look)
    }

    /// The file's bytes from `offset` on.
    pub(super) fn code_from(&self, offset: u64) -> &[u8] {
        let bytes = || {
            self.file
                .as_ref()?
                .binary
                .file
                .bytes
                .get(usize::try_from(offset).ok()?..)
        };
        bytes().unwrap_or_default()
    }

    /// Calls `look` with the row for an offset in the file. `None` if there is no row.
    pub(super) fn with_row<T>(
        &self,
        offset: u64,
        mut look: impl FnMut(&CfiRow<'_>) -> T,
    ) -> Option<T> {
        let file = self.file.as_ref()?;
        let address = file.linked(offset)?;
        let mut found = None;
        file.each_row(address, &mut |row| {
            if row.rules.contains(address) {
                found = Some(look(row));
            }
            found.is_none()
        });
        found
    }
}

#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only the Linux recorder uses these")
)]
impl UnwindTables {
    /// The tables of the binary at `path`, which a process knows by `original_path`.
    pub fn open(path: &Path, original_path: &Path) -> std::io::Result<Self> {
        let mut file = ObjectFile::open(path, None).map_err(std::io::Error::other)?;
        file.original_path = original_path.to_owned();
        Ok(Self::of(Arc::new(file.into()), &SymbolOptions::default()))
    }

    /// The tables of the vdso that the running kernel gives each 64-bit process.
    pub fn own_vdso() -> Option<Self> {
        Some(Self::of(
            Arc::new(kernel::running_vdso()?.into()),
            &SymbolOptions::default(),
        ))
    }

    pub(crate) fn binary(&self) -> Option<&Arc<Binary>> {
        self.file.as_ref().map(|file| &file.binary)
    }

    /// The build id of the binary. Empty without one.
    pub fn build_id(&self) -> &[u8] {
        self.file
            .as_ref()
            .map_or(&[], |file| &file.binary.file.build_id)
    }
}
