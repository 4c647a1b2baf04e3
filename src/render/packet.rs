//! Network frames in one line each, in the manner of `tcpdump -nn -t`.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TcpOptionElement, TcpSlice, TransportSlice};

pub fn describe(ether_type: Option<u16>, bytes: &[u8]) -> String {
    let frame = super::pcap::frame(ether_type, bytes);
    let Ok(packet) = LaxSlicedPacket::from_ethernet(&frame) else { return "[|ether]".to_owned() };
    // The length is what the IP header declares, since the tracer keeps only the start of a packet.
    let (family, from, to, length, protocol): (_, IpAddr, IpAddr, _, _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            let header = ip.header();
            let length = usize::from(header.total_len()).saturating_sub(header.slice().len());
            ("IP", header.source_addr().into(), header.destination_addr().into(), length, ip.payload().ip_number)
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            let header = ip.header();
            let length = usize::from(header.payload_length()).saturating_sub(ip.extensions().slice().len());
            ("IP6", header.source_addr().into(), header.destination_addr().into(), length, ip.payload().ip_number)
        }
        Some(LaxNetSlice::Arp(arp)) => {
            let address = |bytes: &[u8]| {
                <[u8; 4]>::try_from(bytes).map_or("?".to_owned(), |four| Ipv4Addr::from(four).to_string())
            };
            let sender = address(arp.sender_protocol_addr());
            let target = address(arp.target_protocol_addr());
            let hardware = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
            let known = Some(arp.target_hw_addr()).filter(|bytes| bytes.iter().any(|&byte| byte != 0));
            let known = known.map(|bytes| format!(" ({})", hardware(bytes))).unwrap_or_default();
            let what = match arp.operation().0 {
                1 => format!("Request who-has {target}{known} tell {sender}"),
                2 => format!("Reply {sender} is-at {}", hardware(arp.sender_hw_addr())),
                other => format!("operation {other}"),
            };
            return format!("ARP, {what}, length {}", frame.len() - 14);
        }
        None => {
            return format!("ethertype {:#06x}, length {}", u16::from_be_bytes([frame[12], frame[13]]), frame.len());
        }
    };
    let ends = |source: u16, destination: u16| format!("{family} {from}.{source} > {to}.{destination}");
    match &packet.transport {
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
            let echo =
                |way| format!("echo {way}, id {}, seq {}", u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
            let what = match icmp.type_u8() {
                0 => echo("reply"),
                8 => echo("request"),
                3 => format!("unreachable, code {}", icmp.code_u8()),
                other => format!("type {other}, code {}", icmp.code_u8()),
            };
            format!("{family} {from} > {to}: ICMP {what}, length {length}")
        }
        Some(TransportSlice::Icmpv6(icmp)) => {
            format!("{family} {from} > {to}: ICMP6, type {}, length {length}", icmp.type_u8())
        }
        _ => format!("{family} {from} > {to}: ip-proto-{} {length}", protocol.0),
    }
}

fn describe_tcp(tcp: &TcpSlice<'_>, length: usize) -> String {
    let bits = [tcp.fin(), tcp.syn(), tcp.rst(), tcp.psh(), tcp.ack(), tcp.urg(), tcp.ece(), tcp.cwr()];
    let flags: String = "FSRP.UEW".chars().zip(bits).filter(|flag| flag.1).map(|flag| flag.0).collect();
    let mut parts = vec![format!("Flags [{}]", if flags.is_empty() { "none" } else { &flags })];
    let sequence = tcp.sequence_number();
    if length > 0 {
        parts.push(format!("seq {sequence}:{}", sequence.wrapping_add(length as u32)));
    } else if tcp.syn() || tcp.fin() || tcp.rst() {
        parts.push(format!("seq {sequence}"));
    }
    parts.extend(tcp.ack().then(|| format!("ack {}", tcp.acknowledgment_number())));
    parts.push(format!("win {}", tcp.window_size()));
    parts.extend(tcp.urg().then(|| format!("urg {}", tcp.urgent_pointer())));
    let mut options = tcp.options_iterator();
    let mut named = Vec::new();
    while let Some(option) = (options.rest().first() != Some(&0)).then(|| options.next()).flatten() {
        named.push(match option {
            Ok(TcpOptionElement::Noop) => "nop".to_owned(),
            Ok(TcpOptionElement::MaximumSegmentSize(size)) => format!("mss {size}"),
            Ok(TcpOptionElement::WindowScale(shift)) => format!("wscale {shift}"),
            Ok(TcpOptionElement::SelectiveAcknowledgementPermitted) => "sackOK".to_owned(),
            Ok(TcpOptionElement::SelectiveAcknowledgement(first, more)) => {
                let blocks: Vec<_> =
                    [first].iter().chain(more.iter().flatten()).map(|(a, b)| format!("{{{a}:{b}}}")).collect();
                format!("sack {} {}", blocks.len(), blocks.concat())
            }
            Ok(TcpOptionElement::Timestamp(value, echo)) => format!("TS val {value} ecr {echo}"),
            Err(_) => "unknown".to_owned(),
        });
    }
    named.extend((!options.rest().is_empty()).then(|| "eol".to_owned()));
    parts.extend((!named.is_empty()).then(|| format!("options [{}]", named.join(","))));
    parts.push(format!("length {length}"));
    parts.join(", ")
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
    let name = |number: &str| number.parse::<usize>().ok().map(|state| STATES.get(state).copied().unwrap_or("Unknown"));
    let named = text.rsplit_once(" -> ").and_then(|(left, to)| {
        let head = left.trim_end_matches(|c: char| c.is_ascii_digit());
        Some(format!("{head}{} -> {}", name(&left[head.len()..])?, name(to)?))
    });
    named.unwrap_or(text)
}
