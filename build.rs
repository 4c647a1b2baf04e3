//! Builds the library that `trace record --heap` preloads, which then travels inside the `trace`
//! binary.

use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/record/heap/preload/lib.rs";

fn main() {
    println!("cargo::rerun-if-changed=src/record/heap/preload");
    println!("cargo::rerun-if-changed=src/record/heap/protocol");
    let variable = |name: &str| std::env::var_os(name).unwrap_or_default();
    let library = PathBuf::from(variable("OUT_DIR")).join("preload.so");
    let has_recorder = std::env::var_os("CARGO_FEATURE_CLI").is_some();
    if !has_recorder || variable("TARGET") != "x86_64-unknown-linux-gnu" {
        return std::fs::write(library, []).expect("cannot write in OUT_DIR");
    }
    // Neither the profile nor RUSTFLAGS apply: a sanitiser or coverage counters must not get into
    // the recorded program.
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        SOURCE,
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=trace_heap",
        "--cap-lints=allow",
    ]);
    rustc.args([
        "-Copt-level=3",
        "-Clto",
        "-Cpanic=abort",
        "-Cforce-unwind-tables",
        // A hook finds its caller's registers through its own frame pointer.
        "-Cforce-frame-pointers",
        "-Cstrip=debuginfo",
    ]);
    // `initfirst` runs its constructor before all others. `defs` makes it an error to call a
    // function of the C library.
    rustc.args([
        "-Clink-arg=-nostartfiles",
        "-Clink-arg=-Wl,--build-id,-Bsymbolic,-z,initfirst,-z,defs",
    ]);
    rustc
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(library);
    if let Ok(linker) = std::env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(
        rustc.status().expect("cannot run rustc").success(),
        "cannot build {SOURCE}"
    );
}
