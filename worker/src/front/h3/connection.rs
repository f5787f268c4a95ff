//! The task of one connection: runs its handshake, starts a task for each request, and keeps its timeouts.

use std::{convert::Infallible, future::poll_fn, num::NonZeroU16, pin::pin, task::Poll, time::Duration};

use super::{H3Listener, HANDSHAKE_SIZE, end::End, registry::Registration, request, shutdown::Shutdown};
use crate::{
    lifecycle::{Hold, Phase},
    message::{Affinity, Client},
    metrics,
    net::LocalAddress,
    permits::Permit,
    proto::{
        h3::{Disconnect, Driver, Session},
        quic::Attempt,
    },
    runtime::{
        self, Charge, Time,
        memory::{self, Account, unless_aborted},
    },
    tls::{QuicHandshake, Step},
};

/// The longest silence while a request is in flight. NATs forget a UDP flow after as little as 30 s.
const MAX_PING_INTERVAL: Duration = Duration::from_secs(15);

/// The state of a connection's task.
struct Task {
    front: &'static H3Listener,
    driver: Driver,
    registration: Registration,
    /// The client, with the address that the handshake validated. A later one may be forged, so access rules must not see it.
    client: Client,
    /// Present until the handshake is complete.
    handshake: Option<Charge>,
    permit: Option<Permit>,
    /// When the first packet came, or the last request ended. PINGs and the like do not change it.
    idle_since: Time,
    ping_interval: Duration,
    pinged_at: Time,
    shutdown: Option<Shutdown>,
    /// Delays the worker's retirement for as long as requests may begin on this connection.
    hold: Option<Hold>,
}

/// Serves a connection from its first packet until it is closed. Keeps `guard` for that long.
pub fn serve<G>(
    front: &'static H3Listener,
    registration: Registration,
    attempt: Attempt,
    guard: G,
) -> impl Future<Output = ()> {
    let hold = front.worker.lifecycle.hold();
    async move {
        let (_guard, account) = (guard, Account::open_for_task());
        // The handshake's future is boxed, since an idle connection keeps this task.
        let accept = Task::accept(front, registration, attempt, hold);
        let accepted = unless_aborted(Box::pin(accept).as_mut()).await;
        if let Some(mut task) = accepted.flatten() {
            let Err(end) = task.run().await;
            task.close(end);
            // Wait for the handlers, which count towards `max_connections` and must write their log lines before the
            // worker exits.
            poll_fn(|_| if task.driver.poll_handlers() { Poll::Ready(()) } else { Poll::Pending }).await;
        }
        _ = account.close();
    }
}

impl Task {
    /// Waits for the handshake's share of a turn, and answers the ClientHello.
    async fn accept(
        front: &'static H3Listener,
        registration: Registration,
        attempt: Attempt,
        hold: Hold,
    ) -> Option<Box<Self>> {
        let (config, peer, idle_since) = (&front.worker.prepared.config, attempt.peer(), runtime::now());
        let handshake = Some(Charge::new(HANDSHAKE_SIZE));
        let mut client = Client::new(peer.ip().to_canonical(), true);
        client.port = NonZeroU16::new(peer.port());
        client.local = attempt.local().map(LocalAddress::known).unwrap_or_default();
        client.affinity = Affinity::shared();

        let crypto = front.acceptor.crypto_for(attempt.local().map(|local| local.ip()), client.peer);
        let accept = || (!registration.is_evicted()).then(|| attempt.accept(crypto));
        let accepted = front.worker.handshakes.run(Step::First, accept).await?;
        let quic = accepted.map_err(|error| End::from(Disconnect::Lost(error)).log(client.peer, true)).ok()?;
        Some(Box::new(Self {
            front,
            driver: Driver::new(Session::new(quic, config.server.max_header_size, config.defaults.timeouts.send)),
            registration,
            client,
            handshake,
            permit: None,
            idle_since,
            ping_interval: MAX_PING_INTERVAL,
            pinged_at: idle_since,
            shutdown: None,
            hold: Some(hold),
        }))
    }

    async fn run(&mut self) -> Result<Infallible, End> {
        let worker = self.front.worker;
        let mut phase_changes = pin!(worker.lifecycle.watch());
        poll_fn(|context| {
            _ = phase_changes.as_mut().poll(context);
            self.poll_handshake()
        })
        .await?;
        // The client's address is proved by now, so no forged one can use up another client's connections.
        if worker.client_limit.is_on() {
            self.permit = Box::pin(worker.client_limit.admit(self.client.peer)).await.map_err(|_| End::Refused)?;
        }
        poll_fn(|_| self.run_turn().map_or_else(|end| Poll::Ready(Err(end)), |()| Poll::Pending)).await
    }

    fn poll_handshake(&mut self) -> Poll<Result<(), End>> {
        self.receive()?;
        if self.driver.is_established() {
            self.on_established();
            return Poll::Ready(Ok(()));
        }
        self.check_handshake()?;
        self.send()?;
        Poll::Pending
    }

    /// Handles events, starts new streams, checks the timeouts and sends, all without waiting.
    fn run_turn(&mut self) -> Result<(), End> {
        self.receive()?;
        self.start_streams();
        self.shut_down_if_due();
        self.check_idle()?;
        self.send()
    }

    fn receive(&mut self) -> Result<(), End> {
        if memory::is_current_aborted() { Err(End::Aborted) } else { Ok(self.driver.receive()?) }
    }

    fn send(&mut self) -> Result<(), End> {
        Ok(self.driver.send(self.front.limits.receive_window as usize)?)
    }

    fn check_handshake(&self) -> Result<(), End> {
        let (worker, timeout) = (self.front.worker, self.front.worker.prepared.config.server.header_timeout);
        // A draining worker does not wait for a handshake that it would serve no request on.
        let timeout = match worker.lifecycle.phase() {
            Phase::Stopping => timeout.min(Duration::from_secs(1)),
            _ if worker.lifecycle.is_retired() => return Err(End::Drained),
            _ => timeout,
        };
        let is_late = self.registration.is_evicted() || runtime::poll_until(self.idle_since + timeout).is_ready();
        if is_late { Err(End::SlowHandshake) } else { Ok(()) }
    }

    #[cold]
    fn on_established(&mut self) {
        let handshake = QuicHandshake::of(&self.driver.session.quic.protocol());
        self.handshake = None;
        metrics::handshake(handshake.is_resumed);
        self.ping_interval = handshake.idle_timeout.map_or(MAX_PING_INTERVAL, |timeout| timeout / 3);
        self.ping_interval = self
            .ping_interval
            .clamp(Duration::from_millis(100), MAX_PING_INTERVAL)
            .min(self.front.limits.idle_timeout / 3);
        self.registration.set_busy();
    }

    /// Polls each new stream's handler in place. Most finish at once, and only the others stay as tasks.
    fn start_streams(&mut self) {
        while let Some(stream) = self.driver.accept() {
            if self.shutdown.is_some_and(Shutdown::refuses) {
                request::log_rejection(&self.client);
            } else {
                self.registration.set_busy();
                runtime::start(|| request::serve_stream(self.front, stream, self.client.clone()));
            }
        }
    }

    fn shut_down_if_due(&mut self) {
        let lifecycle = self.front.worker.lifecycle;
        if lifecycle.phase() != Phase::Serving {
            let shutdown = self.shutdown.get_or_insert_with(Shutdown::begin);
            shutdown.advance(&mut self.driver, lifecycle.is_retired());
            if shutdown.refuses() && !self.driver.has_partial_head() {
                self.hold = None;
            }
        }
    }

    /// Keeps a busy connection alive, and decides whether to close an idle one.
    fn check_idle(&mut self) -> Result<(), End> {
        if !self.driver.is_idle() {
            // QUIC's idle timeout must not end a request that waits for its app.
            self.pinged_at = self.pinged_at.max(self.idle_since);
            if runtime::poll_until(self.pinged_at + self.ping_interval).is_ready() {
                self.driver.session.quic.protocol().ping();
                self.pinged_at = runtime::now();
                _ = runtime::poll_until(self.pinged_at + self.ping_interval);
            }
            return Ok(());
        }
        let (worker, is_used) = (self.front.worker, self.driver.has_been_used());
        if self.registration.set_idle() && is_used {
            self.idle_since = runtime::now();
            self.driver.shrink();
        }
        let server = &worker.prepared.config.server;
        let limit = if is_used { server.keepalive_timeout } else { server.header_timeout };
        if self.shutdown.is_some_and(|it| it.is_complete(&self.driver, self.idle_since, worker.lifecycle.phase())) {
            Err(End::Drained)
        } else if self.registration.is_evicted() || runtime::poll_until(self.idle_since + limit).is_ready() {
            Err(End::Expired)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn close(&mut self, end: End) {
        // The GOAWAY tells the client that it may retry a request which crosses the close.
        if matches!(end, End::Expired) && !self.shutdown.is_some_and(Shutdown::refuses) {
            self.driver.go_away();
        }
        end.log(self.client.peer, self.handshake.is_some());
        self.driver.close(end.error());
        self.registration.set_busy();
        (self.hold, self.handshake) = (None, None);
    }
}
