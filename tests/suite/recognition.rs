//! A format is taken on its own evidence, and a file that we know and do not read is named.

use crate::support::{Scratch, fed, trace};

#[test]
fn a_known_foreign_file_is_named_with_a_way_on() {
    let sample = "Analysis of sampling app (pid 5) every 1 millisecond\nProcess:  app [5]\n\nCall graph:\n    840 Thread_7\n";
    let quantize = "\n              a`f+0x1\n\n  value  ------------- Distribution ------------- count\n    256 |@@@@      3\n";
    let files: [(&[u8], &str, &str); 13] = [
        (br#"{"program": "trees", "cost_centres": [{"id": 1}]}"#, "GHC", "speedscope"),
        (b"# callgrind format\nevents: Ir\n\nfn=main\n16 20\n", "callgrind", "callgrind_annotate"),
        (b"\xfb\xa9\x03\xfa\x01~\xe9\0\0\0\0", "cProfile", "py-spy"),
        (b"<?xml version=\"1.0\"?>\n<trace-query-result>\n", "Instruments", "xctrace"),
        (b"Weight\tSelf Weight\tSymbol Name\n4.93 s  100.0%\t0 s\t start\n", "Instruments", "speedscope"),
        (b"\0\0\x01\0\x28\x02\0\0C\0:\0a\0.\0e\0t\0l\0\0\0", "ETL", "samply"),
        (b"JAVA PROFILE 1.0.2\0\0\0\0\x08", "hprof", "StartFlightRecording"),
        (b"2024-01-01 10:00:00\nFull thread dump OpenJDK 64-Bit Server VM:\n", "Java thread dump", "jstack"),
        (
            b"--- contentionz 1 ---\nformat = java\n            1     1 @ 0x3\n 0x3 a.B.c (B.java:2)\n",
            "pprof",
            "-proto",
        ),
        (sample.as_bytes(), "macOS", "inferno"),
        (quantize.as_bytes(), "quantize", "count()"),
        (
            b"CPU     ID                    FUNCTION:NAME\n  0  64091                        :tick-60s\n",
            "DTrace",
            "probes",
        ),
        (b"@[\n    f+1\n]: \n[1]      5 |@@@@|\n", "histograms", "count()"),
    ];
    for (bytes, name, advice) in files {
        fed("flame", bytes)
            .fails(1, name)
            .says("does not read")
            .says(advice);
    }
    let scratch = Scratch::new();
    scratch.write("form.template", "");
    trace(&format!("flame {}", scratch.word(""))).fails(1, "Instruments");
}

#[test]
fn other_text_is_no_profile() {
    for text in [
        "MemTotal:       24689340 kB\nMemFree:         1689340 kB\nVmallocTotal:   34359738367 kB\nMapped:  3 kB\n",
        "0.123: GC: pause young 12\n0.456: GC: pause full\n",
        "Report:\n    840 main\n    610 add\n",
        "  bash                 12\n  sshd                  7\n",
        "16 20\n51 100\n",
        "int a; a = 1\nint b; b = 2\nreturn a;\n",
        "Run `make` 3\n  then `ls` it\n  4\n",
        "{\"config\": {\"functions\": [{\"name\": \"a\"}], \"ok\": true, \"maps\": \"\"}}",
    ] {
        fed("flame", text).fails(1, "not a format that trace reads");
    }
}

#[test]
fn a_tracers_greeting_does_not_hide_what_it_printed() {
    assert_eq!(
        fed("flame", "Attaching 1 probe...\nmain;a 1\nmain;b 2\n")
            .ok()
            .says("line 1")
            .out,
        "main;a 1\nmain;b 2\n"
    );
}
