//! Fuzzes the parsers of times, amounts, conditions and patterns.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let sample = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/data/osv/nested.trace"
    );
    let flags = [
        "--since",
        "--where",
        "--min-weight",
        "--slower-than",
        "--pair",
        "--focus",
    ];
    let flag = format!("{}={text}", flags[text.len() % flags.len()]);
    trace::run_command_line(["trace", "prof", "-x", sample, "-o", "/dev/null", &flag]);
});
