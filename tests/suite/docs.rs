//! Runs the manual's examples: each `$ COMMAND` of a `console` block must succeed and print the
//! lines under it.
#![cfg(unix)]

use std::process::{Command, Stdio};

use crate::support::{Run, Scratch, TRACE, root};

#[test]
fn the_examples_in_the_docs_print_what_they_show() {
    let scratch = Scratch::new();
    let mut count = 0;
    for folder in ["samples", "tests"] {
        std::os::unix::fs::symlink(root().join(folder), scratch.path(folder)).unwrap();
    }
    let path = format!(
        "{}:{}",
        std::path::Path::new(TRACE).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let pages = root()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root().join("README.md")]);
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks = text
            .split("```console")
            .skip(1)
            .map(|block| block.split("```").next().unwrap());
        for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            let (line, shown) = example.split_once('\n').unwrap_or((example, ""));
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!("exec 2>&1; {line}")])
                .current_dir(scratch.path(""))
                .env("PATH", &path)
                .stdin(Stdio::null());
            let run = Run::from(shell.output().unwrap());
            assert_eq!(run.status, Some(0), "{line}\n{}", run.out);
            let mut printed = run.out.lines().map(str::trim_end);
            // `...` stands for lines that the page leaves out, or for the rest of a line.
            for wanted in shown.lines().map(str::trim_end) {
                let is_it = |line: &str| {
                    wanted
                        .strip_suffix("...")
                        .map_or(line == wanted, |start| line.starts_with(start))
                };
                assert!(
                    wanted.trim() == "..." || printed.any(is_it),
                    "{}: `{line}` lacks {wanted:?}:\n{}",
                    page.display(),
                    run.out
                );
            }
            count += 1;
        }
    }
    assert!(count > 20, "{count}");
}
