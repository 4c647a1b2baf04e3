//! Text as `perf script` prints it, with every name resolved.

use std::io::Write;

use crate::diagnostics::Result;
use crate::model::{NO_CPU, Unit, Weight, seconds};
use crate::profile::Profile;
use crate::render::text::clean;
use crate::reports::call_graph::ExportedFrame;

pub fn write(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let tables = &profile.tables;
    let unit = profile.unit();
    let line = |frame: &ExportedFrame<'_>| {
        let module = match frame.module_path() {
            _ if frame.is_inlined => "inlined",
            "" => "[unknown]",
            path => path,
        };
        // Readers take an offset off the name, so there is always one to take.
        format!(
            "\t{:16x} {}+0x0 ({})\n",
            frame.address,
            clean(frame.name),
            clean(module)
        )
    };
    let lines: Vec<_> = profile.described_frames().iter().map(line).collect();
    let mut samples = profile.counted();
    samples.sort_by_key(|&index| profile.sample(index).time);
    for index in samples {
        let sample = profile.sample(index);
        let thread = tables[sample.thread];
        // An OSv thread's address is no thread id.
        let tid = if thread.is_address {
            u64::from(sample.thread.0) + 1
        } else {
            thread.id
        };
        let name = Some(clean(&tables.strings[thread.name]))
            .filter(|name| !name.trim().is_empty())
            .unwrap_or("[unknown]".into());
        let pid = thread.pid.map(|pid| format!("{pid}/")).unwrap_or_default();
        let cpu = if sample.cpu == NO_CPU {
            String::new()
        } else {
            format!(" [{:03}]", sample.cpu)
        };
        // The event's name is what tells a reader the unit.
        let event = match profile.weight() {
            _ if unit.measure == Unit::SAMPLES.measure => "samples".to_owned(),
            Weight::Period | Weight::Column(_) if *unit == Unit::NANOSECONDS => {
                "cpu-clock".to_owned()
            }
            Weight::Period | Weight::Column(_) => unit.name().replace(' ', "-"),
            weight => weight.to_string(),
        };
        writeln!(
            out,
            "{} {pid}{tid}{cpu} {}: {:>10} {}: ",
            name.trim_start_matches(['#', '\t']),
            seconds(sample.time),
            sample.weight,
            clean(&event)
        )?;
        profile
            .spelt_stack_of(index)
            .iter()
            .try_for_each(|entry| out.write_all(lines[entry.index()].as_bytes()))?;
        writeln!(out)?;
    }
    Ok(())
}
