//! The load generator for HTTP/3, since no packaged h2load has it. It checks every response.

use std::{
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use quinn_proto::{ClientConfig, Dir, ReadError, StreamEvent, StreamId, VarInt};

use crate::{
    client::Client,
    harness::{
        PATIENCE,
        h3::{CONTROL_START, code, decode_section, frame, split_frame},
        quic::{QuicConn, wait_readable},
    },
    load::LoadResult,
};

/// The connections of a load, and the requests that each keeps in flight for a small file. They are h2load's.
pub const CONNECTIONS: usize = 16;
const STREAMS: usize = 8;
/// The most idle connections. Opening more would take so long that the first would time out.
pub const MAX_IDLE: usize = 2000;
/// Longer than the 100 ms that nginx waits before each probe of the path's MTU.
const SILENCE: Duration = Duration::from_millis(300);

/// Connections to one server, all driven by the calling thread.
pub struct Http3Load<'a> {
    client: &'a Client,
    config: ClientConfig,
    address: String,
    request: Vec<u8>,
    connections: Vec<Connection>,
    buffer: Vec<u8>,
    /// The latency of each response so far.
    times: Vec<Duration>,
}

struct Connection {
    quic: QuicConn,
    has_control_stream: bool,
    /// How many more requests it is to send.
    to_send: usize,
    /// When each request in flight was sent, and what has come of its response.
    in_flight: HashMap<StreamId, (Instant, Vec<u8>)>,
}

impl<'a> Http3Load<'a> {
    pub fn new(client: &'a Client, address: &str) -> Self {
        // RFC 9204, appendix A: GET, https, then :authority and :path with literal values.
        let target = client.target().as_bytes();
        let section = [b"\0\0\xd1\xd7\x50\x09localhost\x51", &[target.len() as u8][..], target].concat();
        let (config, request) = (client.quic_config(), frame(code::HEADERS, &section));
        Self {
            client,
            config,
            address: address.into(),
            request,
            connections: Vec::new(),
            buffer: vec![0; 1 << 16],
            times: Vec::new(),
        }
    }

    /// Opens more connections, a few at a time, and fetches once on each.
    pub fn open(&mut self, count: usize) -> Result<()> {
        for opened in (0..count).step_by(CONNECTIONS) {
            let first = self.connections.len();
            (0..CONNECTIONS.min(count - opened)).for_each(|_| self.connect());
            self.finish(first)?;
            self.turn(0, 1, Duration::ZERO)?;
        }
        self.settle()
    }

    /// Answers the server until it falls silent. A server with unacknowledged packets holds more memory, and one that has
    /// not finished probing the path's MTU sends smaller packets.
    fn settle(&mut self) -> Result<()> {
        let (deadline, mut heard_at) = (Instant::now() + PATIENCE, Instant::now());
        while heard_at.elapsed() < SILENCE {
            ensure!(Instant::now() < deadline, "a server keeps sending on idle connections");
            if self.turn(0, 1, SILENCE.saturating_sub(heard_at.elapsed()))? {
                heard_at = Instant::now();
            }
        }
        Ok(())
    }

    /// Fetches once more on each connection, which shows that the server has kept it.
    pub fn fetch_on_each(&mut self) -> Result<()> {
        while !self.connections.is_empty() {
            let first = self.connections.len().saturating_sub(CONNECTIONS);
            self.connections[first..].iter_mut().for_each(|connection| connection.to_send = 1);
            self.finish(first)?;
            self.connections.truncate(first);
        }
        Ok(())
    }

    /// Keeps the open connections busy for `length`.
    pub fn requests(&mut self, length: Duration) -> Result<LoadResult> {
        let (start, streams) = (Instant::now(), if self.client.expected_length() > 100 << 10 { 1 } else { STREAMS });
        self.times.clear();
        self.connections.iter_mut().for_each(|connection| connection.to_send = usize::MAX);
        while start.elapsed() < length {
            self.turn(0, streams, PATIENCE)?;
        }
        self.connections.iter_mut().for_each(|connection| connection.to_send = 0);
        self.finish(0)?;
        Ok(LoadResult::since(start, mem::take(&mut self.times), 0))
    }

    /// Connects for each request, with a full handshake, for `length`.
    pub fn handshakes(&mut self, length: Duration) -> Result<LoadResult> {
        let start = Instant::now();
        while start.elapsed() < length || !self.connections.is_empty() {
            while self.connections.len() < CONNECTIONS && start.elapsed() < length {
                self.connect();
            }
            self.turn(0, 1, PATIENCE)?;
            self.connections.retain(|connection| !connection.is_done());
        }
        Ok(LoadResult::since(start, mem::take(&mut self.times), 0))
    }

    fn connect(&mut self) {
        let mut quic = QuicConn::new(&self.config, &self.address, "localhost");
        quic.transmit();
        self.connections.push(Connection { quic, has_control_stream: false, to_send: 1, in_flight: HashMap::new() });
    }

    /// Runs the connections from `first` on until they have all their responses.
    fn finish(&mut self, first: usize) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.connections[first..].iter().all(Connection::is_done) {
            ensure!(Instant::now() < deadline, "a server did not answer over HTTP/3");
            self.turn(first, 1, Duration::from_secs(1))?;
        }
        Ok(())
    }

    /// Sends what is due on the connections from `first` on, waits, and reads. Returns whether a packet came.
    fn turn(&mut self, first: usize, streams: usize, patience: Duration) -> Result<bool> {
        let connections = &mut self.connections[first..];
        connections.iter_mut().try_for_each(|connection| connection.send(&self.request, streams))?;
        let sockets: Vec<_> = connections.iter().map(|connection| connection.quic.socket()).collect();
        let timeout = connections.iter_mut().map(|connection| connection.quic.timeout()).fold(patience, Duration::min);
        let readable = wait_readable(&sockets, timeout);
        for (connection, is_readable) in connections.iter_mut().zip(&readable) {
            if *is_readable || connection.quic.timeout().is_zero() {
                connection.quic.receive(&mut self.buffer);
                connection.read(self.client, &mut self.times)?;
                connection.send(&self.request, streams)?;
            }
        }
        Ok(readable.contains(&true))
    }
}

impl Connection {
    fn is_done(&self) -> bool {
        self.to_send == 0 && self.in_flight.is_empty()
    }

    fn send(&mut self, request: &[u8], streams: usize) -> Result<()> {
        let connection = &mut self.quic.connection;
        if !connection.is_handshaking() && !mem::replace(&mut self.has_control_stream, true) {
            let control = connection.streams().open(Dir::Uni).context("the handshake failed")?;
            connection.send_stream(control).write(&CONTROL_START)?;
        }
        while self.has_control_stream
            && self.to_send > 0
            && self.in_flight.len() < streams
            && let Some(id) = connection.streams().open(Dir::Bi)
        {
            ensure!(connection.send_stream(id).write(request)? == request.len(), "a request did not fit its window");
            connection.send_stream(id).finish()?;
            self.in_flight.insert(id, (Instant::now(), Vec::new()));
            self.to_send -= 1;
        }
        self.quic.transmit();
        Ok(())
    }

    fn read(&mut self, client: &Client, times: &mut Vec<Duration>) -> Result<()> {
        self.quic.error.take().map_or(Ok(()), Err).context("a server ended a connection")?;
        for event in mem::take(&mut self.quic.events) {
            let StreamEvent::Readable { id } = event else { continue };
            let Some((sent, response)) = self.in_flight.get_mut(&id) else { continue };
            let mut stream = self.quic.connection.recv_stream(id);
            let mut chunks = stream.read(true)?;
            let end = loop {
                match chunks.next(usize::MAX) {
                    Ok(Some(chunk)) => response.extend_from_slice(&chunk.bytes),
                    end => break end,
                }
            };
            match end {
                Err(ReadError::Blocked) => continue,
                Err(reset) => bail!("a server ended a stream: {reset}"),
                Ok(_) => check(client, response)?,
            }
            times.push(sent.elapsed());
            self.in_flight.remove(&id);
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.quic.connection.close(Instant::now(), VarInt::from_u32(code::NO_ERROR as u32), Default::default());
        self.quic.transmit();
    }
}

fn check(client: &Client, mut response: &[u8]) -> Result<()> {
    let mut body = Vec::with_capacity(response.len());
    while let Some((kind, payload)) = split_frame(&mut response) {
        match kind {
            code::DATA => body.extend_from_slice(payload),
            // Decoding each head would cost more than the server's work. Status 200 has one usual form.
            code::HEADERS if !payload.starts_with(b"\0\0\xd9") => {
                ensure!(decode_section(payload)[0].1 == "200", "the status is not 200")
            }
            _ => {}
        }
    }
    client.check(&body)
}
