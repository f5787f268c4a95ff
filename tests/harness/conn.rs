//! A blocking HTTP/1 connection, from the client's side or the app's. It sends exactly the bytes that it is given,
//! parses strictly, and fails the test on malformed input.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr},
    time::Duration,
};

use socket2::{SockAddr, Socket, Type};

use super::{
    Message, PATIENCE,
    message::{allows_body, parse_field, request},
};

/// A connection over a TCP or unix socket, or over any stream on top of one.
#[derive(Debug)]
pub struct Conn<S = Socket> {
    stream: BufReader<S>,
}

/// Parses `"127.0.0.1:80"`, `"[::1]:80"` or `"unix:/path"`, and creates a socket of that address family.
pub(super) fn socket_for(address: &str) -> (Socket, SockAddr) {
    let address = match address.strip_prefix("unix:") {
        Some(path) => SockAddr::unix(path).unwrap(),
        None => address.parse::<SocketAddr>().unwrap().into(),
    };
    (Socket::new(address.domain(), Type::STREAM, None).unwrap(), address)
}

impl Conn {
    /// Connects to `"127.0.0.1:80"`, `"[::1]:80"` or `"unix:/path"`.
    #[track_caller]
    pub fn open(address: &str) -> Self {
        Self::try_open(address).expect("cannot connect")
    }

    /// Like [`Conn::open`], but returns an error if it cannot connect.
    pub fn try_open(address: &str) -> io::Result<Self> {
        Self::open_with(address, |_| Ok(()))
    }

    /// Connects from another loopback address, such as `"127.0.0.2"`.
    #[track_caller]
    pub fn open_from(ip: &str, address: &str) -> Self {
        let source = SocketAddr::new(ip.parse().unwrap(), 0);
        Self::open_with(address, |socket| socket.bind(&source.into())).expect("cannot connect")
    }

    /// Connects with a receive buffer of this size and the segment size of a real network. With the 64 KiB segments of
    /// loopback, the kernel would buffer megabytes for a client that does not read.
    #[track_caller]
    pub fn open_with_small_buffers(address: &str, receive_buffer: usize) -> Self {
        let prepare = |socket: &Socket| socket.set_tcp_mss(1400).and(socket.set_recv_buffer_size(receive_buffer));
        Self::open_with(address, prepare).expect("cannot connect")
    }

    /// Connects once `prepare` has set the socket's options.
    pub fn open_with(address: &str, prepare: impl FnOnce(&Socket) -> io::Result<()>) -> io::Result<Self> {
        let (socket, address) = socket_for(address);
        prepare(&socket)?;
        socket.connect(&address)?;
        Ok(Self::on_socket(socket))
    }

    pub(super) fn on_socket(socket: Socket) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        // Unix sockets have no TCP_NODELAY.
        let _ = socket.set_tcp_nodelay(true);
        Self::over(socket)
    }

    /// Returns a second handle to the socket, for a thread that writes while this one reads.
    pub fn writer(&self) -> Self {
        Self::over(self.stream().try_clone().unwrap())
    }

    /// Shuts down the sending side of the socket.
    #[track_caller]
    pub fn half_close(&self) {
        self.stream().shutdown(Shutdown::Write).unwrap();
    }

    /// Closes with a reset.
    pub fn reset(self) {
        self.stream().set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Whether a read would return at once, with bytes or with EOF.
    pub fn is_readable(&self) -> bool {
        let peeked =
            self.stream().recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT);
        !self.stream.buffer().is_empty() || !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl<S: Read + Write> Conn<S> {
    /// Wraps any stream, such as TLS on top of [`Conn::into_stream`].
    pub fn over(stream: S) -> Self {
        Self { stream: BufReader::new(stream) }
    }

    /// The underlying stream.
    pub fn stream(&self) -> &S {
        self.stream.get_ref()
    }

    /// The underlying stream, mutably.
    pub fn stream_mut(&mut self) -> &mut S {
        self.stream.get_mut()
    }

    /// Returns the underlying stream, whose timeouts stay set.
    pub fn into_stream(self) -> S {
        self.stream.into_inner()
    }

    /// Sends exactly these bytes.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).expect("cannot send");
    }

    /// Like [`Conn::send`], but returns an error if the peer has closed.
    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.write_all(bytes.as_ref())?;
        self.flush()
    }

    /// Sends a [`request`].
    #[track_caller]
    pub fn send_request(&mut self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) {
        self.send(request(line, headers, body));
    }

    /// Sends a [`request`] and reads its response.
    #[track_caller]
    pub fn ask(&mut self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        self.send_request(line, headers, body);
        if line.starts_with("HEAD ") { self.read_head() } else { self.read_response() }
    }

    /// Sends a GET for `target` and reads the response.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.ask(&format!("GET {target}"), &[], "")
    }

    /// Reads the next head, interim or final, and no body.
    #[track_caller]
    pub fn read_head(&mut self) -> Message {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.read_line();
            head += "\r\n";
        }
        Message::parse(head)
    }

    /// Reads a whole response, with the interim ones before it.
    #[track_caller]
    pub fn read_response(&mut self) -> Message {
        let mut interim = Vec::new();
        let mut response = self.read_head();
        while matches!(response.status, 100 | 102..200) {
            interim.push(response);
            response = self.read_head();
        }
        response.interim = interim;
        self.read_body(&mut response);
        response
    }

    /// Reads a whole request.
    #[track_caller]
    pub fn read_request(&mut self) -> Message {
        let mut request = self.read_head();
        self.read_body(&mut request);
        request
    }

    /// Reads the rest of the body that the head announced, and its trailers, into `message`.
    #[track_caller]
    pub fn read_body(&mut self, message: &mut Message) {
        let mut body = Vec::new();
        self.stream_body(message, |piece| body.extend_from_slice(piece));
        message.body = body;
    }

    /// Passes the body that the head announced to `take` piece by piece, and stores only the trailers in `message`.
    #[track_caller]
    pub fn stream_body(&mut self, message: &mut Message, mut take: impl FnMut(&[u8])) {
        let is_response = message.status != 0;
        if is_response && !allows_body(message.status) {
            return;
        }
        if message.is_chunked() {
            assert_eq!(message.header("content-length"), None, "framed twice: {message:?}");
            while let Some(data) = self.read_chunk() {
                take(&data);
            }
            message.trailers = self.read_trailers();
        } else if let Some(length) = message.header("content-length") {
            let length: usize = length.parse().unwrap();
            for start in (0..length).step_by(1 << 16) {
                take(&self.read_bytes((length - start).min(1 << 16)));
            }
        } else if is_response {
            take(&self.read_to_close());
        }
    }

    /// Reads one chunk. Returns `None` for the last chunk, after which the caller must call [`Conn::read_trailers`].
    #[track_caller]
    pub fn read_chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.read_line(), 16).expect("not a chunk size");
        if size == 0 {
            return None;
        }
        let data = self.read_bytes(size);
        self.expect("\r\n");
        Some(data)
    }

    /// Reads field lines up to an empty one.
    pub fn read_trailers(&mut self) -> Vec<(String, String)> {
        std::iter::repeat_with(|| self.read_line())
            .take_while(|line| !line.is_empty())
            .map(|line| parse_field(&line))
            .collect()
    }

    /// Reads a line, and drops its CRLF.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line).expect("no line came");
        let line = String::from_utf8_lossy(&line);
        line.strip_suffix("\r\n").expect("closed, or a bare LF, where a line was due").to_owned()
    }

    /// Reads exactly `count` bytes.
    #[track_caller]
    pub fn read_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.read_exact(&mut bytes).expect("too few bytes came");
        bytes
    }

    /// Asserts that exactly these bytes come next.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let (found, expected) = (self.read_bytes(expected.as_ref().len()), expected.as_ref());
        assert!(found == expected, "expected \"{}\", read \"{}\"", expected.escape_ascii(), found.escape_ascii());
    }

    /// Reads until the peer closes or resets.
    #[track_caller]
    pub fn read_to_close(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.read_to_end(&mut rest) {
            let closed = matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof);
            assert!(closed, "the peer did not close ({error}) after {} bytes", rest.len());
        }
        rest
    }

    /// Asserts that the peer closes or resets the connection without sending another byte.
    #[track_caller]
    pub fn expect_close(&mut self) {
        let rest = self.read_to_close();
        assert!(rest.is_empty(), "expected a close, read \"{}\"", rest.escape_ascii());
    }

    /// Waits for a byte and leaves it unread. Returns false if the connection ends first.
    pub fn has_more(&mut self) -> bool {
        self.stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty())
    }
}

impl<S: Read> Read for Conn<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl<S: Write> Write for Conn<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}
