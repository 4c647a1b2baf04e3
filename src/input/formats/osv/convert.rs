//! Rewrites a dump as a version-3 file, record for record.

use std::io::Write;
use std::sync::Arc;

use super::DUMP;
use super::dump::OsvDump;
use crate::diagnostics::{Error, ReadingNotice, Result, Warning};
use crate::input::{Input, Origin};

/// Writes the dump at `origin` to `out` as a version-3 file. Returns a warning for each part of the
/// dump that could not be read.
pub fn dump_to_v3(origin: &Origin, out: &mut dyn Write) -> Result<Vec<Warning>> {
    let mut input = Input::open(origin, &Arc::default())?;
    let name = origin.name();
    if input.format.name != DUMP.name {
        return Err(Error::input(format!(
            "not an OSv dump: its format is {}",
            input.format.name
        ))
        .within(&name));
    }
    let bytes = input.source.rest().map_err(|error| error.within(&name))?;
    let dump = OsvDump::parse(&bytes).map_err(|error| error.within(&name))?;
    out.write_all(&3i32.to_le_bytes())?;
    out.write_all(&(dump.tracepoints.len() as u64).to_le_bytes())?;
    for tracepoint in &dump.tracepoints {
        out.write_all(&tracepoint.key.to_le_bytes())?;
        for text in [
            &tracepoint.name,
            &tracepoint.signature.to_v3(),
            &tracepoint.format,
        ] {
            let length = u16::try_from(text.len()).map_err(|_| {
                Error::input(format!(
                    "{name}: tracepoint {:#x} is too large for version 3",
                    tracepoint.key
                ))
            })?;
            out.write_all(&length.to_le_bytes())?;
            out.write_all(text.as_bytes())?;
        }
    }
    for record in &dump.records {
        let tracepoint = &dump.tracepoints[record.tracepoint];
        let mut thread_name = record.thread_name().to_vec();
        thread_name.resize(16, 0);
        out.write_all(&tracepoint.key.to_le_bytes())?;
        out.write_all(&record.thread().to_le_bytes())?;
        out.write_all(&thread_name)?;
        out.write_all(&record.time().to_le_bytes())?;
        out.write_all(&record.cpu().to_le_bytes())?;
        for address in record.addresses().chain([0]) {
            out.write_all(&address.to_le_bytes())?;
        }
        out.write_all(&tracepoint.signature.normalise(record.payload))?;
    }
    Ok(dump
        .damage
        .iter()
        .map(|damage| {
            Warning::from(ReadingNotice::CutShort {
                damage: damage.clone(),
            })
            .within(&name)
        })
        .collect())
}
