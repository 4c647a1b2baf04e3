//! Packets as a classic pcap file of Ethernet frames.

use std::io::Write;

use crate::diagnostics::Result;
use crate::model::SECOND;

pub(super) const ETHERNET_HEADER: usize = 14;

pub fn write_header(out: &mut dyn Write) -> Result<()> {
    // The magic for microseconds, version 2.4, no time zone or accuracy, the longest frame, and Ethernet.
    let words = [0xa1b2_c3d4u32, 2 | 4 << 16, 0, 0, 262_144, 1];
    Ok(out.write_all(words.map(u32::to_le_bytes).as_flattened())?)
}

/// `bytes` as an Ethernet frame. Where only the type of the header is known, its addresses are zero.
pub(super) fn frame(ether_type: Option<u16>, bytes: &[u8]) -> Vec<u8> {
    let header = ether_type
        .into_iter()
        .flat_map(|kind| [0; 12].into_iter().chain(kind.to_be_bytes()));
    header.chain(bytes.iter().copied()).collect()
}

/// How long a frame was on the wire. The tracer keeps only its start, but an IP header says.
fn wire_length(frame: &[u8]) -> usize {
    let word = |at: usize| {
        frame
            .get(at..at + 2)
            .map_or(0, |pair| usize::from(pair[0]) << 8 | usize::from(pair[1]))
    };
    let declared = match word(12) {
        0x0800 => word(ETHERNET_HEADER + 2),
        0x86dd => word(ETHERNET_HEADER + 4) + 40,
        _ => return frame.len(),
    };
    frame.len().max(ETHERNET_HEADER + declared)
}

pub fn write_packet(
    out: &mut dyn Write,
    time: u64,
    ether_type: Option<u16>,
    bytes: &[u8],
) -> Result<()> {
    let frame = frame(ether_type, bytes);
    let words = [
        time / SECOND,
        time % SECOND / 1000,
        frame.len() as u64,
        wire_length(&frame) as u64,
    ];
    out.write_all(words.map(|word| (word as u32).to_le_bytes()).as_flattened())?;
    Ok(out.write_all(&frame)?)
}
