//! Lookups in a binary of three compressed units, which all claim one inline function.

use object::{Object, ObjectSection, ObjectSymbol};

use super::*;

const PATH: &str = "tests/data/symbols/elf-units/sym";
const SHARED: &str = "_Z6sharedi";

fn index_of(file: Vec<u8>) -> DwarfIndex {
    DwarfIndex::new(DebugData {
        main: DwarfSections::load(Path::new(PATH), &file.into(), false).unwrap(),
        supplement: None,
        supplement_id: Vec::new(),
        package: None,
        directories: Vec::new(),
        options: SymbolOptions::default(),
        split_units: Mutex::default(),
    })
}

fn code_of(file: &[u8], name: &str) -> Range<u64> {
    let object = object::File::parse(file).unwrap();
    let symbol = object.symbol_by_name(name).unwrap();
    symbol.address()..symbol.address() + symbol.size()
}

fn selection_of(index: &DwarfIndex) -> Option<Arc<UnitSelection>> {
    index.readers(&[]).0.selection.clone()
}

/// Asserts that `index` answers as one that has all the units of `file` does.
#[track_caller]
fn assert_agrees(index: &DwarfIndex, file: &[u8], addresses: &[u64]) -> String {
    let whole = index_of(file.to_vec());
    whole.readers_of_all();
    let expected = format!("{:?}", whole.lookup(addresses));
    assert_eq!(format!("{:?}", index.lookup(addresses)), expected);
    expected
}

#[test]
fn only_the_units_of_the_first_lookup_are_kept() {
    let file = std::fs::read(PATH).unwrap();
    let names = ["first", "second", "third"];
    let starts = names.map(|name| code_of(&file, name).start);
    for name in names {
        let index = index_of(file.clone());
        // No unit claims the address 1.
        let addresses = Vec::from_iter(code_of(&file, name).rev().chain([1]));
        let frames = assert_agrees(&index, &file, &addresses);
        assert!(
            frames.contains("\"inlined\"") && frames.contains(name),
            "{frames}"
        );
        // The second time, none of the answers is found while the section is read.
        assert_agrees(&index, &file, &addresses);
        let is_kept = |coverage| coverage == Coverage::Complete;
        let coverage = selection_of(&index).unwrap().coverage(&starts);
        assert_eq!(
            Vec::from_iter(coverage.into_iter().map(is_kept)),
            names.map(|other| other == name)
        );
    }
}

#[test]
fn an_address_that_many_units_claim_needs_only_the_first() {
    let file = std::fs::read(PATH).unwrap();
    let [shared, second] = [SHARED, "second"].map(|name| code_of(&file, name).start);
    let index = index_of(file.clone());
    assert!(assert_agrees(&index, &file, &[shared, shared]).contains(SHARED));
    let coverage = selection_of(&index).unwrap().coverage(&[shared, second]);
    assert!(coverage == [Coverage::FirstChoice, Coverage::Missing]);
}

#[test]
fn a_later_request_for_a_dropped_unit_reads_them_all() {
    let file = std::fs::read(PATH).unwrap();
    let [first, third] = ["first", "third"].map(|name| code_of(&file, name));
    let index = index_of(file.clone());
    assert!(!index.positions(first.clone(), "/src/units.cc").is_empty());
    assert!(selection_of(&index).is_some());
    assert!(!index.positions(third.clone(), "/src/units.cc").is_empty());
    assert!(selection_of(&index).is_none());

    let index = index_of(file.clone());
    index.lookup(&[first.start]);
    assert!(assert_agrees(&index, &file, &[third.start, first.start]).contains("third"));
    assert!(selection_of(&index).is_none());
}

#[test]
fn a_damaged_section_gives_the_same_answers_as_without_a_selection() {
    let file = std::fs::read(PATH).unwrap();
    let addresses = Vec::from_iter(code_of(&file, "second"));
    let object = object::File::parse(&*file).unwrap();
    for name in [".debug_info", ".debug_line", ".debug_abbrev"] {
        let (start, size) = object.section_by_name(name).unwrap().file_range().unwrap();
        for offset in start..start + size {
            let mut damaged = file.clone();
            damaged[offset as usize] ^= 0x10;
            assert_agrees(&index_of(damaged.clone()), &damaged, &addresses);
        }
    }
}
