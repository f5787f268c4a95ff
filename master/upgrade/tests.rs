//! Checks that this release can read and write again what every earlier release has written. No file in `formats/` is
//! ever edited: a release that adds to a format adds a directory.

use std::{fs, os::unix::net::UnixStream};

use ipc::{ToMaster, ToWorker, metrics::Totals};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{child::ChildChannel, control::Request, supervisor::Outcome};

/// Reads the file of this name from each release's directory.
fn pinned(name: &str) -> Vec<String> {
    let releases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/master/upgrade/formats")).unwrap();
    releases.map(|release| fs::read_to_string(release.unwrap().path().join(name)).unwrap()).collect()
}

/// Asserts that `new` equals `old`, apart from keys that it adds.
fn assert_covers(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(old) if new.is_object() => {
            old.iter().for_each(|(key, old)| assert_covers(&new[key], old, &format!("{path}.{key}")));
        }
        Value::Array(old) if new.as_array().is_some_and(|new| new.len() == old.len()) => {
            old.iter().enumerate().for_each(|(index, old)| assert_covers(&new[index], old, path));
        }
        // A `Time` has a resolution of one microsecond.
        Value::Number(nanos) if path.ends_with(".nanos") => {
            assert_eq!(new.as_u64().map(|new| new / 1000), nanos.as_u64().map(|old| old / 1000), "at {path}");
        }
        _ => assert_eq!(new, old, "at {path}"),
    }
}

fn assert_kept<T: Serialize + DeserializeOwned>(name: &str) {
    for old in serde_json::Deserializer::from_str(&pinned(name).concat()).into_iter().map(Result::unwrap) {
        let read = T::deserialize(&old).unwrap_or_else(|error| panic!("{name}: {old}: {error}"));
        assert_covers(&json!(read), &old, name);
    }
}

#[test]
fn the_messages_of_every_release_keep_their_meaning() {
    assert_kept::<ToWorker>("to_worker.json");
    assert_kept::<ToMaster>("to_master.json");
    assert_kept::<Totals>("totals.json");
    assert_kept::<Request>("requests.json");
    assert_kept::<Outcome>("outcomes.json");
}

#[test]
fn the_state_of_every_release_is_taken_over_whole() {
    assert_kept::<ConfigSource>("sources.json");
    for text in pinned("state") {
        let old = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
        assert_covers(&json!(read_state(text.as_bytes()).unwrap()), &old, "state");
    }
}

#[test]
fn a_frame_keeps_its_form_and_may_bring_fields_from_a_later_release() {
    let (mut worker, master) = UnixStream::pair().unwrap();
    let mut channel = ChildChannel::new(master.into());
    channel.send(&ToWorker::Ping, vec![memory_file().unwrap().into()]).and_then(|()| channel.flush()).unwrap();
    let mut frame = [0; 12];
    worker.read_exact(&mut frame).unwrap();
    assert_eq!(&frame, b"\x01\x01\0\0\0\x06\"ping\"");

    worker.write_all(b"\x01\0\0\0\0\x17{\"counted\":{\"later\":1}}").unwrap();
    assert_eq!(channel.receive().unwrap().unwrap().0, ToMaster::UnaskedSnapshot(Box::default()));
}
