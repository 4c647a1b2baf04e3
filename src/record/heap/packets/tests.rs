//! Packets give back the calls and the times that went into them.

use super::*;
use crate::input::formats::perf::heap_calls::storage::StepUnpacker;
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError};
use crate::model::random::SeededRandom;

/// The code for how a packet is stored, and its body.
fn parts(packet: &Packet) -> (u64, &[u8]) {
    let mut header = Leb128Reader(&packet.bytes);
    let [_, _, storage] = [(); 3].map(|()| header.next().ok().unwrap());
    (storage, header.bytes().ok().unwrap())
}

/// The time and the site of calls that are repetitive, then random, and then repetitive again.
fn calls() -> Vec<(u64, u32)> {
    let (mut random, mut time) = (SeededRandom(1), 1 << 40);
    let call = |index: u32| {
        let longest = if index.is_multiple_of(50_000) {
            1 << 28
        } else {
            2000
        };
        time += random.below(longest);
        match index / 300_000 {
            1 => (time, random.below(10_000) as u32),
            _ => (time, index % 300),
        }
    };
    (0..1_000_000).map(call).collect()
}

fn encode(mut encoder: PacketEncoder, calls: &[(u64, u32)]) -> Vec<Packet> {
    let mut packets = Vec::new();
    for &(time, site) in calls {
        if encoder.is_full() {
            packets.extend(encoder.take());
        }
        encoder.enter(TaskId::main(1), time);
        encoder.allocate(site);
    }
    packets.extend(encoder.take());
    packets
}

fn decode(packets: &[Packet]) -> Result<Vec<(u64, u32)>, PacketError> {
    let (mut unpacker, mut calls) = (StepUnpacker::default(), Vec::new());
    for packet in packets {
        let (mut time, (storage, body)) = (packet.time, parts(packet));
        let steps = unpacker.unpack(storage, body)?;
        let mut steps = Leb128Reader(&steps);
        while steps.len() > 0 {
            let number = steps.next()?;
            match number & 3 {
                step::ALLOCATE => calls.push((time, (number >> 2) as u32)),
                step::WAIT => time += number >> 2,
                _ => assert_eq!(
                    [number >> 2, steps.next()?, steps.next()?],
                    [step::THREAD, 1, 1]
                ),
            }
        }
    }
    Ok(calls)
}

#[test]
fn every_call_comes_back_at_most_a_tick_early() {
    let calls = calls();
    for encoder in [PacketEncoder::new(0), PacketEncoder::of_log(0)] {
        let decoded = decode(&encode(encoder, &calls)).ok().unwrap();
        assert_eq!(decoded.len(), calls.len());
        for (&(time, site), (stored_time, stored_site)) in calls.iter().zip(decoded) {
            let tick = ((time - calls[0].0) / 256).clamp(10_000, 1_000_000);
            assert_eq!(site, stored_site);
            assert!((stored_time..=stored_time + tick).contains(&time));
        }
    }
}

#[test]
#[cfg(feature = "zstd")]
fn a_stream_begins_anew_only_for_another_level_and_cannot_be_read_from_its_middle() {
    let packets = encode(PacketEncoder::of_log(0), &calls());
    let is_start = |packet: &&Packet| parts(packet).0 == storage::STREAM_START;
    assert_eq!(packets.iter().filter(is_start).count(), 4);
    assert!(matches!(decode(&packets[1..]), Err(PacketError::Damage)));
}

#[test]
#[cfg(feature = "zstd")]
fn a_stream_that_gives_too_much_or_a_wait_that_is_out_of_range_is_damage() {
    let unpack = |waits: &[u64], steps: &[u8]| {
        let (mut list, mut body) = (Vec::new(), Vec::new());
        waits.iter().for_each(|&number| put(&mut list, number));
        put(&mut body, list.len() as u64);
        body.extend(list);
        body.extend(zstd::bulk::compress(steps, 1).unwrap());
        let outcome = StepUnpacker::default().unpack(storage::STREAM_START, &body);
        outcome.ok().map(|steps| steps.into_owned())
    };
    assert_eq!(unpack(&[1, 0], &[4, 8]), Some(vec![4, 2, 8]));
    assert_eq!(unpack(&[3, 0], &[4, 8]), None);
    assert_eq!(unpack(&[1, u64::MAX], &[4, 8]), None);
    assert_eq!(unpack(&[1], &[4, 8]), None);
    assert_eq!(unpack(&[], &vec![0; 1 << 20]), None);
}
