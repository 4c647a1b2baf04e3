//! Tells the JDK, and the JVM's own code, from the user's classes.

/// The packages of the JDK, and of the other languages that run on it.
const RUNTIME_PACKAGES: [&str; 11] = [
    "java",
    "javax",
    "jdk",
    "sun",
    "com.sun",
    "org.w3c.dom",
    "org.xml.sax",
    "kotlin",
    "scala",
    "clojure",
    "groovy",
];

/// The JDK's native libraries, and async-profiler's. The system's libraries of the same names have
/// a version after the `.so`.
const LIBRARIES: &str = "asyncProfiler awt extnet instrument j2pkcs11 jimage jsig jsvml management \
    management_ext net nio simdsort sleef sunec syslookup verify zip";

/// Prefixes and suffixes of the names that HotSpot and async-profiler give to generated code that
/// is no method. They matter only where nothing else shows that a JVM ran.
const STUB_PREFIXES: [&str; 5] = [
    "StubRoutines",
    "I2C/C2I adapters",
    "call_stub",
    "itable ",
    "vtable ",
];
const STUB_SUFFIXES: [&str; 3] = [" Runtime1 stub", "_arraycopy", "_Java"];

/// Whether `file` is the source of a class.
pub fn is_source(file: &str) -> bool {
    [".java", ".kt", ".scala", ".clj", ".groovy"]
        .iter()
        .any(|ending| file.ends_with(ending))
}

/// Whether `name` is that of a method of the runtime, in any of these spellings:
///
/// | Written by | Example |
/// |---|---|
/// | The JVM's perf map | `boolean java.util.ArrayList.contains(java.lang.Object)` |
/// | JFR | `java.util.ArrayList.contains` |
/// | async-profiler | `java/util/ArrayList.contains` |
/// | perf-map-agent and perf's JVMTI agent | `Ljava/util/ArrayList;::contains` |
pub fn is_runtime_method(name: &str) -> bool {
    let before_parameters = name.split('(').next().unwrap_or(name);
    let method = before_parameters
        .trim_end()
        .rsplit(' ')
        .next()
        .unwrap_or(name);
    let descriptor = method.strip_prefix('L').filter(|rest| rest.contains('/'));
    let method = descriptor.unwrap_or(method);
    RUNTIME_PACKAGES.iter().any(|package| {
        let mut parts = method.split(['.', '/']);
        package.split('.').all(|part| parts.next() == Some(part)) && parts.next().is_some()
    })
}

/// Whether `name` is well known as that of the JVM's interpreter or one of its stubs.
pub fn is_stub(name: &str) -> bool {
    name == "Interpreter"
        || STUB_PREFIXES.iter().any(|start| name.starts_with(start))
        || STUB_SUFFIXES.iter().any(|end| name.ends_with(end))
}

/// Whether `name` could be that of a method, or of the native code behind one that is not the
/// JDK's. In a JVM, any other code that has neither a source file nor a binary is the JVM's own.
pub fn may_be_users_method(name: &str) -> bool {
    if let Some(class) = name.strip_prefix("Java_") {
        return !is_runtime_method(&class.replace('_', "."));
    }
    // Folded text has a colon in place of the semicolon that ends a class's descriptor.
    let has_descriptor = name.starts_with('L') && (name.contains(';') || name.contains(":::"));
    // The names of the JVM's C++ have neither dots nor slashes before their first `::`.
    let has_class = name
        .split("::")
        .next()
        .is_some_and(|head| head.contains('.') || (head.contains('/') && head.len() < name.len()));
    let is_library = name.starts_with(['[', '/']) || name.ends_with(".so") || name.contains(".so.");
    (has_descriptor || has_class) && !is_library
}

/// Whether `file_name` is that of one of the JDK's native libraries.
pub fn is_library(file_name: &str) -> bool {
    let stem = file_name
        .strip_prefix("lib")
        .and_then(|rest| rest.strip_suffix(".so").or(rest.strip_suffix(".dylib")));
    stem.is_some_and(|stem| LIBRARIES.split(' ').any(|known| known == stem))
}
