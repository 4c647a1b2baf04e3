//! Decides whose code a function is: the user's, or that of the system, a language's runtime or a
//! downloaded package. These are heuristics over paths and names.

use std::sync::LazyLock;

use super::pattern::Pattern;
use super::strip::is_allocator;
use crate::model::{Addressing, Code, FunctionId, Module, StrId, base_name};

/// The folders in which an operating system keeps its libraries.
const SYSTEM_FOLDERS: [&str; 5] = [
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/System/Library/",
];
/// Prefixes of the file names of system libraries, wherever they are installed.
const SYSTEM_NAMES: [&str; 10] = [
    "libc.",
    "libc-",
    "libm.",
    "libm-",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "ld-",
    "[vdso]",
];

/// Prefixes of the file names of language runtimes' libraries.
const RUNTIME_LIBRARIES: [&str; 8] = [
    "libstd-",
    "libpython",
    "libjvm.",
    "libjava.",
    "libjli.",
    "libnode.",
    "libruby",
    "libcoreclr.",
];
/// The names of interpreters and virtual machines, without a version.
const RUNTIME_PROGRAMS: [&str; 5] = ["python", "node", "java", "ruby", "perl"];

/// Parts of the paths under which toolchains and package managers keep code.
const THIRD_PARTY_FOLDERS: [&str; 22] = [
    "/rustc/",
    "/rust/deps/",
    "/rustlib/src/",
    "/.cargo/registry/",
    "/cargo/registry/",
    "/.cargo/git/",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysdeps/",
    "/site-packages/",
    "/dist-packages/",
    "/lib/python2.",
    "/lib/python3.",
    "/node_modules/",
    "/pkg/mod/",
    "/usr/local/go/",
    "/lib/ruby/",
    "/gems/",
    "/.conan",
    "/vcpkg",
];

/// Prefixes of function names that only a runtime or a standard library has. They decide only where
/// a function has no source path.
const RUNTIME_NAMES: [&str; 19] = [
    "std::",
    "hashbrown::",
    "core::",
    "alloc::",
    "__gnu_cxx::",
    "__rust",
    "__rdl_",
    "__libc_",
    "__GI_",
    "runtime.",
    "java.",
    "java/",
    "Ljava/",
    "jdk.",
    "jdk/",
    "sun.",
    "sun/",
    "Builtins_",
    "Builtin:",
];
/// The frames with which a process or a thread starts, before any of the user's code.
const STARTUP_FUNCTIONS: [&str; 7] = [
    "_start",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "(program)",
];

/// Matches a program's own wrappers of the allocator, such as `xmalloc` and `sqlite3MallocZero`,
/// whose callers are of more interest. The call must be a whole word of the name, which it is not in
/// `preallocate` or `dynamicAlloc`.
pub const ALLOCATOR_WRAPPERS: &str = concat!(
    r"/^(\w*([mMcC]alloc|Realloc|[sS]tr[nN]?[dD]up)|(\w*[^pP:])?realloc)",
    r"(z|n|array)?([A-Z0-9_]\w*)?(\(.*)?$/"
);

/// Whether `path` is a library that comes with the operating system.
pub fn is_system_library(path: &str) -> bool {
    let name = base_name(path);
    SYSTEM_NAMES.iter().any(|start| name.starts_with(start))
        || (name.starts_with("lib") && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)))
        || path.to_ascii_lowercase().contains(r"\windows\")
}

/// Whether a module is one that programs call into, rather than a program itself.
pub fn is_library(module: &Module) -> bool {
    let name = base_name(module.file_path()).to_ascii_lowercase();
    module.is_kernel()
        || is_system_library(&module.path)
        || name.contains(".so.")
        || [".so", ".dll", ".dylib", ".node", ".pyd"]
            .iter()
            .any(|ending| name.ends_with(ending))
}

fn is_in_third_party_folder(path: &str) -> bool {
    // With a slash before it, a relative path's first folder counts too.
    let path = format!("/{}", path.replace('\\', "/"));
    THIRD_PARTY_FOLDERS
        .iter()
        .any(|folder| path.contains(folder))
}

fn is_third_party_module(module: &Module) -> bool {
    let name = base_name(module.file_path());
    let program = name
        .trim_end_matches(".exe")
        .trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    module.is_kernel()
        || is_system_library(&module.path)
        || RUNTIME_LIBRARIES
            .iter()
            .any(|start| name.starts_with(start))
        || RUNTIME_PROGRAMS.contains(&program)
        || is_in_third_party_folder(&module.path)
}

/// Whether a function's name alone shows that it is a runtime's or the kernel's.
fn has_runtime_name(name: &str) -> bool {
    // In Rust's `<Type as Trait>::method` the type decides. The name of a C++ template starts with
    // its return type, which is skipped.
    let head = name
        .trim_start_matches(['<', '&', '*'])
        .split(['<', '('])
        .next()
        .unwrap_or_default();
    let own = if name.starts_with('<') {
        head
    } else {
        head.rsplit(' ').next().unwrap_or(head)
    };
    STARTUP_FUNCTIONS.contains(&name)
        || name.ends_with("_[k]")
        || RUNTIME_NAMES.iter().any(|start| own.starts_with(start))
}

/// Whether a function is the user's own, as far as its module, its source file and its name can
/// tell.
pub fn is_mine(code: &Code, function: FunctionId) -> bool {
    let details = code.details(function);
    let name = &code.strings[code[function].name];
    if is_third_party_module(&code[details.module]) || name.ends_with("@plt") {
        return false;
    }
    // A guest's `.symbols` file gives the source file of the innermost inlined code, which says
    // nothing about who wrote the function.
    let is_guess = code[details.module].addressing == Addressing::Guest
        && code[function].declared.file == StrId::default();
    match if is_guess {
        ""
    } else {
        &code.strings[details.file]
    } {
        // Rust's compiler adds a `main` of its own, which calls the runtime, which calls the
        // program's.
        "" if name == "main" => !code.functions.iter().any(|other| {
            other.module_name == code[function].module_name
                && code.strings[other.name].starts_with("std::rt::lang_start")
        }),
        "" => !has_runtime_name(name) && name != "[unknown]",
        file => {
            let is_built_in = ["node:", "<frozen ", "library/"]
                .iter()
                .any(|start| file.starts_with(start));
            !is_built_in && !is_in_third_party_folder(file) && !STARTUP_FUNCTIONS.contains(&name)
        }
    }
}

/// How much a function on the stack of an allocation says about what the block is for. A block is
/// known by the innermost of the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllocatingCode {
    Mine,
    /// A library or an interpreter that has a use for the block itself.
    Library,
    /// The C library, or a language's containers.
    Runtime,
    /// An allocator, or a wrapper around one.
    Allocator,
}

impl AllocatingCode {
    pub fn of(code: &Code, function: FunctionId) -> Self {
        static WRAPPERS: LazyLock<Option<Pattern>> =
            LazyLock::new(|| Pattern::built_in(ALLOCATOR_WRAPPERS).ok());
        let name = &code.strings[code[function].name];
        let details = code.details(function);
        let module = base_name(&code[details.module].path);
        let is_generic = || {
            let file = &code.strings[details.file];
            ["/rustc/", "/rust/deps/", "/rustlib/src/", "/include/c++/"]
                .iter()
                .any(|folder| file.contains(folder))
        };
        if is_allocator(name) || WRAPPERS.iter().any(|wrappers| wrappers.matches(name)) {
            Self::Allocator
        } else if is_mine(code, function) {
            Self::Mine
        } else if has_runtime_name(name)
            || is_generic()
            || SYSTEM_NAMES.iter().any(|start| module.starts_with(start))
        {
            Self::Runtime
        } else {
            Self::Library
        }
    }

    /// The first of the best among `frames`, each of which comes with its kind.
    pub fn best<T>(frames: impl Iterator<Item = (Self, T)>) -> Option<T> {
        let mut best: Option<(Self, T)> = None;
        for (kind, frame) in frames {
            if kind == Self::Mine {
                return Some(frame);
            }
            if best.as_ref().is_none_or(|(known, _)| kind < *known) {
                best = Some((kind, frame));
            }
        }
        best.map(|(_, frame)| frame)
    }
}
