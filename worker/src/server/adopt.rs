//! A new worker's side of a reload: it takes connections from older workers, and places them under its own config.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    time::Duration,
};

use conf::{ListenAddress, Listener, ListenerKind};
use ipc::{HandedConnection, HandedTunnel, ToMaster};
use socket2::SockRef;

use super::{Connections, connections::MIN_IDLE};
use crate::{
    front::{Connection, Relayed, Stage},
    log::log,
    net::{Stream, proxy_protocol},
    runtime::{self, Buffer, Interest},
    streams::{Session, Tunnel},
    tls::certificate::as_host,
};

/// How long a full worker delays its answer, since the master offers it more connections as soon as it has answered.
const FULL_PAUSE: Duration = Duration::from_millis(25);

impl Connections {
    /// Adopts as many connections as there are descriptors for, and tells the master how many those are.
    pub fn adopt_all(&'static self, handed: Vec<HandedConnection>, sockets: Vec<OwnedFd>) {
        let offered = handed.len();
        let room = self.capacity.max(self.max).saturating_sub(self.count() + self.backend_sockets());
        let fitting = HandedConnection::with_descriptors(handed, sockets.into_iter().take(room).collect());
        let taken = fitting.map(|(handed, sockets)| self.adopt(handed, sockets)).count();
        if taken == offered {
            return self.worker.master.send(&ToMaster::Adopted(taken));
        }
        runtime::spawn(async move {
            self.worker.release_descriptors();
            let backlog = self.worker.note_backlog();
            runtime::sleep(FULL_PAUSE).await;
            drop(backlog);
            // If this worker took some, it may soon have room again. Other workers get their chance before any
            // connection closes.
            if taken == 0 && (0..offered).take_while(|_| self.close_longest_idle(MIN_IDLE)).count() > 0 {
                log!(
                    Warn,
                    "the new workers have no room for all connections, so idle ones close; raise the limit on open files"
                );
            }
            self.worker.master.send(&ToMaster::Adopted(taken));
        });
    }

    /// Adopts one connection. Closes it if its listener is gone, now speaks another protocol, or no longer takes its
    /// sender.
    fn adopt(&'static self, handed: HandedConnection, sockets: Vec<OwnedFd>) {
        let mut sockets = sockets.into_iter();
        let Some(socket) = sockets.next() else { return };
        let listeners = &self.worker.prepared.config.listeners;
        let local = || match &handed.relay {
            Some(relay) => relay.local,
            None => SockRef::from(&socket).local_addr().ok()?.as_socket(),
        };
        let named = listeners.iter().find(|ours| ours.name() == handed.listener);
        let listener = named.or_else(|| covering(listeners, local()?));
        if let (Some(tunnel), Some(backend)) = (&handed.tunnel, sockets.next()) {
            return self.adopt_tunnel(listener, &handed, tunnel, [socket, backend]);
        }
        let Some(listener) = listener.filter(|ours| fits(ours, &handed)) else { return };
        let Ok(peer) = self.client_address(listener, &handed, &socket) else { return };
        let HandedConnection { stage, input, relay, .. } = handed;
        let mut connection = Connection::new(Stream::new(socket), listener, peer, stage);
        connection.relayed = relay.map(|relay| Relayed::new(*relay));
        connection.permit = connection.counted_address().and_then(|client| self.worker.client_limit.adopt(client));
        if input.0.is_empty() && connection.relayed.is_none() && !connection.starts_unasked() {
            // Adding the socket to epoll reports any input that has arrived meanwhile.
            connection.stream.io().clear_ready(Interest::Read);
            return self.park(connection);
        }
        let busy = self.count_as_busy();
        runtime::spawn(async move {
            connection.recheck_certificate(self.worker).await;
            let mut buffer = Buffer::default();
            buffer.push(&input.0);
            drop(busy);
            self.serve(connection, buffer).await;
        });
    }

    /// Continues a TCP stream under the `[[stream]]` that would now accept it, if that one's guards admit it.
    fn adopt_tunnel(
        &'static self,
        listener: Option<&'static Listener>,
        handed: &HandedConnection,
        state: &HandedTunnel,
        [client, backend]: [OwnedFd; 2],
    ) {
        let (worker, name) = (self.worker, state.session.server_name.as_deref());
        let stream = listener.and_then(|listener| {
            // With no server name, the address that the client connected to has selected the stream.
            let address = || Some(as_host(SockRef::from(&client).local_addr().ok()?.as_socket()?.ip()));
            let site = listener.hosts.find(&name.map(String::from).or_else(address).unwrap_or_default())?;
            let site =
                Some(&worker.prepared.config.sites[site]).filter(|site| site.stream.is_some() && site.tls.is_none())?;
            Some((listener, site, self.client_address(listener, handed, &client).ok()?))
        });
        // An orderly close after dropped bytes would pass for the end of the data.
        let reset_if_cut = || {
            if state.directions.iter().any(|direction| !direction.unsent.0.is_empty()) {
                [&client, &backend]
                    .into_iter()
                    .for_each(|side| _ = SockRef::from(side).set_linger(Some(Duration::ZERO)));
            }
        };
        let Some((listener, site, peer)) = stream else {
            reset_if_cut();
            return Session::finish_orphan(worker, handed.peer, &state.session);
        };
        let mut session = Session::resume(worker, site, peer, &state.session);
        if let Err(end) = session.readmit(worker) {
            reset_if_cut();
            return session.finish(end);
        }
        let mut tunnel = Tunnel::new(session, listener, Stream::new(client), Stream::new(backend));
        let backlogs = tunnel.resume(&state.directions);
        self.add_tunnel(tunnel, backlogs);
    }

    /// Returns the client's address. A PROXY header that an older worker has trusted counts only if this worker would
    /// trust it too.
    fn client_address(
        &self,
        listener: &Listener,
        handed: &HandedConnection,
        socket: &OwnedFd,
    ) -> io::Result<Option<SocketAddr>> {
        if handed.stage == Stage::Accepted {
            return Ok(handed.peer);
        }
        let sender = match &handed.relay {
            Some(relay) => relay.remote,
            None => SockRef::from(socket).peer_addr()?.as_socket(),
        };
        if !listener.proxy_protocol {
            return Ok(sender);
        }
        proxy_protocol::check_sender(sender, &self.worker.prepared.config.server.trusted_proxies)
            .inspect_err(|error| log!(Info, "closed a connection to {} at a reload: {error}", listener.address))?;
        Ok(handed.peer)
    }
}

/// Whether `listener` can continue the connection from its present stage.
fn fits(listener: &Listener, handed: &HandedConnection) -> bool {
    match handed.stage {
        Stage::Accepted => {
            handed.input.0.is_empty() || !(listener.tls || listener.proxy_protocol || listener.has_streams)
        }
        Stage::Established | Stage::Served => {
            listener.kind == ListenerKind::Http && listener.tls == handed.relay.is_some()
        }
    }
}

/// Returns the listener that would now accept a connection to `local`. For example, `:80` covers `127.0.0.1:80`.
fn covering(listeners: &'static [Listener], local: SocketAddr) -> Option<&'static Listener> {
    let ip = local.ip().to_canonical();
    let unspecified: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let [exact, family] = [ip, unspecified].map(|ip| ListenAddress::Tcp((ip, local.port()).into()));
    let find = |address: &ListenAddress| {
        listeners.iter().find(|ours| ours.address == *address && ours.kind != ListenerKind::Datagram)
    };
    [exact, family, ListenAddress::Any(local.port())].iter().find_map(find)
}
