//! A recording that was made under wine, read on any system. `tests/windows` has its programs, and
//! tests the sampler.

use crate::support::{Run, Scratch, command, read, trace};

const FLAME: &str = "flame --weight samples tests/data/windows/plugins.data";
/// The folder in which a symbol store keeps this build's PDB: its GUID and its age.
const STORE_KEY: &str = "F7ED5E6AD3C10BD14C4C44205044422E1";

/// A folder with the recording alone, and in `symbols` each of `files` under another path.
fn folder(files: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("run.data", read("tests/data/windows/plugins.data"));
    std::fs::create_dir(scratch.path("symbols")).unwrap();
    for (from, to) in files {
        let to = format!("symbols/{to}");
        std::fs::create_dir_all(scratch.path(&to).parent().unwrap()).unwrap();
        scratch.write(&to, read(&format!("tests/data/{from}")));
    }
    scratch
}

fn flame(scratch: &Scratch) -> Run {
    trace(&format!(
        "flame --weight samples --symbols {} {}",
        scratch.word("symbols"),
        scratch.word("run.data")
    ))
}

#[test]
fn a_pdb_names_its_module_with_or_without_the_binary_and_under_any_name() {
    assert_eq!(trace(FLAME).through(";main;swap_plugins"), 38.0);
    let in_store = format!("game.pdb/{STORE_KEY}/game.pdb");
    for place in ["game.pdb", "GAME.PDB", &in_store] {
        let pdb = ("windows/game.pdb", place);
        for files in [&[pdb][..], &[pdb, ("windows/game.exe", "Game.exe")]] {
            assert_eq!(
                flame(&folder(files)).through(";main;swap_plugins"),
                38.0,
                "{files:?}"
            );
        }
    }
    assert_eq!(
        flame(&folder(&[("windows/game.pdb", "renamed.pdb")])).through(";main;swap_plugins"),
        38.0
    );
}

#[test]
fn the_local_folders_of_the_symbol_path_are_searched() {
    let scratch = folder(&[(
        "windows/game.pdb",
        &format!("game.pdb/{STORE_KEY}/game.pdb"),
    )]);
    let path = format!(
        "missing;SRV*{}*https://symbols.invalid/store",
        scratch.path("symbols").display()
    );
    let run = command(&format!("top --by line {}", scratch.word("run.data")))
        .env("_NT_SYMBOL_PATH", path)
        .output();
    Run::from(run.unwrap()).shows("swap_plugins /tmp/game/game.c:");
}

#[test]
fn a_pdb_of_another_build_gives_a_warning_and_no_names() {
    let other = ("symbols/pe-pdb/sym.pdb", "game.pdb");
    for files in [&[other][..], &[other, ("windows/game.exe", "game.exe")]] {
        let run = flame(&folder(files)).says("game.pdb").says("another build");
        assert_eq!(run.through(";[game.exe];[game.exe];[game.exe]"), 38.0);
    }
    flame(&folder(&[("windows/game.exe", "game.exe")])).says("game.pdb was not found");
}

#[test]
fn exports_name_only_the_functions_that_they_cover() {
    let run = flame(&folder(&[("windows/first.dll", "first.dll")]));
    assert_eq!(run.through(";first_run"), 19.0);
    assert_eq!(run.through(";first_run;[first.dll]"), 11.0);
    assert_eq!(run.through(";[second.dll]"), 17.0);
}

#[test]
fn a_pack_takes_the_pdb_along() {
    let scratch = Scratch::new();
    trace(&format!(
        "pack tests/data/windows/plugins.data -o {}",
        scratch.word("run.tar.zst")
    ))
    .ok();
    let packed = trace(&format!(
        "flame --weight samples {}",
        scratch.word("run.tar.zst")
    ));
    assert_eq!(packed.stacks(), trace(FLAME).stacks());
}
