//! Shows that the configured `header_timeout` closed a connection, without measuring any time.

use std::io::{ErrorKind, Read};

use super::{Conn, Server};

/// Stalls a connection on a server with a short `header_timeout`, and passes it to `expect_timeout`. Returns that
/// server, whose log the caller may check. `start` starts a server with the given `header_timeout`.
///
/// A close alone proves nothing, because the default timeout also expires within [`super::PATIENCE`]. So a control
/// connection stalls first, on a server with a timeout of an hour, and must still be open at the end.
#[track_caller]
pub fn assert_header_timeout<C>(
    start: impl Fn(&str) -> Server,
    stall: impl Fn(Conn) -> C,
    expect_timeout: impl FnOnce(C),
) -> Server {
    let control_server = start("1h");
    let conn = control_server.connect();
    let mut control = conn.writer();
    let _stalled = stall(conn);
    control_server.sync_workers();

    let server = start("2s");
    expect_timeout(stall(server.connect()));

    control_server.sync_workers();
    control.stream().set_nonblocking(true).unwrap();
    let read = control.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert_eq!(read, Err(ErrorKind::WouldBlock), "the connection also closes with a header_timeout of an hour");
    server
}
