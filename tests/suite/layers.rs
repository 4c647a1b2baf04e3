//! Imports point down the layers of docs/code.md, and never up.

use std::path::{Path, PathBuf};

use crate::support::root;

/// From the top down. The modules of one layer may use each other.
const LAYERS: [&[&str]; 15] = [
    &["api"],
    &["cli"],
    &["ui"],
    &["render"],
    &["reports"],
    &["profile"],
    &["recording"],
    &["record"],
    &["snapshot"],
    &["analysis"],
    &["unwind"],
    &["symbols"],
    &["input"],
    &["platform"],
    &["model", "diagnostics"],
];

fn depth(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .filter(|end| *end == "rs")
                .map(|_| path.into()),
        ),
    }
}

#[test]
fn no_layer_imports_from_one_above_it() {
    let mut upward = Vec::new();
    for entry in root().join("src").read_dir().unwrap() {
        let top = entry.unwrap().path();
        let module = top.file_stem().unwrap().to_str().unwrap();
        if ["lib", "bin"].contains(&module) {
            continue;
        }
        let own = depth(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for file in rust_files(&top) {
            let text = std::fs::read_to_string(&file).unwrap();
            // A doc comment may link to anything.
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                if depth(used).is_some_and(|theirs| theirs < own) {
                    upward.push(format!("{} uses {used}", file.display()));
                }
            }
        }
    }
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}
