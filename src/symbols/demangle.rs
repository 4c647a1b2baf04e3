//! Demangles C++, Rust and MSVC linker names.

use std::borrow::Cow;

use crate::input::formats::jfr::stable_method_name;

/// Demangles `raw`, and drops what a compiler or the JVM added to make it unique. A name that is
/// not mangled, or cannot be parsed, is otherwise left as it is.
pub fn demangle(raw: &str) -> Cow<'_, str> {
    let is_llvm_tag =
        |tail: &str| !tail.is_empty() && tail.bytes().all(|byte| byte.is_ascii_hexdigit());
    // A demangler that does not know the tag prints it in brackets.
    let bracketed = raw
        .strip_suffix(')')
        .and_then(|open| open.rsplit_once(" (.llvm."));
    let raw = bracketed
        .filter(|(_, tail)| is_llvm_tag(tail))
        .map_or(raw, |(name, _)| name);
    let raw = raw
        .rsplit_once(".llvm.")
        .filter(|(_, tail)| is_llvm_tag(tail))
        .map_or(raw, |(name, _)| name);
    if raw.starts_with('?') {
        let flags = msvc_demangler::DemangleFlags::llvm();
        return msvc_demangler::demangle(raw, flags).map_or(Cow::Borrowed(raw), Cow::Owned);
    }
    let bare = raw
        .strip_prefix('_')
        .filter(|bare| bare.starts_with("_Z") || bare.starts_with("_R"))
        .unwrap_or(raw);
    if !bare.starts_with("_Z") && !bare.starts_with("_R") {
        return stable_method_name(raw).map_or_else(|| without_rust_hash(raw), Cow::Owned);
    }
    // `@plt` and symbol versions are not part of the mangled name.
    let (symbol, suffix) = bare.split_at(bare.find('@').unwrap_or(bare.len()));
    // An old Rust name is also a valid C++ name, so Rust goes first.
    let rust = rustc_demangle::try_demangle(symbol)
        .ok()
        .map(|name| format!("{name:#}"));
    rust.or_else(|| cpp(symbol))
        .map_or(Cow::Borrowed(raw), |name| Cow::Owned(name + suffix))
}

/// Finishes a Rust name that another tool demangled as C++, which leaves the hash and the `$LT$`
/// escapes in place.
fn without_rust_hash(name: &str) -> Cow<'_, str> {
    let is_hash =
        |tail: &str| tail.len() == 16 && tail.bytes().all(|byte| byte.is_ascii_hexdigit());
    let Some((path, _)) = name.rsplit_once("::h").filter(|(_, tail)| is_hash(tail)) else {
        return Cow::Borrowed(name);
    };
    let mangled: String = path
        .split("::")
        .map(|part| format!("{}{part}", part.len()))
        .collect();
    rustc_demangle::try_demangle(&format!("_ZN{mangled}E"))
        .map_or(Cow::Borrowed(path), |name| Cow::Owned(format!("{name:#}")))
}

fn cpp(symbol: &str) -> Option<String> {
    let portable = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    // The system's demangler recurses on the stack, so the longest names go to the one that has a
    // depth limit.
    if symbol.len() > 4096 {
        return portable();
    }
    system::demangle(symbol).or_else(portable)
}

/// libstdc++'s demangler spells names exactly as binutils and gdb do, so it is preferred where it
/// is installed.
#[cfg(target_os = "linux")]
mod system {
    use std::ffi::{CStr, CString, c_char, c_int};
    use std::sync::LazyLock;

    type Demangle =
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

    static DEMANGLE: LazyLock<Option<Demangle>> = LazyLock::new(|| {
        // SAFETY: libstdc++'s initialisers only set up its own state. The symbol has the type that
        // the Itanium C++ ABI gives it, and the library is never unloaded, so the pointer stays
        // valid.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new("libstdc++.so.6").ok()?));
            library
                .get::<Demangle>(b"__cxa_demangle\0")
                .ok()
                .map(|function| *function)
        }
    });

    pub fn demangle(symbol: &str) -> Option<String> {
        let function = (*DEMANGLE)?;
        let symbol = CString::new(symbol).ok()?;
        // SAFETY: the name is a C string. With no buffer given, the result is null or a C string
        // from malloc, which is copied and then freed once.
        unsafe {
            let result = function(
                symbol.as_ptr(),
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                &mut 0,
            );
            let name =
                (!result.is_null()).then(|| CStr::from_ptr(result).to_string_lossy().into_owned());
            libc::free(result.cast());
            name
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn demangle(_: &str) -> Option<String> {
        None
    }
}
