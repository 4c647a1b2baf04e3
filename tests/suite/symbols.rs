//! Addresses to names, against llvm-symbolizer.

use crate::support::{Scratch, fed, has, read, read_text, trace};

#[derive(Debug, PartialEq)]
struct Frame {
    /// Without parameters, which llvm-symbolizer and binutils spell differently.
    function: String,
    file: String,
    line: u32,
}

/// For each address, its frames.
fn frames(text: &str) -> Vec<Vec<Frame>> {
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    let frame = |pair: &[&str]| {
        let mut place = pair[1].split(':');
        let file = place.next().unwrap().rsplit('/').next().unwrap().to_owned();
        // For a lambda, LLVM gives DWARF's bare name, and we the symbol's.
        let is_lambda = pair[0].contains("operator()");
        let function = if is_lambda {
            "operator()"
        } else {
            pair[0].split('(').next().unwrap()
        }
        .to_owned();
        Frame {
            function,
            file,
            line: place.find_map(|part| part.parse().ok()).unwrap(),
        }
    };
    let blocks = lines.split(|line| line.starts_with("0x")).skip(1);
    blocks
        .map(|block| block.chunks(2).map(frame).collect())
        .collect()
}

#[test]
fn names_inlining_and_lines_agree_with_llvm() {
    for case in [
        "elf-debuglink/sym",
        "elf-split-dwp/sym",
        "elf-minidebuginfo/sym",
        "elf-zstd/sym",
        "macho-arm64/sym",
        "pe-dwarf/sym.exe",
    ] {
        let folder = format!("tests/data/symbols/{}", case.split('/').next().unwrap());
        let addresses = read(&format!("{folder}/addresses.txt"));
        let ours = frames(
            &fed(
                &format!("symbolize -e tests/data/symbols/{case}"),
                addresses,
            )
            .ok()
            .out,
        );
        let theirs = frames(&read_text(&format!("{folder}/expected.txt")));
        assert!(ours.len() == theirs.len() && ours.len() > 10, "{case}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "{case}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_dwz_moved_to_a_shared_file_are_found_by_either_kind_of_link() {
    if !has("dwz") {
        return;
    }
    for flag in ["", "-5"] {
        let scratch = Scratch::new();
        let source = "static inline int shared_helper(int n) { return n * n + 3; }\nint main(int n) { return shared_helper(n); }";
        scratch.write("a.c", source);
        let script =
            format!("cc -O1 -g -o a a.c && cc -O2 -g -o b a.c && dwz {flag} -m common a b && nm a");
        let made = std::process::Command::new("sh")
            .args(["-c", &script])
            .current_dir(scratch.path(""))
            .output()
            .unwrap();
        let symbols = String::from_utf8(made.stdout).unwrap();
        let main = symbols
            .lines()
            .find_map(|line| line.strip_suffix(" T main"))
            .unwrap();
        let ask = || {
            trace(&format!("symbolize -e {} {main}", scratch.word("a")))
                .ok()
                .out
        };
        assert!(ask().contains("\nshared_helper\n"), "{flag}: {}", ask());
        std::fs::remove_file(scratch.path("common")).unwrap();
        assert!(!ask().contains("shared_helper"), "{flag}");
    }
}

/// Of compressed debug data, only the units that the addresses are in are kept. Each function is
/// asked for alone, so that the others' units are dropped.
#[cfg(target_os = "linux")]
#[test]
fn compressing_debug_data_changes_no_answer() {
    if !["g++", "clang++", "dwz", "objcopy"].into_iter().all(has) {
        return;
    }
    let scratch = Scratch::new();
    let header = "namespace n { struct Pair { int a, b, c, d, e, f, g, h;\n\
                  int sum(int k) { return a * k + b * c + d * e + f * g + h; } }; }\n\
                  extern n::Pair pair; int one(int); int two(int); int three(int); int small(int);\n";
    for (name, body) in [
        ("a", "int one(int k) { return pair.sum(k) + small(k); }"),
        ("b", "int two(int k) { return pair.sum(k + 1) * 3; }"),
        ("c", "int three(int k) { return pair.sum(k) ^ small(k); }"),
        ("d", "n::Pair pair; int small(int k) { return k * k + 9; }"),
    ] {
        scratch.write(&format!("{name}.cc"), format!("{header}{body}\n"));
    }
    let flags = "-O2 -g -fPIC -fno-semantic-interposition";
    let link = format!("{flags} -shared -o plain a.cc b.cc c.cc d.cc");
    for build in [
        format!("g++ {link}"),
        format!("g++ -gdwarf-4 -fdebug-types-section {link}"),
        format!("g++ -fdebug-types-section {link}"),
        format!("g++ -gdwarf64 {link}"),
        format!("g++ -gsplit-dwarf {link}"),
        format!("g++ -flto -flto-partition=max {link}"),
        format!("g++ {link} && dwz plain"),
        format!("g++ {link} && cp plain twin && dwz -m common plain twin"),
        format!("g++ {link} && objcopy -R .debug_aranges plain"),
        // clang writes no `.debug_aranges`, so here only two units have them.
        format!("clang++ {flags} -c b.cc c.cc && g++ {flags} -shared -o plain a.cc b.o c.o d.cc"),
        format!(
            "clang++ -flto {flags} -c a.cc b.cc c.cc d.cc && clang++ -flto -O2 -shared -o plain ?.o"
        ),
    ] {
        let script =
            format!("{build} && objcopy --compress-debug-sections plain packed && nm -S plain");
        let made = std::process::Command::new("sh")
            .args(["-c", &script])
            .current_dir(scratch.path(""))
            .output()
            .unwrap();
        assert!(made.status.success(), "{script}: {made:?}");
        let symbols = String::from_utf8(made.stdout).unwrap();
        for function in ["_Z3onei", "_Z3twoi", "_Z5threei"] {
            let line = symbols.lines().find(|line| line.ends_with(function));
            let mut numbers = line
                .unwrap()
                .split(' ')
                .map(|word| u64::from_str_radix(word, 16));
            let [start, size] = [(); 2].map(|()| numbers.next().unwrap().unwrap());
            let addresses: Vec<_> = (start..start + size).map(|at| format!("{at:x}")).collect();
            let ask = |binary| {
                let line = format!(
                    "symbolize -e {} {}",
                    scratch.word(binary),
                    addresses.join(" ")
                );
                trace(&line).ok().out
            };
            let plain = ask("plain");
            assert!(plain.contains("sum"), "{build}: {plain}");
            assert_eq!(ask("packed"), plain, "{build}");
        }
    }
}

#[test]
fn aarch64_stubs_with_branch_protection_have_names() {
    // As `objdump -d` lists them: 24 bytes each, from `bti c` to `br x17`.
    for (address, name) in [
        ("400600", "_exit"),
        ("400614", "_exit"),
        ("400618", "getuid"),
        ("400644", "getpid"),
        ("40065c", "getgid"),
    ] {
        trace(&format!(
            "symbolize -e tests/data/perf/aarch64/leaf {address}"
        ))
        .shows(&format!("\n{name}@plt\n"));
    }
}

#[test]
fn a_pdb_gives_the_line_of_each_inlined_call() {
    let expected = "0x0000000140001027\nlevel2(int)\nC:\\demo\\sym.cpp:10\nlevel1(int)\nC:\\demo\\sym.cpp:14\nplain_c(int)\nC:\\demo\\sym.cpp:38\n";
    assert_eq!(
        trace("symbolize -e tests/data/symbols/pe-pdb/sym.exe 140001027")
            .ok()
            .out,
        expected
    );
}

#[test]
fn names_are_demangled_and_can_be_shortened() {
    let text =
        "_ZN3geo3BoxIiEpLEi;_ZN4core3fmt5write17h0123456789abcdefE.llvm.123;?scale@geo@@YAHH@Z 1\n";
    fed("flame", text)
        .shows("geo::Box<int>::operator+=(int);core::fmt::write;")
        .shows("geo::scale(int) 1");
    fed("flame --short-names", text).shows("geo::Box::operator+=;core::fmt::write;");
    fed("flame --no-demangle", text).shows("_ZN3geo3BoxIiEpLEi;");
}

#[test]
fn bad_addresses_and_binaries_are_named() {
    fed("symbolize -e samples/demo", "0x10\nmain\n")
        .shows("??:0")
        .fails(1, "line 2: 'main' is not an address");
    trace("symbolize -e README.md 0x10").fails(1, "README.md");
}
