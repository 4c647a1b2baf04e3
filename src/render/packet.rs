//! Network frames in one line each, in the manner of `tcpdump -nn -t`.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{
    ArpPacketSlice, IpNumber, LaxNetSlice, LaxSlicedPacket, TcpOptionElement, TcpSlice,
    TransportSlice,
};

use super::pcap;

/// What an IP header says of its packet.
struct Ip {
    family: &'static str,
    from: IpAddr,
    to: IpAddr,
    /// Of the payload, as declared, since the tracer keeps only the start of a packet.
    length: usize,
    protocol: IpNumber,
}

pub fn describe(ether_type: Option<u16>, bytes: &[u8]) -> String {
    let frame = pcap::frame(ether_type, bytes);
    let Ok(packet) = LaxSlicedPacket::from_ethernet(&frame) else {
        return "[|ether]".to_owned();
    };
    let ip = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => Ip {
            family: "IP",
            from: ip.header().source_addr().into(),
            to: ip.header().destination_addr().into(),
            length: usize::from(ip.header().total_len()).saturating_sub(ip.header().slice().len()),
            protocol: ip.payload().ip_number,
        },
        Some(LaxNetSlice::Ipv6(ip)) => Ip {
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
                frame.len() - pcap::ETHERNET_HEADER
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
    let known = Some(arp.target_hw_addr()).filter(|bytes| bytes.iter().any(|&byte| byte != 0));
    let known = known
        .map(|bytes| format!(" ({})", hardware(bytes)))
        .unwrap_or_default();
    match arp.operation().0 {
        1 => format!("Request who-has {target}{known} tell {sender}"),
        2 => format!("Reply {sender} is-at {}", hardware(arp.sender_hw_addr())),
        other => format!("operation {other}"),
    }
}

fn describe_ip(
    Ip {
        family,
        from,
        to,
        length,
        protocol,
    }: Ip,
    transport: Option<&TransportSlice<'_>>,
) -> String {
    let ends =
        |source: u16, destination: u16| format!("{family} {from}.{source} > {to}.{destination}");
    match transport {
        Some(TransportSlice::Tcp(tcp)) => {
            format!(
                "{}: {}",
                ends(tcp.source_port(), tcp.destination_port()),
                describe_tcp(tcp, length.saturating_sub(tcp.header_len()))
            )
        }
        Some(TransportSlice::Udp(udp)) => {
            format!(
                "{}: UDP, length {}",
                ends(udp.source_port(), udp.destination_port()),
                udp.length().saturating_sub(8)
            )
        }
        Some(TransportSlice::Icmpv4(icmp)) => {
            let [a, b, c, d] = icmp.bytes5to8();
            let echo = |way| {
                format!(
                    "echo {way}, id {}, seq {}",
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
    let options = name_options(tcp);
    if !options.is_empty() {
        parts.push(format!("options [{}]", options.join(",")));
    }
    parts.push(format!("length {length}"));
    parts.join(", ")
}

fn name_options(tcp: &TcpSlice<'_>) -> Vec<String> {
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

/// `text` with the numbers in its last `A -> B` replaced by the names of those TCP states.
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
