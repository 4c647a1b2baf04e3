//! What every fuzz target does with its input.

use trace::{Orientation, Query, Weight};

/// Reads `prefix` and then `data`, which keeps the fuzzer on one format, by a weight or a command
/// that the input picks.
pub fn read(prefix: &[u8], data: &[u8]) {
    let bytes = [prefix, data].concat();
    let weights = [
        Weight::Period,
        Weight::Wall,
        Weight::Duration,
        Weight::Idle,
        Weight::Peak,
        Weight::Leaked,
    ];
    let commands: [&[&str]; 7] = [
        &["list", "-b", "--tcpdump"],
        &["summary", "--timed"],
        &["report"],
        &["memory", "--timeline"],
        &["critical-path"],
        &["locks"],
        &["processes"],
    ];
    let choice = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % 64;
    // With an empty root, no path in a recording leads to a file on this machine.
    let root = std::env::temp_dir().join(format!("trace-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&root).expect("a temporary folder");
    // Parsing a command line takes far longer than reading a small input, so commands get few of
    // the turns.
    if choice >= commands.len() {
        if let Ok(profile) = Query::bytes("input", bytes)
            .weight(weights[choice % weights.len()].clone())
            .symfs(root)
            .run()
        {
            assert_eq!(
                profile.tree(Orientation::CallersFirst).root().weight(),
                profile.total()
            );
            profile
                .write_folded(std::io::sink())
                .expect("a sink takes everything");
        }
        return;
    }
    let input = root.join("input").display().to_string();
    let root = root.display().to_string();
    std::fs::write(&input, bytes).expect("a temporary file");
    trace::run_command_line(
        [
            &["trace"],
            commands[choice],
            &[&input, "--symfs", &root, "-o", "/dev/null"],
        ]
        .concat(),
    );
}
