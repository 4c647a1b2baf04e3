//! Shortens command lines, keeping the words that say what each one worked on.

use crate::model::{Map, base_name};

const MAX_COMMAND_WIDTH: usize = 60;
/// The most columns of one mark, which is a part of a command that tells it from those like it.
const MAX_MARK_WIDTH: usize = 32;
const MAX_MARKS: usize = 4;

/// Options whose value says what a command works on: a crate, a module, a package or a folder.
const SUBJECT_OPTIONS: [&str; 5] = ["--crate-name", "-m", "-p", "-C", "-jar"];
/// Options of compilers, linkers and runtimes whose value looks like an input, but is a place to
/// search or a by-product.
const SIDE_OPTIONS: [&str; 22] = [
    "-cp",
    "-classpath",
    "--class-path",
    "--module-path",
    "-I",
    "-L",
    "-isystem",
    "-iquote",
    "-include",
    "-MD",
    "-MMD",
    "-MF",
    "-MT",
    "-MQ",
    "-dumpbase",
    "-dumpbase-ext",
    "-dumpdir",
    "-plugin",
    "-dynamic-linker",
    "-importcfg",
    "-trimpath",
    "--out-dir",
];
/// The names of files and folders that most projects have, and that so say nothing by themselves.
const COMMON_NAMES: [&str; 11] = [
    "lib", "main", "mod", "index", "build", "cli", "__main__", "src", "bin", "dist", "out",
];

/// Shortens a command line to fit a column. A long one keeps only its subject and its files.
pub fn brief_command(command: &str) -> String {
    let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
    let program = base_name(program);
    let mut text = format!("{program} {arguments}").trim_end().to_owned();
    if text.chars().count() > MAX_COMMAND_WIDTH {
        let words = telling_words(arguments);
        if !words.is_empty() {
            text = format!("{program} ... {}", words.join(" "));
        }
    }
    match text.char_indices().nth(MAX_COMMAND_WIDTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// The [brief form](brief_command) of each command. Where different commands would look the same,
/// each is followed by the first words in which it differs, in square brackets.
pub fn brief_commands(commands: &[&str]) -> Vec<String> {
    let briefs: Vec<_> = commands.iter().map(|line| brief_command(line)).collect();
    let mut marks = vec![Vec::new(); commands.len()];
    let mut groups = grouped(0..commands.len(), |index| &briefs[index][..]);
    for _ in 0..MAX_MARKS {
        let mut alike = Vec::new();
        for group in groups {
            let first = commands[group[0]];
            if group.iter().all(|&index| commands[index] == first) {
                continue;
            }
            let shared = group
                .iter()
                .map(|&index| shared_length(first, commands[index]));
            let shared = shared.min().unwrap_or(0);
            let mark = |index: usize| mark_at(commands[index], shared);
            group
                .iter()
                .for_each(|&index| marks[index].push(mark(index)));
            alike.extend(grouped(group, mark));
        }
        groups = alike;
    }
    let marked = |(brief, marks): (String, Vec<&str>)| match marks.is_empty() {
        true => brief,
        false => format!("{brief} [{}]", marks.join(" ")),
    };
    briefs.into_iter().zip(marks).map(marked).collect()
}

/// Those of `indexes` that have the same key, for each key.
fn grouped<'a>(
    indexes: impl IntoIterator<Item = usize>,
    key: impl Fn(usize) -> &'a str,
) -> Vec<Vec<usize>> {
    let mut groups: Map<&str, Vec<usize>> = Map::default();
    for index in indexes {
        groups.entry(key(index)).or_default().push(index);
    }
    groups.into_values().collect()
}

/// The length in bytes of the start that two texts have in common.
fn shared_length(one: &str, other: &str) -> usize {
    let same = one.chars().zip(other.chars()).take_while(|(a, b)| a == b);
    same.map(|(letter, _)| letter.len_utf8()).sum()
}

/// The word or the part of a path that has the byte `at` of `command`. A value comes with its
/// option, since a bare number says nothing.
fn mark_at(command: &str, at: usize) -> &str {
    let is_boundary = |letter| matches!(letter, ' ' | '/' | '\\');
    let (before, after) = command.split_at(at);
    let mut start = before.rfind(is_boundary).map_or(0, |found| found + 1);
    if let Some(earlier) = before[..start].strip_suffix(' ') {
        let option = earlier.rsplit(' ').next().unwrap_or(earlier);
        if option.starts_with('-') && !option.contains('=') && !command[start..].starts_with('-') {
            start = earlier.len() - option.len();
        }
    }
    let lead = before[start..]
        .char_indices()
        .rev()
        .take(MAX_MARK_WIDTH * 3 / 4);
    let (lead_width, start) = (
        lead.clone().count(),
        lead.last().map_or(at, |(i, _)| start + i),
    );
    // The first letter is kept even if it is a boundary, since it is the one that differs.
    let mut rest = after.char_indices().enumerate().skip(1);
    let end = rest
        .find(|&(width, (_, letter))| is_boundary(letter) || lead_width + width >= MAX_MARK_WIDTH);
    &command[start..end.map_or(command.len(), |(_, (length, _))| at + length)]
}

/// The words of `arguments` that say what the command works on, the most telling first.
fn telling_words(arguments: &str) -> Vec<String> {
    let (mut subjects, mut files, mut output) = (Vec::new(), Vec::new(), None);
    let mut previous = "";
    for word in arguments.split(' ').filter(|word| !word.is_empty()) {
        let option = std::mem::replace(&mut previous, word);
        let name = base_name(word);
        let is_value = option.starts_with('-') && !option.contains('=');
        let is_file = name.contains('.') && !name.starts_with('.');
        // These are settings, as after rustc's -C, or pieces of an argument that has spaces.
        let is_setting = word.contains(['=', '(', ')', '"', '\'', ',']);
        if word.starts_with('-') || is_setting || SIDE_OPTIONS.contains(&option) {
            continue;
        } else if option == "-o" {
            output = Some(path_ending(word));
        } else if SUBJECT_OPTIONS.contains(&option) && !word.starts_with("elf") {
            // The linker's -m is the kind of machine, such as elf_x86_64.
            let subject = if word.starts_with('/') {
                path_ending(word)
            } else {
                word
            };
            subjects.push(match option.starts_with("--") {
                true => subject.to_owned(),
                false => format!("{option} {subject}"),
            });
        } else if is_file || !is_value {
            let file = path_ending(word);
            if files.len() < MAX_COMMAND_WIDTH && !files.iter().any(|known| known == file) {
                files.push(file.to_owned());
            }
        }
    }
    // A command with many inputs, such as a linker, is known by what it makes.
    let place = if files.len() > 2 { 0 } else { files.len() };
    files.splice(place..place, output.map(|output| format!("-o {output}")));
    subjects.append(&mut files);
    subjects
}

/// The shortest end of `path` that has a name of its own, such as `itoa/src/lib.rs`.
fn path_ending(path: &str) -> &str {
    let path = path.trim_end_matches(['/', '\\']);
    let mut end = path.len();
    while let Some(slash) = path[..end].rfind(['/', '\\']) {
        let name = &path[slash + 1..end];
        if !COMMON_NAMES.contains(&name.split('.').next().unwrap_or(name)) {
            return &path[slash + 1..];
        }
        end = slash;
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_keeps_what_it_works_on() {
        let noise = "--a-long-option=with-a-value --and-another=that-is-as-long";
        for (command, brief) in [
            (
                "/b/rustc --crate-name itoa /r/itoa-1.0/src/lib.rs \
                 --check-cfg cfg(a, b()) -C lto=off",
                "rustc ... itoa itoa-1.0/src/lib.rs",
            ),
            (
                "cc1plus -I /usr/include/c++.1 src/a.cc -dumpbase x.cc -o /tmp/ccX.s",
                "cc1plus ... a.cc -o ccX.s",
            ),
            (
                "ld -plugin /l/lto.so -m elf_x86_64 /l/crt1.o a.o b.o -o app",
                "ld ... -o app crt1.o a.o b.o",
            ),
            (
                "compile -o /w/b2/_pkg_.a -p net/url -importcfg /w/b2/cfg.x ./url.go",
                "compile ... -p net/url url.go -o _pkg_.a",
            ),
            (
                "java -cp /m/a.jar:/m/b.jar org.x.Main run",
                "java ... org.x.Main run",
            ),
            (
                "python3 -m pytest tests/test_a.py",
                "python3 ... -m pytest test_a.py",
            ),
            (
                "node /p/node_modules/jest/bin/cli.js",
                "node ... jest/bin/cli.js",
            ),
            ("make -C /p/lib/net/ install", "make ... -C net install"),
        ] {
            assert_eq!(brief_command(&format!("{command} {noise}")), brief);
        }
        assert_eq!(brief_command("/bin/cc -O2 -c a.c"), "cc -O2 -c a.c");
    }

    #[test]
    fn only_different_commands_that_look_alike_are_marked() {
        let padding = "-fno-strict-aliasing -fno-omit-frame-pointer -fstack-protector";
        let [one, two, three] =
            ["-O2 x/a.c", "-O2 y/a.c", "-O3 x/a.c"].map(|rest| format!("cc {padding} {rest}"));
        let commands = [&one, &two, &three, "/t/é1/run", "/t/è1/run", "ls", "ls"];
        assert_eq!(
            brief_commands(&commands),
            [
                "cc ... a.c [-O2 -O2 x]",
                "cc ... a.c [-O2 -O2 y]",
                "cc ... a.c [-O3]",
                "run [é1]",
                "run [è1]",
                "ls",
                "ls"
            ]
        );
    }

    #[test]
    fn a_command_that_is_the_start_of_another_differs_from_it() {
        let short = format!("work {}", "-v ".repeat(30).trim_end());
        let long = format!("{short} -x");
        let briefs = brief_commands(&[&short, &long]);
        assert_ne!(briefs[0], briefs[1]);
    }
}
