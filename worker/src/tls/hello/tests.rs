//! Tests the ClientHello reader.

use std::sync::Arc;

use rustls::{ClientConnection, crypto::aws_lc_rs::default_provider};

use super::{properties::*, *};
use crate::tls::Connector;

fn from_rustls(name: &str) -> Vec<u8> {
    let (connector, mut wire) = (Connector::new(Arc::new(default_provider()), None, None, None), Vec::new());
    let mut client = ClientConnection::new(connector.config, name.to_owned().try_into().unwrap()).unwrap();
    client.write_tls(&mut wire).unwrap();
    wire
}

/// Builds a hello of TLS 1.0 with these server names, one in each extension.
fn ancient(names: &[&str]) -> Vec<u8> {
    let vector = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let extension = |name: &&str| [vec![0, 0], vector(&vector(&[vec![0], vector(name.as_bytes())].concat()))].concat();
    let extensions: Vec<_> = names.iter().flat_map(extension).collect();
    let extensions = if names.is_empty() { Vec::new() } else { vector(&extensions) };
    let body = [&[3, 1][..], &[7; 32], &[0, 0, 2, 0, 0x2f, 1, 0], &extensions].concat();
    in_records(&[vec![1, 0], vector(&body)].concat(), 1 << 14)
}

fn name(wire: &[u8]) -> Result<Option<String>, HelloError> {
    check(wire);
    parse(wire).map(|hello| hello.expect("it is complete").server_name.map(String::from))
}

#[test]
fn the_name_is_found_in_any_version_and_spelling() {
    assert_eq!(name(&from_rustls("mail.example.com")), Ok(Some("mail.example.com".into())));
    assert_eq!(name(&from_rustls("192.0.2.1")), Ok(None));
    assert_eq!(name(&ancient(&["Mail.Example.COM."])), Ok(Some("mail.example.com".into())));
    assert_eq!(name(&ancient(&[])), Ok(None));
    let early_data = [from_rustls("a.test"), vec![23, 3, 3, 0, 1, 0]].concat();
    assert_eq!(name(&early_data), Ok(Some("a.test".into())));
}

#[test]
fn a_name_that_the_backend_could_read_otherwise_is_refused() {
    for names in [&["a.test", "b.test"][..], &["a.test\0.b.test"], &[""], &["a b"]] {
        assert_eq!(name(&ancient(names)), Err(HelloError::Malformed), "{names:?}");
    }
}

#[test]
fn what_cannot_become_a_hello_is_refused_by_its_first_bytes() {
    assert_eq!(parse(b"G"), Err(HelloError::NotTls));
    assert_eq!(parse(&[22, 3, 1, 0, 9, 2]), Err(HelloError::NotTls));
    assert_eq!(parse(&[22, 3, 1, 0, 9, 1, 1, 0, 0]), Err(HelloError::TooLong));
    let trickle = in_records(&[&[1, 0, 0x3f, 0][..], &[0; 0x3f00]].concat(), 1);
    assert_eq!(name(&trickle), Err(HelloError::TooLong));
}

#[test]
fn no_damage_breaks_a_rule() {
    let mut random = fastrand::Rng::with_seed(19);
    let message = &ancient(&["a.test"])[5..];
    for _ in 0..3000 {
        let mut wire = in_records(message, random.usize(1..100));
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..wire.len());
            wire[at] = if random.bool() { random.u8(..) } else { wire[at] ^ 1 };
        }
        check(&wire);
    }
}
