//! Describes an Ethernet frame in one line, in the manner of `tcpdump -nn -t`.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{
    ArpPacketSlice, IpNumber, LaxNetSlice, LaxSlicedPacket, TcpOptionElement, TcpSlice,
    TransportSlice,
};

use super::pcap;

/// The fields that IPv4 and IPv6 headers have in common.
struct IpSummary {
    family: &'static str,
    from: IpAddr,
    to: IpAddr,
    /// The length of the payload as the header states it, since the tracer keeps only the start of
    /// a packet.
    length: usize,
    protocol: IpNumber,
}

/// Describes a packet. `ether_type` is given if `bytes` lack the Ethernet header. `[|ether]` is
/// tcpdump's mark for a frame that is too short to read.
pub fn describe(ether_type: Option<u16>, bytes: &[u8]) -> String {
    let frame = pcap::ethernet_frame(ether_type, bytes);
    let Ok(packet) = LaxSlicedPacket::from_ethernet(&frame) else {
        return "[|ether]".to_owned();
    };
    let ip = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => IpSummary {
            family: "IP",
            from: ip.header().source_addr().into(),
            to: ip.header().destination_addr().into(),
            length: usize::from(ip.header().total_len()).saturating_sub(ip.header().slice().len()),
            protocol: ip.payload().ip_number,
        },
        Some(LaxNetSlice::Ipv6(ip)) => IpSummary {
            family: "IP6",
            from: ip.header().source_addr().into(),
            to: ip.header().destination_addr().into(),
            length: usize::from(ip.header().payload_length())
                .saturating_sub(ip.extensions().slice().len()),
            protocol: ip.payload().ip_number,
        },
        Some(LaxNetSlice::Arp(arp)) => {
            return format!(
                "ARP, {}, length {}",
                describe_arp(arp),
                frame.len() - pcap::ETHERNET_HEADER_SIZE
            );
        }
        None => {
            return format!(
                "ethertype {:#06x}, length {}",
                u16::from_be_bytes([frame[12], frame[13]]),
                frame.len()
            );
        }
    };
    describe_ip(ip, packet.transport.as_ref())
}

fn describe_arp(arp: &ArpPacketSlice<'_>) -> String {
    let address = |bytes: &[u8]| {
        <[u8; 4]>::try_from(bytes).map_or("?".to_owned(), |four| Ipv4Addr::from(four).to_string())
    };
    let sender = address(arp.sender_protocol_addr());
    let target = address(arp.target_protocol_addr());
    let hardware = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":")
    };
    let target_hardware =
        Some(arp.target_hw_addr()).filter(|bytes| bytes.iter().any(|&byte| byte != 0));
    let target_hardware = target_hardware
        .map(|bytes| format!(" ({})", hardware(bytes)))
        .unwrap_or_default();
    match arp.operation().0 {
        1 => format!("Request who-has {target}{target_hardware} tell {sender}"),
        2 => format!("Reply {sender} is-at {}", hardware(arp.sender_hw_addr())),
        other => format!("operation {other}"),
    }
}

fn describe_ip(
    IpSummary {
        family,
        from,
        to,
        length,
        protocol,
    }: IpSummary,
    transport: Option<&TransportSlice<'_>>,
) -> String {
    let endpoints =
        |source: u16, destination: u16| format!("{family} {from}.{source} > {to}.{destination}");
    match transport {
        Some(TransportSlice::Tcp(tcp)) => {
            format!(
                "{}: {}",
                endpoints(tcp.source_port(), tcp.destination_port()),
                describe_tcp(tcp, length.saturating_sub(tcp.header_len()))
            )
        }
        Some(TransportSlice::Udp(udp)) => {
            format!(
                "{}: UDP, length {}",
                endpoints(udp.source_port(), udp.destination_port()),
                udp.length().saturating_sub(8)
            )
        }
        Some(TransportSlice::Icmpv4(icmp)) => {
            let [a, b, c, d] = icmp.bytes5to8();
            let echo = |direction| {
                format!(
                    "echo {direction}, id {}, seq {}",
                    u16::from_be_bytes([a, b]),
                    u16::from_be_bytes([c, d])
                )
            };
            let what = match icmp.type_u8() {
                0 => echo("reply"),
                8 => echo("request"),
                3 => format!("unreachable, code {}", icmp.code_u8()),
                other => format!("type {other}, code {}", icmp.code_u8()),
            };
            format!("{family} {from} > {to}: ICMP {what}, length {length}")
        }
        Some(TransportSlice::Icmpv6(icmp)) => {
            format!(
                "{family} {from} > {to}: ICMP6, type {}, length {length}",
                icmp.type_u8()
            )
        }
        _ => format!("{family} {from} > {to}: ip-proto-{} {length}", protocol.0),
    }
}

/// Describes a TCP segment that has `length` bytes of data.
fn describe_tcp(tcp: &TcpSlice<'_>, length: usize) -> String {
    let bits = [
        tcp.fin(),
        tcp.syn(),
        tcp.rst(),
        tcp.psh(),
        tcp.ack(),
        tcp.urg(),
        tcp.ece(),
        tcp.cwr(),
    ];
    let flags: String = "FSRP.UEW"
        .chars()
        .zip(bits)
        .filter(|flag| flag.1)
        .map(|flag| flag.0)
        .collect();
    let mut parts = vec![format!(
        "Flags [{}]",
        if flags.is_empty() { "none" } else { &flags }
    )];
    let sequence = tcp.sequence_number();
    if length > 0 {
        parts.push(format!(
            "seq {sequence}:{}",
            sequence.wrapping_add(length as u32)
        ));
    } else if tcp.syn() || tcp.fin() || tcp.rst() {
        parts.push(format!("seq {sequence}"));
    }
    if tcp.ack() {
        parts.push(format!("ack {}", tcp.acknowledgment_number()));
    }
    parts.push(format!("win {}", tcp.window_size()));
    if tcp.urg() {
        parts.push(format!("urg {}", tcp.urgent_pointer()));
    }
    let options = describe_tcp_options(tcp);
    if !options.is_empty() {
        parts.push(format!("options [{}]", options.join(",")));
    }
    parts.push(format!("length {length}"));
    parts.join(", ")
}

fn describe_tcp_options(tcp: &TcpSlice<'_>) -> Vec<String> {
    const END_OF_LIST: u8 = 0;
    let mut options = tcp.options_iterator();
    let mut named = Vec::new();
    while options.rest().first() != Some(&END_OF_LIST)
        && let Some(option) = options.next()
    {
        named.push(match option {
            Ok(TcpOptionElement::Noop) => "nop".to_owned(),
            Ok(TcpOptionElement::MaximumSegmentSize(size)) => format!("mss {size}"),
            Ok(TcpOptionElement::WindowScale(shift)) => format!("wscale {shift}"),
            Ok(TcpOptionElement::SelectiveAcknowledgementPermitted) => "sackOK".to_owned(),
            Ok(TcpOptionElement::SelectiveAcknowledgement(first, more)) => {
                let blocks: Vec<_> = [first]
                    .iter()
                    .chain(more.iter().flatten())
                    .map(|(a, b)| format!("{{{a}:{b}}}"))
                    .collect();
                format!("sack {} {}", blocks.len(), blocks.concat())
            }
            Ok(TcpOptionElement::Timestamp(value, echo)) => format!("TS val {value} ecr {echo}"),
            Err(_) => "unknown".to_owned(),
        });
    }
    if !options.rest().is_empty() {
        named.push("eol".to_owned());
    }
    named
}

/// Replaces the numbers in the last `A -> B` of `text` with the names of those TCP states. Text
/// that does not end so stays as it is.
pub fn name_tcp_states(text: String) -> String {
    const STATES: [&str; 11] = [
        "CLOSED",
        "LISTEN",
        "SYN_SENT",
        "SYN_RECEIVED",
        "ESTABLISHED",
        "CLOSE_WAIT",
        "FIN_WAIT_1",
        "CLOSING",
        "LAST_ACK",
        "FIN_WAIT_2",
        "TIME_WAIT",
    ];
    let name = |number: &str| {
        number
            .parse::<usize>()
            .ok()
            .map(|state| STATES.get(state).copied().unwrap_or("Unknown"))
    };
    let named = text.rsplit_once(" -> ").and_then(|(left, to)| {
        let head = left.trim_end_matches(|c: char| c.is_ascii_digit());
        Some(format!(
            "{head}{} -> {}",
            name(&left[head.len()..])?,
            name(to)?
        ))
    });
    named.unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_pair_of_states_is_named() {
        let named = |text: &str| name_tcp_states(text.to_owned());
        assert_eq!(named("1 -> 2, 10 -> 0"), "1 -> 2, TIME_WAIT -> CLOSED");
        assert_eq!(named("tp=0x10, 4 -> 11"), "tp=0x10, ESTABLISHED -> Unknown");
        assert_eq!(named("4 -> x"), "4 -> x");
    }
}
