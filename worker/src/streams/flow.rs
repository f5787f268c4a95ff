//! A UDP flow: the datagrams between one client address and its backend, over a socket of their own.

use std::{io, rc::Rc, task::Poll, time::Duration};

use super::{End, Session};
use crate::{
    log::log,
    net::{Endpoint, UdpConnection, UdpListener, UdpPath, proxy_protocol},
    runtime::{self, Charge, TaskId, Time},
    upstream::{InFlight, Server, Tries, Upstream},
};

/// A first datagram up to this size is kept until the backend answers, in case another backend has to get it.
const MAX_KEPT: usize = 2 << 10;
/// A backend that need not answer counts as working once it has refused nothing for this long.
const QUIET_SUCCESS: Duration = Duration::from_secs(1);

/// One client's UDP flow.
pub struct Flow {
    pub session: Session,
    pub socket: UdpConnection,
    /// The datagrams that the backend still owes, under `responses`.
    pub owed: u32,
    /// The task that relays the backend's datagrams, once it has started.
    pub task: Option<TaskId>,
    /// The PROXY header that precedes each datagram to the backend. It is empty if the upstream wants none.
    header: Vec<u8>,
    /// Present until the backend is known to work.
    failover: Option<Box<Failover>>,
}

/// What a flow needs in order to move to another backend, should the first refuse it.
struct Failover {
    tries: Tries,
    since: Time,
    /// The client's first datagram.
    first: Option<(Box<[u8]>, Charge)>,
}

impl Flow {
    /// Opens a flow, and sends its first datagram. If no backend can be reached, the session ends.
    pub fn open(mut session: Session, listener: &UdpListener, path: UdpPath, datagram: &[u8]) -> Option<Self> {
        let mut tries = Tries::new(session.upstream.config, &session.site.settings.timeouts);
        let socket = match connect(&mut session, &mut tries) {
            Ok(socket) => socket,
            Err(end) => {
                session.finish(end);
                return None;
            }
        };
        let first = (datagram.len() <= MAX_KEPT).then(|| (datagram.into(), Charge::new(datagram.len())));
        let failover = Some(Box::new(Failover { tries, since: runtime::now(), first }));
        let header = header(session.upstream, listener, path);
        let mut flow = Self { session, socket, owed: 0, task: None, header, failover };
        // An error from a new socket is about this datagram alone, such as its size.
        let _ = flow.socket.send([&flow.header, datagram]);
        flow.count_request(datagram);
        Some(flow)
    }

    /// Continues a flow of an older worker.
    pub fn resume(session: Session, listener: &UdpListener, path: UdpPath, socket: UdpConnection, owed: u32) -> Self {
        let header = header(session.upstream, listener, path);
        Self { session, socket, owed, task: None, header, failover: None }
    }

    /// Sends a further datagram of the client. After an error, the datagram has not been sent.
    pub fn send(&mut self, datagram: &[u8]) -> Result<(), End> {
        if self.must_move() {
            return Err(End::Removed);
        }
        while let Err(error) = self.socket.send([&self.header, datagram])
            && is_unreachable(&error)
        {
            self.try_next_backend(&error)?;
        }
        self.count_request(datagram);
        self.note_quiet();
        Ok(())
    }

    /// Relays the backend's datagrams until the flow ends. `scratch` must hold any datagram.
    pub fn poll(&mut self, listener: &UdpListener, path: UdpPath, scratch: &mut [u8]) -> Poll<End> {
        while let Poll::Ready(received) = self.socket.poll_receive(scratch) {
            match received {
                Ok(length) => {
                    self.confirm();
                    // A full send buffer drops the datagram, as a full queue on the way would.
                    let sent = listener.send(&scratch[..length], path).map_or(0, |()| length);
                    self.session.count(0, sent as u64);
                    self.owed = self.owed.saturating_sub(1);
                    if self.owed == 0 && self.responses().is_some() {
                        return Poll::Ready(End::Closed);
                    }
                }
                // Another error reports an earlier datagram that was too long for the path.
                Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => {}
                Err(error) => {
                    if let Err(end) = self.try_next_backend(&error) {
                        return Poll::Ready(end);
                    }
                }
            }
        }
        runtime::poll_until(self.session.expiry()).map(|()| {
            self.note_quiet();
            if let (Some(_), Some(_), Some(server)) = (&self.failover, self.responses(), self.session.server()) {
                self.session.upstream.stream_failed(server, "no response (timeouts.tunnel)", self.session.subject());
            }
            End::Idle
        })
    }

    /// Whether the backend's name has moved to other addresses, or it fails its health checks while another could serve.
    /// A flow that is never idle would otherwise stay for good with a host that has gone silent.
    fn must_move(&self) -> bool {
        let Some(server) = self.session.server() else { return true };
        let can_serve = |other: &Rc<Server>| (other.is_in_service() && other.health.passes_checks()).then_some(());
        server.is_removed.get()
            || !server.health.passes_checks() && self.session.upstream.cluster.find_map(can_serve).is_some()
    }

    fn responses(&self) -> Option<u32> {
        self.session.site.stream.as_ref()?.udp?.responses
    }

    fn count_request(&mut self, datagram: &[u8]) {
        self.session.count(datagram.len() as u64, 0);
        self.owed = self.owed.saturating_add(self.responses().unwrap_or(0));
    }

    /// Records that the backend works.
    fn confirm(&mut self) {
        if let (Some(_), Some(server)) = (self.failover.take(), self.session.server()) {
            self.session.upstream.stream_succeeded(server);
        }
    }

    fn note_quiet(&mut self) {
        let is_quiet = self.failover.as_ref().is_some_and(|failover| runtime::now() >= failover.since + QUIET_SUCCESS);
        if is_quiet && self.responses().is_none() {
            self.confirm();
        }
    }

    /// Counts an ICMP error against the backend. If it has never answered, another one gets the first datagram.
    fn try_next_backend(&mut self, error: &io::Error) -> Result<(), End> {
        let server = Rc::clone(self.session.server().ok_or(End::NoUpstream)?);
        self.session.upstream.stream_failed(&server, &format!("cannot send: {error}"), self.session.subject());
        let failover = self.failover.as_mut().ok_or(End::UpstreamReset)?;
        failover.tries.connect_failed(server, Duration::ZERO, false);
        failover.since = runtime::now();
        self.socket = connect(&mut self.session, &mut failover.tries)?;
        if let Some((first, _)) = &failover.first {
            let _ = self.socket.send([&self.header, first]);
        }
        // The task has to wait on the new socket.
        self.task.into_iter().for_each(TaskId::wake);
        Ok(())
    }
}

/// Picks a backend, and opens a socket to it. That sends nothing, so it fails only if there is no route.
fn connect(session: &mut Session, tries: &mut Tries) -> Result<UdpConnection, End> {
    let upstream = session.upstream;
    loop {
        let server =
            upstream.pick_for_stream(session.subject(), tries, session.balance_key()).ok_or(End::NoUpstream)?;
        let Endpoint::Tcp(address) = server.endpoint else { return Err(End::NoUpstream) };
        match UdpConnection::connect(address) {
            Ok(socket) => {
                session.connected(InFlight::new(server));
                return Ok(socket);
            }
            Err(error) if is_unreachable(&error) || error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                upstream.stream_failed(&server, &format!("cannot connect: {error}"), session.subject());
                tries.connect_failed(server, Duration::ZERO, false);
            }
            Err(error) => {
                log!(Warn, request = &session.subject(), "cannot open a socket for a flow: {error}");
                return Err(End::Full);
            }
        }
    }
}

fn header(upstream: &Upstream, listener: &UdpListener, path: UdpPath) -> Vec<u8> {
    let addresses =
        proxy_protocol::Addresses { source: path.client, destination: (path.local, listener.address.port()).into() };
    upstream.config.proxy_protocol.map(|_| proxy_protocol::datagram_header(addresses)).unwrap_or_default()
}

/// Whether an error says that the backend cannot be reached, and not only that one datagram was dropped.
fn is_unreachable(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ECONNREFUSED | libc::EHOSTUNREACH | libc::ENETUNREACH))
}
