//! The RFC 9113 suite of the httpwg-cli crate.

use crate::{
    harness::{App, Server},
    tls::try_shell,
};

const CASES: usize = 107;

#[test]
fn every_case_passes() {
    // Many cases need a server that reads the whole request before it answers.
    let app = App::listen().saying("hello");
    let server = Server::proxying(&app, "");
    let line = "RUST_BACKTRACE=0 RUST_LOG=httpwg=debug httpwg --address $ADDR --connect-timeout 30000 --frame-timeout 10000 2>&1";
    let report = String::from_utf8(try_shell(&server, line).stdout).unwrap();

    let failures: Vec<_> =
        report.split("Test failed: ").skip(1).map(|rest| rest.lines().take(3).collect::<String>()).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    // The suite treats its own timeout as a close, and so could pass a case that the server has ignored.
    assert!(!report.contains("timed out reading frame"), "{report}");
    // A case that panics reports no result, so the passes are counted.
    assert_eq!(report.matches("Test passed: ").count(), CASES, "{report}");
}
