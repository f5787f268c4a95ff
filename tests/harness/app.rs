//! A mock backend. The test either accepts its connections and scripts each step, or lets threads answer for it.

use std::{
    fs::{self, Permissions},
    io::ErrorKind,
    net::Shutdown,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use socket2::Socket;

use super::{Conn, Message, conn::socket_for, free_address, reply, wait_for};

/// A listening backend. Dropping it acts like killing an app: new connections are refused, and its threads' connections
/// close.
#[derive(Debug)]
pub struct App {
    address: String,
    listener: Arc<Socket>,
    acceptor: Option<JoinHandle<()>>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Debug, Default)]
struct Seen {
    /// One socket for each connection, set to `None` when its script ends.
    sockets: Vec<Option<Socket>>,
    requests: Vec<Message>,
}

impl App {
    /// Listens on a free port.
    pub fn listen() -> Self {
        Self::listen_on(&free_address())
    }

    /// Listens on `"127.0.0.1:PORT"` or `"unix:/path"`.
    pub fn listen_on(address: &str) -> Self {
        let (listener, bound) = socket_for(address);
        listener.set_reuse_address(true).unwrap();
        listener.bind(&bound).unwrap();
        if let Some(path) = address.strip_prefix("unix:") {
            // When the tests run as root, the workers run as another user.
            fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        }
        listener.listen(1024).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { address: address.to_owned(), listener: Arc::new(listener), acceptor: None, seen: Arc::default() }
    }

    /// Returns the address in the form that a config uses.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits for the next connection, on which the test then acts as the app.
    #[track_caller]
    pub fn accept(&self) -> Conn {
        wait_for("a connection to the app", || self.try_accept())
    }

    /// Returns the next connection, if one is waiting.
    pub fn try_accept(&self) -> Option<Conn> {
        self.listener.accept().ok().map(|(socket, _)| Conn::on_socket(socket))
    }

    /// Runs `script` for each connection, in a thread of its own.
    pub fn script(mut self, script: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        let (listener, seen, script) = (self.listener.clone(), self.seen.clone(), Arc::new(script));
        listener.set_nonblocking(false).unwrap();
        self.acceptor = Some(thread::spawn(move || {
            loop {
                let socket = match listener.accept() {
                    Ok((socket, _)) => socket,
                    Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::ConnectionAborted) => {
                        continue;
                    }
                    Err(_) => return,
                };
                let sockets = &mut seen.lock().unwrap().sockets;
                let (index, seen, script) = (sockets.len(), seen.clone(), script.clone());
                sockets.push(socket.try_clone().ok());
                thread::spawn(move || {
                    script(Conn::on_socket(socket));
                    seen.lock().unwrap().sockets[index] = None;
                });
            }
        }));
        self
    }

    /// Answers each request with the bytes that `answer` returns, on keep-alive connections. If `answer` returns no
    /// bytes, the connection closes instead.
    pub fn answer(self, answer: impl Fn(&Message) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let seen = self.seen.clone();
        self.script(move |mut conn| {
            while conn.has_more() {
                let request = conn.read_request();
                seen.lock().unwrap().requests.push(request.clone());
                let bytes = answer(&request);
                if bytes.is_empty() || conn.try_send(bytes).is_err() {
                    return;
                }
            }
        })
    }

    /// Answers each request with 200 and this body.
    pub fn saying(self, body: &str) -> Self {
        let body = body.to_owned();
        self.answer(move |request| match request.method.as_str() {
            "HEAD" => reply(200, &[&format!("Content-Length: {}", body.len())], ""),
            _ => reply(200, &[], &body),
        })
    }

    /// The requests that [`App::answer`] has read.
    pub fn requests(&self) -> Vec<Message> {
        self.seen.lock().unwrap().requests.clone()
    }

    /// The last request that [`App::answer`] has read.
    #[track_caller]
    pub fn last_request(&self) -> Message {
        let last = self.seen.lock().unwrap().requests.last().cloned();
        last.expect("the app has seen no request")
    }

    /// The number of connections that the app's threads have accepted.
    pub fn connections(&self) -> usize {
        self.seen.lock().unwrap().sockets.len()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // Unlike a close, a shutdown wakes `accept`, and also ends a copy of the socket that a parallel test's fork
        // holds.
        let _ = self.listener.shutdown(Shutdown::Both);
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
        for socket in self.seen.lock().unwrap().sockets.iter().flatten() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
