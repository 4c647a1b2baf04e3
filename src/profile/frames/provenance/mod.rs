//! Decides whose code a function is: the user's, or that of the system, a language's runtime or a
//! downloaded package. These are heuristics over paths and names.

mod go;
mod java;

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
const RUNTIME_LIBRARIES: [&str; 15] = [
    "libstd-",
    "libpython",
    "libjvm.",
    "libjava.",
    "libjli.",
    "libnode.",
    "libruby",
    "libcoreclr.",
    "libperl.",
    "libphp",
    "liblua",
    "libpypy",
    "libtcl",
    "libv8",
    // The library that `trace record --heap` preloads.
    "libtrace-heap",
];
/// The names of interpreters and virtual machines, without a version.
const RUNTIME_PROGRAMS: &str = "awk bash beam.smp bun dash deno dotnet gawk java ksh lua luajit \
    mawk nawk node nodejs perl php php-cgi php-fpm pypy python ruby sh tclsh zsh";

/// Parts of the paths under which toolchains and package managers keep code.
const THIRD_PARTY_FOLDERS: [&str; 26] = [
    "/.rustup/toolchains/",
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
    "/runtime/cgo/",
    "/lib/perl5/",
    "/lib/php/",
    "/lib/ruby/",
    "/gems/",
    "/.conan",
    "/vcpkg",
];

/// Prefixes of function names that only a runtime or a standard library has. They decide only where
/// a function has no source path.
const RUNTIME_NAMES: [&str; 18] = [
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
    "v8::",
    "node::",
    "Builtins_",
    "Builtin:",
    "BytecodeHandler:",
    "Handler:",
    "RegExp:",
    "Stub:",
];
/// Prefixes of the paths of source files that are built into a runtime.
const BUILT_IN_FILES: [&str; 4] = ["node:", "ext:", "<frozen ", "library/"];
/// The frames with which a process or a thread starts, before any of the user's code, and those
/// that V8 shows when none of it runs.
const STARTUP_FUNCTIONS: [&str; 9] = [
    "_start",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "(program)",
    "(idle)",
    "(garbage collector)",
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

/// Whether `path` is the library of a language's runtime, wherever that is installed.
pub fn is_runtime_library(path: &str) -> bool {
    let name = base_name(path);
    RUNTIME_LIBRARIES
        .iter()
        .any(|start| name.starts_with(start))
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

/// Whether `file_name` is that of an interpreter or a virtual machine, with or without a version,
/// as in `python3.13t` or `luajit-2.1.0-beta3`.
fn is_runtime_program(file_name: &str) -> bool {
    let name = file_name.trim_end_matches(".exe");
    let (stem, version) = name.split_at(
        name.find(|c: char| c.is_ascii_digit())
            .unwrap_or(name.len()),
    );
    let variant = version.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let stem = stem.trim_end_matches('-');
    (variant.len() <= 1 || variant.starts_with('-'))
        && RUNTIME_PROGRAMS.split(' ').any(|known| known == stem)
}

fn is_third_party_module(code: &Code, module: &Module) -> bool {
    let name = base_name(module.file_path());
    // The extensions of interpreters are libraries whose names do not start with `lib`.
    let is_extension = name.ends_with(".so")
        && SYSTEM_FOLDERS
            .iter()
            .any(|folder| module.path.starts_with(folder));
    module.is_kernel()
        || is_system_library(&module.path)
        || is_extension
        || is_runtime_library(module.file_path())
        || is_runtime_program(name)
        || (java::is_library(name) && code.virtual_machines().has_jvm)
        || is_in_third_party_folder(&module.path)
}

/// Whether a function that has no source file is a part of the JVM or of node: an interpreter, a
/// stub, a builtin, or native code whose binary the input does not name.
fn is_virtual_machine_code(code: &Code, function: FunctionId) -> bool {
    let details = code.details(function);
    let module = &code[details.module];
    let name = &code.strings[code[function].name];
    if !module.path.is_empty() && !module.is_generated_code() {
        return false;
    }
    // A name that had a compiler's tier in it is that of a function that the machine runs.
    if details.row_name != code[function].name {
        return false;
    }
    // Generated code is never C++, so there `App::main` is a method of a class without a package.
    if module.is_generated_code() && name.contains("::") && !java::is_stub(name) {
        return false;
    }
    let machines = code.virtual_machines();
    match machines.has_jvm {
        true => !java::may_be_users_method(name),
        false => java::is_stub(name) || (machines.has_node && module.path.is_empty()),
    }
}

/// Whether a function's source `file` shows that it is a runtime's or a downloaded package's.
fn has_third_party_source(name: &str, file: &str) -> bool {
    // Before version 16, node gave its own files no scheme.
    let is_old_node = file.starts_with("internal/") && file.ends_with(".js");
    // The recorder has node run this script first.
    let is_our_preload = base_name(file).starts_with("trace-node-") && file.ends_with(".cjs");
    let by_language = go::is_third_party(name, file).unwrap_or_else(|| {
        BUILT_IN_FILES.iter().any(|start| file.starts_with(start))
            || (java::is_source(file) && java::is_runtime_method(name))
            || is_old_node
            || is_our_preload
    });
    by_language || is_in_third_party_folder(file)
}

/// Whether it is one of the frames with which every process or thread starts.
pub fn is_startup(name: &str) -> bool {
    STARTUP_FUNCTIONS.contains(&name) || name.starts_with("__libc_start_")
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
    // V8 puts one colon after the kind of its code, which tells `Stub:` from C++'s `Stub::`. What
    // follows may have spaces.
    let is_prefix = |start: &&str| match start.ends_with(':') && !start.ends_with("::") {
        true => name
            .strip_prefix(start)
            .is_some_and(|rest| !rest.starts_with(':')),
        false => own.starts_with(start),
    };
    STARTUP_FUNCTIONS.contains(&name)
        || name.ends_with("_[k]")
        || RUNTIME_NAMES.iter().any(is_prefix)
        || java::is_runtime_method(name)
        || go::has_standard_name(name)
}

/// Whether a function is the user's own, as far as its module, its source file and its name can
/// tell.
pub fn is_mine(code: &Code, function: FunctionId) -> bool {
    let details = code.details(function);
    let name = &code.strings[code[function].name];
    if is_third_party_module(code, &code[details.module]) || name.ends_with("@plt") {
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
        "" => {
            !has_runtime_name(name)
                && name != "[unknown]"
                && !is_virtual_machine_code(code, function)
        }
        file => !has_third_party_source(name, file) && !STARTUP_FUNCTIONS.contains(&name),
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
