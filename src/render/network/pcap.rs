//! Writes captured packets as a classic pcap file of Ethernet frames, for tcpdump or Wireshark.

use std::io::Write;

use crate::diagnostics::Result;
use crate::model::SECOND;

pub(super) const ETHERNET_HEADER_SIZE: usize = 14;
const IPV6_HEADER_SIZE: usize = 40;
const ETHER_TYPE_IPV4: usize = 0x0800;
const ETHER_TYPE_IPV6: usize = 0x86dd;

pub fn write_header(out: &mut dyn Write) -> Result<()> {
    // These are the magic number for microsecond times, version 2.4, an unused time zone and
    // accuracy, the greatest length of a frame, and the link type of Ethernet.
    let words = [0xa1b2_c3d4u32, 2 | 4 << 16, 0, 0, 262_144, 1];
    Ok(out.write_all(words.map(u32::to_le_bytes).as_flattened())?)
}

/// Makes an Ethernet frame of `bytes`. If `ether_type` is given, `bytes` lack the Ethernet header,
/// and one with addresses of zero is put before them.
pub(super) fn ethernet_frame(ether_type: Option<u16>, bytes: &[u8]) -> Vec<u8> {
    let header = ether_type
        .into_iter()
        .flat_map(|kind| [0; 12].into_iter().chain(kind.to_be_bytes()));
    header.chain(bytes.iter().copied()).collect()
}

/// The length that a frame had on the wire. The tracer keeps only the start of a frame, but an IP
/// header states the full length.
fn wire_length(frame: &[u8]) -> usize {
    let word = |at: usize| {
        frame
            .get(at..at + 2)
            .map_or(0, |pair| usize::from(pair[0]) << 8 | usize::from(pair[1]))
    };
    let declared = match word(12) {
        ETHER_TYPE_IPV4 => word(ETHERNET_HEADER_SIZE + 2),
        ETHER_TYPE_IPV6 => word(ETHERNET_HEADER_SIZE + 4) + IPV6_HEADER_SIZE,
        _ => return frame.len(),
    };
    frame.len().max(ETHERNET_HEADER_SIZE + declared)
}

/// Writes one packet's record. `time` is in nanoseconds.
pub fn write_packet(
    out: &mut dyn Write,
    time: u64,
    ether_type: Option<u16>,
    bytes: &[u8],
) -> Result<()> {
    let frame = ethernet_frame(ether_type, bytes);
    let words = [
        time / SECOND,
        time % SECOND / 1000,
        frame.len() as u64,
        wire_length(&frame) as u64,
    ];
    out.write_all(words.map(|word| (word as u32).to_le_bytes()).as_flattened())?;
    Ok(out.write_all(&frame)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_frame_has_the_length_that_its_ip_header_states() {
        let length = |ether_type, bytes| wire_length(&ethernet_frame(Some(ether_type), bytes));
        assert_eq!(length(0x0800, &[0x45, 0, 1, 0]), 14 + 256);
        assert_eq!(length(0x86dd, &[0x60, 0, 0, 0, 1, 0]), 14 + 40 + 256);
        assert_eq!(length(0x0806, &[0, 0, 1, 0]), 14 + 4);
        assert_eq!(length(0x0800, &[0x45, 0, 1]), 14 + 3);
    }
}
