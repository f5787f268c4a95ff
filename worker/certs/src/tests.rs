//! Checks that this release opens the store of every earlier one. No file in `formats/` is ever edited.

use std::{fs, path::Path, process::Command};

use conf::Issuer;

use crate::{
    acme::SavedAccount,
    entry::Entry,
    listing::{list, local_root},
    local::Root,
    record::{ChallengeKind, unix_now},
    store::Dir,
};

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/1");

#[test]
fn the_first_format_gives_its_account_certificates_back_off_and_order() {
    let store = Dir::new(VERSION_1.as_ref(), VERSION_1.as_ref());
    let authority = store.acme_authority("https://127.0.0.1:9400/dir");
    assert!(SavedAccount::parse(&authority.read("account.json").unwrap().unwrap()).is_some());

    let (issued, damage) = Entry::load(&authority, "www.example.com", Issuer::Acme);
    assert!(damage.is_none() && issued.certificate.is_some_and(|it| it.identity.chain.len() == 2));
    assert!(issued.record.window.as_ref().unwrap().contains(&issued.record.due(unix_now())));
    assert_eq!(issued.record.challenge, Some(ChallengeKind::Http));

    let failing = Entry::load(&authority, "*.example.com", Issuer::Acme).0;
    assert!(failing.status().last_error.unwrap().contains("no token") && failing.status().failures > 0);
    let order = failing.record.order.unwrap();
    assert!(order.challenge == ChallengeKind::Dns && rcgen::KeyPair::from_pem(&order.key).is_ok());

    let names: Vec<_> = list(VERSION_1.as_ref(), None).unwrap().into_iter().map(|status| status.name).collect();
    assert_eq!(names, ["*.example.com", "www.example.com", "app.localhost"]);
}

#[test]
fn the_first_format_keeps_its_local_authority() {
    let copy = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-rT").args([Path::new(VERSION_1), copy.path()]).status().unwrap().success());
    let store = Dir::new(copy.path(), copy.path());
    let _lock = store.open_for_writing().unwrap();
    let (root, _) = Root::open(&store.local_authority(), &["app.localhost".into()]).unwrap();
    let (entry, _) = Entry::load(&store.local_authority(), "app.localhost", Issuer::Local);
    assert!(root.has_issued(&entry.certificate.unwrap()));
    let kept = fs::read_to_string(Path::new(VERSION_1).join("local/authority.pem")).unwrap();
    assert!(kept.ends_with(&local_root(VERSION_1.as_ref()).unwrap().unwrap()));
}
