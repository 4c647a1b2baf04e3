//! Writes samples as the text that `perf script` prints, with every frame symbolised.

use std::io::Write;

use crate::diagnostics::Result;
use crate::model::{NO_CPU, Unit, Weight, seconds};
use crate::profile::Profile;
use crate::render::text::escape_controls;
use crate::reports::call_graph::{ExportedFrame, exported_frames};

/// The event name to give every sample. It is all that tells a parser the unit of the weights.
fn event_name(profile: &Profile) -> String {
    let (weight, unit) = (profile.weight(), profile.unit());
    // The names of these weights do not say what they count.
    let is_named_by_unit = *weight == Weight::Period || weight.event_name().is_some();
    if unit.measure == Unit::SAMPLES.measure {
        "samples".to_owned()
    } else if !is_named_by_unit {
        weight.to_string()
    } else if *unit == Unit::NANOSECONDS {
        "cpu-clock".to_owned()
    } else {
        unit.name().replace(' ', "-")
    }
}

pub fn write(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    let tables = &profile.tables;
    let event = event_name(profile);
    let frame_line = |frame: &ExportedFrame<'_>| {
        let module = match frame.module_path() {
            _ if frame.is_inlined => "inlined",
            "" => "[unknown]",
            path => path,
        };
        // Parsers strip an offset from the end of a name. Without one, they could strip a part of
        // the name itself.
        format!(
            "\t{:16x} {}+0x0 ({})\n",
            frame.address,
            escape_controls(frame.name),
            escape_controls(module)
        )
    };
    let lines: Vec<_> = exported_frames(profile).iter().map(frame_line).collect();
    let mut samples = profile.nonzero_samples();
    samples.sort_by_key(|&index| profile.sample(index).time);
    for index in samples {
        let sample = profile.sample(index);
        let thread = tables[sample.thread];
        // OSv identifies a thread by its address, which is not a valid thread id, so such threads
        // are numbered instead.
        let tid = if thread.is_address {
            u64::from(sample.thread.0) + 1
        } else {
            thread.id
        };
        let name = Some(escape_controls(&tables.strings[thread.name]))
            .filter(|name| !name.trim().is_empty())
            .unwrap_or("[unknown]".into());
        let pid = thread.pid.map(|pid| format!("{pid}/")).unwrap_or_default();
        let cpu = if sample.cpu == NO_CPU {
            String::new()
        } else {
            format!(" [{:03}]", sample.cpu)
        };
        writeln!(
            out,
            "{} {pid}{tid}{cpu} {}: {:>10} {}: ",
            name.trim_start_matches(['#', '\t']),
            seconds(sample.time),
            sample.weight,
            escape_controls(&event)
        )?;
        profile
            .entries_of(index)
            .iter()
            .try_for_each(|entry| out.write_all(lines[entry.index()].as_bytes()))?;
        writeln!(out)?;
    }
    Ok(())
}
