//! Tests the channel between two processes.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use super::*;
use crate::message::*;

fn pair<Out: Serialize + DeserializeOwned>() -> (Channel<Out, ToWorker>, Channel<ToWorker, ToMaster>) {
    let (worker, master) = UnixStream::pair().unwrap();
    (Channel::new(worker.into()), Channel::new(master.into()))
}

/// Returns a descriptor from which `byte` can be read.
fn marked(byte: u8) -> OwnedFd {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&[byte]).unwrap();
    reader.into()
}

fn marks(descriptors: Vec<OwnedFd>) -> Vec<u8> {
    let mark = |descriptor| {
        let mut byte = [0];
        File::from(descriptor).read_exact(&mut byte).unwrap();
        byte[0]
    };
    descriptors.into_iter().map(mark).collect()
}

#[test]
fn descriptors_stay_with_their_message_across_partial_writes() {
    let (mut worker, mut master) = pair();
    let sent = [(0, vec![]), (700_000, vec![1, 2]), (3, vec![]), (3, vec![3]), (40_000, vec![4])];
    for (size, bytes) in &sent {
        worker.send(&ToMaster::Failed("x".repeat(*size)), bytes.iter().copied().map(marked).collect()).unwrap();
    }
    let mut received = Vec::new();
    while worker.has_output() {
        _ = worker.flush();
        while let Some((ToMaster::Failed(text), descriptors)) = master.receive().unwrap() {
            received.push((text.len(), marks(descriptors)));
        }
    }
    assert_eq!(received, sent);
}

#[test]
fn an_unknown_message_is_skipped_with_its_descriptors() {
    let (mut worker, mut master) = pair();
    worker.send(&"from_the_future".to_owned(), vec![marked(1)]).unwrap();
    worker.send(&"pong".to_owned(), vec![marked(2)]).unwrap();
    worker.flush().unwrap();
    let (message, descriptors) = master.receive().unwrap().unwrap();
    assert_eq!((message, marks(descriptors)), (ToMaster::Pong, vec![2]));
}

#[test]
fn the_last_messages_of_a_dead_peer_come_before_the_end() {
    let (mut worker, mut master) = pair();
    master.send(&ToWorker::Ping, vec![]).unwrap();
    master.flush().unwrap();
    worker.send(&ToMaster::Ready, vec![]).unwrap();
    worker.flush().unwrap();
    drop(worker);
    assert_eq!(master.receive().unwrap().unwrap().0, ToMaster::Ready);
    assert_eq!(master.receive().unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn optional_messages_give_way_to_control_messages() {
    let (mut worker, mut master) = pair();
    let optional = ToMaster::Failed("x".repeat(CONGESTED_BYTES / 4));
    (0..100).for_each(|_| worker.send_optional(&optional).unwrap());
    worker.send(&ToMaster::Pong, vec![]).unwrap();
    let mut received = Vec::new();
    while worker.has_output() {
        _ = worker.flush();
        received.extend(std::iter::from_fn(|| master.receive().unwrap()).map(|(message, _)| message));
    }
    assert_eq!((received.len(), received.last()), (5, Some(&ToMaster::Pong)));
}

#[test]
fn a_queue_that_overflows_fails_the_channel() {
    let (mut worker, _master) = pair();
    let descriptor = Rc::new(marked(1));
    let descriptors = vec![descriptor; MAX_DESCRIPTORS];
    let taken = (0..100).take_while(|_| worker.send_shared(&ToMaster::Pong, descriptors.clone()).is_ok()).count();
    assert_eq!(taken * MAX_DESCRIPTORS, MAX_QUEUED_DESCRIPTORS);
    assert_eq!(worker.receive().unwrap_err().to_string(), NOT_READING);
}

#[test]
fn a_frame_of_another_version_or_of_a_huge_size_is_refused_by_its_header() {
    for header in [[9, 0, 0, 0, 0, 1], [VERSION, 0, 255, 255, 255, 255]] {
        let (mut raw, master) = UnixStream::pair().unwrap();
        raw.write_all(&header).unwrap();
        let error = Channel::<ToWorker, ToMaster>::new(master.into()).receive().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_channel_resumes_in_the_middle_of_a_message() {
    let (mut worker, mut master) = pair();
    let message = ToMaster::Failed("x".repeat(700_000));
    worker.send(&message, vec![]).unwrap();
    worker.send(&ToMaster::Pong, vec![marked(1)]).unwrap();
    _ = worker.flush();
    assert!(master.receive().unwrap().is_none());

    let (sending, receiving) = (worker.save(), master.save());
    let mut worker = Channel::<ToMaster, ToWorker>::resume(worker.socket, sending);
    let mut master = Channel::<ToWorker, ToMaster>::resume(master.socket, receiving);
    let mut received = Vec::new();
    while worker.has_output() {
        _ = worker.flush();
        received.extend(std::iter::from_fn(|| master.receive().unwrap()).map(|(message, _)| message));
    }
    assert_eq!(received, [message, ToMaster::Pong]);
}
