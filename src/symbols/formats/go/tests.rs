//! Writes tables for made-up programs in every layout, and reads them back whole and damaged.

use super::image::{DataSection, GoImage, WordFormat};
use super::locate::{Relocations, TEXT_FIELD};
use super::{GoTable, Layout};
use crate::model::random::SeededRandom;

const TEXT: u64 = 0x1000;
const TABLE: u64 = 0x10_0040;
const TREES: u64 = 0x20_0000;
const MODULE: u64 = 0x30_0000;
const FILES: [&str; 3] = ["a.go", "dir/b.go", "/src/c.go"];
const LAYOUTS: [Layout; 3] = [Layout::Go116, Layout::Go118, Layout::Go120];

/// One instruction of one byte.
struct Instruction {
    file: usize,
    line: u32,
    frame_size: u32,
    /// The inlined call that it belongs to. The call site of call `n` is instruction `n`.
    call: Option<usize>,
}

type Function = Vec<Instruction>;

fn random_program(random: &mut SeededRandom) -> Vec<Function> {
    let function = |random: &mut SeededRandom| {
        let instruction = |at: u64| Instruction {
            file: random.below(3) as usize,
            line: 1 + random.below(100_000) as u32,
            frame_size: 8 * random.below(3) as u32,
            call: (random.below(at + 1) as usize).checked_sub(1),
        };
        (0..12).map(instruction).collect()
    };
    (0..1 + random.below(6)).map(|_| function(random)).collect()
}

/// Bytes in the target's byte order.
struct Writer(WordFormat, Vec<u8>);

impl Writer {
    fn number(&mut self, size: usize, number: u64) {
        match self.0.is_little_endian {
            true => self.1.extend(&number.to_le_bytes()[..size]),
            false => self.1.extend(&number.to_be_bytes()[8 - size..]),
        }
    }

    fn numbers(&mut self, size: usize, numbers: &[u64]) {
        numbers.iter().for_each(|&one| self.number(size, one));
    }

    fn align(&mut self, size: usize) {
        self.1.resize(self.1.len().next_multiple_of(size), 0);
    }

    /// Appends a string, and returns its offset. The next function does so for a value table.
    fn text(&mut self, text: &str) -> u64 {
        self.1.extend(text.bytes().chain([0]));
        (self.1.len() - text.len() - 1) as u64
    }

    fn values(&mut self, code: &Function, value: impl Fn(&Instruction) -> i64) -> u64 {
        let start = self.1.len() as u64;
        let mut last = -1;
        for run in code.chunk_by(|a, b| value(a) == value(b)) {
            let change = value(&run[0]) - std::mem::replace(&mut last, value(&run[0]));
            for number in [change << 1 ^ change >> 63, run.len() as i64] {
                prost::encoding::encode_varint(number as u64, &mut self.1);
            }
        }
        self.1.push(0);
        start
    }
}

/// The sections of `program`: its table after some other data, its inline trees, and `moduledata`.
fn write(program: &[Function], layout: Layout, words: WordFormat) -> [Vec<u8>; 3] {
    let new = || Writer(words, Vec::new());
    let [mut names, mut units, mut files, mut values] = [(); 4].map(|()| new());
    let [mut index, mut records, mut trees] = [(); 3].map(|()| new());
    let (entry_size, text, data) = match layout {
        Layout::Go116 => (words.size, TEXT, TREES),
        Layout::Go118 | Layout::Go120 => (4, 0, 0),
    };
    values.1.push(0);
    // The unit of these functions is not the first.
    units.number(4, u32::MAX.into());
    units.numbers(4, &FILES.map(|file| files.text(file)));
    let index_bytes = 2 * entry_size * (program.len() + 1);
    for (number, code) in program.iter().enumerate() {
        let start = text + 16 * number as u64;
        index.numbers(entry_size, &[start, (index_bytes + records.1.len()) as u64]);
        records.number(entry_size, start);
        records.numbers(4, &[names.text(&format!("f{number}")), 0, 0]);
        records.number(4, values.values(code, |one| one.frame_size.into()));
        records.number(4, values.values(code, |one| one.file as i64));
        records.number(4, values.values(code, |one| one.line.into()));
        records.numbers(4, &[3, 1]);
        if layout == Layout::Go120 {
            records.number(4, 7);
        }
        records.1.extend([0, 0, 0, 4]);
        let calls = values.values(code, |one| one.call.map_or(-1, |call| call as i64));
        records.numbers(4, &[0, 0, calls]);
        records.align(entry_size);
        records.numbers(entry_size, &[0, 0, 0, data + trees.1.len() as u64]);
        for call in 0..code.len() as u64 {
            let name = names.text(&format!("inlined{call}"));
            match layout {
                Layout::Go116 | Layout::Go118 => trees.numbers(4, &[0, 0, 0, name, call]),
                Layout::Go120 => trees.numbers(4, &[0, name, call, 9]),
            }
        }
    }
    index.numbers(entry_size, &[text + 16 * program.len() as u64, 0]);
    index.1.extend(records.1);

    let mut table = new();
    let (magic, unused, data_field) = match layout {
        Layout::Go116 => (0xffff_fffa, 0, 0),
        Layout::Go118 => (0xffff_fff0, 1, 38),
        Layout::Go120 => (0xffff_fff1, 1, 40),
    };
    table.number(4, magic);
    table.1.extend([0, 0, 1, words.size as u8]);
    table.numbers(words.size, &[program.len() as u64, 3, 0][..2 + unused]);
    let first_part = table.1.len() + 5 * words.size;
    let mut parts = new();
    for part in [names, units, files, values, index] {
        parts.align(8);
        table.number(words.size, (first_part + parts.1.len()) as u64);
        parts.1.extend(part.1);
    }
    // The other fields of `moduledata` point at data too, which must not be taken for the trees.
    let mut fields = [TABLE; 50];
    fields[data_field] = TREES;
    fields[..2].copy_from_slice(&[TABLE, TABLE + first_part as u64]);
    fields[TEXT_FIELD as usize] = TEXT;
    let mut module = new();
    module.numbers(words.size, &fields);
    [
        [vec![0xff; 0x40], table.1, parts.1].concat(),
        trees.1,
        module.1,
    ]
}

fn image(words: WordFormat, sections: [Vec<u8>; 3]) -> GoImage {
    let section = |(address, bytes): (u64, Vec<u8>)| DataSection {
        address,
        bytes: bytes.into(),
        is_writable: address == MODULE,
    };
    let sections = [TABLE - 0x40, TREES, MODULE].into_iter().zip(sections);
    GoImage {
        words,
        sections: sections.map(section).collect(),
    }
}

/// A program, its layout and its target.
fn random_case(random: &mut SeededRandom) -> (Vec<Function>, Layout, WordFormat) {
    let words = WordFormat {
        size: 4 << random.below(2),
        is_little_endian: random.below(2) == 0,
    };
    let layout = LAYOUTS[random.below(3) as usize];
    (random_program(random), layout, words)
}

#[track_caller]
fn assert_describes(table: &GoTable, program: &[Function], seed: u64) {
    for (number, code) in program.iter().enumerate() {
        let start = TEXT + 16 * number as u64;
        for (address, instruction) in (start..).zip(code) {
            let mut expected = Vec::new();
            let mut at = instruction;
            while let Some(call) = at.call {
                expected.push((format!("inlined{call}"), FILES[at.file].into(), at.line));
                at = &code[call];
            }
            expected.push((format!("f{number}"), FILES[at.file].into(), at.line));
            let function = table.function_at(address).unwrap();
            let frames = function.frames_at(address).into_iter();
            let found = Vec::from_iter(frames.map(|one| (one.name, one.file, one.line)));
            assert_eq!(found, expected, "seed {seed}, address {address:#x}");
            assert_eq!(function.frame_size(address), Some(instruction.frame_size));
            assert_eq!(function.code(), start..start + 12);
            let declared = function.frame().declared.map(|declared| declared.line);
            assert_eq!(declared, (table.layout == Layout::Go120).then_some(7));
        }
    }
    let end = TEXT + 16 * program.len() as u64;
    assert!(table.function_at(TEXT - 1).is_none() && table.function_at(end).is_none());
}

#[test]
fn every_layout_gives_back_what_was_written_with_or_without_a_section() {
    for seed in 0..100 {
        let (program, layout, words) = random_case(&mut SeededRandom(seed));
        let image = image(words, write(&program, layout, words));
        for address in [Some(TABLE), None] {
            let table = GoTable::find(&image, address, Relocations::default).unwrap();
            assert_describes(&table, &program, seed);
        }
    }
}

#[test]
fn pointers_that_only_the_loader_fills_in_are_read_from_relocations() {
    for seed in 0..30 {
        let (program, layout, words) = random_case(&mut SeededRandom(seed));
        let [table, trees, module] = write(&program, layout, words);
        let pointer = |at: usize| (MODULE + at as u64, words.word(&module, at).unwrap());
        let relocations = || (0..module.len()).step_by(words.size).map(pointer).collect();
        let image = image(words, [table, trees, vec![0; module.len()]]);
        let table = GoTable::find(&image, None, relocations).unwrap();
        assert_describes(&table, &program, seed);
        // Nothing points at a table that is only a part of an embedded file.
        assert!(GoTable::find(&image, None, Relocations::default).is_none());
    }
}

#[test]
fn a_damaged_table_gives_few_frames_or_none() {
    let mut readable = 0;
    for seed in 0..3000 {
        let mut random = SeededRandom(seed);
        let (program, layout, words) = random_case(&mut random);
        let mut sections = write(&program, layout, words);
        for _ in 0..1 + random.below(12) {
            let bytes = &mut sections[random.below(6).saturating_sub(3) as usize];
            let at = random.below(bytes.len() as u64) as usize;
            match random.below(20) {
                0 => bytes.truncate(at + 1),
                1..5 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
                _ => bytes[at] = random.below(256) as u8,
            }
        }
        let address = Some(TABLE).filter(|_| seed % 2 == 0);
        let image = image(words, sections);
        let Some(table) = GoTable::find(&image, address, Relocations::default) else {
            continue;
        };
        readable += 1;
        for address in (TEXT - 1..TEXT + 100).chain([0, u64::MAX]) {
            if let Some(function) = table.function_at(address) {
                assert!(function.frames_at(address).len() <= 129, "seed {seed}");
                assert!(function.code().end <= function.addresses.end);
                function.frame_size(address);
                function.writes_stack_pointer();
            }
        }
    }
    assert!(readable > 1000, "only {readable} tables reached a lookup");
}
