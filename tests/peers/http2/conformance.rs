//! The RFC 9113 suite of the httpwg-cli crate.

use crate::{
    harness::{App, Server},
    tls::try_shell,
};

const CASES: usize = 107;

/// The fault is refused, but `h2` says PROTOCOL_ERROR where the suite wants a more exact code. Section 5.4 allows that:
/// "a generic error code (such as PROTOCOL_ERROR or INTERNAL_ERROR) can always be used in place of more specific" ones.
const GENERIC_CODE: [&str; 14] = [
    "invalid header block fragment",
    "closed sends headers frame",
    "closed sends headers frame after rst stream",
    "half closed remote sends data frame",
    "half closed remote sends headers frame",
    "sends data frame on invalid stream state",
    "sends ping frame with invalid length",
    "sends priority frame with invalid length",
    "sends rst stream frame with invalid length",
    "sends settings frame with ack and payload",
    "sends settings frame with invalid length",
    "sends settings initial window size with exceeded max window size value",
    "sends settings initial window size with invalid value",
    "sends window update frame with invalid length",
];

/// Section 8.1 calls such a request malformed. But `h2` drops the field and does not tell us, so it is served without.
const PSEUDO_TRAILER: &str = "sends headers frame with pseudo header in trailer";

/// The suite says GOAWAY, and then wants a PING answered. With no stream left we close, which section 6.8 allows, so
/// it passes only if both come in one read.
const PING_AFTER_GOAWAY: &str = "sends goaway frame with unknown error code";

#[test]
fn every_case_passes_but_for_those_explained_here() {
    // Many cases need a server that reads the whole request before it answers.
    let app = App::listen().saying("hello");
    let server = Server::proxying(&app, "");
    let line = "RUST_BACKTRACE=0 RUST_LOG=httpwg=debug httpwg --address $ADDR --connect-timeout 30000 --frame-timeout 10000 2>&1";
    let report = String::from_utf8(try_shell(&server, line).stdout).unwrap();

    let verdicts = |word| report.split(word).skip(1).map(|text| text.split_once('\n').unwrap());
    let name = |title: &str| title.rsplit(":: ").next().unwrap().to_owned();
    let mut seen: Vec<_> = verdicts("Test passed: ").map(|(title, _)| name(title)).collect();
    for (title, rest) in verdicts("Test failed: ") {
        let (case, cause) = (name(title), rest.trim_start().lines().next().unwrap());
        let is_generic = GENERIC_CODE.contains(&&*case) && cause.contains("but got ProtocolError");
        assert!(is_generic || case == PSEUDO_TRAILER, "{title}: {cause}");
        seen.push(case);
    }
    // The suite takes its own timeout for a close, and so may pass a fault that the server has ignored.
    let after_timeout = report.split_once("timed out reading frame").map_or("", |(_, rest)| rest);
    for title in after_timeout.lines().filter(|line| line.contains("Test passed: ")) {
        assert_eq!(name(title), PSEUDO_TRAILER, "it has passed only by a timeout");
    }
    // A case that panics gives no verdict.
    assert_eq!(seen.iter().filter(|case| *case != PING_AFTER_GOAWAY).count(), CASES - 1, "{report}");
}
