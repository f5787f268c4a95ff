//! A whole HTTP/2 connection. The first byte chooses our role, and whether the peer sends the frames of the input or is
//! the oracle, with the input as the script of their conversation.

#![no_main]

use h2::frame::Frame;
use turnpike_fuzz::{
    h2_properties::{
        blocks::List,
        conversation::{delivers_all, exchanges, sorted},
        endpoint::Ours,
        wire::*,
    },
    input,
    oracle::{self, OracleEndpoint},
    proto::h2::{PREFACE, Role},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[mode, seed], rest)) = input.split_first_chunk() else { return };
    let role = if mode & 1 == 0 { Role::Server } else { Role::Client };
    if mode & 6 == 6 { converse(role, mode >> 3, seed, rest) } else { take_any_frames(role, input, rest) }
});

fn converse(role: Role, variant: u8, seed: u8, script: &[u8]) {
    let messages @ [requests, responses] = &exchanges(u64::from_le_bytes([seed, variant, 0, 0, 0, 0, 0, 0]));
    let table_size = [4096, 0, 200, 65_536][usize::from(variant & 3)];
    if role == Role::Server {
        let mut client = OracleEndpoint::new(Role::Client, requests, table_size);
        delivers_all([&mut client, &mut Ours::new(role, responses)], messages, script);
    } else {
        let mut server = OracleEndpoint::new(Role::Server, responses, table_size);
        delivers_all([&mut Ours::new(role, requests), &mut server], messages, script);
    }
}

fn take_any_frames(role: Role, input: &[u8], frames: &[u8]) {
    let (wire, mut random) = ([handshake(role), input::h2_frames(frames)].concat(), input::choices(input));
    let transcript = does_not_depend_on_splits(role, &wire, &mut random);
    heads_agree(role, &wire, &transcript);
    for Transcript { sent, .. } in [transcript, holds_while_owners_act(role, &wire, &mut random)] {
        let frames = if role == Role::Client { sent.strip_prefix(PREFACE).unwrap() } else { &sent };
        assert!(!oracle::read_frames(frames).1, "the oracle refuses {}", sent.escape_ascii());
    }
}

/// Checks that a head which both sides accept is the same head, and that no body holds a byte that the oracle has not
/// seen.
fn heads_agree(role: Role, wire: &[u8], transcript: &Transcript) {
    let (frames, has_failed) = oracle::read_frames(wire.strip_prefix(PREFACE).unwrap_or(wire));
    let (mut heads, mut bodies) = (std::collections::HashMap::new(), std::collections::HashMap::<_, Vec<u8>>::new());
    for frame in frames {
        match frame {
            Frame::Data(data) => bodies.entry(u32::from(data.stream_id())).or_default().extend(data.payload()),
            Frame::Headers(headers) => {
                let (id, list) = (u32::from(headers.stream_id()), oracle::header_list(headers));
                if role == Role::Server || !value(&list, ":status").starts_with('1') {
                    heads.entry(id).or_insert(list);
                }
            }
            _ => {}
        }
    }
    for (id, ours) in &transcript.received {
        let is_taken = !["Malformed(", "Refused("].iter().any(|defect| ours.start.starts_with(defect))
            && (role == Role::Server || ours.start.as_str() >= "200");
        let Some(theirs) = heads.get(id).filter(|_| is_taken) else { continue };
        let start = match role {
            Role::Server => format!("{} {}", value(theirs, ":method"), value(theirs, ":path")),
            Role::Client => value(theirs, ":status"),
        };
        assert_eq!((&ours.start, plain_fields(&ours.fields)), (&start, plain_fields(theirs)));
        assert!(has_failed || bodies.remove(id).unwrap_or_default().starts_with(&ours.body));
    }
}

fn value(list: &List, name: &str) -> String {
    let field = list.iter().find(|field| field.0 == name.as_bytes());
    field.map(|(_, value)| String::from_utf8_lossy(value).trim_ascii().into()).unwrap_or_default()
}

/// Returns the list without the fields that our codec joins, moves or drops.
fn plain_fields(list: &List) -> List {
    let is_plain = |name: &[u8]| !name.starts_with(b":") && !name.starts_with(b"proxy-") && name != b"cookie";
    let plain = sorted(list).into_iter().filter(|(name, _)| is_plain(name));
    plain.map(|(name, value)| (name, value.trim_ascii().into())).collect()
}
