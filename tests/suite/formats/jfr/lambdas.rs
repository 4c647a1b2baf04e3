//! A lambda, or any other hidden class, has one name in every run.

use super::writer::Chunk;
use crate::support::{fed, trace};

#[test]
fn a_lambda_is_one_row_in_a_comparison_of_two_runs() {
    let runs = "tests/data/java/lambda-before.jfr.gz tests/data/java/lambda-after.jfr.gz";
    let report = trace(&format!("diff --top 0 --format json {runs}")).json();
    let rows = report["rows"].as_array().unwrap().iter();
    let lambdas: Vec<_> = rows
        .filter(|row| row["name"].as_str().unwrap().starts_with("Demo$$Lambda"))
        .collect();
    let [lambda] = lambdas[..] else {
        panic!("{lambdas:?}")
    };
    assert_eq!(lambda["name"], "Demo$$Lambda.run");
    assert_eq!(
        [&lambda["total"]["before"], &lambda["total"]["after"]],
        [29, 40]
    );
}

#[test]
fn hidden_classes_lose_the_numbers_that_any_jdk_gives_them() {
    for (class, expected) in [
        (
            "a/Demo$$Lambda$52/2052256418",
            "a.Demo$$Lambda.run a/Demo.java",
        ),
        (
            "a.Demo$$Lambda$88+0x00007f7324007a08/846947180",
            "a.Demo$$Lambda.run a/Demo.java",
        ),
        (
            "a.Demo$$Lambda+0x00007f7324007a08/846947180",
            "a.Demo$$Lambda.run a/Demo.java",
        ),
        (
            "a.Demo$$Lambda/0x800000041",
            "a.Demo$$Lambda.run a/Demo.java",
        ),
        (
            "a/Demo$$Lambda$1.0x00007f140c000a08",
            "a.Demo$$Lambda.run a/Demo.java",
        ),
        (
            "a/LambdaForm$MH/143695640",
            "a.LambdaForm$MH.run a/LambdaForm.java",
        ),
        ("a.Own/0x000000008c045800", "a.Own.run a/Own.java"),
        ("a/2/Demo$1", "a.2.Demo$1.run a/2/Demo.java"),
    ] {
        let chunk = Chunk {
            classes: &[class],
            events: &[("jdk.ExecutionSample", 0, 1, 1, &[])],
            ..Chunk::default()
        };
        assert_eq!(
            fed("flame -F", chunk.bytes()).ok().out,
            format!("{expected} 1\n")
        );
    }
}

#[test]
fn hidden_classes_are_known_in_other_formats_and_nothing_else_is_taken_for_one() {
    let shown = |flags, name| {
        fed(&format!("flame {flags}"), format!("main;{name} 1\n"))
            .ok()
            .out
    };
    for (name, expected) in [
        (
            "a/Demo$$Lambda$1/824009085.run_[j]",
            "a/Demo$$Lambda.run_[j]",
        ),
        (
            "a/Demo$$Lambda.0x0000000074040210.run",
            "a/Demo$$Lambda.run",
        ),
        ("a.Demo$$Lambda$1/824009085::run", "a.Demo$$Lambda::run"),
        (
            "java/lang/invoke/LambdaForm$DMH/299644693.invoke",
            "java/lang/invoke/LambdaForm$DMH.invoke",
        ),
        ("a/Own.0x00007f3814000400.run", "a/Own.run"),
    ] {
        assert_eq!(shown("", name), format!("main;{expected} 1\n"));
        assert_eq!(shown("--no-demangle", name), format!("main;{name} 1\n"));
    }
    for name in [
        "parse.1234.constprop.0",
        "libc.so.6+0x00007f3814000400",
        "run /tmp/1234.js",
        "Demo$$Lambda$3.run",
    ] {
        assert_eq!(shown("", name), format!("main;{name} 1\n"));
    }
}
