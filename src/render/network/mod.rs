//! The network packets that a trace captured, as a pcap file or as tcpdump's text.

pub(crate) mod pcap;
pub(super) mod tcpdump;
