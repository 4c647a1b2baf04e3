//! Reads a recording, keeps its second half, and prints the calls that have a tenth of the weight
//! or more.
//!
//! `cargo run --example hot_paths -- samples/perf.data`

use trace::{Orientation, Query};

fn main() -> trace::Result<()> {
    let path = std::env::args_os()
        .nth(1)
        .unwrap_or_else(|| "samples/perf.data".into());
    let profile = Query::file(path).since("50%".parse()?).run()?;
    profile
        .warnings()
        .iter()
        .for_each(|warning| eprintln!("{warning}"));
    let tree = profile.tree(Orientation::CallersFirst);
    for node in tree
        .walk()
        .filter(|node| node.weight() >= profile.total() / 10)
    {
        println!(
            "{:>12} {}{}",
            node.weight(),
            "  ".repeat(node.depth()),
            node.label()
        );
    }
    Ok(())
}
