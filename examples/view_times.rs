//! Loads a recording once, and prints the median time that each of some new views of it takes.
//!
//! `cargo run --release --example view_times -- FILE [SYMFS]`

use std::time::Instant;

use trace::{Grouping, Inputs, Recording, Retain, View};

const RUNS: usize = 11;

fn main() -> trace::Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let mut inputs = Inputs::file(
        arguments
            .next()
            .unwrap_or_else(|| "samples/perf.data".into()),
    );
    if let Some(root) = arguments.next() {
        inputs = inputs.symfs(root);
    }
    let recording = trace::load(&inputs, Retain::everything())?;
    let whole = recording.view(&View::new().group_by(Grouping::ThreadName))?;
    println!("{} samples", whole.hits());
    let sections = whole.sections();
    let Some(busiest) = sections.first() else {
        return Ok(());
    };
    let hottest = busiest
        .functions()
        .first()
        .map_or("", |function| function.name());

    time("everything", &recording, &View::new())?;
    time(
        "a range",
        &recording,
        &View::new().since("25%".parse()?).until("75%".parse()?),
    )?;
    time("a thread", &recording, &View::new().thread(busiest.name()))?;
    time("a focus", &recording, &View::new().focus(hottest.parse()?))
}

fn time(title: &str, recording: &Recording, view: &View) -> trace::Result<()> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        std::hint::black_box(recording.view(view)?);
        times.push(start.elapsed());
    }
    times.sort();
    println!("{title:<12}{:.1?}", times[RUNS / 2]);
    Ok(())
}
