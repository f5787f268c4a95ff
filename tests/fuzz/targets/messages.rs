//! What the master reads from a worker. An input is sent as it is, and again with each line in a frame of its own.

#![no_main]

use std::{
    fs::File,
    io::{ErrorKind, Write},
    iter,
    os::{fd::AsFd, unix::net::UnixStream},
};

use fastrand::Rng;
use ipc::{
    Channel, ToMaster, ToWorker,
    metrics::{Histogram, Traffic},
};
use turnpike_fuzz::input;

type Master = Channel<ToWorker, ToMaster>;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (raw, mut random) = (input::stretched(input), input::choices(input));
    let frame = |line: &[u8]| [&[1, 0], &(line.len() as u32).to_be_bytes()[..], line].concat();
    let framed = raw.split(|&byte| byte == b'\n').take(16).flat_map(frame).collect();
    for wire in [raw, framed] {
        let (messages, is_broken) = model(&wire);
        assert_eq!(receive_in_pieces(&wire, &mut random), (messages.clone(), is_broken));
        check_sent_again(&messages, &mut random);
        check_sums(&messages);
    }
});

/// The reference parser. Returns the messages, and whether an invalid header, which must end the channel, follows them.
fn model(mut wire: &[u8]) -> (Vec<ToMaster>, bool) {
    let mut messages = Vec::new();
    while let Some(&[version, _, a, b, c, d]) = wire.split_off(..6) {
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if version != 1 || length > 32 << 20 {
            return (messages, true);
        }
        let Some(json) = wire.split_off(..length) else { break };
        messages.extend(serde_json::from_slice(json).ok());
    }
    (messages, false)
}

/// Receives `wire` in random pieces. Now and then the channel is saved and restored, as in an upgrade of the master.
fn receive_in_pieces(mut wire: &[u8], random: &mut Rng) -> (Vec<ToMaster>, bool) {
    let (mut worker, master) = UnixStream::pair().unwrap();
    let (mut master, mut messages) = (Master::new(master.into()), Vec::new());
    while !wire.is_empty() {
        let most = wire.len().min(random.choice([3, 40, 32 << 10]).unwrap());
        worker.write_all(wire.split_off(..random.usize(1..=most)).unwrap()).unwrap();
        loop {
            match master.receive() {
                Ok(Some((message, descriptors))) if descriptors.is_empty() => messages.push(message),
                Ok(None) => break,
                Err(error) if error.kind() == ErrorKind::InvalidData => return (messages, true),
                other => panic!("{other:?}"),
            }
            if random.u8(..4) == 0 {
                master = Master::resume(master.as_fd().try_clone_to_owned().unwrap(), master.save());
            }
        }
    }
    (messages, false)
}

/// Checks that each parsed message can be sent again, and arrives unchanged with its own descriptors.
fn check_sent_again(messages: &[ToMaster], random: &mut Rng) {
    if messages.is_empty() {
        return;
    }
    let (worker, master) = UnixStream::pair().unwrap();
    let (mut worker, mut master) = (Channel::<ToMaster, ToWorker>::new(worker.into()), Master::new(master.into()));
    let sent: Vec<_> = messages.iter().map(|message| (message.clone(), random.usize(..3))).collect();
    for (message, count) in &sent {
        worker.send(message, (0..*count).map(|_| File::open("/dev/null").unwrap().into()).collect()).unwrap();
    }
    let mut received = Vec::new();
    while worker.has_output() {
        _ = worker.flush();
        received.extend(iter::from_fn(|| master.receive().unwrap()).map(|(message, all)| (message, all.len())));
    }
    assert_eq!(received, sent);
}

/// Checks that the master's totals stay bounded and readable, whatever a worker reports.
fn check_sums(messages: &[ToMaster]) {
    let (mut sum, mut responses) = (Traffic::default(), 0u64);
    for message in messages {
        let (ToMaster::Snapshot(snapshot) | ToMaster::UnaskedSnapshot(snapshot)) = message else { continue };
        for traffic in snapshot.sites.values().chain(snapshot.upstreams.values().map(|upstream| &upstream.answers)) {
            sum.add(traffic);
            responses = traffic.statuses.iter().fold(responses, |sum, &(_, count)| sum.wrapping_add(count));
        }
    }
    assert!(sum.statuses.is_sorted_by(|a, b| a.0 < b.0) && sum.statuses.iter().all(|it| (100..600).contains(&it.0)));
    assert_eq!(sum.responses(..), responses);
    assert!(sum.latency.buckets.len() <= Histogram::BOUNDS_US.len() + 1);
    let observations = sum.latency.buckets.iter().copied().fold(0, u64::wrapping_add);
    assert_eq!(sum.latency.cumulative().last(), Some(&observations));
}
