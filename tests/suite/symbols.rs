//! Addresses to names, against llvm-symbolizer.

use crate::support::{fed, read, read_text, trace};

/// For each address, the line of each frame and whether it has a name.
fn frames(text: &str) -> Vec<Vec<(bool, u32)>> {
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    let line_of = |place: &str| place.split(':').skip(1).find_map(|part| part.parse().ok()).unwrap();
    let blocks = lines.split(|line| line.starts_with("0x")).skip(1);
    blocks.map(|block| block.chunks(2).map(|pair| (pair[0] != "??", line_of(pair[1]))).collect()).collect()
}

#[test]
fn inlining_and_lines_agree_with_llvm() {
    for case in [
        "elf-debuglink/sym",
        "elf-split-dwp/sym",
        "elf-minidebuginfo/sym",
        "elf-zstd/sym",
        "macho-arm64/sym",
        "pe-dwarf/sym.exe",
    ] {
        let folder = format!("tests/data/symbols/{}", case.split('/').next().unwrap());
        let ours =
            fed(&format!("symbolize -e tests/data/symbols/{case}"), read(&format!("{folder}/addresses.txt"))).ok().out;
        assert_eq!(frames(&ours), frames(&read_text(&format!("{folder}/expected.txt"))), "{case}");
    }
}

#[test]
fn a_pdb_gives_the_line_of_each_inlined_call() {
    let expected = "0x0000000140001027\nlevel2(int)\nC:\\demo\\sym.cpp:10\nlevel1(int)\nC:\\demo\\sym.cpp:14\nplain_c(int)\nC:\\demo\\sym.cpp:38\n";
    assert_eq!(trace("symbolize -e tests/data/symbols/pe-pdb/sym.exe 140001027").ok().out, expected);
}

#[test]
fn names_are_demangled_and_can_be_shortened() {
    let text = "_ZN3geo3BoxIiEpLEi;_ZN4core3fmt5write17h0123456789abcdefE.llvm.123;?scale@geo@@YAHH@Z 1\n";
    fed("flame", text).shows("geo::Box<int>::operator+=(int);core::fmt::write;").shows("geo::scale(int) 1");
    fed("flame --short-names", text).shows("geo::Box::operator+=;core::fmt::write;");
    fed("flame --no-demangle", text).shows("_ZN3geo3BoxIiEpLEi;");
}

#[test]
fn bad_addresses_and_binaries_are_named() {
    fed("symbolize -e samples/demo", "0x10\nmain\n").shows("??:0").fails(1, "line 2: 'main' is not an address");
    trace("symbolize -e README.md 0x10").fails(1, "README.md");
}
