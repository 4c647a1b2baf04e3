//! Recognises the virtual machines that a profile's code ran in.

use super::{Code, base_name};

/// Which virtual machines ran. Their own code has too many names to list, and many inputs give it
/// no module, so it is known by what it lacks: it is none of the functions that the machine runs.
#[derive(Debug, Clone, Copy, Default)]
pub struct VirtualMachines {
    pub has_jvm: bool,
    pub has_node: bool,
}

impl VirtualMachines {
    pub(super) fn of(code: &Code) -> Self {
        const JDK_PACKAGES: [&str; 4] = ["java.lang.", "java/lang/", "java.util.", "java/util/"];
        let is_jvm = |name| matches!(name, "libjvm.so" | "libjvm.dylib" | "jvm.dll");
        let is_in_jdk = |name: &str| {
            let name = name.strip_prefix('L').unwrap_or(name);
            JDK_PACKAGES.iter().any(|start| name.starts_with(start))
        };
        let mut modules = code.modules.iter();
        let mut functions = code.functions.iter();
        let mut files = code.details.iter().map(|one| &code.strings[one.file]);
        Self {
            has_jvm: modules.any(|module| is_jvm(base_name(module.file_path())))
                || functions.any(|function| is_in_jdk(&code.strings[function.name])),
            has_node: files.any(|file| file.starts_with("node:")),
        }
    }
}
